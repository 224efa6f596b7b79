//! Gets results to their places, and overwrites variables safely.
//!
//! All checks, and all reads of a variable's old value, come before a *fence* that every replica must pass. After
//! it a replica touches only its own piece of each variable, so the updates run in place and in parallel.

use std::collections::BTreeSet;

use ringstep_tensor::DType;
use rustc_hash::FxHashMap;

use super::fuse::Fuser;
use super::{Access, Memory, Single, Step};
use crate::{Layout, Output, Prim, Type, Value};

impl Fuser<'_> {
    /// The view of a buffer that an output's piece goes to.
    fn piece(&self, output: &Output, buffer: usize) -> Access {
        let layout = Layout { offset: output.offset, ..Layout::contiguous(&self.graph[output.value].ty.shape) };
        Access { buffer, dtype: output.ty.dtype, layout }
    }

    /// The scatters that need not copy their base, because it is the piece of a variable that they replace.
    pub(super) fn scatters_into_variables(&self) -> BTreeSet<Value> {
        let in_place = |output: &Output| {
            let (scatter, param) = (self.root(output.value), output.overwrites?);
            let node = Some(&self.graph[scatter]).filter(|node| matches!(node.prim, Prim::Scatter(..)))?;
            let base = &self.graph[self.root(node.operands[0])];
            let (source, view) = match &base.prim {
                Prim::Slice(spans) => {
                    (base.operands[0], Layout::contiguous(&self.graph[base.operands[0]].ty.shape).slice(spans))
                }
                _ => (node.operands[0], Layout::contiguous(&base.ty.shape)),
            };
            let is_piece = matches!(self.graph[self.root(source)].prim, Prim::Param(index, _) if index == param)
                && view.collapsed() == self.piece(output, param).layout.collapsed();
            (is_piece && self.uses[scatter.index()] == 1).then_some(scatter)
        };
        self.graph.outputs.iter().filter_map(in_place).collect()
    }

    /// Whether a value is a variable's new one, computed element by element.
    fn is_update(&self, value: Value) -> bool {
        let (root, outputs) = (self.root(value), &self.graph.outputs);
        matches!(self.graph[root].prim, Prim::Unary(_) | Prim::Binary(_) | Prim::Select)
            && outputs.iter().any(|output| output.overwrites.is_some() && self.root(output.value) == root)
    }

    /// The views of updates that only an output reads. They wait until the update is done, so that it can be in place.
    pub(super) fn views_of_updates(&self) -> BTreeSet<Value> {
        let outputs = self.graph.outputs.iter().filter(|output| output.overwrites.is_none());
        let is_late = |&view: &Value| {
            let node = &self.graph[view];
            node.prim.is_view() && self.uses[view.index()] == 1 && self.is_update(node.operands[0])
        };
        outputs.map(|output| self.root(output.value)).filter(is_late).collect()
    }

    fn overwriter(&self, buffer: usize) -> Option<&Output> {
        self.graph.outputs.iter().find(|output| output.overwrites == Some(buffer))
    }

    /// The same elements for a group after the fence, where only this replica's piece of a variable stays as it was.
    pub(super) fn safe_from_overwriting(&mut self, access: Access) -> Access {
        let is_own =
            |output: &Output| access.layout.collapsed() == self.piece(output, access.buffer).layout.collapsed();
        if self.fence.is_none() || self.overwriter(access.buffer).is_none_or(is_own) {
            access
        } else {
            self.snapshot(access)
        }
    }

    /// The same elements, in a copy from before the fence if they are part of an overwritten variable.
    pub(super) fn snapshot(&mut self, access: Access) -> Access {
        let (Some(fence), Some(_)) = (self.fence, self.overwriter(access.buffer)) else { return access };
        if !self.snapshots.contains_key(&access.buffer) {
            let to = self.next_result(&Type::new(DType::U8, [self.buffers[access.buffer].bytes]));
            self.snapshots.insert(access.buffer, to.buffer);
            let before_fence = self.steps[fence].0.0 - 1;
            self.push(Step::Copy { from: Access { buffer: access.buffer, ..to.clone() }, to }, Some(before_fence));
        }
        Access { buffer: self.snapshots[&access.buffer], ..access }
    }

    pub(super) fn write_outputs(&mut self, in_place: &BTreeSet<Value>, late: &BTreeSet<Value>) {
        let graph = self.graph;
        let (after, before): (Vec<_>, Vec<_>) = (graph.outputs.iter().enumerate())
            .filter(|(_, output)| output.overwrites.is_none() && graph[output.value].ty.count() > 0)
            .partition(|(_, output)| late.contains(&self.root(output.value)));
        // Buffers whose producers write straight to an output instead.
        let mut redirected: FxHashMap<usize, Access> = FxHashMap::default();
        self.deliver_results(&before, &mut redirected);
        if graph.outputs.iter().any(|output| output.overwrites.is_some()) {
            self.overwrite(in_place, &mut redirected);
        }
        late.iter().for_each(|&view| self.visit(view, &graph[view]));
        self.deliver_results(&after, &mut redirected);
        for (_, step) in &mut self.steps {
            step.for_each_access(|access| {
                if let Some(target) = redirected.get(&access.buffer) {
                    (access.buffer, access.layout.offset) =
                        (target.buffer, access.layout.offset + target.layout.offset);
                }
            });
        }
    }

    fn deliver_results(&mut self, outputs: &[(usize, &Output)], redirected: &mut FxHashMap<usize, Access>) {
        for &(index, output) in outputs {
            let (from, whole) = (self.stored(output.value), self.buffer(Memory::Output(index), &output.ty, None));
            self.deliver(from, self.piece(output, whole.buffer), true, redirected);
        }
    }

    fn deliver(&mut self, from: Access, to: Access, may_redirect: bool, redirected: &mut FxHashMap<usize, Access>) {
        let is_free = !redirected.contains_key(&from.buffer) && !self.shared.contains(&from.buffer);
        if may_redirect && is_free && self.is_whole_intermediate(&from) {
            redirected.insert(from.buffer, to);
        } else {
            self.push(Step::Copy { from, to }, None);
        }
    }

    fn overwrite(&mut self, in_place: &BTreeSet<Value>, redirected: &mut FxHashMap<usize, Access>) {
        let graph = self.graph;
        let mut scatters = Vec::new();
        let mut updates = Vec::new();
        for output in graph.outputs.iter().filter(|output| graph[output.value].ty.count() > 0) {
            let (Some(param), node) = (output.overwrites, &graph[self.root(output.value)]) else { continue };
            if in_place.contains(&self.root(output.value)) {
                let operands =
                    node.operands[1..].iter().map(|&operand| (self.contiguous(operand), graph[operand].ty.clone()));
                let (operands, result) = (operands.collect(), (self.piece(output, param), node.ty.clone()));
                scatters.push(Single { prim: node.prim.clone(), operands, result, epilogue: None });
            } else {
                updates.push((output.value, self.piece(output, param)));
            }
        }

        let fence = self.push(Step::Sync(self.shared.len() + 1), None);
        self.fence = Some(fence);
        let sources: Vec<_> = updates.iter().map(|&(value, _)| self.stored(value)).collect();
        let mut last_reader = FxHashMap::default();
        for (index, (_, step)) in self.steps.iter_mut().enumerate().skip(fence) {
            if let Step::Fused(_) = step {
                step.for_each_access(|access| _ = last_reader.insert(access.buffer, index));
            }
        }
        for (from, (_, to)) in sources.into_iter().zip(updates) {
            let writer = self.producers[from.buffer]
                .filter(|&step| step > fence && matches!(self.steps[step].1, Step::Fused(_)));
            let unread = writer.is_some_and(|step| last_reader.get(&to.buffer).is_none_or(|&reader| reader <= step));
            let from = self.snapshot(from);
            self.deliver(from, to, unread, redirected);
        }
        for mut scatter in scatters {
            scatter.operands.iter_mut().for_each(|(access, _)| *access = self.snapshot(access.clone()));
            self.push(Step::Single(scatter.into()), None);
        }
    }
}
