//! The context: devices, functions and threads that belong together.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use ringstep_format::Grants;
use ringstep_format::proto::FunctionDef;
use ringstep_ops::replicate::{MAX_DEVICES, ordinals_needed};
use ringstep_ops::{FunctionRef, Library};
use ringstep_tensor::{DeviceName, Result, bail, ensure, error};
use rustc_hash::FxHashMap;

use crate::device::{Identity, Kind};
use crate::eager::{Executors, Kernels};
use crate::gpus::Gpus;
use crate::graph::{Budget, Runner};
use crate::host::{Collectives, System};
use crate::remote::Roster;
use crate::{CustomDevice, Device, Precision};

/// What a [`Context`] is made with.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ContextOptions {
    /// The number of logical devices `CPU:0`, `CPU:1`, ...; by default one. They share the threads.
    pub cpu_devices: Option<usize>,
    /// The card of each logical device `GPU:0`, `GPU:1`, ...; by default one for each card. A card may repeat.
    pub gpu_devices: Option<Vec<usize>>,
    /// Whether what is placed on a CPU device computes on a GPU too. The processes of a launch take the GPUs in turn.
    pub computes_on_gpu: bool,
    /// How GPUs multiply float32 matrices and convolve.
    pub precision: Precision,
    /// The most threads that compute one op or function; by default, one per usable core.
    pub threads: Option<usize>,
    /// How many replicas share a function's batch. By default this is chosen from the threads and the batch.
    pub replicas: Option<usize>,
    /// Whether ops return before they have run, on threads that have not chosen an executor of their own.
    pub asynchronous: bool,
    /// How long a collective waits before it names its absent members on standard error; by default
    /// `RINGSTEP_WARN_SECONDS`, or 30 seconds.
    pub collective_notice: Option<Duration>,
    /// How long a collective without `timeout_seconds` waits before it fails; by default
    /// `RINGSTEP_TIMEOUT_SECONDS`, or 10 minutes.
    pub collective_timeout: Option<Duration>,
    /// How long an infeed or outfeed op waits for its queue before it fails; by default until it is cancelled.
    pub queue_timeout: Option<Duration>,
    /// Whether to share each function's batch with the other processes of the launch that started this one, if any.
    /// All must have the same functions, variables and data, and make the same calls in the same order. Each gets
    /// every result in full, and by default an equal part of the cores.
    pub join_launch: bool,
    /// The job, replica and task in the names of its own devices; by default `/job:localhost/replica:0/task:0`.
    pub task: DeviceName,
}

/// Devices, functions and a budget of threads. A clone is another handle to the same ones.
///
/// It starts threads only when there is work for them, and they end when its last handle is dropped.
#[derive(Clone)]
pub struct Context(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub library: Library,
    pub budget: Budget,
    pub cpus: Vec<Device>,
    pub gpus: Gpus,
    pub executors: Executors,
    pub kernels: Kernels,
    pub system: System,
    pub collectives: Collectives,
    pub roster: Roster,
    pub queue_timeout: Option<Duration>,
    pub grants: RwLock<Grants>,
    runners: RwLock<FxHashMap<FunctionRef, Arc<Runner>>>,
    custom_devices: Mutex<FxHashMap<DeviceName, Weak<Identity>>>,
    next_custom_id: AtomicU32,
    /// Last, as the other fields' memory may become spare.
    _spares: Spares,
}

/// Frees the memory that was kept for the next large result.
struct Spares;

impl Drop for Spares {
    fn drop(&mut self) {
        ringstep_tensor::release_spares();
    }
}

impl Context {
    /// A context with this many logical CPU devices, and otherwise the default options.
    pub fn with_cpus(count: usize) -> Result<Self> {
        Self::new(&ContextOptions { cpu_devices: Some(count), ..ContextOptions::default() })
    }

    /// A context with these options.
    pub fn new(options: &ContextOptions) -> Result<Self> {
        let count = options.cpu_devices.unwrap_or(1);
        ensure!((1..=MAX_DEVICES).contains(&count), "the number of CPU devices must be from 1 to {MAX_DEVICES}");
        let (system, budget) = (System::new(&options.task, count), Budget::new(options)?);
        let context = Self(Arc::new(Shared {
            library: Library::default(),
            gpus: Gpus::new(options, budget.processes.0)?,
            budget,
            cpus: system.devices(),
            executors: Executors::new(options.asynchronous),
            kernels: Kernels::default(),
            system,
            collectives: Collectives::new(options)?,
            roster: Roster::default(),
            queue_timeout: options.queue_timeout,
            grants: RwLock::default(),
            runners: RwLock::default(),
            custom_devices: Mutex::default(),
            next_custom_id: AtomicU32::new(0),
            _spares: Spares,
        }));
        // The processes of a launch compute one device's results, so they must draw the same numbers.
        if context.0.budget.processes.1 > 1 {
            context.random_streams().reseed(0);
        }
        Ok(context)
    }

