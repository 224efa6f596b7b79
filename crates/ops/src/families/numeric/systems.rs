//! Triangular factors, and the systems, inverses and determinants that they give.

use ringstep_ir::{BinaryOp, Expr, Indexing, Prim, Routine, Type};
use ringstep_numerics::direct::{self, Triangle};
use ringstep_numerics::spectral::Vectors;
use ringstep_tensor::{DType, Result};

use super::complex::magnitude;
use super::factorizations::svd;
use super::matrices::*;
use crate::Lowering;
use crate::families::common::{alike, expect_rank, expect_same_shape, formulas};
use crate::registry::Registry;

pub(super) const LOWER: Triangle = Triangle { is_lower: true, is_unit: false };
pub(super) const UPPER: Triangle = Triangle { is_lower: false, is_unit: false };

pub(super) fn declare(ops: &mut Registry) {
    formulas!(ops, "(input: T) -> (output: T) {T: type}", |cx, [x]| {
        Cholesky | BatchCholesky => cholesky(for_solving(x)?)?.cast(x.dtype()),
        MatrixDeterminant | BatchMatrixDeterminant => determinant(for_solving(x)?)?.cast(x.dtype()),
    });
    formulas!(ops, "(l: T, grad: T) -> (output: T) {T: type}", |cx, [l, dl]| {
        CholeskyGrad | BatchCholeskyGrad => cholesky_gradient(for_solving(l)?, for_solving(dl)?)?.cast(l.dtype()),
    });
    ops.op("LogMatrixDeterminant(input: T) -> (sign: T, log_abs_determinant: T) {T: type}", |cx| {
        let x = cx.input(0)?;
        let (pivots, axis) = (pivots(for_solving(x)?)?, [batch_of(x).rank()]);
        let parts = [pivots.sign().reduce(BinaryOp::Mul, &axis)?, magnitude(pivots)?.log().sum(&axis)?];
        parts.into_iter().try_for_each(|part| cx.output(part.squeeze(&axis)?.cast(x.dtype())))
    });
    ops.op("Lu(input: T) -> (lu: T, p: output_idx_type) {T: type, output_idx_type: type = int32}", |cx| {
        let x = cx.input(0)?;
        let [factors, order, _] = lu_parts(side(x)?).of(invertible(cx, for_solving(x)?)?)?;
        cx.output_all([factors.cast(x.dtype()), order.cast(cx.attr("output_idx_type")?)])
    });
    formulas!(ops, "(input: T) -> (output: T) {adjoint: bool = false, T: type}", |cx, [x]| {
        MatrixInverse | BatchMatrixInverse => checked_solve(cx, x, identity(x, [side(x)?; 2])?.broadcast_to(x.shape())?)?,
    });
    formulas!(ops, "(matrix: T, rhs: T) -> (output: T) {adjoint: bool = false, T: type}", |cx, [matrix, rhs]| {
        MatrixSolve | BatchMatrixSolve => checked_solve(cx, matrix, rhs)?,
    });
    alike!(ops, "(matrix: T, rhs: T) -> (output: T) {lower: bool = true, adjoint: bool = false, T: type}", {
        MatrixTriangularSolve | BatchMatrixTriangularSolve => |cx| {
            let ([matrix, rhs], triangle) = (cx.inputs()?, if cx.attr("lower")? { LOWER } else { UPPER });
            let [matrix, wide] = paired(for_solving(matrix)?, for_solving(rhs)?, side(matrix)?, true)?;
            cx.output(substitute(matrix, wide, triangle, cx.attr("adjoint")?)?.cast(rhs.dtype()))
        },
    });
    alike!(ops, "(matrix: T, rhs: T, l2_regularizer: float64) -> (output: T) {T: type, fast: bool = true}", {
        MatrixSolveLs | BatchMatrixSolveLs => least_squares,
    });
}

