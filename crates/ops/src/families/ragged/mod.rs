//! Ragged tensors: flat values under levels of *splits*, which say where each row of the level below begins.

mod variants;

use std::ops::Range;

use ringstep_tensor::{DType, Element, Result, Shape, Tensor, bail, ensure, fits_in_memory};
use ringstep_text::example::longest;

use super::common::{expect_rank, natural, sizes_tensor};
use super::gather::{ROWS, picked};
use crate::registry::Registry;
use crate::{Kernel, Lowering};

/// The most rows or values that an op may spell out from a few numbers.
const MAX_SPELT_OUT: usize = 1 << 28;
/// What each of those takes meanwhile, in lists of positions that double as they grow.
const WORKING_BYTES: usize = 64;

fn check_spelt_out(count: usize, what: &str) -> Result<()> {
    ensure!(count <= MAX_SPELT_OUT, "there are more than {MAX_SPELT_OUT} {what}");
    if !fits_in_memory(count * WORKING_BYTES) {
        bail!(ResourceExhausted, "{count} {what} are beyond the memory limit");
    }
    Ok(())
}

pub(super) fn declare(ops: &mut Registry) {
    variants::declare(ops);
    ops.declare(
        "RaggedGather(params_nested_splits: PARAMS_RAGGED_RANK*Tsplits, params_dense_values: Tvalues, \
         indices: Tindices) -> (output_nested_splits: OUTPUT_RAGGED_RANK*Tsplits, output_dense_values: Tvalues) \
         {Tvalues: type, Tindices: type, Tsplits: type = int64, PARAMS_RAGGED_RANK: int, OUTPUT_RAGGED_RANK: int}",
        Kernel::Indexed(gather),
    );
    ops.declare(
        "RaggedTensorToTensor(shape: Tshape, values: T, default_value: T, \
         row_partition_tensors: num_row_partition_tensors*Tindex) -> (result: T) {T: type, Tindex: type, \
         Tshape: type, num_row_partition_tensors: int, row_partition_types: list(string)}",
        Kernel::Indexed(to_dense),
    );
    ops.declare(
        "RaggedTensorToSparse(rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: T) -> (sparse_indices: int64, \
         sparse_values: T, sparse_dense_shape: int64) {RAGGED_RANK: int, T: type, Tsplits: type = int64}",
        Kernel::Indexed(to_sparse),
    );
}

/// Starts at 0, and never falls.
pub(super) struct Splits(pub Vec<usize>);

impl Splits {
    pub fn input(cx: &mut Lowering, index: usize) -> Result<Self> {
        expect_rank(cx.input(index)?, 1, "the splits")?;
        let splits = cx.ints(index)?;
        ensure!(splits.first() == Some(&0) && splits.is_sorted(), "the splits must start at 0 and be sorted");
        Self::of_lengths(splits.windows(2).map(|pair| (pair[1] - pair[0]) as usize))
    }

    pub fn of_lengths(lengths: impl IntoIterator<Item = usize>) -> Result<Self> {
        let (lengths, mut splits) = (lengths.into_iter(), vec![0usize]);
        check_spelt_out(lengths.size_hint().0, "rows")?;
        lengths.for_each(|length| splits.push(splits[splits.len() - 1].saturating_add(length)));
        check_spelt_out(splits[splits.len() - 1], "values")?;
        Ok(Self(splits))
    }

    pub fn of_row_ids(ids: &[i64], rows: usize) -> Result<Self> {
        ensure!(
            ids.is_sorted() && ids.iter().all(|id| (0..rows as i64).contains(id)),
            "the row ids must be sorted and below {rows}"
        );
        check_spelt_out(rows, "rows")?;
        let mut lengths = vec![0; rows];
        ids.iter().for_each(|&id| lengths[id as usize] += 1);
        Self::of_lengths(lengths)
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        self.0.windows(2).map(|pair| pair[0]..pair[1])
    }

