//! The arguments that several commands share.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use ringstep::{DeviceKind, LoadOptions, Loss, Model, Objective, PlanReport, Precision, Profile, Result};

use crate::console;

/// Which model to open.
#[derive(Args)]
pub struct Source {
    /// A SavedModel's folder, a frozen GraphDef, or a checkpoint with a meta graph
    model: PathBuf,
    /// The tags of the SavedModel's graph, with commas between them [default: serve]
    #[arg(long, value_name = "TAGS", value_delimiter = ',')]
    tags: Vec<String>,
}

impl Source {
    pub fn load(&self, mut options: LoadOptions) -> Result<Model> {
        options.tags = self.tags.clone();
        Model::load_with(&self.model, &options)
    }
}

/// A model, and where it computes.
#[derive(Args)]
pub struct Compute {
    #[command(flatten)]
    source: Source,
    /// A file or folder that the model's ops may read and write; may be repeated
    #[arg(long, value_name = "PATH")]
    allow_path: Vec<PathBuf>,
    /// Replicas that share each batch [default: chosen from the usable cores and the batch]
    #[arg(long, value_name = "N", help_heading = "Computing")]
    replicas: Option<NonZeroUsize>,
    /// The most threads to compute on [default: one for each usable core]
    #[arg(long, value_name = "N", help_heading = "Computing")]
    threads: Option<NonZeroUsize>,
    /// The kind of hardware
    #[arg(long, value_name = "cpu|gpu", default_value = "cpu", help_heading = "Computing")]
    device: DeviceKind,
    /// How a GPU multiplies float32 matrices and convolves
    #[arg(long, value_name = "float32|tf32|bfloat16", default_value = "float32", help_heading = "Computing")]
    precision: Precision,
    /// Print the compiled plans to standard error at the end
    #[arg(long, help_heading = "Computing")]
    explain: bool,
    /// Write a trace of every kernel, which Perfetto opens
    #[arg(long, value_name = "FILE", help_heading = "Computing")]
    profile: Option<PathBuf>,
    #[arg(skip)]
    recording: Cell<Option<Profile>>,
}

impl Compute {
    pub fn load(&self) -> Result<Model> {
        let mut options = LoadOptions::default();
        options.replicas = self.replicas.map(Into::into);
        options.threads = self.threads.map(Into::into);
        (options.device, options.precision) = (self.device, self.precision);
        options.join_launch = true;
        options.allowed_paths = self.allow_path.clone();
        self.recording.set(self.profile.as_ref().map(Profile::start).transpose()?);
        self.source.load(options)
    }

    /// Reports what `--explain` and `--profile` ask for.
    pub fn explain(&self, plans: impl FnOnce() -> Result<Vec<PlanReport>>) -> Result<()> {
        if self.explain {
            console::explain(&plans()?);
        }
        self.recording.take().map_or(Ok(()), Profile::finish)
    }
}

/// The help for `--loss`.
pub fn loss_help() -> String {
    format!("The loss: {}", Vec::from_iter(Loss::ALL.iter().map(|loss| loss.name())).join(", "))
}

/// How the output that the loss applies to is found and understood.
#[derive(Args)]
pub struct Prediction {
    /// The output that the loss applies to, if there are several
    #[arg(long, value_name = "NAME")]
    prediction: Option<String>,
    /// Whether that output holds logits and not probabilities [default: read from the graph]
    #[arg(long, value_name = "true|false", hide_possible_values = true)]
    from_logits: Option<bool>,
}

impl Prediction {
    pub fn objective(&self, label: &str, loss: Loss) -> Objective {
        let mut objective = Objective::new(label, loss);
        objective.prediction = self.prediction.clone();
        objective.from_logits = self.from_logits;
        objective
    }
}
