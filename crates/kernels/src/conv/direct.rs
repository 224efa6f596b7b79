//! The forward pass and the input's gradient as products of pixels with a packed filter.
#![allow(unsafe_code)]

use std::ops::Range;

use super::{choose_grid, group_columns};
use crate::pack::Pack;
use crate::plan::{Call, Part, Plan, Schedule};
use crate::product::{Left, Product, Right, Rows, Tile};
use crate::split::{L2_FLOATS, chunks, even_size, share, useful_threads, whole_lines};
use crate::stencil::{Phase, Stencil};
use crate::{ConvSpec, Isa};

/// Floats of source and target in a block, which share L2 with the packed filter.
const BLOCK_FLOATS: usize = 24 << 10;
/// Fewer pixels leave too many tiles short.
const MIN_BLOCK_PIXELS: usize = 96;

#[derive(Debug)]
pub struct Direct {
    spec: ConvSpec,
    isa: Isa,
    tile: Tile,
    stencil: Stencil,
    /// For each phase, its runs and their length.
    runs: Vec<(Vec<usize>, usize)>,
    /// Channels of one group in the source and the target.
    depth: usize,
    width: usize,
    /// Panels of the filter in all, and packed at once.
    panels: usize,
    block_panels: usize,
    /// Parts along the blocks and the panels.
    grid: [usize; 2],
}

impl Direct {
    pub fn new(spec: &ConvSpec, isa: Isa, threads: usize) -> Direct {
        let (geometry, channels) = (spec.geometry(), spec.channels());
        let [depth, width] = channels.map(|channels| channels / spec.groups);
        let pixels = geometry.len(spec.target(), 1);
        let threads = useful_threads(spec.work(isa), threads);
        let block_pixels = (BLOCK_FLOATS / (channels[0] + channels[1])).max(MIN_BLOCK_PIXELS);
        let pixel_threads = threads.min(pixels.div_ceil(MIN_BLOCK_PIXELS));
        let stencil = Stencil::new(&geometry, spec.target(), channels, block_pixels, pixel_threads);
        let steps = geometry.taps() * depth / stencil.phases.len();
        let (isa, tile) = match isa.fitting(depth) {
            // Dot products leave no lane idle, but each costs some 16 more operations for its horizontal sum.
            narrow if width * (5 * steps / 4 / narrow.lanes() + 16) < steps && width < isa.lanes() => {
                (narrow, Tile::DOTS)
            }
            _ => (isa, Tile::choose(isa, pixels, width)),
        };
        let panels = spec.groups * width.div_ceil(tile.columns);
        // Packing a panel costs as much as multiplying it with some 12 pixels.
        let grid = choose_grid(stencil.blocks(), panels, [0.25, 12.0 / stencil.block_pixels() as f64], threads);
        let block_panels = even_size(panels.div_ceil(grid[1]), L2_FLOATS / (geometry.taps() * depth * tile.columns));
        let runs = stencil.phases.iter().map(|phase| merge_runs(phase, depth)).collect();
        Direct { spec: *spec, isa, tile, stencil, runs, depth, width, panels, block_panels, grid }
    }

    /// Rows of a packed panel: the taps of each phase in turn.
    fn panel_rows(&self) -> usize {
        self.spec.geometry().taps() * self.depth
    }

    fn packed_len(&self) -> usize {
        whole_lines(self.block_panels * self.panel_rows() * self.tile.columns)
    }

