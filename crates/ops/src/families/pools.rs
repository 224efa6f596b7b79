//! Max and average pooling, and their gradient ops.

use ringstep_ir::{BinaryOp, Expr, Pool, PoolPass};
use ringstep_tensor::{DType, Result, Shape, ensure};

use super::common::{along, widened};
use super::window::Format;
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    use PoolPass::{MaxGrad, MaxPick};
    ops.op(
        "MaxPool(input: T) -> (output: T) {T: type = float32, ksize: list(int), strides: list(int), \
         padding: string, explicit_paddings: list(int) = [], data_format: string = 'NHWC'}",
        |cx| max(cx, 2),
    );
    ops.op(
        "MaxPoolV2(input: T, ksize: int32, strides: int32) -> (output: T) {T: type = float32, padding: string, \
         data_format: string = 'NHWC'}",
        |cx| max(cx, 2),
    );
    ops.op(
        "MaxPool3D(input: T) -> (output: T) {ksize: list(int), strides: list(int), padding: string, \
         data_format: string = 'NDHWC', T: type}",
        |cx| max(cx, 3),
    );
    ops.op(
        "MaxPoolGrad(orig_input: T, orig_output: T, grad: T) -> (output: T) {ksize: list(int), strides: list(int), \
         padding: string, explicit_paddings: list(int) = [], data_format: string = 'NHWC', T: type = float32}",
        |cx| max_gradient(cx, 2, MaxGrad),
    );
    ops.op(
        "MaxPoolGradV2(orig_input: T, orig_output: T, grad: T, ksize: int32, strides: int32) -> (output: T) \
         {padding: string, data_format: string = 'NHWC', T: type = float32}",
        |cx| max_gradient(cx, 2, MaxGrad),
    );
    ops.op(
        "MaxPool3DGrad(orig_input: TInput, orig_output: TInput, grad: T) -> (output: T) {ksize: list(int), \
         strides: list(int), padding: string, data_format: string = 'NDHWC', T: type = float32, \
         TInput: type = float32}",
        |cx| max_gradient(cx, 3, MaxGrad),
    );
    ops.op(
        "MaxPoolGradGrad(orig_input: T, orig_output: T, grad: T) -> (output: T) {ksize: list(int), \
         strides: list(int), padding: string, data_format: string = 'NHWC', T: type}",
        |cx| max_gradient(cx, 2, MaxPick),
    );
    ops.op(
        "AvgPool(value: T) -> (output: T) {ksize: list(int), strides: list(int), padding: string, \
         data_format: string = 'NHWC', T: type}",
        |cx| average(cx, 2),
    );
    ops.op(
        "AvgPool3D(input: T) -> (output: T) {ksize: list(int), strides: list(int), padding: string, \
         data_format: string = 'NDHWC', T: type}",
        |cx| average(cx, 3),
    );
    ops.op(
        "AvgPoolGrad(orig_input_shape: int32, grad: T) -> (output: T) {ksize: list(int), strides: list(int), \
         padding: string, data_format: string = 'NHWC', T: type}",
        |cx| average_gradient(cx, 2),
    );
    ops.op(
        "AvgPool3DGrad(orig_input_shape: int32, grad: T) -> (output: T) {ksize: list(int), strides: list(int), \
         padding: string, data_format: string = 'NDHWC', T: type}",
        |cx| average_gradient(cx, 3),
    );
    ops.op(
        "MaxPoolGradGradV2(orig_input: T, orig_output: T, grad: T, ksize: int32, strides: int32) -> (output: T) \
         {padding: string, data_format: string = 'NHWC', T: type}",
        |cx| max_gradient(cx, 2, MaxPick),
    );
    ops.op(
        "MaxPool3DGradGrad(orig_input: T, orig_output: T, grad: T) -> (output: T) {ksize: list(int), \
         strides: list(int), padding: string, data_format: string = 'NDHWC', T: type}",
        |cx| max_gradient(cx, 3, MaxPick),
    );
}

