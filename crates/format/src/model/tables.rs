//! The mutable tables whose entries a checkpoint holds.
//!
//! The saver imports two outputs of a `RestoreV2` node into each. In a model that was loaded and saved again, that
//! happens several calls deep.

use std::collections::HashMap;

use ringstep_tensor::{Result, bail};

use super::restore::{Nodes, call, function, split_reference};
use crate::proto::{GraphDef, NodeDef, SaverDef};

/// The bound ends recursion in a damaged file.
const MAX_NODES: usize = 1 << 22;
const MAX_DEPTH: usize = 32;

/// A table, and where its entries are stored.
#[derive(Clone, Debug, PartialEq)]
pub struct SavedTable {
    /// The tensor of the top-level graph that is its handle.
    pub handle: String,
    /// The checkpoint's names for its keys and for its values.
    pub tensors: [String; 2],
}

/// What a value inside the saver is known to be.
#[derive(Clone)]
enum Value {
    TopLevel(String),
    Stored(String),
}

struct Search<'a> {
    graph: &'a GraphDef,
    found: Vec<SavedTable>,
    visited: usize,
}

pub fn find<'a>(graph: &'a GraphDef, nodes: &Nodes<'a>, saver: Option<&SaverDef>) -> Result<Vec<SavedTable>> {
    let Some(saver) = saver else { return Ok(Vec::new()) };
    let (needed, mut search) =
        (nodes.ancestors(&saver.restore_op_name), Search { graph, found: Vec::new(), visited: 0 });
    let candidates = Vec::from_iter(nodes.all.iter().filter(|node| needed.contains(node.name.as_str())));
    search.visit(nodes, &candidates, &|reference| Some(Value::TopLevel(reference.into())), 0)?;
    Ok(search.found)
}

fn is_import(node: &NodeDef) -> bool {
    node.op.starts_with("LookupTableImport")
}

impl<'a> Search<'a> {
    fn visit(
        &mut self,
        scope: &Nodes<'a>,
        nodes: &[&'a NodeDef],
        outer: &dyn Fn(&str) -> Option<Value>,
        depth: usize,
    ) -> Result<()> {
        self.visited += nodes.len() + 1;
        if depth > MAX_DEPTH || self.visited > MAX_NODES {
            bail!(
                ResourceExhausted,
                "the saver's calls nest more than {MAX_DEPTH} deep, or hold more than {MAX_NODES} nodes"
            );
        }
        let mut keys = HashMap::new();
        let mut value = |reference: &'a str| {
            let origin = scope.origin(reference);
            let Some(reader) = scope.get(origin).filter(|node| node.op == "RestoreV2") else { return outer(origin) };
            let listed = keys.entry(&reader.name).or_insert_with(|| scope.constant_input(reader, 1).ok()).as_ref()?;
            Some(Value::Stored(String::from_utf8_lossy(listed.strings().ok()?.get(split_reference(origin).1)?).into()))
        };
        for &node in nodes {
            if let ([table, keys, values, ..], true) = (&node.input[..], is_import(node))
                && let [Some(Value::TopLevel(handle)), Some(Value::Stored(keys)), Some(Value::Stored(values))] =
                    [table, keys, values].map(|input| value(input))
            {
                self.found.push(SavedTable { handle, tensors: [keys, values] });
            }
            let Some((name, inputs)) = call(node) else { continue };
            let Some((callee, signature)) =
                function(self.graph, name).and_then(|callee| Some((callee, callee.signature.as_ref()?)))
            else {
                continue;
            };
            let body = Vec::from_iter(callee.node_def.iter().filter(|node| is_import(node) || call(node).is_some()));
            if !body.is_empty() {
                let arguments: HashMap<_, _> =
                    signature.input_arg.iter().zip(inputs).map(|(arg, input)| (&arg.name[..], value(input))).collect();
                self.visit(&Nodes::new(&callee.node_def), &body, &|name| arguments.get(name)?.clone(), depth + 1)?;
            }
        }
        Ok(())
    }
}
