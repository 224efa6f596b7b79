//! Computing with the values of sparse tensors.

use ringstep_ir::{BinaryOp, Expr};
use ringstep_tensor::{DType, Result, Shape, ensure};

use super::places::Places;
use super::{Sparse, vector};
use crate::Kernel::Indexed;
use crate::Lowering;
use crate::families::common::{alike, axis_in, expect_rank, widened};
use crate::families::coordinates::as_rows;
use crate::families::gather::{ROWS, picked};
use crate::families::math::divisor;
use crate::families::segments::{Fold, fold};
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    use BinaryOp::{Add, Div, Max, Min, Mul};
    ops.op(
        "SparseTensorDenseMatMul(a_indices: Tindices, a_values: T, a_shape: int64, b: T) -> (product: T) {T: type, \
         Tindices: type = int64, adjoint_a: bool = false, adjoint_b: bool = false}",
        multiply,
    );
    ops.op(
        "SparseTensorDenseAdd(a_indices: Tindices, a_values: T, a_shape: Tindices, b: T) -> (output: T) {T: type, \
         Tindices: type}",
        |cx| {
            let (Sparse { coordinates, values, shape }, dense) = (Sparse::input(cx, 0)?, cx.input(3)?);
            ensure!(dense.shape() == shape, "the shapes {shape} and {} must be the same", dense.shape());
            let [table, rows] = as_rows(cx, dense, coordinates)?;
            cx.output(table.scatter(rows, values, ROWS, Some(BinaryOp::Add))?.reshape(shape)?)
        },
    );
    alike!(ops, "(input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32) -> (output: T) \
         {keep_dims: bool = false, T: type}", {
        SparseReduceSum => |cx| reduce(cx, Add),
        SparseReduceMax => |cx| reduce(cx, Max),
    });
    ops.op(
        "SparseMatMul(a: Ta, b: Tb) -> (product: float32) {transpose_a: bool = false, transpose_b: bool = false, \
         a_is_sparse: bool = false, b_is_sparse: bool = false, Ta: type = float32, Tb: type = float32}",
        |cx| {
            let mut matrix = |index, flag| {
                let matrix = cx.input(index)?.cast(DType::F32);
                expect_rank(matrix, 2, "each input")?;
                if cx.attr(flag)? { matrix.matrix_transpose() } else { Ok(matrix) }
            };
            let product = matrix(0, "transpose_a")?.dot(matrix(1, "transpose_b")?)?;
            cx.output(product)
        },
    );
    alike!(ops, "(sp_indices: int64, sp_values: T, sp_shape: int64, dense: T) -> (output: T) {T: type}", {
        SparseDenseCwiseAdd => |cx| with_dense(cx, Add),
        SparseDenseCwiseMul => |cx| with_dense(cx, Mul),
        SparseDenseCwiseDiv => |cx| with_dense(cx, Div),
    });
    let mut op = |declaration, lower| ops.declare(declaration, Indexed(lower));
    op(
        "SparseAdd(a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, b_shape: int64, \
         thresh: Treal) -> (sum_indices: int64, sum_values: T, sum_shape: int64) {T: type, Treal: type}",
        add,
    );
    op(
        "SparseAddGrad(backprop_val_grad: T, a_indices: int64, b_indices: int64, sum_indices: int64) \
         -> (a_val_grad: T, b_val_grad: T) {T: type}",
        |cx| {
            let (gradient, sums) = (cx.input(0)?, Places::input(cx, 3)?);
            (1..3).try_for_each(|index| {
                Places::input(cx, index).and_then(|terms| cx.output(at_places(cx, gradient, &sums, &terms)?))
            })
        },
    );
    op(
        "SparseSparseMaximum(a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, \
         b_shape: int64) -> (output_indices: int64, output_values: T) {T: type}",
        |cx| extremes(cx, Max),
    );
    op(
        "SparseSparseMinimum(a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, \
         b_shape: int64) -> (output_indices: int64, output_values: T) {T: type}",
        |cx| extremes(cx, Min),
    );
    op(
        "SparseReduceSumSparse(input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32) \
         -> (output_indices: int64, output_values: T, output_shape: int64) {keep_dims: bool = false, T: type}",
        |cx| reduce_sparsely(cx, Add),
    );
    op(
        "SparseReduceMaxSparse(input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32) \
         -> (output_indices: int64, output_values: T, output_shape: int64) {keep_dims: bool = false, T: type}",
        |cx| reduce_sparsely(cx, Max),
    );
    op("SparseSoftmax(sp_indices: int64, sp_values: T, sp_shape: int64) -> (output: T) {T: type}", softmax);
}

