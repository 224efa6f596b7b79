//! Keras's losses, as primitives.

use std::fmt;
use std::str::FromStr;

use ringstep_ir::{BinaryOp, Expr};
use ringstep_tensor::{DType, Error, Result, bail, ensure};

use super::scores::{Activation, Scores, arg_max};
use crate::listed;

/// Keras keeps probabilities this far from 0 and 1.
const EPSILON: f64 = 1e-7;
const HUBER_DELTA: f64 = 1.0;

/// A loss with Keras 3's formula and defaults. It parses from Keras's name for it.
///
/// ```
/// assert_eq!("mse".parse(), Ok(ringstep::Loss::MeanSquaredError));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// `sparse_categorical_crossentropy`: each label is the number or the name of a class.
    SparseCategoricalCrossentropy,
    /// `categorical_crossentropy`: each label is a probability for every class, or the name of a class.
    CategoricalCrossentropy,
    /// `binary_crossentropy`: each label is from 0 to 1, or one of two class names.
    BinaryCrossentropy,
    /// `mse`.
    MeanSquaredError,
    /// `mae`.
    MeanAbsoluteError,
    /// `huber`, with a delta of 1.
    Huber,
}

impl Loss {
    /// Every loss.
    pub const ALL: &[Self] = &[
        Self::SparseCategoricalCrossentropy,
        Self::CategoricalCrossentropy,
        Self::BinaryCrossentropy,
        Self::MeanSquaredError,
        Self::MeanAbsoluteError,
        Self::Huber,
    ];

    /// Keras's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::SparseCategoricalCrossentropy => "sparse_categorical_crossentropy",
            Self::CategoricalCrossentropy => "categorical_crossentropy",
            Self::BinaryCrossentropy => "binary_crossentropy",
            Self::MeanSquaredError => "mse",
            Self::MeanAbsoluteError => "mae",
            Self::Huber => "huber",
        }
    }

    pub(crate) fn is_sparse(self) -> bool {
        self == Self::SparseCategoricalCrossentropy
    }

    /// Whether labels are classes, so that there is an accuracy.
    pub(crate) fn classifies(self) -> bool {
        matches!(self, Self::SparseCategoricalCrossentropy | Self::CategoricalCrossentropy | Self::BinaryCrossentropy)
    }

    /// The losses in `dtype`, and for classes, whether each prediction is right.
    pub(crate) fn apply<'b>(
        self,
        output: Expr<'b>,
        labels: Expr<'b>,
        from_logits: Option<bool>,
        dtype: DType,
    ) -> Result<(Expr<'b>, Option<Expr<'b>>)> {
        let scores = Scores::read(output, from_logits);
        let unactivated = |implied| -> Result<_> {
            Ok(match scores.unactivated(implied)? {
                Scores::Logits(logits) => Scores::Logits(logits.cast(dtype)),
                Scores::Probabilities(probabilities) => Scores::Probabilities(probabilities.cast(dtype)),
            })
        };
        let error = || -> Result<_> { Ok(output.cast(dtype) - labels.reshape(output.shape())?) };
        let (losses, is_right) = match self {
            Self::SparseCategoricalCrossentropy | Self::CategoricalCrossentropy => {
                ensure!(
                    output.rank() >= 2 && output.shape().last() > Some(&1),
                    "{self} needs a score for each of several classes, but the output has the shape {}; for a single \
                     score use binary_crossentropy",
                    output.shape()
                );
                let scores = unactivated(Activation::Softmax)?;
                let predicted = arg_max(scores.values())?;
                if self.is_sparse() {
                    let labels = labels.reshape(predicted.shape())?;
                    (sparse_crossentropy(scores, labels)?, Some(predicted.cast(labels.dtype()).equal(labels)))
                } else {
                    let labels = labels.reshape(output.shape())?;
                    (crossentropy(scores, labels)?, Some(predicted.equal(arg_max(labels)?)))
                }
            }
            Self::BinaryCrossentropy => {
                let labels = labels.reshape(output.shape())?;
                let is_right = scores.is_likely().cast(dtype).equal(labels);
                (binary_crossentropy(unactivated(Activation::Sigmoid)?, labels), Some(is_right))
            }
            Self::MeanSquaredError => (error()?.square(), None),
            Self::MeanAbsoluteError => (error()?.abs(), None),
            Self::Huber => {
                let (error, distance) = (error()?, error()?.abs());
                let linear = HUBER_DELTA * distance - 0.5 * HUBER_DELTA * HUBER_DELTA;
                ((0.5 * error.square()).when(distance.less_equal(HUBER_DELTA), linear), None)
            }
        };
        Ok((losses, is_right))
    }
}

