//! Ops that read or write the rows that indices pick along one axis.

use ringstep_ir::{BinaryOp, Expr, Indexing, Type};
use ringstep_tensor::{DType, Result, Shape, Tensor, ensure};

use super::common::{alike, along, as_indices, axis_in, expect_rank, is_below, natural, sizes_tensor};
use super::math::divisor;
use crate::Lowering;
use crate::registry::Registry;

pub(crate) const ROWS: Indexing = Indexing { axis: 0, batch: 0 };

pub(super) fn declare(ops: &mut Registry) {
    use BinaryOp::{Add, Div, Max, Min, Mul, Sub};
    ops.op(
        "Gather(params: Tparams, indices: Tindices) -> (output: Tparams) {validate_indices: bool = true, \
         Tparams: type, Tindices: type}",
        |cx| {
            let table = cx.input(0)?;
            gather(cx, table, Some(0))
        },
    );
    ops.op(
        "GatherV2(params: Tparams, indices: Tindices, axis: Taxis) -> (output: Tparams) {batch_dims: int = 0, \
         Tparams: type, Tindices: type, Taxis: type}",
        |cx| {
            let (table, axis) = (cx.input(0)?, cx.int(2)?);
            gather(cx, table, Some(axis))
        },
    );
    ops.op(
        "ResourceGather(resource: resource, indices: Tindices) -> (output: dtype) {batch_dims: int = 0, \
         validate_indices: bool = true, dtype: type, Tindices: type}",
        |cx| {
            let table = cx.read(0, cx.attr("dtype")?)?;
            gather(cx, table, None)
        },
    );
    alike!(ops, "(data: T, segment_ids: Tindices, num_segments: Tnumsegments) -> (output: T) {T: type, Tindices: type, \
         Tnumsegments: type = int32}", {
        UnsortedSegmentSum => |cx| unsorted_segments(cx, Add),
        UnsortedSegmentProd => |cx| unsorted_segments(cx, Mul),
        UnsortedSegmentMax => |cx| unsorted_segments(cx, Max),
        UnsortedSegmentMin => |cx| unsorted_segments(cx, Min),
    });
    alike!(ops, "(resource: resource, indices: Tindices, updates: dtype) {dtype: type, Tindices: type}", {
        ResourceScatterUpdate => |cx| update_rows(cx, None),
        ResourceScatterAdd => |cx| update_rows(cx, Some(Add)),
        ResourceScatterSub => |cx| update_rows(cx, Some(Sub)),
        ResourceScatterMul => |cx| update_rows(cx, Some(Mul)),
        ResourceScatterDiv => |cx| update_rows(cx, Some(Div)),
        ResourceScatterMax => |cx| update_rows(cx, Some(Max)),
        ResourceScatterMin => |cx| update_rows(cx, Some(Min)),
    });
    ops.op(
        "ScatterUpdate(ref: ref T, indices: Tindices, updates: T) -> (output_ref: ref T) {T: type, Tindices: type, \
         use_locking: bool = true}",
        |cx| update_rows(cx, None),
    );
    alike!(ops, "(ref: ref T, indices: Tindices, updates: T) -> (output_ref: ref T) {T: type, Tindices: type, \
         use_locking: bool = false}", {
        ScatterAdd => |cx| update_rows(cx, Some(Add)),
        ScatterSub => |cx| update_rows(cx, Some(Sub)),
        ScatterMul => |cx| update_rows(cx, Some(Mul)),
        ScatterDiv => |cx| update_rows(cx, Some(Div)),
        ScatterMax => |cx| update_rows(cx, Some(Max)),
        ScatterMin => |cx| update_rows(cx, Some(Min)),
    });
    alike!(ops, "(x: T, i: int32, v: T) -> (y: T) {T: type}", {
        InplaceUpdate => |cx| update_wrapped(cx, None),
        InplaceAdd => |cx| update_wrapped(cx, Some(Add)),
        InplaceSub => |cx| update_wrapped(cx, Some(Sub)),
    });
    ops.op(
        "OneHot(indices: TI, depth: int32, on_value: T, off_value: T) -> (output: T) {axis: int = -1, T: type, \
         TI: type = int64}",
        one_hot,
    );
    ops.op(
        "ReverseSequence(input: T, seq_lengths: Tlen) -> (output: T) {seq_dim: int, batch_dim: int = 0, T: type, \
         Tlen: type = int64}",
        reverse_sequence,
    );
    alike!(ops, "(indices: N*int32, data: N*T) -> (merged: T) \
        {N: int, T: type}", { DynamicStitch | ParallelDynamicStitch => stitch, });
}

