//! Optimizer steps that update a variable and its slots in one op.
//!
//! Each formula serves up to four ops: for reference or resource variables, and for a whole gradient or for its rows.

use ringstep_ir::{BinaryOp, Expr, Loop, Prim};
use ringstep_tensor::{DType, Result};

use super::common::{along, expect_rank, expect_same_shape};
use super::gather::ROWS;
use crate::Lowering;
use crate::registry::Registry;

/// Declares the named forms of one optimizer. The gradient, and its indices, come between `$before` and `$after`.
macro_rules! optimizer {
    ($ops:ident, $formula:expr, [$($form:ident)*], $name:ident $slots:tt, $before:literal, $after:literal,
     $attrs:literal) => {
        $(optimizer!(@$form $ops, |cx| apply(cx, $formula), $name $slots, $before, $after, $attrs);)*
    };
    (@Reference $ops:ident, $lower:expr, $name:ident($($slot:ident),*), $before:literal, $after:literal,
     $attrs:literal) => {
        $ops.op(concat!("Apply", stringify!($name), "(var: ref T, ", $(stringify!($slot), ": ref T, ",)* $before,
            $after, ") -> (out: ref T) {T: type, use_locking: bool = false", $attrs, "}"), $lower)
    };
    (@Resource $ops:ident, $lower:expr, $name:ident($($slot:ident),*), $before:literal, $after:literal,
     $attrs:literal) => {
        $ops.op(concat!("ResourceApply", stringify!($name), "(var: resource, ", $(stringify!($slot), ": resource, ",)*
            $before, $after, ") {T: type, use_locking: bool = false", $attrs, "}"), $lower)
    };
    (@ReferenceRows $ops:ident, $lower:expr, $name:ident($($slot:ident),*), $before:literal, $after:literal,
     $attrs:literal) => {
        $ops.op(concat!("SparseApply", stringify!($name), "(var: ref T, ", $(stringify!($slot), ": ref T, ",)* $before,
            ", indices: Tindices", $after, ") -> (out: ref T) {T: type, Tindices: type, use_locking: bool = false",
            $attrs, "}"), $lower)
    };
    (@ResourceRows $ops:ident, $lower:expr, $name:ident($($slot:ident),*), $before:literal, $after:literal,
     $attrs:literal) => {
        $ops.op(concat!("ResourceSparseApply", stringify!($name), "(var: resource, ",
            $(stringify!($slot), ": resource, ",)* $before, ", indices: Tindices", $after,
            ") {T: type, Tindices: type, use_locking: bool = false", $attrs, "}"), $lower)
    };
}

