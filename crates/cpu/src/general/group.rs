//! Groups of any dtypes. Positions are taken a chunk at a time, and each operation is one loop over the chunk, between
//! buffers that stay in the cache.

use std::ops::Range;
use std::slice;

use ringstep_ir::eval::{self, Operand};
use ringstep_ir::schedule::{Access, Group, Op};
use ringstep_ir::{BinaryOp, Layout, Prim, Type};
use ringstep_kernels::Isa;
use ringstep_tensor::{DType, Result, Tensor, error};
use ringstep_threads::Team;
use smallvec::{SmallVec, smallvec};

use super::copy::read;
use super::fold::{self, Fold};
use super::loops::{self, Loop};
use crate::fused;
use crate::view::{Bases, Locator, Pointer, View};

const CHUNK: usize = 1024;
const CACHE_LINE: usize = 64;
/// The longest repeating pattern, such as a bias, that is laid out once instead of being read for each chunk.
const MAX_PERIOD: usize = 4096;
/// Instructions times positions that make it worth waking another thread.
const WORK_PER_THREAD: usize = 1 << 16;
/// What an instruction without a loop of its own counts for.
const PLAIN_COST: usize = 16;

/// Whether a group can hold this primitive, whose last operand has this dtype.
pub(crate) fn supports(prim: &Prim, operand: DType) -> bool {
    match *prim {
        Prim::Reduce(op, _) => fold::find(op, operand).is_some(),
        _ => operand.is_plain() && prim.is_elementwise(operand),
    }
}

/// Whether the float32 machine can run all of a group.
pub(crate) fn suits_machine(group: &Group) -> bool {
    group.ops.iter().all(|op| match op {
        Op::Apply(prim, operands, _) => group.operand_dtype(operands).is_some_and(|last| fused::supports(prim, last)),
        Op::Reduce(_, _, access) => access.dtype == DType::F32,
        _ => true,
    })
}

/// Where a value's chunk is.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// At this offset of the part's scratch.
    Register(usize),
    /// The same, where a pattern with this period lies for a chunk at any phase.
    Repeating(usize, usize),
    /// In the contiguous view with this index.
    Memory(usize),
}

#[derive(Clone, Copy)]
struct Value {
    place: Place,
    dtype: DType,
}

enum Instruction {
    /// From the view with this index.
    Read(usize, Value),
    Loop(Loop, SmallVec<[Value; 3]>, Value),
    Plain(Box<(Prim, Vec<Type>, Type)>, SmallVec<[Value; 3]>, Value),
    /// Into the reduction with this index.
    Fold(usize, Value),
}

struct Reduction {
    fold: Fold,
    /// The identity, in the dtype of the totals.
    identity: Tensor,
    /// Where each part keeps its totals.
    totals: Range<usize>,
    view: usize,
    dtype: DType,
}

pub(crate) struct Chunked {
    isa: Isa,
    count: usize,
    views: Vec<View>,
    /// The views that repeat, and where they are laid out.
    patterns: Vec<(usize, Value)>,
    program: Vec<Instruction>,
    reductions: Vec<Reduction>,
    /// The threads that the positions are divided among, each with its own scratch.
    parts: usize,
    part_bytes: usize,
}

/// A [`Chunked`] in the making.
struct Coder {
    kernel: Chunked,
    /// Registers whose values are dead.
    free: Vec<Value>,
}

impl Coder {
    fn reserve(&mut self, bytes: usize) -> usize {
        let start = self.kernel.part_bytes;
        self.kernel.part_bytes += bytes.next_multiple_of(CACHE_LINE);
        start
    }

    fn register(&mut self, dtype: DType) -> Value {
        let place = match self.free.iter().rposition(|free| free.dtype.size() == dtype.size()) {
            Some(found) => self.free.remove(found).place,
            None => Place::Register(self.reserve(CHUNK.min(self.kernel.count) * dtype.size())),
        };
        Value { place, dtype }
    }

    fn release(&mut self, value: Value) {
        self.free.extend(matches!(value.place, Place::Register(_)).then_some(value));
    }

