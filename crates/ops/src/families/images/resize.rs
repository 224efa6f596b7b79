//! Resizing images, one axis after the other.

use ringstep_ir::{Expr, Indexing, UnaryOp};
use ringstep_tensor::{DType, Result, Shape, bail, ensure};

use crate::Lowering;
use crate::families::common::{along, expect_rank, pull_back};
use crate::registry::Registry;

/// With fewer channels than fill a vector, a row's weights are written out for each, so that it is one contiguous run.
const SHORT_PIXEL: usize = 16;
const LONG_ROW: usize = 1 << 16;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "ResizeBilinear(images: T, size: int32) -> (resized_images: float32) {T: type, \
         align_corners: bool = false, half_pixel_centers: bool = false}",
        |cx| {
            let (images, size) = (cx.input(0)?, cx.shape_input(1)?);
            // Integers become floats after they are picked, which is less work when an image shrinks.
            let images = if images.dtype().is_float() { images.cast(DType::F32) } else { images };
            cx.output(resized(cx, images, &size, bilinear)?.cast(DType::F32))
        },
    );
    ops.op(
        "ResizeNearestNeighbor(images: T, size: int32) -> (resized_images: T) {T: type, \
         align_corners: bool = false, half_pixel_centers: bool = false}",
        |cx| {
            let (images, size) = (cx.input(0)?, cx.shape_input(1)?);
            cx.output(resized(cx, images, &size, nearest)?)
        },
    );
    ops.op(
        "ResizeBilinearGrad(grads: float32, original_image: T) -> (output: T) {T: type, \
         align_corners: bool = false, half_pixel_centers: bool = false}",
        |cx| {
            let [dy, images] = cx.inputs()?;
            cx.output(gradient(cx, dy, images.shape(), bilinear)?.cast(images.dtype()))
        },
    );
    ops.op(
        "ResizeNearestNeighborGrad(grads: T, size: int32) -> (output: T) {T: type, align_corners: bool = false, \
         half_pixel_centers: bool = false}",
        |cx| {
            let (dy, size) = (cx.input(0)?, cx.shape_input(1)?);
            cx.output(gradient(cx, dy, [&[dy.size(0)?], &size[..], &[dy.size(3)?]].concat().into(), nearest)?)
        },
    );
}

/// How the pixels of the result lie over those of the source.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::families) enum Alignment {
    /// The first pixels coincide.
    Origin,
    /// The first and the last pixels coincide.
    Corners,
    /// The outer edges coincide.
    Edges,
}

pub(super) fn alignment(cx: &Lowering) -> Result<Alignment> {
    let corners = cx.attr_or("align_corners", false)? || cx.attr_or("resize_align_corners", false)?;
    Ok(match (corners, cx.attr_or("half_pixel_centers", false)?) {
        (true, true) => bail!(InvalidArgument, "align_corners and half_pixel_centers exclude each other"),
        (true, _) => Alignment::Corners,
        (_, true) => Alignment::Edges,
        _ => Alignment::Origin,
    })
}

/// How far apart in the source two neighbouring pixels of the result are.
pub(super) fn source_pixels_each(from: usize, to: usize, alignment: Alignment) -> f32 {
    let skipped = usize::from(alignment == Alignment::Corners && to > 1);
    (from - skipped) as f32 / (to - skipped) as f32
}

/// Resamples one axis, given each new pixel's position in the source. With `Edges`, pixel 0 has its centre at 0.5.
type Method = for<'b> fn(Expr<'b>, usize, Expr<'b>, Alignment) -> Result<Expr<'b>>;

pub(in crate::families) fn resized<'b>(
    cx: &Lowering,
    mut images: Expr<'b>,
    size: &Shape,
    method: Method,
) -> Result<Expr<'b>> {
    expect_rank(images, 4, "the images")?;
    let shape = images.shape();
    ensure!(size.rank() == 2 && size.count() > 0 && shape[1] * shape[2] > 0, "cannot resize {shape} to {size}");
    let alignment = alignment(cx)?;
    // Picking columns costs more than picking rows, so it is done where there are fewer rows.
    let order = if size[0] < shape[1] { [1, 2] } else { [2, 1] };
    for axis in order.into_iter().filter(|&axis| shape[axis] != size[axis - 1]) {
        let (from, to) = (shape[axis], size[axis - 1]);
        let (scale, edges) = (source_pixels_each(from, to, alignment), alignment == Alignment::Edges);
        let positions = (images.builder().iota(DType::F32, to)? + if edges { 0.5 } else { 0.0 }) * f64::from(scale);
        images = method(images, axis, positions, alignment)?;
    }
    Ok(images)
}

fn gradient<'b>(cx: &Lowering, dy: Expr<'b>, source: Shape, method: Method) -> Result<Expr<'b>> {
    let size = Shape::from([dy.size(1)?, dy.size(2)?]);
    pull_back(dy, source, |images| resized(cx, images, &size, method))
}

/// The pixels at whole positions, or the nearest ones inside the image.
fn pixels<'b>(images: Expr<'b>, axis: usize, positions: Expr<'b>) -> Result<Expr<'b>> {
    let indices = positions.cast(DType::I64).max(0.0).min(images.size(axis)? as f64 - 1.0);
    images.gather(indices, Indexing { axis, batch: 0 })
}

fn nearest<'b>(images: Expr<'b>, axis: usize, positions: Expr<'b>, alignment: Alignment) -> Result<Expr<'b>> {
    let rounding = if alignment == Alignment::Corners { 0.5 } else { 0.0 };
    pixels(images, axis, (positions.cast(DType::F64) + rounding).floor())
}

pub(in crate::families) fn bilinear<'b>(
    images: Expr<'b>,
    axis: usize,
    positions: Expr<'b>,
    alignment: Alignment,
) -> Result<Expr<'b>> {
    let positions = positions - if alignment == Alignment::Edges { 0.5 } else { 0.0 };
    let dtype = if images.dtype().is_float() { images.dtype() } else { DType::F32 };
    let low = pixels(images, axis, positions.floor())?.cast(dtype);
    let high = pixels(images, axis, positions.unary(UnaryOp::Ceil))?.cast(dtype);
    let mut shares = along((positions - positions.floor()).cast(dtype), axis, 4)?;
    if axis == 2 && low.size(3)? < SHORT_PIXEL && low.size(2)? < LONG_ROW {
        let row = shares.broadcast_to(low.shape().with(0, 1).with(1, 1))?;
        shares = row.known()?.map_or(row, |row| images.builder().constant(row));
    }
    Ok(low + (high - low) * shares)
}
