//! Collectives between the replicas of one process, which read each other's buffers in place.
//!
//! Each is one `Share` and ordinary primitives over the `Peer` values, so it fuses with whatever uses it.

use ringstep_tensor::{Result, Shape};

use super::{Shard, Split};
use crate::{BinaryOp, Expr, Prim, Type};

/// Numbers the exchanges. Which ones happen depends on labels alone, so all replicas agree on the numbers.
pub(super) struct Exchange {
    shard: Shard,
    count: usize,
}

impl Exchange {
    pub fn new(shard: Shard) -> Self {
        Self { shard, count: 0 }
    }

    /// What each replica holds in place of `own`, given its shape there.
    fn share<'b>(&mut self, own: Expr<'b>, shape_on: impl Fn(usize) -> Shape) -> Result<Vec<Expr<'b>>> {
        let shared = own.apply(Prim::Share(self.count), &[])?;
        self.count += 1;
        let peer = |replica| shared.apply(Prim::Peer(replica, Type::new(own.dtype(), shape_on(replica))), &[]);
        (0..self.shard.replicas).map(peer).collect()
    }

    /// Folds in the order of the replicas, so that each gets the same bits.
    pub fn all_reduce<'b>(&mut self, own: Expr<'b>, op: BinaryOp) -> Result<Expr<'b>> {
        let terms = self.share(own, |_| own.shape())?;
        Ok(terms[1..].iter().fold(terms[0], |total, &term| total.binary(op, term)))
    }

    pub fn all_gather<'b>(&mut self, own: Expr<'b>, split: Split, whole: &Shape) -> Result<Expr<'b>> {
        let shard = self.shard;
        let parts = self.share(own, |replica| shard.part(split, whole, replica).flat_shape(whole.count()))?;
        Expr::concat(&parts, 1)?.reshape(whole)
    }
}
