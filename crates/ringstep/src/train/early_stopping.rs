//! Keras's `EarlyStopping`.

use std::fmt;
use std::str::FromStr;

use ringstep_tensor::{Error, Result, Tensor, ensure, error};

use super::EpochReport;
use super::options::check_amount;
use crate::listed;

/// A number of each epoch's report. It parses from Keras's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Monitor {
    /// `loss`.
    Loss,
    /// `accuracy`.
    Accuracy,
    /// `val_loss`.
    ValidationLoss,
    /// `val_accuracy`.
    ValidationAccuracy,
}

impl Monitor {
    const NAMES: [(Self, &str); 4] = [
        (Self::Loss, "loss"),
        (Self::Accuracy, "accuracy"),
        (Self::ValidationLoss, "val_loss"),
        (Self::ValidationAccuracy, "val_accuracy"),
    ];

    pub(super) fn read(self, report: &EpochReport) -> Option<f64> {
        match self {
            Self::Loss => Some(report.loss),
            Self::Accuracy => report.accuracy,
            Self::ValidationLoss => report.validation_loss,
            Self::ValidationAccuracy => report.validation_accuracy,
        }
    }

    fn is_accuracy(self) -> bool {
        matches!(self, Self::Accuracy | Self::ValidationAccuracy)
    }
}

impl fmt::Display for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize].1)
    }
}

impl FromStr for Monitor {
    type Err = Error;
    fn from_str(name: &str) -> Result<Self> {
        // The reports spell the prefix out.
        let found = Self::NAMES.iter().find(|(_, known)| *known == name.replace("validation_", "val_"));
        let names = || listed(Self::NAMES.map(|(_, name)| name));
        found.map(|found| found.0).ok_or_else(|| error!(InvalidArgument, "`{name}` is not one of {}", names()))
    }
}

/// Ends training once it no longer improves.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct EarlyStopping {
    /// How many epochs in a row without an improvement end it.
    pub patience: usize,
    /// What has to improve. The default is the validation loss, or the loss if there is no validation.
    pub monitor: Option<Monitor>,
    /// What an improvement has to exceed; 0 by default.
    pub min_delta: f64,
    /// How many epochs to leave out at the start; 0 by default.
    pub start_from_epoch: usize,
    /// Whether training ends with the variables of its best epoch; true by default.
    pub restore_best_weights: bool,
}

/// The best epoch so far.
pub struct Best {
    pub epoch: usize,
    pub value: f64,
    /// The model's variables after it, if they are to be restored.
    pub variables: Option<Vec<Tensor>>,
}

impl EarlyStopping {
    /// Stops after this many epochs without an improvement.
    pub fn new(patience: usize) -> Self {
        Self { patience, monitor: None, min_delta: 0.0, start_from_epoch: 0, restore_best_weights: true }
    }

    pub(super) fn check(&self) -> Result<()> {
        check_amount("min_delta", self.min_delta)
    }

    /// What to monitor, given whether the training and any validation have an accuracy.
    pub(super) fn monitor_among(&self, training: bool, validation: Option<bool>) -> Result<Monitor> {
        let monitor = self.monitor.unwrap_or(validation.map_or(Monitor::Loss, |_| Monitor::ValidationLoss));
        let source = if matches!(monitor, Monitor::Loss | Monitor::Accuracy) { Some(training) } else { validation };
        ensure!(source.is_some(), "early stopping cannot monitor `{monitor}` without validation data");
        ensure!(source == Some(true) || !monitor.is_accuracy(), "early stopping has no `{monitor}` to monitor");
        Ok(monitor)
    }

    pub(super) fn improves(&self, monitor: Monitor, value: f64, best: &Best) -> bool {
        if monitor.is_accuracy() { value - self.min_delta > best.value } else { value + self.min_delta < best.value }
    }
}
