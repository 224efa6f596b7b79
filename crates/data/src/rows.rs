//! Rows in memory or in a file, read in any order.

use std::ops::Range;

use ringstep_tensor::{ByteString, Context, DType, Result, Shape, Tensor};

use crate::file::Extent;
use crate::held_bytes;

/// Rows this close are read together, since the system reads whole pages anyway.
const GAP_BYTES: usize = 4 << 10;
/// The most that is read at once, which then is still in the cache when it is copied.
const READ_BYTES: usize = 256 << 10;

/// An array that need not be in memory.
#[derive(Debug)]
pub struct Rows {
    dtype: DType,
    shape: Shape,
    home: Home,
}

#[derive(Debug)]
enum Home {
    Memory(Tensor),
    /// The elements and, for strings, the offsets that bound them.
    Disk(Extent, Option<Extent>),
}

impl From<Tensor> for Rows {
    fn from(tensor: Tensor) -> Self {
        Self { dtype: tensor.dtype(), shape: tensor.shape().clone(), home: Home::Memory(tensor) }
    }
}

impl Rows {
    pub(crate) fn on_disk(dtype: DType, shape: Shape, elements: Extent, bounds: Option<Extent>) -> Self {
        Self { dtype, shape, home: Home::Disk(elements, bounds) }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The shape of the whole.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The same rows in another shape.
    pub fn with_row_shape(self, row: &[usize]) -> Result<Self> {
        let shape: Shape = self.shape.iter().take(1).chain(row).copied().collect();
        match self.home {
            Home::Memory(tensor) => tensor.reshape(shape).map(Self::from),
            Home::Disk(..) => Ok(Self { shape, ..self }),
        }
    }

    /// The whole, if it is in memory.
    pub fn in_memory(&self) -> Option<&Tensor> {
        match &self.home {
            Home::Memory(tensor) => Some(tensor),
            Home::Disk(..) => None,
        }
    }

    /// The mean size of a row, and at least 1.
    pub fn row_bytes(&self) -> usize {
        let bytes = match &self.home {
            Home::Memory(tensor) if self.dtype == DType::String => held_bytes(tensor),
            Home::Memory(tensor) => tensor.bytes().len(),
            Home::Disk(elements, None) => elements.length() as usize,
            Home::Disk(elements, Some(_)) => elements.length() as usize + self.shape.count() * size_of::<Vec<u8>>(),
        };
        bytes.div_ceil(self.shape.first().map_or(1, |&rows| rows.max(1))).max(1)
    }

    fn width(&self) -> usize {
        self.shape.iter().skip(1).product()
    }

    /// Consecutive rows.
    pub fn read(&self, rows: Range<usize>) -> Result<Tensor> {
        let (elements, bounds) = match &self.home {
            Home::Memory(tensor) => return tensor.rows(rows),
            Home::Disk(elements, bounds) => (elements, bounds),
        };
        let (shape, first) = (self.shape.with(0, rows.len()), rows.start * self.width());
        let Some(bounds) = bounds else {
            return Tensor::filled_by(self.dtype, shape, |bytes| fill(elements, bytes, first * self.dtype.size()));
        };
        let mut offsets = vec![0u64; shape.count() + 1];
        fill(bounds, bytemuck::cast_slice_mut(&mut offsets), first * size_of::<u64>())?;
        let at = |offset: u64| (offset - offsets[0]) as usize;
        let mut bytes = vec![0; at(offsets[shape.count()])];
        fill(elements, &mut bytes, offsets[0] as usize)?;
        Tensor::from_strings(shape, offsets.windows(2).map(|pair| bytes[at(pair[0])..at(pair[1])].into()).collect())
    }

    /// The whole in parts, of which there is at least one.
    pub fn parts(&self) -> impl Iterator<Item = Result<Tensor>> {
        let count = self.shape.first().copied().unwrap_or(0);
        let step = if self.in_memory().is_some() { usize::MAX } else { READ_BYTES.div_ceil(self.row_bytes()) };
        (0..count.max(1)).step_by(step).map(move |start| match self.in_memory() {
            Some(whole) => Ok(whole.clone()),
            None => self.read(start..count.min(start + step)),
        })
    }

    /// These rows, in this order.
    pub fn pick(&self, rows: &[usize]) -> Result<Tensor> {
        if let Some(&first) = rows.first().filter(|_| rows.windows(2).all(|pair| pair[0] + 1 == pair[1])) {
            return self.read(first..first + rows.len());
        }
        let (shape, width) = (self.shape.with(0, rows.len()), self.width());
        if self.dtype == DType::String {
            let mut strings = vec![ByteString::default(); shape.count()];
            self.visit(rows, |part, first, picks| {
                copy_rows(part.strings()?, first, picks, &mut strings, width);
                Ok(())
            })?;
            return Tensor::from_strings(shape, strings);
        }
        Tensor::filled_by(self.dtype, shape, |bytes| {
            self.visit(rows, |part, first, picks| {
                copy_rows(part.bytes(), first, picks, bytes, width * self.dtype.size());
                Ok(())
            })
        })
    }

    /// Calls `copy` with stretches of rows, the first row of each, and which of them go where.
    fn visit(
        &self,
        rows: &[usize],
        mut copy: impl FnMut(&Tensor, usize, &[(usize, usize)]) -> Result<()>,
    ) -> Result<()> {
        let mut picks = Vec::from_iter(rows.iter().copied().zip(0..));
        if let Some(whole) = self.in_memory() {
            return copy(whole, 0, &picks);
        }
        picks.sort_unstable_by_key(|&(row, _)| row);
        let (gap, most) = (GAP_BYTES / self.row_bytes() + 1, READ_BYTES / self.row_bytes() + 1);
        for near in picks.chunk_by(|a, b| b.0 - a.0 <= gap && a.0 / most == b.0 / most) {
            let stretch = near[0].0..near[near.len() - 1].0 + 1;
            copy(&self.read(stretch.clone())?, stretch.start, near)?;
        }
        Ok(())
    }
}

fn fill(file: &Extent, bytes: &mut [u8], offset: usize) -> Result<()> {
    file.fill_at(bytes, offset as u64).context(|| "cannot read the data again")
}

fn copy_rows<T: Clone>(source: &[T], first: usize, picks: &[(usize, usize)], target: &mut [T], width: usize) {
    for &(row, slot) in picks {
        target[slot * width..][..width].clone_from_slice(&source[(row - first) * width..][..width]);
    }
}
