//! Turns one device's graph into one replica's, so that all replicas together compute what the device would.
//!
//! Each value is labelled. A *replicated* one is whole on every replica. Of a *split* one each replica holds the
//! part for its own examples. A *partial* one is the sum of what the replicas hold. Where a primitive's rule needs
//! other labels than its operands have, the replicas exchange data; a primitive without a rule gathers its operands.
//!
//! Every replica sees all parameters and writes its own piece of each output. For a variable that piece is a slice,
//! and [`narrow`] pushes the slice up through the optimizer and the sum of gradients, so each replica reduces and
//! applies only its share.

mod exchange;
mod narrow;
mod rules;

use std::ops::Range;

use ringstep_tensor::{Result, Shape};

use self::exchange::Exchange;
use self::narrow::{Narrower, Part};
use crate::{BinaryOp, Builder, Expr, Graph, Output, Prim, Value};

/// One replica's place among those that share a batch.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Shard {
    /// The number of examples in the global batch.
    pub batch: usize,
    pub replica: usize,
    pub replicas: usize,
}

impl Shard {
    /// A replica's even share of `total` things. It may be empty.
    fn share(self, total: usize, replica: usize) -> Range<usize> {
        (total * replica).div_ceil(self.replicas)..(total * (replica + 1)).div_ceil(self.replicas)
    }

    /// The elements of a split value that a replica holds.
    fn part(self, split: Split, shape: &Shape, replica: usize) -> Part {
        Part {
            outer: shape.around(split.axis)[0] * split.repeat,
            total: self.batch,
            own: self.share(self.batch, replica),
        }
    }
}

/// Where the examples are in a shape: its `axis` is a row-major `[repeat, batch, _]`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Split {
    axis: usize,
    repeat: usize,
}

impl Split {
    const LEADING: Self = Self { axis: 0, repeat: 1 };

    fn at(self, axis: usize) -> Self {
        Self { axis, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Label {
    Replicated,
    Split(Split),
    Partial,
}

/// One replica's graph.
pub struct Partitioned {
    /// It has the parameters and outputs of the original, and writes a piece of each output.
    pub graph: Graph,
    /// How many values had to be gathered for want of a rule.
    pub fallback_gathers: usize,
}

/// The graph of one replica. The parameters marked in `batched` have the batch as their first axis.
pub fn partition(graph: &Graph, batched: &[bool], shard: Shard) -> Result<Partitioned> {
    let builder = Builder::default();
    let params: Vec<_> = graph.params.iter().map(|ty| builder.param(ty.clone())).collect();
    let mut pass = Pass {
        graph,
        shard,
        builder: &builder,
        local: Vec::with_capacity(graph.nodes.len()),
        whole: vec![None; graph.nodes.len()],
        exchange: Exchange::new(shard),
        narrower: Narrower::default(),
        fallback_gathers: 0,
    };
    for (value, node) in graph.iter() {
        builder.set_origin(node.origin.clone());
        let local = match node.prim {
            Prim::Param(index, _) if batched[index] => {
                pass.whole[value.index()] = Some(params[index]);
                (Label::Split(Split::LEADING), params[index].slice_axis(0, shard.share(shard.batch, shard.replica))?)
            }
            Prim::Param(index, _) => (Label::Replicated, params[index]),
            _ => pass.place(node)?,
        };
        pass.local.push(local);
    }
    builder.set_origin(None);
    let outputs = graph.outputs.iter().map(|output| pass.piece(output)).collect::<Result<_>>()?;
    Ok(Partitioned { graph: builder.finish(outputs)?, fallback_gathers: pass.fallback_gathers })
}

struct Pass<'b> {
    graph: &'b Graph,
    shard: Shard,
    builder: &'b Builder,
    /// What this replica holds of each value.
    local: Vec<(Label, Expr<'b>)>,
    /// The whole of each value that has been gathered or reduced.
    whole: Vec<Option<Expr<'b>>>,
    exchange: Exchange,
    narrower: Narrower<'b>,
    fallback_gathers: usize,
}

impl<'b> Pass<'b> {
    fn label(&self, value: Value) -> Label {
        self.local[value.index()].0
    }

    fn shape(&self, value: Value) -> &'b Shape {
        &self.graph[value].ty.shape
    }

    /// The whole value, on every replica.
    fn replicated(&mut self, value: Value) -> Result<Expr<'b>> {
        let whole = match (self.whole[value.index()], self.local[value.index()]) {
            (Some(whole), _) | (_, (Label::Replicated, whole)) => whole,
            (_, (Label::Partial, term)) => self.exchange.all_reduce(term, BinaryOp::Add)?,
            (_, (Label::Split(split), own)) => self.exchange.all_gather(own, split, self.shape(value))?,
        };
        Ok(*self.whole[value.index()].insert(whole))
    }

    /// This replica's form of a value under the label that a rule asks for.
    fn labelled(&mut self, value: Value, wanted: Label) -> Result<Expr<'b>> {
        let (label, local) = self.local[value.index()];
        if label == wanted {
            return Ok(local);
        }
        self.fallback_gathers += usize::from(matches!(label, Label::Split(_)) && self.whole[value.index()].is_none());
        let whole = self.replicated(value)?;
        match wanted {
            Label::Split(split) => {
                self.narrower.narrow(whole, &self.shard.part(split, self.shape(value), self.shard.replica))
            }
            _ => Ok(whole),
        }
    }

    /// The piece of an output that this replica writes.
    fn piece(&mut self, output: &Output) -> Result<Output> {
        /// With this many rows for each replica, whole rows divide the work evenly enough.
        const ROWS_EACH: usize = 8;
        let (shape, shard) = (&output.ty.shape, self.shard);
        let (part, piece) = match self.local[output.value.index()] {
            (Label::Split(split), own) if shard.part(split, shape, 0).outer == 1 => {
                (shard.part(split, shape, shard.replica), own)
            }
            _ => {
                let rows = shape.first().copied().filter(|&rows| rows >= ROWS_EACH * shard.replicas);
                let total = rows.unwrap_or(shape.count()).max(1);
                let (part, whole) =
                    (Part { outer: 1, total, own: shard.share(total, shard.replica) }, self.replicated(output.value)?);
                let piece = self.narrower.narrow(whole, &part)?;
                (part, piece)
            }
        };
        Ok(Output { value: piece.value(), offset: shape.count() / part.total * part.own.start, ..output.clone() })
    }
}
