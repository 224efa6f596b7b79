//! Recording the ops that a Python function calls, as a function of the context.

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use ringstep::proto::FunctionDef;
use ringstep::{Attrs, DType, GraphBuilder, Result};

use super::op::{Op, Tensors};
use super::tensor::{Content, Tensor};
use super::{context, devices};
use crate::errors::OrRaise;

/// Values up to this many elements become constants, and larger ones further arguments.
const CONSTANT_ELEMENTS: usize = 64;

thread_local!(static TRACES: RefCell<Vec<Trace>> = const { RefCell::new(Vec::new()) });

/// A tensor of a function that is being traced.
pub struct Symbol {
    pub dtype: DType,
    trace: u64,
    /// As a function's body writes it.
    reference: String,
}

#[derive(Default)]
struct Trace {
    id: u64,
    body: GraphBuilder,
    nodes: usize,
    arguments: Vec<DType>,
    /// The tensors from outside that it uses, which are its last arguments.
    captured: Vec<Tensor>,
    /// `^node` for the last op with effects, which each such op waits for.
    last_effect: Option<String>,
    /// The `with` blocks that it was started in place its calls, and not its nodes.
    outer_scopes: usize,
}

pub fn is_active() -> bool {
    TRACES.with_borrow(|traces| !traces.is_empty())
}

/// Adds an op to the innermost trace.
pub fn add_node(op: &Op, attrs: Attrs, inputs: &[Tensor]) -> PyResult<Tensors> {
    let add =
        |traces: &mut Vec<Trace>| traces.last_mut().map_or(Ok(Tensors::new()), |trace| trace.node(op, attrs, inputs));
    TRACES.with_borrow_mut(add).or_raise()
}

/// Calls `body` on stand-ins for `examples`, and adds what it did as a function. Gives that function's name, the
/// tensors to pass after its arguments, and the dtypes of its results, which `body` returns as a list.
#[pyfunction]
pub fn record(
    body: &Bound<'_, PyAny>,
    examples: Vec<Bound<'_, Tensor>>,
) -> PyResult<(String, Vec<Tensor>, Vec<&'static str>)> {
    static IDS: AtomicU64 = AtomicU64::new(0);
    let mut trace = Trace { id: IDS.fetch_add(1, Relaxed), outer_scopes: devices::depth(), ..Trace::default() };
    let arguments = Vec::from_iter(examples.iter().map(|example| trace.argument(example.get().element_type())));
    let arguments = PyTuple::new(body.py(), arguments)?;
    TRACES.with_borrow_mut(|traces| traces.push(trace));
    let results = body
        .call1(arguments)
        .and_then(|results| results.try_iter()?.map(|result| Tensor::of(&result?, None)).collect::<PyResult<Vec<_>>>());
    let (mut trace, results) = (TRACES.with_borrow_mut(Vec::pop).unwrap_or_default(), results?);
    let (name, function) = trace.finish(&results).or_raise()?;
    context()?.add_function(function).or_raise()?;
    Ok((name, trace.captured, results.iter().map(|result| result.element_type().name()).collect()))
}

impl Trace {
    fn symbol(&self, reference: String, dtype: DType) -> Tensor {
        Tensor(Content::Traced(Arc::new(Symbol { dtype, trace: self.id, reference })))
    }

    fn argument(&mut self, dtype: DType) -> Tensor {
        self.arguments.push(dtype);
        self.symbol(format!("a{}", self.arguments.len() - 1), dtype)
    }

    fn add(&mut self, add: impl FnOnce(GraphBuilder, &str) -> GraphBuilder) -> String {
        let name = format!("n{}", self.nodes);
        self.nodes += 1;
        self.body = add(std::mem::take(&mut self.body), &name);
        name
    }

    fn reference(&mut self, tensor: &Tensor) -> Result<String> {
        match &tensor.0 {
            Content::Traced(symbol) if symbol.trace == self.id => return Ok(symbol.reference.clone()),
            Content::Computed(handle) if !handle.device().is_remote() && handle.device().custom().is_none() => {
                let value = handle.value()?;
                if value.dtype().is_plain() && value.count() <= CONSTANT_ELEMENTS {
                    return Ok(self.add(|body, name| body.constant(name, value)) + ":output:0");
                }
            }
            _ => {}
        }
        let given = self.arguments.len() - self.captured.len();
        let index = self.captured.iter().position(|known| known.is(tensor)).unwrap_or_else(|| {
            self.captured.push(tensor.clone());
            self.arguments.push(tensor.element_type());
            self.captured.len() - 1
        });
        Ok(format!("a{}", given + index))
    }

    fn node(&mut self, op: &Op, attrs: Attrs, inputs: &[Tensor]) -> Result<Tensors> {
        let attrs = op.complete(attrs, inputs)?;
        let mut references = inputs.iter().map(|input| self.reference(input)).collect::<Result<Vec<_>>>()?;
        references.extend(self.last_effect.clone().filter(|_| op.has_effects));
        let device = devices::current(self.outer_scopes);
        let name = self.add(|body, name| {
            let body = body.node(name, &op.signature.name, &Vec::from_iter(references.iter().map(String::as_str)));
            let body = attrs.iter().fold(body, |body, (name, value)| body.attr(name, value.clone()));
            device.iter().fold(body, |body, device| body.on(device.name()))
        });
        if op.has_effects {
            self.last_effect = Some(format!("^{name}"));
        }
        let mut outputs = Tensors::new();
        for result in &op.signature.outputs {
            let dtypes = result.dtypes(&attrs)?.into_iter().enumerate();
            outputs.extend(dtypes.map(|(index, dtype)| self.symbol(format!("{name}:{}:{index}", result.name), dtype)));
        }
        Ok(outputs)
    }

    /// The function is named after its content, so that tracing the same again adds nothing to the context.
    fn finish(&mut self, results: &[Tensor]) -> Result<(String, FunctionDef)> {
        let mut references = results.iter().map(|result| self.reference(result)).collect::<Result<Vec<_>>>()?;
        references.extend(self.last_effect.take());
        let declare = |letter: char, dtypes: &[DType]| {
            Vec::from_iter(dtypes.iter().enumerate().map(|(index, dtype)| format!("{letter}{index}: {dtype}")))
                .join(", ")
        };
        let outputs = declare('r', &Vec::from_iter(results.iter().map(Tensor::element_type)));
        let types = format!("({}) -> ({outputs})", declare('a', &self.arguments));
        let mut hasher = DefaultHasher::new();
        (&types, &references, format!("{:?}", self.body)).hash(&mut hasher);
        let name = format!("traced_{:016x}", hasher.finish());
        let references = Vec::from_iter(references.iter().map(String::as_str));
        Ok((name.clone(), std::mem::take(&mut self.body).function(&(name + &types), &references)?))
    }
}
