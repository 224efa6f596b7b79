//! The `ringstep` command of the wheel.

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the command line and returns its exit code. `program` is what starts this command again, for `launch`.
#[pyfunction]
pub fn run_command(py: Python<'_>, program: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| ringstep_cli::run(&program, &arguments))
}
