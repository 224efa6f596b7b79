//! Gives a trace's values their registers, and encodes it with its loops.

use iced_x86::Code::*;
use iced_x86::Register::{self, K1, K6, K7, R8D, R10, R10D, R11, RAX, RCX, RDI, RDX, RIP, RSI};
use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand};
use smallvec::SmallVec;

use super::trace::{Node, Place, Trace, Value, WIDE};
use super::wide::widened;
use crate::fused::Cursor;
use crate::fused::stream::Walk;

type Result<T = ()> = std::result::Result<T, IcedError>;

/// Mask registers from `K1` on, which take turns to hold the results of comparisons.
const MASKS: usize = 5;

// The four arguments, in order, and the registers that a function may use freely.
const CURSORS: Register = RDI;
const ROWS: Register = RSI;
const LEN: Register = RDX;
const FRAME: Register = RCX;
const COLUMN: Register = RAX;
const NEXT_COLUMN: Register = R10;
const POINTER: Register = R11;
/// The lanes that a store would change, and those of a row's remainder.
const CHANGED: Register = K6;
const REMAINING: Register = K7;

pub(super) struct Assembly {
    /// The constants, and then the instructions.
    pub bytes: Vec<u8>,
    pub entry: usize,
    pub frame_len: usize,
}

pub(super) fn assemble(trace: &Trace) -> Result<Assembly> {
    let lanes = trace.lanes;
    let mut code = Assembler { encoder: Encoder::new(64), lanes, end: 0, slots: trace.slots };
    let constants = Vec::from_iter(trace.constants.iter().flat_map(|bits| bits.to_le_bytes().repeat(lanes)));
    let entry = constants.len();
    code.end = entry;
    code.encoder.set_buffer(constants);
    let stretch = |code: &mut Assembler, nodes| Allocator::new(code, nodes, trace.slots, Register::None).run();

    stretch(&mut code, &trace.start)?;
    let row = code.end;
    stretch(&mut code, &trace.row_start)?;
    code.emit(Instruction::with2(Xor_r64_rm64, COLUMN, COLUMN))?;
    let mut exits = Vec::new();
    for (stride, body) in &trace.loops {
        let look_ahead = |code: &mut Assembler| {
            code.emit(Instruction::with2(Lea_r64_m, NEXT_COLUMN, offset(COLUMN, *stride)))?;
            code.emit(Instruction::with2(Cmp_r64_rm64, NEXT_COLUMN, LEN))
        };
        look_ahead(&mut code)?;
        let (too_short, top) = (code.jump_ahead(Ja_rel32_64)?, code.end);
        stretch(&mut code, body)?;
        code.emit(Instruction::with2(Mov_r64_rm64, COLUMN, NEXT_COLUMN))?;
        look_ahead(&mut code)?;
        code.emit(Instruction::with_branch(Jbe_rel32_64, top as u64))?;
        code.emit(Instruction::with2(Cmp_r64_rm64, COLUMN, LEN))?;
        exits.push(code.jump_ahead(Je_rel32_64)?);
        code.land(too_short);
    }
    if let Some(body) = &trace.remainder {
        code.emit(Instruction::with2(Mov_r64_rm64, NEXT_COLUMN, LEN))?;
        code.emit(Instruction::with2(Sub_r64_rm64, NEXT_COLUMN, COLUMN))?;
        code.emit(Instruction::with2(Mov_r32_imm32, R8D, u32::MAX))?;
        code.emit(Instruction::with3(VEX_Bzhi_r32_rm32_r32, R8D, R8D, R10D))?;
        code.emit(Instruction::with2(VEX_Kmovw_kr_r32, REMAINING, R8D))?;
        Allocator::new(&mut code, body, trace.slots, REMAINING).run()?;
    }
    exits.into_iter().for_each(|exit| code.land(exit));
    stretch(&mut code, &trace.row_end)?;
    for start in trace.moving.iter().map(|cursor| cursor * size_of::<Cursor>()) {
        code.emit(Instruction::with2(
            Mov_r64_rm64,
            POINTER,
            offset(CURSORS, start + std::mem::offset_of!(Cursor, step)),
        ))?;
        code.emit(Instruction::with2(Add_rm64_r64, offset(CURSORS, start), POINTER))?;
    }
    code.emit(Instruction::with1(Dec_rm64, ROWS))?;
    code.emit(Instruction::with_branch(Jne_rel32_64, row as u64))?;
    [VEX_Vzeroupper, Retnq].into_iter().try_for_each(|last| code.emit(Ok(Instruction::with(last))))?;
    Ok(Assembly { bytes: code.encoder.take_buffer(), entry, frame_len: code.slots * lanes })
}

