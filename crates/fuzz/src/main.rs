//! Feeds libFuzzer's bytes to the parser that `RINGSTEP_FUZZ` names. An error is a good outcome; a panic is not.
#![cfg_attr(fuzzing, no_main)]

mod models;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ringstep::Result;

type Target = fn(&[u8]) -> Result<()>;

const TARGETS: &[(&str, Target)] = &[
    ("checkpoint", models::checkpoint),
    ("saved-model", models::saved_model),
    ("text-graph", models::text_graph),
    ("graph", models::graph),
];

fn feed(bytes: &[u8]) {
    static CHOSEN: LazyLock<Target> = LazyLock::new(|| {
        let name = std::env::var("RINGSTEP_FUZZ").unwrap_or_default();
        TARGETS.iter().find(|target| target.0 == name).expect("RINGSTEP_FUZZ names a target").1
    });
    let _ = CHOSEN(bytes);
}

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| feed(bytes));

/// Without libFuzzer, it replays the files that it is given.
#[cfg(not(fuzzing))]
fn main() -> Result<()> {
    std::env::args_os().skip(1).try_for_each(|path| Ok(feed(&std::fs::read(path)?)))
}

/// Puts bytes where a reader that takes a path finds them.
fn file(name: impl AsRef<Path>, bytes: &[u8]) -> Result<PathBuf> {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| tempfile::tempdir().expect("a scratch folder").keep());
    let path = FOLDER.join(name);
    std::fs::create_dir_all(path.parent().unwrap_or(&FOLDER))?;
    std::fs::write(&path, bytes)?;
    Ok(path)
}
