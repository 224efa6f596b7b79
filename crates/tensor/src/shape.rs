//! Shapes, fully and partly known.

use std::fmt;
use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

use crate::{Result, bail, ensure};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 32;
/// The most elements that a tensor may have.
pub const MAX_ELEMENTS: usize = 1 << 40;

/// A short list with one number per axis.
pub type Dims = SmallVec<[usize; 5]>;

/// The size of each axis, outermost first. Elements are stored in row-major order.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Shape(pub Dims);

impl Shape {
    /// The shape with no axes.
    pub fn scalar() -> Self {
        Self::default()
    }

    /// A shape from untrusted sizes, which must be within the limits and not negative.
    pub fn from_sizes(sizes: &[i64]) -> Result<Self> {
        ensure!(sizes.iter().all(|&size| size >= 0), "the shape {sizes:?} has a negative size");
        let shape: Self = sizes.iter().map(|&size| size as usize).collect();
        shape.check()?;
        Ok(shape)
    }

    /// Refuses a shape beyond [`MAX_RANK`] or [`MAX_ELEMENTS`]. No product of a checked shape's sizes overflows.
    pub fn check(&self) -> Result<()> {
        ensure!(self.rank() <= MAX_RANK, "a shape of rank {} is beyond the limit of {MAX_RANK}", self.rank());
        if self.iter().fold(1usize, |count, &size| count.saturating_mul(size.max(1))) > MAX_ELEMENTS {
            bail!(ResourceExhausted, "the shape {self} is beyond the limit of {MAX_ELEMENTS} elements");
        }
        Ok(())
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.len()
    }

    /// The number of elements.
    #[inline]
    pub fn count(&self) -> usize {
        self.iter().product()
    }

    /// This shape with another size on one axis.
    pub fn with(&self, axis: usize, size: usize) -> Self {
        let mut shape = self.clone();
        shape[axis] = size;
        shape
    }

    /// The element counts before, along and after an axis.
    pub fn around(&self, axis: usize) -> [usize; 3] {
        [self[..axis].iter().product(), self[axis], self[axis + 1..].iter().product()]
    }

    /// How many elements one step along each axis skips.
    pub fn strides(&self) -> Dims {
        let mut strides: Dims = smallvec::smallvec![1; self.rank()];
        for axis in (1..self.rank()).rev() {
            strides[axis - 1] = strides[axis] * self[axis];
        }
        strides
    }

    /// The shape that both broadcast to, by NumPy's rule.
    pub fn broadcast(&self, other: &Self) -> Result<Self> {
        let (mut long, short) = if self.rank() >= other.rank() { (self.clone(), other) } else { (other.clone(), self) };
        for (size, &theirs) in long.iter_mut().rev().zip(short.iter().rev()) {
            ensure!(*size == theirs || *size == 1 || theirs == 1, "the shapes {self} and {other} do not broadcast");
            if *size == 1 {
                *size = theirs;
            }
        }
        Ok(long)
    }
}

impl Clone for Shape {
    #[inline]
    fn clone(&self) -> Self {
        Self(Dims::from_slice(self))
    }
}

impl Deref for Shape {
    type Target = [usize];
    #[inline]
    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl DerefMut for Shape {
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.0
    }
}

impl From<&[usize]> for Shape {
    fn from(sizes: &[usize]) -> Self {
        Self(Dims::from_slice(sizes))
    }
}

impl<const RANK: usize> From<[usize; RANK]> for Shape {
    fn from(sizes: [usize; RANK]) -> Self {
        sizes[..].into()
    }
}

impl From<Vec<usize>> for Shape {
    fn from(sizes: Vec<usize>) -> Self {
        sizes[..].into()
    }
}

impl From<&Shape> for Shape {
    fn from(shape: &Shape) -> Self {
        shape.clone()
    }
}

impl FromIterator<usize> for Shape {
    fn from_iter<I: IntoIterator<Item = usize>>(sizes: I) -> Self {
        Self(sizes.into_iter().collect())
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", &self[..])
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A shape whose rank, or some of whose sizes, may be unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PartialShape(pub Option<Vec<Option<usize>>>);

impl PartialShape {
    /// Whether `shape` agrees with everything that is known.
    pub fn admits(&self, shape: &[usize]) -> bool {
        self.0.as_ref().is_none_or(|sizes| {
            sizes.len() == shape.len()
                && sizes.iter().zip(shape).all(|(size, &got)| size.is_none_or(|size| size == got))
        })
    }

    /// The shape, if all of it is known.
    pub fn known(&self) -> Option<Shape> {
        self.0.as_ref()?.iter().copied().collect()
    }
}

impl From<&Shape> for PartialShape {
    fn from(shape: &Shape) -> Self {
        Self(Some(shape.iter().copied().map(Some).collect()))
    }
}

impl fmt::Display for PartialShape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some(sizes) = &self.0 else { return f.write_str("[...]") };
        let sizes: Vec<_> = sizes.iter().map(|size| size.map_or("?".into(), |size| size.to_string())).collect();
        write!(f, "[{}]", sizes.join(", "))
    }
}
