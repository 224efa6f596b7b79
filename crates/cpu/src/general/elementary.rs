//! Loops of the elementary functions, whose formulas are written for vectors. Each takes several vectors at a time,
//! since one alone would mostly wait for its own last step.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;
use fearless_simd::{f32x16, f64x8};
use ringstep_ir::eval::{binary_f64, unary_f64};
use ringstep_ir::{BinaryOp, UnaryOp};
use ringstep_kernels::SimdTask;
use ringstep_tensor::DType;

use super::functions;
use super::loops::{Loop, mend};
use crate::fused::lanes::{Immediate, Lanes, Paired};
use crate::fused::math;

/// Elements in the longest block: four of the widest vectors.
const MAX_BLOCK: usize = 64;

/// A [`Loop`] of statements on slices of one type, compiled for each instruction set.
macro_rules! compiled {
    (|$simd:ident, $x:ident, $y:ident, $result:ident: $type:ty| $body:expr) => {{
        struct Task<'a>(&'a [$type], &'a [$type], &'a mut [$type]);

        impl SimdTask for Task<'_> {
            type Output = ();

            #[inline(always)]
            fn run<S: Simd>(self, $simd: S) {
                let Self($x, $y, $result) = self;
                $body
            }
        }
        Some(|isa, [x, y, _], result| {
            let y = if y.is_empty() { x } else { y };
            isa.run(Task(cast_slice(x), cast_slice(y), cast_slice_mut(result)));
        })
    }};
}

/// Float32 has the formulas of its machine, and so gets the same bits in either kind of group.
pub(super) fn unary(op: UnaryOp, dtype: DType) -> Option<Loop> {
    macro_rules! table {
        ([$($single:ident $of_single:ident)*] [$($double:ident $of_double:ident)*]) => {
            match (op, dtype) {
                $((UnaryOp::$single, DType::F32) => compiled!(|simd, x, y, result: f32| {
                    in_lanes(simd, [x, y], result, #[inline(always)] |x, _| math::$of_single(x))
                }),)*
                $((UnaryOp::$double, DType::F64) => compiled!(|simd, x, y, result: f64| {
                    in_blocks(8, [x, y], result, #[inline(always)] |x, _, to| {
                        functions::$of_double(f64x8::from_slice(simd, x)).store_slice(to)
                    });
                    mend(result, |at| unary_f64(UnaryOp::$double, x[at]))
                }),)*
                _ => None,
            }
        };
    }
    table!(
        [
            Exp exp Expm1 expm1 Log log Log1p log1p Sigmoid sigmoid Tanh tanh Erf erf Erfc erfc Sin sin Cos cos Tan tan
            Asin asin Acos acos Atan atan Sinh sinh Cosh cosh Asinh asinh Acosh acosh Atanh atanh
        ]
        [Exp exp Expm1 expm1 Log log Log1p log1p Sigmoid sigmoid Tanh tanh]
    )
}

#[allow(clippy::redundant_closure, reason = "a function that is passed by name may not be inlined")]
pub(super) fn binary(op: BinaryOp, dtype: DType) -> Option<Loop> {
    match (op, dtype) {
        (BinaryOp::Atan2, DType::F32) => compiled!(|simd, y, x, result: f32| {
            in_lanes(
                simd,
                [y, x],
                result,
                #[inline(always)]
                |y, x| math::atan2(y, x),
            );
            mend(result, |at| binary_f64(BinaryOp::Atan2, y[at].into(), x[at].into()))
        }),
        (BinaryOp::Pow, DType::F32) => compiled!(|simd, x, y, result: f32| {
            in_blocks(
                16,
                [x, y],
                result,
                #[inline(always)]
                |x, y, to| {
                    let (x, y) = (f32x16::from_slice(simd, x).widen(), f32x16::from_slice(simd, y).widen());
                    functions::rough_pow(x.0, y.0).narrow(functions::rough_pow(x.1, y.1)).store_slice(to)
                },
            );
            mend(result, |at| binary_f64(BinaryOp::Pow, x[at].into(), y[at].into()))
        }),
        _ => None,
    }
}

/// Calls `fill` on `len` elements of each at a time. The last of them are padded.
#[inline(always)]
fn in_blocks<T: Pod>(len: usize, [x, y]: [&[T]; 2], result: &mut [T], fill: impl Fn(&[T], &[T], &mut [T])) {
    let [mut last_x, mut last_y, mut last_result] = [[T::zeroed(); MAX_BLOCK]; 3];
    let (whole, tail) = result.split_at_mut(result.len() / len * len);
    last_x[..tail.len()].copy_from_slice(&x[whole.len()..]);
    last_y[..tail.len()].copy_from_slice(&y[whole.len()..]);
    let padded = if tail.is_empty() { 0 } else { len };
    for (x, y, result) in [(x, y, whole), (&last_x[..], &last_y[..], &mut last_result[..padded])] {
        for ((x, y), to) in x.chunks_exact(len).zip(y.chunks_exact(len)).zip(result.chunks_exact_mut(len)) {
            fill(x, y, to);
        }
    }
    tail.copy_from_slice(&last_result[..tail.len()]);
}

type Four<S> = Lanes<Paired<Paired<Immediate<S>>>>;

#[inline(always)]
fn in_lanes<S: Simd>(simd: S, operands: [&[f32]; 2], result: &mut [f32], f: impl Fn(Four<S>, Four<S>) -> Four<S>) {
    #[inline(always)]
    fn load<S: Simd>(simd: S, x: &[f32]) -> Four<S> {
        let mut vectors = [[S::f32s::splat(simd, 0.0); 2]; 2];
        for (vector, x) in vectors.as_flattened_mut().iter_mut().zip(x.chunks_exact(S::f32s::LEN)) {
            *vector = S::f32s::from_slice(simd, x);
        }
        Lanes(Paired(Paired(Immediate(simd))), vectors)
    }
    in_blocks(
        4 * S::f32s::LEN,
        operands,
        result,
        #[inline(always)]
        |x, y, to| {
            let Lanes(_, vectors) = f(load(simd, x), load(simd, y));
            for (vector, to) in vectors.as_flattened().iter().zip(to.chunks_exact_mut(S::f32s::LEN)) {
                vector.store_slice(to);
            }
        },
    );
}
