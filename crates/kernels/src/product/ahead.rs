//! Fetching the operands of the next product into the cache, a few lines with each tile of this one.

use std::cell::Cell;

use crate::machine::{MAX_LANES, prefetch};

/// More misses at once than the processor can track would hold up the arithmetic.
const MAX_BURST: usize = 24;

/// A matrix that is fetched line by line.
pub struct Ahead {
    /// The current row, the offset in it, and the rows that are left.
    position: Cell<(*const f32, usize, usize)>,
    row_stride: usize,
    row_len: usize,
    lines_per_tile: usize,
}

impl Ahead {
    /// Spreads the matrix over so many tiles. One without a contiguous axis is left alone.
    pub fn new(data: *const f32, sizes: [usize; 2], strides: [usize; 2], tiles: usize) -> Option<Ahead> {
        let inner = [1, 0].into_iter().find(|&axis| strides[axis] == 1)?;
        let (rows, row_len) = (sizes[1 - inner], sizes[inner]);
        let lines_per_tile = (rows * row_len.div_ceil(MAX_LANES)).div_ceil(tiles).min(MAX_BURST);
        Some(Ahead { position: (data, 0, rows).into(), row_stride: strides[1 - inner], row_len, lines_per_tile })
    }

    #[inline(always)]
    pub fn advance(&self) {
        let (mut row, mut offset, mut rows) = self.position.get();
        let mut lines = self.lines_per_tile;
        while lines > 0 && rows > 0 {
            let run = lines.min((self.row_len - offset).div_ceil(MAX_LANES));
            (0..run).for_each(|line| prefetch(row.wrapping_add(offset + line * MAX_LANES)));
            (offset, lines) = (offset + run * MAX_LANES, lines - run);
            if offset >= self.row_len {
                (row, offset, rows) = (row.wrapping_add(self.row_stride), 0, rows - 1);
            }
        }
        self.position.set((row, offset, rows));
    }
}
