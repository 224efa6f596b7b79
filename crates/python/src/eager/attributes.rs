//! Python values as the attributes of ops.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use ringstep::{Attr, DType, FunctionRef, PartialShape};
use ringstep_ops::{AttrDef, AttrKind};

use crate::arrays::{dtype_of, to_tensor};

pub fn to_attr(declared: &AttrDef, value: &Bound<'_, PyAny>) -> PyResult<Attr> {
    if !declared.is_list {
        return single(declared.kind, value);
    }
    if value.is_instance_of::<PyString>() || value.is_instance_of::<PyBytes>() {
        return Err(PyTypeError::new_err("expected a list"));
    }
    value.try_iter()?.map(|item| single(declared.kind, &item?)).collect::<PyResult<_>>().map(Attr::List)
}

fn single(kind: AttrKind, value: &Bound<'_, PyAny>) -> PyResult<Attr> {
    Ok(match kind {
        AttrKind::Int => Attr::Int(value.extract()?),
        AttrKind::Float => Attr::Float(value.extract()?),
        AttrKind::Bool => Attr::Bool(value.extract()?),
        AttrKind::String => match value.cast::<PyBytes>() {
            Ok(bytes) => Attr::String(bytes.as_bytes().to_vec()),
            Err(_) => value.extract::<&str>()?.into(),
        },
        AttrKind::Type => Attr::Type(to_dtype(value)?),
        AttrKind::Shape => {
            let known = |size: Option<i64>| size.and_then(|size| usize::try_from(size).ok());
            let sizes: Option<Vec<Option<i64>>> = value.extract()?;
            Attr::Shape(PartialShape(sizes.map(|sizes| sizes.into_iter().map(known).collect())))
        }
        AttrKind::Tensor => Attr::Tensor(to_tensor(value, None)?),
        AttrKind::Func => {
            let name = if value.is_instance_of::<PyString>() { value.clone() } else { value.getattr("name")? };
            Attr::Function(FunctionRef::named(name.extract::<String>()?))
        }
    })
}

/// The dtype that a name, one of NumPy's dtypes or types, or one of TensorFlow's dtypes means.
pub fn to_dtype(value: &Bound<'_, PyAny>) -> PyResult<DType> {
    let quick = match value.cast::<PyString>() {
        Ok(name) => DType::from_name(name.to_str()?),
        Err(_) => value.cast::<numpy::PyArrayDescr>().ok().and_then(dtype_of),
    };
    if let Some(dtype) = quick {
        return Ok(dtype);
    }
    let name: String = value.py().import("ringstep._arrays")?.call_method1("dtype_name", (value,))?.extract()?;
    DType::from_name(&name).ok_or_else(|| PyTypeError::new_err(format!("there is no dtype {name}")))
}
