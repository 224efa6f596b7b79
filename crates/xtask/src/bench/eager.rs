//! The cost of one small eager op beside TensorFlow's.

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Args;
use xshell::cmd;

use super::c;
use super::measure::{alternate, json_lines};
use super::report::table;
use crate::project::Project;
use crate::python::Environment;

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// How many turns each contestant gets
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
}

pub fn run(project: &Project, options: &Options) -> Result<()> {
    let (shell, python) = (&project.shell, Environment::TensorFlow.python(project)?);
    let (ours, theirs) = (project.target.join("release/examples/time_eager"), c::on_tensorflow(project)?);

    let contestants: [(&Path, &[&str]); 4] =
        [(&ours, &["1"]), (&theirs, &["op"]), (&ours, &["2"]), (python.as_ref(), &["-m", "bench.time_eager"])];
    let times = alternate(&contestants, options.rounds, |&(program, arguments)| {
        json_lines(cmd!(shell, "{program} {arguments...}"))?.pop().context("no time was printed")
    });
    let times = times.into_iter().collect::<Result<Vec<f64>>>()?;
    let mut columns = vec![["Mul of 2 floats", "ringstep, ns", "TensorFlow, ns", "ratio"].map(String::from).into()];
    for (title, pair) in ["one device (C API)", "parallel device of 2 (Python)"].into_iter().zip(times.chunks(2)) {
        columns.push(vec![
            title.into(),
            format!("{:.0}", pair[0]),
            format!("{:.0}", pair[1]),
            format!("{:.1}x", pair[1] / pair[0]),
        ]);
    }
    println!("{}", table(&columns));
    Ok(())
}
