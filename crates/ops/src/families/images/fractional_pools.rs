//! Pooling over regions of two random sizes, which shrinks images by a factor that is no integer (Graham, 2014).

use ringstep_ir::{BinaryOp, Expr, Prim, Type, gradients};
use ringstep_tensor::{DType, Result, Tensor, bail, ensure};

use super::patches::Taps;
use crate::Lowering;
use crate::families::common::{alike, expect_same_shape, pull_back, sizes};
use crate::families::random::stream::{Source, Stream};
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    alike!(ops, "(value: T) -> (output: T, row_pooling_sequence: int64, col_pooling_sequence: int64) \
         {pooling_ratio: list(float), pseudo_random: bool = false, overlapping: bool = false, \
         deterministic: bool = false, seed: int = 0, seed2: int = 0, T: type}", {
        FractionalMaxPool => |cx| forward(cx, largest),
        FractionalAvgPool => |cx| forward(cx, mean),
    });
    ops.op(
        "FractionalMaxPoolGrad(orig_input: T, orig_output: T, out_backprop: T, row_pooling_sequence: int64, \
         col_pooling_sequence: int64) -> (output: T) {overlapping: bool = false, T: type}",
        |cx| {
            let [x, _, dy] = cx.inputs()?.map(|x| if x.dtype().is_float() { x } else { x.cast(DType::F64) }.watched());
            let y = largest(&given_regions(cx, &x.shape())?, x)?;
            expect_same_shape(y, dy)?;
            cx.output(gradients(&[(y, dy)], &[x])?[0].unwrap_or(cx.builder().zeros(&x.ty())?).cast(cx.attr("T")?))
        },
    );
    ops.op(
        "FractionalAvgPoolGrad(orig_input_tensor_shape: int64, out_backprop: T, row_pooling_sequence: int64, \
         col_pooling_sequence: int64) -> (output: T) {overlapping: bool = false, T: type}",
        |cx| {
            let (shape, dy) = (cx.shape_input(0)?, cx.input(1)?);
            let regions = given_regions(cx, &shape)?;
            cx.output(pull_back(dy, shape, |x| mean(&regions, x))?)
        },
    );
}

fn largest<'b>(regions: &Taps<'b>, images: Expr<'b>) -> Result<Expr<'b>> {
    regions.largest(images, regions.read(images)?)
}

fn mean<'b>(regions: &Taps<'b>, images: Expr<'b>) -> Result<Expr<'b>> {
    let ones = images.literal(1.0).broadcast_to([1, images.size(1)?, images.size(2)?, 1])?;
    (regions.read(images)?.sum(&[3])? / regions.read(ones)?.sum(&[3])?).squeeze(&[3])
}

/// The coordinates from each boundary to the next, of which there are at most `widest`.
fn between<'b>(cx: &Lowering, boundaries: Expr<'b>, widest: usize) -> Result<Expr<'b>> {
    let (count, overlap) = (boundaries.count() - 1, usize::from(cx.attr::<bool>("overlapping")?));
    let from = |first: usize| boundaries.slice_axis(0, first..first + count)?.expand_dims(1);
    let coordinates = from(0)? + boundaries.builder().iota(DType::I64, widest + overlap)?;
    Ok(coordinates.when(coordinates.less(from(1)? + overlap as f64), -1.0))
}

/// The regions of a gradient op, whose last inputs are their boundaries.
fn given_regions<'b>(cx: &mut Lowering<'_, 'b>, images: &[usize]) -> Result<Taps<'b>> {
    ensure!(images.len() == 4, "the images must have rank 4, not the shape {images:?}");
    let mut regions = Vec::new();
    for (index, &size) in (cx.input_count() - 2..).zip(&images[1..3]) {
        let boundaries = cx.input(index)?;
        let [count] = sizes(boundaries, "a pooling sequence")?;
        ensure!(count > 1, "a pooling sequence needs two boundaries");
        cx.checked_indices(boundaries, size + 1, "boundary")?;
        let widest = cx.bound_of(boundaries.slice_axis(0, 1..count)? - boundaries.slice_axis(0, 0..count - 1)?)?;
        regions.push(between(cx, boundaries, widest.clamp(1, size.max(1)))?);
    }
    Ok(Taps(regions))
}

