//! Turning SIGTERM and Ctrl-C into a request to stop.
#![allow(unsafe_code)]

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use ringstep::{EpochReport, Notice, Observer, StepReport, TrainingPlan};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

use crate::console;

/// A Ctrl-C this long after the first ends the process at once. A sooner one may be the same, passed on by a launcher.
const INSISTING_MILLISECONDS: u64 = 1000;

/// Catches signals from the end of the first step on. Until then there is nothing to lose, and they end the process.
pub struct Catching<'a> {
    pub stop: Arc<AtomicBool>,
    pub inner: &'a mut dyn Observer,
}

impl Catching<'_> {
    fn catch(&self) -> io::Result<()> {
        let (start, first) = (Instant::now(), AtomicU64::new(u64::MAX));
        let end_if_insistent = move || {
            let now = start.elapsed().as_millis() as u64;
            if now.saturating_sub(first.fetch_min(now, Relaxed)) >= INSISTING_MILLISECONDS {
                _ = low_level::emulate_default_handler(SIGINT);
            }
        };
        // SAFETY: reading the clock, an atomic operation and the default handler are all async-signal-safe.
        unsafe { low_level::register(SIGINT, end_if_insistent) }?;
        [SIGINT, SIGTERM].into_iter().try_for_each(|signal| flag::register(signal, self.stop.clone()).map(drop))
    }
}

impl Observer for Catching<'_> {
    fn start(&mut self, plan: &TrainingPlan) {
        if let Err(error) = self.catch() {
            console::note(format_args!("warning: a signal will end training without a checkpoint: {error}"));
        }
        self.inner.start(plan);
    }

    fn notice(&mut self, notice: &Notice) {
        self.inner.notice(notice);
    }

    fn step(&mut self, report: &StepReport) -> ControlFlow<()> {
        self.inner.step(report)
    }

    fn epoch(&mut self, report: &EpochReport) -> ControlFlow<()> {
        self.inner.epoch(report)
    }
}
