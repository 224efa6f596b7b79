//! For each primitive, the labels that it needs of its operands and the label that its result then has.

use ringstep_tensor::{Result, Shape};

use super::Label::{self, Partial, Replicated};
use super::{Pass, Split};
use crate::{BinaryOp, Conv, ConvPass, Expr, Indexing, Node, Pool, Prim, Span};

/// The label of each operand, and that of the result.
type Rule = (Vec<Label>, Label);

/// Whether a primitive of sums is the sum of the primitives.
pub(super) fn is_linear(prim: &Prim) -> bool {
    matches!(
        prim,
        Prim::Reshape(_)
            | Prim::Transpose(_)
            | Prim::Reduce(BinaryOp::Add, _)
            | Prim::Binary(BinaryOp::Add | BinaryOp::Sub)
    )
}

impl<'b> Pass<'b> {
    /// Emits this replica's form of a node.
    pub(super) fn place(&mut self, node: &Node) -> Result<(Label, Expr<'b>)> {
        let rule = self
            .first_split(node)
            .map_or_else(|| self.linear_rule(node), |(index, split)| self.split_rule(node, index, split));
        if rule.is_none() && matches!(node.prim, Prim::Scatter(Indexing { batch: 0, .. }, _)) {
            // Rows travel instead of a whole table for each replica. That is the rule, not a fallback.
            node.operands[1..].iter().try_for_each(|&operand| self.replicated(operand).map(drop))?;
        }
        let (wanted, label) = rule.unwrap_or_else(|| (vec![Replicated; node.operands.len()], Replicated));
        let operands = node.operands.iter().zip(wanted).map(|(&operand, label)| self.labelled(operand, label));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let local = self.builder.emit(self.local_prim(node, label, &operands), &operands)?;
        match (&node.prim, label) {
            (&Prim::Reduce(op, _), Partial) if op != BinaryOp::Add => {
                Ok((Replicated, self.exchange.all_reduce(local, op)?))
            }
            _ => Ok((label, local)),
        }
    }

    fn first_split(&self, node: &Node) -> Option<(usize, Split)> {
        node.operands.iter().enumerate().find_map(|(index, &operand)| match self.label(operand) {
            Label::Split(split) => Some((index, split)),
            _ => None,
        })
    }

    /// A pending sum stays pending through what is linear, so that several are exchanged as one.
    fn linear_rule(&self, node: &Node) -> Option<Rule> {
        let pending = node.operands.iter().all(|&operand| self.label(operand) == Partial);
        (is_linear(&node.prim) && pending).then(|| (vec![Partial; node.operands.len()], Partial))
    }

