//! Choosing an instruction set at run time.
#![allow(unsafe_code)]

use std::sync::LazyLock;

use fearless_simd::{Level, Simd};

use crate::machine::{self, Machine, Routine};

/// Code that is written once and compiled for each instruction set.
pub trait SimdTask {
    /// What the task returns.
    type Output;

    /// Does the work. Mark it, and everything it calls with vectors, `#[inline(always)]`: only inlined code is
    /// compiled for the instruction set.
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// An instruction set that this machine can run.
#[derive(Clone, Copy, Debug)]
pub struct Isa(Token);

#[derive(Clone, Copy, Debug)]
enum Token {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
    Portable,
    /// One lane, for rows that are shorter than any vector.
    Scalar,
    /// AVX-512's lanes and registers, emulated.
    #[cfg(test)]
    LikeAvx512,
    /// NEON's lanes and registers, emulated.
    #[cfg(test)]
    LikeNeon,
}

/// Evaluates `$body` with `$machine` bound to the token's [`Machine`].
macro_rules! with_machine {
    ($token:expr, |$machine:ident| $body:expr) => {
        with_machine!(@match $token, $machine, $body,
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(simd) => machine::Native::<_, 32>(simd),
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(simd) => machine::Native::<_, 16>(simd),
            #[cfg(target_arch = "aarch64")]
            Token::Neon(simd) => machine::Native::<_, 32>(simd),
            Token::Portable => machine::Native::<_, 16>(machine::baseline()),
            Token::Scalar => machine::Scalar,
            #[cfg(test)]
            Token::LikeAvx512 => machine::Wide,
            #[cfg(test)]
            Token::LikeNeon => machine::Native::<_, 32>(machine::baseline()),
        )
    };
    (@match $token:expr, $machine:ident, $body:expr, $($(#[$only:meta])? $kind:ident::$name:ident$(($simd:ident))? => $value:expr,)*) => {
        match $token {
            $($(#[$only])? $kind::$name$(($simd))? => {
                let $machine = $value;
                $body
            })*
        }
    };
}

impl Isa {
    /// The fastest one, unless `RINGSTEP_ISA` holds the [name](Self::name) of another that is available.
    pub fn best() -> Isa {
        static BEST: LazyLock<Isa> = LazyLock::new(|| {
            let (all, wanted) = (Isa::available(), std::env::var("RINGSTEP_ISA").unwrap_or_default());
            *all.iter().find(|isa| isa.name() == wanted).unwrap_or(&all[0])
        });
        *BEST
    }

    /// All that this machine can run, the fastest first.
    pub fn available() -> Vec<Isa> {
        let tokens = [
            #[cfg(target_arch = "x86_64")]
            Level::new().as_avx512().map(Token::Avx512),
            #[cfg(target_arch = "x86_64")]
            Level::new().as_avx2().map(Token::Avx2),
            #[cfg(target_arch = "aarch64")]
            Level::new().as_neon().map(Token::Neon),
            Some(Token::Portable),
        ];
        tokens.into_iter().flatten().map(Isa).collect()
    }

    /// `avx512`, `avx2`, `neon` or `portable`.
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Token::Neon(_) => "neon",
            Token::Portable | Token::Scalar => "portable",
            #[cfg(test)]
            Token::LikeAvx512 | Token::LikeNeon => "emulated",
        }
    }

    /// Whether it includes AVX2 and FMA.
    #[cfg(target_arch = "x86_64")]
    pub fn has_avx2(self) -> bool {
        matches!(self.0, Token::Avx512(_) | Token::Avx2(_))
    }

    /// Runs `task`, compiled for this instruction set.
    #[inline]
    pub fn run<T: SimdTask>(self, task: T) -> T::Output {
        with_machine!(self.0, |machine| enter(machine.simd(), task))
    }

    /// Runs `routine`, compiled for this instruction set.
    ///
    /// # Safety
    /// As for [`Routine::run`].
    #[inline]
    pub(crate) unsafe fn execute(self, routine: &impl Routine) {
        // SAFETY: the caller's promise.
        unsafe { with_machine!(self.0, |machine| machine.call(routine)) }
    }

    /// Floats in a vector.
    pub fn lanes(self) -> usize {
        with_machine!(self.0, |machine| machine.lanes())
    }

    /// Number of vector registers.
    pub(crate) fn registers(self) -> usize {
        with_machine!(self.0, |machine| machine.registers())
    }

    /// The widest set, no wider than this one, whose vectors hold at most `len` floats.
    pub(crate) fn fitting(self, len: usize) -> Isa {
        let narrower = match self.0 {
            _ if self.lanes() <= len => return self,
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(simd) => simd.level().as_avx2().map_or(Token::Scalar, Token::Avx2),
            _ if self.lanes() > 4 => Token::Portable,
            _ => return Isa(Token::Scalar),
        };
        Isa(narrower).fitting(len)
    }

    /// The widest set, no wider than this one, for which `len` floats are whole vectors.
    pub(crate) fn dividing(self, len: usize) -> Isa {
        self.fitting(1 << len.trailing_zeros())
    }

    /// What is available, and the shapes of what may not be.
    #[cfg(test)]
    pub(crate) fn with_emulated() -> Vec<Isa> {
        [Isa::available(), vec![Isa(Token::LikeAvx512), Isa(Token::LikeNeon)]].concat()
    }
}

#[inline(always)]
fn enter<S: Simd, T: SimdTask>(simd: S, task: T) -> T::Output {
    simd.vectorize(
        #[inline(always)]
        || task.run(simd),
    )
}