fn offset(base: Register, bytes: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(base, bytes as i64)
}

struct Assembler {
    encoder: Encoder,
    lanes: usize,
    /// The address of the next instruction, counted from the first constant.
    end: usize,
    /// The most slots that any stretch has used.
    slots: usize,
}

impl Assembler {
    fn is_wide(&self) -> bool {
        self.lanes == WIDE
    }

    /// An AVX2 instruction, for this code's vectors.
    fn sized(&self, code: Code) -> Code {
        if self.is_wide() { widened(code) } else { code }
    }

    fn vector(&self, register: usize) -> Register {
        (if self.is_wide() { Register::ZMM0 } else { Register::YMM0 }) + register as u32
    }

    fn emit(&mut self, instruction: Result<Instruction>) -> Result {
        self.end += self.encoder.encode(&instruction?, self.end as u64)?;
        Ok(())
    }

    /// Emits a jump to a place that is not known yet, and returns where it ends.
    fn jump_ahead(&mut self, condition: Code) -> Result<usize> {
        self.emit(Instruction::with_branch(condition, 0)).map(|()| self.end)
    }

    /// Makes a jump lead here.
    fn land(&mut self, jump: usize) {
        let mut bytes = self.encoder.take_buffer();
        bytes[jump - size_of::<u32>()..jump].copy_from_slice(&((self.end - jump) as u32).to_le_bytes());
        self.encoder.set_buffer(bytes);
    }
}

/// Encodes one stretch. When registers run out, the value that is needed last gives way.
struct Allocator<'a> {
    code: &'a mut Assembler,
    nodes: &'a [Node],
    /// For each value, the nodes that are still to read it, the next one last.
    readers: Vec<SmallVec<[usize; 4]>>,
    /// Where each value is in memory, if it is.
    homes: Vec<Option<Place>>,
    registers: Vec<Option<Value>>,
    /// The value that each mask register repeats, and the one to be used next.
    masks: [Option<Value>; MASKS],
    next_mask: usize,
    /// The mask of the lanes that are loaded and stored, or none for all.
    lanes_in_use: Register,
    free_slots: Vec<usize>,
    /// Slots from the first of these to the second are this stretch's own.
    own_slots: [usize; 2],
    /// The cursor whose address is in `POINTER`.
    pointer: Option<usize>,
}

fn operands(node: &Node) -> SmallVec<[Value; 5]> {
    match node {
        Node::Held(_) | Node::Load(..) | Node::Prefetch(_) => SmallVec::new(),
        Node::Apply(_, operands, _) => operands[..].into(),
        Node::Store(_, pairs, changes) => pairs.iter().map(|pair| pair.1).chain(*changes).collect(),
    }
}

fn masked(mut instruction: Instruction, mask: Register) -> Instruction {
    instruction.set_op_mask(mask);
    instruction
}

/// The last operand of most instructions may be either.
enum Source {
    Register(Register),
    Memory(MemoryOperand),
}

/// An instruction whose operand in brackets is a [`Source`].
macro_rules! with_source {
    ($with:ident($($before:expr),+; [$source:expr] $(, $after:expr)?)) => {
        match $source {
            Source::Register(source) => Instruction::$with($($before,)+ source $(, $after)?),
            Source::Memory(source) => Instruction::$with($($before,)+ source $(, $after)?),
        }
    };
}

