//! Ops that look for elements. Where their results' shapes depend on what they find, they run on the host.

use ringstep_tensor::{Bool, DType, Result, Tensor, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::common::sizes_tensor;
use super::gather::{ROWS, picked};
use crate::registry::Registry;
use crate::{Kernel, Lowering};

pub(super) fn declare(ops: &mut Registry) {
    use Kernel::Host;
    ops.declare("Where(input: T) -> (index: int64) {T: type = bool}", Host(coordinates));
    ops.declare(
        "Unique(x: T) -> (y: T, idx: out_idx) {T: type, out_idx: type = int32}",
        Host(|cx| unique(cx).map(drop)),
    );
    ops.declare(
        "UniqueWithCounts(x: T) -> (y: T, idx: out_idx, count: out_idx) {T: type, out_idx: type = int32}",
        Host(unique_with_counts),
    );
    ops.declare("ListDiff(x: T, y: T) -> (out: T, idx: out_idx) {T: type, out_idx: type = int32}", Host(difference));
    ops.op("Bucketize(input: T) -> (output: int32) {T: type, boundaries: list(float)}", bucketize);
}

fn coordinates(cx: &mut Lowering) -> Result<()> {
    let mask = cx.known(0)?.cast(DType::Bool)?;
    let (shape, strides) = (mask.shape(), mask.shape().strides());
    let found: Vec<_> =
        mask.values::<Bool>()?.iter().enumerate().filter(|(_, set)| set.get()).map(|(at, _)| at).collect();
    let mut result = Tensor::zeros(DType::I64, [found.len(), shape.rank()])?;
    for (coordinates, at) in result.values_mut::<i64>()?.chunks_mut(shape.rank().max(1)).zip(found) {
        for (axis, coordinate) in coordinates.iter_mut().enumerate() {
            *coordinate = (at / strides[axis] % shape[axis]) as i64;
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

/// Outputs the distinct elements and each element's place among them, and returns how often each occurs.
fn unique(cx: &mut Lowering) -> Result<Vec<usize>> {
    let (mut firsts, mut places, mut counts) = (Vec::new(), Vec::new(), Vec::new());
    with_keys(&cx.known(0)?, |keys| {
        let mut seen = FxHashMap::default();
        for (at, key) in keys.into_iter().enumerate() {
            let place = key.map_or(firsts.len(), |key| *seen.entry(key).or_insert(firsts.len()));
            if place == firsts.len() {
                firsts.push(at);
                counts.push(0);
            }
            counts[place] += 1;
            places.push(place);
        }
    })?;
    let distinct = picked(cx.input(0)?, &firsts)?;
    cx.output(distinct)?;
    cx.output_constant(sizes_tensor(&places, cx.attr("out_idx")?)?)?;
    Ok(counts)
}

fn unique_with_counts(cx: &mut Lowering) -> Result<()> {
    let counts = unique(cx)?;
    cx.output_constant(sizes_tensor(&counts, cx.attr("out_idx")?)?)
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

/// A binary search, of all elements in step.
fn bucketize(cx: &mut Lowering) -> Result<()> {
    let (x, boundaries) = (cx.input(0)?, cx.attr::<Vec<f32>>("boundaries")?);
    ensure!(boundaries.is_sorted(), "the boundaries must be sorted");
    let x = if x.dtype() == DType::F64 { x } else { x.cast(DType::F32) };
    let table = cx.builder().constant(Tensor::vector(&boundaries)).cast(x.dtype());
    let mut passed = cx.builder().constant(0i32).broadcast_to(x.shape())?;
    for bit in (0..usize::BITS - boundaries.len().leading_zeros()).rev() {
        let further = passed + f64::from(1u32 << bit);
        let stays = further.greater(boundaries.len() as f64) | x.less(table.gather(further - 1.0, ROWS)?);
        passed = passed.when(stays, further);
    }
    cx.output(passed)
}
