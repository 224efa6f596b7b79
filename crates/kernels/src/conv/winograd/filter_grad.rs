//! The filter's gradient: at each point, a product that contracts over all tiles.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::Layout;
use super::tiles::{Convert, Image, POINTS, Planes, Spread};
use super::transform::{FilterAdjoint, Input, OutputAdjoint};
use crate::conv::choose_grid;
use crate::plan::{Call, Carver, Part, Plan, Schedule};
use crate::product::{Left, Product, Right, Rows, Tile};
use crate::split::{aligned_share, chunks, even_size, share, useful_threads};

/// A chunk is the depth of each product, and at less, loading and storing the sums shows.
const MAX_CHUNK: usize = 96;

#[derive(Debug)]
pub struct FilterGrad {
    layout: Layout,
    tile: Tile,
    /// Tiles in a chunk.
    chunk: usize,
    /// Parts along the tiles, each of which sums a term of its own, and along the output's channels.
    grid: [usize; 2],
}

/// A part's scratch.
struct Buffers {
    sums: Planes,
    input: Planes,
    gradient: Planes,
    zeros: *mut f32,
}

impl FilterGrad {
    pub(super) fn new(layout: Layout, threads: usize) -> FilterGrad {
        let [depth, width] = layout.spec.channels();
        let tile = Tile::choose(layout.isa, depth, width);
        let threads = useful_threads(layout.work(), threads);
        let grid = choose_grid(layout.tiles(), width.div_ceil(tile.columns), layout.overheads(tile), threads);
        let chunk = even_size(layout.tiles().div_ceil(grid[0]), MAX_CHUNK);
        FilterGrad { layout, tile, chunk, grid }
    }

    fn buffers(&self, scratch: &mut Carver) -> Buffers {
        let (layout, [depth, width]) = (&self.layout, self.layout.spec.channels());
        let columns = width.div_ceil(self.tile.columns).div_ceil(self.grid[1]) * self.tile.columns;
        Buffers {
            sums: Planes::carve(scratch, POINTS, depth, columns),
            input: Planes::carve(scratch, POINTS, self.chunk, layout.pitch(depth)),
            gradient: Planes::carve(scratch, POINTS, self.chunk, layout.pitch(columns)),
            zeros: scratch.take(depth.max(columns)),
        }
    }

    unsafe fn multiply(&self, tiles: &Range<usize>, columns: usize, accumulate: bool, buffers: &Buffers) {
        let Buffers { sums, input, gradient, .. } = buffers;
        for point in 0..POINTS {
            let product = Product {
                tile: self.tile,
                rows: self.layout.source.channels,
                columns: columns.next_multiple_of(self.layout.isa.lanes()),
                left: Left::matrix(input.plane(point), Rows::Strided(1), tiles.len(), input.pitch),
                right: Right::matrix(gradient.plane(point), gradient.pitch, self.tile),
                out: sums.plane(point),
                out_rows: Rows::Strided(sums.pitch),
                accumulate,
                tail: None,
            };
            // SAFETY: the planes hold a chunk.
            unsafe { self.layout.isa.execute(&product) };
        }
    }
}

impl Plan for FilterGrad {
    fn schedule(&self) -> Schedule {
        Schedule {
            parts: self.grid[0] * self.grid[1],
            part_scratch: Carver::measure(|scratch| self.buffers(scratch)),
            terms: self.grid[0],
            finishes_late: true,
        }
    }

    unsafe fn run_part(&self, call: &Call, part: &mut Part) {
        let FilterGrad { layout: Layout { ref source, ref target, isa, .. }, grid, .. } = *self;
        let buffers = self.buffers(&mut Carver::new(part.scratch));
        let columns = aligned_share(target.channels, self.tile.columns, grid[1], part.index % grid[1]);
        let (data, outside) = ([call.operands[0], call.operands[1].wrapping_add(columns.start)], buffers.zeros);
        let input = Image { tiling: source, data: data[0].cast_mut(), channels: source.channels, outside };
        let gradient = Image { tiling: target, data: data[1].cast_mut(), channels: columns.len(), outside };
        let [input_isa, gradient_isa] = [input, gradient].map(|image| isa.fitting(image.channels));
        let term = call.term(part.index / grid[1]).wrapping_add(columns.start);
        let taps = Planes { data: term, pitch: target.channels, stride: source.channels * target.channels };
        // SAFETY: these columns of this term belong to this part, as do the buffers. The images are only read.
        unsafe {
            outside.write_bytes(0, input.channels.max(gradient.channels));
            for (count, tiles) in
                chunks(share(self.layout.tiles(), grid[0], part.index / grid[1]), self.chunk).enumerate()
            {
                input_isa.execute(&Spread::<Input>::new(input, &tiles, buffers.input));
                gradient_isa.execute(&Spread::<OutputAdjoint>::new(gradient, &tiles, buffers.gradient));
                self.multiply(&tiles, columns.len(), count > 0, &buffers);
            }
            for row in 0..source.channels {
                let [from, to] = [buffers.sums, taps].map(|planes| planes.shifted(row * planes.pitch));
                gradient_isa.execute(&Convert::<FilterAdjoint> {
                    from,
                    to,
                    len: columns.len(),
                    transform: PhantomData,
                });
            }
        }
    }
}