impl<'a> Allocator<'a> {
    fn new(code: &'a mut Assembler, nodes: &'a [Node], first_slot: usize, lanes_in_use: Register) -> Self {
        let mut readers = vec![SmallVec::new(); nodes.len()];
        for (index, node) in nodes.iter().enumerate().rev() {
            operands(node).into_iter().for_each(|operand| readers[operand].push(index));
        }
        let homes = nodes.iter().map(|node| if let Node::Held(place) = node { Some(*place) } else { None }).collect();
        let (registers, own_slots) = (vec![None; if code.is_wide() { 32 } else { 16 }], [first_slot; 2]);
        let (masks, next_mask) = ([None; MASKS], 0);
        Self {
            code,
            nodes,
            readers,
            homes,
            registers,
            masks,
            next_mask,
            lanes_in_use,
            free_slots: Vec::new(),
            own_slots,
            pointer: None,
        }
    }

    fn run(mut self) -> Result {
        for (index, node) in self.nodes.iter().enumerate() {
            // Read from memory by each vector, a long formula's constants would take longer than its arithmetic.
            for operand in operands(node) {
                if self.readers[operand].len() > 2 {
                    self.register(operand)?;
                }
            }
            match node {
                Node::Held(_) => {}
                &Node::Prefetch(place) => {
                    let line = self.address(place)?;
                    self.code.emit(Instruction::with1(Prefetcht0_m8, line))?;
                }
                &Node::Load(code, place) => {
                    let (target, from) = (self.define(index)?, self.address(place)?);
                    let mut load = masked(Instruction::with2(self.code.sized(code), target, from)?, self.lanes_in_use);
                    load.set_zeroing_masking(load.has_op_mask());
                    self.code.emit(Ok(load))?;
                }
                Node::Apply(code, operands, _) if *code == VEX_Vfmadd213ps_ymm_ymm_ymmm256 => {
                    self.mul_add(index, operands)?
                }
                Node::Apply(code, operands, control) => self.apply(index, *code, operands, *control)?,
                Node::Store(code, pairs, changes) => self.store(index, *code, pairs, *changes)?,
            }
        }
        self.code.slots = self.code.slots.max(self.own_slots[1]);
        Ok(())
    }

    fn apply(&mut self, index: usize, code: Code, operands: &[Value], control: Option<u32>) -> Result {
        let first = operands.get(1).map(|_| self.register(operands[0])).transpose()?;
        let mask = operands.get(2).map(|&mask| self.mask(mask)).transpose()?;
        let source = self.source(operands[operands.len().min(2) - 1])?;
        self.retire(index);
        let vector = self.define(index)?;
        self.release_slots(index);
        let compares = [VEX_Vcmpps_ymm_ymm_ymmm256_imm8, VEX_Vpcmpeqd_ymm_ymm_ymmm256, VEX_Vpcmpgtd_ymm_ymm_ymmm256];
        let target = if self.code.is_wide() && compares.contains(&code) { self.define_mask(index) } else { vector };
        let code = self.code.sized(code);
        self.code.emit(match (first, mask, control) {
            (None, _, None) => with_source!(with2(code, target; [source])),
            (None, _, Some(control)) => with_source!(with3(code, target; [source], control)),
            (Some(first), Some(mask), _) if self.code.is_wide() => {
                with_source!(with3(code, target, first; [source])).map(|blend| masked(blend, mask))
            }
            (Some(first), Some(mask), _) => with_source!(with4(code, target, first; [source], mask)),
            (Some(first), None, None) => with_source!(with3(code, target, first; [source])),
            (Some(first), None, Some(control)) => with_source!(with4(code, target, first; [source], control)),
        })?;
        if target == vector { Ok(()) } else { self.code.emit(Instruction::with2(EVEX_Vpmovm2d_zmm_kr, vector, target)) }
    }

