//! The devices that replicas run on, by ordinal: the context's CPUs, and then as many more as its graphs ask for.

use parking_lot::{Mutex, RwLock};
use ringstep_format::proto::{Message, TopologyProto};
use ringstep_ops::Attrs;
use ringstep_tensor::{DeviceName, Result, Tensor, bail, error};

use super::Resources;
use crate::device::Kind;
use crate::teams::Teams;
use crate::{Cancellation, Device};

pub(crate) struct System {
    /// The name of the first device.
    first: DeviceName,
    devices: RwLock<Vec<Device>>,
    /// What the next shutdown cancels.
    running: Mutex<Cancellation>,
    pub(super) teams: Teams,
}

impl System {
    pub fn new(task: &DeviceName, cpus: usize) -> Self {
        let first = DeviceName { kind: None, id: None, ..task.clone() }.or(&DeviceName::on_localhost("CPU", 0));
        let system = Self { first, devices: RwLock::default(), running: Mutex::default(), teams: Teams::default() };
        system.reserve(cpus);
        system
    }

    /// Makes sure that the ordinals below `count` have devices.
    pub fn reserve(&self, count: usize) {
        let mut devices = self.devices.write();
        for index in devices.len()..count {
            let name = DeviceName { id: Some(index as u32), ..self.first.clone() };
            devices.push(Device::new(name, Kind::Local(Resources::new(index, None))));
        }
    }

    pub fn devices(&self) -> Vec<Device> {
        self.devices.read().clone()
    }

    pub(super) fn device(&self, ordinal: i64) -> Result<Device> {
        let devices = self.devices.read();
        let device = usize::try_from(ordinal).ok().and_then(|index| devices.get(index)).cloned();
        let last = devices.len() - 1;
        device.ok_or_else(|| error!(InvalidArgument, "the device ordinal must be from 0 to {last}, not {ordinal}"))
    }

    /// A cancellation that follows `own`, and the next shutdown.
    pub(super) fn until_shutdown(&self, own: Option<&Cancellation>) -> Cancellation {
        Cancellation::under(own.into_iter().chain([&*self.running.lock()]))
    }

    pub(super) fn shut_down(&self) {
        let running = std::mem::take(&mut *self.running.lock());
        running.cancel();
    }

    /// Describes the devices as one task's row of chips with one core each.
    pub(super) fn configure(&self, attrs: &Attrs) -> Result<Tensor> {
        for name in ["embedding_config", "tpu_embedding_config"] {
            if !attrs.get::<String>(name)?.is_empty() {
                bail!(Unimplemented, "the attribute {name} is not supported");
            }
        }
        let count = self.devices.read().len() as i32;
        let topology = TopologyProto {
            mesh_shape: vec![count, 1, 1, 1],
            num_tasks: 1,
            num_tpu_devices_per_task: count,
            device_coordinates: (0..count).flat_map(|ordinal| [ordinal, 0, 0, 0]).collect(),
        };
        Ok(Tensor::string(topology.encode_to_vec()))
    }
}
