//! Kernels for every dtype: groups that the float32 machine cannot run, and primitives that move or rank elements.
//!
//! The common dtypes get loops that the compiler vectorizes for each instruction set. The others go to the plain
//! evaluator, a piece at a time. No result depends on how many threads share the work.
#![allow(unsafe_code)]

mod convolution;
mod copy;
mod elementary;
mod fold;
mod functions;
mod group;
#[cfg(target_arch = "x86_64")]
mod halves;
mod indexed;
mod lanes;
mod loops;
mod number;
mod product;

use std::ops::Range;

use ringstep_ir::eval::{self, Operand};
use ringstep_ir::{Prim, Type};
use ringstep_kernels::{Isa, SimdTask};
use ringstep_tensor::Result;
use ringstep_threads::Team;

pub(crate) use self::copy::read_view;
pub(crate) use self::group::{Chunked, suits_machine, supports};
use crate::batched::{self, share};

/// Computes one primitive that is neither fused nor tuned. See [`eval::evaluate_into`].
pub(crate) fn run(
    prim: &Prim,
    operands: &[Operand],
    ty: &Type,
    result: &mut [u8],
    isa: Isa,
    team: &mut Team,
) -> Result<()> {
    let is_done = !result.is_empty()
        && match (prim, operands) {
            (&Prim::RandomBits(_, offset), [key, counter]) => {
                let [key, counter] = [key, counter].map(|words| bytemuck::cast_slice(words.bytes));
                share_rows(team, [ty.count(), 8], result, &|own, words| {
                    let (offset, words) = (offset + own.start as u64, bytemuck::cast_slice_mut(words));
                    vectorized!(isa, eval::philox::fill(key, counter, offset, words));
                })
            }
            (&Prim::Concat(axis), _) => copy::concat(operands, axis, ty, result, team),
            (Prim::Pad(spans, _), &[x, fill]) => copy::pad([x, fill], spans, ty, result, team),
            (&Prim::Gather(at), &[table, indices]) => indexed::gather(at, table, indices, result, team),
            (&Prim::Scatter(at, op), &[indices, updates]) => {
                indexed::scatter((at, op), [indices, updates], ty, result, isa, team)
            }
            (&Prim::ArgReduce(op, axis), &[x]) => lanes::positions(op, axis, x, result, isa, team),
            (&Prim::Cumulative(op, axis), &[x]) => lanes::running(op, axis, x, result, isa, team),
            (Prim::ArgSort(..), &[x]) => lanes::sort(prim, x, ty, result, team),
            (Prim::Routine(routine), &[x]) if copy::through_columns(routine, x, result, team) => true,
            (Prim::Dot, &[lhs, rhs]) if product::of_integers(lhs, rhs, result, isa, team) => true,
            (Prim::Conv(conv), &[images, filter]) => convolution::of_float64(conv, images, filter, ty, result, team),
            _ => batched::run(prim, operands, ty, result, team),
        };
    if is_done { Ok(()) } else { eval::evaluate_into(prim, operands, ty, result) }
}

/// Divides `result` into `rows` of one size, each of about this cost. It gives true: the job was taken.
fn share_rows(
    team: &mut Team,
    [rows, cost]: [usize; 2],
    result: &mut [u8],
    job: &(dyn Fn(Range<usize>, &mut [u8]) + Sync),
) -> bool {
    let row_bytes = result.len() / rows.max(1);
    share(team, [rows, cost], |row| row * row_bytes, result, job);
    true
}

struct Inlined<F>(F);

impl<T, F: FnOnce() -> T> SimdTask for Inlined<F> {
    type Output = T;

    #[inline(always)]
    fn run<S: fearless_simd::Simd>(self, _: S) -> T {
        self.0()
    }
}

/// The bound makes a closure one that is called just once. Any other is called through a shim that may not be inlined.
#[inline(always)]
fn compiled_for<T>(isa: Isa, work: impl FnOnce() -> T) -> T {
    isa.run(Inlined(work))
}

/// Evaluates an expression, compiled for an instruction set. What it calls must be `#[inline(always)]`.
macro_rules! vectorized {
    ($isa:expr, $body:expr) => {
        $crate::general::compiled_for(
            $isa,
            #[inline(always)]
            move || $body,
        )
    };
}

/// Evaluates an expression with a constant bound to whichever of the listed variants a value is.
macro_rules! with_constant {
    ($value:expr, $name:ident: $kind:ident in [$($variant:ident)*] => $body:expr, else $other:expr) => {
        match $value {
            $($kind::$variant => { const $name: $kind = $kind::$variant; $body })*
            #[allow(unreachable_patterns)]
            _ => $other,
        }
    };
}

use {vectorized, with_constant};
