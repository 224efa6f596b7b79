//! Factorizations of small real matrices, on the stack. At these sizes `faer` spends most of its time setting up.
//!
//! Each writes what its namesake in [`direct`](crate::direct) or [`spectral`](crate::spectral) does, or gives `None`
//! and leaves the matrix to that.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::Scalar;
use crate::spectral::Vectors;

const MAX_SIDE: usize = 16;
/// Elements that are not zero must lie in this range, as every normal float32 does, so that nothing needs scaling.
const SIZES: std::ops::Range<f64> = 1e-100..1e100;
/// Beside such elements this counts as zero, and its square is still a normal number.
const NEGLIGIBLE: f64 = 1e-140;

/// Padded with zeros, so that work on a row has a constant length.
type Square<const N: usize> = [[f64; N]; N];

/// Evaluates an expression with a constant bound to a padded side, if the matrix is small and real.
macro_rules! padded {
    ($scalar:expr, $side:expr, $padded:ident => $body:expr) => {
        match $side {
            _ if !matches!($scalar, Scalar::F32 | Scalar::F64) => None,
            ..=4 => {
                const $padded: usize = 4;
                $body
            }
            ..=8 => {
                const $padded: usize = 8;
                $body
            }
            ..=MAX_SIDE => {
                const $padded: usize = MAX_SIDE;
                $body
            }
            _ => None,
        }
    };
}

pub(crate) fn cholesky(scalar: Scalar, size: usize, matrix: &[u8], result: &mut [u8]) -> Option<()> {
    padded!(scalar, size, N => {
        let mut upper = load::<N>(scalar, [size; 2], matrix, |row, column| (row.max(column), row.min(column)))?;
        for step in 0..size {
            let (pivot, height) = (upper[step], Some(upper[step][step]).filter(|&height| height > NEGLIGIBLE)?);
            for row in step + 1..size {
                let factor = pivot[row] / height;
                upper[row].iter_mut().zip(pivot).for_each(|(element, above)| *element -= factor * above);
            }
            upper[step] = pivot.map(|element| element / height.sqrt());
        }
        store(scalar, [size; 2], result, |row, column| if column <= row { upper[column][row] } else { 0.0 });
        Some(())
    })
}

pub(crate) fn lu(scalar: Scalar, size: usize, matrix: &[u8], result: &mut [u8]) -> Option<()> {
    (size <= MAX_SIDE && matches!(scalar, Scalar::F32 | Scalar::F64)).then_some(())?;
    for_scalar!(scalar, [F32 F64], T => {
        let (factors, order) = cast_slice_mut::<_, T>(result).split_at_mut(size * size);
        factors.copy_from_slice(cast_slice(matrix));
        order.iter_mut().enumerate().for_each(|(row, origin)| *origin = row as T);
        order[size] = 1.0;
        for step in 0..size {
            let (mut best, mut height) = (step, factors[step * size + step].abs());
            for row in step + 1..size {
                let rival = factors[row * size + step].abs();
                (best, height) = if rival > height { (row, rival) } else { (best, height) };
            }
            let (pivot, below) = factors[step * size..].split_at_mut(size);
            if best != step {
                pivot.swap_with_slice(&mut below[(best - step - 1) * size..][..size]);
                order.swap(step, best);
                order[size] = -order[size];
            }
            if height == 0.0 {
                factors[step * size..].chunks_exact_mut(size).for_each(|row| row[step..].fill(0.0));
                break;
            }
            for row in below.chunks_exact_mut(size) {
                let factor = row[step] / pivot[step];
                row[step] = factor;
                row[step + 1..].iter_mut().zip(&pivot[step + 1..]).for_each(|(element, above)| *element -= factor * above);
            }
        }
    });
    Some(())
}

pub(crate) fn qr(
    scalar: Scalar,
    [rows, columns]: [usize; 2],
    vectors: Vectors,
    matrix: &[u8],
    result: &mut [u8],
) -> Option<()> {
    padded!(scalar, rows.max(columns), N => {
        let (mut r, mut basis) = (load::<N>(scalar, [rows, columns], matrix, |row, column| (row, column))?, identity());
        for step in 0..rows.min(columns) {
            let mirror = Mirror::clearing(&r, step, step..rows);
            mirror.reflect(&mut r);
            mirror.reflect(&mut basis);
            r[step][step] = mirror.image;
        }
        let kept = if vectors == Vectors::Full { rows } else { rows.min(columns) };
        let rest = store(scalar, [rows, kept], result, |row, column| basis[column][row]);
        store(scalar, [kept, columns], rest, |row, column| if row <= column { r[row][column] } else { 0.0 });
        Some(())
    })
}

