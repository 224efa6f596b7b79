//! The memory that the members on one host share, and the futex that they sleep on.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering, fence};

use memmap2::{MmapMut, MmapOptions, MmapRaw};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::thread::futex;

use crate::notice::{NOTICE_BYTES, Notice};
use crate::signature::Signature;
use crate::wait::NAP;

/// The most that a member can leave with its post.
pub const MAIL_BYTES: usize = 32 << 10;

/// The size of each of a member's two trays: few steps for a tensor, yet well within the last cache.
pub const TRAY_BYTES: usize = 512 << 10;

/// Mail of this size shares a cache line with its post.
pub const NOTE_BYTES: usize = 32;

const SIGNATURE_WORDS: usize = size_of::<Signature>() / 8;

/// Keeps what one member writes away from what another does. Prefetchers fetch cache lines in pairs.
#[repr(C, align(128))]
pub struct Apart<T>(pub T);

#[repr(C, align(4096))]
struct Bell {
    rings: AtomicU32,
    sleepers: AtomicU32,
    has_failed: AtomicBool,
    /// Taken by the first process that fails, which writes its error and then sets `has_failed`.
    has_writer: AtomicBool,
    notice: [AtomicU8; NOTICE_BYTES],
}

/// A member's announcement of one collective.
#[repr(C, align(128))]
pub struct Post {
    pub stamp: AtomicU64,
    pub key: AtomicU64,
    pub digest: AtomicU64,
    pub note: [AtomicU64; NOTE_BYTES / 8],
    /// Read only to explain a disagreement.
    signature: Apart<[AtomicU64; SIGNATURE_WORDS]>,
}

impl Post {
    #[inline]
    pub fn sign(&self, signature: &Signature) {
        let words: &[u64; SIGNATURE_WORDS] = bytemuck::cast_ref(signature);
        self.signature.0.iter().zip(words).for_each(|(cell, &word)| cell.store(word, Ordering::Relaxed));
        self.key.store(signature.key, Ordering::Release);
        self.digest.store(signature.digest, Ordering::Release);
    }

    pub fn signature(&self) -> Signature {
        bytemuck::cast(self.signature.0.each_ref().map(|cell| cell.load(Ordering::Relaxed)))
    }
}

/// One member's part of the board.
#[repr(C, align(4096))]
pub struct Seat {
    /// How many steps the member has finished, over all collectives.
    pub steps: Apart<AtomicU64>,
    pub vacated: Apart<AtomicBool>,
    /// Used in turn, so that a member can post its next collective while others still read its last.
    pub posts: [Post; 2],
    mailboxes: [[AtomicU64; MAIL_BYTES / 8]; 2],
    trays: [[AtomicU64; TRAY_BYTES / 8]; 2],
}

impl Seat {
    #[inline]
    pub fn mailbox(&self, round: usize, len: usize) -> *mut u8 {
        assert!(len <= MAIL_BYTES);
        self.mailboxes[round % 2].as_ptr().cast_mut().cast()
    }

    /// Where a window of a tensor is put for other processes.
    pub fn tray(&self, window: usize) -> *mut u8 {
        self.trays[window % 2].as_ptr().cast_mut().cast()
    }
}

/// A [`Bell`], and then a [`Seat`] for each member. It starts as zeros, and pages that are never touched cost nothing.
pub struct Board {
    memory: MmapRaw,
    size: usize,
    /// Whether all members are in this process, and so can reach each other's own buffers.
    pub is_private: bool,
}

impl Board {
    pub fn for_threads(size: usize) -> io::Result<Self> {
        Ok(Self { memory: MmapMut::map_anon(Self::bytes(size))?.into(), size, is_private: true })
    }

    /// A file for processes to share. It has no name, so only those who are handed it can reach it, and it goes with
    /// the last of them.
    pub fn create_file(size: usize) -> io::Result<OwnedFd> {
        let file = fs::memfd_create("ringstep", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, Self::bytes(size) as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(file)
    }

    pub fn in_file(file: &OwnedFd, size: usize) -> io::Result<Self> {
        let memory = MmapOptions::new().map_raw(file)?;
        if memory.len() != Self::bytes(size) {
            return Err(io::Error::other("the processes run different versions of ringstep"));
        }
        Ok(Self { memory, size, is_private: false })
    }

    fn bytes(size: usize) -> usize {
        size_of::<Bell>() + size * size_of::<Seat>()
    }

    #[inline]
    fn bell(&self) -> &Bell {
        // SAFETY: the mapping starts at a page with room for a bell, which is made of atomics.
        unsafe { &*self.memory.as_ptr().cast() }
    }

    #[inline]
    pub fn seats(&self) -> &[Seat] {
        // SAFETY: the mapping has `size` seats after the bell. They are made of atomics, valid as zeros.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().add(size_of::<Bell>()).cast(), self.size) }
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.bell().has_failed.load(Ordering::Acquire)
    }

    /// Why the group [has failed](Self::has_failed).
    pub fn notice(&self) -> Notice {
        self.bell().notice.each_ref().map(|cell| cell.load(Ordering::Relaxed))
    }

    pub fn mark_failed(&self, why: &Notice) {
        let Bell { has_failed, has_writer, notice, .. } = self.bell();
        if !has_writer.swap(true, Ordering::Relaxed) {
            notice.iter().zip(why).for_each(|(cell, &byte)| cell.store(byte, Ordering::Relaxed));
            has_failed.store(true, Ordering::Release);
        }
        fence(Ordering::SeqCst);
        self.ring();
    }

    /// Sleeps until the bell rings or a [`NAP`] has passed, unless `ready` holds.
    pub fn sleep_unless(&self, ready: impl FnOnce() -> bool) {
        let Bell { rings, sleepers, .. } = self.bell();
        let heard = rings.load(Ordering::SeqCst);
        sleepers.store(1, Ordering::SeqCst);
        // With the fence before `ring`: either we see the new state, or its writer sees us.
        fence(Ordering::SeqCst);
        if !ready() {
            let nap = futex::Timespec { tv_sec: 0, tv_nsec: NAP.subsec_nanos().into() };
            // However it ends, the caller looks again.
            _ = futex::wait(rings, futex::Flags::empty(), heard, Some(&nap));
        }
    }

    /// Wakes every sleeper. A sequentially consistent fence must lie between the news and this call.
    #[inline]
    pub fn ring(&self) {
        let Bell { rings, sleepers, .. } = self.bell();
        if sleepers.load(Ordering::Relaxed) != 0 && sleepers.swap(0, Ordering::SeqCst) != 0 {
            rings.fetch_add(1, Ordering::SeqCst);
            _ = futex::wake(rings, futex::Flags::empty(), i32::MAX as u32);
        }
    }
}
