//! Cutting work into parts and blocks.

use std::ops::Range;

use crate::machine::MAX_LANES;

/// Floats of a packed operand that stay in L2 beside the other operand and the output: half of the 512 KiB of Zen 2
/// and 3, the smallest among current server cores.
pub const L2_FLOATS: usize = 64 << 10;

/// Floats of steady weights below which threads share out the rows or pixels, as each then mostly reads what it wrote
/// itself. Between cores that share no cache, taking over lines costs ten times as much as fetching them from L3.
pub const LARGE_WEIGHTS: usize = 450 << 10;

/// The least work worth a thread, in vector operations: some 5 µs, several times the cost of the hand-off and of
/// moving the data to another core's cache.
const MIN_PART_WORK: usize = 32 << 10;

/// How many threads `work` vector operations can keep busy.
pub fn useful_threads(work: usize, threads: usize) -> usize {
    threads.min(work / MIN_PART_WORK).max(1)
}

/// Part `index` of `0..len` cut into `parts` nearly equal ranges.
pub fn share(len: usize, parts: usize, index: usize) -> Range<usize> {
    len * index / parts..len * (index + 1) / parts
}

/// Like [`share`], but cuts only at multiples of `unit`.
pub fn aligned_share(len: usize, unit: usize, parts: usize, index: usize) -> Range<usize> {
    let units = share(len.div_ceil(unit), parts, index);
    len.min(units.start * unit)..len.min(units.end * unit)
}

/// `range` in pieces of `size`; the last may be shorter.
pub fn chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let Range { mut start, end } = range;
    std::iter::from_fn(move || {
        let chunk = start..end.min(start + size);
        start = chunk.end;
        (!chunk.is_empty()).then_some(chunk)
    })
}

/// The size that cuts `len` into the fewest pieces of at most `limit`, as evenly as it can.
pub fn even_size(len: usize, limit: usize) -> usize {
    len.div_ceil(len.div_ceil(limit.max(1)))
}

/// `floats`, rounded up to whole cache lines.
pub fn whole_lines(floats: usize) -> usize {
    floats.next_multiple_of(MAX_LANES)
}

/// The product of `sizes`.
///
/// # Panics
/// If it is 0 or overflows: plans rely on neither happening.
pub fn volume(sizes: impl IntoIterator<Item = usize>) -> usize {
    let product = sizes.into_iter().try_fold(1, usize::checked_mul);
    product.filter(|&product| product != 0).expect("a kernel's arrays are not empty and fit in memory")
}
