//! Functions that TensorFlow traced, and what they captured, which stays here between calls.

use std::ops::Range;
use std::sync::Arc;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use ringstep::proto::{FunctionDef, Message};
use ringstep::{Context, ContextOptions, DType, FunctionRef, Result, Shape, Tensor, copy_rows};
use ringstep_collective::Call;
use ringstep_ops::Variable;
use ringstep_runtime::Function;
use ringstep_tensor::{ensure, error};
use ringstep_text::table::{Kind, RowType, Table};

use crate::arrays::{Loans, to_array, to_tensor};
use crate::errors::OrRaise;
use crate::interrupt::interruptible;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Held>()?;
    module.add_class::<Replicas>()?;
    module.add_class::<Traced>()
}

/// A tensor, or the handle of a variable or a table.
#[pyclass(frozen, module = "ringstep._native")]
pub struct Held {
    tensor: Tensor,
    _loans: Loans,
}

impl From<Tensor> for Held {
    fn from(tensor: Tensor) -> Self {
        Self { tensor, _loans: Loans::default() }
    }
}

#[pymethods]
impl Held {
    /// A tensor over the array's own memory.
    #[new]
    fn new(array: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut loans = Loans::default();
        Ok(Self { tensor: loans.tensor(array, None)?, _loans: loans })
    }

    /// A variable without a value.
    #[staticmethod]
    fn variable(name: &str) -> Self {
        Tensor::resource(Arc::new(Variable::new(name, None, 0))).into()
    }

    /// A static table with these entries.
    #[staticmethod]
    fn table(keys: &Bound<'_, PyAny>, values: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (keys, values) = (to_tensor(keys, None)?, to_tensor(values, None)?);
        let kind = Kind::Static { is_filled: false };
        let table = Table::new(RowType::scalar(keys.dtype()), RowType::scalar(values.dtype()), kind).or_raise()?;
        table.import(&keys, &values).or_raise()?;
        Ok(Tensor::resource(Arc::new(table)).into())
    }

    fn read<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_array(py, Variable::of(&self.tensor).and_then(Variable::read).or_raise()?)
    }

    /// Gives the variable a copy of the array, or frees its memory.
    fn write(&self, array: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        let value = array.map(|array| to_tensor(array, None)).transpose()?;
        Variable::of(&self.tensor).or_raise()?.replace(value);
        Ok(())
    }
}

/// The threads and processes that share each batch.
#[pyclass(frozen, module = "ringstep._native")]
pub struct Replicas(Context);

#[pymethods]
impl Replicas {
    #[new]
    fn new(
        py: Python<'_>,
        replicas: Option<usize>,
        threads: Option<usize>,
        device: &str,
        precision: &str,
        join_launch: bool,
    ) -> PyResult<Self> {
        let mut options = ContextOptions::default();
        (options.replicas, options.threads, options.join_launch) = (replicas, threads, join_launch);
        options.computes_on_gpu = device.parse::<ringstep::DeviceKind>().or_raise()? == ringstep::DeviceKind::Gpu;
        options.precision = precision.parse().or_raise()?;
        py.detach(|| Context::new(&options)).map(Self).or_raise()
    }

    #[getter]
    fn rank(&self) -> usize {
        self.0.rank()
    }

    #[getter]
    fn processes(&self) -> usize {
        self.0.process_count()
    }

    /// Rank 0's array.
    fn broadcast<'py>(&self, array: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let mut tensor = to_tensor(array, None)?;
        if let Some(group) = self.0.processes().filter(|_| tensor.dtype().is_plain()) {
            let (dtype, shape) = (tensor.dtype(), Shape::clone(tensor.shape()));
            array.py().detach(|| group.broadcast(tensor.bytes_mut()?, 0, &Call::new(dtype, &shape))).or_raise()?;
        }
        to_array(array.py(), tensor)
    }

    /// The function `name` among these serialized `FunctionDef`s, whose last inputs are `captures`.
    fn link(&self, name: &str, library: Vec<PyBackedBytes>, captures: Vec<Py<Held>>) -> PyResult<Traced> {
        for bytes in library {
            let function = FunctionDef::decode(&*bytes).map_err(|cause| error!(DataLoss, "{cause}"));
            function.and_then(|function| self.0.add_function(function)).or_raise()?;
        }
        let program = self.0.library().instantiate(&FunctionRef::named(name)).or_raise()?;
        Ok(Traced { function: Function::new(program, &self.0), captures })
    }
}

