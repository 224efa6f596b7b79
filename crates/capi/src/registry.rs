//! Which ops there are.

use std::ffi::c_int;
use std::sync::LazyLock;

use ringstep::Result;
use ringstep::proto::{self, Message, OpList};
use ringstep_ops::{OpDef, OpSignature};
use ringstep_tensor::error;
use rustc_hash::FxHashMap;

use crate::boundary::Text;
use crate::buffer::TF_Buffer;
use crate::status::{TF_Status, report};

/// TensorFlow's other ops, which a graph may hold as long as no step needs them.
static UNSUPPORTED: LazyLock<FxHashMap<String, OpSignature>> = LazyLock::new(|| {
    let declared = include_str!("unsupported_ops.txt").lines().filter_map(OpSignature::parse);
    declared.map(|signature| (signature.name.clone(), signature)).collect()
});

#[derive(Message)]
struct KernelList {
    #[prost(message, repeated, tag = "1")]
    kernel: Vec<KernelDef>,
}

#[derive(Clone, Message)]
struct KernelDef {
    #[prost(string, tag = "1")]
    op: String,
    #[prost(string, tag = "2")]
    device_type: String,
}

/// The signature of any of TensorFlow's ops, be it supported or not.
pub fn signature(op: &str) -> Result<&'static OpSignature> {
    let found = OpDef::find(op).map(OpDef::signature).or_else(|| UNSUPPORTED.get(op));
    found.ok_or_else(|| error!(NotFound, "there is no op or function named {op}"))
}

/// Whatever is not known to be free of state counts as having some.
pub fn is_stateful(op: &str) -> bool {
    OpDef::find(op).is_none_or(OpDef::is_stateful)
}

pub fn to_proto(signature: &OpSignature) -> proto::OpDef {
    proto::OpDef { is_stateful: is_stateful(&signature.name), ..signature.to_proto() }
}

fn kernels(ops: impl IntoIterator<Item = &'static OpDef>) -> Result<Option<Box<TF_Buffer>>> {
    let kernel = ops.into_iter().map(|op| KernelDef { op: op.name().into(), device_type: "CPU".into() }).collect();
    Ok(Some(TF_Buffer::of(KernelList { kernel }.encode_to_vec()).into()))
}

/// It lists the ops that run, without documentation or constraints on their attributes.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GetAllOpList() -> Box<TF_Buffer> {
    let op = OpDef::all().into_iter().map(|op| to_proto(op.signature())).collect();
    TF_Buffer::of(OpList { op }.encode_to_vec()).into()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_GetAllRegisteredKernels(status: Option<&mut TF_Status>) -> Option<Box<TF_Buffer>> {
    report(status, || kernels(OpDef::all()))
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_GetRegisteredKernelsForOp(op: Text, status: Option<&mut TF_Status>) -> Option<Box<TF_Buffer>> {
    report(status, || kernels(OpDef::find(&op.read())))
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_OpIsStateful(op: Text, status: Option<&mut TF_Status>) -> c_int {
    report(status, || Ok(is_stateful(&signature(&op.read())?.name).into()))
}
