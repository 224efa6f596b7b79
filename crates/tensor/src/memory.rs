//! How much memory this process may use.
//!
//! Linux grants an allocation that a control group cannot back, and kills the process once it is used. So large
//! blocks are counted against the limit beforehand.

use std::fs::read_to_string;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};

/// Up to this many bytes the limit is not looked up, as that reads several files.
const SURELY_AVAILABLE: usize = 32 << 20;

static CLAIMED: AtomicUsize = AtomicUsize::new(0);

/// The least of the machine's memory with its swap, the limits of this process's control groups, and its `ulimit`s.
pub fn memory_limit() -> usize {
    static LIMIT: LazyLock<u64> = LazyLock::new(|| {
        let machine = rustix::system::sysinfo();
        let [memory, swap] = [machine.totalram, machine.totalswap].map(|units| units * u64::from(machine.mem_unit));
        let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
        let backed = groups.lines().filter_map(group_limit).fold(memory, u64::min) + swap;
        [Resource::As, Resource::Data].into_iter().filter_map(|kind| getrlimit(kind).current).fold(backed, u64::min)
    });
    *LIMIT as usize
}

/// Whether this many bytes are within [`memory_limit`].
#[inline]
pub fn fits_in_memory(bytes: usize) -> bool {
    bytes <= SURELY_AVAILABLE || bytes <= memory_limit()
}

/// The tightest limit on the way up from the group in one line of `/proc/self/cgroup`.
fn group_limit(membership: &str) -> Option<u64> {
    let (root, file, group) = match membership.split_once(':')?.1.split_once(":/")? {
        ("", group) => ("/sys/fs/cgroup", "memory.max", group),
        ("memory", group) => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
        _ => return None,
    };
    let limit = |group: &Path| read_to_string(Path::new(root).join(group).join(file)).ok()?.trim().parse().ok();
    Path::new(group).ancestors().filter_map(limit).min()
}

/// Bytes that count against the limit until this is dropped.
pub(crate) struct Claim(usize);

impl Claim {
    pub fn of(bytes: usize) -> Option<Self> {
        let within_limit = |claimed: usize| claimed.checked_add(bytes).filter(|&total| fits_in_memory(total));
        CLAIMED.fetch_update(Relaxed, Relaxed, within_limit).ok().map(|_| Self(bytes))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        CLAIMED.fetch_sub(self.0, Relaxed);
    }
}
