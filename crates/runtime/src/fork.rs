//! Threads do not survive `fork`, so a child must start its own.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Call this in the child of a `fork`, to have every context start new threads. Its workers and the other processes
/// of its job stay the parent's, and no thread may have been inside a call of it.
pub fn after_fork() {
    FORKS.fetch_add(1, Relaxed);
}

/// A value that owns threads. A child neither uses nor drops its parent's, as either would wait for them for ever.
#[derive(Default)]
pub(crate) struct PerProcess<T> {
    value: Option<T>,
    forks: usize,
}

impl<T> PerProcess<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), forks: FORKS.load(Relaxed) }
    }

    pub fn get_or_insert_with(&mut self, fresh: impl FnOnce() -> T) -> &mut T {
        self.forget_if_inherited();
        self.value.get_or_insert_with(fresh)
    }

    fn forget_if_inherited(&mut self) {
        let forks = FORKS.load(Relaxed);
        if std::mem::replace(&mut self.forks, forks) != forks {
            std::mem::forget(self.value.take());
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        self.forget_if_inherited();
    }
}