pub(super) fn declare(ops: &mut Registry) {
    optimizer!(ops, descent, [Reference Resource], GradientDescent(), "alpha: T, delta: T", "", "");
    optimizer!(ops, proximal_descent, [Reference Resource], ProximalGradientDescent(),
        "alpha: T, l1: T, l2: T, delta: T", "", "");
    optimizer!(ops, proximal_descent, [ReferenceRows ResourceRows], ProximalGradientDescent(),
        "alpha: T, l1: T, l2: T, grad: T", "", "");
    optimizer!(ops, momentum, [Reference Resource ReferenceRows ResourceRows], Momentum(accum),
        "lr: T, grad: T", ", momentum: T", ", use_nesterov: bool = false");
    optimizer!(ops, keras_momentum, [Resource ResourceRows], KerasMomentum(accum),
        "lr: T, grad: T", ", momentum: T", ", use_nesterov: bool = false");
    optimizer!(ops, adam, [Reference Resource], Adam(m, v),
        "beta1_power: T, beta2_power: T, lr: T, beta1: T, beta2: T, epsilon: T, grad: T", "",
        ", use_nesterov: bool = false");
    optimizer!(
        ops,
        amsgrad,
        [Resource],
        AdamWithAmsgrad(m, v, vhat),
        "beta1_power: T, beta2_power: T, lr: T, beta1: T, beta2: T, epsilon: T, grad: T",
        "",
        ""
    );
    optimizer!(ops, adamax, [Reference Resource], AdaMax(m, v),
        "beta1_power: T, lr: T, beta1: T, beta2: T, epsilon: T, grad: T", "", "");
    optimizer!(ops, rms_prop, [Reference Resource ReferenceRows ResourceRows], RMSProp(ms, mom),
        "lr: T, rho: T, momentum: T, epsilon: T, grad: T", "", "");
    optimizer!(ops, centered_rms_prop, [Reference Resource ReferenceRows ResourceRows], CenteredRMSProp(mg, ms, mom),
        "lr: T, rho: T, momentum: T, epsilon: T, grad: T", "", "");
    optimizer!(ops, bare_adagrad, [Reference Resource ReferenceRows ResourceRows], Adagrad(accum),
        "lr: T, grad: T", "", ", update_slots: bool = true");
    optimizer!(ops, adagrad, [Reference Resource ReferenceRows ResourceRows], AdagradV2(accum),
        "lr: T, epsilon: T, grad: T", "", ", update_slots: bool = true");
    optimizer!(ops, proximal_adagrad, [Reference Resource ReferenceRows ResourceRows], ProximalAdagrad(accum),
        "lr: T, l1: T, l2: T, grad: T", "", "");
    optimizer!(ops, dual_averaging, [Reference Resource ReferenceRows ResourceRows],
        AdagradDA(gradient_accumulator, gradient_squared_accumulator),
        "grad: T", ", lr: T, l1: T, l2: T, global_step: int64", "");
    optimizer!(ops, adadelta, [Reference Resource ReferenceRows ResourceRows], Adadelta(accum, accum_update),
        "lr: T, rho: T, epsilon: T, grad: T", "", "");
    optimizer!(ops, bare_ftrl, [Reference Resource ReferenceRows ResourceRows], Ftrl(accum, linear),
        "grad: T", ", lr: T, l1: T, l2: T, lr_power: T", ", multiply_linear_by_lr: bool = false");
    optimizer!(ops, ftrl, [Reference Resource ReferenceRows ResourceRows], FtrlV2(accum, linear),
        "grad: T", ", lr: T, l1: T, l2: T, l2_shrinkage: T, lr_power: T", ", multiply_linear_by_lr: bool = false");
    optimizer!(ops, add_sign, [Reference Resource], AddSign(m),
        "lr: T, alpha: T, sign_decay: T, beta: T, grad: T", "", "");
    optimizer!(ops, power_sign, [Reference Resource], PowerSign(m),
        "lr: T, logbase: T, sign_decay: T, beta: T, grad: T", "", "");
}

/// The values of `V` variables, `S` scalars, and the gradient.
type Step<'b, const V: usize, const S: usize> = ([Expr<'b>; V], [Expr<'b>; S], Expr<'b>);
/// The variables' new values.
type Updated<'b, const V: usize> = Result<[Expr<'b>; V]>;

fn apply<'b, const V: usize, const S: usize>(
    cx: &mut Lowering<'_, 'b>,
    formula: fn(&Lowering<'_, 'b>, Step<'b, V, S>) -> Updated<'b, V>,
) -> Result<()> {
    let (dtype, arguments) = (cx.attr("T")?, cx.instruction.op().map_or(&[][..], |op| &op.signature().inputs));
    let unset = cx.builder().constant(false);
    let (mut variables, mut scalars, mut gradient, mut indices) = ([unset; V], [unset; S], unset, None);
    let mut next_scalar = scalars.iter_mut();
    for (index, argument) in arguments.iter().enumerate() {
        match &argument.name[..] {
            _ if index < V => variables[index] = cx.read(index, dtype)?,
            "grad" | "delta" => gradient = cx.input(index)?,
            "indices" => indices = Some(cx.input(index)?),
            name => {
                let scalar = cx.input(index)?;
                expect_rank(scalar, 0, name)?;
                next_scalar.next().into_iter().for_each(|place| *place = scalar.cast(dtype));
            }
        }
    }
    variables.iter().try_for_each(|&variable| expect_same_shape(variable, variables[0]))?;
    let step = |cx: &Lowering<'_, 'b>, values: [Expr<'b>; V]| {
        expect_same_shape(values[0], gradient)?;
        formula(cx, (values, scalars, gradient))
    };
    let updated = match indices {
        None => step(cx, variables)?,
        Some(indices) => {
            expect_rank(indices, 1, "the indices")?;
            let indices = cx.checked_indices(indices, variables[0].size(0)?, "index")?;
            let (earlier, repeats) = repetitions(indices)?;
            let rounds = cx.bound_of(repeats)? + 1;
            update_rows(variables, indices, earlier, rounds, |values| step(cx, values))?
        }
    };
    updated.into_iter().enumerate().try_for_each(|(index, value)| cx.write(index, value))?;
    if arguments[0].is_ref { cx.forward(0) } else { Ok(()) }
}

