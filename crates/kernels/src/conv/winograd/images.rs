//! The passes that compute images: the forward pass, and the input's gradient.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::Layout;
use super::tiles::{Collect, Convert, Image, KeepBlank, POINTS, Planes, Spread};
use super::transform::{Filter, Input, InputAdjoint, Output, OutputAdjoint, SIDE};
use crate::ConvPass;
use crate::conv::choose_grid;
use crate::pack::Pack;
use crate::plan::{Call, Carver, Part, Plan, Schedule};
use crate::product::{Left, Product, Right, Rows, Tile};
use crate::split::{L2_FLOATS, aligned_share, chunks, even_size, useful_threads};

/// Rows of a panel of the filter that are transformed at once, so that their nine taps stay in L1.
const FILTER_ROWS: usize = 16;
/// Tiles whose planes share L2 with a filter that fits there.
const SMALL_CHUNK: usize = 24;
/// Tiles that repay streaming a larger filter from L3.
const LARGE_CHUNK: usize = 72;

#[derive(Debug)]
pub struct Images {
    layout: Layout,
    tile: Tile,
    /// Tiles in a chunk.
    chunk: usize,
    /// Channels of the target whose filter is transformed at once.
    block_columns: usize,
    /// Rows of tiles that a part takes together: a whole image's when the target's patches overlap.
    band: usize,
    /// Parts along the bands and the target's channels.
    grid: [usize; 2],
}

/// A part's scratch.
struct Buffers {
    filter: Planes,
    source: Planes,
    target: Planes,
    taps: Planes,
    zeros: *mut f32,
    discard: *mut f32,
}

impl Images {
    pub(super) fn new(layout: Layout, threads: usize) -> Images {
        let ([depth, width], [rows, columns]) = (layout.spec.channels(), layout.source.tiles);
        let tile = Tile::choose(layout.isa, layout.tiles(), width);
        let band = if layout.spec.pass == ConvPass::Forward { 1 } else { rows };
        let (bands, panels) = (layout.images * rows / band, width.div_ceil(tile.columns));
        let [per_tile, per_panel] = layout.overheads(tile);
        let overheads = [per_tile, per_panel / (band * columns) as f64];
        let grid = choose_grid(bands, panels, overheads, useful_threads(layout.work(), threads));

        let (tiles, panels) = (bands.div_ceil(grid[0]) * band * columns, panels.div_ceil(grid[1]));
        let chunk = if layout.filter_fits() { SMALL_CHUNK } else { LARGE_CHUNK }.min(tiles);
        // With one chunk, each part of the filter is used once, and need not be kept.
        let block_panels =
            if chunk == tiles { even_size(panels, L2_FLOATS / (POINTS * depth * tile.columns)) } else { panels };
        Images { layout, tile, chunk, block_columns: block_panels * tile.columns, band, grid }
    }

    fn buffers(&self, scratch: &mut Carver) -> Buffers {
        let (layout, [depth, width]) = (&self.layout, self.layout.spec.channels());
        Buffers {
            filter: Planes::carve(scratch, POINTS, depth, self.block_columns),
            source: Planes::carve(scratch, POINTS, self.chunk, layout.pitch(depth)),
            target: Planes::carve(scratch, POINTS, self.chunk, layout.pitch(self.block_columns)),
            taps: Planes::carve(scratch, 9, FILTER_ROWS, self.tile.columns),
            zeros: scratch.take(depth),
            discard: scratch.take(width),
        }
    }

    /// Fills each plane of the filter with packed panels for `columns`.
    unsafe fn transform_filter(&self, filter: *const f32, columns: Range<usize>, buffers: &Buffers) {
        let Layout { spec, isa, .. } = self.layout;
        let (strides, depth, width) = (spec.filter_strides(), spec.channels()[0], self.tile.columns);
        for rows in chunks(0..depth, FILTER_ROWS) {
            for (panel, columns) in chunks(columns.clone(), width).enumerate() {
                // SAFETY: a piece of each tap, and its place in the planes.
                unsafe {
                    let first = filter.add(rows.start * strides[0] + columns.start * strides[1]);
                    for tap in 0..9 {
                        let (from, to) =
                            (first.add(tap * spec.in_channels * spec.out_channels), buffers.taps.plane(tap));
                        Pack { from, strides, rows: rows.len(), columns: columns.len(), to, width, panel: 0 }
                            .run_on(isa);
                    }
                    let to = buffers.filter.shifted((panel * depth + rows.start) * width);
                    isa.execute(&Convert::<Filter> {
                        from: buffers.taps,
                        to,
                        len: rows.len() * width,
                        transform: PhantomData,
                    });
                }
            }
        }
    }

