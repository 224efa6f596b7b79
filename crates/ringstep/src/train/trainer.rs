//! The training loop.

use std::time::Instant;

use ringstep_runtime::PlanReport;
use ringstep_tensor::{Context, Error, Result, bail, ensure, error};

use super::examples::{Examples, Purpose};
use super::infeed::{Infeed, Position};
use super::report::Totals;
use super::step::{DIVERGED, Step};
use super::{EpochReport, EvaluateOptions, Evaluator, Observer, StepReport, TrainOptions};
use crate::data::{Dataset, first_non_finite};
use crate::model::{Entry, Model, Names, SERVING, TRAINING, Target};

/// Variables whose names hold one of these show that a model behaves differently while it trains.
const TRAINING_STATE: [(&str, &str); 3] =
    [("seed_generator", "dropout"), ("moving_mean", "batch statistics"), ("moving_variance", "batch statistics")];

/// Trains a model. The optimizer's state lasts as long as the trainer, from one [`fit`](Self::fit) to the next.
pub struct Trainer {
    model: Model,
    options: TrainOptions,
    step: Step,
}

impl Model {
    /// Prepares training. Whatever can be refused without the data, such as unsupported ops, is refused here.
    pub fn trainer(&self, options: &TrainOptions) -> Result<Trainer> {
        options.optimizer.check()?;
        ensure!(!self.handles().is_empty(), "the model has no variables, so it cannot be trained");
        let step = match (&options.objective, &options.signature) {
            (Some(objective), key) => {
                let entry = key.as_ref().map_or_else(|| self.training_entry(), |key| self.entry(key))?;
                Step::by_label(self, entry, objective, Some(options.optimizer))?
            }
            (None, Some(key)) => Step::whole(self, self.entry(key)?, true)?,
            (None, None) => bail!(InvalidArgument, "training needs an objective, or the signature of a whole step"),
        };
        Ok(Trainer { model: self.clone(), options: options.clone(), step })
    }

    /// Trains on a dataset, and returns a report for each epoch. A [`Trainer`] can also validate and be watched.
    pub fn train(&self, data: &Dataset, options: &TrainOptions) -> Result<Vec<EpochReport>> {
        self.trainer(options)?.fit(data, None, &mut ())
    }

    fn training_entry(&self) -> Result<Entry> {
        if self.signature_keys().any(|key| key == TRAINING) {
            return self.entry(TRAINING);
        }
        if let Some(entry) = self.legacy_training_entry()? {
            return Ok(entry);
        }
        let key = self.default_key()?;
        for saved in self.file().variables() {
            if let Some((_, lost)) = TRAINING_STATE.iter().find(|(sign, _)| saved.name.contains(sign)) {
                bail!(
                    FailedPrecondition,
                    "the model was exported for inference only, and its variable `{}` shows that it may have lost its \
                     {lost}. Export it with a signature `{TRAINING}`, or train it as it is with `--signature {key}`",
                    saved.name
                );
            }
        }
        self.entry(key)
    }
}

