//! Tensor handles. They are counted, so that an op keeps its inputs after the caller has deleted them.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::{Arc, OnceLock};

use ringstep::{Context, DType, DeviceName, PartialShape, Result, Tensor, TensorHandle};
use ringstep_tensor::{ensure, error};

use super::context::TFE_Context;
use super::custom::data_of;
use crate::boundary::{Text, c_string, given, items, nth, rank_of, sizes_of};
use crate::status::{TF_Status, report, report_or};
use crate::tensor::{TF_DataType, TF_Deallocator, TF_Tensor, length_of};

const HOST: &CStr = c"/job:localhost/replica:0/task:0/device:CPU:0";

pub struct TFE_TensorHandle {
    content: Content,
    /// The name of its device, that of its backing device, and the first one's type.
    texts: [OnceLock<CString>; 3],
}

enum Content {
    /// It was made without a context, and is on the first device of whichever uses it.
    Free(Tensor),
    Placed(TensorHandle),
}

impl TFE_TensorHandle {
    fn new(content: Content) -> Arc<Self> {
        Self { content, texts: Default::default() }.into()
    }

    pub(super) fn of(handle: TensorHandle) -> Arc<Self> {
        Self::new(Content::Placed(handle))
    }

    /// Hands one reference over to C.
    pub(super) fn into_pointer(self: Arc<Self>) -> *mut Self {
        Arc::into_raw(self).cast_mut()
    }

    /// Takes one reference over from C.
    ///
    /// # Safety
    ///
    /// The pointer must be null or from [`into_pointer`](Self::into_pointer), and C must not use that reference again.
    pub(super) unsafe fn from_pointer(handle: *mut Self) -> Result<Arc<Self>> {
        // SAFETY: as the caller promises.
        given((!handle.is_null()).then(|| unsafe { Arc::from_raw(handle) }), "tensor handle")
    }

    /// One more reference.
    pub(super) fn shared(&self) -> Arc<Self> {
        // SAFETY: every handle is made inside an `Arc`, by `new`.
        unsafe {
            Arc::increment_strong_count(self);
            Arc::from_raw(self)
        }
    }

    pub(super) fn placed(&self) -> Option<&TensorHandle> {
        if let Content::Placed(handle) = &self.content { Some(handle) } else { None }
    }

    pub(super) fn in_context(&self, context: &Context) -> Cow<'_, TensorHandle> {
        match &self.content {
            Content::Free(tensor) => Cow::Owned(context.tensor(tensor.clone())),
            Content::Placed(handle) => Cow::Borrowed(handle),
        }
    }

    pub(super) fn dtype(&self) -> DType {
        match &self.content {
            Content::Free(tensor) => tensor.dtype(),
            Content::Placed(handle) => handle.dtype(),
        }
    }

    fn shape(&self) -> Result<PartialShape> {
        match &self.content {
            Content::Free(tensor) => Ok(tensor.shape().into()),
            Content::Placed(handle) => handle.shape(),
        }
    }

    fn value(&self) -> Result<Tensor> {
        match &self.content {
            Content::Free(tensor) => Ok(tensor.clone()),
            Content::Placed(handle) => handle.value(),
        }
    }

    fn device(&self) -> Cow<'_, DeviceName> {
        self.placed().map_or_else(
            || Cow::Owned(DeviceName::on_localhost("CPU", 0)),
            |own| Cow::Borrowed(own.device().parsed_name()),
        )
    }

    fn text(&self, index: usize, text: &str) -> *const c_char {
        self.texts[index].get_or_init(|| c_string(text)).as_ptr()
    }

    /// The value, which must be in this process's memory and so stays where it is.
    fn local_value(&self) -> Result<Tensor> {
        let is_local = self.placed().is_none_or(|own| !own.device().is_remote() && own.device().custom().is_none());
        ensure!(is_local && self.dtype().is_plain(), "the tensor has no plain memory in this process");
        self.value()
    }
}

fn handle(handle: Option<&TFE_TensorHandle>) -> Result<&TFE_TensorHandle> {
    given(handle, "tensor handle")
}

