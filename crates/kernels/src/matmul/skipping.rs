//! Products whose left operand is found to be largely zeros, as behind a rectifier or in one-hot features.
//!
//! A panel of the right operand stays in L1. Each row of the left operand has a mask of its nonzero elements, and
//! adds up just those rows of the panel. A panel with an infinity or a NaN skips nothing, as zero times that is NaN.
#![allow(unsafe_code)]

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::Isa;
use crate::machine::{Machine, Routine, cover, opaque};
use crate::pack::Pack;
use crate::plan::Finisher;
use crate::product::Ahead;
use crate::split::{chunks, even_size};
use crate::tail::BoundTail;

/// Vectors across a panel: as many sums as hide the latency of two FMAs a cycle.
const VECTORS: usize = 8;
/// Floats in a panel: half of L1.
const PANEL: usize = 4096;
/// The bits of a mask.
const MAX_DEPTH: usize = 64;
/// Rows and columns of a block of the output, which stays in L2.
const BLOCK: usize = 256;
/// Elements that are looked at, and how many of them must be zero. The two methods are level at about 30%.
const SAMPLE: usize = 128;
const ENOUGH_ZEROS: usize = SAMPLE * 3 / 8;

/// A rectangle of one product's output, or of one term of it.
pub(super) struct Skipping<'a> {
    pub isa: Isa,
    pub matrices: [*const f32; 2],
    pub strides: [[usize; 2]; 2],
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub depth: Range<usize>,
    /// The output of the whole batch, its width, and where this product begins among its rows.
    pub out: (*mut f32, usize, usize),
    pub tail: Option<&'a BoundTail>,
}

impl Skipping<'_> {
    pub const SCRATCH: usize = PANEL + BLOCK * MAX_DEPTH;

    /// Whether a rectangle is large enough to repay its masks and panels. With narrower vectors, loads are the limit.
    pub fn suits(isa: Isa, [m, n, k]: [usize; 3], lhs: [usize; 2]) -> bool {
        isa.lanes() >= 8 && m >= 32 && n >= 2 * MAX_DEPTH && k >= MAX_DEPTH / 2 && lhs.contains(&1)
    }

    fn left(&self, row: usize, step: usize) -> *const f32 {
        self.matrices[0].wrapping_add(row * self.strides[0][0] + step * self.strides[0][1])
    }

    /// Computes the columns that fill whole panels if there are enough zeros, and returns the columns that are left.
    ///
    /// # Safety
    /// The rectangle lies inside the operands, the caller alone writes it, and `scratch` has `SCRATCH` floats.
    pub unsafe fn run(&self, scratch: *mut f32, finisher: &mut Finisher) -> Range<usize> {
        let (rows, depth, width) = (&self.rows, &self.depth, VECTORS * self.isa.lanes());
        let rest = self.columns.end - self.columns.len() % width..self.columns.end;
        // The steps follow the golden ratio, which falls in with no pattern of the data.
        let spread = |index: usize| (usize::from((index as u16).wrapping_mul(40_503)) * depth.len()) >> 16;
        // SAFETY: the elements are inside the left operand.
        let is_zero = |&index: &usize| unsafe {
            *self.left(rows.start + index * rows.len() / SAMPLE, depth.start + spread(index)) == 0.0
        };
        // A few elements tell a dense operand.
        if depth.len() < self.isa.lanes()
            || !(0..SAMPLE).step_by(8).any(|index| is_zero(&index))
            || (0..SAMPLE).filter(is_zero).count() < ENOUGH_ZEROS
        {
            return self.columns.clone();
        }
        for rows in chunks(rows.clone(), even_size(rows.len(), BLOCK)) {
            for columns in chunks(self.columns.start..rest.start, BLOCK) {
                // SAFETY: the caller's promise; the block is finished after all its depth.
                unsafe {
                    for depth in chunks(depth.clone(), PANEL / width) {
                        self.run_block(&rows, &columns, depth, scratch);
                    }
                    let (_, pitch, first) = self.out;
                    finisher.add_rectangle(first + rows.start..first + rows.end, columns, pitch);
                }
            }
        }
        rest
    }

    unsafe fn run_block(&self, rows: &Range<usize>, columns: &Range<usize>, depth: Range<usize>, scratch: *mut f32) {
        let ([lhs, rhs], (out, pitch, first), width) = (self.strides, self.out, VECTORS * self.isa.lanes());
        let (mut left, mut masks) = ((self.left(rows.start, depth.start), lhs[0]), [0; BLOCK]);
        let right = |step: usize, column: usize| self.matrices[1].wrapping_add(step * rhs[0] + column * rhs[1]);
        // SAFETY: all that is read lies in this block of the operands, and the scratch has room for both copies.
        unsafe {
            if lhs[1] != 1 {
                let (from, to) = (left.0, scratch.add(PANEL));
                Pack { from, strides: lhs, rows: rows.len(), columns: depth.len(), to, width: MAX_DEPTH, panel: 0 }
                    .run_on(self.isa);
                left = (to, MAX_DEPTH);
            }
            let marks = Marks { left, rows: rows.len(), depth: depth.len(), masks: masks.as_mut_ptr() };
            self.isa.fitting(depth.len()).execute(&marks);
            for column in columns.clone().step_by(width) {
                let from = right(depth.start, column);
                Pack { from, strides: rhs, rows: depth.len(), columns: width, to: scratch, width, panel: 0 }
                    .run_on(self.isa);
                let next = if column + width < columns.end {
                    right(depth.start, column + width)
                } else {
                    right(depth.end, columns.start)
                };
                self.isa.execute(&Sums {
                    left,
                    masks: &masks[..rows.len()],
                    panel: (scratch, depth.len()),
                    out: (out.add(column), (first + rows.start) * pitch, pitch),
                    accumulate: depth.start > self.depth.start,
                    tail: self.tail.filter(|_| depth.end == self.depth.end).map(|tail| (tail, column)),
                    ahead: Ahead::new(next, [depth.len(), width], rhs, rows.len()),
                });
            }
        }
    }
}

