//! The parallel device: several devices driven as one.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use ringstep_tensor::{DType, PartialShape, Result, bail, ensure, error};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::kernel::Kernel;
use crate::teams::{Teams, all_or_cause};
use crate::{Cancellation, Context, CustomDevice, CustomTensor, Device, Op, Outputs, TensorHandle};

pub(super) const PACK: &str = "TPUReplicatedInput";
const UNPACK: &str = "TPUReplicatedOutput";

/// The most components of one device, each of which may need a thread.
const MAX_COMPONENTS: usize = 4096;
/// Up to this many input elements in all, an op takes less time than waking a thread does.
const CHEAP_ELEMENTS: usize = 1 << 13;

/// A device on which every op runs on all of its components at once, each with its own part of every input.
///
/// It dereferences to the [`Device`] that ops are placed on.
#[derive(Clone, Debug)]
pub struct ParallelDevice {
    context: Context,
    device: Device,
    components: Arc<[Device]>,
}

impl ParallelDevice {
    /// A parallel device with a fresh name. Components may repeat, be remote, or be parallel devices themselves.
    pub fn new(context: &Context, components: &[impl AsRef<str>]) -> Result<Self> {
        Self::register(context, &context.unused_custom_name().to_string(), components)
    }

    /// A parallel device with this full name.
    pub fn register(context: &Context, name: &str, components: &[impl AsRef<str>]) -> Result<Self> {
        if components.is_empty() {
            bail!(Internal, "a parallel device needs at least one component");
        }
        ensure!(components.len() <= MAX_COMPONENTS, "a parallel device has at most {MAX_COMPONENTS} components");
        let components: Arc<[_]> =
            components.iter().map(|name| context.device(name.as_ref())).collect::<Result<_>>()?;
        let is_prompt = |device: &Device| {
            !device.is_remote() && device.gpu().is_none() && device.custom().is_none_or(CustomDevice::is_prompt)
        };
        let is_prompt = components.iter().all(is_prompt);
        let (leaves, is_aliased) = leaves_of(&components);
        let (ids, teams) = Default::default();
        let parallel = Parallel { components: components.clone(), is_prompt, leaves, is_aliased, ids, teams };
        Ok(Self { context: context.clone(), device: context.register_device(name, parallel)?, components })
    }

    /// The components, in order.
    pub fn components(&self) -> &[Device] {
        &self.components
    }

    /// Starts an op or function that is placed on this device.
    pub fn op<'a>(&'a self, name: &'a str) -> Op<'a> {
        self.context.op(name).on(self)
    }

    /// One tensor for each component, as one tensor on this device. Nothing is copied or moved.
    pub fn pack(&self, parts: &[TensorHandle]) -> Result<TensorHandle> {
        self.op(PACK).input_list(parts).run_one()
    }

    /// The components' parts of a tensor on this device.
    pub fn unpack(&self, tensor: &TensorHandle) -> Result<Vec<TensorHandle>> {
        Ok(self.op(UNPACK).attr("num_replicas", self.components.len() as i64).input(tensor).run()?.into_vec())
    }

    /// The int64 scalar that is `i` on component `i`.
    pub fn device_ids(&self) -> Result<TensorHandle> {
        self.op("DeviceID").run_one()
    }

    /// Starts a function that is written for one device, and is run with its batch shared among as many replicas as
    /// there are components. It takes and gives ordinary tensors, and computes what one device would.
    pub fn partitioned<'a>(&'a self, function: &'a str) -> Op<'a> {
        let mut op = self.context.op(function);
        op.replicas = Some(self.components.len());
        op
    }
}

impl std::ops::Deref for ParallelDevice {
    type Target = Device;
    fn deref(&self) -> &Device {
        &self.device
    }
}

struct ParallelTensor {
    parts: SmallVec<[TensorHandle; 2]>,
    components: Arc<[Device]>,
}

impl CustomTensor for ParallelTensor {
    fn shape(&self) -> Result<PartialShape> {
        let mut common = self.parts[0].shape()?;
        for part in &self.parts[1..] {
            match (&mut common.0, part.shape()?.0) {
                (Some(common), Some(own)) if common.len() == own.len() => {
                    common.iter_mut().zip(own).for_each(|(common, own)| *common = own.filter(|_| *common == own));
                }
                _ => bail!(Unimplemented, "the components of a parallel tensor differ in rank, so it has no shape"),
            }
        }
        Ok(common)
    }

    fn summary(&self) -> Result<String> {
        let names = || self.components.iter().map(Device::parsed_name);
        let in_one_task = names().all(|name| name.same_task(self.components[0].parsed_name()));
        let entries = names().zip(&self.parts).map(|(name, part)| {
            Ok(format!("{:?}: {}", if in_one_task { name.local() } else { name.to_string() }, part.summary()?))
        });
        Ok(format!("{{{}}}", entries.collect::<Result<Vec<_>>>()?.join(", ")))
    }

    fn cost(&self) -> Option<usize> {
        self.parts.iter().map(TensorHandle::cost).sum()
    }
}

struct Parallel {
    components: Arc<[Device]>,
    is_prompt: bool,
    ids: OnceLock<Vec<TensorHandle>>,
    /// The names of the devices that it comes down to, and whether one of them is reached twice.
    leaves: FxHashSet<String>,
    is_aliased: bool,
    teams: Teams,
}

fn leaves_of(components: &[Device]) -> (FxHashSet<String>, bool) {
    let (mut leaves, mut is_aliased) = (FxHashSet::default(), false);
    for component in components {
        let nested = component.custom().and_then(|custom| (custom as &dyn Any).downcast_ref::<Parallel>());
        let own = nested.map_or_else(|| vec![component.name().into()], |nested| Vec::from_iter(nested.leaves.clone()));
        is_aliased |= nested.is_some_and(|nested| nested.is_aliased) || own.iter().any(|leaf| leaves.contains(leaf));
        leaves.extend(own);
    }
    (leaves, is_aliased)
}

