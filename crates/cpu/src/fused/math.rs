//! Elementary functions on vectors of float32, each within 1e-6 of the true value, relatively.
//!
//! The polynomials are minimax fits of the relative error on the stated intervals. NaNs pass through.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LOG2_E};

use fearless_simd::prelude::*;

/// ln 2 in two parts, the first so short that its product with an exponent is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
/// π/2 in four parts, the first three so short that their products with a count of quarter turns are exact.
const QUARTER_TURN: [f32; 4] = [3217.0 / 2_048.0, -2391.0 / 536_870_912.0, -3829.0 / 4_398_046_511_104.0, 6.223372e-14];
/// Adding this rounds to an integer and leaves it in the low bits.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
/// `(expm1(r) - r) / r²` for `|r| <= ln(2) / 2`.
const EXPM1: [f32; 5] = [0.5, 0.166_665_73, 0.041_666_86, 0.008_363_740_5, 0.001_390_153];
/// `erf(x) / x` in `x²`, for `|x| <= 1`.
const ERF: [f32; 7] = [
    std::f32::consts::FRAC_2_SQRT_PI,
    -0.376_126_26,
    0.112_835_854,
    -0.026_853_813,
    0.005_188_327_7,
    -0.000_801_019_3,
    7.853_858e-5,
];
/// `erfc(x) exp(x²) / t` in `t = 2 / (2 + x)`, for `0 <= x <= 10.2`.
const ERFC: [f32; 9] = [
    0.282_086_04,
    0.282_381_95,
    0.243_055_63,
    0.202_876_67,
    -0.027_072_823,
    0.278_714_36,
    -0.487_764_06,
    0.284_846_75,
    -0.059_124_537,
];

#[inline(always)]
fn polynomial<S: Simd, const TERMS: usize>(simd: S, x: S::f32s, coefficients: [f32; TERMS]) -> S::f32s {
    let mut sum = S::f32s::splat(simd, coefficients[TERMS - 1]);
    for index in (0..TERMS - 1).rev() {
        sum = sum.mul_add(x, coefficients[index]);
    }
    sum
}

#[inline(always)]
pub(super) fn max<S: Simd>(x: S::f32s, y: S::f32s) -> S::f32s {
    (x.simd_gt(y) | x.is_nan()).select(x, y)
}

#[inline(always)]
pub(super) fn min<S: Simd>(x: S::f32s, y: S::f32s) -> S::f32s {
    (x.simd_lt(y) | x.is_nan()).select(x, y)
}

/// Every instruction set's own maximum passes on a NaN in its second operand.
#[inline(always)]
fn clamp<S: Simd>(simd: S, x: S::f32s, low: f32, high: f32) -> S::f32s {
    if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) && !simd.level().is_fallback() {
        return S::f32s::splat(simd, high).min(S::f32s::splat(simd, low).max(x));
    }
    x.simd_lt(low).select(S::f32s::splat(simd, low), x.simd_gt(high).select(S::f32s::splat(simd, high), x))
}

/// `n` and `p` such that `exp(x) = 2^n (1 + p)`.
#[inline(always)]
fn exp_parts<S: Simd>(simd: S, x: S::f32s) -> (S::i32s, S::f32s) {
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    let r = n.mul_add(-LN_2[1], n.mul_add(-LN_2[0], x));
    (shifted.bitcast::<S::i32s>() - ROUNDER.to_bits() as i32, (r * r).mul_add(polynomial(simd, r, EXPM1), r))
}

/// `2^n`, or 0 for `n = -127`.
#[inline(always)]
fn power_of_two<S: Simd>(n: S::i32s) -> S::f32s {
    ((n + 127) << 23u32).bitcast()
}

#[inline(always)]
pub(crate) fn exp<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let (n, p) = exp_parts(simd, clamp(simd, x, -104.0, 89.0));
    // In two halves, since 2^n alone can be out of range where the result is not.
    let half = n >> 1u32;
    (p + 1.0) * power_of_two::<S>(half) * power_of_two::<S>(n - half)
}

#[inline(always)]
pub(crate) fn expm1<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let (n, p) = exp_parts(simd, clamp(simd, x, -20.0, 89.0));
    let half_scale = power_of_two::<S>(n - 1);
    half_scale.mul_add(p, half_scale - 0.5) * 2.0
}

#[inline(always)]
pub(crate) fn sigmoid<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let (n, p) = exp_parts(simd, clamp(simd, -x, -87.0, 89.0));
    S::f32s::splat(simd, 1.0) / (p + 1.0).mul_add(power_of_two::<S>(n), 1.0)
}

