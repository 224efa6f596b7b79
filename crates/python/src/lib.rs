//! `ringstep._native`: what the Python package needs of the `ringstep` crate.

mod arrays;
mod command;
mod eager;
mod errors;
mod group;
mod interrupt;
mod model;
mod traces;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    traces::register(module)?;
    module.add_function(wrap_pyfunction!(command::run_command, module)?)?;
    module.add_function(wrap_pyfunction!(interrupt::after_fork, module)?)?;
    eager::register(module)?;
    group::register(module)?;
    model::register(module)?;
    Ok(())
}