pub(crate) fn self_adjoint_eigen(
    scalar: Scalar,
    size: usize,
    vectors: Vectors,
    matrix: &[u8],
    result: &mut [u8],
) -> Option<()> {
    let precision = if scalar == Scalar::F32 { f64::from(f32::EPSILON) / 8.0 } else { f64::EPSILON / 2.0 };
    padded!(scalar, size, N => {
        let matrix = load::<N>(scalar, [size; 2], matrix, |row, column| (row.max(column), row.min(column)))?;
        let mut form = Tridiagonal::of(matrix, size);
        form.diagonalize(size, precision)?;
        let mut order: [usize; N] = std::array::from_fn(|at| at);
        order[..size].sort_by(|&a, &b| form.diagonal[a].total_cmp(&form.diagonal[b]));
        let rest = store(scalar, [1, size], result, |_, at| form.diagonal[order[at]]);
        if vectors != Vectors::None {
            store(scalar, [size; 2], rest, |row, at| form.basis[order[at]][row]);
        }
        Some(())
    })
}

/// Each element comes from the place that `source` gives for its own.
#[inline(always)]
#[allow(clippy::useless_conversion, reason = "one of the scalars is narrower than f64")]
fn load<const N: usize>(
    scalar: Scalar,
    [rows, columns]: [usize; 2],
    bytes: &[u8],
    source: impl Fn(usize, usize) -> (usize, usize),
) -> Option<Square<N>> {
    let (mut matrix, mut fits) = ([[0.0; N]; N], true);
    for_scalar!(scalar, [F32 F64], T => {
        let elements = cast_slice::<_, T>(bytes);
        for (row, line) in matrix[..rows].iter_mut().enumerate() {
            for (column, element) in line[..columns].iter_mut().enumerate() {
                let (row, column) = source(row, column);
                let value = f64::from(elements[row * columns + column]);
                (*element, fits) = (value, fits & (value == 0.0 || SIZES.contains(&value.abs())));
            }
        }
    });
    fits.then_some(matrix)
}

/// Writes the next part of a result, and returns the room after it.
#[inline(always)]
fn store(scalar: Scalar, [rows, columns]: [usize; 2], bytes: &mut [u8], at: impl Fn(usize, usize) -> f64) -> &mut [u8] {
    for_scalar!(scalar, [F32 F64], T => {
        let (own, rest) = bytes.split_at_mut(rows * columns * size_of::<T>());
        for (row, line) in cast_slice_mut::<_, T>(own).chunks_exact_mut(columns).enumerate() {
            line.iter_mut().enumerate().for_each(|(column, element)| *element = at(row, column) as T);
        }
        rest
    })
}

fn identity<const N: usize>() -> Square<N> {
    let mut matrix = [[0.0; N]; N];
    (0..N).for_each(|at| matrix[at][at] = 1.0);
    matrix
}

/// Householder's reflection `1 - scale v vᵀ` of some rows.
struct Mirror<const N: usize> {
    rows: std::ops::Range<usize>,
    v: [f64; N],
    scale: f64,
    /// What is left in the first of the rows.
    image: f64,
}

impl<const N: usize> Mirror<N> {
    /// The one that clears a column in all but the first of `rows`. The signs are LAPACK's.
    #[inline(always)]
    fn clearing(matrix: &Square<N>, column: usize, rows: std::ops::Range<usize>) -> Self {
        let (mut v, mut tail, head) = ([0.0; N], 0.0, matrix[rows.start][column]);
        for row in rows.start + 1..rows.end {
            v[row] = matrix[row][column];
            tail += v[row] * v[row];
        }
        if tail < NEGLIGIBLE * NEGLIGIBLE {
            return Self { rows: 0..0, v, scale: 0.0, image: head };
        }
        let length = (head * head + tail).sqrt();
        let image = if head >= 0.0 { -length } else { length };
        let inverse = 1.0 / (head - image);
        v.iter_mut().for_each(|element| *element *= inverse);
        v[rows.start] = 1.0;
        Self { rows, v, scale: (image - head) / image, image }
    }

