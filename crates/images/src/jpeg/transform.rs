//! The fast integer inverse DCT of Arai, Agui and Nakajima, on vectors, with libjpeg's constants and roundings.

use std::f64::consts::{PI, SQRT_2};
use std::sync::LazyLock;

use fearless_simd::prelude::*;
use fearless_simd::{i16x8, u8x16};

/// Coefficients, or what they are multiplied by, a row at a time.
pub(super) type Block = [i16; 64];

/// A quantization table with the transform's scale for each frequency, and two bits after the point.
pub(super) fn multipliers(table: &[u16; 64]) -> Block {
    static SCALES: LazyLock<[i32; 64]> = LazyLock::new(|| {
        let scale = |frequency: usize| if frequency == 0 { 1.0 } else { (frequency as f64 * PI / 16.0).cos() * SQRT_2 };
        std::array::from_fn(|at| (scale(at / 8) * scale(at % 8) * 16384.0).round() as i32)
    });
    std::array::from_fn(|at| ((i32::from(table[at]) * SCALES[at] + (1 << 11)) >> 12) as i16)
}

/// Writes a block's samples at the start of a plane whose rows are `stride` apart.
#[inline(always)]
pub(super) fn inverse<S: Simd>(simd: S, coefficients: &Block, multipliers: &Block, plane: &mut [u8], stride: usize) {
    let mut rows = [i16x8::splat(simd, 0); 8];
    for (at, row) in rows.iter_mut().enumerate() {
        *row = i16x8::from_slice(simd, &coefficients[8 * at..][..8])
            * i16x8::from_slice(simd, &multipliers[8 * at..][..8]);
    }
    let rows = transposed(along_columns(transposed(along_columns(rows, false)), true));
    for at in [0, 2, 4, 6] {
        let pair: u8x16<S> = (rows[at] >> 5).saturating_narrow(rows[at + 1] >> 5).bitcast();
        let samples = (pair ^ 128).to_array();
        plane[at * stride..][..8].copy_from_slice(&samples[..8]);
        plane[(at + 1) * stride..][..8].copy_from_slice(&samples[8..]);
    }
}

/// `x * factor / 256`, rounded down. The factor's rest is so short that its share is the high half of a product.
#[inline(always)]
fn times<S: Simd>(x: i16x8<S>, factor: i16) -> i16x8<S> {
    let (whole, mut rest) = ((factor + 128) >> 8, x.to_array());
    for lane in &mut rest {
        *lane = ((i32::from(*lane) * i32::from(factor << 8)) >> 16) as i16;
    }
    x * whole + i16x8::load_array(x.simd, rest)
}

/// Sums wrap, as the library's do, except the samples themselves. Only a damaged file has such large ones.
#[inline(always)]
fn along_columns<S: Simd>(x: [i16x8<S>; 8], gives_samples: bool) -> [i16x8<S>; 8] {
    // The factors are 256 times √2, 2 cos(π/8), 2 (cos(π/8) - cos(3π/8)) and -2 (cos(π/8) + cos(3π/8)).
    let (sum, gap, outer) = (x[0] + x[4], x[0] - x[4], x[2] + x[6]);
    let inner = times(x[2] - x[6], 362) - outer;
    let even = [sum + outer, gap + inner, gap - inner, sum - outer];

    let (sums, gaps) = ([x[1] + x[7], x[5] + x[3]], [x[1] - x[7], x[5] - x[3]]);
    let (first, turned) = (sums[0] + sums[1], times(gaps[0] + gaps[1], 473));
    let second = times(gaps[1], -669) + turned - first;
    let third = times(sums[0] - sums[1], 362) - second;
    let fourth = turned - times(gaps[0], 277) - third;
    let (odd, mut result) = ([first, second, third, fourth], x);
    for at in 0..4 {
        (result[at], result[7 - at]) = match gives_samples {
            true => (even[at].saturating_add(odd[at]), even[at].saturating_sub(odd[at])),
            false => (even[at] + odd[at], even[at] - odd[at]),
        };
    }
    result
}

/// Three perfect shuffles swap the three bits of the row with those of the column.
#[inline(always)]
fn transposed<S: Simd>(mut rows: [i16x8<S>; 8]) -> [i16x8<S>; 8] {
    for _ in 0..3 {
        let before = rows;
        for at in 0..4 {
            (rows[2 * at], rows[2 * at + 1]) = before[at].interleave(before[at + 4]);
        }
    }
    rows
}
