//! Conditionals.

use ringstep_ir::{Expr, Type};
use ringstep_tensor::{PartialShape, Result, Shape, bail, ensure};

use super::{is_true, truth};
use crate::families::common::alike;
use crate::registry::Registry;
use crate::trace::{Operand, Tracer};
use crate::{FunctionRef, Kernel, Lowering};

pub(super) fn declare(ops: &mut Registry) {
    use Kernel::{Control, Forwarding};
    alike!(ops, "(cond: Tcond, input: Tin) -> (output: Tout) {Tcond: type, Tin: list(type), Tout: list(type), \
         then_branch: func, else_branch: func, output_shapes: list(shape) = []}", If | StatelessIf => Control(branch));
    alike!(ops, "(branch_index: int32, input: Tin) -> (output: Tout) {Tin: list(type), Tout: list(type), \
         branches: list(func), output_shapes: list(shape) = []}", Case | StatelessCase => Control(branch));
    ops.declare("Switch(data: T, pred: bool) -> (output_false: T, output_true: T) {T: type}", Forwarding(switch));
    ops.declare(
        "RefSwitch(data: ref T, pred: bool) -> (output_false: ref T, output_true: ref T) {T: type}",
        Forwarding(switch),
    );
    ops.declare("Merge(inputs: N*T) -> (output: T, value_index: int32) {T: type, N: int}", Forwarding(merge));
    ops.declare(
        "RefMerge(inputs: ref N*T) -> (output: ref T, value_index: int32) {T: type, N: int}",
        Forwarding(merge),
    );
    ops.declare("RefIdentity(input: ref T) -> (output: ref T) {T: type}", Forwarding(|cx| cx.forward(0)));
    ops.op("ControlTrigger()", |_| Ok(()));
    ops.op("ToBool(input: T) -> (output: bool) {T: type}", |cx| {
        cx.input(0).and_then(truth).and_then(|truth| cx.output(truth))
    });
    // It fills a result that only the other branch has, and is never read.
    ops.op("FakeParam() -> (output: dtype) {dtype: type, shape: shape}", |cx| {
        let shape: Shape =
            cx.attr::<PartialShape>("shape")?.0.into_iter().flatten().map(|size| size.unwrap_or(0)).collect();
        cx.output(cx.builder().zeros(&Type::new(cx.attr("dtype")?, shape))?)
    });
}

/// The branches of an `If` or a `Case`. A selector picks one by its index, and the last if it is out of range.
fn branches_of(attrs: &crate::Attrs) -> Result<Vec<FunctionRef>> {
    let branches = match attrs.find("branches") {
        Some(_) => attrs.get("branches")?,
        None => vec![attrs.get("then_branch")?, attrs.get("else_branch")?],
    };
    ensure!(!branches.is_empty(), "it has no branches");
    Ok(branches)
}

/// The branch that an `If` or a `Case` with these attributes takes.
pub fn chosen_branch(attrs: &crate::Attrs, selector: &ringstep_tensor::Tensor) -> Result<FunctionRef> {
    let mut branches = branches_of(attrs)?;
    let index = if attrs.find("branches").is_some() { selector.item::<i64>()? } else { (!is_true(selector)?).into() };
    Ok(branches.swap_remove(usize::try_from(index).unwrap_or(usize::MAX).min(branches.len() - 1)))
}

fn branch(cx: &mut Lowering) -> Result<()> {
    let (selector, arguments) = (cx.input(0)?, &cx.inputs[1..]);
    if cx.tracer.open_loops == 0 || selector.known()?.is_some() {
        let selector = cx.known(0)?;
        cx.outputs = cx.tracer.call_function(&chosen_branch(cx.attrs(), &selector)?, arguments)?;
        return Ok(());
    }
    // In a loop's body the choice can change from step to step, so every branch is computed and one is selected.
    let branches = branches_of(cx.attrs())?;
    let mut taken = match cx.attrs().find("branches") {
        Some(_) => {
            (0..branches.len() - 1).map(|index| Ok(selector.reshape([])?.equal(index as f64))).collect::<Result<_>>()?
        }
        None => vec![truth(selector)?],
    };
    taken.push(!taken.iter().fold(cx.builder().constant(false), |any, &taken| any | taken));
    let mut selected: Option<Vec<Operand>> = None;
    for (function, taken) in branches.iter().zip(taken) {
        let results = cx.tracer.call_if(taken, function, arguments)?;
        selected = Some(match selected {
            Some(others) => {
                results.into_iter().zip(others).map(|(own, other)| select(taken, own, other)).collect::<Result<_>>()?
            }
            None => results,
        });
    }
    cx.outputs = selected.unwrap_or_default();
    Ok(())
}

impl<'b> Tracer<'b> {
    /// Traces a function so that its checks, its writes and the gradients through it only count where it is `taken`.
    fn call_if(
        &mut self,
        taken: Expr<'b>,
        function: &FunctionRef,
        arguments: &[Operand<'b>],
    ) -> Result<Vec<Operand<'b>>> {
        let (builder, before) = (self.builder, self.written());
        // A branch that is not taken may have NaN for a gradient, which a product with zero would not remove.
        let gate = |value: Expr<'b>| value.when(taken, value.stop_gradient());
        let results = builder.provided(taken, || {
            self.with_replaced(arguments, gate, |tracer, gated, _| tracer.call_function(function, gated))
        })?;
        for index in 0..self.variables.len() {
            let (old, slot) = (before.get(index).copied().flatten(), self.variables[index].slot);
            if let Some(new) = self.variables[index].written.filter(|&new| Some(new) != old) {
                let old = old.map_or_else(|| self.initial_value(slot), Ok)?;
                self.variables[index].written = Some(select_tensor(taken, new, old)?);
            }
        }
        Ok(results)
    }
}

fn select_tensor<'b>(taken: Expr<'b>, own: Expr<'b>, other: Expr<'b>) -> Result<Expr<'b>> {
    ensure!(
        own == other || (own.ty() == other.ty() && own.dtype().is_plain()),
        "the branches give {} and {}",
        own.ty(),
        other.ty()
    );
    Ok(own.when(taken, other))
}

fn select<'b>(taken: Expr<'b>, own: Operand<'b>, other: Operand<'b>) -> Result<Operand<'b>> {
    Ok(match (own, other) {
        _ if own == other => own,
        (Operand::Tensor(own), Operand::Tensor(other)) => Operand::Tensor(select_tensor(taken, own, other)?),
        (Operand::List(own), Operand::List(other)) if own.length == other.length => {
            let Some(like) = own.buffer.or(other.buffer) else { return Ok(Operand::List(own)) };
            let [ours, theirs] =
                [own, other].map(|list| list.buffer.map_or_else(|| like.builder().zeros(&like.ty()), Ok));
            Operand::List(super::List { buffer: Some(select_tensor(taken, ours?, theirs?)?), ..own })
        }
        _ => bail!(Unimplemented, "the branches give different resources or lists"),
    })
}

fn switch(cx: &mut Lowering) -> Result<()> {
    let (data, is_taken) = (cx.inputs[0], cx.known(1)?.item::<f64>()? != 0.0);
    cx.outputs = if is_taken { vec![Operand::Dead, data] } else { vec![data, Operand::Dead] };
    Ok(())
}

fn merge(cx: &mut Lowering) -> Result<()> {
    let Some(index) = cx.inputs.iter().position(|input| *input != Operand::Dead) else {
        bail!(InvalidArgument, "it has no inputs")
    };
    cx.forward(index)?;
    cx.output_constant((index as i32).into())
}
