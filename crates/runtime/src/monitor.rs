//! A value that threads wait on, until it suits them, they are cancelled, or their time is up.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};
use ringstep_threads::{Cancellation, Wake};

#[derive(Default)]
pub(crate) struct Monitor<T>(Arc<Shared<T>>);

#[derive(Default)]
struct Shared<T> {
    value: Mutex<T>,
    changed: Condvar,
}

/// Why a wait ended without what it was for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Interruption {
    Cancelled,
    Late,
}

impl<T: Send> Wake for Shared<T> {
    fn wake(&self) {
        // Taking the lock waits for whoever has looked at the cancellation but is not asleep yet.
        drop(self.value.lock());
        self.changed.notify_all();
    }
}

impl<T: Send + 'static> Monitor<T> {
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.value.lock()
    }

    /// Has every waiter look at the value again.
    pub fn notify(&self) {
        self.0.changed.notify_all();
    }

    /// Calls `attempt` now and after every notification, until it returns something.
    pub fn wait<R>(
        &self,
        cancellation: Option<&Cancellation>,
        deadline: Option<Instant>,
        mut attempt: impl FnMut(&mut T) -> Option<R>,
    ) -> Result<R, Interruption> {
        let _watch = cancellation.map(|cancellation| cancellation.watch(self.0.clone()));
        let mut value = self.lock();
        while !cancellation.is_some_and(Cancellation::is_cancelled) {
            match (attempt(&mut value), deadline) {
                (Some(result), _) => return Ok(result),
                (None, None) => self.0.changed.wait(&mut value),
                (None, Some(deadline)) if deadline <= Instant::now() => return Err(Interruption::Late),
                (None, Some(deadline)) => _ = self.0.changed.wait_until(&mut value, deadline),
            }
        }
        Err(Interruption::Cancelled)
    }
}