#[pyclass(frozen, module = "ringstep._native")]
pub struct Traced {
    function: Function,
    captures: Vec<Py<Held>>,
}

#[pymethods]
impl Traced {
    fn call<'py>(&self, py: Python<'py>, arrays: Vec<Bound<'py, PyAny>>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let mut loans = Loans::default();
        let inputs = arrays.iter().map(|array| loans.tensor(array, None)).collect::<PyResult<_>>()?;
        let inputs = self.with_captures(inputs);
        as_arrays(py, Ok(interruptible(py, |_| self.function.call(&inputs))?))
    }

    /// Calls it on each batch of the rows from `start` to `stop` in `order`, and gives the last results.
    fn steps<'py>(
        &self,
        py: Python<'py>,
        columns: Vec<Py<Held>>,
        order: Option<PyReadonlyArray1<'py, usize>>,
        start: usize,
        stop: usize,
        batch_size: usize,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let columns = Vec::from_iter(columns.iter().map(|column| column.get().tensor.clone()));
        let order = order.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
        as_arrays(py, py.detach(|| self.run_batches(&columns, order, start..stop, batch_size)))
    }

    /// For each plan so far: its replicas, its kernels, and how often it gathers for want of a partition rule.
    fn plans(&self) -> PyResult<Vec<(usize, usize, usize)>> {
        let plans = self.function.explain().or_raise()?;
        Ok(plans.iter().map(|plan| (plan.replicas, plan.kernels, plan.fallback_gathers)).collect())
    }
}

impl Traced {
    fn with_captures(&self, mut inputs: Vec<Tensor>) -> Vec<Tensor> {
        inputs.extend(self.captures.iter().map(|capture| capture.get().tensor.clone()));
        inputs
    }

    fn run_batches(
        &self,
        columns: &[Tensor],
        order: Option<&[usize]>,
        rows: Range<usize>,
        batch_size: usize,
    ) -> Result<Vec<Tensor>> {
        ensure!(batch_size > 0, "the batch size must be at least 1");
        let (mut inputs, mut outputs) = (self.with_captures(vec![Tensor::scalar(0); columns.len()]), Vec::new());
        for first in rows.clone().step_by(batch_size) {
            let batch = first..rows.end.min(first + batch_size);
            for (input, column) in inputs.iter_mut().zip(columns) {
                match order {
                    Some(order) => self.gather(column, &order[batch.clone()], input)?,
                    None => *input = column.rows(batch.clone())?,
                }
            }
            self.function.call_into(&inputs, &mut outputs)?;
        }
        Ok(outputs)
    }

    /// Puts these rows of `column` into `batch`, whose memory it keeps if that fits.
    fn gather(&self, column: &Tensor, rows: &[usize], batch: &mut Tensor) -> Result<()> {
        let (shape, width) = (column.shape().with(0, rows.len()), column.count() / column.shape()[0]);
        if column.dtype() == DType::String {
            let strings = column.strings()?;
            let picked = rows.iter().flat_map(|row| &strings[row * width..][..width]);
            *batch = Tensor::from_strings(shape, picked.cloned().collect())?;
            return Ok(());
        }
        if *batch.shape() != shape {
            *batch = Tensor::zeros(column.dtype(), shape)?;
        }
        if width > 0 {
            let context = Some(self.function.context());
            copy_rows(column.bytes(), rows, width * column.dtype().size(), batch.bytes_mut()?, context);
        }
        Ok(())
    }
}

fn as_arrays(py: Python<'_>, results: Result<Vec<Tensor>>) -> PyResult<Vec<Bound<'_, PyAny>>> {
    results.or_raise()?.into_iter().map(|tensor| to_array(py, tensor)).collect()
}
