//! Tensors as they travel: by value, or as references to what a task holds.
//!
//! Whoever sends a reference keeps the tensor, or its own reference, until the receiver releases that *lease*. So a
//! reference can be passed from task to task with no word to the holder, and stays good while anybody has it.

use std::sync::Arc;

use bytes::Bytes;
use ringstep_format::proto::TensorShapeProto;
use ringstep_ops::Variable;
use ringstep_ops::list::TensorList;
use ringstep_runtime::Device;
use ringstep_runtime::remote::{RemoteTensor, is_small};
use ringstep_tensor::{ByteString, DType, DeviceName, Result, Shape, Tensor, bail, ensure, error};

use crate::line::Line;
use crate::messages::{Content, Held, Items, Value};
use crate::session::Session;

/// A larger tensor is a part of its own, and is then not copied into the message.
const INLINE_BYTES: usize = 16 << 10;
/// How deeply lists may hold lists. Protocol buffers nest 100 deep.
const MAX_NESTING: usize = 32;
/// From this size a tensor is released at once, and not with the next message or heartbeat.
const URGENT_BYTES: usize = 1 << 20;

struct Ticket {
    session: Arc<Session>,
    id: u64,
    _lease: Option<Lease>,
}

struct Lease {
    line: Arc<Line>,
    id: u64,
    is_urgent: bool,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.line.release(self.id, self.is_urgent);
    }
}

pub struct Packer<'a> {
    pub session: &'a Arc<Session>,
    pub line: &'a Line,
    /// The task that a request goes to. Its own tensors need no lease, since we hold them until it answers.
    pub asked: Option<&'a DeviceName>,
    /// The device that is named as the holder of what has no owner of its own.
    pub cpu: usize,
    pub parts: Vec<Tensor>,
}

impl Packer<'_> {
    /// With `may_stay`, only a small tensor goes by value.
    pub fn pack(&mut self, tensor: &Tensor, may_stay: bool) -> Result<Value> {
        if may_stay && !is_small(tensor) { self.reference(tensor) } else { self.value(tensor, 0) }
    }

    fn value(&mut self, tensor: &Tensor, depth: usize) -> Result<Value> {
        tensor.fetch()?;
        let content = match tensor.dtype() {
            DType::Resource => return self.reference(tensor),
            DType::Variant => Content::List(self.list(tensor, depth)?),
            DType::String => Content::Strings(self.strings(tensor.strings()?)?),
            _ if tensor.bytes().len() <= INLINE_BYTES => Content::Inline(Bytes::copy_from_slice(tensor.bytes())),
            _ => {
                self.parts.push(tensor.clone());
                Content::Part(self.parts.len() as u32 - 1)
            }
        };
        Ok(described(tensor.dtype(), tensor.shape(), content))
    }

    fn strings(&mut self, strings: &[ByteString]) -> Result<Items> {
        let lengths = Vec::from_iter(strings.iter().map(|string| string.len() as u64));
        let joined = strings.concat();
        let pair = [Tensor::vector(&lengths), Tensor::from_owner(DType::U8, [joined.len()], joined)?];
        Ok(Items { items: pair.iter().map(|item| self.value(item, 0)).collect::<Result<_>>()?, ..Items::default() })
    }

    fn list(&mut self, tensor: &Tensor, depth: usize) -> Result<Items> {
        let Ok(list) = TensorList::of(tensor) else {
            bail!(Unimplemented, "a variant tensor can only move to another task if it is a tensor list");
        };
        if depth == MAX_NESTING {
            bail!(ResourceExhausted, "lists that nest more than {MAX_NESTING} deep cannot move to another task");
        }
        let item = |index| list.item(index)?.map_or(Ok(Value::default()), |item| self.value(item, depth + 1));
        Ok(Items {
            items: (0..list.length() as i64).map(item).collect::<Result<_>>()?,
            element_dtype: list.dtype as i32,
            limit: list.limit,
            element_shape: Some(TensorShapeProto::from_partial(&list.element_shape)),
        })
    }

    fn reference(&mut self, tensor: &Tensor) -> Result<Value> {
        let keep = || self.session.keep(self.line, tensor.clone());
        let Some(RemoteTensor { device, dtype, shape, ticket }) = RemoteTensor::of(tensor) else {
            let context = self.session.context.get()?;
            let owner = tensor.object::<Variable>().and_then(|variable| context.cpus().get(variable.device()));
            let (device, id) = (owner.unwrap_or(&context.cpus()[self.cpu]).name().into(), keep()?);
            return Ok(described(tensor.dtype(), tensor.shape(), Content::Held(Held { device, id, lease: Some(id) })));
        };
        let Some(ticket) = ticket.downcast_ref::<Ticket>().filter(|it| Arc::ptr_eq(&it.session, self.session)) else {
            bail!(FailedPrecondition, "a tensor on {device} belongs to another context, or to an earlier cluster");
        };
        let goes_home = self.asked.is_some_and(|task| task.same_task(device.parsed_name()));
        let held = Held { device: device.name().into(), id: ticket.id, lease: (!goes_home).then(keep).transpose()? };
        Ok(described(*dtype, shape, Content::Held(held)))
    }
}

