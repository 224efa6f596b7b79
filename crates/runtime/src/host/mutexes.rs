//! The locks behind `tf.CriticalSection`.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use ringstep_ops::Instruction;
use ringstep_tensor::{Result, Tensor, error};
use rustc_hash::FxHashMap;

use super::ANONYMOUS;
use crate::graph::Scope;
use crate::monitor::{Interruption, Monitor};

/// Whether it is held.
type Lock = Arc<Monitor<bool>>;

/// Holds a lock until it is consumed, or until a step that failed drops it.
struct Holder(Mutex<Option<Lock>>);

impl Holder {
    fn release(&self) {
        if let Some(lock) = self.0.lock().take() {
            *lock.lock() = false;
            lock.notify();
        }
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.release();
    }
}

/// One device's locks, by container and name.
#[derive(Default)]
pub(super) struct Mutexes(Mutex<FxHashMap<[String; 2], Lock>>);

impl Mutexes {
    /// A lock belongs to its node unless it has a shared name.
    pub fn handle(&self, node: &Instruction) -> Result<Tensor> {
        let name = Some(node.attrs.get::<String>("shared_name")?).filter(|name| !name.is_empty());
        let key = [node.attrs.get("container")?, name.unwrap_or_else(|| node.site.origin.to_string())];
        let lock = if key[1] == ANONYMOUS { Lock::default() } else { self.0.lock().entry(key).or_default().clone() };
        Ok(Tensor::resource(Arc::new(lock)))
    }
}

pub(super) fn acquire(scope: &Scope, handle: &Tensor) -> Result<Tensor> {
    let lock: &Lock = handle.object().ok_or_else(|| error!(InvalidArgument, "expected a mutex but got {handle:?}"))?;
    let timeout = scope.context.0.queue_timeout;
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let taken = lock.wait(scope.cancellation, deadline, |is_held| (!std::mem::replace(is_held, true)).then_some(()));
    taken.map_err(|interruption| match interruption {
        Interruption::Cancelled => error!(Cancelled, "it was cancelled while it waited for the mutex"),
        Interruption::Late => error!(DeadlineExceeded, "the mutex was held for {:?}", timeout.unwrap_or_default()),
    })?;
    Ok(Tensor::variant(Arc::new(Holder(Mutex::new(Some(lock.clone()))))))
}

pub(super) fn release(held: &Tensor) -> Result<Vec<Tensor>> {
    let holder: &Holder = held.object().ok_or_else(|| error!(InvalidArgument, "expected a lock but got {held:?}"))?;
    holder.release();
    Ok(Vec::new())
}
