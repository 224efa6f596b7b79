//! Scatters and concatenations that groups take over, so that nothing is filled or copied for them.

use ringstep_tensor::DType;

use super::fuse::Fuser;
use super::{Access, Op};
use crate::{BinaryOp, Indexing, Node, Prim, Span, Value};

/// With more parts, or with shorter runs of each, one pass that copies them all is quicker.
const MAX_PARTS: usize = 8;
const MIN_RUN: usize = 8;

impl Fuser<'_> {
    fn is_zeros(&self, value: Value) -> bool {
        match &self.graph[value].prim {
            Prim::Broadcast(_) | Prim::Reshape(_) => self.is_zeros(self.graph[value].operands[0]),
            Prim::Const(tensor) => tensor.bytes().iter().all(|&byte| byte == 0),
            _ => false,
        }
    }

    /// Whether a node adds a few rows to a table of zeros.
    pub(super) fn is_sparse(&self, node: &Node) -> bool {
        let &[base, _, rows] = &node.operands[..] else { return false };
        let are_few = self.graph[rows].ty.count() < node.ty.count() && u32::try_from(node.ty.count()).is_ok();
        node.prim == Prim::Scatter(Indexing::default(), Some(BinaryOp::Add)) && are_few && self.is_zeros(base)
    }

    /// Has the groups that compute the parts write them straight into the whole, if that saves a pass.
    pub(super) fn join_in_groups(&mut self, node: &Node, axis: usize) -> Option<Access> {
        let (parts, graph) = (&node.operands, self.graph);
        let has_long_runs = |&part: &Value| graph[part].ty.shape[axis..].iter().product::<usize>() >= MIN_RUN;
        let suits = node.ty.dtype == DType::F32 && parts.len() <= MAX_PARTS && parts.iter().all(has_long_runs);
        if !suits || !parts.iter().any(|&part| self.is_pending(part)) {
            return None;
        }
        let (whole, mut steps) = (self.next_result(&node.ty), Vec::new());
        for (&part, spans) in parts.iter().zip(Span::of_parts(parts.iter().map(|&part| &graph[part].ty.shape), axis)) {
            let placed = self.place(part, None);
            // The slower kind of group writes only contiguous views, so another takes the part from it.
            let (step, member) = if self.general.contains(&placed.0) { self.place(part, None) } else { placed };
            self.append(step, Op::Store(member, Access { layout: whole.layout.slice(&spans), ..whole.clone() }));
            steps.push(step);
        }
        self.producers[whole.buffer] = self.latest(steps);
        Some(whole)
    }
}
