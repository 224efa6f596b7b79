//! One task's part in one client's session: the tensors that it holds for the others, and its answers to them.

use std::sync::Arc;

use parking_lot::Mutex;
use ringstep_ops::Attrs;
use ringstep_runtime::remote::{self, RemoteOp, WeakContext};
use ringstep_runtime::{Cancellation, Context};
use ringstep_tensor::{Result, Tensor, bail, error};
use ringstep_trust::Secret;
use rustc_hash::FxHashMap;

use crate::functions;
use crate::line::{Line, Parcel};
use crate::messages::{Action, Reply, Run};
use crate::values::{Packer, Unpacker};

pub struct Session {
    /// The same on every task.
    pub id: String,
    pub context: WeakContext,
    pub secret: Secret,
    held: Mutex<Holdings>,
}

#[derive(Default)]
struct Holdings {
    last_id: u64,
    /// Each tensor, and the address of the line whose other end leases it.
    tensors: FxHashMap<u64, (usize, Tensor)>,
}

fn address_of(line: &Line) -> usize {
    std::ptr::from_ref(line).addr()
}

impl Session {
    pub fn new(id: String, context: &Context, secret: Secret) -> Arc<Self> {
        Arc::new(Self { id, context: WeakContext::of(context), secret, held: Mutex::default() })
    }

    /// Holds a tensor until the other end of `line` releases it, or is lost.
    pub fn keep(&self, line: &Line, tensor: Tensor) -> Result<u64> {
        let held = &mut *self.held.lock();
        line.check()?;
        held.last_id += 1;
        held.tensors.insert(held.last_id, (address_of(line), tensor));
        Ok(held.last_id)
    }

    pub fn find(&self, id: u64) -> Result<Tensor> {
        let found = self.held.lock().tensors.get(&id).map(|(_, tensor)| tensor.clone());
        found.ok_or_else(|| error!(Unavailable, "a tensor was freed when the task that had asked for it was lost"))
    }

    pub fn release(&self, ids: &[u64]) {
        let mut held = self.held.lock();
        let released = Vec::from_iter(ids.iter().filter_map(|id| held.tensors.remove(id)));
        // Freeing takes time, and may release more.
        drop(held);
        drop(released);
    }

    /// Releases all that the other end of a line which has closed still leased.
    pub fn release_all(&self, line: &Line) {
        let is_theirs = |(&id, (lessee, _)): (&u64, &(usize, Tensor))| (*lessee == address_of(line)).then_some(id);
        let ids = Vec::from_iter(self.held.lock().tensors.iter().filter_map(is_theirs));
        self.release(&ids);
    }

    /// Answers the requests that any task may make of any other.
    pub fn answer(
        self: &Arc<Self>,
        line: &Arc<Line>,
        action: Action,
        parts: Vec<Tensor>,
        cancellation: &Cancellation,
    ) -> Result<Parcel> {
        match action {
            Action::Define(definitions) => {
                functions::learn(&self.context.get()?, definitions)?;
                Parcel::new(&Reply::default(), Vec::new())
            }
            Action::Run(run) => self.run(line, run, parts, cancellation),
            _ => bail!(FailedPrecondition, "this connection has its session already"),
        }
    }

    fn run(
        self: &Arc<Self>,
        line: &Arc<Line>,
        run: Run,
        parts: Vec<Tensor>,
        cancellation: &Cancellation,
    ) -> Result<Parcel> {
        let inputs = Unpacker { session: self, line, parts: &parts }.unpack(run.inputs)?;
        let op = RemoteOp {
            cpu: run.cpu as usize,
            name: &run.op.name,
            attrs: &Attrs::from_proto(&run.op.attr, &Attrs::default())?,
            inputs: &inputs,
            fetched: run.fetched as usize,
            replicas: run.replicas.map(|replicas| replicas as usize),
            is_aliased: run.is_aliased,
            depth: run.depth as usize,
            cancellation: Some(cancellation),
        };
        let results = remote::serve(&self.context.get()?, &op)?;
        let mut packer = Packer { session: self, line, asked: None, cpu: op.cpu, parts: Vec::new() };
        let values = results.iter().enumerate().map(|(index, result)| packer.pack(result, index >= op.fetched));
        let reply = Reply { values: values.collect::<Result<_>>()?, ..Reply::default() };
        Parcel::new(&reply, packer.parts)
    }
}
