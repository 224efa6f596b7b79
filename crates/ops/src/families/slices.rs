//! Ops that cut tensors apart and join them.

use ringstep_ir::{BinaryOp, Expr, Indexing, Span};
use ringstep_tensor::{DType, PartialShape, Result, Shape, bail, ensure};

use super::common::{axis_in, distinct_axes, natural, sizes_tensor};
use super::padding::zero;
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op("Slice(input: T, begin: Index, size: Index) -> (output: T) {T: type, Index: type}", slice);
    ops.op(
        "StridedSlice(input: T, begin: Index, end: Index, strides: Index) -> (output: T) {T: type, Index: type, \
         begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, \
         shrink_axis_mask: int = 0}",
        |cx| {
            let mut x = cx.input(0)?;
            let cut = Cut::new(cx, &x.shape())?;
            for &(axis, index) in &cut.picks {
                x = x.gather(index, Indexing { axis, batch: 0 })?;
            }
            cx.output(x.slice(cut.spans)?.reshape(cut.shape)?)
        },
    );
    ops.op(
        "StridedSliceGrad(shape: Index, begin: Index, end: Index, strides: Index, dy: T) -> (output: T) {T: type, \
         Index: type, begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, \
         shrink_axis_mask: int = 0}",
        |cx| {
            let (shape, dy) = (cx.shape_input(0)?, cx.input(4)?);
            let cut = Cut::new(cx, &shape)?;
            ensure!(
                dy.shape() == cut.shape,
                "a gradient of shape {} does not fit a slice of {}",
                dy.shape(),
                cut.shape
            );
            cx.output(cut.place(dy, &shape, dy.literal(0.0))?)
        },
    );
    ops.op(
        "TensorStridedSliceUpdate(input: T, begin: Index, end: Index, strides: Index, value: T) -> (output: T) \
         {T: type, Index: type, begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, \
         new_axis_mask: int = 0, shrink_axis_mask: int = 0}",
        |cx| {
            let x = cx.input(0)?;
            let updated = with_part(cx, x)?;
            cx.output(updated)
        },
    );
    ops.op(
        "StridedSliceAssign(ref: ref T, begin: Index, end: Index, strides: Index, value: T) -> (output_ref: ref T) \
         {T: type, Index: type, begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, \
         new_axis_mask: int = 0, shrink_axis_mask: int = 0}",
        assign_part,
    );
    ops.op(
        "ResourceStridedSliceAssign(ref: resource, begin: Index, end: Index, strides: Index, value: T) {T: type, \
         Index: type, begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, \
         shrink_axis_mask: int = 0}",
        assign_part,
    );
    ops.op("ParallelConcat(values: N*T) -> (output: T) {N: int, T: type, shape: shape}", |cx| {
        let (rows, shape) = (cx.input_list(0..cx.input_count())?, cx.attr::<PartialShape>("shape")?);
        let joined = Expr::concat(&rows, 0)?;
        let fits = joined.size(0)? == rows.len() && shape.admits(&joined.shape());
        ensure!(fits, "{} rows that join to {} do not make the shape {shape}", rows.len(), joined.shape());
        cx.output(joined)
    });
    ops.op("ConcatV2(values: N*T, axis: Tidx) -> (output: T) {N: int, T: type, Tidx: type = int32}", |cx| {
        let count = cx.attr("N")?;
        concat(cx, 0..count, count)
    });
    ops.op("Concat(concat_dim: int32, values: N*T) -> (output: T) {N: int, T: type}", |cx| {
        concat(cx, 1..cx.input_count(), 0)
    });
    ops.op(
        "ConcatOffset(concat_dim: int32, shape: N*shape_type) -> (offset: N*shape_type) {N: int, \
         shape_type: type = int32}",
        concat_offset,
    );
    ops.op("Pack(values: N*T) -> (output: T) {N: int, T: type, axis: int = 0}", |cx| {
        let (rank, parts) = (cx.input(0)?.rank(), cx.input_list(0..cx.input_count())?);
        cx.output(Expr::stack(&parts, axis_in(cx.attr("axis")?, rank + 1)?)?)
    });
    ops.op("Unpack(value: T) -> (output: num*T) {num: int, T: type, axis: int = 0}", |cx| {
        let (x, count) = (cx.input(0)?, cx.attr::<usize>("num")?);
        let axis = axis_in(cx.attr("axis")?, x.rank())?;
        ensure!(x.size(axis)? == count, "axis {axis} of {} does not have {count} elements", x.shape());
        (0..count).try_for_each(|at| cx.output(x.slice_axis(axis, at..at + 1)?.squeeze(&[axis])?))
    });
    ops.op("Split(split_dim: int32, value: T) -> (output: num_split*T) {num_split: int, T: type}", |cx| {
        let (x, count) = (cx.input(1)?, cx.attr::<usize>("num_split")?);
        let axis = cx.axis_input(0, x.rank())?;
        let size = x.size(axis)?;
        ensure!(count > 0 && size.is_multiple_of(count), "axis {axis} of {} does not divide by {count}", x.shape());
        split(cx, x, axis, &vec![size / count; count])
    });
    ops.op(
        "SplitV(value: T, size_splits: Tlen, split_dim: int32) -> (output: num_split*T) {num_split: int, T: type, \
         Tlen: type = int64}",
        split_by_sizes,
    );
    ops.op("Roll(input: T, shift: Tshift, axis: Taxis) -> (output: T) {T: type, Tshift: type, Taxis: type}", roll);
    ops.op("ReverseV2(tensor: T, axis: Tidx) -> (output: T) {Tidx: type = int32, T: type}", |cx| {
        let x = cx.input(0)?;
        let axes = distinct_axes(&cx.ints(1)?, x.rank())?;
        cx.output(axes.into_iter().try_fold(x, Expr::reverse)?)
    });
    ops.op("Reverse(tensor: T, dims: bool) -> (output: T) {T: type}", |cx| {
        let (x, reversed) = (cx.input(0)?, cx.known(1)?);
        let fits = x.rank() == 0 || reversed.shape()[..] == [x.rank()];
        ensure!(fits, "dims of shape {} do not fit the shape {}", reversed.shape(), x.shape());
        let reversed = reversed.to_vec::<u8>()?;
        cx.output((0..x.rank()).filter(|&axis| reversed[axis] != 0).try_fold(x, Expr::reverse)?)
    });
}

