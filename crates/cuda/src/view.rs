//! Where things are in a GPU's memory, before the addresses of a run are known.

use std::ops::Range;

use ringstep_ir::Layout;
use ringstep_tensor::{DType, Shape};
use smallvec::SmallVec;

/// The bytes that every base is aligned to.
pub(crate) const ALIGNMENT: usize = 256;

/// What a run has an address for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Base {
    /// The address 0, which makes a number of a place.
    Zero,
    Arena,
    /// What a step needs only while it runs.
    Scratch,
    Constants,
    /// The number of the first check that failed, or 0, and 16 bytes later the element that it shows.
    Status,
    Param(usize),
    Output(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Place {
    pub base: Base,
    pub offset: isize,
    /// The steps of each loop around it, outermost first, and the bytes that it moves with each.
    pub loops: SmallVec<[(usize, isize); 2]>,
}

impl Place {
    pub fn new(base: Base, offset: usize) -> Self {
        Self { base, offset: offset as isize, loops: SmallVec::new() }
    }

    pub fn plus(&self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as isize, ..self.clone() }
    }

    /// The same place, moving by `bytes` with each step of the loop that has `depth` others around it.
    pub fn moving(mut self, depth: usize, steps: usize, bytes: isize) -> Self {
        if bytes != 0 {
            self.loops.resize(depth, (1, 0));
            self.loops.push((steps, bytes));
        }
        self
    }

    /// Where some bytes around it are at the first step, counted from its base.
    pub fn at_first(&self, bytes: &Range<isize>) -> Range<isize> {
        self.offset + bytes.start..self.offset + bytes.end
    }

    /// All that those bytes pass over in its loops.
    pub fn swept(&self, bytes: &Range<isize>) -> Range<isize> {
        widened(self.at_first(bytes), &self.loops)
    }

    /// The largest power of two, up to [`ALIGNMENT`], that divides its address at every step.
    pub fn alignment(&self) -> usize {
        1 << self.loops.iter().fold(self.offset | ALIGNMENT as isize, |bits, (_, step)| bits | step).trailing_zeros()
    }
}

/// Elements in memory. The place is that of the first, so the layout's offset is 0.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct View {
    pub place: Place,
    pub dtype: DType,
    pub layout: Layout,
}

impl View {
    pub fn new(buffer: &Place, dtype: DType, layout: Layout) -> Self {
        Self { place: buffer.plus(layout.offset * dtype.size()), dtype, layout: Layout { offset: 0, ..layout } }
    }

    pub fn dense(place: &Place, dtype: DType, shape: impl Into<Shape>) -> Self {
        Self::new(place, dtype, Layout::contiguous(&shape.into()))
    }

    /// Another view of the memory from its first element on.
    pub fn with(&self, layout: Layout) -> Self {
        Self::new(&self.place, self.dtype, layout)
    }

    pub fn count(&self) -> usize {
        self.layout.count()
    }

    pub fn bytes(&self) -> usize {
        self.count() * self.dtype.size()
    }

    /// From its lowest byte to beyond its highest, counted from its first element.
    pub fn extent(&self) -> Range<isize> {
        let (elements, size) = (widened(0..1, &self.layout.axes), self.dtype.size() as isize);
        if self.count() == 0 { 0..0 } else { elements.start * size..elements.end * size }
    }
}

/// What a range covers when it moves along axes of these sizes and strides.
fn widened(range: Range<isize>, axes: &[(usize, isize)]) -> Range<isize> {
    let reaches = axes.iter().map(|&(size, stride)| size.saturating_sub(1) as isize * stride);
    reaches.fold(range, |range, reach| range.start + reach.min(0)..range.end + reach.max(0))
}
