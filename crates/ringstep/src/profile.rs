//! Traces in Chrome's JSON format, which Perfetto opens.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ringstep_format::files;
use ringstep_runtime::timeline::{self, Event};
use ringstep_tensor::{Result, bail, ensure, error};
use serde_json::json;

/// How every trace that is written here begins.
const OPENING: &[u8] = br#"{"creator":"ringstep","#;
/// A kernel's whole description is among its arguments; this much of it names it.
const NAME_LETTERS: usize = 60;

/// A recording of the loading, planning, kernels and host ops of every thread of the process.
pub struct Profile {
    path: PathBuf,
    start: Instant,
}

impl Profile {
    /// Starts recording. `path` must be free or hold an earlier trace, and no other recording may be under way.
    pub fn start(path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut opening) = (path.as_ref(), [0; OPENING.len()]);
        let mut is_trace =
            || File::open(path).and_then(|mut file| file.read_exact(&mut opening)).is_ok() && opening == OPENING;
        ensure!(
            !path.exists() || (path.is_file() && is_trace()),
            "{} exists and is not a trace; choose another file",
            path.display()
        );
        let start = Instant::now();
        if !timeline::start() {
            bail!(FailedPrecondition, "another profile is being recorded");
        }
        Ok(Self { path: path.into(), start })
    }

    /// Stops recording and writes the trace.
    pub fn finish(self) -> Result<()> {
        let (timeline, mut text) = (timeline::stop(), OPENING.to_vec());
        text.extend(format!(r#""droppedEvents":{},"traceEvents":["#, timeline.dropped).bytes());
        let microseconds = |time: Duration| time.as_nanos() as f64 / 1e3;
        for (index, Event { category, name, thread, start, end }) in timeline.events.iter().enumerate() {
            let event = json!({
                "ph": "X", "pid": 1, "tid": thread + 1, "cat": category,
                "name": name.chars().take(NAME_LETTERS).collect::<String>(), "args": {"what": **name},
                "ts": microseconds(*start - self.start), "dur": microseconds(*end - *start),
            });
            text.extend(if index == 0 { &b"\n"[..] } else { b",\n" });
            serde_json::to_writer(&mut text, &event).map_err(|cause| error!(Internal, "{cause}"))?;
        }
        text.extend(b"\n]}\n");
        files::replace(&self.path, &text)
    }
}

impl Drop for Profile {
    fn drop(&mut self) {
        timeline::stop();
    }
}
