//! The register-tiled product behind matrix multiplication and every dense convolution.
//!
//! A tile of a few rows by a few vectors stays in registers while the contraction runs. The left operand is read one
//! float at a time, so it can have any layout: each row begins where a table says, and the contraction is a list of
//! *runs* of evenly spaced floats. That makes a convolution a product without copying its windows. The right operand
//! is read by vectors, in *panels* as wide as a tile.
#![allow(unsafe_code)]

mod ahead;
mod dots;
mod marked;
mod skipping;
mod tiles;

pub use self::ahead::Ahead;
use self::dots::Dots;
pub use self::skipping::{Factors, Skipping};
use self::tiles::Tiles;
use crate::Isa;
use crate::machine::{Machine, Routine};
use crate::split::even_size;
use crate::tail::BoundTail;

/// More rows would not leave x86-64 a general register for each.
const MAX_ROWS: usize = 8;
const MAX_VECTORS: usize = 4;
/// Across a single row, which needs as many sums to hide the latency of its FMAs.
const LONE_VECTORS: usize = 8;

/// The tallest tile of that width: beside it, a row of the right operand and a float of the left need registers, and
/// the compiler spills unless one is left over.
const fn tallest(vectors: usize, registers: usize) -> usize {
    let rows = registers.saturating_sub(vectors + 2) / vectors;
    // A single row uses each vector of the right operand once, straight from memory.
    if rows == 0 && registers > vectors {
        1
    } else if rows < MAX_ROWS {
        rows
    } else {
        MAX_ROWS
    }
}

/// The shape of a full tile.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub rows: usize,
    /// The width of a panel, in floats.
    pub columns: usize,
}

impl Tile {
    /// For a few columns: dot products, with vectors along the contraction. Both operands must have a step of 1 and
    /// runs of at least a vector, and the product cannot accumulate.
    pub const DOTS: Tile = Tile { rows: MAX_ROWS, columns: 1 };

    /// The best tile for a product of that size: 6 rows by 2 vectors with 16 registers and 6 by 4 with 32, unless
    /// another width wastes less.
    pub fn choose(isa: Isa, rows: usize, columns: usize) -> Tile {
        let needed = columns.div_ceil(isa.lanes());
        if rows == 1 {
            return Tile { rows, columns: even_size(needed, LONE_VECTORS) * isa.lanes() };
        }
        let vectors = if isa.registers() > 16 && needed > MAX_VECTORS && needed.is_multiple_of(2) {
            // A last panel of half the width wastes nothing, and zeros can be skipped.
            MAX_VECTORS
        } else if rows <= tallest(MAX_VECTORS, isa.registers()) || isa.registers() > 16 {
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
    fn offset(self, row: usize) -> usize {
        match self {
            Rows::Strided(stride) => row * stride,
            Rows::Listed(list) => list[row],
        }
    }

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
    /// How many floats further on the next product's packed panels are, or 0. They are fetched evenly, a little at each
    /// step, which hides the time of a filter that comes from memory even behind a few rows.
    pub next: isize,
}

impl Right {
    /// A row-major matrix, read where it lies.
    pub fn matrix(data: *const f32, row_stride: usize, tile: Tile) -> Self {
        Right { data, step: row_stride, panel: tile.columns, next: 0 }
    }

    /// Contiguous panels of `depth` rows each.
    pub fn packed(data: *const f32, depth: usize, tile: Tile) -> Self {
        Right { data, step: tile.columns, panel: depth * tile.columns, next: 0 }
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
    /// Applied to the finished sums. Dot products take none.
    pub tail: Option<&'a BoundTail>,
}

/// A product that meanwhile fetches what later ones will read.
pub struct Fetching<'a>(pub &'a Product<'a>, pub [Option<&'a Ahead>; 2]);

impl Routine for Fetching<'_> {
    #[inline(always)]
    unsafe fn run<M: Machine>(&self, machine: M) {
        // SAFETY: the caller's promise.
        unsafe { self.0.run_tiles(machine, self.1) }
    }
}

impl Routine for Product<'_> {
    #[inline(always)]
    unsafe fn run<M: Machine>(&self, machine: M) {
        // SAFETY: the caller's promise.
        unsafe { self.run_tiles(machine, [None; 2]) }
    }
}

impl Product<'_> {
    /// # Safety
    /// As for [`Routine::run`].
    #[inline(always)]
    unsafe fn run_tiles<M: Machine>(&self, machine: M, ahead: [Option<&Ahead>; 2]) {
        if self.tile.columns == Tile::DOTS.columns {
            // SAFETY: the caller's promise.
            return unsafe { machine.call(&Dots(self)) };
        }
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
                                unsafe { machine.call(&Tiles::<$height, $vectors> { product: self, rows, panels, ahead }) }
                            })*)*
                            _ => unreachable!("the tile was chosen for another instruction set"),
                        }
                    };
                }
                dispatch!(1: 1 2 3 4 5 6 7 8; 2: 1 2 3 4 5 6 7 8; 3: 1 2 3 4 5 6 7 8; 4: 1 2 3 4 5 6; 5: 1; 6: 1; 7: 1; 8: 1;);
            }
        }
    }
}
