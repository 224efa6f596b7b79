//! Normal numbers within bounds.

use std::f64::consts::FRAC_1_SQRT_2;

use bytemuck::{cast_slice, cast_slice_mut};
use ringstep_ir::{Expr, Routine, Type, UnaryOp};
use ringstep_tensor::{DType, Element, Result, Shape, ensure};
use smallvec::SmallVec;

use super::distributions::{MAX_TRIES, repeats};
use super::draws::Draws;
use super::stream::{Source, Stream};
use super::{draw, leading};
use crate::Lowering;
use crate::families::common::broadcast_all;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "TruncatedNormal(shape: T) -> (output: dtype) {seed: int = 0, seed2: int = 0, dtype: type, T: type}",
        |cx| draw(cx, Source::Own, within_two),
    );
    ops.op(
        "StatelessTruncatedNormal(shape: T, seed: Tseed) -> (output: dtype) {dtype: type = float32, \
         T: type = int32, Tseed: type = int64}",
        |cx| draw(cx, Source::Seed(1), within_two),
    );
    ops.op(
        "StatelessTruncatedNormalV2(shape: Tshape, key: uint64, counter: uint64, alg: int32) -> (output: dtype) \
         {dtype: type = float32, Tshape: type = int32}",
        |cx| draw(cx, Source::Key, within_two),
    );
    ops.op(
        "StatefulTruncatedNormal(resource: resource, algorithm: int64, shape: shape_dtype) -> (output: dtype) \
         {dtype: type = float32, shape_dtype: type = int64}",
        |cx| draw(cx, Source::Generator, within_two),
    );
    ops.op(
        "ParameterizedTruncatedNormal(shape: T, means: dtype, stdevs: dtype, minvals: dtype, maxvals: dtype) \
         -> (output: dtype) {seed: int = 0, seed2: int = 0, dtype: type, T: type}",
        by_first_axis,
    );
    ops.op(
        "StatelessParameterizedTruncatedNormal(shape: S, seed: Tseed, means: dtype, stddevs: dtype, minvals: dtype, \
         maxvals: dtype) -> (output: dtype) {S: type, Tseed: type = int64, dtype: type}",
        |cx| {
            let (shape, parameters) = (cx.shape_input(0)?, broadcast_all(&cx.input_list(2..6)?)?);
            let (count, stream) = (repeats(&shape, &parameters[0].shape())?, Source::Seed(1).open(cx, 0)?);
            let samples = between(cx, stream, &parameters, count)?;
            cx.output(samples.matrix_transpose()?.reshape(shape)?)
        },
    );
}

fn within_two<'b>(stream: Stream<'b>, shape: &Shape, dtype: DType) -> Result<Expr<'b>> {
    ensure!(dtype.is_float(), "dtype must be a floating-point type, not {dtype}");
    let (name, is_double) = ("sample within two", dtype == DType::F64);
    let (routine, group) = match is_double {
        true => (Routine::new(name, Type::new(DType::F64, [2]), fill_within_two::<f64, 2>), 2),
        false => (Routine::new(name, Type::new(DType::F32, [4]), fill_within_two::<f32, 4>), 4),
    };
    let groups = stream.key.builder().iota(DType::U64, shape.count().div_ceil(group))?;
    leading(stream.feed(routine.taking_many().costing(30), 1, &[groups])?, shape, dtype)
}

/// Each block's worth of results takes the first candidates within two deviations from its own stretch of the stream.
fn fill_within_two<T: Element, const GROUP: usize>(operands: &[&[u8]], result: &mut [u8]) {
    const BLOCKS_PER_RESULT: usize = 64;
    let groups = cast_slice_mut::<_, T>(result).as_chunks_mut::<GROUP>().0;
    Draws::from_each(operands, cast_slice(operands[0]), GROUP * BLOCKS_PER_RESULT, |at, draws| {
        let mut count = 0;
        while count < GROUP {
            for z in draws.normal_pair(T::DTYPE == DType::F64) {
                if count < GROUP {
                    groups[at][count] = T::from_f64(z);
                }
                count += usize::from(z.abs() < 2.0);
            }
        }
    });
}

fn by_first_axis(cx: &mut Lowering) -> Result<()> {
    /// With the same parameters throughout, samples are drawn in rows of this length.
    const ROW: usize = 100;
    let (shape, given) = (cx.shape_input(0)?, cx.input_list(1..5)?);
    ensure!(shape.rank() > 0, "the shape must have an axis");
    let fits = given.iter().all(|x| x.rank() <= 1 && [1, shape[0]].contains(&x.count()));
    ensure!(fits, "each parameter must be a scalar, or a vector of length 1 or {}", shape[0]);
    let is_uniform = given.iter().all(|x| x.count() == 1) && given[2..].iter().all(|bound| bound.rank() == 0);
    let [rows, count] = if is_uniform { [shape.count().div_ceil(ROW), ROW] } else { [shape[0], shape.around(0)[2]] };
    let parameters = given.iter().map(|x| x.broadcast_to([rows])).collect::<Result<Vec<_>>>()?;
    let stream = Source::Own.open(cx, rows * MAX_TRIES / 2 * (count + 3))?;
    cx.output(leading(between(cx, stream, &parameters, count)?, &shape, given[0].dtype())?)
}

