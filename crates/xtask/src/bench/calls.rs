//! Steady calls from Python beside TensorFlow's, of single ops and of the models of a corpus.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use xshell::cmd;

use super::measure::{geometric_mean, json_lines};
use super::report::table;
use crate::dist;
use crate::project::Project;
use crate::python::Environment;

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// A regular expression that is searched in each case's name
    #[arg(long, default_value = "")]
    only: String,
}

/// Runs the script `module`, which prints each case's name, our seconds and TensorFlow's. The worst ratio comes first.
pub fn run(project: &Project, module: &str, folders: &[PathBuf], options: &Options) -> Result<()> {
    let (python, installed, only) = (Environment::TensorFlow.python(project)?, dist::package(project)?, &options.only);
    let folders = folders.iter().map(std::path::absolute).collect::<Result<Vec<_>, _>>()?;
    let script = cmd!(project.shell, "{python} -m {module} {folders...} --only={only}").env("PYTHONPATH", installed);
    let mut cases: Vec<(String, f64, f64)> = json_lines(script)?;
    ensure!(!cases.is_empty(), "there is no such case");
    let ratio = |(_, ours, theirs): &(String, f64, f64)| theirs / ours;
    cases.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));

    let mut columns = ["µs a call", "ringstep", "TensorFlow", "ratio"].map(|heading| vec![heading.to_owned()]);
    for case @ (name, ours, theirs) in &cases {
        let cells = [
            name.clone(),
            format!("{:.0}", ours * 1e6),
            format!("{:.0}", theirs * 1e6),
            format!("{:.2}x", ratio(case)),
        ];
        columns.iter_mut().zip(cells).for_each(|(column, cell)| column.push(cell));
    }
    let mean = geometric_mean(cases.iter().map(ratio));
    let slower = cases.iter().filter(|case| ratio(case) < 1.0).count();
    println!("{}\n\nGeometric mean: {mean:.2}x. Slower: {slower} of {}.", table(&columns), cases.len());
    Ok(())
}
