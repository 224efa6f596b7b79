//! Feeds libFuzzer's bytes to one parser. An error is a good outcome; a panic is not.
//!
//! `RINGSTEP_FUZZ` names a folder that `tests/fuzz_seeds.py` wrote. Its name is the target's.
#![cfg_attr(fuzzing, no_main)]

mod feeds;
mod models;

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use ringstep::{DType, Result};
use ringstep_collective::launch::Ticket;
use ringstep_text::table::Vocabulary;
use ringstep_trust::{Secret, secure_as_client, secure_as_server};

static TARGET: LazyLock<PathBuf> = LazyLock::new(|| std::env::var_os("RINGSTEP_FUZZ").expect("a target").into());
static SCRATCH: LazyLock<PathBuf> = LazyLock::new(|| tempfile::tempdir().expect("a scratch folder").keep());

fn feed(bytes: &[u8]) {
    let name = TARGET.file_name().unwrap_or_default().to_string_lossy();
    _ = match &*name {
        "checkpoint" => models::checkpoint(bytes),
        "saved-model" => models::saved_model(bytes),
        "text-graph" => models::text_graph(bytes),
        "graph" => models::graph(bytes),
        "handshake" => handshake(bytes),
        "vocabulary" => vocabulary(bytes),
        "launcher" => launcher(&String::from_utf8_lossy(bytes)),
        _ if name.starts_with("data.") => feeds::data_file(&name, bytes),
        _ => feeds::string(bytes),
    };
}

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| feed(bytes));

/// Without libFuzzer, it replays the files that it is given.
#[cfg(not(fuzzing))]
fn main() -> Result<()> {
    std::env::args_os().skip(1).try_for_each(|path| Ok(std::fs::read(path).map(|bytes| feed(&bytes))?))
}

/// Puts bytes where a reader that takes a path finds them.
fn file(name: impl AsRef<Path>, bytes: &[u8]) -> Result<PathBuf> {
    let path = SCRATCH.join(name);
    std::fs::create_dir_all(path.parent().unwrap_or(&SCRATCH))?;
    std::fs::write(&path, bytes)?;
    Ok(path)
}

fn vocabulary(bytes: &[u8]) -> Result<()> {
    for (fields, value) in [([-2, -1], DType::I64), ([0, 1], DType::I64), ([1, 0], DType::F32)] {
        _ = Vocabulary { fields, delimiter: b'\t', lines: None, offset: 0 }.read(bytes, [DType::String, value]);
    }
    Ok(())
}

/// Reads variables, one a line, and joins nothing. A descriptor's number would name one of the fuzzer's own.
fn launcher(lines: &str) -> Result<()> {
    let lookup = |name: &str| lines.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=').map(Into::into));
    Ticket::from_variables(&|name| lookup(name).filter(|_| name != "PMI_FD")).map(drop)
}

fn handshake(bytes: &[u8]) -> Result<()> {
    let secret = Secret::from_text("a secret that the fuzzer does not hold", "the fuzzer")?;
    for secure in [secure_as_client, secure_as_server] {
        let (ours, mut stranger) = UnixStream::pair()?;
        stranger.write_all(bytes)?;
        stranger.shutdown(Shutdown::Write)?;
        assert!(secure(ours, &secret, Duration::from_secs(60)).is_err(), "a stranger got in");
    }
    Ok(())
}
