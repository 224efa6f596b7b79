//! Keras's optimizers, as primitives.

use std::str::FromStr;

use ringstep_ir::Expr;
use ringstep_tensor::{Error, Result, bail, ensure};
use serde::Serialize;

use super::gradient::{Clipping, Gradient};
use super::options::check_amount;

const BETA_1: f64 = 0.9;
const BETA_2: f64 = 0.999;
const RHO: f64 = 0.9;
const EPSILON: f64 = 1e-7;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Rule {
    Sgd,
    Adam,
    RmsProp,
}

/// An optimizer with Keras 3's formula and defaults. It parses from Keras's name for it; the default is Adam.
///
/// ```
/// use ringstep::Optimizer;
///
/// let optimizer = Optimizer::sgd().with_learning_rate(0.1).with_momentum(0.9);
/// assert_eq!("adam".parse(), Ok(Optimizer::default()));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Optimizer {
    #[serde(rename = "optimizer")]
    rule: Rule,
    learning_rate: f64,
    momentum: f64,
    weight_decay: f64,
    #[serde(flatten)]
    clipping: Option<Clipping>,
}

impl Optimizer {
    /// `sgd`, with a learning rate of 0.01.
    pub fn sgd() -> Self {
        Self { rule: Rule::Sgd, learning_rate: 0.01, ..Self::adam() }
    }

    /// `adam`, with a learning rate of 0.001.
    pub fn adam() -> Self {
        Self { rule: Rule::Adam, learning_rate: 0.001, momentum: 0.0, weight_decay: 0.0, clipping: None }
    }

    /// `adamw`: Adam with a weight decay of 0.004.
    pub fn adamw() -> Self {
        Self::adam().with_weight_decay(0.004)
    }

    /// `rmsprop`, with a learning rate of 0.001.
    pub fn rmsprop() -> Self {
        Self { rule: Rule::RmsProp, ..Self::adam() }
    }

    /// The same with another learning rate.
    #[must_use]
    pub fn with_learning_rate(self, learning_rate: f64) -> Self {
        Self { learning_rate, ..self }
    }

    /// The same with momentum, from 0 to 1. Only SGD and RMSprop take it.
    #[must_use]
    pub fn with_momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// The same with a decay that shrinks each variable by this times the learning rate, before each update.
    #[must_use]
    pub fn with_weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// The same with a bound on the gradients.
    #[must_use]
    pub fn with_clipping(self, clipping: Clipping) -> Self {
        Self { clipping: Some(clipping), ..self }
    }

    /// The learning rate, which a schedule starts from.
    pub fn learning_rate(&self) -> f64 {
        self.learning_rate
    }

    /// Refuses settings that make no sense. Training does this first.
    pub fn check(&self) -> Result<()> {
        check_amount("the learning rate", self.learning_rate)?;
        check_amount("the weight decay", self.weight_decay)?;
        ensure!((0.0..=1.0).contains(&self.momentum), "the momentum must be from 0 to 1, but is {}", self.momentum);
        ensure!(self.momentum == 0.0 || self.rule != Rule::Adam, "only sgd and rmsprop take a momentum");
        self.clipping.map_or(Ok(()), Clipping::check)
    }

    /// How many tensors of state it keeps for each variable. They have the variable's type and start at zero.
    pub(crate) fn slot_count(&self) -> usize {
        match self.rule {
            Rule::Sgd => usize::from(self.momentum > 0.0),
            Rule::Adam => 2,
            Rule::RmsProp => 1 + usize::from(self.momentum > 0.0),
        }
    }

    /// Whether an update depends on how many came before.
    pub(crate) fn counts_steps(&self) -> bool {
        self.rule == Rule::Adam
    }

    /// The gradients that the updates follow.
    pub(crate) fn clip<'b>(&self, gradients: Vec<Gradient<'b>>) -> Result<Vec<Gradient<'b>>> {
        match self.clipping {
            Some(clipping) => clipping.apply(gradients),
            None => Ok(gradients),
        }
    }

    /// A variable's value after the update with this number, counted from 1. It also updates the `slots`.
    pub(crate) fn update<'b>(
        &self,
        mut variable: Expr<'b>,
        gradient: &Gradient<'b>,
        slots: &mut [Expr<'b>],
        step: Expr<'b>,
        rate: Expr<'b>,
    ) -> Result<Expr<'b>> {
        let (rate, dense) = (rate.cast(variable.dtype()), gradient.dense);
        if self.weight_decay > 0.0 {
            variable = variable - variable * self.weight_decay * rate;
        }
        Ok(match (self.rule, slots) {
            (Rule::Sgd, []) => gradient.add_to(variable, |part| part * -rate)?,
            (Rule::Sgd, [momentum]) => {
                *momentum = *momentum * self.momentum - dense * rate;
                variable + *momentum
            }
            (Rule::Adam, [mean, mean_square]) => {
                let unbiased = |beta| 1.0 - variable.literal(beta).pow(step.cast(variable.dtype()));
                let alpha = rate * unbiased(BETA_2).sqrt() / unbiased(BETA_1);
                *mean = *mean + (dense - *mean) * (1.0 - BETA_1);
                *mean_square = *mean_square + (gradient.map(Expr::square)?.dense - *mean_square) * (1.0 - BETA_2);
                variable - *mean * alpha / (mean_square.sqrt() + EPSILON)
            }
            (Rule::RmsProp, [mean_square, momentum @ ..]) => {
                *mean_square = RHO * *mean_square + (1.0 - RHO) * gradient.map(Expr::square)?.dense;
                let mut change = rate * dense / (*mean_square + EPSILON).sqrt();
                if let [momentum] = momentum {
                    change = self.momentum * *momentum + change;
                    *momentum = change;
                }
                variable - change
            }
            _ => bail!(Internal, "{self:?} was given the wrong state"),
        })
    }
}

impl Default for Optimizer {
    fn default() -> Self {
        Self::adam()
    }
}

impl FromStr for Optimizer {
    type Err = Error;
    fn from_str(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "sgd" => Ok(Self::sgd()),
            "adam" => Ok(Self::adam()),
            "adamw" => Ok(Self::adamw()),
            "rmsprop" => Ok(Self::rmsprop()),
            _ => bail!(InvalidArgument, "there is no optimizer `{name}`; choose `sgd`, `adam`, `adamw` or `rmsprop`"),
        }
    }
}
