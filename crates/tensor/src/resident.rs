//! Tensors whose elements are in a device's memory. The host gets a copy when it first reads them.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use crate::storage::Storage;
use crate::{DType, Result, Shape, Tensor};

/// Memory that the host cannot address.
pub trait DeviceMemory: Any + Send + Sync {
    /// Its size in bytes.
    fn size(&self) -> usize;

    /// Copies all of it to `target`.
    fn read(&self, target: &mut [u8]) -> Result<()>;
}

pub(crate) struct Resident {
    memory: Box<dyn DeviceMemory>,
    /// The tensor that it is a copy of, until the device writes to it.
    source: Option<Tensor>,
    fetched: OnceLock<Tensor>,
}

impl Resident {
    fn on_host(&self) -> Result<&Tensor> {
        if let Some(held) = self.source.as_ref().or(self.fetched.get()) {
            return Ok(held);
        }
        let mut copy = Tensor::unfilled(DType::U8, [self.memory.size()])?;
        self.memory.read(copy.bytes_mut()?)?;
        Ok(self.fetched.get_or_init(|| copy))
    }

    #[cold]
    pub fn bytes(&self) -> &[u8] {
        self.on_host().unwrap_or_else(|error| panic!("cannot read a tensor from its device: {error}")).bytes()
    }
}

impl Tensor {
    /// A tensor of a plain dtype that fills `memory`.
    pub fn on_device(dtype: DType, shape: Shape, memory: impl DeviceMemory) -> Self {
        let resident = Resident { memory: Box::new(memory), source: None, fetched: OnceLock::new() };
        Self::over(dtype, shape, Storage::Device(resident.into()))
    }

    /// The same tensor, with `memory` holding a copy of its elements.
    pub fn mirrored_in(&self, memory: impl DeviceMemory) -> Result<Self> {
        let resident = Resident { memory: Box::new(memory), source: Some(self.to_host()?), fetched: OnceLock::new() };
        Ok(Self::over(self.dtype(), self.shape().clone(), Storage::Device(resident.into())))
    }

    /// Whether its elements are in a device's memory, whether or not the host has a copy.
    #[inline]
    pub fn is_on_device(&self) -> bool {
        matches!(*self.storage, Storage::Device(_))
    }

    /// The memory that holds its elements if that is a `T`, and how many bytes into it they start.
    pub fn device_memory<T: DeviceMemory>(&self) -> Option<(&T, usize)> {
        let Storage::Device(resident) = &*self.storage else { return None };
        Some(((&*resident.memory as &dyn Any).downcast_ref()?, self.start * self.dtype().size()))
    }

    /// Lets a device write to its elements by dropping the host's copy, unless another tensor sees them.
    pub fn claim_device_memory(&mut self) -> bool {
        let Some(Storage::Device(resident)) = Arc::get_mut(&mut self.storage) else { return false };
        (resident.source, resident.fetched) = Default::default();
        true
    }

    /// Makes sure that the host has the elements.
    #[inline]
    pub fn fetch(&self) -> Result<()> {
        if let Storage::Device(resident) = &*self.storage { resident.on_host().map(drop) } else { Ok(()) }
    }

    /// The same tensor in the host's memory alone, so that it keeps no device's memory alive.
    pub fn to_host(&self) -> Result<Self> {
        let mut tensor = self.clone();
        if let Storage::Device(resident) = &*self.storage {
            // A source has this one's dtype, and a fetched copy starts at 0.
            let held = resident.on_host()?;
            (tensor.storage, tensor.start) = (held.storage.clone(), held.start + self.start);
        }
        Ok(tensor)
    }

    pub(crate) fn origin(&self) -> &Arc<Storage> {
        match &*self.storage {
            Storage::Device(resident) => resident.source.as_ref().map_or(&self.storage, |source| &source.storage),
            _ => &self.storage,
        }
    }
}
