//! Gradients that a model brings along in place of the derivative of its own ops.
//!
//! `tf.custom_gradient` passes a computation's results and inputs through one `IdentityN`. Where the file also holds
//! the gradient's function, that node becomes a `_CustomGradient`, which also takes the tensors that it captures.

use ringstep_format::CustomGradient;
use ringstep_ir::Marker;
use ringstep_tensor::{DType, Result, ensure, error};

use super::captures::is_outermost;
use crate::registry::Registry;
use crate::trace::{Operand, Tracer};
use crate::{FunctionRef, Kernel, Lowering};

pub(super) fn declare(ops: &mut Registry) {
    ops.declare(
        "_CustomGradient(input: T, captures: Tcaptures) -> (output: T) {T: list(type), Tcaptures: list(type)}",
        Kernel::Forwarding(lower),
    );
}

fn lower<'b>(cx: &mut Lowering<'_, 'b>) -> Result<()> {
    let (inputs, tensors) = cx.inputs.split_at(cx.attr::<Vec<DType>>("T")?.len());
    cx.outputs = inputs.to_vec();
    if !cx.tracer.is_on_tape {
        return Ok(());
    }
    let saved = cx.tracer.environment.library().custom_gradient(&cx.attr::<String>("_gradient_op_type")?);
    let CustomGradient { function, captures, inputs: receivers, .. } =
        saved.ok_or_else(|| error!(NotFound, "its gradient was not saved"))?;
    let mut tensors = tensors.iter().copied();
    let captures = captures.iter().map(|capture| match is_outermost(capture) {
        true => operand_for(cx.tracer, &capture.name),
        false => tensors.next(),
    });
    let captures: Option<Vec<_>> = captures.collect();
    let gradient = |tracer: &mut Tracer<'b>, arriving: &[Operand<'b>]| {
        let program = tracer.environment.library().instantiate(&FunctionRef::named(function))?;
        let captures =
            captures.ok_or_else(|| error!(Unimplemented, "a variable or a constant that it uses is out of reach"))?;
        let results = tracer.call(&program, &[arriving, &captures].concat())?;
        ensure!(results.len() == receivers.len(), "it gives {} results, not {}", results.len(), receivers.len());
        let mut slopes = vec![Operand::Dead; inputs.len()];
        for (&receiver, result) in receivers.iter().zip(results) {
            *slopes.get_mut(receiver).ok_or_else(|| error!(InvalidArgument, "there is no input {receiver}"))? = result;
        }
        Ok(slopes)
    };
    match cx.tracer.attempt(|tracer| tracer.with_gradient(inputs, inputs.to_vec(), gradient)) {
        Ok(outputs) => cx.outputs = outputs,
        // That is only an error if a gradient does come this way.
        Err(error) => {
            cx.tracer.needs_value = false;
            let refusal = Marker::Refuse(format!("its custom gradient cannot be computed: {error}").into());
            for output in &mut cx.outputs {
                *output = output.float().map_or(*output, |value| Operand::Tensor(value.marked(refusal.clone())));
            }
        }
    }
    Ok(())
}

/// A model's programs take all of its variables, so a handle is in some slot even if only this gradient uses it.
fn operand_for<'b>(tracer: &mut Tracer<'b>, node: &str) -> Option<Operand<'b>> {
    let value = tracer.environment.library().captured_values.read().get(node)?.clone();
    if value.dtype() != DType::Resource {
        return Some(Operand::Tensor(tracer.builder.constant(value)));
    }
    let slot = tracer.slots.iter().position(|held| held.as_ref() == Some(&value))?;
    // Its value must be in the graph before the gradient is built on it.
    tracer.read(slot).ok().map(|_| Operand::Handle(slot))
}
