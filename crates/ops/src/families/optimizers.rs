//! Optimizer steps that update a variable and its slots in one op.

use ringstep_ir::Expr;
use ringstep_tensor::Result;

use super::common::{alike, expect_rank, expect_same_shape};
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "ResourceApplyGradientDescent(var: resource, alpha: T, delta: T) {T: type, use_locking: bool = false}",
        |cx| {
            let ([weights], [rate], gradient) = operands(cx, 2)?;
            store(cx, [weights - gradient * rate])
        },
    );
    alike!(ops, "(var: resource, accum: resource, lr: T, grad: T, momentum: T) {T: type, use_locking: bool = false, \
         use_nesterov: bool = false}", {
        ResourceApplyMomentum => momentum,
        ResourceApplyKerasMomentum => keras_momentum,
    });
    ops.op(
        "ResourceApplyAdam(var: resource, m: resource, v: resource, beta1_power: T, beta2_power: T, lr: T, \
         beta1: T, beta2: T, epsilon: T, grad: T) {T: type, use_locking: bool = false, use_nesterov: bool = false}",
        adam,
    );
    ops.op(
        "ResourceApplyAdamWithAmsgrad(var: resource, m: resource, v: resource, vhat: resource, beta1_power: T, \
         beta2_power: T, lr: T, beta1: T, beta2: T, epsilon: T, grad: T) {T: type, use_locking: bool = false}",
        amsgrad,
    );
    ops.op(
        "ResourceApplyAdaMax(var: resource, m: resource, v: resource, beta1_power: T, lr: T, beta1: T, beta2: T, \
         epsilon: T, grad: T) {T: type, use_locking: bool = false}",
        adamax,
    );
    ops.op(
        "ResourceApplyRMSProp(var: resource, ms: resource, mom: resource, lr: T, rho: T, momentum: T, epsilon: T, \
         grad: T) {T: type, use_locking: bool = false}",
        rms_prop,
    );
    ops.op(
        "ResourceApplyCenteredRMSProp(var: resource, mg: resource, ms: resource, mom: resource, lr: T, rho: T, \
         momentum: T, epsilon: T, grad: T) {T: type, use_locking: bool = false}",
        centered_rms_prop,
    );
    ops.op(
        "ResourceApplyAdagrad(var: resource, accum: resource, lr: T, grad: T) {T: type, use_locking: bool = false, \
         update_slots: bool = true}",
        |cx| {
            let (variables, [rate], gradient) = operands(cx, 3)?;
            adagrad(cx, variables, [rate, rate.literal(0.0)], gradient)
        },
    );
    ops.op(
        "ResourceApplyAdagradV2(var: resource, accum: resource, lr: T, epsilon: T, grad: T) {T: type, \
         use_locking: bool = false, update_slots: bool = true}",
        |cx| {
            let (variables, scalars, gradient) = operands(cx, 4)?;
            adagrad(cx, variables, scalars, gradient)
        },
    );
    ops.op(
        "ResourceApplyAdadelta(var: resource, accum: resource, accum_update: resource, lr: T, rho: T, epsilon: T, \
         grad: T) {T: type, use_locking: bool = false}",
        adadelta,
    );
}

/// The leading `V` variables, the `S` scalars after them, and the gradient, which is the input at this index.
fn operands<'b, const V: usize, const S: usize>(
    cx: &mut Lowering<'_, 'b>,
    gradient_index: usize,
) -> Result<([Expr<'b>; V], [Expr<'b>; S], Expr<'b>)> {
    let gradient = cx.input(gradient_index)?;
    let (mut variables, mut scalars) = ([gradient; V], [gradient; S]);
    for (index, variable) in variables.iter_mut().enumerate() {
        *variable = cx.read(index, gradient.dtype())?;
        expect_same_shape(*variable, gradient)?;
    }
    for (index, scalar) in (V..).filter(|&index| index != gradient_index).zip(&mut scalars) {
        *scalar = cx.input(index)?;
        expect_rank(*scalar, 0, &format!("input {index}"))?;
    }
    Ok((variables, scalars, gradient))
}

fn store<'b, const V: usize>(cx: &mut Lowering<'_, 'b>, values: [Expr<'b>; V]) -> Result<()> {
    values.into_iter().enumerate().try_for_each(|(index, value)| cx.write(index, value))
}

