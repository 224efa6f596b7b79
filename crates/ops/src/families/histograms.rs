//! Counting values into bins.

use bytemuck::{cast_slice_mut, from_bytes};
use ringstep_ir::{BinaryOp, Expr, Indexing, Routine, Type};
use ringstep_numerics::{Scalar, histogram::fill};
use ringstep_tensor::{DType, Result, ensure};

use super::common::natural;
use super::math::alongside;
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "HistogramFixedWidth(values: T, value_range: T, nbins: int32) -> (out: dtype) {T: type, dtype: type = int32}",
        histogram,
    );
    ops.op(
        "DenseBincount(input: Tidx, size: Tidx, weights: T) -> (output: T) {Tidx: type, T: type, \
         binary_output: bool = false}",
        count_values,
    );
}

/// How often, or with what total weight, each value below a limit occurs in a vector or in each row of a matrix.
fn count_values(cx: &mut Lowering) -> Result<()> {
    let ([values, _, weights], size) = (cx.inputs()?, natural(cx.int(1)?, "size")?);
    ensure!(values.rank() <= 2, "expected a vector or a matrix but got the shape {}", values.shape());
    cx.check(values.greater_equal(0.0), values, "cannot count the negative value {}")?;
    let (ones, batch) = (weights.literal(1.0).broadcast_to(values.shape())?, values.rank().saturating_sub(1));
    let weights = if weights.count() == 0 { ones } else { alongside(weights, values)? };
    let (amounts, op) = if cx.attr("binary_output")? { (ones, None) } else { (weights, Some(BinaryOp::Add)) };
    let bins = cx.builder().zeros(&Type::new(ones.dtype(), [&values.shape()[..batch], &[size]].concat()))?;
    cx.output(bins.scatter(values, amounts, Indexing { axis: batch, batch }, op)?)
}

/// Values beyond the range count in the first or the last bin.
fn histogram<'b>(cx: &mut Lowering<'_, 'b>) -> Result<()> {
    let ([values, range], bins, dtype) = (cx.inputs()?, cx.int(2)?, cx.attr("dtype")?);
    ensure!(bins > 0, "nbins cannot be {bins}");
    ensure!(range.shape()[..] == [2], "value_range must have the shape [2], not {}", range.shape());
    let (range, bins, count) = (range.cast(DType::F64), bins as usize, values.count());
    let (low, high) = (range.slice_axis(0, 0..1)?, range.slice_axis(0, 1..2)?);
    cx.check(low.less(high), high, "value_range must rise, but it ends at {}")?;
    let (values, scalar) = match values.reshape([count])? {
        flat if flat.dtype() == DType::F32 => (flat, Scalar::F32),
        flat => (flat.cast(DType::F64), Scalar::F64),
    };
    // Threads take blocks of values, each so long that adding up its bins is little beside filling them.
    let block = (16 * bins).clamp(1 << 14, 1 << 30);
    let count_blocks = |first: usize, [blocks, len]: [usize; 2]| -> Result<Expr<'b>> {
        let own = values.slice_axis(0, first..first + blocks * len)?.reshape([blocks, len])?;
        let compute =
            move |x: &[&[u8]], counts: &mut [u8]| fill(scalar, x[0], *from_bytes(x[1]), cast_slice_mut(counts));
        let routine = Routine::new("histogram", Type::new(DType::I32, [bins + 1]), compute).costing(4 * len / bins + 1);
        routine.over(1, &[own.stop_gradient()], &[range.stop_gradient()])?.cast(dtype).sum(&[0])?.reshape([bins + 1])
    };
    let counts = count_blocks(0, [count / block, block])? + count_blocks(count - count % block, [1, count % block])?;
    cx.check(counts.slice_axis(0, bins..bins + 1)?.equal(0.0), range.literal(f64::NAN), "cannot count the value {}")?;
    cx.output(counts.slice_axis(0, 0..bins)?)
}