    unsafe fn pack_filter(&self, filter: *const f32, panels: Range<usize>, packed: *mut f32) {
        let (spec, width) = (&self.spec, self.tile.columns);
        let (strides, panel) = (spec.filter_strides(), self.panel_rows() * width);
        let tap_len = spec.in_channels / spec.groups * spec.out_channels;
        for (group, first_panel, columns) in group_columns(panels, self.width, width) {
            let start = group * spec.out_channels / spec.groups + columns.start * strides[1];
            for (index, tap) in self.stencil.phases.iter().flat_map(|phase| &phase.taps).enumerate() {
                // SAFETY: one tap of one group, and its rows in the packed panels.
                unsafe {
                    let (from, to) = (
                        filter.add(tap * tap_len + start),
                        packed.add(first_panel * panel + index * self.depth * width),
                    );
                    Pack { from, strides, rows: self.depth, columns: columns.len(), to, width, panel }.run_on(self.isa);
                }
            }
        }
    }
}

impl Plan for Direct {
    fn schedule(&self) -> Schedule {
        // With several blocks of panels, a pixel's channels are computed at different times.
        Schedule {
            parts: self.grid[0] * self.grid[1],
            part_scratch: self.packed_len() + self.stencil.staged_len(),
            terms: 1,
            finishes_late: self.block_panels < self.panels,
        }
    }

    fn tail_width(&self) -> Option<usize> {
        (self.tile.columns != Tile::DOTS.columns).then_some(self.width * self.spec.groups)
    }

    unsafe fn run_part(&self, call: &Call, part: &mut Part) {
        let Direct { isa, tile, ref stencil, depth, width, grid, .. } = *self;
        let packed = part.scratch;
        let filter = Right::packed(packed, self.panel_rows(), tile);

        let channels = width * self.spec.groups;
        for panels in chunks(share(self.panels, grid[1], part.index % grid[1]), self.block_panels) {
            // SAFETY: this part's scratch holds `block_panels` panels.
            unsafe { self.pack_filter(call.operands[1], panels.clone(), packed) };
            for block in share(stencil.blocks(), grid[0], part.index / grid[1]).map(|block| stencil.block(block)) {
                // SAFETY: the staging buffer follows them.
                let source = unsafe { stencil.source(&block, call.operands[0], packed.add(self.packed_len()), 0.0) };
                let mut phase_filter = filter.data;
                for (phase, (runs, run_len)) in stencil.phases.iter().zip(&self.runs) {
                    stencil.for_pixels(&block, phase, &mut |pixels| {
                        for (group, first_panel, columns) in group_columns(panels.clone(), width, tile.columns) {
                            let (data, rows) = (source.wrapping_add(group * depth), Rows::Listed(pixels.sources));
                            let tail = call.tail.map(|tail| tail.starting_at(group * width + columns.start));
                            let product = Product {
                                tile,
                                rows: pixels.sources.len(),
                                columns: columns.len(),
                                left: Left { data, rows, runs, run_len: *run_len, step: 1 },
                                right: Right { data: phase_filter.wrapping_add(first_panel * filter.panel), ..filter },
                                out: call.output.wrapping_add(group * width + columns.start),
                                out_rows: Rows::Listed(pixels.targets),
                                accumulate: false,
                                tail: tail.as_ref(),
                            };
                            // SAFETY: these channels of these pixels belong to this part.
                            unsafe { isa.execute(&product) };
                        }
                    });
                    phase_filter = phase_filter.wrapping_add(phase.taps.len() * depth * filter.step);
                }
                // SAFETY: the block is whole, or else the finisher does nothing.
                unsafe { part.finisher.add(block.pixels.start * channels..block.pixels.end * channels) };
            }
        }
    }
}

/// Joins taps that lie side by side into runs of one length.
pub fn merge_runs(phase: &Phase, depth: usize) -> (Vec<usize>, usize) {
    let adjacent = |taps: &[usize]| taps.windows(2).all(|pair| pair[1] == pair[0] + depth);
    let offsets = &phase.offsets;
    let first_run = offsets.windows(2).take_while(|pair| adjacent(pair)).count() + 1;
    let is_regular = offsets.chunks(first_run).all(|run| run.len() == first_run && adjacent(run));
    let taps = if is_regular { first_run } else { 1 };
    (offsets.iter().copied().step_by(taps).collect(), taps * depth)
}
