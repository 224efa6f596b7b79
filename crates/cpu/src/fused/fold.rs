//! Folds a stretch of computed elements into the result of a reduction.

use fearless_simd::prelude::*;
use ringstep_ir::eval::identity_f64;
use ringstep_ir::{BinaryOp, Layout};

use super::lanes::{Immediate, Lanes, Unit};
use super::math;

/// One of the four folds of floats.
trait Fold {
    const OP: BinaryOp;
    fn vectors<U: Unit>(x: Lanes<U>, y: Lanes<U>) -> Lanes<U>;
    fn scalars(x: f32, y: f32) -> f32;
}

macro_rules! folds {
    ($($op:ident: |$x:ident, $y:ident| $vectors:expr, $scalars:expr;)*) => {
        $(struct $op;

        impl Fold for $op {
            const OP: BinaryOp = BinaryOp::$op;
            #[inline(always)]
            fn vectors<U: Unit>($x: Lanes<U>, $y: Lanes<U>) -> Lanes<U> { $vectors }
            #[inline(always)]
            fn scalars($x: f32, $y: f32) -> f32 { $scalars }
        })*

        #[cfg(target_arch = "x86_64")]
        pub(super) fn combine<U: Unit>(op: BinaryOp, x: Lanes<U>, y: Lanes<U>) -> Lanes<U> {
            match op {
                $(BinaryOp::$op => $op::vectors(x, y),)*
                _ => unreachable!("floats do not fold with {op:?}"),
            }
        }

        /// Folds `values`, which are the positions from `start` on, into the elements of `totals` that `layout`
        /// gives for those. Its innermost stride is 0 or 1.
        #[inline(always)]
        pub(super) fn fold<S: Simd>(simd: S, op: BinaryOp, values: &[f32], layout: &Layout, start: usize, totals: &mut [f32]) {
            match op {
                $(BinaryOp::$op => fold_with::<S, $op>(simd, values, layout, start, totals),)*
                _ => unreachable!("floats do not fold with {op:?}"),
            }
        }
    };
}

folds! {
    Add: |x, y| x + y, x + y;
    Mul: |x, y| x * y, x * y;
    Max: |x, y| math::max(x, y), if x > y || x.is_nan() { x } else { y };
    Min: |x, y| math::min(x, y), if x < y || x.is_nan() { x } else { y };
}

pub(super) fn identity(op: BinaryOp) -> f32 {
    identity_f64(op) as f32
}

#[inline(always)]
fn fold_with<S: Simd, F: Fold>(simd: S, values: &[f32], layout: &Layout, start: usize, totals: &mut [f32]) {
    let across = layout.inner_stride() == 0;
    layout.runs(
        start..start + values.len(),
        #[inline(always)]
        |run| {
            let values = &values[run.done..][..run.len];
            if across {
                totals[run.address] = F::scalars(totals[run.address], total::<S, F>(simd, values));
            } else {
                for (total, &value) in totals[run.address..][..run.len].iter_mut().zip(values) {
                    *total = F::scalars(*total, value);
                }
            }
        },
    );
}

#[inline(always)]
fn total<S: Simd, F: Fold>(simd: S, values: &[f32]) -> f32 {
    let lanes = S::f32s::LEN;
    // Four chains hide the latency of one addition.
    let mut chains = [Lanes(Immediate(simd), S::f32s::splat(simd, identity(F::OP))); 4];
    let mut blocks = values.chunks_exact(4 * lanes);
    for block in &mut blocks {
        for (chain, vector) in chains.iter_mut().zip(block.chunks_exact(lanes)) {
            *chain = F::vectors(*chain, Lanes(chain.0, S::f32s::from_slice(simd, vector)));
        }
    }
    let mut all = F::vectors(F::vectors(chains[0], chains[1]), F::vectors(chains[2], chains[3]));
    let mut vectors = blocks.remainder().chunks_exact(lanes);
    for vector in &mut vectors {
        all = F::vectors(all, Lanes(all.0, S::f32s::from_slice(simd, vector)));
    }
    let all = all.1;
    let mut total = match F::OP {
        BinaryOp::Add => all.reduce_sum(),
        BinaryOp::Mul => all.reduce_product(),
        _ if all.is_nan().any_true() => f32::NAN,
        BinaryOp::Max => all.reduce_max(),
        _ => all.reduce_min(),
    };
    for &value in vectors.remainder() {
        total = F::scalars(total, value);
    }
    total
}
