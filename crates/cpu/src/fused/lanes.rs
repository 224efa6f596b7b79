//! The basic operations on vectors of 32-bit lanes, which hold floats, integers, or booleans as masks.
//!
//! All else is written once, over these. A [`Unit`] either does them at once, for the register machine, or notes
//! them down, to make native code of them.

use std::ops;

use fearless_simd::prelude::*;

/// A vector, and the unit that works on it.
#[derive(Clone, Copy)]
pub(crate) struct Lanes<U: Unit>(pub U, pub U::Vector);

/// A vector, or a number for all its lanes.
pub(crate) trait Operand<U: Unit>: Copy {
    fn on(self, unit: U) -> U::Vector;
}

impl<U: Unit> Operand<U> for Lanes<U> {
    #[inline(always)]
    fn on(self, _: U) -> U::Vector {
        self.1
    }
}

impl<U: Unit> Operand<U> for f32 {
    #[inline(always)]
    fn on(self, unit: U) -> U::Vector {
        unit.constant(self.to_bits())
    }
}

impl<U: Unit> Operand<U> for i32 {
    #[inline(always)]
    fn on(self, unit: U) -> U::Vector {
        unit.constant(self as u32)
    }
}

/// The unit that computes at once.
#[derive(Clone, Copy)]
pub(crate) struct Immediate<S>(pub S);

/// Does each operation on two vectors, so that a long formula has other work at hand while it waits for a result.
#[derive(Clone, Copy)]
pub(crate) struct Paired<U>(pub U);

