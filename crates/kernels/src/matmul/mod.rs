//! Batched matrix products: simplifying the shape and choosing an algorithm.

mod blocked;
mod dots;

use crate::plan::{Plan, checked};
use crate::split::volume;
use crate::{Isa, Kernel, MatMulSpec};

/// Plans a batch of matrix products for a team of `threads`.
///
/// # Panics
/// If a size is 0, or the strides do not match the number of axes.
pub fn matmul(spec: &MatMulSpec, isa: Isa, threads: usize) -> Box<dyn Kernel> {
    let span = |strides: &[usize], matrix: [usize; 2]| {
        assert_eq!(strides.len(), spec.batch.len() + 2, "one stride for each axis");
        let reach = |(size, &stride): (&usize, &usize)| size.saturating_sub(1).saturating_mul(stride);
        spec.batch.iter().chain(&matrix).zip(strides).map(reach).fold(1, usize::saturating_add)
    };
    let operand_lens = vec![span(&spec.lhs_strides, [spec.m, spec.k]), span(&spec.rhs_strides, [spec.k, spec.n])];
    let output_len = volume(spec.batch.iter().copied().chain([spec.m, spec.n]));
    assert_ne!(spec.k, 0, "the contraction is not empty");
    checked(operand_lens, output_len, plan(spec, isa, threads))
}

pub fn plan(spec: &MatMulSpec, isa: Isa, threads: usize) -> Box<dyn Plan> {
    let shape = Shape::simplified(spec);
    match dots::Dots::new(&shape, isa, threads) {
        Some(dots) => Box::new(dots),
        None => Box::new(blocked::Blocked::new(shape, isa, threads)),
    }
}

#[derive(Clone, Debug)]
struct Shape {
    /// Each batch axis's size, and its stride in both operands.
    batch: Vec<(usize, [usize; 2])>,
    m: usize,
    n: usize,
    k: usize,
    /// Row and column strides.
    lhs: [usize; 2],
    rhs: [usize; 2],
    /// Whether the operands trade places.
    swapped: bool,
    /// Whether all products share one right operand, which most runs are given packed.
    rhs_is_steady: bool,
}

impl Shape {
    fn simplified(spec: &MatMulSpec) -> Shape {
        let MatMulSpec { m, n, k, ref lhs_strides, ref rhs_strides, .. } = *spec;
        let rank = spec.batch.len();
        let axes = (0..rank).map(|axis| (spec.batch[axis], [lhs_strides[axis], rhs_strides[axis]]));
        let batch = axes.filter(|&(size, _)| size > 1).collect();
        let (lhs, rhs) = ([lhs_strides[rank], lhs_strides[rank + 1]], [rhs_strides[rank], rhs_strides[rank + 1]]);
        let mut shape = Shape { batch, m, n, k, lhs, rhs, swapped: false, rhs_is_steady: false };

        // Products that share their right operand are one taller product.
        while let Some(&(size, [stride, 0])) = shape.batch.last()
            && (shape.m == 1 || stride == shape.m * shape.lhs[0])
        {
            shape.lhs[0] = stride / shape.m;
            shape.m *= size;
            shape.batch.pop();
        }
        // A single column lies in memory as a single row does, and vectors run along rows.
        if n == 1 && shape.m > 1 && shape.lhs[0] == 1 {
            shape.batch.iter_mut().for_each(|(_, strides)| strides.reverse());
            shape = Shape { m: 1, n: shape.m, lhs: [0, rhs[0]], rhs: [lhs[1], 1], swapped: true, ..shape };
        }
        shape.rhs_is_steady =
            spec.rhs_is_steady && !shape.swapped && shape.batch.iter().all(|(_, strides)| strides[1] == 0);
        shape
    }

    fn products(&self) -> usize {
        self.batch.iter().map(|(size, _)| size).product()
    }

    /// The two matrices of product `index`.
    fn matrices(&self, mut operands: [*const f32; 2], mut index: usize) -> [*const f32; 2] {
        if self.swapped {
            operands.reverse();
        }
        for &(size, strides) in self.batch.iter().rev() {
            operands = [0, 1].map(|side| operands[side].wrapping_add(index % size * strides[side]));
            index /= size;
        }
        operands
    }
}