/// A tensor of more than 2 KiB shares its memory with the handle, and a smaller one is copied.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_NewTensorHandle(
    tensor: Option<&TF_Tensor>,
    status: Option<&mut TF_Status>,
) -> *mut TFE_TensorHandle {
    report(status, || Ok(TFE_TensorHandle::new(Content::Free(given(tensor, "tensor")?.shared()?)).into_pointer()))
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_NewTensorHandleFromTensor(
    context: &TFE_Context,
    tensor: Option<&TF_Tensor>,
    status: Option<&mut TF_Status>,
) -> *mut TFE_TensorHandle {
    report(status, || {
        Ok(TFE_TensorHandle::of(context.runtime().tensor(given(tensor, "tensor")?.shared()?)).into_pointer())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_NewTensorHandleFromDeviceMemory(
    context: &TFE_Context,
    device: Text,
    dtype: TF_DataType,
    dims: *const i64,
    num_dims: c_int,
    data: *mut c_void,
    length: usize,
    deallocator: TF_Deallocator,
    argument: *mut c_void,
    status: Option<&mut TF_Status>,
) -> *mut TFE_TensorHandle {
    report(status, || {
        // SAFETY: the caller gives this many sizes.
        let tensor =
            TF_Tensor::of_caller(dtype, unsafe { items(dims, num_dims) }, (data, length), deallocator, argument)?;
        let runtime = context.runtime();
        let placed = runtime.copy(&runtime.tensor(tensor.shared()?), &runtime.device(&device.read())?)?;
        Ok(TFE_TensorHandle::of(placed).into_pointer())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_AllocateHostTensor(
    _context: *mut TFE_Context,
    dtype: TF_DataType,
    dims: *const i64,
    num_dims: c_int,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_Tensor>> {
    // SAFETY: the caller gives this many sizes.
    let sizes = unsafe { items(dims, num_dims) };
    report(status, || TF_Tensor::allocate(dtype, sizes, length_of(dtype, sizes)?).map(Some))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_DeleteTensorHandle(tensor: *mut TFE_TensorHandle) {
    // SAFETY: the caller gives its reference up.
    drop(unsafe { TFE_TensorHandle::from_pointer(tensor) });
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_TensorHandleCopySharingTensor(
    tensor: Option<&TFE_TensorHandle>,
    status: Option<&mut TF_Status>,
) -> *mut TFE_TensorHandle {
    report(status, || Ok(handle(tensor)?.shared().into_pointer()))
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_TensorHandleCopyToDevice(
    tensor: Option<&TFE_TensorHandle>,
    context: Option<&TFE_Context>,
    device: Text,
    status: Option<&mut TF_Status>,
) -> *mut TFE_TensorHandle {
    report(status, || {
        let runtime = given(context, "context")?.runtime();
        let copy = runtime.copy(&handle(tensor)?.in_context(&runtime), &runtime.device(&device.read())?)?;
        Ok(TFE_TensorHandle::of(copy).into_pointer())
    })
}

/// The result shares its memory with the handle, and must not be written to.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_TensorHandleResolve(
    tensor: Option<&TFE_TensorHandle>,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_Tensor>> {
    report(status, || handle(tensor).and_then(|own| Ok(Some(TF_Tensor::sharing(own.value()?, own.dtype() as _)))))
}

/// A quantized tensor has the type of its plain integers.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_TensorHandleDataType(tensor: Option<&TFE_TensorHandle>) -> TF_DataType {
    tensor.map_or(0, |tensor| tensor.dtype() as TF_DataType)
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_TensorHandleNumDims(tensor: Option<&TFE_TensorHandle>, status: Option<&mut TF_Status>) -> c_int {
    report_or(status, -1, || Ok(rank_of(&handle(tensor)?.shape()?)))
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_TensorHandleDim(
    tensor: Option<&TFE_TensorHandle>,
    axis: c_int,
    status: Option<&mut TF_Status>,
) -> i64 {
    report_or(status, -1, || nth(&Vec::from_iter(sizes_of(&handle(tensor)?.shape()?)), axis, "axis").copied())
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_TensorHandleNumElements(
    tensor: Option<&TFE_TensorHandle>,
    status: Option<&mut TF_Status>,
) -> i64 {
    report_or(status, -1, || {
        let shape = handle(tensor)?.shape()?;
        Ok(shape.known().ok_or_else(|| error!(InvalidArgument, "the shape {shape} is not fully known"))?.count() as i64)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_TensorHandleDeviceName(
    tensor: Option<&TFE_TensorHandle>,
    status: Option<&mut TF_Status>,
) -> *const c_char {
    report(status, || {
        handle(tensor).map(|own| own.placed().map_or(HOST.as_ptr(), |placed| own.text(0, placed.device().name())))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_TensorHandleBackingDeviceName(
    tensor: Option<&TFE_TensorHandle>,
    status: Option<&mut TF_Status>,
) -> *const c_char {
    report(status, || {
        let own = handle(tensor)?;
        own.placed().map_or(Ok(HOST.as_ptr()), |placed| Ok(own.text(1, placed.backing_device()?.name())))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_TensorHandleDeviceType(
    tensor: Option<&TFE_TensorHandle>,
    status: Option<&mut TF_Status>,
) -> *const c_char {
    report(status, || handle(tensor).map(|own| own.text(2, own.device().kind.as_deref().unwrap_or_default())))
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_TensorHandleDeviceID(tensor: Option<&TFE_TensorHandle>, status: Option<&mut TF_Status>) -> c_int {
    report_or(status, -1, || Ok(handle(tensor)?.device().id.unwrap_or(0) as c_int))
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_TensorHandleGetStatus(tensor: Option<&TFE_TensorHandle>, status: Option<&mut TF_Status>) {
    report(status, || handle(tensor)?.placed().map_or(Ok(()), TensorHandle::wait));
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_TensorHandleDevicePointer(
    tensor: Option<&TFE_TensorHandle>,
    status: Option<&mut TF_Status>,
) -> *mut c_void {
    report(status, || match handle(tensor)?.placed().and_then(data_of) {
        Some(data) => Ok(data),
        None => Ok(handle(tensor)?.local_value()?.bytes().as_ptr().cast_mut().cast()),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_TensorHandleDeviceMemorySize(
    tensor: Option<&TFE_TensorHandle>,
    status: Option<&mut TF_Status>,
) -> usize {
    report(status, || Ok(handle(tensor)?.local_value()?.bytes().len()))
}