/// For each index, the position of the one before it that is equal, or -1; and how many before it are equal.
fn repetitions(indices: Expr<'_>) -> Result<(Expr<'_>, Expr<'_>)> {
    let order = indices.apply(Prim::ArgSort(BinaryOp::Min, indices.size(indices.last_axis()?)?), &[])?;
    let (sorted, place) = (indices.gather(order, ROWS)?, indices.builder().iota(DType::I64, indices.count())?);
    let is_repeat = sorted.equal(sorted.gather(place - 1.0, ROWS)?) & place.greater(0.0);
    let earlier = order.scatter(order, order.gather(place - 1.0, ROWS)?.when(is_repeat, -1.0), ROWS, None)?;
    Ok((earlier, place - place.unless(is_repeat, 0.0).apply(Prim::Cumulative(BinaryOp::Max, 0), &[])?))
}

/// A row that is named again takes another step. Each round settles one more repetition, of all rows at once.
fn update_rows<'b, const V: usize>(
    mut tables: [Expr<'b>; V],
    indices: Expr<'b>,
    earlier: Expr<'b>,
    rounds: usize,
    step: impl Fn([Expr<'b>; V]) -> Updated<'b, V>,
) -> Updated<'b, V> {
    let mut stored = tables;
    stored.iter_mut().try_for_each(|table| table.gather(indices, ROWS).map(|rows| *table = rows))?;
    let mut rows = step(stored)?.to_vec();
    if rounds > 1 && rows[0].count() > 0 {
        let is_first = along(earlier.less(0.0), 0, rows[0].rank())?;
        let mut open = Loop::open(indices.builder(), rounds - 1);
        for (start, &settled) in stored.iter_mut().zip(&rows) {
            *start = start.when(is_first, open.carry(settled).gather(earlier, ROWS)?);
        }
        rows = open.close(&step(stored)?, &[])?.0;
    }
    for (table, rows) in tables.iter_mut().zip(rows) {
        *table = table.scatter(indices, rows, ROWS, None)?;
    }
    Ok(tables)
}

/// A moving average after one more sample.
fn averaged<'b>(average: Expr<'b>, sample: Expr<'b>, decay: Expr<'b>) -> Expr<'b> {
    average + (sample - average) * (1.0 - decay)
}

/// `x`, nearer to zero by `amount` but not beyond it.
fn shrunk<'b>(x: Expr<'b>, amount: Expr<'b>) -> Expr<'b> {
    x.sign() * (x.abs() - amount.max(0.0)).max(0.0)
}

fn check_penalties<'b>(cx: &Lowering<'_, 'b>, penalties: &[Expr<'b>]) -> Result<()> {
    penalties.iter().try_for_each(|&penalty| cx.check(penalty.greater_equal(0.0), penalty, "a penalty cannot be {}"))
}

fn descent<'b>(_: &Lowering, ([weights], [rate], gradient): Step<'b, 1, 1>) -> Updated<'b, 1> {
    Ok([weights - gradient * rate])
}

