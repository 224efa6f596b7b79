//! A context's logical GPUs. The driver is not touched until one of them is asked for.

use parking_lot::Mutex;
use ringstep_cuda::{Gpu, Precision};
use ringstep_ops::replicate::MAX_DEVICES;
use ringstep_tensor::{DeviceName, Result, Tensor, bail, ensure, error};
use rustc_hash::FxHashMap;

use crate::device::Kind;
use crate::host::Resources;
use crate::{Context, ContextOptions, Device};

/// The index of `GPU:0` among the devices that own variables, which is beyond those of the CPUs.
const FIRST_INDEX: usize = MAX_DEVICES;

pub(crate) struct Gpus {
    cards: Option<Vec<usize>>,
    pub precision: Precision,
    /// Where all programs compute, if the context was made so.
    pub default: Option<Gpu>,
    /// By their ids.
    opened: Mutex<FxHashMap<usize, Device>>,
    /// Held during a collective by NCCL, of which two at once could wait for each other.
    pub exchanging: Mutex<()>,
}

impl Gpus {
    /// The processes of a launch take the GPUs in turn, by their rank.
    pub fn new(options: &ContextOptions, rank: usize) -> Result<Self> {
        let (cards, precision) = (options.gpu_devices.clone(), options.precision);
        ensure!(
            cards.as_ref().is_none_or(|cards| cards.len() <= MAX_DEVICES),
            "there are at most {MAX_DEVICES} GPU devices"
        );
        let mut gpus = Self { cards, precision, default: None, opened: Mutex::default(), exchanging: Mutex::default() };
        if options.computes_on_gpu {
            gpus.default = Some(gpus.open(rank % gpus.count()?.max(1))?);
        }
        Ok(gpus)
    }

    fn count(&self) -> Result<usize> {
        self.cards.as_ref().map_or_else(Gpu::cards, |cards| Ok(cards.len()))
    }

    fn open(&self, id: usize) -> Result<Gpu> {
        let count = self.count()?;
        if id >= count {
            bail!(NotFound, "this context has {count} GPU devices");
        }
        Gpu::open(self.cards.as_ref().map_or(id, |cards| cards[id]), self.precision)
    }

    /// The device with a full name of this task and of the type `GPU`.
    pub fn device(&self, name: DeviceName) -> Result<Device> {
        let (id, mut opened) = (name.id.unwrap_or(0) as usize, self.opened.lock());
        if let Some(device) = opened.get(&id) {
            return Ok(device.clone());
        }
        let gpu = self.open(id).map_err(|cause| error!(NotFound, "there is no device {name}: {}", cause.message()))?;
        let device = Device::new(name, Kind::Local(Resources::new(FIRST_INDEX + id, Some(gpu))));
        Ok(opened.entry(id).or_insert(device).clone())
    }
}

/// Copies the results that are on a GPU to the host, so that reading them cannot fail.
pub(crate) fn move_to_host(results: &mut [Tensor]) -> Result<()> {
    let mut on_device = results.iter_mut().filter(|result| result.is_on_device());
    on_device.try_for_each(|result| result.to_host().map(|copy| *result = copy))
}

impl Context {
    /// The device of this process whose variables have this index.
    pub(crate) fn owner(&self, index: usize) -> Option<Device> {
        match index.checked_sub(FIRST_INDEX) {
            Some(id) => self.0.gpus.opened.lock().get(&id).cloned(),
            None => self.cpus().get(index).cloned(),
        }
    }

    /// Whether it was made to compute on a GPU.
    pub fn computes_on_gpu(&self) -> bool {
        self.0.gpus.default.is_some()
    }

    /// The same tensor, copied ahead of its use to the GPU that this context computes on, if there is one.
    pub fn staged(&self, tensor: &Tensor) -> Result<Tensor> {
        self.0.gpus.default.as_ref().map_or_else(|| Ok(tensor.clone()), |gpu| gpu.mirror(tensor))
    }
}
