//! The forward pass with a filter that is kept packed.
//!
//! Nothing is saved by using a panel for long, so a block of pixels stays in L2 while the filter streams by, and the
//! output is finished block by block. Each few panels are fetched during the work on those before them.
#![allow(unsafe_code)]

use std::ops::Range;

use super::choose_grid;
use super::direct::merge_runs;
use crate::plan::{Call, Part, Plan, Schedule};
use crate::product::{Factors, Left, Product, Right, Rows, Skipping, Tile};
use crate::split::{LARGE_WEIGHTS, chunks, even_size, share, useful_threads, whole_lines};
use crate::stencil::{Geometry, Pixels, Stencil, Target};
use crate::{ConvSpec, Isa, Packing};

/// Floats of source and target in a block, unless that would be fewer pixels than repay streaming the filter.
const BLOCK_FLOATS: usize = 24 << 10;
const MIN_BLOCK_PIXELS: usize = 120;
/// Floats of the filter that are used together, while as many are fetched. A filter of twice as many stays in L2.
const STREAMED_FLOATS: usize = 16 << 10;
/// Pixels whose work hides the time that a filter takes to arrive from memory.
const FEWEST_PIXELS: usize = 24;

#[derive(Debug)]
pub struct Streamed {
    isa: Isa,
    tile: Tile,
    packing: Packing,
    stencil: Stencil,
    /// The runs of the contraction and their length, if zeros are looked for.
    skippable: Option<(Vec<usize>, usize)>,
    /// The contraction in pieces of the same form.
    pieces: Vec<(Vec<usize>, usize)>,
    /// Panels that are used together.
    block_panels: usize,
    /// Parts along the blocks and the panels.
    grid: [usize; 2],
}

/// Some pixels of a part, which alone writes its panels of them.
struct Job<'a> {
    call: &'a Call,
    scratch: *mut f32,
    source: *const f32,
    pixels: Pixels<'a>,
}

impl Streamed {
    pub fn new(spec: &ConvSpec, isa: Isa, threads: usize) -> Streamed {
        let (mut geometry, [depth, columns]) = (spec.geometry(), spec.channels());
        let (pixels, rows) = (geometry.len(Target::Output, 1), geometry.taps() * depth);
        if spec.as_matmul().is_some() {
            geometry = Geometry { batch: 1, input: [1, 1, pixels], output: [1, 1, pixels], ..geometry };
        }
        let tile = Tile::choose(isa, pixels, columns);
        let packing = Packing { strides: [columns, 1], rows, columns, width: tile.columns, is_transformed: false };
        let threads = useful_threads(spec.work(isa), threads);
        let splits_pixels = packing.floats() < LARGE_WEIGHTS && pixels >= FEWEST_PIXELS * threads;
        // A pixel costs a part as much to fetch as to multiply with a few panels, and the other way round.
        let mut grid =
            if splits_pixels { [threads, 1] } else { choose_grid(pixels, packing.panels(), [4.0; 2], threads) };
        let block_pixels = (BLOCK_FLOATS / (depth + columns)).max(MIN_BLOCK_PIXELS);
        let stencil = Stencil::new(&geometry, Target::Output, spec.channels(), block_pixels, grid[0]);
        grid[0] = grid[0].min(stencil.blocks());
        let panels = packing.panels().div_ceil(grid[1]);
        let fits = panels * packing.panel_len() <= 2 * STREAMED_FLOATS;
        let block_panels = if fits { panels } else { even_size(panels, STREAMED_FLOATS / packing.panel_len()) };
        let (runs, run_len) = merge_runs(&stencil.phases[0], depth);
        let most = STREAMED_FLOATS / tile.columns;
        let pieces = if run_len <= most {
            runs.chunks(even_size(runs.len(), most / run_len)).map(|runs| (runs.to_vec(), run_len)).collect()
        } else {
            let cut = |&run: &usize| chunks(run..run + run_len, even_size(run_len, most));
            runs.iter().flat_map(cut).map(|piece| (vec![piece.start], piece.len())).collect()
        };
        let sizes = [pixels / grid[0], panels * tile.columns, run_len];
        let skippable = Skipping::suits(isa, tile, sizes, true).then_some((runs, run_len));
        Streamed { isa, tile, packing, stencil, skippable, pieces, block_panels, grid }
    }

    fn packed_len(&self) -> usize {
        whole_lines(self.block_panels * self.packing.panel_len()).max(Skipping::SCRATCH)
    }