pub fn mean(values: Expr<'_>) -> Result<Expr<'_>> {
    Ok(values.reduce_all(BinaryOp::Add)? / values.count() as f64)
}

fn clipped(probabilities: Expr<'_>) -> Expr<'_> {
    probabilities.min(1.0 - EPSILON).max(EPSILON)
}

/// The logits less their maximum, and the logarithm of the sum of those numbers' exponentials.
fn shifted_and_log_sum(logits: Expr<'_>) -> Result<(Expr<'_>, Expr<'_>)> {
    let classes = [logits.last_axis()?];
    let shifted = logits - logits.reduce(BinaryOp::Max, &classes)?.stop_gradient();
    Ok((shifted, shifted.exp().sum(&classes)?.log()))
}

fn sparse_crossentropy<'b>(scores: Scores<'b>, labels: Expr<'b>) -> Result<Expr<'b>> {
    let logits = match scores {
        Scores::Logits(logits) => logits,
        Scores::Probabilities(probabilities) => clipped(probabilities).log(),
    };
    let (axis, (shifted, log_sum)) = (logits.last_axis()?, shifted_and_log_sum(logits)?);
    let is_label = labels.equal(labels.builder().iota(labels.dtype(), logits.size(axis)?)?);
    Ok(log_sum - shifted.when(is_label, 0.0).sum(&[axis])?)
}

fn crossentropy<'b>(scores: Scores<'b>, labels: Expr<'b>) -> Result<Expr<'b>> {
    let classes = [labels.last_axis()?];
    match scores {
        Scores::Logits(logits) => {
            // TensorFlow's gradient is `softmax - labels` even where the labels do not add up to 1.
            let (shifted, log_sum) = shifted_and_log_sum(logits)?;
            let fixed = log_sum.stop_gradient();
            Ok((labels * (fixed - shifted)).sum(&classes)? + (log_sum - fixed))
        }
        Scores::Probabilities(weights) => {
            Ok(-(labels * clipped(weights / weights.sum(&classes)?).log()).sum(&classes)?)
        }
    }
}

fn binary_crossentropy<'b>(scores: Scores<'b>, labels: Expr<'b>) -> Expr<'b> {
    match scores {
        Scores::Logits(x) => {
            // Selections, unlike `relu` and `abs`, have the right gradient at 0.
            let positive = x.greater_equal(0.0);
            x.when(positive, 0.0) - x * labels + (-x).when(positive, x).exp().log1p()
        }
        Scores::Probabilities(p) => -(labels * clipped(p).log() + (1.0 - labels) * (1.0 - clipped(p)).log()),
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Loss {
    type Err = Error;
    fn from_str(name: &str) -> Result<Self> {
        let folded = |name: &str| name.replace(['_', '-'], "").to_lowercase();
        match (Self::ALL.iter().find(|loss| folded(loss.name()) == folded(name)), &folded(name)[..]) {
            (Some(&loss), _) => Ok(loss),
            (None, "meansquarederror") => Ok(Self::MeanSquaredError),
            (None, "meanabsoluteerror") => Ok(Self::MeanAbsoluteError),
            _ => {
                let names = listed(Self::ALL.iter().map(|loss| loss.name()));
                bail!(InvalidArgument, "there is no loss `{name}`; choose one of {names}")
            }
        }
    }
}
