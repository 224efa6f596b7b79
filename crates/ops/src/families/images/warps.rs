//! Reading images at other coordinates: projective transforms and glimpses.

use ringstep_ir::{BinaryOp, Expr, Indexing};
use ringstep_tensor::{DType, Result, ensure};

use crate::Lowering;
use crate::families::common::{alike, along, expect_rank, expect_shape, parts, round_outwards, sizes};
use crate::families::random::stream::Stream;
use crate::families::random::{normal, uniform};
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "ImageProjectiveTransformV2(images: dtype, transforms: float32, output_shape: int32) -> \
         (transformed_images: dtype) {dtype: type, interpolation: string, fill_mode: string = 'CONSTANT'}",
        project,
    );
    ops.op(
        "ImageProjectiveTransformV3(images: dtype, transforms: float32, output_shape: int32, fill_value: float32) -> \
         (transformed_images: dtype) {dtype: type, interpolation: string, fill_mode: string = 'CONSTANT'}",
        project,
    );
    alike!(ops, "(input: float32, size: int32, offsets: float32) -> (glimpse: float32) {centered: bool = true, \
         normalized: bool = true, uniform_noise: bool = true, noise: string = 'uniform'}", {
        ExtractGlimpse => |cx| glimpse(cx, true),
        ExtractGlimpseV2 => |cx| glimpse(cx, cx.attr::<bool>("normalized")? && cx.attr("centered")?),
    });
}

/// Each image's pixels at whole coordinates `[batch, height, width]`, and `fill` for those outside it.
fn pixels<'b>(images: Expr<'b>, y: Expr<'b>, x: Expr<'b>, fill: Expr<'b>) -> Result<Expr<'b>> {
    let [batch, height, width, channels] = sizes(images, "the images")?;
    let is_inside = y.greater_equal(0.0) & y.less(height as f64) & x.greater_equal(0.0) & x.less(width as f64);
    // Float32 counts this far exactly, and its arithmetic fuses.
    let (exact, whole) = if height * width <= 1 << 24 { (DType::F32, DType::I32) } else { (DType::F64, DType::I64) };
    let at = (y.cast(exact) * width as f64 + x.cast(exact)).when(is_inside, -1.0).cast(whole);
    let at = at.broadcast_to(at.shape().with(0, batch))?;
    let found = images.reshape([batch, height * width, channels])?.gather(at, Indexing { axis: 1, batch: 1 })?;
    Ok(if fill.is_all(0.0) { found } else { found.when(is_inside.expand_dims(3)?, fill) })
}

/// What lies beyond an image's edges.
#[derive(Clone, Copy)]
enum Beyond {
    Constant,
    Nearest,
    Reflect,
    Wrap,
}

impl Beyond {
    /// Where a coordinate on an axis of this length is read.
    fn map(self, at: Expr<'_>, len: usize) -> Expr<'_> {
        let (len, last) = (len as f64, len as f64 - 1.0);
        let (is_before, distance) = (at.less(0.0), at.abs());
        let folded = match self {
            Self::Constant => return at,
            Self::Reflect if len > 1.0 => {
                let turn = distance - (distance / (2.0 * len)).floor() * (2.0 * len);
                let before = (2.0 * len - turn).when(turn.greater(len), turn - 1.0);
                before.when(is_before, (2.0 * len - turn - 1.0).when(turn.greater_equal(len), turn))
            }
            // TensorFlow counts turns of one pixel less than it takes back.
            Self::Wrap if len > 1.0 => {
                let turns = (distance / last).floor();
                at + len * (turns + 1.0).when(is_before, -turns)
            }
            _ => at,
        };
        folded.when(is_before | at.greater(last), at).max(0.0).min(last)
    }
}

fn project(cx: &mut Lowering) -> Result<()> {
    use Beyond::{Constant, Nearest, Reflect, Wrap};
    let ([images, transforms], size) = (cx.inputs()?, cx.shape_input(2)?);
    let [batch, height, width, _] = sizes(images, "the images")?;
    ensure!(size.rank() == 2 && size.count() > 0, "output_shape must be two positive sizes, not {size}");
    let count = if transforms.count() == 8 { 1 } else { batch };
    expect_shape(transforms, &[count, 8], "the transforms")?;
    let fill = if cx.input_count() > 3 { cx.input(3)? } else { transforms.literal(0.0) };
    expect_rank(fill, 0, "fill_value")?;
    let fill = fill.cast(images.dtype());
    let modes = [("CONSTANT", Constant), ("NEAREST", Nearest), ("REFLECT", Reflect), ("WRAP", Wrap)];
    let (beyond, is_smooth) =
        (cx.choice("fill_mode", &modes)?, cx.choice("interpolation", &[("BILINEAR", true), ("NEAREST", false)])?);

    let [a0, a1, a2, b0, b1, b2, c0, c1] = parts(transforms.stop_gradient().expand_dims(1)?)?;
    let row = along(cx.builder().iota(DType::F32, size[0])?, 1, 3)?;
    let column = cx.builder().iota(DType::F32, size[1])?;
    let depth = c0 * column + c1 * row + 1.0;
    let y = beyond.map((b0 * column + b1 * row + b2) / depth, height).unless(depth.equal(0.0), -2.0);
    let x = beyond.map((a0 * column + a1 * row + a2) / depth, width).unless(depth.equal(0.0), -2.0);
    if !is_smooth {
        return cx.output(pixels(images, round_outwards(y), round_outwards(x), fill)?);
    }
    let (floats, fill) = (images.cast(DType::F32), fill.cast(DType::F32));
    let blended = blend(y, |y| blend(x, |x| pixels(floats, y, x, fill)))?;
    cx.output(blended.cast(images.dtype()))
}

/// The samples at the two whole coordinates around `at`, weighted by their nearness.
fn blend<'b>(at: Expr<'b>, sample: impl Fn(Expr<'b>) -> Result<Expr<'b>>) -> Result<Expr<'b>> {
    let (low, high) = (at.floor(), at.floor() + 1.0);
    Ok((high - at).expand_dims(3)? * sample(low)? + (at - low).expand_dims(3)? * sample(high)?)
}

