//! Arithmetic on single elements, done in a type wide enough for a whole family of dtypes and rounded once.

use std::cmp::Ordering;

use ringstep_tensor::{Complex64, DType, Element};

use crate::{BinaryOp, UnaryOp};

/// The type in which a family of dtypes is computed. Type inference keeps away the ops that a family lacks.
pub(super) trait Wide: Copy + PartialEq {
    fn widen<T: Element>(value: T) -> Self;
    fn narrow<T: Element>(self) -> T;
    fn unary(self, op: UnaryOp, dtype: DType) -> Self;
    fn binary(self, op: BinaryOp, other: Self, dtype: DType) -> Self;
    fn order(self, other: Self) -> Option<Ordering>;
    /// The value that folding with `op` starts from.
    fn identity(op: BinaryOp, dtype: DType) -> Self;
}

/// A [`UnaryOp`] of a float.
pub fn unary_f64(op: UnaryOp, x: f64) -> f64 {
    use UnaryOp::*;
    match op {
        Neg => -x,
        Abs => x.abs(),
        Sign if x == 0.0 => 0.0,
        Sign => x.signum(),
        Relu => binary_f64(BinaryOp::Max, x, 0.0),
        Floor => x.floor(),
        Ceil => x.ceil(),
        Round => x.round_ties_even(),
        Sqrt => x.sqrt(),
        Rsqrt => x.sqrt().recip(),
        Exp => x.exp(),
        Expm1 => x.exp_m1(),
        Log => x.ln(),
        Log1p => x.ln_1p(),
        Sigmoid => (1.0 + (-x).exp()).recip(),
        Tanh => x.tanh(),
        Erf => libm::erf(x),
        Erfc => libm::erfc(x),
        Sin => x.sin(),
        Cos => x.cos(),
        Tan => x.tan(),
        Asin => x.asin(),
        Acos => x.acos(),
        Atan => x.atan(),
        Sinh => x.sinh(),
        Cosh => x.cosh(),
        Asinh => libm::asinh(x),
        // The library ignores the sign, and gives a number for some large negative arguments.
        Acosh if x < 1.0 => f64::NAN,
        Acosh => libm::acosh(x),
        Atanh => libm::atanh(x),
        Not | Conj => unreachable!("floats have no {op:?}"),
    }
}

/// A [`BinaryOp`] of two floats.
#[inline]
pub fn binary_f64(op: BinaryOp, x: f64, y: f64) -> f64 {
    use BinaryOp::*;
    match op {
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div => x / y,
        Rem => x % y,
        Pow => x.powf(y),
        Max | Min if x.is_nan() || y.is_nan() => f64::NAN,
        Max => x.max(y),
        Min => x.min(y),
        Atan2 => x.atan2(y),
        FloorRem | And | Or | Xor | ShiftLeft | ShiftRight => unreachable!("floats have no {op:?}"),
    }
}

/// The float that folding with `op` starts from.
pub fn identity_f64(op: BinaryOp) -> f64 {
    match op {
        BinaryOp::Mul => 1.0,
        BinaryOp::Max => f64::NEG_INFINITY,
        BinaryOp::Min => f64::INFINITY,
        _ => 0.0,
    }
}

impl Wide for f64 {
    fn widen<T: Element>(value: T) -> Self {
        value.to_f64()
    }

    fn narrow<T: Element>(self) -> T {
        T::from_f64(self)
    }

    fn unary(self, op: UnaryOp, _: DType) -> Self {
        unary_f64(op, self)
    }

    #[inline]
    fn binary(self, op: BinaryOp, other: Self, _: DType) -> Self {
        binary_f64(op, self, other)
    }

    fn order(self, other: Self) -> Option<Ordering> {
        self.partial_cmp(&other)
    }

    fn identity(op: BinaryOp, _: DType) -> Self {
        identity_f64(op)
    }
}

impl Wide for i128 {
    fn widen<T: Element>(value: T) -> Self {
        if T::DTYPE == DType::U64 { (value.to_i64() as u64).into() } else { value.to_i64().into() }
    }

    fn narrow<T: Element>(self) -> T {
        T::from_i64(self as i64)
    }

    fn unary(self, op: UnaryOp, dtype: DType) -> Self {
        match op {
            UnaryOp::Neg => -self,
            UnaryOp::Abs => self.abs(),
            UnaryOp::Sign => self.signum(),
            UnaryOp::Relu => self.max(0),
            UnaryOp::Not if dtype == DType::Bool => self ^ 1,
            UnaryOp::Not => !self,
            UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round => self,
            _ => unreachable!("integers have no {op:?}"),
        }
    }

