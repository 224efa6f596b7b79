//! Turning subnormal floats back on. The threads that compute flush them to zero, but `faer` divides complex numbers
//! by way of subnormal ones, and would silently get zero.
#![allow(unsafe_code)]

/// While it lives, this thread computes with subnormal floats.
pub(crate) struct Subnormals(u64);

impl Subnormals {
    pub fn keep() -> Self {
        Self(replace_flushing(0))
    }
}

impl Drop for Subnormals {
    fn drop(&mut self) {
        replace_flushing(self.0);
    }
}

/// Sets the control register's flags for flushing, and returns those before.
fn replace_flushing(flags: u64) -> u64 {
    #[allow(unused_mut)]
    let mut before = flags;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it goes through a local, and changes only the flush-to-zero and denormals-are-zero bits of MXCSR.
    unsafe {
        const FLUSH: u64 = 1 << 15 | 1 << 6;
        std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut before, options(nostack));
        let word = before & !FLUSH | flags & FLUSH;
        std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it changes only the flush-to-zero bit of FPCR.
    unsafe {
        const FLUSH: u64 = 1 << 24;
        std::arch::asm!("mrs {}, fpcr", out(reg) before, options(nostack));
        std::arch::asm!("msr fpcr, {}", in(reg) before & !FLUSH | flags & FLUSH, options(nostack));
    }
    before
}
