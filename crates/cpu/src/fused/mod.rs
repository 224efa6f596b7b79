//! Fused element-wise kernels and reductions.
//!
//! A group becomes native code where that can be made, and else a program for the register machine. Both take the
//! positions a chunk at a time, and know nothing of shapes: the streams bring each operand into a form that they read.
#![allow(unsafe_code)]

mod code;
mod compile;
mod fold;
pub(crate) mod lanes;
mod machine;
pub(crate) mod math;
#[cfg(target_arch = "x86_64")]
mod native;
mod pass;
mod recipe;
mod sparse;
mod stream;

use ringstep_ir::schedule::{Access, Group};
use ringstep_kernels::Isa;
use ringstep_threads::Team;

pub(crate) use self::code::supports;
use self::compile::Compiled;
use self::machine::MAX_TILE;
use self::pass::{Merge, Pass};
use self::stream::{Kind, Streams, reserve};
use crate::view::{Bases, Locator, Pointer};

/// Positions in a chunk: a few staged operands of 4 KiB each stay in L1.
const CHUNK: usize = 1024;
/// The same if nothing is staged. This only keeps the running totals of a reduction short.
const LONG_CHUNK: usize = 16 * CHUNK;
/// Operations times positions that make it worth waking another thread.
const WORK_PER_THREAD: usize = 1 << 17;
/// Positions that take longer to move to another core and back than a thread takes to join in.
const LEFT_IN_PLACE: usize = 4096;

/// What comes before a group.
#[derive(Clone, Copy)]
pub(crate) enum Follows<'a> {
    /// Each finished piece of this result: the group is a product's epilogue.
    Tiles(&'a Access),
    /// A product that so many threads shared, each of which has its part of the result in its own cache.
    Parts(usize),
}

/// Where the code finds a stream.
#[derive(Clone, Copy)]
#[repr(C)]
struct Cursor {
    start: *mut f32,
    /// For native code, the bytes from row to row. For the register machine, 0 if every position has the same tile,
    /// and else -1.
    step: isize,
}

enum Engine {
    Machine(Compiled),
    #[cfg(target_arch = "x86_64")]
    Native(std::sync::Arc<native::Function>),
}

impl Engine {
    fn choose(group: &Group, locator: &Locator, product: Option<usize>, isa: Isa) -> (Self, Streams) {
        #[cfg(target_arch = "x86_64")]
        if isa.has_avx2() {
            let streams = Streams::new(group, locator, product, true);
            let recipe = recipe::Recipe::new(group, &streams.all, streams.width, isa.lanes());
            if let Some(function) = native::Function::of(&recipe) {
                return (Self::Native(function), streams);
            }
        }
        _ = isa;
        (Self::Machine(compile::compile(group)), Streams::new(group, locator, product, false))
    }

    /// The cursors that it needs beside those of the streams, and its floats of scratch space.
    fn needs(&self) -> [usize; 2] {
        match self {
            Self::Machine(compiled) => [compiled.temporaries, compiled.temporaries * MAX_TILE],
            #[cfg(target_arch = "x86_64")]
            Self::Native(function) => [0, function.frame_len],
        }
    }
}

pub(crate) struct Fused {
    isa: Isa,
    count: usize,
    engine: Engine,
    streams: Streams,
    /// The most positions that the engine is given at once.
    chunk: usize,
    /// Where the engine's own scratch is in each part's.
    frame: usize,
    /// The threads that the positions are divided among, each with its own scratch.
    parts: usize,
    shared_len: usize,
    part_len: usize,
}

