//! Python values as tensors, and tensors as NumPy arrays.
//!
//! Arrays of numbers in row-major order cross without a copy. `ringstep._arrays` first makes one of anything else.
#![allow(unsafe_code)]

use std::ptr::null_mut;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, npy_intp};
use numpy::{PY_ARRAY_API, PyArray1, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyFloat, PyInt, PyString, PyTuple};
use ringstep::{DType, Shape, Tensor};
use ringstep_tensor::error;
use smallvec::SmallVec;

use crate::errors::{OrRaise, raised};

/// A tensor with memory of its own. The value takes the dtype `preferred` if it is of that kind, and fits.
pub fn to_tensor(value: &Bound<'_, PyAny>, preferred: Option<DType>) -> PyResult<Tensor> {
    if let Some(scalar) = common_scalar(value, preferred) {
        return Ok(scalar);
    }
    let (array, dtype) = dense(value, preferred)?;
    copied(&array, dtype)
}

/// Arrays that are lent to one call.
#[derive(Default)]
pub struct Loans(ringstep_tensor::Loans);

impl Loans {
    /// As [`to_tensor`], but over the value's own memory if its layout allows.
    pub fn tensor(&mut self, value: &Bound<'_, PyAny>, preferred: Option<DType>) -> PyResult<Tensor> {
        if let Some(scalar) = common_scalar(value, preferred) {
            return Ok(scalar);
        }
        let (array, dtype) = dense(value, preferred)?;
        if dtype == DType::String {
            return copied(&array, dtype);
        }
        let (shape, keeper) = (Shape::from(array.shape()), array.clone().unbind());
        // SAFETY: NumPy does not move the elements of an array that something else refers to.
        unsafe { self.0.lend(dtype, shape, elements_of(&array, dtype), keeper) }.or_raise()
    }
}

/// A value for a model's input of this dtype, as an array of whichever dtype loses none of it.
pub fn as_input<'py>(value: Bound<'py, PyAny>, dtype: DType) -> PyResult<Bound<'py, PyAny>> {
    static AS_INPUT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let as_input = AS_INPUT.import(value.py(), "ringstep._arrays", "as_input")?;
    if value.is_instance_of::<PyUntypedArray>() { Ok(value) } else { as_input.call1((value, dtype.name())) }
}

/// Keeps the memory of a result alive for its array.
#[pyclass(frozen, module = "ringstep._native")]
struct Memory {
    _tensor: Tensor,
}

/// A writable array that shares memory with nothing else: the tensor's own, unless something else sees that too.
/// Strings become `bytes` objects.
pub fn to_array(py: Python<'_>, mut tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    if tensor.dtype() == DType::String {
        let strings = tensor.strings().or_raise()?.iter().map(|text| PyBytes::new(py, text).into_any().unbind());
        let flat = PyArray1::from_vec(py, strings.collect());
        return flat.call_method1(intern!(py, "reshape"), (PyTuple::new(py, tensor.shape().iter())?,));
    }
    if !tensor.dtype().is_plain() {
        return Err(raised(error!(InvalidArgument, "a {} tensor has no value in NumPy", tensor.dtype())));
    }
    let descriptor = numpy_dtype(py, tensor.dtype())?;
    let mut sizes: SmallVec<[npy_intp; 6]> = tensor.shape().iter().map(|&size| size as npy_intp).collect();
    let start = tensor.bytes_mut().or_raise()?.as_mut_ptr();
    let memory = Bound::new(py, Memory { _tensor: tensor })?;
    // SAFETY: `start` holds this many aligned elements, which only the array reaches, and its base keeps them alive.
    // Both calls take over the references that they are given.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.into_dtype_ptr(),
            sizes.len() as _,
            sizes.as_mut_ptr(),
            null_mut(),
            start.cast(),
            NPY_ARRAY_WRITEABLE,
            null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), memory.into_ptr());
        Ok(array)
    }
}

