//! The memory that runs reuse: an arena for each replica, and scratch space for each thread.

use std::sync::atomic::AtomicUsize;

use memmap2::MmapMut;
use parking_lot::Mutex;
use ringstep_tensor::{AlignedBytes, Result, error};

use crate::view::Pointer;

const HUGE_PAGE: usize = 2 << 20;

/// Memory that only grows.
pub(crate) enum Pages {
    Small(AlignedBytes),
    /// Mapped apart from the heap so that it can use huge pages, which spare the kernels most TLB misses.
    Large(MmapMut),
}

impl Default for Pages {
    fn default() -> Self {
        Self::Small(AlignedBytes::default())
    }
}

impl Pages {
    /// At least `len` bytes, whose content is unspecified.
    pub fn at_least(&mut self, len: usize) -> Result<&mut [u8]> {
        if self.bytes().len() < len.max(1) {
            *self = Self::default();
            *self = if len < HUGE_PAGE / 4 { Self::Small(AlignedBytes::zeroed(len.max(1))?) } else { Self::map(len)? };
        }
        Ok(self.bytes())
    }

    fn map(len: usize) -> Result<Self> {
        let refusal = |cause| error!(ResourceExhausted, "cannot allocate {len} bytes of working memory: {cause}");
        let map =
            MmapMut::map_anon(len.div_ceil(HUGE_PAGE).saturating_add(1).saturating_mul(HUGE_PAGE)).map_err(refusal)?;
        // It is only advice: small pages work too.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self::Large(map))
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Small(bytes) => bytes,
            Self::Large(map) => {
                let (skipped, len) = (map.as_ptr().addr().wrapping_neg() % HUGE_PAGE, map.len() - HUGE_PAGE);
                &mut map[skipped..][..len]
            }
        }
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