/// Picks along `axis`, or along the first axis after the batch axes.
fn gather<'b>(cx: &mut Lowering<'_, 'b>, table: Expr<'b>, axis: Option<i64>) -> Result<()> {
    let (indices, batch) = (cx.input(1)?, cx.attr_or("batch_dims", 0i64)?);
    let batch = natural(if batch < 0 { batch + indices.rank() as i64 } else { batch }, "batch_dims")?;
    let axis = axis_in(axis.unwrap_or(batch as i64), table.rank())?;
    let indices = cx.checked_indices(indices, table.size(axis)?, "index")?;
    cx.output(table.gather(indices, Indexing { axis, batch })?)
}

/// The rows at these positions.
pub(super) fn picked<'b>(rows: Expr<'b>, positions: &[usize]) -> Result<Expr<'b>> {
    rows.gather(rows.builder().constant(sizes_tensor(positions, DType::I64)?), ROWS)
}

pub(super) fn empty_fold(like: Expr<'_>, op: BinaryOp) -> Result<Expr<'_>> {
    like.builder().zeros(&Type::new(like.dtype(), [0]))?.reduce_all(op)
}

/// The value of a segment that has no elements: that of an empty fold, but finite.
pub(super) fn empty_segment(like: Expr<'_>, op: BinaryOp) -> Result<Expr<'_>> {
    let identity = empty_fold(like, op)?;
    let largest = match like.dtype() {
        DType::F16 => 65504.0,
        DType::BF16 => f32::from_bits(0x7f7f_0000).into(),
        DType::F32 => f32::MAX.into(),
        DType::F64 => f64::MAX,
        _ => return Ok(identity),
    };
    Ok(identity.max(-largest).min(largest))
}

fn unsorted_segments(cx: &mut Lowering, op: BinaryOp) -> Result<()> {
    let (data, ids, count) = (cx.input(0)?, as_indices(cx.input(1)?)?, natural(cx.int(2)?, "num_segments")?);
    let shape = data.shape();
    ensure!(shape.starts_with(&ids.shape()), "segment ids of shape {} do not fit data of shape {shape}", ids.shape());
    // A negative id drops its row.
    let message = format_args!("the segment id {{}} is out of range: it must be below {count}");
    cx.check(ids.less(0.0) | is_below(ids, count), ids, message)?;
    let empty = empty_segment(data, op)?.broadcast_to([&[count], &shape[ids.rank()..]].concat())?;
    cx.output(empty.scatter(ids, data, ROWS, Some(op))?)
}

fn stitch(cx: &mut Lowering) -> Result<()> {
    let (count, mut positions, mut rows) = (cx.attr::<usize>("N")?, Vec::new(), Vec::new());
    for index in 0..count {
        let (leading, data) = (cx.input(index)?.shape(), cx.input(count + index)?);
        let shape = data.shape();
        ensure!(shape.starts_with(&leading), "indices of shape {leading} do not fit data of shape {shape}");
        positions.extend(cx.ints(index)?);
        rows.push(data.reshape([&[leading.count()], &shape[leading.rank()..]].concat())?);
    }
    let rows = Expr::concat(&rows, 0)?;
    let len = positions.iter().try_fold(0, |len, &at| natural(at, "an index").map(|at| len.max(at + 1)))?;
    let shape: Shape = rows.shape().with(0, len);
    let (base, positions) = (cx.builder().zeros(&Type::new(rows.dtype(), shape))?, Tensor::vector(&positions));
    cx.output(base.scatter(cx.builder().constant(positions), rows, ROWS, None)?)
}

/// The table with `rows` combined into, or with `None` replacing, the rows at these indices.
pub(super) fn combined<'b>(
    cx: &Lowering<'_, 'b>,
    [table, indices, rows]: [Expr<'b>; 3],
    op: Option<BinaryOp>,
) -> Result<Expr<'b>> {
    match op {
        Some(BinaryOp::Sub) => table.scatter(indices, -rows, ROWS, Some(BinaryOp::Add)),
        Some(BinaryOp::Add) if table.dtype() == DType::Bool => table.scatter(indices, rows, ROWS, Some(BinaryOp::Or)),
        Some(BinaryOp::Div) => {
            let ones = table.literal(1.0).broadcast_to(table.shape())?;
            Ok(table / ones.scatter(indices, divisor(cx, rows)?, ROWS, Some(BinaryOp::Mul))?)
        }
        _ => table.scatter(indices, rows, ROWS, op),
    }
}

fn update_rows(cx: &mut Lowering, op: Option<BinaryOp>) -> Result<()> {
    let (indices, updates) = (cx.input(1)?, cx.input(2)?);
    let table = cx.read(0, updates.dtype())?;
    let indices = cx.checked_indices(indices, table.size(0)?, "index")?;
    let rows =
        if updates.rank() == 0 { updates.broadcast_to(ROWS.rows(&table.ty(), &indices.ty())?)? } else { updates };
    cx.store(combined(cx, [table, indices, rows], op)?)
}

/// Indices beyond either end wrap around.
fn update_wrapped(cx: &mut Lowering, op: Option<BinaryOp>) -> Result<()> {
    let [table, indices, rows] = cx.inputs()?;
    expect_rank(indices, 1, "the indices")?;
    let count = table.size(0)? as f64;
    cx.output(combined(cx, [table, indices.cast(DType::I64).binary(BinaryOp::FloorRem, count), rows], op)?)
}

fn one_hot(cx: &mut Lowering) -> Result<()> {
    let ([indices, _, on, off], depth) = (cx.inputs()?, natural(cx.int(1)?, "depth")?);
    expect_rank(on, 0, "on_value")?;
    expect_rank(off, 0, "off_value")?;
    ensure!(i32::try_from(depth).is_ok(), "depth cannot be {depth}");
    let axis = axis_in(cx.attr("axis")?, indices.rank() + 1)?;
    // Narrowed before they meet the classes, as only 32-bit comparisons are fast. Beyond the depth nothing matches.
    let indices = as_indices(indices)?.max(-1.0).min(depth as f64).cast(DType::I32).expand_dims(axis)?;
    let classes = along(cx.builder().iota(DType::I32, depth)?, axis, indices.rank())?;
    cx.output(on.when(indices.equal(classes), off))
}

fn reverse_sequence(cx: &mut Lowering) -> Result<()> {
    let [x, lengths] = cx.inputs()?;
    let (batch, time): (usize, usize) = (cx.attr("batch_dim")?, cx.attr("seq_dim")?);
    let (count, steps) = (x.size(batch)?, x.size(time)?);
    ensure!(batch != time, "batch_dim and seq_dim must differ");
    ensure!(lengths.shape()[..] == [count], "lengths of shape {} do not fit {count} sequences", lengths.shape());
    let lengths = cx.checked_indices(lengths, steps + 1, "length")?.expand_dims(1)?;
    let step = cx.builder().iota(lengths.dtype(), steps)?;
    let source = (lengths - 1.0 - step).when(step.less(lengths), step);
    let at = Indexing { axis: if time < batch { time + 1 } else { time }, batch: 1 };
    cx.output(x.move_axis(batch, 0)?.gather(source, at)?.move_axis(0, batch)?)
}
