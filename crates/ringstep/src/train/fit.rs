//! The training loop.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Instant;

use ringstep_ops::Variable;
use ringstep_tensor::{Context, Error, Result, Tensor, bail, error};
use serde_json::json;

use super::checkpoint::{self, Progress};
use super::curves::Curves;
use super::destination::Destination;
use super::early_stopping::Best;
use super::examples::Examples;
use super::fingerprint::{Fingerprint, hash_of};
use super::infeed::{Infeed, Position};
use super::members::Members;
use super::report::Totals;
use super::schedule::Rates;
use super::step::DIVERGED;
use super::stop::StopVotes;
use super::{EarlyStopping, EpochReport, Evaluator, Monitor, Notice, Observer, StepReport, Trainer};
use crate::data::first_non_finite;

/// One call of [`Trainer::fit`].
pub struct Fit<'a> {
    trainer: &'a Trainer,
    examples: &'a Examples<'a>,
    validation: Option<&'a (Evaluator, Examples<'a>)>,
    observer: &'a mut dyn Observer,
    members: Members<'a>,
    votes: StopVotes<'a>,
    /// `None` for a whole step, which has its own optimizer.
    rates: Option<Rates<'a>>,
    stopping: Option<(EarlyStopping, Monitor)>,
    destination: Destination,
    fingerprint: Fingerprint,
    curves: Option<Curves>,
    pub progress: Progress,
    outputs: Vec<Tensor>,
    has_started: bool,
    /// When the epoch's seconds were last brought up to date, and when the last checkpoint was complete.
    timed: Instant,
    stored: Instant,
}

