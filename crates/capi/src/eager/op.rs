//! Describing an op, and running it.

use std::borrow::Cow;
use std::ffi::{CString, c_char, c_int, c_uchar};
use std::sync::Arc;

use ringstep::{Attr, Attrs, Cancellation, Context, DeviceName, Error, Op, Outputs, Result};
use ringstep_ops::{ArgDef, ArgType, OpDef, OpSignature, RUN_STATEFUL};
use ringstep_tensor::{bail, error};
use smallvec::SmallVec;

use super::cancellation::TFE_CancellationManager;
use super::context::TFE_Context;
use super::custom::pinning_device;
use super::handle::TFE_TensorHandle;
use crate::attrs::{TF_AttrType, number_of};
use crate::boundary::{Text, c_string, fill, given, items, nth};
use crate::registry;
use crate::status::{TF_Status, report, report_or};

pub struct TFE_Op {
    /// C keeps a context until its ops are deleted.
    context: &'static TFE_Context,
    name: CString,
    signature: Cow<'static, OpSignature>,
    device: CString,
    pub(super) attrs: TFE_OpAttrs,
    inputs: SmallVec<[Arc<TFE_TensorHandle>; 4]>,
    /// The argument that the next input is for, unless the tensors of a list have been added one by one.
    next_argument: Option<usize>,
    cancellation: Option<Cancellation>,
}

#[derive(Default)]
pub struct TFE_OpAttrs {
    pub(super) values: Attrs,
    /// What was wrong with a value that was set without a status.
    pub(super) error: Option<Error>,
}

fn signature(context: &TFE_Context, name: &str) -> Result<Cow<'static, OpSignature>> {
    if let Some(op) = OpDef::find(name) {
        return Ok(Cow::Borrowed(op.signature()));
    }
    let runtime = context.runtime();
    // A custom device may give a meaning to an op that does not run here.
    match runtime.library().find(name) {
        Some(_) => runtime.library().signature(name).map(Cow::Owned),
        None if name == DEVICE_ID => {
            Ok(Cow::Owned(OpSignature::parse("DeviceID() -> (id: int64)").unwrap_or_default()))
        }
        None => registry::signature(name).map(Cow::Borrowed),
    }
}

/// The parallel device's own op.
const DEVICE_ID: &str = "DeviceID";

impl TFE_Op {
    fn new(context: &'static TFE_Context, name: &str) -> Result<Self> {
        let (signature, (device, attrs, inputs)) = (signature(context, name)?, Default::default());
        Ok(Self {
            context,
            name: c_string(name),
            signature,
            device,
            attrs,
            inputs,
            next_argument: Some(0),
            cancellation: None,
        })
    }

    /// An op of the runtime's, as a custom device is to see it.
    pub(super) fn showing(context: &'static TFE_Context, op: &Op, device: &str) -> Result<Self> {
        let inputs = op.inputs().iter().map(|&input| TFE_TensorHandle::of(input.clone())).collect();
        let (device, cancellation) = (c_string(device), op.cancellation().cloned());
        let mut shown = Self { device, inputs, cancellation, next_argument: None, ..Self::new(context, op.name())? };
        shown.attrs.values = op.attrs().clone();
        shown.attrs.values = shown.inferred_attrs()?;
        Ok(shown)
    }

    pub(super) fn name(&self) -> &str {
        &self.signature.name
    }

    fn inferred_attrs(&self) -> Result<Attrs> {
        let mut attrs = self.attrs.values.clone();
        self.signature.infer(&mut attrs, &Vec::from_iter(self.inputs.iter().map(|input| input.dtype())))?;
        Ok(attrs)
    }

