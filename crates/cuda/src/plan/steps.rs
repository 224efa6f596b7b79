//! The tasks for each step of a schedule.

use ringstep_ir::schedule::{Access, Group, Memory, Op, Repeat, Schedule, Single, Step};
use ringstep_ir::{ConvPass, Layout, Prim, Span};
use ringstep_tensor::{DType, Result, Shape, Tensor, bail};

use super::{Call, Plan, Prepare, Task, Work, merge, takes_epilogue};
use crate::Precision;
use crate::code::pass::{Pass, Scratch, Term};
use crate::code::positions::{self, Operand};
use crate::code::{Part, element, lanes, sorted};
use crate::view::{ALIGNMENT, Base, Place, View};

/// Steps take fresh scratch up to this many bytes, so that neighbours seldom have to wait for each other's.
const SCRATCH_ROUND: usize = 8 << 20;

pub(super) struct Planner<'a, 'p> {
    plan: &'a mut Plan,
    pub precision: Precision,
    prepare: &'a mut Prepare<'p>,
    /// Those of the loop that is being planned, or of the whole.
    tasks: Vec<Task>,
    label: String,
    scratch_used: usize,
    /// Whether variables are being overwritten, which must not happen after a check has failed.
    is_past_fence: bool,
    has_transfers: bool,
}

/// One schedule, which may be a loop's body, and where its memory is.
struct Frame<'a> {
    schedule: &'a Schedule,
    /// For each buffer that is used, its place and the last step that uses it.
    buffers: Vec<Option<(Place, usize)>>,
    depth: usize,
}

impl Frame<'_> {
    fn view(&self, access: &Access) -> View {
        let (place, _) = self.buffers[access.buffer].as_ref().expect("the buffer is used");
        View::new(place, access.dtype, access.layout.clone())
    }

    fn operand(&self, (access, ty): &(Access, ringstep_ir::Type)) -> Operand {
        (self.view(access), ty.clone())
    }

    fn is_needed_after(&self, access: &Access, step: usize) -> bool {
        !matches!(self.schedule.buffers[access.buffer].memory, Memory::Arena(_))
            || self.buffers[access.buffer].as_ref().is_some_and(|(_, last)| *last > step)
    }

    /// Adds a group's work to a pass. If its first term is the element of `result`, that is not loaded.
    fn fuse<'t>(&self, mut pass: Pass<'t>, group: &Group, result: Option<&Access>) -> Pass<'t> {
        let mut terms: Vec<usize> = Vec::new();
        for op in &group.ops {
            terms.push(pass.terms.len());
            match op {
                Op::Load(access) if result.is_some_and(|result| is_same(result, access)) => {
                    *terms.last_mut().expect("it was just pushed") = 0
                }
                Op::Load(access) => pass.terms.push(match &self.schedule.buffers[access.buffer].memory {
                    Memory::Constant(tensor) if tensor.count() == 1 => {
                        Term::Literal(access.dtype, element::literal(access.dtype, tensor.bytes()))
                    }
                    _ => Term::Load(self.view(access)),
                }),
                Op::Apply(prim, operands, dtype) => {
                    pass.terms.push(Term::Apply(prim.clone(), operands.iter().map(|&at| terms[at]).collect(), *dtype))
                }
                Op::Store(value, access) => pass.stores.push((terms[*value], self.view(access))),
                Op::Reduce(op, value, access) => pass.folds.push((*op, terms[*value], self.view(access))),
                Op::Sparse { .. } => unreachable!("scatters are not fused"),
            }
        }
        pass
    }
}

fn is_same(one: &Access, other: &Access) -> bool {
    one.buffer == other.buffer && one.layout.collapsed() == other.layout.collapsed()
}

pub(super) fn plan(
    plan: &mut Plan,
    schedule: &mut Schedule,
    precision: Precision,
    prepare: &mut Prepare,
) -> Result<Vec<Task>> {
    let (tasks, label, scratch_used, is_past_fence, has_transfers) = Default::default();
    let mut planner = Planner { plan, precision, prepare, tasks, label, scratch_used, is_past_fence, has_transfers };
    planner.schedule(schedule, 0, &|memory| match *memory {
        Memory::Param(index) => Place::new(Base::Param(index), 0),
        Memory::Output(index) => Place::new(Base::Output(index), 0),
        _ => Place::new(Base::Arena, 0),
    })?;
    planner.agree();
    Ok(planner.tasks)
}

