//! The filter's gradient of a depthwise convolution, with vectors along the channels.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use crate::channelwise::BLOCK_FLOATS;
use crate::machine::{Machine, Routine, cover, opaque};
use crate::plan::{Call, Part, Plan, Schedule};
use crate::split::{share, useful_threads};
use crate::stencil::{Pixels, Stencil, Target};
use crate::{ConvSpec, Isa};

/// Taps summed in registers at once.
const TAPS: usize = 9;

#[derive(Debug)]
pub struct DepthwiseFilterGrad {
    isa: Isa,
    stencil: Stencil,
    channels: usize,
    filter_len: usize,
    /// Each part sums a term of its own.
    parts: usize,
}

impl DepthwiseFilterGrad {
    pub fn new(spec: &ConvSpec, isa: Isa, threads: usize) -> Self {
        let (channels, isa) = (spec.groups, isa.fitting(spec.groups));
        let threads = useful_threads(2 * spec.work(isa), threads);
        let stencil = Stencil::new(&spec.geometry(), Target::Output, [channels; 2], BLOCK_FLOATS / channels, threads);
        let parts = threads.min(stencil.blocks());
        DepthwiseFilterGrad { isa, stencil, channels, filter_len: spec.filter_len(), parts }
    }
}

impl Plan for DepthwiseFilterGrad {
    fn schedule(&self) -> Schedule {
        Schedule { parts: self.parts, part_scratch: self.stencil.staged_len(), terms: self.parts, finishes_late: true }
    }

    unsafe fn run_part(&self, call: &Call, part: &mut Part) {
        let DepthwiseFilterGrad { isa, ref stencil, channels, .. } = *self;
        let (out, phase) = (call.term(part.index), &stencil.phases[0]);
        // SAFETY: the term and the staging buffer belong to this part.
        unsafe {
            out.write_bytes(0, self.filter_len);
            for block in share(stencil.blocks(), self.parts, part.index).map(|block| stencil.block(block)) {
                let source = stencil.source(&block, call.operands[0], part.scratch, 0.0);
                stencil.for_pixels(&block, phase, &mut |pixels| {
                    isa.execute(&Correlate {
                        taps: &phase.offsets,
                        pixels,
                        channels,
                        source,
                        gradient: call.operands[1],
                        out,
                    });
                });
            }
        }
    }
}

/// Adds some pixels' share to `out[tap, channel]`.
struct Correlate<'a> {
    taps: &'a [usize],
    pixels: Pixels<'a>,
    channels: usize,
    source: *const f32,
    gradient: *const f32,
    out: *mut f32,
}

impl Routine for Correlate<'_> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain counted loops unroll reliably")]
    unsafe fn run<M: Machine>(&self, machine: M) {
        for (channel, repeated) in cover(self.channels, M::LANES) {
            for (group, taps) in self.taps.chunks(TAPS).enumerate() {
                let offsets: [usize; TAPS] = std::array::from_fn(|tap| taps[tap.min(taps.len() - 1)] + channel);
                let mut sums = [machine.splat(0.0); TAPS];
                // SAFETY: the stencil's offsets stay inside its source and target.
                unsafe {
                    for (&source, &target) in self.pixels.sources.iter().zip(self.pixels.targets) {
                        let gradient = machine.load(self.gradient.add(target + channel));
                        for tap in 0..TAPS {
                            sums[tap] = machine
                                .load(opaque(self.source.add(source)).add(offsets[tap]))
                                .mul_add(gradient, sums[tap]);
                        }
                    }
                    for tap in 0..TAPS {
                        if tap < taps.len() {
                            let to = self.out.add((group * TAPS + tap) * self.channels + channel);
                            let before = machine.load(to);
                            machine.store(to, machine.after(repeated, before, before + sums[tap]));
                        }
                    }
                }
            }
        }
    }
}
