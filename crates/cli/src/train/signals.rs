//! Turning SIGTERM and Ctrl-C into a request to stop.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ringstep::{EpochReport, Notice, Observer, StepReport, TrainingPlan};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::console;

/// Catches signals from the end of the first step on. Until then there is nothing to lose, and they end the process.
pub struct Catching<'a> {
    pub stop: Arc<AtomicBool>,
    /// In a job, one Ctrl-C may arrive twice: from the terminal and from the launcher.
    pub is_launched: bool,
    pub inner: &'a mut dyn Observer,
}

impl Catching<'_> {
    fn catch(&self) -> io::Result<()> {
        if !self.is_launched {
            flag::register_conditional_default(SIGINT, self.stop.clone())?;
        }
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