    /// How many tensors these arguments hold.
    fn length<'a>(&self, args: impl IntoIterator<Item = &'a ArgDef>) -> Result<usize> {
        let mut attrs = self.inferred_attrs().unwrap_or_else(|_| self.attrs.values.clone());
        // A list's length may be known before the rest is.
        _ = self.signature.complete(&mut attrs);
        let length = |arg: &ArgDef| match &arg.length {
            Some(name) => attrs.get::<usize>(name),
            None if arg.is_list() => Ok(arg.dtypes(&attrs)?.len()),
            None => Ok(1),
        };
        args.into_iter().map(length).sum()
    }

    pub(super) fn output_count(&self) -> Result<usize> {
        self.length(&self.signature.outputs)
    }

    fn length_of(&self, args: &[ArgDef], name: Text) -> Result<c_int> {
        let absent = || error!(InvalidArgument, "{} has no {}", self.name(), name.read());
        Ok(self.length([args.iter().find(|arg| arg.name == name.read()).ok_or_else(absent)?])? as c_int)
    }

    fn set_device(&mut self, name: &str) -> Result<()> {
        self.device =
            if name.is_empty() { CString::default() } else { c_string(&name.parse::<DeviceName>()?.to_string()) };
        Ok(())
    }

    /// Adds the tensors of one list, and says how many they are, which the inputs alone do not tell of several lists.
    fn add_list(&mut self, inputs: Vec<Arc<TFE_TensorHandle>>) {
        if let Some(arg) = self.next_argument.and_then(|index| self.signature.inputs.get(index)) {
            let told = match (&arg.length, &arg.ty) {
                (Some(name), _) => Some((name, Attr::Int(inputs.len() as i64))),
                (_, ArgType::List(name)) => {
                    Some((name, Vec::from_iter(inputs.iter().map(|input| input.dtype())).into()))
                }
                _ => None,
            };
            if let Some((name, value)) = told.filter(|(name, _)| self.attrs.values.find(name).is_none()) {
                self.attrs.values.set(name, value);
            }
        }
        self.next_argument = self.next_argument.map(|index| index + 1);
        self.inputs.extend(inputs);
    }

    fn run(&self, runtime: &Context) -> Result<Outputs> {
        self.attrs.error.clone().map_or(Ok(()), Err)?;
        let named = (!self.device.is_empty()).then(|| runtime.device(&self.device.to_string_lossy())).transpose()?;
        let inputs = SmallVec::<[_; 4]>::from_iter(self.inputs.iter().map(|input| input.in_context(runtime)));
        let mut op =
            runtime.op(self.name()).with_attrs(&self.attrs.values).input_list(inputs.iter().map(AsRef::as_ref));
        // As in TensorFlow, a function that is called directly runs all of its stateful nodes.
        if matches!(self.signature, Cow::Owned(_)) && self.name() != DEVICE_ID {
            op = op.attr(RUN_STATEFUL, true);
        }
        let device = pinning_device(self, op.inputs())?.or(named.as_ref());
        if let Some(device) = device {
            op = op.on(device);
        }
        if let Some(cancellation) = &self.cancellation {
            op = op.under(cancellation);
        }
        if OpDef::find(self.name()).is_none()
            && matches!(self.signature, Cow::Borrowed(_))
            && device.is_none_or(|own| own.custom().is_none())
        {
            bail!(Unimplemented, "the op {} is not supported", self.name());
        }
        op.run()
    }
}

