//! Bands and diagonals of matrices.

use ringstep_ir::{Expr, Span};
use ringstep_tensor::{DType, Result, Shape, bail, ensure};

use super::common::expect_rank;
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "MatrixBandPart(input: T, num_lower: Tindex, num_upper: Tindex) -> (band: T) {T: type, Tindex: type = int64}",
        band,
    );
    ops.op(
        "MatrixDiagV3(diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T) -> (output: T) \
         {T: type, align: string = 'RIGHT_LEFT'}",
        from_diagonal,
    );
    ops.op(
        "MatrixDiagPartV3(input: T, k: int32, padding_value: T) -> (diagonal: T) {T: type, \
         align: string = 'RIGHT_LEFT'}",
        |cx| {
            let (x, offset) = (cx.input(0)?, one_offset(cx, 1)?);
            cx.output(take_diagonal(x, offset)?)
        },
    );
    ops.op(
        "MatrixSetDiagV3(input: T, diagonal: T, k: int32) -> (output: T) {T: type, align: string = 'RIGHT_LEFT'}",
        |cx| {
            let ([x, diagonal], offset) = (cx.inputs()?, one_offset(cx, 2)?);
            let placed = place_diagonal(diagonal, &x.shape(), offset, x.literal(0.0))?;
            cx.output(placed.when(offsets(x)?.equal(offset as f64), x))
        },
    );
}

fn matrix_sizes(shape: &Shape) -> Result<(&[usize], usize, usize)> {
    let [batch @ .., rows, columns] = &shape[..] else {
        bail!(InvalidArgument, "expected matrices but got the shape {shape}")
    };
    Ok((batch, *rows, *columns))
}

/// How far each element of a matrix like `x` is above the main diagonal.
fn offsets(x: Expr<'_>) -> Result<Expr<'_>> {
    let shape = x.shape();
    let (_, rows, columns) = matrix_sizes(&shape)?;
    let dtype = if i32::try_from(rows.max(columns)).is_ok() { DType::I32 } else { DType::I64 };
    Ok(x.builder().iota(dtype, columns)? - x.builder().iota(dtype, rows)?.expand_dims(1)?)
}

fn band(cx: &mut Lowering) -> Result<()> {
    let [x, below, above] = cx.inputs()?;
    let offsets = offsets(x)?;
    let mut inside = cx.builder().constant(true);
    for (limit, distance, size) in [(below, -offsets, offsets.size(0)?), (above, offsets, offsets.size(1)?)] {
        expect_rank(limit, 0, "the number of diagonals")?;
        cx.check(limit.less_equal(size as f64), limit, format_args!("a side of {size} does not have {{}} diagonals"))?;
        inside = inside & (limit.less(0.0) | distance.less_equal(limit.cast(distance.dtype())));
    }
    cx.output(x.when(inside, 0.0))
}

/// The input `k`, which may name one diagonal or a band of them.
fn one_offset(cx: &mut Lowering, index: usize) -> Result<i64> {
    match cx.ints(index)?[..] {
        [offset] => Ok(offset),
        [low, high] if low == high => Ok(low),
        ref band => bail!(Unimplemented, "k = {band:?} is not supported: it must name one diagonal"),
    }
}

/// The shape with each matrix as a vector, and where the diagonal at this offset lies in such a vector.
fn flattened(shape: &Shape, offset: i64) -> Result<(Shape, Span)> {
    shape.check()?;
    let (batch, rows, columns) = matrix_sizes(shape)?;
    let (row, column) = (offset.min(0).unsigned_abs() as usize, offset.max(0) as usize);
    ensure!((row < rows || row == 0) && (column < columns || column == 0), "{shape} has no diagonal {offset}");
    let span =
        Span { start: row * columns + column, len: (rows - row).min(columns - column), step: columns as isize + 1 };
    Ok(([batch, &[rows * columns]].concat().into(), span))
}

/// One diagonal of the last two axes.
pub(super) fn take_diagonal(x: Expr<'_>, offset: i64) -> Result<Expr<'_>> {
    let (flat, span) = flattened(&x.shape(), offset)?;
    x.reshape(&flat)?.slice_axis(flat.rank() - 1, span)
}

/// Matrices of this shape with the last axis of `diagonal` on one diagonal, and `fill` elsewhere.
pub(super) fn place_diagonal<'b>(diagonal: Expr<'b>, shape: &Shape, offset: i64, fill: Expr<'b>) -> Result<Expr<'b>> {
    let (flat, span) = flattened(shape, offset)?;
    let mut spans = Span::whole(&flat);
    spans[flat.rank() - 1] = span;
    diagonal.pad(spans, flat, fill)?.reshape(shape)
}

fn from_diagonal(cx: &mut Lowering) -> Result<()> {
    let (diagonal, fill, offset) = (cx.input(0)?, cx.input(4)?, one_offset(cx, 1)?);
    let last = diagonal.last_axis()?;
    let len = diagonal.size(last)? as i64;
    let least = [len - offset.min(0), len + offset.max(0)];
    let sizes = match [cx.int(2)?, cx.int(3)?] {
        [-1, -1] => [len + offset.abs(); 2],
        [-1, columns] => [least[0], columns],
        [rows, -1] => [rows, least[1]],
        given => given,
    };
    let shape = [&diagonal.shape()[..last], &Shape::from_sizes(&sizes)?[..]].concat();
    cx.output(place_diagonal(diagonal, &shape.into(), offset, fill)?)
}
