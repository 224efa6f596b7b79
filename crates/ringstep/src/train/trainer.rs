//! Preparing a model and its data for training.

use std::sync::Arc;

use ringstep_collective::Group;
use ringstep_runtime::PlanReport;
use ringstep_tensor::{Context, Error, Result, bail, ensure};

use super::batch_norm::STATISTICS;
use super::destination::Destination;
use super::examples::{Examples, Purpose};
use super::fit::Fit;
use super::members::Members;
use super::step::{Step, Update};
use super::{EpochReport, EvaluateOptions, Evaluator, Observer, TrainOptions, batch_norm, class_weights, freeze};
use crate::data::Dataset;
use crate::model::{Entry, Model, Names, SERVING, TRAINING, Target};

/// Variables whose names hold one of these show that a model behaves differently while it trains.
const TRAINING_STATE: [(&str, &str); 3] =
    [("seed_generator", "dropout"), (STATISTICS[0], "batch statistics"), (STATISTICS[1], "batch statistics")];

/// Trains a model. The optimizer's state lasts as long as the trainer, from one [`fit`](Self::fit) to the next.
pub struct Trainer {
    pub(super) model: Model,
    pub(super) options: TrainOptions,
    pub(super) step: Step,
    pub(super) group: Option<Arc<Group>>,
    /// How many updates its earlier fits have made.
    pub(super) updates: u64,
    /// Claimed for the first fit.
    destination: Option<Destination>,
}

impl Model {
    /// Prepares training. Whatever can be refused without the data, such as unsupported ops, is refused here.
    pub fn trainer(&self, options: &TrainOptions) -> Result<Trainer> {
        options.check()?;
        ensure!(!self.handles().is_empty(), "the model has no variables, so it cannot be trained");
        let step = match (&options.objective, &options.signature) {
            (Some(objective), key) => {
                let frozen = freeze::frozen(self.file().variables(), options)?;
                let entry = key.as_ref().map_or_else(|| self.training_entry(&frozen), |key| self.entry(key))?;
                let (optimizer, weighs_classes) = (options.optimizer, !options.class_weights.is_empty());
                Step::by_label(self, entry, objective, Some(Update { optimizer, frozen, weighs_classes }))?
            }
            (None, Some(key)) => Step::whole(self, self.entry(key)?, true)?,
            (None, None) => bail!(InvalidArgument, "training needs an objective, or the signature of a whole step"),
        };
        // Training works on copies. The file's values are needed only now and then, and do no harm where they are.
        self.file().variables().iter().for_each(|saved| _ = saved.value.stow(ringstep_data::scratch_file));
        let group = self.context().processes();
        let (model, options) = (self.clone(), options.clone());
        let mut trainer = Trainer { model, options, step, group, updates: 0, destination: None };
        trainer.destination = Some(trainer.claim_destination()?);
        self.context().random_streams().reseed(trainer.options.seed);
        Ok(trainer)
    }

    /// Trains on a dataset, and returns a report for each epoch. A [`Trainer`] can also validate and be watched.
    pub fn train(&self, data: &Dataset, options: &TrainOptions) -> Result<Vec<EpochReport>> {
        self.trainer(options)?.fit(data, None, &mut ())
    }

    fn training_entry(&self, frozen: &[bool]) -> Result<Entry> {
        if self.signature_keys().any(|key| key == TRAINING) {
            return self.entry(TRAINING);
        }
        if let Some(entry) = self.legacy_training_entry()? {
            return Ok(entry);
        }
        let key = self.default_key()?;
        // A frozen batch normalization is in inference mode anyway.
        let variables = self.file().variables().iter().zip(frozen);
        for (saved, _) in variables.filter(|&(saved, &frozen)| !(frozen && batch_norm::is_statistic(saved))) {
            if let Some((_, lost)) = TRAINING_STATE.iter().find(|(sign, _)| saved.name.contains(sign)) {
                bail!(
                    FailedPrecondition,
                    "the model was exported for inference only, and its variable `{}` shows that it may have lost its \
                     {lost}. Export it with `ringstep.export(model, folder)` in Python, which adds a signature \
                     `{TRAINING}`, or train it as it is with `--signature {key}`",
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
    ///
    /// If the options name an output or a folder for checkpoints, it resumes from a checkpoint that is there, and
    /// reports the epochs from that one on. In a job, every process must call this, and only rank 0 reads or writes.
    pub fn fit(
        &mut self,
        data: &Dataset,
        validation: Option<&Dataset>,
        observer: &mut dyn Observer,
    ) -> Result<Vec<EpochReport>> {
        let destination = self.destination.take().map_or_else(|| self.claim_destination(), Ok)?;
        let Self { model, options, step, .. } = &*self;
        let examples = Examples::new(data, step, &model.names(), Purpose::Training(options.batch_size))?;
        let names = self.names_after(&examples);
        let validation = validation.map(|data| {
            let evaluator = self.validator(Some(examples.batching.size))?;
            let examples = Examples::new(data, &evaluator.step, &names, Purpose::Evaluation(evaluator.batch_size))?;
            Ok::<_, Error>((evaluator, examples))
        });
        let validation = validation.transpose().context(|| "validation")?;
        if let Some(label) = step.label.as_ref().filter(|_| !options.class_weights.is_empty()) {
            let table = class_weights::table(&options.class_weights, &examples.classes, label.output.width())?;
            step.set_class_weights(table)?;
        }
        let mut fit = Fit::new(self, &examples, validation.as_ref(), destination, observer)?;
        model.set_names(names);
        let history = fit.run();
        self.updates = fit.progress.updates;
        history
    }

    /// The plans that were compiled for the training step so far.
    pub fn plans(&self) -> Result<Vec<PlanReport>> {
        self.step.function.explain()
    }

    fn claim_destination(&self) -> Result<Destination> {
        Members::of(self.group.as_deref()).or_abort(Destination::claim(&self.model, &self.options))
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
}
