//! Drawing a random rectangle of an image that shows enough of an object.

use ringstep_tensor::{Result, Tensor, ensure};

use crate::Kernel::Host;
use crate::Lowering;
use crate::families::common::{expect_shape, sizes};
use crate::families::random::stream::Source;
use crate::registry::Registry;

const MAX_ATTEMPTS: usize = 1 << 20;

pub(super) fn declare(ops: &mut Registry) {
    ops.declare(
        "SampleDistortedBoundingBox(image_size: T, bounding_boxes: float32) -> (begin: T, size: T, bboxes: float32) \
         {T: type, seed: int = 0, seed2: int = 0, min_object_covered: float = 0.1, \
         aspect_ratio_range: list(float) = [0.75, 1.33], area_range: list(float) = [0.05, 1.0], \
         max_attempts: int = 100, use_image_if_no_bounding_boxes: bool = false}",
        Host(sample),
    );
    ops.declare(
        "SampleDistortedBoundingBoxV2(image_size: T, bounding_boxes: float32, min_object_covered: float32) -> \
         (begin: T, size: T, bboxes: float32) {T: type, seed: int = 0, seed2: int = 0, \
         aspect_ratio_range: list(float) = [0.75, 1.33], area_range: list(float) = [0.05, 1.0], \
         max_attempts: int = 100, use_image_if_no_bounding_boxes: bool = false}",
        Host(sample),
    );
    ops.declare(
        "StatelessSampleDistortedBoundingBox(image_size: T, bounding_boxes: float32, min_object_covered: float32, \
         seed: Tseed) -> (begin: T, size: T, bboxes: float32) {T: type, Tseed: type, \
         aspect_ratio_range: list(float) = [0.75, 1.33], area_range: list(float) = [0.05, 1.0], \
         max_attempts: int = 100, use_image_if_no_bounding_boxes: bool = false}",
        Host(sample),
    );
}

/// Top, left, bottom and right, in pixels.
type Rectangle = [i64; 4];

fn area([top, left, bottom, right]: Rectangle) -> f32 {
    ((bottom - top) * (right - left)) as f32
}

/// How much of an object lies inside a crop, unless it has no pixels.
fn covered(object: Rectangle, crop: Rectangle) -> Option<f32> {
    let (top, left) = (object[0].max(crop[0]), object[1].max(crop[1]));
    let shared = [top, left, object[2].min(crop[2]).max(top), object[3].min(crop[3]).max(left)];
    (area(object) >= 1.0).then(|| area(shared) / area(object))
}

/// A crop of this width over height, whose share of the image is within `shares`, if there is one.
fn attempt(
    [rows, columns]: [i64; 2],
    shares: [f32; 2],
    aspect: f32,
    word: &mut dyn FnMut() -> u32,
) -> Option<Rectangle> {
    let [least, most] = shares.map(|share| share * columns as f32 * rows as f32);
    let width_at = |height: i64| (height as f32 * aspect).round_ties_even() as i64;
    let [shortest, mut tallest] = [least, most].map(|area| (area / aspect).sqrt().round_ties_even() as i64);
    if width_at(tallest) > columns {
        tallest = ((columns as f64 + 0.5 - f64::from(1e-7f32)) / f64::from(aspect)) as i64;
        tallest -= i64::from(width_at(tallest) > columns);
    }
    let mut below = |limit: i64| if limit > 0 { i64::from(word()) % limit } else { 0 };
    let tallest = tallest.min(rows);
    let mut height = if shortest < tallest { shortest + below(tallest - shortest + 1) } else { tallest };
    let area_at = |height: i64| height.saturating_mul(width_at(height)) as f32;
    height += i64::from(area_at(height) < least);
    height -= i64::from(area_at(height) > most);
    let width = width_at(height);
    ((least..=most).contains(&area_at(height)) && (1..=rows).contains(&height) && (1..=columns).contains(&width))
        .then(|| (below(rows - height), below(columns - width)))
        .map(|(top, left)| [top, left, top + height, left + width])
}

fn pair(cx: &Lowering, name: &str, most: f32) -> Result<[f32; 2]> {
    let given: Vec<f32> = cx.attr(name)?;
    let fits = given.len() == 2 && given.iter().all(|&end| end > 0.0 && end <= most);
    ensure!(fits, "{name} cannot be {given:?}");
    Ok([given[0], given[1]])
}

fn objects(cx: &mut Lowering, size: [i64; 2]) -> Result<Vec<Rectangle>> {
    let [batch, count, _] = sizes(cx.input(1)?, "the boxes")?;
    expect_shape(cx.input(1)?, &[batch, count, 4], "the boxes")?;
    let corners = cx.known(1)?.to_vec::<f32>()?;
    ensure!(corners.iter().all(|at| (0.0..=1.0).contains(at)), "the boxes' coordinates must be in [0, 1]");
    let in_pixels = |corners: &[f32]| [0, 1, 2, 3].map(|at| (corners[at] * size[at % 2] as f32) as i64);
    if corners.is_empty() {
        ensure!(
            cx.attr("use_image_if_no_bounding_boxes")?,
            "there are no boxes, and use_image_if_no_bounding_boxes is off"
        );
        return Ok(vec![[0, 0, size[0], size[1]]]);
    }
    Ok(corners.chunks(4).map(in_pixels).collect())
}

fn sample(cx: &mut Lowering) -> Result<()> {
    expect_shape(cx.input(0)?, &[3], "image_size")?;
    let size = cx.ints(0).map(|size| [size[0], size[1]])?;
    ensure!(size.iter().all(|side| (0..i32::MAX.into()).contains(side)), "an image cannot have the size {size:?}");
    let (aspects, shares) = (pair(cx, "aspect_ratio_range", f32::INFINITY)?, pair(cx, "area_range", 1.0)?);
    let (objects, attempts) = (objects(cx, size)?, cx.attr::<usize>("max_attempts")?);
    ensure!((1..=MAX_ATTEMPTS).contains(&attempts), "max_attempts must be from 1 to {MAX_ATTEMPTS}, not {attempts}");
    let enough: f32 = if cx.input_count() > 2 { cx.known(2)?.item()? } else { cx.attr("min_object_covered")? };
    ensure!(enough >= 0.0, "min_object_covered cannot be {enough}");

    // An attempt takes at most one block of four words.
    let stream = match cx.input_count() {
        4 => Source::Seed(3).open(cx, attempts)?,
        // The stream's state is only at hand between plans.
        _ if !cx.tracer.immediate => return Err(cx.tracer.interrupt()),
        _ => Source::Own.open(cx, attempts)?,
    };
    let words = cx.tracer.value_of(stream.words(&[attempts, 4].into())?)?;
    let mut words = words.values::<u32>()?.iter().copied();
    let mut word = || words.next().unwrap_or(0);
    let found = (0..attempts).find_map(|_| {
        let fraction = f32::from_bits(1f32.to_bits() | word() & ((1 << 23) - 1)) - 1.0;
        let crop = attempt(size, shares, fraction * (aspects[1] - aspects[0]) + aspects[0], &mut word)?;
        objects.iter().filter_map(|&object| covered(object, crop)).any(|share| share >= enough).then_some(crop)
    });
    let crop @ [top, left, bottom, right] = found.unwrap_or([0, 0, size[0], size[1]]);
    for vector in [[top, left, 0], [bottom - top, right - left, -1]] {
        cx.output_constant(Tensor::vector(&vector).cast(cx.attr("T")?)?)?;
    }
    cx.output_constant(Tensor::new([1, 1, 4], &[0, 1, 2, 3].map(|at| crop[at] as f32 / size[at % 2] as f32))?)
}
