//! Asking work to stop, including work that is asleep.

use std::sync::{Arc, PoisonError};

use crate::Signal;
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Mutex, MutexGuard};

/// Something that threads sleep on, and that can make them look again.
pub trait Wake: Send + Sync {
    /// Makes every sleeper check its condition.
    fn wake(&self);
}

impl Wake for Signal {
    fn wake(&self) {
        self.notify();
    }
}

type Watched = Vec<Arc<dyn Wake>>;

/// A request to stop, shared by its clones. Once made it stays.
#[derive(Clone, Default)]
pub struct Cancellation(Arc<Inner>);

#[derive(Default)]
struct Inner {
    cancelled: AtomicBool,
    parents: Vec<Cancellation>,
    watched: Mutex<Watched>,
}

impl Cancellation {
    /// One that is also cancelled when any of `parents` is. Cancelling it leaves them alone.
    pub fn under<'a>(parents: impl IntoIterator<Item = &'a Self>) -> Self {
        Self(Arc::new(Inner { parents: parents.into_iter().cloned().collect(), ..Inner::default() }))
    }

    /// Makes the request, and wakes whoever [watches](Self::watch).
    pub fn cancel(&self) {
        self.0.cancelled.store(true, Ordering::Release);
        // A watcher that registers after this copy takes the same lock, and so sees the flag.
        let watched = self.watched().clone();
        watched.iter().for_each(|sleepers| sleepers.wake());
    }

    /// Whether the request has been made.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Ordering::Acquire) || self.0.parents.iter().any(Self::is_cancelled)
    }

    /// Has cancellation wake `sleepers` for as long as the result lives. Check [`is_cancelled`](Self::is_cancelled)
    /// after this call, and each time before sleeping.
    pub fn watch(&self, sleepers: Arc<dyn Wake>) -> Watch<'_> {
        self.for_each_list(&|list| list.push(sleepers.clone()));
        Watch { cancellation: self, sleepers }
    }

    fn watched(&self) -> MutexGuard<'_, Watched> {
        self.0.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn for_each_list(&self, change: &dyn Fn(&mut Watched)) {
        change(&mut self.watched());
        self.0.parents.iter().for_each(|parent| parent.for_each_list(change));
    }
}

impl std::fmt::Debug for Cancellation {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("Cancellation").field(&self.is_cancelled()).finish()
    }
}

/// The registration that [`Cancellation::watch`] made.
#[must_use]
pub struct Watch<'a> {
    cancellation: &'a Cancellation,
    sleepers: Arc<dyn Wake>,
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.cancellation.for_each_list(&|list| {
            if let Some(index) = list.iter().position(|held| Arc::ptr_eq(held, &self.sleepers)) {
                list.swap_remove(index);
            }
        });
    }
}