impl Fused {
    pub fn new(group: &Group, locator: &Locator, follows: Follows, isa: Isa, threads: usize) -> Self {
        let product = if let Follows::Tiles(result) = follows { Some(result.buffer) } else { None };
        let (engine, mut streams) = Engine::choose(group, locator, product, isa);
        let (count, all) = (group.count, &mut streams.all);
        let folded = all.iter().filter(|stream| matches!(stream.kind, Kind::Folded { .. }));
        let reduced: usize = folded.map(|stream| stream.result_len()).sum();
        let cost: usize = (0..group.ops.len()).map(|op| code::codes_of(group, op).map_or(1, |all| all[0].cost())).sum();
        let worthwhile = (count * cost / WORK_PER_THREAD).clamp(1, threads);
        let parts = match follows {
            Follows::Tiles(_) => threads,
            Follows::Parts(parts) => {
                worthwhile.max(parts.min(count / LEFT_IN_PLACE)).min(count / (2 * reduced).max(CHUNK)).max(1)
            }
        };

        let (mut shared_len, mut part_len, [cursors, frame_len]) = (0, 0, engine.needs());
        reserve(&mut part_len, (all.len() + cursors) * size_of::<Cursor>() / size_of::<f32>());
        let frame = reserve(&mut part_len, frame_len);
        all.iter_mut().for_each(|stream| stream.reserve(CHUNK.min(count), parts, &mut shared_len, &mut part_len));
        let chunk = if all.iter().all(|stream| stream.is_in_place()) { LONG_CHUNK } else { CHUNK };
        Self { isa, count, engine, streams, chunk, frame, parts, shared_len, part_len }
    }

    pub fn scratch_len(&self) -> usize {
        self.shared_len + self.parts * self.part_len
    }

    /// Lays out the repeating operands, and sorts the rows of the sparse ones.
    ///
    /// # Safety
    /// This is the next kernel of a run with these bases.
    unsafe fn prepare(&self, bases: Bases, scratch: &mut [f32]) -> Pointer {
        let scratch = &mut scratch[..self.scratch_len()];
        for stream in self.streams.all.iter().filter(|_| self.shared_len > 0) {
            match &stream.kind {
                &Kind::Repeating(period) => {
                    let len = if period == 1 { MAX_TILE } else { period + CHUNK };
                    // SAFETY: the caller's promise.
                    unsafe { stream.gather(bases, 0, &mut scratch[stream.stage..][..len.min(self.count)]) };
                }
                // SAFETY: as above.
                Kind::Sparse(sparse) => unsafe {
                    sparse.sort(bases, bytemuck::cast_slice_mut(&mut scratch[sparse.table..]))
                },
                _ => {}
            }
        }
        Pointer(scratch.as_mut_ptr().cast())
    }

    /// # Safety
    /// This is the next kernel of a run with these bases.
    pub unsafe fn run(&self, bases: Bases, scratch: &mut [f32], team: &mut Team) {
        // SAFETY: the caller's promise.
        let scratch = unsafe { self.prepare(bases, scratch) };
        let boundary = |part: usize| (self.count.div_ceil(CHUNK) * part / self.parts * CHUNK).min(self.count);
        let pass = |part, positions| Pass { fused: self, bases, scratch, part, product: None, positions };
        if self.parts == 1 {
            return self.isa.run(pass(0, 0..self.count));
        }
        team.share(self.parts, &|part, _| self.isa.run(pass(part, boundary(part)..boundary(part + 1))));
        self.isa.run(Merge(pass(0, 0..0)));
    }

    /// The function that finishes a piece of the product, given where it starts and which team member is calling.
    ///
    /// # Safety
    /// The product is the next kernel of a run with these bases, and calls the function as an epilogue is called.
    pub unsafe fn as_epilogue<'a>(
        &'a self,
        bases: Bases<'a>,
        scratch: &'a mut [f32],
    ) -> impl Fn(&mut [f32], usize, usize) + Sync {
        // SAFETY: the caller's promise.
        let scratch = unsafe { self.prepare(bases, scratch) };
        move |piece, start, part| {
            assert!(part < self.parts, "a team is larger than its kernels were planned for");
            let product = Some(piece.as_mut_ptr().wrapping_sub(start));
            self.isa.run(Pass { fused: self, bases, scratch, part, product, positions: start..start + piece.len() });
        }
    }
}
