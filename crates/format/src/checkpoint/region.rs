//! Rectangular parts of a tensor: the slices that a checkpoint stores, and those that partitioned variables hold.

use std::ops::Range;

use ringstep_tensor::{DType, Result, Shape, Tensor, bail, ensure, error};

use crate::proto::TensorSliceProto;
use crate::proto::tensor_slice_proto::Extent;

/// A block of elements within a larger shape.
#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    whole: Shape,
    start: Vec<usize>,
    size: Shape,
}

impl Region {
    /// The region that a stored slice covers.
    pub fn from_proto(whole: &Shape, slice: &TensorSliceProto) -> Result<Self> {
        let axis = |(extent, &limit): (&Extent, &usize)| {
            let start = usize::try_from(extent.start).ok()?;
            let size = extent.length.map_or(Some(limit), |length| usize::try_from(length).ok())?;
            (start.checked_add(size)? <= limit).then_some((start, size))
        };
        let axes: Option<(Vec<_>, Vec<_>)> = slice.extent.iter().zip(whole.iter()).map(axis).collect();
        match axes {
            Some((start, size)) if slice.extent.len() == whole.rank() => {
                Ok(Self { whole: whole.clone(), start, size: size.into() })
            }
            _ => bail!(DataLoss, "a slice lies outside the shape {whole}"),
        }
    }

    /// The region that a restore op names, such as `10 5 0,2:-`: the whole shape, then each axis's start and length.
    pub fn parse(text: &str) -> Result<Self> {
        let extent = |axis: &str| match axis.split_once(',') {
            Some((start, length)) => Some(Extent { start: start.parse().ok()?, length: Some(length.parse().ok()?) }),
            None => (axis == "-").then(Extent::default),
        };
        let parts = text.rsplit_once(' ').and_then(|(sizes, axes)| {
            let sizes: Option<Vec<i64>> = sizes.split(' ').map(|size| size.parse().ok()).collect();
            Some((sizes?, TensorSliceProto { extent: axes.split(':').map(extent).collect::<Option<_>>()? }))
        });
        let (sizes, slice) = parts.ok_or_else(|| error!(InvalidArgument, "`{text}` does not describe a slice"))?;
        Self::from_proto(&Shape::from_sizes(&sizes)?, &slice)
    }

    /// The form in which it is stored, where an axis that is not cut has no length.
    pub fn to_proto(&self) -> TensorSliceProto {
        let extent = |axis: usize| Extent {
            start: self.start[axis] as i64,
            length: (self.size[axis] != self.whole[axis]).then_some(self.size[axis] as i64),
        };
        TensorSliceProto { extent: (0..self.whole.rank()).map(extent).collect() }
    }

    /// The shape that it is a part of.
    pub fn whole(&self) -> &Shape {
        &self.whole
    }

    /// The region's own shape.
    pub fn shape(&self) -> &Shape {
        &self.size
    }

    /// For each contiguous run of elements, where it lies in the region and where in the whole.
    pub fn runs(&self) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        let cut_axis = (0..self.size.rank()).rfind(|&axis| self.size[axis] != self.whole[axis]).unwrap_or(0);
        let length: usize = self.size[cut_axis..].iter().product();
        let strides = self.whole.strides();
        let origin: usize = self.start.iter().zip(&strides).map(|(start, stride)| start * stride).sum();
        (0..self.size.count().checked_div(length).unwrap_or(0)).map(move |run| {
            let (mut rest, mut offset) = (run, origin);
            for axis in (0..cut_axis).rev() {
                offset += rest % self.size[axis] * strides[axis];
                rest /= self.size[axis];
            }
            (run * length..(run + 1) * length, offset..offset + length)
        })
    }

    /// A copy of this region of a tensor.
    pub fn extract(&self, whole: &Tensor) -> Result<Tensor> {
        ensure!(*whole.shape() == self.whole, "expected the shape {} but found {}", self.whole, whole.shape());
        let mut part = Tensor::zeros(whole.dtype(), &self.size)?;
        copy_runs(whole, &mut part, self.runs().map(|(inside, outside)| (outside, inside)))?;
        Ok(part)
    }

    /// Overwrites this region of a tensor.
    pub fn insert(&self, part: &Tensor, whole: &mut Tensor) -> Result<()> {
        let fits = (part.shape(), whole.shape(), part.dtype()) == (&self.size, &self.whole, whole.dtype());
        ensure!(fits, "a {} slice of shape {} does not fit its place", part.dtype(), part.shape());
        copy_runs(part, whole, self.runs())
    }
}

fn copy_runs(
    source: &Tensor,
    target: &mut Tensor,
    runs: impl Iterator<Item = (Range<usize>, Range<usize>)>,
) -> Result<()> {
    if source.dtype() == DType::String {
        let (strings, mut result) = (source.strings()?, target.strings()?.to_vec());
        runs.for_each(|(from, to)| result[to].clone_from_slice(&strings[from]));
        *target = Tensor::from_strings(target.shape(), result)?;
    } else {
        let in_bytes = |run: Range<usize>| run.start * source.dtype().size()..run.end * source.dtype().size();
        let (bytes, result) = (source.bytes(), target.bytes_mut()?);
        runs.for_each(|(from, to)| result[in_bytes(to)].copy_from_slice(&bytes[in_bytes(from)]));
    }
    Ok(())
}

/// The index key of one slice of a tensor, in an encoding whose bytes sort as its fields do.
pub fn slice_key(name: &[u8], slice: &TensorSliceProto) -> Vec<u8> {
    let mut key = vec![0];
    for &byte in name {
        key.push(byte);
        // The two extreme bytes are escaped by their complement.
        key.extend(matches!(byte, 0 | 0xff).then_some(!byte));
    }
    key.extend([0, 1]);
    match slice.extent.len() {
        0 => key.push(0),
        rank => key.extend([1, rank as u8]),
    }
    for number in slice.extent.iter().flat_map(|extent| [extent.start, extent.length.unwrap_or(-1)]) {
        // Big-endian in as few bytes as fit, with one leading bit flipped for each byte.
        let magnitude_bits = 64 - number.max(!number).leading_zeros() as usize;
        let length = magnitude_bits / 7 + 1;
        let marked = i128::from(number) ^ (((1 << length) - 1) << (7 * length));
        key.extend(&marked.to_be_bytes()[16 - length..]);
    }
    key
}
