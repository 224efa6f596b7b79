//! Ops that look at each element of a sliding window: patches, morphological dilation, and the place of a maximum.

use ringstep_ir::{BinaryOp, Builder, Expr, Indexing, PoolPass, Prim, Span, Type, Window, gradients};
use ringstep_tensor::{DType, Dims, Result, Shape, ensure};

use crate::Lowering;
use crate::families::common::{alike, along, expect_same_shape, expect_shape, sizes};
use crate::families::gather::empty_segment;
use crate::families::pools;
use crate::families::window::Format;
use crate::registry::Registry;

/// Larger windows are gathered, so that the graph stays small.
const MAX_UNROLLED_TAPS: usize = 49;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "ExtractImagePatches(images: T) -> (patches: T) {ksizes: list(int), strides: list(int), rates: list(int), \
         T: type, padding: string}",
        |cx| patches(cx, 2),
    );
    ops.op(
        "ExtractVolumePatches(input: T) -> (patches: T) {ksizes: list(int), strides: list(int), T: type, \
         padding: string}",
        |cx| patches(cx, 3),
    );
    ops.op(
        "Dilation2D(input: T, filter: T) -> (output: T) {T: type, strides: list(int), rates: list(int), \
         padding: string}",
        |cx| {
            let [images, filter] = cx.inputs()?;
            cx.output(dilated(cx, images, filter)?)
        },
    );
    ops.op(
        "Dilation2DBackpropInput(input: T, filter: T, out_backprop: T) -> (in_backprop: T) {T: type, \
         strides: list(int), rates: list(int), padding: string}",
        |cx| dilation_gradient(cx, 0),
    );
    ops.op(
        "Dilation2DBackpropFilter(input: T, filter: T, out_backprop: T) -> (filter_backprop: T) {T: type, \
         strides: list(int), rates: list(int), padding: string}",
        |cx| dilation_gradient(cx, 1),
    );
    ops.op(
        "MaxPoolWithArgmax(input: T) -> (output: T, argmax: Targmax) {ksize: list(int), strides: list(int), \
         Targmax: type = int64, padding: string, include_batch_in_index: bool = false, T: type}",
        max_with_places,
    );
    alike!(ops, "(input: T, grad: T, argmax: Targmax) -> (output: T) {ksize: list(int), strides: list(int), \
         padding: string, include_batch_in_index: bool = false, Targmax: type, T: type}", {
        MaxPoolGradWithArgmax => |cx| {
            let ([x, dy], (flat, places, at)) = (cx.inputs()?, flat_places(cx)?);
            let zeros = cx.builder().zeros(&Type::new(dy.dtype(), flat))?;
            cx.output(zeros.scatter(places, dy, at, Some(BinaryOp::Add))?.reshape(x.shape())?)
        },
        MaxPoolGradGradWithArgmax => |cx| {
            let ([x, dx], (flat, places, at)) = (cx.inputs()?, flat_places(cx)?);
            expect_same_shape(x, dx)?;
            cx.output(dx.reshape(flat)?.gather(places, at)?)
        },
    });
}

/// For each spatial axis, the coordinates `[windows, taps]` that windows read. Those outside the image read as zero.
pub(super) struct Taps<'b>(pub Vec<Expr<'b>>);

impl<'b> Taps<'b> {
    fn of(builder: &'b Builder, window: &Window, images: &Shape) -> Result<Self> {
        let output = window.output(images, 1)?;
        let coordinates = |axis: usize| {
            let starts = builder.iota(DType::I64, output[axis + 1])? * window.strides[axis] as f64;
            let reach = builder.iota(DType::I64, window.size[axis])? * window.dilations[axis] as f64;
            Ok(starts.expand_dims(1)? + reach - window.padding[axis][0] as f64)
        };
        (0..window.size.len()).map(coordinates).collect::<Result<_>>().map(Self)
    }

