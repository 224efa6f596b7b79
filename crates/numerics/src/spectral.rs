//! Factorizations into orthogonal matrices, for every scalar but [`Scalar::C64`]. No matrix may be empty.

use bytemuck::cast_slice_mut;
use faer::traits::math_utils::{abs, from_f64, from_real, real};
use faer::{Mat, MatRef, Side};
use num_complex::Complex64;

use crate::matrix::{Number, fill_with_nan, load, put, take};
use crate::{Scalar, keep_subnormals, small};

/// How many vectors a factorization gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vectors {
    /// None: only the values.
    None,
    /// As many as the matrix's shorter side.
    Thin,
    /// A whole basis.
    Full,
}

/// `Q` and `R`, whose diagonal is real.
pub fn qr(scalar: Scalar, [rows, columns]: [usize; 2], vectors: Vectors, matrix: &[u8], mut result: &mut [u8]) {
    if small::qr(scalar, [rows, columns], vectors, matrix, result).is_some() {
        return;
    }
    for_scalar!(scalar, [F32 F64 C128], T => {
        let factors = load::<T>(matrix, rows, columns).qr();
        let mut q = if vectors == Vectors::Full { factors.compute_Q() } else { factors.compute_thin_Q() };
        let mut r = factors.thin_R().to_owned();
        r.resize_with(q.ncols(), columns, |_, _| from_f64(0.0));
        for at in (0..rows.min(columns)).filter(|_| scalar == Scalar::C128) {
            let length = abs(&r[(at, at)]).copysign(real(&r[(at, at)]));
            let phase = if length == 0.0 { from_f64(1.0) } else { r[(at, at)] / length };
            q.col_mut(at).iter_mut().for_each(|element| *element *= phase);
            r.row_mut(at).iter_mut().for_each(|element| *element /= phase);
            r[(at, at)] = from_real(&length);
        }
        put(&mut result, q.as_ref());
        put(&mut result, r.as_ref());
    });
}

/// Runs `factor`, which gives `None` if it does not converge. A matrix that is not finite is not even tried.
fn or_nan<T: Number>(matrix: &Mat<T>, result: &mut [u8], factor: impl FnOnce(&mut &mut [u8]) -> Option<()>) {
    if !matrix.is_all_finite() || factor(&mut &mut *result).is_none() {
        fill_with_nan::<T>(result);
    }
}

fn put_values<T: Number>(result: &mut [u8], values: Vec<impl Into<f64>>) {
    cast_slice_mut::<_, T>(result).iter_mut().zip(values).for_each(|(to, from)| *to = from_f64(from.into()));
}

fn put_all<T: Number>(result: &mut &mut [u8], parts: &[MatRef<T>]) {
    parts.iter().for_each(|&part| put(result, part));
}

/// The singular values, from the largest, and then `U` and `V`.
pub fn svd(scalar: Scalar, [rows, columns]: [usize; 2], vectors: Vectors, matrix: &[u8], result: &mut [u8]) {
    for_scalar!(scalar, [F32 F64 C128], T => {
        let matrix = load::<T>(matrix, rows, columns);
        or_nan(&matrix, result, |result| {
            let factors = match vectors {
                Vectors::None => return matrix.singular_values().ok().map(|values| put_values::<T>(result, values)),
                Vectors::Thin => matrix.thin_svd(),
                Vectors::Full => matrix.svd(),
            };
            factors.ok().map(|svd| put_all(result, &[svd.S().column_vector().as_mat(), svd.U(), svd.V()]))
        });
    });
}

/// The eigenvalues of a self-adjoint matrix, from the least, and then its eigenvectors. It reads the lower triangle.
pub fn self_adjoint_eigen(scalar: Scalar, size: usize, vectors: Vectors, matrix: &[u8], result: &mut [u8]) {
    if small::self_adjoint_eigen(scalar, size, vectors, matrix, result).is_some() {
        return;
    }
    for_scalar!(scalar, [F32 F64 C128], T => {
        let mut matrix = load::<T>(matrix, size, size);
        for column in 0..size {
            matrix.col_as_slice_mut(column)[..column].fill(from_f64(0.0));
            matrix[(column, column)] = from_real(&real(&matrix[(column, column)]));
        }
        or_nan(&matrix, result, |result| match vectors {
            Vectors::None => {
                matrix.self_adjoint_eigenvalues(Side::Lower).ok().map(|values| put_values::<T>(result, values))
            }
            _ => {
                let eigen = matrix.self_adjoint_eigen(Side::Lower).ok();
                eigen.map(|eigen| put_all(result, &[eigen.S().column_vector().as_mat(), eigen.U()]))
            }
        });
    });
}

/// The eigenvalues of a [`Scalar::C128`] matrix, from the least in magnitude, and then eigenvectors of length 1.
pub fn eigen(size: usize, vectors: Vectors, matrix: &[u8], result: &mut [u8]) {
    let (matrix, _kept) = (load::<Complex64>(matrix, size, size), keep_subnormals());
    or_nan(&matrix, result, |result| {
        let eigen = if vectors == Vectors::None { None } else { Some(matrix.eigen().ok()?) };
        let values = match &eigen {
            Some(eigen) => eigen.S().column_vector().iter().copied().collect(),
            None => matrix.eigenvalues().ok()?,
        };
        let mut order: Vec<_> = (0..size).collect();
        order.sort_by(|&a, &b| values[a].norm().total_cmp(&values[b].norm()));
        take(result, 1, size).row_mut(0).iter_mut().zip(&order).for_each(|(to, &from)| *to = values[from]);
        if let Some(eigen) = eigen {
            let lengths: Vec<_> = eigen.U().col_iter().map(|vector| vector.norm_l2()).collect();
            put(result, Mat::from_fn(size, size, |row, at| eigen.U()[(row, order[at])] / lengths[order[at]]).as_ref());
        }
        Some(())
    });
}
