//! A card's memory, and the host memory that it can copy from and to on its own.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cudarc::driver::sys::{self, CUresult};
use parking_lot::Mutex;
use ringstep_tensor::{DeviceMemory, Result, bail};

use super::{Card, Handle, check};
use crate::view::ALIGNMENT;

/// The most that spare blocks hold together, and their greatest number.
const SPARE_BYTES: usize = 1 << 30;
const SPARE_BLOCKS: usize = 1024;

/// Blocks that are no longer in use. Asking the driver takes longer than most ops do.
#[derive(Default)]
pub(super) struct Pool {
    /// Sizes and addresses, the oldest first.
    spare: Mutex<Vec<(usize, u64)>>,
    frees: AtomicU64,
}

/// Bytes of a card's memory, aligned to [`ALIGNMENT`]. No stream may still be using them when this is dropped.
pub(crate) struct Block {
    pub card: &'static Card,
    pub address: u64,
    size: usize,
}

/// Sizes within an eighth of each other share their blocks.
fn capacity(size: usize) -> usize {
    let step = (size.max(1).next_power_of_two() / 16).clamp(ALIGNMENT, 2 << 20);
    size.max(1).next_multiple_of(step)
}

impl Card {
    pub fn allocate(&'static self, size: usize) -> Result<Block> {
        let (wanted, mut address) = (capacity(size), 0);
        let mut spare = self.pool.spare.lock();
        if let Some(found) = spare.iter().rposition(|block| block.0 == wanted) {
            return Ok(Block { card: self, address: spare.remove(found).1, size });
        }
        let _entered = self.enter()?;
        // SAFETY: the call gets room for its answer.
        let mut attempt = || unsafe { sys::cuMemAlloc_v2(&mut address, wanted) };
        let mut status = attempt();
        if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            spare.drain(..).for_each(|(_, address)| self.free(address));
            status = attempt();
        }
        if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            let (mut free, mut total) = (0, 0);
            // SAFETY: as above.
            check(unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) }, "measure its memory")?;
            bail!(
                ResourceExhausted,
                "the GPU is out of memory: {size} bytes are needed, and {free} of the {total} of card {} ({}) are \
                 free. Use smaller batches",
                self.ordinal,
                self.name
            );
        }
        check(status, "allocate memory").map(|()| Block { card: self, address, size })
    }

    fn free(&self, address: u64) {
        self.pool.frees.fetch_add(1, Relaxed);
        // SAFETY: the block was spare, so nothing uses it.
        self.release(|| unsafe { sys::cuMemFree_v2(address) });
    }

    /// A number that changes when memory goes back to the driver, after which an address may mean other memory.
    pub fn epoch(&self) -> u64 {
        self.pool.frees.load(Relaxed)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut spare = self.card.pool.spare.lock();
        if self.size > SPARE_BYTES {
            return self.card.free(self.address);
        }
        spare.push((capacity(self.size), self.address));
        while spare.len() > SPARE_BLOCKS || spare.iter().map(|block| block.0).sum::<usize>() > SPARE_BYTES {
            self.card.free(spare.remove(0).1);
        }
    }
}

impl DeviceMemory for Block {
    fn size(&self) -> usize {
        self.size
    }

    fn read(&self, target: &mut [u8]) -> Result<()> {
        self.card.with_courier(|stream| stream.download(self.address, target))
    }
}

/// Host memory that is never paged out. Its bytes must be left alone while a stream copies them.
pub(crate) struct Pinned {
    card: &'static Card,
    start: Handle<*mut u8>,
    len: usize,
}

impl Pinned {
    pub fn new(card: &'static Card, len: usize) -> Result<Self> {
        let mut start = null_mut();
        // SAFETY: the call gets room for its answer, which is `len` bytes if it succeeds.
        unsafe {
            check(sys::cuMemHostAlloc(&mut start, len, 0), "pin host memory")?;
            start.cast::<u8>().write_bytes(0, len);
        }
        Ok(Self { card, start: Handle(start.cast()), len })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the memory is initialized, and is this one's alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.0, self.len) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: whoever starts a copy waits for it, even after an error.
        self.card.release(|| unsafe { sys::cuMemFreeHost(self.start.0.cast()) });
    }
}
