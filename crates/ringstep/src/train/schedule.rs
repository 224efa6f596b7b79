//! Keras's learning-rate schedules.

use std::f64::consts::PI;
use std::num::NonZeroU64;

use ringstep_tensor::{Result, ensure, error};
use serde::{Deserialize, Serialize};

use super::options::check_amount;

/// How the learning rate changes after the warm-up, with Keras 3's formulas and arguments. Steps count from 0.
///
/// ```
/// use ringstep::Schedule;
///
/// let schedule = Schedule::named("cosine_decay", serde_json::json!({"alpha": 0.1}))?;
/// assert_eq!(schedule, Schedule::CosineDecay { decay_steps: None, alpha: 0.1 });
/// # Ok::<(), ringstep::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Schedule {
    /// Half a cosine wave.
    CosineDecay {
        /// Its length; by default the rest of the training.
        decay_steps: Option<NonZeroU64>,
        /// The share of the rate that it ends at.
        #[serde(default)]
        alpha: f64,
    },
    /// One such wave after another.
    CosineDecayRestarts {
        /// The length of the first; by default an epoch.
        first_decay_steps: Option<NonZeroU64>,
        /// How many times longer each is than the one before, from 1.
        #[serde(default = "number::<2>")]
        t_mul: f64,
        /// How many times higher each starts than the one before.
        #[serde(default = "number::<1>")]
        m_mul: f64,
        /// The share of the rate that each ends at.
        #[serde(default)]
        alpha: f64,
    },
    /// `rate * decay_rate ^ (step / decay_steps)`.
    ExponentialDecay {
        /// By default an epoch.
        decay_steps: Option<NonZeroU64>,
        /// What the rate is multiplied by in that many steps.
        decay_rate: f64,
        /// Whether the quotient is rounded down.
        #[serde(default)]
        staircase: bool,
    },
    /// `rate / (1 + decay_rate * step / decay_steps)`.
    InverseTimeDecay {
        /// By default an epoch.
        decay_steps: Option<NonZeroU64>,
        /// What the divisor grows by in that many steps.
        decay_rate: f64,
        /// Whether `step / decay_steps` is rounded down.
        #[serde(default)]
        staircase: bool,
    },
    /// A line, or another power, down to a last rate.
    PolynomialDecay {
        /// Its length; by default the rest of the training.
        decay_steps: Option<NonZeroU64>,
        /// The last rate.
        #[serde(default = "keras_end_learning_rate")]
        end_learning_rate: f64,
        /// The power of the share of the steps that is left.
        #[serde(default = "number::<1>")]
        power: f64,
    },
    /// Fixed rates, in place of the optimizer's.
    PiecewiseConstantDecay {
        /// The last step of each rate but the last, in rising order.
        boundaries: Vec<u64>,
        /// The rates.
        values: Vec<f64>,
    },
}

fn number<const N: u8>() -> f64 {
    N.into()
}

fn keras_end_learning_rate() -> f64 {
    1e-4
}

impl Schedule {
    /// The schedule with a name such as `cosine_decay`, given an object of its arguments. Keras's defaults apply.
    pub fn named(name: &str, arguments: serde_json::Value) -> Result<Self> {
        let schedule = serde_json::from_value::<Self>(serde_json::json!({ name: arguments }));
        let schedule = schedule.map_err(|cause| error!(InvalidArgument, "the schedule `{name}`: {cause}"))?;
        schedule.check().map(|()| schedule)
    }

