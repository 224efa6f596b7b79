//! Setting an eager op's attributes.

use std::ffi::{c_char, c_int, c_uchar, c_void};

use ringstep::proto::attr_value::Value;
use ringstep::proto::{AttrValue, NameAttrList};
use ringstep::{Attr, Attrs, FunctionRef, Result};
use ringstep_tensor::Context;

use super::op::{TFE_Op, TFE_OpAttrs};
use crate::attrs::{self, list};
use crate::boundary::{Text, bytes, decode, given, items};
use crate::buffer::{TF_Buffer, write};
use crate::status::{TF_Status, report};
use crate::tensor::{TF_DataType, TF_Tensor};

impl TFE_Op {
    fn set_checked(&mut self, name: Text, value: Option<Value>) -> Result<()> {
        let (name, attr) = (name.read(), Attr::from_proto(&AttrValue { value }, &Attrs::default()));
        attr.context(|| format!("attribute {name}")).map(|attr| self.attrs.values.set(&name, attr))
    }

    /// A value that is not supported fails the op when it runs.
    fn set(&mut self, name: Text, value: Value) {
        let outcome = self.set_checked(name, Some(value));
        self.attrs.error = self.attrs.error.take().or(outcome.err());
    }

    fn as_function(&self) -> Attr {
        FunctionRef { name: self.name().into(), attrs: self.attrs.values.clone() }.into()
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrString(op: &mut TFE_Op, name: Text, value: *const c_void, length: usize) {
    // SAFETY: the caller gives this many bytes.
    op.set(name, Value::S(unsafe { bytes(value, length) }.into()));
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpSetAttrInt(op: &mut TFE_Op, name: Text, value: i64) {
    op.set(name, Value::I(value));
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpSetAttrFloat(op: &mut TFE_Op, name: Text, value: f32) {
    op.set(name, Value::F(value));
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpSetAttrBool(op: &mut TFE_Op, name: Text, value: c_uchar) {
    op.set(name, Value::B(value != 0));
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpSetAttrType(op: &mut TFE_Op, name: Text, value: TF_DataType) {
    op.set(name, Value::Type(value));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrShape(
    op: &mut TFE_Op,
    name: Text,
    dims: *const i64,
    num_dims: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives this many sizes.
    report(status, || op.set_checked(name, Some(Value::Shape(unsafe { attrs::shape(dims, num_dims) }))));
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpSetAttrTensor(
    op: &mut TFE_Op,
    name: Text,
    value: Option<&TF_Tensor>,
    status: Option<&mut TF_Status>,
) {
    report(status, || op.set_checked(name, Some(Value::Tensor(given(value, "tensor")?.to_proto()?.into()))));
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpSetAttrFunction(op: &mut TFE_Op, name: Text, function: &TFE_Op) {
    op.attrs.values.set(&name.read(), function.as_function());
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrFunctionName(
    op: &mut TFE_Op,
    name: Text,
    function: *const c_char,
    length: usize,
) {
    // SAFETY: the caller gives this many bytes.
    op.set(name, attrs::function_named(unsafe { bytes(function.cast(), length) }));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrStringList(
    op: &mut TFE_Op,
    name: Text,
    values: *const *const c_void,
    lengths: *const usize,
    count: c_int,
) {
    // SAFETY: the caller gives this many strings, of these lengths.
    op.set(name, unsafe { attrs::string_list(values, lengths, count) });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrIntList(op: &mut TFE_Op, name: Text, values: *const i64, count: c_int) {
    // SAFETY: the caller gives this many.
    op.set(name, list(|list| list.i.extend(unsafe { items(values, count) })));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrFloatList(op: &mut TFE_Op, name: Text, values: *const f32, count: c_int) {
    // SAFETY: the caller gives this many.
    op.set(name, list(|list| list.f.extend(unsafe { items(values, count) })));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrBoolList(op: &mut TFE_Op, name: Text, values: *const c_uchar, count: c_int) {
    // SAFETY: the caller gives this many.
    op.set(name, attrs::booleans(unsafe { items(values, count) }));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrTypeList(op: &mut TFE_Op, name: Text, values: *const TF_DataType, count: c_int) {
    // SAFETY: the caller gives this many.
    op.set(name, list(|list| list.r#type.extend(unsafe { items(values, count) })));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrShapeList(
    op: &mut TFE_Op,
    name: Text,
    dims: *mut *const i64,
    num_dims: *const c_int,
    count: c_int,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives this many shapes, of these ranks.
    report(status, || op.set_checked(name, Some(unsafe { attrs::shape_list(dims, num_dims, count) })));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrFunctionList(
    op: &mut TFE_Op,
    name: Text,
    functions: *mut *const TFE_Op,
    count: c_int,
) {
    // SAFETY: the caller gives this many ops.
    let functions = unsafe { items(functions, count).iter().filter_map(|function| function.as_ref()) };
    op.attrs.values.set(&name.read(), Attr::List(functions.map(TFE_Op::as_function).collect()));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetAttrValueProto(
    op: *const TFE_Op,
    name: Text,
    proto: *const c_void,
    length: usize,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives this many bytes. TensorFlow declares the op constant, and changes it.
    let (op, proto) = unsafe { (op.cast_mut().as_mut(), bytes(proto, length)) };
    report(status, || given(op, "op")?.set_checked(name, decode::<AttrValue>(proto, "AttrValue")?.value));
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpGetAttrs(op: &TFE_Op) -> &TFE_OpAttrs {
    &op.attrs
}

/// The op keeps the values that it has.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpAddAttrs(op: &mut TFE_Op, attrs: &TFE_OpAttrs) {
    for (name, value) in attrs.values.iter() {
        if op.attrs.values.find(name).is_none() {
            op.attrs.values.set(name, value.clone());
        }
    }
    op.attrs.error = op.attrs.error.take().or(attrs.error.clone());
}

/// The message's name is empty.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpAttrsSerialize(
    attrs: &TFE_OpAttrs,
    buffer: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) {
    report(status, || write(buffer, &NameAttrList { name: String::new(), attr: attrs.values.to_proto() }));
}