    /// The size of the thread budget.
    pub fn threads(&self) -> usize {
        self.0.budget.threads()
    }

    /// The logical CPU devices, in order.
    pub fn cpus(&self) -> &[Device] {
        &self.0.cpus
    }

    /// The functions that ops and graphs may call.
    pub fn library(&self) -> &Library {
        &self.0.library
    }

    /// The state of the stateful random ops, to seed it, to store it and to restore it.
    pub fn random_streams(&self) -> &ringstep_ops::RandomStreams {
        &self.0.library.random_streams
    }

    /// Adds a function, which can then be run as an op of its name.
    pub fn add_function(&self, function: FunctionDef) -> Result<()> {
        let ordinals = ordinals_needed(&function.node_def);
        self.library().add(function).map(|()| self.0.system.reserve(ordinals))
    }

    /// Removes a function, so that its name is free again. Calls that have started finish.
    pub fn remove_function(&self, name: &str) -> Result<()> {
        if self.0.roster.generation().is_some() {
            bail!(FailedPrecondition, "{name} cannot be removed, since the cluster's workers may hold it");
        }
        self.library().remove(name).map(|()| self.forget_plans())
    }

    /// Frees the plans of eager ops and of the functions that they call.
    pub fn forget_plans(&self) {
        self.0.kernels.clear();
        self.0.runners.write().clear();
    }

    /// The plans of a library function, which all its callers share.
    pub(crate) fn runner(&self, function: &FunctionRef) -> Result<Arc<Runner>> {
        if let Some(runner) = self.0.runners.read().get(function) {
            return Ok(runner.clone());
        }
        let runner = Arc::new(Runner::new(self.library().instantiate(function)?, None));
        Ok(self.0.runners.write().entry(function.clone()).or_insert(runner).clone())
    }

    /// The device with a local or full name. Fields that the name leaves out are those of `CPU:0`.
    ///
    /// The first name of a GPU loads NVIDIA's driver.
    pub fn device(&self, name: &str) -> Result<Device> {
        let name = name.parse::<DeviceName>()?.or(self.0.cpus[0].parsed_name());
        let found = self.find_device(&name);
        if found.is_none() && name.kind.as_deref() == Some("GPU") && name.same_task(self.0.cpus[0].parsed_name()) {
            return self.0.gpus.device(name);
        }
        found.ok_or_else(|| match name.kind.as_deref() {
            Some(kind @ ("TPU" | "SYCL")) => {
                error!(NotFound, "there is no device {name}: {kind} devices are not supported")
            }
            _ if !name.same_task(self.0.cpus[0].parsed_name()) => {
                error!(NotFound, "there is no device {name} in this context's cluster")
            }
            _ => error!(NotFound, "there is no device {name}; this context has CPU:0 to CPU:{}", self.0.cpus.len() - 1),
        })
    }

    pub(crate) fn find_device(&self, name: &DeviceName) -> Option<Device> {
        let cpu = name.id.and_then(|id| self.0.cpus.get(id as usize)).filter(|cpu| cpu.parsed_name() == name);
        cpu.cloned()
            .or_else(|| self.0.roster.find(name))
            .or_else(|| self.0.custom_devices.lock().get(name)?.upgrade().map(Device))
    }

    /// Gives a custom device a full name, such as `/job:localhost/replica:0/task:0/device:CUSTOM:0`.
    ///
    /// The device lives, and holds its name, as long as the result, a clone of it or a tensor on it does.
    pub fn register_device(&self, name: &str, device: impl CustomDevice) -> Result<Device> {
        let name: DeviceName = name.parse()?;
        ensure!(
            name.is_full(),
            "a custom device's name needs a job, a replica, a task, a type and an id, unlike {name}"
        );
        let mut devices = self.0.custom_devices.lock();
        if devices.len() == devices.capacity() {
            devices.retain(|_, device| device.strong_count() > 0);
        }
        let is_cpu = self.0.cpus.iter().any(|cpu| *cpu.parsed_name() == name) || self.0.roster.find(&name).is_some();
        if is_cpu || devices.get(&name).is_some_and(|device| device.strong_count() > 0) {
            bail!(AlreadyExists, "there already is a device named {name}");
        }
        let device = Device::new(name.clone(), Kind::Custom(Box::new(device)));
        devices.insert(name, Arc::downgrade(&device.0));
        Ok(device)
    }

    /// A name of type `CUSTOM` that no device has, and that no other call returns.
    pub(crate) fn unused_custom_name(&self) -> DeviceName {
        loop {
            let name = DeviceName::on_localhost("CUSTOM", self.0.next_custom_id.fetch_add(1, Ordering::Relaxed));
            if self.find_device(&name).is_none() {
                return name;
            }
        }
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Context").field("cpu_devices", &self.0.cpus.len()).field("threads", &self.threads()).finish()
    }
}
