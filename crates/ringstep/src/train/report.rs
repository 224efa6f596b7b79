//! What training and evaluation tell their callers.

use std::fmt;
use std::ops::ControlFlow;

use ringstep_tensor::{Error, Result, Tensor};
use serde::Serialize;

use super::Monitor;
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
    /// The trainable variables and batch statistics that the options froze.
    pub frozen: Vec<VariableInfo>,
}

/// A turn that training takes. It displays as a message for people.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Notice {
    /// It goes on from a checkpoint that was written after this one of an epoch's `steps`.
    Resumed { epoch: usize, step: usize, steps: usize },
    /// Early stopping ends it.
    StoppedEarly { epoch: usize, monitor: Monitor, best_epoch: usize },
    /// The variables are those from the end of this epoch.
    RestoredBest { epoch: usize },
    /// It goes on without curves.
    CurvesFailed(Error),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Resumed { epoch, step, steps } => write!(f, "resuming after epoch {epoch}, step {step} of {steps}"),
            Self::StoppedEarly { epoch, monitor, best_epoch } => {
                write!(f, "stopping after epoch {epoch}: {monitor} has not improved since epoch {best_epoch}")
            }
            Self::RestoredBest { epoch } => write!(f, "keeping the variables of the best epoch, {epoch}"),
            Self::CurvesFailed(error) => write!(f, "warning: no more curves are written: {error}"),
        }
    }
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
    /// The learning rate of its update; `None` for a whole step.
    pub learning_rate: Option<f64>,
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
/// In a job, every process must break at the same point. [`TrainOptions::stop`](crate::TrainOptions::stop) sees to that
/// by itself.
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

    /// Called when training takes a turn that its user should know of.
    fn notice(&mut self, notice: &Notice) {}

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
    pub loss: f64,
    pub right: Option<f64>,
    pub examples: usize,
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