    /// What each window holds: `[batch, windows.., taps, channels]`.
    pub fn read(&self, mut images: Expr<'b>) -> Result<Expr<'b>> {
        let rank = self.0.len();
        for (axis, coordinates) in self.0.iter().enumerate() {
            // Flat coordinates that are evenly spaced become a view.
            let (at, shape) = (Indexing { axis: 2 * axis + 1, batch: 0 }, images.shape());
            let split = [&shape[..at.axis], &coordinates.shape()[..], &shape[at.axis + 1..]].concat();
            images = images.gather(coordinates.reshape([coordinates.count()])?, at)?.reshape(split)?;
        }
        let (windows, taps) = ((0..rank).map(|axis| 2 * axis + 1), (0..rank).map(|axis| 2 * axis + 2));
        let order: Dims = [0].into_iter().chain(windows).chain(taps).chain([2 * rank + 1]).collect();
        let (images, taps) = (images.transpose(&order)?, rank + 1..2 * rank + 1);
        let shape = images.shape();
        images.reshape([&shape[..taps.start], &[shape[taps.clone()].iter().product(), shape[taps.end]]].concat())
    }

    /// The number of the pixel that each tap reads, from 1; 0 for padding.
    fn pixels(&self, images: Expr<'b>) -> Result<Expr<'b>> {
        let image = images.shape().with(0, 1).with(images.rank() - 1, 1);
        self.read(images.builder().iota(DType::I64, image.count())?.reshape(image)? + 1.0)
    }

    /// The largest of each window's `values` that is not padding. All of its gradient goes to the first such.
    pub fn largest(&self, images: Expr<'b>, values: Expr<'b>) -> Result<Expr<'b>> {
        let values = values.when(self.pixels(images)?.greater(0.0), empty_segment(values, BinaryOp::Max)?);
        let (axis, by_channel) = (values.rank() - 1, values.matrix_transpose()?);
        let first = by_channel.apply(Prim::ArgReduce(BinaryOp::Max, axis), &[])?;
        by_channel.gather(first, Indexing { axis, batch: axis })?.squeeze(&[axis])
    }
}

fn patches(cx: &mut Lowering, spatial: usize) -> Result<()> {
    let format = Format::new(cx, spatial)?;
    let (images, size) = (format.input(cx, 0)?, format.steps(&cx.attr::<Vec<i64>>("ksizes")?, "ksizes")?);
    let window = format.window(cx, &images.shape(), size, &cx.attr::<Vec<i64>>("strides")?)?;
    let patches = Taps::of(cx.builder(), &window, &images.shape())?.read(images)?;
    let shape = patches.shape();
    cx.output(patches.reshape([&shape[..=spatial], &[shape[spatial + 1] * shape[spatial + 2]]].concat())?)
}

fn dilated<'b>(cx: &Lowering<'_, 'b>, images: Expr<'b>, filter: Expr<'b>) -> Result<Expr<'b>> {
    let ([.., channels], [height, width, _]) = (sizes::<4>(images, "the images")?, sizes(filter, "the filter")?);
    expect_shape(filter, &[height, width, channels], "the filter")?;
    let (size, strides) = ([height, width][..].into(), cx.attr::<Vec<i64>>("strides")?);
    let window = Format::new(cx, 2)?.window(cx, &images.shape(), size, &strides)?;
    if images.dtype().is_float()
        && height * width <= MAX_UNROLLED_TAPS
        && window.output(&images.shape(), channels)?.count() > 0
    {
        return dilated_by_shifts(images, filter, &window);
    }
    let taps = Taps::of(cx.builder(), &window, &images.shape())?;
    taps.largest(images, taps.read(images)? + filter.reshape([height * width, channels])?)
}

fn dilation_gradient(cx: &mut Lowering, index: usize) -> Result<()> {
    let inputs = cx.inputs::<3>()?;
    let [images, filter, dy] = inputs.map(|x| if x.dtype().is_float() { x } else { x.cast(DType::F64) }.watched());
    let (y, x) = (dilated(cx, images, filter)?, [images, filter][index]);
    expect_same_shape(y, dy)?;
    cx.output(gradients(&[(y, dy)], &[x])?[0].unwrap_or(cx.builder().zeros(&x.ty())?).cast(inputs[0].dtype()))
}

/// One pass over shifted views of the images, which stores no window.
fn dilated_by_shifts<'b>(images: Expr<'b>, filter: Expr<'b>, window: &Window) -> Result<Expr<'b>> {
    let (mut padded, mut inside) = (images.shape(), Span::whole(&images.shape()));
    let output = window.output(&padded, padded[3])?;
    for (axis, [before, after]) in (1..).zip(&window.padding) {
        (inside[axis].start, padded[axis]) = (*before, before + padded[axis] + after);
    }
    let mut largest = empty_segment(images, BinaryOp::Max)?.broadcast_to(&output)?;
    let images = images.pad(inside, padded, images.literal(f64::NEG_INFINITY))?;
    for tap in (0..window.size[0]).flat_map(|y| (0..window.size[1]).map(move |x| [y, x])) {
        let (mut spans, mut weights) = (Span::whole(&output), filter);
        for (axis, at) in tap.into_iter().enumerate() {
            (spans[axis + 1].start, spans[axis + 1].step) =
                (at * window.dilations[axis], window.strides[axis] as isize);
            weights = weights.slice_axis(axis, at..at + 1)?;
        }
        let value = images.slice(spans)? + weights;
        largest = value.when(value.greater(largest), largest);
    }
    Ok(largest)
}

fn max_with_places(cx: &mut Lowering) -> Result<()> {
    let format = Format::new(cx, 2)?;
    let x = format.input(cx, 0)?;
    let ([batch, height, width, channels], pool) =
        (sizes(x, "the images")?, pools::describe(cx, format, 1, PoolPass::Max, x.shape())?);
    let taps = Taps::of(cx.builder(), &pool.window, &x.shape())?;
    let (largest, values, pixels) = (x.pool(None, pool)?, taps.read(x)?, taps.pixels(x)?);
    let wins = pixels.greater(0.0) & (values.equal(largest.expand_dims(3)?) | values.not_equal(values));
    // Taps read pixels in rising order, so the first that wins is the least.
    let first = (pixels - 1.0).when(wins, (height * width) as f64).reduce(BinaryOp::Min, &[3])?.squeeze(&[3])?;
    let before = if cx.attr("include_batch_in_index")? { height * width } else { 0 };
    let pixel = along(cx.builder().iota(DType::I64, batch)? * before as f64, 0, 4)? + first;
    let places = pixel * channels as f64 + cx.builder().iota(DType::I64, channels)?;
    cx.output_all([largest, places.cast(cx.attr("Targmax")?)])
}

/// The images' shape once it is flattened as `argmax` counts, and the places in it.
fn flat_places<'b>(cx: &mut Lowering<'_, 'b>) -> Result<(Shape, Expr<'b>, Indexing)> {
    let format = Format::new(cx, 2)?;
    let (x, places) = (format.input(cx, 0)?, cx.input(2)?);
    let pooled = pools::describe(cx, format, 3, PoolPass::Max, x.shape())?.output()?;
    ensure!(places.shape() == pooled, "{} is not the pooled shape of {}", places.shape(), x.shape());
    let axis = usize::from(!cx.attr::<bool>("include_batch_in_index")?);
    let len = x.shape()[axis..].iter().product();
    let flat = [&x.shape()[..axis], &[len]].concat();
    Ok((flat.into(), cx.checked_indices(places, len, "position")?, Indexing { axis, batch: axis }))
}
