//! Lints and tests, the quickest first.

use anyhow::Result;
use xshell::cmd;

use crate::library;
use crate::project::Project;
use crate::python::Environment;

pub fn everything(project: &Project) -> Result<()> {
    lint(project)?;
    cmd!(project.shell, "cargo test --release --workspace --no-fail-fast").run()?;
    loom(project)?;
    pytest(project, &[])
}

pub fn lint(project: &Project) -> Result<()> {
    let shell = &project.shell;
    let python = Environment::TensorFlow.python(project)?;
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "{python} -m ruff check").run()?;
    cmd!(shell, "{python} -m ruff format --check").run()?;
    cmd!(shell, "{python} -m mypy").run()?;
    cmd!(shell, "cargo clippy --workspace --all-targets -- --deny warnings").run()?;
    Ok(())
}

/// The model checks get a target folder of their own, as their flag would make Cargo rebuild everything else.
fn loom(project: &Project) -> Result<()> {
    for package in project.packages_with_test("loom") {
        cmd!(project.shell, "cargo test --release --package {package} --test loom")
            .env("RUSTFLAGS", "--cfg loom")
            .env("CARGO_TARGET_DIR", project.target.join("loom"))
            .run()?;
    }
    Ok(())
}

pub fn pytest(project: &Project, arguments: &[String]) -> Result<()> {
    let python = Environment::TensorFlow.python(project)?;
    // For its `torchrun`.
    let torch = Environment::Torch.python(project)?;
    library::build(project)?;
    let pytest = cmd!(project.shell, "{python} -m pytest {arguments...}");
    pytest.env("RINGSTEP", project.program()).env("RINGSTEP_PYTHON_TORCH", torch).run()?;
    Ok(())
}