    /// The value in another dtype, in a register that the caller releases.
    fn converted(&mut self, value: Value, dtype: DType) -> Value {
        let result = self.register(dtype);
        self.apply(&Prim::Cast(dtype), smallvec![value], result);
        result
    }

    fn apply(&mut self, prim: &Prim, operands: SmallVec<[Value; 3]>, result: Value) {
        let dtype = operands[operands.len() - 1].dtype;
        let own_loop = loops::find(prim, dtype);
        let through_float32 = matches!(dtype, DType::F16 | DType::BF16)
            && own_loop.is_none()
            && !matches!(prim, Prim::Cast(DType::F32) | Prim::Bitcast(_));
        if through_float32 {
            let wide: SmallVec<_> = operands.iter().map(|&operand| self.converted(operand, DType::F32)).collect();
            let exact = if result.dtype == dtype { self.register(DType::F32) } else { result };
            self.apply(prim, wide.clone(), exact);
            if result.dtype == dtype {
                self.apply(&Prim::Cast(dtype), smallvec![exact], result);
                self.release(exact);
            }
            return wide.into_iter().for_each(|operand| self.release(operand));
        }
        let ty = |value: &Value| Type::new(value.dtype, [1]);
        self.kernel.program.push(match own_loop {
            Some(run) => Instruction::Loop(run, operands, result),
            None => Instruction::Plain(
                (prim.clone(), operands.iter().map(ty).collect(), ty(&result)).into(),
                operands,
                result,
            ),
        });
    }

    fn load(&mut self, view: usize, dtype: DType, is_overwritten: bool) -> Value {
        let (layout, count) = (&self.kernel.views[view].layout, self.kernel.count);
        let period = match layout.axes[..] {
            [(repeats, 0), ..] if count > CHUNK => Some(count / repeats).filter(|&period| period <= MAX_PERIOD),
            _ => None,
        };
        if layout.is_contiguous() && !is_overwritten {
            return Value { place: Place::Memory(view), dtype };
        }
        let Some(period) = period else {
            let value = self.register(dtype);
            self.kernel.program.push(Instruction::Read(view, value));
            return value;
        };
        let value = Value { place: Place::Repeating(self.reserve((period + CHUNK) * dtype.size()), period), dtype };
        self.kernel.patterns.push((view, value));
        value
    }

    fn reduce(&mut self, op: BinaryOp, value: Value, view: usize) -> Result<()> {
        let (wide, fold) = fold::find(op, value.dtype).ok_or_else(|| error!(Internal, "{op:?} has no fold"))?;
        let identity =
            eval::evaluate(&Prim::Reduce(op, [1].into()), &[Tensor::zeros(value.dtype, [0])?])?.cast(wide)?;
        let axes = &self.kernel.views[view].layout.axes;
        let bytes = axes.iter().filter(|axis| axis.1 != 0).map(|axis| axis.0).product::<usize>() * wide.size();
        let (start, index) = (self.reserve(bytes), self.kernel.reductions.len());
        self.kernel.reductions.push(Reduction {
            fold,
            identity,
            totals: start..start + bytes,
            view,
            dtype: value.dtype,
        });
        let widened = if wide == value.dtype { value } else { self.converted(value, wide) };
        self.kernel.program.push(Instruction::Fold(index, widened));
        if wide != value.dtype {
            self.release(widened);
        }
        Ok(())
    }
}

