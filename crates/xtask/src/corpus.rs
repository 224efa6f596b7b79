//! A conformance corpus: a folder with third-party cases in `public/`, `generate.py` for more, and `check.py`.

use std::path::Path;

use anyhow::Result;
use xshell::cmd;

use crate::project::Project;
use crate::python::Environment;

pub fn run(project: &Project, corpus: &Path) -> Result<()> {
    let (shell, corpus) = (&project.shell, std::path::absolute(corpus)?);
    let (python, program) = (Environment::TensorFlow.python(project)?, project.program());
    project.build()?;

    let (generator, generated) = (corpus.join("generate.py"), project.target.join("corpus"));
    let (stamp, recipe) =
        (generated.join("made-by.txt"), shell.read_file(&generator)? + &shell.read_file("tests/requirements.txt")?);
    if !shell.read_file(&stamp).is_ok_and(|made_by| made_by == recipe) {
        shell.remove_path(&generated)?;
        cmd!(shell, "{python} {generator} {generated}").run()?;
        shell.write_file(stamp, recipe)?;
    }
    for replicas in ["1", "3"] {
        cmd!(shell, "{python} {corpus}/check.py --binary {program} --replicas {replicas} {corpus}/public {generated}")
            .run()?;
    }
    Ok(())
}
