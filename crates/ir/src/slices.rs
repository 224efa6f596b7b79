//! Runs the layers whose activations would leave the cache on a few examples at a time, as the steps of a loop.
//!
//! That also keeps the arena small however large the batch is. A *row value* has its examples along its first axis.

use std::sync::Arc;

use ringstep_tensor::{Result, Shape};
use rustc_hash::FxHashMap;

use crate::{Builder, ConvPass, Expr, Graph, Node, Output, PoolPass, Prim, Scan, Type, Value};

/// The largest activation of a slice: with those before and after it, it fits in a core's share of a server's L3.
const SLICE_BYTES: usize = 4 << 20;
/// A loop ends where activations have shrunk by this factor. Later layers have more weights, and repay larger slices.
const SHRINKAGE: usize = 4;
/// Convolutions after that, before one of which the loop ends: that before which it has the least to hand on.
const ENDINGS: usize = 3;

/// The same graph with such loops, if it has convolutions that call for them and no gradients of any.
pub fn slice_batches(graph: &Graph) -> Result<Option<Graph>> {
    if graph.nodes.iter().any(|node| matches!(&node.prim, Prim::Conv(conv) if conv.pass != ConvPass::Forward)) {
        return Ok(None);
    }
    let mut sliced = None;
    while let current = sliced.as_ref().unwrap_or(graph)
        && let Some(stretch) = Stretch::first(current)
    {
        sliced = Some(stretch.into_loop()?);
    }
    Ok(sliced)
}

fn is_conv(node: &Node) -> bool {
    matches!(node.prim, Prim::Conv(_))
}

/// How many of a node's first operands are row values, if it treats each example by itself.
fn row_operands(graph: &Graph, node: &Node, batch: usize) -> Option<usize> {
    let (first, rows) = (&graph[*node.operands.first()?].ty, *node.ty.shape.first()?);
    let keeps_rows = first.shape.first() == Some(&rows);
    let (is_apart, count) = match &node.prim {
        Prim::Reshape(_) => (first.shape.first().is_some_and(|rows| rows % batch == 0), 1),
        Prim::Conv(_) | Prim::Reduce(..) | Prim::Broadcast(_) => (keeps_rows, 1),
        Prim::Pool(pool) => (matches!(pool.pass, PoolPass::Max | PoolPass::Sum), 1),
        Prim::Dot => (true, if first.shape.rank() == 2 { 1 } else { 2 }),
        Prim::Transpose(order) => (order[0] == 0, 1),
        Prim::Slice(spans) | Prim::Pad(spans, _) => (keeps_rows && spans[0].step == 1, 1),
        Prim::Concat(axis) => (*axis > 0, node.operands.len()),
        prim => (prim.is_elementwise(first.dtype), node.operands.len()),
    };
    (is_apart && rows % batch == 0 && node.ty.dtype.is_plain()).then_some(count)
}

/// Nodes that become a loop.
struct Stretch<'g> {
    graph: &'g Graph,
    steps: usize,
    /// For each node up to the loop's end, its [`row_operands`] if it is in the loop.
    members: Vec<Option<usize>>,
    /// The members that later nodes or the outputs read.
    results: Vec<Value>,
}

impl<'g> Stretch<'g> {
    fn first(graph: &'g Graph) -> Option<Self> {
        let is_large = |node: &Node| node.ty.bytes().max(graph[node.operands[0]].ty.bytes()) > SLICE_BYTES;
        let start = graph.nodes.iter().position(|node| is_conv(node) && node.ty.shape[0] > 1 && is_large(node))?;
        let (input, batch) = (graph.nodes[start].operands[0], graph.nodes[start].ty.shape[0]);
        let mut members = vec![None; start];
        for node in &graph.nodes[start..] {
            let is_member = |operand: &Value| members[operand.index()].is_some();
            let joins = |&count: &usize| {
                let (rows, others) = node.operands.split_at(count);
                rows.iter().any(|row| is_member(row) || *row == input) && !others.iter().any(is_member)
            };
            let member = row_operands(graph, node, batch).filter(joins);
            if member.is_none() && node.operands.iter().any(is_member) {
                break;
            }
            members.push(member);
        }

        let inside = || graph.nodes.iter().enumerate().zip(&members).filter_map(|(node, member)| member.map(|_| node));
        let largest = inside().map(|(_, node)| node.ty.bytes()).max()?;
        let last_large = inside().rfind(|(_, node)| node.ty.bytes() > SLICE_BYTES.max(largest / SHRINKAGE))?.0;
        let mut last_use = vec![0; graph.nodes.len()];
        graph
            .iter()
            .for_each(|(user, node)| node.operands.iter().for_each(|used| last_use[used.index()] = user.index()));
        graph.outputs.iter().for_each(|output| last_use[output.value.index()] = usize::MAX);
        let results = |end: usize| {
            Vec::from_iter(inside().filter(|&(at, _)| at < end && last_use[at] >= end).map(|(at, _)| Value(at as u32)))
        };
        let endings = inside().filter(|&(at, node)| at > last_large && is_conv(node)).map(|(at, _)| at);
        let handed_on = |&end: &usize| results(end).iter().map(|&result| graph[result].ty.bytes()).sum::<usize>();
        let end = endings.chain([members.len()]).take(ENDINGS).min_by_key(handed_on)?;
        let steps = (2..batch).find(|&steps| batch % steps == 0 && largest / steps <= SLICE_BYTES).unwrap_or(batch);
        let is_worthwhile = handed_on(&end) < largest;
        let results = results(end);
        members.truncate(end);
        is_worthwhile.then_some(Self { graph, steps, members, results })
    }

