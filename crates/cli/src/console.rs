//! Results go to standard output and messages to standard error. Neither panics when its reader has gone.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use ringstep::{Code, Error, PlanReport, Result};

/// Standard output. A reader that has seen enough, as `head` has, is no failure: the rest is dropped.
pub struct Stdout;

fn unless_closed<T>(result: io::Result<T>, instead: T) -> io::Result<T> {
    result.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(instead) } else { Err(error) })
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(io::stdout().flush(), ())
    }
}

/// Names come from files, and must not reach a terminal as its control codes.
fn printable(text: impl Display) -> String {
    let mut line = String::new();
    for character in text.to_string().chars() {
        match character {
            '\n' => line.push('\n'),
            _ if character.is_control() => line.extend(character.escape_default()),
            _ => line.push(character),
        }
    }
    line + "\n"
}

fn write_result(text: &str) -> Result<()> {
    let written = Stdout.write_all(text.as_bytes()).and_then(|()| Stdout.flush());
    written.map_err(|error| Error::from(error).context("standard output"))
}

/// Prints and flushes a line of results.
pub fn result(line: impl Display) -> Result<()> {
    write_result(&printable(line))
}

/// Prints and flushes a result as one line of JSON.
pub fn json(value: &impl serde::Serialize) -> Result<()> {
    write_result(&(serde_json::to_string(value).map_err(|cause| Error::new(Code::Internal, cause.to_string()))? + "\n"))
}

/// Prints a message.
pub fn note(line: impl Display) {
    // There is nowhere left to report a failure to.
    let _ = io::stderr().write_all(printable(line).as_bytes());
}

/// Prints each plan's graph, its schedule and a summary line that programs can read.
pub fn explain(plans: &[PlanReport]) {
    for (plan, number) in plans.iter().zip(1..) {
        let PlanReport { graph, schedule, replicas, kernels, fallback_gathers, arena_bytes, .. } = plan;
        note(format_args!("graph {number}\n{}\nschedule {number}\n{}", graph.trim_end(), schedule.trim_end()));
        note(format_args!(
            "plan {number}: replicas={replicas} kernels={kernels} fallback_gathers={fallback_gathers} \
             arena_bytes={arena_bytes}"
        ));
    }
}

/// A loss and perhaps an accuracy, for people.
pub fn metrics(prefix: &str, loss: f64, accuracy: Option<f64>) -> String {
    let loss =
        if loss == 0.0 || (1e-3..1e6).contains(&loss.abs()) { format!("{loss:.4}") } else { format!("{loss:.3e}") };
    let accuracy = accuracy.map(|accuracy| format!("  {prefix}accuracy {accuracy:.4}"));
    format!("{prefix}loss {loss}{}", accuracy.unwrap_or_default())
}
