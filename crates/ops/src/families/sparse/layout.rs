//! Moving the entries of sparse tensors: ordering, joining, cutting, and filling empty rows.

use ringstep_ir::{BinaryOp, Expr, Type};
use ringstep_tensor::{DType, Result, Shape, Tensor, ensure};

use super::arithmetic::at_places;
use super::places::Places;
use super::{Sparse, vector};
use crate::Kernel::Indexed;
use crate::Lowering;
use crate::families::common::{alike, axis_in, expect_rank, natural};
use crate::families::gather::{ROWS, picked};
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    alike!(ops, "(reverse_index_map: int64, grad_values: T) -> (d_values: T, d_default_value: T) {T: type}", { SparseFillEmptyRowsGrad | RaggedFillEmptyRowsGrad => unfill, });
    ops.op(
        "SparseReshape(input_indices: int64, input_shape: int64, new_shape: int64) -> (output_indices: int64, \
         output_shape: int64)",
        reshape,
    );
    let mut op = |declaration, lower| ops.declare(declaration, Indexed(lower));
    op(
        "SparseReorder(input_indices: int64, input_values: T, input_shape: int64) -> (output_indices: int64, \
         output_values: T) {T: type}",
        |cx| {
            let (Sparse { coordinates, values, .. }, order) = (Sparse::input(cx, 0)?, Places::input(cx, 0)?.order());
            cx.output_all([picked(coordinates, &order)?, picked(values, &order)?])
        },
    );
    op(
        "SparseConcat(indices: N*int64, values: N*T, shapes: N*int64) -> (output_indices: int64, output_values: T, \
         output_shape: int64) {concat_dim: int, N: int, T: type}",
        concat,
    );
    op(
        "SparseSlice(indices: int64, values: T, shape: int64, start: int64, size: int64) -> (output_indices: int64, \
         output_values: T, output_shape: int64) {T: type}",
        |cx| {
            let (sparse, places) = (Sparse::input(cx, 0)?, Places::input(cx, 0)?);
            let (start, size) = (super::dense_shape(cx, 3)?, super::dense_shape(cx, 4)?);
            ensure!([start.rank(), size.rank()] == [places.rank; 2], "start and size need one number for each axis");
            let (places, entries, shape) = window(&places, &sparse.shape, &start, &size);
            places.output(cx, picked(sparse.values, &entries)?, &shape)
        },
    );
    op(
        "SparseSliceGrad(backprop_val_grad: T, input_indices: int64, input_start: int64, output_indices: int64) \
         -> (val_grad: T) {T: type}",
        |cx| {
            let (gradient, all, start, kept) =
                (cx.input(0)?, Places::input(cx, 1)?, cx.ints(2)?, Places::input(cx, 3)?);
            ensure!(start.len() == kept.rank, "start needs one number for each axis");
            let mut sources = Places::new(kept.rank);
            kept.iter()
                .for_each(|place| sources.push(place.iter().zip(&start).map(|(at, start)| at.wrapping_add(*start))));
            cx.output(at_places(cx, gradient, &sources, &all)?)
        },
    );
    op(
        "SparseSplit(split_dim: int64, indices: int64, values: T, shape: int64) -> (output_indices: num_split*int64, \
         output_values: num_split*T, output_shape: num_split*int64) {num_split: int, T: type}",
        split,
    );
    op(
        "SparseFillEmptyRows(indices: int64, values: T, dense_shape: int64, default_value: T) -> \
         (output_indices: int64, output_values: T, empty_row_indicator: bool, reverse_index_map: int64) {T: type}",
        |cx| {
            let (shape, places) = (Sparse::input(cx, 0)?.shape, Places::input(cx, 0)?);
            ensure!(shape.rank() > 0, "a scalar has no rows");
            fill_empty_rows(cx, places, shape[0], Ok)
        },
    );
    op(
        "RaggedFillEmptyRows(value_rowids: int64, values: T, nrows: int64, default_value: T) \
         -> (output_value_rowids: int64, output_values: T, empty_row_indicator: bool, reverse_index_map: int64) \
         {T: type}",
        |cx| {
            let ([ids, values], rows, mut places) = (cx.inputs()?, natural(cx.int(2)?, "nrows")?, Places::new(1));
            ensure!(
                ids.rank() == 1 && ids.shape() == values.shape(),
                "the row ids and values must be equally long vectors"
            );
            cx.ints(0)?.into_iter().for_each(|row| places.push([row]));
            fill_empty_rows(cx, places, rows, |column| column.reshape([column.count()]))
        },
    );
}

fn concat(cx: &mut Lowering) -> Result<()> {
    let count = cx.attr::<usize>("N")?;
    let parts = (0..count).map(|at| Sparse::at(cx, [at, count + at, 2 * count + at])).collect::<Result<Vec<_>>>()?;
    ensure!(count > 0, "there is nothing to join");
    let axis = axis_in(cx.attr("concat_dim")?, parts[0].shape.rank())?;
    let (mut shape, mut all) = (parts[0].shape.with(axis, 0), Places::new(parts[0].shape.rank()));
    for (index, part) in parts.iter().enumerate() {
        let fits = part.shape.rank() == shape.rank() && part.shape.with(axis, shape[axis]) == shape;
        ensure!(fits, "cannot join the shapes {} and {} along axis {axis}", parts[0].shape, part.shape);
        let shifted =
            |(other, &at): (usize, &i64)| if other == axis { at.wrapping_add(shape[axis] as i64) } else { at };
        Places::input(cx, index)?.iter().for_each(|place| all.push(place.iter().enumerate().map(shifted)));
        shape[axis] = natural((shape[axis] as i64).wrapping_add(part.shape[axis] as i64), "the joined size")?;
    }
    let (order, values) = (all.order(), Expr::concat(&Vec::from_iter(parts.iter().map(|part| part.values)), 0)?);
    all.picked(&order).output(cx, picked(values, &order)?, &shape)
}