fn parts_on<'a>(device: &Device, tensor: &'a TensorHandle) -> Option<&'a [TensorHandle]> {
    Some(&tensor.downcast::<ParallelTensor>().filter(|_| tensor.device() == device)?.parts)
}

impl Parallel {
    fn tuple(&self, device: &Device, parts: impl IntoIterator<Item = TensorHandle>) -> Result<TensorHandle> {
        let parts: SmallVec<[_; 2]> = parts.into_iter().collect();
        let dtype = parts[0].dtype();
        if let Some(other) = parts.iter().find(|part| part.dtype() != dtype) {
            bail!(Internal, "the components of a parallel tensor differ in dtype: {dtype} and {}", other.dtype());
        }
        Ok(TensorHandle::custom(device, dtype, ParallelTensor { parts, components: self.components.clone() }))
    }

    fn pack(&self, device: &Device, op: &Op) -> Result<TensorHandle> {
        let (count, inputs) = (self.components.len(), op.inputs());
        let declared = op.attrs().find("N").map_or(Ok(inputs.len()), |_| op.attrs().get("N"))?;
        ensure!(
            inputs.len() == count && declared == count,
            "{device} has {count} components, so it packs {count} tensors"
        );
        ensure!(
            inputs.iter().all(|input| input.device() != device),
            "cannot pack a tensor that is on {device} already"
        );
        self.tuple(device, inputs.iter().copied().cloned())
    }

    fn unpack(&self, device: &Device, op: &Op) -> Result<Outputs> {
        let count = self.components.len();
        ensure!(
            op.attrs().get::<usize>("num_replicas")? == count,
            "num_replicas must be {count}, the size of {device}"
        );
        let parts = if let [input] = op.inputs() { parts_on(device, input) } else { None };
        Ok(parts.ok_or_else(|| error!(InvalidArgument, "only one tensor that is on {device} can be unpacked"))?.into())
    }

    fn ids(&self, device: &Device, context: &Context) -> Result<TensorHandle> {
        if self.ids.get().is_none() {
            let copies =
                self.components.iter().zip(0i64..).map(|(component, id)| context.copy(&context.tensor(id), component));
            let ids = copies.collect::<Result<_>>()?;
            self.ids.get_or_init(|| ids);
        }
        self.tuple(device, self.ids.wait().iter().cloned())
    }

    /// The op as component `index` runs it. An input that is not on this device goes to every component.
    fn share<'a>(&'a self, device: &Device, op: &'a Op, index: usize) -> Op<'a> {
        let inputs = op.inputs().iter().map(|&input| parts_on(device, input).map_or(input, |parts| &parts[index]));
        let mut share = op.with_inputs(inputs).on(&self.components[index]);
        share.is_aliased |= self.is_aliased;
        share
    }

    fn is_cheap(&self, op: &Op) -> bool {
        let elements = || op.inputs().iter().map(|input| input.cost()).sum::<Option<usize>>();
        self.is_prompt
            && elements().is_some_and(|count| count <= CHEAP_ELEMENTS)
            && Kernel::of(op).is_ok_and(|kernel| kernel.is_simple)
    }

    fn run(&self, device: &Device, op: &Op) -> Result<Outputs> {
        let is_shared_resource = |input: &&TensorHandle| input.dtype() == DType::Resource && input.device() != device;
        ensure!(
            !op.inputs().iter().any(is_shared_resource),
            "{} cannot give one variable to every component of {device}; pack one for each",
            op.name()
        );
        let results = if self.components.len() == 1 || self.is_cheap(op) {
            all_or_cause((0..self.components.len()).map(|index| self.share(device, op, index).run_now()).collect())?
        } else {
            let cancellation = Cancellation::under(op.cancellation());
            let run = |index| self.share(device, op, index).under(&cancellation).run_now();
            self.teams.run(self.components.len(), &cancellation, run)?
        };
        let count = results.iter().map(Outputs::len).max().unwrap_or(0);
        if results.iter().any(|own| own.len() != count) {
            bail!(Internal, "the components of {device} gave different numbers of results for {}", op.name());
        }
        (0..count).map(|index| self.tuple(device, results.iter().map(|own| own[index].clone()))).collect()
    }
}

impl CustomDevice for Parallel {
    fn execute(&self, device: &Device, op: &Op) -> Result<Outputs> {
        let output = match op.name() {
            PACK => self.pack(device, op)?,
            "DeviceID" => self.ids(device, op.context())?,
            UNPACK => return self.unpack(device, op),
            _ => return self.run(device, op),
        };
        Ok(smallvec::smallvec![output])
    }

    fn copy_on(&self, device: &Device, context: &Context, tensor: &TensorHandle) -> Result<TensorHandle> {
        ensure!(
            tensor.dtype() != DType::Resource,
            "cannot give one variable to every component of {device}; pack one for each"
        );
        let copies = self.components.iter().map(|component| context.copy(tensor, component));
        self.tuple(device, copies.collect::<Result<Vec<_>>>()?)
    }

    fn copy_off(&self, device: &Device, tensor: &TensorHandle) -> Result<TensorHandle> {
        match parts_on(device, tensor) {
            Some([only]) => Ok(only.clone()),
            _ => bail!(
                Unimplemented,
                "a tensor on {device} has a value for each component, so it cannot be copied off; unpack it"
            ),
        }
    }

    fn is_prompt(&self) -> bool {
        self.is_prompt
    }
}
