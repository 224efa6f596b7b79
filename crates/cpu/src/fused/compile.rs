//! Translates a group's operations into instructions for the register machine.

use ringstep_ir::schedule::{Group, Op};
use ringstep_ir::{BinaryOp, CompareOp, Prim, UnaryOp};
use ringstep_tensor::DType;

use super::machine::{Code, Instruction};

/// Whether a fused kernel can hold this primitive, whose last operand has this dtype.
pub(crate) fn supports(prim: &Prim, operand: DType) -> bool {
    match prim {
        Prim::Reduce(..) => operand == DType::F32,
        _ => codes(prim, operand).is_some(),
    }
}

/// For each operand of a primitive, the instruction to use when that operand is in the accumulator.
fn codes(prim: &Prim, operand: DType) -> Option<&'static [Code]> {
    use Code::*;
    use DType::{Bool, F32, I32, U32};
    Some(match (prim, operand) {
        (Prim::Select, F32 | I32 | U32 | Bool) => &[Choose, KeepIf, KeepUnless],
        (Prim::Bitcast(F32 | I32 | U32), F32 | I32 | U32) | (Prim::Cast(I32 | U32), I32 | U32) => &[Nothing],
        (Prim::Cast(F32), Bool) => &[MaskToFloat],
        (Prim::Cast(F32), I32) => &[IntToFloat],
        (Prim::Unary(UnaryOp::Not), I32 | U32 | Bool) => &[Not],
        (Prim::Unary(op), F32) => match op {
            UnaryOp::Neg => &[Neg],
            UnaryOp::Abs => &[Abs],
            UnaryOp::Sign => &[Sign],
            UnaryOp::Relu => &[Relu],
            UnaryOp::Floor => &[Floor],
            UnaryOp::Ceil => &[Ceil],
            UnaryOp::Round => &[Round],
            UnaryOp::Sqrt => &[Sqrt],
            UnaryOp::Rsqrt => &[Rsqrt],
            UnaryOp::Exp => &[Exp],
            UnaryOp::Expm1 => &[Expm1],
            UnaryOp::Log => &[Log],
            UnaryOp::Log1p => &[Log1p],
            UnaryOp::Sigmoid => &[Sigmoid],
            UnaryOp::Tanh => &[Tanh],
            UnaryOp::Erf => &[Erf],
            UnaryOp::Erfc => &[Erfc],
            UnaryOp::Sin => &[Sin],
            UnaryOp::Cos => &[Cos],
            _ => return None,
        },
        (Prim::Binary(op), F32 | I32 | U32 | Bool) => match (op, operand == F32) {
            (BinaryOp::Add, true) => &[Add, Add],
            (BinaryOp::Sub, true) => &[Sub, SubFrom],
            (BinaryOp::Mul, true) => &[Mul, Mul],
            (BinaryOp::Div, true) => &[Div, DivInto],
            (BinaryOp::Max, true) => &[Max, Max],
            (BinaryOp::Min, true) => &[Min, Min],
            (BinaryOp::Add, false) => &[IntAdd, IntAdd],
            (BinaryOp::Sub, false) => &[IntSub, IntSubFrom],
            (BinaryOp::Mul, false) => &[IntMul, IntMul],
            (BinaryOp::And, _) => &[And, And],
            (BinaryOp::Or, _) => &[Or, Or],
            (BinaryOp::Xor, _) => &[Xor, Xor],
            _ => return None,
        },
        (Prim::Compare(op), F32 | I32) => match (op, operand == F32) {
            (CompareOp::Equal, true) => &[Equal, Equal],
            (CompareOp::NotEqual, true) => &[NotEqual, NotEqual],
            (CompareOp::Less, true) => &[Less, Greater],
            (CompareOp::LessEqual, true) => &[LessEqual, GreaterEqual],
            (CompareOp::Equal, false) => &[IntEqual, IntEqual],
            (CompareOp::NotEqual, false) => &[IntNotEqual, IntNotEqual],
            (CompareOp::Less, false) => &[IntLess, IntGreater],
            (CompareOp::LessEqual, false) => &[IntLessEqual, IntGreaterEqual],
        },
        _ => return None,
    })
}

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
            Op::Load(_) => coder.places[index] = Some(coder.new_cursor()),
            Op::Apply(_, operands, _) => operands.iter().for_each(|&operand| readers[operand].push(index)),
            Op::Store(value, access) | Op::Reduce(_, value, access) => {
                sinks[*value].push((coder.new_cursor(), access.buffer))
            }
        }
    }
    let streams = coder.cursors;
    let is_loaded = |value: usize| matches!(ops[value], Op::Load(_));
    let dtype = |value: usize| match &ops[value] {
        Op::Apply(_, _, dtype) => *dtype,
        op => op.access().map_or(DType::F32, |access| access.dtype),
    };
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
        let Op::Apply(prim, operands, _) = op else { continue };
        coder.apply(
            codes(prim, dtype(operands[operands.len() - 1])).expect("only supported primitives are fused"),
            operands,
        );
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
