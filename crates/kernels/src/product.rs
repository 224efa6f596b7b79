//! The register-tiled product behind matrix multiplication and every dense convolution.
//!
//! A tile of a few rows by a few vectors stays in registers while the contraction runs. The left operand is read one
//! float at a time, so it can have any layout: each row begins where a table says, and the contraction is a list of
//! *runs* of evenly spaced floats. That makes a convolution a product without copying its windows. The right operand
//! is read by vectors, in *panels* as wide as a tile.
#![allow(unsafe_code)]

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::Isa;
use crate::machine::{MAX_LANES, Machine, Routine, opaque};

/// More rows would not leave x86-64 a general register for each.
const MAX_ROWS: usize = 8;
const MAX_VECTORS: usize = 4;

/// The tallest tile of that width: beside it, a row of the right operand and a float of the left need registers, and
/// the compiler spills unless one is left over.
const fn tallest(vectors: usize, registers: usize) -> usize {
    let rows = registers.saturating_sub(vectors + 2) / vectors;
    if rows < MAX_ROWS { rows } else { MAX_ROWS }
}

/// The shape of a full tile.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub rows: usize,
    /// The width of a panel, in floats.
    pub columns: usize,
}

impl Tile {
    /// The best tile for a product of that size: 6 rows by 2 vectors with 16 registers and 6 by 4 with 32, unless
    /// another width wastes less.
    pub fn choose(isa: Isa, rows: usize, columns: usize) -> Tile {
        let needed = columns.div_ceil(isa.lanes());
        let vectors = if rows <= tallest(MAX_VECTORS, isa.registers()) || isa.registers() > 16 {
            needed.div_ceil(needed.div_ceil(MAX_VECTORS))
        } else {
            needed.min(2)
        };
        Tile { rows: tallest(vectors, isa.registers()), columns: vectors * isa.lanes() }
    }
}

/// Where the rows of a matrix begin.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    Strided(usize),
    Listed(&'a [usize]),
}

impl Rows<'_> {
    #[inline(always)]
    fn offsets<const ROWS: usize>(self, first: usize) -> [usize; ROWS] {
        let mut offsets = [0; ROWS];
        match self {
            Rows::Strided(stride) => (0..ROWS).for_each(|row| offsets[row] = (first + row) * stride),
            Rows::Listed(list) => offsets.copy_from_slice(&list[first..first + ROWS]),
        }
        offsets
    }
}

/// The left operand: step `p` of run `s` in row `r` is at `rows[r] + runs[s] + p * step`.
#[derive(Clone, Copy)]
pub struct Left<'a> {
    pub data: *const f32,
    pub rows: Rows<'a>,
    pub runs: &'a [usize],
    pub run_len: usize,
    pub step: usize,
}

impl<'a> Left<'a> {
    /// A matrix with one run of `depth` steps.
    pub fn matrix(data: *const f32, rows: Rows<'a>, depth: usize, step: usize) -> Self {
        Left { data, rows, runs: &[0], run_len: depth, step }
    }
}

/// The right operand: column `c` of panel `j` at step `p`, counted through all runs, is at `j * panel + p * step + c`.
/// It is read in whole vectors; what lies past the last column does not matter.
#[derive(Clone, Copy)]
pub struct Right {
    pub data: *const f32,
    pub step: usize,
    pub panel: usize,
}

impl Right {
    /// A row-major matrix, read where it lies.
    pub fn matrix(data: *const f32, row_stride: usize, tile: Tile) -> Self {
        Right { data, step: row_stride, panel: tile.columns }
    }

    /// Contiguous panels of `depth` rows each.
    pub fn packed(data: *const f32, depth: usize, tile: Tile) -> Self {
        Right { data, step: tile.columns, panel: depth * tile.columns }
    }
}

/// `out = left * right`, or `out += left * right`.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub tile: Tile,
    pub rows: usize,
    pub columns: usize,
    pub left: Left<'a>,
    pub right: Right,
    pub out: *mut f32,
    pub out_rows: Rows<'a>,
    pub accumulate: bool,
}

