//! Calls, conditionals and loops that could not be compiled, and calls on another device.

use ringstep_ops::{Attrs, FunctionRef, RUN_STATEFUL, chosen_branch, is_true, with_stack_room};
use ringstep_tensor::{DType, DeviceName, Result, Tensor, bail, ensure, error};

use crate::graph::Scope;

/// How deeply functions may call each other at run time.
const MAX_DEPTH: usize = 1000;

/// Runs an op that calls functions, or returns `None` if `name` is no such op.
pub(super) fn run(scope: &Scope, name: &str, attrs: &Attrs, inputs: &[Tensor]) -> Option<Result<Vec<Tensor>>> {
    let call = |function: Result<FunctionRef>, inputs| checked(call(scope, &function?, inputs)?, attrs);
    Some(match name.trim_start_matches("Stateful").trim_start_matches("Stateless") {
        "PartitionedCall" => call(attrs.get("f"), inputs),
        "If" | "Case" => call(chosen_branch(attrs, &inputs[0]), &inputs[1..]),
        "While" => repeat(scope, attrs, inputs.to_vec()),
        "RemoteCall" => remote(scope, attrs, &inputs[0], &inputs[1..]),
        _ => return None,
    })
}

fn deeper<'a>(scope: &Scope<'a>, function: &FunctionRef) -> Result<Scope<'a>> {
    if scope.depth == MAX_DEPTH {
        bail!(ResourceExhausted, "calls to {} nest more than {MAX_DEPTH} deep", function.name);
    }
    Ok(Scope { depth: scope.depth + 1, ..*scope })
}

fn call(scope: &Scope, function: &FunctionRef, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    with_stack_room(|| scope.context.runner(function)?.call(&deeper(scope, function)?, inputs))
}

fn checked(outputs: Vec<Tensor>, attrs: &Attrs) -> Result<Vec<Tensor>> {
    let (found, declared) = (Vec::from_iter(outputs.iter().map(Tensor::dtype)), attrs.get::<Vec<DType>>("Tout")?);
    ensure!(found == declared, "the function returns {found:?} where {declared:?} is declared");
    Ok(outputs)
}

fn repeat(scope: &Scope, attrs: &Attrs, mut values: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let scope = &deeper(scope, &attrs.get("body")?)?;
    let (condition, body) = (scope.context.runner(&attrs.get("cond")?)?, scope.context.runner(&attrs.get("body")?)?);
    let (returned, declared) = (body.program.outputs(), attrs.get::<Vec<DType>>("T")?);
    ensure!(body.program.dtypes_of(returned) == declared, "a loop's body must give the dtypes that it takes");
    ensure!(condition.program.outputs().len() == 1, "a loop's condition must give one tensor");
    with_stack_room(|| {
        while is_true(&condition.call(scope, &values)?[0])? {
            scope.check_cancellation()?;
            // What is only passed on stays as it is, so that a reference variable is not replaced by its value.
            let changed =
                body.call(scope, &values)?.into_iter().enumerate().filter(|(index, _)| returned[*index] != *index);
            changed.for_each(|(index, next)| values[index] = next);
        }
        Ok(values)
    })
}

fn remote(scope: &Scope, attrs: &Attrs, target: &Tensor, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
    ensure!(target.shape().rank() == 0, "the target must be a scalar, not of shape {}", target.shape());
    ensure!(!arguments.is_empty() && !attrs.get::<Vec<DType>>("Tout")?.is_empty(), "it needs an argument and a result");
    let name = String::from_utf8_lossy(&target.strings()?[0]).parse::<DeviceName>()?.or(scope.device.parsed_name());
    let device = scope.context.find_device(&name).ok_or_else(|| error!(Internal, "there is no device {name}"))?;
    if device.resources().is_none() {
        bail!(Unimplemented, "its target {name} is a custom device");
    }
    let mut function: FunctionRef = attrs.get("f")?;
    function.attrs.set(RUN_STATEFUL, true);
    checked(call(&Scope { device: &device, ..*scope }, &function, arguments)?, attrs)
}
