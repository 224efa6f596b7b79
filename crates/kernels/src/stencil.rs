//! The geometry of sliding windows: which source pixels each target pixel gathers from.
//!
//! A forward pass gathers from the input. The input's gradient gathers from the output's, but with a stride, which
//! taps reach a pixel depends on its position modulo the stride: its *phase*. The target is cut into *blocks* that are
//! contiguous in memory. When windows reach past the source's edge, the box that a block reads is first *staged*:
//! copied into scratch with its border filled in, so that routines never test a bound.
#![allow(unsafe_code)]

use std::array::from_fn;
use std::ops::Range;
use std::slice;

use crate::Window;
use crate::split::{even_size, volume, whole_lines};

/// Images, depth, height and width.
const AXES: usize = 4;
const WIDTH: usize = AXES - 1;
/// Pixels handed to a routine at once: a multiple of the usual tile heights.
const PIXELS: usize = 5 * TILE_ROWS;
const TILE_ROWS: usize = 24;
/// A block visits every phase, which should then have a few pixels in it.
const MIN_PHASE_PIXELS: usize = 12;

/// Target position `t` reads source positions `t / period * step + reach`, for each tap of phase `t % period`.
#[derive(Clone, Debug)]
struct Axis {
    source: usize,
    target: usize,
    period: usize,
    step: usize,
    /// For each phase, its taps' reach beyond `nearest` and their index in the window, by rising reach.
    phases: Vec<Vec<(usize, usize)>>,
    nearest: isize,
    /// One more than the longest reach beyond `nearest`.
    span: usize,
}

impl Axis {
    fn new(source: usize, target: usize, period: usize, step: usize, mut phases: Vec<Vec<(isize, usize)>>) -> Axis {
        phases.iter_mut().for_each(|taps| taps.sort_unstable());
        let reaches = || phases.iter().flatten().map(|&(reach, _)| reach);
        let nearest = reaches().min().unwrap_or(0);
        let span = reaches().max().unwrap_or(0).abs_diff(nearest) + 1;
        let relative =
            |taps: &Vec<(isize, usize)>| taps.iter().map(|&(reach, tap)| (reach.abs_diff(nearest), tap)).collect();
        Axis { source, target, period, step, phases: phases.iter().map(relative).collect(), nearest, span }
    }

    /// The most source positions that `targets` neighbours read.
    fn most_read(&self, targets: usize) -> usize {
        (targets - 1).div_ceil(self.period) * self.step + self.span
    }

    /// The first source position that `targets` read, and how many from there on.
    fn reads(&self, targets: &Range<usize>) -> (isize, usize) {
        let (first, last) = (targets.start / self.period, (targets.end - 1) / self.period);
        ((first * self.step) as isize + self.nearest, (last - first) * self.step + self.span)
    }
}

/// The sizes of a forward pass.
#[derive(Clone, Copy)]
pub struct Geometry {
    pub batch: usize,
    pub input: [usize; 3],
    pub output: [usize; 3],
    pub window: Window,
}

/// Which side of a [`Geometry`] is computed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Output,
    Input,
}

impl Geometry {
    /// Floats in the input or the output.
    pub fn len(&self, side: Target, channels: usize) -> usize {
        let sizes = if side == Target::Input { self.input } else { self.output };
        volume(sizes.into_iter().chain([self.batch, channels]))
    }

    pub fn taps(&self) -> usize {
        volume(self.window.size)
    }