    /// The rule for a node whose operand `index` is split.
    fn split_rule(&self, node: &Node, index: usize, split: Split) -> Option<Rule> {
        let (operand, axis, result) = (&self.graph[node.operands[index]].ty, split.axis, &node.ty.shape);
        let (same, on) = (Label::Split(split), |axis: usize| Label::Split(split.at(axis)));
        let all_then = |label: Label| Some((vec![same; node.operands.len()], label));
        let untouched = |spans: &[Span], whole: &Shape| spans[axis] == (0..whole[axis]).into();
        match &node.prim {
            prim if prim.is_elementwise(operand.dtype) => all_then(same),
            Prim::Check(_) => all_then(Replicated),
            Prim::Reshape(shape) => all_then(Label::Split(self.shard.part(split, &operand.shape, 0).split_in(shape)?)),
            Prim::Transpose(order) => all_then(on(order.iter().position(|&from| from == axis)?)),
            Prim::Broadcast(shape) if shape[axis] == operand.shape[axis] => all_then(same),
            Prim::Bitcast(_) if axis < result.rank() => all_then(same),
            Prim::Slice(spans) if untouched(spans, &operand.shape) => all_then(same),
            Prim::Pad(spans, shape) if untouched(spans, shape) => Some((vec![same, Replicated], same)),
            &(Prim::Concat(along) | Prim::ArgReduce(_, along) | Prim::Cumulative(_, along)) if along != axis => {
                all_then(same)
            }
            Prim::ArgSort(..) if axis + 1 < result.rank() => all_then(same),
            Prim::Reduce(_, shape) => all_then(if shape[axis] == operand.shape[axis] { same } else { Partial }),
            &Prim::Gather(at) => {
                let [table, indices, rows] = indexed(at, self.shape(node.operands[1]).rank(), index, split)?;
                Some((vec![table, indices], rows))
            }
            &Prim::Scatter(at, _) => {
                let labels @ [table, ..] = indexed(at, self.shape(node.operands[1]).rank(), index, split)?;
                (table != Replicated).then(|| (labels.into(), table))
            }
            Prim::Dot => {
                let (rows, columns) = (result.rank() - 2, result.rank() - 1);
                Some(match index {
                    _ if axis < rows => (vec![same, same], same),
                    0 if axis == rows => (vec![same, Replicated], same),
                    1 if axis == columns => (vec![Replicated, same], same),
                    _ => (vec![on(columns), on(rows)], Partial),
                })
            }
            Prim::Conv(conv) if axis == 0 && conv.pass == ConvPass::FilterGrad => all_then(Partial),
            Prim::Conv(_) if axis == 0 && index == 0 => Some((vec![same, Replicated], same)),
            Prim::Pool(_) if axis == 0 => all_then(same),
            Prim::Routine(routine) if index < routine.mapped && axis < routine.batch_rank(&node.ty) => {
                let label = |index: usize| if index < routine.mapped { same } else { Replicated };
                Some(((0..node.operands.len()).map(label).collect(), same))
            }
            _ => None,
        }
    }

    /// The primitive with this replica's sizes in place of the global ones.
    fn local_prim(&self, node: &Node, label: Label, operands: &[Expr]) -> Prim {
        let shape = self.shard.local_shape(&node.ty.shape, label);
        let axis = if let Label::Split(split) = label { Some(split.axis) } else { None };
        let spans_for = |spans: &[Span]| {
            let mut spans = spans.to_vec();
            axis.iter().for_each(|&axis| spans[axis] = (0..shape[axis]).into());
            spans
        };
        let batched = |input: &Shape| input.with(0, operands[0].shape()[0]);
        match &node.prim {
            Prim::Reshape(_) => Prim::Reshape(shape),
            Prim::Broadcast(_) => Prim::Broadcast(shape),
            Prim::Reduce(op, _) => Prim::Reduce(*op, shape),
            Prim::Slice(spans) => Prim::Slice(spans_for(spans)),
            Prim::Pad(spans, _) => Prim::Pad(spans_for(spans), shape),
            Prim::Conv(conv) => Prim::Conv(Conv { input: batched(&conv.input), ..*conv.clone() }.into()),
            Prim::Pool(pool) => Prim::Pool(Pool { input: batched(&pool.input), ..*pool.clone() }.into()),
            prim => prim.clone(),
        }
    }
}

/// The labels of a table, its indices and the picked rows, when the one at `index` in that order is split.
fn indexed(at: Indexing, index_rank: usize, index: usize, split: Split) -> Option<[Label; 3]> {
    let (axis, picked, on) = (split.axis, index_rank - at.batch, |axis: usize| Label::Split(split.at(axis)));
    Some(match index {
        _ if axis < at.batch => [on(axis); 3],
        1 => [Replicated, on(axis), on(axis - at.batch + at.axis)],
        _ if axis < at.axis => [on(axis), Replicated, on(axis)],
        0 if axis == at.axis => return None,
        0 => [on(axis), Replicated, on(axis + picked - 1)],
        _ if axis < at.axis + picked => [Replicated, on(axis - at.axis + at.batch), on(axis)],
        _ => [on(axis + 1 - picked), Replicated, on(axis)],
    })
}
