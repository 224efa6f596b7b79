//! The gamma, Poisson, binomial and categorical distributions.
//!
//! Each sample has a stretch of the stream to itself. Parameters for which a sampler would never finish give NaN.

use bytemuck::{cast_slice, cast_slice_mut};
use ringstep_ir::{BinaryOp, Expr, Routine, Type};
use ringstep_numerics::special::Special;
use ringstep_tensor::{DType, Result, Shape, ensure};

use super::draws::Draws;
use super::stream::{BLOCKS_PER_RESULT, Source};
use super::uniform;
use crate::Lowering;
use crate::families::common::{broadcast_all, expect_rank, natural, widened};
use crate::families::numeric::special::special;
use crate::registry::Registry;

/// Valid parameters fail this many tries less often than once in 10^100 samples.
pub(super) const MAX_TRIES: usize = 1000;

pub(super) fn declare(ops: &mut Registry) {
    use Distribution::{Binomial, Gamma, Poisson};
    use Source::{Generator, Key, Own, Seed};
    ops.op("RandomGamma(shape: S, alpha: T) -> (output: T) {seed: int = 0, seed2: int = 0, S: type, T: type}", |cx| {
        sample(cx, Own, Gamma, "T")
    });
    ops.op(
        "StatelessRandomGammaV2(shape: T, seed: Tseed, alpha: dtype) -> (output: dtype) {dtype: type, T: type, \
         Tseed: type = int64}",
        |cx| sample(cx, Seed(1), Gamma, "dtype"),
    );
    ops.op(
        "StatelessRandomGammaV3(shape: shape_dtype, key: uint64, counter: uint64, alg: int32, alpha: dtype) -> \
         (output: dtype) {dtype: type, shape_dtype: type = int32}",
        |cx| sample(cx, Key, Gamma, "dtype"),
    );
    ops.op(
        "RandomPoisson(shape: S, rate: dtype) -> (output: dtype) {seed: int = 0, seed2: int = 0, S: type, dtype: \
         type}",
        |cx| sample(cx, Own, Poisson, "dtype"),
    );
    ops.op(
        "RandomPoissonV2(shape: S, rate: R) -> (output: dtype) {seed: int = 0, seed2: int = 0, S: type, R: type = \
         float64, dtype: type = int64}",
        |cx| sample(cx, Own, Poisson, "dtype"),
    );
    ops.op(
        "StatelessRandomPoisson(shape: T, seed: Tseed, lam: Rtype) -> (output: dtype) {Rtype: type, dtype: type, T: \
         type, Tseed: type = int64}",
        |cx| sample(cx, Seed(1), Poisson, "dtype"),
    );
    ops.op(
        "StatefulRandomBinomial(resource: resource, algorithm: int64, shape: S, counts: T, probs: T) -> (output: \
         dtype) {S: type, T: type = float64, dtype: type = int64}",
        |cx| sample(cx, Generator, Binomial, "dtype"),
    );
    ops.op(
        "StatelessRandomBinomial(shape: S, seed: Tseed, counts: T, probs: T) -> (output: dtype) {S: type, Tseed: \
         type = int64, T: type = float64, dtype: type = int64}",
        |cx| sample(cx, Seed(1), Binomial, "dtype"),
    );
    ops.op(
        "Multinomial(logits: T, num_samples: int32) -> (output: output_dtype) {seed: int = 0, seed2: int = 0, T: \
         type, output_dtype: type = int64}",
        |cx| categorical(cx, Own),
    );
    ops.op(
        "StatelessMultinomial(logits: T, num_samples: int32, seed: Tseed) -> (output: output_dtype) {T: type, Tseed: \
         type = int64, output_dtype: type = int64}",
        |cx| categorical(cx, Seed(2)),
    );
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Distribution {
    Gamma,
    Poisson,
    Binomial,
}

/// Samples with the op's last inputs as parameters, and gives the dtype that the attribute `dtype_in` names.
fn sample(cx: &mut Lowering, source: Source, distribution: Distribution, dtype_in: &str) -> Result<()> {
    let (inputs, dtype) = (cx.input_count(), cx.attr(dtype_in)?);
    let given =
        broadcast_all(&cx.input_list(inputs - if distribution == Distribution::Binomial { 2 } else { 1 }..inputs)?)?;
    let (asked, each) = (source.shape(cx)?, given[0].shape());
    let shape = if matches!(source, Source::Own) { [&asked[..], &each[..]].concat().into() } else { asked };
    let repeats = repeats(&shape, &each)?;
    let stream = source.open(
        cx,
        match distribution {
            Distribution::Binomial => each.count() * 50 * (repeats + 3),
            _ => shape.count() * BLOCKS_PER_RESULT,
        },
    )?;
    let places = cx.builder().iota(DType::U64, shape.count())?.reshape([each.count(), repeats])?.matrix_transpose()?;
    let mut operands: Vec<_> = given.iter().map(|x| x.cast(DType::F64)).collect();
    if distribution == Distribution::Binomial {
        // The chance of failure and the mean are rounded to the parameters' dtype, which can change the method.
        let rarer = given[1].min(1.0 - given[1]);
        operands.extend([rarer, given[0] * rarer].map(|x| x.cast(DType::F64)));
    }
    operands.push(places.reshape(&shape)?);
    let (mut operands, parameters) = (broadcast_all(&operands)?, operands.len() - 1);
    let compute = move |x: &[&[u8]], result: &mut [u8]| {
        let (places, firsts, values) = (cast_slice(x[parameters]), cast_slice(x[0]), cast_slice_mut::<_, f64>(result));
        match distribution {
            Distribution::Gamma => Draws::from_each(x, places, BLOCKS_PER_RESULT, |at, draws| {
                values[at] = gamma(firsts[at], draws).unwrap_or(f64::NAN);
            }),
            Distribution::Poisson => Draws::from_each(x, places, BLOCKS_PER_RESULT, |at, draws| {
                values[at] = poisson(firsts[at], draws).unwrap_or(f64::NAN);
            }),
            Distribution::Binomial => values.iter_mut().enumerate().for_each(|(at, value)| {
                let draws = |blocks: usize| Draws::new(x, places[at] * blocks as u64);
                *value = binomial([0, 1, 2, 3].map(|index| cast_slice(x[index])[at]), draws).unwrap_or(f64::NAN);
            }),
        }
    };
    if distribution != Distribution::Gamma {
        operands[..parameters].iter_mut().for_each(|x| *x = x.stop_gradient());
    }
    let routine =
        Routine::new(format!("sample {distribution:?}"), Type::new(DType::F64, []), compute).taking_many().costing(100);
    let routine = routine.with_gradient(|x, y, dy| Ok(vec![dy * special(Special::GammaSampleSlope, &[x[0], y])?]));
    cx.output(stream.feed(routine, shape.rank(), &operands)?.cast(dtype))
}

/// How many samples a result of this shape has for each of the parameters.
pub(super) fn repeats(shape: &Shape, parameters: &Shape) -> Result<usize> {
    shape.check()?;
    ensure!(shape.ends_with(parameters), "the shape {shape} must end with that of the parameters, {parameters}");
    Ok(shape[..shape.rank() - parameters.rank()].iter().product())
}

/// Marsaglia and Tsang's method (2000).
fn gamma(alpha: f64, draws: &mut Draws) -> Option<f64> {
    if alpha == 1.0 {
        return Some(-(-draws.uniform()).ln_1p());
    }
    let centre = alpha + if alpha < 1.0 { 2.0 / 3.0 } else { -1.0 / 3.0 };
    let spread = 1.0 / 3.0 / centre.sqrt();
    let ratio = (0..MAX_TRIES).find_map(|_| {
        let normal = draws.normal();
        let root = Some(1.0 + spread * normal).filter(|&root| root > 0.0 || root.is_nan())?;
        let (ratio, square, level) = (root * root * root, normal * normal, draws.uniform());
        let is_clear = level < 1.0 - 0.0331 * square * square;
        (is_clear || level.ln() < 0.5 * square + centre * (1.0 - ratio + ratio.ln())).then_some(ratio)
    })?;
    Some(centre * ratio * if alpha < 1.0 { draws.uniform().powf(1.0 / alpha) } else { 1.0 })
}

/// Counts are found one by one below this mean, and by rejection from it on.
const LARGE_MEAN: f64 = 10.0;

fn log_factorial(count: f64) -> f64 {
    Special::LogGamma.at([count + 1.0, 0.0, 0.0])
}

/// The hat function of Hörmann's transformed rejection (1993), with the constants that he fits for a distribution.
struct Hat {
    a: f64,
    b: f64,
    centre: f64,
    /// Candidates away from the tails are accepted at once up to this level.
    sure_level: f64,
    scale: f64,
}

impl Hat {
    /// The first candidate whose height is below `log_chance`, given it, its distance from the tails and its level.
    fn sample(&self, draws: &mut Draws, log_chance: impl Fn(f64, f64, f64) -> Option<f64>) -> Option<f64> {
        (0..MAX_TRIES).find_map(|_| {
            let (place, level) = (draws.uniform() - 0.5, draws.uniform());
            let margin = 0.5 - place.abs();
            let count = ((2.0 * self.a / margin + self.b) * place + self.centre).floor();
            let height = || (level * self.scale / (self.a / (margin * margin) + self.b)).ln();
            let is_sure = margin >= 0.07 && level <= self.sure_level;
            (is_sure || (count >= 0.0 && height() <= log_chance(count, margin, level)?)).then_some(count)
        })
    }
}

fn poisson(rate: f64, draws: &mut Draws) -> Option<f64> {
    if rate < LARGE_MEAN {
        let (least, mut product) = ((-rate).exp(), 1.0);
        return (0..MAX_TRIES).map(|count| count as f64).find(|_| {
            product *= draws.uniform();
            product <= least
        });
    }
    let b = 0.931 + 2.53 * rate.sqrt();
    let (sure_level, scale) = (0.9277 - 3.6224 / (b - 2.0), 1.1239 + 1.1328 / (b - 3.4));
    Hat { a: 0.02483 * b - 0.059, b, centre: rate + 0.43, sure_level, scale }.sample(draws, |count, margin, level| {
        (margin >= 0.013 || level <= margin).then(|| count * rate.ln() - rate - log_factorial(count))
    })
}

/// `rarer` is the chance of the less likely outcome, and `mean` how often that is expected.
fn binomial<'a>([trials, chance, rarer, mean]: [f64; 4], draws: impl Fn(usize) -> Draws<'a>) -> Option<f64> {
    const BLOCKS_PER_SMALL_COUNT: usize = 42;
    let count = if trials <= 0.0 {
        return Some(0.0);
    } else if rarer <= 0.0 {
        0.0
    } else if mean >= LARGE_MEAN {
        let deviation = (trials * rarer * (1.0 - rarer)).sqrt();
        let (b, mode, odds) = (1.15 + 2.53 * deviation, ((trials + 1.0) * rarer).floor(), rarer / (1.0 - rarer));
        let (a, scale) = (0.0248 * b - 0.0873 + 0.01 * rarer, (2.83 + 5.1 / b) * deviation);
        let log_weight = |count: f64| count * odds.ln() - log_factorial(count) - log_factorial(trials - count);
        let hat = Hat { a, b, centre: trials * rarer + 0.5, sure_level: 0.92 - 4.2 / b, scale };
        hat.sample(&mut draws(BLOCKS_PER_RESULT), |count, _, _| {
            (count <= trials).then(|| log_weight(count) - log_weight(mode))
        })?
    } else {
        // Adds up the waits between rare outcomes until the trials are used up.
        let (mut draws, mut used) = (draws(BLOCKS_PER_SMALL_COUNT), 0.0);
        (0..MAX_TRIES).map(|count| count as f64).find(|_| {
            used += (draws.uniform().ln() / (-rarer).ln_1p()).ceil();
            used > trials
        })?
    };
    Some(if chance > 0.5 { trials - count } else { count })
}

