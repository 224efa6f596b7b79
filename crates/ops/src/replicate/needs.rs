//! What a graph needs from the context that runs it.

use ringstep_format::proto::{GraphDef, NodeDef};
use ringstep_tensor::{DeviceName, Result};
use rustc_hash::FxHashSet;

use super::{MAX_DEVICES, METADATA, ordinals};
use crate::{Attr, Attrs, Instruction, Library, OpDef, Program};

/// How many device ordinals the clusters among these nodes use. One that is malformed fails when it is linked.
pub fn ordinals_needed<'a>(nodes: impl IntoIterator<Item = &'a NodeDef>) -> usize {
    let clusters = nodes.into_iter().filter(|node| node.op == METADATA);
    clusters.flat_map(|node| ordinals(node, &Attrs::default()).unwrap_or_default()).max().map_or(0, |last| last + 1)
}

/// How many logical CPUs keep apart the devices that a graph and its functions name, and the replicas that they use.
pub fn cpus_needed(graph: &GraphDef) -> usize {
    let functions = graph.library.iter().flat_map(|library| &library.function);
    let nodes = || graph.node.iter().chain(functions.clone().flat_map(|function| &function.node_def));
    let names: FxHashSet<_> = nodes().map(|node| &node.device).collect();
    let cpus = names.iter().filter_map(|name| name.parse::<DeviceName>().ok());
    let ids = cpus.filter(|name| name.kind.as_deref() == Some("CPU")).filter_map(|name| name.id);
    ids.map(|id| id as usize + 1)
        .filter(|&count| count <= MAX_DEVICES)
        .fold(ordinals_needed(nodes()).max(1), usize::max)
}

/// The op with which a program, or a function that it calls, dequeues from a feed that it never enqueues to.
pub fn unfed_dequeue(library: &Library, program: &Program) -> Result<Option<String>> {
    let node = |instruction: &Instruction| {
        let calls = instruction.attrs.iter().filter(|(_, attr)| matches!(attr, Attr::Function(_) | Attr::List(_)));
        let attr = calls.map(|(name, attr)| (name.into(), attr.to_proto())).collect();
        Some(NodeDef { op: instruction.op()?.name().into(), attr, ..NodeDef::default() })
    };
    let nodes: Vec<_> = program.instructions().iter().filter_map(node).collect();
    let ops = library.ops_under(nodes.iter())?;
    let find = |prefix: String| ops.iter().find(|op| op.starts_with(&prefix) && OpDef::find(op).is_some());
    let unfed = |feed| find(format!("{feed}Dequeue")).filter(|_| find(format!("{feed}Enqueue")).is_none());
    Ok(unfed("Infeed").or_else(|| unfed("Outfeed")).cloned())
}
