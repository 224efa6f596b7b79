//! Fused element-wise kernels and reductions.
//!
//! Positions are taken a chunk at a time. The register machine reads and writes contiguous 32-bit operands where
//! they are. Any other operand is *staged*: gathered into a small buffer before the machine runs, or written out
//! from one after it. So the machine needs no notion of shape, and each operand may have any layout.
#![allow(unsafe_code)]

mod compile;
mod fold;
mod machine;
pub(crate) mod math;

use std::ops::Range;
use std::slice;

use fearless_simd::prelude::*;
use ringstep_ir::schedule::{Access, Group, Op};
use ringstep_ir::{BinaryOp, Layout};
use ringstep_kernels::{Isa, SimdTask};
use ringstep_tensor::DType;
use ringstep_threads::Team;

pub(crate) use self::compile::supports;
use self::machine::{Cursor, Instruction, MAX_TILE, TILE_VECTORS};
use crate::view::{Bases, Locator, Pointer, View};

/// Positions in a chunk: a few staged operands of 4 KiB each stay in L1.
const CHUNK: usize = 1024;
/// The longest repeating pattern, such as a bias, that is laid out once instead of being staged for each chunk.
const MAX_PERIOD: usize = 2048;
/// Chunks after which column totals move to the result, which keeps rounding errors from growing with the length.
const FLUSH_INTERVAL: usize = 64;
/// Instructions times positions that make it worth waking another thread.
const WORK_PER_THREAD: usize = 1 << 17;

/// How one load, store or reduction meets the machine.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Contiguous and 32 bits wide. Only a last, partial tile is staged.
    DirectLoad,
    DirectStore,
    /// The same elements again after this many positions. They are laid out once, for a chunk at any phase.
    Repeating(usize),
    /// Any other load.
    Gathered,
    /// A store of booleans.
    Packed,
    /// A reduction, with its period if its result repeats. Such a one is first totalled by column.
    Folded(BinaryOp, Option<usize>),
}

struct Stream {
    kind: Kind,
    view: View,
    is_bool: bool,
    /// Whether this is the result of the product that the kernel is an epilogue of.
    in_product: bool,
    /// Where its buffer is: in the shared scratch for a repeating load, and else in each part's.
    stage: usize,
    /// For a reduction, where each part keeps its column totals, and its own result if it is not the first part.
    columns: usize,
    private: usize,
    result_len: usize,
}

pub(crate) struct Fused {
    isa: Isa,
    count: usize,
    program: Vec<Instruction>,
    streams: Vec<Stream>,
    temporaries: Range<usize>,
    /// The threads that the positions are divided among, each with its own scratch.
    parts: usize,
    shared_len: usize,
    part_len: usize,
}

/// After how many positions a layout repeats itself.
fn period(layout: &Layout) -> Option<usize> {
    match layout.axes[..] {
        [] => Some(1),
        [(repeats, 0), ..] => Some(layout.count() / repeats).filter(|&period| period <= MAX_PERIOD),
        _ => None,
    }
}

/// Reserves whole tiles at the end of a scratch space of `len` floats.
fn reserve(len: &mut usize, floats: usize) -> usize {
    std::mem::replace(len, *len + floats.next_multiple_of(MAX_TILE))
}

impl Fused {
    /// With the `product` that it follows, the group is compiled as that product's epilogue.
    pub fn new(group: &Group, locator: &Locator, product: Option<&Access>, isa: Isa, threads: usize) -> Self {
        let (count, compiled) = (group.count, compile::compile(group));
        let accesses = || group.ops.iter().filter_map(|op| Some((op, op.access()?)));
        let result_len =
            |access: &Access| access.layout.axes.iter().filter(|axis| axis.1 != 0).map(|axis| axis.0).product();
        let reduced: usize =
            accesses().filter(|(op, _)| matches!(op, Op::Reduce(..))).map(|(_, access)| result_len(access)).sum();
        let worthwhile = (count * compiled.program.len() / WORK_PER_THREAD).min(count / (2 * reduced).max(CHUNK));
        let parts = if product.is_some() { threads } else { worthwhile.clamp(1, threads) };

        let (mut shared_len, mut part_len, chunk) = (0, 0, CHUNK.min(count));
        reserve(&mut part_len, (accesses().count() + compiled.temporaries) * size_of::<Cursor>() / size_of::<f32>());
        let temporaries = reserve(&mut part_len, compiled.temporaries * MAX_TILE)..part_len;
        let stream = |(op, access): (&Op, &Access)| {
            let (view, is_bool) = (locator.view(access), access.dtype == DType::Bool);
            let kind = match (op, period(&view.layout)) {
                (&Op::Reduce(op, ..), period) => {
                    Kind::Folded(op, period.filter(|&period| count > 4 * (period + CHUNK)))
                }
                (Op::Store(..), _) => {
                    if is_bool {
                        Kind::Packed
                    } else {
                        Kind::DirectStore
                    }
                }
                _ if view.layout.is_contiguous() && !is_bool => Kind::DirectLoad,
                (_, Some(period)) => Kind::Repeating(period),
                (_, None) => Kind::Gathered,
            };
            let stage = match kind {
                Kind::DirectLoad | Kind::DirectStore => reserve(&mut part_len, MAX_TILE),
                Kind::Repeating(period) => reserve(&mut shared_len, period + chunk + MAX_TILE),
                _ => reserve(&mut part_len, chunk),
            };
            let (columns, private) = match kind {
                Kind::Folded(_, period) => {
                    (period.map_or(0, |period| period + CHUNK), if parts > 1 { result_len(access) } else { 0 })
                }
                _ => (0, 0),
            };
            let [columns, private] = [columns, private].map(|floats| reserve(&mut part_len, floats));
            let in_product = product.is_some_and(|result| result.buffer == access.buffer);
            Stream { kind, view, is_bool, in_product, stage, columns, private, result_len: result_len(access) }
        };
        let streams = accesses().map(stream).collect();
        Self { isa, count, program: compiled.program, streams, temporaries, parts, shared_len, part_len }
    }

