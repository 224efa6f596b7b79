//! What is known of a tensor before a step: its shape, and perhaps its value.

use std::ffi::{c_int, c_uchar};

use ringstep::proto::NodeDef;
use ringstep::{Attr, Context, ContextOptions, DType, PartialShape, Result, Session, Tensor};
use ringstep_tensor::{bail, ensure};
use rustc_hash::FxHashSet;

use super::{Copied, Graph, Port, TF_Graph, TF_Output};
use crate::boundary::{fill, rank_of, sizes_of};
use crate::status::{TF_Status, report, report_or};
use crate::tensor::TF_Tensor;
use crate::{attrs, registry};

/// All that two descriptions of one shape say.
fn merge(one: PartialShape, other: &PartialShape) -> Result<PartialShape> {
    let (Some(ours), Some(theirs)) = (&one.0, &other.0) else { return Ok(PartialShape(one.0.or(other.0.clone()))) };
    let agree = ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| a.or(*b) == b.or(*a));
    ensure!(agree, "the shape is {one}, so it cannot be {other}");
    Ok(PartialShape(Some(ours.iter().zip(theirs).map(|(a, b)| a.or(*b)).collect())))
}

impl Graph {
    fn scratch_session(&mut self) -> Result<Session> {
        let (session, mut copied) = match self.scratch.take() {
            Some(scratch) => scratch,
            None => {
                let mut options = ContextOptions::default();
                options.threads = Some(1);
                (Session::new(&Context::new(&options)?), Copied::default())
            }
        };
        copied.copy_rest(self, &session, |position| self.with_stated_shapes(position))?;
        Ok(self.scratch.insert((session, copied)).0.clone())
    }

    fn with_stated_shapes(&self, position: usize) -> NodeDef {
        let mut node = self[position].node.clone();
        let stated: Option<Vec<_>> = self.outputs_of(position).map(|port| self.stated.get(&port).cloned()).collect();
        match stated.filter(|shapes| !shapes.is_empty()) {
            Some(mut shapes) if node.op == "Placeholder" => {
                node.attr.insert("shape".into(), Attr::from(shapes.remove(0)).to_proto())
            }
            Some(shapes) => node.attr.insert("_output_shapes".into(), Attr::from(shapes).to_proto()),
            None => None,
        };
        node
    }

    fn shape(&mut self, port: Port) -> Result<PartialShape> {
        let found = self.scratch_session()?.shape(&self.name_of(port))?;
        merge(found, self.stated.get(&port).unwrap_or(&PartialShape(None)))
    }

    fn state_shape(&mut self, port: Port, shape: &PartialShape) -> Result<()> {
        let known = self.shape(port)?;
        let merged = merge(known.clone(), shape)?;
        if merged != known {
            self.stated.insert(port, merged);
            self.scratch = None;
        }
        Ok(())
    }

    /// The value of a tensor that depends on no feed and no state, but at most on shapes that are known.
    fn constant(&mut self, port: Port) -> Result<Option<Tensor>> {
        let session = self.scratch_session()?;
        let (mut step, mut seen, mut pending) = (session.step(), FxHashSet::default(), vec![port.0]);
        while let Some(position) = pending.pop() {
            if !seen.insert(position) {
                continue;
            }
            let op = self[position].node.op.clone();
            let measured = self.inputs_of(position).next().filter(|_| op == "Shape");
            if let Some(shape) =
                measured.map(|input| self.shape(input)).transpose()?.filter(|shape| shape.known().is_some())
            {
                let dtype = DType::from_number(self.dtype_of(Port(position, 0)))?;
                step = step
                    .feed(&self[position].node.name, Tensor::vector(&Vec::from_iter(sizes_of(&shape))).cast(dtype)?);
            } else if op.starts_with("Placeholder") || registry::is_stateful(&op) {
                return Ok(None);
            } else {
                pending.extend(self.sources[position].iter().map(|edge| edge.other));
            }
        }
        Ok(step.fetch(&self.name_of(port)).run()?.pop())
    }
}

fn shape_of(graph: &TF_Graph, tensor: TF_Output) -> Result<PartialShape> {
    let mut graph = graph.lock();
    let port = graph.port(tensor)?;
    graph.shape(port)
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_GraphGetTensorNumDims(
    graph: &TF_Graph,
    tensor: TF_Output,
    status: Option<&mut TF_Status>,
) -> c_int {
    report_or(status, -1, || Ok(rank_of(&shape_of(graph, tensor)?)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphGetTensorShape(
    graph: &TF_Graph,
    tensor: TF_Output,
    dims: *mut i64,
    num_dims: c_int,
    status: Option<&mut TF_Status>,
) {
    report(status, || {
        let shape = shape_of(graph, tensor)?;
        if rank_of(&shape) != num_dims {
            bail!(InvalidArgument, "the shape {shape} does not have {num_dims} axes");
        }
        // SAFETY: the caller gives this much room.
        Ok(unsafe { fill(dims, num_dims, sizes_of(&shape)) })
    });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphSetTensorShape(
    graph: &TF_Graph,
    tensor: TF_Output,
    dims: *const i64,
    num_dims: c_int,
    status: Option<&mut TF_Status>,
) {
    report(status, || {
        // SAFETY: the caller gives this many sizes.
        let (shape, mut graph) = (unsafe { attrs::shape(dims, num_dims) }.to_partial()?, graph.lock());
        let port = graph.port(tensor)?;
        graph.state_shape(port, &shape)
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_TryEvaluateConstant(
    graph: &TF_Graph,
    tensor: TF_Output,
    result: &mut *mut TF_Tensor,
    status: Option<&mut TF_Status>,
) -> c_uchar {
    *result = report(status, || {
        let mut graph = graph.lock();
        let port = graph.port(tensor)?;
        let value = graph.constant(port)?.map(|value| TF_Tensor::owning(value, graph.dtype_of(port))).transpose()?;
        Ok(value.map(Box::into_raw).unwrap_or_default())
    });
    (!result.is_null()).into()
}
