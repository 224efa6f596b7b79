//! The innermost loops of a product that skips zeros.
#![allow(unsafe_code)]

use std::array::from_fn;
use std::ops::RangeInclusive;

use fearless_simd::prelude::*;

use super::{Ahead, Right, Rows};
use crate::machine::{MAX_LANES, Machine, Routine, cover, opaque, prefetch};
use crate::tail::BoundTail;

/// The bits of a mask.
pub const MAX_DEPTH: usize = 64;
/// Pairs of vectors across a group. Fewer would wait for their sums, and more would not fit 16 registers.
pub const PAIRS: RangeInclusive<usize> = 3..=7;

/// Rows between two steps of fetching the next group.
pub const FETCH_INTERVAL: usize = 4;

/// That of the usual tile, so that one packed copy serves with and without zeros.
pub const fn panel_width(lanes: usize, registers: usize) -> usize {
    registers / 8 * lanes
}

/// What the innermost loops need to know of a row.
#[derive(Clone, Copy, Default)]
pub struct Row {
    /// A bit for each nonzero element of its piece.
    mask: u64,
    left: usize,
    out: usize,
}

/// Describes `count` rows whose pieces are at least a vector long, and then the last one again.
pub struct Marks<'a> {
    pub left: *const f32,
    pub left_rows: Rows<'a>,
    pub out_rows: Rows<'a>,
    pub count: usize,
    pub depth: usize,
    pub marked: *mut Row,
}

impl Routine for Marks<'_> {
    #[inline(always)]
    unsafe fn run<M: Machine>(&self, machine: M) {
        let Marks { left, left_rows, out_rows, count, depth, marked } = *self;
        for index in 0..=count {
            let [offset, out] = [left_rows, out_rows].map(|rows| rows.offset(index.min(count - 1)));
            let (start, mut zeros) = (left.wrapping_add(offset), 0);
            // SAFETY: the vectors are inside the row, and there is room for each description.
            unsafe {
                let mut mark = |step: usize| {
                    zeros |= (machine.load(start.add(step)).simd_eq(0.0).to_bitmask() & ((1 << M::LANES) - 1)) << step
                };
                // With a constant length, the loop unrolls.
                if depth == MAX_DEPTH {
                    cover(MAX_DEPTH, M::LANES).for_each(|(step, _)| mark(step));
                } else {
                    cover(depth, M::LANES).for_each(|(step, _)| mark(step));
                }
                marked.add(index).write(Row { mask: !zeros & (u64::MAX >> (MAX_DEPTH - depth)), left: offset, out });
            }
        }
    }
}

/// Multiplies marked rows by one group.
pub struct Sums<'a> {
    pub left: *const f32,
    /// As [`Marks`] describes them.
    pub rows: &'a [Row],
    /// Panels of [`panel_width`].
    pub right: Right,
    pub next_right: Option<Ahead>,
    pub depth: usize,
    pub pairs: usize,
    pub out: *mut f32,
    pub accumulate: bool,
    pub tail: Option<&'a BoundTail>,
}

impl Routine for Sums<'_> {
    #[inline(always)]
    unsafe fn run<M: Machine>(&self, machine: M) {
        macro_rules! dispatch {
            ($($pairs:literal)*) => {
                match self.pairs {
                    // SAFETY: the caller's promise.
                    $($pairs if const { M::LANES >= 8 } => unsafe { machine.call(&Across::<{ 2 * $pairs }>(self)) },)*
                    _ => unreachable!("no such group is planned"),
                }
            };
        }
        dispatch!(3 4 5 6 7)
    }
}

struct Across<'a, const VECTORS: usize>(&'a Sums<'a>);

impl<const VECTORS: usize> Routine for Across<'_, VECTORS> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain counted loops unroll reliably")]
    unsafe fn run<M: Machine>(&self, machine: M) {
        let Sums { left, rows, right, ref next_right, depth, out, accumulate, tail, .. } = *self.0;
        let residual = tail.and_then(|tail| tail.residual_at(out));
        let (zero, offsets) = (machine.splat(0.0), from_fn::<_, VECTORS, _>(|vector| vector * M::LANES));
        let width = const { panel_width(M::LANES, M::REGISTERS) };
        let starts = offsets.map(|at| opaque(right.data.wrapping_add(at / width * right.panel + at % width)));
        // SAFETY: the masks mark only steps inside the rows and the group, and each row has the group's columns.
        unsafe {
            macro_rules! add_step {
                ($sums:expr, $factor:expr, $step:expr) => {{
                    let (factor, at) = ($factor, $step * width);
                    for vector in 0..VECTORS {
                        let terms = machine.load(starts[vector & !1].add(at + vector % 2 * M::LANES));
                        $sums[vector] = factor.mul_add(terms, $sums[vector]);
                    }
                }};
            }
            let mut probe = [zero; VECTORS];
            for step in 0..depth {
                add_step!(probe, zero, step);
            }
            for vector in 1..VECTORS {
                probe[0] += probe[vector];
            }
            let is_finite = !probe[0].is_nan().any_true();
            let forced = if is_finite { 0 } else { u64::MAX >> (MAX_DEPTH - depth) };
            for (index, pair) in rows.windows(2).enumerate() {
                let (row, next) = (pair[0], pair[1]);
                let (factors, at, mut mask) = (left.add(row.left), row.out, row.mask | forced);
                if let Some(residual) = residual {
                    (0..VECTORS * M::LANES).step_by(MAX_LANES).for_each(|line| prefetch(residual.add(next.out + line)));
                }
                if index % FETCH_INTERVAL == 0 {
                    next_right.iter().for_each(Ahead::advance);
                }
                let mut sums = [[zero; VECTORS]];
                while mask != 0 {
                    let step = mask.trailing_zeros() as usize;
                    let mut bits = *factors.add(step).cast::<u32>();
                    // By way of a general register, as the sums take all the loads that vectors can have. With the
                    // widest vectors that costs more than one more load.
                    if M::LANES < MAX_LANES {
                        bits = opaque(std::ptr::without_provenance::<u8>(bits as usize)).addr() as u32;
                    }
                    add_step!(sums[0], machine.splat(f32::from_bits(bits)), step);
                    mask &= mask - 1;
                }
                if accumulate {
                    for vector in 0..VECTORS {
                        sums[0][vector] += machine.load(out.add(at + offsets[vector]));
                    }
                }
                if let Some(tail) = tail {
                    tail.apply(machine, &mut sums, (out, &[at]), (0, &offsets));
                }
                for vector in 0..VECTORS {
                    machine.store(out.add(at + offsets[vector]), sums[0][vector]);
                }
            }
        }
    }
}
