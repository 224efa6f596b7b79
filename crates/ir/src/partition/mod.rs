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
mod loops;
mod narrow;
mod rules;
mod turns;
mod weights;

use std::ops::Range;

use ringstep_tensor::{Result, Shape};
use rustc_hash::FxHashMap;

use self::exchange::{Exchange, Ticket};
use self::loops::LoopOutputs;
use self::narrow::{Narrower, Part};
use self::turns::Turns;
pub use self::turns::suited_turns;
use crate::{BinaryOp, Builder, Expr, Graph, Output, Prim, Value};

/// One replica's place among those that share a batch. Every process has the same number of replicas.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Shard {
    /// The number of examples in the global batch.
    pub batch: usize,
    /// Its index within its process.
    pub replica: usize,
    pub replicas: usize,
    pub process: usize,
    pub processes: usize,
    /// In how many turns it takes its examples, of which it needs at least as many.
    pub turns: usize,
}

/// An even share of `total` things, from the start of one of `count` takers to that of another. It may be empty.
fn even_share(total: usize, takers: Range<usize>, count: usize) -> Range<usize> {
    (total * takers.start).div_ceil(count)..(total * takers.end).div_ceil(count)
}

impl Shard {
    /// The only replica of the only process, which takes the batch in one turn.
    pub fn whole(batch: usize) -> Self {
        Self { batch, replica: 0, replicas: 1, process: 0, processes: 1, turns: 1 }
    }

    /// A replica's share of something that this process divides among its own.
    fn among_replicas(self, total: usize, replica: usize) -> Range<usize> {
        even_share(total, replica..replica + 1, self.replicas)
    }

    fn examples_of(self, replicas: Range<usize>) -> Range<usize> {
        let first = self.process * self.replicas;
        even_share(self.batch, first + replicas.start..first + replicas.end, self.processes * self.replicas)
    }

    fn examples(self) -> Range<usize> {
        self.examples_of(self.replica..self.replica + 1)
    }

    fn examples_of_process(self) -> Range<usize> {
        self.examples_of(0..self.replicas)
    }

    /// The elements of a split value that a replica of this process holds.
    fn part(self, split: Split, shape: &Shape, replica: usize) -> Part {
        Part {
            outer: shape.around(split.axis)[0] * split.repeat,
            total: self.batch,
            own: self.examples_of(replica..replica + 1),
        }
    }

    /// The shape of what this replica holds of a value.
    fn local_shape(self, whole: &Shape, label: Label) -> Shape {
        match label {
            Label::Split(Split { axis, .. }) => whole.with(axis, whole[axis] / self.batch * self.examples().len()),
            _ => whole.clone(),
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
    let inputs = &inputs_of(graph, batched, &builder);
    let mut pass = Pass { updates_only: weights::updates_only(graph), ..Pass::new(graph, shard, &builder) };
    let mut turns = (shard.turns > 1).then(|| Turns::begin(graph, shard, inputs, &builder));
    pass.run(|pass, value| {
        let joined = turns.as_mut().map_or(Ok(None), |turns| turns.advance(value, shard, inputs))?;
        joined.map_or_else(|| pass.place_among(value, inputs), Ok)
    })?;
    builder.set_origin(None);
    let outputs = graph.outputs.iter().map(|output| pass.piece(output)).collect::<Result<_>>()?;
    Ok(Partitioned { graph: builder.finish(outputs)?, fallback_gathers: pass.fallback_gathers })
}

/// A parameter, and whether it has the batch as its first axis.
type Input<'b> = (Expr<'b>, bool);

fn inputs_of<'b>(graph: &Graph, batched: &[bool], builder: &'b Builder) -> Vec<Input<'b>> {
    graph.params.iter().map(|ty| builder.param(ty.clone())).zip(batched.iter().copied()).collect()
}

struct Pass<'b> {
    graph: &'b Graph,
    shard: Shard,
    builder: &'b Builder,
    /// What this replica holds of each value.
    local: Vec<(Label, Expr<'b>)>,
    /// The whole of each value that has been gathered or reduced.
    whole: Vec<Option<Expr<'b>>>,
    /// The partial values that are on their way to being summed.
    tickets: FxHashMap<Value, Ticket<'b>>,
    loops: FxHashMap<Value, LoopOutputs>,
    exchange: Exchange<'b>,
    narrower: Narrower<'b>,
    fallback_gathers: usize,
    /// See [`weights::updates_only`]. It is empty in a loop's body, which has no variables.
    updates_only: Vec<bool>,
}

impl<'b> Pass<'b> {
    fn new(graph: &'b Graph, shard: Shard, builder: &'b Builder) -> Self {
        let (local, tickets, loops, narrower) = Default::default();
        let (whole, exchange) = (vec![None; graph.nodes.len()], Exchange::new(shard));
        Self {
            graph,
            shard,
            builder,
            local,
            whole,
            tickets,
            loops,
            exchange,
            narrower,
            fallback_gathers: 0,
            updates_only: Vec::new(),
        }
    }

