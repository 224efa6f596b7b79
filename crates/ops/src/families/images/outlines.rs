//! Drawing the outlines of boxes on images.

use ringstep_tensor::{DType, Result, ensure};

use crate::Kernel::Host;
use crate::Lowering;
use crate::families::common::{expect_shape, sizes};
use crate::registry::Registry;

/// Yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia.
#[rustfmt::skip]
const PALETTE: [[f32; 4]; 10] = [
    [1.0, 1.0, 0.0, 1.0], [0.0, 0.0, 1.0, 1.0], [1.0, 0.0, 0.0, 1.0], [0.0, 1.0, 0.0, 1.0], [0.5, 0.0, 0.5, 1.0],
    [0.5, 0.5, 0.0, 1.0], [0.5, 0.0, 0.0, 1.0], [0.0, 0.0, 0.5, 1.0], [0.0, 1.0, 1.0, 1.0], [1.0, 0.0, 1.0, 1.0],
];

pub(super) fn declare(ops: &mut Registry) {
    ops.declare("DrawBoundingBoxes(images: T, boxes: float32) -> (output: T) {T: type = float32}", Host(draw));
    ops.declare(
        "DrawBoundingBoxesV2(images: T, boxes: float32, colors: float32) -> (output: T) {T: type = float32}",
        Host(draw),
    );
}

fn colours(cx: &mut Lowering, channels: usize) -> Result<Vec<Vec<f32>>> {
    if cx.input_count() > 2 {
        let [count, width] = sizes(cx.input(2)?, "the colors")?;
        ensure!(width >= channels, "colors of {width} channels do not fit images of {channels}");
        if count > 0 {
            return Ok(cx.known(2)?.values()?.chunks(width).map(|colour| colour[..channels].to_vec()).collect());
        }
    }
    Ok(if channels == 1 { vec![vec![1.0]] } else { PALETTE.map(|colour| colour[..channels].to_vec()).into() })
}

fn draw(cx: &mut Lowering) -> Result<()> {
    let [images, boxes] = cx.inputs()?;
    let ([batch, height, width, channels], [_, count, _]) = (sizes(images, "the images")?, sizes(boxes, "the boxes")?);
    ensure!(matches!(channels, 1 | 3 | 4), "an image has 1, 3 or 4 channels, not {channels}");
    expect_shape(boxes, &[batch, count, 4], "the boxes")?;
    let (colours, boxes, mut canvas) = (colours(cx, channels)?, cx.known(1)?, cx.known(0)?.cast(DType::F32)?);
    let (samples, rows, columns) = (canvas.values_mut::<f32>()?, height as i64, width as i64);
    for (index, corners) in boxes.values::<f32>()?.as_chunks::<4>().0.iter().enumerate() {
        let [top, left, bottom, right] =
            [0, 1, 2, 3].map(|at| (corners[at] * ([rows, columns][at % 2] - 1) as f32) as i64);
        let level = (left.max(0)..=right.min(columns - 1)).flat_map(|x| [(top, x), (bottom, x)]);
        let upright = (top.max(0)..=bottom.min(rows - 1)).flat_map(|y| [(y, left), (y, right)]);
        let is_drawn =
            |(y, x): &(i64, i64)| top <= bottom && left <= right && (0..rows).contains(y) && (0..columns).contains(x);
        for (y, x) in level.chain(upright).filter(is_drawn) {
            let pixel = (index / count * height + y as usize) * width + x as usize;
            samples[pixel * channels..][..channels].copy_from_slice(&colours[index % count % colours.len()]);
        }
    }
    cx.output_constant(canvas.cast(images.dtype())?)
}
