//! One loop over contiguous elements for each common pair of an element-wise primitive and a dtype.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ringstep_ir::eval::binary_f64;
use ringstep_ir::{BinaryOp, CompareOp, Prim, UnaryOp};
use ringstep_kernels::Isa;
use ringstep_tensor::{Bool, Complex32, Complex64, DType, Element, dispatch};

use super::number::Number;
use super::{elementary, functions, vectorized, with_constant};

/// Fills the last argument from the operands, of which it ignores those that the primitive lacks.
pub(super) type Loop = fn(Isa, [&[u8]; 3], &mut [u8]);

#[inline(always)]
fn map<T: Pod, R: Pod>(x: &[u8], result: &mut [u8], f: impl Fn(T) -> R) {
    for (to, &x) in cast_slice_mut(result).iter_mut().zip(cast_slice(x)) {
        *to = f(x);
    }
}

#[inline(always)]
fn zip<T: Pod, R: Pod>(x: &[u8], y: &[u8], result: &mut [u8], f: impl Fn(T, T) -> R) {
    for ((to, &x), &y) in cast_slice_mut(result).iter_mut().zip(cast_slice(x)).zip(cast_slice(y)) {
        *to = f(x, y);
    }
}

/// Replaces each NaN by the `exact` value at its position.
#[inline(always)]
pub(super) fn mend<T: Number>(result: &mut [T], exact: impl Fn(usize) -> f64) {
    let is_nan = |x: &T| x.partial_cmp(x).is_none();
    if result.iter().fold(false, |any, x| any | is_nan(x)) {
        result.iter_mut().enumerate().filter(|(_, x)| is_nan(x)).for_each(|(at, x)| *x = T::from_f64(exact(at)));
    }
}

