//! Functions, calls and their gradients, through the public API.

mod bodies;
mod calls;
mod gradients;
mod limits;

use ringstep::proto::FunctionDef;
use ringstep::{Code, Context, DType, FunctionRef, GraphBuilder, Op, Result, Tensor, TensorHandle};

/// A context with two CPUs and these functions.
fn context(functions: impl IntoIterator<Item = Result<FunctionDef>>) -> Context {
    let context = Context::with_cpus(2).unwrap();
    functions.into_iter().for_each(|function| context.add_function(function.unwrap()).unwrap());
    context
}

fn body() -> GraphBuilder {
    GraphBuilder::new()
}

/// `Squared(x) = x * x`.
fn squared() -> Result<FunctionDef> {
    body().node("m", "Mul", &["x", "x"]).function("Squared(x: float32) -> (y: float32)", &["m:z:0"])
}

/// Runs an op on floats, and gives every element of every result.
fn run(op: Op, inputs: &[f32]) -> Result<Vec<f32>> {
    run_on(op, inputs.iter().map(|&input| input.into()))
}

fn run_on(op: Op, inputs: impl IntoIterator<Item = Tensor>) -> Result<Vec<f32>> {
    let inputs: Vec<TensorHandle> = inputs.into_iter().map(|input| op.context().tensor(input)).collect();
    let outputs = op.with_inputs(&inputs).run()?;
    Ok(outputs.iter().map(|output| output.value()?.to_vec()).collect::<Result<Vec<_>>>()?.concat())
}

/// An op that takes a function `f`, and gives this many floats.
fn calling<'a>(context: &'a Context, op: &'a str, function: &str, results: usize) -> Op<'a> {
    context.op(op).attr("f", FunctionRef::named(function)).attr("Tout", vec![DType::F32; results])
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, code: Code, naming: &str) {
    let error = result.unwrap_err();
    assert!(error.code() == code && error.message().contains(naming), "{error:?}");
}
