//! Row-major bytes as matrices.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use faer::traits::ComplexField;
use faer::{Mat, MatMut, MatRef};

/// Copies go by squares of this side, which stay in L1 however the two matrices are laid out.
const TILE: usize = 32;

pub(crate) trait Number: ComplexField + Pod {}

impl<T: ComplexField + Pod> Number for T {}

pub(crate) fn view<T: Number>(bytes: &[u8], rows: usize, columns: usize) -> MatRef<'_, T> {
    MatRef::from_row_major_slice(&cast_slice(bytes)[..rows * columns], rows, columns)
}

/// The matrix at the start of `bytes`, which then hold what follows it.
pub(crate) fn take<'a, T: Number>(bytes: &mut &'a mut [u8], rows: usize, columns: usize) -> MatMut<'a, T> {
    let own = bytes.split_off_mut(..rows * columns * size_of::<T>()).expect("the result has room for all its parts");
    MatMut::from_row_major_slice_mut(cast_slice_mut(own), rows, columns)
}

pub(crate) fn copy<T: Number>(mut target: MatMut<T>, source: MatRef<T>) {
    let (rows, columns) = source.shape();
    for row in (0..rows).step_by(TILE) {
        for column in (0..columns).step_by(TILE) {
            let (height, width) = (TILE.min(rows - row), TILE.min(columns - column));
            let tile = source.submatrix(row, column, height, width);
            target.as_mut().submatrix_mut(row, column, height, width).copy_from(tile);
        }
    }
}

/// A column-major copy, which is the layout that the factorizations are fast in.
pub(crate) fn load<T: Number>(bytes: &[u8], rows: usize, columns: usize) -> Mat<T> {
    let mut matrix = Mat::zeros(rows, columns);
    copy(matrix.as_mut(), view(bytes, rows, columns));
    matrix
}

/// Writes the next part of a result.
pub(crate) fn put<T: Number>(bytes: &mut &mut [u8], matrix: MatRef<T>) {
    copy(take(bytes, matrix.nrows(), matrix.ncols()), matrix);
}

pub(crate) fn fill_with_nan<T: Number>(bytes: &mut [u8]) {
    cast_slice_mut(bytes).fill(T::nan_impl());
}