/// A row of `count` samples for each mean, deviation, lower and upper bound. The rows follow each other in the stream.
fn between<'b>(cx: &Lowering<'_, 'b>, stream: Stream<'b>, parameters: &[Expr<'b>], count: usize) -> Result<Expr<'b>> {
    let (dtype, rows) = (parameters[0].dtype(), parameters[0].count());
    ensure!(dtype.is_float(), "dtype must be a floating-point type, not {dtype}");
    let columns = parameters.iter().map(|x| x.cast(DType::F64).reshape([rows, 1])).collect::<Result<Vec<_>>>()?;
    let [mean, deviation, low, high] = [0, 1, 2, 3].map(|index| columns[index]);
    let is_valid = deviation.greater(0.0) & low.less(high) & (low.is_finite() | high.is_finite());
    cx.check(is_valid, deviation, "deviations must be positive, and bounds in order with one of them finite")?;
    // Mirrored if need be, so that a bound that is alone, or nearer to the mean, is the lower.
    let is_mirrored = low.equal(f64::NEG_INFINITY) | high.less(mean);
    let scale = (-deviation).when(is_mirrored, deviation);
    // As in TensorFlow, the gradients of the mean and the deviation take the bounds to move along.
    let (centre, unit) = (mean.stop_gradient(), scale.stop_gradient());
    let standard =
        |bound: Expr<'b>| ((bound.when(bound.is_finite(), 0.0) - centre) / unit).when(bound.is_finite(), f64::INFINITY);
    let bounds = [standard(high.when(is_mirrored, low)), standard(low.when(is_mirrored, high))];
    let compute = move |x: &[&[u8]], result: &mut [u8]| {
        let (mut draws, [lows, highs]) = (Draws::new(x, 0), [0, 1].map(|index| cast_slice::<_, f64>(x[index])));
        for ((row, &low), &high) in cast_slice_mut(result).chunks_mut(count).zip(lows).zip(highs) {
            fill(row, [low, high], dtype == DType::F64, &mut draws);
        }
    };
    let routine = Routine::new(format!("sample {dtype} between"), Type::new(DType::F64, [rows, count]), compute);
    // A sample moves with the bounds so that its quantile stays.
    let routine = routine.with_gradient(|x, z, dz| {
        let tail = |x| Expr::unary(x * FRAC_1_SQRT_2, UnaryOp::Erfc);
        let slope = |bound, other| {
            let share = (tail(z) - tail(other)) / (tail(bound) - tail(other));
            (dz * share * ((z.square() - Expr::square(bound)) * 0.5).exp()).sum(&[1])
        };
        Ok(vec![slope(x[0], x[1])?, slope(x[1], x[0])?])
    });
    Ok((stream.feed(routine, 0, &bounds)? * scale + mean).cast(dtype))
}

/// Robert's samplers (1995): rejection from whichever of three proposals suits the bounds.
fn fill(row: &mut [f64], [low, high]: [f64; 2], is_double: bool, draws: &mut Draws) {
    /// With this many deviations inside the bounds, plain normal numbers are accepted often enough.
    const WIDE: f64 = 1.3;
    let root = (low * low + 4.0).sqrt();
    let (rate, per_block) = ((low + root) / 2.0, if is_double { 2 } else { 4 });
    let is_narrow = high - low < (0.5 + low * (low - root) / 4.0).exp() / rate;
    let propose = || {
        let mut candidates = SmallVec::<[Option<f64>; 4]>::new();
        if (low < -WIDE && high >= 0.0) || (high > WIDE && low <= 0.0) {
            let normals = (0..per_block / 2).flat_map(|_| draws.normal_pair(is_double));
            candidates.extend(normals.map(|z| (low..=high).contains(&z).then_some(z)));
        } else if is_narrow {
            candidates.extend((0..per_block).map(|_| Some(draws.fraction(is_double) * (high - low) + low)));
            for candidate in &mut candidates {
                let level = draws.fraction(is_double);
                *candidate = candidate.filter(|z| level <= ((low.max(0.0).powi(2) - z * z) / 2.0).exp());
            }
        } else {
            for _ in 0..per_block / 2 {
                let z = low - draws.fraction(is_double).ln() / rate;
                let is_accepted = draws.fraction(is_double) <= (-(rate - z).powi(2) / 2.0).exp() && z < high;
                candidates.push(is_accepted.then_some(z));
            }
        }
        candidates
    };
    let mut candidates = std::iter::repeat_with(propose).flatten();
    row.fill_with(|| candidates.by_ref().take(MAX_TRIES).flatten().next().unwrap_or(f64::NAN));
}
