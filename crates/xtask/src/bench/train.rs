//! The time of a training step beside each peer's, and how well two replicas use two cores.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use xshell::{Cmd, cmd};

use super::measure::{alternate, json_lines_together, median};
use super::report::table;
use super::workload::{Mode, OTHERS, WORKLOADS, Workload};
use crate::project::Project;
use crate::python::Environment;

const SCALING_WORKLOAD: &str = "cnn";
#[derive(Args)]
#[group(skip)]
pub struct Options {
    #[arg(value_name = "WORKLOAD", value_parser = [WORKLOADS, OTHERS].concat(), default_values = WORKLOADS)]
    workloads: Vec<String>,
    /// The peers to time, with commas between them; none if left empty
    #[arg(long, value_enum, value_delimiter = ',', num_args = 0..=1, default_values_t = Peer::value_variants().to_vec())]
    peers: Vec<Peer>,
    /// How ringstep is told what to train
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Mode::ALL)]
    modes: Vec<Mode>,
    /// Compare the peak memory of one run with the first peer's, and not the times
    #[arg(long)]
    memory: bool,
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

impl<'a> Workload<'a> {
    fn ringstep(&self, mode: Mode, output: &str) -> Cmd<'a> {
        self.train(self.project.shell.cmd(self.project.program()), mode, output)
    }

    fn peer(&self, peer: Peer, python: &Path) -> Cmd<'a> {
        let backend = if let Peer::Jax = peer { "jax" } else { "tensorflow" };
        let script = cmd!(self.project.shell, "{python} -m").args(peer.arguments());
        self.with_schedule(script.arg(self.name).env("KERAS_BACKEND", backend))
    }

    /// Milliseconds a step in the contestant's best epoch.
    fn time(&self, contestant: &Contestant) -> Result<f64> {
        let command = match contestant {
            Contestant::Ringstep(mode) => self.ringstep(*mode, "trained"),
            Contestant::Peer { peer, python } => self.peer(*peer, python),
        };
        self.best_step(&contestant.name(), command)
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
        for (contestant, time) in contestants.iter().zip(alternate(contestants, rounds, |one| self.time(one))) {
            let time = time.with_context(|| format!("{} cannot run {}", contestant.name(), self.name));
            times.push(match contestant {
                Contestant::Ringstep(_) => time.inspect_err(|error| eprintln!("{error:#}")).ok(),
                // Without a peer's time, the ratio could flatter us.
                Contestant::Peer { .. } => Some(time?),
            });
        }
        let (ours, peers) = times.split_at(contestants.partition_point(|one| matches!(one, Contestant::Ringstep(_))));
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

/// Each figure leaves out the peak of a process that only starts and prints its help.
fn compare_memory(workloads: &[Workload], options: &Options) -> Result<()> {
    let (project, peer) = (workloads[0].project, *options.peers.first().context("--memory needs a peer")?);
    let python = peer.environment().python(project)?;
    let peak = |command: Cmd| -> Result<f64> {
        let inner = Command::from(command);
        // A child's peak starts at its parent's size, so the parent has to be a small one.
        let outer = cmd!(project.shell, "time --format %M").arg(inner.get_program()).args(inner.get_args());
        let report = outer
            .envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .ignore_stdout()
            .read_stderr()?;
        Ok(report.lines().next_back().context("no figure")?.parse::<f64>()? / 1e3)
    };
    let ours_at_start = peak(workloads[0].ringstep(options.modes[0], "trained").arg("--help"))?;
    let at_start = peak(workloads[0].peer(peer, &python).arg("--help"))?;
    let mut columns = vec![["peak MB", "ringstep", peer.name(), "ratio"].map(String::from).into()];
    for workload in workloads {
        let ours = peak(workload.ringstep(options.modes[0], "trained"))? - ours_at_start;
        let theirs = peak(workload.peer(peer, &python))? - at_start;
        columns.push(vec![
            workload.name.into(),
            format!("{ours:.0}"),
            format!("{theirs:.0}"),
            format!("{:.2}x", theirs / ours),
        ]);
    }
    println!("{}\n\nLeft out: {ours_at_start:.0} MB of ours and {at_start:.0} of theirs.", table(&columns));
    Ok(())
}

#[cfg(target_arch = "x86_64")]
fn compare_vector_widths(workloads: &[Workload], rounds: NonZeroUsize) -> Result<()> {
    if !is_x86_feature_detected!("avx512f") {
        println!("\nThis processor has no AVX-512 to compare AVX2 with.");
        return Ok(());
    }
    for workload in workloads {
        let time =
            |isa: &&str| workload.best_step(isa, workload.ringstep(Mode::Label, "trained").env("RINGSTEP_ISA", isa));
        let times = alternate(&["avx512", "avx2"], rounds, time).into_iter().collect::<Result<Vec<_>>>()?;
        println!("{}: AVX2 keeps {:.0}% of AVX-512's speed", workload.name, 100.0 * times[0] / times[1]);
    }
    Ok(())
}

pub fn run(project: &Project, options: &Options) -> Result<()> {
    let mut contestants = Vec::from_iter(options.modes.iter().copied().map(Contestant::Ringstep));
    for &peer in &options.peers {
        contestants.push(Contestant::Peer { peer, python: peer.environment().python(project)? });
    }
    let workloads: Vec<_> =
        options.workloads.iter().map(|name| Workload::export(project, name)).collect::<Result<_>>()?;

    if options.memory {
        return compare_memory(&workloads, options);
    }
    let mut names = vec!["ms a step".to_owned(), "data".to_owned()];
    names.extend(contestants.iter().map(Contestant::name));
    names.extend(options.modes.iter().map(|mode| format!("fastest peer / {}", mode.name())));
    let mut columns = vec![names];
    for workload in &workloads {
        columns.push(workload.race(&contestants, options.rounds)?);
    }
    println!("{}", table(&columns));

    if let Some(workload) = workloads.iter().find(|workload| workload.name == SCALING_WORKLOAD) {
        println!("\n{}", workload.scaling(options.rounds)?);
    }
    #[cfg(target_arch = "x86_64")]
    compare_vector_widths(&workloads, options.rounds)?;
    Ok(())
}
