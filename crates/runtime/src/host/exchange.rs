//! One member's part in one collective, on tensors.

use ringstep_collective::{Call, Group, Reduction};
use ringstep_tensor::{Result, Shape, Tensor, ensure};

#[derive(Debug)]
pub(super) enum Exchange {
    Reduce(Reduction),
    ReduceScatter(Reduction),
    Gather,
    AllToAll,
    Broadcast { root: usize },
    Permute(Vec<(usize, usize)>),
}

impl Exchange {
    /// The shape of the result among this many members, if the input suits it.
    pub fn output_shape(&self, input: &Tensor, members: usize) -> Result<Shape> {
        let shape = input.shape();
        ensure!(input.dtype().is_plain(), "it cannot carry {}", input.dtype());
        if matches!(self, Self::Reduce(_) | Self::Broadcast { .. } | Self::Permute(_)) {
            return Ok(shape.clone());
        }
        ensure!(shape.rank() > 0, "the input must have an axis, but is a scalar");
        if let Self::Gather = self {
            return Ok(shape.with(0, shape[0].saturating_mul(members)));
        }
        ensure!(shape[0].is_multiple_of(members), "the shape {shape} cannot be split among {members} members");
        Ok(if let Self::AllToAll = self { shape.clone() } else { shape.with(0, shape[0] / members) })
    }

    /// Takes part as `member`. A reduction or broadcast reuses the input's memory if nothing else holds it.
    pub fn run(&self, member: &Group, mut input: Tensor, call: &Call) -> Result<Tensor> {
        let shape = self.output_shape(&input, member.size());
        let fresh = |fill: &dyn Fn(&mut [u8]) -> Result<()>| Tensor::filled_by(call.dtype, shape?, fill);
        match self {
            Self::Reduce(reduction) => member.all_reduce(input.bytes_mut()?, call, reduction).map(|()| input),
            Self::Broadcast { root } => member.broadcast(input.bytes_mut()?, *root, call).map(|()| input),
            Self::ReduceScatter(reduction) => fresh(&|to| member.reduce_scatter(input.bytes(), to, call, reduction)),
            Self::Gather => fresh(&|to| member.all_gather(input.bytes(), to, call)),
            Self::AllToAll => fresh(&|to| member.all_to_all(input.bytes(), to, call)),
            Self::Permute(pairs) => fresh(&|to| member.permute(input.bytes(), to, pairs, call)),
        }
    }
}

/// A tensor of this shape whose equal blocks are those of `input` at the positions in `order`.
pub(super) fn rearranged(
    input: &Tensor,
    shape: Shape,
    blocks: usize,
    order: impl Fn(usize) -> usize,
) -> Result<Tensor> {
    let size = input.bytes().len().checked_div(blocks).unwrap_or(0).max(1);
    Tensor::filled_by(input.dtype(), shape, |output| {
        for (index, block) in output.chunks_exact_mut(size).enumerate() {
            block.copy_from_slice(&input.bytes()[order(index) * size..][..size]);
        }
        Ok(())
    })
}