/// The window's sizes and strides are attributes, or else the two inputs after the op's `tensors`.
fn steps(cx: &mut Lowering, tensors: usize) -> Result<[Vec<i64>; 2]> {
    Ok(match cx.input_count() > tensors {
        true => [cx.ints(tensors)?, cx.ints(tensors + 1)?],
        false => [cx.attr("ksize")?, cx.attr("strides")?],
    })
}

pub(super) fn describe(
    cx: &mut Lowering,
    format: Format,
    tensors: usize,
    pass: PoolPass,
    input: Shape,
) -> Result<Pool> {
    let [size, strides] = steps(cx, tensors)?;
    let window = format.window(cx, &input, format.steps(&size, "ksize")?, &strides)?;
    let covered = window.padding.iter().zip(&window.size).all(|(padding, size)| padding.iter().all(|side| side < size));
    ensure!(covered, "the padding must be smaller than the window");
    Ok(Pool { pass, window, input })
}

fn max(cx: &mut Lowering, spatial: usize) -> Result<()> {
    let format = Format::new(cx, spatial)?;
    let x = format.input(cx, 0)?;
    let [size, strides] = steps(cx, 1)?;
    if let [1, 1, 1, depth @ (2..)] = format.arrange(&size, "ksize")?[..] {
        let (shape, depth) = (x.shape(), depth as usize);
        let divides = size == strides && shape[3].is_multiple_of(depth);
        ensure!(divides, "windows of {depth} channels must have that stride, and divide {} channels", shape[3]);
        let groups = x.reshape([shape[0], shape[1], shape[2], shape[3] / depth, depth])?;
        return format.output(cx, groups.reduce(BinaryOp::Max, &[4])?.squeeze(&[4])?);
    }
    let pool = describe(cx, format, 1, PoolPass::Max, x.shape())?;
    format.output(cx, x.pool(None, pool)?)
}

fn max_gradient(cx: &mut Lowering, spatial: usize, pass: PoolPass) -> Result<()> {
    let format = Format::new(cx, spatial)?;
    let (x, y, gradient) = (format.input(cx, 0)?, format.input(cx, 1)?, format.input(cx, 2)?);
    let pool = describe(cx, format, 3, pass, x.shape())?;
    ensure!(pool.output()? == y.shape(), "{} is not the pooled shape of {}", y.shape(), x.shape());
    format.output(cx, x.cast(gradient.dtype()).pool(Some(gradient), pool)?)
}

/// One over the number of input elements in each window.
fn shares<'b>(like: Expr<'b>, pool: &Pool) -> Result<Expr<'b>> {
    let Pool { window, input, .. } = pool;
    let (output, mut count) = (pool.output()?, like.literal(1.0));
    for (axis, &[before, after]) in window.padding.iter().enumerate() {
        let size = window.size[axis] as f64;
        if before + after == 0 {
            count = count * size;
            continue;
        }
        let start = like.builder().iota(DType::F64, output[axis + 1])? * window.strides[axis] as f64 - before as f64;
        let inside = ((start + size).min(input[axis + 1] as f64) - start.max(0.0)).cast(like.dtype());
        count = count * along(inside, axis + 1, input.rank())?;
    }
    Ok(1.0 / count)
}

fn average(cx: &mut Lowering, spatial: usize) -> Result<()> {
    let format = Format::new(cx, spatial)?;
    let x = format.input(cx, 0)?;
    let (pool, wide) = (describe(cx, format, 1, PoolPass::Sum, x.shape())?, widened(x));
    let shares = shares(wide, &pool)?;
    format.output(cx, (wide.pool(None, pool)? * shares).cast(x.dtype()))
}

fn average_gradient(cx: &mut Lowering, spatial: usize) -> Result<()> {
    let format = Format::new(cx, spatial)?;
    let (input, dy) = (format.arrange(&cx.shape_input(0)?, "orig_input_shape")?, format.input(cx, 1)?);
    let (pool, wide) = (describe(cx, format, 2, PoolPass::SumGrad, input.into())?, widened(dy));
    ensure!(pool.output()? == dy.shape(), "{} is not the pooled shape of {}", dy.shape(), pool.input);
    format.output(cx, (wide * shares(wide, &pool)?).pool(None, pool)?.cast(dy.dtype()))
}
