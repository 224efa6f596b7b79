//! Batch normalization and local response normalization, with their gradient ops.

use ringstep_ir::{Expr, Pool, PoolPass, Span, Type, Window};
use ringstep_tensor::{Dims, Result, ensure};

use super::common::{along, expect_rank, expect_same_shape, widened};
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
    ops.op(
        "BatchNormWithGlobalNormalization(t: T, m: T, v: T, beta: T, gamma: T) -> (result: T) {T: type, \
         variance_epsilon: float, scale_after_normalization: bool}",
        |cx| {
            let (x, channels, [mean, precision, scale]) = global_statistics(cx, 4)?;
            let offset = channels.input(cx, 3)?;
            cx.output((x - mean) * (precision * scale) + offset)
        },
    );
    ops.op(
        "BatchNormWithGlobalNormalizationGrad(t: T, m: T, v: T, gamma: T, backprop: T) -> (dx: T, dm: T, dv: T, \
         db: T, dg: T) {T: type, variance_epsilon: float, scale_after_normalization: bool}",
        global_gradient,
    );
    ops.op(
        "LRN(input: T) -> (output: T) {depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, \
         beta: float = 0.5, T: type = float32}",
        |cx| {
            let x = widened(cx.input(0)?);
            cx.output((x * damping(cx, local_energy(cx, x)?)?).cast(cx.attr("T")?))
        },
    );
    ops.op(
        "LRNGrad(input_grads: T, input_image: T, output_image: T) -> (output: T) {depth_radius: int = 5, \
         bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5, T: type = float32}",
        |cx| {
            let [dy, x, y] = cx.inputs()?.map(widened);
            expect_same_shape(dy, x).and(expect_same_shape(y, x))?;
            let (energy, slope) = (local_energy(cx, x)?, 2.0 * cx.attr::<f64>("alpha")? * cx.attr::<f64>("beta")?);
            let dx = dy * damping(cx, energy)? - x * slope * across_channels(cx, dy * y / energy)?;
            cx.output(dx.cast(cx.attr("T")?))
        },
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

/// The images and their channels, with each channel's mean, inverse deviation and scale.
fn global_statistics<'b>(cx: &mut Lowering<'_, 'b>, scale_index: usize) -> Result<(Expr<'b>, Channels, [Expr<'b>; 3])> {
    let x = cx.input(0)?;
    expect_rank(x, 4, "the images")?;
    let channels = Channels::of(cx, x)?;
    let (mean, variance, scale) = (channels.input(cx, 1)?, channels.input(cx, 2)?, channels.input(cx, scale_index)?);
    let scale = if cx.attr("scale_after_normalization")? { scale } else { scale.literal(1.0) };
    Ok((x, channels, [mean, (variance + cx.attr::<f64>("variance_epsilon")?).rsqrt(), scale]))
}

fn global_gradient(cx: &mut Lowering) -> Result<()> {
    let ((x, channels, [mean, precision, scale]), dy) = (global_statistics(cx, 3)?, cx.input(4)?);
    expect_same_shape(dy, x)?;
    let (total, moment) = (dy.sum(&channels.others)?, (dy * (x - mean)).sum(&channels.others)?);
    let (factor, is_scaled) = (precision * scale, cx.attr::<bool>("scale_after_normalization")?);
    cx.output(dy * factor)?;
    let by_scale = moment * precision * f64::from(is_scaled);
    channels.output(cx, &[-total * factor, moment * factor * precision.square() * -0.5, total, by_scale])
}

/// The sum over each channel's neighbours within `depth_radius`.
fn across_channels<'b>(cx: &Lowering, x: Expr<'b>) -> Result<Expr<'b>> {
    /// Up to this radius, shifted views that fuse are faster than a pooling.
    const FUSED_RADIUS: usize = 8;
    let [pixels, channels, _] = x.shape().around(3);
    let radius = cx.attr::<usize>("depth_radius")?.min(channels.saturating_sub(1));
    if radius > FUSED_RADIUS {
        let (size, unit) = ([2 * radius + 1][..].into(), Dims::from_slice(&[1]));
        let window = Window { size, strides: unit.clone(), dilations: unit, padding: vec![[radius; 2]] };
        let pool = Pool { pass: PoolPass::Sum, window, input: [1, channels, pixels].into() };
        let columns = x.reshape([1, pixels, channels])?.matrix_transpose()?;
        return columns.pool(None, pool)?.matrix_transpose()?.reshape(x.shape());
    }
    let mut spans = Span::whole(&x.shape());
    spans[3].start = radius;
    let padded = x.pad(spans, x.shape().with(3, channels + 2 * radius), x.literal(0.0))?;
    let shifted = |by: usize| padded.slice_axis(3, by..by + channels);
    (1..=2 * radius).try_fold(shifted(0)?, |sum, by| Ok(sum + shifted(by)?))
}

fn local_energy<'b>(cx: &Lowering, x: Expr<'b>) -> Result<Expr<'b>> {
    expect_rank(x, 4, "the images")?;
    Ok(across_channels(cx, x.square())? * cx.attr::<f64>("alpha")? + cx.attr::<f64>("bias")?)
}

/// The energy to the power of `-beta`. Roots are far cheaper than the general power.
fn damping<'b>(cx: &Lowering, energy: Expr<'b>) -> Result<Expr<'b>> {
    Ok(match cx.attr::<f64>("beta")? {
        0.5 => energy.rsqrt(),
        0.75 => energy.rsqrt() * energy.rsqrt().sqrt(),
        1.0 => 1.0 / energy,
        beta => (energy.log() * -beta).exp(),
    })
}
