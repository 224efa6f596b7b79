//! All passes of the usual depthwise convolutions: 3, 5 or 7 taps wide, with a stride of 1 or 2.
//!
//! A *stretch* of neighbouring pixels in one line stays in registers, a vector of channels at a time, while the lines
//! that it meets go by. So each source pixel is loaded once for all the taps of a line. Taps outside the image are
//! skipped, and nothing is staged.
#![allow(unsafe_code)]

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::machine::{MAX_LANES, Machine, Routine, cover, opaque, prefetch};
use crate::plan::{Call, PIECE, Part, Plan, Schedule};
use crate::split::{chunks, even_size, share, useful_threads};
use crate::stencil::Target;
use crate::{ConvPass, ConvSpec, Isa};

/// The most taps along either axis.
const MAX_TAPS: usize = 7;
/// Pixels in a stretch: the widths of most images in networks are multiples of it.
const STRETCH: usize = 7;
/// A stretch of the input's gradient begins and ends with a stride.
const STRIDED_STRETCH: usize = 8;
/// With the widest vectors, loads from L2 are the limit. So stretches go down a *band* of so many lines, with as many
/// vectors of channels as leave each source pixel in L1 for the next line. Prefetches would then only be in the way.
const BAND: usize = 8;
const BAND_VECTORS: usize = 8;
/// Pixels whose share of the filter's gradient is summed apart, which keeps rounding errors from growing with the batch.
const SUMMED_APART: usize = 2048;

#[derive(Debug)]
pub struct Depthwise {
    spec: ConvSpec,
    isa: Isa,
    /// Lines of the target, counted through the batch.
    lines: usize,
    parts: usize,
}

impl Depthwise {
    /// A plan for a convolution with one group for each channel, if its window is one of the usual ones.
    pub fn new(spec: &ConvSpec, isa: Isa, threads: usize) -> Option<Self> {
        let (window, isa) = (&spec.window, isa.fitting(spec.groups));
        let is_flat =
            (window.size[0], window.padding[0], window.strides[0], spec.input[0]) == (1, 0, 1, spec.output[0]);
        let is_usual = matches!((window.size[2], window.strides[2]), (3 | 5, 1 | 2) | (7, 1));
        let lines = spec.geometry().len(spec.target(), 1) / spec.sizes()[1][2];
        let parts = useful_threads(2 * spec.work(isa), threads);
        let fits = window.size[1] <= MAX_TAPS && window.dilations[2] == 1 && 2 * lines > parts;
        (is_flat && is_usual && fits).then(|| Depthwise { spec: *spec, isa, lines, parts: parts.min(lines) })
    }

    fn sums_filter(&self) -> bool {
        self.spec.pass == ConvPass::FilterGrad
    }

    /// Floats in the sums `[vector of channels, tap, lane]` that are kept apart.
    fn apart_len(&self) -> usize {
        self.spec.geometry().taps() * self.spec.groups.next_multiple_of(MAX_LANES)
    }

    /// The offset of each source line that a target line meets, and the filter's row that joins them.
    #[inline(always)]
    fn meetings(&self, line: usize) -> ([(usize, usize); MAX_TAPS], usize) {
        let (spec, [source, target]) = (&self.spec, self.spec.sizes());
        let (image, y, window) = (line / target[1], line % target[1], &spec.window);
        let (mut found, mut count, stride) = ([(0, 0); MAX_TAPS], 0, window.strides[1]);
        for row in 0..window.size[1] {
            let reach = (row * window.dilations[1]).wrapping_sub(window.padding[1]);
            let met = match spec.target() {
                Target::Output => Some(reach.wrapping_add(y * stride)),
                Target::Input => {
                    Some(y.wrapping_sub(reach)).filter(|&at| at as isize >= 0 && at % stride == 0).map(|at| at / stride)
                }
            };
            if let Some(met) = met.filter(|&met| met < source[1]) {
                found[count] = ((image * source[1] + met) * source[2] * spec.groups, row);
                count += 1;
            }
        }
        (found, count)
    }

