//! Activations, biases and losses, with their gradient ops.

use ringstep_ir::Expr;
use ringstep_tensor::{DType, Dims, Result, Shape, ensure};

use super::common::{along, expect_rank, formulas, widened};
use super::math::alongside;
use crate::Lowering;
use crate::registry::Registry;

const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
const SELU_ALPHA: f64 = 1.673_263_242_354_377_3;

pub(super) fn declare(ops: &mut Registry) {
    formulas!(ops, "(features: T) -> (activations: T) {T: type}", |cx, [x]| {
        Relu => x.relu(),
        Relu6 => x.relu().unless(x.greater_equal(6.0), 6.0),
        Elu => elu(x, 1.0),
        Selu => elu(x, SELU_ALPHA) * SELU_SCALE,
        Softplus => softplus(x),
        Softsign => x / (x.abs() + 1.0),
    });
    formulas!(ops, "(features: T) -> (activations: T) {alpha: float = 0.2, T: type = float32}", |cx, [x]| {
        LeakyRelu => x.when(x.greater(0.0), x * cx.attr::<f64>("alpha")?),
    });
    formulas!(ops, "(gradients: T, features: T) -> (backprops: T) {T: type}", |cx, [dy, x]| {
        ReluGrad => alongside(dy, x)?.when(x.greater(0.0), 0.0),
        Relu6Grad => alongside(dy, x)?.when(x.greater(0.0) & x.less(6.0), 0.0),
        SoftplusGrad => alongside(dy, x)? * x.sigmoid(),
        SoftsignGrad => alongside(dy, x)? / (x.abs() + 1.0).square(),
    });
    formulas!(ops, "(gradients: T, outputs: T) -> (backprops: T) {T: type}", |cx, [dy, y]| {
        EluGrad => alongside(dy, y)? * (y + 1.0).when(y.less(0.0), 1.0),
        SeluGrad => alongside(dy, y)? * (y + SELU_SCALE * SELU_ALPHA).when(y.less(0.0), SELU_SCALE),
    });
    formulas!(ops, "(gradients: T, features: T) -> (backprops: T) \
        {alpha: float = 0.2, T: type = float32}", |cx, [dy, x]| {
        LeakyReluGrad => alongside(dy, x)?.when(x.greater(0.0), dy * cx.attr::<f64>("alpha")?),
    });
    formulas!(ops, "(logits: T) -> (softmax: T) \
        {T: type}", |cx, [x]| { Softmax => widened(x).softmax()?.cast(x.dtype()), });
    formulas!(ops, "(logits: T) -> (logsoftmax: T) \
        {T: type}", |cx, [x]| { LogSoftmax => widened(x).log_softmax()?.cast(x.dtype()), });
    formulas!(ops, "(t: T) -> (output: T) {T: type}", |cx, [x]| {
        L2Loss => (widened(x).square().sum_to(&Shape::scalar())? * 0.5).cast(x.dtype()),
    });
    ops.op("BiasAdd(value: T, bias: T) -> (output: T) {T: type, data_format: string = 'NHWC'}", bias_add);
    ops.op("BiasAddV1(value: T, bias: T) -> (output: T) {T: type}", bias_add);
    ops.op("BiasAddGrad(out_backprop: T) -> (output: T) {T: type, data_format: string = 'NHWC'}", |cx| {
        let [dy] = cx.inputs()?;
        let channels = channel_axis(cx, dy)?;
        let others: Dims = (0..dy.rank()).filter(|&axis| axis != channels).collect();
        cx.output(dy.sum(&others)?.squeeze(&others)?)
    });
    ops.op("SoftmaxCrossEntropyWithLogits(features: T, labels: T) -> (loss: T, backprop: T) {T: type}", |cx| {
        let [logits, labels] = cx.inputs()?.map(widened);
        let logits = logits.broadcast_to(logits.shape().broadcast(&labels.shape())?)?;
        expect_rank(logits, 2, "the logits")?;
        cross_entropy(cx, logits, labels, logits.log_softmax()? * labels)
    });
    ops.op(
        "SparseSoftmaxCrossEntropyWithLogits(features: T, labels: Tlabels) -> (loss: T, backprop: T) {T: type, \
         Tlabels: type = int64}",
        sparse_cross_entropy,
    );
}

fn elu(x: Expr<'_>, alpha: f64) -> Expr<'_> {
    let negative = x.less(0.0);
    (x.when(negative, 0.0).expm1() * alpha).when(negative, x)
}

/// Both terms take the same side at 0, so that the gradient there is one half.
fn softplus(x: Expr<'_>) -> Expr<'_> {
    let negative = x.less(0.0);
    x.unless(negative, 0.0) + x.when(negative, -x).exp().log1p()
}

fn channel_axis(cx: &Lowering, x: Expr) -> Result<usize> {
    ensure!(x.rank() >= 2, "expected at least two axes but got the shape {}", x.shape());
    Ok(if cx.channels_first()? { 1 } else { x.rank() - 1 })
}

fn bias_add(cx: &mut Lowering) -> Result<()> {
    let [x, bias] = cx.inputs()?;
    let axis = channel_axis(cx, x)?;
    let (shape, given) = (x.shape(), bias.shape());
    ensure!(given[..] == [shape[axis]], "a bias of shape {given} does not fit axis {axis} of {shape}");
    cx.output(x + along(bias, axis, shape.rank())?)
}

fn sparse_cross_entropy(cx: &mut Lowering) -> Result<()> {
    let [logits, labels] = cx.inputs()?.map(widened);
    expect_rank(logits, 2, "the logits")?;
    let (shape, given) = (logits.shape(), labels.shape());
    ensure!(given[..] == shape[..1], "labels of shape {given} do not fit logits of shape {shape}");
    ensure!(shape[1] > 0, "there must be at least one class");
    let chosen = cx.checked_indices(labels, shape[1], "label")?.cast(DType::I32).one_hot(shape[1])?;
    cross_entropy(cx, logits, logits.literal(1.0).when(chosen, 0.0), logits.log_softmax()?.when(chosen, 0.0))
}

/// Outputs the loss, given the labels' share of each log-probability, and its gradient.
fn cross_entropy<'b>(cx: &mut Lowering<'_, 'b>, logits: Expr<'b>, labels: Expr<'b>, terms: Expr<'b>) -> Result<()> {
    let dtype = cx.attr("T")?;
    let loss = -terms.sum(&[1])?.squeeze(&[1])?;
    cx.output_all([loss.cast(dtype), (logits.softmax()? - labels).cast(dtype)])
}