    fn axis(&self, target: Target, axis: usize) -> Axis {
        let Some(axis) = axis.checked_sub(1) else {
            return Axis::new(self.batch, self.batch, 1, 1, vec![vec![(0, 0)]]);
        };
        let (input, output, Window { size, strides, dilations, padding }) =
            (self.input[axis], self.output[axis], self.window);
        let taps = (0..size[axis]).map(|tap| ((tap * dilations[axis]) as isize - padding[axis] as isize, tap));
        if target == Target::Output {
            return Axis::new(input, output, 1, strides[axis], vec![taps.collect()]);
        }
        // A single window may have any stride. A long one gives each pixel its own phase, with one tap at most.
        let longest = input + padding[axis] + size[axis] * dilations[axis];
        let stride = if output == 1 { longest } else { strides[axis] };
        let mut phases = vec![Vec::new(); stride.min(input)];
        for (reach, tap) in taps {
            if let Some(phase) = phases.get_mut(reach.rem_euclid(stride as isize) as usize) {
                phase.push((-reach.div_euclid(stride as isize), tap));
            }
        }
        Axis::new(output, input, stride, 1, phases)
    }
}

/// Target pixels that gather with the same taps.
#[derive(Debug)]
pub struct Phase {
    residues: [usize; AXES],
    /// Each tap's offset in floats from a pixel's [source offset](Pixels::sources), rising.
    pub offsets: Vec<usize>,
    /// Each tap's row-major index in the window.
    pub taps: Vec<usize>,
}

/// A box of target pixels that is contiguous in memory.
pub struct Block {
    ranges: [Range<usize>; AXES],
    /// The same pixels, counted through the whole target.
    pub pixels: Range<usize>,
}

impl Block {
    pub fn width(&self) -> usize {
        self.ranges[WIDTH].len()
    }
}

/// Some pixels of one phase of a block, as offsets in floats.
pub struct Pixels<'a> {
    /// From the block's [source](Stencil::source).
    pub sources: &'a [usize],
    /// From the start of the target.
    pub targets: &'a [usize],
}

#[derive(Debug)]
pub struct Stencil {
    axes: [Axis; AXES],
    source_channels: usize,
    target_channels: usize,
    block: [usize; AXES],
    /// Floats in the staging buffer, or 0 if the source is read in place.
    staged_len: usize,
    /// Strides in floats of what routines read: the staging buffer or the source.
    strides: [usize; AXES],
    pub phases: Vec<Phase>,
}

impl Stencil {
    /// `channels` are the source's and the target's. A block has about `block_pixels` pixels: more if it would mostly
    /// pay overheads, and fewer if there would not be a block for each of `threads`.
    pub fn new(
        geometry: &Geometry,
        target: Target,
        channels: [usize; 2],
        block_pixels: usize,
        threads: usize,
    ) -> Stencil {
        let axes: [Axis; AXES] = from_fn(|axis| geometry.axis(target, axis));
        let overhangs = axes.iter().any(|axis| {
            let (start, len) = axis.reads(&(0..axis.target));
            start < 0 || start as usize + len > axis.source
        });
        let staged_box = |block: [usize; AXES]| from_fn(|axis| axes[axis].most_read(block[axis]));
        let is_mostly_border = |block: [usize; AXES]| {
            let own = (0..AXES).map(|axis| block[axis] * axes[axis].step);
            overhangs && block[0] == 1 && volume(staged_box(block)) > 2 * volume(own)
        };
        let (share, line) = (geometry.len(target, 1).div_ceil(threads), axes[WIDTH].target);
        let most = if share > line { share.next_multiple_of(line) } else { share };
        let mut pixels = block_pixels.max(MIN_PHASE_PIXELS * volume(axes.iter().map(|axis| axis.phases.len())));
        while pixels < most && is_mostly_border(block_shape(&axes, pixels, 1)) {
            pixels *= 2;
        }
        let block = block_shape(&axes, pixels.min(most), threads);
        let extents = if overhangs { staged_box(block) } else { from_fn(|axis| axes[axis].source) };
        let strides = row_major(extents, channels[0]);
        let staged_len = if overhangs { whole_lines(extents[0] * strides[0]) } else { 0 };

        let mut phases = vec![Phase { residues: [0; AXES], offsets: vec![0], taps: vec![0] }];
        for index in 1..AXES {
            let refine = |outer: &Phase, (residue, taps): (usize, &Vec<(usize, usize)>)| {
                let mut residues = outer.residues;
                residues[index] = residue;
                let pairs = outer.offsets.iter().zip(&outer.taps).flat_map(|(offset, tap)| {
                    let size = geometry.window.size[index - 1];
                    taps.iter().map(move |(reach, inner)| (offset + reach * strides[index], tap * size + inner))
                });
                let (offsets, taps) = pairs.unzip();
                Phase { residues, offsets, taps }
            };
            let inner = || axes[index].phases.iter().enumerate();
            phases = phases.iter().flat_map(|outer| inner().map(move |inner| refine(outer, inner))).collect();
        }
        Stencil { axes, source_channels: channels[0], target_channels: channels[1], block, staged_len, strides, phases }
    }