    /// Brings a mask to where a blend takes it from.
    fn mask(&mut self, value: Value) -> Result<Register> {
        if let Some(holder) = self.masks.iter().position(|&held| held == Some(value)) {
            return Ok(K1 + holder as u32);
        }
        let vector = self.register(value)?;
        if !self.code.is_wide() {
            return Ok(vector);
        }
        let mask = self.define_mask(value);
        self.code.emit(Instruction::with2(EVEX_Vpmovd2m_kr_zmm, mask, vector)).map(|()| mask)
    }

    fn define_mask(&mut self, value: Value) -> Register {
        self.next_mask = (self.next_mask + 1) % MASKS;
        self.masks[self.next_mask] = Some(value);
        K1 + self.next_mask as u32
    }

    /// `x * y + z`. The instructions overwrite an operand, so it has to be one that dies here, or else a copy.
    fn mul_add(&mut self, index: usize, operands: &[Value]) -> Result {
        let &[mut x, mut y, z] = operands else { unreachable!("there are two factors and a term") };
        let dies = |value: Value| self.holder(value).is_some() && self.readers[value][0] == index;
        if dies(y) || (!dies(x) && self.holder(x).is_some() && self.holder(y).is_none()) {
            (x, y) = (y, x);
        }
        let (code, overwritten, second, third) = match (dies(x), dies(z), self.holder(y)) {
            (false, true, None) => (VEX_Vfmadd231ps_ymm_ymm_ymmm256, z, x, y),
            (false, true, Some(_)) => (VEX_Vfmadd231ps_ymm_ymm_ymmm256, z, y, x),
            (_, _, None) => (VEX_Vfmadd132ps_ymm_ymm_ymmm256, x, z, y),
            (_, _, Some(_)) => (VEX_Vfmadd213ps_ymm_ymm_ymmm256, x, y, z),
        };
        let reused = self.holder(overwritten).filter(|_| dies(overwritten));
        let second = self.register(second)?;
        let target = match reused {
            Some(register) => register,
            None => {
                let (target, original) = (self.vacate()?, self.source(overwritten)?);
                self.copy(self.code.vector(target), original)?;
                target
            }
        };
        let third = self.source(third)?;
        self.retire(index);
        self.release_slots(index);
        self.registers[target] = Some(index);
        self.code.emit(with_source!(with3(self.code.sized(code), self.code.vector(target), second; [third])))
    }

    fn copy(&mut self, target: Register, source: Source) -> Result {
        self.code.emit(with_source!(with2(self.code.sized(VEX_Vmovups_ymm_ymmm256), target; [source])))
    }

    fn store(&mut self, index: usize, code: Code, pairs: &[(Place, Value)], changes: Option<Value>) -> Result {
        let located = pairs.iter().map(|&(place, value)| Ok((self.register(value)?, self.address(place)?)));
        let located = located.collect::<Result<SmallVec<[_; 4]>>>()?;
        let mut skip = None;
        if let Some(changes) = changes {
            let changes = self.register(changes)?;
            if self.code.is_wide() {
                self.code.emit(Instruction::with3(EVEX_Vptestmd_kr_k1_zmm_zmmm512b32, CHANGED, changes, changes))?;
                self.code.emit(Instruction::with2(VEX_Kortestw_kr_kr, CHANGED, CHANGED))?;
            } else {
                self.code.emit(Instruction::with2(VEX_Vptest_ymm_ymmm256, changes, changes))?;
            }
            skip = Some(self.code.jump_ahead(Je_rel32_64)?);
        }
        for (whole, to) in located {
            let (code, start) = (self.code.sized(code), Register::XMM0 + (whole as u32 - self.code.vector(0) as u32));
            let store = match code {
                VEX_Vpextrb_r32m8_xmm_imm8 => Instruction::with3(code, to, start, 0),
                VEX_Vmovq_xmmm64_xmm | VEX_Vmovss_m32_xmm | EVEX_Vmovss_m32_k1_xmm => {
                    Instruction::with2(code, to, start)
                }
                _ => Instruction::with2(code, to, whole),
            };
            self.code.emit(store.map(|store| masked(store, self.lanes_in_use)))?;
        }
        skip.into_iter().for_each(|jump| self.code.land(jump));
        self.retire(index);
        self.release_slots(index);
        Ok(())
    }