fn slice(cx: &mut Lowering) -> Result<()> {
    let (x, begin, sizes) = (cx.input(0)?, cx.ints(1)?, cx.ints(2)?);
    let shape = x.shape();
    let span = |axis: usize| {
        let start = usize::try_from(*begin.get(axis)?).ok()?;
        let end = if *sizes.get(axis)? == -1 { shape[axis] } else { start + usize::try_from(sizes[axis]).ok()? };
        (start <= end && end <= *shape.get(axis)?).then(|| Span::from(start..end))
    };
    let spans = (begin.len() == shape.rank() && sizes.len() == shape.rank()).then(|| (0..shape.rank()).map(span));
    let Some(spans) = spans.and_then(Iterator::collect) else {
        bail!(InvalidArgument, "a slice of size {sizes:?} at {begin:?} does not fit the shape {shape}")
    };
    cx.output(x.slice(spans)?)
}

/// What a strided slice takes of each axis, and the shape that it gives to those elements.
struct Cut<'b> {
    /// The axes on which an index that is only known at run time picks one element, before the spans apply.
    picks: Vec<(usize, Expr<'b>)>,
    spans: Vec<Span>,
    shape: Shape,
}

impl<'b> Cut<'b> {
    /// Reads inputs 1 to 3 and the masks, which stand for a NumPy subscript.
    fn new(cx: &mut Lowering<'_, 'b>, whole: &Shape) -> Result<Self> {
        let (strides, indexed) = (cx.ints(3)?, cx.attr::<i64>("shrink_axis_mask")?);
        let count = strides.len();
        let (begin, end) = (bounds(cx, 1, indexed)?, bounds(cx, 2, indexed)?);
        let mut picks = Vec::new();
        ensure!(begin.len() == count && end.len() == count, "begin, end and strides must have one length");
        ensure!(count < 32, "a subscript of {count} entries is too long");
        let mask = |name| cx.attr::<i64>(name).map(|mask| move |entry: usize| mask >> entry & 1 == 1);
        let (no_begin, no_end, is_index) = (mask("begin_mask")?, mask("end_mask")?, mask("shrink_axis_mask")?);
        let (is_ellipsis, is_new) = (mask("ellipsis_mask")?, mask("new_axis_mask")?);
        ensure!((0..count).filter(|&entry| is_ellipsis(entry)).count() <= 1, "a subscript can have one ellipsis");
        let named = (0..count).filter(|&entry| !is_ellipsis(entry) && !is_new(entry)).count();
        ensure!(named <= whole.rank(), "a subscript of {named} axes does not fit the shape {whole}");

        let (mut spans, mut shape, mut axis) = (Span::whole(whole), Shape::scalar(), 0);
        for (entry, &step) in strides.iter().enumerate() {
            if is_ellipsis(entry) {
                shape.0.extend_from_slice(&whole[axis..][..whole.rank() - named]);
                axis += whole.rank() - named;
            } else if is_new(entry) {
                shape.0.push(1);
            } else if is_index(entry) {
                let (index, size) =
                    (cx.input(1)?.reshape([count])?.slice_axis(0, entry..entry + 1)?, whole[axis] as f64);
                ensure!(step > 0, "an index cannot have the stride {step}");
                let is_inside = index.greater_equal(-size) & index.less(size);
                cx.check(is_inside, index, format_args!("the index {{}} is outside axis {axis} of {whole}"))?;
                let start = begin[entry].map_or(0, |index| index.rem_euclid((size as i64).max(1)) as usize);
                picks.extend(begin[entry].is_none().then(|| (axis, (index + size).when(index.less(0.0), index))));
                spans[axis] = Span { start, len: 1, step: 1 };
                axis += 1;
            } else {
                let bounds = [begin[entry].filter(|_| !no_begin(entry)), end[entry].filter(|_| !no_end(entry))];
                spans[axis] = span_between(bounds, step, whole[axis] as i64)?;
                shape.0.push(spans[axis].len);
                axis += 1;
            }
        }
        shape.0.extend_from_slice(&whole[axis..]);
        Ok(Self { picks, spans, shape })
    }

