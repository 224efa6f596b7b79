//! Copying part of a graph into a function.

use std::hash::{DefaultHasher, Hash, Hasher};

use ringstep::Result;
use ringstep::proto::attr_value::Value;
use ringstep::proto::{ArgDef, AttrValue, FunctionDef, Message, NodeDef, OpDef};
use ringstep_tensor::{ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::operation::types_of;
use super::{Graph, Port, free_name};
use crate::registry;
use crate::tensor::TF_DataType;

/// A function in the making.
pub(super) struct Outline<'a> {
    graph: &'a Graph,
    /// The positions of the operations to copy.
    body: Vec<usize>,
    function: FunctionDef,
    pub signature: OpDef,
    /// The names of the nodes and arguments.
    taken: FxHashSet<String>,
    /// How the function spells the graph's tensors.
    tensors: FxHashMap<Port, String>,
    /// What a control input from an operation waits for in the function.
    completions: FxHashMap<usize, String>,
}

impl<'a> Outline<'a> {
    pub fn new(graph: &'a Graph, body: Vec<usize>) -> Result<Self> {
        let (function, signature, taken, tensors, completions) = Default::default();
        let mut outline = Self { graph, body, function, signature, taken, tensors, completions };
        for &position in &outline.body {
            let (node, mut ports) = (&graph[position].node, graph.outputs_of(position));
            ensure!(outline.taken.insert(node.name.clone()), "the operation {} is listed twice", node.name);
            outline.completions.insert(position, node.name.clone());
            for arg in &graph[position].signature.outputs {
                let names = (0..types_of(arg, node)?.len()).map(|index| format!("{}:{}:{index}", node.name, arg.name));
                outline.tensors.extend(names.zip(&mut ports).map(|(name, port)| (port, name)));
            }
        }
        Ok(outline)
    }

    /// The body of all operations that give none of `inputs`, which become the arguments.
    pub fn of_all(graph: &'a Graph, inputs: &[Port]) -> Result<Self> {
        let is_input = |position| inputs.iter().any(|input| input.0 == position);
        Self::new(graph, graph.positions_from(0).filter(|&position| !is_input(position)).collect())
    }

    /// A new name like an operation's, in the letters that arguments may have.
    fn claim(&mut self, like: &str) -> String {
        let plain = like.to_ascii_lowercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let wanted = Some(plain.trim_start_matches(|letter: char| !letter.is_ascii_alphabetic()))
            .filter(|name| !name.is_empty());
        let name = free_name(wanted.unwrap_or("unknown"), |name| self.taken.contains(name));
        self.taken.insert(name.clone());
        name
    }

    /// Adds an argument with the type of a tensor, and returns its name.
    pub fn argument_like(&mut self, port: Port) -> String {
        let name = self.claim(&self.graph[port.0].node.name);
        self.signature.input_arg.push(arg(&name, self.graph.dtype_of(port)));
        name
    }

    /// Adds an argument that stands for a tensor.
    pub fn argument(&mut self, port: Port) -> Result<()> {
        ensure!(self.spelling(port).is_err(), "{} is an input twice, or also in the body", self.graph.name_of(port));
        let name = self.argument_like(port);
        self.completions.entry(port.0).or_insert_with(|| name.clone());
        self.tensors.insert(port, name);
        Ok(())
    }

    /// Has the function use the result of `op` on a tensor, and on `more` inputs, wherever it used that tensor.
    pub fn pass_through(&mut self, port: Port, op: &str, more: Option<String>) -> Result<()> {
        let input = [self.spelling(port)?].into_iter().chain(more).collect();
        let attr = [("T".into(), AttrValue { value: Some(Value::Type(self.graph.dtype_of(port))) })].into();
        let name = self.claim(op);
        self.tensors.insert(port, format!("{name}:{}:0", registry::signature(op)?.outputs[0].name));
        self.function.node_def.push(NodeDef { name, op: op.into(), input, attr, device: String::new() });
        Ok(())
    }

    fn spelling(&self, port: Port) -> Result<String> {
        let outside = || {
            error!(InvalidArgument, "{} is neither an input of the function nor in its body", self.graph.name_of(port))
        };
        self.tensors.get(&port).cloned().ok_or_else(outside)
    }

    pub fn result(&mut self, port: Port, name: Option<&str>) -> Result<()> {
        let name = name.map_or_else(|| self.claim(&self.graph[port.0].node.name), String::from);
        ensure!(self.function.ret.insert(name.clone(), self.spelling(port)?).is_none(), "two outputs are named {name}");
        self.signature.output_arg.push(arg(&name, self.graph.dtype_of(port)));
        Ok(())
    }

    /// Has every call run an operation of the body.
    pub fn control_result(&mut self, position: usize, name: Option<&str>) -> Result<()> {
        let node = &self.graph[position].node.name;
        ensure!(self.body.contains(&position), "the control output {node} is not in the function's body");
        let name = name.unwrap_or(node).to_owned();
        ensure!(self.function.control_ret.insert(name.clone(), node.clone()).is_none(), "two outputs are named {name}");
        self.signature.control_output.push(name);
        Ok(())
    }

    /// The operations outside the body that an operation in it waits for, with that one's position.
    pub fn outer_controls(&self) -> impl Iterator<Item = (usize, usize)> {
        let edges = self
            .body
            .iter()
            .flat_map(|&position| self.graph.sources[position].iter().map(move |edge| (edge, position)));
        let outer = edges.filter(|(edge, _)| edge.ports.is_none() && !self.completions.contains_key(&edge.other));
        outer.map(|(edge, position)| (edge.other, position))
    }

    /// The function, without its [outer controls](Self::outer_controls). A hash of its content may follow its name.
    pub fn finish(mut self, name: &str, is_hashed: bool) -> Result<FunctionDef> {
        for &position in &self.body {
            let operation = &self.graph[position];
            let inputs = self.graph.sources[position].iter().filter_map(|edge| match edge.ports {
                Some((index, _)) => Some(self.spelling(Port(edge.other, index))),
                None => self.completions.get(&edge.other).map(|node| Ok(format!("^{node}"))),
            });
            let node = NodeDef { input: inputs.collect::<Result<_>>()?, ..operation.node.clone() };
            for declared in operation.signature.to_proto().attr {
                if let Some(Value::Placeholder(name)) = node.attr_value(&declared.name)
                    && self.signature.attr.iter().all(|attr| attr.name != *name)
                {
                    self.signature.attr.push(ringstep::proto::AttrDef {
                        name: name.clone(),
                        default_value: None,
                        ..declared
                    });
                }
            }
            self.signature.is_stateful |= registry::is_stateful(&node.op);
            self.function.node_def.push(node);
        }
        let mut hasher = DefaultHasher::new();
        (self.signature.encode_to_vec(), self.function.encode_to_vec()).hash(&mut hasher);
        self.signature.name = if is_hashed { format!("{name}_{:016x}", hasher.finish()) } else { name.into() };
        Ok(FunctionDef { signature: Some(self.signature), ..self.function })
    }
}

fn arg(name: &str, dtype: TF_DataType) -> ArgDef {
    ArgDef { name: name.into(), r#type: dtype, ..ArgDef::default() }
}
