//! Tensors and resources that another task holds.

use std::any::Any;
use std::sync::Arc;

use ringstep_ops::Attrs;
use ringstep_tensor::{DType, Result, Shape, Tensor, ensure};

use super::{PASS, RemoteOp};
use crate::{Cancellation, Device};

/// A value of up to this size travels as cheaply as a reference to it, and then needs no fetching or freeing.
const SMALL_BYTES: usize = 1024;

/// Whether a tensor is kept at hand even when it belongs to another task. Tensors never change, so nobody can tell.
pub fn is_small(tensor: &Tensor) -> bool {
    match tensor.strings() {
        _ if tensor.dtype().is_plain() => tensor.byte_len() <= SMALL_BYTES,
        Ok(strings) => {
            strings.len() <= SMALL_BYTES && strings.iter().map(|text| text.len()).sum::<usize>() <= SMALL_BYTES
        }
        Err(_) => false,
    }
}

/// Stands for a tensor or resource of another task, which keeps that for as long as this lives.
pub struct RemoteTensor {
    /// The device that holds it.
    pub device: Device,
    /// Its own dtype.
    pub dtype: DType,
    /// Its own shape.
    pub shape: Shape,
    /// How the device's [task](super::RemoteTask) finds it.
    pub ticket: Box<dyn Any + Send + Sync>,
}

impl RemoteTensor {
    /// What `tensor` stands for, if it stands for anything.
    #[inline]
    pub fn of(tensor: &Tensor) -> Option<&Self> {
        tensor.object()
    }

    /// The form in which it passes through programs: a resource handle, whatever its own dtype.
    pub fn into_tensor(self) -> Tensor {
        Tensor::resource(Arc::new(self))
    }
}

/// The dtype of a tensor, or of what it stands for.
#[inline]
pub(crate) fn dtype_of(tensor: &Tensor) -> DType {
    RemoteTensor::of(tensor).map_or(tensor.dtype(), |remote| remote.dtype)
}

/// Replaces each stand-in for a value by that value, with one request to each device. Resources stay where they are.
pub(crate) fn fetch_values(mut tensors: Vec<Tensor>, cancellation: Option<&Cancellation>) -> Result<Vec<Tensor>> {
    fn holder(tensor: &Tensor) -> Option<&Device> {
        RemoteTensor::of(tensor).filter(|remote| remote.dtype != DType::Resource).map(|remote| &remote.device)
    }
    while let Some(device) = tensors.iter().find_map(holder).cloned() {
        let places = Vec::from_iter((0..tensors.len()).filter(|&index| holder(&tensors[index]) == Some(&device)));
        let wanted = Vec::from_iter(places.iter().map(|&index| tensors[index].clone()));
        let values = RemoteOp { cancellation, ..RemoteOp::new(PASS, &Attrs::default(), &wanted) }.run_on(&device)?;
        ensure!(values.iter().map(Tensor::dtype).eq(wanted.iter().map(dtype_of)), "{device} sent other tensors");
        places.into_iter().zip(values).for_each(|(index, value)| tensors[index] = value);
    }
    Ok(tensors)
}
