//! The register machine. It keeps a tile of elements in vector registers, and each instruction combines that
//! accumulator with a tile in memory, so that a whole expression costs one pass and few dispatches.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use super::math;

/// Vectors in the accumulator: half of the registers of AVX2, which leaves the rest to operands and constants.
pub(super) const TILE_VECTORS: usize = 8;
/// Elements in a tile at the widest vectors.
pub(super) const MAX_TILE: usize = TILE_VECTORS * 16;

/// With `x` the accumulator and `y`, `z` the operands. Lanes hold floats, 32-bit integers, or booleans as masks.
#[derive(Clone, Copy, Debug, PartialEq)]
#[rustfmt::skip]
pub(super) enum Code {
    Load, Store,
    Neg, Abs, Sign, Relu, Floor, Ceil, Round, Square, Sqrt, Rsqrt,
    Exp, Expm1, Log, Log1p, Sigmoid, Tanh, Erf, Erfc, Sin, Cos,
    Not, MaskToFloat, IntToFloat, Nothing,
    Add, Sub, SubFrom, Mul, Div, DivInto, Max, Min,
    Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual,
    And, Or, Xor,
    IntAdd, IntSub, IntSubFrom, IntMul, IntEqual, IntNotEqual, IntLess, IntLessEqual, IntGreater, IntGreaterEqual,
    /// `x ? y : z`
    Choose,
    /// `y ? x : z`
    KeepIf,
    /// `y ? z : x`
    KeepUnless,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Instruction {
    pub code: Code,
    /// Indices of cursors.
    pub operands: [u16; 2],
}

/// Where an operand's tiles are. With a mask of 0 every position has the same tile.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Cursor {
    pub start: *mut f32,
    pub mask: usize,
}

/// Runs `program` on the first `len` positions, rounded up to whole tiles.
///
/// # Safety
/// Each cursor that the program names has room for that many elements, or for one tile if its mask is 0.
#[inline(never)]
pub(super) unsafe fn run<S: Simd>(simd: S, program: &[Instruction], cursors: *const Cursor, len: usize) {
    // SAFETY: the caller's promise.
    simd.vectorize(
        #[inline(always)]
        || unsafe { interpret(simd, program, cursors, len) },
    );
}

