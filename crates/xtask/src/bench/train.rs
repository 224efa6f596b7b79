//! The time of a training step beside each peer's, and how well two replicas use two cores.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use serde::Deserialize;
use xshell::{Cmd, cmd};

use super::measure::{alternate, json_lines, json_lines_together, median};
use super::report::table;
use crate::project::Project;
use crate::python::Environment;

const WORKLOADS: [&str; 6] = ["mlp", "cnn", "resnet", "lstm", "transformer", "recommender"];
const SCALING_WORKLOAD: &str = "cnn";
/// The first epoch warms up, and is not counted.
const EPOCHS: &str = "4";

#[derive(Args)]
#[group(skip)]
pub struct Options {
    #[arg(value_name = "WORKLOAD", value_parser = WORKLOADS, default_values = WORKLOADS)]
    workloads: Vec<String>,
    /// The peers to time, with commas between them; none if left empty
    #[arg(long, value_enum, value_delimiter = ',', num_args = 0..=1, default_values_t = Peer::value_variants().to_vec())]
    peers: Vec<Peer>,
    /// How many turns each contestant gets
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Peer {
    Tensorflow,
    Xla,
    Mirrored,
    Jax,
    Torch,
}

impl Peer {
    fn name(self) -> &'static str {
        match self {
            Self::Tensorflow => "TensorFlow",
            Self::Xla => "TensorFlow, XLA",
            Self::Mirrored => "MirroredStrategy, 2 devices",
            Self::Jax => "Keras on JAX",
            Self::Torch => "PyTorch",
        }
    }

    fn environment(self) -> Environment {
        match self {
            Self::Tensorflow | Self::Xla | Self::Mirrored => Environment::TensorFlow,
            Self::Jax => Environment::Jax,
            Self::Torch => Environment::Torch,
        }
    }

    fn arguments(self) -> &'static [&'static str] {
        match self {
            Self::Tensorflow => &["bench.time_keras"],
            Self::Xla | Self::Jax => &["bench.time_keras", "--jit"],
            Self::Mirrored => &["bench.time_keras", "--mirrored"],
            Self::Torch => &["bench.time_torch"],
        }
    }
}

/// How ringstep is told what to train.
#[derive(Clone, Copy)]
enum Mode {
    Label,
    Step,
}

impl Mode {
    const ALL: [Self; 2] = [Self::Label, Self::Step];

    fn arguments(self) -> &'static [&'static str] {
        match self {
            Self::Label => &["--label", "y", "--loss", "sparse_categorical_crossentropy"],
            Self::Step => &["--step", "train_step"],
        }
    }

    fn name(self) -> String {
        format!("ringstep {}", self.arguments()[0])
    }
}

enum Contestant {
    Ringstep(Mode),
    Peer { peer: Peer, python: PathBuf },
}

impl Contestant {
    fn name(&self) -> String {
        match self {
            Self::Ringstep(mode) => mode.name(),
            Self::Peer { peer, .. } => peer.name().to_owned(),
        }
    }
}

/// What `bench/export.py` says of a workload.
#[derive(Deserialize)]
struct Description {
    batch_size: u32,
    steps: u32,
    data: String,
}

#[derive(Deserialize)]
struct Epoch {
    seconds: f64,
}

struct Workload<'a> {
    project: &'a Project,
    name: &'a str,
    folder: PathBuf,
    description: Description,
}

impl<'a> Workload<'a> {
    fn export(project: &'a Project, name: &'a str, parent: &Path) -> Result<Self> {
        let python = Environment::TensorFlow.python(project)?;
        cmd!(project.shell, "{python} -m bench.export {parent} {name}").env("KERAS_BACKEND", "tensorflow").run()?;
        let folder = parent.join(name);
        let description = serde_json::from_str(&project.shell.read_file(folder.join("workload.json"))?)?;
        Ok(Self { project, name, folder, description })
    }

    /// Adds the options that are the same for every contestant.
    fn with_schedule(&self, command: Cmd<'a>) -> Cmd<'a> {
        let batch_size = self.description.batch_size.to_string();
        command.args(["--epochs", EPOCHS, "--batch-size", &batch_size, "--data"]).arg(self.folder.join("data.npz"))
    }

    fn ringstep(&self, mode: Mode, output: &str) -> Cmd<'a> {
        let (program, folder) = (self.project.program(), &self.folder);
        let train = cmd!(self.project.shell, "{program} train {folder}/model --json --overwrite");
        self.with_schedule(train.args(mode.arguments()).arg("--output").arg(folder.join(output)))
    }

