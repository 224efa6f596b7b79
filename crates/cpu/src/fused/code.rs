//! The element-wise functions that a fused kernel can hold, and which primitives they stand for.

use ringstep_ir::schedule::{Group, Op};
use ringstep_ir::{BinaryOp, CompareOp, Prim, UnaryOp};
use ringstep_tensor::DType;

/// Hands every function's formula to a macro: first those of a few instructions, then the long ones by name.
macro_rules! with_formulas {
    ($then:ident) => {
        $then! {
            [
                Nothing(x) => x,
                Neg(x) => -x,
                Abs(x) => x.abs(),
                Sign(x) => math::sign(x),
                Relu(x) => x.less_equal(0.0).not_and(x),
                Floor(x) => x.floor(),
                Ceil(x) => x.ceil(),
                Round(x) => x.round(),
                Square(x) => x * x,
                Sqrt(x) => x.sqrt(),
                Rsqrt(x) => x.with(1.0) / x.sqrt(),
                Not(x) => !x,
                MaskToFloat(x) => x.and(1.0),
                IntToFloat(x) => x.int_to_float(),
                Add(x, y) => x + y,
                Sub(x, y) => x - y,
                SubFrom(x, y) => y - x,
                Mul(x, y) => x * y,
                Div(x, y) => x / y,
                DivInto(x, y) => y / x,
                Max(x, y) => math::max(x, y),
                Min(x, y) => math::min(x, y),
                Equal(x, y) => x.equal(y),
                NotEqual(x, y) => x.not_equal(y),
                Less(x, y) => x.less(y),
                LessEqual(x, y) => x.less_equal(y),
                Greater(x, y) => y.less(x),
                GreaterEqual(x, y) => y.less_equal(x),
                And(x, y) => x.and(y),
                Or(x, y) => x.or(y),
                Xor(x, y) => x.xor(y),
                IntAdd(x, y) => x.int_plus(y),
                IntSub(x, y) => x.int_minus(y),
                IntSubFrom(x, y) => y.int_minus(x),
                IntMul(x, y) => x.int_times(y),
                IntEqual(x, y) => x.int_equal(y),
                IntNotEqual(x, y) => !x.int_equal(y),
                IntLess(x, y) => y.int_greater(x),
                IntLessEqual(x, y) => !x.int_greater(y),
                IntGreater(x, y) => x.int_greater(y),
                IntGreaterEqual(x, y) => !y.int_greater(x),
                Choose(x, y, z) => x.select(y, z),
                KeepIf(x, y, z) => y.select(x, z),
                KeepUnless(x, y, z) => y.select(z, x),
            ]
            [
                Exp => exp, Expm1 => expm1, Log => log, Log1p => log1p, Sigmoid => sigmoid, Tanh => tanh,
                Erf => erf, Erfc => erfc, Sin => sin, Cos => cos,
            ]
        }
    };
}
pub(super) use with_formulas;

macro_rules! declare {
    ([$($short:ident $operands:tt => $formula:expr,)*] [$($long:ident => $function:ident,)*]) => {
        /// A function, or one of the register machine's two moves.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(super) enum Code { Load, Store, $($short,)* $($long,)* }

        impl Code {
            /// About how many additions it takes as long as.
            pub fn cost(self) -> usize {
                if matches!(self, $(Self::$long)|*) { 16 } else { 1 }
            }
        }
    };
}
with_formulas!(declare);

/// The functions of the group's operation with this index, as [`codes`] lists them.
pub(super) fn codes_of(group: &Group, index: usize) -> Option<&'static [Code]> {
    let Op::Apply(prim, operands, _) = &group.ops[index] else { return None };
    Some(codes(prim, group.operand_dtype(operands)?).expect("only supported primitives are fused"))
}

/// Whether a fused kernel can hold this primitive, whose last operand has this dtype.
pub(crate) fn supports(prim: &Prim, operand: DType) -> bool {
    match prim {
        Prim::Reduce(..) | Prim::Scatter(_, Some(BinaryOp::Add)) => operand == DType::F32,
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
