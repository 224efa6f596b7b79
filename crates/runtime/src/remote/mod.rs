//! Devices of other processes. The crate that owns the sockets implements [`RemoteTask`], and calls [`serve`].

mod roster;
mod spread;
mod tensor;

use std::sync::{Arc, Weak};

use ringstep_ops::Attrs;
use ringstep_tensor::{DeviceName, Error, Result, Tensor, error};

pub(crate) use self::roster::Roster;
pub use self::roster::{Task, attach};
pub(crate) use self::spread::Spreads;
pub use self::tensor::{RemoteTensor, is_small};
pub(crate) use self::tensor::{dtype_of, fetch_values};
use crate::context::Shared;
use crate::eager::Kernel;
use crate::graph::Scope;
use crate::{Cancellation, Context, Device, host};

/// The op that returns its inputs, and so moves them.
pub(crate) const PASS: &str = "_Pass";

/// Another process that runs ops.
pub trait RemoteTask: Send + Sync {
    /// Has that process [`serve`] the op, after it has learnt the functions that the op names.
    ///
    /// Resources travel as [`RemoteTensor`]s, in both directions, and turn back into themselves at home.
    fn run(&self, op: &RemoteOp) -> Result<Vec<Tensor>>;
}

/// An op or function for another process to run.
pub struct RemoteOp<'a> {
    /// The number of the CPU device to run on.
    pub cpu: usize,
    /// The name of the op or function.
    pub name: &'a str,
    /// Its attributes.
    pub attrs: &'a Attrs,
    /// Its inputs, which may be [`RemoteTensor`]s of any task.
    pub inputs: &'a [Tensor],
    /// How many results, from the first, come back as values. The others stay there, unless they are [small](is_small).
    pub fetched: usize,
    /// Over how many replicas a function is partitioned, if not over the default number.
    pub replicas: Option<usize>,
    /// Whether a parallel device runs it twice at once on this device.
    pub is_aliased: bool,
    /// How many calls it is inside.
    pub depth: usize,
    /// What can stop it.
    pub cancellation: Option<&'a Cancellation>,
}

impl<'a> RemoteOp<'a> {
    /// An op on its own, all of whose results come back.
    pub(crate) fn new(name: &'a str, attrs: &'a Attrs, inputs: &'a [Tensor]) -> Self {
        let (fetched, replicas, cancellation) = (usize::MAX, None, None);
        Self { cpu: 0, name, attrs, inputs, fetched, replicas, is_aliased: false, depth: 0, cancellation }
    }

    /// The same op, as a part of what runs in `scope`.
    pub(crate) fn within(self, scope: &Scope<'a>) -> Self {
        Self { is_aliased: scope.is_aliased, depth: scope.depth, cancellation: scope.cancellation, ..self }
    }

    pub(crate) fn run_on(self, device: &Device) -> Result<Vec<Tensor>> {
        let task = device.task().ok_or_else(|| error!(Internal, "{device} is not a device of another task"))?;
        task.run(&Self { cpu: device.parsed_name().id.unwrap_or(0) as usize, ..self })
    }
}

/// Runs an op that another process has sent. All results are returned, whatever it says about fetching.
pub fn serve(context: &Context, op: &RemoteOp) -> Result<Vec<Tensor>> {
    let &RemoteOp { cpu, name, attrs, replicas, is_aliased, depth, cancellation, .. } = op;
    let device = context.cpus().get(cpu).ok_or_else(|| error!(NotFound, "there is no device CPU:{cpu}"))?;
    let scope = Scope { device, cancellation, is_aliased, depth, ..Scope::of(context) };
    host::catching(|| {
        scope.check_cancellation()?;
        let inputs = fetch_values(op.inputs.to_vec(), cancellation)?;
        match host::serve_collective(&scope, name, attrs, &inputs) {
            Some(outputs) => outputs,
            None if name == PASS => Ok(inputs),
            None => Kernel::find(context, name, attrs, replicas, inputs.iter().map(Tensor::dtype))?
                .runner
                .call(&scope, &inputs),
        }
    })
}

/// Fails the collectives that have a member on a task which has been lost.
pub fn report_loss(context: &Context, task: &DeviceName, error: &Error) {
    context.0.collectives.fail_groups_on(task, error);
}

/// A context that may have been dropped. A context owns its tasks, so they must not own it.
pub struct WeakContext(Weak<Shared>);

impl WeakContext {
    /// A reference that does not keep `context` alive.
    pub fn of(context: &Context) -> Self {
        Self(Arc::downgrade(&context.0))
    }

    /// The context, or an error if it has been dropped.
    pub fn get(&self) -> Result<Context> {
        self.0.upgrade().map(Context).ok_or_else(|| error!(Unavailable, "the context has been dropped"))
    }
}
