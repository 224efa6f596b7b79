//! Collectives between replicas.
//!
//! Those of one process read each other's buffers in place. Such an exchange is one `Share` and ordinary primitives
//! over the `Peer` values, so it fuses with whatever uses it. Between processes, the first replica of each acts for
//! all of its own. Sums wait in a bucket until that is full or one of them is needed, and then travel as one
//! message while the replicas go on computing.

use ringstep_tensor::{DType, Result, Shape, ensure};

use super::narrow::Part;
use super::{Shard, Split};
use crate::{BinaryOp, Collective, Expr, Prim, Span, Type};

/// Large enough to be limited by bandwidth and not by latency, and small enough to leave early in a backward pass.
/// That is for two processes. Latency grows with the logarithm of their number, and so does a bucket.
const BUCKET_BYTES: usize = 512 << 10;

/// A fold over all replicas that has been begun.
#[derive(Clone)]
pub(super) enum Ticket<'b> {
    Done(Expr<'b>),
    /// In this bucket, from this element on.
    InBucket(usize, usize, Shape),
}

struct Bucket<'b> {
    op: BinaryOp,
    dtype: DType,
    /// This process's terms, as vectors.
    parts: Vec<Expr<'b>>,
    /// Its `Start`, once it has left. Only the first replica has one, and the others hold a stand-in.
    started: Option<Expr<'b>>,
    arrived: Option<Expr<'b>>,
}

impl Bucket<'_> {
    fn ty(&self) -> Type {
        Type::new(self.dtype, [self.parts.iter().map(|part| part.count()).sum()])
    }
}

/// Numbers the exchanges. Which ones happen depends on labels alone, so all replicas agree on the numbers.
pub(super) struct Exchange<'b> {
    shard: Shard,
    shares: usize,
    starts: usize,
    buckets: Vec<Bucket<'b>>,
    is_closed: bool,
}

impl<'b> Exchange<'b> {
    pub fn new(shard: Shard) -> Self {
        Self { shard, shares: 0, starts: 0, buckets: Vec::new(), is_closed: false }
    }

    /// One that refuses every exchange.
    pub fn closed(shard: Shard) -> Self {
        Self { is_closed: true, ..Self::new(shard) }
    }

    /// Whether anything has been exchanged.
    pub fn is_used(&self) -> bool {
        self.shares + self.starts + self.buckets.len() > 0
    }

    /// What each replica of this process holds in place of `own`, given its shape there.
    pub fn share(&mut self, own: Expr<'b>, shape_on: impl Fn(usize) -> Shape) -> Result<Vec<Expr<'b>>> {
        ensure!(!self.is_closed, "nothing can be exchanged here");
        if self.shard.replicas == 1 {
            return Ok(vec![own.reshape(shape_on(0))?]);
        }
        let shared = own.apply(Prim::Share(self.shares), &[])?;
        self.shares += 1;
        let peer = |replica| shared.apply(Prim::Peer(replica, Type::new(own.dtype(), shape_on(replica))), &[]);
        (0..self.shard.replicas).map(peer).collect()
    }

    fn start(
        &mut self,
        parts: impl FnOnce() -> Result<Expr<'b>>,
        stand_in: Expr<'b>,
        collective: Collective,
    ) -> Result<Expr<'b>> {
        self.starts += 1;
        if self.shard.replica == 0 {
            parts()?.apply(Prim::Start(self.starts - 1, collective), &[])
        } else {
            Ok(stand_in)
        }
    }

