//! Tensor handles.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, OnceLock};

use ringstep_ops::{Attrs, Variable};
use ringstep_tensor::{DType, Element, PartialShape, Result, Tensor, bail, error};

use crate::remote::{PASS, RemoteOp, RemoteTensor, dtype_of, fetch_values, is_small};
use crate::{Context, CustomTensor, Device};

/// Elements that a summary shows.
const SHOWN: usize = 10;

/// A tensor on a device. A clone is the same tensor.
///
/// Under an asynchronous executor it may not have been computed yet. Whatever needs its value or shape waits, and
/// returns the op's error if that failed.
#[derive(Clone)]
pub struct TensorHandle(Arc<Inner>);

struct Inner {
    dtype: DType,
    device: Device,
    content: Cell,
}

/// Most handles are ready from the start, and filling a `OnceLock` is a tenth of the cost of a small op.
enum Cell {
    Ready(Content),
    Pending(OnceLock<Result<Content>>),
}

enum Content {
    /// A value or a [`RemoteTensor`], with the device that owns it if it is a resource of another one.
    Local(Tensor, Option<Device>),
    Custom(Box<dyn CustomTensor>),
}

impl Content {
    fn local(context: &Context, device: &Device, tensor: Tensor) -> Self {
        if tensor.dtype() != DType::Resource {
            return Self::Local(tensor, None);
        }
        let owner = match (RemoteTensor::of(&tensor), tensor.object::<Variable>()) {
            (Some(remote), _) => Some(remote.device.clone()),
            (_, Some(variable)) => context.owner(variable.device()),
            _ => context.cpus().first().filter(|_| device.is_remote()).cloned(),
        };
        Self::Local(tensor, owner.filter(|owner| owner != device))
    }
}

impl Context {
    /// A tensor on `CPU:0`, which shares its memory with `value`.
    pub fn tensor(&self, value: impl Into<Tensor>) -> TensorHandle {
        TensorHandle::local(self, &self.cpus()[0], value.into())
    }

    /// The same value on another device. Between logical CPUs nothing is moved, since tensors never change.
    pub fn copy(&self, tensor: &TensorHandle, target: &Device) -> Result<TensorHandle> {
        match (tensor.device().custom(), target.custom()) {
            _ if tensor.device() == target => Ok(tensor.clone()),
            (_, Some(custom)) => custom.copy_on(target, self, tensor),
            (Some(custom), None) => self.copy(&custom.copy_off(tensor.device(), tensor)?, target),
            (None, None) if tensor.is_ready() => {
                Ok(TensorHandle::local(self, target, moved(tensor.tensor()?, target)?))
            }
            (None, None) => self.op("Identity").input(tensor).on(target).run_one(),
        }
    }
}

/// A tensor as a handle on `target` holds it. A task fetches from another directly, and a resource never moves.
fn moved(tensor: &Tensor, target: &Device) -> Result<Tensor> {
    let tensors = vec![target.gpu().map_or_else(|| Ok(tensor.clone()), |gpu| gpu.mirror(tensor))?];
    let mut moved = if target.is_remote() && dtype_of(tensor) != DType::Resource && !is_small(tensor) {
        RemoteOp { fetched: 0, ..RemoteOp::new(PASS, &Attrs::default(), &tensors) }.run_on(target)?
    } else {
        fetch_values(tensors, None)?
    };
    moved.pop().ok_or_else(|| error!(Internal, "{target} returned no tensor"))
}

impl TensorHandle {
    fn new(dtype: DType, device: &Device, content: Cell) -> Self {
        Self(Arc::new(Inner { dtype, device: device.clone(), content }))
    }

    pub(crate) fn local(context: &Context, device: &Device, tensor: Tensor) -> Self {
        Self::new(dtype_of(&tensor), device, Cell::Ready(Content::local(context, device, tensor)))
    }

    pub(crate) fn pending(dtype: DType, device: &Device) -> Self {
        Self::new(dtype, device, Cell::Pending(OnceLock::new()))
    }

