//! The innermost loops for a product with too few columns to fill a vector.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use super::{Product, Tile};
use crate::machine::{Machine, Routine, opaque};
use crate::split::chunks;

const ROWS: usize = Tile::DOTS.rows;

pub struct Dots<'a>(pub &'a Product<'a>);

impl Routine for Dots<'_> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain counted loops unroll reliably")]
    unsafe fn run<M: Machine>(&self, machine: M) {
        let Product { rows, columns, left, right, out, out_rows, .. } = *self.0;
        // A run's last vector overlaps the one before, unless the run is whole vectors.
        let (whole, last) = (left.run_len / M::LANES, left.run_len - M::LANES);
        let repeated = whole * M::LANES - last;
        for rows in chunks(0..rows, ROWS) {
            // A short group computes its last row several times.
            let offsets: [usize; ROWS] =
                std::array::from_fn(|row| left.rows.offset((rows.start + row).min(rows.end - 1)));
            for column in 0..columns {
                let mut sums = [machine.splat(0.0); ROWS];
                // SAFETY: every load ends within its run, and every store is to one of the product's rows.
                unsafe {
                    for (index, &run) in left.runs.iter().enumerate() {
                        let factors = right.data.add(column * right.panel + index * left.run_len);
                        for step in (0..whole).map(|vector| vector * M::LANES) {
                            let (at, factor) =
                                (opaque(left.data.wrapping_add(run + step)), machine.load(factors.add(step)));
                            for row in 0..ROWS {
                                sums[row] = machine.load(at.add(offsets[row])).mul_add(factor, sums[row]);
                            }
                        }
                        if repeated < M::LANES {
                            let (at, factor) = (left.data.wrapping_add(run + last), machine.load(factors.add(last)));
                            for row in 0..ROWS {
                                let sum = machine.load(at.add(offsets[row])).mul_add(factor, sums[row]);
                                sums[row] = machine.after(repeated, sums[row], sum);
                            }
                        }
                    }
                    for row in 0..ROWS {
                        if row < rows.len() {
                            *out.add(out_rows.offset(rows.start + row) + column) = sums[row].reduce_sum();
                        }
                    }
                }
            }
        }
    }
}
