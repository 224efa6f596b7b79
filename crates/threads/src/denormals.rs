//! Flushing subnormal floats to zero.
#![allow(unsafe_code)]

use std::marker::PhantomData;

/// While it lives, this thread reads and writes subnormal floats as zero, as TensorFlow's threads do.
///
/// Arithmetic on subnormals is up to a hundred times slower, and decaying optimizer state is full of them.
#[derive(Debug)]
pub struct FlushDenormals {
    /// The flags that differ from what they were before.
    changed: control::Word,
    /// The control register belongs to one thread.
    thread_bound: PhantomData<*const ()>,
}

impl FlushDenormals {
    /// Turns flushing on. This is nearly free when it is on already.
    pub fn new() -> Self {
        Self::set(control::FLUSH)
    }

    /// Turns flushing off instead, for code that needs subnormals on the way to its results.
    pub fn suspended() -> Self {
        Self::set(0)
    }

    fn set(flags: control::Word) -> Self {
        let before = control::read();
        let changed = (before ^ flags) & control::FLUSH;
        if changed != 0 {
            control::write(before ^ changed);
        }
        Self { changed, thread_bound: PhantomData }
    }
}

impl Default for FlushDenormals {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for FlushDenormals {
    fn drop(&mut self) {
        if self.changed != 0 {
            control::write(control::read() ^ self.changed);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    pub type Word = u32;
    /// Flush-to-zero and denormals-are-zero in MXCSR.
    pub const FLUSH: Word = 1 << 15 | 1 << 6;

    pub fn read() -> Word {
        let mut word = 0;
        // SAFETY: stores four bytes to a local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: the word differs from the register only in how subnormals are treated.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    pub type Word = u64;
    /// Flush-to-zero in FPCR.
    pub const FLUSH: Word = 1 << 24;

    pub fn read() -> Word {
        let word;
        // SAFETY: only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: the word differs from the register only in how subnormals are treated.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack, preserves_flags)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    pub type Word = u32;
    pub const FLUSH: Word = 0;

    pub fn read() -> Word {
        0
    }

    pub fn write(_: Word) {}
}
