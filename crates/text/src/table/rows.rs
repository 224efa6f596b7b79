//! The rows of a tensor as byte strings, so that one map serves every dtype and shape.

use std::borrow::Cow;

use ringstep_tensor::{ByteString, DType, Result, Shape, Tensor, ensure};

use crate::check_size;

/// The dtype and shape of a table's keys, or of its values.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct RowType {
    pub dtype: DType,
    pub shape: Shape,
}

/// A view of a tensor as rows.
pub(super) enum Rows<'a> {
    /// With the bytes of each row.
    Plain(&'a [u8], usize),
    /// With the strings of each row.
    Strings(&'a [ByteString], usize),
}

impl<'a> Rows<'a> {
    /// Where a row has several strings, each follows its length.
    #[inline(always)]
    pub fn get(&self, row: usize) -> Cow<'a, [u8]> {
        match *self {
            Self::Plain(bytes, width) => bytes[row * width..][..width].into(),
            Self::Strings(strings, 1) => strings[row][..].into(),
            Self::Strings(strings, width) => {
                let with_length =
                    |text: &'a ByteString| text.len().to_le_bytes().into_iter().chain(text.iter().copied());
                strings[row * width..][..width].iter().flat_map(with_length).collect()
            }
        }
    }
}

impl RowType {
    /// Scalars.
    pub fn scalar(dtype: DType) -> Self {
        Self { dtype, shape: Shape::scalar() }
    }

    /// The rows of a tensor, and the shape in which they lie.
    pub(super) fn rows<'a>(&self, tensor: &'a Tensor, what: &str) -> Result<(Rows<'a>, Shape)> {
        let (Self { dtype, shape }, found) = (self, tensor.shape());
        ensure!(tensor.dtype() == *dtype, "the table's {what} are {dtype}, not {}", tensor.dtype());
        ensure!(found.ends_with(shape), "{what} of shape {found} do not end in the table's shape {shape}");
        let rows = match tensor.strings() {
            Ok(strings) => Rows::Strings(strings, shape.count()),
            Err(_) => Rows::Plain(tensor.bytes(), shape.count() * dtype.size()),
        };
        Ok((rows, found[..found.rank() - shape.rank()].into()))
    }

    /// The elements of one row.
    pub(super) fn elements<'a>(&self, mut row: &'a [u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (size, count) = (self.dtype.size(), self.shape.count());
        (0..count).map_while(move |_| {
            let length = match (size, count) {
                (0, 1) => row.len(),
                (0, _) => usize::from_le_bytes(row.split_off(..size_of::<usize>())?.try_into().ok()?),
                _ => size,
            };
            row.split_off(..length)
        })
    }

    /// The tensor whose rows lie in the shape `outer`.
    #[inline]
    pub(super) fn tensor<R: AsRef<[u8]>>(&self, outer: &[usize], mut row: impl FnMut(usize) -> R) -> Result<Tensor> {
        let (shape, width) = (Shape::from([outer, &self.shape].concat()), self.shape.count() * self.dtype.size());
        if self.dtype.is_plain() {
            return Tensor::filled_by(self.dtype, shape, |bytes| {
                match width {
                    // Most tables give an int64, and a copy of a known size needs no call.
                    8 => {
                        bytes.chunks_exact_mut(8).enumerate().for_each(|(at, to)| to.copy_from_slice(row(at).as_ref()))
                    }
                    _ => bytes
                        .chunks_exact_mut(width.max(1))
                        .enumerate()
                        .for_each(|(at, to)| to.copy_from_slice(row(at).as_ref())),
                }
                Ok(())
            });
        }
        shape.check()?;
        check_size(shape.count(), 0)?;
        let (mut strings, mut bytes) = (Vec::with_capacity(shape.count()), 0);
        for row in (0..outer.iter().product()).map(row) {
            bytes += row.as_ref().len();
            check_size(0, bytes)?;
            strings.extend(self.elements(row.as_ref()).map(ByteString::from));
        }
        Tensor::from_strings(shape, strings)
    }
}
