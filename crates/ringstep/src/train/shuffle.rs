//! The order of the rows, which depends on their number, the seed and the epoch alone.
//!
//! Up to about half a million rows, it is a plain permutation. Beyond that, short runs of neighbouring rows are
//! permuted, and then the rows within each window of that order. So a disk is read in runs, and the order itself
//! takes little memory. Data in memory gets the same order, so that no result depends on where the rows are kept.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

/// Runs grow with the data so that there are about this many: as many reads as a disk does in a few seconds.
const RUNS: usize = 1 << 18;
/// So that a window mixes at least 1,024 runs.
const MAX_RUN_ROWS: usize = 64;
const WINDOW_ROWS: usize = 1 << 16;

/// A library's shuffle may change between its versions. ChaCha's stream cannot, so a seed keeps its meaning.
///
/// `part` is 0 for the runs, and counts the windows from 1.
fn shuffle(items: &mut [usize], seed: u64, epoch: usize, part: usize) {
    let mut key = [0; 32];
    key[..8].copy_from_slice(&seed.to_le_bytes());
    key[8..16].copy_from_slice(&(part as u64).to_le_bytes());
    let mut generator = ChaCha8Rng::from_seed(key);
    generator.set_stream(epoch as u64);
    for index in 0..items.len() {
        items.swap(index, ((u128::from(generator.next_u64()) * (index as u128 + 1)) >> 64) as usize);
    }
}

/// Walks through one epoch after another.
pub struct Order {
    rows: usize,
    /// `None` for the rows' own order.
    seed: Option<u64>,
    epoch: usize,
    /// How many rows of this epoch were taken.
    taken: usize,
    run_rows: usize,
    runs: Vec<usize>,
    /// How many windows of this epoch were opened, and the rows of the last one, of which `left` remain.
    windows: usize,
    window: Vec<usize>,
    left: usize,
}

impl Order {
    /// Starts in an epoch, after `skipped` of its rows.
    pub fn new(rows: usize, seed: Option<u64>, epoch: usize, skipped: usize) -> Self {
        let (run_rows, runs) = ((rows / RUNS).clamp(1, MAX_RUN_ROWS), Vec::new());
        let window = Vec::with_capacity(seed.map_or(0, |_| rows.min(WINDOW_ROWS)));
        let mut order = Self { rows, seed, epoch, taken: skipped, run_rows, runs, windows: 0, window, left: 0 };
        order.begin_epoch();
        if let Some(seed) = seed.filter(|_| skipped < rows) {
            let mut before = skipped;
            while let Some(after) = before.checked_sub(order.window_size(order.windows)) {
                (before, order.windows) = (after, order.windows + 1);
            }
            order.open_window(seed);
            order.left -= before;
        }
        order
    }

    /// The epoch that the next rows are from.
    pub fn epoch(&self) -> usize {
        self.epoch + usize::from(self.taken == self.rows)
    }

    fn begin_epoch(&mut self) {
        let Some(seed) = self.seed else { return };
        self.runs.clear();
        self.runs.extend(0..self.rows.div_ceil(self.run_rows));
        shuffle(&mut self.runs, seed, self.epoch, 0);
        (self.windows, self.left) = (0, 0);
    }

    fn window_runs(&self, window: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
        let runs = self.runs.chunks(WINDOW_ROWS / self.run_rows).nth(window).unwrap_or_default();
        runs.iter().map(|run| run * self.run_rows..self.rows.min((run + 1) * self.run_rows))
    }

    fn window_size(&self, window: usize) -> usize {
        self.window_runs(window).map(|run| run.len()).sum()
    }

    fn open_window(&mut self, seed: u64) {
        let mut window = std::mem::take(&mut self.window);
        window.clear();
        self.window_runs(self.windows).for_each(|run| window.extend(run));
        self.windows += 1;
        if self.run_rows > 1 {
            shuffle(&mut window, seed, self.epoch, self.windows);
        }
        (self.left, self.window) = (window.len(), window);
    }

    /// Replaces the content of `rows` by the next ones: `count` of them, or the rest of the epoch.
    pub fn take(&mut self, count: usize, rows: &mut Vec<usize>) {
        if self.taken == self.rows {
            (self.epoch, self.taken) = (self.epoch + 1, 0);
            self.begin_epoch();
        }
        let count = count.min(self.rows - self.taken);
        self.taken += count;
        rows.clear();
        let Some(seed) = self.seed else { return rows.extend(self.taken - count..self.taken) };
        while rows.len() < count {
            if self.left == 0 {
                self.open_window(seed);
            }
            let next = self.left.min(count - rows.len());
            rows.extend_from_slice(&self.window[self.window.len() - self.left..][..next]);
            self.left -= next;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(order: &mut Order, count: usize) -> Vec<usize> {
        let mut rows = Vec::new();
        order.take(count, &mut rows);
        rows
    }

    #[test]
    fn a_seed_keeps_its_order() {
        let mut order = Order::new(8, Some(1), 1, 0);
        assert_eq!([next(&mut order, 8), next(&mut order, 8)], [[0, 7, 1, 6, 3, 5, 2, 4], [1, 3, 6, 2, 4, 5, 0, 7]]);
    }

    #[test]
    fn an_epoch_has_every_row_once_and_can_start_anywhere() {
        for rows in [1, 1000, WINDOW_ROWS + 1, 3 * RUNS + 2] {
            let mut order = Order::new(rows, Some(7), 1, 0);
            let (first, second) = (next(&mut order, rows), next(&mut order, rows));
            for skipped in [rows / 3, WINDOW_ROWS.min(rows - 1), rows - 1] {
                let mut resumed = Order::new(rows, Some(7), 2, skipped);
                assert!(next(&mut resumed, rows) == second[skipped..], "{skipped} of {rows}");
            }
            assert!(next(&mut Order::new(rows, Some(7), 1, rows), rows) == second);
            let mut sorted = first;
            sorted.sort_unstable();
            assert!(sorted.into_iter().eq(0..rows));
        }
    }

    #[test]
    fn a_batch_of_large_sorted_data_draws_from_all_of_it() {
        let (rows, mut tenths) = (20 * RUNS, [0; 10]);
        next(&mut Order::new(rows, Some(0), 1, 0), 1000).iter().for_each(|row| tenths[row * 10 / rows] += 1);
        assert!(tenths.iter().all(|count| (65..135).contains(count)), "{tenths:?}");
    }
}
