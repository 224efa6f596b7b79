//! Functions of a square [`Scalar::C128`](crate::Scalar::C128) matrix.

use faer::{Mat, Scale, Side};
use num_complex::Complex64;

use crate::keep_subnormals;
use crate::matrix::{fill_with_nan, load, put};

type Matrix = Mat<Complex64>;

/// The principal branch of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Function {
    SquareRoot,
    Logarithm,
    Exponential,
}

/// Series are summed for matrices whose norm is below this, where so many terms reach full precision.
const SMALL: f64 = 0.25;
const TERMS: u32 = 13;

/// Applies a function to a matrix.
pub fn apply(function: Function, size: usize, matrix: &[u8], mut result: &mut [u8]) {
    let (matrix, _kept) = (load::<Complex64>(matrix, size, size), keep_subnormals());
    let through_schur = |of_triangle: fn(&Matrix) -> Option<Matrix>| {
        let (basis, triangle) = schur(&matrix)?;
        Some(&basis * of_triangle(&triangle)? * basis.adjoint())
    };
    let value = match function {
        _ if !matrix.is_all_finite() => None,
        Function::SquareRoot => through_schur(|triangle| Some(square_root(triangle))),
        Function::Logarithm => through_schur(logarithm),
        Function::Exponential => exponential(&matrix),
    };
    match value {
        Some(value) => put(&mut result, value.as_ref()),
        None => fill_with_nan::<Complex64>(result),
    }
}

fn times(factor: f64) -> Scale<Complex64> {
    Scale(factor.into())
}

fn identity(like: &Matrix) -> Matrix {
    Mat::identity(like.nrows(), like.ncols())
}

/// A unitary `Q` and an upper triangle `T` with `Q T Qᴴ = matrix`, by the shifted QR iteration.
fn schur(matrix: &Matrix) -> Option<(Matrix, Matrix)> {
    const STEPS_PER_EIGENVALUE: usize = 60;
    let size = matrix.nrows();
    if *matrix == matrix.adjoint().to_owned() {
        let eigen = matrix.self_adjoint_eigen(Side::Lower).ok()?;
        let mut diagonal = Mat::zeros(size, size);
        diagonal.diagonal_mut().copy_from(eigen.S());
        return Some((eigen.U().to_owned(), diagonal));
    }
    let mut form = Similar { basis: identity(matrix), matrix: matrix.clone() };
    for column in 0..size {
        (column + 1..size - 1).rev().for_each(|row| form.eliminate(row, column, size));
    }
    let (mut last, mut steps) = (size - 1, 0);
    while last > 0 {
        let t = &mut form.matrix;
        let scale = |row: usize| t[(row, row)].l1_norm() + t[(row - 1, row - 1)].l1_norm();
        let first = (1..=last).rfind(|&row| t[(row, row - 1)].l1_norm() <= f64::EPSILON * scale(row)).unwrap_or(0);
        if first > 0 {
            t[(first, first - 1)] = Complex64::ZERO;
        }
        (last, steps) = if first == last { (last - 1, 0) } else { (last, steps + 1) };
        if steps > STEPS_PER_EIGENVALUE {
            return None;
        } else if steps > 0 {
            form.step(first, last, steps % 10 == 0);
        }
    }
    Some((form.basis, form.matrix))
}

/// A matrix in a changing basis.
struct Similar {
    basis: Matrix,
    matrix: Matrix,
}

impl Similar {
    /// Turns the axes `at` and `at + 1` so that the second of a pair becomes zero. In those two rows only the columns
    /// from `first_column` on can be other than zero, and in those two columns only the first `rows`.
    fn rotate(&mut self, at: usize, [x, y]: [Complex64; 2], first_column: usize, rows: usize) {
        if y == Complex64::ZERO {
            return;
        }
        let (length, size) = (x.norm().hypot(y.norm()), self.matrix.nrows());
        let (cosine, sine) =
            (x.norm() / length, if x == Complex64::ZERO { y } else { y * x.conj() / x.norm() } / length);
        let turn = |a: &mut Complex64, b: &mut Complex64, sine: Complex64| {
            (*a, *b) = (*a * cosine + *b * sine, *b * cosine - *a * sine.conj());
        };
        for column in first_column..size {
            if let [a, b, ..] = &mut self.matrix.col_as_slice_mut(column)[at..] {
                turn(a, b, sine.conj());
            }
        }
        for (matrix, rows) in [(&mut self.matrix, rows), (&mut self.basis, size)] {
            let (left, right) = matrix.subrows_mut(0, rows).two_cols_mut(at, at + 1);
            faer::zip!(left, right).for_each(|faer::unzip!(a, b)| turn(a, b, sine));
        }
    }

