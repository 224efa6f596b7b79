//! Folding runs of rows that share a sorted id, and dealing rows out by id.

use ringstep_ir::{BinaryOp, Expr};
use ringstep_tensor::{Result, Tensor, ensure};

use super::common::{alike, along, expect_rank, expect_same_shape, natural, pull_back, widened};
use super::gather::{ROWS, empty_fold, picked};
use crate::registry::Registry;
use crate::{Kernel, Lowering};

pub(super) fn declare(ops: &mut Registry) {
    use BinaryOp::{Add, Max, Min, Mul};
    use Fold::{By, Mean, SqrtN};
    alike!(ops, "(data: T, segment_ids: Tindices) -> (output: T) {T: type, Tindices: type}", {
        SegmentSum => |cx| of_all_rows(cx, By(Add)),
        SegmentProd => |cx| of_all_rows(cx, By(Mul)),
        SegmentMax => |cx| of_all_rows(cx, By(Max)),
        SegmentMin => |cx| of_all_rows(cx, By(Min)),
        SegmentMean => |cx| of_all_rows(cx, Mean),
    });
    alike!(ops, "(data: T, indices: Tidx, segment_ids: Tsegmentids) -> (output: T) {T: type, Tidx: type = int32, \
         Tsegmentids: type = int32, sparse_gradient: bool = false}", {
        SparseSegmentSum => |cx| of_picked_rows(cx, By(Add)),
        SparseSegmentMean => |cx| of_picked_rows(cx, Mean),
        SparseSegmentSqrtN => |cx| of_picked_rows(cx, SqrtN),
    });
    alike!(ops, "(data: T, indices: Tidx, segment_ids: Tsegmentids, num_segments: Tnumsegments) -> (output: T) \
         {T: type, Tidx: type = int32, Tnumsegments: type = int32, Tsegmentids: type = int32, \
         sparse_gradient: bool = false}", {
        SparseSegmentSumWithNumSegments => |cx| of_picked_rows(cx, By(Add)),
        SparseSegmentMeanWithNumSegments => |cx| of_picked_rows(cx, Mean),
        SparseSegmentSqrtNWithNumSegments => |cx| of_picked_rows(cx, SqrtN),
    });
    alike!(ops, "(grad: T, indices: Tidx, segment_ids: Tsegmentids, output_dim0: int32) -> (output: T) {T: type, \
         Tidx: type = int32, Tsegmentids: type = int32}", {
        SparseSegmentSumGrad => |cx| dense_gradient(cx, By(Add)),
        SparseSegmentMeanGrad => |cx| dense_gradient(cx, Mean),
        SparseSegmentSqrtNGrad => |cx| dense_gradient(cx, SqrtN),
    });
    let mut op = |declaration, lower| ops.declare(declaration, Kernel::Indexed(lower));
    op(
        "SparseSegmentSumGradV2(grad: T, indices: Tidx, segment_ids: Tsegmentids, dense_output_dim0: int32) \
         -> (output: T, sorted_unique_indices: Tidx) {T: type, Tidx: type = int32, Tsegmentids: type = int32}",
        |cx| sparse_gradient(cx, By(Add)),
    );
    op(
        "SparseSegmentMeanGradV2(grad: T, indices: Tidx, segment_ids: Tsegmentids, dense_output_dim0: int32) \
         -> (output: T, sorted_unique_indices: Tidx) {T: type, Tidx: type = int32, Tsegmentids: type = int32}",
        |cx| sparse_gradient(cx, Mean),
    );
    op(
        "SparseSegmentSqrtNGradV2(grad: T, indices: Tidx, segment_ids: Tsegmentids, dense_output_dim0: int32) \
         -> (output: T, sorted_unique_indices: Tidx) {T: type, Tidx: type = int32, Tsegmentids: type = int32}",
        |cx| sparse_gradient(cx, SqrtN),
    );
    op(
        "DynamicPartition(data: T, partitions: int32) -> (outputs: num_partitions*T) {num_partitions: int, T: type}",
        deal,
    );
}

#[derive(Clone, Copy)]
pub(crate) enum Fold {
    By(BinaryOp),
    Mean,
    /// The sum over the square root of the count.
    SqrtN,
}

/// Folds each row into the one of `count` segments that its id names. An empty one is 1 for a product, and else 0.
pub(super) fn fold<'b>(rows: Expr<'b>, ids: Expr<'b>, count: usize, how: Fold) -> Result<Expr<'b>> {
    let (wide, shape) = (widened(rows), rows.shape().with(0, count));
    let op = if let Fold::By(op) = how { op } else { BinaryOp::Add };
    let totals = empty_fold(wide, op)?.broadcast_to(&shape)?.scatter(ids, wide, ROWS, Some(op))?;
    let ones = ids.literal(1.0).broadcast_to(ids.shape())?;
    let sizes = ids.literal(0.0).broadcast_to([count])?.scatter(ids, ones, ROWS, Some(BinaryOp::Add))?;
    let sizes = along(sizes, 0, shape.rank())?;
    let folded = match how {
        Fold::By(BinaryOp::Max | BinaryOp::Min) => totals.when(sizes.greater(0.0), 0.0),
        Fold::By(_) => totals,
        Fold::Mean => totals / sizes.max(1.0).cast(wide.dtype()),
        Fold::SqrtN => totals / sizes.max(1.0).cast(wide.dtype()).sqrt(),
    };
    Ok(folded.cast(rows.dtype()))
}

