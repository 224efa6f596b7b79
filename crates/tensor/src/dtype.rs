//! Element types.

use std::fmt;

use crate::{Result, error};

macro_rules! dtypes {
    ($($variant:ident = $number:literal, $name:literal, $size:literal;)*) => {
        /// The type of a tensor's elements, numbered as in TensorFlow's `DataType`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $variant = $number,)*
        }

        impl DType {
            /// Every dtype.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that TensorFlow's Python API uses.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Bytes per element; 0 for strings, resources and variants, which are not plain data.
            #[inline]
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => $size,)* }
            }
        }
    };
}

dtypes! {
    F32 = 1, "float32", 4;
    F64 = 2, "float64", 8;
    I32 = 3, "int32", 4;
    U8 = 4, "uint8", 1;
    I16 = 5, "int16", 2;
    I8 = 6, "int8", 1;
    String = 7, "string", 0;
    C64 = 8, "complex64", 8;
    I64 = 9, "int64", 8;
    Bool = 10, "bool", 1;
    BF16 = 14, "bfloat16", 2;
    U16 = 17, "uint16", 2;
    C128 = 18, "complex128", 16;
    F16 = 19, "float16", 2;
    Resource = 20, "resource", 0;
    Variant = 21, "variant", 0;
    U32 = 22, "uint32", 4;
    U64 = 23, "uint64", 8;
}

impl DType {
    /// The dtype with this `DataType` number. A reference type gives the type that it refers to.
    pub fn from_number(number: i32) -> Result<Self> {
        const REFERENCE_OFFSET: i32 = 100;
        let base = if number > REFERENCE_OFFSET { number - REFERENCE_OFFSET } else { number };
        let found = Self::ALL.iter().copied().find(|&dtype| dtype as i32 == base);
        found.ok_or_else(|| error!(Unimplemented, "TensorFlow's DataType number {number} is not supported"))
    }

    /// The dtype that [`name`](Self::name) calls so.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// Whether elements are plain bytes.
    #[inline]
    pub const fn is_plain(self) -> bool {
        self.size() != 0
    }

    /// Whether this is a real floating-point type.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is a floating-point or a complex type: one that has gradients.
    pub const fn is_inexact(self) -> bool {
        self.is_float() || self.is_complex()
    }

    /// Whether this is a complex type.
    #[inline]
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// Whether this is an unsigned integer type.
    #[inline]
    pub const fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Whether this is an integer type, signed or not.
    #[inline]
    pub const fn is_integer(self) -> bool {
        self.is_unsigned() || matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}
