//! Reverse-mode differentiation: one rule per primitive, each emitting ordinary primitives.
//!
//! Ties follow TensorFlow: a rectifier passes nothing at 0, `Max` and `Min` favour their first operand, a
//! reduced maximum shares its gradient equally, and a max pooling gives all of it to the first maximum. So do complex
//! numbers: the gradient of one has the derivative by its real part as its real part, and likewise the imaginary.

use std::f64::consts::FRAC_2_SQRT_PI;

use ringstep_tensor::{DType, Dims, Result, Shape, bail};
use rustc_hash::FxHashMap;

use crate::{BinaryOp, Conv, ConvPass, Expr, Marker, Node, Pool, PoolPass, Prim, UnaryOp, Value, loops};

/// The gradient of the sum of every `value * seed` with respect to each of `inputs`; `None` where nothing arrives.
///
/// Only floats and complex numbers carry gradients. Use [`Expr::watched`] for an input that is not a parameter.
pub fn gradients<'b>(seeds: &[(Expr<'b>, Expr<'b>)], inputs: &[Expr<'b>]) -> Result<Vec<Option<Expr<'b>>>> {
    let (Some(first), Some(last)) = (inputs.iter().map(|x| x.value()).min(), seeds.iter().map(|s| s.0.value()).max())
    else {
        return Ok(vec![None; inputs.len()]);
    };
    let builder = inputs[0].builder();
    let values = (first.0..=last.0).map(Value);
    let mut tape = Tape { gradients: FxHashMap::default(), of_results: FxHashMap::default() };
    let mut active: rustc_hash::FxHashSet<Value> = inputs.iter().map(|input| input.value()).collect();
    for value in values.clone() {
        if builder.with_node(value, |node| carries_gradient(node) && node.operands.iter().any(|x| active.contains(x))) {
            active.insert(value);
        }
    }
    for &(value, seed) in seeds.iter().filter(|(value, _)| active.contains(&value.value())) {
        tape.add(value, seed.broadcast_to(value.shape())?);
    }
    for y in values.rev().map(|value| builder.expr(value)) {
        let gradient = tape.gradients.get(&y.value()).copied();
        if gradient.is_none() && !tape.of_results.contains_key(&y.value()) {
            continue;
        }
        let node = y.node();
        let operands: Vec<_> = node.operands.iter().map(|&operand| builder.expr(operand)).collect();
        let outer = builder.set_origin(node.origin.clone());
        let step =
            builder.attempt(|| tape.propagate(&node.prim, &operands, y, gradient, &|x| active.contains(&x.value())));
        builder.set_origin(outer);
        step.map_err(|error| match &node.origin {
            Some(origin) => error.context(origin),
            None => error,
        })?;
    }
    Ok(inputs.iter().map(|input| tape.gradients.get(&input.value()).copied()).collect())
}

fn carries_gradient(node: &Node) -> bool {
    match node.prim {
        Prim::Marker(Marker::Stop) | Prim::Unary(UnaryOp::Sign | UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round) => {
            false
        }
        Prim::Override(..) | Prim::Scan(_) => true,
        _ => node.ty.dtype.is_inexact(),
    }
}

struct Tape<'b> {
    gradients: FxHashMap<Value, Expr<'b>>,
    /// For each `Override` and `Scan`, the gradients that have reached its results, by the primitive that reads each.
    of_results: FxHashMap<Value, Vec<(Prim, Expr<'b>)>>,
}

impl<'b> Tape<'b> {
    fn add(&mut self, value: Expr<'b>, gradient: Expr<'b>) {
        self.gradients.entry(value.value()).and_modify(|sum| *sum = *sum + gradient).or_insert(gradient);
    }

