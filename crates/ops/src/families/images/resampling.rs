//! Resizing images with filters that weigh several source pixels, one axis after the other.

use std::f32::consts::PI;

use bytemuck::{cast_slice, cast_slice_mut};
use ringstep_ir::{Expr, Routine, Type};
use ringstep_tensor::{DType, Result, Shape, Tensor, ensure};

use super::resize::{Alignment, alignment, source_pixels_each};
use crate::Lowering;
use crate::families::common::{expect_rank, pull_back};
use crate::registry::Registry;

/// The longest side of a result. Its weights are tabulated before anything is computed.
const MAX_SIDE: usize = 1 << 20;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "ResizeArea(images: T, size: int32) -> (resized_images: float32) {T: type, align_corners: bool = false}",
        |cx| forward(cx, area),
    );
    ops.op(
        "ResizeBicubic(images: T, size: int32) -> (resized_images: float32) {T: type, align_corners: bool = false, \
         half_pixel_centers: bool = false}",
        |cx| forward(cx, bicubic),
    );
    ops.op(
        "ResizeBicubicGrad(grads: float32, original_image: T) -> (output: T) {T: type, align_corners: bool = false, \
         half_pixel_centers: bool = false}",
        |cx| backward(cx, bicubic),
    );
    ops.op(
        "ScaleAndTranslate(images: T, size: int32, scale: float32, translation: float32) -> \
         (resized_images: float32) {T: type, kernel_type: string = 'lanczos3', antialias: bool = true}",
        |cx| forward(cx, scaled),
    );
    ops.op(
        "ScaleAndTranslateGrad(grads: T, original_image: T, scale: float32, translation: float32) -> (output: T) \
         {T: type, kernel_type: string = 'lanczos3', antialias: bool = true}",
        |cx| backward(cx, scaled),
    );
}

/// The source pixels of one new pixel, with their weights.
type Taps = Vec<(i64, f32)>;

/// The height (`index` 0) or width of the images, before and after.
#[derive(Clone, Copy)]
struct Side {
    index: usize,
    from: usize,
    to: usize,
}

impl Side {
    fn nearest_inside(self, pixel: i64) -> i64 {
        pixel.clamp(0, self.from as i64 - 1)
    }
}

type Filter = fn(&mut Lowering, Side) -> Result<Vec<Taps>>;

fn forward(cx: &mut Lowering, filter: Filter) -> Result<()> {
    let (images, size) = (cx.input(0)?.cast(DType::F32), cx.shape_input(1)?);
    let resized = resample(cx, images, &size, filter)?;
    cx.output(resized)
}

fn backward(cx: &mut Lowering, filter: Filter) -> Result<()> {
    let [dy, images] = cx.inputs()?;
    let size = Shape::from([dy.size(1)?, dy.size(2)?]);
    let gradient = pull_back(dy.cast(DType::F32), images.shape(), |images| resample(cx, images, &size, filter))?;
    cx.output(gradient.cast(images.dtype()))
}

fn resample<'b>(cx: &mut Lowering, mut images: Expr<'b>, size: &Shape, filter: Filter) -> Result<Expr<'b>> {
    expect_rank(images, 4, "the images")?;
    let shape = images.shape();
    let fits = size.rank() == 2 && size.iter().all(|side| (1..=MAX_SIDE).contains(side));
    ensure!(fits && shape[1] * shape[2] > 0, "cannot resize {shape} to {size}");
    for index in [0, 1] {
        images = weighted(images, index + 1, &filter(cx, Side { index, from: shape[index + 1], to: size[index] })?)?;
    }
    Ok(images)
}

