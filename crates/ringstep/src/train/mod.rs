//! Training and evaluation.

mod batch_norm;
mod checkpoint;
mod chunks;
mod class_weights;
mod curves;
mod destination;
mod early_stopping;
mod evaluate;
mod examples;
mod fingerprint;
mod fit;
mod freeze;
mod gradient;
mod infeed;
mod loss;
mod members;
mod optimizer;
mod options;
mod report;
mod schedule;
mod scores;
mod shuffle;
mod step;
mod stop;
mod trainer;

pub use self::early_stopping::{EarlyStopping, Monitor};
pub use self::evaluate::Evaluator;
pub use self::gradient::Clipping;
pub(crate) use self::infeed::Infeed;
pub use self::loss::Loss;
pub use self::optimizer::Optimizer;
pub use self::options::{EvaluateOptions, Objective, TrainOptions};
pub use self::report::{EpochReport, Evaluation, Notice, Observer, StepReport, TrainingPlan};
pub use self::schedule::Schedule;
pub(crate) use self::scores::Scores;
pub use self::trainer::Trainer;