/// Cuts a window out of each image. An offset is its centre if it `is_middle`, and else its first corner.
fn glimpse(cx: &mut Lowering, is_middle: bool) -> Result<()> {
    let ([images, _, offsets], size) = (cx.inputs()?, cx.shape_input(1)?);
    let [batch, height, width, channels] = sizes(images, "the images")?;
    ensure!(size.rank() == 2, "the size must be a height and a width, not {size}");
    expect_shape(offsets, &[batch, 2], "the offsets")?;
    let (is_normalized, is_centred): (bool, bool) = (cx.attr("normalized")?, cx.attr("centered")?);
    let [mut y, mut x] = parts(offsets.expand_dims(1)?)?;
    for (axis, at, len) in [(0, &mut y, height as f64), (1, &mut x, width as f64)] {
        let scale = if is_normalized { len } else { 1.0 } / if is_centred && is_middle { 2.0 } else { 1.0 };
        let point = *at * scale + len / 2.0 * f64::from(is_centred);
        let first = point - size[axis] as f64 / 2.0 * f64::from(is_middle);
        *at = first.abs().floor() * first.sign() + along(cx.builder().iota(DType::F32, size[axis])?, axis + 1, 3)?;
    }
    let fill = noise(cx, images.stop_gradient(), offsets, &[batch, size[0], size[1], channels])?;
    cx.output(pixels(images, y, x, fill)?)
}

/// What a glimpse shows beyond its image: values like the image's own. The offsets seed them.
fn noise<'b>(cx: &mut Lowering<'_, 'b>, images: Expr<'b>, offsets: Expr<'b>, shape: &[usize]) -> Result<Expr<'b>> {
    let (kind, is_uniform): (String, bool) = (cx.attr("noise")?, cx.attr("uniform_noise")?);
    ensure!(!is_uniform || matches!(&kind[..], "" | "uniform"), "uniform_noise excludes noise = '{kind}'");
    let kinds = [("", Some(is_uniform)), ("uniform", Some(true)), ("gaussian", Some(false)), ("zero", None)];
    let Some(is_uniform) = cx.choice("noise", &kinds)? else { return Ok(images.literal(0.0)) };
    let seed = offsets.stop_gradient().bitcast(DType::I32)?.sum(&[0])?.squeeze(&[0])?;
    let (stream, shape) = (Stream::from_seed(seed)?, shape.into());
    let axes: &[usize] = if is_uniform { &[1, 2, 3] } else { &[1, 2] };
    let (low, high) = (images.reduce(BinaryOp::Min, axes)?, images.reduce(BinaryOp::Max, axes)?);
    if is_uniform {
        return Ok(low + uniform(stream, &shape, DType::F32)? * (high - low));
    }
    let mean = images.mean(axes)?;
    let deviation = (images - mean).square().mean(axes)?.sqrt();
    Ok((mean + normal(stream, &shape, DType::F32)? * deviation).min(high).max(low))
}
