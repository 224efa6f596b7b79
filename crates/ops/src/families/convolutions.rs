//! Convolutions and their gradient ops. A transposed convolution is the gradient with respect to the input.

use ringstep_ir::{Conv, ConvPass};
use ringstep_tensor::{Result, Shape, ensure};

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

fn forward(cx: &mut Lowering, spatial: usize, kind: Filter) -> Result<()> {
    let format = Format::new(cx, spatial)?;
    let (x, filter) = (format.input(cx, 0)?, cx.input(1)?);
    let conv = describe(cx, format, kind, ConvPass::Forward, x.shape(), &filter.shape())?;
    format.output(cx, x.conv(filter.reshape(filter_shape(&conv)?)?, conv)?)
}

fn input_gradient(cx: &mut Lowering, spatial: usize, kind: Filter) -> Result<()> {
    let format = Format::new(cx, spatial)?;
    let (sizes, filter, dy) = (cx.shape_input(0)?, cx.input(1)?, format.input(cx, 2)?);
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
    let (x, filter, dy) = (format.input(cx, 0)?, cx.shape_input(1)?, format.input(cx, 2)?);
    let conv = describe(cx, format, kind, ConvPass::FilterGrad, x.shape(), &filter)?;
    cx.output(x.conv(dy, conv)?.reshape(filter)?)
}
