//! What the CUDA back end needs where there is no GPU: NVIDIA's compiler, and a bundle to take to one.

use std::path::Path;

use anyhow::Result;
use xshell::{Cmd, cmd};

use crate::corpus;
use crate::project::Project;
use crate::python::Environment;

/// Has each run of ringstep under `command` also compile its plans for an H100, and fail if it cannot.
pub fn precompiling<'a>(project: &Project, command: Cmd<'a>) -> Result<Cmd<'a>> {
    let python = Environment::TensorFlow.python(project)?;
    let script = "import nvidia.cuda_nvrtc as package; print(package.__path__[0])";
    let libraries = Path::new(&cmd!(project.shell, "{python} -c {script}").read()?).join("lib");
    let cache = project.target.join("gpu-kernels");
    Ok(command
        .env("LD_LIBRARY_PATH", libraries)
        .env("RINGSTEP_KERNEL_CACHE", cache)
        .env("RINGSTEP_GPU_PRECOMPILE", "sm_90"))
}

pub fn bundle(project: &Project, corpus: &Path) -> Result<()> {
    let (python, corpus) = (Environment::TensorFlow.python(project)?, std::path::absolute(corpus)?);
    project.build()?;
    let (program, generated) = (project.program(), corpus::generate(project, &corpus)?);
    let checks = ["check_kernels", "check_devices"].map(|name| project.target.join("release/examples").join(name));
    let pack =
        cmd!(project.shell, "{python} -m bench.gpu.bundle dist/ringstep-gpu.tar.xz --programs {program} {checks...}");
    let cases = [corpus.join("public"), generated];
    Ok(pack
        .arg("--checker")
        .arg(corpus.join("check.py"))
        .arg("--cases")
        .args(cases)
        .env("KERAS_BACKEND", "tensorflow")
        .run()?)
}
