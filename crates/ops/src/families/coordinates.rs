//! Ops that read or write the slices that index vectors address.

use ringstep_ir::{BinaryOp, Expr, Type};
use ringstep_tensor::{DType, Result, Shape, ensure};

use super::common::{alike, along, as_indices, expect_rank, is_below, sizes_tensor};
use super::gather::{ROWS, combined};
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    use BinaryOp::{Add, Max, Min, Sub};
    ops.op(
        "GatherNd(params: Tparams, indices: Tindices) -> (output: Tparams) {Tparams: type, Tindices: type, \
         bad_indices_policy: string = ''}",
        |cx| {
            let table = cx.input(0)?;
            gather(cx, table)
        },
    );
    ops.op(
        "ResourceGatherNd(resource: resource, indices: Tindices) -> (output: dtype) {dtype: type, Tindices: type}",
        |cx| {
            let table = cx.read(0, cx.attr("dtype")?)?;
            gather(cx, table)
        },
    );
    ops.op(
        "ScatterNd(indices: Tindices, updates: T, shape: Tindices) -> (output: T) {T: type, Tindices: type, \
         bad_indices_policy: string = ''}",
        |cx| {
            let ([indices, updates], shape) = (cx.inputs()?, cx.shape_input(2)?);
            let zeros = cx.builder().zeros(&Type::new(updates.dtype(), shape))?;
            cx.output(scatter(cx, zeros, indices, updates, Some(Add))?)
        },
    );
    alike!(ops, "(tensor: T, indices: Tindices, updates: T) -> (output: T) {T: type, Tindices: type, \
         bad_indices_policy: string = ''}", {
        TensorScatterUpdate => |cx| into_tensor(cx, None),
        TensorScatterAdd => |cx| into_tensor(cx, Some(Add)),
        TensorScatterSub => |cx| into_tensor(cx, Some(Sub)),
        TensorScatterMax => |cx| into_tensor(cx, Some(Max)),
        TensorScatterMin => |cx| into_tensor(cx, Some(Min)),
    });
    alike!(ops, "(ref: resource, indices: Tindices, updates: T) {T: type, Tindices: type, use_locking: bool = true, \
         bad_indices_policy: string = ''}", {
        ResourceScatterNdUpdate => |cx| into_variable(cx, None),
        ResourceScatterNdAdd => |cx| into_variable(cx, Some(Add)),
        ResourceScatterNdSub => |cx| into_variable(cx, Some(Sub)),
        ResourceScatterNdMax => |cx| into_variable(cx, Some(Max)),
        ResourceScatterNdMin => |cx| into_variable(cx, Some(Min)),
    });
    ops.op(
        "ScatterNdUpdate(ref: ref T, indices: Tindices, updates: T) -> (output_ref: ref T) {T: type, Tindices: type, \
         use_locking: bool = true, bad_indices_policy: string = ''}",
        |cx| into_variable(cx, None),
    );
    alike!(ops, "(ref: ref T, indices: Tindices, updates: T) -> (output_ref: ref T) {T: type, Tindices: type, \
         use_locking: bool = false, bad_indices_policy: string = ''}", {
        ScatterNdAdd => |cx| into_variable(cx, Some(Add)),
        ScatterNdSub => |cx| into_variable(cx, Some(Sub)),
        ScatterNdMax => |cx| into_variable(cx, Some(Max)),
        ScatterNdMin => |cx| into_variable(cx, Some(Min)),
    });
    ops.op(
        "ScatterNdNonAliasingAdd(input: T, indices: Tindices, updates: T) -> (output: T) {T: type, Tindices: type, \
         bad_indices_policy: string = ''}",
        |cx| into_tensor(cx, Some(Add)),
    );
    ops.op("UnravelIndex(indices: Tidx, dims: Tidx) -> (output: Tidx) {Tidx: type = int32}", unravel);
}

/// The table with its addressed axes merged into one, and the row of it for each index vector.
pub(super) fn as_rows<'b>(cx: &Lowering<'_, 'b>, table: Expr<'b>, vectors: Expr<'b>) -> Result<[Expr<'b>; 2]> {
    let (shape, last, vectors) = (table.shape(), vectors.last_axis()?, as_indices(vectors)?);
    let depth = vectors.size(last)?;
    ensure!(depth <= shape.rank(), "indices of {depth} coordinates do not fit the shape {shape}");
    let ignores = cx.attrs().find("bad_indices_policy").is_some()
        && cx.choice("bad_indices_policy", &[("", false), ("DEFAULT", false), ("ERROR", false), ("IGNORE", true)])?;
    let addressed = Shape::from(&shape[..depth]);
    let coordinates = (0..depth).map(|axis| vectors.slice_axis(last, axis..axis + 1)).collect::<Result<Vec<_>>>()?;
    let zeros = cx.builder().constant(0i64).broadcast_to(vectors.shape().with(last, 1))?;
    let steps = || coordinates.iter().copied().zip(addressed.iter().copied());
    let mut rows = steps().fold(zeros, |rows, (coordinate, size)| rows * size as f64 + coordinate.cast(DType::I64));
    for (coordinate, size) in steps() {
        if ignores {
            rows = rows.when(is_below(coordinate, size), -1.0);
        } else {
            cx.checked_indices(coordinate, size, "coordinate")?;
        }
    }
    Ok([table.reshape([&[addressed.count()], &shape[depth..]].concat())?, rows.squeeze(&[last])?])
}

fn gather<'b>(cx: &mut Lowering<'_, 'b>, table: Expr<'b>) -> Result<()> {
    let vectors = cx.input(1)?;
    let [table, rows] = as_rows(cx, table, vectors)?;
    cx.output(table.gather(rows, ROWS)?)
}

fn scatter<'b>(
    cx: &Lowering<'_, 'b>,
    base: Expr<'b>,
    vectors: Expr<'b>,
    updates: Expr<'b>,
    op: Option<BinaryOp>,
) -> Result<Expr<'b>> {
    // A vector of indices is read as a column of them.
    let [table, rows] = as_rows(cx, base, if vectors.rank() == 1 { vectors.expand_dims(1)? } else { vectors })?;
    combined(cx, [table, rows, updates], op)?.reshape(base.shape())
}

fn into_tensor(cx: &mut Lowering, op: Option<BinaryOp>) -> Result<()> {
    let [base, vectors, updates] = cx.inputs()?;
    cx.output(scatter(cx, base, vectors, updates, op)?)
}

fn into_variable(cx: &mut Lowering, op: Option<BinaryOp>) -> Result<()> {
    let (base, vectors, updates) = (cx.read(0, cx.attr("T")?)?, cx.input(1)?, cx.input(2)?);
    cx.store(scatter(cx, base, vectors, updates, op)?)
}

fn unravel(cx: &mut Lowering) -> Result<()> {
    let ([indices, sizes], shape) = (cx.inputs()?, cx.shape_input(1)?);
    expect_rank(sizes, 1, "dims")?;
    ensure!(indices.rank() <= 1 && indices.count() > 0, "cannot unravel indices of shape {}", indices.shape());
    let per_axis =
        |sizes: &[usize]| along(cx.builder().constant(sizes_tensor(sizes, indices.dtype())?), 0, indices.rank() + 1);
    cx.check(indices.less(shape.count() as f64), indices, format_args!("the index {{}} is outside the shape {shape}"))?;
    let coordinates = indices / per_axis(&shape.strides())? % per_axis(&shape)?;
    cx.check(indices.greater_equal(0.0), indices, "an index cannot be {}")?;
    cx.output(coordinates)
}
