//! The hand-off between a team's leader and one of its threads.
//!
//! The leader moves the state from `IDLE` to `POSTED`; the thread takes the job (`RUNNING`) and returns to `IDLE` or
//! `PANICKED`. Until the job is taken, the leader may withdraw it.
#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::PoisonError;

use crate::Signal;
use crate::sync::Mutex;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicPtr, AtomicU8};

pub type Job<'a> = &'a (dyn Fn(usize) + Sync);
pub type Panic = Box<dyn Any + Send>;

const IDLE: u8 = 0;
const POSTED: u8 = 1;
const RUNNING: u8 = 2;
const PANICKED: u8 = 3;
const CLOSED: u8 = 4;

/// Aligned so that no two mailboxes share a cache line, or the pair of lines that Intel's prefetcher fetches.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Mailbox {
    state: AtomicU8,
    /// Points at a [`Job`].
    job: AtomicPtr<()>,
    posted: Signal,
    finished: Signal,
    panic: Mutex<Option<Panic>>,
}

impl Mailbox {
    /// Offers the thread a job.
    ///
    /// # Safety
    /// The mailbox is idle, and `job` lives until [`collect`](Self::collect) has returned.
    pub unsafe fn post(&self, job: &Job) {
        self.job.store(std::ptr::from_ref(job).cast_mut().cast(), Relaxed);
        self.state.store(POSTED, Release);
        self.posted.notify();
    }

    /// Takes the job back unless the thread has begun it, and says whether it did.
    pub fn withdraw(&self) -> bool {
        self.state.load(Relaxed) == POSTED && self.state.compare_exchange(POSTED, IDLE, Relaxed, Relaxed).is_ok()
    }

    /// Waits until the mailbox is idle, and returns the job's panic if there was one.
    pub fn collect(&self) -> Option<Panic> {
        self.finished.wait_until(|| matches!(self.state.load(Acquire), IDLE | PANICKED));
        if self.state.load(Relaxed) == IDLE {
            return None;
        }
        self.state.store(IDLE, Relaxed);
        self.panic.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Ends [`serve`](Self::serve). The mailbox must be idle.
    pub fn close(&self) {
        self.state.store(CLOSED, Release);
        self.posted.notify();
    }

    /// The thread's side: runs jobs until the mailbox is closed.
    pub fn serve(&self, member: usize) {
        loop {
            self.posted.wait_until(|| matches!(self.state.load(Relaxed), POSTED | CLOSED));
            match self.state.compare_exchange(POSTED, RUNNING, Acquire, Relaxed) {
                Ok(_) => self.run(member),
                Err(CLOSED) => return,
                Err(_) => {}
            }
        }
    }

    fn run(&self, member: usize) {
        // SAFETY: the job outlives `collect`, which does not return while the state is `RUNNING`.
        let job = unsafe { *self.job.load(Relaxed).cast::<Job>() };
        let state = match catch_unwind(AssertUnwindSafe(|| job(member))) {
            Ok(()) => IDLE,
            Err(panic) => {
                *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
                PANICKED
            }
        };
        self.state.store(state, Release);
        self.finished.notify();
    }
}
