//! Convolutions: choosing an algorithm by shape.

mod depthwise;
mod depthwise_filter_grad;
mod direct;
mod filter_grad;
mod streamed;
pub mod winograd;

use crate::channelwise::{Channelwise, Combine};
use crate::plan::{Plan, checked};
use crate::split::volume;
use crate::stencil::{Geometry, Target};
use crate::{ConvPass, ConvSpec, Isa, Kernel, MatMulSpec, matmul};

/// Plans a pass of a convolution for a team of `threads`.
///
/// # Panics
/// If a size is 0, or the groups do not divide both numbers of channels.
pub fn conv(spec: &ConvSpec, isa: Isa, threads: usize) -> Box<dyn Kernel> {
    let ConvSpec { in_channels, out_channels, groups, .. } = *spec;
    assert!(in_channels % groups == 0 && out_channels % groups == 0, "the groups divide the channels");
    let input = spec.geometry().len(Target::Input, in_channels);
    let output = spec.geometry().len(Target::Output, out_channels);
    let (operand_lens, output_len) = match spec.pass {
        ConvPass::Forward => (vec![input, spec.filter_len()], output),
        ConvPass::InputGrad => (vec![output, spec.filter_len()], input),
        ConvPass::FilterGrad => (vec![input, output], spec.filter_len()),
    };
    checked(operand_lens, output_len, plan(spec, isa, threads))
}

fn plan(spec: &ConvSpec, isa: Isa, threads: usize) -> Box<dyn Plan> {
    if let Some(winograd) = winograd::plan(spec, isa, threads) {
        return winograd;
    }
    if spec.is_streamed() && spec.out_channels >= isa.lanes() {
        return Box::new(streamed::Streamed::new(spec, isa, threads));
    }
    if let Some(product) = spec.as_matmul() {
        return matmul::plan(&product, isa, threads);
    }
    let is_depthwise = (spec.groups, spec.groups) == (spec.in_channels, spec.out_channels);
    if is_depthwise && let Some(depthwise) = depthwise::Depthwise::new(spec, isa, threads) {
        return Box::new(depthwise);
    }
    match (spec.pass, is_depthwise) {
        (ConvPass::FilterGrad, true) => Box::new(depthwise_filter_grad::DepthwiseFilterGrad::new(spec, isa, threads)),
        (ConvPass::FilterGrad, false) => Box::new(filter_grad::FilterGrad::new(spec, isa, threads)),
        (_, true) => {
            Box::new(Channelwise::new(&spec.geometry(), spec.target(), spec.groups, Combine::Weighted, isa, threads))
        }
        (_, false) => Box::new(direct::Direct::new(spec, isa, threads)),
    }
}

impl ConvSpec {
    fn geometry(&self) -> Geometry {
        Geometry { batch: self.batch, input: self.input, output: self.output, window: self.window }
    }

    /// The side whose pixels the pass walks over.
    fn target(&self) -> Target {
        if self.pass == ConvPass::InputGrad { Target::Input } else { Target::Output }
    }

    /// The channels of the first operand, and of the [target](Self::target).
    fn channels(&self) -> [usize; 2] {
        match self.target() {
            Target::Output => [self.in_channels, self.out_channels],
            Target::Input => [self.out_channels, self.in_channels],
        }
    }

    /// The spatial sizes of the same two.
    fn sizes(&self) -> [[usize; 3]; 2] {
        if self.target() == Target::Output { [self.input, self.output] } else { [self.output, self.input] }
    }

    /// The strides, within one tap and group of the filter, of the first operand's and the target's channels.
    fn filter_strides(&self) -> [usize; 2] {
        if self.target() == Target::Output { [self.out_channels, 1] } else { [1, self.out_channels] }
    }

    /// Whether most runs read a packed filter where it is kept.
    fn is_streamed(&self) -> bool {
        self.filter_is_steady && self.pass == ConvPass::Forward && self.groups == 1
    }

    fn filter_len(&self) -> usize {
        volume([self.geometry().taps(), self.in_channels / self.groups, self.out_channels])
    }

    /// Vector multiplications of the direct method.
    fn work(&self, isa: Isa) -> usize {
        self.geometry().len(Target::Output, 1).saturating_mul(self.filter_len()) / isa.lanes()
    }

    /// The same pass as a matrix product, if each output pixel depends on its own input pixel alone.
    fn as_matmul(&self) -> Option<MatMulSpec> {
        let (window, pixels) = (&self.window, self.geometry().len(Target::Output, 1));
        let is_pointwise = (window.size, window.strides, window.padding) == ([1; 3], [1; 3], [0; 3]);
        let [from, to] = self.channels();
        let ([m, n, k], lhs, rhs) = match self.pass {
            ConvPass::FilterGrad => ([from, to, pixels], [1, from], [to, 1]),
            _ => ([pixels, to, from], [from, 1], self.filter_strides()),
        };
        (is_pointwise && self.input == self.output && self.groups == 1).then(|| MatMulSpec {
            batch: Vec::new(),
            m,
            n,
            k,
            lhs_strides: lhs.into(),
            rhs_strides: rhs.into(),
            rhs_is_steady: self.filter_is_steady,
        })
    }
}

/// A part of the target's channels: `panels` of a [`Tile`](crate::product::Tile)'s width, counted through all groups
/// of `width` channels. Yields each group that it touches, the first panel in it, and the channels within the group.
fn group_columns(
    panels: std::ops::Range<usize>,
    width: usize,
    panel_width: usize,
) -> impl Iterator<Item = (usize, usize, std::ops::Range<usize>)> {
    let per_group = width.div_ceil(panel_width);
    (panels.start / per_group..panels.end.div_ceil(per_group)).map(move |group| {
        let first = panels.start.max(group * per_group);
        let [start, end] = [first, panels.end].map(|panel| width.min((panel - group * per_group) * panel_width));
        (group, first - panels.start, start..end)
    })
}

/// Cuts `blocks` by `panels` into at most `threads` equal parts, and returns the number along each. A part pays
/// `per_block` and `per_panel` once for each that it touches, in units of one block's work on one panel.
fn choose_grid(blocks: usize, panels: usize, [per_block, per_panel]: [f64; 2], threads: usize) -> [usize; 2] {
    let cost = |grid: &[usize; 2]| {
        let [blocks, panels] = [blocks.div_ceil(grid[0]) as f64, panels.div_ceil(grid[1]) as f64];
        blocks * panels + blocks * per_block + panels * per_panel
    };
    let grids = (1..=threads.min(panels)).map(|columns| [(threads / columns).min(blocks), columns]);
    grids.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or([1, 1])
}
