//! The innermost loops: one tile in registers.
#![allow(unsafe_code)]

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{Ahead, Product};
use crate::machine::{MAX_LANES, Machine, Routine, opaque, prefetch};

/// The part of a product that has tiles of one shape.
pub struct Tiles<'a, const ROWS: usize, const VECTORS: usize> {
    pub product: &'a Product<'a>,
    pub rows: Range<usize>,
    pub panels: Range<usize>,
    pub ahead: [Option<&'a Ahead>; 2],
}

impl<const ROWS: usize, const VECTORS: usize> Routine for Tiles<'_, ROWS, VECTORS> {
    #[inline(always)]
    unsafe fn run<M: Machine>(&self, machine: M) {
        let product = self.product;
        // Each row fetches its share of the bytes of the next panels.
        let share = |bytes: usize| if product.right.next == 0 { 0 } else { bytes.div_ceil(product.rows) };
        let step_bytes = product.right.step * size_of::<f32>();
        let (row_share, pace) =
            (share(step_bytes * product.left.runs.len() * product.left.run_len), share(step_bytes * ROWS));
        let mut row = self.rows.start;
        while row < self.rows.end {
            let stream = (product.right.next * size_of::<f32>() as isize + (row * row_share) as isize, pace);
            let left_rows = product.left.rows.offsets::<ROWS>(row);
            let out_rows = product.out_rows.offsets::<ROWS>(row);
            for panel in self.panels.clone() {
                let column = panel * product.tile.columns;
                if let [Some(left), right] = self.ahead {
                    for row in out_rows {
                        for line in (0..VECTORS * M::LANES).step_by(MAX_LANES) {
                            prefetch(product.out.wrapping_add(row + column + line));
                        }
                    }
                    left.advance();
                    if let Some(right) = right {
                        right.advance();
                    }
                }
                // SAFETY: the rows and the panel lie inside the product.
                unsafe {
                    self.fetch_for_tail(&out_rows, column);
                    let sums =
                        self.multiply(machine, &left_rows, product.right.data.add(panel * product.right.panel), stream);
                    self.store(machine, sums, &out_rows, column);
                }
            }
            row += ROWS;
        }
    }
}

