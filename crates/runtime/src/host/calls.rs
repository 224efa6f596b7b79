//! Calls, conditionals and loops that could not be compiled, and calls on another device.

use ringstep_ops::tasks::{FETCHED_RESULTS, RUN_ON};
use ringstep_ops::{Attrs, FunctionRef, RUN_STATEFUL, Variable, chosen_branch, is_true, with_stack_room};
use ringstep_tensor::{DType, DeviceName, Result, Tensor, bail, ensure, error};

use crate::Device;
use crate::graph::Scope;
use crate::remote::{RemoteOp, dtype_of};

/// How deeply functions may call each other at run time.
const MAX_DEPTH: usize = 1000;

/// Runs an op that calls functions, or returns `None` if `name` is no such op.
pub(super) fn run(scope: &Scope, name: &str, attrs: &Attrs, inputs: &[Tensor]) -> Option<Result<Vec<Tensor>>> {
    let call = |function: Result<FunctionRef>, inputs| checked(call(scope, &function?, inputs)?, attrs);
    Some(match name.trim_start_matches("Stateful").trim_start_matches("Stateless") {
        "PartitionedCall" if attrs.find(RUN_ON).is_some() => part(scope, attrs, inputs),
        "PartitionedCall" | "BatchFunction" => call(attrs.get("f"), inputs),
        "If" | "Case" => call(chosen_branch(attrs, &inputs[0]), &inputs[1..]),
        "While" => repeat(scope, attrs, inputs.to_vec()),
        "For" => count_through(scope, attrs, inputs),
        "RemoteCall" => remote(scope, attrs, &inputs[0], &inputs[1..]),
        _ => return None,
    })
}

fn deeper<'a>(scope: &Scope<'a>, function: &FunctionRef) -> Result<Scope<'a>> {
    if scope.depth >= MAX_DEPTH {
        bail!(ResourceExhausted, "calls to {} nest more than {MAX_DEPTH} deep", function.name);
    }
    Ok(Scope { depth: scope.depth + 1, ..*scope })
}

fn call(scope: &Scope, function: &FunctionRef, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    with_stack_room(|| scope.context.runner(function)?.call(&deeper(scope, function)?, inputs))
}

fn checked(outputs: Vec<Tensor>, attrs: &Attrs) -> Result<Vec<Tensor>> {
    let (found, declared) = (Vec::from_iter(outputs.iter().map(dtype_of)), attrs.get::<Vec<DType>>("Tout")?);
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

/// The body takes the counter before the values.
fn count_through(scope: &Scope, attrs: &Attrs, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let (mut at, limit, step): (i64, i64, i64) = (inputs[0].item()?, inputs[1].item()?, inputs[2].item()?);
    ensure!(
        at == limit || (limit - at).signum() == step.signum(),
        "For: steps of {step} do not lead from {at} to {limit}"
    );
    let (body, mut values) = (attrs.get("body")?, inputs[3..].to_vec());
    while (limit - at) * step.signum() > 0 {
        scope.check_cancellation()?;
        values.insert(0, Tensor::scalar(at as i32));
        (values, at) = (call(scope, &body, &values)?, at + step);
    }
    ensure!(
        values.iter().map(Tensor::dtype).eq(attrs.get::<Vec<DType>>("T")?),
        "a loop's body must give the dtypes that it takes"
    );
    Ok(values)
}

fn remote(scope: &Scope, attrs: &Attrs, target: &Tensor, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
    ensure!(target.shape().rank() == 0, "the target must be a scalar, not of shape {}", target.shape());
    ensure!(!arguments.is_empty() && !attrs.get::<Vec<DType>>("Tout")?.is_empty(), "it needs an argument and a result");
    let device = find_device(scope, &String::from_utf8_lossy(&target.strings()?[0]))?;
    if device.custom().is_some() {
        bail!(Unimplemented, "its target {device} is a custom device");
    }
    let mut function: FunctionRef = attrs.get("f")?;
    function.attrs.set(RUN_STATEFUL, true);
    if device.is_remote() {
        return call_remotely(scope, &device, &function, attrs, arguments, usize::MAX);
    }
    checked(call(&Scope { device: &device, ..*scope }, &function, arguments)?, attrs)
}

/// Runs the nodes of a program that are placed on another task.
fn part(scope: &Scope, attrs: &Attrs, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
    let device = find_device(scope, &attrs.get::<String>(RUN_ON)?)?;
    call_remotely(scope, &device, &attrs.get("f")?, attrs, arguments, attrs.get(FETCHED_RESULTS)?)
}

fn find_device(scope: &Scope, name: &str) -> Result<Device> {
    let name = name.parse::<DeviceName>()?.or(scope.device.parsed_name());
    scope.context.find_device(&name).ok_or_else(|| error!(Internal, "there is no device {name}"))
}

fn call_remotely(
    scope: &Scope,
    device: &Device,
    function: &FunctionRef,
    attrs: &Attrs,
    arguments: &[Tensor],
    fetched: usize,
) -> Result<Vec<Tensor>> {
    let name = &function.name;
    ensure!(scope.context.library().find(name).is_some(), "there is no function named {name}");
    // A reference variable travels as its value.
    let by_value = |(argument, dtype): (&Tensor, DType)| match argument.object::<Variable>() {
        Some(variable) if dtype != DType::Resource => variable.read(),
        _ => Ok(argument.clone()),
    };
    let arguments = arguments.iter().zip(attrs.get::<Vec<DType>>("Tin")?).map(by_value).collect::<Result<Vec<_>>>()?;
    let op = RemoteOp { fetched, ..RemoteOp::new(name, &function.attrs, &arguments) };
    checked(op.within(&deeper(scope, function)?).run_on(device)?, attrs)
}
