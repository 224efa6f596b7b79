//! The workspace as Cargo sees it, and a shell at its root.

use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;
use xshell::{Shell, cmd};

pub struct Project {
    pub shell: Shell,
    /// Cargo's target folder, wherever the user has put it.
    pub target: PathBuf,
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Metadata {
    workspace_root: PathBuf,
    target_directory: PathBuf,
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Target {
    name: String,
    kind: Vec<String>,
}

impl Project {
    pub fn open() -> Result<Self> {
        let shell = Shell::new()?;
        let metadata: Metadata =
            serde_json::from_str(&cmd!(shell, "cargo metadata --format-version 1 --no-deps").read()?)?;
        shell.change_dir(metadata.workspace_root);
        // A relative path would mean another folder from the root.
        shell.set_var("CARGO_TARGET_DIR", &metadata.target_directory);
        // TensorFlow would otherwise look for a cloud metadata server.
        shell.set_var("NO_GCE_CHECK", "true");
        Ok(Self { shell, target: metadata.target_directory, packages: metadata.packages })
    }

    /// Builds the libraries, the program and the examples. With those, Cargo picks the features that `cargo test`
    /// does, so one build serves every task.
    pub fn build(&self) -> Result<()> {
        Ok(cmd!(self.shell, "cargo build --release --workspace --lib --bins --examples").run()?)
    }

    /// Where a release build puts the `ringstep` program.
    pub fn program(&self) -> PathBuf {
        self.target.join("release/ringstep")
    }

    /// The names of the packages that have the integration test `name`.
    pub fn packages_with_test(&self, name: &str) -> impl Iterator<Item = &str> {
        let has_test = move |package: &&Package| {
            package.targets.iter().any(|target| target.name == name && target.kind == ["test"])
        };
        self.packages.iter().filter(has_test).map(|package| package.name.as_str())
    }
}
