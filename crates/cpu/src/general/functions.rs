//! Elementary functions on vectors of float64, and remainders. Each is within a few units of the last place for
//! *ordinary* arguments, and gives NaN for the others, which its loop then hands to the plain evaluator.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E};

use fearless_simd::f64x8;
use fearless_simd::prelude::*;
use ringstep_ir::BinaryOp;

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
fn polynomial<S: Simd, const TERMS: usize>(x: f64x8<S>, terms: &[f64; TERMS], is_fused: bool) -> f64x8<S> {
    let (square, last) = (x * x, TERMS - 2);
    let mut chains = [like(x, terms[last]), like(x, terms[last + 1])];
    for at in (0..last).rev() {
        let chain = chains[at % 2];
        chains[at % 2] = if is_fused { chain.mul_add(square, terms[at]) } else { chain * square + terms[at] };
    }
    chains[0] + chains[1] * x
}

#[inline(always)]
fn like<S: Simd>(x: f64x8<S>, value: f64) -> f64x8<S> {
    f64x8::splat(x.simd, value)
}

/// `2^n` and `p` such that `exp(x) = 2^n (1 + p)`.
#[inline(always)]
fn exp_parts<S: Simd>(x: f64x8<S>) -> (f64x8<S>, f64x8<S>) {
    let shifted = x.mul_add(LOG2_E, ROUNDER + 1023.0);
    let n = shifted - (ROUNDER + 1023.0);
    let r = n.mul_add(-LN_2[1], n.mul_add(-LN_2[0], x));
    let scale = x.abs().simd_lt(700.0).select(f64x8::from_bits(shifted.to_bits() << 52), like(x, f64::NAN));
    (scale, (r * r).mul_add(polynomial(r, &EXPM1, true), r))
}

/// Arguments whose result is zero are ordinary, as masked logits are.
#[inline(always)]
pub(super) fn exp<S: Simd>(x: f64x8<S>) -> f64x8<S> {
    let (scale, p) = exp_parts(x);
    x.simd_lt(-746.0).select(like(x, 0.0), scale * (p + 1.0))
}

#[inline(always)]
pub(super) fn expm1<S: Simd>(x: f64x8<S>) -> f64x8<S> {
    let (scale, p) = exp_parts(x);
    scale.mul_add(p, scale - 1.0).copysign(x)
}

#[inline(always)]
pub(super) fn sigmoid<S: Simd>(x: f64x8<S>) -> f64x8<S> {
    like(x, 1.0) / (exp(-x) + 1.0)
}

#[inline(always)]
pub(super) fn tanh<S: Simd>(x: f64x8<S>) -> f64x8<S> {
    let grown = expm1(x + x);
    grown / (grown + 2.0)
}

/// No step is fused, so that normal random numbers have the same bits on every instruction set.
#[inline(always)]
pub(super) fn log<S: Simd>(x: f64x8<S>) -> f64x8<S> {
    // x = 2^n m with m in [sqrt(1/2), sqrt(2)), and log(m) = 2 atanh((m - 1) / (m + 1)).
    let biased = (x.to_bits() + (1f64.to_bits() - FRAC_1_SQRT_2.to_bits())) >> 52;
    let m = f64x8::from_bits(x.to_bits() - ((biased - 1023) << 52));
    let n = f64x8::from_bits(biased + ROUNDER.to_bits()) - (ROUNDER + 1023.0);
    let s = (m - 1.0) / (m + 1.0);
    let rest = s * (s * s) * polynomial(s * s, &ATANH, false);
    let value = n * LN_2[0] + (s * 2.0 + (rest * 2.0 + n * LN_2[1]));
    (x.simd_gt(1e-300) & x.simd_lt(1e300)).select(value, like(x, f64::NAN))
}

#[inline(always)]
pub(super) fn log1p<S: Simd>(x: f64x8<S>) -> f64x8<S> {
    // The quotient undoes the rounding of the sum.
    log(x + 1.0) * (x / ((x + 1.0) - 1.0))
}

/// To the precision of a float32 only.
#[inline(always)]
pub(super) fn rough_pow<S: Simd>(x: f64x8<S>, y: f64x8<S>) -> f64x8<S> {
    let (half, is_signed) = (y * 0.5, x.simd_lt(0.0) & y.floor().simd_eq(y));
    let power = exp(y * log(is_signed.select(-x, x)));
    (is_signed & !half.floor().simd_eq(half)).select(-power, power)
}

/// Exact: a float64 has room for the product of the divisor and so short a quotient.
#[inline(always)]
pub(super) fn remainder(x: f32, y: f32) -> f32 {
    let quotient = (f64::from(x) / f64::from(y)).trunc();
    let rest = (f64::from(x) - quotient * f64::from(y)) as f32;
    if quotient.abs() < f64::from(1 << 28) { rest.copysign(x) } else { f32::NAN }
}

/// Whether [`divide`] takes these.
#[inline(always)]
pub(super) fn is_exact_quotient(x: i64, y: i64) -> bool {
    const LIMIT: i64 = 1 << 50;
    ((x.wrapping_add(LIMIT) | y.wrapping_add(LIMIT)) as u64 >> 51 == 0) & (y != 0)
}

/// The `Div`, `Rem` or `FloorRem` of two integers.
#[inline(always)]
pub(super) fn divide(op: BinaryOp, x: i64, y: i64) -> i64 {
    let x = f64::from_bits(ROUNDER.to_bits().wrapping_add_signed(x)) - ROUNDER;
    let y = f64::from_bits(ROUNDER.to_bits().wrapping_add_signed(y)) - ROUNDER;
    let quotient = if op == BinaryOp::FloorRem { (x / y).floor() } else { (x / y).trunc() };
    let result = if op == BinaryOp::Div { quotient } else { x - quotient * y };
    (result + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i64
}
