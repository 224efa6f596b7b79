//! Uniform and normal random numbers, from the same Philox stream as TensorFlow's.

use std::f64::consts::TAU;

use ringstep_ir::eval::philox;
use ringstep_ir::{BinaryOp, Expr, Indexing, Prim};
use ringstep_tensor::{DType, Result, Shape, Tensor, bail, ensure, error};

use super::common::{alike, expect_rank};
use crate::registry::Registry;
use crate::streams::FUNCTION_OF_STREAM;
use crate::{Kernel, Lowering};

/// The key under which a seed is scrambled into a key and a counter.
const SEEDING_KEY: [u32; 2] = [0x3ec8_f720, 0x0246_1e29];
/// How far a stateful op moves on in its stream for each number that it gives.
const BLOCKS_PER_RESULT: usize = 256;
const PHILOX: i32 = 1;
/// Leaves the algorithm to the device, which on a CPU is Philox.
const AUTO_SELECT: i32 = 3;

pub(super) fn declare(ops: &mut Registry) {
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
        StatelessRandomUniformV2 => |cx| draw(cx, Stream::keyed, uniform),
        StatelessRandomNormalV2 => |cx| draw(cx, Stream::keyed, normal),
    });
    alike!(ops, "(shape: T, seed: Tseed) -> (output: dtype) \
        {dtype: type = float32, T: type = int32, Tseed: type = int64}", {
        StatelessRandomUniform => |cx| draw(cx, Stream::seeded, uniform),
        StatelessRandomNormal => |cx| draw(cx, Stream::seeded, normal),
    });
    ops.declare(
        "StatelessTruncatedNormalV2(shape: Tshape, key: uint64, counter: uint64, alg: int32) -> (output: dtype) \
         {dtype: type = float32, Tshape: type = int32}",
        Kernel::Host(|cx| draw(cx, Stream::keyed, truncated_normal)),
    );
    ops.declare(
        "StatelessTruncatedNormal(shape: T, seed: Tseed) -> (output: dtype) {dtype: type = float32, \
         T: type = int32, Tseed: type = int64}",
        Kernel::Host(|cx| draw(cx, Stream::seeded, truncated_normal)),
    );
    ops.op(
        "StatelessRandomUniformFullIntV2(shape: Tshape, key: uint64, counter: uint64, alg: int32) \
         -> (output: dtype) {dtype: type = uint64, Tshape: type = int32}",
        |cx| draw(cx, Stream::keyed, any_integers),
    );
    ops.op(
        "StatelessRandomUniformFullInt(shape: T, seed: Tseed) -> (output: dtype) {dtype: type = uint64, \
         T: type = int32, Tseed: type = int64}",
        |cx| draw(cx, Stream::seeded, any_integers),
    );
    ops.op(
        "StatelessRandomUniformIntV2(shape: Tshape, key: uint64, counter: uint64, alg: int32, minval: dtype, \
         maxval: dtype) -> (output: dtype) {dtype: type, Tshape: type = int32}",
        |cx| integers_between(cx, Stream::keyed),
    );
    ops.op(
        "StatelessRandomUniformInt(shape: T, seed: Tseed, minval: dtype, maxval: dtype) -> (output: dtype) \
         {dtype: type, T: type, Tseed: type = int64}",
        |cx| integers_between(cx, Stream::seeded),
    );
    alike!(ops, "(shape: T) -> (output: dtype) {seed: int = 0, seed2: int = 0, dtype: type, T: type}", {
        RandomUniform => |cx| draw(cx, Stream::own, uniform),
        RandomStandardNormal => |cx| draw(cx, Stream::own, normal),
    });
    ops.op(
        "RandomUniformInt(shape: T, minval: Tout, maxval: Tout) -> (output: Tout) {seed: int = 0, seed2: int = 0, \
         Tout: type, T: type}",
        |cx| integers_between(cx, Stream::own),
    );
}

/// A key of two words and a counter of four.
#[derive(Clone, Copy)]
struct Stream<'b> {
    key: Expr<'b>,
    counter: Expr<'b>,
}