    /// Has `place` give what this replica holds of each value in turn.
    fn run(&mut self, mut place: impl FnMut(&mut Self, Value) -> Result<(Label, Expr<'b>)>) -> Result<()> {
        let graph = self.graph;
        // Between processes a sum leaves as soon as nothing linear can be done to it, to overlap what follows.
        let mut sends_early = vec![false; graph.nodes.len()];
        for (is_linear, node) in
            [false, true].into_iter().flat_map(|pass| graph.nodes.iter().map(move |node| (pass, node)))
        {
            if rules::is_linear(&node.prim) == is_linear && self.shard.processes > 1 {
                node.operands.iter().for_each(|operand| sends_early[operand.index()] = !is_linear);
            }
        }
        for (value, _) in graph.iter() {
            let local = place(self, value)?;
            if local.0 == Label::Partial && sends_early[value.index()] {
                self.tickets.insert(value, self.exchange.begin_fold(local.1, BinaryOp::Add)?);
            }
            self.local.push(local);
        }
        Ok(())
    }

    /// Places the next node. `param` gives what this replica holds of the parameter with an index.
    fn place_any(
        &mut self,
        value: Value,
        param: impl FnOnce(&mut Self, usize) -> Result<(Label, Expr<'b>)>,
    ) -> Result<(Label, Expr<'b>)> {
        let (graph, node) = (self.graph, &self.graph[value]);
        self.builder.set_origin(node.origin.clone());
        match (&node.prim, node.operands.first().map(|&first| (first, &graph[first].prim))) {
            (&Prim::Param(index, _), _) => param(self, index),
            (Prim::Scan(scan), _) => {
                let (local, outputs) = self.place_loop(node, scan)?;
                self.loops.insert(value, outputs);
                Ok((Label::Replicated, local))
            }
            (read, Some((first, Prim::Scan(scan)))) => {
                let (label, read) =
                    self.loops[&first][scan.output_of(read).expect("a finished loop has what is read")].clone();
                Ok((label, self.local[first.index()].1.apply(read, &[])?))
            }
            _ => self.place_by_weights(value, node)?.map_or_else(|| self.place(node), Ok),
        }
    }

    /// The same for a node of the outermost graph, all of whose parameters every replica sees.
    fn place_among(&mut self, value: Value, inputs: &[Input<'b>]) -> Result<(Label, Expr<'b>)> {
        self.place_any(value, |pass, index| {
            let (whole, is_batched) = inputs[index];
            pass.whole[value.index()] = Some(whole);
            match is_batched {
                true => Ok((Label::Split(Split::LEADING), whole.slice_axis(0, pass.shard.examples())?)),
                false => Ok((Label::Replicated, whole)),
            }
        })
    }

    fn label(&self, value: Value) -> Label {
        self.local[value.index()].0
    }

    fn shape(&self, value: Value) -> &'b Shape {
        &self.graph[value].ty.shape
    }

    /// Whether this replica can have the whole value without an exchange, as it can any view of a parameter.
    fn is_at_hand(&self, value: Value) -> bool {
        let mut sources = std::iter::successors(Some(value), |&value| self.viewed(value)).take(3);
        sources.any(|source| self.whole[source.index()].is_some() || self.label(source) == Label::Replicated)
    }

    fn viewed(&self, value: Value) -> Option<Value> {
        matches!(self.graph[value].prim, Prim::Reshape(_) | Prim::Transpose(_)).then(|| self.graph[value].operands[0])
    }

    /// The whole value, on every replica.
    fn replicated(&mut self, value: Value) -> Result<Expr<'b>> {
        let whole = match (self.whole[value.index()], self.local[value.index()]) {
            (Some(whole), _) | (_, (Label::Replicated, whole)) => whole,
            (_, (Label::Partial, term)) => match self.tickets.remove(&value) {
                Some(ticket) => self.exchange.finish_fold(ticket)?,
                None => self.exchange.all_reduce(term, BinaryOp::Add)?,
            },
            (_, (Label::Split(split), own)) => match self.viewed(value).filter(|_| self.is_at_hand(value)) {
                // It is not noted, so that exchanges do not depend on which nodes were left to turns.
                Some(source) => return self.replicated(source)?.apply(self.graph[value].prim.clone(), &[]),
                None => self.exchange.all_gather(own, split, self.shape(value))?,
            },
        };
        Ok(*self.whole[value.index()].insert(whole))
    }

    /// This replica's form of a value under the label that a rule asks for.
    fn labelled(&mut self, value: Value, wanted: Label) -> Result<Expr<'b>> {
        let (label, local) = self.local[value.index()];
        if label == wanted {
            return Ok(local);
        }
        self.fallback_gathers += usize::from(matches!(label, Label::Split(_)) && !self.is_at_hand(value));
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
            (Label::Split(split), own) if shard.part(split, shape, 0).outer == 1 && shard.processes == 1 => {
                (shard.part(split, shape, shard.replica), own)
            }
            _ => {
                let rows = shape.first().copied().filter(|&rows| rows >= ROWS_EACH * shard.replicas);
                let total = rows.unwrap_or(shape.count()).max(1);
                let (part, whole) = (
                    Part { outer: 1, total, own: shard.among_replicas(total, shard.replica) },
                    self.replicated(output.value)?,
                );
                let piece = self.narrower.narrow(whole, &part)?;
                (part, piece)
            }
        };
        Ok(Output { value: piece.value(), offset: shape.count() / part.total * part.own.start, ..output.clone() })
    }
}
