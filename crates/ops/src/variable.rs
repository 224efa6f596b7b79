//! The cell behind a resource variable's handle.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex, MutexGuard};
use ringstep_ir::Type;
use ringstep_tensor::{DType, Error, Result, Tensor, error};

/// A mutable tensor. Reads are snapshots that share its buffer; an update works in place unless one is alive.
pub struct Variable {
    name: String,
    /// The only dtype that it may ever hold, if that is fixed before the first assignment.
    dtype: Option<DType>,
    /// The index of the logical device that owns it.
    device: usize,
    state: Mutex<State>,
    returned: Condvar,
}

struct State {
    value: Option<Tensor>,
    version: u64,
    lent: bool,
}

impl State {
    fn of(value: Option<Tensor>) -> Self {
        Self { value, version: Variable::new_version(), lent: false }
    }
}

impl Variable {
    /// A variable without a value. The name is for messages, and `device` is the index of its owner.
    pub fn new(name: impl Into<String>, dtype: Option<DType>, device: usize) -> Self {
        Self { name: name.into(), dtype, device, state: State::of(None).into(), returned: Condvar::new() }
    }

    /// A handle to a new variable on the first device that holds `value`.
    pub fn handle_to(name: impl Into<String>, value: Tensor) -> Tensor {
        let variable = Self::new(name, Some(value.dtype()), 0);
        variable.replace(Some(value));
        Tensor::resource(Arc::new(variable))
    }

    /// The variable behind a handle.
    pub fn of(handle: &Tensor) -> Result<&Self> {
        handle.object().ok_or_else(|| error!(InvalidArgument, "expected a variable's handle but got {handle:?}"))
    }

    /// The name given for messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The only dtype that it may ever hold, if that was fixed.
    pub fn fixed_dtype(&self) -> Option<DType> {
        self.dtype
    }

    /// The index of the logical device that owns it.
    pub fn device(&self) -> usize {
        self.device
    }

    fn available(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        self.returned.wait_while(&mut state, |state| state.lent);
        state
    }

    /// A snapshot, which later updates do not change; `None` before the first assignment.
    pub fn value(&self) -> Option<Tensor> {
        self.available().value.clone()
    }

    /// A snapshot with its version, which every write changes.
    pub fn versioned(&self) -> (Option<Tensor>, u64) {
        let state = self.available();
        (state.value.clone(), state.version)
    }

    /// A version that no value in this process has had.
    pub fn new_version() -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        NEXT.fetch_add(1, Relaxed)
    }

    /// A snapshot, or `FailedPrecondition` before the first assignment.
    pub fn read(&self) -> Result<Tensor> {
        self.value().ok_or_else(|| self.unassigned())
    }

    pub(crate) fn unassigned(&self) -> Error {
        error!(FailedPrecondition, "the variable {} has no value: it was never assigned, or was destroyed", self.name)
    }

    /// The type of the current value.
    pub fn ty(&self) -> Option<Type> {
        self.available().value.as_ref().map(Type::of)
    }

    /// Sets or removes the value, and returns the one before.
    pub fn replace(&self, value: Option<Tensor>) -> Option<Tensor> {
        std::mem::replace(&mut *self.available(), State::of(value)).value
    }

    /// Takes the value out for an update. Every other use waits until [`give_back`](Self::give_back).
    ///
    /// Whoever uses several variables while one is lent must go through them in the order of their addresses.
    pub fn lend(&self) -> Option<Tensor> {
        let mut state = self.available();
        state.lent = true;
        state.value.take()
    }

    /// Ends the update that [`lend`](Self::lend) began.
    pub fn give_back(&self, value: Option<Tensor>) {
        *self.state.lock() = State::of(value);
        self.returned.notify_all();
    }
}
