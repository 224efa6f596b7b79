//! One thread's run of a fused kernel over its positions, with all staging.
#![allow(unsafe_code)]

use std::ops::Range;
use std::slice;

use fearless_simd::prelude::*;
use ringstep_ir::{BinaryOp, Layout};
use ringstep_kernels::SimdTask;

use super::machine::{self, MAX_TILE, TILE_VECTORS};
use super::sparse::Sparse;
use super::stream::{Cycle, Kind, Stream, Walk};
use super::{CHUNK, Cursor, Engine, Fused, fold};
use crate::view::{Bases, Pointer};

/// Chunks after which column totals move to the result, which keeps rounding errors from growing with the length.
const FLUSH_INTERVAL: usize = 64;

impl Stream {
    /// # Safety
    /// The stream's kernel is being run with these bases.
    #[inline(always)]
    pub unsafe fn gather(&self, bases: Bases, start: usize, target: &mut [f32]) {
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

    /// # Safety
    /// As for `gather`, and the caller alone writes these positions.
    #[inline(always)]
    unsafe fn scatter(&self, bases: Bases, start: usize, source: &[f32]) {
        let (target, step) = (self.view.pointer(bases), self.view.layout.inner_stride());
        self.view.layout.runs(
            start..start + source.len(),
            #[inline(always)]
            |run| {
                let values = source[run.done..][..run.len].iter().zip(0..);
                // SAFETY: the layout's addresses are inside the view.
                unsafe {
                    if self.is_bool {
                        values.for_each(|(mask, at)| *target.add(run.address).offset(at) = mask.to_bits() as u8 & 1);
                    } else {
                        values
                            .for_each(|(value, at)| *target.cast::<f32>().add(run.address).offset(at * step) = *value);
                    }
                }
            },
        );
    }
}

/// One part's work on a range of positions. It is only made for a kernel that is being run, and prepared, with
/// these bases and this scratch, and no two exist for the same part or the same position at once.
pub(super) struct Pass<'a> {
    pub fused: &'a Fused,
    pub bases: Bases<'a>,
    pub scratch: Pointer,
    pub part: usize,
    /// Where the product's result starts, as reached through the piece that an epilogue was handed.
    pub product: Option<*mut f32>,
    pub positions: Range<usize>,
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
            if self.part == 0 {
                stream.view.write(self.bases)
            } else {
                self.buffer(stream.private, stream.result_len())
            }
        }
    }

    /// Where a stream that is used in place has a position's element.
    #[inline(always)]
    fn element(&self, stream: &Stream, position: usize) -> *mut f32 {
        let first = match (&stream.kind, self.product) {
            (Kind::Folded { .. }, _) if self.part > 0 => self.own_scratch(stream.private),
            (_, Some(product)) if stream.in_product => product,
            _ => stream.view.pointer(self.bases).cast(),
        };
        first.wrapping_byte_add(stream.address(position) * stream.element_size())
    }

    fn shared_scratch(&self, offset: usize) -> *mut f32 {
        self.scratch.0.cast::<f32>().wrapping_add(offset)
    }

    fn table(&self, sparse: &Sparse) -> &[u32] {
        // SAFETY: the table was prepared, and no part writes it.
        unsafe { slice::from_raw_parts(self.shared_scratch(sparse.table).cast(), sparse.table_len()) }
    }

    /// How many rows of how many positions the chunk at `start` has.
    #[inline(always)]
    fn extent(&self, start: usize, tile: usize) -> (usize, usize) {
        let Fused { streams, chunk, engine, .. } = self.fused;
        let in_spans = streams.spans.iter().map(|span| span - start % span);
        let (rest, width) = (in_spans.fold((self.positions.end - start).min(*chunk), usize::min), streams.width);
        let column = if start < width { start } else { start % width };
        match engine {
            Engine::Machine(_) if rest >= tile => (1, rest - rest % tile),
            _ if column > 0 || rest <= width => (1, rest.min(width - column)),
            _ => (rest.min(streams.plane - start % streams.plane) / width, width),
        }
    }

    /// Fills a stream's buffer with the cycle of the span that `start` is in.
    #[inline(always)]
    fn lay_out(&self, stream: &Stream, cycle: Cycle, start: usize) {
        let len = cycle.laid_out_len().min(cycle.period + self.positions.len());
        // SAFETY: a pass owns its part's scratch, and its kernel is being run.
        let buffer = unsafe { self.buffer(stream.stage, len) };
        // SAFETY: as above.
        unsafe { stream.gather(self.bases, start - start % cycle.span, &mut buffer[..cycle.period]) };
        let mut filled = cycle.period;
        while filled < len {
            buffer.copy_within(..filled.min(len - filled), filled);
            filled *= 2;
        }
    }

    /// Runs the engine on a chunk, with all staging before and after.
    #[inline(always)]
    fn chunk<S: Simd>(&self, simd: S, start: usize, (rows, width): (usize, usize)) {
        let (Fused { streams, engine, .. }, len) = (self.fused, rows * width);
        let (cursors, is_machine) = (self.own_scratch(0).cast::<Cursor>(), matches!(engine, Engine::Machine(_)));
        let is_partial = is_machine && len < TILE_VECTORS * S::f32s::LEN;
        // SAFETY: a pass owns its part's scratch and its positions of every store. Each cursor gets either such
        // positions, which for the register machine are whole tiles, or a buffer that was reserved for a chunk.
        unsafe {
            for (index, stream) in streams.all.iter().enumerate() {
                if stream.walk == Walk::Still && start > self.positions.start {
                    continue;
                }
                let step = if is_machine { -1 } else { stream.row_step };
                let mut cursor = Cursor { start: self.own_scratch(stream.stage), step };
                match &stream.kind {
                    _ if stream.is_in_place() && !is_partial => cursor.start = self.element(stream, start),
                    Kind::Direct { is_load: true } => {
                        cursor.start.copy_from_nonoverlapping(self.element(stream, start), len)
                    }
                    Kind::Gathered => stream.gather(self.bases, start, self.buffer(stream.stage, len)),
                    Kind::Repeating(1) => cursor = Cursor { start: self.shared_scratch(stream.stage), step: 0 },
                    Kind::Repeating(period) => cursor.start = self.shared_scratch(stream.stage + start % period),
                    &Kind::Cycling(cycle) => {
                        if start == self.positions.start || start.is_multiple_of(cycle.span) {
                            self.lay_out(stream, cycle, start);
                        }
                        cursor.start = self.own_scratch(stream.stage + start % cycle.period)
                    }
                    Kind::Sparse(sparse) => sparse.add(
                        self.table(sparse),
                        stream.view.read(self.bases),
                        start,
                        self.buffer(stream.stage, len),
                    ),
                    Kind::Folded { cycle: Some(cycle), is_staged: false, .. } => {
                        cursor.start = self.own_scratch(stream.columns + start % cycle.period)
                    }
                    Kind::Direct { .. } | Kind::Scattered | Kind::Folded { .. } => {}
                }
                cursors.add(index).write(cursor);
            }
            match engine {
                Engine::Machine(compiled) => machine::run(simd, &compiled.program, cursors, len),
                #[cfg(target_arch = "x86_64")]
                Engine::Native(function) => function.run(cursors, rows, width, self.own_scratch(self.fused.frame)),
            }
            for stream in &streams.all {
                match &stream.kind {
                    Kind::Direct { is_load: false } if is_partial => {
                        self.element(stream, start).copy_from_nonoverlapping(self.own_scratch(stream.stage), len)
                    }
                    Kind::Scattered => stream.scatter(self.bases, start, self.buffer(stream.stage, len)),
                    Kind::Sparse(sparse) => sparse.clear(self.table(sparse), start, self.buffer(stream.stage, len)),
                    &Kind::Folded { op, cycle, is_staged: true } => {
                        let (layout, start, totals) = match cycle {
                            Some(cycle) => {
                                let len = cycle.laid_out_len();
                                (&flat(len), start % cycle.period, self.buffer(stream.columns, len))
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

    /// Moves a reduction's column totals to its result. They are those of the span that `position` is in.
    #[inline(always)]
    fn flush<S: Simd>(&self, simd: S, stream: &Stream, op: BinaryOp, cycle: Cycle, position: usize) {
        let Cycle { period, span } = cycle;
        // SAFETY: a pass owns its part's scratch and totals.
        let (columns, totals) = unsafe { (self.buffer(stream.columns, cycle.laid_out_len()), self.totals(stream)) };
        // Halving first keeps the number of roundings in the running total small.
        let mut len = columns.len();
        while len > period {
            let (kept, rest) = columns[..len].split_at_mut(len.div_ceil(2 * period) * period);
            fold::fold(simd, op, rest, &flat(rest.len()), 0, kept);
            len = kept.len();
        }
        fold::fold(simd, op, &columns[..len], &stream.view.layout, position - position % span, totals);
        columns.fill(fold::identity(op));
    }
}

fn flat(len: usize) -> Layout {
    Layout { offset: 0, axes: smallvec::smallvec![(len, 1)] }
}

impl SimdTask for Pass<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Fused { streams, engine, frame, count, .. } = self.fused;
        // SAFETY: a pass owns its part's scratch and totals, and there is a cursor for each temporary.
        unsafe {
            for temporary in 0..engine.needs()[0] {
                let cursor = Cursor { start: self.own_scratch(frame + temporary * MAX_TILE), step: 0 };
                self.own_scratch(0).cast::<Cursor>().add(streams.all.len() + temporary).write(cursor);
            }
            for stream in &streams.all {
                match stream.kind {
                    Kind::Folded { op, cycle, .. } => {
                        self.totals(stream).fill(fold::identity(op));
                        self.buffer(stream.columns, cycle.map_or(0, Cycle::laid_out_len)).fill(fold::identity(op));
                    }
                    Kind::Sparse(_) => self.buffer(stream.stage, CHUNK.min(*count)).fill(0.0),
                    _ => {}
                }
            }
        }
        let (mut start, mut chunks) = (self.positions.start, 0);
        while start < self.positions.end {
            let (rows, width) = self.extent(start, TILE_VECTORS * S::f32s::LEN);
            self.chunk(simd, start, (rows, width));
            (start, chunks) = (start + rows * width, chunks + 1);
            let is_due = chunks % FLUSH_INTERVAL == 0 || start == self.positions.end;
            if !is_due && !streams.spans.iter().any(|&span| start.is_multiple_of(span)) {
                continue;
            }
            for stream in &streams.all {
                if let Kind::Folded { op, cycle: Some(cycle), .. } = stream.kind {
                    self.flush(simd, stream, op, cycle, start - 1);
                }
            }
        }
    }
}

/// Folds the other parts' results into the first's, in order, once all parts are done.
pub(super) struct Merge<'a>(pub Pass<'a>);

impl SimdTask for Merge<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let first = self.0;
        for stream in &first.fused.streams.all {
            let Kind::Folded { op, .. } = stream.kind else { continue };
            for part in 1..first.fused.parts {
                let other = Pass { part, positions: 0..0, ..first };
                // SAFETY: no part is running, and the two results are distinct.
                let (values, totals) = unsafe { (other.totals(stream), first.totals(stream)) };
                fold::fold(simd, op, values, &flat(values.len()), 0, totals);
            }
        }
    }
}
