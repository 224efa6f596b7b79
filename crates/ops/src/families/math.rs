//! Element-wise arithmetic, comparisons, logic and casts.

use ringstep_ir::{BinaryOp, CompareOp, Expr, UnaryOp};
use ringstep_tensor::{DType, Result, Shape, ensure};

use super::common::{alike, expect_same_shape, formulas};
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    declare_unary(ops);
    declare_binary(ops);
    ops.op("AddN(inputs: N*T) -> (sum: T) {N: int, T: type}", |cx| {
        let first = cx.input(0)?;
        let rest = cx.input_list(1..cx.input_count())?;
        cx.output(rest.into_iter().try_fold(first, |sum, term| expect_same_shape(sum, term).map(|()| sum + term))?)
    });
    ops.op("Cast(x: SrcT) -> (y: DstT) {SrcT: type, DstT: type, Truncate: bool = false}", cast);
    ops.op("Bitcast(input: T) -> (output: type) {T: type, type: type}", |cx| {
        let [x] = cx.inputs()?;
        cx.output(x.bitcast(cx.attr("type")?)?)
    });
    ops.op("ClipByValue(t: T, clip_value_min: T, clip_value_max: T) -> (output: T) {T: type}", |cx| {
        let [x, low, high] = cx.inputs()?;
        [low, high].into_iter().filter(|bound| bound.rank() > 0).try_for_each(|bound| expect_same_shape(x, bound))?;
        cx.output(x.min(high).max(low))
    });
    formulas!(ops, "(condition: bool, t: T, e: T) -> (output: T) {T: type}", |cx, [condition, x, y]| {
        Select => select_rows(condition, x, y)?,
        SelectV2 => x.when(condition, y),
    });
}

fn declare_unary(ops: &mut Registry) {
    use UnaryOp::*;
    formulas!(ops, "(x: T) -> (y: T) {T: type}", |cx, [x]| {
        Abs => x.abs(),
        Neg => -x,
        Sign => x.sign(),
        Invert => !x,
        Floor => x.floor(),
        Ceil => x.unary(Ceil),
        Round | Rint => x.unary(Round),
        Square => x.square(),
        Reciprocal | Inv => 1.0 / x,
        Sqrt => x.sqrt(),
        Rsqrt => x.rsqrt(),
        Exp => x.exp(),
        Expm1 => x.expm1(),
        Log => x.log(),
        Log1p => x.log1p(),
        Sigmoid => x.sigmoid(),
        Tanh => x.tanh(),
        Erf => x.unary(Erf),
        Erfc => x.unary(Erfc),
        Sin => x.sin(),
        Cos => x.cos(),
        Tan => x.unary(Tan),
        Asin => x.unary(Asin),
        Acos => x.unary(Acos),
        Atan => x.unary(Atan),
        Sinh => x.unary(Sinh),
        Cosh => x.unary(Cosh),
        Asinh => x.unary(Asinh),
        Acosh => x.unary(Acosh),
        Atanh => x.unary(Atanh),
    });
    formulas!(ops, "(x: T) -> (y: bool) {T: type}", |cx, [x]| {
        IsNan => x.not_equal(x),
        IsInf => x.abs().equal(f64::INFINITY),
        IsFinite => x.is_finite(),
    });
    formulas!(ops, "(x: bool) -> (y: bool)", |cx, [x]| { LogicalNot => !x, });
    formulas!(ops, "(y: T, dy: T) -> (z: T) {T: type}", |cx, [y, dy]| {
        SqrtGrad => alongside(dy, y)? * 0.5 / y.conj(),
        RsqrtGrad => alongside(dy, y)? * -0.5 * (y * y.square()).conj(),
        SigmoidGrad => alongside(dy, y)? * y * (1.0 - y),
        TanhGrad => alongside(dy, y)? * (1.0 - y.square()),
        ReciprocalGrad | InvGrad => -alongside(dy, y)? * y.square().conj(),
    });
}

fn declare_binary(ops: &mut Registry) {
    formulas!(ops, "(x: T, y: T) -> (z: T) {T: type}", |cx, [x, y]| {
        Add | AddV2 => x + y,
        Sub => x - y,
        Mul => x * y,
        Div | RealDiv => x / divisor(cx, y)?,
        TruncateDiv => truncate(x / divisor(cx, y)?),
        FloorDiv => floor_div(x, divisor(cx, y)?),
        Mod | TruncateMod => x % divisor(cx, y)?,
        FloorMod => floor_mod(x, divisor(cx, y)?),
        Pow => power(cx, x, y)?,
        Maximum => x.max(y),
        Minimum => x.min(y),
        SquaredDifference => (x - y) * (x - y).conj(),
        // The operand that is not used is replaced first, so that no NaN reaches a gradient.
        DivNoNan => (x / y.unless(y.equal(0.0), 1.0)).unless(y.equal(0.0), 0.0),
        MulNoNan => x.unless(y.equal(0.0) & !x.is_finite(), 0.0) * y,
        Xdivy => (x / y.unless(x.equal(0.0), 1.0)).unless(x.equal(0.0), 0.0),
        Xlogy => x * y.unless(x.equal(0.0), 1.0).log(),
        Xlog1py => x * y.unless(x.equal(0.0), 0.0).log1p(),
        BitwiseAnd => x & y,
        BitwiseOr => x | y,
        BitwiseXor => x ^ y,
        LeftShift => x.binary(BinaryOp::ShiftLeft, y),
        RightShift => x.binary(BinaryOp::ShiftRight, y),
    });
    formulas!(ops, "(y: T, x: T) -> (z: T) {T: type}", |cx, [y, x]| { Atan2 => y.binary(BinaryOp::Atan2, x), });
    formulas!(ops, "(x: bool, y: bool) -> (z: bool)", |cx, [x, y]| {
        LogicalAnd => x & y,
        LogicalOr => x | y,
    });
    formulas!(ops, "(x: T, y: T) -> (z: bool) {T: type}", |cx, [x, y]| {
        Less => x.less(y),
        LessEqual => x.less_equal(y),
        Greater => x.greater(y),
        GreaterEqual => x.greater_equal(y),
    });
    alike!(ops, "(x: T, y: T) -> (z: bool) {T: type, incompatible_shape_error: bool = true}", {
        Equal => |cx| equality(cx, CompareOp::Equal),
        NotEqual => |cx| equality(cx, CompareOp::NotEqual),
    });
    ops.op("ApproximateEqual(x: T, y: T) -> (z: bool) {T: type, tolerance: float = 1e-05}", |cx| {
        let [x, y] = cx.inputs()?;
        cx.output((alongside(x, y)? - y).abs().less(cx.attr::<f64>("tolerance")?))
    });
}