    fn address(&mut self, place: Place) -> Result<MemoryOperand> {
        let vector_bytes = self.code.lanes * size_of::<f32>();
        let (port, elements) = match place {
            Place::Constant(index) => return Ok(offset(RIP, index * vector_bytes)),
            Place::Slot(index) => return Ok(offset(FRAME, index * vector_bytes)),
            Place::Stream(port, elements) => (port, elements),
        };
        if self.pointer.replace(port.cursor) != Some(port.cursor) {
            self.code.emit(Instruction::with2(
                Mov_r64_rm64,
                POINTER,
                offset(CURSORS, port.cursor * size_of::<Cursor>()),
            ))?;
        }
        let size = if port.is_bytes { 1 } else { size_of::<f32>() };
        let (index, scale) = if port.walk == Walk::Along { (COLUMN, size as u32) } else { (Register::None, 1) };
        Ok(MemoryOperand::with_base_index_scale_displ_size(POINTER, index, scale, (elements * size) as i64, 1))
    }

    fn holder(&self, value: Value) -> Option<usize> {
        self.registers.iter().position(|&held| held == Some(value))
    }

    fn source(&mut self, value: Value) -> Result<Source> {
        match self.holder(value) {
            Some(register) => Ok(Source::Register(self.code.vector(register))),
            None => self.address(self.homes[value].expect("a value is kept while it is needed")).map(Source::Memory),
        }
    }

    /// Brings a value into a register. The current node's other operands stay in theirs, as nothing is needed sooner.
    fn register(&mut self, value: Value) -> Result<Register> {
        match self.source(value)? {
            Source::Register(register) => Ok(register),
            home => {
                let target = self.define(value)?;
                self.copy(target, home).map(|()| target)
            }
        }
    }

    fn define(&mut self, value: Value) -> Result<Register> {
        let register = self.vacate()?;
        self.registers[register] = Some(value);
        Ok(self.code.vector(register))
    }

    fn vacate(&mut self) -> Result<usize> {
        let next_reader = |register: usize| self.readers[self.registers[register]?].last().copied();
        let register =
            (0..self.registers.len()).max_by_key(|&register| next_reader(register).unwrap_or(usize::MAX)).unwrap_or(0);
        let evicted = self.registers[register].take();
        if let Some(value) = evicted.filter(|&value| self.homes[value].is_none() && !self.readers[value].is_empty()) {
            let slot = self.free_slots.pop().unwrap_or(self.own_slots[1]);
            self.own_slots[1] = self.own_slots[1].max(slot + 1);
            self.homes[value] = Some(Place::Slot(slot));
            let to = self.address(Place::Slot(slot))?;
            self.code.emit(Instruction::with2(
                self.code.sized(VEX_Vmovups_ymmm256_ymm),
                to,
                self.code.vector(register),
            ))?;
        }
        Ok(register)
    }

    /// Notes that a node has read its operands. The registers of those that die are free from here on.
    fn retire(&mut self, index: usize) {
        operands(&self.nodes[index]).into_iter().for_each(|operand| _ = self.readers[operand].pop());
    }

    /// Frees the slots of a node's dead operands, once no spill can come before its instruction.
    fn release_slots(&mut self, index: usize) {
        for operand in operands(&self.nodes[index]).into_iter().filter(|&operand| self.readers[operand].is_empty()) {
            match self.homes[operand].take() {
                Some(Place::Slot(slot)) if slot >= self.own_slots[0] => self.free_slots.push(slot),
                _ => {}
            }
        }
    }
}
