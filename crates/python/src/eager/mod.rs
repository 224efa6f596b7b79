//! Ops one at a time, in the process's one context.

mod attributes;
mod devices;
mod op;
mod tensor;
mod trace;

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use pyo3::prelude::*;
use ringstep::{Access, Cluster, Context, ContextOptions, Result};
use ringstep_ops::OpDef;
use ringstep_tensor::{bail, error};

use crate::errors::OrRaise;
use crate::interrupt::abandonable;

/// Logical CPUs share the threads and cost nothing until they are used, so there are enough for any parallel device.
const CPU_DEVICES: usize = 64;

static CONTEXT: OnceLock<Context> = OnceLock::new();

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<op::Op>()?;
    module.add_class::<tensor::Tensor>()?;
    module.add_class::<devices::Device>()?;
    module.add_class::<devices::ParallelDevice>()?;
    module.add_function(wrap_pyfunction!(tensor::tensor, module)?)?;
    module.add_function(wrap_pyfunction!(trace::record, module)?)?;
    module.add_function(wrap_pyfunction!(configure, module)?)?;
    module.add_function(wrap_pyfunction!(connect, module)?)?;
    module.add_function(wrap_pyfunction!(device_names, module)?)?;
    module.add_function(wrap_pyfunction!(op_names, module)?)
}

fn context() -> PyResult<&'static Context> {
    if let Some(context) = CONTEXT.get() {
        return Ok(context);
    }
    let context = new_context(ContextOptions::default()).or_raise()?;
    Ok(CONTEXT.get_or_init(|| context))
}

fn new_context(mut options: ContextOptions) -> Result<Context> {
    options.cpu_devices.get_or_insert(CPU_DEVICES);
    let context = Context::new(&options)?;
    // These ops are the program's own. A loaded model has another context, which stays confined.
    context.allow_path("/", Access::Write).map(|()| context)
}

/// Sets how eager ops run, before the first tensor is made: on how many logical CPUs (64), with at most how many
/// threads (one for each core), and over how many replicas a traced function's batch is shared (as suits it).
/// `gpu_devices` gives the card of each logical GPU (one for each card), and `precision` is that of their products.
#[pyfunction]
#[pyo3(signature = (*, cpu_devices = None, threads = None, replicas = None, gpu_devices = None, precision = "float32"))]
fn configure(
    cpu_devices: Option<usize>,
    threads: Option<usize>,
    replicas: Option<usize>,
    gpu_devices: Option<Vec<usize>>,
    precision: &str,
) -> PyResult<()> {
    let mut options = ContextOptions::default();
    (options.cpu_devices, options.threads, options.replicas) = (cpu_devices, threads, replicas);
    (options.gpu_devices, options.precision) = (gpu_devices, precision.parse().or_raise()?);
    let late = |_| error!(FailedPrecondition, "`configure` must come before the first tensor, op or device");
    new_context(options).and_then(|context| CONTEXT.set(context).map_err(late)).or_raise()
}

/// Adds the devices of `ringstep worker`s, given each job's `HOST:PORT`s, as `/job:NAME/task:INDEX`.
///
/// It keeps calling for `timeout` seconds. Connecting again replaces the cluster.
#[pyfunction]
#[pyo3(signature = (jobs, *, timeout = None))]
fn connect(py: Python<'_>, jobs: BTreeMap<String, Vec<String>>, timeout: Option<f64>) -> PyResult<()> {
    let context = context()?;
    abandonable(py, move || {
        let cluster = jobs.iter().fold(Cluster::new(), |cluster, (job, addresses)| cluster.job(job, addresses));
        match timeout.map(Duration::try_from_secs_f64) {
            None => cluster.connect(context),
            Some(Ok(timeout)) => cluster.timeout(timeout).connect(context),
            Some(Err(cause)) => bail!(InvalidArgument, "the timeout: {cause}"),
        }
    })
}

/// The full names of the logical CPUs, and of the devices of connected workers.
#[pyfunction(name = "devices")]
fn device_names() -> PyResult<Vec<String>> {
    Ok(context()?.devices().iter().map(ToString::to_string).collect())
}

#[pyfunction]
fn op_names() -> Vec<&'static str> {
    OpDef::all().into_iter().map(OpDef::name).collect()
}
