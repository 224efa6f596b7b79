//! Philox streams, and the four ways in which an op can be given one.

use ringstep_ir::{Expr, Prim, Routine};
use ringstep_tensor::{DType, Result, Shape, Tensor, bail, ensure};

use crate::families::common::expect_rank;
use crate::streams::{FUNCTION_OF_STREAM, Start};
use crate::{Lowering, Slot};

/// The key under which a seed is scrambled into a key and a counter.
const SEEDING_KEY: [u32; 2] = [0x3ec8_f720, 0x0246_1e29];
/// How far a stateful op moves on in its stream for each number that it gives.
pub(super) const BLOCKS_PER_RESULT: usize = 256;
pub(super) const PHILOX: i32 = 1;
/// Leaves the algorithm to the device, which on a CPU is Philox.
const AUTO_SELECT: i32 = 3;

/// A key of two words and a counter of four.
#[derive(Clone, Copy)]
pub(in crate::families) struct Stream<'b> {
    pub key: Expr<'b>,
    pub counter: Expr<'b>,
}

/// Where an op's stream comes from.
#[derive(Clone, Copy)]
pub(in crate::families) enum Source {
    /// The input with this index is a seed.
    Seed(usize),
    /// Inputs 1 to 3 are a key, a counter and an algorithm.
    Key,
    /// The op has one of its own, which starts at its attributes `seed` and `seed2`.
    Own,
    /// Input 0 is the variable of a `tf.random.Generator`, and input 1 an algorithm unless it is the last.
    Generator,
}

impl Source {
    /// The shape that the op is asked for.
    pub fn shape(self, cx: &mut Lowering) -> Result<Shape> {
        cx.shape_input(if matches!(self, Self::Generator) { 2.min(cx.input_count() - 1) } else { 0 })
    }

    /// The stream. If it has a state, that moves on by this many blocks of four words.
    pub fn open<'b>(self, cx: &mut Lowering<'_, 'b>, blocks: usize) -> Result<Stream<'b>> {
        let blocks = cx.builder().constant(blocks as u64);
        match self {
            Self::Seed(index) => Stream::from_seed(cx.input(index)?),
            Self::Key => {
                expect_philox(cx, 3)?;
                let [_, key, counter] = cx.inputs()?;
                let fits = key.shape()[..] == [1] && counter.rank() == 1 && counter.count() >= 2;
                ensure!(
                    fits,
                    "expected a key of shape [1] and a counter of [2], not {} and {}",
                    key.shape(),
                    counter.shape()
                );
                Stream::at(Expr::concat(&[counter.slice_axis(0, 0..2)?, key], 0)?)
            }
            Self::Own => {
                let slot = hidden_state(cx, Start::Seeds([cx.attr_or("seed", 0)?, cx.attr_or("seed2", 0)?]))?;
                let state = cx.tracer.read(slot)?;
                cx.tracer.write(slot, skipped(state, blocks)?)?;
                Stream::at(state)
            }
            Self::Generator => Stream::at(advance_generator(cx, blocks)?),
        }
    }
}

/// The slot of a variable that the runtime keeps for this op.
pub(super) fn hidden_state(cx: &mut Lowering, start: Start) -> Result<Slot> {
    let place = format!("{}/{}", cx.attr_or(FUNCTION_OF_STREAM, String::new())?, cx.instruction.site.origin);
    let name = format!("{place}/{}/{}", cx.attr_or("seed", 0i64)?, cx.attr_or("seed2", 0i64)?);
    let name = if let Start::Ones(len) = start { format!("{name}/{len} weights") } else { name };
    cx.tracer.hidden_variable(cx.tracer.environment.library().random_streams.handle(&name, start)?)
}

fn expect_philox(cx: &mut Lowering, index: usize) -> Result<()> {
    expect_rank(cx.input(index)?, 0, "the algorithm")?;
    let algorithm = cx.int(index)?;
    if ![PHILOX, AUTO_SELECT].map(i64::from).contains(&algorithm) {
        bail!(Unimplemented, "alg = {algorithm} is not supported: only Philox is");
    }
    Ok(())
}

/// Moves the generator in input 0 on by so many blocks, and gives its state before.
pub(super) fn advance_generator<'b>(cx: &mut Lowering<'_, 'b>, blocks: Expr<'b>) -> Result<Expr<'b>> {
    if cx.input_count() > 2 {
        expect_philox(cx, 1)?;
    }
    let state = cx.read(0, DType::I64)?;
    ensure!(state.rank() == 1 && state.count() >= 3, "a generator's state needs 3 elements, not {}", state.shape());
    cx.write(0, skipped(state, blocks)?)?;
    state.slice_axis(0, 0..3)
}

/// A state, which begins with its counter's low and high halves, so many blocks later.
fn skipped<'b>(state: Expr<'b>, blocks: Expr<'b>) -> Result<Expr<'b>> {
    let halves = state.bitcast(DType::U64)?;
    let low = halves.slice_axis(0, 0..1)? + blocks;
    let high = halves.slice_axis(0, 1..2)? + low.less(blocks).cast(DType::U64);
    Expr::concat(&[low, high, halves.slice_axis(0, 2..state.count())?], 0)?.bitcast(state.dtype())
}

impl<'b> Stream<'b> {
    pub fn from_seed(seed: Expr<'b>) -> Result<Self> {
        ensure!(seed.shape()[..] == [2], "the seed must have the shape [2], not {}", seed.shape());
        let key = seed.builder().constant(Tensor::vector(&SEEDING_KEY));
        let counter = seed.cast(DType::I64).bitcast(DType::U32)?.reshape([4])?;
        let mixed = Self { key, counter }.words(&[4].into())?;
        let counter = mixed.slice_axis(0, 2..4)?.pad(vec![(2..4).into()], [4], mixed.literal(0.0))?;
        Ok(Self { key: mixed.slice_axis(0, 0..2)?, counter })
    }

    /// The stream at a state of three 64-bit integers.
    fn at(state: Expr<'b>) -> Result<Self> {
        let words = state.bitcast(DType::U32)?.reshape([6])?;
        Ok(Self { key: words.slice_axis(0, 4..6)?, counter: words.slice_axis(0, 0..4)? })
    }

    pub fn words(self, shape: &Shape) -> Result<Expr<'b>> {
        self.key.apply(Prim::RandomBits(shape.clone(), 0), &[self.counter])
    }

    /// The bits for one element of `dtype` at each position: a word, or a last axis of two.
    pub fn bits(self, shape: &Shape, dtype: DType) -> Result<Expr<'b>> {
        self.words(&if dtype.size() == 8 { [&shape[..], &[2]].concat().into() } else { shape.clone() })
    }

    /// Applies a routine that takes the key and the counter after `operands`.
    pub fn feed(self, routine: Routine, batch_rank: usize, operands: &[Expr<'b>]) -> Result<Expr<'b>> {
        routine.over(batch_rank, operands, &[self.key, self.counter])
    }
}