/// Kept out of the machine's loop, where these would take so many registers that the tile had to live in memory.
#[inline(never)]
fn long_function<S: Simd>(simd: S, code: Code, tile: &mut [S::f32s; TILE_VECTORS]) {
    macro_rules! dispatch {
        ($($code:ident => $function:ident),*) => {
            match code {
                $(Code::$code => for x in tile { *x = math::$function(simd, *x) },)*
                _ => unreachable!("{code:?} is a short function"),
            }
        };
    }
    simd.vectorize(#[inline(always)] || dispatch!(Exp => exp, Expm1 => expm1, Log => log, Log1p => log1p, Sigmoid => sigmoid, Tanh => tanh, Erf => erf, Erfc => erfc, Sin => sin, Cos => cos));
}

/// # Safety
/// As for [`run`].
#[inline(always)]
unsafe fn interpret<S: Simd>(simd: S, program: &[Instruction], cursors: *const Cursor, len: usize) {
    let lanes = S::f32s::LEN;
    let splat = |value: f32| S::f32s::splat(simd, value);
    let mut tile = [splat(0.0); TILE_VECTORS];
    for position in (0..len).step_by(TILE_VECTORS * lanes) {
        for instruction in program {
            // SAFETY: the caller's promise covers every cursor and every vector of its tile at this position.
            unsafe {
                macro_rules! operand {
                    ($index:literal) => {{
                        let cursor = *cursors.add(instruction.operands[$index].into());
                        cursor.start.add(position & cursor.mask).cast::<S::f32s>()
                    }};
                }
                // Written out, because a loop that the compiler declined to unroll would put the tile in memory.
                macro_rules! unrolled {
                    ($at:ident => $body:expr) => { unrolled!($at => $body; 0 1 2 3 4 5 6 7) };
                    ($at:ident => $body:expr; $($index:literal)*) => {{ $({ let $at = $index; $body; })* }};
                }
                macro_rules! each {
                    (|$x:ident| $value:expr) => { unrolled!(at => { let $x = tile[at]; tile[at] = $value }) };
                    (|$x:pat_param, $y:ident $(, $z:ident)?| $value:expr) => {{
                        let $y = operand!(0);
                        $(let $z = operand!(1);)?
                        unrolled!(at => {
                            let ($x, $y $(, $z)?) = (tile[at], $y.add(at).read_unaligned() $(, $z.add(at).read_unaligned())?);
                            tile[at] = $value
                        })
                    }};
                }
                macro_rules! as_integers {
                    (|$x:ident, $y:ident| $value:expr) => {
                        each!(|$x, $y| {
                            let ($x, $y): (S::i32s, S::i32s) = ($x.bitcast(), $y.bitcast());
                            $value.bitcast()
                        })
                    };
                }
                macro_rules! mask {
                    ($x:expr) => {
                        S::mask32s::from_vector($x.bitcast())
                    };
                }
                match instruction.code {
                    Code::Load => each!(|_, y| y),
                    Code::Store => {
                        let target = operand!(0);
                        unrolled!(at => target.add(at).write_unaligned(tile[at]));
                    }
                    Code::Nothing => {}
                    Code::Neg => each!(|x| -x),
                    Code::Abs => each!(|x| x.abs()),
                    Code::Sign => {
                        each!(|x| x.simd_gt(0.0).select(splat(1.0), x.simd_lt(0.0).select(splat(-1.0), x.abs())))
                    }
                    Code::Relu => each!(|x| x.simd_le(0.0).select(splat(0.0), x)),
                    Code::Floor => each!(|x| x.floor()),
                    Code::Ceil => each!(|x| x.ceil()),
                    Code::Round => each!(|x| x.round_ties_even()),
                    Code::Square => each!(|x| x * x),
                    Code::Sqrt => each!(|x| x.sqrt()),
                    Code::Rsqrt => each!(|x| splat(1.0) / x.sqrt()),
                    code @ (Code::Exp
                    | Code::Expm1
                    | Code::Log
                    | Code::Log1p
                    | Code::Sigmoid
                    | Code::Tanh
                    | Code::Erf
                    | Code::Erfc
                    | Code::Sin
                    | Code::Cos) => {
                        let mut stored = tile;
                        long_function(simd, code, &mut stored);
                        tile = stored;
                    }
                    Code::Not => each!(|x| (!x.to_bits()).bitcast()),
                    Code::MaskToFloat => each!(|x| (x.to_bits() & 1f32.to_bits()).bitcast()),
                    Code::IntToFloat => each!(|x| x.bitcast::<S::i32s>().to_float()),
                    Code::Add => each!(|x, y| x + y),
                    Code::Sub => each!(|x, y| x - y),
                    Code::SubFrom => each!(|x, y| y - x),
                    Code::Mul => each!(|x, y| x * y),
                    Code::Div => each!(|x, y| x / y),
                    Code::DivInto => each!(|x, y| y / x),
                    Code::Max => each!(|x, y| math::max::<S>(x, y)),
                    Code::Min => each!(|x, y| math::min::<S>(x, y)),
                    Code::Equal => each!(|x, y| x.simd_eq(y).to_vector().bitcast()),
                    Code::NotEqual => each!(|x, y| (!x.simd_eq(y)).to_vector().bitcast()),
                    Code::Less => each!(|x, y| x.simd_lt(y).to_vector().bitcast()),
                    Code::LessEqual => each!(|x, y| x.simd_le(y).to_vector().bitcast()),
                    Code::Greater => each!(|x, y| x.simd_gt(y).to_vector().bitcast()),
                    Code::GreaterEqual => each!(|x, y| x.simd_ge(y).to_vector().bitcast()),
                    Code::And => as_integers!(|x, y| (x & y)),
                    Code::Or => as_integers!(|x, y| (x | y)),
                    Code::Xor => as_integers!(|x, y| (x ^ y)),
                    Code::IntAdd => as_integers!(|x, y| (x + y)),
                    Code::IntSub => as_integers!(|x, y| (x - y)),
                    Code::IntSubFrom => as_integers!(|x, y| (y - x)),
                    Code::IntMul => as_integers!(|x, y| (x * y)),
                    Code::IntEqual => as_integers!(|x, y| x.simd_eq(y).to_vector()),
                    Code::IntNotEqual => as_integers!(|x, y| (!x.simd_eq(y)).to_vector()),
                    Code::IntLess => as_integers!(|x, y| x.simd_lt(y).to_vector()),
                    Code::IntLessEqual => as_integers!(|x, y| x.simd_le(y).to_vector()),
                    Code::IntGreater => as_integers!(|x, y| x.simd_gt(y).to_vector()),
                    Code::IntGreaterEqual => as_integers!(|x, y| x.simd_ge(y).to_vector()),
                    Code::Choose => each!(|x, y, z| mask!(x).select(y, z)),
                    Code::KeepIf => each!(|x, y, z| mask!(y).select(x, z)),
                    Code::KeepUnless => each!(|x, y, z| mask!(y).select(z, x)),
                }
            }
        }
    }
}