impl Routine for Product<'_> {
    #[inline(always)]
    unsafe fn run<M: Machine>(&self, machine: M) {
        // Tiles of two neighbouring heights cover the rows, so none is too short to hide the latency of its FMAs.
        let tiles = self.rows.div_ceil(self.tile.rows);
        let height = self.rows.div_ceil(tiles);
        let tall_rows = (self.rows - (height - 1) * tiles) * height;
        let vectors = self.tile.columns / M::LANES;
        let needed = self.columns.div_ceil(M::LANES);
        let (wide_panels, last_vectors) = (needed / vectors, needed % vectors);
        for (height, rows) in [(height, 0..tall_rows), (height - 1, tall_rows..self.rows)] {
            for (vectors, panels) in [(vectors, 0..wide_panels), (last_vectors, wide_panels..wide_panels + 1)] {
                if rows.is_empty() || panels.is_empty() || vectors == 0 {
                    continue;
                }
                let rows = rows.clone();
                macro_rules! dispatch {
                    ($($vectors:literal: $($height:literal)*;)*) => {
                        match (vectors, height) {
                            $($(($vectors, $height) if const { $height <= tallest($vectors, M::REGISTERS) } => {
                                // SAFETY: the tiles lie inside the product.
                                unsafe { machine.call(&Tiles::<$height, $vectors> { product: self, rows, panels }) }
                            })*)*
                            _ => unreachable!("the tile was chosen for another instruction set"),
                        }
                    };
                }
                dispatch!(1: 1 2 3 4 5 6 7 8; 2: 1 2 3 4 5 6 7 8; 3: 1 2 3 4 5 6 7 8; 4: 1 2 3 4 5 6;);
            }
        }
    }
}

/// The part of a product that has tiles of one shape.
struct Tiles<'a, const ROWS: usize, const VECTORS: usize> {
    product: &'a Product<'a>,
    rows: Range<usize>,
    panels: Range<usize>,
}

impl<const ROWS: usize, const VECTORS: usize> Routine for Tiles<'_, ROWS, VECTORS> {
    #[inline(always)]
    unsafe fn run<M: Machine>(&self, machine: M) {
        let product = self.product;
        let mut row = self.rows.start;
        while row < self.rows.end {
            let left_rows = product.left.rows.offsets::<ROWS>(row);
            let out_rows = product.out_rows.offsets::<ROWS>(row);
            for panel in self.panels.clone() {
                let column = panel * product.tile.columns;
                // SAFETY: the rows and the panel lie inside the product.
                unsafe {
                    let sums = self.multiply(machine, &left_rows, product.right.data.add(panel * product.right.panel));
                    self.store(machine, sums, product.out.add(column), &out_rows, product.columns - column);
                }
            }
            row += ROWS;
        }
    }
}

#[allow(clippy::needless_range_loop, reason = "plain counted loops unroll reliably, and keep the tile in registers")]
impl<const ROWS: usize, const VECTORS: usize> Tiles<'_, ROWS, VECTORS> {
    #[inline(always)]
    unsafe fn multiply<M: Machine>(
        &self,
        machine: M,
        rows: &[usize; ROWS],
        mut right: *const f32,
    ) -> [[M::Vector; VECTORS]; ROWS] {
        let (left, right_step) = (&self.product.left, self.product.right.step);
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
            }
        }
        sums
    }

    #[inline(always)]
    unsafe fn store<M: Machine>(
        &self,
        machine: M,
        mut sums: [[M::Vector; VECTORS]; ROWS],
        out: *mut f32,
        rows: &[usize; ROWS],
        columns: usize,
    ) {
        let accumulate = self.product.accumulate;
        let mut spare = std::mem::MaybeUninit::<[[[f32; MAX_LANES]; VECTORS]; ROWS]>::uninit();
        let spare = spare.as_mut_ptr().cast::<f32>();
        // SAFETY: whole vectors go to the output only if it has those columns, and otherwise to `spare`.
        unsafe {
            if columns < VECTORS * M::LANES {
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        machine.store(spare.add((row * VECTORS + vector) * M::LANES), sums[row][vector]);
                    }
                }
                return store_narrow(spare, VECTORS * M::LANES, out, rows, columns, accumulate);
            }
            if accumulate {
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        sums[row][vector] += machine.load(out.add(rows[row] + vector * M::LANES));
                    }
                }
            }
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    machine.store(out.add(rows[row] + vector * M::LANES), sums[row][vector]);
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