    fn sliced(&self, shape: &Shape) -> Shape {
        shape.with(0, shape[0] / self.steps)
    }

    /// The loop, and the values outside it that it takes: its sequences, and then its invariants.
    fn scan(&self) -> Result<(Scan, Vec<Value>)> {
        let (graph, builder) = (self.graph, Builder::default());
        let members =
            || graph.iter().zip(&self.members).filter_map(|((value, node), rows)| Some((value, node, (*rows)?)));
        // A broadcast is made in the loop. Its source is whole there if it has one row, and else is a row value too.
        let source = |value: Value| {
            let source = graph[value].operands.first().filter(|_| matches!(graph[value].prim, Prim::Broadcast(_)))?;
            Some((graph[*source].ty.shape[0] == 1, *source))
        };
        let mut captured = Vec::new();
        for (_, node, rows) in members() {
            for (index, &operand) in
                node.operands.iter().enumerate().filter(|(_, operand)| self.members[operand.index()].is_none())
            {
                captured.push(if index >= rows {
                    (true, operand)
                } else {
                    source(operand).unwrap_or((false, operand))
                });
            }
        }
        captured.sort_unstable();
        captured.dedup();
        let mut local: FxHashMap<(bool, Value), Expr> = FxHashMap::default();
        for &(is_whole, value) in &captured {
            let Type { dtype, shape } = &graph[value].ty;
            let ty = Type::new(*dtype, if is_whole { shape.clone() } else { self.sliced(shape) });
            local.insert(
                (is_whole, value),
                match &graph[value].prim {
                    Prim::Const(tensor) if is_whole => builder.constant(tensor.clone()),
                    _ => builder.param(ty),
                },
            );
        }
        captured.retain(|&(is_whole, value)| !(is_whole && matches!(graph[value].prim, Prim::Const(_))));
        for (value, node, rows) in members() {
            let operand =
                |(index, &operand): (usize, &Value)| match (local.get(&(index >= rows, operand)), source(operand)) {
                    (None, Some(source)) => local[&source].broadcast_to(self.sliced(&graph[operand].ty.shape)),
                    _ => Ok(local[&(index >= rows, operand)]),
                };
            let operands = node.operands.iter().enumerate().map(operand).collect::<Result<Vec<_>>>()?;
            builder.set_origin(node.origin.clone());
            local.insert((false, value), builder.emit(self.for_slice(node), &operands)?);
        }
        let body = builder.finish(self.results.iter().map(|&result| local[&(false, result)].output()).collect())?;
        let sequences = captured.partition_point(|&(is_whole, _)| !is_whole);
        Ok((
            Scan { length: self.steps, body, carries: 0, sequences },
            captured.into_iter().map(|(_, value)| value).collect(),
        ))
    }

    fn for_slice(&self, node: &Node) -> Prim {
        let (mut prim, sliced) = (node.prim.clone(), self.sliced(&node.ty.shape));
        if let Prim::Slice(spans) | Prim::Pad(spans, _) = &mut prim {
            spans[0].len = sliced[0];
        }
        match &mut prim {
            Prim::Reshape(shape) | Prim::Broadcast(shape) | Prim::Reduce(_, shape) | Prim::Pad(_, shape) => {
                *shape = sliced
            }
            Prim::Conv(conv) => conv.input = self.sliced(&conv.input),
            Prim::Pool(pool) => pool.input = self.sliced(&pool.input),
            _ => {}
        }
        prim
    }

    fn into_loop(self) -> Result<Graph> {
        let (graph, (scan, captured)) = (self.graph, self.scan()?);
        let (mut new, mut renamed) =
            (Graph { params: graph.params.clone(), ..Graph::default() }, vec![Value(0); graph.nodes.len()]);
        let (before, after) = graph.nodes.split_at(self.members.len());
        for (at, node) in before.iter().enumerate().filter(|&(at, _)| self.members[at].is_none()) {
            renamed[at] = new.push_copy(node, &renamed);
        }
        let operand = |(value, ty): (Value, Type)| new.push(Prim::Reshape(ty.shape), &[renamed[value.index()]]);
        let operands = captured.into_iter().zip(scan.operand_types()).map(operand).collect::<Result<Vec<_>>>()?;
        let scan = Arc::new(scan);
        let node = new.push(Prim::Scan(scan.clone()), &operands)?;
        for (result, output) in self.results.iter().zip(&scan.body.outputs) {
            let stack = new.push(scan.stack(output.value), &[node])?;
            renamed[result.index()] = new.push(Prim::Reshape(graph[*result].ty.shape.clone()), &[stack])?;
        }
        for (at, node) in (before.len()..).zip(after) {
            renamed[at] = new.push_copy(node, &renamed);
        }
        new.outputs = graph
            .outputs
            .iter()
            .map(|output| Output { value: renamed[output.value.index()], ..output.clone() })
            .collect();
        Ok(new)
    }
}

impl Graph {
    fn push_copy(&mut self, node: &Node, renamed: &[Value]) -> Value {
        self.nodes.push(Node {
            operands: node.operands.iter().map(|operand| renamed[operand.index()]).collect(),
            ..node.clone()
        });
        Value(self.nodes.len() as u32 - 1)
    }
}
