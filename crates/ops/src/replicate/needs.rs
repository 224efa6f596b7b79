//! What a graph needs from the context that runs it.

use ringstep_format::proto::attr_value::Value;
use ringstep_format::proto::{GraphDef, NodeDef};
use ringstep_tensor::DeviceName;
use rustc_hash::FxHashSet;

use super::{MAX_DEVICES, METADATA, ordinals};
use crate::{Attr, Attrs, Library, Program};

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
pub fn unfed_dequeue(library: &Library, program: &Program) -> Option<String> {
    let (mut names, mut pending) = (FxHashSet::default(), Vec::new());
    for instruction in program.instructions() {
        pending.extend(instruction.op().map(|op| op.name().to_owned()));
        for (_, attr) in instruction.attrs.iter() {
            for item in if let Attr::List(items) = attr { items } else { std::slice::from_ref(attr) } {
                pending.extend(if let Attr::Function(function) = item { Some(function.name.clone()) } else { None });
            }
        }
    }
    while let Some(name) = pending.pop() {
        let Some(function) = library.find(&name).filter(|_| !names.contains(&name)) else {
            names.insert(name);
            continue;
        };
        names.insert(name);
        for node in &function.node_def {
            let called = node.attr.values().flat_map(|attr| match &attr.value {
                Some(Value::Func(function)) => std::slice::from_ref(function),
                Some(Value::List(list)) => &list.func,
                _ => &[],
            });
            pending.extend(called.map(|function| &function.name).chain([&node.op]).cloned());
        }
    }
    names.retain(|name| library.find(name).is_none());
    let find = |feed: &str, side: &str| names.iter().filter(|name| name.starts_with(&format!("{feed}{side}"))).min();
    let unfed = |feed| find(feed, "Dequeue").filter(|_| find(feed, "Enqueue").is_none());
    unfed("Infeed").or_else(|| unfed("Outfeed")).cloned()
}