impl Planner<'_, '_> {
    /// `locate` gives the place of a parameter, of an output, or of the arena's start.
    fn schedule(&mut self, schedule: &mut Schedule, depth: usize, locate: &dyn Fn(&Memory) -> Place) -> Result<()> {
        let mut last_uses = vec![None; schedule.buffers.len()];
        for (index, step) in schedule.steps.iter_mut().enumerate() {
            step.for_each_access(|access| last_uses[access.buffer] = Some(index));
        }
        let mut buffers = Vec::new();
        for (buffer, last_use) in schedule.buffers.iter().zip(last_uses) {
            let place = last_use.map(|_| self.place_of(&buffer.memory, locate)).transpose()?;
            buffers.push(place.zip(last_use));
        }
        let frame = Frame { schedule, buffers, depth };
        for (index, step) in schedule.steps.iter().enumerate() {
            self.label = schedule.describe_step(step);
            if self.scratch_used > SCRATCH_ROUND {
                self.scratch_used = 0;
            }
            match step {
                Step::Fused(group) => {
                    self.pass(frame.fuse(Pass { count: group.count, ..Pass::default() }, group, None))
                }
                Step::Single(single) => self.single(&frame, single, frame.is_needed_after(&single.result.0, index))?,
                Step::Copy { from, to } => self.pass(Pass::copying(frame.view(from), frame.view(to))),
                Step::Loop(repeat) => self.repeat(&frame, repeat)?,
                Step::Sync(_) => {
                    self.agree();
                    self.is_past_fence = true;
                }
                Step::Start(transfer) => {
                    let (input, output) = (frame.view(&transfer.input), frame.view(&transfer.output));
                    self.push("collective", Work::Transfer { collective: transfer.collective, input, output });
                    self.has_transfers = true;
                }
                Step::Wait(_) => {}
            }
        }
        Ok(())
    }

    fn place_of(&mut self, memory: &Memory, locate: &dyn Fn(&Memory) -> Place) -> Result<Place> {
        let place = match memory {
            Memory::Param(_) | Memory::Output(_) => locate(memory),
            &Memory::Arena(offset) => locate(memory).plus(offset),
            Memory::Constant(tensor) => self.constant(tensor),
            Memory::Peer { .. } => bail!(Internal, "a GPU runs one replica of a process"),
        };
        if let Base::Param(index) = place.base {
            self.plan.is_used[index] = true;
        }
        Ok(place)
    }

    fn constant(&mut self, tensor: &Tensor) -> Place {
        let (offset, bytes) = (self.plan.constant_bytes, tensor.byte_len());
        self.plan.constants.push((offset, tensor.clone()));
        self.plan.constant_bytes += bytes.next_multiple_of(ALIGNMENT);
        Place::new(Base::Constants, offset)
    }

    fn agree(&mut self) {
        if std::mem::take(&mut self.has_transfers) {
            self.label = "no check has failed".into();
            self.push("collective", Work::Agree);
        }
    }

    fn repeat(&mut self, frame: &Frame, repeat: &Repeat) -> Result<()> {
        let moving = |(access, stride): &(Access, isize)| {
            frame.view(access).place.moving(frame.depth, repeat.length, stride * access.dtype.size() as isize)
        };
        let (outer, label) = (std::mem::take(&mut self.tasks), std::mem::take(&mut self.label));
        self.schedule(&mut repeat.body.clone(), frame.depth + 1, &|memory| match *memory {
            Memory::Param(index) => moving(&repeat.params[index]),
            Memory::Output(index) => moving(&repeat.outputs[index]),
            _ => frame.view(&repeat.memory).place,
        })?;
        let body = std::mem::replace(&mut self.tasks, outer);
        self.label = label;
        self.push("gpu", Work::Repeat { length: repeat.length, body });
        Ok(())
    }

    fn single(&mut self, frame: &Frame, single: &Single, is_kept: bool) -> Result<()> {
        let operands = &Vec::from_iter(single.operands.iter().map(|operand| frame.operand(operand)));
        let (prim, result @ (target, ty)) = (&single.prim, &frame.operand(&single.result));
        if !takes_epilogue(prim, &Vec::from_iter(operands.iter().map(|operand| &operand.1)), ty) {
            self.alone(prim, operands, result);
            return Ok(());
        }
        let is_done = match (prim, &operands[..]) {
            (Prim::Dot, [lhs, rhs]) => self.product(lhs, rhs, result)?,
            (Prim::Conv(conv), [first, second]) => {
                let is_done = self.convolution(conv, [&first.0, &second.0, target])?;
                if !is_done && conv.pass == ConvPass::FilterGrad {
                    self.pass(positions::filter_gradient(conv, first, second, target));
                }
                is_done || conv.pass == ConvPass::FilterGrad
            }
            _ => false,
        };
        let none = Group::default();
        let (epilogue, own) = (single.epilogue.as_ref().unwrap_or(&none), &single.result.0);
        let first = if is_done { Term::Load(target.clone()) } else { positions::term(prim, operands, ty) };
        let mut pass = Pass { count: ty.count(), terms: vec![first], ..Pass::default() };
        let is_replaced = |op: &Op| matches!(op, Op::Store(_, access) if is_same(access, own));
        if !is_done && is_kept && !epilogue.ops.iter().any(is_replaced) {
            pass.stores.push((0, target.clone()));
        }
        self.pass(frame.fuse(pass, epilogue, Some(own)));
        Ok(())
    }

