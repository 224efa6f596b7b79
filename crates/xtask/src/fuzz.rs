//! Coverage-guided fuzzing with libFuzzer, on the stable compiler.

use anyhow::Result;
use xshell::cmd;

use crate::project::Project;
use crate::python::Environment;

const INSTRUMENTED: &str = "--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

pub fn run(project: &Project, wanted: &[String], seconds: u32) -> Result<()> {
    let (shell, folder) = (&project.shell, project.target.join("fuzz"));
    let (python, targets) = (Environment::TensorFlow.python(project)?, folder.join("targets"));
    cmd!(shell, "{python} tests/fuzz_seeds.py {targets}").run()?;
    // Naming the platform keeps the flags away from build scripts.
    let host = cmd!(shell, "rustc --print host-tuple").read()?;
    cmd!(shell, "cargo build --release --package ringstep-fuzz --examples --target {host} --target-dir {folder}")
        .envs([("RUSTFLAGS", INSTRUMENTED), ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1")])
        .run()?;

    let (fuzzer, seconds) = (folder.join(host).join("release/examples/ringstep-fuzz"), seconds.to_string());
    let named = wanted.iter().map(|name| targets.join(name)).collect();
    for target in if wanted.is_empty() { shell.read_dir(&targets)? } else { named } {
        let scratch = shell.create_temp_dir()?;
        // Under a cap, a graph that asks for gigabytes is refused, where it would otherwise slow the search down.
        cmd!(shell, "prlimit --as=2000000000 {fuzzer} {target}/inputs -artifact_prefix={target}/")
            .args([&format!("-max_total_time={seconds}"), "-rss_limit_mb=0"])
            .envs([("RINGSTEP_FUZZ", &*target), ("TMPDIR", scratch.path())])
            .run()?;
    }
    Ok(())
}
