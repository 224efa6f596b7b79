//! What users install: the program, the C library and the wheel, in `dist/`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use crate::library;
use crate::project::Project;
use crate::python::Environment;

const WHEEL_LIMIT_BYTES: u64 = 25_000_000;

pub fn run(project: &Project) -> Result<()> {
    let shell = &project.shell;
    shell.remove_path("dist")?;
    project.build()?;
    shell.copy_file(project.program(), shell.create_dir("dist/bin")?)?;
    library::install(project, Path::new("dist"))?;
    wheel(project, Path::new("dist")).map(drop)
}

/// Lays the Python package out from a finished build, in a folder for `PYTHONPATH`.
pub fn package(project: &Project) -> Result<PathBuf> {
    let (shell, folder) = (&project.shell, project.target.join("release/python"));
    let library = project.target.join("release/libringstep_python.so");
    shell.remove_path(&folder)?;
    shell.create_dir(&folder)?;
    cmd!(shell, "cp -r python/ringstep {folder}").quiet().run()?;
    shell.hard_link(library, folder.join("ringstep/_native.abi3.so"))?;
    Ok(folder)
}

/// Builds the wheel into a folder that holds no other.
fn wheel(project: &Project, folder: &Path) -> Result<PathBuf> {
    let (shell, python) = (&project.shell, Environment::TensorFlow.python(project)?);
    cmd!(shell, "{python} -m maturin build --release --out {folder}").run()?;
    let is_wheel = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "whl");
    let wheel = shell.read_dir(folder)?.into_iter().find(is_wheel).context("maturin wrote no wheel")?;
    let bytes = wheel.metadata()?.len();
    ensure!(bytes < WHEEL_LIMIT_BYTES, "the wheel has {bytes} bytes, and must have under {WHEEL_LIMIT_BYTES}");
    Ok(wheel)
}
