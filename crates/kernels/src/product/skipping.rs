//! Products whose left operand is found to be largely zeros, as behind a rectifier or in one-hot features.
//!
//! A few panels of the right operand, a *group*, stay in L1. Each row of the left operand has a mask of its nonzero
//! elements, and adds up just those rows of the group. A group with an infinity or a NaN skips nothing, as zero times
//! that is NaN.
#![allow(unsafe_code)]

use std::ops::Range;

use super::marked::{FETCH_INTERVAL, MAX_DEPTH, Marks, PAIRS, Row, Sums, panel_width};
use super::{Ahead, Left, Right, Rows, Tile};
use crate::Isa;
use crate::cache::l1_floats;
use crate::pack::Pack;
use crate::split::{chunks, even_size, share};
use crate::tail::BoundTail;

/// Pairs of vectors across most groups: as many sums as hide the latency of two FMAs a cycle.
const USUAL_PAIRS: usize = 4;
/// Room for a packed group: two thirds of the largest L1, and what a last panel that is half full leaves empty.
const GROUP_FLOATS: usize = 10 << 10;
/// Columns of a block of the output, which stays in L2.
const BLOCK_COLUMNS: usize = 256;
/// Elements that are looked at, and how many of them must be zero. The two methods are level at about a third.
const SAMPLE: usize = 128;
const ENOUGH_ZEROS: usize = SAMPLE * 3 / 8;

/// The right operand of a [`Skipping`] product.
#[derive(Clone, Copy)]
pub enum Factors {
    /// A matrix with these strides, which is packed group by group.
    Strided(*const f32, [usize; 2]),
    Packed(Right),
}

/// `out = left * right`. Unless the left operand's step is 1, its rows are strided.
pub struct Skipping<'a> {
    pub isa: Isa,
    pub tile: Tile,
    pub rows: usize,
    pub columns: usize,
    pub left: Left<'a>,
    pub right: Factors,
    pub out: *mut f32,
    pub out_rows: Rows<'a>,
    pub tail: Option<&'a BoundTail>,
}

/// Some steps of one run: where they begin in a row of the left operand, and their rows of the right one.
type Piece = (usize, Range<usize>);

