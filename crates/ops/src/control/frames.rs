//! TensorFlow 1's loops, which are cycles of `Enter`, `Merge`, `Switch`, `NextIteration` and `Exit` nodes.
//!
//! Each outermost frame is rewritten as a `While` whose condition and body are new library functions. An inner
//! frame is rewritten in its turn when those are linked. Tensor arrays and stacks are resources of the runtime.

use std::collections::{BTreeMap, BTreeSet};

use ringstep_format::proto::{FunctionDef, NodeDef};
use ringstep_tensor::{Context, DType, Result, bail, error};
use rustc_hash::FxHashMap;

use crate::edges::{data_inputs, producer};
use crate::registry::Registry;
use crate::{ArgDef, ArgType, Attr, Attrs, FunctionRef, Kernel, Library, OpSignature};

/// The function attribute that says that the nodes name their inputs as a graph's do, by port.
pub(crate) const INPUTS_BY_PORT: &str = "_inputs_by_port";

pub(super) fn declare(ops: &mut Registry) {
    for declaration in [
        "Enter(data: T) -> (output: T) {T: type, frame_name: string, is_constant: bool = false, \
         parallel_iterations: int = 10}",
        "RefEnter(data: ref T) -> (output: ref T) {T: type, frame_name: string, is_constant: bool = false, \
         parallel_iterations: int = 10}",
        "Exit(data: T) -> (output: T) {T: type}",
        "RefExit(data: ref T) -> (output: ref T) {T: type}",
        "NextIteration(data: T) -> (output: T) {T: type}",
        "RefNextIteration(data: ref T) -> (output: ref T) {T: type}",
        "LoopCond(input: bool) -> (output: bool)",
    ] {
        ops.declare(
            declaration,
            Kernel::Forwarding(|_| bail!(InvalidArgument, "it is inside a loop, or part of none")),
        );
    }
}

fn is(node: &NodeDef, op: &str) -> bool {
    node.op.strip_prefix("Ref").unwrap_or(&node.op) == op
}

fn identity(node: &NodeDef, input: Vec<String>) -> NodeDef {
    NodeDef { name: node.name.clone(), op: "Identity".into(), input, ..NodeDef::default() }
}

/// The nodes with every needed frame as a `While`, or `None` if there is no such frame.
pub(crate) fn functionalize<'a>(
    nodes: &'a [NodeDef],
    needed: impl Iterator<Item = &'a NodeDef>,
    by_port: bool,
    library: &Library,
) -> Result<Option<Vec<NodeDef>>> {
    let exits: Vec<_> = needed.filter(|node| is(node, "Exit")).collect();
    if exits.is_empty() {
        return Ok(None);
    }
    let graph = Nodes { by_name: nodes.iter().map(|node| (node.name.as_str(), node)).collect(), by_port };
    let mut exits_by_frame = BTreeMap::<_, Vec<_>>::new();
    for exit in exits {
        let enter = graph
            .enter_behind(exit)
            .ok_or_else(|| error!(InvalidArgument, "node {} (Exit) leaves no loop", exit.name))?;
        exits_by_frame.entry(frame_name(enter)).or_default().push(exit);
    }
    let mut frames: Vec<_> =
        exits_by_frame.into_iter().map(|(name, exits)| (graph.members(name, &exits), name, exits)).collect();
    frames.sort_by_key(|(members, ..)| std::cmp::Reverse(members.len()));
    let (mut taken, mut replacements) = (BTreeSet::new(), Vec::new());
    for (members, name, exits) in frames {
        if !taken.contains(exits[0].name.as_str()) {
            let inside: Vec<_> = nodes.iter().filter(|node| members.contains(node.name.as_str())).collect();
            replacements.extend(
                graph
                    .as_while(name, &inside, &exits, library)
                    .context(|| format!("the loop {}", name.escape_ascii()))?,
            );
            taken.extend(members);
        }
    }
    Ok(Some(nodes.iter().filter(|node| !taken.contains(node.name.as_str())).cloned().chain(replacements).collect()))
}

fn frame_name(enter: &NodeDef) -> &[u8] {
    match enter.attr_value("frame_name") {
        Some(ringstep_format::proto::attr_value::Value::S(name)) => name,
        _ => &[],
    }
}

struct Nodes<'a> {
    by_name: FxHashMap<&'a str, &'a NodeDef>,
    by_port: bool,
}

