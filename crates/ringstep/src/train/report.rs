//! What training and evaluation tell their callers.

use std::ops::ControlFlow;

use ringstep_tensor::{Result, Tensor};
use serde::Serialize;

use crate::VariableInfo;

/// How well a model does on a dataset.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The mean over the examples.
    pub loss: f64,
    /// The share of predictions that were right, where labels are classes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    /// The number of examples.
    pub examples: usize,
}

/// What is being trained, which is known once the first step has been compiled.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrainingPlan {
    /// The signature or trace, in words.
    pub source: String,
    /// The variables that the optimizer updates; `None` for a whole step, which decides that itself.
    pub trained: Option<Vec<VariableInfo>>,
    /// The variables that were saved as trainable, but get no gradient and are left alone.
    pub unreached: Vec<VariableInfo>,
}

/// One finished step.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct StepReport {
    /// The epoch, counted from 1.
    pub epoch: usize,
    /// The step within the epoch, counted from 1.
    pub step: usize,
    /// The number of steps in an epoch.
    pub steps: usize,
    /// The loss of this step's batch, before its update.
    pub loss: f64,
    /// The means over the epoch so far.
    pub so_far: Evaluation,
}

/// One finished epoch.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct EpochReport {
    /// The epoch, counted from 1.
    pub epoch: usize,
    /// The mean over the epoch's examples.
    pub loss: f64,
    /// The number of examples that were trained on.
    pub examples: usize,
    /// The time that training took, without validation.
    pub seconds: f64,
    /// The share of predictions that were right, where labels are classes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    /// The loss on the validation data, after the epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validation_loss: Option<f64>,
    /// The accuracy on the validation data, after the epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validation_accuracy: Option<f64>,
}

/// Watches training, and can stop it. `()` is the observer that does nothing.
///
/// ```
/// use std::ops::ControlFlow;
///
/// struct StopBelow(f64);
///
/// impl ringstep::Observer for StopBelow {
///     fn epoch(&mut self, report: &ringstep::EpochReport) -> ControlFlow<()> {
///         if report.loss < self.0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
///     }
/// }
/// ```
#[allow(unused_variables)]
pub trait Observer {
    /// Called once, before the first step is reported.
    fn start(&mut self, plan: &TrainingPlan) {}

    /// Called after each step, so keep it quick. After a break, the epoch is reported as far as it came.
    fn step(&mut self, report: &StepReport) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }

    /// Called after each epoch and its validation.
    fn epoch(&mut self, report: &EpochReport) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }
}

impl Observer for () {}

/// Sums over the batches so far.
#[derive(Default)]
pub struct Totals {
    loss: f64,
    right: Option<f64>,
    examples: usize,
}

impl Totals {
    /// Adds what a step gave for a batch, and returns that batch's loss.
    pub fn add(&mut self, outputs: &[Tensor], rows: usize) -> Result<f64> {
        let loss = outputs[0].item::<f64>()?;
        self.loss += loss * rows as f64;
        self.examples += rows;
        if let Some(right) = outputs.get(1) {
            *self.right.get_or_insert(0.0) += right.item::<f64>()?;
        }
        Ok(loss)
    }

    pub fn means(&self) -> Evaluation {
        let examples = self.examples as f64;
        let accuracy = self.right.map(|right| right / examples);
        Evaluation { loss: self.loss / examples, accuracy, examples: self.examples }
    }
}
