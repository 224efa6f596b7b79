//! Loops on float16 for processors that convert it to and from float32 themselves.

use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

use bytemuck::{Pod, cast, cast_slice, cast_slice_mut};
use ringstep_ir::{BinaryOp, Prim};
use ringstep_tensor::{DType, f16};

use super::loops::Loop;
use super::number::Number;
use super::with_constant;

/// As [`loops::find`](super::loops::find).
pub(super) fn find(prim: &Prim, dtype: DType) -> Option<Loop> {
    match (prim, dtype) {
        _ if !is_x86_feature_detected!("f16c") => None,
        // SAFETY: the processor has the feature.
        (Prim::Cast(DType::F32), DType::F16) => Some(|_, [x, ..], result| unsafe { widen_all(x, result) }),
        // SAFETY: as above.
        (Prim::Cast(DType::F16), DType::F32) => Some(|_, [x, ..], result| unsafe { narrow_all(x, result) }),
        (&Prim::Binary(op), DType::F16) => with_constant!(op, OP: BinaryOp in [Add Sub Mul Div Max Min] => {
            // SAFETY: as above.
            Some(|_, [x, y, _], result| unsafe { combine([x, y], result, |x, y| x.binary(OP, y)) })
        }, else None),
        _ => None,
    }
}

#[inline]
#[target_feature(enable = "f16c")]
fn widen(x: [f16; 8]) -> [f32; 8] {
    cast(_mm256_cvtph_ps(cast(x)))
}

#[inline]
#[target_feature(enable = "f16c")]
fn narrow(x: [f32; 8]) -> [f16; 8] {
    cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(x)))
}

#[target_feature(enable = "f16c")]
fn widen_all(x: &[u8], result: &mut [u8]) {
    by_eights([x, x], result, |x, _| widen(x));
}

#[target_feature(enable = "f16c")]
fn narrow_all(x: &[u8], result: &mut [u8]) {
    by_eights([x, x], result, |x, _| narrow(x));
}

#[target_feature(enable = "f16c")]
fn combine(operands: [&[u8]; 2], result: &mut [u8], f: impl Fn(f32, f32) -> f32) {
    by_eights(operands, result, |x, y| {
        let (mut x, y) = (widen(x), widen(y));
        for lane in 0..8 {
            x[lane] = f(x[lane], y[lane]);
        }
        narrow(x)
    });
}

#[inline]
#[target_feature(enable = "f16c")]
fn by_eights<T: Pod, R: Pod>([x, y]: [&[u8]; 2], result: &mut [u8], f: impl Fn([T; 8], [T; 8]) -> [R; 8]) {
    let ((x, x_tail), (y, y_tail)) = (cast_slice(x).as_chunks(), cast_slice(y).as_chunks());
    let (result, tail) = cast_slice_mut(result).as_chunks_mut();
    for ((to, &x), &y) in result.iter_mut().zip(x).zip(y) {
        *to = f(x, y);
    }
    for ((to, &x), &y) in tail.iter_mut().zip(x_tail).zip(y_tail) {
        *to = f([x; 8], [y; 8])[0];
    }
}