    fn propagate(
        &mut self,
        prim: &Prim,
        operands: &[Expr<'b>],
        y: Expr<'b>,
        gradient: Option<Expr<'b>>,
        is_active: &dyn Fn(Expr) -> bool,
    ) -> Result<()> {
        match (prim, gradient) {
            (Prim::Override(graph, results), _) => {
                let arrived = &self.of_results[&y.value()];
                let mut arguments = operands.to_vec();
                for (index, argument) in arguments[..*results].iter_mut().enumerate() {
                    let found = arrived.iter().find(|(reader, _)| *reader == Prim::Result(index));
                    *argument = found.map_or_else(|| y.builder().zeros(&argument.ty()), |(_, dy)| Ok(*dy))?;
                }
                let pairs = operands[*results..].iter().zip(y.builder().inline(graph, &arguments)?);
                pairs.filter(|(x, _)| is_active(**x)).for_each(|(&x, dx)| self.add(x, dx));
            }
            (Prim::Scan(scan), _) => {
                let pairs =
                    operands.iter().zip(loops::backward(scan, y, operands, &self.of_results[&y.value()], is_active)?);
                pairs
                    .filter(|(x, _)| is_active(**x))
                    .for_each(|(&x, dx)| dx.into_iter().for_each(|dx| self.add(x, dx)));
            }
            (Prim::Result(_) | Prim::Final(..) | Prim::Stack(..), Some(dy)) => {
                self.of_results.entry(operands[0].value()).or_default().push((prim.clone(), dy));
            }
            (_, Some(dy)) => {
                for (index, &x) in operands.iter().enumerate().filter(|(_, x)| is_active(**x)) {
                    // A holomorphic function multiplies a gradient by the conjugate of its derivative.
                    let conj = |x: Expr<'b>| if has_complex_derivative(prim) { x.conj() } else { x };
                    if let Some(dx) = rule(prim, operands, index, y, conj(dy))? {
                        self.add(x, conj(dx));
                    }
                }
            }
            (_, None) => {}
        }
        Ok(())
    }
}

/// Whether the rule for a primitive multiplies by a derivative that need not be real.
fn has_complex_derivative(prim: &Prim) -> bool {
    use BinaryOp::{Div, Mul, Pow};
    match prim {
        Prim::Unary(op) => !matches!(op, UnaryOp::Neg | UnaryOp::Conj),
        Prim::Binary(op) | Prim::Reduce(op, _) | Prim::Cumulative(op, _) | Prim::Scatter(_, Some(op)) => {
            matches!(op, Mul | Div | Pow)
        }
        _ => matches!(prim, Prim::Dot),
    }
}

/// The gradient for operand `index` of `y = prim(operands)`, given the gradient `dy` of `y`.
fn rule<'b>(prim: &Prim, operands: &[Expr<'b>], index: usize, y: Expr<'b>, dy: Expr<'b>) -> Result<Option<Expr<'b>>> {
    let x = operands[index];
    let zeros = |like: Expr<'b>| y.builder().zeros(&like.ty());
    let dx = match (prim, index) {
        (Prim::Unary(op), _) => unary(*op, x, y, dy)?,
        (Prim::Binary(op), _) => binary(*op, operands[0], operands[1], index == 0, y, dy)?,
        (Prim::Select, 1) => dy.when(operands[0], 0.0),
        (Prim::Select, _) => dy.unless(operands[0], 0.0),
        (Prim::Cast(_), _) => dy.cast(x.dtype()),
        (Prim::Marker(Marker::Refuse(reason)), _) => bail!(Unimplemented, "{reason}"),
        (Prim::Marker(_), _) => dy,
        (Prim::Reshape(_), _) => dy.reshape(x.shape())?,
        (Prim::Transpose(order), _) => {
            let mut inverse = order.clone();
            order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
            dy.transpose(&inverse)?
        }
        (Prim::Broadcast(_), _) => dy.sum_to(&x.shape())?,
        (Prim::Slice(spans), _) => dy.pad(spans.clone(), x.shape(), dy.literal(0.0))?,
        (Prim::Pad(spans, _), 0) => dy.slice(spans.clone())?,
        (Prim::Pad(spans, shape), _) => {
            (dy * zeros(operands[0])?.pad(spans.clone(), shape, dy.literal(1.0))?).reduce_all(BinaryOp::Add)?
        }
        (&Prim::Concat(axis), _) => {
            let start = operands[..index].iter().map(|part| part.shape()[axis]).sum();
            dy.slice_axis(axis, start..start + x.shape()[axis])?
        }
        (&Prim::Gather(at), _) => zeros(x)?.scatter(operands[1], dy, at, Some(BinaryOp::Add))?,
        (Prim::Scatter(_, Some(BinaryOp::Add)), 0) => dy,
        (&Prim::Scatter(at, None), 0) => dy.scatter(operands[1], zeros(operands[2])?, at, None)?,
        (&Prim::Scatter(at, None), _) => {
            // Of the updates to one row, only the last is kept.
            let turn = y.builder().iota(DType::I64, x.count())?.reshape(x.shape())?;
            let last = zeros(y.cast(DType::I64))?.scatter(operands[1], turn, at, None)?;
            dy.gather(operands[1], at)?.when(last.gather(operands[1], at)?.equal(turn), 0.0)
        }
        (&Prim::Scatter(at, Some(BinaryOp::Add)), _) => dy.gather(operands[1], at)?,
        (&Prim::Scatter(at, Some(BinaryOp::Mul)), 0) => {
            dy.scatter(operands[1], operands[2], at, Some(BinaryOp::Mul))?
        }
        (&Prim::Scatter(at, Some(BinaryOp::Mul)), _) => {
            let folded =
                |start: Expr<'b>, rows, op| start.scatter(operands[1], rows, at, Some(op))?.gather(operands[1], at);
            other_factors(
                x,
                |rows| folded(dy * operands[0], rows, BinaryOp::Mul),
                |rows| folded(zeros(y)?, rows, BinaryOp::Add),
            )?
        }
        (&Prim::Scatter(at, Some(BinaryOp::Max | BinaryOp::Min)), _) => {
            let [base, indices, updates] = [operands[0], operands[1], operands[2]];
            let won = [base.equal(y), updates.equal(y.gather(indices, at)?)].map(|won| won.cast(y.dtype()));
            let share = dy / won[0].scatter(indices, won[1], at, Some(BinaryOp::Add))?;
            if index == 0 { share * won[0] } else { share.gather(indices, at)? * won[1] }
        }
        (Prim::Reduce(op, shape), _) => reduction(*op, shape, x, y, dy)?,
        (&Prim::Cumulative(BinaryOp::Add, axis), _) => sums_from_end(dy, axis)?,
        (&Prim::Cumulative(BinaryOp::Mul, axis), _) => (sums_from_end(y * dy, axis)? / x).unless(x.equal(0.0), 0.0),
        (Prim::Dot, 0) => dy.dot(operands[1].matrix_transpose()?)?,
        (Prim::Dot, _) => operands[0].matrix_transpose()?.dot(dy)?,
        (Prim::Conv(conv), _) => convolution(conv, operands[1 - index], index, dy)?,
        (Prim::Routine(routine), _) => routine.gradient(operands, index, y, dy)?,
        (Prim::Pool(pool), _) => return pooling(pool, operands[0], index, dy),
        _ => bail!(Unimplemented, "there is no gradient for {prim}"),
    };
    Ok(Some(dx))
}