    /// A tensor of the `whole` shape with `part` at this cut and `fill` elsewhere.
    fn place(&self, part: Expr<'b>, whole: &Shape, fill: Expr<'b>) -> Result<Expr<'b>> {
        let taken: Shape = self.spans.iter().map(|span| span.len).collect();
        let picked = self.picks.iter().fold(whole.clone(), |shape, &(axis, _)| shape.with(axis, 1));
        let placed = part.broadcast_to(&self.shape)?.reshape(taken)?.pad(self.spans.clone(), picked, fill)?;
        self.picks.iter().try_fold(placed, |placed, &(axis, index)| {
            let around = fill.broadcast_to(placed.shape().with(axis, whole[axis]))?;
            // Adding to zeros is the same, and sums of those can be taken out of a loop.
            let adds = fill.is_all(0.0) && fill.dtype().is_float();
            around.scatter(index, placed, Indexing { axis, batch: 0 }, adds.then_some(BinaryOp::Add))
        })
    }
}

/// `x` with input 4 at the op's cut.
fn with_part<'b>(cx: &mut Lowering<'_, 'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    let (part, shape, yes) = (cx.input(4)?, x.shape(), cx.builder().constant(true));
    let cut = Cut::new(cx, &shape)?;
    Ok(cut.place(part, &shape, zero(part)?)?.when(cut.place(yes, &shape, !yes)?, x))
}

fn assign_part(cx: &mut Lowering) -> Result<()> {
    let whole = cx.read(0, cx.attr("T")?)?;
    let updated = with_part(cx, whole)?;
    cx.store(updated)
}