/// Declares each operation with its portable form, on lanes of the given type, and its x86 instruction.
macro_rules! operations {
    ($($(#[$doc:meta])* $name:ident($x:ident $(, $other:ident)*): $lanes:ident => $portable:expr, $code:ident $($control:literal)?;)*) => {
        pub(crate) trait Unit: Copy {
            type Vector: Copy;

            fn constant(self, bits: u32) -> Self::Vector;
            /// `value`, but `exact(x)` in the lanes where `|x|` is over `limit`.
            fn beyond(self, x: Self::Vector, limit: f32, value: Self::Vector, exact: fn(f64) -> f64) -> Self::Vector;
            /// The integers shifted to the left, or arithmetically to the right by a negative number of `bits`.
            fn shifted(self, x: Self::Vector, bits: i32) -> Self::Vector;
            $(fn $name(self, $x: Self::Vector $(, $other: Self::Vector)*) -> Self::Vector;)*
        }

        impl<U: Unit> Lanes<U> {
            $($(#[$doc])*
            #[inline(always)]
            pub fn $name(self $(, $other: impl Operand<U>)*) -> Self {
                Self(self.0, self.0.$name(self.1 $(, $other.on(self.0))*))
            })*
        }

        impl<S: Simd> Unit for Immediate<S> {
            type Vector = S::f32s;

            #[inline(always)]
            fn constant(self, bits: u32) -> S::f32s {
                S::f32s::splat(self.0, f32::from_bits(bits))
            }

            #[inline(always)]
            fn beyond(self, x: S::f32s, limit: f32, mut value: S::f32s, exact: fn(f64) -> f64) -> S::f32s {
                if x.abs().simd_gt(limit).any_true() {
                    let lanes = value.as_mut_slice().iter_mut().zip(x.as_slice());
                    lanes.filter(|(_, x)| x.abs() > limit).for_each(|(value, &x)| *value = exact(x.into()) as f32);
                }
                value
            }

            #[inline(always)]
            fn shifted(self, x: S::f32s, bits: i32) -> S::f32s {
                let x: S::i32s = x.bitcast();
                if bits < 0 { x >> bits.unsigned_abs() } else { x << bits.unsigned_abs() }.bitcast()
            }

            $(#[inline(always)]
            fn $name(self, $x: S::f32s $(, $other: S::f32s)*) -> S::f32s {
                let $x: S::$lanes = $x.bitcast();
                $(let $other: S::$lanes = $other.bitcast();)*
                $portable.bitcast()
            })*
        }

        impl<U: Unit> Unit for Paired<U> {
            type Vector = [U::Vector; 2];

            #[inline(always)]
            fn constant(self, bits: u32) -> Self::Vector {
                [self.0.constant(bits); 2]
            }

            #[inline(always)]
            fn beyond(self, x: Self::Vector, limit: f32, value: Self::Vector, exact: fn(f64) -> f64) -> Self::Vector {
                [self.0.beyond(x[0], limit, value[0], exact), self.0.beyond(x[1], limit, value[1], exact)]
            }

            #[inline(always)]
            fn shifted(self, x: Self::Vector, bits: i32) -> Self::Vector {
                [self.0.shifted(x[0], bits), self.0.shifted(x[1], bits)]
            }

            $(#[inline(always)]
            fn $name(self, $x: Self::Vector $(, $other: Self::Vector)*) -> Self::Vector {
                [self.0.$name($x[0] $(, $other[0])*), self.0.$name($x[1] $(, $other[1])*)]
            })*
        }

        #[cfg(target_arch = "x86_64")]
        impl Unit for &super::native::Tracer {
            type Vector = super::native::Copies;

            fn constant(self, bits: u32) -> Self::Vector {
                self.literal(bits)
            }

            fn beyond(self, _: Self::Vector, _: f32, value: Self::Vector, _: fn(f64) -> f64) -> Self::Vector {
                self.decline();
                value
            }

            fn shifted(self, x: Self::Vector, bits: i32) -> Self::Vector {
                use iced_x86::Code::{VEX_Vpsllvd_ymm_ymm_ymmm256 as Left, VEX_Vpsravd_ymm_ymm_ymmm256 as Right};
                self.apply(if bits < 0 { Right } else { Left }, &[x, self.literal(bits.unsigned_abs())], &[])
            }

            $(fn $name(self, $x: Self::Vector $(, $other: Self::Vector)*) -> Self::Vector {
                self.apply(iced_x86::Code::$code, &[$x $(, $other)*], &[$($control)?])
            })*
        }
    };
}

operations! {
    plus(x, y): f32s => (x + y), VEX_Vaddps_ymm_ymm_ymmm256;
    minus(x, y): f32s => (x - y), VEX_Vsubps_ymm_ymm_ymmm256;
    times(x, y): f32s => (x * y), VEX_Vmulps_ymm_ymm_ymmm256;
    over(x, y): f32s => (x / y), VEX_Vdivps_ymm_ymm_ymmm256;
    mul_add(x, y, z): f32s => x.mul_add(y, z), VEX_Vfmadd213ps_ymm_ymm_ymmm256;
    sqrt(x): f32s => x.sqrt(), VEX_Vsqrtps_ymm_ymmm256;
    round(x): f32s => x.round_ties_even(), VEX_Vroundps_ymm_ymmm256_imm8 8;
    floor(x): f32s => x.floor(), VEX_Vroundps_ymm_ymmm256_imm8 9;
    ceil(x): f32s => x.ceil(), VEX_Vroundps_ymm_ymmm256_imm8 10;
    /// The larger. Only a NaN in the second operand is sure to pass.
    larger(x, y): f32s => if HAS_EXTREMES { x.max(y) } else { x.simd_gt(y).select(x, y) }, VEX_Vmaxps_ymm_ymm_ymmm256;
    /// The smaller, likewise.
    smaller(x, y): f32s => if HAS_EXTREMES { x.min(y) } else { x.simd_lt(y).select(x, y) }, VEX_Vminps_ymm_ymm_ymmm256;
    equal(x, y): f32s => x.simd_eq(y).to_vector(), VEX_Vcmpps_ymm_ymm_ymmm256_imm8 0;
    less(x, y): f32s => x.simd_lt(y).to_vector(), VEX_Vcmpps_ymm_ymm_ymmm256_imm8 1;
    less_equal(x, y): f32s => x.simd_le(y).to_vector(), VEX_Vcmpps_ymm_ymm_ymmm256_imm8 2;
    not_equal(x, y): f32s => (!x.simd_eq(y)).to_vector(), VEX_Vcmpps_ymm_ymm_ymmm256_imm8 4;
    /// `y` where `mask` is set, and `x` elsewhere.
    replaced(x, y, mask): i32s => S::mask32s::from_vector(mask).select(y, x), VEX_Vblendvps_ymm_ymm_ymmm256_ymm;
    and(x, y): i32s => (x & y), VEX_Vandps_ymm_ymm_ymmm256;
    /// `!x & y`.
    not_and(x, y): i32s => (!x & y), VEX_Vandnps_ymm_ymm_ymmm256;
    or(x, y): i32s => (x | y), VEX_Vorps_ymm_ymm_ymmm256;
    xor(x, y): i32s => (x ^ y), VEX_Vxorps_ymm_ymm_ymmm256;
    int_plus(x, y): i32s => (x + y), VEX_Vpaddd_ymm_ymm_ymmm256;
    int_minus(x, y): i32s => (x - y), VEX_Vpsubd_ymm_ymm_ymmm256;
    int_times(x, y): i32s => (x * y), VEX_Vpmulld_ymm_ymm_ymmm256;
    int_equal(x, y): i32s => x.simd_eq(y).to_vector(), VEX_Vpcmpeqd_ymm_ymm_ymmm256;
    int_greater(x, y): i32s => x.simd_gt(y).to_vector(), VEX_Vpcmpgtd_ymm_ymm_ymmm256;
    int_to_float(x): i32s => x.to_float::<S::f32s>(), VEX_Vcvtdq2ps_ymm_ymmm256;
}

/// Whether the architecture has instructions for the maximum and minimum. All those pass on a NaN in the second operand.
const HAS_EXTREMES: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

const SIGN: i32 = i32::MIN;

impl<U: Unit> Lanes<U> {
    /// `value` as a vector on the same unit.
    #[inline(always)]
    pub fn with(self, value: impl Operand<U>) -> Self {
        Self(self.0, value.on(self.0))
    }

    /// `yes` where this mask is set, and `no` elsewhere.
    #[inline(always)]
    pub fn select(self, yes: impl Operand<U>, no: impl Operand<U>) -> Self {
        self.with(no).replaced(yes, self)
    }

    #[inline(always)]
    pub fn shifted(self, bits: i32) -> Self {
        Self(self.0, self.0.shifted(self.1, bits))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        self.and(!SIGN)
    }

    /// With the opposite sign where that of `other` is negative.
    #[inline(always)]
    pub fn flipped_by(self, other: Self) -> Self {
        self.xor(other.and(SIGN))
    }
}

impl<U: Unit> ops::Neg for Lanes<U> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        self.xor(SIGN)
    }
}

impl<U: Unit> ops::Not for Lanes<U> {
    type Output = Self;
    #[inline(always)]
    fn not(self) -> Self {
        self.xor(-1)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $name:ident),*) => {$(
        impl<U: Unit, Other: Operand<U>> ops::$trait<Other> for Lanes<U> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Other) -> Self {
                self.$name(other)
            }
        }
    )*};
}

operators!(Add add plus, Sub sub minus, Mul mul times, Div div over);