/// A class whose logit is not finite is never drawn.
fn categorical(cx: &mut Lowering, source: Source) -> Result<()> {
    let [logits, count] = cx.inputs()?;
    expect_rank(logits, 2, "the logits")?;
    expect_rank(count, 0, "num_samples")?;
    let shape = Shape::from([logits.size(0)?, natural(cx.int(1)?, "num_samples")?]);
    let classes = logits.size(1)?;
    shape.check()?;
    ensure!(classes > 0, "the logits have no classes");
    let stream = source.open(cx, shape[0] * shape[1].next_multiple_of(4) * 2 * BLOCKS_PER_RESULT)?;
    let compute = move |x: &[&[u8]], result: &mut [u8]| {
        pick_classes(cast_slice(x[0]), cast_slice(x[1]), classes, cast_slice_mut(result));
    };
    let routine = Routine::new("categorical", Type::new(DType::I64, [shape[1]]), compute).taking_many();
    let logits = widened(logits.stop_gradient());
    let logits = if logits.dtype() == DType::F32 { logits } else { logits.cast(DType::F64) };
    let finite = logits.when(logits.is_finite(), f64::NEG_INFINITY);
    let largest = finite.reduce(BinaryOp::Max, &[1])?.cast(DType::F64).max(f64::MIN);
    let operands: [Expr; 2] = [(finite.cast(DType::F64) - largest).exp(), uniform(stream, &shape, DType::F64)?];
    let classes = routine.costing(20 + 4 * classes / shape[1].max(1)).over(1, &operands, &[])?;
    cx.output(classes.cast(cx.attr("output_dtype")?))
}

/// For each row of weights and each of its levels, the class at which the running sum passes that share of the total.
fn pick_classes(weights: &[f64], levels: &[f64], classes: usize, picked: &mut [i64]) {
    /// Rows that are summed side by side, as each sum waits for the one before.
    const TOGETHER: usize = 4;
    let rows = weights.len() / classes;
    let (mut sums, samples) = (vec![[0.0; TOGETHER]; classes], levels.len() / rows);
    for first in (0..rows).step_by(TOGETHER) {
        let own: [_; TOGETHER] = std::array::from_fn(|at| &weights[(first + at).min(rows - 1) * classes..][..classes]);
        let mut totals = [0.0; TOGETHER];
        for (class, sums) in sums.iter_mut().enumerate() {
            (0..TOGETHER).for_each(|at| totals[at] += own[at][class]);
            *sums = totals;
        }
        for at in 0..TOGETHER.min(rows - first) {
            for sample in (first + at) * samples..(first + at + 1) * samples {
                picked[sample] = sums.partition_point(|sums| sums[at] <= levels[sample] * totals[at]) as i64;
            }
        }
    }
}
