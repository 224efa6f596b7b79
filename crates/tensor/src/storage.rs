//! The memory behind tensors.

use std::any::Any;
use std::ops::{Deref, DerefMut, RangeInclusive};
use std::sync::{Arc, Mutex};

use memmap2::MmapMut;

use crate::memory::Claim;
use crate::resident::Resident;
use crate::{ByteString, Error, Result, Shelf, error, memory_limit};

/// A cache line, and the widest SIMD register.
pub(crate) const ALIGNMENT: usize = 64;
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// The sizes of the blocks that are recycled. The largest is also the most that all spare blocks hold together.
const RECYCLED: RangeInclusive<usize> = 256 << 10..=64 << 20;

/// Blocks that are no longer in use, the oldest first. Nothing waits for the lock, which a `fork` may leave held.
static SPARE: Mutex<Vec<AlignedBytes>> = Mutex::new(Vec::new());

/// Bytes that start on a cache line.
#[derive(Default)]
pub struct AlignedBytes {
    // Over-allocating keeps the allocator's `calloc` path, which maps zero pages lazily; a raised alignment loses it.
    words: Box<[u128]>,
    /// In place of the words, for memory on huge pages.
    map: Option<(MmapMut, Claim)>,
    start: usize,
    len: usize,
    is_recycled: bool,
}

impl AlignedBytes {
    /// `len` bytes of any value. A large block is used again, since clearing one takes as long as filling it.
    pub fn recycled(len: usize) -> Result<Self> {
        if !RECYCLED.contains(&len) {
            return Self::zeroed(len);
        }
        let spare = SPARE.try_lock().ok().and_then(|mut spare| {
            let found = spare.iter().rposition(|block| block.len == len)?;
            Some(spare.remove(found))
        });
        let mut block = spare.map_or_else(|| Self::zeroed(len), Ok)?;
        block.is_recycled = true;
        Ok(block)
    }

    /// `len` zero bytes, or `ResourceExhausted`.
    pub fn zeroed(len: usize) -> Result<Self> {
        // Below this, the heap's reuse of freed blocks saves more than huge pages do.
        if len >= 4 * HUGE_PAGE {
            return Self::on_huge_pages(len);
        }
        let words: Box<[u128]> =
            bytemuck::try_zeroed_slice_box((len + ALIGNMENT).div_ceil(16)).map_err(|()| refusal(len))?;
        let start = words.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Ok(Self { words, map: None, start, len, is_recycled: false })
    }

    /// The same on huge pages, which spare most TLB misses. What is left after the last whole one is on small pages.
    pub fn on_huge_pages(len: usize) -> Result<Self> {
        let mapped = len.div_ceil(HUGE_PAGE).saturating_add(1).saturating_mul(HUGE_PAGE);
        let without_spares = || {
            release_spares();
            Claim::of(len)
        };
        let claim = Claim::of(len).or_else(without_spares).ok_or_else(|| refusal(len))?;
        let map = MmapMut::map_anon(mapped).map_err(|_| refusal(len))?;
        let start = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        // It is only advice: small pages work too.
        #[cfg(target_os = "linux")]
        let _ = map.advise_range(memmap2::Advice::HugePage, start, (len - len % HUGE_PAGE).max(HUGE_PAGE));
        Ok(Self { words: Box::default(), map: Some((map, claim)), start, len, is_recycled: false })
    }

    /// The length, without a look at the bytes.
    pub(crate) fn size(&self) -> usize {
        self.len
    }
}

impl Drop for AlignedBytes {
    fn drop(&mut self) {
        if std::mem::take(&mut self.is_recycled)
            && let Ok(mut spare) = SPARE.try_lock()
        {
            spare.push(std::mem::take(self));
            while spare.iter().map(|block| block.len).sum::<usize>() > *RECYCLED.end() {
                spare.remove(0);
            }
        }
    }
}

/// Frees the blocks that wait to be [recycled](AlignedBytes::recycled).
pub fn release_spares() {
    if let Ok(mut spare) = SPARE.try_lock() {
        spare.clear();
    }
}

fn refusal(len: usize) -> Error {
    error!(ResourceExhausted, "cannot allocate {len} bytes; this process may use {} in all", memory_limit())
}

impl Deref for AlignedBytes {
    type Target = [u8];
    #[inline]
    fn deref(&self) -> &[u8] {
        &self.map.as_ref().map_or(bytemuck::cast_slice(&self.words), |(map, _)| map)[self.start..][..self.len]
    }
}

impl DerefMut for AlignedBytes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.map.as_mut().map_or(bytemuck::cast_slice_mut(&mut self.words), |(map, _)| map)[self.start..]
            [..self.len]
    }
}

pub(crate) enum Storage {
    Owned(AlignedBytes),
    /// Read-only memory that something else manages, such as a mapped file.
    Foreign(Box<dyn AsRef<[u8]> + Send + Sync>),
    Shelved(Arc<Shelf>),
    /// A device's memory.
    Device(Box<Resident>),
    Strings(Vec<ByteString>),
    /// The one element of a resource or variant scalar.
    Object(Arc<dyn Any + Send + Sync>),
}