impl<'a> Fit<'a> {
    pub fn new(
        trainer: &'a Trainer,
        examples: &'a Examples<'a>,
        validation: Option<&'a (Evaluator, Examples<'a>)>,
        destination: Destination,
        observer: &'a mut dyn Observer,
    ) -> Result<Self> {
        let Trainer { options, step, .. } = trainer;
        let (members, now) = (Members::of(trainer.group.as_deref()), Instant::now());
        let validates_accuracy = validation.map(|(evaluator, _)| evaluator.step.has_accuracy());
        let stopping = options.early_stopping.map(|stopping| {
            stopping.monitor_among(step.has_accuracy(), validates_accuracy).map(|monitor| (stopping, monitor))
        });
        let rates = options.objective.as_ref().map(|_| Rates {
            initial: options.optimizer.learning_rate(),
            warmup_steps: options.warmup_steps,
            schedule: options.schedule.as_ref(),
            steps_in_epoch: examples.batching.steps() as u64,
            epochs: options.epochs as u64,
        });
        Ok(Self {
            trainer,
            examples,
            validation,
            observer,
            members,
            votes: StopVotes::new(members, &options.stop),
            rates,
            stopping: stopping.transpose()?,
            destination,
            fingerprint: Fingerprint::default(),
            curves: None,
            progress: Progress::start(trainer.updates),
            outputs: Vec::new(),
            has_started: false,
            timed: now,
            stored: now,
        })
    }

    /// Trains to the end, and saves the result.
    pub fn run(&mut self) -> Result<Vec<EpochReport>> {
        let Trainer { model, options, step, .. } = self.trainer;
        self.check_members()?;
        self.resume()?;
        if let Some(folder) = options.logdir.as_ref().filter(|_| model.rank() == 0) {
            self.curves = Some(self.members.or_abort(Curves::create(folder, self.validation.is_some()))?);
        }
        let mut arguments = [&self.examples.blank_batch(), model.handles(), &step.state].concat();
        let (seed, start, mut history) = (options.shuffle.then_some(options.seed), self.progress.position, Vec::new());
        self.stored = Instant::now();
        Infeed::run(self.examples, &step.function, &arguments.clone(), seed, start, |infeed| {
            for epoch in start.epoch..=options.epochs {
                self.timed = Instant::now();
                let flow = infeed.epoch(&mut arguments, |arguments, rows| self.step(arguments, rows))?;
                let report = self.report(flow.is_continue())?;
                history.push(report);
                if self.observer.epoch(&report).is_break() || flow.is_break() || self.judge(&report)?.is_break() {
                    break;
                }
                let Progress { position, totals, seconds, .. } = &mut self.progress;
                (*position, *totals, *seconds) = (Position { epoch: epoch + 1, batch: 0 }, Totals::default(), 0.0);
            }
            Ok(())
        })?;
        step.function.release_memory();
        self.restore_best()?;
        self.check_variables()?;
        std::mem::take(&mut self.destination).finish(model)?;
        Ok(history)
    }

    fn check_members(&mut self) -> Result<()> {
        let Trainer { model, options, updates, .. } = self.trainer;
        if self.members.are_several() || self.destination.checkpoints.is_some() {
            let (data, validation) = (self.examples.data, self.validation.map(|(_, examples)| examples.data));
            self.fingerprint = Fingerprint::new(model.file(), data, validation, options, self.examples.batching.size)?;
        }
        if !self.members.are_several() {
            return Ok(());
        }
        let values = model.values()?;
        let changed =
            values.iter().zip(model.file().variables()).filter(|(now, saved)| !now.shares_memory(&saved.value));
        self.members.check_same(
            "train",
            &self.fingerprint.clone().with(&json!({
                "variables": hash_of(changed.map(|(value, _)| value)),
                "the number of earlier updates": updates,
                "the version of ringstep": env!("CARGO_PKG_VERSION"),
            })),
        )
    }

    fn resume(&mut self) -> Result<()> {
        let folder = self.destination.checkpoints.as_ref();
        let explain = |error: Error| match folder.map(|folder| folder.path().display()) {
            Some(path) => error!(FailedPrecondition, "cannot resume from {path}: {error}. Remove it to start afresh"),
            None => error,
        };
        let own = folder.map_or(Ok(None), |folder| folder.read()).and_then(|own| {
            own.iter().try_for_each(|stored| checkpoint::check(stored, &self.fingerprint)).map(|()| own)
        });
        let Some(stored) = self.members.share(self.members.or_abort(own.map_err(explain))?)? else { return Ok(()) };
        let steps = self.examples.batching.steps();
        self.progress = Progress::restore(&stored, self.trainer, steps).map_err(explain)?;
        let Position { epoch, batch: step } = self.progress.position;
        self.observer.notice(&Notice::Resumed { epoch, step, steps });
        Ok(())
    }

    fn step(&mut self, arguments: &[Tensor], rows: usize) -> Result<ControlFlow<()>> {
        let Trainer { model, options, step, .. } = self.trainer;
        let (updates, learning_rate) = (self.progress.updates, self.learning_rate());
        learning_rate.map_or(Ok(()), |rate| step.set_learning_rate(rate as f32))?;
        step.function.call_into(arguments, &mut self.outputs).map_err(|error| self.explain_failure(error))?;
        if !std::mem::replace(&mut self.has_started, true) {
            self.observer.start(&step.plan(model));
        }
        let Progress { position, totals, .. } = &mut self.progress;
        let (loss, steps) = (totals.add(&self.outputs, rows)?, self.examples.batching.steps());
        position.batch += 1;
        let Position { epoch, batch } = *position;
        let report = StepReport { epoch, step: batch, steps, loss, learning_rate, so_far: totals.means() };
        self.progress.updates += 1;
        self.draw(|curves| curves.step(&report, updates));
        let flow = self.observer.step(&report);

        // Every member holds the whole state, so rank 0 alone decides when to store it.
        let stops = self.votes.after_step()?;
        if self.destination.checkpoints.is_some() && (stops || self.stored.elapsed() >= options.checkpoint_interval) {
            let stored = self.store();
            self.members.or_abort(stored)?;
        }
        if stops {
            // A launcher would kill rank 0 in mid-write if the others left.
            self.members.largest([0])?;
            let kept = self.destination.checkpoints.as_ref().map(|folder| folder.path().display());
            let kept = kept.map(|path| format!("; the same training goes on from the checkpoint in {path}"));
            bail!(Cancelled, "interrupted after epoch {epoch}, step {batch} of {steps}{}", kept.unwrap_or_default());
        }
        Ok(flow)
    }

    /// That of the next step.
    fn learning_rate(&self) -> Option<f64> {
        self.rates.as_ref().map(|rates| rates.after(self.progress.updates).into())
    }

    fn count_seconds(&mut self) {
        self.progress.seconds += std::mem::replace(&mut self.timed, Instant::now()).elapsed().as_secs_f64();
    }

    #[cold]
    fn store(&mut self) -> Result<()> {
        self.count_seconds();
        // A rerun could only fail again from such a state, so the checkpoint before it is worth more.
        self.check_variables()?;
        let Some(folder) = &mut self.destination.checkpoints else { return Ok(()) };
        let written = folder.write(&self.progress.store(self.trainer, &self.fingerprint)?, self.progress.updates);
        let kept = if folder.has_checkpoint() { ", and the last one is kept" } else { "" };
        written.context(|| format!("cannot write a checkpoint{kept}"))?;
        self.stored = Instant::now();
        Ok(())
    }

    /// Curves that cannot be written are no reason to lose the training.
    fn draw(&mut self, draw: impl FnOnce(&mut Curves) -> Result<()>) {
        if let Some(Err(error)) = self.curves.as_mut().map(draw) {
            self.curves = None;
            self.observer.notice(&Notice::CurvesFailed(error));
        }
    }

    fn report(&mut self, validates: bool) -> Result<EpochReport> {
        self.count_seconds();
        let (epoch, means) = (self.progress.position.epoch, self.progress.totals.means());
        let validated = self.validation.filter(|_| validates).map(|(evaluator, examples)| evaluator.measure(examples));
        let validated = validated.transpose().context(|| format!("validation after epoch {epoch}"))?;
        let report = EpochReport {
            epoch,
            loss: means.loss,
            examples: means.examples,
            seconds: self.progress.seconds,
            accuracy: means.accuracy,
            validation_loss: validated.map(|means| means.loss),
            validation_accuracy: validated.and_then(|means| means.accuracy),
        };
        let learning_rate = self.learning_rate();
        self.draw(|curves| curves.epoch(&report, learning_rate));
        Ok(report)
    }

    /// Applies early stopping to an epoch.
    fn judge(&mut self, report: &EpochReport) -> Result<ControlFlow<()>> {
        let (epoch, stopping) = (report.epoch, self.stopping);
        let stopping = stopping.filter(|(stopping, _)| epoch > stopping.start_from_epoch);
        let Some((stopping, monitor)) = stopping else { return Ok(Continue(())) };
        let value = self.members.first(monitor.read(report).unwrap_or(f64::NAN))?;
        match self.progress.best.as_ref().filter(|best| !stopping.improves(monitor, value, best)) {
            Some(best) if epoch.saturating_sub(best.epoch) >= stopping.patience => {
                self.observer.notice(&Notice::StoppedEarly { epoch, monitor, best_epoch: best.epoch });
                return Ok(Break(()));
            }
            Some(_) => {}
            None => {
                let variables = stopping.restore_best_weights.then(|| self.trainer.model.values()).transpose()?;
                self.progress.best = Some(Best { epoch, value, variables });
            }
        }
        Ok(Continue(()))
    }

    fn restore_best(&mut self) -> Result<()> {
        let Some(Best { epoch, variables: Some(values), .. }) = self.progress.best.take() else { return Ok(()) };
        for (handle, value) in self.trainer.model.handles().iter().zip(values) {
            Variable::of(handle)?.replace(Some(value));
        }
        self.observer.notice(&Notice::RestoredBest { epoch });
        Ok(())
    }

    #[cold]
    fn explain_failure(&self, error: Error) -> Error {
        let (Position { epoch, batch }, batching) = (self.progress.position, self.examples.batching);
        let place = format!("epoch {epoch}, step {}", batch + 1);
        if error.code() == DIVERGED && error.message().contains("the loss is ") {
            return error!(Aborted, "{place}: {error}; {}", self.divergence_advice());
        }
        let rows = batching.batches(batching.rows).nth(batch).filter(|_| !self.trainer.options.shuffle);
        error.context(place + &rows.map(|rows| format!(" ({})", self.examples.loaded.span(rows))).unwrap_or_default())
    }

    fn divergence_advice(&self) -> String {
        let place = self.examples.non_finite_place(&self.trainer.step);
        place.unwrap_or_else(|| "lower the learning rate, or scale the data".into())
    }

    /// No loss has been computed since the last update, so what that did is seen only in the variables.
    fn check_variables(&self) -> Result<()> {
        let model = &self.trainer.model;
        for (saved, value) in model.file().variables().iter().zip(model.values()?) {
            let Some(found) = (!value.shares_memory(&saved.value)).then(|| first_non_finite(&value)).flatten() else {
                continue;
            };
            if first_non_finite(&saved.value).is_none() {
                let advice = self.divergence_advice();
                bail!(Aborted, "training left {} in the variable `{}`; {advice}", found.value, saved.name);
            }
        }
        Ok(())
    }
}
