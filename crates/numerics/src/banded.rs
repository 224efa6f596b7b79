//! Systems whose matrix is a few diagonals, for [`Scalar::F64`] and [`Scalar::C128`].

use bytemuck::{cast_slice, cast_slice_mut};
use faer::traits::math_utils::{abs1, from_f64, zero};

use crate::Scalar;

/// How diagonals are stored: element `i` of row `r` is the matrix's at `(i, i + above - r)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Band {
    pub above: usize,
    pub below: usize,
}

/// What elimination does about small pivots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pivoting {
    /// Nothing.
    None,
    /// It takes the largest in each column.
    Partial,
    /// As `Partial`, and a pivot below this fraction of the largest element is raised to it.
    Perturbed(f64),
}

/// Solves with the diagonals in the first operand for the second. The result is NaN if a pivot is zero.
pub fn solve(
    scalar: Scalar,
    [size, columns]: [usize; 2],
    (Band { above, below }, pivoting): (Band, Pivoting),
    [diagonals, rhs]: [&[u8]; 2],
    result: &mut [u8],
) {
    result.copy_from_slice(rhs);
    // Rows that change places bring elements beyond the band.
    let reach = if pivoting == Pivoting::None { above } else { above + below };
    let at = |row: usize, column: usize| row * (below + reach) + below + column;
    for_scalar!(scalar, [F64 C128], T => {
        let mut matrix = vec![zero::<T>(); size * (below + reach + 1)];
        for (index, diagonal) in cast_slice::<_, T>(diagonals).chunks(size).enumerate() {
            for row in index.saturating_sub(above)..size.min((size + index).saturating_sub(above)) {
                matrix[at(row, row + above - index)] = diagonal[row];
            }
        }
        let least = match pivoting {
            Pivoting::Perturbed(fraction) => fraction * matrix.iter().map(abs1).fold(f64::MIN_POSITIVE / fraction, f64::max),
            _ => 0.0,
        };
        let x = cast_slice_mut::<_, T>(result);
        let subtract = |x: &mut [T], row: usize, factor: T, other: usize| {
            (0..columns).for_each(|column| x[row * columns + column] -= factor * x[other * columns + column]);
        };
        for step in 0..size {
            let (lower, right) = (step + 1..size.min(step + below + 1), step + 1..size.min(step + reach + 1));
            let height = |row: usize| abs1(&matrix[at(row, step)]);
            let rivals = lower.clone().filter(|_| pivoting != Pivoting::None);
            let best = rivals.fold(step, |best, row| if height(row) > height(best) { row } else { best });
            if best != step {
                (step..right.end).for_each(|column| matrix.swap(at(step, column), at(best, column)));
                (0..columns).for_each(|column| x.swap(step * columns + column, best * columns + column));
            }
            let pivot = &mut matrix[at(step, step)];
            if abs1(pivot) < least {
                *pivot = from_f64(least);
            } else if *pivot == zero::<T>() {
                return crate::matrix::fill_with_nan::<T>(result);
            }
            *pivot = from_f64::<T>(1.0) / *pivot;
            for row in lower {
                let factor = matrix[at(row, step)] * matrix[at(step, step)];
                for column in right.clone() {
                    let change = factor * matrix[at(step, column)];
                    matrix[at(row, column)] -= change;
                }
                subtract(x, row, factor, step);
            }
        }
        for row in (0..size).rev() {
            (row + 1..size.min(row + reach + 1)).for_each(|other| subtract(x, row, matrix[at(row, other)], other));
            x[row * columns..][..columns].iter_mut().for_each(|element| *element *= matrix[at(row, row)]);
        }
    });
}
