//! The register machine. It keeps a tile of elements in vector registers, and each instruction combines that
//! accumulator with a tile in memory, so that a whole expression costs one pass and few dispatches.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use super::code::{Code, with_formulas};
use super::lanes::{Immediate, Lanes};
use super::{Cursor, math};

/// Vectors in the accumulator: half of the registers of AVX2, which leaves the rest to operands and constants.
pub(super) const TILE_VECTORS: usize = 8;
/// Elements in a tile at the widest vectors.
pub(super) const MAX_TILE: usize = TILE_VECTORS * 16;

/// A function's first operand is the accumulator.
#[derive(Clone, Copy, Debug)]
pub(super) struct Instruction {
    pub code: Code,
    /// Indices of cursors.
    pub operands: [u16; 2],
}

/// Runs `program` on the first `len` positions, rounded up to whole tiles.
///
/// # Safety
/// Each cursor that the program names has room for that many elements, or for one tile if its step is 0.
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
        ($short:tt [$($code:ident => $function:ident,)*]) => {
            match code {
                $(Code::$code => for x in tile { *x = math::$function(Lanes(Immediate(simd), *x)).1 },)*
                _ => unreachable!("{code:?} is a short function"),
            }
        };
    }
    simd.vectorize(
        #[inline(always)]
        || with_formulas!(dispatch),
    );
}

/// # Safety
/// As for [`run`].
#[inline(always)]
unsafe fn interpret<S: Simd>(simd: S, program: &[Instruction], cursors: *const Cursor, len: usize) {
    let (lanes, unit) = (S::f32s::LEN, Immediate(simd));
    let mut tile = [S::f32s::splat(simd, 0.0); TILE_VECTORS];
    for position in (0..len).step_by(TILE_VECTORS * lanes) {
        for instruction in program {
            // SAFETY: the caller's promise covers every cursor and every vector of its tile at this position.
            unsafe {
                macro_rules! operand {
                    ($index:literal) => {{
                        let cursor = *cursors.add(instruction.operands[$index].into());
                        cursor.start.add(position & cursor.step as usize).cast::<S::f32s>()
                    }};
                }
                // Written out, because a loop that the compiler declined to unroll would put the tile in memory.
                macro_rules! unrolled {
                    ($at:ident => $body:expr) => { unrolled!($at => $body; 0 1 2 3 4 5 6 7) };
                    ($at:ident => $body:expr; $($index:literal)*) => {{ $({ let $at = $index; $body; })* }};
                }
                macro_rules! each {
                    (|$x:ident $(, $y:ident $(, $z:ident)?)?| $value:expr) => {{
                        $(let $y = operand!(0); $(let $z = operand!(1);)?)?
                        unrolled!(at => {
                            let $x = Lanes(unit, tile[at]);
                            $(let $y = Lanes(unit, $y.add(at).read_unaligned());
                            $(let $z = Lanes(unit, $z.add(at).read_unaligned());)?)?
                            tile[at] = $value.1
                        })
                    }};
                }
                macro_rules! dispatch {
                    ([$($short:ident ($($operand:ident),*) => $formula:expr,)*] [$($long:ident => $function:ident,)*]) => {
                        match instruction.code {
                            Code::Load => each!(|_x, y| y),
                            Code::Store => {
                                let target = operand!(0);
                                unrolled!(at => target.add(at).write_unaligned(tile[at]));
                            }
                            $(Code::$short => each!(|$($operand),*| $formula),)*
                            code @ ($(Code::$long)|*) => {
                                let mut stored = tile;
                                long_function(simd, code, &mut stored);
                                tile = stored;
                            }
                        }
                    };
                }
                with_formulas!(dispatch);
            }
        }
    }
}
