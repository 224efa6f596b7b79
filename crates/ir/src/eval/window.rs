//! Convolution and pooling, straight from their definitions.

use ringstep_tensor::{Element, Result, Shape};

use super::arithmetic::product;
use super::scalar::Wide;
use crate::{BinaryOp, Conv, ConvPass, Pool, PoolPass, Window};

/// The pixels of a batch of images, numbered in row-major order, and a window's taps between them.
struct Geometry<'a> {
    window: &'a Window,
    input: &'a Shape,
    output: &'a Shape,
}

impl Geometry<'_> {
    fn taps(&self) -> std::ops::Range<usize> {
        0..self.window.size.iter().product()
    }

    /// Maps a pixel of `from` to one of `to`, given how a coordinate, a tap's reach and a stride map on one axis.
    fn follow(
        &self,
        [from, to]: [&Shape; 2],
        (mut pixel, mut tap): (usize, usize),
        along: impl Fn(isize, isize, isize) -> Option<isize>,
    ) -> Option<usize> {
        let Window { size, strides, dilations, padding } = self.window;
        let (mut found, mut scale) = (0, 1);
        for axis in (0..size.len()).rev() {
            let reach = (tap % size[axis] * dilations[axis]) as isize - padding[axis][0] as isize;
            let at = along((pixel % from[axis + 1]) as isize, reach, strides[axis] as isize)?;
            found += scale * usize::try_from(at).ok().filter(|&at| at < to[axis + 1])?;
            (pixel, tap, scale) = (pixel / from[axis + 1], tap / size[axis], scale * to[axis + 1]);
        }
        Some(found + pixel * scale)
    }

    /// The input pixel that an output pixel reads through a tap, unless that is padding.
    fn source(&self, pixel: usize, tap: usize) -> Option<usize> {
        self.follow([self.output, self.input], (pixel, tap), |at, reach, stride| Some(at * stride + reach))
    }

    /// The output pixel that reads an input pixel through a tap, if there is one.
    fn reader(&self, pixel: usize, tap: usize) -> Option<usize> {
        let along =
            |at: isize, reach: isize, stride: isize| ((at - reach) % stride == 0).then(|| (at - reach) / stride);
        self.follow([self.input, self.output], (pixel, tap), along)
    }
}

fn sum<T: Element, W: Wide>(terms: impl Iterator<Item = W>) -> T {
    terms.fold(W::identity(BinaryOp::Add, T::DTYPE), |sum, term| sum.binary(BinaryOp::Add, term, T::DTYPE)).narrow()
}

pub(super) fn conv<T: Element, W: Wide>(conv: &Conv, first: &[T], second: &[T], result: &mut [T]) -> Result<()> {
    let [input, _, output] = &conv.shapes()?;
    let geometry = Geometry { window: &conv.window, input, output };
    let (channels, features) = (input[input.rank() - 1], conv.features);
    let (depth, width) = (channels / conv.groups, features / conv.groups);
    let weight = |tap: usize, channel: usize, feature: usize| second[(tap * depth + channel) * features + feature];
    for (index, element) in result.iter_mut().enumerate() {
        *element = match conv.pass {
            ConvPass::Forward => {
                let (pixel, feature) = (index / features, index % features);
                let taps = geometry.taps().filter_map(|tap| Some((tap, geometry.source(pixel, tap)?)));
                sum::<T, W>(taps.flat_map(|(tap, source)| {
                    let group = &first[source * channels + feature / width * depth..][..depth];
                    group.iter().enumerate().map(move |(channel, &x)| product(x, weight(tap, channel, feature)))
                }))
            }
            ConvPass::InputGrad => {
                let (pixel, channel) = (index / channels, index % channels);
                let taps = geometry.taps().filter_map(|tap| Some((tap, geometry.reader(pixel, tap)?)));
                sum::<T, W>(taps.flat_map(|(tap, reader)| {
                    let group = channel / depth * width..(channel / depth + 1) * width;
                    group.map(move |feature| {
                        product(first[reader * features + feature], weight(tap, channel % depth, feature))
                    })
                }))
            }
            ConvPass::FilterGrad => {
                let (tap, feature) = (index / features / depth, index % features);
                let channel = feature / width * depth + index / features % depth;
                sum::<T, W>((0..second.len() / features).filter_map(|pixel| {
                    Some(product(
                        first[geometry.source(pixel, tap)? * channels + channel],
                        second[pixel * features + feature],
                    ))
                }))
            }
        };
    }
    Ok(())
}

/// `last` is the second operand, or the first again if there is only one.
pub(super) fn pool<T: Element, W: Wide>(pool: &Pool, first: &[T], last: &[T], result: &mut [T]) -> Result<()> {
    let geometry = Geometry { window: &pool.window, input: &pool.input, output: &pool.output()? };
    let channels = pool.input[pool.input.rank() - 1];
    let geometry = &geometry;
    let element_at = move |index: usize| move |pixel: usize| pixel * channels + index % channels;
    let sources =
        |index| geometry.taps().filter_map(move |tap| geometry.source(index / channels, tap)).map(element_at(index));
    let readers =
        |index| geometry.taps().filter_map(move |tap| geometry.reader(index / channels, tap)).map(element_at(index));
    let winner = |index: usize| {
        sources(index).reduce(|best, next| {
            let (held, other) = (W::widen(first[best]), W::widen(first[next]));
            let beaten = other.order(held).map_or(held.order(held).is_some(), std::cmp::Ordering::is_gt);
            if beaten { next } else { best }
        })
    };
    for (index, element) in result.iter_mut().enumerate() {
        let wide = |at: usize| W::widen(last[at]);
        *element = match pool.pass {
            PoolPass::Max => winner(index).map_or(W::identity(BinaryOp::Max, T::DTYPE).narrow(), |at| first[at]),
            PoolPass::MaxPick => winner(index).map_or(T::zeroed(), |at| last[at]),
            PoolPass::Sum => sum(sources(index).map(wide)),
            PoolPass::SumGrad => sum(readers(index).map(wide)),
            PoolPass::MaxGrad => sum(readers(index).filter(|&reader| winner(reader) == Some(index)).map(wide)),
        };
    }
    Ok(())
}
