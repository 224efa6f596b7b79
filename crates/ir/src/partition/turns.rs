//! Lets a replica take its examples in several turns, forward and backward, and add up the gradients.
//!
//! Only one turn's activations exist at a time, so they stay in the cache and the arena shrinks. A turn is the pass of
//! a smaller replica that may not exchange anything. What it cannot place is left to the replica's own pass.

use ringstep_tensor::{DType, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::exchange::Exchange;
use super::{Input, Label, Pass, Shard, inputs_of};
use crate::{Builder, ConvPass, Expr, Graph, Node, Prim, Value};

/// For each thread, the least that the weights' gradients read in one turn. Smaller turns gain no speed.
const LEAST_BYTES: usize = 3 << 20;
/// A loop's steps multiply one row for each example, and fewer than this make thin products.
const LEAST_EXAMPLES_IN_LOOP: usize = 32;
/// The same for each of several threads that share those steps, and so wait for each other at every one.
const LEAST_EXAMPLES_IN_SHARED_LOOP: usize = 128;
/// What the turns hand on stays in memory, so it must be smaller than their activations by this factor.
const SAVING: usize = 4;
/// Each turn is planned by itself. This bounds the nodes of all together.
const MOST_NODES: usize = 1 << 14;

struct Turn<'b> {
    pass: Pass<'b>,
    is_placed: Vec<bool>,
}

impl<'b> Turn<'b> {
    fn new(graph: &'b Graph, shard: Shard, turn: usize, builder: &'b Builder) -> Self {
        let (replica, replicas) = (shard.replica * shard.turns + turn, shard.replicas * shard.turns);
        let shard = Shard { replica, replicas, turns: 1, ..shard };
        Self { pass: Pass { exchange: Exchange::closed(shard), ..Pass::new(graph, shard, builder) }, is_placed: vec![] }
    }

    /// Places the next node, unless that takes an exchange.
    fn advance(&mut self, inputs: &[Input<'b>]) -> Option<(Label, Expr<'b>)> {
        let (value, builder) = (Value(self.is_placed.len() as u32), self.pass.builder);
        let is_ready = self.pass.graph[value].operands.iter().all(|operand| self.is_placed[operand.index()]);
        let local = is_ready.then(|| builder.attempt(|| self.pass.place_among(value, inputs)).ok()).flatten();
        self.is_placed.push(local.is_some());
        self.pass.local.push(local.unwrap_or_else(|| (Label::Replicated, builder.constant(false))));
        local
    }
}

/// The turns of one replica. The last keeps step with the replica's pass, so that its sums can leave early.
pub(super) struct Turns<'b> {
    earlier: Vec<Turn<'b>>,
    last: Turn<'b>,
    /// The partial values, summed over the earlier turns.
    sums: FxHashMap<Value, Expr<'b>>,
}

impl<'b> Turns<'b> {
    /// Places all but the last turn.
    pub fn begin(graph: &'b Graph, shard: Shard, inputs: &[Input<'b>], builder: &'b Builder) -> Self {
        let mut earlier = Vec::from_iter((0..shard.turns - 1).map(|turn| Turn::new(graph, shard, turn, builder)));
        let mut sums = FxHashMap::<Value, Expr>::default();
        for turn in &mut earlier {
            for (value, _) in graph.iter() {
                if let Some((Label::Partial, term)) = turn.advance(inputs) {
                    let term = widened(term);
                    sums.entry(value).and_modify(|sum| *sum = *sum + term).or_insert(term);
                }
            }
        }
        Self { earlier, last: Turn::new(graph, shard, shard.turns - 1, builder), sums }
    }

    /// What the replica holds of the next value, if every turn has its part of it.
    pub fn advance(&mut self, value: Value, shard: Shard, inputs: &[Input<'b>]) -> Result<Option<(Label, Expr<'b>)>> {
        let (last, node) = (self.last.advance(inputs), &self.last.pass.graph[value]);
        let is_everywhere = self.earlier.iter().all(|turn| turn.is_placed[value.index()]);
        let Some((label, own)) = last.filter(|_| is_everywhere && !matches!(node.prim, Prim::Param(..))) else {
            return Ok(None);
        };
        let whole = &node.ty.shape;
        let joined = match label {
            Label::Replicated => own,
            Label::Partial => (self.sums[&value] + widened(own)).cast(own.dtype()),
            Label::Split(split) => {
                let parts = self.earlier.iter().chain([&self.last]).map(|Turn { pass, .. }| {
                    let part = pass.shard.part(split, whole, pass.shard.replica);
                    pass.local[value.index()].1.reshape(part.flat_shape(whole.count()))
                });
                Expr::concat(&parts.collect::<Result<Vec<_>>>()?, 1)?.reshape(shard.local_shape(whole, label))?
            }
        };
        Ok(Some((label, joined)))
    }
}

