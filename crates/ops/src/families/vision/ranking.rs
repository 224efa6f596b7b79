//! The older and the specialised forms of `TopKV2` and `InTopKV2`.

use ringstep_ir::Expr;
use ringstep_tensor::{Result, bail, ensure};

use crate::Lowering;
use crate::families::common::{axis_in, natural};
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op("TopK(input: T) -> (values: T, indices: int32) {k: int, sorted: bool = true, T: type}", |cx| {
        let x = cx.input(0)?;
        let results = top(cx, x, cx.attr("k")?)?;
        cx.output_all(results)
    });
    ops.op("InTopK(predictions: float32, targets: T) -> (precision: bool) {k: int, T: type = int32}", |cx| {
        let [scores, targets] = cx.inputs()?;
        let results = cx.results_of("InTopKV2", &[scores, targets, targets.literal(cx.attr::<i64>("k")? as f64)])?;
        cx.output_all(results)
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
        let largest = top(cx, x, from_top + 1)?[0];
        cx.output(largest.slice_axis(axis, from_top..from_top + 1)?.squeeze(&[axis])?)
    });
}

fn top<'b>(cx: &mut Lowering<'_, 'b>, x: Expr<'b>, k: usize) -> Result<Vec<Expr<'b>>> {
    cx.results_of("TopKV2", &[x, cx.builder().constant(k as i64)])
}

/// The exact answer meets every target for recall.
fn exactly(cx: &mut Lowering) -> Result<()> {
    if !cx.attr::<bool>("aggregate_to_topk")? {
        bail!(Unimplemented, "aggregate_to_topk = false is not supported: its results are a TPU's partial ones");
    }
    let (x, largest) = (cx.input(0)?, cx.attr::<bool>("is_max_k")?);
    let (axis, last) = (axis_in(cx.attr("reduction_dimension")?, x.rank())?, x.last_axis()?);
    let found = top(cx, if largest { x } else { -x }.move_axis(axis, last)?, cx.attr("k")?)?;
    let values = if largest { found[0] } else { -found[0] };
    cx.output_all([values.move_axis(last, axis)?, found[1].move_axis(last, axis)?])
}
