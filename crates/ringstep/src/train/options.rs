//! What to train or evaluate, and how.

use super::{Loss, Optimizer};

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
    /// With the epoch's number, this alone decides that order; 0 by default.
    pub seed: u64,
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
        }
    }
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
