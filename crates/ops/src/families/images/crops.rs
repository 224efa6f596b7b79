//! Cutting boxes out of images, and resizing them to one size.

use ringstep_ir::{Expr, UnaryOp, gradients};
use ringstep_tensor::{DType, Result, Shape, ensure};

use crate::Lowering;
use crate::families::common::{along, expect_rank, expect_same_shape, pull_back};
use crate::families::gather::ROWS;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "CropAndResize(image: T, boxes: float32, box_ind: int32, crop_size: int32) -> (crops: float32) {T: type, \
         method: string = 'bilinear', extrapolation_value: float = 0.0}",
        |cx| {
            let ([images, boxes, owners], size) = (cx.inputs()?, cx.shape_input(3)?);
            cx.output(crop(cx, images, boxes, owners, &size)?)
        },
    );
    ops.op(
        "CropAndResizeGradImage(grads: float32, boxes: float32, box_ind: int32, image_size: int32) -> (output: T) \
         {T: type, method: string = 'bilinear'}",
        |cx| {
            let ([dy, boxes, owners], shape) = (cx.inputs()?, cx.shape_input(3)?);
            let gradient = pull_back(dy, shape, |images| crop(cx, images, boxes, owners, &size_of(dy)?))?;
            cx.output(gradient.cast(cx.attr("T")?))
        },
    );
    ops.op(
        "CropAndResizeGradBoxes(grads: float32, image: T, boxes: float32, box_ind: int32) -> (output: float32) \
         {T: type, method: string = 'bilinear'}",
        |cx| {
            let [dy, images, boxes, owners] = cx.inputs()?;
            let boxes = boxes.watched();
            let crops = crop(cx, images, boxes, owners, &size_of(dy)?)?;
            expect_same_shape(crops, dy)?;
            cx.output(gradients(&[(crops, dy)], &[boxes])?[0].unwrap_or(cx.builder().zeros(&boxes.ty())?))
        },
    );
}

fn size_of(crops: Expr) -> Result<Shape> {
    Ok([crops.size(1)?, crops.size(2)?].into())
}

fn crop<'b>(
    cx: &Lowering<'_, 'b>,
    images: Expr<'b>,
    boxes: Expr<'b>,
    owners: Expr<'b>,
    size: &Shape,
) -> Result<Expr<'b>> {
    expect_rank(images, 4, "the images")?;
    let (shape, count) = (images.shape(), owners.count());
    ensure!(size.rank() == 2 && size.count() > 0 && shape[1] * shape[2] > 0, "cannot crop {shape} to {size}");
    let fits = (boxes.shape()[..] == [count, 4] && owners.rank() == 1) || boxes.count() + count == 0;
    ensure!(fits, "boxes of shape {} do not fit box_ind of shape {}", boxes.shape(), owners.shape());
    cx.check(boxes.is_finite(), boxes, "a box has the coordinate {}")?;
    let index = if i32::try_from(shape[..3].iter().product::<usize>()).is_ok() { DType::I32 } else { DType::I64 };
    let owners = cx.checked_indices(owners, shape[0], "image index")?.cast(index).reshape([count, 1, 1])?;

    // Where each new row, or column, of each box lies in its image.
    let positions = |axis: usize| -> Result<Expr<'b>> {
        let corner = |column: usize| boxes.reshape([count, 1, 4])?.slice_axis(2, column..column + 1);
        let (start, end, last, steps) =
            (corner(axis - 1)?, corner(axis + 1)?, shape[axis] as f64 - 1.0, size[axis - 1]);
        if steps == 1 {
            return Ok((start + end) * 0.5 * last);
        }
        let step = (end - start) * last / (steps - 1) as f64;
        Ok(start * last + along(cx.builder().iota(DType::F32, steps)?, axis, 3)? * step)
    };
    let (y, x) = (positions(1)?, positions(2)?);
    let is_inside = |at: Expr<'b>, axis: usize| at.greater_equal(0.0) & at.less_equal(shape[axis] as f64 - 1.0);
    let table = images.reshape([shape[0] * shape[1] * shape[2], shape[3]])?;
    // A crop's rows are flat, since kernels are slow to broadcast over a few channels.
    let flat = |x: Expr<'b>| x.reshape([x.size(0)?, x.size(1)?, size[1] * shape[3]]);
    let by_channel = |x: Expr<'b>| flat(x.expand_dims(3)?.broadcast_to([count, 1, size[1], shape[3]])?);
    let pixels = |y: Expr<'b>, x: Expr<'b>| {
        let whole = |at: Expr<'b>, axis: usize| at.when(is_inside(at, axis), 0.0).cast(index);
        let at = (owners * shape[1] as f64 + whole(y, 1)) * shape[2] as f64 + whole(x, 2);
        flat(table.gather(at, ROWS)?.cast(DType::F32))
    };
    let between = |at: Expr<'b>, weight: Expr<'b>, sample: &dyn Fn(Expr<'b>) -> Result<Expr<'b>>| -> Result<Expr<'b>> {
        let (low, high) = (sample(at.floor())?, sample(at.unary(UnaryOp::Ceil))?);
        Ok(low + (high - low) * weight)
    };
    let crops = if cx.choice("method", &[("bilinear", true), ("nearest", false)])? {
        let across = by_channel(x - x.floor())?;
        between(y, y - y.floor(), &|y| between(x, across, &|x| pixels(y, x)))?
    } else {
        let nearest = |at: Expr<'b>| (at.cast(DType::F64) + 0.5).floor();
        pixels(nearest(y), nearest(x))?
    };
    let outside = f64::from(cx.attr_or("extrapolation_value", 0f32)?);
    crops.when(is_inside(y, 1) & by_channel(is_inside(x, 2))?, outside).reshape([count, size[0], size[1], shape[3]])
}