fn described(dtype: DType, shape: &Shape, content: Content) -> Value {
    Value { dtype: dtype as i32, sizes: shape.iter().map(|&size| size as i64).collect(), content: Some(content) }
}

pub struct Unpacker<'a> {
    pub session: &'a Arc<Session>,
    pub line: &'a Arc<Line>,
    pub parts: &'a [Tensor],
}

impl Unpacker<'_> {
    /// Goes on after an error, so that every lease is released.
    pub fn unpack(&self, values: Vec<Value>) -> Result<Vec<Tensor>> {
        Vec::from_iter(values.into_iter().map(|value| self.tensor(value))).into_iter().collect()
    }

    fn tensor(&self, value: Value) -> Result<Tensor> {
        let (dtype, shape) = (DType::from_number(value.dtype)?, Shape::from_sizes(&value.sizes)?);
        match value.content.ok_or_else(malformed)? {
            Content::Inline(bytes) => Tensor::from_bytes(dtype, shape, &bytes),
            Content::Part(index) => self.parts.get(index as usize).cloned().ok_or_else(malformed),
            Content::Strings(pair) => self.strings(shape, pair),
            Content::List(items) => self.list(items),
            Content::Held(held) => self.held(dtype, shape, held),
        }
    }

    fn strings(&self, shape: Shape, pair: Items) -> Result<Tensor> {
        let [lengths, joined] = <[_; 2]>::try_from(self.unpack(pair.items)?).map_err(|_| malformed())?;
        let mut rest = joined.bytes();
        let string = |&length: &u64| rest.split_off(..length as usize).map(ByteString::from).ok_or_else(malformed);
        Tensor::from_strings(shape, lengths.values()?.iter().map(string).collect::<Result<_>>()?)
    }

    fn list(&self, Items { items, element_dtype, element_shape, limit }: Items) -> Result<Tensor> {
        let element_shape = element_shape.ok_or_else(malformed)?.to_partial()?;
        let mut list = TensorList::new(DType::from_number(element_dtype)?, element_shape);
        list.limit = limit;
        list.resize(items.len() as i64)?;
        for (index, item) in (0..).zip(items).filter(|(_, item)| item.content.is_some()) {
            list.set(index, self.tensor(item)?, false)?;
        }
        Ok(list.into_tensor())
    }

    fn held(&self, dtype: DType, shape: Shape, Held { device, id, lease }: Held) -> Result<Tensor> {
        let is_urgent = shape.count().saturating_mul(dtype.size()) >= URGENT_BYTES;
        let lease = lease.map(|id| Lease { line: self.line.clone(), id, is_urgent });
        let device: Device = self.session.context.get()?.device(&device)?;
        if !device.is_remote() {
            ensure!(device.custom().is_none(), "{device} is a custom device");
            return self.session.find(id);
        }
        let ticket = Box::new(Ticket { session: self.session.clone(), id, _lease: lease });
        Ok(RemoteTensor { device, dtype, shape, ticket }.into_tensor())
    }
}

fn malformed() -> ringstep_tensor::Error {
    error!(InvalidArgument, "another task sent a malformed tensor")
}