#[inline(always)]
pub(crate) fn tanh<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let (n, p) = exp_parts(simd, clamp(simd, x + x, -20.0, 20.0));
    let scale = power_of_two::<S>(n);
    let grown = scale.mul_add(p, scale - 1.0);
    grown / (grown + 2.0)
}

#[inline(always)]
pub(crate) fn log<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    // x = 2^n m with m in [sqrt(1/2), sqrt(2)), and log(m) = 2 atanh((m - 1) / (m + 1)).
    let bits: S::i32s = x.bitcast();
    let exponent = (bits - FRAC_1_SQRT_2.to_bits() as i32) >> 23u32;
    let (m, n): (S::f32s, S::f32s) = ((bits - (exponent << 23u32)).bitcast(), exponent.to_float());
    let s = (m - 1.0) / (m + 1.0);
    let series = s * polynomial(simd, s * s, [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let ordinary = n.mul_add(LN_2[0], n.mul_add(LN_2[1], series));
    let special = x
        .simd_lt(0.0)
        .select(S::f32s::splat(simd, f32::NAN), x.simd_le(0.0).select(S::f32s::splat(simd, f32::NEG_INFINITY), x));
    (x.simd_gt(0.0) & x.simd_lt(f32::INFINITY)).select(ordinary, special)
}

#[inline(always)]
pub(crate) fn log1p<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    // The quotient undoes the rounding of the sum.
    let sum = x + 1.0;
    (sum.simd_eq(1.0) | sum.simd_eq(f32::INFINITY)).select(x, log(simd, sum) * (x / (sum - 1.0)))
}

/// The sine of `x` and so many quarter turns. `exact` is the same function, for angles of many turns.
#[inline(always)]
fn turned_sine<S: Simd>(simd: S, x: S::f32s, quarters: i32, exact: fn(f64) -> f64) -> S::f32s {
    let shifted = x.mul_add(FRAC_2_PI, ROUNDER);
    let (n, quadrant) = (shifted - ROUNDER, shifted.bitcast::<S::i32s>() + quarters);
    let mut r = x;
    for part in QUARTER_TURN {
        r = n.mul_add(-part, r);
    }
    let sine = r * polynomial(simd, r * r, [1.0, -1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362_880.0]);
    let cosine = polynomial(simd, r * r, [1.0, -0.5, 1.0 / 24.0, -1.0 / 720.0, 1.0 / 40_320.0]);
    let magnitude: S::i32s = (quadrant & 1).simd_eq(0).select(sine.bitcast::<S::i32s>(), cosine.bitcast());
    let mut value: S::f32s = (magnitude ^ ((quadrant & 2) << 30u32)).bitcast();
    const MAX_ANGLE: f32 = 6000.0;
    if x.abs().simd_gt(MAX_ANGLE).any_true() {
        for (value, &x) in value.as_mut_slice().iter_mut().zip(x.as_slice()).filter(|(_, x)| x.abs() > MAX_ANGLE) {
            *value = exact(x.into()) as f32;
        }
    }
    value
}

#[inline(always)]
pub(crate) fn sin<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    turned_sine(simd, x, 0, f64::sin)
}

#[inline(always)]
pub(crate) fn cos<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    turned_sine(simd, x, 1, f64::cos)
}

/// `erfc(|x|)`.
#[inline(always)]
fn tail<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let x = clamp(simd, x.abs(), 0.0, 10.2);
    let t = S::f32s::splat(simd, 2.0) / (x + 2.0);
    // The square of the leading twelve bits is exact, and the rest is small enough for a short series.
    let head: S::f32s = (x.to_bits() & 0xffff_f000).bitcast();
    let rest = (head - x) * (head + x);
    let (n, p) = exp_parts(simd, clamp(simd, -(head * head), -88.0, 0.0));
    (p + 1.0)
        * polynomial(simd, rest, [1.0, 1.0, 0.5, 1.0 / 6.0, 1.0 / 24.0])
        * (t * polynomial(simd, t, ERFC))
        * power_of_two::<S>(n)
}

#[inline(always)]
pub(crate) fn erfc<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let tail = tail(simd, x);
    x.simd_lt(0.0).select(S::f32s::splat(simd, 2.0) - tail, tail)
}

#[inline(always)]
pub(crate) fn erf<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    x.abs()
        .simd_lt(1.0)
        .select(x * polynomial(simd, x * x, ERF), (S::f32s::splat(simd, 1.0) - tail(simd, x)).copysign(x))
}
