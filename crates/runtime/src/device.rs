//! Devices: the logical CPUs and GPUs of a context, those of its cluster, and the traits for devices of one's own.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use ringstep_cuda::Gpu;
use ringstep_tensor::{DeviceName, PartialShape, Result};

use crate::host::Resources;
use crate::remote::RemoteTask;
use crate::{Context, Op, Outputs, TensorHandle};

/// A place where ops run and tensors live. A clone is the same device.
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Identity>);

pub(crate) struct Identity {
    name: String,
    parsed: DeviceName,
    kind: Kind,
}

pub(crate) enum Kind {
    Local(Resources),
    Remote(Arc<dyn RemoteTask>),
    Custom(Box<dyn CustomDevice>),
}

impl Device {
    pub(crate) fn new(parsed: DeviceName, kind: Kind) -> Self {
        Self(Arc::new(Identity { name: parsed.to_string(), parsed, kind }))
    }

    /// The full canonical name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The name's fields.
    pub fn parsed_name(&self) -> &DeviceName {
        &self.0.parsed
    }

    /// The implementation of a custom device.
    pub fn custom(&self) -> Option<&dyn CustomDevice> {
        if let Kind::Custom(device) = &self.0.kind { Some(&**device) } else { None }
    }

    /// Whether it belongs to another task of the cluster.
    #[inline]
    pub fn is_remote(&self) -> bool {
        self.task().is_some()
    }

    #[inline]
    pub(crate) fn task(&self) -> Option<&dyn RemoteTask> {
        if let Kind::Remote(task) = &self.0.kind { Some(&**task) } else { None }
    }

    #[inline]
    pub(crate) fn gpu(&self) -> Option<&Gpu> {
        self.resources()?.gpu.as_ref()
    }

    /// What a device of this process owns.
    pub(crate) fn resources(&self) -> Option<&Resources> {
        if let Kind::Local(resources) = &self.0.kind { Some(resources) } else { None }
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A device that decides for itself what running an op means. See [`Context::register_device`].
///
/// Each method is given the [`Device`] that this was registered as. Its tensors are made with
/// [`TensorHandle::custom`].
pub trait CustomDevice: Any + Send + Sync {
    /// Runs an op that was placed on this device, and returns when it is done. The inputs may be on any device.
    ///
    /// To run it elsewhere, use [`Op::with_inputs`], [`Op::on`] and [`Op::run_now`].
    fn execute(&self, device: &Device, op: &Op) -> Result<Outputs>;

    /// Copies a tensor from another device onto this one.
    fn copy_on(&self, device: &Device, context: &Context, tensor: &TensorHandle) -> Result<TensorHandle>;

    /// The value of one of this device's tensors, as a tensor on another device.
    fn copy_off(&self, device: &Device, tensor: &TensorHandle) -> Result<TensorHandle>;

    /// Whether [`execute`](Self::execute) itself adds little time to an op and never waits for another op, so
    /// that a parallel device need not give it a thread of its own.
    fn is_prompt(&self) -> bool {
        false
    }
}

/// What a tensor on a [`CustomDevice`] holds.
pub trait CustomTensor: Any + Send + Sync {
    /// The shape, as far as one can be given.
    fn shape(&self) -> Result<PartialShape>;

    /// A short text for the value.
    fn summary(&self) -> Result<String>;

    /// How many elements an op on it has to touch, if that is known.
    fn cost(&self) -> Option<usize> {
        None
    }
}
