//! Factors give back their matrix, at sizes on both sides of where the method changes, and at every scale.

use bytemuck::{cast_slice, cast_slice_mut};
use faer::{Mat, MatRef};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use ringstep_numerics::spectral::{self, Vectors};
use ringstep_numerics::{Scalar, direct};

/// Dense, sparse, of rank one, graded, and too large or too small to square.
fn matrices(square: bool) -> impl Iterator<Item = Mat<f64>> {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    (0..1200).map(move |case| {
        let mut side = || if case % 50 == 0 { random.random_range(25..70) } else { random.random_range(1..19) };
        let rows = side();
        let (columns, scale) =
            (if square { rows } else { side() }, [1.0, 1e-95, 1e95, 1e-120, 1.0, 1e120, 1.0][case % 7]);
        Mat::from_fn(rows, columns, |row, column| {
            let noise = random.random_range(-1.0..1.0f64);
            scale * [noise, (noise * 1.3).trunc(), 1.0, noise * 0.1f64.powi((row + column).min(30) as i32)][case % 4]
        })
    })
}

/// The parts, of these sides, that `factor` writes for a matrix.
fn factors<const N: usize>(
    matrix: &Mat<f64>,
    sides: [[usize; 2]; N],
    factor: impl Fn(&[u8], &mut [u8]),
) -> [Mat<f64>; N] {
    let elements = Vec::from_iter(matrix.row_iter().flat_map(|row| row.iter().copied()));
    let mut result = vec![f64::NAN; sides.iter().map(|[rows, columns]| rows * columns).sum()];
    factor(cast_slice(&elements), cast_slice_mut(&mut result));
    let mut rest = &result[..];
    sides.map(|[rows, columns]| {
        MatRef::from_row_major_slice(rest.split_off(..rows * columns).unwrap(), rows, columns).to_owned()
    })
}

fn assert_close(got: Mat<f64>, expected: &Mat<f64>) {
    let is_close = got.is_all_finite() && (&got - expected).norm_max() <= 1e-13 * expected.norm_l2();
    assert!(is_close, "{got:?} is not {expected:?}");
}

fn assert_orthonormal(basis: &Mat<f64>) {
    assert_close(basis.transpose() * basis, &Mat::identity(basis.ncols(), basis.ncols()));
}

#[test]
fn qr_gives_a_basis_and_a_triangle() {
    for (matrix, vectors) in matrices(false).zip([Vectors::Thin, Vectors::Full, Vectors::Thin].into_iter().cycle()) {
        let (rows, columns) = matrix.shape();
        let kept = if vectors == Vectors::Full { rows } else { rows.min(columns) };
        let [q, r] = factors(&matrix, [[rows, kept], [kept, columns]], |x, result| {
            spectral::qr(Scalar::F64, [rows, columns], vectors, x, result)
        });
        assert!((0..kept).all(|row| (0..row.min(columns)).all(|column| r[(row, column)] == 0.0)));
        assert_orthonormal(&q);
        assert_close(q * r, &matrix);
    }
}

#[test]
fn eigenvectors_diagonalize_the_lower_triangle() {
    for matrix in matrices(true) {
        let size = matrix.nrows();
        let [values, basis] = factors(&matrix, [[size, 1], [size, size]], |x, result| {
            spectral::self_adjoint_eigen(Scalar::F64, size, Vectors::Thin, x, result)
        });
        let symmetric = Mat::from_fn(size, size, |row, column| matrix[(row.max(column), row.min(column))]);
        assert!(values.col_as_slice(0).is_sorted());
        assert_orthonormal(&basis);
        assert_close(&basis * values.col(0).as_diagonal() * basis.transpose(), &symmetric);
    }
}

#[test]
fn lu_gives_the_rows_in_another_order() {
    for matrix in matrices(true).step_by(4) {
        let size = matrix.nrows();
        let [both, order, sign] =
            factors(&matrix, [[size, size], [size, 1], [1, 1]], |x, result| direct::lu(Scalar::F64, size, x, result));
        let lower = Mat::from_fn(size, size, |row, at| if at < row { both[(row, at)] } else { f64::from(at == row) });
        let upper = Mat::from_fn(size, size, |row, at| if at < row { 0.0 } else { both[(row, at)] });
        let order = order.col_as_slice(0);
        assert_close(lower * upper, &Mat::from_fn(size, size, |row, at| matrix[(order[row] as usize, at)]));
        let inversions: usize = (0..size).map(|at| order[..at].iter().filter(|&&row| row > order[at]).count()).sum();
        assert_eq!(sign[(0, 0)], if inversions.is_multiple_of(2) { 1.0 } else { -1.0 });
    }
}
