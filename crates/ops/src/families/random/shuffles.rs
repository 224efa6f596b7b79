//! Random permutations.

use bytemuck::{cast_slice, cast_slice_mut, from_bytes, from_bytes_mut};
use ringstep_ir::{Indexing, Routine, Type};
use ringstep_tensor::{DType, Result, ensure};

use super::stream::Source;
use crate::Lowering;
use crate::families::common::broadcast_all;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op("RandomShuffle(value: T) -> (output: T) {seed: int = 0, seed2: int = 0, T: type}", |cx| {
        shuffle(cx, Source::Own)
    });
    ops.op("StatelessShuffle(value: T, key: uint64, counter: uint64, alg: int32) -> (output: T) {T: type}", |cx| {
        shuffle(cx, Source::Key)
    });
    ops.op(
        "RandomIndexShuffle(index: dtype, seed: Tseed, max_index: dtype) -> (output: dtype) {rounds: int = 4, \
         dtype: type, Tseed: type}",
        shuffle_indices,
    );
}

/// Fisher and Yates's shuffle of the first axis.
fn shuffle(cx: &mut Lowering, source: Source) -> Result<()> {
    let x = cx.input(0)?;
    if x.count() <= 1 || x.size(0)? <= 1 {
        return cx.output(x);
    }
    let rows = x.size(0)?;
    let words = source.open(cx, (rows - 1).div_ceil(4))?.words(&[rows - 1].into())?;
    let compute = move |x: &[&[u8]], result: &mut [u8]| {
        let order = cast_slice_mut::<_, i64>(result);
        order.iter_mut().zip(0..).for_each(|(place, row)| *place = row);
        cast_slice::<_, u32>(x[0])
            .iter()
            .enumerate()
            .for_each(|(at, &word)| order.swap(at, at + word as usize % (rows - at)));
    };
    let mut order = Routine::new("permutation", Type::new(DType::I64, [rows]), compute).over(0, &[words], &[])?;
    // No kernel moves strings.
    if x.dtype() == DType::String {
        order = cx.builder().constant(cx.tracer.value_of(order)?);
    }
    cx.output(x.gather(order, Indexing::default())?)
}

fn shuffle_indices(cx: &mut Lowering) -> Result<()> {
    const MAX_ROUNDS: usize = 1024;
    let ([index, seed, most], rounds) = (cx.inputs()?, cx.attr::<usize>("rounds")?);
    ensure!((4..=MAX_ROUNDS).contains(&rounds) && rounds % 2 == 0, "rounds must be even and from 4 to {MAX_ROUNDS}");
    let fits = index.rank().max(most.rank()) <= 1 && matches!(seed.shape()[..], [3] | [_, 3]);
    ensure!(fits, "expected scalars or vectors, and a seed of shape [3] or [n, 3]");
    cx.check(index.greater_equal(0.0) & index.less_equal(most), index, "the index {} is not from 0 to max_index")?;
    let axis = seed.last_axis()?;
    let key = |word: usize| seed.cast(DType::U32).slice_axis(axis, word..word + 1)?.squeeze(&[axis]);
    let operands = broadcast_all(&[index.min(most), most, key(0)?, key(1)?, key(2)?].map(|x| x.cast(DType::U64)))?;
    let compute = move |x: &[&[u8]], result: &mut [u8]| {
        let [index, most, key @ ..] = [0, 1, 2, 3, 4].map(|at| *from_bytes::<u64>(x[at]));
        *from_bytes_mut(result) = walk_cycle(index.min(most), most, key, rounds);
    };
    let routine = Routine::new(format!("walk_cycle rounds={rounds}"), Type::new(DType::U64, []), compute).costing(100);
    cx.output(routine.over(operands[0].rank(), &operands, &[])?.cast(index.dtype()))
}

/// Enciphers an index with a few rounds of Simon (Beaulieu et al., 2013) until it is in range again. That ends,
/// because the cipher is a permutation and so comes back to the index at last.
fn walk_cycle(mut index: u64, most: u64, key: [u64; 3], rounds: usize) -> u64 {
    const ROUND_CONSTANTS: u64 = 0x7369_f885_192c_0ef5;
    let width = ((most as f64).log2().ceil() as u32).div_ceil(2).clamp(8, 32);
    let mask = (1 << width) - 1;
    let left = |word: u64, by: u32| (word << by | word >> (width - by)) & mask;
    let mut keys = key.map(|word| word & mask).to_vec();
    for round in 0..rounds - 3 {
        let constant = 0xffff_fffc & mask ^ (ROUND_CONSTANTS & mask).unbounded_shr(round as u32) & 1;
        keys.push(constant ^ keys[round] ^ left(keys[round + 2], width - 3) ^ left(keys[round + 2], width - 4));
    }
    loop {
        let mix = |(high, low): (u64, u64), key: &u64| (low, high ^ (left(low, 1) & left(low, 8)) ^ left(low, 2) ^ key);
        let (high, low) = keys.iter().fold((index >> width & mask, index & mask), mix);
        index = high << width | low;
        if index <= most {
            return index;
        }
    }
}
