//! One program of small C calls, linked to our library and to TensorFlow's.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use xshell::cmd;

use super::measure::{alternate, json_lines};
use super::report::table;
use crate::library;
use crate::project::Project;
use crate::python::Environment;

const CASES: [(&str, &[&str]); 4] = [
    ("eager Mul", &["op"]),
    ("Mul in a session", &["step"]),
    ("digits, 1 row", &["model", "1"]),
    ("digits, 4,096 rows", &["model", "4096"]),
];

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// How many turns each contestant gets
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
}

fn compile(project: &Project, name: &str, [include, lib]: [&Path; 2], libraries: &[&str]) -> Result<PathBuf> {
    let program = project.target.join(format!("time_c_api_{name}"));
    cmd!(project.shell, "c++ -std=c++17 -O2 bench/time_c_api.cc -o {program} -I{include} -L{lib} -Wl,-rpath,{lib}")
        .args(libraries)
        .run()?;
    Ok(program)
}

/// The program, linked to the libraries in TensorFlow's wheel.
pub fn on_tensorflow(project: &Project) -> Result<PathBuf> {
    let python = Environment::TensorFlow.python(project)?;
    let locate = "import importlib.util; print(*importlib.util.find_spec('tensorflow').submodule_search_locations)";
    let package = PathBuf::from(cmd!(project.shell, "{python} -c {locate}").read()?);
    let libraries = ["-l:libtensorflow_cc.so.2", "-l:libtensorflow_framework.so.2"];
    compile(project, "tensorflow", [&package.join("include"), &package], &libraries)
}

pub fn run(project: &Project, options: &Options) -> Result<()> {
    let package = library::build(project)?;
    let ours = compile(project, "ringstep", [&package.join("include"), &package.join("lib")], &["-ltensorflow"])?;
    let programs = [ours, on_tensorflow(project)?];
    let mut columns = vec![["µs a call", "ringstep", "TensorFlow", "ratio"].map(String::from).into()];
    for (title, arguments) in CASES {
        let times = alternate(&programs, options.rounds, |program| {
            json_lines(cmd!(project.shell, "{program} {arguments...}"))?.pop().context("no time was printed")
        });
        let times = times.into_iter().collect::<Result<Vec<f64>>>()?;
        let (ours, theirs) = (times[0] / 1e3, times[1] / 1e3);
        columns.push(vec![
            title.into(),
            format!("{ours:.2}"),
            format!("{theirs:.2}"),
            format!("{:.1}x", theirs / ours),
        ]);
    }
    println!("{}", table(&columns));
    Ok(())
}