    unsafe fn multiply(&self, tiles: usize, columns: usize, Buffers { filter, source, target, .. }: &Buffers) {
        let (tile, depth) = (self.tile, self.layout.source.channels);
        for point in 0..POINTS {
            let product = Product {
                tile,
                rows: tiles,
                columns,
                left: Left::matrix(source.plane(point), Rows::Strided(source.pitch), depth, 1),
                right: Right::packed(filter.plane(point), depth, tile),
                out: target.plane(point),
                out_rows: Rows::Strided(target.pitch),
                accumulate: false,
                tail: None,
            };
            // SAFETY: the planes hold a chunk.
            unsafe { self.layout.isa.execute(&product) };
        }
    }
}

impl Plan for Images {
    fn schedule(&self) -> Schedule {
        Schedule {
            parts: self.grid[0] * self.grid[1],
            part_scratch: Carver::measure(|scratch| self.buffers(scratch)),
            terms: 1,
            finishes_late: self.block_columns < self.layout.target.channels,
        }
    }

    unsafe fn run_part(&self, call: &Call, part: &mut Part) {
        let Images { layout: Layout { source: ref from, target: ref to, narrow_isa, images, .. }, grid, band, .. } =
            *self;
        let buffers = self.buffers(&mut Carver::new(part.scratch));
        let source =
            Image { tiling: from, data: call.operands[0].cast_mut(), channels: from.channels, outside: buffers.zeros };
        let is_forward = self.layout.spec.pass == ConvPass::Forward;
        let (rows, row_tiles) = (aligned_share(images * to.tiles[0], band, grid[0], part.index / grid[1]), to.tiles[1]);
        let all_tiles = rows.start * row_tiles..rows.end * row_tiles;
        let all_columns = aligned_share(to.channels, self.tile.columns, grid[1], part.index % grid[1]);
        // SAFETY: these channels of these rows belong to this part, as do the buffers. The source is only read.
        unsafe {
            buffers.zeros.write_bytes(0, from.channels);
            for (block, columns) in chunks(all_columns, self.block_columns).enumerate() {
                self.transform_filter(call.operands[1], columns.clone(), &buffers);
                let target = Image {
                    tiling: to,
                    data: call.output.add(columns.start),
                    channels: columns.len(),
                    outside: buffers.discard,
                };
                let mut cleared = to.pixel(rows.start, 0);
                for tiles in chunks(all_tiles.clone(), self.chunk) {
                    // There are several blocks only with one chunk, whose planes are then still there.
                    if block == 0 && is_forward {
                        narrow_isa.execute(&Spread::<Input>::new(source, &tiles, buffers.source));
                    } else if block == 0 {
                        narrow_isa.execute(&Spread::<OutputAdjoint>::new(source, &tiles, buffers.source));
                    }
                    self.multiply(tiles.len(), columns.len().next_multiple_of(self.layout.isa.lanes()), &buffers);
                    let finished = [tiles.start, tiles.end].map(|tile| to.pixel(tile / row_tiles, 0));
                    if is_forward {
                        narrow_isa.execute(&Collect(Spread::<Output>::new(target, &tiles, buffers.target)));
                        narrow_isa.execute(&KeepBlank { input: source, output: target, tiles });
                    } else {
                        let reached = to.pixel((tiles.end - 1) / row_tiles, SIDE).max(finished[1]);
                        target.clear(std::mem::replace(&mut cleared, reached)..reached);
                        narrow_isa.execute(&Collect(Spread::<InputAdjoint>::new(target, &tiles, buffers.target)));
                    }
                    part.finisher.add(finished[0] * to.channels..finished[1] * to.channels);
                }
            }
        }
    }
}
