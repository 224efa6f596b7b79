//! What to train or evaluate, and how.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ringstep_tensor::{Result, ensure};

use super::{EarlyStopping, Loss, Optimizer, Schedule, class_weights};

/// A label, and the loss that compares it with an output of the model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Objective {
    /// The name of the array or column that holds the labels, or what several columns are numbered after.
    pub label: String,
    /// The loss, which is averaged over each batch.
    pub loss: Loss,
    /// The output to compare. By default it is the only floating-point one, or the one named as the label is.
    pub prediction: Option<String>,
    /// Whether that output holds logits and not probabilities. By default this is read from the graph.
    pub from_logits: Option<bool>,
}

impl Objective {
    /// Compares the model's output with this label.
    pub fn new(label: impl Into<String>, loss: Loss) -> Self {
        Self { label: label.into(), loss, prediction: None, from_logits: None }
    }
}

/// How a model is trained.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrainOptions {
    /// What to minimise; `None` if the signature is a whole training step.
    pub objective: Option<Objective>,
    /// The signature to differentiate, or the whole step.
    ///
    /// With an objective, the default is `training` if there is one, else a legacy Keras model's `training=True`
    /// trace, else `serving_default`, unless the model shows that this has lost dropout or batch statistics.
    pub signature: Option<String>,
    /// The signature to validate with. With an objective, the default is `serving_default`, or the one that is
    /// trained if that was named and is not `training`. A whole step is validated by itself, with its updates dropped.
    pub validation_signature: Option<String>,
    /// How an objective is minimised. A whole step has its own optimizer.
    pub optimizer: Optimizer,
    /// The rows of one step, over all replicas. The default is 32, unless the model's inputs fix another size.
    pub batch_size: Option<usize>,
    /// The number of passes over the data; 1 by default.
    pub epochs: usize,
    /// Whether each epoch takes the rows in a new order; true by default.
    pub shuffle: bool,
    /// With the epoch's number, this alone decides that order; 0 by default. It also seeds the random ops that have no
    /// seed of their own.
    pub seed: u64,
    /// How the optimizer's learning rate changes after the warm-up. By default it stays.
    pub schedule: Option<Schedule>,
    /// The steps in which the learning rate rises in a line from 0.
    pub warmup_steps: u64,
    /// Patterns for the variables to leave alone. One matches a name if it matches some of the parts between its
    /// slashes, with `*` for any text and `?` for any character. A frozen batch normalization runs in inference mode.
    pub freeze: Vec<String>,
    /// Patterns for exceptions to `freeze`.
    pub unfreeze: Vec<String>,
    /// What the losses of a class, given by name or number, are multiplied by in training. Other classes have 1.
    pub class_weights: Vec<(String, f64)>,
    /// Whether to end before the last epoch, once training no longer improves.
    pub early_stopping: Option<EarlyStopping>,
    /// A folder for curves that TensorBoard shows.
    pub logdir: Option<PathBuf>,
    /// The folder that the trained model is saved to. By default it stays in memory.
    pub output: Option<PathBuf>,
    /// Whether the output may replace a SavedModel folder.
    pub overwrite: bool,
    /// The folder for the checkpoint, which the same training resumes from, and which goes when it is complete. The
    /// default is the output's name with `.partial` added, or no checkpoints without an output.
    pub checkpoints: Option<PathBuf>,
    /// The time from one checkpoint to the next; a minute by default.
    pub checkpoint_interval: Duration,
    /// Set this from anywhere, in any process of a job, to have training write a checkpoint and fail with `Cancelled`.
    pub stop: Arc<AtomicBool>,
}

impl TrainOptions {
    /// Differentiates the model and updates its trainable variables, with Adam unless told otherwise.
    pub fn by_label(objective: Objective) -> Self {
        Self { objective: Some(objective), signature: None, ..Self::by_step("") }
    }

    /// Calls a signature that holds a whole training step, and gives its `loss`, once for each batch.
    pub fn by_step(key: impl Into<String>) -> Self {
        Self {
            objective: None,
            signature: Some(key.into()),
            validation_signature: None,
            optimizer: Optimizer::default(),
            batch_size: None,
            epochs: 1,
            shuffle: true,
            seed: 0,
            schedule: None,
            warmup_steps: 0,
            freeze: Vec::new(),
            unfreeze: Vec::new(),
            class_weights: Vec::new(),
            early_stopping: None,
            logdir: None,
            output: None,
            overwrite: false,
            checkpoints: None,
            checkpoint_interval: Duration::from_secs(60),
            stop: Arc::default(),
        }
    }

    /// Refuses settings that make no sense for any model. Training does this first.
    pub fn check(&self) -> Result<()> {
        self.optimizer.check()?;
        self.schedule.iter().try_for_each(Schedule::check)?;
        self.early_stopping.iter().try_for_each(EarlyStopping::check)?;
        if let Some(objective) = &self.objective {
            return class_weights::check(&self.class_weights, objective.loss);
        }
        let is_scheduled = self.schedule.is_some() || self.warmup_steps > 0;
        ensure!(
            !is_scheduled && self.freeze.is_empty() && self.unfreeze.is_empty() && self.class_weights.is_empty(),
            "a whole step has its own loss and optimizer, so it takes no schedule, frozen variables or class weights"
        );
        Ok(())
    }
}

/// Refuses a setting that is negative or not finite.
pub(super) fn check_amount(name: impl Display, value: f64) -> Result<()> {
    ensure!((0.0..f64::INFINITY).contains(&value), "{name} must be finite and not negative, but is {value}");
    Ok(())
}

/// How a model is evaluated.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EvaluateOptions {
    /// What to measure.
    pub objective: Objective,
    /// The signature to call; by default `serving_default`, with a legacy Keras model's weight penalties.
    pub signature: Option<String>,
    /// The rows of one call. The default is 256, unless the model's inputs fix another size.
    pub batch_size: Option<usize>,
}

impl EvaluateOptions {
    /// Measures this objective.
    pub fn new(objective: Objective) -> Self {
        Self { objective, signature: None, batch_size: None }
    }
}
