//! Waiting for a condition that other threads make true.

use std::sync::PoisonError;
use std::time::{Duration, Instant};

use crate::sync::atomic::{AtomicUsize, Ordering, fence};
use crate::sync::{Condvar, Mutex, MutexGuard};

/// Long enough for a hand-off between busy threads. After it the core is offered to others, who may be the very
/// threads that we wait for.
const BUSY_SPIN: Duration = Duration::from_micros(2);

/// Longer than the gaps inside and between training steps, as waking a sleeper takes some 50 µs.
const YIELDING_SPIN: Duration = Duration::from_micros(200);

/// An event count. Change the state that waiters look at, then call [`notify`](Self::notify).
#[derive(Debug, Default)]
pub struct Signal {
    sleepers: AtomicUsize,
    /// Counts the notifications that found a sleeper.
    epoch: Mutex<u64>,
    wake: Condvar,
}

impl Signal {
    /// Returns as soon as `ready` has returned true. `ready` runs with no lock held.
    pub fn wait_until(&self, mut ready: impl FnMut() -> bool) {
        if !ready() {
            self.wait(None, &mut ready);
        }
    }

    /// Like [`wait_until`](Self::wait_until), but gives up and returns false at `deadline`.
    pub fn wait_until_or(&self, deadline: Instant, mut ready: impl FnMut() -> bool) -> bool {
        ready() || self.wait(Some(deadline), &mut ready)
    }

    /// Makes every waiter look again. Costs one fence when nobody sleeps.
    pub fn notify(&self) {
        // With the fence in `wait`: either we see the sleeper, or it sees the new state.
        fence(Ordering::SeqCst);
        if self.sleepers.load(Ordering::Acquire) != 0 {
            *self.lock() += 1;
            self.wake.notify_all();
        }
    }

    fn wait(&self, deadline: Option<Instant>, ready: &mut dyn FnMut() -> bool) -> bool {
        // Spinning adds nothing but states to the model checker's search.
        if !cfg!(loom) && spin(deadline, ready) {
            return true;
        }
        loop {
            let seen = *self.lock();
            self.sleepers.fetch_add(1, Ordering::Release);
            fence(Ordering::SeqCst);
            let is_ready = ready();
            let notified = !is_ready && self.sleep(seen, deadline);
            self.sleepers.fetch_sub(1, Ordering::Release);
            if !notified {
                return is_ready || ready();
            }
        }
    }

    /// Sleeps until the epoch has passed `seen`, or returns false at the deadline.
    fn sleep(&self, seen: u64, deadline: Option<Instant>) -> bool {
        let mut epoch = self.lock();
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            epoch = match left {
                Some(Duration::ZERO) => return false,
                _ if *epoch != seen => return true,
                Some(left) => self.wake.wait_timeout(epoch, left).unwrap_or_else(PoisonError::into_inner).0,
                None => self.wake.wait(epoch).unwrap_or_else(PoisonError::into_inner),
            };
        }
    }

    fn lock(&self) -> MutexGuard<'_, u64> {
        self.epoch.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn spin(deadline: Option<Instant>, ready: &mut dyn FnMut() -> bool) -> bool {
    const LOOKS_PER_CLOCK_READ: usize = 8;
    let start = Instant::now();
    let end = deadline.into_iter().fold(start + YIELDING_SPIN, Instant::min);
    loop {
        for _ in 0..LOOKS_PER_CLOCK_READ {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        let now = Instant::now();
        if now >= end {
            return false;
        }
        if now >= start + BUSY_SPIN {
            std::thread::yield_now();
        }
    }
}
