//! Factoring and solving batches of square matrices. Each algorithm is a counted loop with a step for each column.

use ringstep_ir::{BinaryOp, Expr, Indexing, Loop, Prim, UnaryOp};
use ringstep_tensor::{DType, Result, Shape, bail, ensure};

use super::common::{along, widened};
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op("Cholesky(input: T) -> (output: T) {T: type}", |cx| {
        let x = square_input(cx)?;
        cx.output(if x.count() == 0 { x } else { like(cholesky(batched(x)?)?, x)? })
    });
    ops.op(
        "MatrixTriangularSolve(matrix: T, rhs: T) -> (output: T) {lower: bool = true, adjoint: bool = false, T: type}",
        |cx| {
            let is_lower = cx.attr::<bool>("lower")? != cx.attr::<bool>("adjoint")?;
            let [matrix, rhs] = system(cx, true)?;
            cx.output(if rhs.count() == 0 {
                rhs
            } else {
                like(substitute(batched(matrix)?, batched(rhs)?, is_lower)?, rhs)?
            })
        },
    );
    ops.op("MatrixSolve(matrix: T, rhs: T) -> (output: T) {adjoint: bool = false, T: type}", |cx| {
        let [matrix, rhs] = system(cx, false)?;
        cx.output(solve(cx, matrix, rhs)?)
    });
    ops.op("MatrixInverse(input: T) -> (output: T) {adjoint: bool = false, T: type}", |cx| {
        let matrix = square_input(cx)?;
        let [rows, columns] = positions(matrix)?;
        let identity = rows.equal(columns).cast(matrix.dtype()).squeeze(&[0])?.broadcast_to(matrix.shape())?;
        cx.output(solve(cx, matrix, identity)?)
    });
    ops.op("MatrixDeterminant(input: T) -> (output: T) {T: type}", |cx| {
        let matrix = square_input(cx)?;
        cx.output(each(pivots(matrix)?.reduce(BinaryOp::Mul, &[0])?, matrix)?)
    });
    ops.op("LogMatrixDeterminant(input: T) -> (sign: T, log_abs_determinant: T) {T: type}", |cx| {
        let matrix = square_input(cx)?;
        let pivots = pivots(matrix)?;
        let sign = pivots.unary(UnaryOp::Sign).reduce(BinaryOp::Mul, &[0])?;
        cx.output_all([each(sign, matrix)?, each(pivots.abs().unary(UnaryOp::Log).sum(&[0])?, matrix)?])
    });
}

/// The first input, transposed if the op asks for its adjoint.
fn square_input<'b>(cx: &mut Lowering<'_, 'b>) -> Result<Expr<'b>> {
    let matrix = cx.input(0)?;
    if !matrix.dtype().is_float() {
        bail!(Unimplemented, "matrices of {} are not supported", matrix.dtype());
    }
    let shape = matrix.shape();
    ensure!(matches!(shape[..], [.., rows, columns] if rows == columns), "the matrices must be square, not {shape}");
    if cx.attr_or("adjoint", false)? { matrix.matrix_transpose() } else { Ok(matrix) }
}

fn batch_of(matrices: Expr) -> Shape {
    matrices.shape()[..matrices.rank().saturating_sub(2)].into()
}

/// The matrices and right-hand sides, with the same batch axes.
fn system<'b>(cx: &mut Lowering<'_, 'b>, broadcasts: bool) -> Result<[Expr<'b>; 2]> {
    let (matrix, rhs) = (square_input(cx)?, cx.input(1)?);
    let fits = rhs.rank() >= 2
        && rhs.size(rhs.rank() - 2)? == matrix.size(matrix.rank() - 1)?
        && (broadcasts || batch_of(matrix) == batch_of(rhs));
    ensure!(fits, "matrices of shape {} do not fit right-hand sides of shape {}", matrix.shape(), rhs.shape());
    let batch = batch_of(matrix).broadcast(&batch_of(rhs))?;
    let spread = |x: Expr<'b>| x.broadcast_to([&batch[..], &x.shape()[x.rank() - 2..]].concat());
    Ok([spread(matrix)?, spread(rhs)?])
}

/// With one batch axis, in at least single precision.
fn batched(matrices: Expr<'_>) -> Result<Expr<'_>> {
    widened(matrices).reshape([&[batch_of(matrices).count()], &matrices.shape()[matrices.rank() - 2..]].concat())
}

fn like<'b>(result: Expr<'b>, model: Expr) -> Result<Expr<'b>> {
    result.cast(model.dtype()).reshape(model.shape())
}

/// One number for each of the matrices.
fn each<'b>(result: Expr<'b>, matrices: Expr) -> Result<Expr<'b>> {
    result.cast(matrices.dtype()).reshape(batch_of(matrices))
}

/// The number of each row and of each column of a batch of square matrices.
fn positions(matrices: Expr<'_>) -> Result<[Expr<'_>; 2]> {
    let numbers = matrices.builder().iota(DType::I32, matrices.size(matrices.rank() - 2)?)?;
    Ok([along(numbers, 1, 3)?, along(numbers, 2, 3)?])
}

