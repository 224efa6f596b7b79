//! One block of memory for the tensors of a model's file, which can be moved to disk while they are seldom read.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::storage::{ALIGNMENT, HUGE_PAGE, Storage};
use crate::{AlignedBytes, DType, Result, Shape, Tensor, bail};

/// A disk must have room for a shelf this many times, so that stowing never takes the room that a result needs.
const SPARE_ROOM: u64 = 16;

/// Tensors side by side. None is written again: as with any shared tensor, a write goes to a copy.
pub struct Shelf {
    start: AtomicPtr<u8>,
    memory: AlignedBytes,
    /// The bytes that tensors have taken.
    used: AtomicUsize,
    is_stowed: AtomicBool,
    /// Held while it is filled or stowed. It is false once stowing has been tried.
    is_open: Mutex<bool>,
}

impl Shelf {
    /// Room for so many tensors with so many bytes in all, unless those are too few to be worth a shelf.
    pub fn new(tensors: usize, bytes: usize) -> Result<Option<Arc<Self>>> {
        if bytes < HUGE_PAGE {
            return Ok(None);
        }
        let mut memory = AlignedBytes::on_huge_pages(bytes.saturating_add(tensors * ALIGNMENT))?;
        let (start, (used, is_stowed)) = (memory.as_mut_ptr().into(), Default::default());
        Ok(Some(Arc::new(Self { start, memory, used, is_stowed, is_open: true.into() })))
    }

    /// As [`Tensor::filled_by`], on this shelf.
    pub fn put(
        self: &Arc<Self>,
        dtype: DType,
        shape: Shape,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Tensor> {
        shape.check()?;
        let is_open = self.is_open.lock().unwrap_or_else(PoisonError::into_inner);
        let (offset, len) = (self.used.load(Relaxed).next_multiple_of(ALIGNMENT), shape.count() * dtype.size());
        if !*is_open || !dtype.is_plain() || offset + len > self.memory.size() {
            bail!(Internal, "a shelf has no place for {dtype} {shape}");
        }
        // SAFETY: these bytes lie in the memory, and no tensor has them yet.
        fill(unsafe { slice::from_raw_parts_mut(self.at(offset), len) })?;
        self.used.store(offset + len, Relaxed);
        let mut tensor = Tensor::over(dtype, shape, Storage::Shelved(self.clone()));
        tensor.start = offset / dtype.size();
        Ok(tensor)
    }

    fn at(&self, offset: usize) -> *mut u8 {
        self.start.load(Relaxed).wrapping_add(offset)
    }

    /// `range` must be within those of tensors that were put here.
    #[inline]
    pub(crate) fn bytes(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: those were filled, and never change.
        unsafe { slice::from_raw_parts(self.at(range.start), range.len()) }
    }

    fn stow(&self, create: impl FnOnce() -> Result<File>) -> Result<()> {
        let mut is_open = self.is_open.lock().unwrap_or_else(PoisonError::into_inner);
        if !std::mem::take(&mut *is_open) {
            return Ok(());
        }
        let (mut file, len) = (create()?, self.used.load(Relaxed));
        let disk = rustix::fs::fstatvfs(&file).map_err(std::io::Error::from)?;
        let room =
            disk.f_bavail.saturating_mul(disk.f_frsize).min(getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX));
        if len == 0 || room / SPARE_ROOM < len as u64 {
            return Ok(());
        }
        file.write_all(self.bytes(0..len))?;
        // A failure to write that came later would go unseen.
        file.sync_data()?;
        // SAFETY: this replaces whole pages of our own mapping, in one step, with the same bytes, which nothing writes.
        let mapped =
            unsafe { mm::mmap(self.at(0).cast(), len, ProtFlags::READ, MapFlags::PRIVATE | MapFlags::FIXED, file, 0) };
        self.is_stowed.store(mapped.is_ok(), Relaxed);
        Ok(mapped.map(drop).map_err(std::io::Error::from)?)
    }

    /// Gives the pages around `range` back, if they can be read again from the file.
    fn release(&self, range: Range<usize>) {
        if self.is_stowed.load(Relaxed) {
            // The system maps the neighbours of a page that is read, too.
            let (start, end) = (range.start - range.start % HUGE_PAGE, range.end.next_multiple_of(HUGE_PAGE));
            let len = end.min(self.used.load(Relaxed)) - start;
            // SAFETY: the pages are the file's, so they come back as they were. If this fails, they only stay.
            _ = unsafe { mm::madvise(self.at(start).cast(), len, Advice::LinuxDontNeed) };
        }
    }
}

impl Tensor {
    /// Moves its shelf, if it is on one, to a new file that nothing else can reach. Every tensor there keeps its
    /// elements, which take memory again as they are read. After an error, or on a disk with little room, they stay.
    pub fn stow(&self, create: impl FnOnce() -> Result<File>) -> Result<()> {
        if let Storage::Shelved(shelf) = &*self.storage { shelf.stow(create) } else { Ok(()) }
    }

    /// Its [bytes](Self::bytes) in pieces, of which only the current one takes memory if it is [stowed](Self::stow).
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let (mut pieces, mut read) = (self.bytes().chunks(HUGE_PAGE), self.byte_range().start..self.byte_range().start);
        std::iter::from_fn(move || {
            if let Storage::Shelved(shelf) = &*self.storage {
                shelf.release(read.clone());
            }
            pieces.next().inspect(|piece| read = read.end..read.end + piece.len())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tensors of odd lengths and several dtypes that fill a shelf, and plain copies of them.
    fn filled() -> (Vec<Tensor>, Vec<Tensor>) {
        let numbers = |count: u32| Tensor::vector(&Vec::from_iter(0..count));
        let plain = vec![Tensor::scalar(7u8), numbers(1_300_001), numbers(0), numbers(33).cast(DType::F64).unwrap()];
        let shelf = Shelf::new(plain.len(), plain.iter().map(Tensor::byte_len).sum()).unwrap().unwrap();
        let put = |x: &Tensor| shelf.put(x.dtype(), x.shape().clone(), |mut to| Ok(to.write_all(x.bytes())?)).unwrap();
        let shelved = plain.iter().map(put).collect();
        assert!(shelf.put(DType::F32, [1000].into(), |_| Ok(())).is_err());
        (shelved, plain)
    }

    #[test]
    fn stowed_tensors_keep_their_elements_and_are_written_as_copies() {
        let (shelved, plain) = filled();
        shelved[0].stow(|| Ok(tempfile::tempfile()?)).unwrap();
        shelved[1].stow(|| unreachable!("a shelf is stowed once")).unwrap();
        let mut written = shelved[1].rows(5..1_000_000).unwrap();
        written.values_mut::<u32>().unwrap()[0] = 0;
        assert_eq!(written.values::<u32>().unwrap()[..2], [0, 6]);
        assert_eq!(Vec::from_iter(shelved[1].pieces()).concat(), plain[1].bytes());
        assert_eq!(shelved, plain);
        assert!(!shelved[0].shares_memory(&shelved[1]));
    }

    #[test]
    fn a_file_that_cannot_be_written_loses_nothing() {
        let ((shelved, plain), file) = (filled(), tempfile::NamedTempFile::new().unwrap());
        assert!(shelved[1].stow(|| Ok(File::open(&file)?)).is_err());
        assert_eq!(shelved, plain);
    }
}
