//! Training and evaluation.

mod evaluate;
mod examples;
mod infeed;
mod loss;
mod optimizer;
mod options;
mod report;
mod scores;
mod shuffle;
mod step;
mod trainer;

pub use self::evaluate::Evaluator;
pub use self::loss::Loss;
pub use self::optimizer::Optimizer;
pub use self::options::{EvaluateOptions, Objective, TrainOptions};
pub use self::report::{EpochReport, Evaluation, Observer, StepReport, TrainingPlan};
pub(crate) use self::scores::Scores;
pub use self::trainer::Trainer;
