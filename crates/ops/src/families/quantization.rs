//! Floats as integers with a range, as graphs with quantized weights store them.
//!
//! A quantized dtype is carried as the plain integer of its width.

use ringstep_ir::{Expr, UnaryOp};
use ringstep_tensor::{DType, Result, ensure};

use super::common::round_outwards;
use super::fake_quantization::{factors, range_along_axis, ranged_axis};
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "QuantizeV2(input: float32, min_range: float32, max_range: float32) -> (output: T, output_min: float32, \
         output_max: float32) {T: type, mode: string = 'MIN_COMBINED', round_mode: string = 'HALF_AWAY_FROM_ZERO', \
         narrow_range: bool = false, axis: int = -1, ensure_minimum_range: float = 0.01}",
        quantize,
    );
    ops.op(
        "Dequantize(input: T, min_range: float32, max_range: float32) -> (output: dtype) {T: type, \
         mode: string = 'MIN_COMBINED', narrow_range: bool = false, axis: int = -1, dtype: type = float32}",
        dequantize,
    );
}

/// How the integers lie over the range.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// The ends of both coincide.
    Ends,
    /// As `Ends`, but shifted so that zero is one of the levels.
    Shifted,
    /// The zeros of both coincide.
    Scaled,
}

/// The mode, and the least and the greatest integer that it uses.
fn scheme(cx: &Lowering, x: Expr) -> Result<(Mode, [f64; 2])> {
    let modes = [("MIN_COMBINED", Mode::Ends), ("MIN_FIRST", Mode::Shifted), ("SCALED", Mode::Scaled)];
    let (mode, dtype) = (cx.choice("mode", &modes)?, cx.attr::<DType>("T")?);
    ensure!(dtype.is_integer() && dtype.size() <= 4, "{dtype} is not a quantized type");
    ensure!(mode != Mode::Shifted || ranged_axis(cx, x)?.is_none(), "MIN_FIRST has one range, so it takes no axis");
    let count = 256f64.powi(dtype.size() as i32);
    let least = if dtype.is_unsigned() { 0.0 } else { -count / 2.0 };
    Ok((mode, [least + f64::from(mode == Mode::Scaled && cx.attr("narrow_range")?), least + count - 1.0]))
}

fn quantize(cx: &mut Lowering) -> Result<()> {
    let [x, given, _] = cx.inputs()?;
    let ((mode, ends @ [least, most]), [low, high]) = (scheme(cx, x)?, range_along_axis(cx, x, 1)?);
    let to_even = cx.choice("round_mode", &[("HALF_AWAY_FROM_ZERO", false), ("HALF_TO_EVEN", true)])?;
    ensure!(!to_even || mode == Mode::Scaled, "HALF_TO_EVEN needs the mode SCALED");
    cx.check(!high.less(low), high, "max_range cannot be {}, which is below min_range")?;
    let narrowest = low.abs().max(high.abs()).max(1.0) * cx.attr::<f64>("ensure_minimum_range")?;
    let (mut low, mut high) = (low.min(0.0), high.max(low.min(0.0) + narrowest).max(0.0));
    let per_unit = ((most - least) / (high - low).cast(DType::F64)).cast(DType::F32);
    let levels = match mode {
        Mode::Ends => round_outwards((x.min(high).max(low) - low) * per_unit + least),
        Mode::Shifted => round_outwards(x * per_unit) - (round_outwards(low * per_unit) - least),
        Mode::Scaled => {
            let [by_low, by_high] = factors([low, high], ends)?;
            let factor = by_low.min(by_high);
            (low, high) = (least / factor, most / factor);
            let scaled = x.min(high).max(low) * factor;
            if to_even { scaled.unary(UnaryOp::Round) } else { round_outwards(scaled) }
        }
    };
    cx.output(levels.cast(DType::F64).max(least).min(most).cast(cx.attr("T")?))?;
    let shape = if ranged_axis(cx, x)?.is_some() { given.shape() } else { [].into() };
    cx.output_all([low.reshape(&shape)?, high.reshape(shape)?])
}

fn dequantize(cx: &mut Lowering) -> Result<()> {
    let x = cx.input(0)?.cast(DType::F32);
    let ((mode, [least, most]), [low, high]) = (scheme(cx, x)?, range_along_axis(cx, x, 1)?);
    let step = (high - low) / (most - least);
    let values = match mode {
        Mode::Ends => (x - least) * step + low,
        Mode::Shifted => (low.when(low.equal(high), round_outwards(low / step) * step) - step * least) + x * step,
        Mode::Scaled if least >= 0.0 => x * (high / most),
        Mode::Scaled => x * (low / least).max(high / most),
    };
    cx.output(values.cast(cx.attr("dtype")?))
}