/// The places within a window, which entries those are, and the shape of as much of the window as is inside.
fn window(places: &Places, shape: &Shape, start: &[usize], size: &[usize]) -> (Places, Vec<usize>, Shape) {
    let (mut inside, mut entries) = (Places::new(places.rank), Vec::new());
    for (entry, place) in places.iter().enumerate() {
        let shifted = place.iter().zip(start).map(|(&at, &start)| at.saturating_sub(start as i64));
        if shifted.clone().zip(size).all(|(at, &size)| (0..size as i64).contains(&at)) {
            inside.push(shifted);
            entries.push(entry);
        }
    }
    (inside, entries, (0..shape.rank()).map(|axis| shape[axis].saturating_sub(start[axis]).min(size[axis])).collect())
}

/// The first parts are longer by one if the axis does not divide evenly.
fn split(cx: &mut Lowering) -> Result<()> {
    let (Sparse { values, shape, .. }, places) = (Sparse::input(cx, 1)?, Places::input(cx, 1)?);
    let (axis, count) = (cx.axis_input(0, shape.rank())?, cx.attr::<usize>("num_split")?);
    ensure!((1..=shape[axis]).contains(&count), "an axis of size {} cannot be split into {count}", shape[axis]);
    places.check_within(&shape)?;
    let starts = Vec::from_iter((0..=count).map(|part| part * (shape[axis] / count) + part.min(shape[axis] % count)));
    let mut parts = Vec::from_iter((0..count).map(|_| (Places::new(places.rank), Vec::new())));
    for (entry, place) in places.iter().enumerate() {
        let part = starts.partition_point(|&start| start as i64 <= place[axis]) - 1;
        parts[part].0.push(
            place.iter().enumerate().map(|(other, &at)| if other == axis { at - starts[part] as i64 } else { at }),
        );
        parts[part].1.push(entry);
    }
    parts.iter().try_for_each(|(places, _)| cx.output_constant(places.tensor()?))?;
    parts.iter().try_for_each(|(_, entries)| cx.output(picked(values, entries)?))?;
    starts.windows(2).try_for_each(|bounds| cx.output(vector(cx, &shape.with(axis, bounds[1] - bounds[0]))?))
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
    if from == to {
        return cx.output_all([coordinates, vector(to)]);
    }
    let steps = (coordinates * strides(&from)).sum(&[1])? / strides(&to);
    let sizes = vector(to.iter().map(|&size| size.max(1)).collect());
    cx.output_all([steps % sizes, vector(to)])
}

fn fill_empty_rows(
    cx: &mut Lowering,
    mut places: Places,
    rows: usize,
    indices: fn(Tensor) -> Result<Tensor>,
) -> Result<()> {
    let ([_, values, _, default], given, rank) = (cx.inputs()?, places.count, places.rank);
    expect_rank(default, 0, "default_value")?;
    ringstep_text::check_size(rows.saturating_mul(rank), 0)?;
    let mut is_empty = Tensor::zeros(DType::Bool, [rows])?;
    let flags = is_empty.bytes_mut()?;
    flags.fill(1);
    for row in places.iter().map(|place| place[0]) {
        ensure!((0..rows as i64).contains(&row), "the row {row} is out of range: there are {rows}");
        flags[row as usize] = 0;
    }
    if !flags.contains(&1) && places.iter().is_sorted_by_key(|place| place[0]) {
        let (indices, unmoved) = (cx.input(0)?, cx.builder().iota(DType::I64, given)?);
        return cx.output_all([indices, values, cx.builder().constant(is_empty), unmoved]);
    }
    for row in (0..rows).filter(|&row| flags[row] == 1) {
        places.push((0..rank).map(|axis| if axis == 0 { row as i64 } else { 0 }));
    }
    let (mut order, mut moved_to) = (Vec::from_iter(0..places.count), vec![0; places.count]);
    order.sort_by_key(|&entry| places.get(entry)[0]);
    order.iter().enumerate().for_each(|(place, &entry)| moved_to[entry] = place);

    cx.output_constant(indices(places.picked(&order).tensor()?)?)?;
    cx.output(picked(Expr::concat(&[values, default.broadcast_to([places.count - given])?], 0)?, &order)?)?;
    cx.output_constant(is_empty)?;
    cx.output(vector(cx, &moved_to[..given])?)
}

/// The gradient of each given value, and the sum of those of the defaults.
fn unfill(cx: &mut Lowering) -> Result<()> {
    let [moved_to, gradient] = cx.inputs()?;
    expect_rank(moved_to, 1, "reverse_index_map")?;
    expect_rank(gradient, 1, "the gradient")?;
    let moved_to = cx.checked_indices(moved_to, gradient.count(), "index")?;
    let zeros = cx.builder().zeros(&Type::new(gradient.dtype(), moved_to.shape()))?;
    cx.output_all([
        gradient.gather(moved_to, ROWS)?,
        gradient.scatter(moved_to, zeros, ROWS, None)?.reduce_all(BinaryOp::Add)?,
    ])
}
