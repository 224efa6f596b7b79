//! Schedules the steps that have several results or span other steps: loops, and collectives between processes.

use ringstep_tensor::DType;

use super::fuse::Fuser;
use super::{Access, Repeat, Schedule, Step, Transfer};
use crate::{Collective, Layout, Node, Prim, Scan, Span, Type, Value};

impl Fuser<'_> {
    /// A sequence in memory with each element contiguous, and the distance between its elements.
    fn sequence(&mut self, value: Value) -> (Access, isize) {
        let access = self.shaped(value);
        match access.layout.axes.split_first() {
            Some((&(_, stride), element)) if (Layout { offset: 0, axes: element.into() }).is_contiguous() => {
                (access, stride)
            }
            _ => (self.contiguous(value), self.graph[value].ty.shape.around(0)[2] as isize),
        }
    }

    pub(super) fn repeat(&mut self, value: Value, node: &Node, scan: &Scan) {
        let mut body = Schedule::new(&scan.body, self.backend);
        // A body runs on one replica alone, so it has nobody to wait for.
        body.steps.retain(|step| !matches!(step, Step::Sync(_)));
        let param = |(index, &operand): (usize, &Value)| match index.checked_sub(scan.carries) {
            None => (self.expendable(operand), 0),
            Some(sequence) if sequence < scan.sequences => self.sequence(operand),
            Some(_) => (self.contiguous(operand), 0),
        };
        let params: Vec<_> = node.operands.iter().enumerate().map(param).collect();
        let mut outputs = params[..scan.carries].to_vec();
        outputs.iter().for_each(|(carry, _)| self.producers[carry.buffer] = Some(self.steps.len()));
        // A loop that reads its sequences from the end, as a gradient does, has its stacks reversed afterwards.
        let step = if params.iter().any(|(_, stride)| *stride < 0) { -1 } else { 1 };
        let order = Span { start: if step < 0 { scan.length - 1 } else { 0 }, len: scan.length, step };
        for ty in scan.body.outputs[scan.carries..].iter().map(|output| &output.ty) {
            let (stack, count) = (self.next_result(&Type::new(ty.dtype, [scan.length, ty.count()])), ty.count());
            let layout = stack.layout.slice(&[order, (0..count).into()]);
            outputs.push((Access { layout, ..stack }, step * count as isize));
        }
        let pointers = (params.len() + outputs.len() + 1) * size_of::<usize>();
        let memory = self.next_result(&Type::new(DType::U8, [body.arena_bytes + pointers]));
        let step = self.push(Step::Loop(Repeat { length: scan.length, body, params, outputs, memory }.into()), None);
        self.compound.insert(value, step);
    }

    pub(super) fn loop_result(&self, node: &Node) -> Access {
        let scan = node.operands[0];
        let (Prim::Scan(prim), Step::Loop(repeat)) = (&self.graph[scan].prim, &self.steps[self.compound[&scan]].1)
        else {
            unreachable!("only a loop has finals and stacks")
        };
        repeat.outputs[prim.output_of(&node.prim).expect("a finished loop has what is read")].0.clone()
    }

    pub(super) fn start(&mut self, value: Value, operand: Value, number: usize, collective: Collective) {
        let (input, output) = match collective {
            Collective::AllReduce(_) => {
                let data = self.expendable(operand);
                (data.clone(), data)
            }
            Collective::AllGather(processes) => {
                let (input, ty) = (self.contiguous(operand), &self.graph[operand].ty);
                (input, self.next_result(&Type::new(ty.dtype, [processes, ty.count()])))
            }
        };
        let step = self.push(Step::Start(Transfer { number, collective, input, output }.into()), None);
        self.compound.insert(value, step);
    }

    pub(super) fn wait(&mut self, start: Value) -> Access {
        let Step::Start(transfer) = self.steps[self.compound[&start]].1.clone() else {
            unreachable!("only a start is waited for")
        };
        let output = transfer.output.clone();
        self.producers[output.buffer] = Some(self.push(Step::Wait(transfer), None));
        output
    }
}