    pub(super) fn check(&self) -> Result<()> {
        let numbers = match *self {
            Self::CosineDecay { alpha, .. } => vec![("alpha", alpha)],
            Self::CosineDecayRestarts { t_mul, m_mul, alpha, .. } => {
                ensure!(t_mul >= 1.0, "the schedule's t_mul must be at least 1, but is {t_mul}");
                vec![("t_mul", t_mul), ("m_mul", m_mul), ("alpha", alpha)]
            }
            Self::ExponentialDecay { decay_rate, .. } | Self::InverseTimeDecay { decay_rate, .. } => {
                vec![("decay_rate", decay_rate)]
            }
            Self::PolynomialDecay { end_learning_rate, power, .. } => {
                vec![("end_learning_rate", end_learning_rate), ("power", power)]
            }
            Self::PiecewiseConstantDecay { ref boundaries, ref values } => {
                ensure!(values.len() == boundaries.len() + 1, "the schedule needs one more value than boundaries");
                ensure!(boundaries.is_sorted_by(|a, b| a < b), "the schedule's boundaries must rise");
                values.iter().map(|&value| ("values", value)).collect()
            }
        };
        numbers.into_iter().try_for_each(|(name, value)| check_amount(format_args!("the schedule's {name}"), value))
    }

    /// The rate of a step, where an `epoch` and the `rest` of the training have so many steps.
    fn rate(&self, initial: f64, step: u64, epoch: u64, rest: u64) -> f64 {
        let share = |steps: Option<NonZeroU64>, usual: u64| step as f64 / steps.map_or(usual.max(1), u64::from) as f64;
        let periods = |steps, staircase| if staircase { share(steps, epoch).floor() } else { share(steps, epoch) };
        let wave = |share: f64, height: f64, alpha: f64| {
            initial * ((1.0 - alpha) * height * 0.5 * (1.0 + (PI * share).cos()) + alpha)
        };
        match *self {
            Self::CosineDecay { decay_steps, alpha } => wave(share(decay_steps, rest).min(1.0), 1.0, alpha),
            Self::CosineDecayRestarts { first_decay_steps, t_mul, m_mul, alpha } => {
                let (restarts, share) = waves_in(share(first_decay_steps, epoch), t_mul);
                wave(share, m_mul.powf(restarts), alpha)
            }
            Self::ExponentialDecay { decay_steps, decay_rate, staircase } => {
                initial * decay_rate.powf(periods(decay_steps, staircase))
            }
            Self::InverseTimeDecay { decay_steps, decay_rate, staircase } => {
                initial / (1.0 + decay_rate * periods(decay_steps, staircase))
            }
            Self::PolynomialDecay { decay_steps, end_learning_rate: end, power } => {
                (initial - end) * (1.0 - share(decay_steps, rest).min(1.0)).powf(power) + end
            }
            Self::PiecewiseConstantDecay { ref boundaries, ref values } => {
                values[boundaries.partition_point(|&last| last < step)]
            }
        }
    }
}

/// How many waves fit into `time`, and what share of the next, if the first lasts 1 and each `growth` times longer.
fn waves_in(time: f64, growth: f64) -> (f64, f64) {
    /// Keeps a logarithm that is whole in theory from being rounded to the wave before.
    const SLACK: f64 = 1e-12;
    if growth == 1.0 {
        return (time.floor(), time.fract());
    }
    let waves = ((1.0 + time * (growth - 1.0)).log(growth) + SLACK).floor();
    let length = growth.powf(waves);
    (waves, (time - (length - 1.0) / (growth - 1.0)) / length)
}

/// The learning rate of each step of one training.
pub struct Rates<'a> {
    pub initial: f64,
    pub warmup_steps: u64,
    pub schedule: Option<&'a Schedule>,
    pub steps_in_epoch: u64,
    pub epochs: u64,
}

impl Rates<'_> {
    /// The rate after this many updates. Keras keeps it in single precision.
    pub fn after(&self, updates: u64) -> f32 {
        let rest = self.steps_in_epoch.saturating_mul(self.epochs).saturating_sub(self.warmup_steps);
        let step = updates.saturating_sub(self.warmup_steps);
        let rate = self.schedule.map_or(self.initial, |it| it.rate(self.initial, step, self.steps_in_epoch, rest));
        (if updates < self.warmup_steps { rate * updates as f64 / self.warmup_steps as f64 } else { rate }) as f32
    }
}