    /// A number for each value, given its row and its place in that.
    pub fn spell_out<T: Element>(&self, number: impl Fn(usize, usize) -> T) -> Result<Tensor> {
        let mut result = Tensor::unfilled(T::DTYPE, [self.total()])?;
        let numbers = result.values_mut()?;
        for (row, values) in self.rows().enumerate() {
            numbers[values].iter_mut().enumerate().for_each(|(at, to)| *to = number(row, at));
        }
        Ok(result)
    }

    fn total(&self) -> usize {
        self.0[self.0.len() - 1]
    }

    pub fn check_total(&self, below: usize) -> Result<()> {
        ensure!(self.total() == below, "splits that end at {} do not fit {below} rows", self.total());
        Ok(())
    }

    /// A level whose rows are alike for each axis after the first.
    pub fn uniform(shape: &[usize]) -> Result<Vec<Self>> {
        (1..shape.len())
            .map(|axis| Self::of_lengths(std::iter::repeat_n(shape[axis], shape[..axis].iter().product())))
            .collect()
    }

    pub fn output(&self, cx: &mut Lowering) -> Result<()> {
        cx.output_constant(sizes_tensor(&self.0, cx.attr("Tsplits")?)?)
    }
}

fn check_nesting(levels: &[Splits], values: usize) -> Result<()> {
    ensure!(!levels.is_empty(), "it needs at least one level of splits");
    let below = levels[1..].iter().map(|level| level.rows().len()).chain([values]);
    levels.iter().zip(below).try_for_each(|(level, below)| level.check_total(below))
}

/// The indices and the shape of the sparse tensor that has a value wherever these levels of splits do.
pub(super) fn as_coordinates(levels: &[&[usize]]) -> Result<[Tensor; 2]> {
    let (rank, innermost) = (levels.len() + 1, levels[levels.len() - 1]);
    let mut indices = Tensor::zeros(DType::I64, [innermost[innermost.len() - 1], rank])?;
    let mut rows = vec![0; levels.len()];
    for (value, place) in indices.values_mut::<i64>()?.chunks_exact_mut(rank).enumerate() {
        let mut child = value;
        for (depth, (level, row)) in levels.iter().zip(&mut rows).enumerate().rev() {
            while level[*row + 1] <= child {
                *row += 1;
            }
            (place[depth + 1], child) = ((child - level[*row]) as i64, *row);
        }
        place[0] = child as i64;
    }
    let sizes = [levels[0].len() - 1].into_iter().chain(levels.iter().map(|level| longest(level)));
    Ok([indices, sizes_tensor(&Vec::from_iter(sizes), DType::I64)?])
}

/// The first `count` inputs, which the values follow.
fn levels(cx: &mut Lowering, count: usize) -> Result<Vec<Splits>> {
    let levels = (0..count).map(|index| Splits::input(cx, index)).collect::<Result<Vec<_>>>()?;
    check_nesting(&levels, cx.input(count)?.size(0)?)?;
    Ok(levels)
}

fn gather(cx: &mut Lowering) -> Result<()> {
    let depth = cx.attr("PARAMS_RAGGED_RANK")?;
    let (levels, values, shape) = (levels(cx, depth)?, cx.input(depth)?, cx.input(depth + 1)?.shape());
    let (limit, mut rows) = (levels[0].rows().len(), Vec::new());
    for index in cx.ints(depth + 1)? {
        ensure!((0..limit as i64).contains(&index), "the index {index} is out of range: it must be in [0, {limit})");
        rows.push(index as usize);
    }
    Splits::uniform(&shape)?.iter().try_for_each(|level| level.output(cx))?;
    for (depth, Splits(level)) in levels.iter().enumerate() {
        let splits = Splits::of_lengths(rows.iter().map(|&row| level[row + 1] - level[row]))?;
        if depth + shape.rank() > 0 {
            splits.output(cx)?;
        }
        rows = rows.iter().flat_map(|&row| level[row]..level[row + 1]).collect();
    }
    cx.output(picked(values, &rows)?)
}

