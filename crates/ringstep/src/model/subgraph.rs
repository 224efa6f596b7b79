//! Entry points made from tensor names, as a frozen graph needs.

use std::collections::{HashMap, HashSet};

use ringstep_format::proto::NodeDef;
use ringstep_format::proto::attr_value::Value;
use ringstep_ops::{Attrs, Endpoint, OpDef};
use ringstep_tensor::{DType, PartialShape, Result, bail, ensure};

use super::{Entry, Model, TensorInfo};
use crate::listed;

fn is_placeholder(node: &NodeDef) -> bool {
    matches!(&node.op[..], "Placeholder" | "PlaceholderV2")
}

fn has_result(node: &NodeDef) -> bool {
    OpDef::find(&node.op).is_none_or(|op| !op.signature().outputs.is_empty())
}

fn producer(input: &str) -> Endpoint {
    input.trim_start_matches('^').into()
}

/// The dtype of one output, as far as the op is known.
fn output_dtype(node: &NodeDef, port: usize) -> Option<DType> {
    let signature = OpDef::find(&node.op)?.signature();
    let mut attrs = Attrs::from_proto(&node.attr, &Attrs::default()).ok()?;
    signature.complete(&mut attrs).ok()?;
    signature.output_dtypes(&attrs).ok()?.get(port).copied()
}

impl Model {
    /// What a placeholder takes.
    fn placeholder_info(&self, node: &NodeDef) -> Result<TensorInfo> {
        let Some(&Value::Type(dtype)) = node.attr_value("dtype") else {
            bail!(InvalidArgument, "the placeholder `{}` has no dtype", node.name);
        };
        let shape = match node.attr_value("shape") {
            Some(Value::Shape(shape)) if self.file().graph().has_scalar_shapes() || !shape.dim.is_empty() => {
                shape.to_partial()?
            }
            _ => PartialShape(None),
        };
        Ok(TensorInfo { shape, ..TensorInfo::named(&node.name, DType::from_number(dtype)?) })
    }

    /// The nodes whose results nothing uses: what a frozen graph was made to compute.
    pub(super) fn final_nodes(&self) -> Vec<&str> {
        let nodes = &self.file().graph().node;
        let used: HashSet<_> = nodes.iter().flat_map(|node| &node.input).map(|input| producer(input).node).collect();
        let is_final = |node: &&NodeDef| !used.contains(&node.name) && !node.input.is_empty() && has_result(node);
        nodes.iter().filter(is_final).map(|node| node.name.as_str()).collect()
    }

    /// The nodes that feed replicas. No edge leads from them to what they feed.
    pub(super) fn infeed_nodes(&self) -> impl Iterator<Item = &str> {
        self.file().graph().node.iter().filter(|node| node.op.starts_with("InfeedEnqueue")).map(|node| &node.name[..])
    }

    /// The inputs and outputs of the part of the graph that `fetches` need.
    ///
    /// The inputs are the `offered` names that are tensors of the graph or inputs of the default signature, and then
    /// the placeholders that are still needed.
    pub(super) fn cut(&self, offered: &[(&str, DType)], fetches: &[&str]) -> Result<[Vec<TensorInfo>; 2]> {
        let nodes: HashMap<_, _> = self.file().graph().node.iter().map(|node| (&node.name[..], node)).collect();
        let [named_inputs, _] = self.default_key().and_then(|key| self.tensors_of(key)).unwrap_or_default();
        let mut inputs = Vec::new();
        for &(name, dtype) in offered {
            let Endpoint { node, port } = name.into();
            inputs.push(match (named_inputs.iter().find(|input| input.name == name), nodes.get(&node[..])) {
                (Some(input), _) => input.clone(),
                (None, Some(node)) if is_placeholder(node) || node.op == "PlaceholderWithDefault" => {
                    ensure!(port == 0, "there is no tensor `{name}`: a placeholder has only the output 0");
                    TensorInfo { name: name.into(), ..self.placeholder_info(node)? }
                }
                (None, Some(node)) => TensorInfo::named(name, output_dtype(node, port).unwrap_or(dtype)),
                (None, None) => continue,
            });
        }

        let mut outputs = Vec::new();
        for &name in fetches {
            let Endpoint { node, port } = name.into();
            let Some(node) = nodes.get(&node[..]) else {
                bail!(NotFound, "the graph has no tensor `{name}`; it ends in {}", listed(self.final_nodes()));
            };
            outputs.push(TensorInfo::named(name, output_dtype(node, port).unwrap_or(DType::F32)));
        }

        let mut known: HashSet<_> = inputs.iter().map(|input| producer(&input.tensor)).collect();
        let mut pending: Vec<_> = fetches.iter().rev().map(|name| producer(name)).collect();
        while let Some(endpoint) = pending.pop() {
            let Some(node) = nodes.get(&endpoint.node[..]).filter(|_| known.insert(endpoint)) else { continue };
            pending.extend(node.input.iter().rev().map(|input| producer(input)));
            if is_placeholder(node) {
                let info = self.placeholder_info(node)?;
                inputs.push(named_inputs.iter().find(|input| input.tensor == info.tensor).map_or(info, Clone::clone));
            }
        }
        Ok([inputs, outputs])
    }

    pub(super) fn subgraph_entry(&self, offered: &[(&str, DType)], fetches: &[&str]) -> Result<Entry> {
        let [inputs, mut outputs] = self.cut(offered, fetches)?;
        let effects = self.file().graph().node.iter().filter(|node| !has_result(node)).map(|node| &node.name[..]);
        let targets: Vec<_> = effects.filter(|name| fetches.contains(name)).collect();
        outputs.retain(|output| !targets.contains(&&output.name[..]));
        // A misspelt name would otherwise leave a default value in place, without a word.
        let is_input = |name: &&str| inputs.iter().any(|input| input.name == *name);
        let unknown: Vec<_> = offered.iter().map(|feed| feed.0).filter(|name| !is_input(name)).collect();
        ensure!(
            unknown.is_empty() || (offered.len() == 1 && inputs.len() == 1),
            "the graph has no tensor for {}; its inputs are {}",
            listed(unknown),
            listed(inputs.iter().map(|input| &input.name))
        );
        self.entry_between("the graph".into(), inputs, outputs, &targets)
    }
}