impl Trainer {
    /// Trains for the epochs that the options ask for, or until the observer stops it, and reports each epoch.
    ///
    /// Both datasets are checked before the first step. A step that fails, as one does whose loss is not finite,
    /// leaves the variables as the step before it left them.
    pub fn fit(
        &mut self,
        data: &Dataset,
        validation: Option<&Dataset>,
        observer: &mut dyn Observer,
    ) -> Result<Vec<EpochReport>> {
        let Self { model, options, step } = &*self;
        let examples = Examples::new(data, step, &model.names(), Purpose::Training(options.batch_size))?;
        let names = self.names_after(&examples);
        let validation = validation.map(|data| {
            let evaluator = self.validator(Some(examples.batching.size))?;
            let examples = Examples::new(data, &evaluator.step, &names, Purpose::Evaluation(evaluator.batch_size))?;
            Ok::<_, Error>((evaluator, examples))
        });
        let validation = validation.transpose().context(|| "validation")?;
        model.set_names(names);

        let mut arguments = [&examples.blank_batch(), model.handles(), &step.state].concat();
        let (mut outputs, mut history) = (Vec::new(), Vec::new());
        let (seed, steps) = (options.shuffle.then_some(options.seed), examples.batching.steps());
        Infeed::run(&examples, &step.function, &arguments.clone(), seed, Position::START, |infeed| {
            for epoch in 1..=options.epochs {
                let (start, mut totals, mut number) = (Instant::now(), Totals::default(), 0);
                let flow = infeed.epoch(&mut arguments, |arguments, rows| {
                    number += 1;
                    let called = step.function.call_into(arguments, &mut outputs);
                    called.map_err(|error| self.explain_failure(error, &examples, epoch, number))?;
                    if (epoch, number) == (1, 1) {
                        observer.start(&step.plan(model));
                    }
                    let loss = totals.add(&outputs, rows)?;
                    Ok(observer.step(&StepReport { epoch, step: number, steps, loss, so_far: totals.means() }))
                })?;
                let (seconds, means) = (start.elapsed().as_secs_f64(), totals.means());
                let validated = validation.as_ref().filter(|_| flow.is_continue());
                let validated = validated.map(|(evaluator, examples)| evaluator.measure(examples)).transpose();
                let validated = validated.context(|| format!("validation after epoch {epoch}"))?;
                let report = EpochReport {
                    epoch,
                    loss: means.loss,
                    examples: means.examples,
                    seconds,
                    accuracy: means.accuracy,
                    validation_loss: validated.map(|means| means.loss),
                    validation_accuracy: validated.and_then(|means| means.accuracy),
                };
                history.push(report);
                if observer.epoch(&report).is_break() || flow.is_break() {
                    break;
                }
            }
            Ok(())
        })?;
        self.check_variables(&examples)?;
        Ok(history)
    }

    /// The plans that were compiled for the training step so far.
    pub fn plans(&self) -> Result<Vec<PlanReport>> {
        self.step.function.explain()
    }

    fn validator(&self, batch_size: Option<usize>) -> Result<Evaluator> {
        let TrainOptions { objective, signature, validation_signature, .. } = &self.options;
        let Some(objective) = objective else {
            let key = validation_signature.as_ref().or(signature.as_ref()).map_or(SERVING, String::as_str);
            let step = Step::whole(&self.model, self.model.entry(key)?, false)?;
            return Ok(Evaluator { model: self.model.clone(), step, batch_size });
        };
        let signature = validation_signature.clone().or(signature.clone().filter(|key| key != TRAINING));
        self.model.evaluator(&EvaluateOptions { objective: objective.clone(), signature, batch_size })
    }

    /// The names that the model has once it is trained on these examples.
    fn names_after(&self, examples: &Examples) -> Names {
        let mut names = Names::clone(&self.model.names());
        if !examples.columns.is_empty() {
            names.inputs = examples.columns.clone();
        }
        if let Some((label, objective)) = self.step.label.as_ref().zip(self.options.objective.as_ref()) {
            names.target = Some(Target {
                label: label.name.clone(),
                output: label.output.name.clone(),
                classes: examples.classes.clone(),
                from_logits: objective.from_logits,
            });
        }
        names
    }

    #[cold]
    fn explain_failure(&self, error: Error, examples: &Examples, epoch: usize, step: usize) -> Error {
        if error.code() == DIVERGED {
            return error!(Aborted, "epoch {epoch}, step {step}: {error}; {}", self.divergence_advice(examples));
        }
        let batching = examples.batching;
        let rows = batching.batches(batching.rows).nth(step - 1).filter(|_| !self.options.shuffle);
        let rows = rows.map(|rows| format!(" ({})", examples.place(rows)));
        error.context(format!("epoch {epoch}, step {step}{}", rows.unwrap_or_default()))
    }

    fn divergence_advice(&self, examples: &Examples) -> String {
        examples.non_finite_place(&self.step).unwrap_or_else(|| "lower the learning rate, or scale the data".into())
    }

    /// No loss is computed after the last update, so what that did is seen only in the variables.
    fn check_variables(&self, examples: &Examples) -> Result<()> {
        for (saved, value) in self.model.file().variables().iter().zip(self.model.values()?) {
            let Some(found) = (!value.shares_memory(&saved.value)).then(|| first_non_finite(&value)).flatten() else {
                continue;
            };
            if first_non_finite(&saved.value).is_none() {
                let advice = self.divergence_advice(examples);
                bail!(Aborted, "training left {} in the variable `{}`; {advice}", found.value, saved.name);
            }
        }
        Ok(())
    }
}
