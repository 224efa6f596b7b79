//! Ops that go along one axis: even steps, running sums of exponentials, and monotone fits.

use bytemuck::{cast_slice, cast_slice_mut};
use ringstep_ir::{BinaryOp, Expr, Indexing, Prim, Routine, Type};
use ringstep_tensor::{DType, Result, ensure};

use crate::Lowering;
use crate::families::common::{expect_rank, natural};
use crate::families::reductions::running;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op("LinSpace(start: T, stop: T, num: Tidx) -> (output: T) {T: type, Tidx: type = int32}", even_steps);
    ops.op(
        "CumulativeLogsumexp(x: T, axis: Tidx) -> (out: T) {exclusive: bool = false, reverse: bool = false, T: type, \
         Tidx: type = int32}",
        |cx| {
            running(cx, f64::NEG_INFINITY, |x, axis| {
                ensure!(x.dtype().is_float(), "expected floats but got {}", x.dtype());
                let last = x.last_axis()?;
                log_sums(x.cast(DType::F64).move_axis(axis, last)?)?.cast(x.dtype()).move_axis(last, axis)
            })
        },
    );
    ops.op(
        "IsotonicRegression(input: T) -> (output: output_dtype, segments: int32) {T: type, \
         output_dtype: type = float32}",
        decreasing_fit,
    );
}

fn even_steps(cx: &mut Lowering) -> Result<()> {
    let inputs @ [start, stop, _] = cx.inputs()?;
    inputs.into_iter().zip(["start", "stop", "num"]).try_for_each(|(input, name)| expect_rank(input, 0, name))?;
    let count = natural(cx.int(2)?, "num")?;
    ensure!(count > 0, "num cannot be 0");
    if count == 1 {
        return cx.output(start.reshape([1])?);
    }
    let steps = start + (stop - start) / (count - 1) as f64 * cx.builder().iota(start.dtype(), count - 1)?;
    cx.output(Expr::concat(&[steps, stop.reshape([1])?], 0)?)
}

/// The logarithms of the running sums of exponentials along the last axis.
fn log_sums(x: Expr<'_>) -> Result<Expr<'_>> {
    let compute = |x: &[&[u8]], result: &mut [u8]| {
        let mut total = f64::NEG_INFINITY;
        for (y, &x) in cast_slice_mut::<_, f64>(result).iter_mut().zip(cast_slice::<_, f64>(x[0])) {
            let gap = if x == total { 0.0 } else { (x - total).abs() };
            total = x.max(total) + (-gap).exp().ln_1p();
            *y = total;
        }
    };
    let last = x.last_axis()?;
    let routine = Routine::new("log_sums", Type::new(DType::F64, [x.size(last)?]), compute).costing(40);
    let routine = routine.with_gradient(|x, y, dy| {
        // Each sign of the gradient is summed in logarithms too, where nothing overflows.
        let last = y.last_axis()?;
        let part = |dy| {
            let logs = (Expr::log(dy) - y).when(dy.greater(0.0) & y.not_equal(f64::NEG_INFINITY), f64::NEG_INFINITY);
            log_sums(logs.reverse(last)?)?.reverse(last).map(|sums| (sums + x[0]).exp())
        };
        Ok(vec![part(dy)? - part(-dy)?])
    });
    routine.over(last, &[x], &[])
}

/// Pools adjacent violators. The routine only finds the pools, whose means then have a gradient.
fn decreasing_fit(cx: &mut Lowering) -> Result<()> {
    let (given, dtype) = (cx.input(0)?, cx.attr("output_dtype")?);
    let len = given.shape().last().copied().unwrap_or(1);
    let x = given.cast(DType::F64).reshape([given.count() / len.max(1), len])?;
    let compute = |x: &[&[u8]], result: &mut [u8]| {
        let mut pools: Vec<(f64, usize)> = Vec::new();
        for &value in cast_slice::<_, f64>(x[0]) {
            let (mut sum, mut count) = (value, 1);
            while let Some(last) = pools.pop_if(|last| sum / count as f64 > last.0 / last.1 as f64) {
                (sum, count) = (sum + last.0, count + last.1);
            }
            pools.push((sum, count));
        }
        let numbers = pools.iter().zip(0..).flat_map(|(pool, number)| std::iter::repeat_n(number, pool.1));
        cast_slice_mut::<_, i32>(result).iter_mut().zip(numbers).for_each(|(to, number)| *to = number);
    };
    let pools = Routine::new("pools", Type::new(DType::I32, [len]), compute).costing(10).over(1, &[x], &[])?;
    let (at, zeros) = (Indexing { axis: 1, batch: 1 }, cx.builder().zeros(&x.ty())?);
    let totals = |x| zeros.apply(Prim::Scatter(at, Some(BinaryOp::Add)), &[pools, x])?.gather(pools, at);
    let means = totals(x)? / totals(zeros + 1.0)?;
    cx.output_all([means.cast(dtype).reshape(given.shape())?, pools.reshape(given.shape())?])
}