    pub fn scratch_len(&self) -> usize {
        self.shared_len + self.parts * self.part_len
    }

    /// Lays out the repeating operands.
    ///
    /// # Safety
    /// This is the next kernel of a run with these bases.
    unsafe fn prepare(&self, bases: Bases, scratch: &mut [f32]) -> Pointer {
        let scratch = &mut scratch[..self.scratch_len()];
        for stream in &self.streams {
            if let Kind::Repeating(period) = stream.kind {
                let len = if period == 1 { MAX_TILE } else { period + CHUNK };
                // SAFETY: the caller's promise.
                unsafe { stream.gather(bases, 0, &mut scratch[stream.stage..][..len.min(self.count)]) };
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
        team.share(self.parts, &|part, _| self.isa.run(pass(part, boundary(part)..boundary(part + 1))));
        if self.parts > 1 {
            self.isa.run(Merge(pass(0, 0..0)));
        }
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

impl Stream {
    /// # Safety
    /// The stream's kernel is being run with these bases.
    #[inline(always)]
    unsafe fn gather(&self, bases: Bases, start: usize, target: &mut [f32]) {
        let (layout, target) = (&self.view.layout, bytemuck::cast_slice_mut::<_, u32>(target));
        // SAFETY: the caller's promise.
        unsafe {
            if self.is_bool {
                layout.read(self.view.read::<u8>(bases), start, target, |byte| if byte == 0 { 0 } else { u32::MAX });
            } else {
                layout.read(self.view.read::<u32>(bases), start, target, |bits| bits);
            }
        }
    }
}

/// One part's work on a range of positions. It is only made for a kernel that is being run, and prepared, with
/// these bases and this scratch, and no two exist for the same part or the same position at once.
struct Pass<'a> {
    fused: &'a Fused,
    bases: Bases<'a>,
    scratch: Pointer,
    part: usize,
    /// Where the product's result starts, as reached through the piece that an epilogue was handed.
    product: Option<*mut f32>,
    positions: Range<usize>,
}

impl Pass<'_> {
    fn own_scratch(&self, offset: usize) -> *mut f32 {
        self.scratch.0.cast::<f32>().wrapping_add(self.fused.shared_len + self.part * self.fused.part_len + offset)
    }

    /// # Safety
    /// `offset..offset + len` was reserved in each part's scratch, and no other slice of it is in use.
    #[allow(clippy::mut_from_ref)]
    unsafe fn buffer(&self, offset: usize, len: usize) -> &mut [f32] {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts_mut(self.own_scratch(offset), len) }
    }

    /// The result that this part folds a reduction into.
    ///
    /// # Safety
    /// No other slice of it is in use.
    #[allow(clippy::mut_from_ref)]
    unsafe fn totals(&self, stream: &Stream) -> &mut [f32] {
        // SAFETY: the first part alone writes the real result, and the others have room for their own.
        unsafe {
            if self.part == 0 { stream.view.write(self.bases) } else { self.buffer(stream.private, stream.result_len) }
        }
    }

    fn element(&self, stream: &Stream, position: usize) -> *mut f32 {
        self.product
            .filter(|_| stream.in_product)
            .unwrap_or_else(|| stream.view.pointer(self.bases).cast())
            .wrapping_add(position)
    }

    /// Runs the machine on whole tiles, or on one partial tile, with all staging before and after.
    #[inline(always)]
    fn chunk<S: Simd>(&self, simd: S, start: usize, len: usize, is_partial: bool) {
        let cursors = self.own_scratch(0).cast::<Cursor>();
        // SAFETY: a pass owns its part's scratch and its positions of every store. Each cursor gets either such
        // positions, in whole tiles, or a buffer that was reserved for a chunk.
        unsafe {
            for (index, stream) in self.fused.streams.iter().enumerate() {
                let (mut start_at, mut mask) = (self.own_scratch(stream.stage), usize::MAX);
                match stream.kind {
                    Kind::DirectLoad | Kind::DirectStore if !is_partial => start_at = self.element(stream, start),
                    Kind::DirectLoad => start_at.copy_from_nonoverlapping(self.element(stream, start), len),
                    Kind::Gathered => stream.gather(self.bases, start, self.buffer(stream.stage, len)),
                    Kind::Repeating(1) => (start_at, mask) = (self.scratch.0.cast::<f32>().add(stream.stage), 0),
                    Kind::Repeating(period) => {
                        start_at = self.scratch.0.cast::<f32>().add(stream.stage + start % period)
                    }
                    Kind::DirectStore | Kind::Packed | Kind::Folded(..) => {}
                }
                cursors.add(index).write(Cursor { start: start_at, mask });
            }
            machine::run(simd, &self.fused.program, cursors, len);
            for stream in &self.fused.streams {
                match stream.kind {
                    Kind::DirectStore if is_partial => {
                        self.element(stream, start).copy_from_nonoverlapping(self.own_scratch(stream.stage), len)
                    }
                    Kind::Packed => {
                        let bytes = slice::from_raw_parts_mut(stream.view.pointer(self.bases).add(start), len);
                        for (byte, mask) in bytes.iter_mut().zip(self.buffer(stream.stage, len)) {
                            *byte = mask.to_bits() as u8 & 1;
                        }
                    }
                    Kind::Folded(op, period) => {
                        let (layout, start, totals) = match period {
                            Some(period) => {
                                (&flat(period + CHUNK), start % period, self.buffer(stream.columns, period + CHUNK))
                            }
                            None => (&stream.view.layout, start, self.totals(stream)),
                        };
                        fold::fold(simd, op, self.buffer(stream.stage, len), layout, start, totals);
                    }
                    _ => {}
                }
            }
        }
    }
}

fn flat(len: usize) -> Layout {
    Layout { offset: 0, axes: smallvec::smallvec![(len, 1)] }
}

impl SimdTask for Pass<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Fused { streams, temporaries, .. } = self.fused;
        let tile = TILE_VECTORS * S::f32s::LEN;
        // SAFETY: a pass owns its part's scratch and totals, and there is a cursor for each temporary.
        unsafe {
            for (index, offset) in (streams.len()..).zip(temporaries.clone().step_by(MAX_TILE)) {
                self.own_scratch(0)
                    .cast::<Cursor>()
                    .add(index)
                    .write(Cursor { start: self.own_scratch(offset), mask: 0 });
            }
            for stream in streams {
                if let Kind::Folded(op, period) = stream.kind {
                    self.totals(stream).fill(fold::identity(op));
                    self.buffer(stream.columns, period.map_or(0, |period| period + CHUNK)).fill(fold::identity(op));
                }
            }
        }
        let (mut start, mut chunks) = (self.positions.start, 0);
        while start < self.positions.end {
            let rest = (self.positions.end - start).min(CHUNK);
            let len = if rest < tile { rest } else { rest - rest % tile };
            self.chunk(simd, start, len, len < tile);
            (start, chunks) = (start + len, chunks + 1);
            if chunks % FLUSH_INTERVAL != 0 && start < self.positions.end {
                continue;
            }
            for stream in streams {
                if let Kind::Folded(op, Some(period)) = stream.kind {
                    // SAFETY: as above.
                    let (columns, totals) =
                        unsafe { (self.buffer(stream.columns, period + CHUNK), self.totals(stream)) };
                    // Halving first keeps the number of roundings in the running total small.
                    let mut len = columns.len();
                    while len > period {
                        let (kept, rest) = columns[..len].split_at_mut(len.div_ceil(2 * period) * period);
                        fold::fold(simd, op, rest, &flat(rest.len()), 0, kept);
                        len = kept.len();
                    }
                    fold::fold(simd, op, &columns[..len], &stream.view.layout, 0, totals);
                    columns.fill(fold::identity(op));
                }
            }
        }
    }
}

/// Folds the other parts' results into the first's, in order, once all parts are done.
struct Merge<'a>(Pass<'a>);

impl SimdTask for Merge<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let first = self.0;
        for stream in &first.fused.streams {
            let Kind::Folded(op, _) = stream.kind else { continue };
            for part in 1..first.fused.parts {
                let other = Pass { part, positions: 0..0, ..first };
                // SAFETY: no part is running, and the two results are distinct.
                let (values, totals) = unsafe { (other.totals(stream), first.totals(stream)) };
                fold::fold(simd, op, values, &flat(values.len()), 0, totals);
            }
        }
    }
}
