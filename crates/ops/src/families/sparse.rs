//! Sparse tensors: a matrix of coordinates, a vector of values, and a dense shape.

use std::collections::BTreeMap;

use ringstep_ir::{BinaryOp, Expr, Indexing};
use ringstep_tensor::{DType, Result, Shape, Tensor, ensure};

use super::common::{alike, axis_in, expect_rank, natural, sizes_tensor, widened};
use super::coordinates::as_rows;
use super::gather::{ROWS, picked};
use super::segments::{Fold, fold};
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "SparseToDense(sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, default_value: T) -> \
         (dense: T) {validate_indices: bool = true, T: type, Tindices: type}",
        to_dense,
    );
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
    ops.op(
        "SparseAdd(a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, b_shape: int64, \
         thresh: Treal) -> (sum_indices: int64, sum_values: T, sum_shape: int64) {T: type, Treal: type}",
        add,
    );
    alike!(ops, "(input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32) -> (output: T) \
         {keep_dims: bool = false, T: type}", {
        SparseReduceSum => |cx| reduce(cx, BinaryOp::Add),
        SparseReduceMax => |cx| reduce(cx, BinaryOp::Max),
    });
    ops.op(
        "SparseReorder(input_indices: int64, input_values: T, input_shape: int64) -> (output_indices: int64, \
         output_values: T) {T: type}",
        |cx| {
            let (Sparse { coordinates, values, .. }, places) = (Sparse::input(cx, 0)?, places(cx, 0)?);
            let mut order = Vec::from_iter(0..places.len());
            order.sort_by_key(|&entry| &places[entry]);
            cx.output_all([picked(coordinates, &order)?, picked(values, &order)?])
        },
    );
    ops.op(
        "SparseReshape(input_indices: int64, input_shape: int64, new_shape: int64) -> (output_indices: int64, \
         output_shape: int64)",
        reshape,
    );
    ops.op(
        "SparseFillEmptyRows(indices: int64, values: T, dense_shape: int64, default_value: T) -> \
         (output_indices: int64, output_values: T, empty_row_indicator: bool, reverse_index_map: int64) {T: type}",
        fill_empty_rows,
    );
}

struct Sparse<'b> {
    coordinates: Expr<'b>,
    values: Expr<'b>,
    /// It may have more elements than any dense tensor can.
    shape: Shape,
}

impl<'b> Sparse<'b> {
    /// The three inputs from `first` on.
    fn input(cx: &mut Lowering<'_, 'b>, first: usize) -> Result<Self> {
        let (coordinates, values, shape) = (cx.input(first)?, cx.input(first + 1)?, dense_shape(cx, first + 2)?);
        expect_rank(values, 1, "the values")?;
        let (found, count) = (coordinates.shape(), values.count());
        ensure!(found[..] == [count, shape.rank()], "indices of shape {found} do not fit {count} values in {shape}");
        Ok(Self { coordinates, values, shape })
    }

    fn coordinate(&self, cx: &Lowering<'_, 'b>, axis: usize) -> Result<Expr<'b>> {
        let column = self.coordinates.slice_axis(1, axis..axis + 1)?.squeeze(&[1])?;
        cx.checked_indices(column, self.shape[axis], "coordinate")
    }
}

fn dense_shape(cx: &mut Lowering, index: usize) -> Result<Shape> {
    cx.ints(index)?.into_iter().map(|size| natural(size, "a size")).collect()
}

/// The coordinates of each entry of the sparse tensor whose first input this is.
fn places(cx: &mut Lowering, first: usize) -> Result<Vec<Vec<i64>>> {
    let (shape, all) = (cx.input(first)?.shape(), cx.ints(first)?);
    Ok((0..shape[0]).map(|entry| all[entry * shape[1]..][..shape[1]].to_vec()).collect())
}