/// Sets a bit for each nonzero element of rows that are at least a vector long.
struct Marks {
    /// The first row, and the distance to the next.
    left: (*const f32, usize),
    rows: usize,
    depth: usize,
    masks: *mut u64,
}

impl Routine for Marks {
    #[inline(always)]
    unsafe fn run<M: Machine>(&self, machine: M) {
        for row in 0..self.rows {
            let mut zeros = 0;
            // SAFETY: the vectors are inside the row, and there is a mask for each row.
            unsafe {
                for (step, _) in cover(self.depth, M::LANES) {
                    let lanes = machine.load(self.left.0.add(row * self.left.1 + step)).simd_eq(0.0).to_bitmask();
                    zeros |= (lanes & ((1 << M::LANES) - 1)) << step;
                }
                *self.masks.add(row) = !zeros & (u64::MAX >> (MAX_DEPTH - self.depth));
            }
        }
    }
}

/// Multiplies marked rows by one panel.
struct Sums<'a> {
    left: (*const f32, usize),
    masks: &'a [u64],
    /// With its depth.
    panel: (*const f32, usize),
    /// The panel's column in the first row of the whole output, the offset of the first row here, and the pitch.
    out: (*mut f32, usize, usize),
    accumulate: bool,
    /// With the panel's first column.
    tail: Option<(&'a BoundTail, usize)>,
    ahead: Option<Ahead>,
}

impl Routine for Sums<'_> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain counted loops unroll reliably")]
    unsafe fn run<M: Machine>(&self, machine: M) {
        let Sums { left, panel: (panel, depth), out: (out, first, pitch), accumulate, .. } = *self;
        let (zero, offsets) = (machine.splat(0.0), std::array::from_fn::<_, VECTORS, _>(|vector| vector * M::LANES));
        // SAFETY: the masks mark only steps inside the rows and the panel, and each row has the panel's columns.
        unsafe {
            macro_rules! add_step {
                ($sums:expr, $factor:expr, $step:expr) => {{
                    let (factor, terms) = ($factor, opaque(panel.add($step * VECTORS * M::LANES)));
                    for vector in 0..VECTORS {
                        $sums[vector] = factor.mul_add(machine.load(terms.add(vector * M::LANES)), $sums[vector]);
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
            for (row, &mask) in self.masks.iter().enumerate() {
                let (factors, at, mut mask) = (left.0.add(row * left.1), first + row * pitch, mask | forced);
                if let Some(ahead) = &self.ahead {
                    ahead.advance();
                }
                let mut sums = [[zero; VECTORS]];
                while mask != 0 {
                    let step = mask.trailing_zeros() as usize;
                    add_step!(sums[0], machine.splat(*factors.add(step)), step);
                    mask &= mask - 1;
                }
                if accumulate {
                    for vector in 0..VECTORS {
                        sums[0][vector] += machine.load(out.add(at + offsets[vector]));
                    }
                }
                if let Some((tail, column)) = self.tail {
                    tail.apply(machine, &mut sums, (out, &[at]), (column, &offsets));
                }
                for vector in 0..VECTORS {
                    machine.store(out.add(at + offsets[vector]), sums[0][vector]);
                }
            }
        }
    }
}