impl<'b> Stream<'b> {
    fn from_seed(seed: Expr<'b>) -> Result<Self> {
        ensure!(seed.shape()[..] == [2], "the seed must have the shape [2], not {}", seed.shape());
        let key = seed.builder().constant(Tensor::vector(&SEEDING_KEY));
        let counter = seed.cast(DType::I64).bitcast(DType::U32)?.reshape([4])?;
        let mixed = Self { key, counter }.words(&[4].into())?;
        let counter = mixed.slice_axis(0, 2..4)?.pad(vec![(2..4).into()], [4], mixed.literal(0.0))?;
        Ok(Self { key: mixed.slice_axis(0, 0..2)?, counter })
    }

    /// The stream of an op whose input 1 is a seed.
    fn seeded(cx: &mut Lowering<'_, 'b>) -> Result<Self> {
        Self::from_seed(cx.input(1)?)
    }

    /// The stream of an op whose inputs 1 to 3 are a key, a counter and an algorithm.
    fn keyed(cx: &mut Lowering<'_, 'b>) -> Result<Self> {
        let ([_, key, counter], algorithm) = (cx.inputs()?, cx.int(3)?);
        if ![PHILOX, AUTO_SELECT].map(i64::from).contains(&algorithm) {
            bail!(Unimplemented, "alg = {algorithm} is not supported: only Philox is");
        }
        let fits = key.shape()[..] == [1] && counter.rank() == 1 && counter.count() >= 2;
        ensure!(fits, "expected a key of shape [1] and a counter of [2], not {} and {}", key.shape(), counter.shape());
        let counter = counter.slice_axis(0, 0..2)?.bitcast(DType::U32)?.reshape([4])?;
        Ok(Self { key: key.bitcast(DType::U32)?.reshape([2])?, counter })
    }

    /// The stream at a state, and the state after this many `blocks` of four words.
    fn at(state: Expr<'b>, blocks: Expr<'b>) -> Result<(Self, Expr<'b>)> {
        let halves = state.bitcast(DType::U64)?;
        let words =
            |at: std::ops::Range<usize>| halves.slice_axis(0, at.clone())?.bitcast(DType::U32)?.reshape([at.len() * 2]);
        let low = halves.slice_axis(0, 0..1)? + blocks;
        let high = halves.slice_axis(0, 1..2)? + low.less(blocks).cast(DType::U64);
        let next = Expr::concat(&[low, high, halves.slice_axis(0, 2..state.count())?], 0)?;
        Ok((Self { key: words(2..3)?, counter: words(0..2)? }, next.bitcast(state.dtype())?))
    }

    /// The next `blocks` of the op's own stream, which no later call will use.
    fn reserve(cx: &mut Lowering<'_, 'b>, blocks: usize) -> Result<Self> {
        let (function, seeds) = (cx.attr_or(FUNCTION_OF_STREAM, String::new())?, [cx.attr("seed")?, cx.attr("seed2")?]);
        let name = format!("{function}/{}/{}/{}", cx.instruction.site.origin, seeds[0], seeds[1]);
        let slot = cx.tracer.hidden_variable(cx.tracer.environment.library().random_streams.handle(&name, seeds))?;
        let (stream, next) = Self::at(cx.tracer.read(slot)?, cx.builder().constant(blocks as u64))?;
        cx.tracer.write(slot, next).map(|()| stream)
    }

    /// The stream of a stateful op whose input 0 is the shape of its result.
    fn own(cx: &mut Lowering<'_, 'b>) -> Result<Self> {
        let count = cx.shape_input(0)?.count();
        Self::reserve(cx, count * BLOCKS_PER_RESULT)
    }

    fn words(self, shape: &Shape) -> Result<Expr<'b>> {
        self.key.apply(Prim::RandomBits(shape.clone(), 0), &[self.counter])
    }

    /// The bits for one element of `dtype` at each position: a word, or a last axis of two.
    fn bits(self, shape: &Shape, dtype: DType) -> Result<Expr<'b>> {
        self.words(&if dtype.size() == 8 { [&shape[..], &[2]].concat().into() } else { shape.clone() })
    }
}