/// A dtype as users see it: NumPy's, or its name where NumPy has none.
pub fn dtype_object(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyAny>> {
    match dtype.is_plain().then(|| numpy_dtype(py, dtype)) {
        Some(Err(error)) if dtype != DType::BF16 => Err(error),
        Some(Ok(descriptor)) => Ok(descriptor.into_any()),
        _ => Ok(PyString::new(py, dtype.name()).into_any()),
    }
}

/// NumPy's dtype for the elements of a tensor.
pub fn numpy_dtype(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    static KNOWN: [PyOnceLock<Py<PyArrayDescr>>; 32] = [const { PyOnceLock::new() }; 32];
    let find = || -> PyResult<_> {
        let found = py.import("ringstep._arrays")?.call_method1("numpy_dtype", (dtype.name(),))?;
        Ok(found.cast_into::<PyArrayDescr>()?.unbind())
    };
    Ok(KNOWN[dtype as usize].get_or_try_init(py, find)?.bind(py).clone())
}

/// The dtype of an array of numbers that has a tensor's layout.
pub fn dense_dtype(array: &Bound<'_, PyUntypedArray>) -> Option<DType> {
    let descriptor = array.dtype();
    dtype_of(&descriptor).filter(|_| array.is_c_contiguous() && descriptor.is_native_byteorder() != Some(false))
}

/// Our dtype for one of NumPy's numbers.
pub fn dtype_of(descriptor: &Bound<'_, PyArrayDescr>) -> Option<DType> {
    Some(match (descriptor.kind(), descriptor.itemsize()) {
        (b'f', 4) => DType::F32,
        (b'f', 8) => DType::F64,
        (b'f', 2) => DType::F16,
        (b'i', 1) => DType::I8,
        (b'i', 2) => DType::I16,
        (b'i', 4) => DType::I32,
        (b'i', 8) => DType::I64,
        (b'u', 1) => DType::U8,
        (b'u', 2) => DType::U16,
        (b'u', 4) => DType::U32,
        (b'u', 8) => DType::U64,
        (b'b', 1) => DType::Bool,
        (b'c', 8) => DType::C64,
        (b'c', 16) => DType::C128,
        (b'V', 2) if descriptor.typeobj().name().is_ok_and(|name| name == "bfloat16") => DType::BF16,
        _ => return None,
    })
}

/// Where the elements of an array begin.
pub fn start_of(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: it is a live array.
    unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr().cast_const())).data.cast() }
}

/// The Python numbers that ops meet most, for which the way through NumPy would cost more than the op.
fn common_scalar(value: &Bound<'_, PyAny>, preferred: Option<DType>) -> Option<Tensor> {
    let (is_float, is_int) = (value.is_exact_instance_of::<PyFloat>(), value.is_exact_instance_of::<PyInt>());
    match preferred {
        None | Some(DType::F32) if is_float => value.extract::<f32>().ok().map(Tensor::scalar),
        None | Some(DType::I32) if is_int => value.extract::<i32>().ok().map(Tensor::scalar),
        Some(DType::F32) if is_int => value.extract::<i32>().ok().map(|number| Tensor::scalar(number as f32)),
        _ => None,
    }
}

/// The value as an array with a tensor's layout, or as one of objects.
fn dense<'py>(value: &Bound<'py, PyAny>, preferred: Option<DType>) -> PyResult<(Bound<'py, PyUntypedArray>, DType)> {
    static AS_DENSE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    // The import comes first, as it fails cleanly where NumPy is missing.
    let as_dense = AS_DENSE.import(value.py(), "ringstep._arrays", "as_dense")?;
    if let Ok(array) = value.cast::<PyUntypedArray>()
        && let Some(dtype) = dense_dtype(array).filter(|&dtype| preferred.is_none_or(|preferred| preferred == dtype))
    {
        return Ok((array.clone(), dtype));
    }
    let array = as_dense.call1((value, preferred.map(DType::name)))?.cast_into::<PyUntypedArray>()?;
    match dense_dtype(&array) {
        Some(dtype) => Ok((array, dtype)),
        None if array.dtype().kind() == b'O' => Ok((array, DType::String)),
        None => Err(raised(error!(InvalidArgument, "no tensor can hold NumPy's {}", array.dtype()))),
    }
}

fn bytes_of(item: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    if let Ok(text) = item.cast::<PyString>() {
        // Unlike `to_str`, this leaves no copy behind in the caller's string.
        return Ok(text.encode_utf8()?.as_bytes().to_vec());
    }
    let Ok(bytes) = item.cast::<PyBytes>() else {
        let shown = item.repr()?.to_string();
        let cause = "a tensor holds strings or numbers of one dtype, in rows of one length";
        return Err(raised(error!(InvalidArgument, "{cause}, and not the object {shown:.60}")));
    };
    Ok(bytes.as_bytes().to_vec())
}

fn copied(array: &Bound<'_, PyUntypedArray>, dtype: DType) -> PyResult<Tensor> {
    if dtype == DType::String {
        let text = |item: PyResult<Bound<'_, PyAny>>| bytes_of(&item?).map(Into::into);
        let strings = array.getattr(intern!(array.py(), "flat"))?.try_iter()?.map(text).collect::<PyResult<_>>()?;
        return Tensor::from_strings(array.shape(), strings).or_raise();
    }
    Tensor::from_bytes(dtype, array.shape(), elements_of(array, dtype)).or_raise()
}

/// The bytes of an array that [`dense`] gave.
fn elements_of<'a>(array: &'a Bound<'_, PyUntypedArray>, dtype: DType) -> &'a [u8] {
    match array.len() * dtype.size() {
        0 => &[],
        // SAFETY: the array is contiguous, and outlives the result.
        len => unsafe { std::slice::from_raw_parts(start_of(array), len) },
    }
}
