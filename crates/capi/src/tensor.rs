//! Tensors whose memory C can reach.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use ringstep::proto::{TensorProto, carried_dtype};
use ringstep::{DType, Result, Shape, Tensor};
use ringstep_tensor::{AlignedBytes, Loans, ensure};
use smallvec::SmallVec;

use crate::boundary::{bytes, given, items};
use crate::buffer::{self, TF_Buffer};
use crate::status::{TF_Status, report};
use crate::strings::TF_TString;

pub type TF_DataType = c_int;
pub type TF_Deallocator = Option<unsafe extern "C" fn(data: *mut c_void, length: usize, argument: *mut c_void)>;

const ALIGNMENT: usize = 64;

#[derive(Clone)]
pub struct TF_Tensor {
    dtype: TF_DataType,
    sizes: SmallVec<[i64; 5]>,
    memory: Arc<Memory>,
}

struct Memory {
    data: *mut c_void,
    length: usize,
    owner: Owner,
}

#[allow(dead_code, reason = "most are only kept to be dropped")]
enum Owner {
    Caller(TF_Deallocator, *mut c_void),
    /// As in TensorFlow, any strings in it are the caller's to free.
    Allocated(AlignedBytes),
    Strings(Vec<TF_TString>),
    Value(Tensor),
}

// SAFETY: TensorFlow too reads a tensor's memory, and calls its deallocator, on any thread.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Owner::Caller(Some(free), argument) = self.owner {
            // SAFETY: it came with this memory, which nothing refers to any more.
            unsafe { free(self.data, self.length, argument) };
        }
    }
}

/// The first bytes of some memory.
struct View(Arc<Memory>, usize);

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `TF_Tensor::new` has checked that the memory is this long.
        unsafe { bytes(self.0.data, self.1) }
    }
}

fn element_size(dtype: DType) -> usize {
    if dtype == DType::String { size_of::<TF_TString>() } else { dtype.size() }
}

/// How many bytes a tensor of this type and shape takes.
pub fn length_of(dtype: TF_DataType, sizes: &[i64]) -> Result<usize> {
    Ok(Shape::from_sizes(sizes)?.count() * element_size(carried_dtype(dtype)?))
}

impl TF_Tensor {
    fn new(dtype: TF_DataType, sizes: &[i64], memory: Arc<Memory>) -> Result<Box<Self>> {
        let (needed, length) = (length_of(dtype, sizes)?, if memory.data.is_null() { 0 } else { memory.length });
        ensure!(needed <= length, "the shape {sizes:?} needs {needed} bytes, not {length}");
        Ok(Self { dtype, sizes: sizes.into(), memory }.into())
    }

    /// A tensor over memory that `deallocator` frees, at once if this fails.
    pub fn of_caller(
        dtype: TF_DataType,
        sizes: &[i64],
        (data, length): (*mut c_void, usize),
        deallocator: TF_Deallocator,
        argument: *mut c_void,
    ) -> Result<Box<Self>> {
        Self::new(dtype, sizes, Memory { data, length, owner: Owner::Caller(deallocator, argument) }.into())
    }

    pub fn allocate(dtype: TF_DataType, sizes: &[i64], length: usize) -> Result<Box<Self>> {
        let mut bytes = AlignedBytes::zeroed(length)?;
        let data = bytes.as_mut_ptr().cast();
        Self::new(dtype, sizes, Memory { data, length, owner: Owner::Allocated(bytes) }.into())
    }

    /// A tensor over the value's own memory. `dtype` may be a quantized form of the value's.
    pub fn sharing(value: Tensor, dtype: TF_DataType) -> Box<Self> {
        let sizes = value.shape().iter().map(|&size| size as i64).collect();
        let memory = if value.dtype() == DType::String {
            let mut strings =
                Vec::from_iter(value.strings().unwrap_or_default().iter().map(|text| TF_TString::new(text)));
            Memory { data: strings.as_mut_ptr().cast(), length: size_of_val(&*strings), owner: Owner::Strings(strings) }
        } else {
            let bytes = value.bytes();
            Memory { data: bytes.as_ptr().cast_mut().cast(), length: bytes.len(), owner: Owner::Value(value) }
        };
        Self { dtype, sizes, memory: memory.into() }.into()
    }

    /// A tensor that the caller may write to without changing a variable or a constant.
    pub fn owning(mut value: Tensor, dtype: TF_DataType) -> Result<Box<Self>> {
        if value.dtype().is_plain() {
            value.bytes_mut()?;
        }
        Ok(Self::sharing(value, dtype))
    }

    pub fn of_proto(stored: &TensorProto) -> Result<Box<Self>> {
        Self::owning(stored.to_tensor()?, stored.dtype)
    }

    pub fn to_proto(&self) -> Result<TensorProto> {
        Ok(TensorProto { dtype: self.dtype, ..TensorProto::from_tensor(&self.shared()?) })
    }

    /// The value, which sees later writes to the memory if it is large, as TensorFlow's handles do.
    pub fn shared(&self) -> Result<Tensor> {
        self.value(|dtype, shape, view| match view.1 {
            ..=Loans::ALWAYS_COPIED_BYTES => Tensor::from_bytes(dtype, shape, view.as_ref()),
            _ => Tensor::from_owner(dtype, shape, view),
        })
    }

    /// The value, for one call.
    pub fn lent(&self, loans: &mut Loans) -> Result<Tensor> {
        // SAFETY: the memory lives as long as its last reference, and a caller leaves it alone during a call.
        self.value(|dtype, shape, view| unsafe { loans.lend(dtype, shape, view.as_ref(), self.memory.clone()) })
    }

