//! Stateless random numbers, from the same Philox stream as TensorFlow's.

use ringstep_ir::{Expr, Prim};
use ringstep_tensor::{DType, Result, Shape, Tensor, bail, ensure};

use super::common::alike;
use crate::Lowering;
use crate::registry::Registry;

/// The key under which a seed is scrambled into a key and a counter.
const SEEDING_KEY: [u32; 2] = [0x3ec8_f720, 0x0246_1e29];
const PHILOX: i32 = 1;
/// Leaves the algorithm to the device, which on a CPU is Philox.
const AUTO_SELECT: i32 = 3;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "StatelessRandomGetKeyCounter(seed: Tseed) -> (key: uint64, counter: uint64) {Tseed: type = int64}",
        key_and_counter,
    );
    alike!(ops, "(shape: Tshape, key: uint64, counter: uint64, alg: int32) -> (output: dtype) {dtype: type = float32, \
         Tshape: type = int32}", {
        StatelessRandomUniformV2 => |cx| draw(cx, Stream::keyed, uniform),
    });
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

    fn words(self, shape: &Shape) -> Result<Expr<'b>> {
        self.key.apply(Prim::RandomBits(shape.clone(), 0), &[self.counter])
    }
}

fn key_and_counter(cx: &mut Lowering) -> Result<()> {
    let Stream { key, counter } = Stream::from_seed(cx.input(0)?)?;
    cx.output_all([key.reshape([1, 2])?.bitcast(DType::U64)?, counter.reshape([2, 2])?.bitcast(DType::U64)?])
}

fn draw<'b>(
    cx: &mut Lowering<'_, 'b>,
    stream: fn(&mut Lowering<'_, 'b>) -> Result<Stream<'b>>,
    distribution: fn(Stream<'b>, &Shape, DType) -> Result<Expr<'b>>,
) -> Result<()> {
    let (shape, stream) = (cx.shape_input(0)?, stream(cx)?);
    cx.output(distribution(stream, &shape, cx.attr("dtype")?)?)
}

/// Random bits become the fraction of a number in [1, 2).
fn uniform<'b>(stream: Stream<'b>, shape: &Shape, dtype: DType) -> Result<Expr<'b>> {
    let (bits, fraction) = match dtype {
        DType::F16 => (stream.words(shape)?.cast(DType::U16), 10),
        DType::BF16 => (stream.words(shape)?.cast(DType::U16), 7),
        DType::F32 => (stream.words(shape)?, 23),
        DType::F64 => {
            let pairs = stream.words(&[&shape[..], &[2]].concat().into())?;
            (pairs.reverse(shape.rank())?.bitcast(DType::U64)?, 52)
        }
        _ => bail!(InvalidArgument, "dtype must be a floating-point type, not {dtype}"),
    };
    let one = bits.builder().scalar(dtype, 1.0)?;
    Ok(((bits & ((1u64 << fraction) - 1) as f64) | one.bitcast(bits.dtype())?).bitcast(dtype)? - one)
}