    /// Ends the wait for a pending tensor.
    pub(crate) fn resolve(&self, context: &Context, outcome: Result<Tensor>) {
        if let Cell::Pending(cell) = &self.0.content {
            cell.get_or_init(|| outcome.map(|tensor| Content::local(context, self.device(), tensor)));
        }
    }

    /// A tensor on a custom device.
    pub fn custom(device: &Device, dtype: DType, content: impl CustomTensor) -> Self {
        Self::new(dtype, device, Cell::Ready(Content::Custom(Box::new(content))))
    }

    fn content(&self) -> Result<&Content> {
        match &self.0.content {
            Cell::Ready(content) => Ok(content),
            Cell::Pending(cell) => cell.wait().as_ref().map_err(Clone::clone),
        }
    }

    /// What [`custom`](Self::custom) was given, if it is a `T`.
    pub fn downcast<T: CustomTensor>(&self) -> Option<&T> {
        match &self.0.content {
            Cell::Ready(Content::Custom(content)) => (&**content as &dyn Any).downcast_ref(),
            _ => None,
        }
    }

    /// Whether one is a clone of the other.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The type of the elements, which is known without waiting.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The device of the op or copy that made it.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The device that holds its memory. That differs from [`device`](Self::device) only for a variable's handle
    /// that was passed to another device.
    pub fn backing_device(&self) -> Result<&Device> {
        Ok(if let Content::Local(_, Some(owner)) = self.content()? { owner } else { self.device() })
    }

    /// Whether it has been computed, or has failed.
    pub fn is_ready(&self) -> bool {
        !matches!(&self.0.content, Cell::Pending(cell) if cell.get().is_none())
    }

    /// Waits until it has been computed.
    pub fn wait(&self) -> Result<()> {
        self.content().map(drop)
    }

    /// The shape. On a parallel device, a size in which the components differ is unknown.
    pub fn shape(&self) -> Result<PartialShape> {
        match self.content()? {
            Content::Local(tensor, _) => {
                Ok(RemoteTensor::of(tensor).map_or(tensor.shape(), |remote| &remote.shape).into())
            }
            Content::Custom(content) => content.shape(),
        }
    }

    pub(crate) fn tensor(&self) -> Result<&Tensor> {
        match self.content()? {
            Content::Local(tensor, _) => Ok(tensor),
            Content::Custom(_) => bail!(Internal, "the tensor is still on {}", self.device()),
        }
    }

    /// The value, which is first copied off a custom device, or fetched from another task.
    pub fn value(&self) -> Result<Tensor> {
        match self.device().custom() {
            Some(custom) => custom.copy_off(self.device(), self)?.value(),
            None if self.device().is_remote() => fetch_values(vec![self.tensor()?.clone()], None)?[0].to_host(),
            None => self.tensor()?.to_host(),
        }
    }

    /// The only element, converted to `T`.
    pub fn item<T: Element>(&self) -> Result<T> {
        self.value()?.item()
    }

    /// How many elements an op on it has to touch, if that is known without waiting.
    pub(crate) fn cost(&self) -> Option<usize> {
        match self.is_ready().then(|| self.content())?.ok()? {
            Content::Local(tensor, _) if RemoteTensor::of(tensor).is_some() => None,
            Content::Local(tensor, _) => {
                Some(tensor.object::<Variable>().and_then(Variable::ty).map_or(tensor.count(), |ty| ty.count()))
            }
            Content::Custom(content) => content.cost(),
        }
    }

    /// A short text for the value, such as `[1, 2]` or `{"CPU:0": 1, "CPU:1": 2}`.
    pub fn summary(&self) -> Result<String> {
        match self.content()? {
            Content::Local(..) => Ok(self.value()?.summary(SHOWN)),
            Content::Custom(content) => content.summary(),
        }
    }
}

/// Never waits.
impl fmt::Debug for TensorHandle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_known = self.is_ready() && (self.device().resources().is_some() || self.cost().is_some());
        let value = if is_known { self.summary().unwrap_or_else(|error| format!("<{error}>")) } else { "...".into() };
        write!(f, "{} {value} on {}", self.dtype(), self.device())
    }
}
