//! Rounding floats to the levels of an integer type, with gradients that pass straight through the rounding.

use ringstep_ir::{BinaryOp, Expr, UnaryOp};
use ringstep_tensor::{Dims, Result, ensure};

use super::common::{alike, along, expect_same_shape, expect_shape, round_outwards, round_upwards};
use super::gather::empty_segment;
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "FakeQuantWithMinMaxArgs(inputs: float32) -> (outputs: float32) {min: float = -6.0, max: float = 6.0, \
         num_bits: int = 8, narrow_range: bool = false}",
        |cx| nudged(cx, Limits::Attributes),
    );
    ops.op(
        "FakeQuantWithMinMaxArgsGradient(gradients: float32, inputs: float32) -> (backprops: float32) \
         {min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = false}",
        |cx| nudged_gradient(cx, Limits::Attributes),
    );
    alike!(ops, "(inputs: float32, min: float32, max: float32) -> (outputs: float32) {num_bits: int = 8, \
         narrow_range: bool = false}", {
        FakeQuantWithMinMaxVars => |cx| nudged(cx, Limits::Scalars),
        FakeQuantWithMinMaxVarsPerChannel => |cx| nudged(cx, Limits::PerChannel),
    });
    alike!(ops, "(gradients: float32, inputs: float32, min: float32, max: float32) -> (backprops_wrt_input: float32, \
         backprop_wrt_min: float32, backprop_wrt_max: float32) {num_bits: int = 8, narrow_range: bool = false}", {
        FakeQuantWithMinMaxVarsGradient => |cx| nudged_gradient(cx, Limits::Scalars),
        FakeQuantWithMinMaxVarsPerChannelGradient => |cx| nudged_gradient(cx, Limits::PerChannel),
    });
    ops.op(
        "QuantizeAndDequantize(input: T) -> (output: T) {signed_input: bool = true, num_bits: int = 8, \
         range_given: bool = false, input_min: float = 0.0, input_max: float = 0.0, T: type}",
        |cx| symmetric(cx, false),
    );
    alike!(ops, "(input: T, input_min: T, input_max: T) -> (output: T) {signed_input: bool = true, \
         num_bits: int = 8, range_given: bool = false, T: type, round_mode: string = 'HALF_TO_EVEN', \
         narrow_range: bool = false, axis: int = -1}", {
        QuantizeAndDequantizeV2 => |cx| symmetric(cx, false),
        QuantizeAndDequantizeV4 => |cx| symmetric(cx, true),
    });
    ops.op(
        "QuantizeAndDequantizeV3(input: T, input_min: T, input_max: T, num_bits: int32) -> (output: T) \
         {signed_input: bool = true, range_given: bool = true, T: type, narrow_range: bool = false, axis: int = -1}",
        |cx| symmetric(cx, false),
    );
    ops.op(
        "QuantizeAndDequantizeV4Grad(gradients: T, input: T, input_min: T, input_max: T) -> (input_backprop: T, \
         input_min_backprop: T, input_max_backprop: T) {T: type, axis: int = -1}",
        |cx| {
            let [dy, x, low, _] = cx.inputs()?;
            expect_same_shape(dy, x)?;
            let (range, zeros) = (range_along_axis(cx, x, 2)?, cx.builder().zeros(&low.ty())?);
            cx.output_all([dy.when(is_within(x, range), 0.0), zeros, zeros])
        },
    );
}

