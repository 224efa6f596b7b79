//! What routines know about the processor that they are compiled for.
#![allow(unsafe_code)]

use fearless_simd::f32x4;
use fearless_simd::prelude::*;

/// Lanes of the widest vector, which are also the floats in a cache line.
pub const MAX_LANES: usize = 16;

const HAS_OWN_EXTREMES: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

/// What every processor of the architecture has. Scalar code in its place would be slower, and far slower to compile.
#[cfg(target_arch = "x86_64")]
pub type Baseline = fearless_simd::Sse2;
#[cfg(target_arch = "aarch64")]
pub type Baseline = fearless_simd::Neon;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub type Baseline = fearless_simd::Fallback;

#[inline(always)]
pub fn baseline() -> Baseline {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the architecture guarantees it.
    return unsafe { Baseline::assume_supported() };
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    Baseline::new()
}

/// A loop over raw memory, generic over the machine. Implementations are `#[inline(always)]`.
pub trait Routine {
    /// # Safety
    /// All memory that the routine's fields describe is valid, and nobody else uses what it writes.
    unsafe fn run<M: Machine>(&self, machine: M);
}

/// A vector type and the number of registers that hold it.
pub trait Machine: Copy {
    type Simd: Simd;
    type Vector: SimdFloat<Self::Simd, Element = f32>;
    const LANES: usize = Self::Vector::LEN;
    const REGISTERS: usize;

    fn simd(self) -> Self::Simd;

    fn lanes(self) -> usize {
        Self::LANES
    }

    fn registers(self) -> usize {
        Self::REGISTERS
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Vector {
        Self::Vector::splat(self.simd(), value)
    }

    /// # Safety
    /// `LANES` floats are readable.
    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> Self::Vector {
        // SAFETY: the caller's promise; a vector is its floats and a token of no size, which `self` proves valid.
        unsafe { from.cast::<Self::Vector>().read_unaligned() }
    }

    /// # Safety
    /// `LANES` floats are writable.
    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: Self::Vector) {
        // SAFETY: as in `load`.
        unsafe { to.cast::<Self::Vector>().write_unaligned(value) }
    }

    /// `new`, but with the first `repeated` lanes taken from `old`.
    #[inline(always)]
    fn after(self, repeated: usize, old: Self::Vector, new: Self::Vector) -> Self::Vector {
        const INDICES: [f32; MAX_LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        let indices = Self::Vector::from_slice(self.simd(), &INDICES[..Self::Vector::LEN]);
        indices.simd_lt(self.splat(repeated as f32)).select(old, new)
    }

    /// `x`, raised to `floor`. NaN passes through, as each instruction set's maximum passes it on in second place.
    #[inline(always)]
    fn at_least(self, floor: Self::Vector, x: Self::Vector) -> Self::Vector {
        if HAS_OWN_EXTREMES { floor.max(x) } else { x.simd_lt(floor).select(floor, x) }
    }

    /// `x`, lowered to `ceiling`. NaN passes through.
    #[inline(always)]
    fn at_most(self, ceiling: Self::Vector, x: Self::Vector) -> Self::Vector {
        if HAS_OWN_EXTREMES { ceiling.min(x) } else { x.simd_gt(ceiling).select(ceiling, x) }
    }

    /// Runs `routine` in a function of its own, which keeps register allocation simple and builds quick.
    ///
    /// # Safety
    /// As for [`Routine::run`].
    #[inline(never)]
    unsafe fn call(self, routine: &impl Routine) {
        self.simd().vectorize(
            #[inline(always)]
            // SAFETY: the caller's promise.
            || unsafe { routine.run(self) },
        );
    }
}

/// Hides where `pointer` came from. The compiler otherwise turns a loop's `pointer + offset` into a pointer for each
/// offset, and spends more instructions on advancing and spilling those than on arithmetic.
#[inline(always)]
pub fn opaque<T>(mut pointer: *const T) -> *const T {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    #[allow(clippy::pointers_in_nomem_asm_block, reason = "the pointer is not followed")]
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) pointer, options(pure, nomem, nostack, preserves_flags));
    }
    pointer
}

/// Asks for the cache line at an address, which need not be valid.
#[inline(always)]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(unused_variables))]
pub fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing, and never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
}

/// Covers `len >= lanes` floats with vectors, the last of which may overlap the one before. Yields each one's offset,
/// and how many of its lanes are repeats.
#[inline(always)]
pub fn cover(len: usize, lanes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..len.div_ceil(lanes)).map(move |vector| {
        let offset = (vector * lanes).min(len - lanes);
        (offset, vector * lanes - offset)
    })
}

/// An instruction set with its natural vector.
#[derive(Clone, Copy)]
pub struct Native<S, const REGISTERS: usize>(pub S);

impl<S: Simd, const REGISTERS: usize> Machine for Native<S, REGISTERS> {
    type Simd = S;
    type Vector = S::f32s;
    const REGISTERS: usize = REGISTERS;

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }
}

/// Uses the first lane of a vector alone.
#[derive(Clone, Copy)]
pub struct Scalar;

impl Machine for Scalar {
    type Simd = Baseline;
    type Vector = f32x4<Baseline>;
    const LANES: usize = 1;
    const REGISTERS: usize = 0;

    fn simd(self) -> Baseline {
        baseline()
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> Self::Vector {
        // SAFETY: the caller's promise.
        self.splat(unsafe { *from })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: Self::Vector) {
        // SAFETY: the caller's promise.
        unsafe { *to = value[0] }
    }
}

/// Lets any processor test the tile shapes and blocking of AVX-512.
#[cfg(test)]
#[derive(Clone, Copy)]
pub struct Wide;

#[cfg(test)]
impl Machine for Wide {
    type Simd = Baseline;
    type Vector = fearless_simd::f32x16<Baseline>;
    const REGISTERS: usize = 32;

    fn simd(self) -> Baseline {
        baseline()
    }
}