    fn peer(&self, peer: Peer, python: &Path) -> Cmd<'a> {
        let backend = if let Peer::Jax = peer { "jax" } else { "tensorflow" };
        let script = cmd!(self.project.shell, "{python} -m").args(peer.arguments());
        self.with_schedule(script.arg(self.name).env("KERAS_BACKEND", backend))
    }

    /// Milliseconds a step in each epoch after the first.
    fn steady_steps(&self, epochs: &[Epoch]) -> Result<Vec<f64>> {
        ensure!(epochs.len().to_string() == EPOCHS, "{} epochs were reported, of {EPOCHS}", epochs.len());
        Ok(epochs[1..].iter().map(|epoch| epoch.seconds * 1e3 / f64::from(self.description.steps)).collect())
    }

    /// Milliseconds a step in the contestant's best epoch.
    fn best_step(&self, contestant: &Contestant) -> Result<f64> {
        let command = match contestant {
            Contestant::Ringstep(mode) => self.ringstep(*mode, "trained"),
            Contestant::Peer { peer, python } => self.peer(*peer, python),
        };
        let best = self.steady_steps(&json_lines(command)?)?.into_iter().fold(f64::INFINITY, f64::min);
        eprintln!("{}, {}: {best:.2} ms", self.name, contestant.name());
        Ok(best)
    }

    /// Steps a second, summed over runs made at the same time, each with its number of one-thread replicas.
    ///
    /// This takes each run's median epoch: its best may be the one in which the other had already stopped.
    fn throughput(&self, replicas_of_runs: &[&str]) -> Result<f64> {
        let commands = replicas_of_runs.iter().enumerate().map(|(run, replicas)| {
            self.ringstep(Mode::Label, &format!("run-{run}")).args(["--replicas", replicas, "--threads", replicas])
        });
        let runs = json_lines_together(commands.collect())?;
        runs.iter().map(|epochs| Ok(1e3 / median(self.steady_steps(epochs)?))).sum()
    }

    /// The table's column for this workload. `contestants` starts with ringstep's modes.
    fn race(&self, contestants: &[Contestant], rounds: NonZeroUsize) -> Result<Vec<String>> {
        let mut times = Vec::new();
        for (contestant, time) in contestants.iter().zip(alternate(contestants, rounds, |one| self.best_step(one))) {
            let time = time.with_context(|| format!("{} cannot run {}", contestant.name(), self.name));
            times.push(match contestant {
                Contestant::Ringstep(_) => time.inspect_err(|error| eprintln!("{error:#}")).ok(),
                // Without a peer's time, the ratio could flatter us.
                Contestant::Peer { .. } => Some(time?),
            });
        }
        let (ours, peers) = times.split_at(Mode::ALL.len());
        let fastest_peer = peers.iter().flatten().copied().reduce(f64::min);
        let ratios = ours.iter().map(|&time| Some(fastest_peer? / time?));

        let mut column = vec![self.name.to_owned(), self.description.data.clone()];
        column.extend(times.iter().map(|time| time.map_or("cannot run".into(), |time| format!("{time:.2}"))));
        column.extend(ratios.map(|ratio| ratio.map_or("-".into(), |ratio| format!("{ratio:.2}x"))));
        Ok(column)
    }

    fn scaling(&self, rounds: NonZeroUsize) -> Result<String> {
        let rates = alternate::<&[&str]>(&[&["2"], &["1", "1"]], rounds, |runs| self.throughput(runs));
        let rates = rates.into_iter().collect::<Result<Vec<_>>>()?;
        let (replicas, independent) = (rates[0], rates[1]);
        Ok(format!(
            "{}: two replicas make {replicas:.1} steps/s, {:.0}% of the {independent:.1} of two one-thread runs at once",
            self.name,
            100.0 * replicas / independent,
        ))
    }
}

pub fn run(project: &Project, options: &Options) -> Result<()> {
    let mut contestants = Vec::from(Mode::ALL.map(Contestant::Ringstep));
    for &peer in &options.peers {
        contestants.push(Contestant::Peer { peer, python: peer.environment().python(project)? });
    }
    let scratch = tempfile::tempdir_in(&project.target)?;
    let workloads: Vec<_> =
        options.workloads.iter().map(|name| Workload::export(project, name, scratch.path())).collect::<Result<_>>()?;

    let mut names = vec!["ms a step".to_owned(), "data".to_owned()];
    names.extend(contestants.iter().map(Contestant::name));
    names.extend(Mode::ALL.map(|mode| format!("fastest peer / {}", mode.name())));
    let mut columns = vec![names];
    for workload in &workloads {
        columns.push(workload.race(&contestants, options.rounds)?);
    }
    println!("{}", table(&columns));

    if let Some(workload) = workloads.iter().find(|workload| workload.name == SCALING_WORKLOAD) {
        println!("\n{}", workload.scaling(options.rounds)?);
    }
    Ok(())
}
