//! The gradient functions that `tf.custom_gradient` leaves in a SavedModel.

use super::objects::Objects;
use super::training::elements;
use super::variables::Handles;
use crate::proto::saved_object::Kind as Object;
use crate::proto::structured_value::Kind;
use crate::proto::{CapturedTensor, GraphDef, RegisteredGradient, StructuredValue};

/// The gradient of the `IdentityN` nodes whose `_gradient_op_type` is `op_type`.
#[derive(Clone, Debug, PartialEq)]
pub struct CustomGradient {
    /// The name that the nodes give.
    pub op_type: String,
    /// The library function. It takes a gradient for each of the node's outputs, and then the captures.
    pub function: String,
    /// Tensors of the forward computation, each written `node:port` within its function. A variable or a
    /// constant has no function, and is named by its node in the graph.
    pub captures: Vec<CapturedTensor>,
    /// The input of the node that each of the function's results is the gradient of.
    pub inputs: Vec<usize>,
}

/// Leaves out those that capture a table or an asset, or give a composite tensor.
pub fn find(objects: &Objects, graph: &GraphDef, handles: &Handles) -> Vec<CustomGradient> {
    let outermost = |node: &String| CapturedTensor { name: node.clone(), concrete_function: String::new() };
    let capture = |&id| match objects.kind(id)? {
        Object::CapturedTensor(tensor) => Some(tensor.clone()),
        Object::Variable(_) => handles.get(&id).map(outermost),
        Object::Constant(constant) => Some(outermost(&constant.operation)),
        _ => None,
    };
    let describe = |registered: &RegisteredGradient| {
        let saved = objects.concrete_function(&registered.gradient_func)?;
        // Python's `None`, for an input without a gradient, has no kind here and no result in the function.
        let results = elements(saved.output_signature.as_ref());
        let is_tensor = |result: &StructuredValue| matches!(result.kind, Some(Kind::TensorSpecValue(_)));
        results.iter().all(|result| result.kind.is_none() || is_tensor(result)).then_some(())?;
        Some(CustomGradient {
            op_type: registered.registered_op_type.clone(),
            function: registered.gradient_func.clone(),
            captures: saved.bound_inputs.iter().map(capture).collect::<Option<_>>()?,
            inputs: (0..results.len()).filter(|&index| is_tensor(&results[index])).collect(),
        })
    };
    graph.library.iter().flat_map(|library| &library.registered_gradients).filter_map(describe).collect()
}
