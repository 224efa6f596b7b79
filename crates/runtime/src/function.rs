//! Programs that can be called.

use std::sync::Arc;

use ringstep_ops::Program;
use ringstep_tensor::{Result, Tensor};

use crate::graph::{Runner, Scope};
use crate::{Cancellation, Context, PlanReport};

/// A program that can be called, from any number of threads at once.
///
/// It is one device's program, and is partitioned over the context's replicas for the shapes that it meets. Once a
/// plan exists, a call allocates nothing but large results.
pub struct Function {
    runner: Runner,
    context: Context,
}

impl Function {
    /// A function that runs `program` in `context`.
    pub fn new(program: Arc<Program>, context: &Context) -> Self {
        Self { runner: Runner::new(program, None), context: context.clone() }
    }

    /// The context that it runs in.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Runs the program.
    pub fn call(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.runner.call(&Scope::of(&self.context), inputs)
    }

    /// Runs the program until it is done or cancelled.
    pub fn call_under(&self, cancellation: &Cancellation, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.runner.call(&Scope { cancellation: Some(cancellation), ..Scope::of(&self.context) }, inputs)
    }

    /// Runs the program, and replaces the content of `outputs` by its results.
    pub fn call_into(&self, inputs: &[Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
        outputs.clear();
        self.runner.call_with(&Scope::of(&self.context), inputs.iter(), |output| outputs.push(output))
    }

    /// For each input, the rows that this process reads in a call on inputs of these shapes, whatever they hold.
    ///
    /// These are its share of the batch if the whole call is one plan that needs no more, and else `0..usize::MAX`.
    pub fn rows_read(&self, inputs: &[Tensor]) -> Result<Vec<std::ops::Range<usize>>> {
        self.runner.rows_read(&Scope::of(&self.context), inputs)
    }

    /// Describes the plans that have been made so far, in the order of the program.
    pub fn explain(&self) -> Result<Vec<PlanReport>> {
        Ok(self.runner.explain())
    }
}
