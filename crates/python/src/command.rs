//! The `ringstep` command of the wheel.

use std::ffi::OsString;
use std::io::Write;

use pyo3::prelude::*;

/// Runs the command line and returns its exit code. `program` is what starts this command again, for `launch`.
#[pyfunction]
pub fn run_command(py: Python<'_>, program: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    let code = py.detach(|| ringstep_cli::run(&program, &arguments));
    // Only a program in Rust does this as it ends.
    std::io::stdout().flush().map_or(code.max(1), |()| code)
}
