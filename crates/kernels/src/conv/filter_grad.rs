//! The filter's gradient as a product that contracts over pixels: its rows are the pairs of a tap and an input channel.
#![allow(unsafe_code)]

use super::{choose_grid, group_columns};
use crate::pack::Pack;
use crate::plan::{Call, Part, Plan, Schedule};
use crate::product::{Left, Product, Right, Rows, Tile};
use crate::split::{L2_FLOATS, chunks, even_size, share, useful_threads, whole_lines};
use crate::stencil::{Stencil, Target};
use crate::{ConvSpec, Isa};

/// Pixels contracted at once: a tile touches a cache line of the input for each, and those should stay in L1.
const BLOCK_PIXELS: usize = 256;

#[derive(Debug)]
pub struct FilterGrad {
    spec: ConvSpec,
    isa: Isa,
    tile: Tile,
    stencil: Stencil,
    /// The source offset of each row of the filter, and of each line of a block.
    rows: Vec<usize>,
    lines: Vec<usize>,
    /// Panels of the output's gradient in all, and used at once.
    panels: usize,
    block_panels: usize,
    packs: bool,
    /// Parts along the blocks, each of which sums a term of its own, and along the panels.
    grid: [usize; 2],
}

impl FilterGrad {
    pub fn new(spec: &ConvSpec, isa: Isa, threads: usize) -> FilterGrad {
        let [depth, width] = spec.channels().map(|channels| channels / spec.groups);
        let stencil = Stencil::new(&spec.geometry(), Target::Output, spec.channels(), BLOCK_PIXELS, 1);
        let rows: Vec<_> = stencil.phases[0].offsets.iter().flat_map(|&tap| tap..tap + depth).collect();
        let tile = Tile::choose(isa, rows.len(), width);
        let panels = spec.groups * width.div_ceil(tile.columns);
        // Adding up one more term of a panel costs as much as contracting some 32 pixels.
        let overheads = [0.5, 32.0 / stencil.block_pixels() as f64];
        let grid = choose_grid(stencil.blocks(), panels, overheads, useful_threads(spec.work(isa), threads));
        let block_panels = even_size(panels.div_ceil(grid[1]), L2_FLOATS / 2 / (stencil.block_pixels() * tile.columns));
        let packs = width % isa.lanes() != 0 || (spec.out_channels > 4 * tile.columns && rows.len() > 2 * tile.rows);
        FilterGrad {
            spec: *spec,
            isa,
            tile,
            lines: stencil.line_offsets(),
            stencil,
            rows,
            panels,
            block_panels,
            packs,
            grid,
        }
    }

    fn packed_len(&self) -> usize {
        if self.packs { whole_lines(self.block_panels * self.stencil.block_pixels() * self.tile.columns) } else { 0 }
    }
}

impl Plan for FilterGrad {
    fn schedule(&self) -> Schedule {
        Schedule {
            parts: self.grid[0] * self.grid[1],
            part_scratch: self.packed_len() + self.stencil.staged_len(),
            terms: self.grid[0],
            finishes_late: true,
        }
    }

    unsafe fn run_part(&self, call: &Call, part: &mut Part) {
        let FilterGrad { isa, tile, ref stencil, grid, spec: ConvSpec { out_channels, groups, .. }, .. } = *self;
        let [depth, width] = self.spec.channels().map(|channels| channels / groups);
        let packed = part.scratch;
        let out = call.term(part.index / grid[1]);
        for (count, block) in share(stencil.blocks(), grid[0], part.index / grid[1]).enumerate() {
            let block = stencil.block(block);
            // SAFETY: the staging buffer follows the packed panels in this part's scratch.
            let source = unsafe { stencil.source(&block, call.operands[0], packed.add(self.packed_len()), 0.0) };
            let (pixels, run_len) = (block.pixels.len(), block.width());
            let panel_blocks = chunks(share(self.panels, grid[1], part.index % grid[1]), self.block_panels);
            for (group, _, columns) in panel_blocks.flat_map(|panels| group_columns(panels, width, tile.columns)) {
                let (column, columns) = (group * width + columns.start, columns.len());
                let from = call.operands[1].wrapping_add(block.pixels.start * out_channels + column);
                let mut right = Right::matrix(from, out_channels, tile);
                if self.packs {
                    right = Right::packed(packed, pixels, tile);
                    let (strides, width, panel) = ([out_channels, 1], tile.columns, right.panel);
                    // SAFETY: the scratch was sized for the largest block.
                    unsafe { Pack { from, strides, rows: pixels, columns, to: packed, width, panel }.run_on(isa) };
                }
                let (data, runs) = (source.wrapping_add(group * depth), &self.lines[..pixels / run_len]);
                let product = Product {
                    tile,
                    rows: self.rows.len(),
                    columns,
                    left: Left { data, rows: Rows::Listed(&self.rows), runs, run_len, step: stencil.pixel_step() },
                    right,
                    out: out.wrapping_add(column),
                    out_rows: Rows::Strided(out_channels),
                    accumulate: count > 0,
                    tail: None,
                };
                // SAFETY: these columns of this term belong to this part.
                unsafe { isa.execute(&product) };
            }
        }
    }
}