    /// The result of a collective between processes, on every replica.
    fn wait(&mut self, started: Expr<'b>, ty: Type) -> Result<Expr<'b>> {
        let own = if self.shard.replica == 0 {
            started.apply(Prim::Wait(ty.clone()), &[])?
        } else {
            started.builder().zeros(&Type::new(ty.dtype, [0]))?
        };
        Ok(self.share(own, |replica| if replica == 0 { ty.shape.clone() } else { [0].into() })?[0])
    }

    /// Begins to fold `own` over all replicas. The order is fixed, so that each gets the same bits.
    pub fn begin_fold(&mut self, own: Expr<'b>, op: BinaryOp) -> Result<Ticket<'b>> {
        let (shard, shape) = (self.shard, own.shape());
        let fold = |terms: &[Expr<'b>]| terms[1..].iter().fold(terms[0], |total, &term| total.binary(op, term));
        let terms = self.share(own, |_| shape.clone())?;
        if shard.processes == 1 {
            return Ok(Ticket::Done(fold(&terms)));
        }
        if !matches!(own.dtype(), DType::F16 | DType::BF16 | DType::F32 | DType::F64 | DType::I32 | DType::I64) {
            let all = self.gather_processes(fold(&terms))?;
            return Ok(Ticket::Done(all.reduce(op, &[0])?.reshape(shape)?));
        }
        // Each replica folds a slice, and the first one sends them all.
        let slice = |replica| shard.among_replicas(shape.count(), replica);
        let own_slices = terms.iter().map(|term| term.reshape([shape.count()])?.slice_axis(0, slice(shard.replica)));
        let parts =
            self.share(fold(&own_slices.collect::<Result<Vec<_>>>()?), |replica| [slice(replica).len()].into())?;
        let is_open = |bucket: &Bucket| bucket.started.is_none() && (bucket.op, bucket.dtype) == (op, own.dtype());
        let index = self.buckets.iter().rposition(is_open).unwrap_or_else(|| {
            self.buckets.push(Bucket { op, dtype: own.dtype(), parts: Vec::new(), started: None, arrived: None });
            self.buckets.len() - 1
        });
        let ticket = Ticket::InBucket(index, self.buckets[index].ty().count(), shape);
        self.buckets[index].parts.extend(parts);
        if self.buckets[index].ty().bytes() >= BUCKET_BYTES * shard.processes.next_power_of_two().ilog2() as usize {
            self.send(index)?;
        }
        Ok(ticket)
    }

    fn send(&mut self, index: usize) -> Result<Expr<'b>> {
        let Bucket { op, ref parts, started, .. } = self.buckets[index];
        let parts = parts.clone();
        let started =
            started.map_or_else(|| self.start(|| Expr::concat(&parts, 0), parts[0], Collective::AllReduce(op)), Ok)?;
        Ok(*self.buckets[index].started.insert(started))
    }

    pub fn finish_fold(&mut self, ticket: Ticket<'b>) -> Result<Expr<'b>> {
        let (index, start, shape) = match ticket {
            Ticket::Done(total) => return Ok(total),
            Ticket::InBucket(index, start, shape) => (index, start, shape),
        };
        let started = self.send(index)?;
        let arrived = self.buckets[index].arrived.map_or_else(|| self.wait(started, self.buckets[index].ty()), Ok)?;
        self.buckets[index].arrived.insert(arrived).slice_axis(0, start..start + shape.count())?.reshape(shape)
    }

    pub fn all_reduce(&mut self, own: Expr<'b>, op: BinaryOp) -> Result<Expr<'b>> {
        let ticket = self.begin_fold(own, op)?;
        self.finish_fold(ticket)
    }

    /// Every process's value along a new first axis.
    fn gather_processes(&mut self, own: Expr<'b>) -> Result<Expr<'b>> {
        let processes = self.shard.processes;
        let started = self.start(|| Ok(own), own, Collective::AllGather(processes))?;
        self.wait(started, Type::new(own.dtype(), [&[processes], &own.shape()[..]].concat()))
    }

    pub fn all_gather(&mut self, own: Expr<'b>, split: Split, whole: &Shape) -> Result<Expr<'b>> {
        let shard = self.shard;
        let parts = self.share(own, |replica| shard.part(split, whole, replica).flat_shape(whole.count()))?;
        let here = Expr::concat(&parts, 1)?;
        if shard.processes == 1 {
            return here.reshape(whole);
        }
        // Processes send equal amounts, so those with fewer examples pad theirs.
        let examples = |process| Shard { process, ..shard }.examples_of_process().len();
        let longest =
            Part { own: 0..(0..shard.processes).map(examples).max().unwrap_or(0), ..shard.part(split, whole, 0) };
        let padded = here.pad(Span::whole(&here.shape()), longest.flat_shape(whole.count()), here.literal(0.0))?;
        let all = self.gather_processes(padded)?;
        let parts = (0..shard.processes)
            .map(|process| all.slice_axis(0, process..process + 1)?.slice_axis(2, 0..examples(process)));
        Expr::concat(&parts.collect::<Result<Vec<_>>>()?, 2)?.reshape(whole)
    }
}