fn attr_type(signature: &OpSignature, name: Text, is_list: &mut c_uchar) -> Result<TF_AttrType> {
    let absent = || error!(InvalidArgument, "{} has no attribute {}", signature.name, name.read());
    let declared = signature.attrs.iter().find(|attr| attr.name == name.read()).ok_or_else(absent)?;
    *is_list = declared.is_list.into();
    Ok(number_of(declared.kind))
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_NewOp(
    context: Option<&'static TFE_Context>,
    name: Text,
    status: Option<&mut TF_Status>,
) -> Option<Box<TFE_Op>> {
    report(status, || Ok(Some(TFE_Op::new(given(context, "context")?, &name.read())?.into())))
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_DeleteOp(op: Option<Box<TFE_Op>>) {
    drop(op);
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpReset(op: Option<&mut TFE_Op>, name: Text, device: Text, status: Option<&mut TF_Status>) {
    report(status, || {
        let op = given(op, "op")?;
        let mut fresh = TFE_Op::new(op.context, &name.read())?;
        fresh.set_device(&device.read()).map(|()| *op = fresh)
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpGetName(op: Option<&TFE_Op>, status: Option<&mut TF_Status>) -> *const c_char {
    report(status, || Ok(given(op, "op")?.name.as_ptr()))
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpGetContext(op: Option<&TFE_Op>, status: Option<&mut TF_Status>) -> *mut TFE_Context {
    report(status, || Ok(std::ptr::from_ref(given(op, "op")?.context).cast_mut()))
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpSetDevice(op: Option<&mut TFE_Op>, device: Text, status: Option<&mut TF_Status>) {
    report(status, || given(op, "op")?.set_device(&device.read()));
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpGetDevice(op: Option<&TFE_Op>, status: Option<&mut TF_Status>) -> *const c_char {
    report(status, || Ok(given(op, "op")?.device.as_ptr()))
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpSetCancellationManager(
    op: Option<&mut TFE_Op>,
    manager: Option<&TFE_CancellationManager>,
    status: Option<&mut TF_Status>,
) {
    report(status, || given(op, "op").map(|op| op.cancellation = manager.map(|manager| manager.cancellation.clone())));
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpAddInput(
    op: Option<&mut TFE_Op>,
    input: Option<&TFE_TensorHandle>,
    status: Option<&mut TF_Status>,
) {
    report(status, || {
        let op = given(op, "op")?;
        op.inputs.push(given(input, "tensor handle")?.shared());
        let is_single = |&index: &usize| op.signature.inputs.get(index).is_some_and(|arg| !arg.is_list());
        op.next_argument = op.next_argument.filter(is_single).map(|index| index + 1);
        Ok(())
    });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpAddInputList(
    op: Option<&mut TFE_Op>,
    inputs: *const *mut TFE_TensorHandle,
    count: c_int,
    status: Option<&mut TF_Status>,
) {
    report(status, || {
        // SAFETY: the caller gives this many handles.
        let inputs =
            unsafe { items(inputs, count).iter().map(|input| Ok(given(input.as_ref(), "tensor handle")?.shared())) };
        let inputs = inputs.collect::<Result<_>>()?;
        given(op, "op").map(|op| op.add_list(inputs))
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpGetFlatInputCount(op: Option<&TFE_Op>, status: Option<&mut TF_Status>) -> c_int {
    report(status, || Ok(given(op, "op")?.inputs.len() as c_int))
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpGetFlatInput(
    op: Option<&TFE_Op>,
    index: c_int,
    status: Option<&mut TF_Status>,
) -> *mut TFE_TensorHandle {
    report(status, || Ok(Arc::as_ptr(nth(&given(op, "op")?.inputs, index, "input")?).cast_mut()))
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpGetInputLength(op: Option<&TFE_Op>, name: Text, status: Option<&mut TF_Status>) -> c_int {
    report_or(status, -1, || given(op, "op").and_then(|op| op.length_of(&op.signature.inputs, name)))
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpGetOutputLength(op: Option<&TFE_Op>, name: Text, status: Option<&mut TF_Status>) -> c_int {
    report_or(status, -1, || given(op, "op").and_then(|op| op.length_of(&op.signature.outputs, name)))
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpGetAttrType(
    op: Option<&TFE_Op>,
    name: Text,
    is_list: &mut c_uchar,
    status: Option<&mut TF_Status>,
) -> TF_AttrType {
    report(status, || attr_type(&given(op, "op")?.signature, name, is_list))
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpNameGetAttrType(
    context: &TFE_Context,
    op: Text,
    name: Text,
    is_list: &mut c_uchar,
    status: Option<&mut TF_Status>,
) -> TF_AttrType {
    report(status, || attr_type(&*signature(context, &op.read())?, name, is_list))
}

/// As in TensorFlow, the op has no inputs afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_Execute(
    op: Option<&mut TFE_Op>,
    results: *mut *mut TFE_TensorHandle,
    count: &mut c_int,
    status: Option<&mut TF_Status>,
) {
    report(status, || {
        let op = given(op, "op")?;
        let outputs = op.run(&op.context.runtime())?;
        op.inputs.clear();
        op.next_argument = Some(0);
        let (name, found, room) = (op.name(), outputs.len() as c_int, if results.is_null() { 0 } else { *count });
        match outputs.first() {
            _ if found <= room => {}
            Some(first) if first.device().custom().is_some() => {
                bail!(Internal, "{name} has {found} results, not {room}")
            }
            _ => bail!(InvalidArgument, "{name} has {found} results, not {room}"),
        }
        // SAFETY: the caller gives this much room.
        *count = unsafe {
            fill(results, room, outputs.into_iter().map(|output| TFE_TensorHandle::of(output).into_pointer()))
        };
        Ok(())
    });
}