    pub fn staged_len(&self) -> usize {
        self.staged_len
    }

    /// Pixels in the largest block.
    pub fn block_pixels(&self) -> usize {
        self.block.iter().product()
    }

    pub fn blocks(&self) -> usize {
        (0..AXES).map(|axis| self.axes[axis].target.div_ceil(self.block[axis])).product()
    }

    pub fn block(&self, mut index: usize) -> Block {
        let mut ranges = [const { 0..0 }; AXES];
        for axis in (0..AXES).rev() {
            let (size, target) = (self.block[axis], self.axes[axis].target);
            let count = target.div_ceil(size);
            ranges[axis] = index % count * size..target.min((index % count + 1) * size);
            index /= count;
        }
        let first = (0..AXES).fold(0, |pixel, axis| pixel * self.axes[axis].target + ranges[axis].start);
        Block { pixels: first..first + ranges.iter().map(Range::len).product::<usize>(), ranges }
    }

    /// The distance in the source between neighbouring pixels of a line.
    pub fn pixel_step(&self) -> usize {
        self.axes[WIDTH].step * self.strides[WIDTH]
    }

    /// The source offset of each line of a full block, when there is one phase. Smaller blocks use a prefix.
    pub fn line_offsets(&self) -> Vec<usize> {
        (0..WIDTH).fold(vec![0], |outer, axis| {
            let step = self.axes[axis].step * self.strides[axis];
            outer.iter().flat_map(|offset| (0..self.block[axis]).map(move |index| offset + index * step)).collect()
        })
    }

    /// What `block` reads from: a place in `source`, or `staging` once it is filled, with `border` outside the source.
    ///
    /// # Safety
    /// `source` is whole, and `staging` has [`staged_len`](Self::staged_len) floats that nobody else uses.
    pub unsafe fn source(&self, block: &Block, source: *const f32, staging: *mut f32, border: f32) -> *const f32 {
        let reads: [_; AXES] = from_fn(|axis| self.axes[axis].reads(&block.ranges[axis]));
        if self.staged_len == 0 {
            return source.wrapping_add((0..AXES).map(|axis| reads[axis].0 as usize * self.strides[axis]).sum());
        }
        let strides = row_major(from_fn(|axis| self.axes[axis].source), self.source_channels);
        // SAFETY: the caller's promise.
        let (source, staging) = unsafe {
            (
                slice::from_raw_parts(source, self.axes[0].source * strides[0]),
                slice::from_raw_parts_mut(staging, self.staged_len),
            )
        };
        self.stage(0, &reads, (source, &strides), staging, border);
        staging.as_ptr()
    }

    fn stage(
        &self,
        axis: usize,
        reads: &[(isize, usize); AXES],
        source: (&[f32], &[usize; AXES]),
        to: &mut [f32],
        border: f32,
    ) {
        let ((start, len), (from, strides), stride) = (reads[axis], source, self.strides[axis]);
        let [first, end] =
            [0, self.axes[axis].source as isize].map(|edge| (edge - start).clamp(0, len as isize) as usize);
        to[..first * stride].fill(border);
        to[end * stride..len * stride].fill(border);
        let from = |index: usize| &from[start.wrapping_add_unsigned(index) as usize * strides[axis]..];
        if axis < WIDTH {
            (first..end).for_each(|index| {
                self.stage(axis + 1, reads, (from(index), strides), &mut to[index * stride..], border)
            });
        } else if first < end {
            to[first * stride..end * stride].copy_from_slice(&from(first)[..(end - first) * stride]);
        }
    }

