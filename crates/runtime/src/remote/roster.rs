//! The devices that a context has on other tasks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::RwLock;
use ringstep_ops::replicate::MAX_DEVICES;
use ringstep_tensor::{DeviceName, Result, ensure};

use super::RemoteTask;
use crate::device::Kind;
use crate::{Context, Device};

/// One other task of a cluster.
pub struct Task {
    /// Its job, replica and task.
    pub name: DeviceName,
    /// How many CPU devices it has.
    pub cpus: usize,
    /// Whether it is the one task at which the members of collectives meet.
    pub is_meeting_place: bool,
    /// The way to it.
    pub link: Arc<dyn RemoteTask>,
}

#[derive(Default)]
pub(crate) struct Roster {
    /// Counts the clusters that the context has had.
    generation: AtomicUsize,
    members: RwLock<Members>,
}

#[derive(Default)]
struct Members {
    devices: BTreeMap<DeviceName, Device>,
    meeting_place: Option<Device>,
}

/// Gives a context these other tasks, in place of any that it had.
pub fn attach(context: &Context, tasks: Vec<Task>) -> Result<()> {
    let mut members = Members::default();
    for Task { name, cpus, is_meeting_place, link } in tasks {
        ensure!((1..=MAX_DEVICES).contains(&cpus), "{name} cannot have {cpus} devices");
        for id in 0..cpus as u32 {
            let name = DeviceName { kind: Some("CPU".into()), id: Some(id), ..name.clone() };
            let device = Device::new(name.clone(), Kind::Remote(link.clone()));
            if is_meeting_place && id == 0 {
                members.meeting_place = Some(device.clone());
            }
            members.devices.insert(name, device);
        }
    }
    let roster = &context.0.roster;
    std::mem::swap(&mut *roster.members.write(), &mut members);
    roster.generation.fetch_add(1, Ordering::Release);
    Ok(())
}

impl Roster {
    /// A number that changes with the tasks, or `None` outside a cluster.
    #[inline]
    pub fn generation(&self) -> Option<usize> {
        Some(self.generation.load(Ordering::Acquire)).filter(|&generation| generation > 0)
    }

    pub fn find(&self, name: &DeviceName) -> Option<Device> {
        self.members.read().devices.get(name).cloned()
    }

    /// Where the members of collectives meet, unless that is here.
    pub fn meeting_place(&self) -> Option<Device> {
        self.generation().and_then(|_| self.members.read().meeting_place.clone())
    }

    /// The device of another task for a node that asks for `wanted` and is called on `caller`.
    ///
    /// Placement is soft: a device that the task lacks means its first, and a task that nobody is means the caller's.
    pub fn resolve(&self, wanted: &DeviceName, caller: &DeviceName) -> Option<DeviceName> {
        let fits = |name: &DeviceName| wanted.or(name).same_task(name);
        if fits(caller) {
            return None;
        }
        let devices = &self.members.read().devices;
        let first_of = |task: &DeviceName| DeviceName { kind: Some("CPU".into()), id: Some(0), ..task.clone() };
        let like_caller = Some(first_of(&wanted.or(caller))).filter(|name| devices.contains_key(name));
        let first = like_caller.or_else(|| devices.keys().find(|name| fits(name)).cloned())?;
        Some(Some(wanted.or(&first)).filter(|name| devices.contains_key(name)).unwrap_or(first))
    }
}

impl Context {
    /// The CPUs of this process, and then the devices of the cluster's other tasks, in the order of their names.
    pub fn devices(&self) -> Vec<Device> {
        self.cpus().iter().chain(self.0.roster.members.read().devices.values()).cloned().collect()
    }
}