    /// A primitive that takes no epilogue.
    fn alone(&mut self, prim: &Prim, operands: &[Operand], result @ (target, ty): &Operand) {
        let computes = operands.iter().all(|(_, ty)| !ty.dtype.is_complex() && ty.count() > 0);
        match (prim, operands) {
            _ if ty.count() == 0 => {}
            (Prim::Check(check), [ok, shown]) => {
                self.plan.checks.push((check.clone(), shown.1.dtype));
                self.launch(lanes::check(self.plan.checks.len(), &ok.0, &shown.0, target));
            }
            (Prim::Bitcast(_), [(x, _)]) => {
                let [from, to] = [x, target].map(|view| View::dense(&view.place, DType::U8, [view.bytes()]));
                self.pass(Pass::copying(from, to));
            }
            (&Prim::Concat(axis), _) => {
                let (whole, shapes) = (Layout::contiguous(&ty.shape), operands.iter().map(|(_, own)| &own.shape));
                for ((part, _), spans) in operands.iter().zip(Span::of_parts(shapes, axis)) {
                    self.pass(Pass::copying(part.clone(), target.with(whole.slice(&spans))));
                }
            }
            (Prim::Scatter(..), [_, (updates, _)]) if updates.count() == 0 => {}
            (&Prim::Scatter(indexing, op), [indices, updates]) if computes || op.is_none() => {
                self.with_scratch(|scratch| sorted::scatter((indexing, op), [indices, updates, result], scratch))
            }
            (&Prim::ArgSort(op, kept), [x]) if computes => {
                self.with_scratch(|scratch| sorted::arg_sort(op, kept, x, target, scratch))
            }
            (&Prim::ArgReduce(op, axis), [x]) if computes => self.launch(lanes::arg_reduce(op, axis, x, target)),
            (&Prim::Cumulative(op, axis), [x]) if computes => self.launch(lanes::cumulative(op, axis, x, target)),
            _ => {
                self.push("cpu", Work::OnHost { prim: prim.clone(), operands: operands.into(), result: result.clone() })
            }
        }
    }

    pub fn scratch(&mut self, dtype: DType, shape: impl Into<Shape>) -> View {
        let view = View::dense(&Place::new(Base::Scratch, self.scratch_used), dtype, shape);
        self.scratch_used += view.bytes().next_multiple_of(ALIGNMENT);
        self.plan.scratch_bytes = self.plan.scratch_bytes.max(self.scratch_used);
        view
    }

    fn with_scratch(&mut self, parts: impl FnOnce(&mut Scratch) -> Vec<Part>) {
        parts(&mut |dtype, count| self.scratch(dtype, [count])).into_iter().for_each(|part| self.launch(part));
    }

    pub fn pass(&mut self, pass: Pass) {
        self.with_scratch(|scratch| pass.parts(scratch));
    }

    fn launch(&mut self, mut part: Part) {
        if self.is_past_fence && !self.plan.checks.is_empty() {
            part.guard(&lanes::status());
        }
        merge::add(&mut self.tasks, part, &self.label);
    }

    /// Makes a call if its library takes it. `operands` stages what it reads, and gives that and where it writes.
    pub fn call(&mut self, call: Call, operands: impl FnOnce(&mut Self) -> [View; 3]) -> Result<Option<View>> {
        let Some((number, workspace)) = (self.prepare)(&call)? else { return Ok(None) };
        let [first, second, result] = operands(self);
        let views = [first, second, result.clone(), self.scratch(DType::U8, [workspace])].into();
        let kind = if let Call::Product(_) = call { "cublaslt" } else { "cudnn" };
        self.push(kind, Work::Library { call: number, views });
        Ok(Some(result))
    }

    fn push(&mut self, kind: &'static str, work: Work) {
        self.tasks.push(Task { work, kind, label: self.label.clone() });
    }
}
