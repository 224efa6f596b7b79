//! An operand that is all zeros but for a few rows, such as an embedding's gradient. It never exists in memory.
#![allow(unsafe_code)]

use std::ops::Range;

use ringstep_ir::schedule::Access;
use ringstep_tensor::DType;

use super::CHUNK;
use crate::view::{Bases, Locator, View};

pub(super) struct Sparse {
    indices: View,
    has_wide_indices: bool,
    /// The number of indices, of rows in the whole, and of elements in a row.
    picks: usize,
    height: usize,
    width: usize,
    /// A bucket has the picks of `1 << shift` neighbouring rows, which are about a chunk.
    shift: u32,
    /// Where the shared scratch lists the start of each bucket, and then each pick's row and number, by bucket.
    pub table: usize,
}

impl Sparse {
    pub fn new(count: usize, indices: &Access, rows: &Access, locator: &Locator) -> Self {
        let (picks, has_wide_indices) = (indices.layout.count(), indices.dtype == DType::I64);
        let width = rows.layout.count() / picks;
        let shift = CHUNK.div_ceil(width).ilog2();
        Self { indices: locator.view(indices), has_wide_indices, picks, height: count / width, width, shift, table: 0 }
    }

    fn bounds_len(&self) -> usize {
        (self.height >> self.shift) + 3
    }

    pub fn table_len(&self) -> usize {
        self.bounds_len() + 2 * self.picks
    }

    /// Sorts the picks into buckets, and keeps their order within each.
    ///
    /// # Safety
    /// The stream's kernel is being run with these bases.
    pub unsafe fn sort(&self, bases: Bases, table: &mut [u32]) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.has_wide_indices {
                true => self.sort_from(self.indices.read::<i64>(bases), table),
                false => self.sort_from(self.indices.read::<i32>(bases), table),
            }
        }
    }

    fn sort_from<T: Copy + TryInto<usize>>(&self, indices: &[T], table: &mut [u32]) {
        let (bounds, entries) = table.split_at_mut(self.bounds_len());
        let rows = || {
            let inside =
                |(&index, pick): (&T, u32)| Some((index.try_into().ok().filter(|&row| row < self.height)?, pick));
            indices.iter().zip(0..).filter_map(inside)
        };
        bounds.fill(0);
        rows().for_each(|(row, _)| bounds[(row >> self.shift) + 2] += 1);
        (1..bounds.len()).for_each(|bucket| bounds[bucket] += bounds[bucket - 1]);
        for (row, pick) in rows() {
            let next = &mut bounds[(row >> self.shift) + 1];
            entries[2 * *next as usize..][..2].copy_from_slice(&[row as u32, pick]);
            *next += 1;
        }
    }

    /// The rows and numbers of all picks that fall in these positions, and of a few more.
    #[inline(always)]
    fn picks_near<'t>(&self, table: &'t [u32], positions: Range<usize>) -> &'t [[u32; 2]] {
        let (bounds, entries) = table.split_at(self.bounds_len());
        let [first, last] = [positions.start, positions.end - 1].map(|position| (position / self.width) >> self.shift);
        &entries.as_chunks().0[bounds[first] as usize..bounds[last + 1] as usize]
    }

    /// Adds the `given` rows to `stage`, which has the positions from `start` on.
    #[inline(always)]
    pub fn add(&self, table: &[u32], given: &[f32], start: usize, stage: &mut [f32]) {
        let end = start + stage.len();
        for &entry in self.picks_near(table, start..end) {
            let [row, pick] = entry.map(|number| number as usize * self.width);
            let (from, to) = (row.max(start), (row + self.width).min(end));
            if from < to {
                let terms = &given[pick + from - row..][..to - from];
                stage[from - start..].iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            }
        }
    }

    /// Sets `stage` back to zeros.
    #[inline(always)]
    pub fn clear(&self, table: &[u32], start: usize, stage: &mut [f32]) {
        if !self.picks_near(table, start..start + stage.len()).is_empty() {
            stage.fill(0.0);
        }
    }
}