    /// # Safety
    /// As for [`Routine::run`].
    unsafe fn run_lines(&self, call: &Call, lines: Range<usize>, apart: *mut f32) {
        let (plan, window) = (self, &self.spec.window);
        macro_rules! dispatch {
            ($(($taps:literal, $stride:literal))*) => {
                match (window.size[2], window.strides[2], self.spec.pass) {
                    $(($taps, $stride, ConvPass::Forward) => dispatch!($taps, $stride, FORWARD, STRETCH),
                    ($taps, $stride, ConvPass::FilterGrad) => dispatch!($taps, $stride, FILTER_GRAD, STRETCH),
                    ($taps, $stride, ConvPass::InputGrad) => {
                        dispatch!($taps, $stride, INPUT_GRAD, { if $stride == 1 { STRETCH } else { STRIDED_STRETCH } })
                    })*
                    _ => unreachable!("only the usual windows are planned"),
                }
            };
            ($taps:literal, $stride:literal, $pass:tt, $pixels:tt) => {
                // SAFETY: the caller's promise.
                unsafe { self.isa.execute(&Lines::<$taps, $stride, $pass, $pixels> { plan, call, lines, apart }) }
            };
        }
        dispatch!((3, 1)(3, 2)(5, 1)(5, 2)(7, 1))
    }
}

impl Plan for Depthwise {
    fn schedule(&self) -> Schedule {
        let (part_scratch, terms) = if self.sums_filter() { (self.apart_len(), self.parts) } else { (0, 1) };
        Schedule { parts: self.parts, part_scratch, terms, finishes_late: self.sums_filter() }
    }

    fn tail_width(&self) -> Option<usize> {
        (self.spec.pass == ConvPass::Forward).then_some(self.spec.groups)
    }

    unsafe fn run_part(&self, call: &Call, part: &mut Part) {
        let (lines, width, channels) =
            (share(self.lines, self.parts, part.index), self.spec.sizes()[1][2], self.spec.groups);
        if !self.sums_filter() {
            let band = even_size(lines.len(), band(self.isa.lanes()));
            for lines in chunks(lines, PIECE.div_ceil(width * channels).next_multiple_of(band)) {
                // SAFETY: the lines belong to this part.
                unsafe {
                    self.run_lines(call, lines.clone(), part.scratch);
                    part.finisher.add(lines.start * width * channels..lines.end * width * channels);
                }
            }
            return;
        }
        let (taps, lanes) = (self.spec.geometry().taps(), self.isa.lanes());
        // SAFETY: the term and the scratch belong to this part.
        unsafe {
            let term = std::slice::from_raw_parts_mut(call.term(part.index), taps * channels);
            term.fill(0.0);
            for lines in chunks(lines, SUMMED_APART.div_ceil(width)) {
                part.scratch.write_bytes(0, self.apart_len());
                self.run_lines(call, lines, part.scratch);
                let mut sums = std::slice::from_raw_parts(part.scratch, self.apart_len()).chunks(lanes);
                for (channel, repeated) in cover(channels, lanes) {
                    for (tap, sums) in term.chunks_mut(channels).zip(&mut sums) {
                        tap[channel..].iter_mut().zip(sums).skip(repeated).for_each(|(total, sum)| *total += sum);
                    }
                }
            }
        }
    }
}

const fn band(lanes: usize) -> usize {
    if lanes == MAX_LANES { BAND } else { 1 }
}

const FORWARD: u8 = 0;
const INPUT_GRAD: u8 = 1;
const FILTER_GRAD: u8 = 2;

/// One pass over some lines of the target.
struct Lines<'a, const TAPS: usize, const STRIDE: usize, const PASS: u8, const PIXELS: usize> {
    plan: &'a Depthwise,
    call: &'a Call,
    lines: Range<usize>,
    apart: *mut f32,
}

/// Bit `i` says whether position `first + i` is below `len`.
#[inline(always)]
fn inside(first: isize, len: usize) -> u32 {
    let below = |end: isize| (1u32 << (end - first).clamp(0, 31)) - 1;
    below(len as isize) & !below(0)
}

/// Runs `$body` for each index below a constant. The compiler does not always unroll loops of this size.
macro_rules! unrolled {
    ($index:ident < $end:expr => $body:expr) => {
        unrolled!($index, $end, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16)
    };
    ($index:ident, $end:expr, $body:expr, $($value:literal)*) => {{
        $(if const { $value < $end } {
            let $index: usize = $value;
            $body;
        })*
    }};
}

