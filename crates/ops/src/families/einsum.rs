//! Einstein summation, as transposes around one matrix product.

use ringstep_ir::Expr;
use ringstep_tensor::{Dims, Result, Shape, bail, ensure};

use super::diagonals::{place_diagonal, take_diagonal};
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op("Einsum(inputs: N*T) -> (output: T) {equation: string, N: int, T: type}", einsum);
}

#[derive(Clone, Copy, PartialEq)]
enum Label {
    Letter(char),
    /// An axis of the ellipsis, counted from its end. These broadcast.
    Unnamed(usize),
}

/// The labels of a subscript whose ellipsis, if it has one, stands for so many axes.
fn labels(subscript: &str, unnamed: usize) -> Vec<Label> {
    match subscript.split_once("...") {
        None => subscript.chars().map(Label::Letter).collect(),
        Some((before, after)) => {
            let middle = (0..unnamed).rev().map(Label::Unnamed);
            before.chars().map(Label::Letter).chain(middle).chain(after.chars().map(Label::Letter)).collect()
        }
    }
}

/// The positions of the first label that occurs twice.
fn repeated(labels: &[Label]) -> Option<(usize, usize)> {
    (0..labels.len()).find_map(|second| Some((labels[..second].iter().position(|&l| l == labels[second])?, second)))
}

fn filtered(labels: &[Label], keep: impl Fn(&Label) -> bool) -> Vec<Label> {
    labels.iter().copied().filter(keep).collect()
}

/// A tensor with a label for each axis.
struct Term<'b> {
    value: Expr<'b>,
    labels: Vec<Label>,
}

impl<'b> Term<'b> {
    /// A repeated label takes the diagonal, so that all labels differ.
    fn new(mut value: Expr<'b>, mut labels: Vec<Label>) -> Result<Self> {
        ensure!(labels.len() == value.rank(), "{} labels do not fit the shape {}", labels.len(), value.shape());
        while let Some((first, second)) = repeated(&labels) {
            ensure!(value.size(first)? == value.size(second)?, "a repeated label has two sizes in {}", value.shape());
            let last = value.last_axis()?;
            value = take_diagonal(value.move_axis(second, last)?.move_axis(first, last)?, 0)?;
            value = value.move_axis(last - 1, first)?;
            labels.remove(second);
        }
        Ok(Self { value, labels })
    }

    fn has(&self, label: &Label) -> bool {
        self.labels.contains(label)
    }

    fn axes(&self, labels: &[Label]) -> Dims {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn sizes(&self, labels: &[Label]) -> Shape {
        let shape = self.value.shape();
        self.axes(labels).iter().map(|&axis| shape[axis]).collect()
    }

    /// The value with these labels in this order, summed over the others.
    fn arranged(&self, labels: &[Label]) -> Result<Expr<'b>> {
        let summed = self.axes(&filtered(&self.labels, |label| !labels.contains(label)));
        let order = [&self.axes(labels)[..], &summed[..]].concat();
        self.value.sum(&summed)?.transpose(&order)?.reshape(self.sizes(labels))
    }

    /// A batch of matrices whose rows and columns each run over several labels.
    fn matrices(&self, batch: &[Label], rows: &[Label], columns: &[Label]) -> Result<Expr<'b>> {
        let matrix = [self.sizes(rows).count(), self.sizes(columns).count()];
        self.arranged(&[batch, rows, columns].concat())?.reshape([&self.sizes(batch)[..], &matrix].concat())
    }
}

fn contract<'b>(left: &Term<'b>, right: &Term<'b>, wanted: &[Label]) -> Result<Term<'b>> {
    // The first label is usually the batch of examples, which should stay outermost.
    // If either order leaves it there, the last label should stay innermost.
    let swaps = match wanted {
        [first, ..] if !left.has(first) => true,
        [first, .., last] => right.has(first) && !right.has(last) && wanted.iter().any(|label| !left.has(label)),
        _ => false,
    };
    if swaps {
        return contract(right, left, wanted);
    }
    let named = filtered(&left.labels, |label| right.has(label) && matches!(label, Label::Letter(_)));
    let agree = left.sizes(&named) == right.sizes(&named);
    ensure!(agree, "a label has different sizes in {} and {}", left.value.shape(), right.value.shape());
    let batch = filtered(wanted, |label| left.has(label) && right.has(label));
    let (rows, columns) = (filtered(wanted, |label| !right.has(label)), filtered(wanted, |label| !left.has(label)));
    let depth = filtered(&named, |label| !wanted.contains(label));
    let (lhs, rhs) = (left.matrices(&batch, &rows, &depth)?, right.matrices(&batch, &depth, &columns)?);
    let product = if depth.is_empty() { lhs * rhs } else { lhs.dot(rhs)? };
    lhs.builder().status()?;
    let shape = [&product.shape()[..batch.len()], &left.sizes(&rows), &right.sizes(&columns)].concat();
    Ok(Term { value: product.reshape(shape)?, labels: [batch, rows, columns].concat() })
}

/// The value with the wanted labels, of which a repeated one makes a diagonal.
fn spread<'b>(term: &Term<'b>, wanted: &[Label]) -> Result<Expr<'b>> {
    let Some((first, second)) = repeated(wanted) else { return term.arranged(wanted) };
    let last = wanted.len() - 1;
    let diagonal = spread(term, &[&wanted[..second], &wanted[second + 1..]].concat())?.move_axis(first, last - 1)?;
    let shape = [&diagonal.shape()[..], &[diagonal.size(last - 1)?]].concat();
    place_diagonal(diagonal, &shape.into(), 0, diagonal.literal(0.0))?
        .move_axis(last - 1, first)?
        .move_axis(last, second)
}

fn einsum(cx: &mut Lowering) -> Result<()> {
    const LONGEST: usize = 256;
    let (equation, operands) = (cx.attr::<String>("equation")?, cx.input_list(0..cx.input_count())?);
    ensure!(equation.len() <= LONGEST, "the equation is longer than {LONGEST} characters");
    let Some((inputs, output)) = equation.split_once("->") else {
        bail!(InvalidArgument, "the equation '{equation}' has no ->")
    };
    let subscripts: Vec<_> = inputs.split(',').collect();
    let is_plain = |subscript: &&str| !subscript.replacen("...", "", 1).contains(['.', '>', ',']);
    let fits = subscripts.len() == operands.len() && subscripts.iter().chain([&output]).all(is_plain);
    ensure!(fits, "the equation '{equation}' does not describe {} inputs", operands.len());
    let (mut terms, mut most_unnamed) = (Vec::new(), 0);
    for (subscript, operand) in subscripts.into_iter().zip(operands) {
        let unnamed = operand.rank().saturating_sub(labels(subscript, 0).len());
        terms.push(Term::new(operand, labels(subscript, unnamed))?);
        most_unnamed = most_unnamed.max(unnamed);
    }
    let wanted = labels(output, most_unnamed);
    ensure!(most_unnamed == 0 || output.contains("..."), "the output of '{equation}' needs an ellipsis");
    let is_given = wanted.iter().all(|label| terms.iter().any(|term| term.has(label)));
    ensure!(is_given, "the output of '{equation}' has a label that no input has");
    let mut distinct = wanted.clone();
    while let Some((_, second)) = repeated(&distinct) {
        distinct.remove(second);
    }
    cx.output(match &terms[..] {
        [only] => spread(only, &wanted)?,
        [left, right] => spread(&contract(left, right, &distinct)?, &wanted)?,
        _ => bail!(InvalidArgument, "there must be one or two inputs, not {}", terms.len()),
    })
}
