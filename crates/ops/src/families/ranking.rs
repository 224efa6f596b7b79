//! The largest elements along an axis.

use ringstep_ir::{BinaryOp, Expr, Indexing, Prim};
use ringstep_tensor::{DType, Result, bail, ensure};

use super::common::{as_indices, axis_in, expect_rank, is_below, natural};
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op("TopK(input: T) -> (values: T, indices: int32) {k: int, sorted: bool = true, T: type}", |cx| {
        let x = cx.input(0)?;
        cx.output_all(top(x, cx.attr("k")?, DType::I32)?)
    });
    ops.op(
        "TopKV2(input: T, k: Tk) -> (values: T, indices: index_type) {sorted: bool = true, T: type, \
         Tk: type = int32, index_type: type = int32}",
        |cx| {
            let (x, k) = (cx.input(0)?, natural(cx.int(1)?, "k")?);
            cx.output_all(top(x, k, cx.attr("index_type")?)?)
        },
    );
    ops.op("InTopK(predictions: float32, targets: T) -> (precision: bool) {k: int, T: type = int32}", |cx| {
        let [scores, targets] = cx.inputs()?;
        cx.output(is_in_top(scores, targets, cx.builder().constant(cx.attr::<i64>("k")?))?)
    });
    ops.op("InTopKV2(predictions: float32, targets: T, k: T) -> (precision: bool) {T: type = int32}", |cx| {
        let [scores, targets, k] = cx.inputs()?;
        cx.output(is_in_top(scores, targets, k)?)
    });
    ops.op(
        "ApproxTopK(input: T) -> (values: T, indices: int32) {k: int, reduction_dimension: int = -1, \
         recall_target: float = 0.95, is_max_k: bool = true, reduction_input_size_override: int = -1, \
         aggregate_to_topk: bool = true, T: type}",
        exactly,
    );
    ops.op("NthElement(input: T, n: int32) -> (values: T) {reverse: bool = false, T: type}", |cx| {
        let (x, n) = (cx.input(0)?, natural(cx.int(1)?, "n")?);
        let axis = x.last_axis()?;
        ensure!(n < x.size(axis)?, "the shape {} has no element {n} along its last axis", x.shape());
        let from_top = if cx.attr("reverse")? { n } else { x.size(axis)? - 1 - n };
        let largest = top(x, from_top + 1, DType::I64)?[0];
        cx.output(largest.slice_axis(axis, from_top..from_top + 1)?.squeeze(&[axis])?)
    });
}

/// The `k` largest along the last axis, and their positions in this dtype.
fn top(x: Expr<'_>, k: usize, dtype: DType) -> Result<[Expr<'_>; 2]> {
    let (axis, indices) = (x.last_axis()?, x.apply(Prim::ArgSort(BinaryOp::Max, k), &[])?);
    Ok([x.gather(indices, Indexing { axis, batch: axis })?, indices.cast(dtype)])
}

fn is_in_top<'b>(scores: Expr<'b>, targets: Expr<'b>, k: Expr<'b>) -> Result<Expr<'b>> {
    expect_rank(scores, 2, "the predictions")?;
    expect_rank(targets, 1, "the targets")?;
    expect_rank(k, 0, "k")?;
    let targets = as_indices(targets)?.expand_dims(1)?;
    let own = scores.gather(targets, Indexing { axis: 1, batch: 1 })?;
    // One float sum counts the better scores, and is NaN if any is not finite.
    let dtype = if scores.size(1)? <= 1 << f32::MANTISSA_DIGITS { DType::F32 } else { DType::F64 };
    let better = scores.greater(own).cast(dtype).when(scores.is_finite(), f64::NAN).sum(&[1])?;
    (is_below(targets, scores.size(1)?) & better.cast(DType::F64).less(k.cast(DType::F64))).squeeze(&[1])
}

/// The exact answer meets every target for recall.
fn exactly(cx: &mut Lowering) -> Result<()> {
    if !cx.attr::<bool>("aggregate_to_topk")? {
        bail!(Unimplemented, "aggregate_to_topk = false is not supported: its results are a TPU's partial ones");
    }
    let (x, largest) = (cx.input(0)?, cx.attr::<bool>("is_max_k")?);
    let (axis, last) = (axis_in(cx.attr("reduction_dimension")?, x.rank())?, x.last_axis()?);
    let found = top(if largest { x } else { -x }.move_axis(axis, last)?, cx.attr("k")?, DType::I32)?;
    let values = if largest { found[0] } else { -found[0] };
    cx.output_all([values.move_axis(last, axis)?, found[1].move_axis(last, axis)?])
}
