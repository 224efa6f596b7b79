//! What `ringstep train` shows while it trains.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use ringstep::{EpochReport, Notice, Observer, Result, StepReport, TrainingPlan, VariableInfo};

use crate::console;

/// Formatting a bar costs a noticeable part of a small model's step, so most steps skip it.
const REDRAW: Duration = Duration::from_millis(100);
const TEMPLATE: &str = "{prefix} [{bar:24}] {pos}/{len}  {msg}  {eta} left";

/// A line for each epoch on standard output and, if standard error is a terminal, a bar there.
pub struct Progress {
    epochs: usize,
    json: bool,
    bar: ProgressBar,
    is_shown: bool,
    drawn: Instant,
    /// The first failure to print. It is no reason to lose the training.
    printed: Result<()>,
}

impl Progress {
    pub fn new(epochs: usize, json: bool) -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid").progress_chars("=> ");
        let bar = ProgressBar::no_length().with_style(style);
        Self { epochs, json, is_shown: !bar.is_hidden(), bar, drawn: Instant::now(), printed: Ok(()) }
    }

    pub fn finish(self) -> Result<()> {
        self.bar.finish_and_clear();
        self.printed
    }

    fn describe(&self, report: &EpochReport) -> String {
        let metrics = console::metrics("", report.loss, report.accuracy);
        let validation =
            report.validation_loss.map(|loss| console::metrics("validation ", loss, report.validation_accuracy));
        let validation = validation.map(|metrics| format!("  {metrics}")).unwrap_or_default();
        let (epoch, width) = (report.epoch, self.epochs.to_string().len());
        format!("epoch {epoch:width$}/{}  {metrics}{validation}  {:.3} s", self.epochs, report.seconds)
    }
}

fn names(variables: &[VariableInfo]) -> String {
    Vec::from_iter(variables.iter().map(|variable| &variable.name[..])).join(", ")
}

fn values(variables: &[VariableInfo]) -> usize {
    variables.iter().map(VariableInfo::count).sum()
}

impl Observer for Progress {
    fn start(&mut self, plan: &TrainingPlan) {
        let Some(trained) = &plan.trained else { return console::note(format_args!("training with {}", plan.source)) };
        let count = trained.len();
        console::note(format_args!(
            "training {count} variables ({} values) of {}: {}",
            values(trained),
            plan.source,
            names(trained)
        ));
        if !plan.frozen.is_empty() {
            console::note(format_args!("frozen: {} variables ({} values)", plan.frozen.len(), values(&plan.frozen)));
        }
        if !plan.unreached.is_empty() {
            console::note(format_args!("no gradient reaches, so left alone: {}", names(&plan.unreached)));
        }
    }

    fn notice(&mut self, notice: &Notice) {
        self.bar.suspend(|| console::note(notice));
    }

    fn step(&mut self, report: &StepReport) -> ControlFlow<()> {
        if self.is_shown && self.drawn.elapsed() >= REDRAW {
            self.drawn = Instant::now();
            self.bar.update(|state| {
                state.set_len(report.steps as u64);
                state.set_pos(report.step as u64);
            });
            self.bar.set_prefix(format!("epoch {}/{}", report.epoch, self.epochs));
            self.bar.set_message(console::metrics("", report.so_far.loss, report.so_far.accuracy));
        }
        ControlFlow::Continue(())
    }

    fn epoch(&mut self, report: &EpochReport) -> ControlFlow<()> {
        self.bar.finish_and_clear();
        let printed = if self.json { console::json(report) } else { console::result(self.describe(report)) };
        self.printed = self.printed.clone().and(printed);
        self.bar = ProgressBar::no_length().with_style(self.bar.style());
        ControlFlow::Continue(())
    }
}
