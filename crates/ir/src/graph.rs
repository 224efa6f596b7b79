//! The finished graph.

use std::sync::Arc;

use ringstep_tensor::{Context, DType, Result, Shape, bail};
use smallvec::SmallVec;

use crate::Prim;

/// The result of one node, named by the node's position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) u32);

impl Value {
    /// The node's position in its graph.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A dtype and a concrete shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Type {
    pub dtype: DType,
    pub shape: Shape,
}

impl Type {
    /// The type with this dtype and shape.
    pub fn new(dtype: DType, shape: impl Into<Shape>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    /// The type of a tensor.
    pub fn of(tensor: &ringstep_tensor::Tensor) -> Self {
        Self::new(tensor.dtype(), tensor.shape())
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.shape.count()
    }

    /// The size of a value in memory.
    pub fn bytes(&self) -> usize {
        self.count() * self.dtype.size()
    }
}

/// A primitive applied to earlier values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Node {
    pub prim: Prim,
    pub operands: SmallVec<[Value; 3]>,
    pub ty: Type,
    /// What the node was made for, in the user's terms.
    pub origin: Option<Arc<str>>,
}

/// One result of a graph.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Output {
    /// What this graph contributes: all of the result, or one replica's piece of it.
    pub value: Value,
    /// The type of the whole result.
    pub ty: Type,
    /// Where the piece starts among the whole result's elements.
    pub offset: usize,
    /// The parameter whose memory receives the result: how a variable is updated in place.
    pub overwrites: Option<usize>,
}

/// A pure function from parameters to outputs, with its nodes in dependency order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Graph {
    pub params: Vec<Type>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Output>,
}

impl std::ops::Index<Value> for Graph {
    type Output = Node;
    fn index(&self, value: Value) -> &Node {
        &self.nodes[value.index()]
    }
}

impl Graph {
    /// Every node with its value, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Value, &Node)> {
        self.nodes.iter().enumerate().map(|(index, node)| (Value(index as u32), node))
    }

    /// The nodes that must run even if nothing uses them.
    pub(crate) fn effects(&self) -> Vec<Value> {
        self.iter().filter(|(_, node)| node.prim.is_effect()).map(|(value, _)| value).collect()
    }

    /// Adds a node as it is, without a builder's simplifications.
    pub(crate) fn push(&mut self, prim: Prim, operands: &[Value]) -> Result<Value> {
        let ty = prim.infer(&Vec::from_iter(operands.iter().map(|&operand| &self[operand].ty)))?;
        self.nodes.push(Node { prim, operands: operands.into(), ty, origin: None });
        Ok(Value(self.nodes.len() as u32 - 1))
    }

    /// Checks the invariants that every pass must keep: order, types, and outputs that fit their targets.
    pub fn verify(&self) -> Result<()> {
        for (value, node) in self.iter() {
            if let Some(late) = node.operands.iter().find(|&&operand| operand >= value) {
                bail!(Internal, "{value} uses {late}, which does not precede it");
            }
            let operands: Vec<_> = node.operands.iter().map(|&operand| &self[operand].ty).collect();
            let inferred = node.prim.infer(&operands).context(|| value)?;
            if inferred != node.ty {
                bail!(Internal, "{value} is declared {} but computes {inferred}", node.ty);
            }
            if let Prim::Scan(scan) = &node.prim {
                scan.body.verify().context(|| format!("the body of {value}"))?;
            }
            if matches!(&node.prim, Prim::Param(index, ty) if self.params.get(*index) != Some(ty)) {
                bail!(Internal, "{value} does not match the graph's parameters");
            }
        }
        for (index, output) in self.outputs.iter().enumerate() {
            let piece = self.nodes.get(output.value.index()).map(|node| &node.ty);
            if !piece.is_some_and(|ty| ty.dtype == output.ty.dtype && output.offset + ty.count() <= output.ty.count()) {
                bail!(Internal, "output {index} does not fit {}", output.ty);
            }
            let Some(param) = output.overwrites else { continue };
            let twice = self.outputs[..index].iter().any(|other| other.overwrites == Some(param));
            if twice || self.params.get(param) != Some(&output.ty) {
                bail!(Internal, "output {index} cannot overwrite parameter {param}");
            }
        }
        Ok(())
    }
}
