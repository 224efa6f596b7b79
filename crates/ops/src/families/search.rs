//! Ops that look for elements. Where their results' shapes depend on what they find, they run on the host.

use std::hash::Hash;

use ringstep_ir::{Expr, Indexing};
use ringstep_tensor::{DType, Result, Tensor, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::common::{alike, axis_in, expect_rank, sizes_tensor};
use super::gather::picked;
use crate::registry::Registry;
use crate::{Kernel, Lowering};

pub(super) fn declare(ops: &mut Registry) {
    use Kernel::Host;
    ops.declare("Where(input: T) -> (index: int64) {T: type = bool}", Host(coordinates));
    ops.declare("Unique(x: T) -> (y: T, idx: out_idx) {T: type, out_idx: type = int32}", Host(|cx| unique(cx, false)));
    ops.declare(
        "UniqueWithCounts(x: T) -> (y: T, idx: out_idx, count: out_idx) {T: type, out_idx: type = int32}",
        Host(|cx| unique(cx, true)),
    );
    ops.declare("ListDiff(x: T, y: T) -> (out: T, idx: out_idx) {T: type, out_idx: type = int32}", Host(difference));
    ops.op("Bucketize(input: T) -> (output: int32) {T: type, boundaries: list(float)}", bucketize);
    ops.declare(
        "UniqueV2(x: T, axis: Taxis) -> (y: T, idx: out_idx) {T: type, Taxis: type = int64, out_idx: type = int32}",
        Host(|cx| unique(cx, false)),
    );
    ops.declare(
        "UniqueWithCountsV2(x: T, axis: Taxis) -> (y: T, idx: out_idx, count: out_idx) {T: type, \
         Taxis: type = int64, out_idx: type = int32}",
        Host(|cx| unique(cx, true)),
    );
    alike!(ops, "(sorted_inputs: T, values: T) -> (output: out_type) {T: type, out_type: type = int32}", {
        LowerBound => |cx| search_sorted(cx, |x, boundary| !boundary.less(x)),
        UpperBound => |cx| search_sorted(cx, Expr::less),
    });
}

/// Counts in bytes, of which a vector holds most.
fn count_set(flags: &[u8]) -> usize {
    flags.iter().map(|&flag| u8::from(flag != 0)).sum::<u8>().into()
}

/// One bit for each of up to eight bytes that is not zero.
#[inline(always)]
fn packed(flags: &[u8]) -> u64 {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
    let Ok(word) = flags.try_into().map(u64::from_le_bytes) else {
        return flags.iter().rfold(0, |bits, &flag| bits << 1 | u64::from(flag != 0));
    };
    // Each byte's top bit says so, and the product gathers those in the top byte.
    ((word | ((word & LOW_BITS) + LOW_BITS)) & !LOW_BITS).wrapping_mul(0x0002_0408_1020_4081) >> 56
}

fn coordinates(cx: &mut Lowering) -> Result<()> {
    let mask = cx.known(0)?.cast(DType::Bool)?;
    let (shape, flags) = (mask.shape(), mask.bytes());
    let (count, rank) = (flags.chunks(255).map(count_set).sum(), shape.rank());
    let (&width, outer) = shape.split_last().unwrap_or((&1, &[]));
    let mut result = Tensor::unfilled(DType::I64, [count, rank])?;
    let (mut rest, mut row) = (result.values_mut::<i64>()?, vec![0; outer.len()]);
    for flags in flags.chunks(width.max(1)).filter(|_| rank > 0) {
        for (block, flags) in flags.chunks(u64::BITS as usize).enumerate() {
            // One bit each, so that no branch depends on a single flag.
            let mut bits = flags.chunks(8).rfold(0, |bits, eight| bits << 8 | packed(eight));
            while bits != 0 {
                let place = rest.split_off_mut(..rank).expect("the flags were counted");
                let column = block as i64 * i64::from(u64::BITS) + i64::from(bits.trailing_zeros());
                place.iter_mut().enumerate().for_each(|(axis, at)| *at = row.get(axis).copied().unwrap_or(column));
                bits &= bits - 1;
            }
        }
        for (at, &size) in row.iter_mut().zip(outer).rev() {
            *at = if *at + 1 < size as i64 { *at + 1 } else { 0 };
            if *at > 0 {
                break;
            }
        }
    }
    cx.output_constant(result)
}

/// A vector input as bytes that are equal where its elements are. A NaN equals nothing, and has none.
fn with_keys<T>(vector: &Tensor, visit: impl FnOnce(Vec<Option<&[u8]>>) -> T) -> Result<T> {
    ensure!(vector.shape().rank() == 1, "expected a vector but got the shape {}", vector.shape());
    Ok(match vector.dtype() {
        DType::String => visit(vector.strings()?.iter().map(|text| Some(&text[..])).collect()),
        dtype if dtype.is_float() => {
            // Adding zero turns -0 into 0.
            let bytes = |value: f64| (!value.is_nan()).then(|| (value + 0.0).to_le_bytes());
            let values: Vec<_> = vector.to_vec()?.into_iter().map(bytes).collect();
            visit(values.iter().map(|value| value.as_ref().map(|bytes| &bytes[..])).collect())
        }
        dtype => visit(vector.bytes().chunks(dtype.size().max(1)).map(Some).collect()),
    })
}

/// Where each distinct key first occurs. It fills `places` with each key's place among those. `None` equals nothing.
fn distinct<K: Eq + Hash>(keys: impl Iterator<Item = Option<K>>, places: &mut [i32]) -> Vec<usize> {
    let (mut seen, mut firsts) = (FxHashMap::default(), Vec::new());
    for (at, (key, place)) in keys.zip(places).enumerate() {
        let next = firsts.len() as i32;
        *place = key.map_or(next, |key| *seen.entry(key).or_insert(next));
        if *place == next {
            firsts.push(at);
        }
    }
    firsts
}

/// Outputs the distinct slices along an axis, each slice's place among them, and perhaps how often each occurs.
fn unique(cx: &mut Lowering, gives_counts: bool) -> Result<()> {
    let x = cx.input(0)?;
    let axis = match if cx.input_count() > 1 { cx.ints(1)? } else { Vec::new() }[..] {
        [] => expect_rank(x, 1, "the vector").map(|()| 0)?,
        [axis] => axis_in(axis, x.rank())?,
        ref axes => bail!(InvalidArgument, "expected one axis but got {axes:?}"),
    };
    let (slices, count) = (x.move_axis(axis, 0)?, x.size(axis)?);

    ensure!(i32::try_from(count).is_ok(), "{count} slices are too many to compare");
    let (all, width) = (cx.tracer.value_of(slices.reshape([x.count()])?)?, x.count() / count.max(1));
    let mut numbered = Tensor::unfilled(DType::I32, [count])?;
    let places = numbered.values_mut()?;
    let firsts = match all.dtype() {
        DType::I32 if width == 1 => distinct(all.values::<i32>()?.iter().copied().map(Some), places),
        dtype if width == 1 && dtype.is_integer() => {
            distinct(all.cast(DType::I64)?.values::<i64>()?.iter().copied().map(Some), places)
        }
        DType::String if width == 1 => distinct(all.strings()?.iter().map(Some), places),
        _ => with_keys(&all, |keys| {
            let whole = |at: usize| Some(&keys[at * width..][..width]).filter(|key| !key.contains(&None));
            distinct((0..count).map(whole), places)
        })?,
    };
    cx.output(picked(slices, &firsts)?.move_axis(0, axis)?)?;
    cx.output_constant(numbered.cast(cx.attr("out_idx")?)?)?;
    if gives_counts {
        let mut counts = vec![0; firsts.len()];
        numbered.values::<i32>()?.iter().for_each(|&place| counts[place as usize] += 1);
        cx.output_constant(sizes_tensor(&counts, cx.attr("out_idx")?)?)?;
    }
    Ok(())
}

fn difference(cx: &mut Lowering) -> Result<()> {
    let (all, unwanted) = (cx.known(0)?, cx.known(1)?);
    let kept: Vec<usize> = with_keys(&unwanted, |unwanted| {
        let unwanted: FxHashSet<_> = unwanted.into_iter().flatten().collect();
        with_keys(&all, |keys| {
            (0..keys.len()).filter(|&at| keys[at].is_none_or(|key| !unwanted.contains(key))).collect()
        })
    })??;
    let remaining = picked(cx.input(0)?, &kept)?;
    cx.output(remaining)?;
    cx.output_constant(sizes_tensor(&kept, cx.attr("out_idx")?)?)
}

/// Whether a value belongs before a boundary.
type Precedes<'b> = fn(Expr<'b>, Expr<'b>) -> Expr<'b>;

/// How many of the boundaries along the last axis each value has passed: a binary search, of all values in step.
fn passed<'b>(x: Expr<'b>, boundaries: Expr<'b>, precedes: Precedes<'b>) -> Result<Expr<'b>> {
    let axis = boundaries.last_axis()?;
    let count = boundaries.size(axis)?;
    ensure!(count < 1 << 30, "{count} boundaries are too many");
    let mut passed = x.builder().constant(0i32).broadcast_to(x.shape())?;
    for bit in (0..usize::BITS - count.leading_zeros()).rev() {
        let further = passed + f64::from(1u32 << bit);
        let boundary = boundaries.gather(further - 1.0, Indexing { axis, batch: axis })?;
        passed = passed.when(further.greater(count as f64) | precedes(x, boundary), further);
    }
    Ok(passed)
}

fn bucketize(cx: &mut Lowering) -> Result<()> {
    let (x, boundaries) = (cx.input(0)?, cx.attr::<Vec<f32>>("boundaries")?);
    ensure!(boundaries.is_sorted(), "the boundaries must be sorted");
    let x = if x.dtype() == DType::F64 { x } else { x.cast(DType::F32) };
    cx.output(passed(x, cx.builder().constant(Tensor::vector(&boundaries)).cast(x.dtype()), Expr::less)?)
}

fn search_sorted<'b>(cx: &mut Lowering<'_, 'b>, precedes: Precedes<'b>) -> Result<()> {
    let [sorted, values] = cx.inputs()?;
    let fits = sorted.rank() == 2 && values.rank() == 2 && sorted.size(0)? == values.size(0)?;
    ensure!(fits, "expected matrices with the same rows but got {} and {}", sorted.shape(), values.shape());
    cx.output(passed(values, sorted, precedes)?.cast(cx.attr("out_type")?))
}
