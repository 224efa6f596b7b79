//! Calls of six models from Python beside TensorFlow and ONNX Runtime, and the start of a process.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use serde::de::DeserializeOwned;
use xshell::cmd;

use super::measure::{alternate_many, geometric_mean, json_lines};
use super::report::table;
use crate::dist;
use crate::project::Project;
use crate::python::Environment;

const MODELS: [&str; 6] = ["mobilenet", "resnet50", "efficientnet", "transformer", "lstm", "mlp"];
const RUNTIMES: [&str; 3] = ["ringstep", "onnxruntime", "tensorflow"];
const COLD_MODEL: &str = "mobilenet";

#[derive(Args)]
#[group(skip)]
pub struct Options {
    #[arg(value_name = "MODEL", value_parser = MODELS, default_values = MODELS)]
    models: Vec<String>,
    /// How many turns each contestant gets
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
}

struct Script<'a> {
    project: &'a Project,
    python: PathBuf,
    package: PathBuf,
}

impl Script<'_> {
    fn run<T: DeserializeOwned>(&self, case: &str, runtime: &str, folders: &[PathBuf]) -> Result<Vec<T>> {
        let python = &self.python;
        let command = cmd!(self.project.shell, "{python} -m bench.time_inference {case} {runtime} {folders...}");
        json_lines(command.env("PYTHONPATH", &self.package))
    }

    /// An export is kept, as converting takes minutes.
    fn export(&self, parent: &Path, name: &str) -> Result<PathBuf> {
        let (shell, python, folder) = (&self.project.shell, &self.python, parent.join(name));
        if !folder.join("input-1.npz").exists() {
            cmd!(shell, "{python} -m bench.export_inference {parent} {name}")
                .env("KERAS_BACKEND", "tensorflow")
                .run()?;
        }
        Ok(folder)
    }
}

/// A table with a row for each title: every runtime's figure, and each peer's over ours.
fn compared(heading: &str, titles: Vec<String>, figures: &[Vec<f64>]) -> String {
    let column = |heading: String, cells: Vec<String>| Vec::from_iter([heading].into_iter().chain(cells));
    let mut columns = vec![column(heading.into(), titles)];
    for (runtime, own) in RUNTIMES.iter().zip(figures) {
        columns.push(column(runtime.to_string(), own.iter().map(|figure| format!("{figure:.3}")).collect()));
    }
    for (runtime, own) in RUNTIMES.iter().zip(figures).skip(1) {
        let ratios = own.iter().zip(&figures[0]).map(|(theirs, ours)| format!("{:.2}x", theirs / ours));
        columns.push(column(format!("{runtime} / ringstep"), ratios.collect()));
    }
    table(&columns)
}

pub fn run(project: &Project, options: &Options) -> Result<()> {
    let script = Script { project, python: Environment::Onnx.python(project)?, package: dist::package(project)? };
    let parent = project.target.join("inference");
    let folders = options.models.iter().map(|name| script.export(&parent, name)).collect::<Result<Vec<_>>>()?;

    // Each line is a batch size and a time, and each model has two.
    let lines = alternate_many(&RUNTIMES, options.rounds, |runtime| {
        Ok(script.run::<[f64; 2]>("steady", runtime, &folders)?.concat())
    })?;
    let names = options.models.iter().flat_map(|name| [name, name]);
    let titles = names.zip(lines[0].iter().step_by(2)).map(|(name, batch)| format!("{name}, batch {batch}")).collect();
    let times = Vec::from_iter(lines.iter().map(|own| Vec::from_iter(own.iter().copied().skip(1).step_by(2))));
    println!("{}\n", compared("ms a call", titles, &times));
    for (runtime, own) in RUNTIMES.iter().zip(&times).skip(1) {
        let mean = geometric_mean(own.iter().zip(&times[0]).map(|(theirs, ours)| theirs / ours));
        println!("Geometric mean against {runtime}: {mean:.2}x");
    }

    if let Some(folder) = folders.iter().find(|folder| folder.ends_with(COLD_MODEL)).map(std::slice::from_ref) {
        let program = project.program().display().to_string();
        let starts = alternate_many(&[&RUNTIMES[..], &[&program]].concat(), options.rounds, |runtime| {
            script.run("cold", runtime, folder)?.pop().context("no time was printed")
        })?;
        let titles = ["ms to the first result", "peak MB"].map(String::from).into();
        println!("\n{}\n", compared(COLD_MODEL, titles, &starts));
        println!("`ringstep run` takes {:.1} ms and {:.1} MB", starts[3][0], starts[3][1]);
        let planning: Vec<f64> = script.run("new-shape", RUNTIMES[0], folder)?;
        println!("A new input shape costs {planning:.1?} ms");
    }
    Ok(())
}
