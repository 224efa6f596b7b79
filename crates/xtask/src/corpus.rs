//! A conformance corpus: a folder with third-party cases in `public/`, `generate.py` for more, and `check.py`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::cmd;

use crate::gpu;
use crate::project::Project;
use crate::python::Environment;

/// The folder of the generated cases, which are made again only when their recipe changes.
pub fn generate(project: &Project, corpus: &Path) -> Result<PathBuf> {
    let (shell, python) = (&project.shell, Environment::TensorFlow.python(project)?);
    let (generator, generated) = (corpus.join("generate.py"), project.target.join("corpus"));
    let (stamp, recipe) =
        (generated.join("made-by.txt"), shell.read_file(&generator)? + &shell.read_file("tests/requirements.txt")?);
    if !shell.read_file(&stamp).is_ok_and(|made_by| made_by == recipe) {
        shell.remove_path(&generated)?;
        cmd!(shell, "{python} {generator} {generated}").run()?;
        shell.write_file(stamp, recipe)?;
    }
    Ok(generated)
}

pub fn run(project: &Project, corpus: &Path) -> Result<()> {
    let (shell, corpus) = (&project.shell, std::path::absolute(corpus)?);
    let (python, program) = (Environment::TensorFlow.python(project)?, project.program());
    project.build()?;

    let generated = generate(project, &corpus)?;
    let check = |replicas| {
        cmd!(shell, "{python} {corpus}/check.py --binary {program} --replicas {replicas} {corpus}/public {generated}")
    };
    gpu::precompiling(project, check("1"))?.run()?;
    Ok(check("3").run()?)
}