fn multiply(cx: &mut Lowering) -> Result<()> {
    let (sparse, dense) = (Sparse::input(cx, 0)?, cx.input(3)?);
    let (row, inner) = if cx.attr("adjoint_a")? { (1, 0) } else { (0, 1) };
    expect_rank(dense, 2, "b")?;
    let dense = if cx.attr("adjoint_b")? { dense.adjoint()? } else { dense };
    let values = if row == 1 { sparse.values.conj() } else { sparse.values };
    let fits = sparse.shape.rank() == 2 && sparse.shape[inner] == dense.size(0)?;
    ensure!(fits, "cannot multiply {} by {}", sparse.shape, dense.shape());
    let terms = widened(dense).gather(sparse.coordinate(cx, inner)?, ROWS)? * widened(values).expand_dims(1)?;
    cx.output(fold(terms, sparse.coordinate(cx, row)?, sparse.shape[row], Fold::By(BinaryOp::Add))?.cast(dense.dtype()))
}

/// The value at each of the `wanted` places of a sparse tensor, which is zero where it has no entry.
pub(super) fn at_places<'b>(
    cx: &Lowering<'_, 'b>,
    values: Expr<'b>,
    own: &Places,
    wanted: &Places,
) -> Result<Expr<'b>> {
    ensure!(values.shape()[..] == [own.count], "values of shape {} do not fit {} indices", values.shape(), own.count);
    let groups = Places::new(own.rank).followed_by(own)?.followed_by(wanted)?.groups();
    let sources = groups.of_entry[own.count..].iter().map(|&group| groups.firsts[group].min(own.count));
    let with_zero = Expr::concat(&[values, values.literal(0.0).reshape([1])?], 0)?;
    with_zero.gather(vector(cx, &Vec::from_iter(sources))?, ROWS)
}

/// Combines each entry with the element of a dense tensor that is broadcast to its place.
fn with_dense(cx: &mut Lowering, op: BinaryOp) -> Result<()> {
    let (sparse, dense) = (Sparse::input(cx, 0)?, cx.input(3)?);
    let (shape, fits) = (dense.shape(), sparse.shape.broadcast(&dense.shape()).is_ok_and(|both| both == sparse.shape));
    ensure!(fits, "the dense shape {shape} does not broadcast to the sparse shape {}", sparse.shape);
    let mut positions = cx.builder().constant(0i64).broadcast_to(sparse.values.shape())?;
    for axis in 0..sparse.shape.rank() {
        let coordinate = sparse.coordinate(cx, axis)?;
        if (axis + shape.rank()).checked_sub(sparse.shape.rank()).is_some_and(|own| shape[own] > 1) {
            positions = positions * sparse.shape[axis] as f64 + coordinate;
        }
    }
    let others = dense.reshape([dense.count()])?.gather(positions, ROWS)?;
    cx.output(sparse.values.binary(op, if op == BinaryOp::Div { divisor(cx, others)? } else { others }))
}

/// Two sparse tensors of one shape, and the places of each.
fn pair<'b>(cx: &mut Lowering<'_, 'b>) -> Result<([Expr<'b>; 2], [Places; 2], Shape)> {
    let (first, second) = (Sparse::input(cx, 0)?, Sparse::input(cx, 3)?);
    ensure!(first.shape == second.shape, "the shapes {} and {} must be the same", first.shape, second.shape);
    Ok(([first.values, second.values], [Places::input(cx, 0)?, Places::input(cx, 3)?], first.shape))
}

