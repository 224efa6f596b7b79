//! Programs that can be called.

use std::cell::RefCell;
use std::sync::Arc;

use ringstep_ops::Program;
use ringstep_tensor::{Result, Tensor};

use crate::gpus::move_to_host;
use crate::graph::{Runner, Scope};
use crate::{Cancellation, Context, PlanReport};

thread_local!(static CANCELLATION: RefCell<Option<Cancellation>> = const { RefCell::new(None) });

/// Runs `work`, and lets `cancellation` stop each [`Function`] that it calls on this thread: a model's signatures, and
/// its steps of training and evaluation. One that is stopped fails with `Cancelled`.
pub fn cancellable<T>(cancellation: &Cancellation, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Cancellation>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CANCELLATION.set(self.0.take());
        }
    }
    let _outer = Restore(CANCELLATION.replace(Some(cancellation.clone())));
    work()
}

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
        let mut outputs = Vec::new();
        self.call_into(inputs, &mut outputs).map(|()| outputs)
    }

    /// Runs the program, and replaces the content of `outputs` by its results.
    pub fn call_into(&self, inputs: &[Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
        outputs.clear();
        let cancellation = CANCELLATION.with_borrow(Clone::clone);
        let scope = Scope { cancellation: cancellation.as_ref(), ..Scope::of(&self.context) };
        self.runner.call_with(&scope, inputs.iter(), |output| outputs.push(output))?;
        move_to_host(outputs)
    }

    /// For each input, the rows that this process reads in a call on inputs of these shapes, whatever they hold.
    ///
    /// These are its share of the batch if the whole call is one plan that needs no more, and else `0..usize::MAX`.
    pub fn rows_read(&self, inputs: &[Tensor]) -> Result<Vec<std::ops::Range<usize>>> {
        self.runner.rows_read(&Scope::of(&self.context), inputs)
    }

    /// Frees the working memory that it keeps between calls. Its plans stay.
    pub fn release_memory(&self) {
        self.runner.release_memory();
    }

    /// Describes the plans that have been made so far, in the order of the program.
    pub fn explain(&self) -> Result<Vec<PlanReport>> {
        Ok(self.runner.explain())
    }
}
