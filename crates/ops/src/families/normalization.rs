//! Fused batch normalization and its gradient ops.

use ringstep_ir::{Expr, Type};
use ringstep_tensor::{Dims, Result, ensure};

use super::common::{along, expect_same_shape, widened};
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "FusedBatchNorm(x: T, scale: T, offset: T, mean: T, variance: T) -> (y: T, batch_mean: T, \
         batch_variance: T, reserve_space_1: T, reserve_space_2: T) {T: type, epsilon: float = 1e-04, \
         exponential_avg_factor: float = 1.0, data_format: string = 'NHWC', is_training: bool = true}",
        normalize,
    );
    ops.op(
        "FusedBatchNormV2(x: T, scale: U, offset: U, mean: U, variance: U) -> (y: T, batch_mean: U, \
         batch_variance: U, reserve_space_1: U, reserve_space_2: U) {T: type, U: type, epsilon: float = 1e-04, \
         exponential_avg_factor: float = 1.0, data_format: string = 'NHWC', is_training: bool = true}",
        normalize,
    );
    ops.op(
        "FusedBatchNormV3(x: T, scale: U, offset: U, mean: U, variance: U) -> (y: T, batch_mean: U, \
         batch_variance: U, reserve_space_1: U, reserve_space_2: U, reserve_space_3: U) {T: type, U: type, \
         epsilon: float = 1e-04, exponential_avg_factor: float = 1.0, data_format: string = 'NHWC', \
         is_training: bool = true}",
        |cx| {
            normalize(cx)?;
            cx.output(cx.builder().scalar(cx.attr("U")?, 0.0)?)
        },
    );
    ops.op(
        "FusedBatchNormGrad(y_backprop: T, x: T, scale: T, reserve_space_1: T, reserve_space_2: T) \
         -> (x_backprop: T, scale_backprop: T, offset_backprop: T, reserve_space_3: T, reserve_space_4: T) \
         {T: type, epsilon: float = 1e-04, data_format: string = 'NHWC', is_training: bool = true}",
        gradient,
    );
    ops.op(
        "FusedBatchNormGradV2(y_backprop: T, x: T, scale: float32, reserve_space_1: U, reserve_space_2: U) \
         -> (x_backprop: T, scale_backprop: U, offset_backprop: U, reserve_space_3: U, reserve_space_4: U) \
         {T: type, U: type, epsilon: float = 1e-04, data_format: string = 'NHWC', is_training: bool = true}",
        gradient,
    );
    ops.op(
        "FusedBatchNormGradV3(y_backprop: T, x: T, scale: float32, reserve_space_1: U, reserve_space_2: U, \
         reserve_space_3: U) -> (x_backprop: T, scale_backprop: U, offset_backprop: U, reserve_space_4: U, \
         reserve_space_5: U) {T: type, U: type, epsilon: float = 1e-04, data_format: string = 'NHWC', \
         is_training: bool = true}",
        gradient,
    );
}

/// Where the channels of a batch of images are.
struct Channels {
    axis: usize,
    count: usize,
    others: Dims,
}

impl Channels {
    fn of(cx: &Lowering, x: Expr) -> Result<Self> {
        ensure!((4..=5).contains(&x.rank()), "expected four or five axes but got the shape {}", x.shape());
        let axis = if cx.channels_first()? { 1 } else { x.rank() - 1 };
        Ok(Self { axis, count: x.size(axis)?, others: (0..x.rank()).filter(|&other| other != axis).collect() })
    }

    /// An input with one number per channel, ready to broadcast.
    fn input<'b>(&self, cx: &mut Lowering<'_, 'b>, index: usize) -> Result<Expr<'b>> {
        let vector = cx.input(index)?;
        let (shape, count) = (vector.shape(), self.count);
        ensure!(shape[..] == [count], "input {index} of shape {shape} does not fit {count} channels");
        along(vector, self.axis, self.others.len() + 1)
    }

    fn output<'b>(&self, cx: &mut Lowering<'_, 'b>, vectors: &[Expr<'b>]) -> Result<()> {
        vectors.iter().try_for_each(|vector| cx.output(vector.reshape([self.count])?))
    }
}

fn normalize(cx: &mut Lowering) -> Result<()> {
    let (x, training) = (widened(cx.input(0)?), cx.attr::<bool>("is_training")?);
    let channels = Channels::of(cx, x)?;
    let (mean, variance) = if training {
        let mean = x.mean(&channels.others)?;
        (mean, (x - mean.stop_gradient()).square().mean(&channels.others)?)
    } else {
        (channels.input(cx, 3)?, channels.input(cx, 4)?)
    };
    let factor = (variance + cx.attr::<f64>("epsilon")?).rsqrt() * channels.input(cx, 1)?;
    let y = (x - mean) * factor + channels.input(cx, 2)?;
    cx.output(y.cast(cx.attr("T")?))?;

    let mut running = [mean, variance];
    if training {
        let (samples, weight) = (x.count() / channels.count.max(1), cx.attr::<f64>("exponential_avg_factor")?);
        running[1] = variance * (samples as f64 / (samples.max(2) - 1) as f64);
        for (index, statistic) in (3..).zip(&mut running).filter(|_| weight != 1.0) {
            *statistic = channels.input(cx, index)? * (1.0 - weight) + *statistic * weight;
        }
    }
    channels.output(cx, &[running[0], running[1], mean, variance].map(Expr::stop_gradient))
}

fn gradient(cx: &mut Lowering) -> Result<()> {
    let [dy, x] = cx.inputs()?.map(widened);
    expect_same_shape(dy, x)?;
    let channels = Channels::of(cx, x)?;
    let (scale, mean, variance) = (channels.input(cx, 2)?, channels.input(cx, 3)?, channels.input(cx, 4)?);
    let precision = (variance + cx.attr::<f64>("epsilon")?).rsqrt();
    let (normalized, axes) = ((x - mean) * precision, &channels.others);
    let through_statistics = dy.mean(axes)? + normalized * (dy * normalized).mean(axes)?;
    let dx = if cx.attr("is_training")? { dy - through_statistics } else { dy } * (scale * precision);
    cx.output(dx.cast(cx.attr("T")?))?;
    channels.output(cx, &[(dy * normalized).sum(axes)?, dy.sum(axes)?])?;
    cx.output_all([cx.builder().zeros(&Type::new(scale.dtype(), [0]))?; 2])
}