/// Half precision would lose a late turn's term beside the sum of the earlier ones.
fn widened(term: Expr) -> Expr {
    if matches!(term.dtype(), DType::F16 | DType::BF16) { term.cast(DType::F32) } else { term }
}

fn is_product(node: &Node) -> bool {
    matches!(node.prim, Prim::Dot | Prim::Conv(_))
}

/// How many turns suit the replicas of `shard`, if those of one process share this many threads. It is a power of two.
pub fn suited_turns(graph: &Graph, batched: &[bool], shard: Shard, threads: usize) -> usize {
    let (sharers, bytes) = (shard.replicas * shard.processes, |value: &Value| graph[*value].ty.bytes());
    let least_bytes = LEAST_BYTES * threads.max(shard.replicas) * shard.processes;
    let could_sum = |node: &&Node| match &node.prim {
        Prim::Conv(conv) => conv.pass == ConvPass::FilterGrad,
        prim => *prim == Prim::Dot,
    };
    // Most graphs are told apart without a trial.
    let operands = graph.nodes.iter().filter(could_sum).flat_map(|node| &node.operands);
    if shard.batch < 2 * sharers || operands.map(bytes).fold(0, usize::saturating_add) < 2 * least_bytes {
        return 1;
    }

    let builder = Builder::default();
    let inputs = inputs_of(graph, batched, &builder);
    let mut trial = Turn::new(graph, Shard { turns: 2, ..shard }, 0, &builder);
    let labels = Vec::from_iter(graph.nodes.iter().map(|_| trial.advance(&inputs).map(|(label, _)| label)));
    let is_split = |value: &&Value| matches!(labels[value.index()], Some(Label::Split(_)));

    // In bytes: what the weights' gradients read, and what every turn reads or writes in full.
    let (mut activations, mut weights, mut least_examples) = (0usize, 0usize, 1);
    let mut handed_on = FxHashSet::from_iter(graph.outputs.iter().map(|output| &output.value).filter(is_split));
    for ((value, node), label) in graph.iter().zip(&labels) {
        let of_examples = node.operands.iter().filter(is_split);
        match label {
            None => handed_on.extend(of_examples.filter(|&&operand| !trial.pass.is_at_hand(operand))),
            Some(Label::Partial) if is_product(node) => {
                activations = of_examples.map(bytes).fold(activations, usize::saturating_add);
                weights = weights.saturating_add(bytes(&value));
            }
            Some(Label::Split(_)) if is_product(node) => {
                let whole = node.operands.iter().filter(|operand| !is_split(operand));
                weights = whole.map(bytes).fold(weights, usize::saturating_add);
            }
            Some(_) if matches!(node.prim, Prim::Scan(_)) => {
                least_examples = match threads / shard.replicas {
                    0 | 1 => LEAST_EXAMPLES_IN_LOOP,
                    several => LEAST_EXAMPLES_IN_SHARED_LOOP * several,
                }
            }
            Some(_) => {}
        }
    }
    if handed_on.into_iter().map(bytes).fold(0, usize::saturating_add) > activations / SAVING {
        return 1;
    }
    let limits = [
        activations / least_bytes.max(weights.saturating_mul(sharers)),
        shard.batch / sharers / least_examples,
        MOST_NODES / graph.nodes.len(),
    ];
    1 << limits.into_iter().fold(usize::MAX, usize::min).max(1).ilog2()
}
