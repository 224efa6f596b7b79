//! Convolutions and their gradient ops. A transposed convolution is the gradient with respect to the input.

use ringstep_ir::{Conv, ConvPass, Expr};
use ringstep_tensor::{Result, Shape, ensure};

use super::common::{alike, expect_rank, widened};
use super::images::resize::{bilinear, resized};
use super::padding::{margins, mirrored};
use super::window::Format;
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    use Filter::{Depthwise, Grouped};
    ops.op(
        "Conv2D(input: T, filter: T) -> (output: T) {T: type, strides: list(int), use_cudnn_on_gpu: bool = true, \
         padding: string, explicit_paddings: list(int) = [], data_format: string = 'NHWC', \
         dilations: list(int) = [1, 1, 1, 1]}",
        |cx| forward(cx, 2, Grouped),
    );
    ops.op(
        "Conv2DBackpropInput(input_sizes: int32, filter: T, out_backprop: T) -> (output: T) {T: type, \
         strides: list(int), use_cudnn_on_gpu: bool = true, padding: string, explicit_paddings: list(int) = [], \
         data_format: string = 'NHWC', dilations: list(int) = [1, 1, 1, 1]}",
        |cx| input_gradient(cx, 2, Grouped),
    );
    ops.op(
        "Conv2DBackpropFilter(input: T, filter_sizes: int32, out_backprop: T) -> (output: T) {T: type, \
         strides: list(int), use_cudnn_on_gpu: bool = true, padding: string, explicit_paddings: list(int) = [], \
         data_format: string = 'NHWC', dilations: list(int) = [1, 1, 1, 1]}",
        |cx| filter_gradient(cx, 2, Grouped),
    );
    ops.op(
        "Conv3D(input: T, filter: T) -> (output: T) {T: type, strides: list(int), padding: string, \
         data_format: string = 'NDHWC', dilations: list(int) = [1, 1, 1, 1, 1]}",
        |cx| forward(cx, 3, Grouped),
    );
    ops.op(
        "Conv3DBackpropInputV2(input_sizes: Tshape, filter: T, out_backprop: T) -> (output: T) {T: type, \
         strides: list(int), padding: string, data_format: string = 'NDHWC', dilations: list(int) = [1, 1, 1, 1, \
         1], Tshape: type = int32}",
        |cx| input_gradient(cx, 3, Grouped),
    );
    ops.op(
        "Conv3DBackpropFilterV2(input: T, filter_sizes: int32, out_backprop: T) -> (output: T) {T: type, \
         strides: list(int), padding: string, data_format: string = 'NDHWC', dilations: list(int) = [1, 1, 1, 1, \
         1]}",
        |cx| filter_gradient(cx, 3, Grouped),
    );
    ops.op(
        "DepthwiseConv2dNative(input: T, filter: T) -> (output: T) {T: type, strides: list(int), padding: string, \
         explicit_paddings: list(int) = [], data_format: string = 'NHWC', dilations: list(int) = [1, 1, 1, 1]}",
        |cx| forward(cx, 2, Depthwise),
    );
    ops.op(
        "DepthwiseConv2dNativeBackpropInput(input_sizes: int32, filter: T, out_backprop: T) -> (output: T) \
         {T: type, strides: list(int), padding: string, explicit_paddings: list(int) = [], \
         data_format: string = 'NHWC', dilations: list(int) = [1, 1, 1, 1]}",
        |cx| input_gradient(cx, 2, Depthwise),
    );
    ops.op(
        "DepthwiseConv2dNativeBackpropFilter(input: T, filter_sizes: int32, out_backprop: T) -> (output: T) \
         {T: type, strides: list(int), padding: string, explicit_paddings: list(int) = [], \
         data_format: string = 'NHWC', dilations: list(int) = [1, 1, 1, 1]}",
        |cx| filter_gradient(cx, 2, Depthwise),
    );
    ops.op(
        "Conv(input: T, filter: T) -> (output: T) {T: type, strides: list(int), padding: string, \
         explicit_paddings: list(int) = [], data_format: string = 'CHANNELS_LAST', dilations: list(int) = [], \
         batch_dims: int = 1, groups: int = 1}",
        any_rank,
    );
    alike!(ops, "(input: T, filter: T, out_backprop: T) -> (output: T) {T: type, strides: list(int), \
         use_cudnn_on_gpu: bool = true, padding: string, explicit_paddings: list(int) = [], \
         data_format: string = 'NHWC', dilations: list(int) = [1, 1, 1, 1]}", {
        Conv2DBackpropInputV2 => |cx| input_gradient(cx, 2, Grouped),
        Conv2DBackpropFilterV2 => |cx| filter_gradient(cx, 2, Grouped),
    });
    alike!(ops, "(input: T, filter: T, out_backprop: T) -> (output: T) {T: type, strides: list(int), \
         padding: string, dilations: list(int) = [1, 1, 1, 1, 1]}", {
        Conv3DBackpropInput => |cx| input_gradient(cx, 3, Grouped),
        Conv3DBackpropFilter => |cx| filter_gradient(cx, 3, Grouped),
    });
    ops.op(
        "FusedPadConv2D(input: T, paddings: int32, filter: T) -> (output: T) {T: type, mode: string, \
         strides: list(int), padding: string}",
        |cx| cx.input(0).and_then(|images| after_mirroring(cx, images)),
    );
    ops.op(
        "FusedResizeAndPadConv2D(input: T, size: int32, paddings: int32, filter: T) -> (output: T) {T: type, \
         resize_align_corners: bool = false, mode: string, strides: list(int), padding: string}",
        |cx| {
            let (images, size) = (cx.input(0)?, cx.shape_input(1)?);
            after_mirroring(cx, resized(cx, widened(images), &size, bilinear)?.cast(images.dtype()))
        },
    );
}

