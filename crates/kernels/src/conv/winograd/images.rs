//! The passes that compute images: the forward pass, and the input's gradient.
#![allow(unsafe_code)]

use super::Layout;
use super::tiles::{Collect, Finish, Image, KeepBlank, POINTS, Planes, Spread};
use super::transform::{Input, InputAdjoint, Output, OutputAdjoint, SIDE};
use crate::conv::choose_grid;
use crate::plan::{Call, Carver, Part, Plan, Schedule};
use crate::product::{Left, Product, Right, Rows, Tile};
use crate::split::{L2_FLOATS, aligned_share, chunks, even_size, useful_threads};
use crate::{ConvPass, Packing};

/// Floats of a kept filter that are used together, while as many are fetched.
const STREAMED_FLOATS: usize = 8 << 10;
/// Tiles whose planes share L2 with a filter that fits there.
const SMALL_CHUNK: usize = 24;
/// Tiles whose planes stay in L2 while a kept filter streams by.
const STREAMED_CHUNK: usize = 18;
/// Tiles that repay streaming a larger filter from L3.
const LARGE_CHUNK: usize = 72;

#[derive(Debug)]
pub struct Images {
    layout: Layout,
    tile: Tile,
    filter: Packing,
    /// Tiles in a chunk.
    chunk: usize,
    /// Channels of the target whose filter is transformed at once.
    block_columns: usize,
    /// The same where the filter is kept.
    kept_columns: usize,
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
        let chunk = if layout.spec.is_streamed() {
            even_size(tiles, STREAMED_CHUNK).next_multiple_of(tile.rows).min(tiles)
        } else {
            chunk
        };
        // With one chunk, each part of the filter is used once, and need not be kept.
        let block_panels =
            if chunk == tiles { even_size(panels, L2_FLOATS / (POINTS * depth * tile.columns)) } else { panels };
        let kept_panels = if layout.spec.is_streamed() { panels } else { block_panels };
        let [block_columns, kept_columns] = [block_panels, kept_panels].map(|panels| panels * tile.columns);
        let strides = layout.spec.filter_strides();
        let filter = Packing { strides, rows: depth, columns: width, width: tile.columns, is_transformed: true };
        Images { layout, tile, filter, chunk, block_columns, kept_columns, band, grid }
    }

    fn buffers(&self, scratch: &mut Carver) -> Buffers {
        let (layout, [depth, width]) = (&self.layout, self.layout.spec.channels());
        Buffers {
            filter: Planes::carve(scratch, POINTS, depth, self.block_columns),
            source: Planes::carve(scratch, POINTS, self.chunk, layout.pitch(depth)),
            target: Planes::carve(scratch, POINTS, self.chunk, layout.pitch(self.kept_columns)),
            taps: self.filter.carve_taps(scratch),
            zeros: scratch.take(depth),
            discard: scratch.take(width),
        }
    }

    unsafe fn multiply(
        &self,
        tiles: usize,
        columns: usize,
        Buffers { filter, source, target, .. }: &Buffers,
        is_kept: bool,
    ) {
        let (tile, depth) = (self.tile, self.layout.source.channels);
        let at_once = if is_kept {
            even_size(columns.div_ceil(tile.columns), STREAMED_FLOATS / self.filter.panel_len()) * tile.columns
        } else {
            columns
        };
        let place = |point: usize, column: usize| (point % POINTS * filter.stride + column * depth) as isize;
        for point in 0..POINTS {
            for some in chunks(0..columns, at_once) {
                let (here, next) = (
                    place(point, some.start),
                    if some.end < columns { place(point, some.end) } else { place(point + 1, 0) },
                );
                let panels = Right::packed(filter.data.wrapping_offset(here), depth, tile);
                let product = Product {
                    tile,
                    rows: tiles,
                    columns: some.len(),
                    left: Left::matrix(source.plane(point), Rows::Strided(source.pitch), depth, 1),
                    right: Right { next: if is_kept { next - here } else { 0 }, ..panels },
                    out: target.plane(point).wrapping_add(some.start),
                    out_rows: Rows::Strided(target.pitch),
                    accumulate: false,
                    tail: None,
                };
                // SAFETY: the planes hold a chunk.
                unsafe { self.layout.isa.execute(&product) };
            }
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

    fn packing(&self) -> Option<Packing> {
        self.layout.spec.is_streamed().then_some(self.filter)
    }

    fn tail_width(&self) -> Option<usize> {
        (self.layout.spec.pass == ConvPass::Forward).then_some(self.layout.target.channels)
    }

    unsafe fn run_part(&self, call: &Call, part: &mut Part) {
        let Images { layout: Layout { source: ref from, target: ref to, isa, images, .. }, grid, band, .. } = *self;
        let mut buffers = self.buffers(&mut Carver::new(part.scratch));
        let source =
            Image { tiling: from, data: call.operands[0].cast_mut(), channels: from.channels, outside: buffers.zeros };
        let is_forward = self.layout.spec.pass == ConvPass::Forward;
        let (rows, row_tiles) = (aligned_share(images * to.tiles[0], band, grid[0], part.index / grid[1]), to.tiles[1]);
        let all_tiles = rows.start * row_tiles..rows.end * row_tiles;
        let all_columns = aligned_share(to.channels, self.tile.columns, grid[1], part.index % grid[1]);
        // SAFETY: these channels of these rows belong to this part, as do the buffers. The source is only read.
        unsafe {
            buffers.zeros.write_bytes(0, from.channels);
            for (block, columns) in
                chunks(all_columns, call.packed.map_or(self.block_columns, |_| self.kept_columns)).enumerate()
            {
                let panels = columns.start / self.tile.columns..columns.end.div_ceil(self.tile.columns);
                if let Some(copy) = call.packed {
                    let data = self.filter.right(copy, 0, panels.start).data.cast_mut();
                    buffers.filter = Planes { data, stride: self.filter.plane_stride(), ..buffers.filter };
                } else {
                    self.filter.transform(isa, call.operands[1], panels, buffers.filter, buffers.taps);
                }
                let tail = call.tail.map(|tail| tail.starting_at(columns.start));
                let target = Image {
                    tiling: to,
                    data: call.output.add(columns.start),
                    channels: columns.len(),
                    outside: buffers.discard,
                };
                let [source_isa, target_isa] = [source, target].map(|image| isa.fitting(image.channels));
                let mut cleared = to.pixel(rows.start, 0);
                for tiles in chunks(all_tiles.clone(), self.chunk) {
                    // There are several blocks only with one chunk, whose planes are then still there.
                    if block == 0 && is_forward {
                        source_isa.execute(&Spread::<Input>::new(source, &tiles, buffers.source));
                    } else if block == 0 {
                        source_isa.execute(&Spread::<OutputAdjoint>::new(source, &tiles, buffers.source));
                    }
                    self.multiply(
                        tiles.len(),
                        columns.len().next_multiple_of(self.layout.isa.lanes()),
                        &buffers,
                        call.packed.is_some(),
                    );
                    let finished = [tiles.start, tiles.end].map(|tile| to.pixel(tile / row_tiles, 0));
                    if is_forward {
                        target_isa.execute(&Collect(Spread::<Output>::new(target, &tiles, buffers.target)));
                        source_isa.execute(&KeepBlank { input: source, output: target, tiles: tiles.clone() });
                        if let Some(tail) = &tail {
                            target_isa.execute(&Finish { tail, image: target, tiles });
                        }
                    } else {
                        let reached = to.pixel((tiles.end - 1) / row_tiles, SIDE).max(finished[1]);
                        target.clear(std::mem::replace(&mut cleared, reached)..reached);
                        target_isa.execute(&Collect(Spread::<InputAdjoint>::new(target, &tiles, buffers.target)));
                    }
                    part.finisher.add(finished[0] * to.channels..finished[1] * to.channels);
                }
            }
        }
    }
}
