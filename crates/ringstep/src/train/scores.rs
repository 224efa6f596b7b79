//! Reading from a traced graph whether a model gives logits or probabilities.

use std::collections::HashSet;

use ringstep_ir::{BinaryOp, Expr, Prim, UnaryOp};
use ringstep_tensor::{DType, Result};

/// The function that turns logits into probabilities.
#[derive(Clone, Copy, PartialEq)]
pub enum Activation {
    Softmax,
    Sigmoid,
}

/// A classifier's output, and what it means.
#[derive(Clone, Copy)]
pub enum Scores<'b> {
    Logits(Expr<'b>),
    Probabilities(Expr<'b>),
}

impl<'b> Scores<'b> {
    /// Takes `output` for probabilities if it is made from nothing but softmaxes and sigmoids, unless told otherwise.
    pub fn read(output: Expr<'b>, from_logits: Option<bool>) -> Self {
        let is_logits = from_logits.unwrap_or_else(|| !is_made_of_activations(output));
        if is_logits { Self::Logits(output) } else { Self::Probabilities(output) }
    }

    /// The logits behind the probabilities where the graph has them, for a loss that implies this activation.
    pub fn unactivated(self, implied: Activation) -> Result<Self> {
        let Self::Probabilities(output) = self else { return Ok(self) };
        let is_view = |prim: &Prim| matches!(prim, Prim::Reshape(_)) || matches!(prim, Prim::Cast(to) if to.is_float());
        let mut source = output;
        while let Some(operands) = source.operands_if(is_view).filter(|operands| operands[0].dtype().is_float()) {
            source = operands[0];
        }
        let Some((activation, logits)) = activation_of(source) else { return Ok(self) };
        let keeps_classes = activation == Activation::Sigmoid || source.shape().last() == output.shape().last();
        // Keras takes the logits of a last layer's activation even if the loss implies the other one.
        if source == output || (activation == implied && keeps_classes) {
            return Ok(Self::Logits(logits.cast(output.dtype()).reshape(output.shape())?));
        }
        Ok(self)
    }

    pub fn values(self) -> Expr<'b> {
        let (Self::Logits(values) | Self::Probabilities(values)) = self;
        values
    }

    /// Whether each probability is above one half.
    pub fn is_likely(self) -> Expr<'b> {
        self.values().greater(if matches!(self, Self::Logits(_)) { 0.0 } else { 0.5 })
    }

    /// The number of the most likely class, of two if there is a single score.
    pub fn class(self) -> Result<Expr<'b>> {
        match self.values().shape()[..] {
            [] | [_] => Ok(self.is_likely().cast(DType::I64)),
            [ref rows @ .., 1] => self.is_likely().cast(DType::I64).reshape(rows),
            [ref rows @ .., _] => arg_max(self.values())?.reshape(rows),
        }
    }
}

/// The position of the first maximum along the last axis, which stays with size 1.
pub fn arg_max(values: Expr<'_>) -> Result<Expr<'_>> {
    values.apply(Prim::ArgReduce(BinaryOp::Max, values.last_axis()?), &[])
}

/// The activation that computes `y`, and its argument.
fn activation_of(y: Expr<'_>) -> Option<(Activation, Expr<'_>)> {
    if let Some(operands) = y.operands_if(|prim| *prim == Prim::Unary(UnaryOp::Sigmoid)) {
        return Some((Activation::Sigmoid, operands[0]));
    }
    let weights = y.operands_if(|prim| *prim == Prim::Binary(BinaryOp::Div))?[0];
    let shifted = weights.operands_if(|prim| *prim == Prim::Unary(UnaryOp::Exp))?[0];
    let logits = shifted.operands_if(|prim| *prim == Prim::Binary(BinaryOp::Sub))?[0];
    // The builder shares equal nodes, so the softmax of the candidate is `y` itself or the pattern was another.
    (logits.softmax().ok()? == y).then_some((Activation::Softmax, logits))
}

/// Whether `y` is `x / sum(x)` along any axes, as every softmax is.
fn is_normalized(y: Expr<'_>) -> bool {
    let Some(parts) = y.operands_if(|prim| *prim == Prim::Binary(BinaryOp::Div)) else { return false };
    let summed = parts[1].unbroadcast().operands_if(|prim| matches!(prim, Prim::Reduce(BinaryOp::Add, _)));
    summed.is_some_and(|summed| summed[0] == parts[0])
}

/// Whether `output` only moves, averages, multiplies or clips the results of softmaxes and sigmoids.
fn is_made_of_activations(output: Expr<'_>) -> bool {
    use BinaryOp::{Add, Div, Max, Min, Mul, Sub};
    let (mut pending, mut seen, mut found) = (vec![output], HashSet::new(), false);
    while let Some(y) = pending.pop() {
        let node = y.node();
        if !seen.insert(y.value()) || !node.ty.dtype.is_float() {
            continue;
        }
        let operands = node.operands.iter().map(|&operand| y.builder().expr(operand));
        match node.prim {
            _ if is_normalized(y) => found = true,
            Prim::Unary(UnaryOp::Sigmoid) => found = true,
            Prim::Const(_) => {}
            Prim::Binary(Sub) if !y.builder().expr(node.operands[0]).is_all(1.0) => return false,
            Prim::Binary(Add | Sub | Mul | Div | Max | Min) | Prim::Reduce(..) | Prim::Select => {
                pending.extend(operands)
            }
            Prim::Reshape(_) | Prim::Transpose(_) | Prim::Broadcast(_) | Prim::Slice(_) | Prim::Concat(_) => {
                pending.extend(operands)
            }
            Prim::Cast(_) | Prim::Marker(_) | Prim::Gather(_) => pending.extend(operands),
            _ => return false,
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use ringstep_ir::{Builder, Type};

    use super::*;

    #[test]
    fn outputs_are_read_from_the_graph() -> Result<()> {
        let builder = Builder::default();
        let [x, other] = [(); 2].map(|()| builder.param(Type::new(DType::F32, [2, 6])));
        let read = |output, implied| -> Result<_> {
            Ok(match Scores::read(output, None).unactivated(implied)? {
                Scores::Logits(logits) if logits == output => "logits",
                Scores::Logits(logits) if logits == x.reshape(output.shape())? => "the logits behind",
                Scores::Probabilities(values) if values == output => "probabilities",
                _ => "something else",
            })
        };
        let cases = [
            (x, Activation::Softmax, "logits"),
            (x.log_softmax()?, Activation::Softmax, "logits"),
            (x * x.sigmoid(), Activation::Sigmoid, "logits"),
            (x.softmax()?.dot(other.matrix_transpose()?)?, Activation::Softmax, "logits"),
            (x.softmax()?, Activation::Softmax, "the logits behind"),
            (x.sigmoid(), Activation::Softmax, "the logits behind"),
            (x.softmax()?.reshape([2, 1, 6])?, Activation::Softmax, "the logits behind"),
            (x.sigmoid().reshape([12])?, Activation::Sigmoid, "the logits behind"),
            (x.softmax()?.reshape([2, 2, 3])?, Activation::Softmax, "probabilities"),
            ((x.softmax()? + other.softmax()?) / 2.0, Activation::Softmax, "probabilities"),
            (Expr::concat(&[1.0 - x.sigmoid(), x.sigmoid()], 1)?, Activation::Softmax, "probabilities"),
            (x.exp() / x.exp().sum(&[0])?, Activation::Softmax, "probabilities"),
        ];
        for (case, (output, implied, expected)) in cases.into_iter().enumerate() {
            assert_eq!(read(output, implied)?, expected, "case {case}");
        }
        Ok(())
    }
}
