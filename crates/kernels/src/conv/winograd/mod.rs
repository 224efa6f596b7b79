//! Winograd's F(4×4, 3×3): a 3×3 convolution of stride 1 with a quarter of the multiplications.
//!
//! Each 6×6 patch of the input, and the filter, are mapped linearly onto 36 *points*. There the convolution is one
//! matrix product for each point, of tiles by channels, and a third map gives a 4×4 tile of the output. Both gradients
//! are the adjoints of this, so all three passes use the same tiles. Tiles are taken a *chunk* at a time, so that
//! their 36 matrices, the *planes*, stay in cache.
//!
//! Rounding errors are about 1e-6 of the result's norm. An infinity or NaN spreads through the tiles that it is in.

mod filter;
mod filter_grad;
mod images;
mod tiles;
mod transform;

pub use self::tiles::POINTS;
use self::tiles::{STEP, Tiling};
use crate::plan::Plan;
use crate::product::Tile;
use crate::split::L2_FLOATS;
use crate::{ConvPass, ConvSpec, Isa};

/// What transforming one vector of a tile costs, in vector multiplications, as measured on Zen 3.
const TRANSFORM_WORK: usize = 220;

/// Fetching a kept filter from memory takes as long as multiplying it with this many tiles.
const STREAMED_TILES: usize = 16;

/// A plan, if the method applies and is faster than the direct one.
pub fn plan(spec: &ConvSpec, isa: Isa, threads: usize) -> Option<Box<dyn Plan>> {
    let window = &spec.window;
    let applies = (window.size, window.strides, window.dilations) == ([1, 3, 3], [1; 3], [1; 3])
        && (spec.input[0], window.padding[0], spec.groups) == (spec.output[0], 0, 1);
    let layout = applies.then(|| Layout::new(spec, isa)).filter(|layout| layout.work() < direct_work(spec, isa))?;
    Some(match spec.pass {
        ConvPass::FilterGrad => Box::new(filter_grad::FilterGrad::new(layout, threads)),
        ConvPass::Forward | ConvPass::InputGrad => Box::new(images::Images::new(layout, threads)),
    })
}

/// Vector multiplications of the direct method, with some 12 pixels' worth for moving the filter.
fn direct_work(spec: &ConvSpec, isa: Isa) -> usize {
    let [depth, width] = spec.channels();
    (spec.geometry().len(spec.target(), 1) + 12) * 9 * depth * width.div_ceil(isa.lanes())
}

/// What the passes have in common.
#[derive(Clone, Copy, Debug)]
struct Layout {
    spec: ConvSpec,
    isa: Isa,

    /// The first operand, and the other image.
    source: Tiling,
    target: Tiling,
    images: usize,
}

impl Layout {
    fn new(spec: &ConvSpec, isa: Isa) -> Layout {
        let ConvSpec { input: [planes, input @ ..], output: [_, output @ ..], in_channels, out_channels, .. } = *spec;
        let (tiles, [_, padding @ ..]) = (output.map(|size| size.div_ceil(STEP)), spec.window.padding);
        let input = Tiling { pixels: input, tiles, padding, channels: in_channels };
        let output = Tiling { pixels: output, tiles, padding: [0; 2], channels: out_channels };
        let (source, target) = if spec.pass == ConvPass::InputGrad { (output, input) } else { (input, output) };

        Layout { spec: *spec, isa, source, target, images: spec.batch * planes }
    }

    fn tiles(&self) -> usize {
        self.images * self.source.tiles[0] * self.source.tiles[1]
    }

    fn work(&self) -> usize {
        let [depth, width] = self.spec.channels();
        let products = POINTS * depth * width.div_ceil(self.isa.lanes());
        // Transforming the filter costs some tiles' worth, and more once it leaves the cache.
        let filter_tiles = if self.filter_fits() { 8 } else { 12 };
        let tiles =
            if self.spec.is_streamed() { self.tiles().max(STREAMED_TILES) } else { self.tiles() + filter_tiles };
        tiles * products + self.tiles() * TRANSFORM_WORK * (self.vectors(depth) + self.vectors(width))
    }

    /// The vectors that a transform covers so many channels with.
    fn vectors(&self, channels: usize) -> usize {
        channels.div_ceil(self.isa.fitting(channels).lanes())
    }

    fn filter_fits(&self) -> bool {
        POINTS * self.source.channels * self.target.channels <= 2 * L2_FLOATS
    }

    /// What a part pays for each tile and each panel that it touches, in units of one tile's work on one panel.
    fn overheads(&self, tile: Tile) -> [f64; 2] {
        let vectors = tile.columns / self.isa.lanes();
        [TRANSFORM_WORK as f64 / (POINTS * vectors * self.isa.fitting(self.source.channels).lanes()) as f64, 8.0]
    }

    /// Floats between the rows of a plane: whole vectors, and no multiple of many cache lines.
    fn pitch(&self, channels: usize) -> usize {
        if channels > 64 { tiles::odd_lines(channels) } else { channels.next_multiple_of(self.isa.lanes()) }
    }
}
