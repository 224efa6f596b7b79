//! Products, triangular factors and the solving of systems, for [`Scalar::F32`], [`Scalar::F64`] and [`Scalar::C128`].

use bytemuck::cast_slice;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::traits::math_utils::{from_f64, nan, one, zero};
use faer::{Accum, MatMut, MatRef, Par};

use crate::matrix::{Number, load, put, take, view};
use crate::{Scalar, small};

/// The product of `[rows, depth]` by `[depth, columns]`, for any scalar.
pub fn multiply(scalar: Scalar, [rows, depth, columns]: [usize; 3], lhs: &[u8], rhs: &[u8], mut result: &mut [u8]) {
    for_scalar!(scalar, [F32 F64 C64 C128], T => {
        let (lhs, rhs) = (view::<T>(lhs, rows, depth), view::<T>(rhs, depth, columns));
        matmul(take::<T>(&mut result, rows, columns), Accum::Replace, lhs, rhs, one::<T>(), Par::Seq);
    });
}

/// The lower factor, from the lower triangle. It is NaN if the matrix is not positive definite.
pub fn cholesky(scalar: Scalar, size: usize, matrix: &[u8], mut result: &mut [u8]) {
    if small::cholesky(scalar, size, matrix, result).is_some() {
        return;
    }
    for_scalar!(scalar, [F32 F64 C128], T => {
        let (mut factor, tuning) = (load::<T>(matrix, size, size), Default::default());
        let mut scratch = MemBuffer::new(cholesky_in_place_scratch::<T>(size, Par::Seq, tuning));
        if cholesky_in_place(factor.as_mut(), Default::default(), Par::Seq, MemStack::new(&mut scratch), tuning).is_err() {
            factor.fill(nan());
        }
        (0..size).for_each(|column| factor.col_as_slice_mut(column)[..column].fill(zero()));
        put(&mut result, factor.as_ref());
    });
}

/// Both triangular factors in one matrix, then the row that each of its rows came from, then that order's sign.
///
/// From a pivot of zero on, the factors are zero.
pub fn lu(scalar: Scalar, size: usize, matrix: &[u8], mut result: &mut [u8]) {
    if small::lu(scalar, size, matrix, result).is_some() {
        return;
    }
    for_scalar!(scalar, [F32 F64 C128], T => {
        let (mut factors, tuning) = (load::<T>(matrix, size, size), Default::default());
        let mut scratch = MemBuffer::new(lu_in_place_scratch::<usize, T>(size, size, Par::Seq, tuning));
        let mut orders = vec![0usize; 2 * size];
        let (order, inverse) = orders.split_at_mut(size);
        let (info, _) = lu_in_place(factors.as_mut(), order, inverse, Par::Seq, MemStack::new(&mut scratch), tuning);
        if let Some(at) = (0..size).find(|&at| factors[(at, at)] == zero::<T>()) {
            factors.submatrix_mut(at, at, size - at, size - at).fill(zero());
        }
        put(&mut result, factors.as_ref());
        let sign = if info.transposition_count % 2 == 0 { 1.0 } else { -1.0 };
        let rest = order.iter().map(|&row| row as f64).chain([sign]);
        bytemuck::cast_slice_mut::<_, T>(result).iter_mut().zip(rest).for_each(|(to, from)| *to = from_f64(from));
    });
}

/// Which part of a square matrix is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Triangle {
    /// The lower triangle, or else the upper.
    pub is_lower: bool,
    /// Whether the diagonal is taken to be ones.
    pub is_unit: bool,
}

fn substitute<T: Number>(matrix: MatRef<T>, triangle: Triangle, transposed: bool, rhs: MatMut<T>) {
    let matrix = if transposed { matrix.transpose() } else { matrix };
    match (triangle.is_lower != transposed, triangle.is_unit) {
        (true, false) => matrix.solve_lower_triangular_in_place(rhs),
        (true, true) => matrix.solve_unit_lower_triangular_in_place(rhs),
        (false, false) => matrix.solve_upper_triangular_in_place(rhs),
        (false, true) => matrix.solve_unit_upper_triangular_in_place(rhs),
    }
}

/// Solves with a triangle of the first operand, or with that triangle's transpose, for the second.
pub fn solve_triangular(
    scalar: Scalar,
    [size, columns]: [usize; 2],
    (triangle, transposed): (Triangle, bool),
    [matrix, rhs]: [&[u8]; 2],
    mut result: &mut [u8],
) {
    result.copy_from_slice(rhs);
    for_scalar!(scalar, [F32 F64 C128], T => {
        substitute::<T>(view(matrix, size, size), triangle, transposed, take(&mut result, size, columns));
    });
}

/// Solves with the matrix whose [`lu`] is the first operand, or with its transpose, for the second.
#[allow(clippy::useless_conversion, reason = "one of the scalars is narrower than f64")]
pub fn solve_factored(
    scalar: Scalar,
    [size, columns]: [usize; 2],
    transposed: bool,
    [factors, rhs]: [&[u8]; 2],
    result: &mut [u8],
) {
    let [lower, upper] = [true, false].map(|is_lower| Triangle { is_lower, is_unit: is_lower });
    for_scalar!(scalar, [F32 F64 C128], T => {
        let width = columns * size_of::<T>();
        let order = cast_slice::<_, T>(factors)[size * size..][..size].iter();
        let order = order.map(|row| f64::from(faer::traits::math_utils::real(row)) as usize * width);
        let solve = |mut rows: &mut [u8], triangles: [Triangle; 2]| {
            let mut rows = take::<T>(&mut rows, size, columns);
            for triangle in triangles {
                substitute(view(factors, size, size), triangle, transposed, rows.as_mut());
            }
        };
        if transposed {
            let mut rows = cast_slice::<_, T>(rhs).to_vec();
            let rows: &mut [u8] = bytemuck::cast_slice_mut(&mut rows);
            solve(rows, [upper, lower]);
            rows.chunks(width).zip(order).for_each(|(row, at)| result[at..][..width].copy_from_slice(row));
        } else {
            result.chunks_mut(width).zip(order).for_each(|(row, at)| row.copy_from_slice(&rhs[at..][..width]));
            solve(result, [lower, upper]);
        }
    });
}
