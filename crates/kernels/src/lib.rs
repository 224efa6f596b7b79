//! Tuned float32 matrix products, convolutions and pooling.
//!
//! [`matmul()`], [`conv()`] and [`pool()`] choose an algorithm by shape and return a [`Kernel`]. It gives the same bits
//! on every run, because its work is cut into fixed parts when it is planned.
//!
//! Inside, there are two layers. *Routines* are short loops over vectors, written once and compiled for each
//! instruction set; nearly all arithmetic happens in one of them, the register-tiled product. *Plans* are ordinary
//! code that cuts a problem into cache-sized calls of routines.

mod cache;
mod channelwise;
mod conv;
mod isa;
mod machine;
mod matmul;
mod pack;
mod packing;
mod plan;
mod pool;
mod product;
mod spec;
mod split;
mod stencil;
mod tail;
#[cfg(test)]
mod tests;

use ringstep_threads::Team;

pub use conv::conv;
pub use isa::{Isa, SimdTask};
pub use matmul::matmul;
pub use packing::Packing;
pub use pool::pool;
pub use spec::{ConvPass, ConvSpec, MatMulSpec, PoolPass, PoolSpec, Window};
pub use tail::Tail;

/// Called with (piece, flat index of its first element, team member) on finished, contiguous pieces of the output,
/// usually while they are in cache. Each element is in exactly one piece, which the callee may rewrite. Pieces need
/// not begin or end with a row.
pub type Epilogue<'a> = &'a (dyn Fn(&mut [f32], usize, usize) + Sync);

/// What a run may be given beside its operands.
#[derive(Clone, Copy, Default)]
pub struct Extras<'a> {
    /// The second operand in the kernel's [packing](Kernel::packing). The result has the same bits without it.
    pub packed: Option<&'a [f32]>,
    /// For a kernel that [takes one](Kernel::tail_width).
    pub tail: Option<&'a Tail<&'a [f32]>>,
    /// Runs after the tail.
    pub epilogue: Option<Epilogue<'a>>,
}

/// A computation planned for fixed shapes.
pub trait Kernel: Send + Sync + std::fmt::Debug {
    /// Floats of scratch space that [`run`](Self::run) needs. They may hold anything, and are best 64-byte aligned.
    fn scratch_len(&self) -> usize;

    /// How many parts can run at the same time.
    fn parts(&self) -> usize;

    /// The copy of its second operand that would save each run some work.
    fn packing(&self) -> Option<Packing>;

    /// The length of the output's rows, if the kernel takes a [`Tail`].
    fn tail_width(&self) -> Option<usize>;

    /// Overwrites `output`. Allocates nothing.
    ///
    /// # Panics
    /// If an array is too short, the output has the wrong length, or the kernel does not take one of the extras.
    fn run(&self, team: &mut Team, operands: &[&[f32]], output: &mut [f32], scratch: &mut [f32], extras: Extras);
}
