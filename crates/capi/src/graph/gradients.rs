//! Gradients of a graph's tensors. What lies between them becomes a function, and one `SymbolicGradient` node calls it.

use std::ffi::c_int;

use ringstep::proto::attr_value::Value;
use ringstep::{DType, Result};
use ringstep_ops::RECOMPUTED;
use ringstep_tensor::{bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::building::Argument;
use super::operation::is_reference;
use super::outline::Outline;
use super::{Graph, Port, TF_Graph, TF_Output, describe, free_name};
use crate::attrs::list;
use crate::boundary::{Text, fill, given, items};
use crate::status::{TF_Status, report};
use crate::tensor::TF_DataType;

/// The ops whose results are constant to a gradient.
const STOPPING: [&str; 5] = ["StopGradient", "Shape", "ShapeN", "Rank", "Size"];
/// TensorFlow 1's control flow, which is not a part that a function can be cut from.
const UNSTRUCTURED: [&str; 5] = ["Switch", "Merge", "Enter", "Exit", "NextIteration"];

/// All that `next` leads to from `start`, which it includes.
fn closure<Next: IntoIterator<Item = Port>>(start: &[Port], next: impl Fn(Port) -> Next) -> FxHashSet<Port> {
    let (mut seen, mut pending) = (FxHashSet::default(), start.to_vec());
    while let Some(port) = pending.pop() {
        if seen.insert(port) {
            pending.extend(next(port));
        }
    }
    seen
}

impl Graph {
    fn has_dtype(&self, port: Port, fits: impl Fn(DType) -> bool) -> bool {
        DType::from_number(self.dtype_of(port)).is_ok_and(fits)
    }

    fn is_inexact(&self, port: Port) -> bool {
        self.has_dtype(port, ringstep_tensor::DType::is_inexact)
    }

    fn carries_gradient(&self, port: Port) -> bool {
        self.is_inexact(port) || self.has_dtype(port, |dtype| matches!(dtype, DType::Resource | DType::Variant))
    }

    fn stops_gradient(&self, position: usize) -> bool {
        STOPPING.contains(&&*self[position].node.op)
    }

    /// The type of the gradient by a tensor. For a handle, it is that of the variable.
    fn gradient_type(&self, x: Port) -> Result<TF_DataType> {
        match self[x.0].node.attr_value("dtype") {
            _ if self.is_inexact(x) => Ok(self.dtype_of(x)),
            Some(&Value::Type(dtype)) if self[x.0].node.op == "VarHandleOp" => Ok(dtype),
            _ => bail!(
                Unimplemented,
                "there are no gradients by {}, which holds neither floats nor a variable",
                self.name_of(x)
            ),
        }
    }

    /// The distinct `xs` that a gradient reaches, and the operations that it passes on its way from `ys`.
    fn gradient_path(&self, ys: &[Port], xs: &[Port]) -> Result<(Vec<Port>, Vec<usize>)> {
        let connected = closure(ys, |port| self.inputs_of(port.0));
        if let Some(&x) = xs.iter().find(|x| !connected.contains(x)) {
            bail!(InvalidArgument, "none of the outputs depends on {}", self.name_of(x));
        }
        if let Some(y) = ys.iter().find(|&&y| !self.is_inexact(y) && !self.stops_gradient(y.0)) {
            bail!(NotFound, "{} gives no floats, so it has no gradient", describe(&self[y.0].node));
        }
        let backward = closure(ys, |port| {
            self.inputs_of(port.0).filter(move |&input| !self.stops_gradient(port.0) && self.carries_gradient(input))
        });
        let mut seen = FxHashSet::default();
        let reached = Vec::from_iter(xs.iter().copied().filter(|&x| backward.contains(&x) && seen.insert(x)));
        let readers = |Port(position, index): Port| {
            let edges =
                self.readers[position].iter().filter(move |edge| edge.ports.is_some_and(|ports| ports.0 == index));
            let passes = |&reader: &usize| {
                !self.stops_gradient(reader) && self.outputs_of(reader).any(|own| backward.contains(&own))
            };
            edges.map(|edge| edge.other).filter(passes)
        };
        let forward = closure(&reached, |port| {
            readers(port).flat_map(|reader| self.outputs_of(reader)).filter(|own| backward.contains(own))
        });
        let mut body = Vec::from_iter(forward.into_iter().flat_map(readers));
        body.sort_unstable();
        body.dedup();
        for operation in body.iter().map(|&position| &self[position]) {
            if operation.inputs.iter().copied().any(is_reference) || UNSTRUCTURED.contains(&&*operation.node.op) {
                bail!(NotFound, "{} has no gradient", describe(&operation.node));
            }
        }
        Ok((reached, body))
    }

    /// The gradient by each of `xs` of the sum of `ys`, each weighted by its seed or by ones; `None` where it is stopped.
    fn add_gradients(
        &mut self,
        prefix: &str,
        ys: &[Port],
        xs: &[Port],
        seeds: Option<Vec<Port>>,
    ) -> Result<Vec<Option<Port>>> {
        let (reached, body) = self.gradient_path(ys, xs)?;
        if reached.is_empty() {
            return Ok(vec![None; xs.len()]);
        }
        let mut dtypes = reached.iter().map(|&x| self.gradient_type(x)).collect::<Result<Vec<_>>>()?;
        let is_inner = |port: Port| body.binary_search(&port.0).is_ok();
        let mut outline = Outline::new(self, body.clone())?;
        for &x in &reached {
            // One that follows from another is computed in the function too, where its argument is a zero added to it.
            if is_inner(x) {
                let zero = outline.argument_like(x);
                outline.pass_through(x, "AddV2", Some(zero))?;
            } else {
                outline.argument(x)?;
            }
        }
        let mut seen = FxHashSet::from_iter(reached.iter().copied());
        let read = body.iter().flat_map(|&position| self.inputs_of(position)).chain(ys.iter().copied());
        let fixed = Vec::from_iter(read.filter(|&port| !is_inner(port) && seen.insert(port)));
        for &port in &fixed {
            outline.argument(port)?;
            dtypes.push(self.dtype_of(port));
            if self.is_inexact(port) {
                outline.pass_through(port, "StopGradient", None)?;
            }
        }
        ys.iter().try_for_each(|&y| outline.result(y, None))?;
        let function = outline.finish("differentiated", true)?;
        let function = self.functions.add(function)?;

        let like = |graph: &mut Self, op: &str, index: usize, port: Port| {
            graph.build(format!("{prefix}/{op}_{index}"), op, &[Argument::One(port)], [])
        };
        let mut inputs = Vec::new();
        for (index, &x) in reached.iter().enumerate() {
            inputs.push(if is_inner(x) { like(self, "ZerosLike", index, x)? } else { x });
        }
        inputs.extend(fixed);
        for (index, &y) in ys.iter().enumerate() {
            inputs.push(seeds.as_ref().map_or_else(|| like(self, "OnesLike", index, y), |seeds| Ok(seeds[index]))?);
        }
        let inner = body.iter().flat_map(|&position| self.outputs_of(position));
        let recomputed = list(|list| list.s.extend(inner.map(|port| self.name_of(port).as_bytes().to_vec())));
        let attrs = [("f", function), ("Tout", list(|list| list.r#type = dtypes)), (RECOMPUTED, recomputed)];
        let Port(call, _) =
            self.build(format!("{prefix}/SymbolicGradient"), "SymbolicGradient", &[Argument::List(inputs)], attrs)?;
        let mut found = FxHashMap::default();
        for (index, x) in reached.into_iter().enumerate() {
            found.insert(x, like(self, "Identity", index, Port(call, index))?);
        }
        Ok(xs.iter().map(|x| found.get(x).copied()).collect())
    }
}

/// A step that takes the gradients cannot feed a tensor between `xs` and `ys`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddGradientsWithPrefix(
    graph: Option<&TF_Graph>,
    prefix: Text,
    ys: *const TF_Output,
    num_ys: c_int,
    xs: *const TF_Output,
    num_xs: c_int,
    seeds: *const TF_Output,
    status: Option<&mut TF_Status>,
    gradients: *mut TF_Output,
) {
    report(status, || {
        let mut graph = given(graph, "graph")?.lock();
        // SAFETY: the caller gives arrays of these lengths.
        let tensors = unsafe { [items(ys, num_ys), items(xs, num_xs), items(seeds, num_ys)] };
        let [ys, xs, given_seeds] =
            tensors.map(|tensors| tensors.iter().map(|&tensor| graph.port(tensor)).collect::<Result<Vec<_>>>());
        let prefix = match prefix.read() {
            own if prefix.is_given() => own.into_owned(),
            _ => free_name("gradients", |name| graph.uses_prefix(name)),
        };
        ensure!(!graph.uses_prefix(&prefix), "the graph already has nodes under {prefix}");
        let found = graph.add_gradients(&prefix, &ys?, &xs?, Some(given_seeds?).filter(|_| !seeds.is_null()))?;
        let handles = found.into_iter().map(|port| port.map(|port| graph.handle(port)).unwrap_or_default());
        // SAFETY: the caller gives room for one gradient by each x.
        Ok(unsafe { fill(gradients, num_xs, handles) })
    });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddGradients(
    graph: Option<&TF_Graph>,
    ys: *const TF_Output,
    num_ys: c_int,
    xs: *const TF_Output,
    num_xs: c_int,
    seeds: *const TF_Output,
    status: Option<&mut TF_Status>,
    gradients: *mut TF_Output,
) {
    // SAFETY: the caller gives the same arrays as that asks for.
    unsafe { TF_AddGradientsWithPrefix(graph, Text::NONE, ys, num_ys, xs, num_xs, seeds, status, gradients) }
}
