//! Our errors as the exceptions of `ringstep.errors`.

use pyo3::prelude::*;
use ringstep::{Error, Result};

/// The exception of the error's status code.
pub fn raised(error: Error) -> PyErr {
    Python::attach(|py| {
        let class = py.import("ringstep.errors").and_then(|errors| errors.getattr(format!("{:?}Error", error.code())));
        class.and_then(|class| class.call1((error.message(),))).map_or_else(|failure| failure, PyErr::from_value)
    })
}

pub trait OrRaise<T> {
    /// The value, or the error as an exception.
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(raised)
    }
}
