//! Keras's `class_weight`: each example's loss counts as much as its class does.

use ringstep_ir::Expr;
use ringstep_tensor::{DType, Result, Tensor, ensure, error};

use super::Loss;
use super::options::check_amount;
use super::scores::arg_max;
use crate::listed;

/// Bounds the table where a signature does not tell the number of classes.
const MAX_CLASSES: usize = 1 << 24;

pub fn check(weights: &[(String, f64)], loss: Loss) -> Result<()> {
    ensure!(weights.is_empty() || loss.classifies(), "class weights need a loss over classes, which {loss} is not");
    weights
        .iter()
        .try_for_each(|(class, weight)| check_amount(format_args!("the weight of the class `{class}`"), *weight))
}

/// The weight of each class up to the last that has one. `width` is the number of scores, if that is known.
pub fn table(weights: &[(String, f64)], names: &[String], width: Option<usize>) -> Result<Tensor> {
    let count = width.map_or(MAX_CLASSES, |width| width.max(2));
    let mut table = Vec::new();
    for (class, weight) in weights {
        let number = names.iter().position(|name| name == class).or_else(|| class.parse().ok());
        let number = number.filter(|&number| number < count).ok_or_else(|| {
            let known = if names.is_empty() { format!("numbered 0 to {}", count - 1) } else { listed(names) };
            error!(InvalidArgument, "there is no class `{class}` to weigh; the classes are {known}")
        })?;
        table.resize(table.len().max(number + 1), None);
        ensure!(table[number].replace(*weight as f32).is_none(), "the class `{class}` has two weights");
    }
    Ok(Tensor::vector(&Vec::from_iter(table.into_iter().map(|weight| weight.unwrap_or(1.0)))))
}

/// The weight of each label, with a last axis of size 1 in place of the scores of an output of this shape.
pub fn look_up<'b>(table: Expr<'b>, labels: Expr<'b>, output: &[usize], loss: Loss) -> Result<Expr<'b>> {
    let (rows, width) = match output {
        [] | [_] => (output, 1),
        [rows @ .., width] => (rows, *width),
    };
    let (last, count) = (table.count() - 1, width.max(2));
    ensure!(last < count, "there is no class `{last}` to weigh; the classes are numbered 0 to {}", count - 1);
    let class = match loss.is_sparse() || width == 1 {
        // A soft binary label belongs to the nearer class, and one half to class 0.
        true if labels.dtype().is_float() => labels.greater(0.5),
        true => labels,
        false => arg_max(labels.reshape(output)?)?,
    };
    let class = class.cast(DType::I32).reshape([rows, &[1]].concat())?;
    let is_class = class.equal(class.builder().iota(DType::I32, table.count())?);
    Ok(table.when(is_class, 0.0).sum(&[rows.len()])?.when(class.less_equal(last as f64), 1.0))
}
