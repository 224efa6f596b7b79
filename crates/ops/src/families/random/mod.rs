//! Random numbers, from the same Philox stream as TensorFlow's. The uniform and normal ones are here.

mod candidates;
mod distributions;
mod draws;
mod shuffles;
pub(super) mod stream;
mod truncated;

use std::f64::consts::TAU;

use ringstep_ir::Expr;
use ringstep_tensor::{DType, Result, Shape, bail, ensure};

use self::draws::LEAST_UNIFORM;
use self::stream::Source::{self, Generator, Key, Own, Seed};
use self::stream::{BLOCKS_PER_RESULT, PHILOX, Stream, advance_generator};
use super::common::{alike, expect_rank};
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    candidates::declare(ops);
    distributions::declare(ops);
    shuffles::declare(ops);
    truncated::declare(ops);
    ops.op(
        "StatelessRandomGetKeyCounter(seed: Tseed) -> (key: uint64, counter: uint64) {Tseed: type = int64}",
        key_and_counter,
    );
    ops.op("StatelessRandomGetAlg() -> (alg: int32)", |cx| cx.output_constant(PHILOX.into()));
    ops.op(
        "StatelessRandomGetKeyCounterAlg(seed: Tseed) -> (key: uint64, counter: uint64, alg: int32) \
         {Tseed: type = int64}",
        |cx| {
            key_and_counter(cx)?;
            cx.output_constant(PHILOX.into())
        },
    );
    alike!(ops, "(shape: Tshape, key: uint64, counter: uint64, alg: int32) -> (output: dtype) {dtype: type = float32, \
         Tshape: type = int32}", {
        StatelessRandomUniformV2 => |cx| draw(cx, Key, uniform),
        StatelessRandomNormalV2 => |cx| draw(cx, Key, normal),
    });
    alike!(ops, "(shape: T, seed: Tseed) -> (output: dtype) \
        {dtype: type = float32, T: type = int32, Tseed: type = int64}", {
        StatelessRandomUniform => |cx| draw(cx, Seed(1), uniform),
        StatelessRandomNormal => |cx| draw(cx, Seed(1), normal),
    });
    ops.op(
        "StatelessRandomUniformFullIntV2(shape: Tshape, key: uint64, counter: uint64, alg: int32) \
         -> (output: dtype) {dtype: type = uint64, Tshape: type = int32}",
        |cx| draw(cx, Key, any_integers),
    );
    ops.op(
        "StatelessRandomUniformFullInt(shape: T, seed: Tseed) -> (output: dtype) {dtype: type = uint64, \
         T: type = int32, Tseed: type = int64}",
        |cx| draw(cx, Seed(1), any_integers),
    );
    ops.op(
        "StatelessRandomUniformIntV2(shape: Tshape, key: uint64, counter: uint64, alg: int32, minval: dtype, \
         maxval: dtype) -> (output: dtype) {dtype: type, Tshape: type = int32}",
        |cx| integers_between(cx, Key),
    );
    ops.op(
        "StatelessRandomUniformInt(shape: T, seed: Tseed, minval: dtype, maxval: dtype) -> (output: dtype) \
         {dtype: type, T: type, Tseed: type = int64}",
        |cx| integers_between(cx, Seed(1)),
    );
    alike!(ops, "(shape: T) -> (output: dtype) {seed: int = 0, seed2: int = 0, dtype: type, T: type}", {
        RandomUniform => |cx| draw(cx, Own, uniform),
        RandomStandardNormal => |cx| draw(cx, Own, normal),
    });
    ops.op(
        "RandomUniformInt(shape: T, minval: Tout, maxval: Tout) -> (output: Tout) {seed: int = 0, seed2: int = 0, \
         Tout: type, T: type}",
        |cx| integers_between(cx, Own),
    );
    ops.op(
        "NonDeterministicInts(shape: shape_dtype) -> (output: dtype) {dtype: type = int64, shape_dtype: type = int64}",
        |cx| draw(cx, Own, any_integers),
    );
    declare_generator(ops);
}

/// The ops on the state of a `tf.random.Generator`.
fn declare_generator(ops: &mut Registry) {
    ops.op("RngSkip(resource: resource, algorithm: int64, delta: int64)", |cx| skip(cx).map(drop));
    ops.op("RngReadAndSkip(resource: resource, alg: int32, delta: uint64) -> (value: int64)", |cx| {
        let state = skip(cx)?;
        cx.output(state)
    });
    alike!(ops, "(resource: resource, algorithm: int64, shape: shape_dtype) -> (output: dtype) \
        {dtype: type = float32, shape_dtype: type = int64}", {
        StatefulUniform => |cx| draw(cx, Generator, uniform),
        StatefulStandardNormalV2 => |cx| draw(cx, Generator, normal),
    });
    ops.op(
        "StatefulStandardNormal(resource: resource, shape: shape_dtype) -> (output: dtype) {dtype: type = float32, \
         shape_dtype: type = int64}",
        |cx| draw(cx, Generator, normal),
    );
    ops.op(
        "StatefulUniformFullInt(resource: resource, algorithm: int64, shape: shape_dtype) -> (output: dtype) \
         {dtype: type = uint64, shape_dtype: type = int64}",
        |cx| draw(cx, Generator, any_integers),
    );
    ops.op(
        "StatefulUniformInt(resource: resource, algorithm: int64, shape: shape_dtype, minval: dtype, maxval: dtype) \
         -> (output: dtype) {dtype: type = int64, shape_dtype: type = int64}",
        |cx| integers_between(cx, Generator),
    );
}