/// The entries of a subscript's begin or end. Those that are single indices, by the mask `indexed`, may stay unknown.
fn bounds(cx: &mut Lowering, input: usize, indexed: i64) -> Result<Vec<Option<i64>>> {
    let vector = cx.input(input)?;
    let vector = vector.reshape([vector.count()])?;
    let entry = |at: usize| vector.slice_axis(0, at..at + 1)?.known()?.map(|known| known.item()).transpose();
    let entries = (0..vector.count().min(32)).map(entry).collect::<Result<Vec<_>>>()?;
    let is_enough = |(at, entry): (usize, &Option<i64>)| entry.is_some() || indexed >> at & 1 == 1;
    if cx.attr::<DType>("T")?.is_plain() && entries.iter().enumerate().all(is_enough) {
        return Ok(entries);
    }
    Ok(cx.ints(input)?.into_iter().map(Some).collect())
}

/// Python's `begin:end:step` on an axis of this size.
fn span_between([begin, end]: [Option<i64>; 2], step: i64, size: i64) -> Result<Span> {
    ensure!(step != 0, "a stride cannot be 0");
    let (first, past) = if step > 0 { (0, size) } else { (size - 1, -1) };
    let clamped = |at: i64| if at < 0 { at + size } else { at }.clamp(first.min(past), first.max(past));
    let (begin, end) = (begin.map_or(first, clamped), end.map_or(past, clamped));
    let len = (((end - begin) * step.signum()).max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
    Ok(Span { start: if len > 0 { begin as usize } else { 0 }, len, step: if len > 1 { step as isize } else { 1 } })
}

fn concat(cx: &mut Lowering, parts: std::ops::Range<usize>, axis_input: usize) -> Result<()> {
    let rank = cx.input(parts.start)?.rank();
    let (axis, parts) = (cx.axis_input(axis_input, rank)?, cx.input_list(parts)?);
    cx.output(Expr::concat(&parts, axis)?)
}

fn concat_offset(cx: &mut Lowering) -> Result<()> {
    let first = cx.shape_input(1)?;
    let (axis, mut offset) = (cx.axis_input(0, first.rank())?, vec![0; first.rank()]);
    for index in 1..cx.input_count() {
        let shape = cx.shape_input(index)?;
        let agree = shape.rank() == first.rank() && shape.with(axis, 0) == first.with(axis, 0);
        ensure!(agree, "cannot join {first} and {shape} along axis {axis}");
        cx.output_constant(sizes_tensor(&offset, cx.attr("shape_type")?)?)?;
        offset[axis] += shape[axis];
    }
    Ok(())
}

fn split<'b>(cx: &mut Lowering<'_, 'b>, x: Expr<'b>, axis: usize, sizes: &[usize]) -> Result<()> {
    let mut start = 0;
    for size in sizes {
        cx.output(x.slice_axis(axis, start..start + size)?)?;
        start += size;
    }
    Ok(())
}

fn split_by_sizes(cx: &mut Lowering) -> Result<()> {
    let (x, given) = (cx.input(0)?, cx.ints(1)?);
    let axis = cx.axis_input(2, x.rank())?;
    let (total, mut sizes) = (x.size(axis)?, given.clone());
    let sum = |sizes: &[i64]| sizes.iter().fold(0i64, |sum, &size| sum.saturating_add(size.max(0)));
    if let Some(free) = given.iter().position(|&size| size == -1) {
        sizes[free] = (total as i64 - sum(&given)).max(0);
    }
    ensure!(sum(&sizes) == total as i64, "the sizes {given:?} do not add up to axis {axis} of {}", x.shape());
    split(cx, x, axis, &sizes.iter().map(|&size| natural(size, "a size")).collect::<Result<Vec<_>>>()?)
}

fn roll(cx: &mut Lowering) -> Result<()> {
    let (mut x, shifts, axes) = (cx.input(0)?, cx.ints(1)?, cx.ints(2)?);
    ensure!(shifts.len() == axes.len(), "the shifts {shifts:?} do not pair with the axes {axes:?}");
    for (shift, axis) in shifts.into_iter().zip(axes) {
        let axis = axis_in(axis, x.rank())?;
        let size = x.size(axis)?;
        let cut = size - shift.rem_euclid(size.max(1) as i64) as usize;
        x = Expr::concat(&[x.slice_axis(axis, cut..size)?, x.slice_axis(axis, 0..cut)?], axis)?;
    }
    cx.output(x)
}
