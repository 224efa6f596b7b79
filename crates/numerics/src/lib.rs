//! Numerical libraries behind an API without generics, so that their code is compiled once, here.
//!
//! Matrices are row-major bytes, aligned for their [`Scalar`]. A function with several results writes them one after
//! another. None fails: where there is no answer, the result is NaN.

/// Evaluates an expression with a type alias bound to one of the listed scalars.
macro_rules! for_scalar {
    ($scalar:expr, [$($variant:ident)*], $alias:ident => $body:expr) => {
        match $scalar {
            $($crate::Scalar::$variant => {
                type $alias = $crate::types::$variant;
                let _kept = ($scalar == $crate::Scalar::C128).then($crate::keep_subnormals);
                $body
            })*
            #[allow(unreachable_patterns)]
            other => unreachable!("this is not compiled for {other:?}"),
        }
    };
}

pub mod banded;
pub mod direct;
pub mod fourier;
pub mod functions;
pub mod histogram;
mod matrix;
mod small;
pub mod special;
pub mod spectral;
pub mod tabulated;

/// The type of a matrix's elements. Each module says which of them it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Scalar {
    F32,
    F64,
    C64,
    C128,
}

mod types {
    pub type F32 = f32;
    pub type F64 = f64;
    pub type C64 = num_complex::Complex32;
    pub type C128 = num_complex::Complex64;
}

/// `faer` divides complex numbers by way of subnormal ones, and would silently get zero on a thread that flushes them.
fn keep_subnormals() -> ringstep_threads::FlushDenormals {
    ringstep_threads::FlushDenormals::suspended()
}