    #[inline]
    fn binary(self, op: BinaryOp, other: Self, dtype: DType) -> Self {
        let shift = || other.clamp(0, dtype.size() as i128 * 8 - 1);
        match op {
            BinaryOp::Add => self.wrapping_add(other),
            BinaryOp::Sub => self.wrapping_sub(other),
            BinaryOp::Mul => self.wrapping_mul(other),
            BinaryOp::Div => self.checked_div(other).unwrap_or(0),
            BinaryOp::Rem => self.checked_rem(other).unwrap_or(0),
            BinaryOp::FloorRem => self.checked_rem(other).map_or(0, |rest| (rest + other) % other),
            BinaryOp::Pow => (0..64).rev().fold(1i128, |power, bit| {
                power.wrapping_mul(power).wrapping_mul(if other.max(0) >> bit & 1 == 1 { self } else { 1 })
            }),
            BinaryOp::Max => self.max(other),
            BinaryOp::Min => self.min(other),
            BinaryOp::And => self & other,
            BinaryOp::Or => self | other,
            BinaryOp::Xor => self ^ other,
            BinaryOp::ShiftLeft => self << shift(),
            BinaryOp::ShiftRight => self >> shift(),
            BinaryOp::Atan2 => unreachable!("integers have no {op:?}"),
        }
    }

    fn order(self, other: Self) -> Option<Ordering> {
        Some(self.cmp(&other))
    }

    fn identity(op: BinaryOp, dtype: DType) -> Self {
        let values = 1i128 << (dtype.size() * 8);
        let lowest = if dtype.is_unsigned() { 0 } else { -values / 2 };
        match op {
            BinaryOp::Mul => 1,
            BinaryOp::And => -1,
            BinaryOp::Max => lowest,
            BinaryOp::Min => lowest + values - 1,
            _ => 0,
        }
    }
}

impl Wide for Complex64 {
    fn widen<T: Element>(value: T) -> Self {
        value.cast()
    }

    fn narrow<T: Element>(self) -> T {
        self.cast()
    }

    fn unary(self, op: UnaryOp, _: DType) -> Self {
        use UnaryOp::*;
        let Self { re, im } = self;
        match op {
            Neg => -self,
            Conj => self.conj(),
            Sign if self == Self::ZERO => self,
            Sign => self / self.norm(),
            Sqrt => self.sqrt(),
            Rsqrt => self.sqrt().inv(),
            Exp => self.exp(),
            Expm1 => Self::new(re.exp_m1() * im.cos() - 2.0 * (im / 2.0).sin().powi(2), re.exp() * im.sin()),
            Log => self.ln(),
            Log1p if self.l1_norm() < 0.5 => Self::new((re * (re + 2.0) + im * im).ln_1p() / 2.0, im.atan2(re + 1.0)),
            Log1p => (self + 1.0).ln(),
            Sigmoid if re < 0.0 => self.exp() / (self.exp() + 1.0),
            Sigmoid => ((-self).exp() + 1.0).inv(),
            // Beyond this the quotient of two huge numbers is 1 to the last bit.
            Tanh => Self::new(re.clamp(-300.0, 300.0), im).tanh(),
            Tan => Self::new(re, im.clamp(-300.0, 300.0)).tan(),
            Sin => self.sin(),
            Cos => self.cos(),
            Asin => self.asin(),
            Acos => self.acos(),
            Atan => self.atan(),
            Sinh => self.sinh(),
            Cosh => self.cosh(),
            Asinh => self.asinh(),
            Acosh => self.acosh(),
            Atanh => self.atanh(),
            _ => unreachable!("complex numbers have no {op:?}"),
        }
    }

    fn binary(self, op: BinaryOp, other: Self, _: DType) -> Self {
        match op {
            BinaryOp::Add => self + other,
            BinaryOp::Sub => self - other,
            BinaryOp::Mul => self * other,
            BinaryOp::Div => self / other,
            BinaryOp::Pow if self == Self::ZERO && other.re > 0.0 => self,
            BinaryOp::Pow => self.powc(other),
            _ => unreachable!("complex numbers have no {op:?}"),
        }
    }

    fn order(self, other: Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }

    fn identity(op: BinaryOp, _: DType) -> Self {
        identity_f64(op).into()
    }
}