impl Chunked {
    pub fn new(group: &Group, locator: &Locator, isa: Isa, threads: usize) -> Result<Self> {
        let (ops, count) = (&group.ops, group.count);
        let (views, patterns, program, reductions) = Default::default();
        let kernel = Self { isa, count, views, patterns, program, reductions, parts: 1, part_bytes: 0 };
        let (mut coder, mut values) = (Coder { kernel, free: Vec::new() }, vec![None::<Value>; ops.len()]);
        let view = |coder: &mut Coder, access: &Access| {
            coder.kernel.views.push(locator.view(access));
            coder.kernel.views.len() - 1
        };
        let (mut last_use, mut first_store) = (Vec::from_iter(0..ops.len()), vec![None; ops.len()]);
        for (index, op) in ops.iter().enumerate() {
            match op {
                Op::Apply(_, operands, _) => operands.iter().for_each(|&operand| last_use[operand] = index),
                &Op::Reduce(_, value, _) => last_use[value] = index,
                Op::Sparse { .. } => {}
                Op::Store(value, access) => {
                    (last_use[*value], _) = (index, first_store[*value].get_or_insert(access));
                }
                // What the group overwrites is read first.
                Op::Load(access) => {
                    if ops.iter().any(|op| matches!(op, Op::Store(_, stored) if stored.buffer == access.buffer)) {
                        let view = view(&mut coder, access);
                        values[index] = Some(coder.load(view, access.dtype, true));
                    }
                }
            }
        }
        for (index, op) in ops.iter().enumerate() {
            let value = |at: usize| values[at].expect("an operand comes before its use");
            let mut in_memory =
                |access: &Access| Value { place: Place::Memory(view(&mut coder, access)), dtype: access.dtype };
            match op {
                Op::Sparse { .. } => return Err(error!(Internal, "only the float32 machine reads sparse tables")),
                Op::Load(_) if values[index].is_some() => {}
                Op::Load(access) => {
                    let view = view(&mut coder, access);
                    values[index] = Some(coder.load(view, access.dtype, false));
                }
                Op::Apply(prim, operands, dtype) => {
                    let result = first_store[index].map(in_memory).unwrap_or_else(|| coder.register(*dtype));
                    coder.apply(prim, operands.iter().map(|&operand| value(operand)).collect(), result);
                    values[index] = Some(result);
                }
                &Op::Store(at, ref access) if matches!(ops[at], Op::Apply(..)) && first_store[at] == Some(access) => {}
                &Op::Store(at, ref access) => {
                    let target = in_memory(access);
                    coder.apply(&Prim::Bitcast(access.dtype), smallvec![value(at)], target);
                }
                &Op::Reduce(op, at, ref access) => {
                    let view = view(&mut coder, access);
                    coder.reduce(op, value(at), view)?;
                }
            }
            (0..=index)
                .filter(|&at| last_use[at] == index)
                .filter_map(|at| values[at])
                .for_each(|dead| coder.release(dead));
        }
        let mut kernel = coder.kernel;
        let is_slow =
            |step: &Instruction| matches!(step, Instruction::Plain(plain, ..) if !matches!(plain.0, Prim::Cast(_)));
        let cost: usize = kernel.program.iter().map(|step| if is_slow(step) { PLAIN_COST } else { 1 }).sum();
        let totals: usize = kernel.reductions.iter().map(|reduction| reduction.totals.len()).sum();
        kernel.parts = (count * cost / WORK_PER_THREAD).min(count / (totals / 2).max(CHUNK)).clamp(1, threads);
        Ok(kernel)
    }

    /// In floats, with room to start on a cache line.
    pub fn scratch_len(&self) -> usize {
        (self.parts * self.part_bytes + CACHE_LINE) / size_of::<f32>()
    }

    /// # Safety
    /// This is the next kernel of a run with these bases.
    pub unsafe fn run(&self, bases: Bases, scratch: &mut [f32], team: &mut Team) {
        let scratch = scratch[..self.scratch_len()].as_mut_ptr().cast::<u8>();
        let scratch = Pointer(scratch.wrapping_add(scratch.addr().wrapping_neg() % CACHE_LINE));
        let part = |index: usize| Part { kernel: self, bases, scratch, index };
        // SAFETY: each part is run once, and has positions and scratch of its own.
        team.share(self.parts, &|index, _| unsafe { part(index).run() });
        for Reduction { fold, identity, totals, view, dtype } in &self.reductions {
            // SAFETY: no part is running, each has its own totals, and this kernel writes the view.
            let (first, result) = unsafe { (part(0).scratch(totals.clone()), self.views[*view].write(bases)) };
            let flat = Layout { offset: 0, axes: smallvec![(totals.len() / identity.bytes().len(), 1)] };
            for other in 1..self.parts {
                // SAFETY: as above.
                fold(self.isa, unsafe { part(other).scratch(totals.clone()) }, &flat, 0, first);
            }
            Tensor::cast_bytes(identity.dtype(), first, *dtype, result).expect("both dtypes are plain");
        }
    }
}