    fn value(&self, plain: impl FnOnce(DType, Shape, View) -> Result<Tensor>) -> Result<Tensor> {
        let (dtype, shape) = (carried_dtype(self.dtype)?, Shape::from_sizes(&self.sizes)?);
        match (dtype, &self.memory.owner) {
            (DType::Resource | DType::Variant, Owner::Value(value)) => Ok(value.clone()),
            (DType::String, _) => {
                let start = self.memory.data.cast::<TF_TString>();
                ensure!(start.is_aligned(), "the memory of a string tensor must be aligned to 8 bytes");
                // SAFETY: `new` has checked that there is room for this many, and the caller has written them.
                let strings = unsafe { items(start, shape.count()) };
                Tensor::from_strings(shape, strings.iter().map(|text| text.bytes().into()).collect())
            }
            _ => {
                let length = shape.count() * dtype.size();
                plain(dtype, shape, View(self.memory.clone(), length))
            }
        }
    }
}

/// It is 0 for strings, resources, variants and the types that are not supported.
#[unsafe(no_mangle)]
pub extern "C" fn TF_DataTypeSize(dtype: TF_DataType) -> usize {
    carried_dtype(dtype).map_or(0, DType::size)
}

/// The memory is used in place, whatever its alignment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewTensor(
    dtype: TF_DataType,
    dims: *const i64,
    num_dims: c_int,
    data: *mut c_void,
    length: usize,
    deallocator: TF_Deallocator,
    argument: *mut c_void,
) -> Option<Box<TF_Tensor>> {
    // SAFETY: the caller gives this many sizes.
    TF_Tensor::of_caller(dtype, unsafe { items(dims, num_dims) }, (data, length), deallocator, argument).ok()
}

/// The memory starts as zeros, which are also empty strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AllocateTensor(
    dtype: TF_DataType,
    dims: *const i64,
    num_dims: c_int,
    length: usize,
) -> Option<Box<TF_Tensor>> {
    // SAFETY: the caller gives this many sizes.
    let sizes = unsafe { items(dims, num_dims) };
    report(None, || TF_Tensor::allocate(dtype, sizes, length).map(Some))
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteTensor(tensor: Option<Box<TF_Tensor>>) {
    drop(tensor);
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorMaybeMove(tensor: &mut TF_Tensor) -> Option<&mut TF_Tensor> {
    let is_alone = Arc::get_mut(&mut tensor.memory).is_some_and(|memory| match &mut memory.owner {
        Owner::Caller(..) => false,
        Owner::Value(value) => value.is_exclusive(),
        Owner::Allocated(_) | Owner::Strings(_) => true,
    });
    is_alone.then_some(tensor)
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorType(tensor: &TF_Tensor) -> TF_DataType {
    tensor.dtype
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NumDims(tensor: &TF_Tensor) -> c_int {
    tensor.sizes.len() as c_int
}

/// It is -1 for an axis that the tensor lacks.
#[unsafe(no_mangle)]
pub extern "C" fn TF_Dim(tensor: &TF_Tensor, axis: c_int) -> i64 {
    tensor.sizes.get(axis as usize).copied().unwrap_or(-1)
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorElementCount(tensor: &TF_Tensor) -> i64 {
    tensor.sizes.iter().product()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorByteSize(tensor: &TF_Tensor) -> usize {
    tensor.memory.length
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorData(tensor: &TF_Tensor) -> *mut c_void {
    tensor.memory.data
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorDefaultAlignment() -> usize {
    ALIGNMENT
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorIsAligned(tensor: &TF_Tensor) -> bool {
    tensor.memory.length == 0 || tensor.memory.data.addr().is_multiple_of(ALIGNMENT)
}

/// A shape that the memory is too small for changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetShape(tensor: &mut TF_Tensor, dims: *const i64, num_dims: c_int) {
    // SAFETY: the caller gives this many sizes.
    if let Ok(reshaped) = TF_Tensor::new(tensor.dtype, unsafe { items(dims, num_dims) }, tensor.memory.clone()) {
        *tensor = *reshaped;
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorBitcastFrom(
    from: *const TF_Tensor,
    dtype: TF_DataType,
    to: *mut TF_Tensor,
    dims: *const i64,
    num_dims: c_int,
    status: Option<&mut TF_Status>,
) {
    report(status, || {
        // SAFETY: the caller gives this many sizes. The tensors may be one, so the first is cloned beforehand.
        let (sizes, from, to) = unsafe { (items(dims, num_dims), from.as_ref().cloned(), to.as_mut()) };
        let from = given(from, "tensor")?;
        let are_plain = carried_dtype(dtype)?.is_plain() && carried_dtype(from.dtype)?.is_plain();
        ensure!(are_plain || dtype == from.dtype, "only numbers can be read as another type");
        let (old, new) = (length_of(from.dtype, &from.sizes)?, length_of(dtype, sizes)?);
        ensure!(old == new, "a tensor of {old} bytes cannot be read as one of {new}");
        *given(to, "tensor")? = *TF_Tensor::new(dtype, sizes, from.memory)?;
        Ok(())
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorFromProto(
    from: Option<&TF_Buffer>,
    to: Option<&mut TF_Tensor>,
    status: Option<&mut TF_Status>,
) {
    report(status, || {
        *given(to, "tensor")? = *TF_Tensor::of_proto(&buffer::read(from, "TensorProto")?)?;
        Ok(())
    });
}
