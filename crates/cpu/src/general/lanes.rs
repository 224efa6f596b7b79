//! Primitives that walk along one axis: the position of an extreme, a running sum, and the order of the elements.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use ringstep_ir::eval::{self, Operand};
use ringstep_ir::{BinaryOp, Prim, Type};
use ringstep_kernels::Isa;
use ringstep_tensor::{Element, dispatch};
use ringstep_threads::Team;

use super::fold::total;
use super::number::Number;
use super::{share_rows, vectorized, with_constant};

/// Neighbouring lanes that walk together.
const STRIP: usize = 1024;

/// Whether `x` takes the lead from `best`. Anything but a NaN takes it from a NaN.
#[inline(always)]
fn beats<T: Number>(op: BinaryOp, x: T, best: T) -> bool {
    let is_number = |x: T| x.partial_cmp(&x).is_some();
    (if op == BinaryOp::Max { x > best } else { x < best }) | (is_number(x) & !is_number(best))
}

#[inline(always)]
fn position<T: Number>(op: BinaryOp, values: &[T]) -> usize {
    const BLOCK: usize = 32;
    let best = total(
        values[0],
        values,
        #[inline(always)]
        |best, x| if beats(op, x, best) { x } else { best },
    );
    let blocks = values.as_chunks::<BLOCK>().0;
    let mut skipped = 0;
    while skipped < blocks.len() && !blocks[skipped].iter().fold(false, |any, &x| any | (x == best)) {
        skipped += 1;
    }
    values[skipped * BLOCK..].iter().position(|&x| x == best).map_or(0, |at| skipped * BLOCK + at)
}

#[inline(always)]
fn positions_in<T: Number>(op: BinaryOp, x: &[T], [len, inner]: [usize; 2], lanes: Range<usize>, result: &mut [i64]) {
    if inner == 1 {
        for (to, values) in result.iter_mut().zip(x[lanes.start * len..].chunks_exact(len)) {
            *to = position(op, values) as i64;
        }
        return;
    }
    let (mut lane, mut leaders) = (lanes.start, [T::zeroed(); STRIP]);
    while lane < lanes.end {
        let width = STRIP.min(inner - lane % inner).min(lanes.end - lane);
        let (x, found) = (&x[lane / inner * len * inner + lane % inner..], &mut result[lane - lanes.start..][..width]);
        leaders[..width].copy_from_slice(&x[..width]);
        found.fill(0);
        for at in 1..len {
            for ((best, found), &x) in leaders.iter_mut().zip(&mut *found).zip(&x[at * inner..][..width]) {
                let leads = beats(op, x, *best);
                (*best, *found) = (if leads { x } else { *best }, if leads { at as i64 } else { *found });
            }
        }
        lane += width;
    }
}

pub(super) fn positions(op: BinaryOp, axis: usize, x: Operand, result: &mut [u8], isa: Isa, team: &mut Team) -> bool {
    let [outer, len, inner] = x.ty.shape.around(axis);
    dispatch!([F32 f32, F64 f64, I32 i32, I64 i64] x.ty.dtype, T => with_constant!(op, OP: BinaryOp in [Max Min] => {
        len > 0 && share_rows(team, [outer * inner, 2 * len], result, &|lanes, result| {
            vectorized!(isa, positions_in::<T>(OP, cast_slice(x.bytes), [len, inner], lanes, cast_slice_mut(result)));
        })
    }, else false), else false)
}

/// The running sums of blocks of `len` rows, kept in the type `W` as the plain evaluator keeps them.
#[inline(always)]
fn running_sums<T: Number, W: Number>(x: &[T], [len, inner]: [usize; 2], result: &mut [T]) {
    let (add, mut totals) = (|total: W, x: T| total.binary(BinaryOp::Add, x.cast()), [W::zeroed(); STRIP]);
    for (x, result) in x.chunks_exact(len * inner).zip(result.chunks_exact_mut(len * inner)) {
        if inner == 1 {
            let mut total = W::zeroed();
            for (to, &x) in result.iter_mut().zip(x) {
                total = add(total, x);
                *to = total.cast();
            }
            continue;
        }
        for first in (0..inner).step_by(STRIP) {
            let totals = &mut totals[..STRIP.min(inner - first)];
            totals.fill(W::zeroed());
            for row in (first..len * inner).step_by(inner) {
                for ((total, to), &x) in totals.iter_mut().zip(&mut result[row..]).zip(&x[row..]) {
                    *total = add(*total, x);
                    *to = total.cast();
                }
            }
        }
    }
}

pub(super) fn running(op: BinaryOp, axis: usize, x: Operand, result: &mut [u8], isa: Isa, team: &mut Team) -> bool {
    fn sum<T: Number, W: Number>(
        [outer, len, inner]: [usize; 3],
        x: &[u8],
        result: &mut [u8],
        isa: Isa,
        team: &mut Team,
    ) -> bool {
        share_rows(team, [outer, 4 * len * inner], result, &|blocks, result| {
            let x = &cast_slice(x)[blocks.start * len * inner..];
            vectorized!(isa, running_sums::<T, W>(x, [len, inner], cast_slice_mut(result)));
        })
    }
    let sum = match x.ty.dtype {
        _ if op != BinaryOp::Add => return false,
        f32::DTYPE => sum::<f32, f64>,
        f64::DTYPE => sum::<f64, f64>,
        i32::DTYPE => sum::<i32, i32>,
        i64::DTYPE => sum::<i64, i64>,
        _ => return false,
    };
    sum(x.ty.shape.around(axis), x.bytes, result, isa, team)
}

/// The plain evaluator sorts each thread's rows.
pub(super) fn sort(prim: &Prim, x: Operand, ty: &Type, result: &mut [u8], team: &mut Team) -> bool {
    let ([rows, len, _], kept) = (x.ty.shape.around(ty.shape.rank() - 1), ty.shape[ty.shape.rank() - 1]);
    share_rows(team, [rows, 4 * len + 64 * kept], result, &|own, result| {
        let [part, order] =
            [(x.ty.dtype, len), (ty.dtype, kept)].map(|(dtype, len)| Type::new(dtype, [own.len(), len]));
        let bytes = &x.bytes[own.start * len * x.ty.dtype.size()..][..part.bytes()];
        eval::evaluate_into(prim, &[Operand { ty: &part, bytes }], &order, result).expect("a sort cannot fail");
    })
}
