//! Reading, without running it, what a model's saver would restore into which node.
//!
//! Each variable is the target of an assignment whose value comes from a `RestoreV2` node, and that node's constant
//! inputs list the checkpoint keys. TensorFlow 1 has these nodes in the graph; TensorFlow 2 has them in a function.

use std::collections::{HashMap, HashSet};

use ringstep_tensor::{Context, Result, Tensor, bail, error};

use crate::proto::attr_value::Value;
use crate::proto::{FunctionDef, GraphDef, NodeDef, SaverDef};

/// Savers put one or two `Identity` nodes in a row; the bound ends a cycle in a damaged file.
const MAX_IDENTITIES: usize = 16;

/// One assignment of the saver.
pub struct Restore<'a> {
    pub key: String,
    /// The part of the stored tensor, or empty for all of it.
    pub slice: String,
    /// The variable, in the top-level graph.
    pub node: &'a NodeDef,
}

/// The node's name and the output's number in `node`, `^node`, `node:2` or a function's `node:list:2`.
pub fn split_reference(reference: &str) -> (&str, usize) {
    let mut parts = reference.trim_start_matches('^').split(':');
    (parts.next().unwrap_or_default(), parts.next_back().and_then(|number| number.parse().ok()).unwrap_or(0))
}

/// Whether a node is a variable, of either generation.
pub fn is_variable(node: &NodeDef) -> bool {
    matches!(node.op.as_str(), "VarHandleOp" | "VariableV2" | "Variable")
}

/// The function that a node calls, and its inputs without control edges.
pub fn call(node: &NodeDef) -> Option<(&str, &[String])> {
    let Value::Func(function) = node.attr_value("f")? else { return None };
    let arguments = node.input.iter().take_while(|input| !input.starts_with('^')).count();
    Some((&function.name, &node.input[..arguments]))
}

/// The function of this name in a graph's library.
pub fn function<'a>(graph: &'a GraphDef, name: &str) -> Option<&'a FunctionDef> {
    let functions = &graph.library.as_ref()?.function;
    functions.iter().find(|function| function.name() == name)
}

/// The nodes of a graph or function body, by name.
pub struct Nodes<'a> {
    pub all: &'a [NodeDef],
    by_name: HashMap<&'a str, &'a NodeDef>,
}

impl<'a> Nodes<'a> {
    pub fn new(all: &'a [NodeDef]) -> Self {
        Self { all, by_name: all.iter().map(|node| (node.name.as_str(), node)).collect() }
    }

    /// The node that a reference points at.
    pub fn get(&self, reference: &str) -> Option<&'a NodeDef> {
        self.by_name.get(split_reference(reference).0).copied()
    }

    /// Where a value comes from, looking through `Identity` nodes.
    pub fn origin(&self, reference: &'a str) -> &'a str {
        let through = |reference: &&str| {
            self.get(reference).filter(|node| node.op == "Identity")?.input.first().map(String::as_str)
        };
        std::iter::successors(Some(reference), through).take(MAX_IDENTITIES).last().unwrap_or(reference)
    }

    /// The names of a node and of all that it needs.
    pub fn ancestors(&self, root: &str) -> HashSet<&'a str> {
        let (mut seen, mut pending) = (HashSet::new(), Vec::from_iter(self.get(root)));
        while let Some(node) = pending.pop() {
            if seen.insert(node.name.as_str()) {
                pending.extend(node.input.iter().filter_map(|input| self.get(input)));
            }
        }
        seen
    }

    /// The value of an input of a `RestoreV2` node.
    pub fn constant_input(&self, node: &'a NodeDef, position: usize) -> Result<Tensor> {
        let source = node.input.get(position).and_then(|input| self.get(self.origin(input)));
        match source.and_then(|source| source.attr_value("value")) {
            Some(Value::Tensor(value)) => value.to_tensor(),
            _ => bail!(Unimplemented, "its checkpoint keys are not constants"),
        }
    }
}

/// Every variable that the saver's restore op assigns, in the order of the file.
pub fn find<'a>(graph: &'a GraphDef, nodes: &Nodes<'a>, saver: Option<&SaverDef>) -> Result<Vec<Restore<'a>>> {
    let Some(saver) = saver else { return Ok(Vec::new()) };
    let needed = nodes.ancestors(&saver.restore_op_name);
    let top_level = || nodes.all.iter().filter(|node| needed.contains(node.name.as_str()));
    let mut restores = assignments(nodes, top_level(), |target| nodes.get(target))?;
    for (name, inputs) in top_level().filter_map(call) {
        let Some(FunctionDef { signature: Some(signature), node_def, .. }) = function(graph, name) else {
            bail!(DataLoss, "the saver's function `{name}` is missing");
        };
        let arguments: HashMap<_, _> = signature.input_arg.iter().map(|arg| arg.name.as_str()).zip(inputs).collect();
        let outer = |target: &str| nodes.get(nodes.origin(arguments.get(target)?));
        restores.extend(assignments(&Nodes::new(node_def), node_def.iter(), outer)?);
    }
    Ok(restores)
}

fn assignments<'a>(
    scope: &Nodes<'a>,
    candidates: impl Iterator<Item = &'a NodeDef>,
    top_level: impl Fn(&str) -> Option<&'a NodeDef>,
) -> Result<Vec<Restore<'a>>> {
    let mut listed = HashMap::new();
    let mut restores = Vec::new();
    for assign in candidates.filter(|node| matches!(node.op.as_str(), "Assign" | "AssignVariableOp")) {
        let [target, value, ..] = &assign.input[..] else { continue };
        let value = scope.origin(value);
        let (Some(node), Some(reader)) = (top_level(scope.origin(target)), scope.get(value)) else { continue };
        if matches!(reader.op.as_str(), "Restore" | "RestoreSlice") {
            bail!(Unimplemented, "the checkpoint format of TensorFlow 0.11 and before is not supported");
        }
        if reader.op != "RestoreV2" || !is_variable(node) {
            continue;
        }
        let place = || format!("node `{}`", reader.name);
        if !listed.contains_key(&reader.name) {
            let lists = [scope.constant_input(reader, 1), scope.constant_input(reader, 2)];
            listed.insert(&reader.name, lists.into_iter().collect::<Result<Vec<_>>>().context(place)?);
        }
        let text = |list: usize| -> Result<String> {
            let found = listed[&reader.name][list].strings()?.get(split_reference(value).1);
            Ok(String::from_utf8_lossy(found.ok_or_else(|| error!(DataLoss, "it lists too few keys"))?).into_owned())
        };
        restores.push(Restore { key: text(0).context(place)?, slice: text(1).context(place)?, node });
    }
    Ok(restores)
}
