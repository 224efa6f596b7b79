//! Work on many independent items, a stretch at a time on each thread.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use ringstep_tensor::Result;

/// Calls a job so many times, perhaps on several threads, and waits for all the calls.
pub type Share<'a> = &'a dyn Fn(usize, &(dyn Fn() + Sync));

/// The [`Share`] of a single thread.
pub fn in_turn(times: usize, job: &(dyn Fn() + Sync)) {
    (0..times).for_each(|_| job());
}

/// The results for one or more stretches of about `len` of `count` items, in order, or the first error among them.
pub(crate) fn in_parts<T: Send + Sync>(
    share: Share,
    [count, len]: [usize; 2],
    work: impl Fn(Range<usize>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let parts = count / len;
    if parts < 2 {
        return Ok(vec![work(0..count)?]);
    }
    let (results, next) = (Vec::from_iter((0..parts).map(|_| OnceLock::new())), AtomicUsize::new(0));
    share(parts, &|| {
        let part = next.fetch_add(1, Relaxed);
        results[part].get_or_init(|| work(part * len..if part + 1 < parts { (part + 1) * len } else { count }));
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}

/// Sets each of `items` to what `make` gives for its position, or returns the first error.
pub fn fill_in_parts<T: Send>(share: Share, items: &mut [T], make: impl Fn(usize) -> Result<T> + Sync) -> Result<()> {
    /// The simplest work on so many strings takes about as long as waking a thread.
    const LEN: usize = 2048;
    let fill = |first: usize, part: &mut [T]| {
        for (at, item) in part.iter_mut().enumerate() {
            *item = make(first + at)?;
        }
        Ok(())
    };
    if items.len() < 2 * LEN {
        return fill(0, items);
    }
    let parts = Vec::from_iter(items.chunks_mut(LEN).map(Mutex::new));
    in_parts(share, [parts.len(), 1], |own| fill(own.start * LEN, &mut parts[own.start].lock())).map(drop)
}
