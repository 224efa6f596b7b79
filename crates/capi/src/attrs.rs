//! Attribute values from C's arrays, for graphs and eager ops alike.

use std::ffi::{c_int, c_uchar, c_void};

use ringstep::proto::attr_value::{ListValue, Value};
use ringstep::proto::tensor_shape_proto::Dim;
use ringstep::proto::{NameAttrList, TensorShapeProto};
use ringstep_ops::AttrKind;

use crate::boundary::{bytes, items};

pub type TF_AttrType = c_int;

pub const PLACEHOLDER: TF_AttrType = 7;

pub fn number_of(kind: AttrKind) -> TF_AttrType {
    match kind {
        AttrKind::String => 0,
        AttrKind::Int => 1,
        AttrKind::Float => 2,
        AttrKind::Bool => 3,
        AttrKind::Type => 4,
        AttrKind::Shape => 5,
        AttrKind::Tensor => 6,
        AttrKind::Func => 8,
    }
}

/// The kind of a value or of its items, and their number if it is a list. An empty list and a placeholder have no kind.
pub fn describe(value: &Value) -> (Option<AttrKind>, Option<usize>) {
    use AttrKind::*;
    let kind = match value {
        Value::S(_) => String,
        Value::I(_) => Int,
        Value::F(_) => Float,
        Value::B(_) => Bool,
        Value::Type(_) => Type,
        Value::Shape(_) => Shape,
        Value::Tensor(_) => Tensor,
        Value::Func(_) => Func,
        Value::Placeholder(_) => return (None, None),
        Value::List(list) => {
            let ListValue { s, i, f, b, r#type, shape, tensor, func } = &**list;
            let counts = [s.len(), i.len(), f.len(), b.len(), r#type.len(), shape.len(), tensor.len(), func.len()];
            let found =
                [String, Int, Float, Bool, Type, Shape, Tensor, Func].into_iter().zip(counts).find(|held| held.1 > 0);
            return (found.map(|held| held.0), Some(found.map_or(0, |held| held.1)));
        }
    };
    (Some(kind), None)
}

pub fn list(fill: impl FnOnce(&mut ListValue)) -> Value {
    let mut list = ListValue::default();
    fill(&mut list);
    Value::List(list.into())
}

pub fn booleans(values: &[c_uchar]) -> Value {
    list(|list| list.b.extend(values.iter().map(|&value| value != 0)))
}

pub fn function_named(name: &[u8]) -> Value {
    Value::Func(NameAttrList { name: String::from_utf8_lossy(name).into(), ..NameAttrList::default() })
}

/// # Safety
///
/// Both arrays must have `count` items, and each string its length.
pub unsafe fn strings<'a>(starts: *const *const c_void, lengths: *const usize, count: c_int) -> Vec<&'a [u8]> {
    // SAFETY: as the caller promises.
    unsafe {
        items(starts, count).iter().zip(items(lengths, count)).map(|(&start, &length)| bytes(start, length)).collect()
    }
}

/// # Safety
///
/// As for [`strings`].
pub unsafe fn string_list(starts: *const *const c_void, lengths: *const usize, count: c_int) -> Value {
    // SAFETY: as the caller promises.
    list(|list| list.s.extend(unsafe { strings(starts, lengths, count) }.into_iter().map(Vec::from)))
}

/// A negative rank is an unknown one.
///
/// # Safety
///
/// There must be `rank` sizes.
pub unsafe fn shape(sizes: *const i64, rank: c_int) -> TensorShapeProto {
    // SAFETY: as the caller promises.
    let dim = unsafe { items(sizes, rank) }.iter().map(|&size| Dim { size, name: String::new() }).collect();
    TensorShapeProto { dim, unknown_rank: rank < 0 }
}

/// # Safety
///
/// Both arrays must have `count` items, and each shape its rank.
pub unsafe fn shape_list(sizes: *const *const i64, ranks: *const c_int, count: c_int) -> Value {
    // SAFETY: as the caller promises.
    let shapes =
        unsafe { items(sizes, count).iter().zip(items(ranks, count)).map(|(&sizes, &rank)| shape(sizes, rank)) };
    list(|list| list.shape.extend(shapes))
}
