//! Special functions and functions of a number's bits.

use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_2, TAU};

use bytemuck::{cast_slice, cast_slice_mut};
use ringstep_ir::{Expr, Routine, Type};
use ringstep_numerics::special::Special::{self, *};
use ringstep_numerics::tabulated;
use ringstep_tensor::{DType, Result, bail, ensure};

use crate::families::common::{broadcast_all, expect_same_shape, formulas};
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    formulas!(ops, "(x: T) -> (y: T) {T: type}", |cx, [x]| {
        Lgamma => special(LogGamma, &[x])?,
        Digamma => special(Digamma, &[x])?,
        Erfinv => special(InverseErf, &[x])?,
        Ndtri => special(InverseNormal, &[x])?,
        Dawsn => special(Dawson, &[x])?,
        Expint => special(ExponentialIntegral, &[x])?,
        FresnelCos => special(FresnelCos, &[x])?,
        FresnelSin => special(FresnelSin, &[x])?,
        Spence => special(Spence, &[x])?,
        BesselI0 => special(I0, &[x])?,
        BesselI1 => special(I1, &[x])?,
        BesselI0e => special(ScaledI0, &[x])?,
        BesselI1e => special(ScaledI1, &[x])?,
        BesselJ0 => special(J0, &[x])?,
        BesselJ1 => special(J1, &[x])?,
        BesselK0 => special(K0, &[x])?,
        BesselK1 => special(K1, &[x])?,
        BesselK0e => special(ScaledK0, &[x])?,
        BesselK1e => special(ScaledK1, &[x])?,
        BesselY0 => special(Y0, &[x])?,
        BesselY1 => special(Y1, &[x])?,
    });
    formulas!(ops, "(a: T, x: T) -> (z: T) {T: type}", |cx, [a, x]| {
        Polygamma => special(Polygamma, &[a, x])?,
        Igamma => special(LowerGamma, &[a, x])?,
        Igammac => special(UpperGamma, &[a, x])?,
        IgammaGradA => special(LowerGammaSlope, &[a, x])?,
    });
    formulas!(ops, "(x: T, q: T) -> (z: T) {T: type}", |cx, [x, q]| { Zeta => special(Zeta, &[x, q])?, });
    formulas!(ops, "(alpha: T, sample: T) -> (output: T) {T: type}", |cx, [alpha, sample]| {
        RandomGammaGrad => special(GammaSampleSlope, &[alpha, sample])?,
    });
    ops.op("Betainc(a: T, b: T, x: T) -> (z: T) {T: type}", |cx| {
        let operands = cx.inputs::<3>()?;
        let shaped: Vec<_> = operands.into_iter().filter(|x| x.rank() > 0).collect();
        shaped.windows(2).try_for_each(|pair| expect_same_shape(pair[0], pair[1]))?;
        cx.output(special(IncompleteBeta, &operands)?)
    });
    formulas!(ops, "(x1: T, x2: T) -> (output: T) {T: type = float32}", |cx, [x, towards]| {
        NextAfter => next_after(x, towards)?,
    });
    formulas!(ops, "(x: T) -> (y: uint8) {T: type}", |cx, [x]| { PopulationCount => count_ones(x)?, });
}

/// A function of operands that broadcast.
pub(in crate::families) fn special<'b>(function: Special, operands: &[Expr<'b>]) -> Result<Expr<'b>> {
    let dtype = operands[0].dtype();
    ensure!(dtype.is_float(), "expected floats but got {dtype}");
    let is_double = dtype == DType::F64;
    let is_tabulated = operands.len() == 1 && !is_double;
    let working = if is_tabulated { DType::F32 } else { DType::F64 };
    let mut wide = broadcast_all(&Vec::from_iter(operands.iter().map(|x| x.cast(working))))?;
    // These have no gradient for their parameters, and a routine gives gradients to its leading operands.
    let is_reversed = matches!(function, Polygamma | Zeta | IncompleteBeta);
    if is_reversed {
        wide.reverse();
    }
    let compute = move |operands: &[&[u8]], result: &mut [u8]| {
        if is_tabulated {
            return tabulated::fill(function, cast_slice(operands[0]), cast_slice_mut(result));
        }
        let columns: [&[f64]; 3] = std::array::from_fn(|index| {
            let index = if is_reversed { operands.len().wrapping_sub(index + 1) } else { index };
            operands.get(index).map_or(&[][..], |bytes| cast_slice(bytes))
        });
        for (at, y) in cast_slice_mut::<_, f64>(result).iter_mut().enumerate() {
            let arguments = columns.map(|column| column.get(at).copied().unwrap_or(0.0));
            *y = if is_double { function.at(arguments) } else { function.roughly_at(arguments) };
        }
    };
    let routine =
        Routine::new(format!("{function:?} for {dtype}"), Type::new(working, []), compute).taking_many().costing(50);
    let routine = routine.with_gradient(move |x, y, dy| {
        // Several slopes are differences that nearly cancel.
        let (x, dy) = (Vec::from_iter(x.iter().map(|x| x.cast(DType::F64))), dy.cast(DType::F64));
        Ok(slopes(function, &x, y.cast(DType::F64))?.iter().map(|&slope| (slope * dy).cast(working)).collect())
    });
    Ok(routine.over(wide[0].rank(), &wide, &[])?.cast(dtype))
}