impl<const TAPS: usize, const STRIDE: usize, const PASS: u8, const PIXELS: usize>
    Lines<'_, TAPS, STRIDE, PASS, PIXELS>
{
    /// For the input's gradient, the source pixels before the one whose first tap is at the start of the stretch.
    const BEHIND: usize = (TAPS - 1) / STRIDE;
    /// Source pixels that a stretch meets in a line.
    const SOURCES: usize =
        if PASS == INPUT_GRAD { PIXELS / STRIDE + Self::BEHIND } else { (PIXELS - 1) * STRIDE + TAPS };
    /// A bit for each of them that the usual padding cannot reach.
    const INNER: u32 = (1 << (Self::SOURCES - TAPS / 2)) - (1 << (TAPS / 2));

    /// The pixel of the stretch that a tap joins with a source pixel.
    #[inline(always)]
    fn joined(source: usize, tap: usize) -> Option<usize> {
        let pixel = match PASS {
            INPUT_GRAD => (source * STRIDE + tap).checked_sub(Self::BEHIND * STRIDE),
            _ => source.checked_sub(tap).filter(|reach| reach % STRIDE == 0).map(|reach| reach / STRIDE),
        };
        pixel.filter(|&pixel| pixel < PIXELS)
    }

    /// Multiplies one line's source pixels with its `taps` into the `pixels`, or with the pixels into the taps.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain counted loops unroll reliably")]
    unsafe fn meet<M: Machine, const IS_WHOLE: bool>(
        machine: M,
        (mut from, step, present): (*const f32, usize, u32),
        pixels: &mut [[M::Vector; 1]; PIXELS],
        taps: &mut [M::Vector; TAPS],
    ) {
        unrolled!(source < Self::SOURCES => {
            if (IS_WHOLE && Self::INNER >> source & 1 == 1) || present >> source & 1 == 1 {
                // SAFETY: a vector of a pixel inside the image.
                let value = unsafe { machine.load(from) };
                for tap in 0..TAPS {
                    match Self::joined(source, tap) {
                        Some(pixel) if PASS == FILTER_GRAD => taps[tap] = value.mul_add(pixels[pixel][0], taps[tap]),
                        Some(pixel) => pixels[pixel][0] = value.mul_add(taps[tap], pixels[pixel][0]),
                        None => {}
                    }
                }
            }
            from = opaque(from.wrapping_add(step));
        });
        _ = from;
    }

    /// Some `vectors` of channels of the stretch of a `line` that begins at the pixel `first`, and meets those from `first_source` on.
    /// The bits say which of the latter are `present`, and which of the former are `wanted`.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain counted loops unroll reliably")]
    unsafe fn stretch<M: Machine, const IS_WHOLE: bool>(
        &self,
        machine: M,
        (line, first, first_source): (usize, isize, isize),
        vectors: Range<usize>,
        meetings: &[(usize, usize)],
        present: u32,
        wanted: u32,
    ) {
        let (spec, &Call { operands: [source, second], output, .. }) = (&self.plan.spec, self.call);
        let (channels, [[.., source_width], [.., width]]) = (spec.groups, spec.sizes());
        let (zero, window_len) = (machine.splat(0.0), spec.window.size[1] * TAPS);
        let source = source.wrapping_offset(first_source * channels as isize);
        let start = (line * width).wrapping_add_signed(first).wrapping_mul(channels);
        // The last line is new, and the stretch after this one goes on along it, or along the next.
        let newest = source.wrapping_add(meetings.last().map_or(0, |meeting| meeting.0) + Self::SOURCES * channels);
        let next =
            if PASS == FILTER_GRAD { second } else { output }.wrapping_add(start.wrapping_add(PIXELS * channels));
        for vector in vectors {
            let channel = (vector * M::LANES).min(channels - M::LANES);
            if band(M::LANES) == 1 {
                for at in (0..PIXELS * M::LANES).step_by(MAX_LANES) {
                    prefetch(next.wrapping_add(PIXELS * channel + at));
                }
                for at in (0..PIXELS * STRIDE * M::LANES).step_by(MAX_LANES).filter(|_| PASS != INPUT_GRAD) {
                    let ahead = newest.wrapping_add(PIXELS * STRIDE * channel + at);
                    (0..STRIDE).for_each(|line| prefetch(ahead.wrapping_sub(line * source_width * channels)));
                }
            }
            let (mut pixels, mut at) = ([[zero]; PIXELS], start.wrapping_add(channel));
            // SAFETY: vectors of pixels inside their images, of the filter, and of this part's sums.
            unsafe {
                unrolled!(pixel < PIXELS => if PASS == FILTER_GRAD && wanted >> pixel & 1 == 1 {
                    pixels[pixel][0] = machine.load(second.add(at + pixel * channels));
                });
                for &(offset, row) in meetings {
                    let mut taps = [zero; TAPS];
                    let sums = self.apart.wrapping_add((vector * window_len + row * TAPS) * M::LANES);
                    let weights = second.wrapping_add(row * TAPS * channels + channel);
                    for tap in 0..TAPS {
                        taps[tap] = machine.load(match PASS {
                            FILTER_GRAD => sums.add(tap * M::LANES),
                            _ => weights.add(tap * channels),
                        });
                    }
                    let from = source.wrapping_add(offset + channel);
                    Self::meet::<M, IS_WHOLE>(machine, (from, channels, present), &mut pixels, &mut taps);
                    for tap in (0..TAPS).filter(|_| PASS == FILTER_GRAD) {
                        machine.store(sums.add(tap * M::LANES), taps[tap]);
                    }
                }
                if let Some(tail) = self.call.tail.as_ref().filter(|_| PASS == FORWARD) {
                    let last = width - 1 - first as usize;
                    let mut rows = [0; PIXELS];
                    unrolled!(pixel < PIXELS => rows[pixel] = pixel.min(last) * channels);
                    tail.apply(machine, &mut pixels, (output.add(start), &rows), (0, &[channel]));
                }
                unrolled!(pixel < PIXELS => {
                    if PASS != FILTER_GRAD && (IS_WHOLE || wanted >> pixel & 1 == 1) {
                        machine.store(output.add(at), pixels[pixel][0]);
                    }
                    at = at.wrapping_add(channels);
                });
                _ = at;
            }
        }
    }
}

