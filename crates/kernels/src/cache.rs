//! The size of a core's first cache.

use std::sync::LazyLock;

/// The bytes of the smallest and the largest L1 that kernels are tuned for.
const L1_BYTES: [usize; 2] = [32 << 10, 48 << 10];

/// Floats of an operand that stay in L1 while rows pass: two thirds of it.
pub fn l1_floats() -> usize {
    static BYTES: LazyLock<usize> = LazyLock::new(|| l1_bytes().unwrap_or(0).clamp(L1_BYTES[0], L1_BYTES[1]));
    *BYTES / size_of::<f32>() * 2 / 3
}

#[cfg(target_arch = "x86_64")]
fn l1_bytes() -> Option<usize> {
    let mut caches = raw_cpuid::CpuId::new().get_cache_parameters()?;
    let cache = caches.find(|cache| cache.level() == 1 && cache.cache_type() == raw_cpuid::CacheType::Data)?;
    Some(cache.associativity() * cache.physical_line_partitions() * cache.coherency_line_size() * cache.sets())
}

#[cfg(not(target_arch = "x86_64"))]
fn l1_bytes() -> Option<usize> {
    None
}