/// The derivatives by the routine's leading operands.
fn slopes<'b>(function: Special, operands: &[Expr<'b>], y: Expr<'b>) -> Result<Vec<Expr<'b>>> {
    let (x, other) = (operands[0], operands[operands.len() - 1]);
    let (of, log_gamma) = (|function| special(function, &[x]), |x| special(LogGamma, &[x]));
    // `top / bottom`, or its limit where `bottom` is zero.
    let quotient = |top: Expr<'b>, bottom: Expr<'b>, limit: f64| {
        (top / bottom.unless(bottom.equal(0.0), 1.0)).unless(bottom.equal(0.0), limit)
    };
    let log_of_power = |base: Expr<'b>, exponent: Expr<'b>| exponent * base.unless(exponent.equal(0.0), 1.0).log();
    Ok(vec![match function {
        LogGamma => of(Digamma)?,
        Digamma => special(Polygamma, &[x.literal(1.0), x])?,
        InverseErf => y.square().exp() / FRAC_2_SQRT_PI,
        InverseNormal => (y.square() * 0.5).exp() * TAU.sqrt(),
        Dawson => 1.0 - x * y * 2.0,
        ExponentialIntegral => x.exp() / x,
        FresnelCos => (x.square() * FRAC_PI_2).cos(),
        FresnelSin => (x.square() * FRAC_PI_2).sin(),
        Spence => quotient(x.log(), 1.0 - x, -1.0),
        I0 => of(I1)?,
        I1 => of(I0)? - quotient(y, x, 0.5),
        ScaledI0 => of(ScaledI1)? - x.sign() * y,
        ScaledI1 => of(ScaledI0)? - x.sign() * y - quotient(y, x, 0.5),
        J0 => -of(J1)?,
        J1 => of(J0)? - quotient(y, x, 0.5),
        K0 => -of(K1)?,
        K1 => -of(K0)? - y / x,
        ScaledK0 => y - of(ScaledK1)?,
        ScaledK1 => y - y / x - of(ScaledK0)?,
        Y0 => -of(Y1)?,
        Y1 => of(Y0)? - y / x,
        Polygamma => special(Polygamma, &[other + 1.0, x])?,
        Zeta => -other * special(Zeta, &[other + 1.0, x])?,
        LowerGamma | UpperGamma => {
            let density = (log_of_power(other, x - 1.0) - other - log_gamma(x)?).exp();
            let sign = if function == LowerGamma { 1.0 } else { -1.0 };
            return Ok(vec![special(LowerGammaSlope, operands)? * sign, density * sign]);
        }
        IncompleteBeta => {
            let (a, b) = (other, operands[1]);
            let log_beta = log_gamma(a)? + log_gamma(b)? - log_gamma(a + b)?;
            (log_of_power(x, a - 1.0) + log_of_power(1.0 - x, b - 1.0) - log_beta).exp()
        }
        LowerGammaSlope | GammaSampleSlope => return Ok(Vec::new()),
    }])
}

/// It works on bits, because arithmetic takes the smallest numbers for zero.
fn next_after<'b>(x: Expr<'b>, towards: Expr<'b>) -> Result<Expr<'b>> {
    let (integer, top) = match x.dtype() {
        DType::F32 => (DType::I32, f64::from(i32::MIN)),
        DType::F64 => (DType::I64, i64::MIN as f64),
        dtype => bail!(InvalidArgument, "expected float32 or float64 but got {dtype}"),
    };
    // Maps a sign and a magnitude to an integer of the same order, and back.
    let flipped = |bits: Expr<'b>| (top - bits).when(bits.less(0.0), bits);
    let (from, to) = (flipped(x.bitcast(integer)?), flipped(towards.bitcast(integer)?));
    let next = flipped(from + from.less(to).cast(integer) - to.less(from).cast(integer));
    let next = next.bitcast(x.dtype())?.when(x.equal(x) & towards.equal(towards), f64::NAN);
    // The value of its second operand, with the gradient of its first.
    let routine = Routine::new("next_after", Type::new(x.dtype(), []), |x, result| result.copy_from_slice(x[1]));
    let routine = routine.taking_many().with_gradient(|_, _, dy| Ok(vec![dy]));
    routine.over(next.rank(), &broadcast_all(&[x, next])?, &[])
}

fn count_ones(x: Expr<'_>) -> Result<Expr<'_>> {
    ensure!(x.dtype().is_integer(), "expected integers but got {}", x.dtype());
    let width = x.dtype().size();
    let compute = move |x: &[&[u8]], result: &mut [u8]| {
        let counts = x[0].chunks(width).map(|bytes| bytes.iter().map(|byte| byte.count_ones() as u8).sum());
        result.iter_mut().zip(counts).for_each(|(to, count)| *to = count);
    };
    Routine::new("count_ones", Type::new(DType::U8, []), compute).taking_many().over(x.rank(), &[x], &[])
}
