//! Gradients that a model brings along in place of the derivative of its own ops.
//!
//! `tf.custom_gradient` passes a computation's results and inputs through one `IdentityN`. Where the file also holds
//! the gradient's function, that node is linked as a `_CustomGradient`, which takes the function's captures too.

use ringstep_ir::Marker;
use ringstep_tensor::{DType, Result, ensure, error};

use crate::registry::Registry;
use crate::trace::{Operand, Tracer};
use crate::{FunctionRef, Kernel, Lowering};

pub(super) fn declare(ops: &mut Registry) {
    ops.declare(
        "_CustomGradient(input: T, captures: Tcaptures) -> (output: T) {T: list(type), Tcaptures: list(type), \
         gradient: func, inputs: list(int)}",
        Kernel::Forwarding(lower),
    );
}

fn lower<'b>(cx: &mut Lowering<'_, 'b>) -> Result<()> {
    let (inputs, captures) = cx.inputs.split_at(cx.attr::<Vec<DType>>("T")?.len());
    cx.outputs = inputs.to_vec();
    if !cx.tracer.is_on_tape {
        return Ok(());
    }
    let (function, receivers): (FunctionRef, Vec<usize>) = (cx.attr("gradient")?, cx.attr("inputs")?);
    let gradient = |tracer: &mut Tracer<'b>, arriving: &[Operand<'b>]| {
        let program = tracer.environment.library().instantiate(&function)?;
        let results = tracer.call(&program, &[arriving, captures].concat())?;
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
