//! Calling a model.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use ringstep::{RunOptions, Tensor, TensorInfo};

use super::data::Data;
use crate::arrays::{Loans, as_input, dtype_object, to_array};
use crate::errors::OrRaise;
use crate::interrupt::interruptible;

/// One way to call a model, from any number of threads: `signature(x=array)` gives `{"name": array}`.
///
/// A signature with one input also takes it by position. The first call with each shape compiles a plan.
#[pyclass(frozen, module = "ringstep")]
pub struct Signature(pub ringstep::Signature);

#[pymethods]
impl Signature {
    #[pyo3(signature = (*only, **named))]
    fn __call__<'py>(
        &self,
        only: &Bound<'py, PyTuple>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, wanted) = (only.py(), self.0.inputs());
        let given = only.len() + named.map_or(0, |named| named.len());
        if given != wanted.len() || (given > 1 && !only.is_empty()) {
            return Err(self.wrong_call(named));
        }
        let (mut loans, mut inputs) = (Loans::default(), Vec::with_capacity(given));
        for input in wanted {
            let value = named.map(|named| named.get_item(&input.name)).transpose()?.flatten();
            let value = value.or_else(|| only.iter().next()).ok_or_else(|| self.wrong_call(named))?;
            // The rules for data files convert it, and name what does not fit.
            inputs.push((&input.name[..], loans.tensor(&as_input(value, input.dtype)?, None)?));
        }
        by_name(py, interruptible(py, |_| self.0.call(inputs))?)
    }

    fn _run<'py>(
        &self,
        data: &Bound<'py, PyAny>,
        batch_size: Option<usize>,
        class_names: bool,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, data, mut options) = (data.py(), Data::of(data)?, RunOptions::default());
        (options.batch_size, options.name_files) = (batch_size, true);
        let named = if class_names { self.0.with_class_names().or_raise()? } else { None };
        let (signature, dataset) = (named.as_ref().unwrap_or(&self.0), data.dataset());
        by_name(py, interruptible(py, |_| signature.run(dataset, &options))?)
    }

    /// The dtype and shape of each input, by name. `None` stands for an unknown size or rank.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        describe(py, self.0.inputs())
    }

    /// The dtype and shape of each output, by name.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        describe(py, self.0.outputs())
    }

    fn __repr__(&self) -> String {
        format!("<ringstep.Signature ({}) -> ({})>", declared(self.0.inputs()), declared(self.0.outputs()))
    }
}

impl Signature {
    fn wrong_call(&self, named: Option<&Bound<'_, PyDict>>) -> PyErr {
        let given = named.map_or_else(|| "none".into(), |named| named.keys().to_string());
        let wanted = declared(self.0.inputs());
        PyTypeError::new_err(format!("the signature takes the keywords ({wanted}), but got {given}"))
    }
}

fn declared(tensors: &[TensorInfo]) -> String {
    Vec::from_iter(tensors.iter().map(|tensor| format!("{}: {}{}", tensor.name, tensor.dtype, tensor.shape))).join(", ")
}

fn describe<'py>(py: Python<'py>, tensors: &[TensorInfo]) -> PyResult<Bound<'py, PyDict>> {
    let described = PyDict::new(py);
    for tensor in tensors {
        let shape = tensor.shape.0.as_ref().map(|sizes| PyTuple::new(py, sizes.iter().copied())).transpose()?;
        described.set_item(&tensor.name, (dtype_object(py, tensor.dtype)?, shape))?;
    }
    Ok(described)
}

fn by_name(py: Python<'_>, outputs: Vec<(String, Tensor)>) -> PyResult<Bound<'_, PyDict>> {
    let arrays = PyDict::new(py);
    outputs.into_iter().try_for_each(|(name, tensor)| arrays.set_item(name, to_array(py, tensor)?))?;
    Ok(arrays)
}
