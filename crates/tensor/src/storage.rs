//! The memory behind tensors.

use std::any::Any;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::{Result, error};

/// A cache line, and the widest SIMD register.
const ALIGNMENT: usize = 64;

/// Zero-initialised bytes that start on a cache line.
#[derive(Default)]
pub struct AlignedBytes {
    // Over-allocating keeps the allocator's `calloc` path, which maps zero pages lazily; a raised alignment loses it.
    words: Box<[u128]>,
    start: usize,
    len: usize,
}

impl AlignedBytes {
    /// `len` zero bytes, or `ResourceExhausted`.
    pub fn zeroed(len: usize) -> Result<Self> {
        let words: Box<[u128]> = bytemuck::try_zeroed_slice_box(len.saturating_add(ALIGNMENT).div_ceil(16))
            .map_err(|()| error!(ResourceExhausted, "cannot allocate {len} bytes"))?;
        let start = words.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Ok(Self { words, start, len })
    }
}

impl Deref for AlignedBytes {
    type Target = [u8];
    #[inline]
    fn deref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[self.start..][..self.len]
    }
}

impl DerefMut for AlignedBytes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[self.start..][..self.len]
    }
}

pub(crate) enum Storage {
    Owned(AlignedBytes),
    /// Read-only memory that something else manages, such as a mapped file.
    Foreign(Box<dyn AsRef<[u8]> + Send + Sync>),
    Strings(Vec<Vec<u8>>),
    /// The one element of a resource or variant scalar.
    Object(Arc<dyn Any + Send + Sync>),
}