impl Skipping<'_> {
    pub const MAX_ROWS: usize = 256;
    pub const SCRATCH: usize = GROUP_FLOATS + Self::MAX_ROWS * MAX_DEPTH;

    /// Whether a product with runs of `k` steps is large enough to repay its masks, and its packing if it is not steady.
    /// With narrower vectors, loads are the limit.
    pub fn suits(isa: Isa, tile: Tile, [m, n, k]: [usize; 3], is_steady: bool) -> bool {
        let is_large = if is_steady { m >= 16 } else { m >= 32 && n >= 2 * MAX_DEPTH };
        isa.lanes() >= 8 && tile.columns == panel_width(isa.lanes(), isa.registers()) && is_large && k >= MAX_DEPTH / 2
    }

    fn has_enough_zeros(&self) -> bool {
        let Left { data, rows, runs, run_len, step } = self.left;
        // The steps follow the golden ratio, which falls in with no pattern of the data.
        let spread = |index: usize| (usize::from((index as u16).wrapping_mul(40_503)) * run_len) >> 16;
        let is_zero = |&index: &usize| {
            let offset = rows.offset(index * self.rows / SAMPLE) + runs[index % runs.len()] + spread(index) * step;
            // SAFETY: an element of the left operand.
            unsafe { *data.add(offset) == 0.0 }
        };
        // A few elements tell a dense operand.
        (0..SAMPLE).step_by(8).any(|index| is_zero(&index)) && (0..SAMPLE).filter(is_zero).count() >= ENOUGH_ZEROS
    }

    /// How many columns to compute in this way: none without enough zeros, or else all if they are whole pairs of
    /// vectors, or else those that fill whole panels.
    ///
    /// # Safety
    /// The left operand has these sizes.
    pub unsafe fn worthwhile_columns(&self) -> usize {
        let pair = 2 * self.isa.lanes();
        let columns =
            self.columns - if self.columns.is_multiple_of(pair) { 0 } else { self.columns % self.tile.columns };
        let is_large = columns >= PAIRS.start() * pair && self.left.run_len >= MAX_DEPTH / 2;
        if is_large && self.has_enough_zeros() { columns } else { 0 }
    }

    /// # Safety
    /// The columns are [worthwhile](Self::worthwhile_columns), and there are at most `MAX_ROWS`. The operands and the
    /// output have these sizes, the caller alone writes that, and `scratch` has `SCRATCH` floats.
    pub unsafe fn run(&self, scratch: *mut f32) {
        let (Left { runs, run_len, .. }, pair) = (self.left, 2 * self.isa.lanes());
        let (panels, groups) = (self.columns.div_ceil(self.tile.columns), (self.columns / pair / USUAL_PAIRS).max(1));
        let columns_of = |group: usize| {
            let Range { start, end } = share(panels, groups, group % groups);
            start * self.tile.columns..self.columns.min(end * self.tile.columns)
        };
        let widest = self.columns.min(panels.div_ceil(groups) * self.tile.columns);
        let cuts = run_len.div_ceil(MAX_DEPTH.min(l1_floats() / widest));
        let pieces = runs.len() * cuts;
        let piece = |index: usize| {
            let (run, steps) = (index % pieces / cuts, share(run_len, cuts, index % cuts));
            (runs[run] + steps.start * self.left.step, run * run_len + steps.start..run * run_len + steps.end)
        };
        let mut rows = [Row::default(); Self::MAX_ROWS + 1];
        let rows = &mut rows[..=self.rows];
        for block in chunks(0..groups, even_size(groups, BLOCK_COLUMNS / widest)) {
            for index in 0..pieces {
                let (here, after) = (piece(index), piece(index + 1));
                // SAFETY: the caller's promise.
                let (left, left_rows) = unsafe { self.contiguous_left(&here, scratch.add(GROUP_FLOATS)) };
                let (depth, out_rows) = (here.1.len(), self.out_rows);
                let marks = Marks { left, left_rows, out_rows, count: self.rows, depth, marked: rows.as_mut_ptr() };
                // SAFETY: a piece of each row.
                unsafe { self.isa.fitting(depth).execute(&marks) };
                for group in block.clone() {
                    let (columns, is_last) = (columns_of(group), index + 1 == pieces);
                    let next = match group + 1 {
                        next if next < block.end => (&here.1, next),
                        next => (&after.1, if is_last { next } else { block.start }),
                    };
                    let tail = self.tail.filter(|_| is_last).map(|tail| tail.starting_at(columns.start));
                    // SAFETY: the group lies inside the right operand and the output.
                    unsafe {
                        let sums = Sums {
                            left,
                            rows,
                            right: self.group(&here.1, &columns, scratch),
                            next_right: self.ahead(next.0, &columns_of(next.1)),
                            depth,
                            pairs: columns.len() / pair,
                            out: self.out.add(columns.start),
                            accumulate: index > 0,
                            tail: tail.as_ref(),
                        };
                        self.isa.execute(&sums);
                    }
                }
            }
        }
    }

    /// A piece of every row, copied to `to` unless its steps are side by side.
    unsafe fn contiguous_left(&self, (offset, steps): &Piece, to: *mut f32) -> (*const f32, Rows<'_>) {
        let (Left { data, rows, step, .. }, columns) = (self.left, steps.len());
        let from = data.wrapping_add(*offset);
        if step == 1 {
            return (from, rows);
        }
        let strides = [rows.offset(1), step];
        // SAFETY: the caller has room for `MAX_ROWS` rows.
        unsafe { Pack { from, strides, rows: self.rows, columns, to, width: MAX_DEPTH, panel: 0 }.run_on(self.isa) };
        (to, Rows::Strided(MAX_DEPTH))
    }

    /// A group's panels, packed to `to` unless they are already.
    unsafe fn group(&self, steps: &Range<usize>, columns: &Range<usize>, to: *mut f32) -> Right {
        let (from, rows, columns) = (self.corner(steps, columns), steps.len(), columns.len());
        match self.right {
            Factors::Packed(right) => Right { data: from, ..right },
            Factors::Strided(_, strides) => {
                let packed @ Right { step: width, panel, .. } = Right::packed(to, rows, self.tile);
                // SAFETY: the caller has room for a group.
                unsafe { Pack { from, strides, rows, columns, to, width, panel }.run_on(self.isa) };
                packed
            }
        }
    }

    fn corner(&self, steps: &Range<usize>, columns: &Range<usize>) -> *const f32 {
        match self.right {
            Factors::Packed(Right { data, step, panel, .. }) => {
                data.wrapping_add(columns.start / step * panel + steps.start * step)
            }
            Factors::Strided(data, strides) => data.wrapping_add(steps.start * strides[0] + columns.start * strides[1]),
        }
    }

    fn ahead(&self, steps: &Range<usize>, columns: &Range<usize>) -> Option<Ahead> {
        let (sizes, strides) = match self.right {
            Factors::Packed(Right { step, panel, .. }) => {
                ([columns.len().div_ceil(step), steps.len() * step], [panel, 1])
            }
            Factors::Strided(_, strides) => ([steps.len(), columns.len()], strides),
        };
        Ahead::new(self.corner(steps, columns), sizes, strides, self.rows.div_ceil(FETCH_INTERVAL))
    }
}