    /// Calls `visit` with all pixels of `block` that are in `phase`, some at a time.
    pub fn for_pixels(&self, block: &Block, phase: &Phase, visit: &mut dyn FnMut(Pixels)) {
        let target_strides = row_major(from_fn(|axis| self.axes[axis].target), self.target_channels);
        let walks: [Walk; AXES] = from_fn(|axis| {
            let (Axis { period, step, .. }, range, residue) =
                (&self.axes[axis], &block.ranges[axis], phase.residues[axis]);
            let [first, end] = [range.start, range.end].map(|edge| edge.saturating_sub(residue).div_ceil(*period));
            let steps = [step * self.strides[axis], period * target_strides[axis]];
            let start = [(first - range.start / period) * steps[0], (first * period + residue) * target_strides[axis]];
            Walk { count: end - first, start, steps }
        });
        let at_once = even_size(walks.iter().map(|walk| walk.count).product::<usize>().max(1), PIXELS)
            .next_multiple_of(TILE_ROWS);
        let (mut sources, mut targets, mut len) = ([0; PIXELS], [0; PIXELS], 0);
        for image in walks[0].from([0, 0]) {
            for plane in walks[1].from(image) {
                for line in walks[2].from(plane) {
                    let mut done = 0;
                    while done < walks[WIDTH].count {
                        let count = (walks[WIDTH].count - done).min(at_once - len);
                        for (side, list) in [&mut sources, &mut targets].into_iter().enumerate() {
                            let step = walks[WIDTH].steps[side];
                            let first = line[side] + walks[WIDTH].start[side] + done * step;
                            list[len..len + count]
                                .iter_mut()
                                .zip(0..)
                                .for_each(|(offset, pixel)| *offset = first + pixel * step);
                        }
                        (done, len) = (done + count, len + count);
                        if len == at_once {
                            visit(Pixels { sources: &sources[..len], targets: &targets[..len] });
                            len = 0;
                        }
                    }
                }
            }
        }
        if len > 0 {
            visit(Pixels { sources: &sources[..len], targets: &targets[..len] });
        }
    }
}

/// Evenly spaced pairs of source and target offsets along one axis.
#[derive(Clone, Copy)]
struct Walk {
    count: usize,
    start: [usize; 2],
    steps: [usize; 2],
}

impl Walk {
    fn from(self, outer: [usize; 2]) -> impl Iterator<Item = [usize; 2]> {
        (0..self.count).map(move |index| from_fn(|side| outer[side] + self.start[side] + index * self.steps[side]))
    }
}

/// A contiguous box of at most `pixels` target pixels. It is evened out along the axis that it cuts, and if it can be,
/// so that each of `threads` gets as many boxes.
fn block_shape(axes: &[Axis; AXES], mut pixels: usize, threads: usize) -> [usize; AXES] {
    let mut block = [1; AXES];
    for axis in (0..AXES).rev() {
        let (len, outer) = (axes[axis].target, volume(axes[..axis].iter().map(|axis| axis.target)));
        let fewest = len.div_ceil(pixels.max(1));
        let counts = fewest..if fewest > 1 { len.min(fewest + threads) + 1 } else { fewest };
        let is_fair = |size: &usize| (outer * len.div_ceil(*size)).is_multiple_of(threads);
        block[axis] = counts.map(|count| len.div_ceil(count)).find(is_fair).unwrap_or(len.div_ceil(fewest));
        pixels /= len;
    }
    block
}

fn row_major(extents: [usize; AXES], channels: usize) -> [usize; AXES] {
    from_fn(|axis| extents[axis + 1..].iter().product::<usize>() * channels)
}