fn key_and_counter(cx: &mut Lowering) -> Result<()> {
    let Stream { key, counter } = Stream::from_seed(cx.input(0)?)?;
    cx.output_all([key.reshape([1, 2])?.bitcast(DType::U64)?, counter.reshape([2, 2])?.bitcast(DType::U64)?])
}

type Source<'b> = fn(&mut Lowering<'_, 'b>) -> Result<Stream<'b>>;

fn draw<'b>(
    cx: &mut Lowering<'_, 'b>,
    source: Source<'b>,
    distribution: fn(Stream<'b>, &Shape, DType) -> Result<Expr<'b>>,
) -> Result<()> {
    let (shape, stream) = (cx.shape_input(0)?, source(cx)?);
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

fn uniform<'b>(stream: Stream<'b>, shape: &Shape, dtype: DType) -> Result<Expr<'b>> {
    fractions(stream.bits(shape, dtype)?, dtype)
}

/// The dtype in which normal numbers of this one are drawn.
fn working_dtype(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype }
}

/// Turns each pair of uniform numbers into a pair of normal ones.
fn box_muller(uniform: Expr<'_>) -> Result<Expr<'_>> {
    const LEAST: f64 = 1e-7;
    let pairs = uniform.reshape([uniform.count() / 2, 2])?;
    let radius = (pairs.slice_axis(1, 0..1)?.max(LEAST).log() * -2.0).sqrt();
    let angle = pairs.slice_axis(1, 1..2)? * TAU;
    Expr::concat(&[angle.sin() * radius, angle.cos() * radius], 1)?.reshape(uniform.shape())
}

/// The first of some numbers that were drawn in whole groups.
fn leading<'b>(numbers: Expr<'b>, shape: &Shape, dtype: DType) -> Result<Expr<'b>> {
    Ok(numbers.reshape([numbers.count()])?.slice_axis(0, 0..shape.count())?.reshape(shape)?.cast(dtype))
}

fn normal<'b>(stream: Stream<'b>, shape: &Shape, dtype: DType) -> Result<Expr<'b>> {
    let even = Shape::from([shape.count().next_multiple_of(2)]);
    leading(box_muller(uniform(stream, &even, working_dtype(dtype))?)?, shape, dtype)
}

/// Each group of results takes the first candidates within two deviations from its own stretch of the stream.
fn truncated_normal<'b>(stream: Stream<'b>, shape: &Shape, dtype: DType) -> Result<Expr<'b>> {
    const WORDS_PER_RESULT: usize = 256;
    // Too few of these are accepted in less than one of 10^24 groups.
    const CANDIDATES: usize = 24;
    let working = working_dtype(dtype);
    let words = if working == DType::F64 { 2 } else { 1 };
    let (group, groups) = (4 / words, shape.count().div_ceil(4 / words));
    let known = |part: Expr| part.known()?.ok_or_else(|| error!(Internal, "a host value is not known"));
    let (key, counter) = (known(stream.key)?, known(stream.counter)?);
    let mut bits = Tensor::zeros(DType::U32, &[groups, CANDIDATES, 2][..1 + words])?;
    for (index, stretch) in bits.values_mut()?.chunks_mut(CANDIDATES * words).enumerate() {
        philox::fill(key.values()?, counter.values()?, (index * group * WORDS_PER_RESULT) as u64, stretch);
    }
    let candidates = box_muller(fractions(stream.key.builder().constant(bits), working)?)?;
    let accepted = candidates.abs().less(2.0).apply(Prim::ArgSort(BinaryOp::Max), &[])?.slice_axis(1, 0..group)?;
    leading(candidates.gather(accepted, Indexing { axis: 1, batch: 1 })?, shape, dtype)
}

fn any_integers<'b>(stream: Stream<'b>, shape: &Shape, dtype: DType) -> Result<Expr<'b>> {
    ensure!(dtype.is_integer() && dtype.size() >= 4, "dtype must be an integer of 32 or 64 bits, not {dtype}");
    stream.bits(shape, dtype)?.bitcast(dtype)
}

fn integers_between<'b>(cx: &mut Lowering<'_, 'b>, source: Source<'b>) -> Result<()> {
    let (shape, stream) = (cx.shape_input(0)?, source(cx)?);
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