/// Replaces `axis` by the weighted sums of its pixels that `table` lists.
fn weighted<'b>(images: Expr<'b>, axis: usize, table: &[Taps]) -> Result<Expr<'b>> {
    let (shape, builder) = (images.shape(), images.builder());
    let [_, len, inner] = shape.around(axis);
    // Each tap is its pixel and the bits of its weight.
    let taps = table.iter().flatten().flat_map(|&(pixel, weight)| [pixel, weight.to_bits().into()]);
    let counts = table.iter().map(|taps| taps.len() as i64);
    let lists = [Vec::from_iter(taps), counts.collect()].map(|list| builder.constant(Tensor::vector(&list)));
    let compute = move |operands: &[&[u8]], result: &mut [u8]| {
        let (pixels, taps, counts) = (cast_slice(operands[0]), cast_slice(operands[1]), cast_slice(operands[2]));
        match inner {
            1 => add_taps::<1>(pixels, taps, counts, 1, cast_slice_mut(result)),
            3 => add_taps::<3>(pixels, taps, counts, 3, cast_slice_mut(result)),
            4 => add_taps::<4>(pixels, taps, counts, 4, cast_slice_mut(result)),
            _ => add_taps::<32>(pixels, taps, counts, inner, cast_slice_mut(result)),
        }
    };
    let (item, table) = (Type::new(DType::F32, &shape.with(axis, table.len())[axis..]), table.to_vec());
    let routine = Routine::new("resample", item, compute).costing(lists[0].count() / table.len().max(1));

    let routine = routine.with_gradient(move |_, _, dy| {
        let mut readers = vec![Taps::new(); len];
        for (reader, taps) in (0..).zip(&table) {
            taps.iter().for_each(|&(pixel, weight)| readers[pixel as usize].push((reader, weight)));
        }
        Ok(vec![weighted(dy, axis, &readers)?])
    });
    routine.over(axis, &[images], &lists)
}

/// Fills `result` with pixels of `inner` elements, whose sums are kept in registers `BLOCK` at a time.
#[inline(always)]
fn add_taps<const BLOCK: usize>(
    pixels: &[f32],
    mut taps: &[[i64; 2]],
    counts: &[i64],
    inner: usize,
    result: &mut [f32],
) {
    for (sums, &count) in result.chunks_exact_mut(inner).zip(counts) {
        let own = taps.split_off(..count as usize).expect("the taps were counted");
        let add = |first: usize, sums: &mut [f32]| {
            for &[pixel, weight] in own {
                let (values, weight) =
                    (&pixels[pixel as usize * inner + first..][..sums.len()], f32::from_bits(weight as u32));
                sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value * weight);
            }
        };
        let (blocks, rest) = sums.as_chunks_mut::<BLOCK>();
        for (index, block) in blocks.iter_mut().enumerate() {
            let mut sums = [0.0; BLOCK];
            add(index * BLOCK, &mut sums);
            *block = sums;
        }
        if !rest.is_empty() {
            rest.fill(0.0);
            add(inner - rest.len(), rest);
        }
    }
}

fn normalized(mut taps: Taps) -> Taps {
    let total: f32 = taps.iter().map(|tap| tap.1).sum();
    let factor = if total.abs() >= 1000.0 * f32::MIN_POSITIVE { total.recip() } else { 0.0 };
    taps.iter_mut().for_each(|tap| tap.1 *= factor);
    taps
}

/// Each source pixel counts by how much of it the new one covers.
fn area(cx: &mut Lowering, side: Side) -> Result<Vec<Taps>> {
    let scale = source_pixels_each(side.from, side.to, alignment(cx)?);
    ensure!(scale > 0.0, "cannot resize one pixel by area with align_corners");
    let taps = |pixel: usize| {
        let (start, end) = (pixel as f32 * scale, (pixel + 1) as f32 * scale);
        let covered = |source: i64| end.min(source as f32 + 1.0) - start.max(source as f32);
        let sources = start.floor() as i64..end.ceil() as i64;
        sources.map(|source| (side.nearest_inside(source), covered(source) / scale)).collect()
    };
    Ok((0..side.to).map(taps).collect())
}

/// Keys's cubic convolution kernel, whose slope at 1 is `a`.
fn cubic(a: f32, x: f32) -> f32 {
    match x {
        ..=1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
        ..2.0 => ((a * x - 5.0 * a) * x + 8.0 * a) * x - 4.0 * a,
        _ => 0.0,
    }
}

