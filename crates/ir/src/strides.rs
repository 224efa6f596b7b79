//! Leaves out the pixels that nothing reads.
//!
//! A strided convolution of one pixel, as in a residual network's shortcut, skips most of its input. The element-wise
//! nodes and convolutions that only lead to such readers then compute only every so many pixels: their *steps*.

use num_integer::gcd;
use ringstep_tensor::{Dims, Result, Shape};

use crate::prune::prune;
use crate::{Conv, ConvPass, Graph, Node, Output, Prim, Span, Value};

/// One for each spatial axis of an image, or `None` for all its pixels.
type Steps = Option<Dims>;

fn step(steps: &Steps, axis: usize) -> usize {
    steps.as_ref().map_or(1, |steps| steps[axis])
}

fn of_axes(rank: usize, step: impl Fn(usize) -> usize) -> Steps {
    Some(Dims::from_iter((0..rank).map(step))).filter(|steps| steps.iter().any(|&step| step > 1))
}

fn forward_conv(node: &Node) -> Option<&Conv> {
    let Prim::Conv(conv) = &node.prim else { return None };
    let is_usual = conv.window.strides.iter().zip(&conv.input[1..]).all(|(stride, size)| stride <= size);
    (conv.pass == ConvPass::Forward && is_usual).then_some(conv)
}

/// The steps at which a node that is computed at its `own` reads one of its operands.
fn steps_read(node: &Node, own: &Steps, operand: usize) -> Steps {
    let Some(Conv { window, .. }) = forward_conv(node) else { return own.clone() };
    let is_pointwise = window.size.iter().all(|&size| size == 1) && window.padding.iter().all(|&sides| sides == [0; 2]);
    of_axes(window.size.len(), |axis| window.strides[axis] * step(own, axis)).filter(|_| is_pointwise && operand == 0)
}

/// The steps at which each node is to be computed.
fn choose_steps(graph: &Graph) -> Vec<Steps> {
    let mut wanted: Vec<Option<Steps>> = vec![None; graph.nodes.len()];
    graph.outputs.iter().for_each(|output| wanted[output.value.index()] = Some(None));
    for (value, node) in graph.iter().rev() {
        let is_elementwise =
            node.operands.first().is_some_and(|&first| node.prim.is_elementwise(graph[first].ty.dtype));
        let can_skip = (is_elementwise || forward_conv(node).is_some()) && node.ty.count() > 0;
        let own = wanted[value.index()].take().flatten().filter(|_| can_skip);
        for (index, operand) in node.operands.iter().enumerate() {
            let (read, held) = (steps_read(node, &own, index), &mut wanted[operand.index()]);
            *held = Some(match held.take() {
                Some(others) => others.and_then(|all| of_axes(all.len(), |axis| gcd(all[axis], step(&read, axis)))),
                None => read,
            });
        }
        wanted[value.index()] = Some(own);
    }
    wanted.into_iter().map(Option::flatten).collect()
}

impl Graph {
    /// The pixels at the `wanted` steps, of an image that holds those at the steps `held`.
    fn push_pixels(&mut self, image: Value, held: &Steps, wanted: &Steps) -> Result<Value> {
        let Some(wanted) = wanted.as_ref().filter(|_| held != wanted) else { return Ok(image) };
        let Node { prim, operands, ty, .. } = self[image].clone();
        let mut spans = Span::whole(&ty.shape);
        for (axis, span) in spans[1..=wanted.len()].iter_mut().enumerate() {
            let step = wanted[axis] / step(held, axis);
            *span = Span { start: 0, len: span.len.div_ceil(step), step: step as isize };
        }
        match prim {
            Prim::Broadcast(_) if self[operands[0]].ty.shape[1..=wanted.len()].iter().all(|&size| size == 1) => {
                self.push(Prim::Broadcast(Shape::from_iter(spans.iter().map(|span| span.len))), &operands)
            }
            _ => self.push(Prim::Slice(spans), &[image]),
        }
    }
}

/// The same finished graph without the work on such pixels, if it has any.
pub fn skip_unread_pixels(graph: &Graph) -> Result<Option<Graph>> {
    let steps = choose_steps(graph);
    if steps.iter().all(Option::is_none) {
        return Ok(None);
    }
    let (mut new, mut renamed) = (Graph { params: graph.params.clone(), ..Graph::default() }, Vec::<Value>::new());
    for (node, own) in graph.nodes.iter().zip(&steps) {
        let mut operands = Vec::from_iter(node.operands.iter().map(|operand| renamed[operand.index()]));
        let mut prim = node.prim.clone();
        if let Prim::Conv(conv) = &mut prim {
            for (axis, stride) in conv.window.strides.iter_mut().enumerate() {
                *stride = *stride * step(own, axis) / step(&steps[node.operands[0].index()], axis);
            }
            if conv.pass == ConvPass::Forward {
                conv.input = new[operands[0]].ty.shape.clone();
            }
        } else {
            for (operand, original) in operands.iter_mut().zip(&node.operands) {
                *operand = new.push_pixels(*operand, &steps[original.index()], own)?;
            }
        }
        let value = new.push(prim, &operands)?;
        new.nodes[value.index()].origin = node.origin.clone();
        renamed.push(value);
    }
    let outputs = graph.outputs.iter().map(|output| Output { value: renamed[output.value.index()], ..output.clone() });
    prune(&new, outputs.collect(), &new.effects()).map(Some)
}
