//! Strided views: where each element of a tensor lies in a buffer.

use std::ops::Range;

use ringstep_tensor::{MAX_RANK, Shape};
use smallvec::SmallVec;

use crate::{Prim, Span};

/// A map from row-major positions to element addresses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The address of the first element.
    pub offset: usize,
    /// The size and stride of each axis, outermost first.
    pub axes: SmallVec<[(usize, isize); 5]>,
}

/// Consecutive positions along the innermost axis.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// How many positions of the walk came before.
    pub done: usize,
    /// The address of the first element.
    pub address: usize,
    /// The number of elements.
    pub len: usize,
}

impl Layout {
    /// The row-major layout of a shape.
    pub fn contiguous(shape: &Shape) -> Self {
        let axes = shape.iter().zip(shape.strides()).map(|(&size, stride)| (size, stride as isize)).collect();
        Self { offset: 0, axes }
    }

    /// The number of positions.
    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.0).product()
    }

    /// The stride of the innermost axis.
    pub fn inner_stride(&self) -> isize {
        self.axes.last().map_or(1, |axis| axis.1)
    }

    /// The same map with as few axes as possible.
    pub fn collapsed(&self) -> Self {
        let mut axes: SmallVec<[(usize, isize); 5]> = SmallVec::new();
        for &(size, stride) in self.axes.iter().filter(|axis| axis.0 != 1) {
            match axes.last_mut() {
                Some(outer) if outer.1 == stride * size as isize => *outer = (outer.0 * size, stride),
                _ => axes.push((size, stride)),
            }
        }
        Self { offset: self.offset, axes }
    }

    /// Whether consecutive positions have consecutive addresses.
    pub fn is_contiguous(&self) -> bool {
        matches!(self.collapsed().axes[..], [] | [(_, 1)])
    }

    /// The same map over the axes of `shape`, if strides can express it.
    pub fn reshaped(&self, shape: &Shape) -> Option<Self> {
        let mut rest = self.collapsed().axes;
        let mut axes: SmallVec<[(usize, isize); 5]> = shape.iter().map(|&size| (size, 1)).collect();
        for (size, stride) in axes.iter_mut().rev().filter(|axis| axis.0 != 1) {
            let (available, step) = rest.pop().filter(|inner| *size > 0 && inner.0.is_multiple_of(*size))?;
            *stride = step;
            if available > *size {
                rest.push((available / *size, step * *size as isize));
            }
        }
        Some(Self { offset: self.offset, axes })
    }

    /// The view that repeats the axes of size 1 up to `shape`.
    pub fn broadcast(&self, shape: &Shape) -> Self {
        let expand = |(&(size, stride), &to): (&(usize, isize), &usize)| (to, if size == to { stride } else { 0 });
        Self { offset: self.offset, axes: self.axes.iter().zip(shape.iter()).map(expand).collect() }
    }

    /// The view of one span of each axis.
    pub fn slice(&self, spans: &[Span]) -> Self {
        let pairs = || self.axes.iter().zip(spans);
        let skipped: isize = pairs().map(|(axis, span)| axis.1 * span.start as isize).sum();
        let axes = pairs().map(|(axis, span)| (span.len, if span.len > 1 { axis.1 * span.step } else { 1 })).collect();
        Self { offset: self.offset.wrapping_add_signed(skipped), axes }
    }

    /// The view that a `Transpose`, `Broadcast` or `Slice` makes of this one.
    pub fn through(&self, prim: &Prim) -> Option<Self> {
        match prim {
            Prim::Transpose(order) => {
                Some(Self { offset: self.offset, axes: order.iter().map(|&axis| self.axes[axis]).collect() })
            }
            Prim::Broadcast(shape) => Some(self.broadcast(shape)),
            Prim::Slice(spans) => Some(self.slice(spans)),
            _ => None,
        }
    }

    /// Walks a range of positions, one run of the innermost axis at a time.
    #[inline(always)]
    pub fn runs(&self, positions: Range<usize>, mut visit: impl FnMut(Run)) {
        if positions.is_empty() {
            return;
        }
        let (&(width, step), outer) = self.axes.split_last().unwrap_or((&(1, 1), &[]));
        let mut index = [0; MAX_RANK];
        let (mut rest, mut column) = (positions.start / width, positions.start % width);
        let mut row = self.offset as isize;
        for (at, &(size, stride)) in index.iter_mut().zip(outer).rev() {
            (*at, rest) = (rest % size, rest / size);
            row += *at as isize * stride;
        }
        let mut done = 0;
        while done < positions.len() {
            let len = (width - column).min(positions.len() - done);
            visit(Run { done, address: (row + column as isize * step) as usize, len });
            (done, column) = (done + len, 0);
            for (at, &(size, stride)) in index.iter_mut().zip(outer).rev() {
                (*at, row) = (*at + 1, row + stride);
                if *at < size {
                    break;
                }
                (*at, row) = (0, row - size as isize * stride);
            }
        }
    }

    /// Copies the elements from position `start` on out of `source`, converting each, until `target` is full.
    #[inline(always)]
    pub fn read<From: Copy, To: Copy>(
        &self,
        source: &[From],
        start: usize,
        target: &mut [To],
        convert: impl Fn(From) -> To,
    ) {
        let step = self.inner_stride();
        self.runs(
            start..start + target.len(),
            #[inline(always)]
            |Run { done, address, len }| {
                let target = &mut target[done..][..len];
                match step {
                    0 => target.fill(convert(source[address])),
                    1 => target.iter_mut().zip(&source[address..][..len]).for_each(|(to, &from)| *to = convert(from)),
                    _ => (target.iter_mut().zip(0..))
                        .for_each(|(to, at)| *to = convert(source[address.wrapping_add_signed(at * step)])),
                }
            },
        );
    }
}
