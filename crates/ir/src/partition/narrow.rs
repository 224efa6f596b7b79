//! Computes part of a value without computing all of it, by moving the slice towards the leaves.

use std::ops::Range;

use ringstep_tensor::{Result, Shape};
use rustc_hash::FxHashMap;

use super::Split;
use crate::{Expr, Indexing, Prim, Value};

/// Longer chains are sliced where this depth is reached, which bounds the recursion.
const MAX_DEPTH: usize = 100;

/// With the elements seen as `[outer, total, _]`, those in `own` on the middle axis. This survives any reshape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Part {
    pub outer: usize,
    pub total: usize,
    pub own: Range<usize>,
}

impl Part {
    /// The axis of `shape` that contains the whole middle axis, if there is one.
    pub fn split_in(&self, shape: &Shape) -> Option<Split> {
        (0..shape.rank()).find_map(|axis| {
            let [before, size, _] = shape.around(axis);
            let repeat = self.outer.checked_div(before).filter(|repeat| repeat * before == self.outer)?;
            size.is_multiple_of(repeat * self.total).then_some(Split { axis, repeat })
        })
    }

    /// The part's shape as `[outer, own, _]`, for a whole of `count` elements.
    pub fn flat_shape(&self, count: usize) -> Shape {
        [self.outer, self.own.len(), count / (self.outer * self.total)].into()
    }

    /// The part's shape: that of the whole with one shorter axis, where possible.
    pub fn shape_in(&self, whole: &Shape) -> Shape {
        match self.split_in(whole) {
            Some(Split { axis, .. }) => whole.with(axis, whole[axis] / self.total * self.own.len()),
            None => self.flat_shape(whole.count()),
        }
    }

    fn slice<'b>(&self, whole: Expr<'b>) -> Result<Expr<'b>> {
        let shape = whole.shape();
        match self.split_in(&shape) {
            Some(split) => self.slice_at(whole, split),
            None => whole.reshape(self.flat_shape(shape.count()).with(1, self.total))?.slice_axis(1, self.own.clone()),
        }
    }

    pub fn slice_at<'b>(&self, whole: Expr<'b>, Split { axis, repeat }: Split) -> Result<Expr<'b>> {
        let shape = whole.shape();
        let unit = shape[axis] / (repeat * self.total);
        let unfolded = [&shape[..axis], &[repeat, self.total * unit], &shape[axis + 1..]].concat();
        let own = whole.reshape(unfolded)?.slice_axis(axis + 1, self.own.start * unit..self.own.end * unit)?;
        own.reshape(shape.with(axis, repeat * self.own.len() * unit))
    }
}

#[derive(Default)]
pub(super) struct Narrower<'b> {
    done: FxHashMap<(Value, Part), Expr<'b>>,
    depth: usize,
}

impl<'b> Narrower<'b> {
    /// The part of `whole`, in the shape that [`Part::shape_in`] gives.
    pub fn narrow(&mut self, whole: Expr<'b>, part: &Part) -> Result<Expr<'b>> {
        let key = (whole.value(), part.clone());
        if let Some(&narrowed) = self.done.get(&key) {
            return Ok(narrowed);
        }
        self.depth += 1;
        let narrowed = if self.depth < MAX_DEPTH { self.through(whole, part) } else { part.slice(whole) };
        self.depth -= 1;
        Ok(*self.done.entry(key).or_insert(narrowed?))
    }

    fn through(&mut self, whole: Expr<'b>, part: &Part) -> Result<Expr<'b>> {
        let (node, builder) = (whole.node(), whole.builder());
        let operands: Vec<_> = node.operands.iter().map(|&operand| builder.expr(operand)).collect();
        let (shape, split) = (part.shape_in(&node.ty.shape), part.split_in(&node.ty.shape));
        let skipped = whole.count() / part.total * part.own.start;
        match (&node.prim, &operands[..], split) {
            (prim, [first, ..], _) if prim.is_elementwise(first.dtype()) => {
                let narrowed = operands.iter().map(|&operand| self.narrow(operand, part));
                builder.emit(node.prim.clone(), &narrowed.collect::<Result<Vec<_>>>()?)
            }
            (Prim::Reshape(_), &[source], _) => self.narrow(source, part)?.reshape(shape),
            (Prim::Broadcast(_), &[source], Some(split)) if source.shape()[split.axis] == 1 => {
                source.broadcast_to(shape)
            }
            (Prim::Broadcast(_), &[source], Some(split)) => part.slice_at(source, split)?.broadcast_to(shape),
            (Prim::Dot, &[lhs, rhs], Some(split @ Split::LEADING)) if lhs.rank() == 2 => {
                part.slice_at(lhs, split)?.dot(rhs)
            }
            (Prim::Routine(routine), _, Some(split)) if split.axis < routine.batch_rank(&node.ty) => {
                let (mapped, shared) = operands.split_at(routine.mapped);
                let narrowed = mapped.iter().map(|&operand| self.narrow(operand, part)).collect::<Result<Vec<_>>>()?;
                builder.emit(node.prim.clone(), &[&narrowed, shared].concat())
            }
            (Prim::RandomBits(_, offset), ..) if part.outer == 1 => {
                builder.emit(Prim::RandomBits(shape, offset + skipped as u64), &operands)
            }
            (&Prim::Scatter(at @ Indexing { axis: 0, .. }, op), &[base, indices, updates], Some(Split::LEADING)) => {
                let first_row = node.ty.shape[0] / part.total * part.own.start;
                self.narrow(base, part)?.scatter(indices - first_row as f64, updates, at, op)
            }
            _ => part.slice(whole),
        }
    }
}
