//! Elementary functions without branches, so that a loop over them vectorizes. Each is within a few units of the last
//! place for *ordinary* arguments, and gives NaN for the others, which its loop then hands to the plain evaluator.

use std::f32::consts::{FRAC_PI_2, FRAC_PI_4, PI};
use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E};

use ringstep_ir::{BinaryOp, UnaryOp};

/// ln 2 in two parts, the first so short that its product with an exponent is exact.
const LN_2: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];
/// Adding this rounds to an integer and leaves it in the low bits.
const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;

/// `(expm1(r) - r) / r²` by Taylor's series, for `|r| <= ln(2) / 2`.
const EXPM1: [f64; 12] = {
    let (mut terms, mut at) = ([0.5; 12], 1);
    while at < terms.len() {
        terms[at] = terms[at - 1] / (at + 2) as f64;
        at += 1;
    }
    terms
};

/// `(atanh(s) - s) / s³` in `s²`, for `|s| <= 0.172`.
const ATANH: [f64; 10] = {
    let (mut terms, mut at) = ([0.0; 10], 0);
    while at < terms.len() {
        terms[at] = 1.0 / (2 * at + 3) as f64;
        at += 1;
    }
    terms
};

/// An even number of terms. The even and the odd ones are two chains, which halves the latency.
#[inline(always)]
fn polynomial<const TERMS: usize>(x: f64, terms: &[f64; TERMS]) -> f64 {
    let (square, last) = (x * x, TERMS - 2);
    let (mut even, mut odd) = (terms[last], terms[last + 1]);
    for pair in 1..TERMS / 2 {
        (even, odd) = (even * square + terms[last - 2 * pair], odd * square + terms[last + 1 - 2 * pair]);
    }
    even + odd * x
}

#[inline(always)]
fn only_if(is_ordinary: bool, value: f64) -> f64 {
    if is_ordinary { value } else { f64::NAN }
}

/// `2^n` and `p` such that `exp(x) = 2^n (1 + p)`.
#[inline(always)]
fn exp_parts(x: f64) -> (f64, f64) {
    let shifted = x * LOG2_E + ROUNDER;
    let n = shifted - ROUNDER;
    let r = x - n * LN_2[0] - n * LN_2[1];
    let scale = f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52);
    (only_if(x.abs() < 700.0, scale), r + r * r * polynomial(r, &EXPM1))
}

#[inline(always)]
fn exp(x: f64) -> f64 {
    let (scale, p) = exp_parts(x);
    scale * (1.0 + p)
}

#[inline(always)]
fn expm1(x: f64) -> f64 {
    let (scale, p) = exp_parts(x);
    (scale * p + (scale - 1.0)).copysign(x)
}

#[inline(always)]
fn log(x: f64) -> f64 {
    // x = 2^n m with m in [sqrt(1/2), sqrt(2)), and log(m) = 2 atanh((m - 1) / (m + 1)).
    let biased = x.to_bits().wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits()) >> 52;
    let m = f64::from_bits(x.to_bits().wrapping_sub(biased.wrapping_sub(1023) << 52));
    let n = f64::from_bits(ROUNDER.to_bits() + biased) - (ROUNDER + 1023.0);
    let s = (m - 1.0) / (m + 1.0);
    let rest = s * (s * s) * polynomial(s * s, &ATANH);
    only_if((x > 1e-300) & (x < 1e300), n * LN_2[0] + (2.0 * s + (2.0 * rest + n * LN_2[1])))
}

#[inline(always)]
pub(super) fn of_float64(op: UnaryOp, x: f64) -> f64 {
    match op {
        UnaryOp::Exp => exp(x),
        UnaryOp::Expm1 => expm1(x),
        UnaryOp::Log => log(x),
        // The quotient undoes the rounding of the sum.
        UnaryOp::Log1p => log(1.0 + x) * (x / ((1.0 + x) - 1.0)),
        UnaryOp::Sigmoid => 1.0 / (1.0 + exp(-x)),
        UnaryOp::Tanh => {
            let grown = expm1(x + x);
            grown / (grown + 2.0)
        }
        _ => unreachable!("{op:?} has no series"),
    }
}

#[inline(always)]
pub(super) fn pow(x: f32, y: f32) -> f32 {
    let (wide, half) = (f64::from(x), y * 0.5);
    let is_signed = (x < 0.0) & (y.floor() == y);
    let power = exp(f64::from(y) * log(if is_signed { -wide } else { wide })) as f32;
    if is_signed & (half.floor() != half) { -power } else { power }
}

#[inline(always)]
pub(super) fn atan2(y: f32, x: f32) -> f32 {
    let is_steep = y.abs() > x.abs();
    let (small, large) = if is_steep { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    // Past a sixteenth of a turn, the angle is measured from the diagonal.
    let is_far = small > large * 0.414_213_57;
    let (above, below, base) = if is_far { (small - large, small + large, FRAC_PI_4) } else { (small, large, 0.0) };
    let z = above / below;
    let mut series = 0.0;
    for odd in [17.0, 15.0, 13.0, 11.0, 9.0, 7.0, 5.0, 3.0] {
        series = 1.0 / odd - series * (z * z);
    }
    let angle = base + (z - z * (z * z) * series);
    let angle = if is_steep { FRAC_PI_2 - angle } else { angle };
    let angle = if x < 0.0 { PI - angle } else { angle };
    if large < 1e38 { angle.copysign(y) } else { f32::NAN }
}

/// Whether [`divide`] takes these.
#[inline(always)]
pub(super) fn is_exact_quotient(x: i64, y: i64) -> bool {
    const LIMIT: i64 = 1 << 50;
    ((x.wrapping_add(LIMIT) | y.wrapping_add(LIMIT)) as u64 >> 51 == 0) & (y != 0)
}

/// The `Div` or the `Rem` of two integers.
#[inline(always)]
pub(super) fn divide(op: BinaryOp, x: i64, y: i64) -> i64 {
    let x = f64::from_bits(ROUNDER.to_bits().wrapping_add_signed(x)) - ROUNDER;
    let y = f64::from_bits(ROUNDER.to_bits().wrapping_add_signed(y)) - ROUNDER;
    let quotient = (x / y).trunc();
    let result = if op == BinaryOp::Div { quotient } else { x - quotient * y };
    (result + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i64
}
