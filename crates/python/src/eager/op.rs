//! An op as a Python callable, with the keywords and results of `tf.raw_ops`.

use std::borrow::Cow;

use numpy::PyUntypedArray;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyAttributeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use ringstep::{Attr, Attrs, Cancellation, DType, TensorHandle};
use ringstep_ops::{ArgDef, ArgType, AttrKind, Kernel, OpDef, OpSignature};
use smallvec::SmallVec;

use super::attributes::to_attr;
use super::tensor::Tensor;
use super::{context, devices, trace};
use crate::arrays::{Loans, dtype_of};
use crate::errors::OrRaise;
use crate::interrupt::interruptible;

/// One of TensorFlow's ops, called as in `tf.raw_ops`. Inputs may also be given by position.
#[pyclass(frozen, module = "ringstep.ops")]
pub struct Op {
    pub signature: Cow<'static, OpSignature>,
    /// Whether its cost does not follow from its inputs, so that Ctrl-C must be able to stop it.
    may_last: bool,
    /// Whether it acts on more than its inputs.
    pub has_effects: bool,
    named_results: PyOnceLock<Py<PyAny>>,
}

pub type Tensors = SmallVec<[Tensor; 4]>;

/// The keyword that `tf.raw_ops` has for an input or attribute.
fn keyword<'a>(op: &str, name: &'a str) -> &'a str {
    match (op, name) {
        ("ReduceJoin" | "SparseSplit", _) => name,
        (_, "reduction_indices" | "split_dim" | "squeeze_dims") | ("ExpandDims", "dim") => "axis",
        ("Where", "input") => "condition",
        ("Select", "t") => "x",
        ("Select", "e") => "y",
        _ => name,
    }
}

#[pymethods]
impl Op {
    /// The op or the traced function of this name.
    #[new]
    fn new(name: &str) -> PyResult<Self> {
        let declared = OpDef::find(name);
        let signature = match declared {
            Some(op) => Cow::Borrowed(op.signature()),
            None => Cow::Owned(
                context()?
                    .library()
                    .signature(name)
                    .map_err(|_| PyAttributeError::new_err(format!("ringstep has no op {name}")))?,
            ),
        };
        let kernel = declared.map(|op| op.kernel);
        let calls = signature.attrs.iter().any(|attr| attr.kind == AttrKind::Func);
        let may_last = calls || matches!(kernel, None | Some(Kernel::Waiting | Kernel::Control(_)));
        let takes_resource = signature.inputs.iter().any(is_resource);
        let has_effects =
            may_last || takes_resource || signature.outputs.is_empty() || matches!(kernel, Some(Kernel::Runtime));
        Ok(Self { signature, may_last, has_effects, named_results: PyOnceLock::new() })
    }

    #[pyo3(signature = (*positional, **keywords))]
    fn __call__<'py>(
        &self,
        positional: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, mut attrs, mut loans) = (positional.py(), Attrs::default(), Loans::default());
        let arguments = self.sort_arguments(positional, keywords, &mut attrs)?;
        let inputs = self.convert(&arguments, &mut attrs, &mut loans)?;
        let outputs = match trace::is_active() {
            true => trace::add_node(self, attrs.clone(), &inputs)?,
            false => self.run(py, &attrs, &inputs)?,
        };
        self.group(py, attrs, &inputs, outputs)
    }

    /// The op's name.
    #[getter]
    fn __name__(&self) -> &str {
        &self.signature.name
    }

    /// The keywords of its inputs, and then those of its attributes.
    #[getter]
    fn keywords(&self) -> Vec<&str> {
        let OpSignature { name: op, inputs, attrs, .. } = &*self.signature;
        let names = inputs.iter().map(|input| &input.name).chain(attrs.iter().map(|attr| &attr.name));
        names.map(|name| keyword(op, name)).collect()
    }

    fn __repr__(&self) -> String {
        let name = &self.signature.name;
        format!("<ringstep.ops.{}>", OpDef::find(name).map_or(&name[..], |op| op.declaration()))
    }
}

