//! Keeping a session up with a graph that grows.

use ringstep::proto::attr_value::Value;
use ringstep::proto::{FunctionDefLibrary, GraphDef, NodeDef};
use ringstep::{DType, Result, Session};

use super::Graph;

/// How much of a graph a session has.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Copied {
    operations: usize,
    functions: usize,
    gradients: usize,
}

impl Copied {
    pub fn all_of(graph: &Graph) -> Self {
        let FunctionDefLibrary { function, gradient, .. } = graph.functions.stored();
        Self { operations: graph.operations.len(), functions: function.len(), gradients: gradient.len() }
    }

    /// Gives the session the rest, and lets it touch the files that the program's own constants name.
    pub fn catch_up(&mut self, graph: &Graph, session: &Session) -> Result<()> {
        if *self == Self::all_of(graph) {
            return Ok(());
        }
        let built = graph.operations[self.operations..].iter().filter(|operation| operation.is_built_by_caller);
        let names = built.filter_map(|operation| match operation.node.attr_value("value") {
            Some(Value::Tensor(value)) if value.dtype == DType::String as i32 => value.to_tensor().ok(),
            _ => None,
        });
        session.context().allow_named_paths(names);
        self.copy_rest(graph, session, |position| graph[position].node.clone())
    }

    pub(super) fn copy_rest(
        &mut self,
        graph: &Graph,
        session: &Session,
        node: impl Fn(usize) -> NodeDef,
    ) -> Result<()> {
        let FunctionDefLibrary { function, gradient, .. } = graph.functions.stored();
        let (function, gradient) = (function[self.functions..].to_vec(), gradient[self.gradients..].to_vec());
        let library = Some(FunctionDefLibrary { function, gradient, ..FunctionDefLibrary::default() });
        session.extend(GraphDef {
            node: graph.positions_from(self.operations).map(node).collect(),
            library,
            versions: None,
        })?;
        *self = Self::all_of(graph);
        Ok(())
    }
}