fn proximal_descent<'b>(_: &Lowering, ([weights], [rate, l1, l2], gradient): Step<'b, 1, 3>) -> Updated<'b, 1> {
    Ok([shrunk(weights - gradient * rate, rate * l1) / (1.0 + l2 * rate)])
}

fn momentum<'b>(cx: &Lowering, ([weights, total], [rate, momentum], gradient): Step<'b, 2, 2>) -> Updated<'b, 2> {
    let total = total * momentum + gradient;
    let direction = if cx.attr("use_nesterov")? { gradient + total * momentum } else { total };
    Ok([weights - direction * rate, total])
}

fn keras_momentum<'b>(cx: &Lowering, step: Step<'b, 2, 2>) -> Updated<'b, 2> {
    let ([weights, velocity], [rate, momentum], gradient) = step;
    let velocity = velocity * momentum - gradient * rate;
    let change = if cx.attr("use_nesterov")? { velocity * momentum - gradient * rate } else { velocity };
    Ok([weights + change, velocity])
}

/// Adam's rate, corrected for its averages' start at zero.
fn corrected<'b>(rate: Expr<'b>, beta1_power: Expr<'b>, beta2_power: Expr<'b>) -> Expr<'b> {
    rate * (1.0 - beta2_power).sqrt() / (1.0 - beta1_power)
}

fn adam<'b>(cx: &Lowering, step: Step<'b, 3, 6>) -> Updated<'b, 3> {
    let ([weights, mean, square], [power1, power2, rate, beta1, beta2, epsilon], gradient) = step;
    let (mean, square) = (averaged(mean, gradient, beta1), averaged(square, gradient.square(), beta2));
    let direction = if cx.attr("use_nesterov")? { averaged(mean, gradient, beta1) } else { mean };
    Ok([weights - direction * corrected(rate, power1, power2) / (square.sqrt() + epsilon), mean, square])
}

fn amsgrad<'b>(_: &Lowering, step: Step<'b, 4, 6>) -> Updated<'b, 4> {
    let ([weights, mean, square, peak], [power1, power2, rate, beta1, beta2, epsilon], gradient) = step;
    let (mean, square) = (averaged(mean, gradient, beta1), averaged(square, gradient.square(), beta2));
    let peak = peak.max(square);
    Ok([weights - mean * corrected(rate, power1, power2) / (peak.sqrt() + epsilon), mean, square, peak])
}

fn adamax<'b>(_: &Lowering, step: Step<'b, 3, 5>) -> Updated<'b, 3> {
    let ([weights, mean, peak], [power1, rate, beta1, beta2, epsilon], gradient) = step;
    let (mean, peak) = (averaged(mean, gradient, beta1), (peak * beta2).max(gradient.abs()));
    Ok([weights - rate / (1.0 - power1) * (mean / (peak + epsilon)), mean, peak])
}

fn rms_prop<'b>(_: &Lowering, step: Step<'b, 3, 4>) -> Updated<'b, 3> {
    let ([weights, square, change], [rate, decay, momentum, epsilon], gradient) = step;
    let square = averaged(square, gradient.square(), decay);
    let change = change * momentum + gradient * rate / (square + epsilon).sqrt();
    Ok([weights - change, square, change])
}

fn centered_rms_prop<'b>(_: &Lowering, step: Step<'b, 4, 4>) -> Updated<'b, 4> {
    let ([weights, mean, square, change], [rate, decay, momentum, epsilon], gradient) = step;
    let (mean, square) = (averaged(mean, gradient, decay), averaged(square, gradient.square(), decay));
    let change = change * momentum + gradient * rate / (square - mean.square() + epsilon).sqrt();
    Ok([weights - change, mean, square, change])
}

fn adagrad<'b>(cx: &Lowering, ([weights, total], [rate, epsilon], gradient): Step<'b, 2, 2>) -> Updated<'b, 2> {
    let total = if cx.attr("update_slots")? { total + gradient.square() } else { total };
    Ok([weights - gradient * rate / (total.sqrt() + epsilon), total])
}

