//! The memory that runs reuse: an arena for each replica, and scratch space for each thread.

use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;
use ringstep_tensor::{AlignedBytes, Result};

use crate::view::Pointer;

/// Working memory lasts and is used all over, so it gains from huge pages at a smaller size than tensors do.
const LARGE: usize = 512 << 10;

/// Memory that only grows.
#[derive(Default)]
pub(crate) struct Pages(AlignedBytes, Lifetime);

#[derive(Clone, Copy, Default)]
enum Lifetime {
    #[default]
    Long,
    /// Fresh pages would cost more than the run.
    OneRun,
}

impl Pages {
    /// At least `len` bytes, whose content is unspecified.
    pub fn at_least(&mut self, len: usize) -> Result<&mut [u8]> {
        if self.0.len() < len.max(1) {
            self.0 = AlignedBytes::default();
            self.0 = match self.1 {
                Lifetime::OneRun => {
                    AlignedBytes::recycled(len.max(1).next_multiple_of(if len < LARGE { 1 } else { LARGE }))?
                }
                Lifetime::Long if len < LARGE => AlignedBytes::zeroed(len.max(1))?,
                Lifetime::Long => AlignedBytes::on_huge_pages(len)?,
            };
        }
        Ok(self.bytes())
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

/// How far one replica has come. On cache lines of its own, as the others poll it.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Progress {
    /// The last synchronisation point that it reached.
    pub point: AtomicUsize,
    /// Its next task.
    pub position: AtomicUsize,
}

/// Working memory for one run at a time. It grows to the needs of the largest executable that has used it.
#[derive(Default)]
pub struct Workspace {
    pub(crate) arenas: Vec<Pages>,
    pub(crate) progress: Vec<Progress>,
    pub(crate) scratch: Vec<Mutex<Pages>>,
    pub(crate) bases: Vec<Pointer>,
}

impl Workspace {
    /// One that is dropped after a single run of one replica.
    pub fn for_one_run() -> Self {
        Self { arenas: vec![Pages(AlignedBytes::default(), Lifetime::OneRun)], ..Self::default() }
    }
}
