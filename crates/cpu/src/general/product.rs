//! Products of matrices of integers.

use bytemuck::{cast_slice, cast_slice_mut};
use ringstep_ir::BinaryOp;
use ringstep_ir::eval::Operand;
use ringstep_kernels::Isa;
use ringstep_tensor::dispatch;
use ringstep_threads::Team;

use super::number::Number;
use super::{share_rows, vectorized};

/// Rows that share each load from the right operand.
const STRIP: usize = 4;

pub(super) fn of_integers(lhs: Operand, rhs: Operand, result: &mut [u8], isa: Isa, team: &mut Team) -> bool {
    let last = lhs.ty.shape.rank() - 1;
    let ([matrices, rows, depth], columns) = (lhs.ty.shape.around(last - 1), rhs.ty.shape[last]);
    let work = [matrices * rows, depth * columns];
    dispatch!([I32 i32, I64 i64] lhs.ty.dtype, T => share_rows(team, work, result, &|own, result| {
        let [lhs, rhs] = [lhs, rhs].map(|matrix| cast_slice::<_, T>(matrix.bytes));
        let (mut row, mut result) = (own.start, cast_slice_mut(result));
        vectorized!(isa, while row < own.end {
            let height = if (own.end - row).min(rows - row % rows) >= STRIP { STRIP } else { 1 };
            let sums = result.split_off_mut(..height * columns).expect("the rows fill the result");
            let (lhs, rhs) = (&lhs[row * depth..][..height * depth], &rhs[row / rows * depth * columns..]);
            if height == STRIP { multiply::<T, STRIP>(lhs, rhs, sums) } else { multiply::<T, 1>(lhs, rhs, sums) }
            row += height;
        });
    }), else false)
}

#[inline(always)]
fn multiply<T: Number, const HEIGHT: usize>(lhs: &[T], rhs: &[T], sums: &mut [T]) {
    let done = multiply_from::<T, HEIGHT, 16>(lhs, rhs, 0, sums);
    let done = multiply_from::<T, HEIGHT, 4>(lhs, rhs, done, sums);
    multiply_from::<T, HEIGHT, 1>(lhs, rhs, done, sums);
}

/// Fills rows of sums from column `first` on, `WIDTH` at a time, and returns the first column that is left over.
#[inline(always)]
fn multiply_from<T: Number, const HEIGHT: usize, const WIDTH: usize>(
    lhs: &[T],
    rhs: &[T],
    mut first: usize,
    sums: &mut [T],
) -> usize {
    let (depth, columns) = (lhs.len() / HEIGHT, sums.len() / HEIGHT);
    while first + WIDTH <= columns {
        let mut totals = [[T::zeroed(); WIDTH]; HEIGHT];
        for (step, line) in rhs.chunks_exact(columns).take(depth).enumerate() {
            for (row, totals) in totals.iter_mut().enumerate() {
                let factor = lhs[row * depth + step];
                for (total, &value) in totals.iter_mut().zip(&line[first..][..WIDTH]) {
                    *total = total.binary(BinaryOp::Add, factor.binary(BinaryOp::Mul, value));
                }
            }
        }
        for (row, totals) in totals.iter().enumerate() {
            sums[row * columns + first..][..WIDTH].copy_from_slice(totals);
        }
        first += WIDTH;
    }
    first
}
