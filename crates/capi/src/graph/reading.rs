//! Reading an operation's attributes.

use std::ffi::{c_char, c_int, c_uchar, c_void};
use std::slice::from_ref;

use ringstep::Result;
use ringstep::proto::attr_value::{ListValue, Value};
use ringstep::proto::{AttrValue, Message, TensorShapeProto};
use ringstep_ops::AttrKind;
use ringstep_tensor::{ensure, error};

use super::TF_Operation;
use crate::attrs::{PLACEHOLDER, TF_AttrType, describe, number_of};
use crate::boundary::{Text, fill, rank_of, sizes_of};
use crate::buffer::{TF_Buffer, write};
use crate::status::{TF_Status, report};
use crate::tensor::{TF_DataType, TF_Tensor};

#[repr(C)]
#[derive(Default)]
pub struct TF_AttrMetadata {
    pub is_list: c_uchar,
    pub list_size: i64,
    pub r#type: TF_AttrType,
    pub total_size: i64,
}

impl TF_Operation {
    fn value(&self, name: Text) -> Result<&Value> {
        let (name, node) = (name.read(), &self.node);
        node.attr_value(&name)
            .ok_or_else(|| error!(InvalidArgument, "the operation {} has no attribute {name}", node.name))
    }

    /// The attribute, if it is of the kind that `pick` takes.
    fn one<'a, T>(&'a self, name: Text, pick: impl FnOnce(&'a Value) -> Option<T>) -> Result<T> {
        pick(self.value(name)?)
            .ok_or_else(|| error!(InvalidArgument, "the attribute {} is of another kind", name.read()))
    }

    fn list(&self, name: Text, wanted: AttrKind) -> Result<&ListValue> {
        self.one(name, |value| match value {
            Value::List(list) if describe(value).0.is_none_or(|kind| kind == wanted) => Some(&**list),
            _ => None,
        })
    }

    fn shape(&self, name: Text) -> Result<&TensorShapeProto> {
        self.one(name, |value| if let Value::Shape(shape) = value { Some(shape) } else { None })
    }