impl<'a> Nodes<'a> {
    /// The first node with this op that feeds `node`.
    fn input(&self, node: &NodeDef, op: &str) -> Option<&'a NodeDef> {
        data_inputs(node).filter_map(|input| self.by_name.get(producer(input)).copied()).find(|source| is(source, op))
    }

    /// The `Enter` of the loop variable that a loop's `Merge`, `Switch` or `Exit` belongs to.
    fn enter_behind(&self, node: &NodeDef) -> Option<&'a NodeDef> {
        match node {
            _ if is(node, "Exit") => self.enter_behind(self.input(node, "Switch")?),
            _ if is(node, "Switch") => self.input(node, "LoopCond").and(self.enter_behind(self.input(node, "Merge")?)),
            _ if is(node, "Merge") => self.input(node, "NextIteration").and(self.input(node, "Enter")),
            _ => None,
        }
    }

    /// The names of all that `exits` need, as far back as the frame's `Enter`s.
    fn members(&self, frame: &[u8], exits: &[&'a NodeDef]) -> BTreeSet<&'a str> {
        let (mut members, mut pending) = (BTreeSet::new(), exits.to_vec());
        while let Some(node) = pending.pop() {
            if members.insert(node.name.as_str()) && !(is(node, "Enter") && frame_name(node) == frame) {
                pending.extend(node.input.iter().filter_map(|input| self.by_name.get(producer(input))));
            }
        }
        members
    }

    fn output(&self, node: &str, index: usize) -> String {
        if self.by_port { format!("{node}:{index}") } else { format!("{node}:output:{index}") }
    }

    /// The `While` for a frame, and an `Identity` in place of each of its exits.
    fn as_while(
        &self,
        frame: &[u8],
        inside: &[&'a NodeDef],
        exits: &[&'a NodeDef],
        library: &Library,
    ) -> Result<Vec<NodeDef>> {
        let malformed = || error!(InvalidArgument, "it has no condition, or an Enter without an input");
        let enters: Vec<_> =
            inside.iter().copied().filter(|node| is(node, "Enter") && frame_name(node) == frame).collect();
        let variable_of = |node: &NodeDef| {
            let enter = self.enter_behind(node).unwrap_or(node);
            enters.iter().position(|own| own.name == enter.name)
        };
        let argument = |index: usize| format!("__loop_variable_{index}");
        let condition =
            self.input(exits[0], "Switch").and_then(|switch| self.input(switch, "LoopCond")).ok_or_else(malformed)?;
        let variables: FxHashMap<_, _> =
            inside.iter().filter_map(|node| Some((node.name.as_str(), variable_of(node)?))).collect();
        let mut next: Vec<_> = (0..enters.len()).map(argument).collect();
        let mut plain = vec![condition];
        for merge in inside.iter().filter(|node| is(node, "Merge")) {
            if let Some((&index, iteration)) =
                variables.get(merge.name.as_str()).zip(self.input(merge, "NextIteration"))
            {
                next[index] = self.output(&iteration.name, 0);
                plain.push(iteration);
            }
        }
        let rewired = |node: &&NodeDef| {
            let rename = |input: &String| match variables.get(producer(input)) {
                Some(&index) => format!("{}{}", if input.starts_with('^') { "^" } else { "" }, argument(index)),
                None => input.clone(),
            };
            let input = node.input.iter().map(rename).collect();
            if plain.iter().any(|own| own.name == node.name) {
                identity(node, input)
            } else {
                NodeDef { input, ..(*node).clone() }
            }
        };
        let node_def: Vec<_> =
            inside.iter().filter(|node| !variables.contains_key(node.name.as_str())).map(rewired).collect();

        let dtypes = enters
            .iter()
            .map(|enter| Attrs::from_proto(&enter.attr, &Attrs::default())?.get("T"))
            .collect::<Result<Vec<DType>>>()?;
        let mut attrs = Attrs::default().with("T", dtypes.clone());
        for (role, results, result_dtypes) in
            [("cond", vec![self.output(&condition.name, 0)], &[DType::Bool][..]), ("body", next, &dtypes)]
        {
            let args = |dtypes: &[DType], name: &dyn Fn(usize) -> String| {
                let arg = |(index, &dtype)| ArgDef::new(name(index), ArgType::Fixed(dtype));
                dtypes.iter().enumerate().map(arg).collect::<Vec<_>>()
            };
            let signature = OpSignature {
                inputs: args(&dtypes, &argument),
                outputs: args(result_dtypes, &|index| format!("result_{index}")),
                ..OpSignature::default()
            };
            let function = FunctionDef {
                ret: signature.outputs.iter().map(|arg| arg.name.clone()).zip(results).collect(),
                attr: [(INPUTS_BY_PORT.to_owned(), Attr::Bool(self.by_port).to_proto())].into(),
                signature: Some(signature.to_proto()),
                node_def: node_def.clone(),
                ..FunctionDef::default()
            };
            attrs.set(role, FunctionRef::named(library.add_generated(&format!("__loop_{role}"), function)?));
        }

        let name = format!("{}/__loop", condition.name);
        let data = enters
            .iter()
            .map(|enter| enter.input.first().cloned().ok_or_else(malformed))
            .collect::<Result<Vec<_>>>()?;
        let input = data.into_iter().chain(enters.iter().flat_map(|enter| enter.input[1..].iter().cloned())).collect();
        let results = exits.iter().map(|exit| identity(exit, vec![self.output(&name, variables[exit.name.as_str()])]));
        let device = condition.device.clone();
        Ok(results
            .chain([NodeDef { name: name.clone(), op: "While".into(), input, device, attr: attrs.to_proto() }])
            .collect())
    }
}
