//! The project's automation. Run it as `cargo xtask`.

mod bench;
mod check;
mod corpus;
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
    /// Run a conformance corpus on 1 and on 3 replicas
    Corpus {
        /// The folder that holds check.py, generate.py and public/
        folder: std::path::PathBuf,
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
        Task::Bench(options) => bench::run(&project, options),
    }
}
