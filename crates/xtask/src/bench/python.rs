//! What the Python package costs: its calls beside TensorFlow's, and its training beside the command's.

use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use clap::Args;
use xshell::cmd;

use super::measure::{alternate, json_lines};
use super::report::table;
use super::workload::{Mode, WORKLOADS, Workload};
use crate::dist;
use crate::project::Project;
use crate::python::Environment;

/// The cases of `bench/time_python.py` that TensorFlow has too.
const CALLS: [&str; 4] = ["op", "large-op", "signature", "large-signature"];

#[derive(Args)]
#[group(skip)]
pub struct Options {
    #[arg(value_name = "WORKLOAD", value_parser = WORKLOADS, default_values = ["mlp", "cnn"])]
    workloads: Vec<String>,
    /// How many turns each contestant gets
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
}

pub fn run(project: &Project, options: &Options) -> Result<()> {
    let (shell, python) = (&project.shell, Environment::TensorFlow.python(project)?);
    let installed = dist::package(project)?;
    let script = || cmd!(shell, "{python} -m bench.time_python").env("PYTHONPATH", &installed);
    let time = |arguments: &[&str]| json_lines(script().args(arguments))?.pop().context("no time was printed");
    let pair = |title: &str, times: Vec<Result<f64>>| -> Result<Vec<String>> {
        let times = times.into_iter().collect::<Result<Vec<_>>>()?;
        let (ours, theirs) = (times[0], times[1]);
        Ok(vec![title.into(), format!("{ours:.2}"), format!("{theirs:.2}"), format!("{:.2}x", theirs / ours)])
    };

    let mut columns = vec![["µs a call", "ringstep", "TensorFlow", "ratio"].map(String::from).into()];
    for call in CALLS {
        columns.push(pair(call, alternate(&["ringstep", "tensorflow"], options.rounds, |side| time(&[call, side])))?);
    }
    println!("{}\n", table(&columns));

    let mut columns = vec![["ms a step", "Model.fit", "ringstep train", "ratio"].map(String::from).into()];
    for name in &options.workloads {
        let workload = Workload::export(project, name)?;
        let times = alternate(&["Model.fit", "ringstep train"], options.rounds, |&side| {
            let command = if side == "Model.fit" { script() } else { shell.cmd(project.program()) };
            workload.best_step(side, workload.train(command, Mode::Label, "trained"))
        });
        columns.push(pair(name, times)?);
    }
    println!("{}\n", table(&columns));

    let import = alternate(&["import"], options.rounds, |&case| time(&[case])).remove(0)?;
    println!("`import ringstep` after NumPy: {:.1} ms", import / 1e3);
    Ok(())
}