fn bicubic(cx: &mut Lowering, side: Side) -> Result<Vec<Taps>> {
    /// TensorFlow looks weights up at this many places between two pixels.
    const PHASES: f32 = 1024.0;
    let alignment = alignment(cx)?;
    let (scale, by_edges) = (source_pixels_each(side.from, side.to, alignment), alignment == Alignment::Edges);
    let (centre, slope) = if by_edges { (0.5, -0.5) } else { (0.0, -0.75) };
    let taps = |pixel: usize| {
        let position = (pixel as f32 + centre) * scale - centre;
        let phase = ((position - position.floor()) * PHASES).round_ties_even() / PHASES;
        let taps =
            (-1..=2).map(|step: i64| (position.floor() as i64 + step, cubic(slope, (step as f32 - phase).abs())));
        if by_edges {
            normalized(taps.filter(|&(source, _)| side.nearest_inside(source) == source).collect())
        } else {
            taps.map(|(source, weight)| (side.nearest_inside(source), weight)).collect()
        }
    };
    Ok((0..side.to).map(taps).collect())
}

fn lanczos(radius: f32, x: f32) -> f32 {
    match x {
        ..=1e-3 => 1.0,
        _ if x > radius => 0.0,
        _ => radius * (PI * x).sin() * (PI * x / radius).sin() / (PI * PI * x * x),
    }
}

fn mitchell(x: f32) -> f32 {
    match x {
        ..1.0 => (7.0 / 6.0 * x - 2.0) * x * x + 8.0 / 9.0,
        ..2.0 => ((-7.0 / 18.0 * x + 2.0) * x - 10.0 / 3.0) * x + 16.0 / 9.0,
        _ => 0.0,
    }
}

/// A radius, and the weight at each distance.
type Window = (f32, fn(f32) -> f32);

const WINDOWS: [(&str, Window); 8] = [
    ("lanczos1", (1.0, |x| lanczos(1.0, x))),
    ("lanczos3", (3.0, |x| lanczos(3.0, x))),
    ("lanczos5", (5.0, |x| lanczos(5.0, x))),
    ("gaussian", (1.5, |x| if x < 1.5 { (-2.0 * x * x).exp() } else { 0.0 })),
    ("box", (1.0, |x| (f32::from(x < 0.5) + f32::from(x <= 0.5)) / 2.0)),
    ("triangle", (1.0, |x| (1.0 - x).max(0.0))),
    ("keyscubic", (2.0, |x| cubic(-0.5, x))),
    ("mitchellcubic", (2.0, mitchell)),
];

fn scaled(cx: &mut Lowering, side: Side) -> Result<Vec<Taps>> {
    let (scales, shifts): (Vec<f32>, Vec<f32>) = (cx.known(2)?.to_vec()?, cx.known(3)?.to_vec()?);
    ensure!(scales.len() == 2 && shifts.len() == 2, "the scale and the translation must each be two numbers");
    ensure!(scales.iter().all(|&scale| scale > 0.0), "the scale must be above zero, not {scales:?}");
    let ((radius, weight), step) = (cx.choice("kernel_type", &WINDOWS)?, scales[side.index].recip());
    let spread = if cx.attr("antialias")? { step.max(1.0) } else { 1.0 };
    let taps = |pixel: usize| {
        let centre = (pixel as f32 + 0.5) * step - step * shifts[side.index];
        if !(0.0..=side.from as f32).contains(&centre) {
            return Taps::new();
        }
        let first = side.nearest_inside((centre - radius * spread - 0.5).ceil() as i64);
        let last = side.nearest_inside((centre + radius * spread - 0.5).floor() as i64);
        let distance = |source: i64| ((source as f32 + 0.5 - centre) * spread.recip()).abs();
        normalized((first..=last).map(|source| (source, weight(distance(source)))).collect())
    };
    Ok((0..side.to).map(taps).collect())
}
