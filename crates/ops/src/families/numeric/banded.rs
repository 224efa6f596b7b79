//! Matrices that are given by a few diagonals, and cross products.

use ringstep_ir::{Expr, Routine, Span, Type};
use ringstep_numerics::banded::{self, Band, Pivoting};
use ringstep_tensor::{DType, Result, ensure};

use super::matrices::{doubled, each_matrix, paired, scalar_of, sides};
use crate::Lowering;
use crate::families::common::expect_same_shape;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "TridiagonalSolve(diagonals: T, rhs: T) -> (output: T) {partial_pivoting: bool = true, \
         perturb_singular: bool = false, T: type}",
        solve_tridiagonal,
    );
    ops.op(
        "BandedTriangularSolve(matrix: T, rhs: T) -> (output: T) {lower: bool = true, adjoint: bool = false, T: type}",
        solve_triangular,
    );
    ops.op("TridiagonalMatMul(superdiag: T, maindiag: T, subdiag: T, rhs: T) -> (output: T) {T: type}", |cx| {
        let [above, on, below, rhs] = cx.inputs()?;
        let (rows, axis) = (sides(rhs)?[0], rhs.rank() - 2);
        let expect_fit = |diagonal: Expr| -> Result<()> {
            let fits = diagonal.shape() == rhs.shape().with(axis, 1).with(axis + 1, rows);
            ensure!(fits, "a diagonal of shape {} does not fit the shape {}", diagonal.shape(), rhs.shape());
            Ok(())
        };
        [above, on, below].into_iter().try_for_each(expect_fit)?;
        // Shifting the products, not the rows, leaves the diagonals' unused ends unread.
        let product =
            |diagonal, by: isize| shifted(shifted(Expr::matrix_transpose(diagonal)?, axis, -by)? * rhs, axis, by);
        cx.output(product(above, 1)? + product(on, 0)? + product(below, -1)?)
    });
    ops.op("Cross(a: T, b: T) -> (product: T) {T: type}", |cx| {
        let [a, b] = cx.inputs()?;
        expect_same_shape(a, b)?;
        let last = a.last_axis()?;
        ensure!(a.size(last)? == 3, "the last axis must have 3 elements, unlike that of {}", a.shape());
        let turned = |x, by| Expr::concat(&[Expr::slice_axis(x, last, by..3)?, x.slice_axis(last, 0..by)?], last);
        cx.output(turned(a, 1)? * turned(b, 2)? - turned(a, 2)? * turned(b, 1)?)
    });
}

/// At each position of an axis, the element that is so much further on, or zero.
fn shifted(x: Expr<'_>, axis: usize, by: isize) -> Result<Expr<'_>> {
    let (size, mut spans) = (x.size(axis)?, Span::whole(&x.shape()));
    let (head, tail) = (0..size.saturating_sub(by.unsigned_abs()), by.unsigned_abs().min(size)..size);
    let (from, to) = if by < 0 { (head, tail) } else { (tail, head) };
    spans[axis] = to.into();
    x.slice_axis(axis, from)?.pad(spans, x.shape(), x.literal(0.0))
}

/// How far each stored diagonal is above the main one.
fn offsets(Band { above, below }: Band) -> impl DoubleEndedIterator<Item = (usize, isize)> {
    (0..above + below + 1).map(move |index| (index, above as isize - index as isize))
}

fn adjoint(diagonals: Expr<'_>, band: Band) -> Result<(Expr<'_>, Band)> {
    let last = diagonals.last_axis()?;
    let mirrored =
        |(index, offset): (usize, isize)| shifted(diagonals.slice_axis(last - 1, index..index + 1)?, last, -offset);
    let rows = offsets(band).rev().map(mirrored).collect::<Result<Vec<_>>>()?;
    Ok((Expr::concat(&rows, last - 1)?.conj(), Band { above: band.below, below: band.above }))
}

fn solve<'b>((diagonals, band): (Expr<'b>, Band), rhs: Expr<'b>, pivoting: Pivoting) -> Result<Expr<'b>> {
    let (shape, scalar, how) = (sides(rhs)?, scalar_of(rhs), (band, pivoting));
    let compute = move |x: &[&[u8]], result: &mut [u8]| banded::solve(scalar, shape, how, [x[0], x[1]], result);
    let routine = Routine::new(format!("solve {how:?}"), Type::new(rhs.dtype(), shape), compute);
    let routine = routine.with_gradient(move |x, y, dy| {
        let (d_rhs, last) = (solve(adjoint(x[0], band)?, dy, pivoting)?, y.last_axis()?);
        let column = |(_, offset)| (-d_rhs * shifted(y.conj(), last - 1, offset)?).sum(&[last]);
        let columns = offsets(band).map(column).collect::<Result<Vec<_>>>()?;
        Ok(vec![Expr::concat(&columns, last)?.matrix_transpose()?, d_rhs])
    });
    each_matrix(routine.costing(4 * (band.above + band.below + 1)), &[diagonals, rhs])
}

fn solve_tridiagonal(cx: &mut Lowering) -> Result<()> {
    let [given, rhs] = cx.inputs()?;
    let [count, size] = sides(given)?;
    ensure!(count == 3, "there must be 3 diagonals, not {count}");
    let epsilon = if matches!(given.dtype(), DType::F64 | DType::C128) { f64::EPSILON } else { f32::EPSILON.into() };
    let (is_pivoting, is_perturbed): (bool, bool) = (cx.attr("partial_pivoting")?, cx.attr("perturb_singular")?);
    ensure!(is_pivoting || !is_perturbed, "perturb_singular needs partial_pivoting");
    let pivoting = match (is_pivoting, is_perturbed) {
        (false, _) => Pivoting::None,
        (true, false) => Pivoting::Partial,
        (true, true) => Pivoting::Perturbed(epsilon),
    };
    let [diagonals, rhs] = paired(doubled(given)?, doubled(rhs)?, size, false)?;
    cx.output(solve((diagonals, Band { above: 1, below: 1 }), rhs, pivoting)?.cast(given.dtype()))
}

fn solve_triangular(cx: &mut Lowering) -> Result<()> {
    let [given, rhs] = cx.inputs()?;
    let [count, size] = sides(given)?;
    ensure!(count > 0, "there are no diagonals");
    let band =
        if cx.attr("lower")? { Band { above: 0, below: count - 1 } } else { Band { above: count - 1, below: 0 } };
    let [diagonals, rhs] = paired(doubled(given)?, doubled(rhs)?, size, true)?;
    let matrix = if cx.attr("adjoint")? { adjoint(diagonals, band)? } else { (diagonals, band) };
    cx.output(solve(matrix, rhs, Pivoting::None)?.cast(given.dtype()))
}
