//! The gradient of max pooling: each window finds its first maximum again, and sends its gradient there.
#![allow(unsafe_code)]

use std::array::from_fn;

use fearless_simd::prelude::*;

use crate::machine::{Machine, Routine, cover};
use crate::plan::{Call, Part, Plan, Schedule};
use crate::split::{share, useful_threads, volume};
use crate::{Isa, PoolSpec, Window};

#[derive(Debug)]
pub struct MaxGrad {
    spec: PoolSpec,
    isa: Isa,
    parts: usize,
    /// Floats between neighbours along each axis of the input.
    strides: [usize; 3],
    /// Each tap's distance from the window's corner along each axis, and in floats.
    taps: Vec<([usize; 3], usize)>,
    /// Whether windows share pixels.
    overlaps: bool,
    /// Whether each pixel is in exactly one window, so that nothing needs clearing.
    tiles: bool,
}

impl MaxGrad {
    pub fn new(spec: &PoolSpec, isa: Isa, threads: usize) -> MaxGrad {
        let PoolSpec { batch, input, output, channels, window, .. } = *spec;
        let Window { size, dilations, padding, .. } = window;
        assert!(volume(size) <= 1 << f32::MANTISSA_DIGITS, "taps are counted in floats");
        let isa = isa.fitting(channels);
        let strides = [input[1] * input[2] * channels, input[2] * channels, channels];
        let tap = |index: usize| {
            let position = [index / size[2] / size[1], index / size[2] % size[1], index % size[2]];
            let reach: [usize; 3] = from_fn(|axis| position[axis] * dilations[axis]);
            (reach, (0..3).map(|axis| reach[axis] * strides[axis]).sum())
        };
        let overlaps =
            (0..3).any(|axis| output[axis] > 1 && (size[axis] - 1) * dilations[axis] >= window.strides[axis]);
        let tiles = (0..3).all(|axis| {
            (size[axis], dilations[axis]) == (window.strides[axis], 1)
                && output[axis] * size[axis] >= input[axis] + padding[axis]
        });
        let work = batch * volume(output) * volume(size) * channels * 4 / isa.lanes();
        let (parts, taps) = (useful_threads(work, threads).min(batch), (0..volume(size)).map(tap).collect());
        MaxGrad { spec: *spec, isa, parts, strides, taps, overlaps, tiles }
    }
}

impl Plan for MaxGrad {
    fn schedule(&self) -> Schedule {
        Schedule { parts: self.parts, part_scratch: 0, terms: 1, finishes_late: false }
    }

    unsafe fn run_part(&self, call: &Call, part: &mut Part) {
        let PoolSpec { batch, input, output, channels, window, .. } = self.spec;
        let (image_len, windows_len) = (input[0] * self.strides[0], volume(output) * channels);

        for image in share(batch, self.parts, part.index) {
            let (start, mut cleared, mut finished) = (image * image_len, 0, 0);
            let out = call.output.wrapping_add(start);
            for line in 0..output[0] * output[1] {
                // In a flat image, lines are cleared just before their first window and finished after their last.
                let offset = |row: usize| row.saturating_sub(window.padding[1]).min(input[1]) * self.strides[1];
                let (mut needed, mut done) = (image_len, 0);
                if (input[0], output[0]) == (1, 1) && line + 1 < output[1] {
                    done = offset((line + 1) * window.strides[1]);
                    needed =
                        offset(line * window.strides[1] + (window.size[1] - 1) * window.dilations[1] + 1).max(done);
                } else if line + 1 == output[0] * output[1] {
                    done = image_len;
                }
                let routine = Line {
                    plan: self,
                    position: [line / output[1], line % output[1]],
                    input: call.operands[0].wrapping_add(start),
                    gradient: call.operands[1].wrapping_add(image * windows_len + line * output[2] * channels),
                    out,
                };
                // SAFETY: the image belongs to this part, and no later window reaches below `done`.
                unsafe {
                    if !self.tiles {
                        out.add(cleared).write_bytes(0, needed - cleared);
                    }
                    self.isa.execute(&routine);
                    part.finisher.add(start + finished..start + done);
                }
                (cleared, finished) = (needed, done);
            }
        }
    }
}

/// One line of windows in one image.
struct Line<'a> {
    plan: &'a MaxGrad,
    position: [usize; 2],
    input: *const f32,
    gradient: *const f32,
    out: *mut f32,
}

impl Routine for Line<'_> {
    #[inline(always)]
    unsafe fn run<M: Machine>(&self, machine: M) {
        let MaxGrad { spec: PoolSpec { input, output, channels, window, .. }, strides, ref taps, .. } = *self.plan;
        let far_corner = taps[taps.len() - 1].0;
        for column in 0..output[2] {
            let position = [self.position[0], self.position[1], column];
            // Positions in the padding wrap around, and so compare as too large.
            let corner: [usize; 3] =
                from_fn(|axis| (position[axis] * window.strides[axis]).wrapping_sub(window.padding[axis]));
            let is_inside = |reach: [usize; 3]| (0..3).all(|axis| corner[axis].wrapping_add(reach[axis]) < input[axis]);
            let start = (0..3).fold(0usize, |sum, axis| sum.wrapping_add(corner[axis].wrapping_mul(strides[axis])));
            let offset = |tap: &([usize; 3], usize)| start.wrapping_add(tap.1);
            // SAFETY: only taps inside the image are passed on.
            unsafe {
                let gradient = self.gradient.add(column * channels);
                if !(is_inside([0; 3]) && is_inside(far_corner)) {
                    self.route(machine, gradient, taps.iter().filter(|tap| is_inside(tap.0)).map(offset));
                } else if let Ok(four) = <&[_; 4]>::try_from(&taps[..]) {
                    // With so few taps, a loop over them costs more than they do.
                    self.route(machine, gradient, four.each_ref().map(offset).iter().copied());
                } else {
                    self.route(machine, gradient, taps.iter().map(offset));
                }
            }
        }
    }
}

impl Line<'_> {
    #[inline(always)]
    unsafe fn route<M: Machine>(&self, machine: M, gradient: *const f32, taps: impl Iterator<Item = usize> + Clone) {
        let (zero, one) = (machine.splat(0.0), machine.splat(1.0));
        let (input, out, overlaps) = (self.input, self.out, self.plan.overlaps);
        let mut others = taps.clone();
        let Some(first) = others.next() else { return };
        for (channel, repeated) in cover(self.plan.spec.channels, M::LANES) {
            // SAFETY: each tap is a pixel of the image.
            unsafe {
                let (mut best, mut winner, mut index) = (machine.load(input.add(first + channel)), zero, zero);
                for tap in others.clone() {
                    let value = machine.load(input.add(tap + channel));
                    let wins = value.simd_gt(best);
                    index += one;
                    (best, winner) = (wins.select(value, best), wins.select(index, winner));
                }
                let gradient = machine.load(gradient.add(channel));
                let gradient = if overlaps { machine.after(repeated, zero, gradient) } else { gradient };
                for tap in taps.clone() {
                    let (to, share) = (out.add(tap + channel), winner.simd_eq(zero).select(gradient, zero));
                    machine.store(to, if overlaps { share + machine.load(to) } else { share });
                    winner -= one;
                }
            }
        }
    }
}