fn bare_adagrad<'b>(cx: &Lowering, (variables, [rate], gradient): Step<'b, 2, 1>) -> Updated<'b, 2> {
    adagrad(cx, (variables, [rate, rate.literal(0.0)], gradient))
}

fn proximal_adagrad<'b>(cx: &Lowering<'_, 'b>, step: Step<'b, 2, 3>) -> Updated<'b, 2> {
    let ([weights, total], [rate, l1, l2], gradient) = step;
    cx.check(rate.greater(0.0), rate, "lr cannot be {}")?;
    check_penalties(cx, &[l1, l2])?;
    let total = total + gradient.square();
    let [weights] = proximal_descent(cx, ([weights], [rate * total.rsqrt(), l1, l2], gradient))?;
    Ok([weights, total])
}

fn dual_averaging<'b>(_: &Lowering, step: Step<'b, 3, 4>) -> Updated<'b, 3> {
    let ([_, total, squares], [rate, l1, l2, steps], gradient) = step;
    let (total, squares) = (total + gradient, squares + gradient.square());
    Ok([-rate * shrunk(total, l1 * steps) / (l2 * steps * rate + squares.sqrt()), total, squares])
}

fn adadelta<'b>(_: &Lowering, step: Step<'b, 3, 3>) -> Updated<'b, 3> {
    let ([weights, square, change_square], [rate, decay, epsilon], gradient) = step;
    let square = averaged(square, gradient.square(), decay);
    let change = (change_square + epsilon).sqrt() * (square + epsilon).rsqrt() * gradient;
    Ok([weights - change * rate, square, averaged(change_square, change.square(), decay)])
}

fn ftrl<'b>(cx: &Lowering<'_, 'b>, step: Step<'b, 3, 5>) -> Updated<'b, 3> {
    let ([weights, before, linear], [rate, l1, l2, shrinkage, power], gradient) = step;
    let is_scaled = cx.attr("multiply_linear_by_lr")?;
    // TensorFlow checks these only in the forms for rows.
    if cx.attrs().find("Tindices").is_some() {
        cx.check(if is_scaled { rate.greater_equal(0.0) } else { rate.greater(0.0) }, rate, "lr cannot be {}")?;
        cx.check(power.less_equal(0.0), power, "lr_power cannot be {}")?;
        check_penalties(cx, &[l1, l2, shrinkage])?;
    }
    let (scale, divisor) = if is_scaled { (rate, rate.literal(1.0)) } else { (rate.literal(1.0), rate) };
    let raised = |total: Expr<'b>| if power.is_all(-0.5) { total.sqrt() } else { total.pow(-power) };
    let total = before + gradient.square();
    let penalized = gradient + 2.0 * shrinkage * weights;
    let linear = linear + (penalized * scale - (raised(total) - raised(before)) / divisor * weights);
    let pull = -shrunk(linear, l1 * scale);
    Ok([(pull / (raised(total) / divisor + 2.0 * l2 * scale)).unless(pull.equal(0.0), 0.0), total, linear])
}

fn bare_ftrl<'b>(cx: &Lowering<'_, 'b>, step: Step<'b, 3, 4>) -> Updated<'b, 3> {
    let (variables, [rate, l1, l2, power], gradient) = step;
    ftrl(cx, (variables, [rate, l1, l2, rate.literal(0.0), power], gradient))
}

fn add_sign<'b>(_: &Lowering, step: Step<'b, 2, 4>) -> Updated<'b, 2> {
    let ([weights, mean], [rate, alpha, sign_decay, beta], gradient) = step;
    let mean = averaged(mean, gradient, beta);
    Ok([weights - rate * (alpha + sign_decay * gradient.sign() * mean.sign()) * gradient, mean])
}

fn power_sign<'b>(_: &Lowering, step: Step<'b, 2, 4>) -> Updated<'b, 2> {
    let ([weights, mean], [rate, log_base, sign_decay, beta], gradient) = step;
    let mean = averaged(mean, gradient, beta);
    Ok([weights - rate * (log_base * sign_decay * gradient.sign() * mean.sign()).exp() * gradient, mean])
}