fn unary<'b>(op: UnaryOp, x: Expr<'b>, y: Expr<'b>, dy: Expr<'b>) -> Result<Expr<'b>> {
    use UnaryOp::*;
    Ok(match op {
        Neg => -dy,
        Conj => dy.conj(),
        Abs => dy * x.sign(),
        Relu => dy.when(y.greater(0.0), 0.0),
        Sqrt => dy * 0.5 / y,
        Rsqrt => dy * -0.5 * y * y.square(),
        Exp => dy * y,
        Expm1 => dy * x.exp(),
        Log => dy / x,
        Log1p => dy / (x + 1.0),
        Sigmoid => dy * y * (1.0 - y),
        Tanh => dy * (1.0 - y.square()),
        Erf => dy * FRAC_2_SQRT_PI * (-x.square()).exp(),
        Erfc => dy * -FRAC_2_SQRT_PI * (-x.square()).exp(),
        Sin => dy * x.cos(),
        Cos => -dy * x.sin(),
        Tan => dy * (y.square() + 1.0),
        Asin => dy * (1.0 - x.square()).rsqrt(),
        Acos => -dy * (1.0 - x.square()).rsqrt(),
        Atan => dy / (x.square() + 1.0),
        Sinh => dy * x.unary(Cosh),
        Cosh => dy * x.unary(Sinh),
        Asinh => dy / y.unary(Cosh),
        Acosh => dy / y.unary(Sinh),
        Atanh => dy / (1.0 - x.square()),
        Sign | Floor | Ceil | Round | Not => bail!(Internal, "{op:?} carries no gradient"),
    })
}

