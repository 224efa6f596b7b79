//! The project's automation. Run it as `cargo xtask`.

mod bench;
mod binding;
mod check;
mod corpus;
mod dist;
mod fuzz;
mod gpu;
mod library;
mod project;
mod python;

use clap::Parser;

use crate::project::Project;

/// Tests, lints and benchmarks. Each installs the Python packages that it needs under the target folder.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every lint and every test
    Test,
    /// Run rustfmt, clippy, ruff and mypy
    Lint,
    /// Build the program and run only the tests against TensorFlow
    Pytest {
        /// Passed on to pytest
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run a conformance corpus on 1 and on 3 replicas, and compile its GPU kernels
    Corpus {
        /// The folder that holds check.py, generate.py and public/
        folder: std::path::PathBuf,
    },
    /// Run the tests and examples of the published `tensorflow` crate on the C library
    Binding,
    /// Fuzz the parsers, one after another
    Fuzz {
        /// The targets [default: all that tests/fuzz_seeds.py writes]
        targets: Vec<String>,
        /// How long each runs
        #[arg(long, default_value_t = 600)]
        seconds: u32,
    },
    /// Build the C library and its headers into target/release/c/
    Library,
    /// Build the program, the C library and the Python wheel into dist/
    Dist,
    /// Pack dist/ringstep-gpu.tar.xz, which checks and times the CUDA back end on a machine with a GPU
    GpuBundle {
        /// The conformance corpus, of which it takes the cases that fit
        corpus: std::path::PathBuf,
    },
    /// Time ringstep beside its peers
    Bench(bench::Options),
}

fn main() -> anyhow::Result<()> {
    let task = Task::parse();
    let project = Project::open()?;
    match task {
        Task::Test => check::everything(&project),
        Task::Lint => check::lint(&project),
        Task::Pytest { arguments } => check::pytest(&project, &arguments),
        Task::Corpus { folder } => corpus::run(&project, &folder),
        Task::Binding => binding::run(&project),
        Task::Fuzz { targets, seconds } => fuzz::run(&project, &targets, seconds),
        Task::Library => library::build(&project).map(drop),
        Task::Dist => dist::run(&project),
        Task::GpuBundle { corpus } => gpu::bundle(&project, &corpus),
        Task::Bench(options) => bench::run(&project, options),
    }
}
