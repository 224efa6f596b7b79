//! `ringstep._native`: what the Python package needs of the `ringstep` crate.

mod arrays;
mod command;
mod errors;
mod traces;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    traces::register(module)?;
    module.add_function(wrap_pyfunction!(command::run_command, module)?)?;
    module.add_function(wrap_pyfunction!(round_trip, module)?)?;
    Ok(())
}

/// The array that a value becomes on its way through a tensor.
#[pyfunction]
fn round_trip<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let mut loans = arrays::Loans::default();
    arrays::to_array(value.py(), loans.tensor(value, None)?)
}