fn binary<'b>(op: BinaryOp, a: Expr<'b>, b: Expr<'b>, for_a: bool, y: Expr<'b>, dy: Expr<'b>) -> Result<Expr<'b>> {
    use BinaryOp::*;
    Ok(match (op, for_a) {
        (Add, _) | (Sub | Rem, true) => dy,
        (Sub, false) => -dy,
        (Mul, true) => dy * b,
        (Mul, false) => dy * a,
        (Div, true) => dy / b,
        (Div, false) => -dy * y / b,
        (Rem, false) => dy * ((y - a) / b).unary(UnaryOp::Round),
        (Pow, true) => dy * b * a.pow(b - 1.0),
        (Pow, false) if a.dtype().is_complex() => dy * y * a.unless(a.equal(0.0), 1.0).log(),
        (Pow, false) => dy * y * a.when(a.greater(0.0), 1.0).log(),
        (Max, true) => dy.when(a.greater_equal(b), 0.0),
        (Max, false) => dy.unless(a.greater_equal(b), 0.0),
        (Min, true) => dy.when(a.less_equal(b), 0.0),
        (Min, false) => dy.unless(a.less_equal(b), 0.0),
        (Atan2, true) => dy * b / (a.square() + b.square()),
        (Atan2, false) => -dy * a / (a.square() + b.square()),
        (FloorRem | And | Or | Xor | ShiftLeft | ShiftRight, _) => bail!(Internal, "{op:?} carries no gradient"),
    })
}

fn reduction<'b>(op: BinaryOp, reduced: &Shape, x: Expr<'b>, y: Expr<'b>, dy: Expr<'b>) -> Result<Expr<'b>> {
    let shape = x.shape();
    let axes: Dims = (0..shape.rank()).filter(|&axis| shape[axis] != reduced[axis]).collect();
    match op {
        BinaryOp::Add => dy.broadcast_to(shape),
        BinaryOp::Mul => Ok(dy * other_factors(x, |x| x.reduce(op, &axes), |x| x.sum(&axes))?),
        _ => {
            let won = x.equal(y).cast(x.dtype());
            Ok(won * (dy / won.sum(&axes)?))
        }
    }
}

/// For each element, the product of the others in its group, without dividing by a zero.
fn other_factors<'b>(
    x: Expr<'b>,
    group_product: impl Fn(Expr<'b>) -> Result<Expr<'b>>,
    group_sum: impl Fn(Expr<'b>) -> Result<Expr<'b>>,
) -> Result<Expr<'b>> {
    let is_zero = x.equal(0.0);
    let (zero, nonzero) = (is_zero.cast(x.dtype()), x.unless(is_zero, 1.0));
    Ok((group_product(nonzero)? / nonzero).when(group_sum(zero)?.equal(zero), 0.0))
}

fn sums_from_end(x: Expr<'_>, axis: usize) -> Result<Expr<'_>> {
    x.reverse(axis)?.apply(Prim::Cumulative(BinaryOp::Add, axis), &[])?.reverse(axis)
}

/// The three passes are the three partial derivatives of one trilinear form, so they are closed under gradients.
fn convolution<'b>(conv: &Conv, other: Expr<'b>, index: usize, dy: Expr<'b>) -> Result<Expr<'b>> {
    use ConvPass::*;
    let (pass, first, second) = match (conv.pass, index) {
        (Forward, 0) => (InputGrad, dy, other),
        (Forward, _) => (FilterGrad, other, dy),
        (InputGrad, 0) => (Forward, dy, other),
        (InputGrad, _) => (FilterGrad, dy, other),
        (FilterGrad, 0) => (InputGrad, other, dy),
        (FilterGrad, _) => (Forward, other, dy),
    };
    first.conv(second, Conv { pass, ..conv.clone() })
}

fn pooling<'b>(pool: &Pool, input: Expr<'b>, index: usize, dy: Expr<'b>) -> Result<Option<Expr<'b>>> {
    use PoolPass::*;
    let (pass, first, second) = match (pool.pass, index) {
        (Sum, _) => (SumGrad, dy, None),
        (SumGrad, _) => (Sum, dy, None),
        (MaxGrad | MaxPick, 0) => return Ok(None),
        (Max | MaxPick, _) => (MaxGrad, input, Some(dy)),
        (MaxGrad, _) => (MaxPick, input, Some(dy)),
    };
    first.pool(second, Pool { pass, ..pool.clone() }).map(Some)
}
