//! Benchmarks. A suite is one file with its own `Options` and `run`, and one variant of [`Suite`].

mod all_reduce;
mod c;
mod calls;
mod eager;
mod inference;
mod job;
mod measure;
mod python;
mod remote_call;
mod report;
mod train;
mod workload;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::project::Project;

#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Options {
    #[command(subcommand)]
    suite: Option<Suite>,
    #[command(flatten)]
    train: train::Options,
}

#[derive(Subcommand)]
enum Suite {
    /// Training, its memory, the other models, inference and single ops, and the models of these corpus folders
    All {
        folders: Vec<String>,
        /// How many turns each contestant gets in training
        #[arg(long, default_value = "3")]
        rounds: String,
    },
    /// Training steps of six models (the default)
    Train(train::Options),
    /// Calls of six models from Python, and the start of a process
    Inference(inference::Options),
    /// Small calls of the C API
    C(c::Options),
    /// Training steps of a job over TCP
    Job(job::Options),
    /// One small eager op, on one device and on a parallel device
    Eager(eager::Options),
    /// All-reduce between threads, processes and over TCP
    AllReduce(all_reduce::Options),
    /// A function call on a worker, over gRPC on loopback
    RemoteCall(remote_call::Options),
    /// Calls, training and the import of the Python package
    Python(python::Options),
    /// Representative ops of every family, small and large
    Ops(calls::Options),
    /// The models of a corpus
    Corpus {
        /// Folders of cases, as `bench/time_corpus.py` describes them
        #[arg(required = true)]
        folders: Vec<PathBuf>,
        #[command(flatten)]
        options: calls::Options,
    },
}

pub fn run(project: &Project, options: Options) -> Result<()> {
    project.build()?;
    project.shell.set_var("CUDA_VISIBLE_DEVICES", "-1");
    project.shell.set_var("JAX_PLATFORMS", "cpu");
    project.shell.set_var("TF_CPP_MIN_LOG_LEVEL", "2");
    println!("{}\n", report::machine()?);
    run_suite(project, options)
}

fn run_all(project: &Project, folders: &[String], rounds: &str) -> Result<()> {
    let beside_tensorflow = ["--peers", "tensorflow", "--modes", "label", "--rounds", rounds];
    let suites = [
        vec!["train", "--rounds", rounds],
        [&["train", "--memory"], &beside_tensorflow[..]].concat(),
        [&["train"], &workload::OTHERS[..], &beside_tensorflow].concat(),
        vec!["inference"],
        vec!["ops"],
    ];
    let corpus = Vec::from_iter(["corpus"].into_iter().chain(folders.iter().map(String::as_str)));
    for words in suites.into_iter().chain((!folders.is_empty()).then_some(corpus)) {
        println!("\n## {}\n", words.join(" "));
        run_suite(project, Options::try_parse_from(["bench"].into_iter().chain(words))?)?;
    }
    Ok(())
}

fn run_suite(project: &Project, options: Options) -> Result<()> {
    match options.suite.unwrap_or(Suite::Train(options.train)) {
        Suite::All { folders, rounds } => run_all(project, &folders, &rounds),
        Suite::Train(options) => train::run(project, &options),
        Suite::Inference(options) => inference::run(project, &options),
        Suite::C(options) => c::run(project, &options),
        Suite::Job(options) => job::run(project, &options),
        Suite::Eager(options) => eager::run(project, &options),
        Suite::RemoteCall(options) => remote_call::run(project, &options),
        Suite::Python(options) => python::run(project, &options),
        Suite::Ops(options) => calls::run(project, "bench.time_ops", &[], &options),
        Suite::Corpus { folders, options } => calls::run(project, "bench.time_corpus", &folders, &options),
        Suite::AllReduce(options) => all_reduce::run(project, &options),
    }
}
