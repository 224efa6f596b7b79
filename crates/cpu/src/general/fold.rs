//! Folds a stretch of elements into the totals of a reduction.

use bytemuck::{cast_slice, cast_slice_mut};
use ringstep_ir::{BinaryOp, Layout};
use ringstep_kernels::Isa;
use ringstep_tensor::{Bool, DType, dispatch};

use super::number::Number;
use super::{vectorized, with_constant};

/// Folds values, which are the positions from some start on, into the totals that the layout gives for those. Its
/// innermost stride is 0 or 1.
pub(super) type Fold = fn(Isa, &[u8], &Layout, usize, &mut [u8]);

/// The dtype in which elements of this one are totalled, and how, if there is a loop for that.
pub(super) fn find(op: BinaryOp, dtype: DType) -> Option<(DType, Fold)> {
    let wide = match dtype {
        DType::I8 | DType::I16 | DType::U8 | DType::U16 => DType::I32,
        _ if dtype.is_float() => DType::F64,
        _ => dtype,
    };
    macro_rules! folds {
        ($types:tt, $ops:tt) => {
            dispatch!($types wide, T => with_constant!(op, OP: BinaryOp in $ops => {
                Some((wide, |isa, values, layout, start, totals| {
                    vectorized!(isa, fold::<T>(OP, cast_slice(values), layout, start, cast_slice_mut(totals)));
                }))
            }, else None), else None)
        };
    }
    match wide {
        DType::Bool => folds!([Bool Bool], [And Or]),
        _ => folds!([F64 f64, I32 i32, I64 i64], [Add Mul Max Min]),
    }
}

#[inline(always)]
fn fold<T: Number>(op: BinaryOp, values: &[T], layout: &Layout, start: usize, totals: &mut [T]) {
    let across = layout.inner_stride() == 0;
    layout.runs(
        start..start + values.len(),
        #[inline(always)]
        |run| {
            let values = &values[run.done..][..run.len];
            if across {
                totals[run.address] = total(
                    totals[run.address],
                    values,
                    #[inline(always)]
                    |x, y| x.binary(op, y),
                );
            } else {
                combine(op, &mut totals[run.address..], values);
            }
        },
    );
}

#[inline(always)]
pub(super) fn combine<T: Number>(op: BinaryOp, totals: &mut [T], values: &[T]) {
    for (total, &value) in totals.iter_mut().zip(values) {
        *total = total.binary(op, value);
    }
}

/// Folds in an order that depends only on the number of values. Each of many chains starts from `values` themselves.
#[inline(always)]
pub(super) fn total<T: Copy>(mut total: T, values: &[T], step: impl Fn(T, T) -> T) -> T {
    const CHAINS: usize = 32;
    let (blocks, rest) = values.as_chunks::<CHAINS>();
    if let Some((&(mut chains), blocks)) = blocks.split_first() {
        // Hidden, or the compiler makes vectors across the blocks, and has to gather them.
        for block in blocks.iter().map(std::hint::black_box) {
            for at in 0..CHAINS {
                chains[at] = step(chains[at], block[at]);
            }
        }
        for half in [16, 8, 4, 2, 1] {
            for at in 0..half {
                chains[at] = step(chains[at], chains[at + half]);
            }
        }
        total = step(total, chains[0]);
    }
    for &value in rest {
        total = step(total, value);
    }
    total
}
