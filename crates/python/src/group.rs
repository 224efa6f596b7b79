//! Collectives on NumPy arrays, between the processes of a job.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::process::Command;

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use ringstep::{DType, Result, Shape, Tensor};
use ringstep_collective::launch::{Job, Ticket};
use ringstep_collective::{Call, Finish, Merge, Reduction, Transport};
use ringstep_tensor::{bail, ensure, error};

use crate::arrays::{Loans, dense_dtype, start_of, to_array, to_tensor};
use crate::errors::{OrRaise, raised};
use crate::interrupt::{abandonable, interruptible};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Group>()?;
    module.add_function(wrap_pyfunction!(join, module)?)?;
    module.add_function(wrap_pyfunction!(leave, module)?)?;
    module.add_function(wrap_pyfunction!(launch, module)?)
}

/// A new group of the job that `place` names by rank, size and address, or else of this process's launcher.
#[pyfunction]
fn join(py: Python<'_>, place: Option<(usize, usize, String)>) -> PyResult<Group> {
    let launched = if place.is_none() { Ticket::of_this_process().or_raise()? } else { None };
    abandonable(py, move || {
        let mut members = match (place, launched) {
            (Some((rank, size, address)), _) => Ticket::new(rank, size, &address)?.join(Transport::Auto, 1)?,
            (_, Some(ticket)) => ticket.join(Transport::Auto, 1)?,
            _ => ringstep_collective::Group::of_threads(&["rank 0".into()], &[0])?,
        };
        Ok(Group(members.remove(0)))
    })
}

/// Tells the launcher's job that this process is done, and not lost.
#[pyfunction]
fn leave(py: Python<'_>) {
    py.detach(|| Ticket::of_this_process().into_iter().flatten().for_each(Ticket::leave));
}

/// Runs a program as a job of several processes on this host.
#[pyfunction]
fn launch(py: Python<'_>, processes: usize, program: OsString, arguments: Vec<OsString>) -> PyResult<()> {
    let worker = || {
        let mut worker = Command::new(&program);
        worker.args(&arguments);
        worker
    };
    py.detach(|| Job::new(processes)?.run(worker)).or_raise()
}

/// This process's end of a group. All members must make the same calls in the same order, with arrays of one dtype
/// and shape. After an error the group has failed, on every member.
#[pyclass(frozen, module = "ringstep.distributed")]
struct Group(ringstep_collective::Group);

#[pymethods]
impl Group {
    /// This process's index.
    #[getter]
    fn rank(&self) -> usize {
        self.0.rank()
    }

    /// The number of processes.
    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    /// Replaces `array` with the `sum`, `mean`, `product`, `min` or `max` of all members' arrays.
    #[pyo3(signature = (array, op = "sum"))]
    fn all_reduce(&self, array: &Bound<'_, PyAny>, op: &str) -> PyResult<()> {
        let reduction = reduction(op).or_raise()?;
        in_place(array, |bytes, call| self.0.all_reduce(bytes, call, &reduction))
    }

    /// Replaces `array` with that of the member `root`.
    #[pyo3(signature = (array, root = 0))]
    fn broadcast(&self, array: &Bound<'_, PyAny>, root: usize) -> PyResult<()> {
        in_place(array, |bytes, call| self.0.broadcast(bytes, root, call))
    }

    /// All members' arrays by rank, along a new first axis.
    fn all_gather<'py>(&self, array: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let stacked = |shape: &Shape| Ok([self.size()].into_iter().chain(shape.iter().copied()).collect());
        into_new(array, stacked, |input, output, call| self.0.all_gather(input, output, call))
    }

    /// This member's part, along the first axis, of what `all_reduce` would give.
    #[pyo3(signature = (array, op = "sum"))]
    fn reduce_scatter<'py>(&self, array: &Bound<'py, PyAny>, op: &str) -> PyResult<Bound<'py, PyAny>> {
        let reduction = reduction(op).or_raise()?;
        let part = |shape: &Shape| {
            ensure!(shape.rank() > 0, "a scalar cannot be split");
            Ok(shape.with(0, shape[0] / self.size()))
        };
        into_new(array, part, |input, output, call| self.0.reduce_scatter(input, output, call, &reduction))
    }

    /// Splits each member's array along the first axis, and gives member i the i-th part of each.
    fn all_to_all<'py>(&self, array: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        into_new(array, |shape| Ok(shape.clone()), |input, output, call| self.0.all_to_all(input, output, call))
    }

    /// Returns once every member has called it.
    fn barrier(&self, py: Python<'_>) -> PyResult<()> {
        interruptible(py, |stop| self.0.barrier(&Call { cancellation: Some(stop), ..Call::new(DType::U8, &[]) }))
    }

    fn __repr__(&self) -> String {
        format!("<ringstep.distributed.Group: rank {} of {}>", self.rank(), self.size())
    }
}

fn reduction(op: &str) -> Result<Reduction> {
    Ok(match op {
        "sum" => Reduction::SUM,
        "mean" => Reduction::MEAN,
        "product" => Reduction::new(Merge::Mul, Finish::Id),
        "min" => Reduction::new(Merge::Min, Finish::Id),
        "max" => Reduction::new(Merge::Max, Finish::Id),
        _ => bail!(InvalidArgument, "there is no reduction `{op}`; choose sum, mean, product, min or max"),
    })
}

fn in_place(value: &Bound<'_, PyAny>, work: impl FnOnce(&mut [u8], &Call) -> Result<()> + Send) -> PyResult<()> {
    let py = value.py();
    let is_writable = || value.getattr(intern!(py, "flags"))?.getattr(intern!(py, "writeable"))?.is_truthy();
    let array = match value.cast::<PyUntypedArray>() {
        Ok(array) if is_writable()? => array,
        _ => return Err(raised(error!(InvalidArgument, "it works in place, and so needs a writable NumPy array"))),
    };
    let shape = Shape::from(array.shape());
    let run = |dtype, bytes: &mut [u8]| {
        interruptible(py, |stop| work(bytes, &Call { cancellation: Some(stop), ..Call::new(dtype, &shape) }))
    };
    if let Some(dtype) = dense_dtype(array).filter(|_| array.is_aligned() && !array.is_empty()) {
        // SAFETY: the array is writable and contiguous, and the caller keeps it alive.
        return run(dtype, unsafe { std::slice::from_raw_parts_mut(start_of(array), array.len() * dtype.size()) });
    }
    let mut copy = to_tensor(value, None)?;
    run(copy.dtype(), copy.bytes_mut().or_raise()?)?;
    value.set_item(py.Ellipsis(), to_array(py, copy)?)
}

fn into_new<'py>(
    value: &Bound<'py, PyAny>,
    shape_of: impl FnOnce(&Shape) -> Result<Shape>,
    work: impl FnOnce(&[u8], &mut [u8], &Call) -> Result<()> + Send,
) -> PyResult<Bound<'py, PyAny>> {
    let mut loans = Loans::default();
    let input = loans.tensor(value, None)?;
    let shape = shape_of(input.shape()).or_raise()?;
    let output = interruptible(value.py(), |stop| {
        let call = Call { cancellation: Some(stop), ..Call::new(input.dtype(), input.shape()) };
        Tensor::filled_by(input.dtype(), shape, |output| work(input.bytes(), output, &call))
    })?;
    to_array(value.py(), output)
}