/// One thread's share of a kernel that is being run with these bases and this scratch.
struct Part<'a> {
    kernel: &'a Chunked,
    bases: Bases<'a>,
    scratch: Pointer,
    index: usize,
}

impl<'a> Part<'a> {
    #[inline(always)]
    fn address(&self, offset: usize) -> *mut u8 {
        self.scratch.0.wrapping_add(self.index * self.kernel.part_bytes + offset)
    }

    /// # Safety
    /// The bytes were reserved, and no other slice of them is in use.
    unsafe fn scratch(&self, bytes: Range<usize>) -> &'a mut [u8] {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts_mut(self.address(bytes.start), bytes.len()) }
    }

    #[inline(always)]
    fn locate(&self, Value { place, dtype }: Value, positions: &Range<usize>) -> *mut [u8] {
        let start = match place {
            Place::Register(offset) | Place::Repeating(offset, 1) => self.address(offset),
            Place::Repeating(offset, period) => self.address(offset + positions.start % period * dtype.size()),
            Place::Memory(view) => {
                self.kernel.views[view].pointer(self.bases).wrapping_add(positions.start * dtype.size())
            }
        };
        std::ptr::slice_from_raw_parts_mut(start, positions.len() * dtype.size())
    }

    /// # Safety
    /// No other thread runs this part.
    unsafe fn run(&self) {
        let &Chunked { isa, count, parts, ref views, ref patterns, ref program, ref reductions, .. } = self.kernel;
        let [first, end] = [0, 1].map(|next| (count.div_ceil(CHUNK) * (self.index + next) / parts * CHUNK).min(count));
        // SAFETY: the part owns its scratch and its positions of every store. An instruction's result is never in the
        // place of one of its operands, and a view that is both loaded and stored is read before anything is written.
        unsafe {
            let read = |view: usize, value: Value, positions: &Range<usize>| {
                let (view, target) = (&views[view], &mut *self.locate(value, positions));
                read(value.dtype.size(), view.pointer(self.bases), &view.layout, positions.start, target);
            };
            for &(view, value) in patterns {
                let Place::Repeating(_, period) = value.place else { continue };
                read(view, value, &(0..count.min(period + CHUNK)));
            }
            for Reduction { identity, totals, .. } in reductions {
                let repeated = Layout { offset: 0, axes: smallvec![(totals.len() / identity.bytes().len(), 0)] };
                eval::copy_strided(
                    identity.dtype().size(),
                    identity.bytes(),
                    &repeated,
                    0,
                    self.scratch(totals.clone()),
                );
            }
            for positions in (first..end).step_by(CHUNK).map(|start| start..end.min(start + CHUNK)) {
                let bytes = |value: &Value| &*self.locate(*value, &positions);
                for instruction in program {
                    match instruction {
                        &Instruction::Read(view, value) => read(view, value, &positions),
                        Instruction::Loop(run, operands, result) => {
                            let mut slices: [&[u8]; 3] = [&[]; 3];
                            slices.iter_mut().zip(operands).for_each(|(slice, value)| *slice = bytes(value));
                            run(isa, slices, &mut *self.locate(*result, &positions));
                        }
                        Instruction::Plain(plain, operands, result) => {
                            let operands =
                                plain.1.iter().zip(operands).map(|(ty, value)| Operand { ty, bytes: bytes(value) });
                            let (operands, result) =
                                (operands.collect::<SmallVec<[_; 3]>>(), self.locate(*result, &positions));
                            eval::evaluate_into(&plain.0, &operands, &plain.2, &mut *result)
                                .expect("an element-wise primitive cannot fail");
                        }
                        Instruction::Fold(index, value) => {
                            let Reduction { fold, totals, view, .. } = &reductions[*index];
                            fold(
                                isa,
                                bytes(value),
                                &views[*view].layout,
                                positions.start,
                                self.scratch(totals.clone()),
                            );
                        }
                    }
                }
            }
        }
    }
}
