//! Custom devices that are written in C.

use std::any::Any;
use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

use ringstep::proto::carried_dtype;
use ringstep::{Context, CustomDevice, CustomTensor, Device, Op, Outputs, PartialShape, Result, TensorHandle};
use ringstep_tensor::{bail, ensure, error};

use super::context::TFE_Context;
use super::handle::TFE_TensorHandle;
use super::op::TFE_Op;
use crate::boundary::{Text, c_string, given};
use crate::buffer::{TF_Buffer, TF_DeleteBuffer};
use crate::status::{TF_Status, report};
use crate::tensor::TF_DataType;

const VERSION: c_int = 4;

#[repr(C)]
pub struct TFE_CustomDevice {
    version: c_int,
    copy_tensor_to_device:
        Option<extern "C" fn(&TFE_Context, &TFE_TensorHandle, &mut TF_Status, *mut c_void) -> *mut TFE_TensorHandle>,
    copy_tensor_from_device: Option<
        extern "C" fn(
            &TFE_Context,
            &TFE_TensorHandle,
            *const c_char,
            &mut TF_Status,
            *mut c_void,
        ) -> *mut TFE_TensorHandle,
    >,
    execute: Option<extern "C" fn(&TFE_Op, &mut c_int, *mut *mut TFE_TensorHandle, &mut TF_Status, *mut c_void)>,
    delete_device: Option<extern "C" fn(*mut c_void)>,
    pack: *const c_void,
    shall_pin_to_this_device: Option<extern "C" fn(&TFE_Op, &mut TF_Status) -> bool>,
}

#[repr(C)]
pub struct TFE_CustomDeviceTensorHandle {
    version: c_int,
    num_dims: Option<extern "C" fn(*mut c_void, &mut TF_Status) -> c_int>,
    dim: Option<extern "C" fn(*mut c_void, c_int, &mut TF_Status) -> i64>,
    deallocator: Option<extern "C" fn(*mut c_void)>,
    summarize: Option<extern "C" fn(*mut c_void, &mut TF_Status) -> Option<Box<TF_Buffer>>>,
}

/// C's functions, and the pointer that they take.
struct Foreign<Functions> {
    functions: Functions,
    data: *mut c_void,
    free: Option<extern "C" fn(*mut c_void)>,
}

// SAFETY: TensorFlow too calls a custom device on whichever thread runs an op or drops a handle.
unsafe impl<Functions> Send for Foreign<Functions> {}
// SAFETY: as above.
unsafe impl<Functions> Sync for Foreign<Functions> {}

impl<Functions> Drop for Foreign<Functions> {
    fn drop(&mut self) {
        self.free.into_iter().for_each(|free| free(self.data));
    }
}