fn is_within<'b>(x: Expr<'b>, [low, high]: [Expr<'b>; 2]) -> Expr<'b> {
    x.greater_equal(low) & x.less_equal(high)
}

/// Where an op's least and greatest values come from.
#[derive(Clone, Copy, PartialEq)]
enum Limits {
    Attributes,
    Scalars,
    PerChannel,
}

/// Evenly spaced levels between limits that are moved a little, so that zero is one of the levels.
struct Levels<'b> {
    given: [Expr<'b>; 2],
    range: [Expr<'b>; 2],
    step: Expr<'b>,
    per_unit: Expr<'b>,
    /// Limits of zero are those of a layer that has seen no data yet.
    is_unset: Expr<'b>,
}

impl<'b> Levels<'b> {
    /// For the values in input `first`.
    fn of(cx: &mut Lowering<'_, 'b>, limits: Limits, first: usize) -> Result<Self> {
        let (x, bits) = (cx.input(first)?, cx.attr::<i64>("num_bits")?);
        ensure!((2..=16).contains(&bits), "num_bits must be from 2 to 16, not {bits}");
        let given @ [low, high] = if limits == Limits::Attributes {
            let (low, high): (f64, f64) = (cx.attr("min")?, cx.attr("max")?);
            ensure!(low < high, "min must be below max, but they are {low} and {high}");
            [x.literal(low), x.literal(high)]
        } else {
            [cx.input(first + 1)?, cx.input(first + 2)?]
        };
        let shape = if limits == Limits::PerChannel { vec![x.size(x.last_axis()?)?] } else { Vec::new() };
        expect_shape(low, &shape, "min").and(expect_shape(high, &shape, "max"))?;
        let (least, most) = (f64::from(cx.attr::<bool>("narrow_range")?), ((1 << bits) - 1) as f64);
        let step = (high - low) / (most - least);
        let zero = round_outwards((least - low / step).max(least).min(most));
        let (range, per_unit) = ([(least - zero) * step, (most - zero) * step], (most - least) / (high - low));
        Ok(Self { given, range, step, per_unit, is_unset: low.equal(0.0) & high.equal(0.0) })
    }

    /// For the values and for each limit. What is cut off by a limit moves that limit.
    fn slopes(&self, x: Expr<'b>, dy: Expr<'b>) -> Result<[Expr<'b>; 3]> {
        let total = |is_cut: Expr<'b>| dy.when(is_cut & !self.is_unset, 0.0).sum_to(&self.step.shape());
        let passed = dy.when(is_within(x, self.range) | self.is_unset, 0.0);
        Ok([passed, total(x.less(self.range[0]))?, total(x.greater(self.range[1]))?])
    }
}

fn nudged(cx: &mut Lowering, limits: Limits) -> Result<()> {
    let (x, levels) = (cx.input(0)?, Levels::of(cx, limits, 0)?);
    let Levels { given, range: [low, high], step, per_unit, is_unset } = levels;
    let above = x.min(high).max(low) - low;
    // These differ in the last bit, and so in the level of a value that lies halfway.
    let level = if limits == Limits::Scalars { above / step } else { above * per_unit };
    let y = ((level - (-low * per_unit + 0.5).floor() + 0.5).floor() * step).unless(is_unset, 0.0);
    let y = cx.with_slopes(y, [x, given[0], given[1]], |dy| levels.slopes(x, dy))?;
    cx.output(y)
}

fn nudged_gradient(cx: &mut Lowering, limits: Limits) -> Result<()> {
    let [dy, x] = cx.inputs()?;
    expect_same_shape(dy, x)?;
    let slopes = Levels::of(cx, limits, 1)?.slopes(x, dy)?;
    cx.output_all(slopes.into_iter().take(cx.input_count() - 1))
}

/// The axis of `x` that has a range for each position, unless one range serves all.
pub(super) fn ranged_axis(cx: &Lowering, x: Expr) -> Result<Option<usize>> {
    let axis = cx.attr_or("axis", -1i64)?;
    ensure!((-1..x.rank() as i64).contains(&axis), "axis {axis} is neither -1 nor an axis of {}", x.shape());
    Ok(axis.try_into().ok())
}

/// The inputs `first` and the one after, ready to broadcast with `x`.
pub(super) fn range_along_axis<'b>(cx: &mut Lowering<'_, 'b>, x: Expr, first: usize) -> Result<[Expr<'b>; 2]> {
    let (axis, low, high) = (ranged_axis(cx, x)?, cx.input(first)?, cx.input(first + 1)?);
    let aligned = |limit: Expr<'b>| match axis {
        Some(axis) => expect_shape(limit, &[x.size(axis)?], "a limit").and(along(limit, axis, x.rank())),
        None if limit.count() == 1 => limit.reshape([]),
        None => expect_shape(limit, &[], "a limit").map(|()| limit),
    };
    Ok([aligned(low)?, aligned(high)?])
}

/// For each limit, the factor that takes it to the end of the integers on its side, or the largest float if none does.
pub(super) fn factors<'b>(range: [Expr<'b>; 2], ends: [f64; 2]) -> Result<[Expr<'b>; 2]> {
    let unbounded = empty_segment(range[0], BinaryOp::Min)?;
    Ok([0, 1].map(|side| (ends[side] / range[side]).when((range[side] * ends[side]).greater(0.0), unbounded)))
}

/// Levels at the multiples of one step. Only with `stops_outside` does the range hold gradients back.
fn symmetric(cx: &mut Lowering, stops_outside: bool) -> Result<()> {
    let (x, is_signed) = (cx.input(0)?, cx.attr::<bool>("signed_input")?);
    let bits = if cx.input_count() > 3 { cx.int(3)? } else { cx.attr("num_bits")? };
    ensure!((1..63 - i64::from(is_signed)).contains(&bits), "num_bits cannot be {bits}");
    let most = ((1i64 << (bits - i64::from(is_signed))) - 1) as f64;
    let least = if is_signed { -most - f64::from(!cx.attr_or("narrow_range", false)?) } else { 0.0 };
    let is_given = cx.attr::<bool>("range_given")?;
    let range @ [low, high] = match is_given {
        true if cx.input_count() > 1 => range_along_axis(cx, x, 1)?,
        true => [x.literal(cx.attr("input_min")?), x.literal(cx.attr("input_max")?)],
        false => {
            let kept = ranged_axis(cx, x)?;
            let others: Dims = (0..x.rank()).filter(|&axis| Some(axis) != kept).collect();
            [x.reduce(BinaryOp::Min, &others)?, x.reduce(BinaryOp::Max, &others)?]
        }
    };
    if is_given {
        cx.check(low.less_equal(high), high, "input_max cannot be {}, which is below input_min")?;
    }
    let [by_low, by_high] = factors(range, [least, most])?;
    let low_decides = by_low.less(by_high);
    let (factor, step) = (by_low.min(by_high), (low / least).when(low_decides, high / most));
    let clamped = x.min((step * most).when(low_decides, high)).max(low.when(low_decides, step * least));
    let scaled = if is_given { clamped } else { x } * factor;
    let rounds_up = cx.attrs().find("round_mode").is_some()
        && cx.choice("round_mode", &[("HALF_TO_EVEN", false), ("HALF_UP", true)])?;
    let y = if rounds_up { round_upwards(scaled) } else { scaled.unary(UnaryOp::Round) } * step;
    let passes = if stops_outside && is_given { is_within(x, range) } else { cx.builder().constant(true) };
    let y = cx.with_slopes(y, [x], |dy| Ok([dy.when(passes, 0.0)]))?;
    cx.output(y)
}
