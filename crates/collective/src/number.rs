//! The arithmetic of reductions, in a form that the compiler turns into vectors.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

/// A type that the processor computes in.
pub trait Number: Copy + PartialOrd {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn divided<const LANES: usize>(values: [Self; LANES], divisor: Self) -> [Self; LANES];

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

/// A type of elements. Each step of a reduction widens them, computes, and rounds the result.
pub trait Stored: Copy {
    type Wide: Number;

    fn widen<const LANES: usize>(values: [Self; LANES]) -> [Self::Wide; LANES];
    fn round<const LANES: usize>(values: [Self::Wide; LANES]) -> [Self; LANES];
    /// The nearest value of this type.
    fn from_count(count: usize) -> Self::Wide;
}

macro_rules! numbers {
    ($($type:ty: $plus:expr, $times:expr, divides inline($inline:ident);)*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }

            #[inline($inline)]
            fn divided<const LANES: usize>(values: [Self; LANES], divisor: Self) -> [Self; LANES] {
                convert(values, |value| value / divisor)
            }
        }

        impl Stored for $type {
            type Wide = Self;

            #[inline(always)]
            fn widen<const LANES: usize>(values: [Self; LANES]) -> [Self; LANES] {
                values
            }

            #[inline(always)]
            fn round<const LANES: usize>(values: [Self; LANES]) -> [Self; LANES] {
                values
            }

            #[inline(always)]
            fn from_count(count: usize) -> Self {
                count as Self
            }
        }
    )*};
}

// Integers divide one at a time, which in line would keep the whole loop out of vector registers.
numbers! {
    f32: std::ops::Add::add, std::ops::Mul::mul, divides inline(always);
    f64: std::ops::Add::add, std::ops::Mul::mul, divides inline(always);
    i32: i32::wrapping_add, i32::wrapping_mul, divides inline(never);
    i64: i64::wrapping_add, i64::wrapping_mul, divides inline(never);
}

/// The conversions of slices use the processor's own instructions.
impl Stored for f16 {
    type Wide = f32;

    #[inline(always)]
    fn widen<const LANES: usize>(values: [Self; LANES]) -> [f32; LANES] {
        let mut wide = [0.0; LANES];
        values.convert_to_f32_slice(&mut wide);
        wide
    }

    #[inline(always)]
    fn round<const LANES: usize>(values: [f32; LANES]) -> [Self; LANES] {
        let mut rounded = [Self::ZERO; LANES];
        rounded.convert_from_f32_slice(&values);
        rounded
    }

    fn from_count(count: usize) -> f32 {
        Self::from_f32(count as f32).to_f32()
    }
}

impl Stored for bf16 {
    type Wide = f32;

    #[inline(always)]
    fn widen<const LANES: usize>(values: [Self; LANES]) -> [f32; LANES] {
        convert(values, Self::to_f32)
    }

    #[inline(always)]
    fn round<const LANES: usize>(values: [f32; LANES]) -> [Self; LANES] {
        convert(values, Self::from_f32)
    }

    fn from_count(count: usize) -> f32 {
        Self::from_f32(count as f32).to_f32()
    }
}

/// `array::map` may stay out of line, and is then not compiled for the chosen instruction set.
#[inline(always)]
fn convert<T: Copy, U: Copy + Default, const LANES: usize>(values: [T; LANES], each: impl Fn(T) -> U) -> [U; LANES] {
    let mut converted = [U::default(); LANES];
    for lane in 0..LANES {
        converted[lane] = each(values[lane]);
    }
    converted
}
