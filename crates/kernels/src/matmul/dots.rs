//! Products of a matrix with a few vectors, where the matrix is contiguous along the contraction.
#![allow(unsafe_code)]

use super::Shape;
use crate::Isa;
use crate::pack::Pack;
use crate::plan::{Call, Part, Plan, Schedule};
use crate::product::{Left, Product, Right, Rows, Tile};
use crate::split::{chunks, share, useful_threads, whole_lines};

/// With more vectors, a tiled product wins despite its idle lanes or its packing.
const MAX_VECTORS: usize = 4;
/// Floats of the matrix that stay in L1 while each vector passes over them.
const STRIP_FLOATS: usize = 4096;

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
}

impl Plan for Dots {
    fn schedule(&self) -> Schedule {
        let part_scratch = if self.vectors.step == 1 { 0 } else { whole_lines(self.vectors.lines * self.shape.k) };
        Schedule { parts: self.parts, part_scratch, terms: 1, finishes_late: true }
    }

    unsafe fn run_part(&self, call: &Call, part: &mut Part) {
        let (Dots { matrix, vectors, .. }, depth) = (self, self.shape.k);
        let strip = STRIP_FLOATS.div_ceil(depth).next_multiple_of(Tile::DOTS.rows);
        let all = share(self.shape.products() * matrix.lines, self.parts, part.index);
        for product in all.start / matrix.lines..all.end.div_ceil(matrix.lines) {
            let operands = self.shape.matrices(call.operands, product);
            let (mut first_vector, mut vector_stride) = (operands[vectors.operand], vectors.line_stride);
            if vectors.step != 1 {
                let copy = part.scratch;
                let (strides, columns) = ([vectors.step, vector_stride], vectors.lines);
                let pack = Pack { from: first_vector, strides, rows: depth, columns, to: copy, width: 1, panel: depth };
                // SAFETY: this part's scratch holds the vectors.
                unsafe { pack.run_on(self.isa) };
                (first_vector, vector_stride) = (copy, depth);
            }
            let start = product * matrix.lines;
            for lines in chunks(all.start.saturating_sub(start)..matrix.lines.min(all.end - start), strip) {
                for vector in 0..vectors.lines {
                    let first_line = operands[matrix.operand].wrapping_add(lines.start * matrix.line_stride);
                    let out = start * vectors.lines + lines.start * matrix.out_stride + vector * vectors.out_stride;
                    let product = Product {
                        tile: Tile::DOTS,
                        rows: lines.len(),
                        columns: 1,
                        left: Left::matrix(first_line, Rows::Strided(matrix.line_stride), depth, 1),
                        right: Right::packed(first_vector.wrapping_add(vector * vector_stride), depth, Tile::DOTS),
                        out: call.output.wrapping_add(out),
                        out_rows: Rows::Strided(matrix.out_stride),
                        accumulate: false,
                        tail: None,
                    };
                    // SAFETY: the lines and their results belong to this part.
                    unsafe { self.isa.execute(&product) };
                }
            }
        }
    }
}
