//! Elementary functions on vectors of float32, each within 1e-6 of the true value, relatively.
//!
//! The polynomials are minimax fits of the relative error on the stated intervals. NaNs pass through.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LOG2_E, PI};

use super::lanes::{Lanes, Unit};

/// ln 2 in two parts, the first so short that its product with an exponent is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
/// π/2 in four parts, the first three so short that their products with a count of quarter turns are exact.
const QUARTER_TURN: [f32; 4] = [3217.0 / 2_048.0, -2391.0 / 536_870_912.0, -3829.0 / 4_398_046_511_104.0, 6.223372e-14];
/// Adding this rounds to an integer and leaves it in the low bits.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
/// `(expm1(r) - r) / r²` for `|r| <= ln(2) / 2`.
const EXPM1: [f32; 5] = [0.5, 0.166_665_73, 0.041_666_86, 0.008_363_740_5, 0.001_390_153];
/// `atan(z) / z` in `z²`, for `|z| <= 1`.
const ATAN: [f32; 8] =
    [1.0, -0.333_323_93, 0.199_742_14, -0.140_413_27, 0.099_684_71, -0.060_203_098, 0.024_734_037, -0.004_822_526];
/// From here on, `erf` rounds to 1.
const ERF_EDGE: f32 = 3.92;
/// The numerator and denominator of `erf(x) / x` in `x²`, up to there.
const ERF: [[f32; 6]; 2] = [
    [std::f32::consts::FRAC_2_SQRT_PI, 0.190_783_58, 0.052_790_25, 0.003_779_598_3, 0.000_284_808_34, 2.041_972_5e-6],
    [1.0, 0.502_410_23, 0.114_257_42, 0.014_997_415, 0.001_165_21, 3.800_408e-5],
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
fn polynomial<U: Unit, const TERMS: usize>(x: Lanes<U>, coefficients: [f32; TERMS]) -> Lanes<U> {
    let mut sum = x.with(coefficients[TERMS - 1]);
    for index in (0..TERMS - 1).rev() {
        sum = sum.mul_add(x, coefficients[index]);
    }
    sum
}

#[inline(always)]
pub(crate) fn max<U: Unit>(x: Lanes<U>, y: Lanes<U>) -> Lanes<U> {
    x.not_equal(x).select(x, x.larger(y))
}

#[inline(always)]
pub(crate) fn min<U: Unit>(x: Lanes<U>, y: Lanes<U>) -> Lanes<U> {
    x.not_equal(x).select(x, x.smaller(y))
}

#[inline(always)]
pub(crate) fn sign<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    x.with(0.0).less(x).select(1.0, x.less(0.0).select(-1.0, x.abs()))
}

#[inline(always)]
fn clamp<U: Unit>(x: Lanes<U>, low: f32, high: f32) -> Lanes<U> {
    x.with(high).smaller(x.with(low).larger(x))
}

/// `n + 127` and `r` such that `exp(x) = 2^n exp(r)`. The first is right in its low bits only.
#[inline(always)]
fn reduced<U: Unit>(x: Lanes<U>) -> (Lanes<U>, Lanes<U>) {
    let shifted = x.mul_add(LOG2_E, ROUNDER + 127.0);
    let n = shifted - (ROUNDER + 127.0);
    (shifted, n.mul_add(-LN_2[1], n.mul_add(-LN_2[0], x)))
}

/// `n + 127` and `p` such that `exp(x) = 2^n (1 + p)`.
#[inline(always)]
fn exp_parts<U: Unit>(x: Lanes<U>) -> (Lanes<U>, Lanes<U>) {
    let (biased, r) = reduced(x);
    (biased, (r * r).mul_add(polynomial(r, EXPM1), r))
}

/// `[2^n, even, odd]` such that `exp(x) = 2^n (even + odd) / (even - odd)`: Padé's approximant, which is quicker than
/// a polynomial for a function that divides anyway.
#[inline(always)]
fn exp_ratio<U: Unit>(x: Lanes<U>) -> [Lanes<U>; 3] {
    let (biased, r) = reduced(x);
    let square = r * r;
    let odd = r * square.mul_add(1.0 / 12.0, 5.0);
    [power_of_two(biased), square + 10.0, odd]
}