    /// Clears the element below `(row, column)`.
    fn eliminate(&mut self, row: usize, column: usize, rows: usize) {
        self.rotate(row, [row, row + 1].map(|row| self.matrix[(row, column)]), column, rows);
        self.matrix[(row + 1, column)] = Complex64::ZERO;
    }

    /// One implicit step on the block from `first` to `last`, with Wilkinson's shift unless that `is_stuck`.
    fn step(&mut self, first: usize, last: usize, is_stuck: bool) {
        let t = &self.matrix;
        let (corner, coupling) = (t[(last, last)], t[(last, last - 1)] * t[(last - 1, last)]);
        let gap = (t[(last - 1, last - 1)] - corner) / 2.0;
        let root = (gap * gap + coupling).sqrt();
        let nearer = if (gap + root).norm() < (gap - root).norm() { gap + root } else { gap - root };
        let shift = corner + if is_stuck { t[(last, last - 1)].norm().into() } else { nearer };
        self.rotate(first, [t[(first, first)] - shift, t[(first + 1, first)]], first, (first + 2).min(last) + 1);
        (first + 1..last).for_each(|row| self.eliminate(row, row - 1, (row + 2).min(last) + 1));
    }
}

/// Björck and Hammarling's recurrence, a column at a time.
fn square_root(triangle: &Matrix) -> Matrix {
    let mut root = triangle.clone();
    for column in 0..root.ncols() {
        root[(column, column)] = root[(column, column)].sqrt();
        for row in (0..column).rev() {
            let rest = root[(row, column)];
            if rest != Complex64::ZERO {
                let element = rest / (root[(row, row)] + root[(column, column)]);
                root[(row, column)] = element;
                let (earlier, own) = root.subrows_mut(0, row).two_cols_mut(row, column);
                faer::zip!(own, earlier).for_each(|faer::unzip!(own, earlier)| *own -= *earlier * element);
            }
        }
    }
    root
}

/// Takes roots until the matrix is near the identity, where `log x = 2 atanh((x - 1) / (x + 1))` converges quickly.
fn logarithm(triangle: &Matrix) -> Option<Matrix> {
    const MAX_ROOTS: usize = 100;
    let one = identity(triangle);
    let roots = std::iter::successors(Some(triangle.clone()), |root| Some(square_root(root)));
    let (count, root) = roots.take(MAX_ROOTS).enumerate().find(|(_, root)| (root - &one).norm_l2() < SMALL)?;
    let mut ratio = &root - &one;
    (&root + &one).solve_upper_triangular_in_place(ratio.as_mut());
    let square = &ratio * &ratio;
    let add_term = |sum: Matrix, term: u32| &square * sum + &one * times(1.0 / f64::from(2 * term + 1));
    let series = (0..TERMS).rev().fold(&one * times(0.0), add_term);
    Some(ratio * series * times(2f64.powi(count as i32 + 1)))
}

/// Taylor's series of a fraction of the matrix, squared again and again.
fn exponential(matrix: &Matrix) -> Option<Matrix> {
    let halvings = Some((matrix.norm_l2() / SMALL).log2().ceil().max(0.0)).filter(|count| count.is_finite())?;
    let (one, fraction) = (identity(matrix), matrix * times((-halvings).exp2()));
    let series = (1..=TERMS).rev().fold(one.clone(), |sum, term| &fraction * sum * times(1.0 / f64::from(term)) + &one);
    Some((0..halvings as usize).fold(series, |power, _| &power * &power))
}
