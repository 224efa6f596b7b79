//! How often, or with what total weight, each value occurs in each row.

use ringstep_ir::{BinaryOp, Expr, Type};
use ringstep_tensor::{DType, Result, ensure};

use super::places::Places;
use super::{Sparse, vector};
use crate::Kernel::Indexed;
use crate::Lowering;
use crate::families::common::{expect_rank, expect_same_shape, natural};
use crate::families::gather::ROWS;
use crate::families::ragged::Splits;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    let mut op = |declaration, lower| ops.declare(declaration, Indexed(lower));
    op("Bincount(arr: int32, size: int32, weights: T) -> (bins: T) {T: type}", |cx| {
        let tally = Tally { values: cx.input(0)?, rows: None };
        tally.densely(cx)
    });
    op(
        "RaggedBincount(splits: int64, values: Tidx, size: Tidx, weights: T) -> (output: T) {Tidx: type, T: type, \
         binary_output: bool = false}",
        |cx| Tally::ragged(cx)?.densely(cx),
    );
    op(
        "SparseBincount(indices: int64, values: Tidx, dense_shape: int64, size: Tidx, weights: T) -> (output: T) \
         {Tidx: type, T: type, binary_output: bool = false}",
        |cx| Tally::sparse(cx)?.densely(cx),
    );
    op(
        "DenseCountSparseOutput(values: T, weights: output_type) -> (output_indices: int64, \
         output_values: output_type, output_dense_shape: int64) {T: type, minlength: int = -1, maxlength: int = -1, \
         binary_output: bool, output_type: type}",
        |cx| {
            let values = cx.input(0)?;
            ensure!(
                matches!(values.rank(), 1 | 2),
                "expected a vector or a matrix but got the shape {}",
                values.shape()
            );
            let rows = Splits::uniform(&values.shape())?.first().map(|splits| row_ids(cx, splits)).transpose()?;
            Tally { values, rows }.sparsely(cx)
        },
    );
    op(
        "RaggedCountSparseOutput(splits: int64, values: T, weights: output_type) -> (output_indices: int64, \
         output_values: output_type, output_dense_shape: int64) {T: type, minlength: int = -1, maxlength: int = -1, \
         binary_output: bool, output_type: type}",
        |cx| Tally::ragged(cx)?.sparsely(cx),
    );
    op(
        "SparseCountSparseOutput(indices: int64, values: T, dense_shape: int64, weights: output_type) \
         -> (output_indices: int64, output_values: output_type, output_dense_shape: int64) {T: type, \
         minlength: int = -1, maxlength: int = -1, binary_output: bool, output_type: type}",
        |cx| Tally::sparse(cx)?.sparsely(cx),
    );
}

/// What is counted. The weights are always the op's last input.
struct Tally<'b> {
    values: Expr<'b>,
    /// The row of each value and the number of rows, if there are rows.
    rows: Option<(Expr<'b>, usize)>,
}

fn row_ids<'b>(cx: &Lowering<'_, 'b>, splits: &Splits) -> Result<(Expr<'b>, usize)> {
    let ids = splits.rows().enumerate().flat_map(|(id, row)| row.map(move |_| id));
    Ok((vector(cx, &Vec::from_iter(ids))?, splits.rows().len()))
}

impl<'b> Tally<'b> {
    fn ragged(cx: &mut Lowering<'_, 'b>) -> Result<Self> {
        let (splits, values) = (Splits::input(cx, 0)?, cx.input(1)?);
        splits.check_total(values.count())?;
        Ok(Self { values, rows: Some(row_ids(cx, &splits)?) })
    }

    fn sparse(cx: &mut Lowering<'_, 'b>) -> Result<Self> {
        let sparse = Sparse::input(cx, 0)?;
        ensure!(
            matches!(sparse.shape.rank(), 1 | 2),
            "expected a vector or a matrix but got the shape {}",
            sparse.shape
        );
        let rows = (sparse.shape.rank() == 2).then(|| sparse.coordinate(cx, 0).map(|ids| (ids, sparse.shape[0])));
        Ok(Self { values: sparse.values, rows: rows.transpose()? })
    }

    /// The values as a vector of int64.
    fn flat(&self, cx: &Lowering<'_, 'b>) -> Result<Expr<'b>> {
        cx.check(self.values.greater_equal(0.0), self.values, "cannot count the negative value {}")?;
        self.values.cast(DType::I64).reshape([self.values.count()])
    }

    /// Adds each value's weight to its bin, unless it has none of the `count`.
    fn totals(&self, cx: &mut Lowering<'_, 'b>, bins: Expr<'b>, count: usize) -> Result<Expr<'b>> {
        let weights = cx.input(cx.input_count() - 1)?;
        if weights.count() > 0 {
            expect_same_shape(weights, self.values)?;
        }
        let (is_binary, ones) = (cx.attr_or("binary_output", false)?, weights.literal(1.0).broadcast_to(bins.shape())?);
        let amounts = if is_binary || weights.count() == 0 { ones } else { weights.reshape(bins.shape())? };
        cx.builder().zeros(&Type::new(weights.dtype(), [count]))?.scatter(
            bins,
            amounts,
            ROWS,
            (!is_binary).then_some(BinaryOp::Add),
        )
    }

    fn densely(&self, cx: &mut Lowering<'_, 'b>) -> Result<()> {
        let at = cx.input_count() - 2;
        expect_rank(cx.input(at)?, 0, "size")?;
        let (size, values) = (natural(cx.int(at)?, "size")?, self.flat(cx)?);
        let shape: ringstep_tensor::Shape = self.rows.iter().map(|rows| rows.1).chain([size]).collect();
        shape.check()?;
        let bins =
            self.rows.map_or(values, |(ids, _)| (ids * size as f64 + values).when(values.less(size as f64), -1.0));
        let totals = self.totals(cx, bins, shape.count())?;
        cx.output(totals.reshape(shape)?)
    }

    fn sparsely(&self, cx: &mut Lowering<'_, 'b>) -> Result<()> {
        let (values, limit) = (self.flat(cx)?, usize::try_from(cx.attr::<i64>("maxlength")?).ok());
        let ids = self.rows.map(|(ids, _)| cx.tracer.value_of(ids)?.to_vec::<i64>()).transpose()?;
        let (values, mut places) = (cx.tracer.value_of(values)?.to_vec::<i64>()?, Places::new(1 + ids.iter().len()));
        let counted =
            Vec::from_iter((0..values.len()).filter(|&at| limit.is_none_or(|limit| (values[at] as usize) < limit)));
        counted.iter().for_each(|&at| places.push(ids.iter().map(|ids| ids[at]).chain([values[at]])));
        let groups = places.groups();
        let mut bins = vec![groups.firsts.len(); values.len()];
        counted.iter().zip(groups.of_entry).for_each(|(&at, group)| bins[at] = group);
        let (largest, least) = (values.iter().copied().max().unwrap_or(0), cx.attr::<i64>("minlength")?);
        let width = limit.unwrap_or(largest.saturating_add(1).max(least) as usize);
        let totals = self.totals(cx, vector(cx, &bins)?, groups.firsts.len())?;
        places.picked(&groups.firsts).output(
            cx,
            totals,
            &Vec::from_iter(self.rows.iter().map(|rows| rows.1).chain([width])),
        )
    }
}