impl Op {
    fn wrong_call(&self, cause: impl std::fmt::Display) -> PyErr {
        PyTypeError::new_err(format!("{}({}) {cause}", self.signature.name, self.keywords().join(", ")))
    }

    /// Sets the attributes among the keywords, and gives a value for each input argument.
    fn sort_arguments<'py>(
        &self,
        positional: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
        attrs: &mut Attrs,
    ) -> PyResult<SmallVec<[Bound<'py, PyAny>; 4]>> {
        let OpSignature { name: op, inputs, attrs: declared, .. } = &*self.signature;
        if positional.len() > inputs.len() {
            return Err(self.wrong_call("takes only its inputs by position"));
        }
        let mut values: SmallVec<[_; 4]> = positional.iter().map(Some).collect();
        values.resize(inputs.len(), None);
        for (key, value) in keywords.into_iter().flatten() {
            let key = key.cast::<PyString>()?.to_str()?;
            if let Some(index) = inputs.iter().position(|input| keyword(op, &input.name) == key) {
                if values[index].replace(value).is_some() {
                    return Err(self.wrong_call(format_args!("got {key} twice")));
                }
            } else if let Some(attr) = declared.iter().find(|attr| keyword(op, &attr.name) == key) {
                // `None` asks for the default, and else for an unknown shape.
                if !value.is_none() || (attr.default.is_none() && attr.kind == AttrKind::Shape) {
                    let unfit = |cause| self.wrong_call(format_args!("cannot take this {key}: {cause}"));
                    attrs.set(&attr.name, to_attr(attr, &value).map_err(unfit)?);
                }
            } else if key != "name" {
                return Err(self.wrong_call(format_args!("has no {key}")));
            }
        }
        let missing = |input: &ArgDef| self.wrong_call(format_args!("needs {}", keyword(op, &input.name)));
        values.into_iter().zip(inputs).map(|(value, input)| value.ok_or_else(|| missing(input))).collect()
    }

    /// Every input tensor. Values that share a type attribute take the dtype of a tensor among them, else that of an
    /// array, else the attribute's default, else the first one's.
    fn convert(&self, arguments: &[Bound<'_, PyAny>], attrs: &mut Attrs, loans: &mut Loans) -> PyResult<Tensors> {
        let mut items = SmallVec::<[(&ArgDef, Bound<'_, PyAny>, Option<Tensor>); 4]>::new();
        for (input, value) in self.signature.inputs.iter().zip(arguments) {
            let start = items.len();
            if !input.is_list() {
                items.push((input, value.clone(), Tensor::held_by(value, is_resource(input))?));
                continue;
            }
            for item in value.try_iter()? {
                let item = item?;
                let held = Tensor::held_by(&item, is_resource(input))?;
                items.push((input, item, held));
            }
            input.length.iter().for_each(|length| attrs.set(length, Attr::Int((items.len() - start) as i64)));
        }
        for index in 0..items.len() {
            let (input, value, None) = &items[index] else { continue };
            let preferred = match &input.ty {
                ArgType::Fixed(dtype) => Some(*dtype),
                ArgType::List(_) => None,
                ArgType::Attr(name) => {
                    let peers = || items.iter().filter(|(other, ..)| other.ty == input.ty);
                    let default = || self.signature.attrs.iter().find(|attr| attr.name == *name)?.default.as_ref();
                    let dtype =
                        |attr: Option<&Attr>| if let Some(&Attr::Type(dtype)) = attr { Some(dtype) } else { None };
                    dtype(attrs.find(name))
                        .or_else(|| peers().find_map(|(.., held)| held.as_ref().map(Tensor::element_type)))
                        .or_else(|| peers().find_map(|(_, value, _)| array_dtype(value)))
                        .or_else(|| dtype(default()))
                }
            };
            items[index].2 = Some(context()?.tensor(loans.tensor(value, preferred)?).into());
        }
        // Lists of several dtypes cannot be told apart once they are joined.
        for input in &self.signature.inputs {
            if let ArgType::List(name) = &input.ty {
                let own = items.iter().filter(|(other, ..)| other.name == input.name).flat_map(|(.., held)| held);
                attrs.set(name, Vec::from_iter(own.map(Tensor::element_type)));
            }
        }
        Ok(items.into_iter().filter_map(|(.., held)| held).collect())
    }

    fn run(&self, py: Python<'_>, attrs: &Attrs, inputs: &[Tensor]) -> PyResult<Tensors> {
        let (context, scope) = (context()?, devices::current(0));
        let handles = inputs.iter().map(Tensor::handle).collect::<PyResult<SmallVec<[_; 4]>>>()?;
        let devices = || handles.iter().copied().map(TensorHandle::device);
        let home =
            self.signature.inputs.first().filter(|input| is_resource(input) && !self.may_last).and(devices().next());
        let device = home.or(scope.as_ref()).or_else(|| devices().find(|device| device.custom().is_some()));
        let run = |cancellation: Option<&Cancellation>| {
            let mut op = context.op(&self.signature.name).input_list(handles.iter().copied());
            op = attrs.iter().fold(op, |op, (name, value)| op.attr(name, value.clone()));
            op = device.into_iter().fold(op, ringstep::Op::on);
            cancellation.into_iter().fold(op, ringstep::Op::under).run_now()
        };
        let outputs = match self.may_last {
            true => interruptible(py, |cancellation| run(Some(cancellation)))?,
            false => py.detach(|| run(None)).or_raise()?,
        };
        Ok(outputs.into_iter().map(Tensor::from).collect())
    }

    /// The attributes with those that the inputs imply, and the defaults.
    pub fn complete(&self, mut attrs: Attrs, inputs: &[Tensor]) -> ringstep::Result<Attrs> {
        self.signature.infer(&mut attrs, &Vec::from_iter(inputs.iter().map(Tensor::element_type)))?;
        self.signature.complete(&mut attrs).map_err(|error| error.context(&self.signature.name))?;
        Ok(attrs)
    }

    /// Nothing, one result, or a named tuple of them, where each is a tensor or a list.
    fn group<'py>(
        &self,
        py: Python<'py>,
        attrs: Attrs,
        inputs: &[Tensor],
        mut outputs: Tensors,
    ) -> PyResult<Bound<'py, PyAny>> {
        let declared = &self.signature.outputs;
        match &declared[..] {
            [] => return Ok(py.None().into_bound(py)),
            [only] if only.is_list() => return Ok(PyList::new(py, outputs)?.into_any()),
            [_] => return outputs.pop().into_bound_py_any(py),
            _ => {}
        }
        let attrs = if declared.iter().any(ArgDef::is_list) { self.complete(attrs, inputs).or_raise()? } else { attrs };
        let mut outputs = outputs.into_iter();
        let results = declared.iter().map(|result| match result.is_list() {
            true => {
                Vec::from_iter(outputs.by_ref().take(result.dtypes(&attrs).or_raise()?.len())).into_bound_py_any(py)
            }
            false => outputs.next().into_bound_py_any(py),
        });
        let results = PyTuple::new(py, results.collect::<PyResult<Vec<_>>>()?)?;
        let class = self.named_results.get_or_try_init(py, || {
            let fields = Vec::from_iter(declared.iter().map(|result| &result.name));
            py.import("collections")?.call_method1("namedtuple", (&self.signature.name, fields)).map(Bound::unbind)
        })?;
        class.bind(py).call1(results)
    }
}

fn is_resource(input: &ArgDef) -> bool {
    input.ty == ArgType::Fixed(DType::Resource)
}

/// The dtype of a NumPy array or scalar.
fn array_dtype(value: &Bound<'_, PyAny>) -> Option<DType> {
    use numpy::PyUntypedArrayMethods;
    match value.cast::<PyUntypedArray>() {
        Ok(array) => dtype_of(&array.dtype()),
        Err(_) => dtype_of(value.getattr_opt(pyo3::intern!(value.py(), "dtype")).ok()??.cast().ok()?),
    }
}
