//! Products of matrices of integers.

use bytemuck::{cast_slice, cast_slice_mut};
use ringstep_ir::BinaryOp;
use ringstep_ir::eval::Operand;
use ringstep_kernels::Isa;
use ringstep_tensor::dispatch;
use ringstep_threads::Team;

use super::number::Number;
use super::{share_rows, vectorized};

pub(super) fn of_integers(lhs: Operand, rhs: Operand, result: &mut [u8], isa: Isa, team: &mut Team) -> bool {
    let last = lhs.ty.shape.rank() - 1;
    let ([matrices, rows, depth], columns) = (lhs.ty.shape.around(last - 1), rhs.ty.shape[last]);
    let work = [matrices * rows, depth * columns];
    dispatch!([I32 i32, I64 i64] lhs.ty.dtype, T => share_rows(team, work, result, &|own, result| {
        let [lhs, rhs] = [lhs, rhs].map(|matrix| cast_slice::<_, T>(matrix.bytes));
        vectorized!(isa, for (row, sums) in own.zip(cast_slice_mut(result).chunks_exact_mut(columns)) {
            let (lhs, rhs) = (&lhs[row * depth..][..depth], &rhs[row / rows * depth * columns..][..depth * columns]);
            let done = multiply::<T, 32>(lhs, rhs, 0, sums);
            let done = multiply::<T, 8>(lhs, rhs, done, sums);
            multiply::<T, 1>(lhs, rhs, done, sums);
        });
    }), else false)
}

/// Fills a row of sums from column `first` on, `WIDTH` at a time, and returns the first column that is left over.
#[inline(always)]
fn multiply<T: Number, const WIDTH: usize>(row: &[T], rhs: &[T], mut first: usize, sums: &mut [T]) -> usize {
    while first + WIDTH <= sums.len() {
        let mut totals = [T::zeroed(); WIDTH];
        for (&factor, line) in row.iter().zip(rhs.chunks_exact(sums.len())) {
            for (total, &value) in totals.iter_mut().zip(&line[first..][..WIDTH]) {
                *total = total.binary(BinaryOp::Add, factor.binary(BinaryOp::Mul, value));
            }
        }
        sums[first..][..WIDTH].copy_from_slice(&totals);
        first += WIDTH;
    }
    first
}
