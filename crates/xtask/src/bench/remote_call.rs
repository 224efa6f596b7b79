//! The cost of a `RemoteCall` on a worker beside TensorFlow's on its gRPC server.

use std::io::{BufRead, BufReader};
use std::num::NonZeroUsize;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clap::Args;
use xshell::cmd;

use super::measure::{alternate, json_lines, loopback_only};
use super::report::table;
use crate::project::Project;
use crate::python::Environment;

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// How many turns each contestant gets
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
    /// How many floats go there and back; may be repeated
    #[arg(long, default_values = ["2", "16384", "4194304"])]
    floats: Vec<usize>,
    /// How long each turn goes on
    #[arg(long, default_value = "1")]
    seconds: f64,
}

pub fn run(project: &Project, options: &Options) -> Result<()> {
    let (shell, python) = (&project.shell, Environment::TensorFlow.python(project)?);
    let (client, seconds) = (project.target.join("release/examples/time_remote_call"), options.seconds.to_string());
    let mut worker = Command::new(project.program())
        .args(["worker", "--listen", "0"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let greeting = worker.stdout.take().and_then(|output| BufReader::new(output).lines().next()?.ok());
    let address = greeting.as_ref().and_then(|line| line.split(' ').next_back()).context("the worker did not start")?;

    let contestants =
        Vec::from_iter(options.floats.iter().flat_map(|floats| [true, false].map(|ours| (ours, floats.to_string()))));
    let times = alternate(&contestants, options.rounds, |(is_ours, floats)| {
        let command = match is_ours {
            true => cmd!(shell, "{client} {address} {floats} {seconds}"),
            false => loopback_only(shell).arg(&python).args(["-m", "bench.time_remote_call", floats, &seconds]),
        };
        json_lines(command)?.pop().context("no time was printed")
    });
    worker.kill()?;
    worker.wait()?;

    let times = times.into_iter().collect::<Result<Vec<f64>>>()?;
    let mut columns = vec![["floats", "ringstep, µs", "TensorFlow, µs", "ratio"].map(String::from).into()];
    for (floats, pair) in options.floats.iter().zip(times.chunks(2)) {
        let [ours, theirs] = [pair[0], pair[1]].map(|time| format!("{time:.0}"));
        columns.push(vec![floats.to_string(), ours, theirs, format!("{:.1}x", pair[1] / pair[0])]);
    }
    println!("{}", table(&columns));
    Ok(())
}