/// `2^n` given `n + 127`, or 0 for `n = -127`.
#[inline(always)]
fn power_of_two<U: Unit>(biased: Lanes<U>) -> Lanes<U> {
    biased.shifted(23)
}

#[inline(always)]
pub(crate) fn exp<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    let (biased, p) = exp_parts(clamp(x, -104.0, 89.0));
    // In two halves, since 2^n alone can be out of range where the result is not.
    let both = biased.int_plus(127);
    let half = both.shifted(-1);
    let first = power_of_two(half);
    p.mul_add(first, first) * power_of_two(both.int_minus(half))
}

#[inline(always)]
pub(crate) fn expm1<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    let (biased, p) = exp_parts(clamp(x, -20.0, 89.0));
    let half_scale = power_of_two(biased.int_minus(1));
    half_scale.mul_add(p, half_scale - 0.5) * 2.0
}

#[inline(always)]
pub(crate) fn sigmoid<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    let [scale, even, odd] = exp_ratio(clamp(x, -88.0, 20.0));
    let (below, above) = (even - odd, (even + odd) * scale);
    above / (above + below)
}

#[inline(always)]
pub(crate) fn tanh<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    let [scale, even, odd] = exp_ratio(clamp(x + x, -20.0, 20.0));
    let grown = (even + odd).mul_add(scale - 1.0, odd + odd);
    grown / (even - odd).mul_add(2.0, grown)
}

#[inline(always)]
pub(crate) fn log<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    // x = 2^n m with m in [sqrt(1/2), sqrt(2)), and log(m) = 2 atanh((m - 1) / (m + 1)).
    let exponent = x.int_minus(FRAC_1_SQRT_2.to_bits() as i32).shifted(-23);
    let (m, n) = (x.int_minus(exponent.shifted(23)), exponent.int_to_float());
    let s = (m - 1.0) / (m + 1.0);
    let series = s * polynomial(s * s, [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let ordinary = n.mul_add(LN_2[0], n.mul_add(LN_2[1], series));
    let special = x.less(0.0).select(f32::NAN, x.less_equal(0.0).select(f32::NEG_INFINITY, x));
    x.with(0.0).less(x).and(x.less(f32::INFINITY)).select(ordinary, special)
}

#[inline(always)]
pub(crate) fn log1p<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    // The quotient undoes the rounding of the sum.
    let sum = x + 1.0;
    sum.equal(1.0).or(sum.equal(f32::INFINITY)).select(x, log(sum) * (x / (sum - 1.0)))
}

/// The sine of `x` and so many quarter turns. `exact` is the same function, for angles of many turns.
#[inline(always)]
fn turned_sine<U: Unit>(x: Lanes<U>, quarters: i32, exact: fn(f64) -> f64) -> Lanes<U> {
    const MAX_ANGLE: f32 = 6000.0;
    let shifted = x.mul_add(FRAC_2_PI, ROUNDER);
    let (n, quadrant) = (shifted - ROUNDER, shifted.int_plus(quarters));
    let mut r = x;
    for part in QUARTER_TURN {
        r = n.mul_add(-part, r);
    }
    let sine = r * polynomial(r * r, [1.0, -1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362_880.0]);
    let cosine = polynomial(r * r, [1.0, -0.5, 1.0 / 24.0, -1.0 / 720.0, 1.0 / 40_320.0]);
    let value = quadrant.and(1).int_equal(0).select(sine, cosine).flipped_by(quadrant.shifted(30));
    Lanes(x.0, x.0.beyond(x.1, MAX_ANGLE, value.1, exact))
}

#[inline(always)]
pub(crate) fn sin<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    turned_sine(x, 0, f64::sin)
}

#[inline(always)]
pub(crate) fn cos<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    turned_sine(x, 1, f64::cos)
}

#[inline(always)]
pub(crate) fn tan<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    sin(x) / cos(x)
}

