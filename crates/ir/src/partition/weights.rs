//! Products with a weight matrix that is much larger than the activations around it.
//!
//! Splitting those by example makes every step move the matrix and its gradient between the replicas' caches.
//! Instead each replica keeps to the rows that it updates, takes all the examples, and only activations move.

use std::ops::Range;

use ringstep_tensor::Result;

use super::Label::{self, Replicated};
use super::Pass;
use crate::{BinaryOp, Expr, Graph, Node, Prim, Value};

/// With fewer rows each, the products would be too thin to be quick.
const MIN_ROWS_EACH: usize = 64;
/// The matrix must be this many times the size of what moves in its place, to pay for the extra waits.
const ADVANTAGE: usize = 2;

/// For each value, whether it is a variable's new value or only goes into such, row for row.
pub(super) fn updates_only(graph: &Graph) -> Vec<bool> {
    let mut only = vec![true; graph.nodes.len()];
    graph.outputs.iter().for_each(|output| only[output.value.index()] &= output.overwrites.is_some());
    for (value, node) in graph.iter().rev() {
        for &operand in &node.operands {
            let ty = &graph[operand].ty;
            let keeps_rows = matches!(node.prim, Prim::Reshape(_)) && node.ty.shape.first() == ty.shape.first();
            only[operand.index()] &= only[value.index()] && (keeps_rows || node.prim.is_elementwise(ty.dtype));
        }
    }
    only
}

impl<'b> Pass<'b> {
    /// The rows of a matrix that a replica updates, if moving `moved` elements instead of the matrix is a gain.
    fn rows_by_replica(&self, matrix: Value, moved: usize) -> Option<impl Fn(usize) -> Range<usize> + use<>> {
        let (rows, size, shard) = (self.shape(matrix)[0], self.shape(matrix).count(), self.shard);
        let pays = shard.processes == 1 && rows >= MIN_ROWS_EACH * shard.replicas && size >= ADVANTAGE * moved;
        pays.then_some(move |replica| shard.among_replicas(rows, replica))
    }

    /// How many elements have to move for every replica to have all of a value.
    fn cost_of_gathering(&self, value: Value) -> usize {
        if self.is_at_hand(value) { 0 } else { self.shape(value).count() }
    }

    fn is_variable(&self, value: Value) -> bool {
        matches!(self.graph[value].prim, Prim::Param(index, _) if self.graph.outputs.iter().any(|output| output.overwrites == Some(index)))
    }

    /// This replica's form of a product, if that is better divided by the weights' rows.
    pub(super) fn place_by_weights(&mut self, value: Value, node: &Node) -> Result<Option<(Label, Expr<'b>)>> {
        let (Prim::Dot, &[lhs, rhs], 2, false) =
            (&node.prim, &node.operands[..], node.ty.shape.rank(), self.updates_only.is_empty())
        else {
            return Ok(None);
        };
        let (own, whole) = (self.shard.replica, &node.ty.shape);
        let moved = self.cost_of_gathering(lhs) + whole.count();
        let Label::Split(split) = self.label(lhs) else { return Ok(None) };
        let examples = self.shard.part(split, whole, own);
        let transposed = matches!(self.graph[rhs].prim, Prim::Transpose(_)).then(|| self.graph[rhs].operands[0]);

        if split.axis == 1 {
            // The weights' gradient. It is narrowed to this replica's rows along with the update that it goes into.
            let moved = self.cost_of_gathering(lhs) + self.cost_of_gathering(rhs);
            if self.updates_only[value.index()] && self.rows_by_replica(value, moved).is_some() {
                return Ok(Some((Replicated, self.replicated(lhs)?.dot(self.replicated(rhs)?)?)));
            }
        } else if let Some(rows) = self.is_variable(rhs).then(|| self.rows_by_replica(rhs, moved)).flatten() {
            // The forward product: a sum of one term for each replica's rows.
            let term =
                self.replicated(lhs)?.slice_axis(1, rows(own))?.dot(self.replicated(rhs)?.slice_axis(0, rows(own))?)?;
            let total = self.exchange.all_reduce(term, BinaryOp::Add)?;
            return Ok(Some((Label::Split(split), self.narrower.narrow(total, &examples)?)));
        } else if let Some(weights) = transposed.filter(|&weights| self.is_variable(weights))
            && let Some(rows) = self.rows_by_replica(weights, moved)
        {
            // The input's gradient: each replica's rows of the weights give those columns of it.
            let columns = self.replicated(lhs)?.dot(self.replicated(rhs)?.slice_axis(1, rows(own))?)?;
            let blocks = self.exchange.share(columns, |replica| whole.with(1, rows(replica).len()))?;
            let own_examples = blocks.into_iter().map(|block| examples.slice_at(block, split));
            return Ok(Some((Label::Split(split), Expr::concat(&own_examples.collect::<Result<Vec<_>>>()?, 1)?)));
        }
        Ok(None)
    }
}
