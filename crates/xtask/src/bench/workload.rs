//! A workload's exported model and data, and the time of a step on them.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::Deserialize;
use xshell::{Cmd, cmd};

use super::measure::json_lines;
use crate::project::Project;
use crate::python::Environment;

pub const WORKLOADS: [&str; 6] = ["mlp", "cnn", "resnet", "lstm", "transformer", "recommender"];
/// Models with odd sizes. PyTorch has no twins of them.
pub const OTHERS: [&str; 6] = ["bert", "cardiogram", "unet", "densenet", "xception", "tagger"];
/// The first epoch warms up, and is not counted.
const EPOCHS: &str = "4";

/// How ringstep is told what to train.
#[derive(Clone, Copy, ValueEnum)]
pub enum Mode {
    Label,
    Step,
}

impl Mode {
    pub const ALL: [Self; 2] = [Self::Label, Self::Step];

    fn arguments(self) -> &'static [&'static str] {
        match self {
            Self::Label => &["--label", "y", "--loss", "sparse_categorical_crossentropy"],
            Self::Step => &["--step", "train_step"],
        }
    }

    pub fn name(self) -> String {
        format!("ringstep {}", self.arguments()[0])
    }
}

/// What `bench/export.py` says of a workload.
#[derive(Deserialize)]
pub struct Description {
    batch_size: u32,
    steps: u32,
    pub data: String,
}

#[derive(Deserialize)]
pub struct Epoch {
    seconds: f64,
}

pub struct Workload<'a> {
    pub project: &'a Project,
    pub name: &'a str,
    folder: PathBuf,
    pub description: Description,
}

impl<'a> Workload<'a> {
    /// An export is kept in `target/workloads/`.
    pub fn export(project: &'a Project, name: &'a str) -> Result<Self> {
        let parent = project.target.join("workloads");
        let (python, folder) = (Environment::TensorFlow.python(project)?, parent.join(name));
        if !folder.join("workload.json").exists() {
            cmd!(project.shell, "{python} -m bench.export {parent} {name}").env("KERAS_BACKEND", "tensorflow").run()?;
        }
        let description = serde_json::from_str(&project.shell.read_file(folder.join("workload.json"))?)?;
        Ok(Self { project, name, folder, description })
    }

    /// Adds the options that are the same for every contestant.
    pub fn with_schedule(&self, command: Cmd<'a>) -> Cmd<'a> {
        let batch_size = self.description.batch_size.to_string();
        command.args(["--epochs", EPOCHS, "--batch-size", &batch_size, "--data"]).arg(self.folder.join("data.npz"))
    }

    /// Adds the arguments of `train` to a call of ringstep.
    pub fn train(&self, ringstep: Cmd<'a>, mode: Mode, output: &str) -> Cmd<'a> {
        let train = ringstep.arg("train").arg(self.folder.join("model")).args(["--json", "--overwrite"]);
        self.with_schedule(train.args(mode.arguments()).arg("--output").arg(self.folder.join(output)))
    }

    /// Milliseconds a step in each epoch after the first.
    pub fn steady_steps(&self, epochs: &[Epoch]) -> Result<Vec<f64>> {
        ensure!(epochs.len().to_string() == EPOCHS, "{} epochs were reported, of {EPOCHS}", epochs.len());
        Ok(epochs[1..].iter().map(|epoch| epoch.seconds * 1e3 / f64::from(self.description.steps)).collect())
    }

    /// Milliseconds a step in a contestant's best epoch.
    pub fn best_step(&self, contestant: &str, command: Cmd) -> Result<f64> {
        let best = self.steady_steps(&json_lines(command)?)?.into_iter().fold(f64::INFINITY, f64::min);
        eprintln!("{}, {contestant}: {best:.2} ms", self.name);
        Ok(best)
    }
}