/// A row (`axis` 1) or column of each matrix, which keeps its rank.
fn line<'b>(matrices: Expr<'b>, axis: usize, at: Expr<'b>) -> Result<Expr<'b>> {
    matrices.gather(at, Indexing { axis, batch: 0 })?.expand_dims(axis)
}

/// Reads the lower triangle only. A matrix that is not positive definite gives NaN.
fn cholesky(matrices: Expr<'_>) -> Result<Expr<'_>> {
    let [rows, columns] = positions(matrices)?;
    // The value stays as it is, and the gradient is shared between the two triangles, as in TensorFlow.
    let symmetric = (matrices + matrices.matrix_transpose()?) * 0.5;
    let symmetric = symmetric.when(symmetric.is_finite(), 0.0);
    let mut steps = Loop::open(matrices.builder(), matrices.size(1)?);
    let (step, rest) = (steps.index(), steps.carry(matrices.stop_gradient() + (symmetric - symmetric.stop_gradient())));
    let column = line(rest, 2, step)?;
    let pivot = line(column, 1, step)?;
    let column = (column / pivot.sqrt()).when(rows.greater_equal(step), 0.0);
    let (_, stacked) = steps.close(&[rest - column * column.matrix_transpose()?], &[column, pivot])?;
    let factor = stacked[0].squeeze(&[3])?.transpose(&[1, 2, 0])?;
    let is_definite = stacked[1].greater(0.0).reduce(BinaryOp::And, &[0])?.squeeze(&[0])?;
    Ok(factor.when(is_definite | rows.less(columns), f64::NAN))
}

/// Solves triangular systems, and reads only that triangle.
fn substitute<'b>(matrices: Expr<'b>, rhs: Expr<'b>, is_lower: bool) -> Result<Expr<'b>> {
    let ([rows, _], size) = (positions(matrices)?, matrices.size(1)?);
    let mut steps = Loop::open(matrices.builder(), size);
    let step = if is_lower { steps.index() } else { -steps.index() + (size - 1) as f64 };
    let (rest, column) = (steps.carry(rhs), line(matrices, 2, step)?);
    let solved = line(rest, 1, step)? / line(column, 1, step)?;
    let is_pending = if is_lower { rows.greater(step) } else { rows.less(step) };
    let next = (rest - column.when(is_pending, 0.0) * solved).when(is_pending, solved.when(rows.equal(step), rest));
    Ok(steps.close(&[next], &[])?.0[0])
}

/// Gaussian elimination with partial pivoting, of matrices that may have more columns than rows.
///
/// Gives them as upper triangles with noise below, and each step's pivots, negated where rows changed places.
fn eliminate(matrices: Expr<'_>) -> Result<[Expr<'_>; 2]> {
    let [rows, _] = positions(matrices)?;
    let mut steps = Loop::open(matrices.builder(), matrices.size(1)?);
    let (step, rest) = (steps.index(), steps.carry(matrices));
    let sizes = line(rest, 2, step)?.abs().when(rows.greater_equal(step), -1.0);
    let best = sizes.apply(Prim::ArgReduce(BinaryOp::Max, 1), &[])?.cast(DType::I32).reshape([rest.size(0)?, 1, 1])?;
    let sources = best.when(rows.equal(step), step.when(rows.equal(best), rows)).squeeze(&[2])?;
    let swapped = rest.gather(sources, Indexing { axis: 1, batch: 1 })?;
    let (row, column) = (line(swapped, 1, step)?, line(swapped, 2, step)?);
    let pivot = line(row, 2, step)?;
    let next = (swapped - column / pivot.when(pivot.not_equal(0.0), 1.0) * row).when(rows.greater(step), swapped);
    let (last, stacked) = steps.close(&[next], &[pivot.when(best.equal(step), -pivot)])?;
    Ok([last[0], stacked[0]])
}

/// Factors whose product along the first axis is the determinants.
fn pivots(matrices: Expr<'_>) -> Result<Expr<'_>> {
    if matrices.count() == 0 {
        return widened(matrices).literal(1.0).broadcast_to([1, batch_of(matrices).count()]);
    }
    Ok(eliminate(batched(matrices)?)?[1])
}

fn solve<'b>(cx: &Lowering<'_, 'b>, matrices: Expr<'b>, rhs: Expr<'b>) -> Result<Expr<'b>> {
    if rhs.count() == 0 {
        return Ok(rhs);
    }
    let [reduced, pivots] = eliminate(Expr::concat(&[batched(matrices)?, batched(rhs)?], 2)?)?;
    cx.check(pivots.abs().greater(0.0), pivots.abs(), "a matrix is not invertible: it has the pivot {}")?;
    let size = reduced.size(1)?;
    like(substitute(reduced.slice_axis(2, 0..size)?, reduced.slice_axis(2, size..reduced.size(2)?)?, false)?, rhs)
}
