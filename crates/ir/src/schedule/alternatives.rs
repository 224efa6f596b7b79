//! Other ways to get at a value that spare a pass over memory: a product made in transposed order, and cheap
//! arithmetic done again.

use std::collections::BTreeSet;

use ringstep_tensor::{DType, Dims};

use super::fuse::Fuser;
use super::{Access, Single, Step};
use crate::{BinaryOp, Layout, Prim, Type, UnaryOp, Value};

/// Operations that are quicker to repeat than their result is to write and read.
const MAX_REPEATED: usize = 3;

/// The same matrices with rows and columns exchanged.
fn transposed((access, ty): &(Access, Type)) -> (Access, Type) {
    let mut layout = access.layout.reshaped(&ty.shape).expect("a product's operand has a stride per axis");
    layout.axes.swap(ty.shape.rank() - 2, ty.shape.rank() - 1);
    let shape: Dims = layout.axes.iter().map(|axis| axis.0).collect();
    (Access { layout, ..access.clone() }, Type::new(ty.dtype, &shape[..]))
}

impl Single {
    /// Makes a product compute its transpose, and returns the view of that which is the product.
    pub(super) fn flip(&mut self) -> Access {
        self.operands = self.operands.iter().rev().map(transposed).collect();
        let (access, ty) = transposed(&self.result);
        self.result = (Access { layout: Layout::contiguous(&ty.shape), ..access }, ty);
        transposed(&self.result).0
    }
}

impl Fuser<'_> {
    /// The products that are only read with their rows innermost. Those with weights stay, so that these can be packed.
    pub(super) fn products_read_transposed(&self) -> BTreeSet<Value> {
        let graph = self.graph;
        let transposes = graph.nodes.iter().filter_map(|node| match &node.prim {
            Prim::Transpose(order) if order[order.len() - 1] + 2 == order.len() => Some(node.operands[0]),
            _ => None,
        });
        let has_weights = |product: Value| {
            matches!(graph[self.root(graph[product].operands[1])].prim, Prim::Param(..) | Prim::Const(_))
        };
        transposes.filter(|&x| graph[x].prim == Prim::Dot && self.uses[x.index()] == 1 && !has_weights(x)).collect()
    }

    /// Whether a step had better compute a value again than have an earlier group store it: it takes a few cheap
    /// operations on at most one operand of its size.
    pub(super) fn is_worth_repeating(&self, value: Value, step: usize) -> bool {
        let (mut pending, mut operations, mut whole_operands) = (vec![value], 0, BTreeSet::new());
        while let Some(next) = pending.pop() {
            let node = &self.graph[next];
            match self.access(next) {
                Some(access) if self.time(self.producers[access.buffer]) >= self.time(Some(step)) => return false,
                Some(access) if access.layout.collapsed().axes.iter().any(|axis| axis.1 == 0) => {}
                Some(access) if access.layout.is_contiguous() => _ = whole_operands.insert(next),
                None if operations < MAX_REPEATED && is_cheap(&node.prim, node.ty.dtype) => {
                    operations += 1;
                    pending.extend(node.operands.iter().map(|&operand| self.root(operand)));
                }
                _ => return false,
            }
        }
        operations > 0
            && whole_operands.len() <= 1
            && self.fence.is_none()
            && matches!(self.steps[step].1, Step::Fused(_))
    }
}

fn is_cheap(prim: &Prim, dtype: DType) -> bool {
    use BinaryOp::{Add, Mul, Sub};
    dtype == DType::F32 && matches!(prim, Prim::Binary(Add | Sub | Mul) | Prim::Unary(UnaryOp::Neg))
}