/// `x`, for an op that does not broadcast it with `y`.
pub(super) fn alongside<'b>(x: Expr<'b>, y: Expr<'b>) -> Result<Expr<'b>> {
    expect_same_shape(x, y).map(|()| x)
}

pub(super) fn divisor<'b>(cx: &Lowering<'_, 'b>, y: Expr<'b>) -> Result<Expr<'b>> {
    if y.dtype().is_integer() {
        cx.check(y.not_equal(0.0), y, "integer division by zero")?;
    }
    Ok(y)
}

fn truncate(x: Expr<'_>) -> Expr<'_> {
    if x.dtype().is_float() { x.unary(UnaryOp::Ceil).when(x.less(0.0), x.floor()) } else { x }
}

/// Whether a truncating division by `y` that left this remainder was rounded up.
fn rounded_up<'b>(remainder: Expr<'b>, y: Expr<'b>) -> Expr<'b> {
    remainder.not_equal(0.0) & (remainder.less(0.0) ^ y.less(0.0))
}

fn floor_div<'b>(x: Expr<'b>, y: Expr<'b>) -> Expr<'b> {
    if x.dtype().is_float() { (x / y).floor() } else { x / y - rounded_up(x % y, y).cast(x.dtype()) }
}

fn floor_mod<'b>(x: Expr<'b>, y: Expr<'b>) -> Expr<'b> {
    if x.dtype().is_integer() {
        return x.binary(BinaryOp::FloorRem, y);
    }
    let remainder = x % y;
    (remainder + y).when(rounded_up(remainder, y), remainder)
}

fn power<'b>(cx: &Lowering<'_, 'b>, x: Expr<'b>, y: Expr<'b>) -> Result<Expr<'b>> {
    if y.dtype().is_integer() {
        cx.check(y.greater_equal(0.0), y, "an integer cannot be raised to the negative power {}")?;
    }
    // Products are far cheaper than the general power.
    let x = x.broadcast_to(x.shape().broadcast(&y.shape())?)?;
    Ok(match [2.0, 3.0].map(|exponent| y.is_all(exponent)) {
        [true, _] => x.square(),
        [_, true] => x.square() * x,
        _ => x.pow(y),
    })
}

fn equality(cx: &mut Lowering, op: CompareOp) -> Result<()> {
    let [x, y] = cx.inputs()?;
    if !cx.attr::<bool>("incompatible_shape_error")? && x.shape().broadcast(&y.shape()).is_err() {
        return cx.output_constant((op == CompareOp::NotEqual).into());
    }
    cx.output(x.compare(op, y))
}

fn cast(cx: &mut Lowering) -> Result<()> {
    let (x, dtype) = (cx.input(0)?, cx.attr::<DType>("DstT")?);
    cx.output(if cx.attr("Truncate")? { truncated_for(x, dtype)? } else { x }.cast(dtype))
}

/// Floats without the bits that a narrower dtype has no room for, so that a cast to it does not round.
fn truncated_for(x: Expr<'_>, dtype: DType) -> Result<Expr<'_>> {
    let fraction_bits = |dtype| match dtype {
        DType::BF16 => Some(7),
        DType::F16 => Some(10),
        DType::F32 | DType::C64 => Some(23),
        DType::F64 | DType::C128 => Some(52),
        _ => None,
    };
    let (lost, integer) = match (fraction_bits(x.dtype()), fraction_bits(dtype)) {
        (Some(own @ 23), Some(kept)) if own > kept => (own - kept, DType::I32),
        // TensorFlow rounds doubles to bfloat16 either way.
        (Some(own @ 52), Some(kept)) if own > kept && dtype != DType::BF16 => (own - kept, DType::I64),
        _ => return Ok(x),
    };
    let truncated = (x.bitcast(integer)? & -2f64.powi(lost)).bitcast(x.dtype())?;
    // The second term is zero, and carries the gradient.
    Ok((truncated + (x - x.stop_gradient())).when(x.is_finite(), x))
}

/// The first `Select`, whose condition is a scalar, has the operands' shape, or has one element per row.
fn select_rows<'b>(condition: Expr<'b>, x: Expr<'b>, y: Expr<'b>) -> Result<Expr<'b>> {
    expect_same_shape(x, y)?;
    let (given, shape) = (condition.shape(), x.shape());
    let fits = given == shape || (given.rank() <= 1 && shape.starts_with(&given));
    ensure!(fits, "a condition of shape {given} cannot select from {shape}");
    let aligned: Shape = (0..shape.rank()).map(|axis| given.get(axis).copied().unwrap_or(1)).collect();
    Ok(x.when(condition.reshape(aligned)?, y))
}
