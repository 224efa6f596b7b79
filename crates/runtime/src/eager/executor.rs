//! Executors: whether an op has run when its call returns.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ThreadId};

use parking_lot::RwLock;
use ringstep_tensor::{Error, Result};
use ringstep_threads::Sequence;
use rustc_hash::FxHashMap;

use crate::Context;

/// Decides when ops run. A clone is the same executor.
///
/// A synchronous one runs each op in its call. An asynchronous one runs them in order on a thread of its own, and
/// returns pending handles. Its first error stays: the ops queued behind fail with it, and new ones are refused with
/// it, until [`clear_error`](Self::clear_error).
#[derive(Clone, Default)]
pub struct Executor(pub(super) Option<Arc<Sequence<Error>>>);

impl Executor {
    /// An executor that runs each op in its call.
    pub fn synchronous() -> Self {
        Self(None)
    }

    /// An executor that queues ops. If it is dropped, those that are queued still run.
    pub fn asynchronous() -> Self {
        Self(Some(Arc::default()))
    }

    /// Whether it queues ops.
    pub fn is_asynchronous(&self) -> bool {
        self.0.is_some()
    }

    /// Waits for the ops queued so far, and returns the first error.
    pub fn wait(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |sequence| sequence.wait())
    }

    /// Fails the queued ops with `Cancelled`, and the running one if it waits. That error stays like any other.
    pub fn cancel(&self) {
        self.0.iter().for_each(|sequence| sequence.cancel());
    }

    /// Makes the executor usable again after an error or a cancellation.
    pub fn clear_error(&self) {
        self.0.iter().for_each(|sequence| sequence.clear_error());
    }
}

impl PartialEq for Executor {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

impl std::fmt::Debug for Executor {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(if self.is_asynchronous() { "Executor::asynchronous()" } else { "Executor::synchronous()" })
    }
}

/// A context's default executor, and those that threads have chosen instead.
pub(crate) struct Executors {
    default: Executor,
    chosen: RwLock<FxHashMap<ThreadId, Executor>>,
    /// Spares every op the lookup in the usual case.
    any_chosen: AtomicBool,
}

impl Executors {
    pub fn new(asynchronous: bool) -> Self {
        let default = if asynchronous { Executor::asynchronous() } else { Executor::synchronous() };
        Self { default, chosen: RwLock::default(), any_chosen: AtomicBool::new(false) }
    }
}

impl Context {
    /// The executor of the calling thread's ops.
    pub fn executor(&self) -> Executor {
        let Executors { default, chosen, any_chosen } = &self.0.executors;
        let own = any_chosen.load(Ordering::Relaxed).then(|| chosen.read().get(&thread::current().id()).cloned());
        own.flatten().unwrap_or_else(|| default.clone())
    }

    /// Chooses the executor of the calling thread's ops, or with `None` the context's default again.
    ///
    /// Returns the earlier choice. The context keeps a choice until it is replaced.
    pub fn set_executor(&self, executor: Option<Executor>) -> Option<Executor> {
        let (Executors { chosen, any_chosen, .. }, thread) = (&self.0.executors, thread::current().id());
        let mut chosen = chosen.write();
        let earlier = match executor {
            Some(executor) => chosen.insert(thread, executor),
            None => chosen.remove(&thread),
        };
        any_chosen.store(!chosen.is_empty(), Ordering::Relaxed);
        earlier
    }

    /// Runs `work` with another executor for the calling thread's ops.
    pub fn with_executor<T>(&self, executor: &Executor, work: impl FnOnce() -> T) -> T {
        struct Restore<'a>(&'a Context, Option<Executor>);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                self.0.set_executor(self.1.take());
            }
        }
        let _restore = Restore(self, self.set_executor(Some(executor.clone())));
        work()
    }
}
