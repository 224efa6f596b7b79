//! What members compare before they trust each other's bytes.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use ringstep_tensor::{DType, Error, error};

use crate::{Call, Finish, Merge, Reduction};

#[derive(Clone, Copy, Debug)]
pub enum Op {
    AllReduce,
    ReduceScatter,
    AllGather,
    AllToAll,
    Broadcast,
    Permute,
    Barrier,
}

const OP_NAMES: [&str; 7] =
    ["all-reduce", "reduce-scatter", "all-gather", "all-to-all", "broadcast", "permute", "barrier"];

/// Dimensions past these are compared by the digest alone.
const SHOWN_DIMS: usize = 8;

/// A collective's arguments, in a fixed number of plain bytes.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Signature {
    pub key: u64,
    /// A hash of every argument but the key.
    pub digest: u64,
    op: u8,
    dtype: u8,
    merge: u8,
    finish: u8,
    rank: u32,
    dims: [u64; SHOWN_DIMS],
}

impl Signature {
    /// `details` are the root, the pairs or the subdivisions' offsets.
    #[inline]
    pub fn new(op: Op, call: &Call, reduction: Option<&Reduction>, details: impl IntoIterator<Item = u64>) -> Self {
        let (merge, finish) = reduction.map_or((u8::MAX, u8::MAX), |it| (it.merge as u8, it.finish as u8));
        let (op, dtype, rank) = (op as u8, call.dtype as u8, call.shape.len() as u32);
        let dims = std::array::from_fn(|axis| call.shape.get(axis).map_or(0, |&size| size as u64));
        let kinds = u64::from(u32::from_le_bytes([op, dtype, merge, finish])) << 32 | u64::from(rank);
        let words = call.shape.iter().map(|&size| size as u64).chain(details);
        let digest = words.fold(mix(kinds), |digest, word| mix(digest ^ word));
        Self { key: call.key, digest, op, dtype, merge, finish, rank, dims }
    }

    /// The error for two named members whose signatures differ.
    #[cold]
    pub fn disagreement((name, ours): (&str, &Self), (other_name, theirs): (&str, &Self)) -> Error {
        let differences = [
            (ours.key != theirs.key, "which collective is next"),
            (ours.op != theirs.op, "the kind of collective"),
            (ours.dtype != theirs.dtype, "the dtype"),
            ((ours.rank, ours.dims) != (theirs.rank, theirs.dims), "the shape"),
            (ours.merge != theirs.merge, "the merge op"),
            (ours.finish != theirs.finish, "the final op"),
            (ours.op == Op::Broadcast as u8, "the root"),
            (ours.op == Op::Permute as u8, "the pairs"),
            (ours.rank as usize > SHOWN_DIMS, "the shape or the subdivisions"),
        ];
        let subject = differences.iter().find(|(differs, _)| *differs).map_or("the subdivisions", |found| found.1);
        error!(InvalidArgument, "members disagree on {subject}: {name} called {ours}, and {other_name} called {theirs}")
    }
}

/// A bijection in which every bit affects the others.
#[inline]
fn mix(word: u64) -> u64 {
    const ODD_GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let product = word.wrapping_add(1).wrapping_mul(ODD_GOLDEN_RATIO);
    product ^ product >> 29
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(OP_NAMES.get(usize::from(self.op)).unwrap_or(&"an unknown collective"))?;
        if let (Some(merge), Some(finish)) =
            (Merge::ALL.get(self.merge as usize), Finish::ALL.get(self.finish as usize))
        {
            write!(f, " ({merge:?}, {finish:?})")?;
        }
        if let (Ok(dtype), false) = (DType::from_number(self.dtype.into()), self.op == Op::Barrier as u8) {
            let shown = &self.dims[..SHOWN_DIMS.min(self.rank as usize)];
            write!(f, " of {dtype}{shown:?}{}", if shown.len() < self.rank as usize { "..." } else { "" })?;
        }
        if self.key == 0 { Ok(()) } else { write!(f, " with key {}", self.key) }
    }
}
