//! TensorFlow's subdivided ring, as plain values.
//!
//! N members form S rings, the *subdivisions*. Each is a permutation of the members that keeps a task's members
//! together, and a member's *rank* in it is its position. The tensor is cut into N × S *fields*: field `c * S + s` is
//! *chunk* c of subdivision s. It starts at rank c and goes round its ring twice. In the first pass each member
//! merges its own values in, so that rank c - 1 ends with the result, and the second pass hands that to the others.

use std::ops::Range;

use ringstep_tensor::{Result, bail};
use smallvec::{SmallVec, smallvec};

use crate::Subdivisions;

/// Subdivisions are added until a field is no larger than this.
const FIELD_GOAL_BYTES: usize = 4 << 20;

const FIELD_ALIGNMENT: usize = 64;

/// The offset of each subdivision.
pub type Offsets = SmallVec<[i64; 4]>;

/// The offsets for a tensor of `bytes`, when member i belongs to task `tasks[i]`.
pub fn offsets(subdivisions: &Subdivisions, tasks: &[usize], bytes: usize) -> Result<Offsets> {
    let most_per_device = match *subdivisions {
        Subdivisions::Offsets(ref given) if !given.is_empty() => return Ok(Offsets::from_slice(given)),
        Subdivisions::Offsets(_) | Subdivisions::MaxPerDevice(-1) => return Ok(smallvec![0]),
        Subdivisions::MaxPerDevice(..-1) => bail!(Internal, "max_subdivs_per_device must be at least -1"),
        Subdivisions::MaxPerDevice(_) if bytes == 0 => bail!(Internal, "an empty tensor cannot be subdivided"),
        Subdivisions::MaxPerDevice(0) => 2,
        Subdivisions::MaxPerDevice(most) => most as usize,
    };
    let devices_per_task = tasks.len() / tasks.chunk_by(usize::eq).count();
    let most = most_per_device.saturating_mul(devices_per_task);
    let count = (1..most).find(|count| bytes / (tasks.len() * count) <= FIELD_GOAL_BYTES).unwrap_or(most);
    let stride = (devices_per_task / count).max(1) as i64;
    Ok((0..count as i64).map(|index| if index % 2 == 0 { stride * index } else { -stride * index }).collect())
}

/// The members in the order of the subdivision with this offset.
pub fn permutation(tasks: &[usize], offset: i64) -> Vec<usize> {
    let mut order = Vec::with_capacity(tasks.len());
    for devices in tasks.chunk_by(usize::eq).map(<[usize]>::len) {
        let (first, shift) = (order.len(), (offset.unsigned_abs() % devices as u64) as usize);
        let rotated = (0..devices).map(|index| (index + shift) % devices);
        order.extend(rotated.map(|index| first + if offset < 0 { devices - 1 - index } else { index }));
    }
    order
}

/// The two trips of a field round its ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pass {
    /// What arrives is merged into the field.
    Reduce = 0,
    /// What arrives replaces the field.
    Distribute = 1,
}

/// One transfer of a field, between neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Hop {
    pub pass: Pass,
    pub from: usize,
    pub to: usize,
    /// Whether the receiver then holds every member's values, and applies the final op.
    pub completes: bool,
}

/// The subdivisions of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ring {
    offsets: Offsets,
    /// Each permutation twice over, so that a trip from any rank is a slice.
    orders: Vec<Vec<usize>>,
    size: usize,
}

impl Ring {
    /// The rings with these offsets, of which there must be at least one.
    pub fn new(tasks: &[usize], offsets: &[i64]) -> Self {
        let orders = offsets.iter().map(|&offset| permutation(tasks, offset).repeat(2)).collect();
        Self { offsets: offsets.into(), orders, size: tasks.len() }
    }

    /// The number of members.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The offset of each subdivision.
    pub fn offsets(&self) -> &[i64] {
        &self.offsets
    }

    /// The rank of `member` in each subdivision.
    pub fn ranks(&self, member: usize) -> Vec<usize> {
        self.orders.iter().filter_map(|order| order.iter().position(|&other| other == member)).collect()
    }

    /// How a reduction cuts a tensor of `bytes`, whose elements have `element` bytes each.
    pub fn fields(&self, bytes: usize, element: usize) -> Fields {
        let count = self.size * self.orders.len();
        let least = bytes.div_ceil(count * element) * element;
        // A size that is aligned already still grows, as in TensorFlow.
        Fields { count, stride: (least / FIELD_ALIGNMENT + 1) * FIELD_ALIGNMENT, bytes }
    }

    /// The members in the order in which their values of `field` are merged.
    pub fn fold_order(&self, field: usize) -> &[usize] {
        let (chunk, subdivision) = (field / self.orders.len(), field % self.orders.len());
        &self.orders[subdivision][chunk..chunk + self.size]
    }

    /// The 2 (N - 1) transfers of `field`. Each can start when the one before has ended.
    pub fn hops(&self, field: usize) -> impl Iterator<Item = Hop> {
        (0..2 * (self.size - 1)).map(move |step| self.hop(field, step))
    }

    /// One of the [`hops`](Self::hops).
    pub fn hop(&self, field: usize, step: usize) -> Hop {
        let (order, size) = (self.fold_order(field), self.size);
        let pass = if step < size - 1 { Pass::Reduce } else { Pass::Distribute };
        Hop { pass, from: order[step % size], to: order[(step + 1) % size], completes: step + 2 == size }
    }
}

/// A tensor's bytes, cut into fields. The last ones may be short or empty, and an empty field does not travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fields {
    /// The number of fields.
    pub count: usize,
    /// The bytes of a full field.
    pub stride: usize,
    /// The bytes of the tensor.
    pub bytes: usize,
}

impl Fields {
    /// The bytes that `field` covers.
    pub fn range(&self, field: usize) -> Range<usize> {
        self.bytes.min(field * self.stride)..self.bytes.min((field + 1) * self.stride)
    }

    /// The fields that `bytes` overlaps, each with the overlap.
    pub fn split(&self, bytes: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let stride = self.stride.max(1);
        (bytes.start / stride..)
            .map(move |field| (field, bytes.start.max(field * stride)..bytes.end.min((field + 1) * stride)))
            .take_while(|(_, overlap)| !overlap.is_empty())
    }
}
