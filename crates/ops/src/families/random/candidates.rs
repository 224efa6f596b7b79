//! Samples of classes, for losses that cannot afford a logit for every class.

use bytemuck::{cast_slice, cast_slice_mut};
use ringstep_ir::{BinaryOp, Expr, Indexing, Prim, Routine, Type};
use ringstep_tensor::{DType, Result, Tensor, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::draws::Draws;
use super::stream::{Source, hidden_state};
use crate::Lowering;
use crate::families::common::{alike, expect_rank};
use crate::registry::Registry;
use crate::streams::Start;

pub(super) fn declare(ops: &mut Registry) {
    alike!(ops, "(true_classes: int64) -> (sampled_candidates: int64, true_expected_count: float32, \
         sampled_expected_count: float32) {num_true: int, num_sampled: int, unique: bool, range_max: int, \
         seed: int = 0, seed2: int = 0}", {
        UniformCandidateSampler => uniform,
        LogUniformCandidateSampler => log_uniform,
        LearnedUnigramCandidateSampler | ThreadUnsafeUnigramCandidateSampler => learned,
    });
    ops.op(
        "FixedUnigramCandidateSampler(true_classes: int64) -> (sampled_candidates: int64, \
         true_expected_count: float32, sampled_expected_count: float32) {num_true: int, num_sampled: int, \
         unique: bool, range_max: int, vocab_file: string = '', distortion: float = 1.0, num_reserved_ids: int = 0, \
         num_shards: int = 1, shard: int = 0, unigrams: list(float) = [], seed: int = 0, seed2: int = 0}",
        fixed,
    );
    ops.op(
        "AllCandidateSampler(true_classes: int64) -> (sampled_candidates: int64, true_expected_count: float32, \
         sampled_expected_count: float32) {num_true: int, num_sampled: int, unique: bool, seed: int = 0, \
         seed2: int = 0}",
        |cx| {
            let count = cx.attr("num_sampled")?;
            let (classes, all, one) =
                (true_classes(cx, count)?, cx.builder().iota(DType::I64, count)?, cx.builder().constant(1f32));
            cx.output_all([all, one.broadcast_to(classes.shape())?, one.broadcast_to([count])?])
        },
    );
    ops.op(
        "ComputeAccidentalHits(true_classes: int64, sampled_candidates: int64) -> (indices: int32, ids: int64, \
         weights: float32) {num_true: int, seed: int = 0, seed2: int = 0}",
        accidental_hits,
    );
}

fn true_matrix<'b>(cx: &mut Lowering<'_, 'b>) -> Result<Expr<'b>> {
    let (classes, columns) = (cx.input(0)?, cx.attr::<usize>("num_true")?);
    let fits = matches!(classes.shape()[..], [_, own] if own == columns && own > 0);
    ensure!(fits, "true_classes must be a matrix of num_true = {columns} columns, not {}", classes.shape());
    Ok(classes)
}

fn true_classes<'b>(cx: &mut Lowering<'_, 'b>, range: usize) -> Result<Expr<'b>> {
    let classes = true_matrix(cx)?;
    cx.checked_indices(classes, range, "true class")
}

fn range(cx: &Lowering) -> Result<usize> {
    let range = cx.attr("range_max")?;
    ensure!(range > 0, "range_max cannot be 0");
    Ok(range)
}

/// Gives the op's outputs. `pick` draws a class given the `tables`, and `chance` is the probability of classes.
fn sample<'b>(
    cx: &mut Lowering<'_, 'b>,
    name: &str,
    tables: &[Expr<'b>],
    pick: impl Fn(&[&[u8]], &mut Draws) -> u64 + Send + Sync + 'static,
    chance: impl Fn(Expr<'b>) -> Result<Expr<'b>>,
) -> Result<()> {
    const BLOCKS_PER_SAMPLE: usize = 512;
    let (range, count, is_unique): (_, usize, bool) = (range(cx)?, cx.attr("num_sampled")?, cx.attr("unique")?);
    ensure!(count > 0 && (!is_unique || count <= range), "cannot draw num_sampled = {count} classes out of {range}");
    let (classes, result) = (true_classes(cx, range)?, Type::new(DType::I64, [count + 1]));
    result.shape.check()?;
    let (stream, max_tries) = (Source::Own.open(cx, count * BLOCKS_PER_SAMPLE)?, count * 1000 + (1 << 24));
    // The classes, and then the number of tries, or 0 if they ran out.
    let compute = move |x: &[&[u8]], result: &mut [u8]| {
        let (mut draws, mut seen, result) = (Draws::new(x, 0), FxHashSet::default(), cast_slice_mut::<_, u64>(result));
        let tries = (1..=max_tries as u64).map(|tries| (pick(x, &mut draws), tries));
        let mut fresh = tries.filter(|&(class, _)| !is_unique || seen.insert(class));
        (0..count).for_each(|at| (result[at], result[count]) = fresh.next().unwrap_or_default());
    };
    let routine = Routine::new(format!("sample {name} below {range} unique={is_unique}"), result, compute);
    let drawn = stream.feed(routine, 0, &[tables, &[stream.key]].concat())?;
    let (sampled, tries) = (drawn.slice_axis(0, 0..count)?, drawn.slice_axis(0, count..count + 1)?.cast(DType::F64));
    cx.check(tries.greater(0.0), tries, format_args!("{max_tries} tries did not find {count} distinct classes"))?;
    let expected = |classes: Expr<'b>| -> Result<Expr<'b>> {
        let chance = chance(classes)?.cast(DType::F64).broadcast_to(classes.shape())?;
        Ok((chance * tries).when(tries.equal(count as f64), -((-chance).log1p() * tries).expm1()).cast(DType::F32))
    };
    cx.output_all([sampled, expected(classes)?, expected(sampled)?])
}

fn uniform(cx: &mut Lowering) -> Result<()> {
    let range = range(cx)?;
    let chance = cx.builder().constant(1.0 / range as f64);
    sample(cx, "uniform", &[], move |_, draws| draws.below(range as u64, true), |_| Ok(chance))
}

fn log_uniform(cx: &mut Lowering) -> Result<()> {
    let range = range(cx)?;
    let span = (range as f64).ln_1p();
    let pick = move |_: &[&[u8]], draws: &mut Draws| ((draws.fraction(true) * span).exp() as u64 - 1) % range as u64;
    sample(cx, "log-uniform", &[], pick, |classes| Ok((1.0 / (classes.cast(DType::F64) + 1.0)).log1p() / span))
}

/// Each class weighs one more than the number of times that it has been a true one.
fn learned(cx: &mut Lowering) -> Result<()> {
    let (range, at) = (range(cx)?, Indexing::default());
    ensure!(range <= 1 << 30, "range_max cannot be {range}: the limit is 2^30");
    let slot = hidden_state(cx, Start::Ones(range))?;
    let (weights, classes) = (cx.tracer.read(slot)?, true_classes(cx, range)?);
    let pick = |x: &[&[u8]], draws: &mut Draws| {
        let sums = cast_slice::<_, u64>(x[0]);
        let total = sums[sums.len() - 1].max(1);
        let place = draws.below(total, total > u32::MAX.into());
        sums.partition_point(|&sum| sum <= place) as u64
    };
    let sums = weights.apply(Prim::Cumulative(BinaryOp::Add, 0), &[])?;
    let total = sums.slice_axis(0, range - 1..range)?.cast(DType::F64);
    sample(cx, "learned", &[sums], pick, |classes| Ok(weights.gather(classes, at)?.cast(DType::F64) / total))?;
    let ones = weights.literal(1.0).broadcast_to(classes.shape())?;
    cx.tracer.write(slot, weights.scatter(classes, ones, at, Some(BinaryOp::Add))?)
}

fn fixed(cx: &mut Lowering) -> Result<()> {
    let (path, mut counts): (String, Vec<f64>) = (cx.attr("vocab_file")?, cx.attr("unigrams")?);
    ensure!(path.is_empty() != counts.is_empty(), "exactly one of vocab_file and unigrams must be given");
    if !path.is_empty() {
        counts = read_counts(cx, &path)?;
    }
    let (range, reserved, distortion) =
        (range(cx)?, cx.attr::<usize>("num_reserved_ids")?, cx.attr::<f64>("distortion")?);
    let (shards, shard): (usize, usize) = (cx.attr("num_shards")?, cx.attr("shard")?);
    ensure!(shard < shards, "there is no shard {shard} of {shards}");
    // TensorFlow numbers the words on from this shard's reserved ids alone.
    let reserved = reserved.saturating_sub(shard).div_ceil(shards);
    let own = counts.iter().zip(reserved..).filter(|(_, word)| word % shards == shard);
    let own: Vec<_> = own.map(|(&count, _)| (count as f32).powf(distortion as f32)).collect();
    ensure!(reserved + own.len() == range, "range_max is {range}, but there are {} weights", reserved + own.len());
    let mut weights = Tensor::zeros(DType::F32, [range])?;
    weights.values_mut()?[reserved..].copy_from_slice(&own);
    let (total, possible) = (own.iter().sum::<f32>(), own.iter().filter(|&&weight| weight > 0.0).count());
    let is_enough = !cx.attr::<bool>("unique")? || possible >= cx.attr("num_sampled")?;
    ensure!(is_enough, "num_sampled is above the {possible} classes that have a weight");
    let tables = alias_tables(weights.values()?).map(|table| cx.builder().constant(table));
    let pick = move |x: &[&[u8]], draws: &mut Draws| {
        let (level, class) = (draws.fraction(false) as f32, draws.below(range as u64, false));
        if level < cast_slice::<_, f32>(x[0])[class as usize] { class } else { cast_slice(x[1])[class as usize] }
    };
    let weights = cx.builder().constant(weights);
    sample(cx, "fixed", &tables, pick, |classes| Ok(weights.gather(classes, Indexing::default())? / f64::from(total)))
}

/// The last of each line's fields.
fn read_counts(cx: &Lowering, path: &str) -> Result<Vec<f64>> {
    let bytes = cx.tracer.environment.read_file(&Tensor::string(path))?;
    let count = |line: &str| match line.rsplit(',').next().unwrap_or(line).trim().parse() {
        Ok(count) => Ok(count),
        Err(_) => bail!(InvalidArgument, "the line {line:?} of {path} does not end in a number"),
    };
    String::from_utf8_lossy(&bytes).lines().filter(|line| !line.is_empty()).map(count).collect()
}

/// Walker's tables: for each class, the chance that it is kept when it is picked evenly, and else which one is taken.
fn alias_tables(weights: &[f32]) -> [Tensor; 2] {
    let total: f64 = weights.iter().copied().map(f64::from).sum();
    let mut shares: Vec<_> = weights.iter().map(|weight| f64::from(weight * weights.len() as f32) / total).collect();
    let (mut light, mut heavy): (Vec<_>, Vec<_>) = (0..weights.len()).partition(|&class| shares[class] < 1.0);
    let mut aliases: Vec<_> = (0..weights.len() as u64).collect();
    while let Some((small, large)) = light.pop().zip(heavy.pop()) {
        aliases[small] = large as u64;
        shares[large] -= 1.0 - shares[small];
        if shares[large] < 1.0 { &mut light } else { &mut heavy }.push(large);
    }
    [Tensor::vector(&Vec::from_iter(shares.iter().map(|&share| share as f32))), Tensor::vector(&aliases)]
}

fn accidental_hits(cx: &mut Lowering) -> Result<()> {
    let columns = true_matrix(cx)?.size(1)?;
    expect_rank(cx.input(1)?, 1, "sampled_candidates")?;
    let places: FxHashMap<i64, i64> = cx.ints(1)?.into_iter().zip(0..).collect();
    let hit = |(at, class): (usize, i64)| Some(((at / columns) as i32, *places.get(&class)?));
    let (rows, ids): (Vec<_>, Vec<_>) = cx.ints(0)?.into_iter().enumerate().filter_map(hit).unzip();
    let results = [Tensor::vector(&rows), Tensor::vector(&ids), Tensor::vector(&vec![f32::MIN; ids.len()])];
    results.into_iter().try_for_each(|result| cx.output_constant(result))
}
