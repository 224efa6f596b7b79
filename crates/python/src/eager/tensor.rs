//! The tensors that ops take and give.

use std::sync::Arc;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyTuple, PyType};
use ringstep::{DType, TensorHandle};
use ringstep_tensor::error;

use super::attributes::to_dtype;
use super::context;
use super::trace::Symbol;
use crate::arrays::{dtype_object, to_array, to_tensor};
use crate::errors::{OrRaise, raised};

/// An array on a device, which never changes. `ringstep.tensor` and ops make one.
#[pyclass(frozen, module = "ringstep")]
#[derive(Clone)]
pub struct Tensor(pub Content);

#[derive(Clone)]
pub enum Content {
    Computed(TensorHandle),
    Traced(Arc<Symbol>),
}

impl From<TensorHandle> for Tensor {
    fn from(handle: TensorHandle) -> Self {
        Self(Content::Computed(handle))
    }
}

impl Tensor {
    /// A tensor itself, a variable's value, or a copy of anything else.
    pub fn of(value: &Bound<'_, PyAny>, preferred: Option<DType>) -> PyResult<Self> {
        match Self::held_by(value, false)? {
            Some(tensor) => Ok(tensor),
            None => Ok(context()?.tensor(to_tensor(value, preferred)?).into()),
        }
    }

    /// A tensor itself, or a variable's handle or value.
    pub fn held_by(value: &Bound<'_, PyAny>, as_resource: bool) -> PyResult<Option<Self>> {
        static VARIABLE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let py = value.py();
        if let Ok(tensor) = value.cast_exact::<Self>() {
            return Ok(Some(tensor.get().clone()));
        }
        if !value.get_type().is_subclass(VARIABLE.import(py, "ringstep._variable", "Variable")?)? {
            return Ok(None);
        }
        let held =
            if as_resource { value.getattr(intern!(py, "handle")) } else { value.call_method0(intern!(py, "read")) };
        Ok(Some(held?.cast::<Self>()?.get().clone()))
    }

    /// Whether both are one tensor.
    pub fn is(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Content::Computed(ours), Content::Computed(theirs)) => ours.is(theirs),
            (Content::Traced(ours), Content::Traced(theirs)) => Arc::ptr_eq(ours, theirs),
            _ => false,
        }
    }

    pub fn element_type(&self) -> DType {
        match &self.0 {
            Content::Computed(handle) => handle.dtype(),
            Content::Traced(symbol) => symbol.dtype,
        }
    }

    pub fn handle(&self) -> PyResult<&TensorHandle> {
        match &self.0 {
            Content::Computed(handle) => Ok(handle),
            Content::Traced(_) => Err(raised(error!(
                FailedPrecondition,
                "a tensor of a traced function has only a dtype, and exists only inside it; ops such as Shape and If \
                 work on its value"
            ))),
        }
    }
}

#[pymethods]
impl Tensor {
    /// A copy of the value as a NumPy array.
    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let handle = self.handle()?;
        to_array(py, py.detach(|| handle.value()).or_raise()?)
    }

    /// NumPy's dtype, or the name `string`, `resource` or `variant`.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        dtype_object(py, self.element_type())
    }

    /// The size of each axis, with `None` where the components of a parallel device differ.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.handle()?.shape().or_raise()?.0.unwrap_or_default())
    }

    /// The full name of its device.
    #[getter]
    fn device(&self) -> PyResult<&str> {
        Ok(self.handle()?.device().name())
    }

    #[getter]
    fn _is_traced(&self) -> bool {
        matches!(self.0, Content::Traced(_))
    }

    fn __repr__(&self) -> String {
        match &self.0 {
            Content::Computed(handle) => format!("<ringstep.Tensor {handle:?}>"),
            Content::Traced(symbol) => format!("<ringstep.Tensor {}, being traced>", symbol.dtype),
        }
    }
}

/// A tensor with a copy of `value`. Without a `dtype`, Python's numbers become float32 or int32, as in TensorFlow.
#[pyfunction]
#[pyo3(signature = (value, dtype = None))]
pub fn tensor(value: &Bound<'_, PyAny>, dtype: Option<&Bound<'_, PyAny>>) -> PyResult<Tensor> {
    let wanted = dtype.map(to_dtype).transpose()?;
    let tensor = Tensor::of(value, wanted)?;
    match wanted.filter(|&wanted| wanted != tensor.element_type()) {
        Some(wanted) => {
            Err(raised(error!(InvalidArgument, "these {} values need a Cast to {wanted}", tensor.element_type())))
        }
        None => Ok(tensor),
    }
}