/// The angle of a point in the first quadrant.
#[inline(always)]
fn acute_angle<U: Unit>(y: Lanes<U>, x: Lanes<U>) -> Lanes<U> {
    let is_steep = x.less(y);
    let z = is_steep.select(x, y) / is_steep.select(y, x);
    let angle = z * polynomial(z * z, ATAN);
    is_steep.select(x.with(FRAC_PI_2) - angle, angle)
}

#[inline(always)]
pub(crate) fn atan<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    acute_angle(x.abs(), x.with(1.0)).flipped_by(x)
}

/// It is NaN for two zeros and for two infinities.
#[inline(always)]
pub(crate) fn atan2<U: Unit>(y: Lanes<U>, x: Lanes<U>) -> Lanes<U> {
    let angle = acute_angle(y.abs(), x.abs());
    x.less(0.0).select(x.with(PI) - angle, angle).flipped_by(y)
}

/// The other leg of a right triangle whose hypotenuse is 1.
#[inline(always)]
fn other_leg<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    ((x.with(1.0) - x) * (x + 1.0)).sqrt()
}

#[inline(always)]
pub(crate) fn asin<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    acute_angle(x.abs(), other_leg(x)).flipped_by(x)
}

#[inline(always)]
pub(crate) fn acos<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    atan2(other_leg(x), x)
}

/// Through half the argument, since `exp(x)` can be out of range where the result is not.
#[inline(always)]
pub(crate) fn sinh<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    let grown = expm1(x.with(50.0).smaller(x.abs() * 0.5));
    let inverse = x.with(1.0) / (grown + 1.0);
    (grown.mul_add(inverse, grown) * 0.5 * (grown + 1.0 + inverse)).flipped_by(x)
}

/// Likewise.
#[inline(always)]
pub(crate) fn cosh<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    let root = exp(x.abs() * 0.5);
    (root * 0.5).mul_add(root, x.with(0.5) / (root * root))
}

/// From here on, `asinh(x)` and `acosh(x)` round to `log(2x)`.
const FAR: f32 = 4096.0;

#[inline(always)]
pub(crate) fn asinh<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    let (size, is_far) = (x.abs(), x.with(FAR).less(x.abs()));
    let near = size + x * x / (x.mul_add(x, 1.0).sqrt() + 1.0);
    (log1p(is_far.select(size - 1.0, near)) + is_far.and(std::f32::consts::LN_2)).flipped_by(x)
}

#[inline(always)]
pub(crate) fn acosh<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    let (excess, is_far) = (x - 1.0, x.with(FAR).less(x));
    let near = excess.sqrt().mul_add((x + 1.0).sqrt(), excess);
    log1p(is_far.select(excess, near)) + is_far.and(std::f32::consts::LN_2)
}

#[inline(always)]
pub(crate) fn atanh<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    (log1p(x.abs() * 2.0 / (x.with(1.0) - x.abs())) * 0.5).flipped_by(x)
}

/// `erfc(|x|)`.
#[inline(always)]
fn tail<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    let x = x.with(10.2).smaller(x.abs());
    let t = x.with(2.0) / (x + 2.0);
    // The square of the leading twelve bits is exact, and the rest is small enough for a short series.
    let head = x.and(!0xfff);
    let rest = (head - x) * (head + x);
    let (biased, p) = exp_parts(x.with(-88.0).larger(-(head * head)));
    (p + 1.0)
        * polynomial(rest, [1.0, 1.0, 0.5, 1.0 / 6.0, 1.0 / 24.0])
        * (t * polynomial(t, ERFC))
        * power_of_two(biased)
}

#[inline(always)]
pub(crate) fn erfc<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    let tail = tail(x);
    x.less(0.0).select(x.with(2.0) - tail, tail)
}

#[inline(always)]
pub(crate) fn erf<U: Unit>(x: Lanes<U>) -> Lanes<U> {
    let inner = clamp(x, -ERF_EDGE, ERF_EDGE);
    let ratio = inner * polynomial(inner * inner, ERF[0]) / polynomial(inner * inner, ERF[1]);
    x.with(ERF_EDGE).less_equal(x.abs()).select(x.with(1.0).flipped_by(x), clamp(ratio, -1.0, 1.0))
}
