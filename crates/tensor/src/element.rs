//! The Rust types that stand for plain dtypes, and conversion between them.

use std::fmt::{self, Debug, Display};

use bytemuck::{Pod, Zeroable};

use crate::{Complex32, Complex64, DType, bf16, f16};

/// A boolean element. Unlike `bool`, every byte is valid, so files and foreign memory need no check.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bool(pub u8);

impl Bool {
    /// Whether it is true.
    #[inline]
    pub const fn get(self) -> bool {
        self.0 != 0
    }
}

impl From<bool> for Bool {
    #[inline]
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl PartialEq for Bool {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl PartialOrd for Bool {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        self.get().partial_cmp(&other.get())
    }
}

impl Display for Bool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Display::fmt(&self.get(), f)
    }
}

/// An element of a plain dtype.
pub trait Element: Pod + PartialEq + Debug + Display + Send + Sync {
    /// The dtype that this type stands for.
    const DTYPE: DType;

    /// The nearest value; integers truncate towards zero and wrap.
    fn from_f64(value: f64) -> Self;
    /// The nearest value; narrower integers wrap.
    fn from_i64(value: i64) -> Self;
    /// The real part.
    fn to_f64(self) -> f64;
    /// The real part, truncated towards zero. The top half of `u64` wraps.
    fn to_i64(self) -> i64;

    /// The imaginary part.
    fn imaginary(self) -> f64 {
        0.0
    }

    /// A value from both parts; real types drop the second.
    fn from_parts(real: f64, _imaginary: f64) -> Self {
        Self::from_f64(real)
    }

    /// Converts as TensorFlow's `Cast` does.
    #[inline(always)]
    fn cast<To: Element>(self) -> To {
        let wraps_in_i64 = Self::DTYPE == DType::U64 && !To::DTYPE.is_integer();
        if Self::DTYPE.is_integer() && !wraps_in_i64 {
            To::from_i64(self.to_i64())
        } else {
            To::from_parts(self.to_f64(), self.imaginary())
        }
    }
}

macro_rules! element {
    ($type:ty, $dtype:ident, |$v:ident| $from_f64:expr, $from_i64:expr, $to_f64:expr, $to_i64:expr $(, $more:item)*) => {
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            #[inline(always)]
            fn from_f64($v: f64) -> Self { $from_f64 }
            #[inline(always)]
            fn from_i64($v: i64) -> Self { $from_i64 }
            #[inline(always)]
            fn to_f64(self) -> f64 { let $v = self; $to_f64 }
            #[inline(always)]
            fn to_i64(self) -> i64 { let $v = self; $to_i64 }
            $($more)*
        }
    };
}

macro_rules! integers {
    ($($type:ty, $dtype:ident, $wide:ty;)*) => {
        $(element!($type, $dtype, |v| v as $wide as _, v as _, v as _, v as _);)*
    };
}

macro_rules! complex {
    ($type:ty, $dtype:ident) => {
        element!(
            $type,
            $dtype,
            |v| Self::new(v as _, 0.0),
            Self::new(v as _, 0.0),
            v.re as _,
            v.re as _,
            fn imaginary(self) -> f64 {
                self.im as _
            },
            fn from_parts(real: f64, imaginary: f64) -> Self {
                Self::new(real as _, imaginary as _)
            }
        );
    };
}

integers! {
    i8, I8, i64; i16, I16, i64; i32, I32, i64; i64, I64, i64;
    u8, U8, i64; u16, U16, i64; u32, U32, i64; u64, U64, i128;
}
element!(f32, F32, |v| v as _, v as _, v as _, v as _);
element!(f64, F64, |v| v, v as _, v, v as _);
element!(f16, F16, |v| f16::from_f32(v as _), f16::from_f32(v as _), f32::from(v) as _, f32::from(v) as _);
element!(bf16, BF16, |v| bf16::from_f32(v as _), bf16::from_f32(v as _), f32::from(v) as _, f32::from(v) as _);
element!(Bool, Bool, |v| (v != 0.0).into(), (v != 0).into(), u8::from(v.get()) as _, v.get() as _);
complex!(Complex32, C64);
complex!(Complex64, C128);

/// Evaluates an expression with a type alias bound to the [`Element`] type of a dtype.
///
/// The first word picks the dtypes: `plain`, `real` (floats and integers), `float` or `integer`.
/// Any other dtype evaluates the `else` expression.
///
/// ```
/// # use ringstep_tensor::{DType, dispatch};
/// assert_eq!(dispatch!(real DType::I16, T => size_of::<T>(), else 0), 2);
/// ```
#[macro_export]
macro_rules! dispatch {
    (plain $($rest:tt)*) => {
        $crate::dispatch!([F32 f32, F64 f64, F16 $crate::f16, BF16 $crate::bf16, I8 i8, I16 i16, I32 i32, I64 i64,
            U8 u8, U16 u16, U32 u32, U64 u64, Bool $crate::Bool, C64 $crate::Complex32, C128 $crate::Complex64] $($rest)*)
    };
    (real $($rest:tt)*) => {
        $crate::dispatch!([F32 f32, F64 f64, F16 $crate::f16, BF16 $crate::bf16, I8 i8, I16 i16, I32 i32, I64 i64,
            U8 u8, U16 u16, U32 u32, U64 u64] $($rest)*)
    };
    (float $($rest:tt)*) => {
        $crate::dispatch!([F32 f32, F64 f64, F16 $crate::f16, BF16 $crate::bf16] $($rest)*)
    };
    (integer $($rest:tt)*) => {
        $crate::dispatch!([I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64] $($rest)*)
    };
    ([$($variant:ident $type:ty),*] $dtype:expr, $alias:ident => $body:expr, else $other:expr) => {
        match $dtype {
            $($crate::DType::$variant => { type $alias = $type; $body })*
            _ => $other,
        }
    };
}