/// The levels of `RaggedTensorToTensor`, which may come as each value's row.
fn partitions(cx: &mut Lowering) -> Result<Vec<Splits>> {
    let (mut levels, mut rows) = (Vec::<Splits>::new(), None);
    for (kind, index) in cx.attr::<Vec<String>>("row_partition_types")?.iter().zip(3..) {
        match (kind.as_str(), levels.last().map(Splits::total).or(rows)) {
            ("FIRST_DIM_SIZE", None) => rows = Some(natural(cx.int(index)?, "the number of rows")?),
            ("ROW_SPLITS", _) => levels.push(Splits::input(cx, index)?),
            ("VALUE_ROWIDS", Some(rows)) => levels.push(Splits::of_row_ids(&cx.ints(index)?, rows)?),
            _ => bail!(InvalidArgument, "partition {} cannot be {kind}", index - 3),
        }
    }
    check_nesting(&levels, cx.input(1)?.size(0)?)?;
    Ok(levels)
}

fn to_dense(cx: &mut Lowering) -> Result<()> {
    let ([wanted, values, default], levels) = (cx.inputs()?, partitions(cx)?);
    let (outer, inner) = (levels.len() + 1, values.shape()[1..].to_vec());
    let mut sizes = vec![levels[0].rows().len()];
    sizes.extend(levels.iter().map(|level| longest(&level.0)).chain(inner.iter().copied()));
    if wanted.rank() > 0 {
        let wanted = cx.ints(0)?;
        let fits = |(&wanted, &size): (&i64, &usize)| wanted == -1 || wanted == size as i64;
        let fits = wanted.len() == sizes.len() && wanted.iter().zip(&sizes).skip(outer).all(fits);
        ensure!(fits, "the shape {wanted:?} does not fit a ragged tensor of {sizes:?}");
        for (size, wanted) in sizes.iter_mut().zip(wanted).filter(|&(_, wanted)| wanted != -1) {
            *size = natural(wanted, "a size")?;
        }
    }
    let shape = Shape::from(sizes);
    shape.check()?;
    // Where each row of a level lies among all of that level in the result. What is cut off lies at -1.
    let place = |parent: i64, at: usize, width: usize| {
        if parent >= 0 && at < width { parent * width as i64 + at as i64 } else { -1 }
    };
    let mut places = Tensor::vector(&Vec::from_iter((0..levels[0].rows().len()).map(|row| place(0, row, shape[0]))));
    for (level, &width) in levels.iter().zip(&shape[1..]) {
        let parents = places.values::<i64>()?;
        places = level.spell_out(|row, at| place(parents[row], at, width))?;
    }
    ensure!(default.rank() <= inner.len(), "a default of shape {} does not fit values of {inner:?}", default.shape());
    let table = default.broadcast_to([&[shape[..outer].iter().product()], &inner[..]].concat())?;
    cx.output(table.scatter(cx.builder().constant(places), values, ROWS, None)?.reshape(shape)?)
}

fn to_sparse(cx: &mut Lowering) -> Result<()> {
    let depth = cx.attr("RAGGED_RANK")?;
    let (mut levels, values) = (levels(cx, depth)?, cx.input(depth)?);
    levels.extend(Splits::uniform(&values.shape())?);
    let [indices, mut shape] = as_coordinates(&Vec::from_iter(levels.iter().map(|level| &level.0[..])))?;
    // The dense axes keep their sizes even if there are no values.
    shape.values_mut::<i64>()?[depth + 1..]
        .iter_mut()
        .zip(&values.shape()[1..])
        .for_each(|(to, &size)| *to = size as i64);
    cx.output_constant(indices)?;
    cx.output(values.reshape([values.count()])?)?;
    cx.output_constant(shape)
}
