//! The linear maps of F(4×4, 3×3), and their adjoints.
//!
//! They interpolate at 0, ±`A`, ±`B` and infinity. These points are exact in binary, and round several times less than
//! the customary ±1 and ±2.

use fearless_simd::prelude::*;

use crate::machine::Machine;

const A: f32 = 0.625;
const B: f32 = 1.5;
const A2: f32 = A * A;
const B2: f32 = B * B;
/// The reciprocal of each finite point's Lagrange denominator.
const SCALE_0: f32 = 1.0 / (A2 * B2);
const SCALE_A: f32 = 0.5 / (A2 * (A2 - B2));
const SCALE_B: f32 = 0.5 / (B2 * (B2 - A2));

/// Side of a transformed tile.
pub const SIDE: usize = 6;

/// A map along one axis. Entries past `FROM` and `TO` mean nothing.
pub trait Transform {
    const FROM: usize;
    const TO: usize;

    fn line<M: Machine>(from: [M::Vector; SIDE]) -> [M::Vector; SIDE];

    /// Applies the map along both axes of a square, given by row and column.
    #[inline(always)]
    fn square<M: Machine>(
        machine: M,
        load: impl Fn(usize, usize) -> M::Vector,
        store: impl Fn(usize, usize, M::Vector),
    ) {
        // Written out, since the compiler does not always unroll loops of this size.
        macro_rules! for_side {
            ($index:ident < $end:expr => $body:expr) => {
                for_side!($index, $end, $body, 0 1 2 3 4 5)
            };
            ($index:ident, $end:expr, $body:expr, $($value:literal)*) => {{
                $(if const { $value < $end } {
                    let $index: usize = $value;
                    $body;
                })*
            }};
        }
        let zeros = [machine.splat(0.0); SIDE];
        let mut rows = [zeros; SIDE];
        for_side!(row < Self::FROM => {
            let mut line = zeros;
            for_side!(column < Self::FROM => line[column] = load(row, column));
            rows[row] = Self::line::<M>(line);
        });
        for_side!(column < Self::TO => {
            let mut line = zeros;
            for_side!(row < Self::FROM => line[row] = rows[row][column]);
            let line = Self::line::<M>(line);
            for_side!(row < Self::TO => store(row, column, line[row]));
        });
    }
}

macro_rules! transform {
    ($(#[$doc:meta])* $name:ident: $from:literal -> $to:literal, |$line:pat_param| $body:expr) => {
        $(#[$doc])*
        pub struct $name;

        impl Transform for $name {
            const FROM: usize = $from;
            const TO: usize = $to;

            #[inline(always)]
            fn line<M: Machine>($line: [M::Vector; SIDE]) -> [M::Vector; SIDE] {
                $body
            }
        }
    };
}

transform! {
    /// From a patch of the input.
    Input: 6 -> 6, |[x0, x1, x2, x3, x4, x5]| {
        let (even_a, odd_a) = (x2.mul_add(-B2, x4), x1.mul_add(-B2, x3));
        let (even_b, odd_b) = (x2.mul_add(-A2, x4), x1.mul_add(-A2, x3));
        [
            x0.mul_add(-B2, x2).mul_add(-A2, even_a),
            odd_a.mul_add(A, even_a),
            odd_a.mul_add(-A, even_a),
            odd_b.mul_add(B, even_b),
            odd_b.mul_add(-B, even_b),
            odd_a.mul_add(-A2, x3.mul_add(-B2, x5)),
        ]
    }
}

transform! {
    /// To a patch of the input's gradient.
    InputAdjoint: 6 -> 6, |[m0, m1, m2, m3, m4, m5]| {
        let (even_a, odd_a) = (m1 + m2, m5.mul_add(-A, m1 - m2) * A);
        let (even_b, odd_b) = (m3 + m4, (m3 - m4) * B);
        let scaled = m0 * -A2;
        [
            scaled * -B2,
            odd_a.mul_add(-B2, odd_b * -A2),
            (m0 + even_a).mul_add(-B2, even_b.mul_add(-A2, scaled)),
            m5.mul_add(-B2, odd_a + odd_b),
            m0 + even_a + even_b,
            m5,
        ]
    }
}

transform! {
    /// To a tile of the output.
    Output: 6 -> 4, |[m0, m1, m2, m3, m4, m5]| {
        let (even_a, odd_a, even_b, odd_b) = (m1 + m2, m1 - m2, m3 + m4, m3 - m4);
        let last = odd_a.mul_add(A2 * A, odd_b.mul_add(B2 * B, m5));
        [m0 + even_a + even_b, odd_a.mul_add(A, odd_b * B), even_a.mul_add(A2, even_b * B2), last, last, last]
    }
}

transform! {
    /// From a tile of the output's gradient.
    OutputAdjoint: 4 -> 6, |[y0, y1, y2, y3, _, _]| {
        let (even_a, odd_a) = (y2.mul_add(A2, y0), y3.mul_add(A2, y1));
        let (even_b, odd_b) = (y2.mul_add(B2, y0), y3.mul_add(B2, y1));
        [y0, odd_a.mul_add(A, even_a), odd_a.mul_add(-A, even_a), odd_b.mul_add(B, even_b), odd_b.mul_add(-B, even_b), y3]
    }
}

transform! {
    /// From the filter.
    Filter: 3 -> 6, |[w0, w1, w2, _, _, _]| {
        let (even_a, even_b) = (w2.mul_add(A2, w0) * SCALE_A, w2.mul_add(B2, w0) * SCALE_B);
        let (odd_a, odd_b) = (w1 * (A * SCALE_A), w1 * (B * SCALE_B));
        [w0 * SCALE_0, even_a + odd_a, even_a - odd_a, even_b + odd_b, even_b - odd_b, w2]
    }
}

transform! {
    /// To the filter's gradient.
    FilterAdjoint: 6 -> 3, |[m0, m1, m2, m3, m4, m5]| {
        let (even_a, even_b) = ((m1 + m2) * SCALE_A, (m3 + m4) * SCALE_B);
        let last = even_a.mul_add(A2, even_b.mul_add(B2, m5));
        [m0.mul_add(SCALE_0, even_a + even_b), (m1 - m2).mul_add(A * SCALE_A, (m3 - m4) * (B * SCALE_B)), last, last, last, last]
    }
}