fn cholesky(matrices: Expr<'_>) -> Result<Expr<'_>> {
    let (size, scalar) = (side(matrices)?, scalar_of(matrices));
    let compute = move |x: &[&[u8]], result: &mut [u8]| direct::cholesky(scalar, size, x[0], result);
    let routine = Routine::new("cholesky", Type::new(matrices.dtype(), [size; 2]), compute).costing(size / 6 + 10);
    each_matrix(routine.with_gradient(|_, l, dl| Ok(vec![cholesky_gradient(l, dl)?])), &[matrices])
}

/// It is shared between the two triangles, as in TensorFlow.
fn cholesky_gradient<'b>(l: Expr<'b>, dl: Expr<'b>) -> Result<Expr<'b>> {
    expect_same_shape(l, dl)?;
    let [l, dl] = [weighted(l, [0.0, 1.0, 1.0])?, weighted(dl, [0.0, 1.0, 1.0])?];
    let middle = weighted(l.adjoint()?.dot(dl)?, [0.0, 0.25, 0.5])?;
    let half = substitute(l, substitute(l, middle, LOWER, true)?.adjoint()?, LOWER, true)?;
    Ok(half + half.adjoint()?)
}

/// A routine whose result is like `rhs`.
fn solver(name: String, rhs: Expr, compute: impl Fn(&[&[u8]], &mut [u8]) + Send + Sync + 'static) -> Result<Routine> {
    Ok(Routine::new(name, Type::new(rhs.dtype(), sides(rhs)?), compute).costing(sides(rhs)?[0] + 10))
}

/// The gradient of a system's matrix, given the solution and the gradient of the right-hand side.
fn matrix_gradient<'b>(solution: Expr<'b>, d_rhs: Expr<'b>, transposed: bool) -> Result<Expr<'b>> {
    if transposed { (-solution.conj()).dot(d_rhs.matrix_transpose()?) } else { (-d_rhs).dot(solution.adjoint()?) }
}

/// Runs `solve` on `rhs`, or between conjugates, which turns a transposed matrix into an adjoint one.
fn conjugated_if<'b>(is: bool, rhs: Expr<'b>, solve: impl FnOnce(Expr<'b>) -> Result<Expr<'b>>) -> Result<Expr<'b>> {
    if is { Ok(solve(rhs.conj())?.conj()) } else { solve(rhs) }
}

/// Solves with one triangle of the matrices, or with its adjoint, and reads nothing else.
pub(super) fn substitute<'b>(matrices: Expr<'b>, rhs: Expr<'b>, triangle: Triangle, adjoint: bool) -> Result<Expr<'b>> {
    conjugated_if(adjoint, rhs, |rhs| substitute_plain(matrices, rhs, triangle, adjoint))
}

fn substitute_plain<'b>(matrices: Expr<'b>, rhs: Expr<'b>, triangle: Triangle, transposed: bool) -> Result<Expr<'b>> {
    let (shape, scalar, part) = (sides(rhs)?, scalar_of(rhs), (triangle, transposed));
    let compute = move |x: &[&[u8]], y: &mut [u8]| direct::solve_triangular(scalar, shape, part, [x[0], x[1]], y);
    let routine = solver(format!("substitute {part:?}"), rhs, compute)?.with_gradient(move |x, y, dy| {
        let d_rhs = substitute_plain(x[0], dy.conj(), triangle, !transposed)?.conj();
        let read = [!triangle.is_lower, !triangle.is_unit, triangle.is_lower].map(f64::from);
        Ok(vec![weighted(matrix_gradient(y, d_rhs, transposed)?, read)?, d_rhs])
    });
    each_matrix(routine, &[matrices, rhs])
}

/// Both factors in one matrix, the order of the rows, and that order's sign.
fn lu_parts(size: usize) -> Parts<3> {
    Parts([[size; 2].into(), [size].into(), [1].into()])
}

fn lu(matrices: Expr<'_>) -> Result<Expr<'_>> {
    let (size, scalar) = (side(matrices)?, scalar_of(matrices));
    let routine =
        lu_parts(size).routine("lu".into(), matrices, move |x, result| direct::lu(scalar, size, x, result))?;
    let routine = routine.with_gradient(move |_, y, dy| {
        let ([factors, order, _], [arriving, ..]) = (lu_parts(size).of(y)?, lu_parts(size).of(dy)?);
        let l = weighted(factors, [0.0, 0.0, 1.0])? + identity(y, [size; 2])?;
        let below = l.adjoint()?.dot(weighted(arriving, [0.0, 0.0, 1.0])?)?;
        let above = weighted(arriving, [1.0, 1.0, 0.0])?.dot(weighted(factors, [1.0, 1.0, 0.0])?.adjoint()?)?;
        let middle = below.when(depths(y, [size; 2])?.greater(0.0), above);
        let left = substitute(factors, middle, Triangle { is_unit: true, ..LOWER }, true)?;
        let ordered = substitute(factors, left.adjoint()?, UPPER, false)?.adjoint()?;
        let axis = order.last_axis()?;
        let places = order.cast(DType::I32).apply(Prim::ArgSort(BinaryOp::Min, order.size(axis)?), &[])?;
        Ok(vec![ordered.gather(places, Indexing { axis, batch: axis })?])
    });
    each_matrix(routine, &[matrices])
}

/// The [`lu`] of matrices, which fails the run if one is singular.
fn invertible<'b>(cx: &Lowering<'_, 'b>, matrices: Expr<'b>) -> Result<Expr<'b>> {
    let packed = lu(matrices)?;
    let sizes = magnitude(diagonal(lu_parts(side(matrices)?).of(packed)?[0])?)?;
    cx.check(sizes.greater(0.0), sizes, "a matrix is not invertible: it has the pivot {}").map(|()| packed)
}

