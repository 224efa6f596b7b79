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
            self.wait(&mut ready);
        }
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

    fn wait(&self, ready: &mut dyn FnMut() -> bool) {
        // Spinning adds nothing but states to the model checker's search.
        let mut is_ready = !cfg!(loom) && spin(ready);
        while !is_ready {
            let seen = *self.lock();
            self.sleepers.fetch_add(1, Ordering::Release);
            fence(Ordering::SeqCst);
            is_ready = ready();
            if !is_ready {
                self.sleep(seen);
            }
            self.sleepers.fetch_sub(1, Ordering::Release);
        }
    }

    /// Sleeps until the epoch has passed `seen`.
    fn sleep(&self, seen: u64) {
        let mut epoch = self.lock();
        while *epoch == seen {
            epoch = self.wake.wait(epoch).unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn lock(&self) -> MutexGuard<'_, u64> {
        self.epoch.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn spin(ready: &mut dyn FnMut() -> bool) -> bool {
    const LOOKS_PER_CLOCK_READ: usize = 8;
    let start = Instant::now();
    let end = start + YIELDING_SPIN;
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