    fn metadata(&self, name: Text) -> Result<TF_AttrMetadata> {
        let (value, declared) = (self.value(name)?, self.signature.attrs.iter().find(|attr| attr.name == name.read()));
        let (kind, count) = describe(value);
        let kind = kind.or(declared.map(|attr| attr.kind).filter(|_| count.is_some()));
        let total_size = match (value, kind) {
            (Value::S(text), _) => text.len() as i64,
            (Value::Shape(shape), _) if !shape.unknown_rank => shape.dim.len() as i64,
            (Value::List(list), Some(AttrKind::String)) => list.s.iter().map(|text| text.len() as i64).sum(),
            (Value::List(list), Some(AttrKind::Shape)) => list.shape.iter().map(|shape| shape.dim.len() as i64).sum(),
            _ => -1,
        };
        let (is_list, list_size) = (count.is_some().into(), count.map_or(-1, |count| count as i64));
        Ok(TF_AttrMetadata { is_list, list_size, r#type: kind.map_or(PLACEHOLDER, number_of), total_size })
    }
}

/// Writes what `find` gives to an array.
///
/// # Safety
///
/// As for [`fill`].
unsafe fn answer<T, Values: IntoIterator<Item = T>>(
    start: *mut T,
    room: impl TryInto<usize>,
    status: Option<&mut TF_Status>,
    find: impl FnOnce() -> Result<Values>,
) {
    // SAFETY: as the caller promises.
    report(status, || find().map(|values| unsafe { fill(start, room, values) }));
}

/// Lays lists end to end in `storage`, and returns where each starts.
///
/// # Safety
///
/// As for [`fill`].
unsafe fn store<T: Copy>(lists: &[impl AsRef<[T]>], storage: *mut T, room: usize) -> Result<Vec<*mut T>> {
    let needed: usize = lists.iter().map(|list| list.as_ref().len()).sum();
    ensure!(needed <= room, "the attribute needs storage for {needed} items, not {room}");
    // SAFETY: as the caller promises.
    unsafe { fill(storage, room, lists.iter().flat_map(AsRef::as_ref).copied()) };
    let starts = lists.iter().scan(0, |end, list| Some(std::mem::replace(end, *end + list.as_ref().len())));
    Ok(starts.map(|start| storage.wrapping_add(start)).collect())
}

fn first<T>(items: &[T], room: c_int) -> &[T] {
    &items[..items.len().min(room.max(0) as usize)]
}

fn tensors(stored: &[ringstep::proto::TensorProto]) -> Result<impl Iterator<Item = *mut TF_Tensor> + use<>> {
    Ok(stored.iter().map(TF_Tensor::of_proto).collect::<Result<Vec<_>>>()?.into_iter().map(Box::into_raw))
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationGetAttrMetadata(
    operation: &TF_Operation,
    name: Text,
    status: Option<&mut TF_Status>,
) -> TF_AttrMetadata {
    report(status, || operation.metadata(name))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrString(
    operation: &TF_Operation,
    name: Text,
    value: *mut c_void,
    room: usize,
    status: Option<&mut TF_Status>,
) {
    let find =
        || operation.one(name, |value| if let Value::S(text) = value { Some(text.iter().copied()) } else { None });
    // SAFETY: the caller gives this much room.
    unsafe { answer(value.cast(), room, status, find) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrStringList(
    operation: &TF_Operation,
    name: Text,
    values: *mut *mut c_void,
    lengths: *mut usize,
    room: c_int,
    storage: *mut c_void,
    storage_size: usize,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives this much room in each array.
    unsafe {
        answer(values.cast(), room, status, || {
            let strings = first(&operation.list(name, AttrKind::String)?.s, room);
            fill(lengths, room, strings.iter().map(Vec::len));
            store::<u8>(strings, storage.cast(), storage_size)
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrInt(
    operation: &TF_Operation,
    name: Text,
    value: *mut i64,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives room for one.
    unsafe {
        answer(value, 1, status, || {
            operation.one(name, |value| if let Value::I(own) = value { Some([*own]) } else { None })
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrIntList(
    operation: &TF_Operation,
    name: Text,
    values: *mut i64,
    room: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives this much room.
    unsafe { answer(values, room, status, || Ok(operation.list(name, AttrKind::Int)?.i.clone())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrFloat(
    operation: &TF_Operation,
    name: Text,
    value: *mut f32,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives room for one.
    unsafe {
        answer(value, 1, status, || {
            operation.one(name, |value| if let Value::F(own) = value { Some([*own]) } else { None })
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrFloatList(
    operation: &TF_Operation,
    name: Text,
    values: *mut f32,
    room: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives this much room.
    unsafe { answer(values, room, status, || Ok(operation.list(name, AttrKind::Float)?.f.clone())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrBool(
    operation: &TF_Operation,
    name: Text,
    value: *mut c_uchar,
    status: Option<&mut TF_Status>,
) {
    let find = || operation.one(name, |value| if let Value::B(own) = value { Some([(*own).into()]) } else { None });
    // SAFETY: the caller gives room for one.
    unsafe { answer(value, 1, status, find) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrBoolList(
    operation: &TF_Operation,
    name: Text,
    values: *mut c_uchar,
    room: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives this much room.
    unsafe {
        answer(values, room, status, || Ok(operation.list(name, AttrKind::Bool)?.b.iter().map(|&own| own.into())))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrType(
    operation: &TF_Operation,
    name: Text,
    value: *mut TF_DataType,
    status: Option<&mut TF_Status>,
) {
    let find = || operation.one(name, |value| if let Value::Type(own) = value { Some([*own]) } else { None });
    // SAFETY: the caller gives room for one.
    unsafe { answer(value, 1, status, find) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTypeList(
    operation: &TF_Operation,
    name: Text,
    values: *mut TF_DataType,
    room: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives this much room.
    unsafe { answer(values, room, status, || Ok(operation.list(name, AttrKind::Type)?.r#type.clone())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrShape(
    operation: &TF_Operation,
    name: Text,
    dims: *mut i64,
    room: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives this much room.
    unsafe { answer(dims, room, status, || Ok(operation.shape(name)?.dim.iter().map(|dim| dim.size))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrShapeList(
    operation: &TF_Operation,
    name: Text,
    dims: *mut *mut i64,
    num_dims: *mut c_int,
    room: c_int,
    storage: *mut i64,
    storage_size: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives this much room in each array.
    unsafe {
        answer(dims, room, status, || {
            let shapes = first(&operation.list(name, AttrKind::Shape)?.shape, room);
            let shapes = shapes.iter().map(TensorShapeProto::to_partial).collect::<Result<Vec<_>>>()?;
            fill(num_dims, room, shapes.iter().map(rank_of));
            let sizes = Vec::from_iter(shapes.iter().map(|shape| Vec::from_iter(sizes_of(shape))));
            store(&sizes, storage, storage_size.max(0) as usize)
        });
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationGetAttrTensorShapeProto(
    operation: &TF_Operation,
    name: Text,
    buffer: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) {
    report(status, || write(buffer, operation.shape(name)?));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTensorShapeProtoList(
    operation: &TF_Operation,
    name: Text,
    buffers: *mut *mut TF_Buffer,
    room: c_int,
    status: Option<&mut TF_Status>,
) {
    let buffer = |shape: &TensorShapeProto| Box::into_raw(TF_Buffer::of(shape.encode_to_vec()).into());
    // SAFETY: the caller gives this much room.
    unsafe { answer(buffers, room, status, || Ok(operation.list(name, AttrKind::Shape)?.shape.iter().map(buffer))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTensor(
    operation: &TF_Operation,
    name: Text,
    value: *mut *mut TF_Tensor,
    status: Option<&mut TF_Status>,
) {
    let find =
        || operation.one(name, |value| if let Value::Tensor(own) = value { Some(from_ref(&**own)) } else { None });
    // SAFETY: the caller gives room for one.
    unsafe { answer(value, 1, status, || tensors(find()?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrTensorList(
    operation: &TF_Operation,
    name: Text,
    values: *mut *mut TF_Tensor,
    room: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives this much room.
    unsafe { answer(values, room, status, || tensors(&operation.list(name, AttrKind::Tensor)?.tensor)) }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationGetAttrValueProto(
    operation: &TF_Operation,
    name: Text,
    buffer: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) {
    report(status, || write(buffer, &AttrValue { value: Some(operation.value(name)?.clone()) }));
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationGetNumAttrs(operation: &TF_Operation) -> c_int {
    operation.node.attr.len() as c_int
}

/// The attributes are in the order of their names.
#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationGetAttrNameLength(operation: &TF_Operation, index: c_int) -> c_int {
    operation.node.attr.keys().nth(index as usize).map_or(-1, |name| name.len() as c_int)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetAttrName(
    operation: &TF_Operation,
    index: c_int,
    name: *mut c_char,
    status: Option<&mut TF_Status>,
) {
    let found = operation
        .node
        .attr
        .keys()
        .nth(index as usize)
        .ok_or_else(|| error!(OutOfRange, "there is no attribute {index}"));
    // SAFETY: the caller gives room for the name, whose length it has asked for.
    unsafe { answer(name.cast(), usize::MAX, status, || Ok(found?.bytes())) }
}