/// A [`Loop`] of a formula. With `mended`, the plain evaluator's function takes over where that gives NaN.
macro_rules! each {
    (|$x:ident: $type:ty| $body:expr) => {
        Some((|isa, [$x, ..], result| vectorized!(isa, map($x, result, #[inline(always)] |$x: $type| $body))) as Loop)
    };
    (|$x:ident, $y:ident: $type:ty| $body:expr $(, mended $op:expr)?) => {
        Some((|isa, [$x, $y, _], result| vectorized!(isa, {
            zip($x, $y, result, #[inline(always)] |$x: $type, $y: $type| $body);
            $(let [$x, $y] = [$x, $y].map(cast_slice::<_, $type>);
            mend::<$type>(cast_slice_mut(result), |at| binary_f64($op, $x[at].into(), $y[at].into()));)?
        })) as Loop)
    };
}

/// The loop for a primitive whose last operand has this dtype, if it has its own.
pub(super) fn find(prim: &Prim, dtype: DType) -> Option<Loop> {
    #[cfg(target_arch = "x86_64")]
    if let found @ Some(_) = super::halves::find(prim, dtype) {
        return found;
    }
    match *prim {
        Prim::Unary(op) => elementary::unary(op, dtype).or_else(|| unary(op, dtype)),
        Prim::Binary(op) => elementary::binary(op, dtype).or_else(|| binary(op, dtype)),
        Prim::Compare(op) => dispatch!([F32 f32, F64 f64, I32 i32, I64 i64, U8 u8] dtype, T => match op {
            CompareOp::Equal => each!(|x, y: T| Bool::from(x == y)),
            CompareOp::NotEqual => each!(|x, y: T| Bool::from(x != y)),
            CompareOp::Less => each!(|x, y: T| Bool::from(x < y)),
            CompareOp::LessEqual => each!(|x, y: T| Bool::from(x <= y)),
        }, else None),
        Prim::Select => match dtype.size() {
            1 => Some(select::<u8>),
            2 => Some(select::<u16>),
            4 => Some(select::<u32>),
            8 if !dtype.is_complex() => Some(select::<u64>),
            _ => None,
        },
        Prim::Cast(to) => cast(dtype, to),
        _ => None,
    }
}

fn unary(op: UnaryOp, dtype: DType) -> Option<Loop> {
    match (op, dtype) {
        (UnaryOp::Not, DType::Bool) => each!(|x: Bool| x.unary(UnaryOp::Not)),
        (_, DType::F32 | DType::F64) => dispatch!([F32 f32, F64 f64] dtype, T => {
            with_constant!(op, OP: UnaryOp in [Neg Abs Sign Relu Floor Ceil Round Sqrt Rsqrt] => {
                each!(|x: T| x.unary(OP))
            }, else None)
        }, else None),
        _ => dispatch!([I32 i32, I64 i64] dtype, T => {
            with_constant!(op, OP: UnaryOp in [Neg Abs Not] => each!(|x: T| x.unary(OP)), else None)
        }, else None),
    }
}

fn binary(op: BinaryOp, dtype: DType) -> Option<Loop> {
    macro_rules! natively {
        ($types:tt, $ops:tt) => {
            dispatch!($types dtype, T => {
                with_constant!(op, OP: BinaryOp in $ops => each!(|x, y: T| x.binary(OP, y)), else None)
            }, else None)
        };
    }
    match (op, dtype) {
        (BinaryOp::Rem, DType::F32) => each!(|x, y: f32| functions::remainder(x, y), mended BinaryOp::Rem),
        (_, DType::F32 | DType::F64) => natively!([F32 f32, F64 f64], [Add Sub Mul Div Max Min]),
        (BinaryOp::Div | BinaryOp::Rem | BinaryOp::FloorRem, DType::I32 | DType::I64 | DType::U32) => {
            dispatch!([I32 i32, I64 i64, U32 u32] dtype, T => with_constant!(op, OP: BinaryOp in [Div Rem FloorRem] => {
                Some(|isa, [x, y, _], result| vectorized!(isa, divide::<T>(OP, x, y, result)))
            }, else None), else None)
        }
        (_, DType::Bool) => natively!([Bool Bool], [And Or Xor]),
        (_, DType::C64 | DType::C128) => dispatch!([C64 Complex32, C128 Complex64] dtype, T => match op {
            BinaryOp::Add => each!(|x, y: T| x + y),
            BinaryOp::Sub => each!(|x, y: T| x - y),
            BinaryOp::Mul => each!(|x, y: T| {
                let exact = Complex64::new(x.re as _, x.im as _) * Complex64::new(y.re as _, y.im as _);
                T::new(exact.re as _, exact.im as _)
            }),
            _ => None,
        }, else None),
        _ => natively!(
            [I32 i32, I64 i64, U8 u8, U32 u32, U64 u64],
            [Add Sub Mul Div Rem FloorRem Max Min And Or Xor ShiftLeft ShiftRight]
        ),
    }
}

/// Vectors divide only floats, which is exact for all but huge integers.
#[inline(always)]
fn divide<T: Number>(op: BinaryOp, x: &[u8], y: &[u8], result: &mut [u8]) {
    let mut is_exact = true;
    for (x, y) in cast_slice::<_, T>(x).iter().zip(cast_slice::<_, T>(y)) {
        is_exact &= functions::is_exact_quotient(x.to_i64(), y.to_i64());
    }
    if is_exact {
        zip(
            x,
            y,
            result,
            #[inline(always)]
            |x: T, y: T| T::from_i64(functions::divide(op, x.to_i64(), y.to_i64())),
        );
    } else {
        zip(
            x,
            y,
            result,
            #[inline(always)]
            |x: T, y: T| x.binary(op, y),
        );
    }
}

fn select<T: Pod>(isa: Isa, [condition, x, y]: [&[u8]; 3], result: &mut [u8]) {
    vectorized!(isa, {
        let choices = condition.iter().zip(cast_slice::<_, T>(x).iter().zip(cast_slice(y)));
        for (to, (&first, (&x, &y))) in cast_slice_mut(result).iter_mut().zip(choices) {
            *to = std::hint::select_unpredictable(first != 0, x, y);
        }
    });
}

fn cast(from: DType, to: DType) -> Option<Loop> {
    match (from, to) {
        (DType::F32 | DType::F64, DType::I32 | DType::I64 | DType::U8) => dispatch!([F32 f32, F64 f64] from, T => {
            dispatch!([I32 i32, I64 i64, U8 u8] to, R => Some(|isa, [x, ..], result| vectorized!(isa, {
                if cast_slice::<_, T>(x).iter().fold(true, |all, x| all & (x.abs() < 2e9)) {
                    // SAFETY: every element is in the range of the integer.
                    map(x, result, |x: T| R::from_i64(unsafe { x.to_int_unchecked::<i32>() }.into()));
                } else {
                    map(x, result, T::cast::<R>);
                }
            })), else None)
        }, else None),
        (DType::F32, DType::F64) => each!(|x: f32| f64::from(x)),
        (DType::F64, DType::F32) => each!(|x: f64| x as f32),
        _ => dispatch!([Bool Bool, U8 u8, I32 i32] from, T => {
            dispatch!([F32 f32, F64 f64, I32 i32, I64 i64] to, R => each!(|x: T| R::from_i64(x.to_i64())), else None)
        }, else None),
    }
}
