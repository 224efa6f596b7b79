//! Products of a matrix with a few vectors, where the matrix is contiguous along the contraction.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;
use ringstep_threads::Team;

use super::Shape;
use crate::Isa;
use crate::machine::{Machine, Routine};
use crate::plan::{Call, Plan};
use crate::split::{chunks, part, useful_threads, whole_lines};

/// With more vectors, a tiled product wins despite its idle lanes or its packing.
const MAX_VECTORS: usize = 4;
/// Lines of the matrix that share each load of the vector.
const LINES: usize = 8;

#[derive(Debug)]
pub struct Dots {
    shape: Shape,
    isa: Isa,
    matrix: Side,
    vectors: Side,
    parts: usize,
}

/// An operand, seen as lines along the contraction.
#[derive(Clone, Copy, Debug)]
struct Side {
    operand: usize,
    lines: usize,
    line_stride: usize,
    step: usize,
    out_stride: usize,
}

impl Dots {
    pub(super) fn new(shape: &Shape, isa: Isa, threads: usize) -> Option<Dots> {
        let Shape { m, n, k, lhs, rhs, .. } = *shape;
        let left = Side { operand: 0, lines: m, line_stride: lhs[0], step: lhs[1], out_stride: n };
        let right = Side { operand: 1, lines: n, line_stride: rhs[1], step: rhs[0], out_stride: 1 };
        let suits = |(matrix, vectors): &(Side, Side)| {
            matrix.step == 1 && vectors.lines <= MAX_VECTORS.min(matrix.lines) && k >= isa.lanes() * vectors.lines
        };
        let (matrix, vectors) = [(left, right), (right, left)].into_iter().find(suits)?;
        let lines = shape.products() * matrix.lines;
        let parts = useful_threads(lines * k * (vectors.lines + 4) / isa.lanes(), threads).min(lines);
        Some(Dots { shape: shape.clone(), isa, matrix, vectors, parts })
    }

    fn part_scratch_len(&self) -> usize {
        if self.vectors.step == 1 { 0 } else { whole_lines(self.vectors.lines * self.shape.k) }
    }

    unsafe fn run_part(&self, call: &Call, index: usize) {
        let (Dots { matrix, vectors, .. }, depth) = (self, self.shape.k);
        let all = part(self.shape.products() * matrix.lines, self.parts, index);
        for product in all.start / matrix.lines..all.end.div_ceil(matrix.lines) {
            let operands = self.shape.matrices(call.operands, product);
            let (mut first_vector, mut vector_stride) = (operands[vectors.operand], vectors.line_stride);
            if vectors.step != 1 {
                let copy = call.scratch.wrapping_add(index * self.part_scratch_len());
                for vector in 0..vectors.lines {
                    for step in 0..depth {
                        // SAFETY: an element of the operand, and its place in this part's scratch.
                        unsafe {
                            *copy.add(vector * depth + step) =
                                *first_vector.add(vector * vector_stride + step * vectors.step)
                        };
                    }
                }
                (first_vector, vector_stride) = (copy, depth);
            }
            let start = product * matrix.lines;
            for lines in chunks(all.start.saturating_sub(start)..matrix.lines.min(all.end - start), LINES) {
                for vector in 0..vectors.lines {
                    let out = start * vectors.lines + lines.start * matrix.out_stride + vector * vectors.out_stride;
                    let routine = LineDots {
                        matrix: operands[matrix.operand].wrapping_add(lines.start * matrix.line_stride),
                        line_stride: matrix.line_stride,
                        lines: lines.len(),
                        vector: first_vector.wrapping_add(vector * vector_stride),
                        depth,
                        out: call.output.wrapping_add(out),
                        out_stride: matrix.out_stride,
                    };
                    // SAFETY: the lines and their results belong to this part.
                    unsafe { self.isa.execute(&routine) };
                }
            }
        }
    }
}

impl Plan for Dots {
    fn scratch_len(&self) -> usize {
        self.parts * self.part_scratch_len()
    }

    unsafe fn run(&self, team: &mut Team, call: &Call) {
        // SAFETY: parts have their own lines and scratch.
        unsafe {
            team.share(self.parts, &|part, _| self.run_part(call, part));
            call.finish(team, 0, 1);
        }
    }
}

/// Up to [`LINES`] dot products with one vector, each at least a SIMD vector long.
struct LineDots {
    matrix: *const f32,
    line_stride: usize,
    lines: usize,
    vector: *const f32,
    depth: usize,
    out: *mut f32,
    out_stride: usize,
}

impl Routine for LineDots {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain counted loops unroll reliably")]
    unsafe fn run<M: Machine>(&self, machine: M) {
        let lines: [_; LINES] =
            std::array::from_fn(|line| self.matrix.wrapping_add(line.min(self.lines - 1) * self.line_stride));
        let mut sums = [machine.splat(0.0); LINES];
        let last = self.depth - M::LANES;
        let whole = last.div_ceil(M::LANES);
        // SAFETY: every load ends within `depth`.
        unsafe {
            for vector in 0..whole {
                let factor = machine.load(self.vector.add(vector * M::LANES));
                for line in 0..LINES {
                    sums[line] = machine.load(lines[line].add(vector * M::LANES)).mul_add(factor, sums[line]);
                }
            }
            let factor = machine.load(self.vector.add(last));
            for line in 0..LINES {
                if line < self.lines {
                    let sum = machine.load(lines[line].add(last)).mul_add(factor, sums[line]);
                    *self.out.add(line * self.out_stride) =
                        machine.after(whole * M::LANES - last, sums[line], sum).reduce_sum();
                }
            }
        }
    }
}