impl<const TAPS: usize, const STRIDE: usize, const PASS: u8, const PIXELS: usize> Routine
    for Lines<'_, TAPS, STRIDE, PASS, PIXELS>
{
    #[inline(always)]
    unsafe fn run<M: Machine>(&self, machine: M) {
        let ([[.., source_width], [.., width]], padding) = (self.plan.spec.sizes(), self.plan.spec.window.padding[2]);
        let before = if PASS == INPUT_GRAD { padding % STRIDE } else { 0 };
        let vectors = self.plan.spec.groups.div_ceil(M::LANES);
        let at_once = if band(M::LANES) == 1 { vectors } else { even_size(vectors, BAND_VECTORS) };
        let mut met = [([(0, 0); MAX_TAPS], 0); BAND];
        for lines in chunks(self.lines.clone(), band(M::LANES)) {
            lines.clone().zip(&mut met).for_each(|(line, met)| *met = self.plan.meetings(line));
            for first in (0..width + before).step_by(PIXELS).map(|first| first as isize - before as isize) {
                let first_source = match PASS {
                    INPUT_GRAD => (first + padding as isize) / STRIDE as isize - Self::BEHIND as isize,
                    _ => first * STRIDE as isize - padding as isize,
                };
                let (present, wanted) = (inside(first_source, source_width), inside(first, width));
                // Most stretches lack at most a few source pixels at either end, and are spared the other tests.
                let is_whole = !wanted & ((1 << PIXELS) - 1) | !present & Self::INNER == 0;
                for vectors in chunks(0..vectors, at_once) {
                    for (line, (meetings, count)) in lines.clone().zip(&met) {
                        let (place, meetings) = ((line, first, first_source), &meetings[..*count]);
                        // SAFETY: the caller's promise.
                        unsafe {
                            if const { PASS == FORWARD && M::LANES >= 8 } && is_whole {
                                self.stretch::<M, true>(machine, place, vectors.clone(), meetings, present, wanted);
                            } else {
                                self.stretch::<M, false>(machine, place, vectors.clone(), meetings, present, wanted);
                            }
                        }
                    }
                }
            }
        }
    }
}