    #[inline(always)]
    fn reflect(&self, matrix: &mut Square<N>) {
        let (mut along, v) = ([0.0; N], &self.v[self.rows.clone()]);
        for (row, weight) in matrix[self.rows.clone()].iter().zip(v) {
            (0..N).for_each(|at| along[at] += weight * row[at]);
        }
        for (row, weight) in matrix[self.rows.clone()].iter_mut().zip(v) {
            (0..N).for_each(|at| row[at] -= self.scale * weight * along[at]);
        }
    }
}

/// A symmetric matrix in a basis, which is one vector to a row.
struct Tridiagonal<const N: usize> {
    basis: Square<N>,
    diagonal: [f64; N],
    /// Element `i` couples `i` and `i + 1`.
    couplings: [f64; N],
}

impl<const N: usize> Tridiagonal<N> {
    fn of(mut matrix: Square<N>, size: usize) -> Self {
        let (mut basis, mut couplings) = (identity(), [0.0; N]);
        for step in 1..size {
            let mirror = Mirror::clearing(&matrix, step - 1, step..size);
            couplings[step - 1] = mirror.image;
            mirror.reflect(&mut basis);
            mirror.reflect(&mut matrix);
            // To reflect the columns is to reflect the rows of the transpose. Only the lower right block is needed.
            for row in step..size {
                let (above, own) = matrix.split_at_mut(row);
                above[step..]
                    .iter_mut()
                    .zip(&mut own[0][step..])
                    .for_each(|(other, own)| std::mem::swap(&mut other[row], own));
            }
            mirror.reflect(&mut matrix);
        }
        Self { basis, diagonal: std::array::from_fn(|at| matrix[at][at]), couplings }
    }

    /// The implicit QR iteration with Wilkinson's shift, until the couplings are this small beside the diagonal.
    fn diagonalize(&mut self, size: usize, precision: f64) -> Option<()> {
        const STEPS_PER_EIGENVALUE: usize = 30;
        let (mut last, mut steps_left) = (size - 1, STEPS_PER_EIGENVALUE * size);
        while last > 0 {
            let Self { diagonal, couplings, .. } = self;
            let least = |at: usize| precision * (diagonal[at].abs() + diagonal[at + 1].abs()) + NEGLIGIBLE;
            let first = (1..=last).rfind(|&at| couplings[at - 1].abs() <= least(at - 1)).unwrap_or(0);
            if first > 0 {
                couplings[first - 1] = 0.0;
            }
            if first == last {
                last -= 1;
            } else {
                steps_left = steps_left.checked_sub(1)?;
                self.step(first, last);
            }
        }
        Some(())
    }

    fn step(&mut self, first: usize, last: usize) {
        let Self { basis, diagonal, couplings } = self;
        let (gap, square) = ((diagonal[last - 1] - diagonal[last]) / 2.0, couplings[last - 1].powi(2));
        let shift = diagonal[last] - square / (gap + (gap * gap + square).sqrt().copysign(gap));
        let (mut x, mut bulge) = (diagonal[first] - shift, couplings[first]);
        for at in first..last {
            let length = (x * x + bulge * bulge).sqrt();
            let (cosine, sine) = if length > NEGLIGIBLE { (x / length, bulge / length) } else { (1.0, 0.0) };
            if at > first {
                couplings[at - 1] = length;
            }
            let moved = sine * (diagonal[at + 1] - diagonal[at]) + 2.0 * cosine * couplings[at];
            (diagonal[at], diagonal[at + 1]) = (diagonal[at] + sine * moved, diagonal[at + 1] - sine * moved);
            couplings[at] = cosine * moved - couplings[at];
            (x, bulge) = (couplings[at], sine * couplings[at + 1]);
            couplings[at + 1] *= cosine;
            let (upper, lower) = (basis[at], basis[at + 1]);
            for column in 0..N {
                basis[at][column] = cosine * upper[column] + sine * lower[column];
                basis[at + 1][column] = cosine * lower[column] - sine * upper[column];
            }
        }
    }
}