fn to_dense(cx: &mut Lowering) -> Result<()> {
    let ([coordinates, _, values, default], shape) = (cx.inputs()?, cx.shape_input(1)?);
    let (found, count) = (coordinates.shape(), coordinates.size(0).unwrap_or(1));
    let depth = found.get(1).copied().unwrap_or(1);
    ensure!(found.rank() <= 2 && depth == shape.rank(), "indices of shape {found} do not fit the shape {shape}");
    ensure!(
        values.rank() == 0 || values.shape()[..] == [count],
        "{} values do not fit {count} indices",
        values.count()
    );
    expect_rank(default, 0, "default_value")?;
    let [table, rows] = as_rows(cx, default.broadcast_to(&shape)?, coordinates.reshape([count, depth])?)?;
    if cx.attr("validate_indices")? && count > 1 {
        let is_in_order = rows.slice_axis(0, 0..count - 1)?.less(rows.slice_axis(0, 1..count)?);
        let entry = cx.builder().iota(DType::I64, count - 1)? + 1.0;
        cx.check(is_in_order, entry, "entry {} is repeated or out of order")?;
    }
    cx.output(table.scatter(rows, values.broadcast_to([count])?, ROWS, None)?.reshape(shape)?)
}

fn multiply(cx: &mut Lowering) -> Result<()> {
    let (sparse, dense) = (Sparse::input(cx, 0)?, cx.input(3)?);
    let (row, inner) = if cx.attr("adjoint_a")? { (1, 0) } else { (0, 1) };
    let is_adjoint = row == 1 || cx.attr("adjoint_b")?;
    ensure!(!(is_adjoint && dense.dtype().is_complex()), "the adjoint of a complex matrix is not supported");
    expect_rank(dense, 2, "b")?;
    let dense = if cx.attr("adjoint_b")? { dense.matrix_transpose()? } else { dense };
    let fits = sparse.shape.rank() == 2 && sparse.shape[inner] == dense.size(0)?;
    ensure!(fits, "cannot multiply {} by {}", sparse.shape, dense.shape());
    let terms = widened(dense).gather(sparse.coordinate(cx, inner)?, ROWS)? * widened(sparse.values).expand_dims(1)?;
    cx.output(fold(terms, sparse.coordinate(cx, row)?, sparse.shape[row], Fold::By(BinaryOp::Add))?.cast(dense.dtype()))
}

/// A sum of two entries is dropped if it is smaller than the threshold.
fn add(cx: &mut Lowering) -> Result<()> {
    let (first, second, threshold) = (Sparse::input(cx, 0)?, Sparse::input(cx, 3)?, cx.input(6)?);
    ensure!(first.shape == second.shape, "the shapes {} and {} must be the same", first.shape, second.shape);
    expect_rank(threshold, 0, "thresh")?;
    let entries = [places(cx, 0)?, places(cx, 3)?].concat();
    let mut by_place = BTreeMap::<_, Vec<usize>>::new();
    entries.iter().enumerate().for_each(|(entry, place)| by_place.entry(place).or_default().push(entry));
    let (groups, mut sum_of) = (Vec::from_iter(by_place.into_values()), vec![0; entries.len()]);
    groups.iter().enumerate().for_each(|(sum, group)| group.iter().for_each(|&entry| sum_of[entry] = sum));

    let sum_of = cx.builder().constant(sizes_tensor(&sum_of, DType::I64)?);
    let sums = fold(Expr::concat(&[first.values, second.values], 0)?, sum_of, groups.len(), Fold::By(BinaryOp::Add))?;
    ensure!(!sums.dtype().is_complex(), "complex values are not supported");
    let is_small = cx.tracer.value_of(sums.abs().less(threshold.cast(sums.dtype())))?.to_vec::<i32>()?;
    let kept = Vec::from_iter((0..groups.len()).filter(|&sum| groups[sum].len() == 1 || is_small[sum] == 0));
    let coordinates = Expr::concat(&[first.coordinates, second.coordinates], 0)?;
    cx.output(picked(coordinates, &Vec::from_iter(kept.iter().map(|&sum| groups[sum][0])))?)?;
    cx.output(picked(sums, &kept)?)?;
    cx.forward(2)
}