/// Vectors whose products are the determinants.
fn pivots(matrices: Expr<'_>) -> Result<Expr<'_>> {
    let [factors, _, sign] = lu_parts(side(matrices)?).of(lu(matrices)?)?;
    Expr::concat(&[diagonal(factors)?, sign], sign.last_axis()?)
}

fn determinant(matrices: Expr<'_>) -> Result<Expr<'_>> {
    let axis = [batch_of(matrices).rank()];
    pivots(matrices)?.reduce(BinaryOp::Mul, &axis)?.squeeze(&axis)
}

/// Solves with matrices or their transposes. Only their `factors` are read, and only they get a gradient.
fn solve_factored<'b>([matrices, rhs, factors]: [Expr<'b>; 3], transposed: bool) -> Result<Expr<'b>> {
    let (shape, scalar) = (sides(rhs)?, scalar_of(rhs));
    let compute = move |x: &[&[u8]], y: &mut [u8]| direct::solve_factored(scalar, shape, transposed, [x[2], x[1]], y);
    let routine = solver(format!("solve transposed={transposed}"), rhs, compute)?.with_gradient(move |x, y, dy| {
        let d_rhs = solve_factored([x[0], dy.conj(), x[2]], !transposed)?.conj();
        Ok(vec![matrix_gradient(y, d_rhs, transposed)?, d_rhs])
    });
    each_matrix(routine, &[matrices, rhs, factors.stop_gradient()])
}

/// Solves with the matrices' adjoints.
pub(super) fn solve_adjoint<'b>(matrices: Expr<'b>, rhs: Expr<'b>) -> Result<Expr<'b>> {
    Ok(solve_factored([matrices, rhs.conj(), lu(matrices)?], true)?.conj())
}

fn checked_solve<'b>(cx: &Lowering<'_, 'b>, matrices: Expr<'b>, rhs: Expr<'b>) -> Result<Expr<'b>> {
    let [matrices, wide] = paired(for_solving(matrices)?, for_solving(rhs)?, side(matrices)?, false)?;
    if rhs.count() == 0 {
        return Ok(rhs);
    }
    let (factors, adjoint) = (invertible(cx, matrices)?, cx.attr("adjoint")?);
    Ok(conjugated_if(adjoint, wide, |rhs| solve_factored([matrices, rhs, factors], adjoint))?.cast(rhs.dtype()))
}

fn least_squares(cx: &mut Lowering) -> Result<()> {
    let [given, rhs, penalty] = cx.inputs()?;
    expect_rank(penalty, 0, "l2_regularizer")?;
    cx.check(penalty.greater_equal(0.0), penalty, "l2_regularizer cannot be {}")?;
    let [rows, columns] = sides(given)?;
    let ([a, b], least) = (paired(doubled(given)?, doubled(rhs)?, rows, false)?, rows.min(columns));
    let solution = if cx.attr("fast")? || least == 0 {
        let gram = if rows >= columns { a.adjoint()?.dot(a)? } else { a.dot(a.adjoint()?)? };
        let factor = cholesky(gram + identity(a, [least; 2])? * penalty.cast(a.dtype()))?;
        let pivots = magnitude(diagonal(factor)?)?;
        cx.check(
            pivots.greater(0.0),
            pivots,
            "a matrix is rank deficient: use a larger l2_regularizer, or fast=False",
        )?;
        let solve = |b| substitute(factor, substitute(factor, b, LOWER, false)?, LOWER, true);
        if rows >= columns { solve(a.adjoint()?.dot(b)?)? } else { a.adjoint()?.dot(solve(b)?)? }
    } else {
        // Singular values that the given precision cannot tell from zero are left out, which gives the least norm.
        let epsilon =
            if matches!(given.dtype(), DType::F64 | DType::C128) { f64::EPSILON } else { f32::EPSILON.into() };
        let [s, u, v] = svd(a, Vectors::Thin)?;
        let sizes = magnitude(s)?;
        let counts = sizes.greater(sizes.slice_axis(s.last_axis()?, 0..1)? * (epsilon * least as f64)) | !s.is_finite();
        (v * as_row((1.0 / s.when(counts, 1.0)).when(counts, 0.0))?).dot(u.adjoint()?.dot(b)?)?
    };
    cx.output(solution.cast(given.dtype()))
}
