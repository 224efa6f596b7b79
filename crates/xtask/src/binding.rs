//! The published `tensorflow` crate, unmodified, on our C library. Building it needs OpenSSL's headers.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::cmd;

use crate::library;
use crate::project::Project;

const VERSION: &str = "0.21.0";
/// Those that need no file beyond the crate's own.
const EXAMPLES: [&str; 6] =
    ["addition", "expressions", "regression", "regression_checkpoint", "regression_savedmodel", "xor"];

pub fn run(project: &Project) -> Result<()> {
    let (shell, lib, folder) = (&project.shell, library::build(project)?.join("lib"), project.target.join("binding"));
    shell.set_var("PKG_CONFIG_PATH", lib.join("pkgconfig"));
    shell.set_var("LD_LIBRARY_PATH", &lib);
    // If this found nothing, the crate's build would download TensorFlow.
    cmd!(shell, "pkg-config --libs tensorflow").run()?;
    shell.set_var("CARGO_TARGET_DIR", folder.join("target"));
    shell.set_var("CARGO_PROFILE_DEV_DEBUG", "false");

    let source = folder.join("tensorflow");
    if !source.exists() {
        let published = download(project)?;
        shell.create_dir(&folder)?;
        cmd!(shell, "cp -r {published} {source}").run()?;
    }
    let _inside = shell.push_dir(source);
    let features = ["--features", "eager,ndarray,tensorflow_unstable"];
    cmd!(shell, "cargo test --lib {features...}").run()?;
    EXAMPLES
        .iter()
        .try_for_each(|example| Ok(cmd!(shell, "cargo run --quiet --example {example} {features...}").run()?))
}

/// Has Cargo fetch the crate, and returns the folder that it unpacked.
fn download(project: &Project) -> Result<PathBuf> {
    let (shell, user) = (&project.shell, tempfile::tempdir()?);
    let _inside = shell.push_dir(user.path());
    cmd!(shell, "cargo init --quiet --name user --vcs none").run()?;
    cmd!(shell, "cargo add --quiet tensorflow@={VERSION}").run()?;
    let metadata: serde_json::Value = serde_json::from_str(&cmd!(shell, "cargo metadata --format-version 1").read()?)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let manifest =
        packages.find(|package| package["name"] == "tensorflow").and_then(|own| own["manifest_path"].as_str());
    Ok(PathBuf::from(manifest.context("Cargo did not fetch the crate")?).with_file_name(""))
}