fn reduce(cx: &mut Lowering, op: BinaryOp) -> Result<()> {
    let (sparse, keeps) = (Sparse::input(cx, 0)?, cx.attr::<bool>("keep_dims")?);
    let rank = sparse.shape.rank();
    let axes = cx.ints(3)?.into_iter().map(|axis| axis_in(axis, rank)).collect::<Result<Vec<_>>>()?;
    let size = |axis| if axes.contains(&axis) { keeps.then_some(1) } else { Some(sparse.shape[axis]) };
    let shape: Shape = (0..rank).filter_map(size).collect();
    shape.check()?;
    let mut ids = cx.builder().constant(0i64).broadcast_to(sparse.values.shape())?;
    for axis in (0..rank).filter(|axis| !axes.contains(axis)) {
        ids = ids * sparse.shape[axis] as f64 + sparse.coordinate(cx, axis)?;
    }
    cx.output(fold(sparse.values, ids, shape.count(), Fold::By(op))?.reshape(shape)?)
}

fn reshape(cx: &mut Lowering) -> Result<()> {
    let (coordinates, from, mut to) = (cx.input(0)?, cx.ints(1)?, cx.ints(2)?);
    expect_rank(coordinates, 2, "the indices")?;
    let product =
        |sizes: &[i64]| sizes.iter().try_fold(1i64, |count, &size| count.checked_mul(size).filter(|_| size >= 0));
    if let Some(free) = to.iter().position(|&size| size == -1) {
        to[free] = 1;
        to[free] = product(&from).zip(product(&to)).and_then(|(all, rest)| all.checked_div(rest)).unwrap_or(-1);
    }
    let fits = product(&from).is_some_and(|count| product(&to) == Some(count)) && coordinates.size(1)? == from.len();
    ensure!(fits, "cannot reshape indices of shape {} in {from:?} to {:?}", coordinates.shape(), cx.ints(2)?);
    let vector = |sizes: Vec<i64>| cx.builder().constant(Tensor::vector(&sizes));
    let strides =
        |sizes: &[i64]| vector((1..=sizes.len()).map(|axis| product(&sizes[axis..]).unwrap_or(0).max(1)).collect());
    let steps = (coordinates * strides(&from)).sum(&[1])? / strides(&to);
    let sizes = vector(to.iter().map(|&size| size.max(1)).collect());
    cx.output_all([steps.binary(BinaryOp::Rem, sizes), vector(to)])
}

fn fill_empty_rows(cx: &mut Lowering) -> Result<()> {
    let (Sparse { coordinates, values, shape }, default) = (Sparse::input(cx, 0)?, cx.input(3)?);
    expect_rank(default, 0, "default_value")?;
    ensure!(shape.rank() > 0, "a scalar has no rows");
    let mut rows = Vec::from_iter(places(cx, 0)?.iter().map(|place| place[0]));
    let (given, mut is_empty) = (rows.len(), Tensor::zeros(DType::Bool, [shape[0]])?);
    let flags = is_empty.bytes_mut()?;
    flags.fill(1);
    for &row in &rows {
        ensure!((0..flags.len() as i64).contains(&row), "the row {row} is out of range: there are {}", flags.len());
        flags[row as usize] = 0;
    }
    rows.extend((0..flags.len()).filter(|&row| flags[row] == 1).map(|row| row as i64));
    let mut order = Vec::from_iter(0..rows.len());
    order.sort_by_key(|&entry| rows[entry]);
    let mut moved_to = vec![0; rows.len()];
    order.iter().enumerate().for_each(|(place, &entry)| moved_to[entry] = place);

    let (builder, added) = (cx.builder(), rows.len() - given);
    let added_rows = builder.constant(Tensor::vector(&rows[given..]));
    let origins = builder.constant(0i64).broadcast_to([added, shape.rank()])?;
    let added_coordinates =
        origins.scatter(builder.constant(0i64), added_rows, Indexing { axis: 1, batch: 0 }, None)?;
    cx.output(picked(Expr::concat(&[coordinates, added_coordinates], 0)?, &order)?)?;
    cx.output(picked(Expr::concat(&[values, default.broadcast_to([added])?], 0)?, &order)?)?;
    cx.output_constant(is_empty)?;
    cx.output_constant(sizes_tensor(&moved_to[..given], DType::I64)?)
}