/// Boundaries at `ceil(ratio * (i + u))` for one random `u`, which is small enough to keep the first and last in size.
fn evenly<'b>(words: Expr<'b>, from: usize, to: usize) -> Result<Expr<'b>> {
    let (ratio, least) = (from as f64 / to as f64, (from / to) as f64);
    let most = ((least + 2.0) / ratio - 1.0).min((from as f64 + 1.0 - least) / ratio - (to - 1) as f64);
    let fraction = (words.reverse(0)?.bitcast(DType::U64)? & ((1u64 << 52) - 1) as f64).cast(DType::F64) * f64::EPSILON;
    let region = words.builder().iota(DType::F64, to + 1)?;
    let inner = -(-((region + fraction * most) * ratio)).floor() - 1.0;
    Ok(inner.unless(region.equal(0.0), 0.0).unless(region.equal(to as f64), from as f64).cast(DType::I64))
}

/// Boundaries of regions whose two sizes are shuffled. Known words give TensorFlow's order.
fn shuffled<'b>(words: Expr<'b>, from: usize, to: usize) -> Result<Expr<'b>> {
    let order = match words.known()? {
        Some(known) => {
            let mut order: Vec<_> = (0..to as i64).collect();
            (0..to).zip(known.values::<u32>()?).for_each(|(at, &word)| order.swap(at, at + word as usize % (to - at)));
            words.builder().constant(Tensor::vector(&order))
        }
        None => words.apply(Prim::ArgSort(BinaryOp::Min, words.size(words.last_axis()?)?), &[])?,
    };
    let widths = order.less((from % to) as f64).cast(DType::I64) + (from / to) as f64;
    let start = words.builder().zeros(&Type::new(DType::I64, [1]))?;
    Expr::concat(&[start, widths.apply(Prim::Cumulative(BinaryOp::Add, 0), &[])?], 0)
}

fn forward<'b>(cx: &mut Lowering<'_, 'b>, pool: fn(&Taps<'b>, Expr<'b>) -> Result<Expr<'b>>) -> Result<()> {
    let (images, ratios) = (cx.input(0)?, cx.attr::<Vec<f32>>("pooling_ratio")?);
    let [_, height, width, _] = sizes(images, "the images")?;
    let [1.0, down, across, 1.0] = ratios[..] else {
        bail!(InvalidArgument, "pooling_ratio must be [1, height, width, 1], not {ratios:?}")
    };
    let (seeds, is_fixed) = ([cx.attr::<i64>("seed")?, cx.attr("seed2")?], cx.attr::<bool>("deterministic")?);
    ensure!(is_fixed || seeds == [0, 0], "seeds need deterministic = true");
    let (is_even, mut used, mut boundaries, mut regions) = (cx.attr("pseudo_random")?, 0, Vec::new(), Vec::new());
    for (from, ratio) in [(height, down), (width, across)] {
        ensure!((1.0..=from as f32).contains(&ratio), "an axis of {from} cannot shrink by {ratio}");
        let to = ((from as f32 / ratio) as usize).min(from);
        let count = if is_even { 2 } else { to };
        let words = if is_fixed {
            // Every call starts the seeds' stream afresh.
            let halves = |values: &[i64]| cx.builder().constant(Tensor::vector(values)).bitcast(DType::U32);
            let (key, counter) = (halves(&seeds[..1])?.reshape([2])?, halves(&[used, seeds[1]])?.reshape([4])?);
            Stream { key, counter }.words(&[count].into())?
        } else {
            Source::Own.open(cx, count.div_ceil(4))?.words(&[count].into())?
        };
        used += count.div_ceil(4) as i64;
        let sequence = if is_even { evenly(words, from, to)? } else { shuffled(words, from, to)? };
        regions.push(between(cx, sequence, from / to + 1)?);
        boundaries.push(sequence);
    }
    cx.output(pool(&Taps(regions), images)?)?;
    cx.output_all(boundaries)
}
