//! Translates a group's operations into instructions for the register machine.

use ringstep_ir::schedule::{Group, Op};
use ringstep_ir::{BinaryOp, Prim};
use ringstep_tensor::DType;

use super::code::{Code, codes_of};
use super::machine::Instruction;

/// A group's instructions. Its loads, stores and reductions have the first cursors, in order; temporaries follow.
pub(super) struct Compiled {
    pub program: Vec<Instruction>,
    pub temporaries: usize,
}

pub(super) fn compile(group: &Group) -> Compiled {
    let ops = &group.ops;
    let mut coder =
        Coder { program: Vec::new(), accumulator: None, places: vec![None; ops.len()], free: Vec::new(), cursors: 0 };
    let (mut readers, mut sinks) = (vec![Vec::new(); ops.len()], vec![Vec::new(); ops.len()]);
    for (index, op) in ops.iter().enumerate() {
        match op {
            Op::Load(_) | Op::Sparse { .. } => coder.places[index] = Some(coder.new_cursor()),
            Op::Apply(_, operands, _) => operands.iter().for_each(|&operand| readers[operand].push(index)),
            Op::Store(value, access) | Op::Reduce(_, value, access) => {
                sinks[*value].push((coder.new_cursor(), access.buffer))
            }
        }
    }
    let streams = coder.cursors;
    let is_loaded = |value: usize| matches!(ops[value], Op::Load(_) | Op::Sparse { .. });

    // Loads are lazy, so a store has to wait if what it overwrites is still to be read.
    let still_read = |buffer: usize, after: usize| {
        let loads = (0..ops.len()).filter(|&load| matches!(&ops[load], Op::Load(access) if access.buffer == buffer));
        loads.flat_map(|load| &readers[load]).any(|&reader| reader > after)
    };
    for value in (0..ops.len()).filter(|&value| is_loaded(value)) {
        sinks[value].iter().for_each(|&(cursor, _)| coder.store(value, cursor));
    }
    let mut postponed = Vec::new();
    for (value, op) in ops.iter().enumerate() {
        let (Op::Apply(_, operands, _), Some(codes)) = (op, codes_of(group, value)) else { continue };
        coder.apply(codes, operands);
        coder.accumulator = Some(value);
        for &operand in operands.iter().filter(|&&operand| readers[operand].last() == Some(&value)) {
            if postponed.iter().all(|&(held, _)| held != operand) {
                coder.free.extend(coder.places[operand].take_if(|cursor| *cursor >= streams));
            }
        }
        let mut is_needed = false;
        for &(cursor, buffer) in &sinks[value] {
            if still_read(buffer, value) {
                postponed.push((value, cursor));
                is_needed = true;
            } else {
                coder.store(value, cursor);
                coder.places[value] = Some(cursor);
            }
        }
        let next = (value + 1..ops.len()).find(|&next| matches!(ops[next], Op::Apply(..)));
        let squared =
            matches!(next.map(|next| &ops[next]), Some(Op::Apply(Prim::Binary(BinaryOp::Mul), _, DType::F32)));
        is_needed |=
            readers[value].iter().any(|&reader| Some(reader) != next) || (readers[value].len() > 1 && !squared);
        if is_needed && coder.places[value].is_none() {
            let cursor = coder.free.pop().unwrap_or_else(|| coder.new_cursor());
            coder.store(value, cursor);
            coder.places[value] = Some(cursor);
        }
    }
    postponed.into_iter().for_each(|(value, cursor)| coder.store(value, cursor));
    Compiled { program: coder.program, temporaries: (coder.cursors - streams).into() }
}

struct Coder {
    program: Vec<Instruction>,
    /// The value in the registers.
    accumulator: Option<usize>,
    /// The cursor at which each value can be read.
    places: Vec<Option<u16>>,
    /// Temporaries whose values are dead.
    free: Vec<u16>,
    cursors: u16,
}

impl Coder {
    fn new_cursor(&mut self) -> u16 {
        self.cursors += 1;
        self.cursors - 1
    }

    fn place(&self, value: usize) -> u16 {
        self.places[value].expect("a value that leaves the accumulator is kept while it is needed")
    }

    fn load(&mut self, value: usize) {
        if self.accumulator.replace(value) != Some(value) {
            self.program.push(Instruction { code: Code::Load, operands: [self.place(value), 0] });
        }
    }

    fn store(&mut self, value: usize, cursor: u16) {
        self.load(value);
        self.program.push(Instruction { code: Code::Store, operands: [cursor, 0] });
    }

    fn apply(&mut self, codes: &[Code], operands: &[usize]) {
        let held = operands.iter().position(|&operand| Some(operand) == self.accumulator).unwrap_or(0);
        self.load(operands[held]);
        let mut instruction = Instruction { code: codes[held], operands: [0; 2] };
        if instruction.code == Code::Mul && operands[0] == operands[1] {
            instruction.code = Code::Square;
        } else {
            let others = operands.iter().enumerate().filter(|&(index, _)| index != held);
            instruction
                .operands
                .iter_mut()
                .zip(others)
                .for_each(|(cursor, (_, &operand))| *cursor = self.place(operand));
        }
        self.program.extend((instruction.code != Code::Nothing).then_some(instruction));
    }
}