#[allow(clippy::needless_range_loop, reason = "plain counted loops unroll reliably, and keep the tile in registers")]
impl<const ROWS: usize, const VECTORS: usize> Tiles<'_, ROWS, VECTORS> {
    /// Asks for the lines that a tail is about to read and write.
    #[inline(always)]
    fn fetch_for_tail(&self, rows: &[usize; ROWS], column: usize) {
        let Some(tail) = self.product.tail else { return };
        let out = self.product.out.wrapping_add(column).cast_const();
        rows.iter().for_each(|&row| prefetch(out.wrapping_add(row)));
        if let Some(residual) = tail.residual_at(out) {
            rows.iter().for_each(|&row| prefetch(residual.wrapping_add(row)));
        }
    }

    #[inline(always)]
    unsafe fn multiply<M: Machine>(
        &self,
        machine: M,
        rows: &[usize; ROWS],
        mut right: *const f32,
        (distance, pace): (isize, usize),
    ) -> [[M::Vector; VECTORS]; ROWS] {
        let (left, right_step) = (&self.product.left, self.product.right.step);
        let mut next = right.wrapping_byte_offset(distance);
        let mut sums = [[machine.splat(0.0); VECTORS]; ROWS];
        for &run in left.runs {
            let mut at = left.data.wrapping_add(run);
            for _ in 0..left.run_len {
                let mut factors = [machine.splat(0.0); VECTORS];
                for vector in 0..VECTORS {
                    // SAFETY: inside the panel.
                    factors[vector] = unsafe { machine.load(right.add(vector * M::LANES)) };
                }
                for row in 0..ROWS {
                    // SAFETY: inside the left operand.
                    let value = machine.splat(unsafe { *at.wrapping_add(rows[row]) });
                    for vector in 0..VECTORS {
                        sums[row][vector] = value.mul_add(factors[vector], sums[row][vector]);
                    }
                }
                at = opaque(at.wrapping_add(left.step));
                right = right.wrapping_add(right_step);
                prefetch(next);
                next = opaque(next.wrapping_byte_add(pace));
            }
        }
        sums
    }

    #[inline(always)]
    unsafe fn store<M: Machine>(
        &self,
        machine: M,
        mut sums: [[M::Vector; VECTORS]; ROWS],
        rows: &[usize; ROWS],
        column: usize,
    ) {
        let Product { accumulate, tail, .. } = *self.product;
        let (out, columns) = (self.product.out.wrapping_add(column), self.product.columns - column);
        let mut spare = std::mem::MaybeUninit::<[[[f32; MAX_LANES]; VECTORS]; ROWS]>::uninit();
        let spare = spare.as_mut_ptr().cast::<f32>();
        let mut offsets: [usize; VECTORS] = std::array::from_fn(|vector| vector * M::LANES);
        // SAFETY: whole vectors go to the output only if it has those columns, and otherwise to `spare`.
        unsafe {
            if VECTORS > 1 && columns < VECTORS * M::LANES {
                // The last vector moves back to end with the columns. The lanes that it repeats get the same results.
                offsets[VECTORS - 1] = columns - M::LANES;
                for row in 0..ROWS {
                    machine.store(spare.add(2 * row * M::LANES), sums[row][VECTORS.saturating_sub(2)]);
                    machine.store(spare.add((2 * row + 1) * M::LANES), sums[row][VECTORS - 1]);
                }
                for row in 0..ROWS {
                    sums[row][VECTORS - 1] = machine.load(spare.add(2 * row * M::LANES + columns % M::LANES));
                }
            } else if columns < VECTORS * M::LANES {
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        machine.store(spare.add((row * VECTORS + vector) * M::LANES), sums[row][vector]);
                    }
                }
                store_narrow(spare, VECTORS * M::LANES, out, rows, columns, accumulate);
                if let Some(tail) = tail {
                    machine.call(&crate::tail::Ragged {
                        tail,
                        out: self.product.out,
                        rows,
                        columns: column..column + columns,
                    });
                }
                return;
            }
            if accumulate {
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        sums[row][vector] += machine.load(out.add(rows[row] + offsets[vector]));
                    }
                }
            }
            if let Some(tail) = tail {
                tail.apply(machine, &mut sums, (out, rows), (column, &offsets));
            }
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    machine.store(out.add(rows[row] + offsets[vector]), sums[row][vector]);
                }
            }
        }
    }
}

/// Moves the first `columns` floats of each row of a tile to the output.
#[inline(never)]
unsafe fn store_narrow(
    tile: *const f32,
    pitch: usize,
    out: *mut f32,
    rows: &[usize],
    columns: usize,
    accumulate: bool,
) {
    #[inline(always)]
    unsafe fn put<const N: usize>(from: *const f32, to: *mut f32, accumulate: bool) {
        // SAFETY: the caller passes `N` floats of each.
        let (from, to) = unsafe { (*from.cast::<[f32; N]>(), &mut *to.cast::<[f32; N]>()) };
        *to = if accumulate { std::array::from_fn(|lane| to[lane] + from[lane]) } else { from };
    }
    let (fours, twos) = (columns & !3, columns & !1);
    for (row, &offset) in rows.iter().enumerate() {
        // SAFETY: every access ends within `columns`.
        unsafe {
            let (from, to) = (tile.add(row * pitch), out.add(offset));
            // Hiding the index keeps this short loop from becoming a call of `memcpy`.
            (0..fours / 4)
                .map(std::hint::black_box)
                .for_each(|four| put::<4>(from.add(4 * four), to.add(4 * four), accumulate));
            if twos > fours {
                put::<2>(from.add(fours), to.add(fours), accumulate);
            }
            if columns > twos {
                put::<1>(from.add(twos), to.add(twos), accumulate);
            }
        }
    }
}