/// A moving average after one more sample.
fn averaged<'b>(average: Expr<'b>, sample: Expr<'b>, decay: Expr<'b>) -> Expr<'b> {
    average + (sample - average) * (1.0 - decay)
}

fn momentum(cx: &mut Lowering) -> Result<()> {
    let ([weights, total], [rate, momentum], gradient) = operands(cx, 3)?;
    let total = total * momentum + gradient;
    let direction = if cx.attr("use_nesterov")? { gradient + total * momentum } else { total };
    store(cx, [weights - direction * rate, total])
}

fn keras_momentum(cx: &mut Lowering) -> Result<()> {
    let ([weights, velocity], [rate, momentum], gradient) = operands(cx, 3)?;
    let velocity = velocity * momentum - gradient * rate;
    let step = if cx.attr("use_nesterov")? { velocity * momentum - gradient * rate } else { velocity };
    store(cx, [weights + step, velocity])
}

/// Adam's rate, corrected for its averages' start at zero.
fn corrected<'b>(rate: Expr<'b>, beta1_power: Expr<'b>, beta2_power: Expr<'b>) -> Expr<'b> {
    rate * (1.0 - beta2_power).sqrt() / (1.0 - beta1_power)
}

fn adam(cx: &mut Lowering) -> Result<()> {
    let ([weights, mean, square], [power1, power2, rate, beta1, beta2, epsilon], gradient) = operands(cx, 9)?;
    let (mean, square) = (averaged(mean, gradient, beta1), averaged(square, gradient.square(), beta2));
    let direction = if cx.attr("use_nesterov")? { averaged(mean, gradient, beta1) } else { mean };
    store(cx, [weights - direction * corrected(rate, power1, power2) / (square.sqrt() + epsilon), mean, square])
}

fn amsgrad(cx: &mut Lowering) -> Result<()> {
    let ([weights, mean, square, peak], [power1, power2, rate, beta1, beta2, epsilon], gradient) = operands(cx, 10)?;
    let (mean, square) = (averaged(mean, gradient, beta1), averaged(square, gradient.square(), beta2));
    let peak = peak.max(square);
    store(cx, [weights - mean * corrected(rate, power1, power2) / (peak.sqrt() + epsilon), mean, square, peak])
}

fn adamax(cx: &mut Lowering) -> Result<()> {
    let ([weights, mean, peak], [power1, rate, beta1, beta2, epsilon], gradient) = operands(cx, 8)?;
    let (mean, peak) = (averaged(mean, gradient, beta1), (peak * beta2).max(gradient.abs()));
    store(cx, [weights - rate / (1.0 - power1) * (mean / (peak + epsilon)), mean, peak])
}

fn rms_prop(cx: &mut Lowering) -> Result<()> {
    let ([weights, square, step], [rate, decay, momentum, epsilon], gradient) = operands(cx, 7)?;
    let square = averaged(square, gradient.square(), decay);
    let step = step * momentum + gradient * rate / (square + epsilon).sqrt();
    store(cx, [weights - step, square, step])
}

fn centered_rms_prop(cx: &mut Lowering) -> Result<()> {
    let ([weights, mean, square, step], [rate, decay, momentum, epsilon], gradient) = operands(cx, 8)?;
    let (mean, square) = (averaged(mean, gradient, decay), averaged(square, gradient.square(), decay));
    let step = step * momentum + gradient * rate / (square - mean.square() + epsilon).sqrt();
    store(cx, [weights - step, mean, square, step])
}

fn adagrad<'b>(
    cx: &mut Lowering<'_, 'b>,
    [weights, total]: [Expr<'b>; 2],
    [rate, epsilon]: [Expr<'b>; 2],
    gradient: Expr<'b>,
) -> Result<()> {
    let total = if cx.attr("update_slots")? { total + gradient.square() } else { total };
    store(cx, [weights - gradient * rate / (total.sqrt() + epsilon), total])
}

fn adadelta(cx: &mut Lowering) -> Result<()> {
    let ([weights, square, step_square], [rate, decay, epsilon], gradient) = operands(cx, 6)?;
    let square = averaged(square, gradient.square(), decay);
    let step = (step_square + epsilon).sqrt() * (square + epsilon).rsqrt() * gradient;
    store(cx, [weights - step * rate, square, averaged(step_square, step.square(), decay)])
}