/// Takes the ids from input `at`, and their number from the next input if there is one.
fn of_sorted<'b>(cx: &mut Lowering<'_, 'b>, rows: Expr<'b>, at: usize, how: Fold) -> Result<()> {
    let (ids, length) = (cx.input(at)?, rows.size(0)?);
    ensure!(ids.shape()[..] == [length], "segment ids of shape {} do not fit {length} rows", ids.shape());
    let count = match length {
        _ if cx.input_count() > at + 1 => natural(cx.int(at + 1)?, "num_segments")?,
        0 => 0,
        _ => natural(cx.tracer.value_of(ids.reduce_all(BinaryOp::Max)?)?.item()?, "a segment id")? + 1,
    };
    let ids = cx.checked_indices(ids, count, "segment id")?;
    let (earlier, later) = (ids.slice_axis(0, 0..length.saturating_sub(1))?, ids.slice_axis(0, length.min(1)..length)?);
    cx.check(earlier.less_equal(later), later, "the segment ids must be sorted, but {} follows a larger one")?;
    cx.output(fold(rows, ids, count, how)?)
}

fn of_all_rows(cx: &mut Lowering, how: Fold) -> Result<()> {
    let rows = cx.input(0)?;
    of_sorted(cx, rows, 1, how)
}

fn picked_rows<'b>(cx: &mut Lowering<'_, 'b>) -> Result<Expr<'b>> {
    let [data, indices] = cx.inputs()?;
    expect_rank(indices, 1, "the indices")?;
    data.gather(cx.checked_indices(indices, data.size(0)?, "index")?, ROWS)
}

fn of_picked_rows(cx: &mut Lowering, how: Fold) -> Result<()> {
    let rows = picked_rows(cx)?;
    of_sorted(cx, rows, 2, how)
}

/// As the ops with `num_segments`, for ids that were checked already, and in which -1 drops a row.
pub(crate) fn of_padded_rows(cx: &mut Lowering, how: Fold) -> Result<()> {
    let (rows, ids, count) = (picked_rows(cx)?, cx.input(2)?, natural(cx.int(3)?, "num_segments")?);
    cx.output(fold(rows, ids, count, how)?)
}

/// The gradient of each picked row, and which of how many rows it is.
fn gradient_rows<'b>(cx: &mut Lowering<'_, 'b>, how: Fold) -> Result<([Expr<'b>; 2], usize)> {
    let ([gradient, indices, ids], count) = (cx.inputs()?, natural(cx.int(3)?, "the number of rows")?);
    expect_rank(indices, 1, "the indices")?;
    expect_same_shape(indices, ids)?;
    let (segments, indices) = (gradient.size(0)?, cx.checked_indices(indices, count, "index")?);
    let ids = cx.checked_indices(ids, segments, "segment id")?;
    let rows = pull_back(gradient, gradient.shape().with(0, ids.count()), |rows| fold(rows, ids, segments, how))?;
    Ok(([rows, indices], count))
}

fn dense_gradient(cx: &mut Lowering, how: Fold) -> Result<()> {
    let ([rows, indices], count) = gradient_rows(cx, how)?;
    cx.output(fold(rows, indices, count, Fold::By(BinaryOp::Add))?)
}

/// Only the rows that were picked, and which those are.
fn sparse_gradient(cx: &mut Lowering, how: Fold) -> Result<()> {
    let (([rows, _], _), indices) = (gradient_rows(cx, how)?, cx.ints(1)?);
    let mut distinct = indices.clone();
    distinct.sort_unstable();
    distinct.dedup();
    let places = Vec::from_iter(indices.iter().map(|index| distinct.partition_point(|other| other < index) as i64));
    cx.output(fold(rows, cx.builder().constant(Tensor::vector(&places)), distinct.len(), Fold::By(BinaryOp::Add))?)?;
    cx.output_constant(Tensor::vector(&distinct).cast(cx.attr("Tidx")?)?)
}

fn deal(cx: &mut Lowering) -> Result<()> {
    let ([data, ids], count) = (cx.inputs()?, cx.attr::<usize>("num_partitions")?);
    let shape = data.shape();
    ensure!(shape.starts_with(&ids.shape()), "partitions of shape {} do not fit data of shape {shape}", ids.shape());
    let mut parts = vec![Vec::new(); count];
    for (row, id) in cx.ints(1)?.into_iter().enumerate() {
        ensure!((0..count as i64).contains(&id), "the partition {id} is out of range: it must be in [0, {count})");
        parts[id as usize].push(row);
    }
    let rows = data.reshape([&[ids.count()], &shape[ids.rank()..]].concat())?;
    parts.iter().try_for_each(|part| cx.output(picked(rows, part)?))
}
