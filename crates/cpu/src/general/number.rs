//! Arithmetic in an element's own type. It gives what the plain evaluator gives, which widens first.

use ringstep_ir::{BinaryOp, UnaryOp};
use ringstep_tensor::{Bool, Element};

/// Called with a constant op, each function folds to a few instructions.
pub(super) trait Number: Element + PartialOrd {
    fn binary(self, op: BinaryOp, other: Self) -> Self;
    fn unary(self, op: UnaryOp) -> Self;
}

macro_rules! floats {
    ($($type:ty)*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn binary(self, op: BinaryOp, other: Self) -> Self {
                match op {
                    BinaryOp::Add => self + other,
                    BinaryOp::Sub => self - other,
                    BinaryOp::Mul => self * other,
                    BinaryOp::Div => self / other,
                    BinaryOp::Max => if (self > other) | self.is_nan() { self } else { other },
                    BinaryOp::Min => if (self < other) | self.is_nan() { self } else { other },
                    _ => unreachable!("floats have no loop for {op:?}"),
                }
            }

            #[inline(always)]
            fn unary(self, op: UnaryOp) -> Self {
                match op {
                    UnaryOp::Neg => -self,
                    UnaryOp::Abs => self.abs(),
                    UnaryOp::Sign => if self == 0.0 { 0.0 } else { self.signum() },
                    UnaryOp::Relu => self.binary(BinaryOp::Max, 0.0),
                    UnaryOp::Floor => self.floor(),
                    UnaryOp::Ceil => self.ceil(),
                    UnaryOp::Round => self.round_ties_even(),
                    UnaryOp::Sqrt => self.sqrt(),
                    UnaryOp::Rsqrt => self.sqrt().recip(),
                    _ => unreachable!("floats have no loop for {op:?}"),
                }
            }
        }
    )*};
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn binary(self, op: BinaryOp, other: Self) -> Self {
                let shift = other.clamp(0, Self::BITS as Self - 1);
                match op {
                    BinaryOp::Add => self.wrapping_add(other),
                    BinaryOp::Sub => self.wrapping_sub(other),
                    BinaryOp::Mul => self.wrapping_mul(other),
                    BinaryOp::Div => if other == 0 { 0 } else { self.wrapping_div(other) },
                    BinaryOp::Rem => self.checked_rem(other).unwrap_or(0),
                    BinaryOp::FloorRem => match self.checked_rem(other).unwrap_or(0) {
                        rest if rest != 0 && (rest > 0) != (other > 0) => rest + other,
                        rest => rest,
                    },
                    BinaryOp::Max => self.max(other),
                    BinaryOp::Min => self.min(other),
                    BinaryOp::And => self & other,
                    BinaryOp::Or => self | other,
                    BinaryOp::Xor => self ^ other,
                    BinaryOp::ShiftLeft => self << shift,
                    BinaryOp::ShiftRight => self >> shift,
                    _ => unreachable!("integers have no loop for {op:?}"),
                }
            }

            #[inline(always)]
            fn unary(self, op: UnaryOp) -> Self {
                match op {
                    UnaryOp::Neg => self.wrapping_neg(),
                    UnaryOp::Abs => if self > 0 || Self::MIN == 0 { self } else { self.wrapping_neg() },
                    UnaryOp::Not => !self,
                    _ => unreachable!("integers have no loop for {op:?}"),
                }
            }
        }
    )*};
}

floats!(f32 f64);
integers!(i32 i64 u8 u32 u64);

impl Number for Bool {
    #[inline(always)]
    fn binary(self, op: BinaryOp, other: Self) -> Self {
        Self(u8::from(self.get()).binary(op, other.get().into()))
    }

    /// The only one is `Not`.
    #[inline(always)]
    fn unary(self, _: UnaryOp) -> Self {
        (!self.get()).into()
    }
}
