//! One run of the plans of all replicas.
//!
//! Each replica belongs to one *lane*, a thread. With more replicas than threads, a lane takes its replicas in turn,
//! leaving one where it has to wait. With fewer, each lane has helpers that share its kernels.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;
use ringstep_collective::Group;
use ringstep_tensor::{Error, Result, error};
use ringstep_threads::{Signal, Team};

use crate::plan::{Plan, Stop};
use crate::view::{Bases, Pointer};
use crate::workspace::{Pages, Progress};

const FINISHED: usize = usize::MAX;

/// What the threads of one run share.
pub(crate) struct Run<'a> {
    plans: &'a [Plan],
    bases: Bases<'a>,
    packed: &'a [Pointer],
    progress: &'a [Progress],
    lanes: usize,
    processes: Option<&'a Group>,
    /// How many of the first replica's transfers have been started, and finished.
    started: AtomicUsize,
    finished: AtomicUsize,
    changed: Signal,
    failed: AtomicBool,
    /// The error of the first replica, by index, that had one.
    error: Mutex<Option<(usize, Error)>>,
}

impl<'a> Run<'a> {
    /// `bases` must hold memory of the sizes that the plans were made for, and `progress` must be at the start.
    pub fn new(
        plans: &'a [Plan],
        bases: Bases<'a>,
        packed: &'a [Pointer],
        progress: &'a [Progress],
        lanes: usize,
        processes: Option<&'a Group>,
    ) -> Self {
        let (started, finished, changed, failed, error) = Default::default();
        Self { plans, bases, packed, progress, lanes, processes, started, finished, changed, failed, error }
    }

    pub fn outcome(self) -> Result<()> {
        self.error.into_inner().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Waits until `ready`, and returns false if the run has failed instead.
    fn wait(&self, ready: impl Fn() -> bool) -> bool {
        self.changed.wait_until(|| self.failed.load(Acquire) || ready());
        !self.failed.load(Acquire)
    }

    pub fn lane(&self, lane: usize, scratch: &mut Pages, team: &mut Team) {
        let _abort_on_panic = AbortOnPanic(self);
        let scratch = bytemuck::cast_slice_mut(scratch.bytes());
        let point = |replica: usize| self.progress[replica].point.load(Acquire);
        let unfinished = || (lane..self.plans.len()).step_by(self.lanes).filter(|&replica| point(replica) != FINISHED);
        // The replica that is furthest behind is the only one of this lane that others can be waiting for.
        while let Some(replica) = unfinished().min_by_key(|&replica| point(replica)) {
            let reached = point(replica);
            if reached > 0 && !self.wait(|| (0..self.plans.len()).all(|other| point(other) >= reached)) {
                return;
            }
            let Progress { point, position } = &self.progress[replica];
            let mut next = position.load(Relaxed);
            // SAFETY: the memory was checked, and the wait above saw every replica reach this one's point.
            match unsafe { self.plans[replica].advance(&mut next, self.bases, self.packed, scratch, team) } {
                Ok(Stop::Sync(reached)) => point.store(reached, Release),
                Ok(Stop::Finished) => point.store(FINISHED, Release),
                Ok(Stop::Start(number)) => self.started.store(number + 1, Release),
                Ok(Stop::Wait(number)) if self.complete(number) => {}
                Ok(Stop::Wait(_)) => return,
                Err(error) => return self.fail(replica, error),
            }
            position.store(next, Relaxed);
            self.changed.notify();
        }
    }

    /// Sees a transfer through, and returns false if the run has failed instead.
    fn complete(&self, number: usize) -> bool {
        if !self.plans[0].transfers[number].overlaps {
            self.transfer(number);
        }
        self.wait(|| self.finished.load(Acquire) > number)
    }

    /// Runs the transfers that overlap other work, on a thread of their own.
    pub fn carry_transfers(&self) {
        let _abort_on_panic = AbortOnPanic(self);
        let overlapping = self.plans[0].transfers.iter().enumerate().filter(|(_, transfer)| transfer.overlaps);
        overlapping.for_each(|(number, _)| self.transfer(number));
    }

    fn transfer(&self, number: usize) {
        if !self.wait(|| self.started.load(Acquire) > number && self.finished.load(Acquire) == number) {
            return;
        }
        let processes = self.processes.ok_or_else(|| error!(Internal, "a plan for several processes ran alone"));
        // SAFETY: the transfer has been started, and its wait does not end before `finished` moves on.
        match processes.and_then(|processes| unsafe { self.plans[0].transfers[number].run(self.bases, processes) }) {
            Ok(()) => self.finished.store(number + 1, Release),
            Err(error) => self.fail(self.plans.len(), error),
        }
        self.changed.notify();
    }

    fn fail(&self, replica: usize, error: Error) {
        let mut first = self.error.lock();
        // The other processes would wait for this one's transfers.
        if let Some(processes) = self.processes.filter(|_| first.is_none() && !self.plans[0].transfers.is_empty()) {
            processes.abort(&error);
        }
        if first.as_ref().is_none_or(|(other, _)| replica < *other) {
            *first = Some((replica, error));
        }
        self.failed.store(true, Release);
        self.changed.notify();
    }
}

/// Releases the other threads if this one unwinds.
struct AbortOnPanic<'a>(&'a Run<'a>);

impl Drop for AbortOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.fail(usize::MAX, error!(Internal, "a kernel panicked"));
        }
    }
}
