//! The arguments of `ringstep train` that choose how the variables change.

use std::num::NonZeroU64;

use clap::Args;
use ringstep::{Clipping, EarlyStopping, Monitor, Optimizer, Result, Schedule, TrainOptions};
use serde::Serialize;

#[derive(Args)]
#[command(next_help_heading = "Optimizer")]
pub struct Optimizing {
    /// The optimizer: sgd, adam, adamw or rmsprop [default: adam]
    #[arg(long, value_name = "NAME")]
    optimizer: Option<Optimizer>,
    /// The learning rate [default: 0.01 for sgd, else 0.001]
    #[arg(long, value_name = "X")]
    learning_rate: Option<f64>,
    /// The momentum of sgd or rmsprop [default: 0]
    #[arg(long, value_name = "X")]
    momentum: Option<f64>,
    /// The weight decay [default: 0.004 for adamw, else 0]
    #[arg(long, value_name = "X")]
    weight_decay: Option<f64>,
    /// Scale all gradients together so that their norm is at most X
    #[arg(long, value_name = "X", conflicts_with_all = ["clipnorm", "clipvalue"])]
    global_clipnorm: Option<f64>,
    /// Scale each variable's gradient so that its norm is at most X
    #[arg(long, value_name = "X", conflicts_with = "clipvalue")]
    clipnorm: Option<f64>,
    /// Clip each element of the gradients to between -X and X
    #[arg(long, value_name = "X")]
    clipvalue: Option<f64>,
    /// Raise the learning rate from 0 over the first N steps
    #[arg(long, value_name = "N")]
    warmup_steps: Option<u64>,
    /// How the rate changes after that: cosine_decay, cosine_decay_restarts, exponential_decay, inverse_time_decay,
    /// polynomial_decay or piecewise_constant_decay
    #[arg(long, value_name = "NAME")]
    schedule: Option<String>,
}

/// Keras's arguments for its schedules. Each schedule refuses those that are not its own.
#[derive(Args, Serialize)]
#[group(requires = "schedule")]
#[command(next_help_heading = "Schedule")]
pub struct Scheduling {
    /// The length of the decay [default: the rest of the training; an epoch where there is a decay rate]
    #[arg(long, value_name = "N")]
    decay_steps: Option<NonZeroU64>,
    /// How much an exponential or inverse-time rate falls in that many steps
    #[arg(long, value_name = "X", value_parser = finite)]
    decay_rate: Option<f64>,
    /// Let it fall all at once, at the end of those steps
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    staircase: bool,
    /// The share of the rate that a cosine ends at [default: 0]
    #[arg(long, value_name = "X", value_parser = finite)]
    alpha: Option<f64>,
    /// The steps before the first restart [default: an epoch]
    #[arg(long, value_name = "N")]
    first_decay_steps: Option<NonZeroU64>,
    /// How many times longer the decay is after each restart [default: 2]
    #[arg(long, value_name = "X", value_parser = finite)]
    t_mul: Option<f64>,
    /// What each restart multiplies the rate by [default: 1]
    #[arg(long, value_name = "X", value_parser = finite)]
    m_mul: Option<f64>,
    /// The rate that a polynomial ends at [default: 0.0001]
    #[arg(long, value_name = "X", value_parser = finite)]
    end_learning_rate: Option<f64>,
    /// The polynomial's power [default: 1]
    #[arg(long, value_name = "X", value_parser = finite)]
    power: Option<f64>,
    /// The last step of each constant rate but the last
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    boundaries: Option<Vec<u64>>,
    /// Those rates
    #[arg(long, value_name = "X,...", value_parser = finite, value_delimiter = ',', conflicts_with = "learning_rate")]
    values: Option<Vec<f64>>,
}

/// JSON, which carries these to the schedule, has no other numbers.
fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("expected a finite number")
}

impl Optimizing {
    pub fn apply(&self, scheduling: &Scheduling, options: &mut TrainOptions) -> Result<()> {
        let clipping = self.global_clipnorm.map(Clipping::GlobalNorm);
        let clipping = clipping.or(self.clipnorm.map(Clipping::Norm)).or(self.clipvalue.map(Clipping::Value));
        let optimizer = self.optimizer.unwrap_or_default();
        let optimizer = self.learning_rate.map_or(optimizer, |rate| optimizer.with_learning_rate(rate));
        let optimizer = self.momentum.map_or(optimizer, |momentum| optimizer.with_momentum(momentum));
        let optimizer = self.weight_decay.map_or(optimizer, |decay| optimizer.with_weight_decay(decay));
        options.optimizer = clipping.map_or(optimizer, |clipping| optimizer.with_clipping(clipping));
        options.warmup_steps = self.warmup_steps.unwrap_or(0);
        let mut arguments = serde_json::json!(scheduling);
        arguments.as_object_mut().into_iter().for_each(|arguments| arguments.retain(|_, value| !value.is_null()));
        options.schedule = self.schedule.as_ref().map(|name| Schedule::named(name, arguments)).transpose()?;
        Ok(())
    }
}

#[derive(Args)]
#[command(next_help_heading = "Fine-tuning")]
pub struct FineTuning {
    /// Leave alone the variables of a layer such as `dense_1`, or those that match `block_*` or `*`; may be repeated
    #[arg(long, value_name = "PATTERN")]
    freeze: Vec<String>,
    /// An exception to --freeze; may be repeated
    #[arg(long, value_name = "PATTERN", requires = "freeze")]
    unfreeze: Vec<String>,
    /// Multiply the losses of a class, given by name or number; may be repeated
    #[arg(long, value_name = "CLASS=X", value_parser = class_weight)]
    class_weight: Vec<(String, f64)>,
}

fn class_weight(text: &str) -> Result<(String, f64), &'static str> {
    let parsed = text.rsplit_once('=').and_then(|(class, weight)| Some((class.into(), weight.parse().ok()?)));
    parsed.ok_or("expected a class and its weight, such as `spam=2.5` or `0=3`")
}

impl FineTuning {
    pub fn apply(&self, options: &mut TrainOptions) {
        (options.freeze, options.unfreeze) = (self.freeze.clone(), self.unfreeze.clone());
        options.class_weights = self.class_weight.clone();
    }
}

#[derive(Args)]
#[group(requires = "patience")]
#[command(next_help_heading = "Early stopping")]
pub struct Stopping {
    /// Stop after N epochs without an improvement, and keep the variables of the best epoch
    #[arg(long, value_name = "N")]
    patience: Option<usize>,
    /// What has to improve: loss, accuracy, val_loss or val_accuracy [default: val_loss with --validation, else loss]
    #[arg(long, value_name = "NAME")]
    monitor: Option<Monitor>,
    /// What an improvement has to exceed [default: 0]
    #[arg(long, value_name = "X")]
    min_delta: Option<f64>,
    /// Leave out the first N epochs [default: 0]
    #[arg(long, value_name = "N")]
    start_from_epoch: Option<usize>,
    /// Keep the variables of the last epoch
    #[arg(long)]
    no_restore_best_weights: bool,
}

impl Stopping {
    pub fn early_stopping(&self) -> Option<EarlyStopping> {
        let mut stopping = EarlyStopping::new(self.patience?);
        stopping.monitor = self.monitor;
        stopping.min_delta = self.min_delta.unwrap_or(stopping.min_delta);
        stopping.start_from_epoch = self.start_from_epoch.unwrap_or(stopping.start_from_epoch);
        stopping.restore_best_weights = !self.no_restore_best_weights;
        Some(stopping)
    }
}
