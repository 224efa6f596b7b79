//! How much memory this process can still take.

use std::fs::read_to_string;

use ringstep_tensor::memory_limit;
use rustix::process::{Resource, getrlimit};

/// The bytes in a line such as `VmSize: 100 kB`.
fn entry(table: &str, key: &str) -> Option<usize> {
    let line = table.lines().find_map(|line| line.strip_prefix(key))?;
    line.trim_end_matches("kB").trim().parse::<usize>().ok()?.checked_mul(1024)
}

/// glibc reserves 64 MiB of addresses for each thread's heap, which would use up a cap on them.
#[allow(unsafe_code)]
fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes plain integers, and may be called at any time from any thread.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// The bytes that this process can still take, when it is one of `sharers` that divide the host's memory.
///
/// Under `ulimit -v` it also has the process's later threads share one heap, without which the answer would not hold.
pub fn free_memory(sharers: usize) -> usize {
    let [host, own] = ["/proc/meminfo", "/proc/self/status"].map(|path| read_to_string(path).unwrap_or_default());
    let counted = match [Resource::As, Resource::Data].map(|kind| getrlimit(kind).current.is_some()) {
        [true, _] => {
            share_one_heap();
            "VmSize:"
        }
        [false, true] => "VmData:",
        [false, false] => "VmRSS:",
    };
    let left = memory_limit().saturating_sub(entry(&own, counted).unwrap_or(0));
    entry(&host, "MemAvailable:").map_or(left, |available| available.min(left)) / sharers.max(1)
}
