//! Expressions on single elements.
//!
//! An element is held in its *stored* type, and is widened to compute with. The two differ only for booleans and for
//! 16-bit floats, so that moving an element never changes its bits. Complex numbers are only moved.

use ringstep_ir::{BinaryOp, CompareOp, Prim};
use ringstep_tensor::DType;

pub(crate) fn stored(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "float",
        DType::F64 => "double",
        DType::I8 => "i8",
        DType::I16 => "i16",
        DType::I32 => "i32",
        DType::I64 => "i64",
        DType::U8 | DType::Bool => "u8",
        DType::U16 | DType::F16 | DType::BF16 => "u16",
        DType::U32 => "u32",
        DType::U64 | DType::C64 => "u64",
        DType::C128 => "u128",
        DType::String | DType::Resource | DType::Variant => unreachable!("{dtype} stays on the host"),
    }
}

pub(super) fn wide(dtype: DType) -> &'static str {
    if dtype == DType::Bool { "bool" } else { stored(of_partial_sums(dtype)) }
}

/// The dtype that holds a widened element without rounding it.
pub(super) fn of_partial_sums(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype }
}

pub(super) fn widen(dtype: DType, value: &str) -> String {
    match dtype {
        DType::F16 => format!("from_f16({value})"),
        DType::BF16 => format!("from_bf16({value})"),
        DType::Bool => format!("({value} != 0)"),
        _ => value.into(),
    }
}

pub(super) fn narrow(dtype: DType, value: &str) -> String {
    match dtype {
        DType::F16 => format!("to_f16({value})"),
        DType::BF16 => format!("to_bf16({value})"),
        _ => value.into(),
    }
}

/// The same bits as another dtype of the same size.
pub(super) fn reinterpret(from: DType, to: DType, value: &str) -> String {
    if stored(from) == stored(to) { value.into() } else { format!("bits<{}>({value})", stored(to)) }
}

/// The element with these bytes, of which there are at most 8.
pub(crate) fn literal(dtype: DType, bytes: &[u8]) -> String {
    let word = bytes.iter().rev().fold(0u64, |word, &byte| word << 8 | u64::from(byte));
    format!("bits<{}>((u{}){word:#x}ull)", stored(dtype), 8 * bytes.len())
}

/// The widened value that folding with `op` starts from.
pub(super) fn identity(op: BinaryOp, dtype: DType) -> String {
    let sign = 1u64 << (8 * dtype.size() - 1);
    let lowest = if dtype.is_unsigned() { 0 } else { sign };
    let value = match op {
        BinaryOp::Max if dtype.is_float() => "bits<float>(0xff800000u)".into(),
        BinaryOp::Min if dtype.is_float() => "bits<float>(0x7f800000u)".into(),
        BinaryOp::Max => format!("{lowest:#x}ull"),
        BinaryOp::Min => format!("~{lowest:#x}ull"),
        BinaryOp::And => "~0ull".into(),
        BinaryOp::Mul => "1".into(),
        _ => "0".into(),
    };
    format!("({}){value}", wide(dtype))
}

pub(super) fn cast(from: DType, to: DType, value: &str) -> String {
    let value = widen(from, value);
    let converted = match to {
        DType::Bool => format!("({value} != 0)"),
        DType::U64 if from.is_float() => format!("to_u64({value})"),
        _ if to.is_integer() && from.is_float() => format!("to_i64({value})"),
        _ if to.is_float() && from == DType::U64 => format!("(double){value}"),
        _ => value,
    };
    narrow(to, &format!("({}){converted}", wide(to)))
}

/// An element-wise primitive on named operands, of which the last has the dtype `of`.
pub(super) fn apply(prim: &Prim, operands: &[String], of: DType) -> String {
    let widened = Vec::from_iter(operands.iter().map(|operand| widen(of, operand)));
    match (prim, operands) {
        (Prim::Unary(op), _) => narrow(of, &format!("{op:?}({})", widened[0])),
        (Prim::Binary(op), _) => narrow(of, &format!("{op:?}({})", widened.join(", "))),
        (Prim::Compare(op), _) => widened.join(match op {
            CompareOp::Equal => " == ",
            CompareOp::NotEqual => " != ",
            CompareOp::Less => " < ",
            CompareOp::LessEqual => " <= ",
        }),
        (Prim::Select, [condition, x, y]) => format!("{condition} ? {x} : {y}"),
        (&Prim::Cast(to), [x]) => cast(of, to, x),
        (&Prim::Bitcast(to), [x]) => reinterpret(of, to, x),
        _ => unreachable!("{prim} is not element-wise"),
    }
}
