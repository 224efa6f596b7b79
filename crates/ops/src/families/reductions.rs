//! Reductions, running sums and products, and the positions of extremes.

use ringstep_ir::{BinaryOp, Expr, Prim, Span};
use ringstep_tensor::{DType, Result};

use super::common::{alike, distinct_axes, widened};
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    use BinaryOp::{Add, And, Max, Min, Mul, Or};
    alike!(ops, "(input: T, reduction_indices: Tidx) -> (output: T) \
        {keep_dims: bool = false, T: type, Tidx: type = int32}", {
        Sum => |cx| fold(cx, Add),
        Prod => |cx| fold(cx, Mul),
        Max => |cx| fold(cx, Max),
        Min => |cx| fold(cx, Min),
        Mean => |cx| reduction(cx, mean),
        EuclideanNorm => |cx| reduction(cx, norm),
    });
    alike!(ops, "(input: bool, reduction_indices: Tidx) -> (output: bool) \
        {keep_dims: bool = false, Tidx: type = int32}", {
        All => |cx| fold(cx, And),
        Any => |cx| fold(cx, Or),
    });
    alike!(ops, "(input: T, dimension: Tidx) -> (output: output_type) {T: type, Tidx: type = int32, \
         output_type: type = int64}", {
        ArgMax => |cx| position(cx, Max),
        ArgMin => |cx| position(cx, Min),
    });
    alike!(ops, "(x: T, axis: Tidx) -> (out: T) \
        {exclusive: bool = false, reverse: bool = false, T: type, Tidx: type = int32}", {
        Cumsum => |cx| running(cx, 0.0, |x, axis| x.apply(Prim::Cumulative(Add, axis), &[])),
        Cumprod => |cx| running(cx, 1.0, |x, axis| x.apply(Prim::Cumulative(Mul, axis), &[])),
    });
}

fn reduction<'b>(cx: &mut Lowering<'_, 'b>, reduce: impl Fn(Expr<'b>, &[usize]) -> Result<Expr<'b>>) -> Result<()> {
    let x = cx.input(0)?;
    let axes = distinct_axes(&cx.ints(1)?, x.rank())?;
    let reduced = reduce(x, &axes)?.cast(x.dtype());
    cx.output(if cx.attr("keep_dims")? { reduced } else { reduced.squeeze(&axes)? })
}

fn fold(cx: &mut Lowering, op: BinaryOp) -> Result<()> {
    reduction(cx, |x, axes| x.reduce(op, axes))
}

fn mean<'b>(x: Expr<'b>, axes: &[usize]) -> Result<Expr<'b>> {
    match x.dtype() {
        dtype if dtype.is_unsigned() => x.cast(DType::U64).mean(axes),
        dtype if dtype.is_integer() => x.cast(DType::I64).mean(axes),
        _ => widened(x).mean(axes),
    }
}

fn norm<'b>(x: Expr<'b>, axes: &[usize]) -> Result<Expr<'b>> {
    let squares = (widened(x) * widened(x).conj()).sum(axes)?;
    Ok(if x.dtype().is_integer() { squares.cast(DType::F64) } else { squares }.sqrt())
}

fn position(cx: &mut Lowering, op: BinaryOp) -> Result<()> {
    let x = cx.input(0)?;
    let axis = cx.axis_input(1, x.rank())?;
    cx.output(x.apply(Prim::ArgReduce(op, axis), &[])?.squeeze(&[axis])?.cast(cx.attr("output_type")?))
}

/// A fold along an axis that `inclusive` computes from the front, with each element included.
pub(super) fn running<'b>(
    cx: &mut Lowering<'_, 'b>,
    identity: f64,
    inclusive: impl Fn(Expr<'b>, usize) -> Result<Expr<'b>>,
) -> Result<()> {
    let (x, reverse) = (cx.input(0)?, cx.attr::<bool>("reverse")?);
    let (axis, shape) = (cx.axis_input(1, x.rank())?, x.shape());
    let mut totals = inclusive(if reverse { x.reverse(axis)? } else { x }, axis)?;
    if cx.attr("exclusive")? && shape[axis] > 0 {
        let mut later = Span::whole(&shape);
        later[axis] = (1..shape[axis]).into();
        totals = totals.slice_axis(axis, 0..shape[axis] - 1)?.pad(later, shape, x.literal(identity))?;
    }
    cx.output(if reverse { totals.reverse(axis)? } else { totals })
}
