//! Stencils that treat each channel by itself: depthwise convolution, pooling, and their gradients for the input.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use crate::Isa;
use crate::machine::{Machine, Routine, cover, opaque};
use crate::plan::{Call, Part, Plan, Schedule};
use crate::split::{share, useful_threads};
use crate::stencil::{Geometry, Phase, Pixels, Stencil, Target};
use crate::tail::BoundTail;

/// Floats in a block of the target; with its source, it stays well inside L2.
pub const BLOCK_FLOATS: usize = 16 << 10;
/// Pixels and vectors computed together, to hide latency and share the loads of weights.
const PIXELS: usize = 4;
const VECTORS: usize = 2;

/// How a window's taps are combined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Combine {
    Max,
    Sum,
    /// A sum with weights `[tap, channel]` from the second operand.
    Weighted,
}

#[derive(Debug)]
pub struct Channelwise {
    isa: Isa,
    combine: Combine,
    stencil: Stencil,
    channels: usize,
    parts: usize,
}

impl Channelwise {
    pub fn new(
        geometry: &Geometry,
        target: Target,
        channels: usize,
        combine: Combine,
        isa: Isa,
        threads: usize,
    ) -> Self {
        let isa = isa.fitting(channels);
        let threads =
            useful_threads(geometry.len(Target::Output, channels) * geometry.taps() * 2 / isa.lanes(), threads);
        let stencil = Stencil::new(geometry, target, [channels; 2], BLOCK_FLOATS / channels, threads);
        Channelwise { isa, combine, channels, parts: threads.min(stencil.blocks()), stencil }
    }
}

impl Plan for Channelwise {
    fn schedule(&self) -> Schedule {
        Schedule { parts: self.parts, part_scratch: self.stencil.staged_len(), terms: 1, finishes_late: false }
    }

    fn tail_width(&self) -> Option<usize> {
        Some(self.channels)
    }

    unsafe fn run_part(&self, call: &Call, part: &mut Part) {
        let Channelwise { isa, combine, ref stencil, channels, parts } = *self;

        for block in share(stencil.blocks(), parts, part.index).map(|block| stencil.block(block)) {
            // SAFETY: the block's pixels and the staging buffer belong to this part.
            unsafe {
                let source = stencil.source(&block, call.operands[0], part.scratch, combine.identity());
                for phase in &stencil.phases {
                    stencil.for_pixels(&block, phase, &mut |pixels| {
                        let (weights, target, tail) = (call.operands[1], call.output, call.tail.as_ref());
                        isa.execute(&Gather { combine, phase, pixels, channels, source, weights, target, tail });
                    });
                }
                part.finisher.add(block.pixels.start * channels..block.pixels.end * channels);
            }
        }
    }
}

impl Combine {
    fn identity(self) -> f32 {
        if self == Combine::Max { f32::NEG_INFINITY } else { 0.0 }
    }
}

struct Gather<'a> {
    combine: Combine,
    phase: &'a Phase,
    pixels: Pixels<'a>,
    channels: usize,
    source: *const f32,
    weights: *const f32,
    target: *mut f32,
    tail: Option<&'a BoundTail>,
}

impl Routine for Gather<'_> {
    #[inline(always)]
    unsafe fn run<M: Machine>(&self, machine: M) {
        // SAFETY: the caller's promise. Each arm is a copy of the loop without the choice in it.
        unsafe {
            match self.combine {
                Combine::Max => self.gather(machine, Combine::Max),
                Combine::Sum => self.gather(machine, Combine::Sum),
                Combine::Weighted => self.gather(machine, Combine::Weighted),
            }
        }
    }
}

impl Gather<'_> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain counted loops unroll reliably")]
    unsafe fn gather<M: Machine>(&self, machine: M, combine: Combine) {
        let Gather { phase, channels, source, weights, target, .. } = *self;
        for (sources, targets) in self.pixels.sources.chunks(PIXELS).zip(self.pixels.targets.chunks(PIXELS)) {
            // A short group computes its last pixel several times.
            let [sources, targets]: [[usize; PIXELS]; 2] =
                [sources, targets].map(|list| std::array::from_fn(|pixel| list[pixel.min(list.len() - 1)]));
            for (first, _) in cover(channels, channels.min(VECTORS * M::LANES)) {
                let places: [usize; VECTORS] =
                    std::array::from_fn(|vector| (first + vector * M::LANES).min(channels - M::LANES));
                let mut results = [[machine.splat(combine.identity()); VECTORS]; PIXELS];
                for (&offset, &tap) in phase.offsets.iter().zip(&phase.taps) {
                    for vector in 0..VECTORS {
                        let at = opaque(source.wrapping_add(offset + places[vector]));
                        for pixel in 0..PIXELS {
                            // SAFETY: the stencil's offsets stay inside its source, and taps inside the weights.
                            results[pixel][vector] = unsafe {
                                let (value, result) = (machine.load(at.add(sources[pixel])), results[pixel][vector]);
                                match combine {
                                    Combine::Max => (value.simd_gt(result) | value.is_nan()).select(value, result),
                                    Combine::Sum => value + result,
                                    Combine::Weighted => value
                                        .mul_add(machine.load(weights.add(tap * channels + places[vector])), result),
                                }
                            };
                        }
                    }
                }
                if let Some(tail) = self.tail {
                    // SAFETY: vectors of the target.
                    unsafe { tail.apply(machine, &mut results, (target, &targets), (0, &places)) };
                }
                for pixel in 0..PIXELS {
                    for vector in 0..VECTORS {
                        // SAFETY: inside a pixel of the target.
                        unsafe { machine.store(target.add(targets[pixel] + places[vector]), results[pixel][vector]) };
                    }
                }
            }
        }
    }
}