type ForeignDevice = Foreign<(TFE_CustomDevice, &'static TFE_Context)>;
type ForeignTensor = Foreign<TFE_CustomDeviceTensorHandle>;

fn provided<F>(function: Option<F>, name: &str) -> Result<F> {
    function.ok_or_else(|| error!(Unimplemented, "the custom device has no function {name}"))
}

impl ForeignDevice {
    /// Takes over a handle that the device has returned.
    fn adopt(&self, handle: *mut TFE_TensorHandle) -> Result<TensorHandle> {
        // SAFETY: a device's results are new references.
        let handle = unsafe { TFE_TensorHandle::from_pointer(handle) }?;
        Ok(handle.in_context(&self.functions.1.runtime()).into_owned())
    }
}

impl CustomDevice for ForeignDevice {
    fn execute(&self, device: &Device, op: &Op) -> Result<Outputs> {
        let (functions, context) = &self.functions;
        let (execute, op) = (provided(functions.execute, "execute")?, TFE_Op::showing(context, op, device.name())?);
        let mut outputs = vec![null_mut(); op.output_count()?];
        let mut count = outputs.len() as c_int;
        TF_Status::of_callback(|status| execute(&op, &mut count, outputs.as_mut_ptr(), status, self.data))?;
        Vec::from_iter(outputs.into_iter().take(count as usize).map(|output| self.adopt(output))).into_iter().collect()
    }

    fn copy_on(&self, _: &Device, _: &Context, tensor: &TensorHandle) -> Result<TensorHandle> {
        let ((functions, context), tensor) = (&self.functions, TFE_TensorHandle::of(tensor.clone()));
        let copy = provided(functions.copy_tensor_to_device, "copy_tensor_to_device")?;
        self.adopt(TF_Status::of_callback(|status| copy(context, &tensor, status, self.data))?)
    }

    fn copy_off(&self, device: &Device, tensor: &TensorHandle) -> Result<TensorHandle> {
        let ((functions, context), tensor) = (&self.functions, TFE_TensorHandle::of(tensor.clone()));
        let copy = provided(functions.copy_tensor_from_device, "copy_tensor_from_device")?;
        let host = c_string(context.runtime().cpus()[0].name());
        let copied =
            self.adopt(TF_Status::of_callback(|status| copy(context, &tensor, host.as_ptr(), status, self.data))?)?;
        if copied.device() == device {
            bail!(Internal, "{device} was asked to copy a tensor off, and left it there");
        }
        Ok(copied)
    }
}

impl CustomTensor for ForeignTensor {
    fn shape(&self) -> Result<PartialShape> {
        let (num_dims, dim) = (provided(self.functions.num_dims, "num_dims")?, provided(self.functions.dim, "dim")?);
        let rank = TF_Status::of_callback(|status| num_dims(self.data, status))?;
        let size = |axis| TF_Status::of_callback(|status| usize::try_from(dim(self.data, axis, status)).ok());
        Ok(PartialShape((rank >= 0).then(|| (0..rank).map(size).collect()).transpose()?))
    }

    fn summary(&self) -> Result<String> {
        let Some(summarize) = self.functions.summarize else { return Ok(format!("<shape {}>", self.shape()?)) };
        let buffer = TF_Status::of_callback(|status| summarize(self.data, status))?;
        let text = String::from_utf8_lossy(buffer.as_deref().map_or(&[], TF_Buffer::bytes)).into();
        TF_DeleteBuffer(buffer);
        Ok(text)
    }
}

/// What C gave as the data of a tensor on one of its devices.
pub(super) fn data_of(tensor: &TensorHandle) -> Option<*mut c_void> {
    tensor.downcast::<ForeignTensor>().map(|tensor| tensor.data)
}

/// The custom device of an op's inputs, if that claims the op.
pub(super) fn pinning_device<'a>(op: &TFE_Op, inputs: &[&'a TensorHandle]) -> Result<Option<&'a Device>> {
    let question = |input: &&'a TensorHandle| {
        let foreign = (input.device().custom()? as &dyn Any).downcast_ref::<ForeignDevice>()?;
        Some((input.device(), foreign.functions.0.shall_pin_to_this_device?))
    };
    let Some((device, claims)) = inputs.iter().find_map(question) else { return Ok(None) };
    Ok(TF_Status::of_callback(|status| claims(op, status))?.then_some(device))
}

/// `delete_device` is called once the context and the last tensor on the device are gone, or at once after an error.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_RegisterCustomDevice(
    context: Option<&'static TFE_Context>,
    device: TFE_CustomDevice,
    name: Text,
    device_info: *mut c_void,
    status: Option<&mut TF_Status>,
) {
    report(status, || {
        ensure!(device.version == VERSION, "a custom device must have the version {VERSION}, not {}", device.version);
        let context = given(context, "context")?;
        let device = Foreign { free: device.delete_device, functions: (device, context), data: device_info };
        context.runtime().register_device(&name.read(), device).map(|device| context.custom_devices.lock().push(device))
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_NewCustomDeviceTensorHandle(
    context: &TFE_Context,
    device: Text,
    dtype: TF_DataType,
    data: *mut c_void,
    methods: TFE_CustomDeviceTensorHandle,
    status: Option<&mut TF_Status>,
) -> *mut TFE_TensorHandle {
    report(status, || {
        ensure!(methods.version == VERSION, "the methods must have the version {VERSION}, not {}", methods.version);
        let content = Foreign { free: methods.deallocator, functions: methods, data };
        let found = context.runtime().device(&device.read()).ok().filter(|found| found.custom().is_some());
        let device = found.ok_or_else(|| error!(InvalidArgument, "there is no custom device {}", device.read()))?;
        let handle = TFE_TensorHandle::of(TensorHandle::custom(&device, carried_dtype(dtype)?, content));
        Ok(handle.into_pointer())
    })
}
