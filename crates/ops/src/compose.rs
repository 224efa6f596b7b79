//! Writing graphs and functions by hand.

use ringstep_format::proto::attr_value::Value;
use ringstep_format::proto::{AttrValue, FunctionDef, FunctionDefLibrary, GraphDef, NodeDef};
use ringstep_tensor::{Result, Tensor, ensure, error};

use crate::{Attr, OpSignature};

/// Collects nodes into a graph or a function body. Attribute methods apply to the node that was added last.
///
/// Inputs are written as TensorFlow stores them: `node` or `node:1` in a graph, `argument` or `node:output:0` in a
/// function, and `^node` for a control input. This runtime infers the attributes that follow from the inputs.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GraphBuilder {
    graph: GraphDef,
}

impl GraphBuilder {
    /// No nodes yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a node that runs an op or a function.
    pub fn node(mut self, name: &str, op: &str, inputs: &[&str]) -> Self {
        let input = inputs.iter().map(|&input| input.into()).collect();
        self.graph.node.push(NodeDef { name: name.into(), op: op.into(), input, ..NodeDef::default() });
        self
    }

    /// Adds a `Const` node.
    pub fn constant(self, name: &str, value: impl Into<Tensor>) -> Self {
        let value = value.into();
        self.node(name, "Const", &[]).attr("dtype", value.dtype()).attr("value", value)
    }

    fn change_last(mut self, change: impl FnOnce(&mut NodeDef)) -> Self {
        self.graph.node.last_mut().map(change);
        self
    }

    /// Sets an attribute.
    pub fn attr(self, name: &str, value: impl Into<Attr>) -> Self {
        self.change_last(|node| _ = node.attr.insert(name.into(), value.into().to_proto()))
    }

    /// Sets an attribute to whatever the enclosing function's attribute `source` is at each call.
    pub fn attr_from(self, name: &str, source: &str) -> Self {
        self.change_last(|node| {
            _ = node.attr.insert(name.into(), AttrValue { value: Some(Value::Placeholder(source.into())) })
        })
    }

    /// Asks for a device.
    pub fn on(self, device: &str) -> Self {
        self.change_last(|node| node.device = device.into())
    }

    /// Adds a function to the graph's library.
    pub fn with_function(mut self, function: FunctionDef) -> Self {
        self.graph.library.get_or_insert_with(FunctionDefLibrary::default).function.push(function);
        self
    }

    /// The nodes as a graph.
    pub fn graph(self) -> GraphDef {
        self.graph
    }

    /// The nodes as the body of a function that is declared like `Twice(x: T) -> (y: T) {T: type}`.
    ///
    /// `results` has one tensor for each output argument, and then `^node` for each node that must always run.
    pub fn function(self, declaration: &str, results: &[&str]) -> Result<FunctionDef> {
        let signature =
            OpSignature::parse(declaration).ok_or_else(|| error!(InvalidArgument, "cannot read {declaration:?}"))?;
        let controls: Vec<_> = results.iter().filter_map(|result| result.strip_prefix('^').map(String::from)).collect();
        ensure!(
            results.len() - controls.len() == signature.outputs.len(),
            "{} needs one result for each output",
            signature.name
        );
        Ok(FunctionDef {
            ret: signature
                .outputs
                .iter()
                .zip(results)
                .map(|(arg, &result)| (arg.name.clone(), result.into()))
                .collect(),
            control_ret: controls.iter().map(|node| (node.clone(), node.clone())).collect(),
            signature: Some(ringstep_format::proto::OpDef { control_output: controls, ..signature.to_proto() }),
            node_def: self.graph.node,
            ..FunctionDef::default()
        })
    }
}
