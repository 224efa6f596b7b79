//! Devices, and the `with` blocks that place ops on them.

use std::cell::RefCell;

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::context;
use super::tensor::Tensor;
use crate::errors::OrRaise;

thread_local!(static SCOPES: RefCell<Vec<ringstep::Device>> = const { RefCell::new(Vec::new()) });

/// The device of this thread's innermost `with` block, leaving out the outermost `skipped`.
pub fn current(skipped: usize) -> Option<ringstep::Device> {
    SCOPES.with_borrow(|scopes| scopes.get(skipped..)?.last().cloned())
}

/// How many `with` blocks this thread is in.
pub fn depth() -> usize {
    SCOPES.with_borrow(Vec::len)
}

/// The device with a name such as `CPU:1` or `/job:worker/task:0`. In `with device:`, this thread's ops run on it.
#[pyclass(frozen, subclass, module = "ringstep")]
pub struct Device(ringstep::Device);

#[pymethods]
impl Device {
    #[new]
    fn new(name: &str) -> PyResult<Self> {
        context()?.device(name).map(Self).or_raise()
    }

    /// The full name.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The value as a tensor on this device.
    fn copy(&self, value: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        let (context, tensor) = (context()?, Tensor::of(value, None)?);
        let handle = tensor.handle()?;
        value.py().detach(|| context.copy(handle, &self.0)).map(Tensor::from).or_raise()
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        SCOPES.with_borrow_mut(|scopes| scopes.push(this.get().0.clone()));
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        SCOPES.with_borrow_mut(Vec::pop);
    }

    fn __str__(&self) -> &str {
        self.name()
    }

    fn __repr__(&self) -> String {
        format!("<ringstep.Device {}>", self.name())
    }
}

/// Several devices driven as one: an op runs on all of these components, each with its own part of every input.
///
/// Components may repeat, be remote, or be parallel devices themselves.
#[pyclass(frozen, extends = Device, module = "ringstep")]
pub struct ParallelDevice(ringstep::ParallelDevice);

#[pymethods]
impl ParallelDevice {
    #[new]
    fn new(components: Vec<Bound<'_, PyAny>>) -> PyResult<PyClassInitializer<Self>> {
        let names = Vec::from_iter(components.iter().map(ToString::to_string));
        let parallel = ringstep::ParallelDevice::new(context()?, &names).or_raise()?;
        Ok(PyClassInitializer::from(Device(ringstep::Device::clone(&parallel))).add_subclass(Self(parallel)))
    }

    /// The full names of the components.
    #[getter]
    fn components(&self) -> Vec<&str> {
        self.0.components().iter().map(ringstep::Device::name).collect()
    }

    /// One value for each component, as one tensor on this device.
    fn pack(&self, parts: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        let (context, mut components, mut handles) = (context()?, self.0.components().iter(), Vec::new());
        for part in parts.try_iter()? {
            let preferred = handles.first().map(ringstep::TensorHandle::dtype);
            let handle = Tensor::of(&part?, preferred)?.handle()?.clone();
            let copied = components.next().map(|device| parts.py().detach(|| context.copy(&handle, device)));
            handles.push(copied.unwrap_or(Ok(handle)).or_raise()?);
        }
        self.0.pack(&handles).map(Tensor::from).or_raise()
    }

    /// Each component's part of a tensor or a variable on this device.
    fn unpack(&self, tensor: &Bound<'_, PyAny>) -> PyResult<Vec<Tensor>> {
        let parts = self.0.unpack(Tensor::of(tensor, None)?.handle()?).or_raise()?;
        Ok(parts.into_iter().map(Tensor::from).collect())
    }

    /// The int64 scalar that is `i` on component `i`.
    #[getter]
    fn device_ids(&self) -> PyResult<Tensor> {
        self.0.device_ids().map(Tensor::from).or_raise()
    }
}
