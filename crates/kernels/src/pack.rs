//! Copying a strided matrix into contiguous panels.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use crate::Isa;
use crate::machine::{MAX_LANES, Machine, Routine, cover};
use crate::split::chunks;

/// Rows copied together: few enough streams for the prefetcher, and enough to write whole lines of each panel.
const ROWS_AT_ONCE: usize = 8;

/// Copies `from[row * strides[0] + column * strides[1]]` to `to[column / width * panel + row * width + column % width]`.
/// The rest of the last panel holds anything afterwards.
#[derive(Clone, Copy)]
pub struct Pack {
    pub from: *const f32,
    pub strides: [usize; 2],
    pub rows: usize,
    pub columns: usize,
    pub to: *mut f32,

    pub width: usize,
    pub panel: usize,
}

impl Pack {
    /// # Safety
    /// As for [`Routine::run`].
    pub unsafe fn run_on(&self, isa: Isa) {
        let isa = isa.dividing(self.width);
        // SAFETY: the caller's promise; one lane makes no assumption about strides.
        unsafe {
            match self.strides {
                [_, 1] if self.width > 1 => isa.execute(&Straight(self)),
                [1, _] => isa.fitting(self.rows).execute(&Transposing(self)),
                _ => isa.fitting(1).execute(&Transposing(self)),
            }
        }
    }
}

/// For contiguous rows.
struct Straight<'a>(&'a Pack);

impl Routine for Straight<'_> {
    #[inline(always)]
    unsafe fn run<M: Machine>(&self, machine: M) {
        let Pack { from, strides: [stride, _], rows, columns, to, width, panel } = *self.0;
        for rows in chunks(0..rows, ROWS_AT_ONCE) {
            for (index, columns) in chunks(0..columns, width).enumerate() {
                // SAFETY: only the matrix's own columns are read, and written inside their panel.
                unsafe {
                    let (from, to) = (from.add(columns.start), to.add(index * panel));
                    if columns.len() < M::LANES {
                        for column in 0..columns.len() {
                            rows.clone()
                                .for_each(|row| *to.add(row * width + column) = *from.add(row * stride + column));
                        }
                        continue;
                    }
                    for (column, _) in cover(columns.len(), M::LANES) {
                        let (from, to) = (from.add(rows.start * stride + column), to.add(rows.start * width + column));
                        for row in 0..ROWS_AT_ONCE {
                            if row < rows.len() {
                                machine.store(to.add(row * width), machine.load(from.add(row * stride)));
                            }
                        }
                    }
                }
            }
        }
    }
}

/// For contiguous columns of at least a vector.
struct Transposing<'a>(&'a Pack);

impl Routine for Transposing<'_> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain counted loops unroll reliably")]
    unsafe fn run<M: Machine>(&self, machine: M) {
        let Pack { from, strides, rows, columns, to, width, panel } = *self.0;
        for (index, columns) in chunks(0..columns, width).enumerate() {
            for group in chunks(columns.clone(), M::LANES) {
                let to = to.wrapping_add(index * panel + group.start - columns.start);
                for (row, _) in cover(rows, M::LANES) {
                    let mut square = [machine.splat(0.0); MAX_LANES];
                    for lane in 0..M::LANES {
                        let column = (group.start + lane).min(group.end - 1);
                        let from = from.wrapping_add(row * strides[0] + column * strides[1]);

                        // SAFETY: a vector of one of the matrix's columns.
                        square[lane] = unsafe { machine.load(from) };
                    }
                    // Each perfect shuffle moves one bit of the lane's index into the vector's index.
                    for _ in 0..M::LANES.ilog2() {
                        let before = square;
                        for pair in 0..M::LANES / 2 {
                            (square[2 * pair], square[2 * pair + 1]) =
                                before[pair].interleave(before[pair + M::LANES / 2]);
                        }
                    }
                    for lane in 0..M::LANES {
                        // SAFETY: the panel is a whole number of vectors wide.
                        unsafe { machine.store(to.add((row + lane) * width), square[lane]) };
                    }
                }
            }
        }
    }
}
