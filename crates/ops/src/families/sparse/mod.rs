//! Sparse tensors: a matrix of coordinates, a vector of values, and a dense shape.

mod arithmetic;
mod counts;
mod layout;
mod places;
mod serialization;
mod sets;

use ringstep_ir::Expr;
use ringstep_tensor::{DType, Result, Shape, ensure};

use super::common::{expect_rank, natural, sizes_tensor};
use super::coordinates::as_rows;
use super::gather::ROWS;
use crate::registry::Registry;
use crate::{Kernel, Lowering};

pub(super) fn declare(ops: &mut Registry) {
    arithmetic::declare(ops);
    counts::declare(ops);
    layout::declare(ops);
    serialization::declare(ops);
    sets::declare(ops);
    ops.declare(
        "SparseToDense(sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, default_value: T) -> \
         (dense: T) {validate_indices: bool = true, T: type, Tindices: type}",
        Kernel::Indexed(to_dense),
    );
}

struct Sparse<'b> {
    coordinates: Expr<'b>,
    values: Expr<'b>,
    /// It may have more elements than any dense tensor can.
    shape: Shape,
}

impl<'b> Sparse<'b> {
    /// The three inputs from `first` on.
    fn input(cx: &mut Lowering<'_, 'b>, first: usize) -> Result<Self> {
        Self::at(cx, [first, first + 1, first + 2])
    }

    fn at(cx: &mut Lowering<'_, 'b>, [coordinates, values, shape]: [usize; 3]) -> Result<Self> {
        let (coordinates, values, shape) = (cx.input(coordinates)?, cx.input(values)?, dense_shape(cx, shape)?);
        expect_rank(values, 1, "the values")?;
        let (found, count) = (coordinates.shape(), values.count());
        ensure!(found[..] == [count, shape.rank()], "indices of shape {found} do not fit {count} values in {shape}");
        Ok(Self { coordinates, values, shape })
    }

    fn coordinate(&self, cx: &Lowering<'_, 'b>, axis: usize) -> Result<Expr<'b>> {
        let column = self.coordinates.slice_axis(1, axis..axis + 1)?.squeeze(&[1])?;
        cx.checked_indices(column, self.shape[axis], "coordinate")
    }
}

fn dense_shape(cx: &mut Lowering, index: usize) -> Result<Shape> {
    cx.ints(index)?.into_iter().map(|size| natural(size, "a size")).collect()
}

/// Sizes or positions as a vector of int64.
fn vector<'b>(cx: &Lowering<'_, 'b>, numbers: &[usize]) -> Result<Expr<'b>> {
    Ok(cx.builder().constant(sizes_tensor(numbers, DType::I64)?))
}

fn to_dense(cx: &mut Lowering) -> Result<()> {
    let ([coordinates, _, values, default], shape) = (cx.inputs()?, cx.shape_input(1)?);
    let (found, count) = (coordinates.shape(), coordinates.size(0).unwrap_or(1));
    let depth = found.get(1).copied().unwrap_or(1);
    ensure!(found.rank() <= 2 && depth == shape.rank(), "indices of shape {found} do not fit the shape {shape}");
    ensure!(
        values.rank() == 0 || values.shape()[..] == [count],
        "{} values do not fit {count} indices",
        values.count()
    );
    expect_rank(default, 0, "default_value")?;
    let [table, rows] = as_rows(cx, default.broadcast_to(&shape)?, coordinates.reshape([count, depth])?)?;
    if cx.attr("validate_indices")? && count > 1 {
        let is_in_order = rows.slice_axis(0, 0..count - 1)?.less(rows.slice_axis(0, 1..count)?);
        let entry = cx.builder().iota(DType::I64, count - 1)? + 1.0;
        cx.check(is_in_order, entry, "entry {} is repeated or out of order")?;
    }
    cx.output(table.scatter(rows, values.broadcast_to([count])?, ROWS, None)?.reshape(shape)?)
}