/// What the last two axes of a filter are.
#[derive(Clone, Copy, PartialEq)]
enum Filter {
    /// The channels of one group, and all features.
    Grouped,
    /// All channels, and the features of each.
    Depthwise,
}

fn describe(cx: &Lowering, format: Format, kind: Filter, pass: ConvPass, input: Shape, filter: &Shape) -> Result<Conv> {
    ensure!(filter.rank() == format.rank, "the filter must have rank {}, not the shape {filter}", format.rank);
    let (spatial, channels) = (format.rank - 2, input[format.rank - 1]);
    let (depth, width) = (filter[spatial], filter[spatial + 1]);
    let fits = depth > 0 && if kind == Filter::Depthwise { channels == depth } else { channels.is_multiple_of(depth) };
    ensure!(fits, "a filter of shape {filter} does not fit {channels} channels");
    let (groups, features) = if kind == Filter::Depthwise { (depth, depth * width) } else { (channels / depth, width) };
    let window = format.window(cx, &input, filter[..spatial].into(), &cx.attr::<Vec<i64>>("strides")?)?;
    Ok(Conv { pass, window, input, features, groups })
}

fn filter_shape(conv: &Conv) -> Result<Shape> {
    conv.shapes().map(|[_, filter, _]| filter)
}

fn convolve<'b>(cx: &Lowering, format: Format, kind: Filter, x: Expr<'b>, filter: Expr<'b>) -> Result<Expr<'b>> {
    let conv = describe(cx, format, kind, ConvPass::Forward, x.shape(), &filter.shape())?;
    x.conv(filter.reshape(filter_shape(&conv)?)?, conv)
}

fn forward(cx: &mut Lowering, spatial: usize, kind: Filter) -> Result<()> {
    let format = Format::new(cx, spatial)?;
    let (x, filter) = (format.input(cx, 0)?, cx.input(1)?);
    format.output(cx, convolve(cx, format, kind, x, filter)?)
}

/// The filter tells how many axes are spatial, and those before them are one batch.
fn any_rank(cx: &mut Lowering) -> Result<()> {
    let ([x, filter], batch_rank) = (cx.inputs()?, cx.attr::<usize>("batch_dims")?);
    let fits = (3..=5).contains(&filter.rank()) && x.rank() + 1 == batch_rank + filter.rank();
    ensure!(fits, "a filter of shape {} does not fit {} with batch_dims = {batch_rank}", filter.shape(), x.shape());
    let (format, shape) = (Format::new(cx, filter.rank() - 2)?, x.shape());
    let (batch, image) = shape.split_at(batch_rank);
    let images = x.reshape([&[batch.iter().product()], image].concat())?.move_axis(format.channels, format.rank - 1)?;
    let y = convolve(cx, format, Filter::Grouped, images, filter)?.move_axis(format.rank - 1, format.channels)?;
    cx.output(y.reshape([batch, &y.shape()[1..]].concat())?)
}

/// The op's last inputs are the margins and the filter.
fn after_mirroring<'b>(cx: &mut Lowering<'_, 'b>, images: Expr<'b>) -> Result<()> {
    expect_rank(images, 4, "the images")?;
    let (margins, filter) = (margins(cx, cx.input_count() - 2, 4)?, cx.input(cx.input_count() - 1)?);
    ensure!([margins[0], margins[3]] == [[0, 0]; 2], "only the height and the width can be padded");
    cx.output(convolve(cx, Format::new(cx, 2)?, Filter::Grouped, mirrored(cx, images, &margins)?, filter)?)
}

/// The shape that an input gives: by its value if the op calls it sizes, or else by its own shape.
fn given_shape(cx: &mut Lowering, index: usize) -> Result<Shape> {
    let holds_sizes = cx.instruction.op().is_some_and(|op| op.signature().inputs[index].name.ends_with("sizes"));
    if holds_sizes { cx.shape_input(index) } else { Ok(cx.input(index)?.shape()) }
}

fn input_gradient(cx: &mut Lowering, spatial: usize, kind: Filter) -> Result<()> {
    let format = Format::new(cx, spatial)?;
    let (sizes, filter, dy) = (given_shape(cx, 0)?, cx.input(1)?, format.input(cx, 2)?);
    let input = match sizes.rank() == spatial {
        true => [&[dy.size(0)?], &sizes[..], &[filter.size(spatial)?]].concat(),
        false => format.arrange(&sizes, "input_sizes")?,
    };
    let input = Shape::from(input);
    input.check()?;
    let conv = describe(cx, format, kind, ConvPass::InputGrad, input, &filter.shape())?;
    format.output(cx, dy.conv(filter.reshape(filter_shape(&conv)?)?, conv)?)
}

fn filter_gradient(cx: &mut Lowering, spatial: usize, kind: Filter) -> Result<()> {
    let format = Format::new(cx, spatial)?;
    let (x, filter, dy) = (format.input(cx, 0)?, given_shape(cx, 1)?, format.input(cx, 2)?);
    let conv = describe(cx, format, kind, ConvPass::FilterGrad, x.shape(), &filter)?;
    cx.output(x.conv(dy, conv)?.reshape(filter)?)
}
