//! The ops that the runtime runs itself, because it owns what they act on.

mod arrays;
mod calls;
mod collectives;
mod console;
mod cross_replica;
mod exchange;
mod feeds;
mod files;
mod lists;
mod mutexes;
mod replicas;
mod system;
mod tables;
mod variables;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::UNIX_EPOCH;

use ringstep_cuda::Gpu;
use ringstep_ops::{Instruction, OpDef};
use ringstep_tensor::{Context, Result, Tensor, bail, error};

pub(crate) use self::collectives::{Collectives, serve as serve_collective};
use self::console::Console;
use self::feeds::Feeds;
use self::mutexes::Mutexes;
pub(crate) use self::replicas::Replica;
pub(crate) use self::system::System;
use self::tables::Tables;
use self::variables::Variables;
pub(crate) use self::variables::{ANONYMOUS, lasting_handle};
use crate::graph::Scope;

/// What one device of this process owns.
pub(crate) struct Resources {
    /// Its position among the context's devices, which is also its ordinal for infeed and outfeed.
    pub index: usize,
    pub gpu: Option<Gpu>,
    variables: Variables,
    tables: Tables,
    feeds: Feeds,
    console: Console,
    mutexes: Mutexes,
}

impl Resources {
    pub fn new(index: usize, gpu: Option<Gpu>) -> Self {
        Self {
            index,
            gpu,
            variables: Variables::default(),
            tables: Tables::default(),
            feeds: Feeds::default(),
            console: Console::default(),
            mutexes: Mutexes::default(),
        }
    }
}

/// Runs an instruction that has no lowering.
pub(crate) fn run(scope: &Scope, instruction: &Instruction, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let (name, attrs) = (instruction.op().map_or("", OpDef::name), &*instruction.attrs);
    let device = scope.device_of(&instruction.site);
    let scope = &Scope { device: &device, ..*scope };
    // A called function's errors name their own nodes, however deep the calls go.
    if let Some(outputs) = calls::run(scope, name, attrs, &inputs) {
        return outputs;
    }
    let run = || match (name, device.resources()) {
        ("VarHandleOp", Some(own)) => Ok(vec![own.variables.handle(&device, own.index, attrs)?]),
        ("Variable" | "VariableV2", Some(own)) => Ok(vec![own.variables.reference(&device, own.index, instruction)?]),
        ("DestroyResourceOp", _) => variables::destroy(&inputs[0], attrs),
        ("TemporaryVariable", Some(own)) => Ok(vec![variables::temporary(own.index, attrs)?]),
        ("MutexV2", Some(own)) => Ok(vec![own.mutexes.handle(instruction)?]),
        ("MutexLock", _) => Ok(vec![mutexes::acquire(scope, &inputs[0])?]),
        ("ConsumeMutexLock", _) => mutexes::release(&inputs[0]),
        ("Print", Some(own)) => own.console.print_tensors(instruction, variables::read_on_host(instruction, inputs)?),
        ("PrintV2", _) => console::print_text(instruction, &variables::read_on_host(instruction, inputs)?[0]),
        ("Timestamp", _) => Ok(vec![UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64().into()]),
        ("ConfigureDistributedTPU", _) => Ok(vec![scope.context.0.system.configure(attrs)?]),
        ("ShutdownDistributedTPU", _) => {
            scope.context.0.system.shut_down();
            Ok(Vec::new())
        }
        ("_Replicate", _) => replicas::run(scope, attrs, &inputs),
        ("XlaReplicaId", _) => Ok(vec![Tensor::scalar(Replica::of(scope)?.index as i32)]),
        ("CrossReplicaSum" | "AllToAll" | "CollectivePermute", _) => {
            cross_replica::run(scope, name, attrs, variables::read_on_host(instruction, inputs)?)
        }
        ("ReadFile" | "WriteFile" | "MatchingFiles" | "SaveV2" | "RestoreV2" | "MergeV2Checkpoints", _) => {
            files::run(scope, name, attrs, &variables::read_on_host(instruction, inputs)?)
        }
        (_, Some(own)) if name.contains("HashTable") => Ok(vec![own.tables.handle(name, instruction, &inputs)?]),
        _ if name.contains("Table") => tables::run(scope, name, attrs, &inputs),
        _ if name.starts_with("Collective") => {
            collectives::run(scope, name, attrs, variables::read_references(instruction, inputs)?)
        }
        _ if name.starts_with("Infeed") || name.starts_with("Outfeed") => {
            feeds::run(scope, name, instruction, variables::read_references(instruction, inputs)?)
        }
        _ => lists::run(name, attrs, &inputs).unwrap_or_else(|| bail!(NotFound, "it has no kernel on {device}")),
    };
    run().context(|| &instruction.site.origin)
}

/// Turns a panic into an error, for work whose result another thread is waiting for.
pub(crate) fn catching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(error!(Internal, "an op panicked")))
}

/// A builder for a thread that runs programs.
pub(crate) fn thread(name: &str) -> std::thread::Builder {
    std::thread::Builder::new().name(name.into())
}
