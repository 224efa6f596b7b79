//! What a kernel does to its sums while they are still in registers.
#![allow(unsafe_code)]

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::machine::{Machine, Routine, Scalar};

/// The steps that follow most products and convolutions, in the order of the fields. `A` stands for an array: the
/// `residual` has the shape of the output, and the others have one number for each position of its last axis.
#[derive(Clone, Copy, Debug)]
pub struct Tail<A> {
    /// Added.
    pub bias: Option<A>,
    /// Subtracted.
    pub mean: Option<A>,
    /// Multiplied by.
    pub scale: Option<A>,
    /// Added.
    pub shift: Option<A>,
    /// Added.
    pub residual: Option<A>,
    /// The least result. NaN passes through.
    pub floor: Option<f32>,
    /// The greatest result. NaN passes through.
    pub ceiling: Option<f32>,
}

impl<A> Default for Tail<A> {
    fn default() -> Self {
        Tail { bias: None, mean: None, scale: None, shift: None, residual: None, floor: None, ceiling: None }
    }
}

impl<A> Tail<A> {
    /// The same steps, with each array in another form.
    pub fn map<'a, B>(&'a self, mut convert: impl FnMut(&'a A) -> B) -> Tail<B> {
        let [bias, mean, scale, shift, residual] = [&self.bias, &self.mean, &self.scale, &self.shift, &self.residual]
            .map(|array| array.as_ref().map(&mut convert));
        Tail { bias, mean, scale, shift, residual, floor: self.floor, ceiling: self.ceiling }
    }
}

/// A tail in a running kernel.
#[derive(Clone, Copy)]
pub struct BoundTail {
    pub steps: Tail<*const f32>,
    /// The start of the kernel's output, from which the residual's elements are found.
    pub output: *const f32,
}

impl BoundTail {
    /// The same tail for a kernel that counts its columns from this one on.
    pub fn starting_at(&self, column: usize) -> BoundTail {
        let steps = Tail { residual: self.steps.residual, ..self.steps.map(|array| array.wrapping_add(column)) };
        BoundTail { steps, output: self.output }
    }

    /// The element of the residual that goes with this place in the output.
    #[inline(always)]
    pub fn residual_at(&self, out: *const f32) -> Option<*const f32> {
        self.steps.residual.map(|residual| residual.wrapping_byte_add(out.addr().wrapping_sub(self.output.addr())))
    }

    /// Finishes `sums[row][vector]`, which begins at `column + offsets[vector]` and belongs at
    /// `out + rows[row] + offsets[vector]`.
    ///
    /// # Safety
    /// Those are whole vectors of the output.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain counted loops unroll reliably")]
    pub unsafe fn apply<M: Machine, const ROWS: usize, const VECTORS: usize>(
        &self,
        machine: M,
        sums: &mut [[M::Vector; VECTORS]; ROWS],
        (out, rows): (*const f32, &[usize; ROWS]),
        (column, offsets): (usize, &[usize; VECTORS]),
    ) {
        macro_rules! each {
            ($($name:ident = $array:expr),* => |$sum:ident, $row:pat_param, $offset:pat_param| $value:expr) => {
                for vector in 0..VECTORS {
                    $(let $name = machine.load($array.add(column + offsets[vector]));)*
                    for row in 0..ROWS {
                        let ($sum, $row, $offset) = (sums[row][vector], rows[row], offsets[vector]);
                        sums[row][vector] = $value;
                    }
                }
            };
        }
        let steps = &self.steps;
        // SAFETY: each array has an element for each column, or for each element of the output.
        unsafe {
            if let Some(bias) = steps.bias {
                each!(bias = bias => |sum, _, _| sum + bias);
            }
            if let Some(mean) = steps.mean {
                each!(mean = mean => |sum, _, _| sum - mean);
            }
            match (steps.scale, steps.shift) {
                (Some(scale), Some(shift)) => {
                    each!(scale = scale, shift = shift => |sum, _, _| sum.mul_add(scale, shift))
                }
                (Some(scale), None) => each!(scale = scale => |sum, _, _| sum * scale),
                (None, Some(shift)) => each!(shift = shift => |sum, _, _| sum + shift),
                (None, None) => {}
            }
            if let Some(residual) = self.residual_at(out) {
                each!(=> |sum, row, offset| sum + machine.load(residual.add(row + offset)));
            }
        }
        if let Some(floor) = steps.floor.map(|floor| machine.splat(floor)) {
            each!(=> |sum, _, _| machine.at_least(floor, sum));
        }
        if let Some(ceiling) = steps.ceiling.map(|ceiling| machine.splat(ceiling)) {
            each!(=> |sum, _, _| machine.at_most(ceiling, sum));
        }
    }
}

/// Finishes the last few columns of a product, which are already in the output.
pub struct Ragged<'a> {
    pub tail: &'a BoundTail,
    /// The product's first column in each row is at `out + rows[row]`.
    pub out: *mut f32,
    pub rows: &'a [usize],
    pub columns: Range<usize>,
}

impl Routine for Ragged<'_> {
    #[inline(always)]
    unsafe fn run<M: Machine>(&self, machine: M) {
        let Ragged { tail, out, rows, columns: Range { start, end } } = *self;
        if end < M::LANES {
            // SAFETY: the caller's promise.
            return unsafe { Scalar.call(self) };
        }
        for first in (start..end).step_by(M::LANES) {
            // The last vector reaches back into finished columns, and leaves those as they are.
            let column = first.min(end - M::LANES);
            for &row in rows {
                // SAFETY: a vector of the product's own columns.
                unsafe {
                    let before = machine.load(out.add(row + column));
                    let mut sums = [[before]];
                    tail.apply(machine, &mut sums, (out, &[row]), (0, &[column]));
                    machine.store(out.add(row + column), machine.after(first - column, before, sums[0][0]));
                }
            }
        }
    }
}