fn skip<'b>(cx: &mut Lowering<'_, 'b>) -> Result<Expr<'b>> {
    let results = cx.input(2)?;
    expect_rank(results, 0, "delta")?;
    advance_generator(cx, results.cast(DType::U64) * BLOCKS_PER_RESULT as f64)
}

fn key_and_counter(cx: &mut Lowering) -> Result<()> {
    let Stream { key, counter } = Stream::from_seed(cx.input(0)?)?;
    cx.output_all([key.reshape([1, 2])?.bitcast(DType::U64)?, counter.reshape([2, 2])?.bitcast(DType::U64)?])
}

/// The shape that an op is asked for, and the stream for that many numbers.
fn open<'b>(cx: &mut Lowering<'_, 'b>, source: Source) -> Result<(Shape, Stream<'b>)> {
    let shape = source.shape(cx)?;
    source.open(cx, shape.count() * BLOCKS_PER_RESULT).map(|stream| (shape, stream))
}

fn draw<'b>(
    cx: &mut Lowering<'_, 'b>,
    source: Source,
    distribution: fn(Stream<'b>, &Shape, DType) -> Result<Expr<'b>>,
) -> Result<()> {
    let (shape, stream) = open(cx, source)?;
    cx.output(distribution(stream, &shape, cx.attr("dtype")?)?)
}

/// Numbers in [0, 1): the bits become the fraction of a number in [1, 2).
fn fractions(bits: Expr<'_>, dtype: DType) -> Result<Expr<'_>> {
    let (bits, fraction) = match dtype {
        DType::F16 => (bits.cast(DType::U16), 10),
        DType::BF16 => (bits.cast(DType::U16), 7),
        DType::F32 => (bits, 23),
        DType::F64 => (bits.reverse(bits.last_axis()?)?.bitcast(DType::U64)?, 52),
        _ => bail!(InvalidArgument, "dtype must be a floating-point type, not {dtype}"),
    };
    let one = bits.builder().scalar(dtype, 1.0)?;
    Ok(((bits & ((1u64 << fraction) - 1) as f64) | one.bitcast(bits.dtype())?).bitcast(dtype)? - one)
}

pub(super) fn uniform<'b>(stream: Stream<'b>, shape: &Shape, dtype: DType) -> Result<Expr<'b>> {
    fractions(stream.bits(shape, dtype)?, dtype)
}

/// The dtype in which normal numbers of this one are drawn.
fn working_dtype(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype }
}

/// Turns each pair of uniform numbers into a pair of normal ones.
fn box_muller(uniform: Expr<'_>) -> Result<Expr<'_>> {
    let pairs = uniform.reshape([uniform.count() / 2, 2])?;
    let radius = (pairs.slice_axis(1, 0..1)?.max(LEAST_UNIFORM).log() * -2.0).sqrt();
    let angle = pairs.slice_axis(1, 1..2)? * TAU;
    Expr::concat(&[angle.sin() * radius, angle.cos() * radius], 1)?.reshape(uniform.shape())
}

/// The first of some numbers that were drawn in whole groups.
fn leading<'b>(numbers: Expr<'b>, shape: &Shape, dtype: DType) -> Result<Expr<'b>> {
    Ok(numbers.reshape([numbers.count()])?.slice_axis(0, 0..shape.count())?.reshape(shape)?.cast(dtype))
}

pub(super) fn normal<'b>(stream: Stream<'b>, shape: &Shape, dtype: DType) -> Result<Expr<'b>> {
    let even = Shape::from([shape.count().next_multiple_of(2)]);
    leading(box_muller(uniform(stream, &even, working_dtype(dtype))?)?, shape, dtype)
}

fn any_integers<'b>(stream: Stream<'b>, shape: &Shape, dtype: DType) -> Result<Expr<'b>> {
    ensure!(dtype.is_integer() && dtype.size() >= 4, "dtype must be an integer of 32 or 64 bits, not {dtype}");
    stream.bits(shape, dtype)?.bitcast(dtype)
}

fn integers_between(cx: &mut Lowering, source: Source) -> Result<()> {
    let (shape, stream) = open(cx, source)?;
    let (low, high) = (cx.input(cx.input_count() - 2)?, cx.input(cx.input_count() - 1)?);
    expect_rank(low, 0, "minval")?;
    expect_rank(high, 0, "maxval")?;
    if shape.count() > 0 {
        cx.check(low.less(high), high, "maxval must be above minval, but it is {}")?;
    }
    let unsigned = if low.dtype().size() == 8 { DType::U64 } else { DType::U32 };
    let offsets = any_integers(stream, &shape, low.dtype())?.bitcast(unsigned)? % (high - low).bitcast(unsigned)?;
    cx.output(low + offsets.bitcast(low.dtype())?)
}
