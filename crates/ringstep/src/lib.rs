//! Runs and trains TensorFlow models on every core, with no TensorFlow installed.
//!
//! Load a [`Model`], call one of its [`Signature`]s, or train it on a [`Dataset`] and save it for TensorFlow to load.
//!
//! ```
//! use ringstep::{Dataset, EvaluateOptions, Loss, Model, Objective, TrainOptions};
//!
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
//! # let folder = tempfile::tempdir()?;
//! # let output = folder.path().join("trained");
//! let model = Model::load("examples/digits/model")?;
//! let objective = Objective::new("digit", Loss::SparseCategoricalCrossentropy);
//!
//! let mut options = TrainOptions::by_label(objective.clone());
//! options.epochs = 5;
//! model.train(&Dataset::read("examples/digits/train.csv")?, &options)?;
//!
//! let test = Dataset::read("examples/digits/test.csv")?;
//! let evaluation = model.evaluate(&test, &EvaluateOptions::new(objective))?;
//! assert!(evaluation.accuracy > Some(0.8));
//! model.save(output)?;
//! # Ok::<(), ringstep::Error>(())
//! ```
//!
//! To run ops one at a time, on one device or on a [`ParallelDevice`], start from a [`Context`]. To feed and fetch
//! the tensors of a graph, start from a [`Session`].
//!
//! Option and report structs are `#[non_exhaustive]`: make one with its constructor, and then set its fields.

mod data;
mod model;
mod output;
mod profile;
mod train;

pub use ringstep_cluster::{Cluster, Secret, Worker, WorkerOptions};
pub use ringstep_data::{OutputFormat, Writer, write as write_arrays};
pub use ringstep_format::{Access, proto};
pub use ringstep_ops::replicate::{Replicated, Replication};
pub use ringstep_ops::{Attr, Attrs, FunctionRef, GraphBuilder, describe_unsupported};
pub use ringstep_runtime::{
    Cancellation, Context, ContextOptions, CustomDevice, CustomTensor, Device, Executor, Op, Outputs, ParallelDevice,
    PlanReport, Precision, ResourceVariable, Session, Step, TensorHandle, after_fork, cancellable,
};
pub use ringstep_tensor::{
    Bool, ByteString, Code, Complex32, Complex64, DType, DeviceName, Element, Error, PartialShape, Result, Shape,
    Tensor, bf16, f16,
};

pub use self::data::{Dataset, ImageOptions};
pub use self::model::{
    DeviceKind, LoadOptions, Model, ModelInfo, RunOptions, SaveOptions, Signature, SignatureInfo, TensorInfo,
    VariableInfo,
};
pub use self::output::check_output;
pub use self::profile::Profile;
#[doc(hidden)]
pub use self::train::copy_rows;
pub use self::train::{
    Clipping, EarlyStopping, EpochReport, EvaluateOptions, Evaluation, Evaluator, Loss, Monitor, Notice, Objective,
    Observer, Optimizer, Schedule, StepReport, TrainOptions, Trainer, TrainingPlan,
};

/// Names for a message, such as `` `a`, `b` and 3 more ``.
fn listed<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    const MOST: usize = 12;
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(MOST).map(|name| format!("`{}`", name.as_ref().escape_debug())).collect();
    match (shown.len(), names.count()) {
        (0, _) => "none".into(),
        (_, 0) => shown.join(", "),
        (_, more) => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The manual's examples, run as tests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct RustManual;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/eager.md")]
struct EagerManual;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/sessions.md")]
struct SessionsManual;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/functions.md")]
struct FunctionsManual;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/replicate.md")]
struct ReplicateManual;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/workers.md")]
struct WorkersManual;