    /// Computes the first of some panels if the pixels are largely zeros, and returns the panels that are left.
    unsafe fn skip_zeros(&self, job: &Job, panels: Range<usize>) -> Range<usize> {
        let (&Streamed { isa, tile, packing, .. }, Job { call, pixels, .. }) = (self, job);
        let Some(&(ref runs, run_len)) = self.skippable.as_ref() else { return panels };
        let columns = packing.columns_of(&panels);
        let strided = Factors::Strided(call.operands[1].wrapping_add(columns.start), packing.strides);
        let tail = call.tail.map(|tail| tail.starting_at(columns.start));
        let skipping = Skipping {
            isa,
            tile,
            rows: pixels.sources.len(),
            columns: columns.len(),
            left: Left { data: job.source, rows: Rows::Listed(pixels.sources), runs, run_len, step: 1 },
            right: call.packed.map_or(strided, |copy| Factors::Packed(packing.right(copy, 0, panels.start))),
            out: call.output.wrapping_add(columns.start),
            out_rows: Rows::Listed(pixels.targets),
            tail: tail.as_ref(),
        };
        // SAFETY: the caller's promise.
        let columns = unsafe { skipping.worthwhile_columns() };
        if columns > 0 {
            // SAFETY: as above; a stencil hands out fewer pixels at once than a product may have rows.
            unsafe { Skipping { columns, ..skipping }.run(job.scratch) };
        }
        panels.start + columns.div_ceil(tile.columns)..panels.end
    }

    /// Computes the panels `own`, a few at a time.
    unsafe fn stream(&self, &Job { call, scratch, source: data, ref pixels }: &Job, own: Range<usize>) {
        let Streamed { isa, tile, packing, ref pieces, block_panels, .. } = *self;
        for panels in chunks(own.clone(), block_panels) {
            let (whole, columns) = (packing.right(scratch, 0, 0), packing.columns_of(&panels));
            let whole = call.packed.map_or(whole, |copy| packing.right(copy, 0, panels.start));
            if call.packed.is_none() {
                // SAFETY: the scratch holds `block_panels` panels.
                unsafe { packing.pack(isa, call.operands[1], panels.clone(), scratch) };
            }
            let (tail, mut row) = (call.tail.map(|tail| tail.starting_at(columns.start)), 0);
            for &(ref runs, run_len) in pieces {
                let rows = row..row + runs.len() * run_len;
                let mut right = Right { data: whole.data.wrapping_add(row * whole.step), ..whole };
                if call.packed.is_some() && panels != own {
                    // What follows in the copy, and at its end the start, for the next pixels.
                    let (row, panel) = if rows.end < packing.rows { (rows.end, panels.start) } else { (0, panels.end) };
                    let place = |row, panel| (panel * whole.panel + row * whole.step) as isize;
                    right.next =
                        place(row, if panel < own.end { panel } else { own.start }) - place(rows.start, panels.start);
                }
                let product = Product {
                    tile,
                    rows: pixels.sources.len(),
                    columns: columns.len(),
                    left: Left { data, rows: Rows::Listed(pixels.sources), runs, run_len, step: 1 },
                    right,
                    out: call.output.wrapping_add(columns.start),
                    out_rows: Rows::Listed(pixels.targets),
                    accumulate: rows.start > 0,
                    tail: tail.as_ref().filter(|_| rows.end == packing.rows),
                };
                // SAFETY: the caller's promise.
                unsafe { isa.execute(&product) };
                row = rows.end;
            }
        }
    }
}

impl Plan for Streamed {
    fn schedule(&self) -> Schedule {
        let part_scratch = self.packed_len() + self.stencil.staged_len();
        Schedule { parts: self.grid[0] * self.grid[1], part_scratch, terms: 1, finishes_late: false }
    }

    fn packing(&self) -> Option<Packing> {
        Some(self.packing)
    }

    fn tail_width(&self) -> Option<usize> {
        Some(self.packing.columns)
    }

    unsafe fn run_part(&self, call: &Call, part: &mut Part) {
        let (&Streamed { packing, ref stencil, grid, .. }, scratch) = (self, part.scratch);
        let own = share(packing.panels(), grid[1], part.index % grid[1]);
        for block in share(stencil.blocks(), grid[0], part.index / grid[1]).map(|block| stencil.block(block)) {
            // SAFETY: the staging buffer follows the panels in this part's scratch.
            let source = unsafe { stencil.source(&block, call.operands[0], scratch.add(self.packed_len()), 0.0) };
            stencil.for_pixels(&block, &stencil.phases[0], &mut |pixels| {
                let job = Job { call, scratch, source, pixels };
                // SAFETY: these channels of these pixels belong to this part.
                unsafe { self.stream(&job, self.skip_zeros(&job, own.clone())) };
            });
            // SAFETY: they are finished.
            unsafe { part.finisher.add_rectangle(block.pixels, packing.columns_of(&own), packing.columns) };
        }
    }
}