/// A sum of two entries is dropped if it is smaller than the threshold.
fn add(cx: &mut Lowering) -> Result<()> {
    let ((values, [first, second], shape), threshold) = (pair(cx)?, cx.input(6)?);
    expect_rank(threshold, 0, "thresh")?;
    let places = first.followed_by(&second)?;
    let groups = places.groups();
    let sums =
        fold(Expr::concat(&values, 0)?, vector(cx, &groups.of_entry)?, groups.firsts.len(), Fold::By(BinaryOp::Add))?;
    let size = sums.abs().cast(threshold.dtype());
    let mut is_dropped = cx.tracer.value_of(size.less(threshold))?.to_vec::<u8>()?;
    for run in groups.order.chunk_by(|&a, &b| groups.of_entry[a] == groups.of_entry[b]).filter(|run| run.len() == 1) {
        is_dropped[groups.of_entry[run[0]]] = 0;
    }
    let kept = Vec::from_iter((0..is_dropped.len()).filter(|&sum| is_dropped[sum] == 0));
    places.picked(&Vec::from_iter(kept.iter().map(|&sum| groups.firsts[sum]))).output(cx, picked(sums, &kept)?, &shape)
}

fn extremes(cx: &mut Lowering, op: BinaryOp) -> Result<()> {
    let (values, places, shape) = pair(cx)?;
    let both = Places::new(shape.rank()).followed_by(&places[0])?.followed_by(&places[1])?;
    let union = both.picked(&both.groups().firsts);
    cx.output_constant(union.tensor()?)?;
    cx.output(at_places(cx, values[0], &places[0], &union)?.binary(op, at_places(cx, values[1], &places[1], &union)?))
}

/// The axes that a reduction leaves, and the shape of its result.
fn reduced(cx: &mut Lowering, shape: &Shape) -> Result<(Vec<usize>, Shape)> {
    let axes = cx.ints(3)?.into_iter().map(|axis| axis_in(axis, shape.rank())).collect::<Result<Vec<_>>>()?;
    let keeps = cx.attr::<bool>("keep_dims")?;
    let size = |axis| if axes.contains(&axis) { keeps.then_some(1) } else { Some(shape[axis]) };
    Ok(((0..shape.rank()).filter(|axis| !axes.contains(axis)).collect(), (0..shape.rank()).filter_map(size).collect()))
}

fn reduce(cx: &mut Lowering, op: BinaryOp) -> Result<()> {
    let sparse = Sparse::input(cx, 0)?;
    let (left, shape) = reduced(cx, &sparse.shape)?;
    shape.check()?;
    let mut ids = cx.builder().constant(0i64).broadcast_to(sparse.values.shape())?;
    for axis in left {
        ids = ids * sparse.shape[axis] as f64 + sparse.coordinate(cx, axis)?;
    }
    cx.output(fold(sparse.values, ids, shape.count(), Fold::By(op))?.reshape(shape)?)
}

fn reduce_sparsely(cx: &mut Lowering, op: BinaryOp) -> Result<()> {
    let (sparse, given) = (Sparse::input(cx, 0)?, Places::input(cx, 0)?);
    let (left, shape) = reduced(cx, &sparse.shape)?;
    let (groups, mut places) = (given.along(left.iter().copied()).groups(), Places::new(shape.rank()));
    for place in groups.firsts.iter().map(|&first| given.get(first)) {
        let coordinate =
            |axis| if left.contains(&axis) { Some(place[axis]) } else { (shape.rank() == given.rank).then_some(0) };
        places.push((0..given.rank).filter_map(coordinate));
    }
    places.output(cx, fold(sparse.values, vector(cx, &groups.of_entry)?, places.count, Fold::By(op))?, &shape)
}

/// Over the entries of each row of the last axis. The results are in the order of their places.
fn softmax(cx: &mut Lowering) -> Result<()> {
    let (values, places) = (Sparse::input(cx, 0)?.values, Places::input(cx, 0)?);
    ensure!(places.rank >= 2, "the rank must be at least 2, not {}", places.rank);
    let groups = places.along(0..places.rank - 1).groups();
    let (rows, wide) = (vector(cx, &groups.of_entry)?, widened(values));
    let over_row = |x, op| fold(x, rows, groups.firsts.len(), Fold::By(op))?.gather(rows, ROWS);
    let powers = (wide - over_row(wide, BinaryOp::Max)?.stop_gradient()).exp();
    cx.output(picked(powers / over_row(powers, BinaryOp::Add)?, &places.order())?.cast(values.dtype()))
}
