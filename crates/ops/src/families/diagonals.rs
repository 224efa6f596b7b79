//! Bands and diagonals of matrices.

use ringstep_ir::{Expr, Indexing, Span};
use ringstep_tensor::{DType, Result, Shape, bail, ensure};

use super::common::expect_rank;
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "MatrixBandPart(input: T, num_lower: Tindex, num_upper: Tindex) -> (band: T) {T: type, Tindex: type = int64}",
        band,
    );
    ops.op("MatrixDiag(diagonal: T) -> (output: T) {T: type}", from_diagonals);
    ops.op(
        "MatrixDiagV2(diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T) -> (output: T) \
         {T: type}",
        from_diagonals,
    );
    ops.op(
        "MatrixDiagV3(diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T) -> (output: T) \
         {T: type, align: string = 'RIGHT_LEFT'}",
        from_diagonals,
    );
    ops.op("MatrixDiagPart(input: T) -> (diagonal: T) {T: type}", to_diagonals);
    ops.op("MatrixDiagPartV2(input: T, k: int32, padding_value: T) -> (diagonal: T) {T: type}", to_diagonals);
    ops.op(
        "MatrixDiagPartV3(input: T, k: int32, padding_value: T) -> (diagonal: T) {T: type, \
         align: string = 'RIGHT_LEFT'}",
        to_diagonals,
    );
    ops.op("MatrixSetDiag(input: T, diagonal: T) -> (output: T) {T: type}", set_diagonals);
    ops.op("MatrixSetDiagV2(input: T, diagonal: T, k: int32) -> (output: T) {T: type}", set_diagonals);
    ops.op(
        "MatrixSetDiagV3(input: T, diagonal: T, k: int32) -> (output: T) {T: type, align: string = 'RIGHT_LEFT'}",
        set_diagonals,
    );
    ops.op("Diag(diagonal: T) -> (output: T) {T: type}", |cx| {
        let [x] = cx.inputs()?;
        x.last_axis()?;
        let matrix = place_diagonal(x.reshape([x.count()])?, &[x.count(); 2].into(), 0, x.literal(0.0))?;
        cx.output(matrix.reshape(x.shape().repeat(2))?)
    });
    ops.op("DiagPart(input: T) -> (diagonal: T) {T: type}", |cx| {
        let [x] = cx.inputs()?;
        let half = Shape::from(&x.shape()[..x.rank() / 2]);
        ensure!(half.repeat(2) == x.shape()[..], "the halves of the shape {} differ", x.shape());
        cx.output(take_diagonal(x.reshape([half.count(); 2])?, 0)?.reshape(half)?)
    });
}

fn matrix_sizes(shape: &Shape) -> Result<(&[usize], usize, usize)> {
    let [batch @ .., rows, columns] = &shape[..] else {
        bail!(InvalidArgument, "expected matrices but got the shape {shape}")
    };
    Ok((batch, *rows, *columns))
}

fn band<'b>(cx: &mut Lowering<'_, 'b>) -> Result<()> {
    let [x, below, above] = cx.inputs()?;
    let shape = x.shape();
    let (_, rows, columns) = matrix_sizes(&shape)?;
    let dtype = if i32::try_from(rows + columns).is_ok() { DType::I32 } else { DType::I64 };
    // A negative limit keeps the whole triangle.
    let reach = |limit: Expr<'b>, size: usize| -> Result<Expr<'b>> {
        expect_rank(limit, 0, "the number of diagonals")?;
        cx.check(limit.less_equal(size as f64), limit, format_args!("a side of {size} does not have {{}} diagonals"))?;
        Ok(limit.cast(dtype).unless(limit.less(0.0), size as f64))
    };
    let (row, column) = (cx.builder().iota(dtype, rows)?.expand_dims(1)?, cx.builder().iota(dtype, columns)?);
    let (first, last) = (row - reach(below, rows)?, row + reach(above, columns)?);
    cx.output(x.when(first.less_equal(column) & column.less_equal(last), 0.0))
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

/// Neighbouring diagonals, stored as rows from the highest down. Those that are short are padded on one side.
struct Band {
    low: i64,
    high: i64,
    /// Whether those above, and those below, the main diagonal are padded at their start.
    right_aligned: [bool; 2],
}

impl Band {
    /// Reads the input `k`. An op without it means the main diagonal.
    fn of(cx: &mut Lowering, index: usize) -> Result<Self> {
        let (low, high) = match if index < cx.input_count() { cx.ints(index)? } else { vec![0] }[..] {
            [offset] => (offset, offset),
            [low, high] if low <= high => (low, high),
            ref k => bail!(InvalidArgument, "k = {k:?} must be one diagonal, or the lowest and the highest"),
        };
        let right_aligned = match &cx.attr_or("align", String::from("LEFT_LEFT"))?[..] {
            "LEFT_LEFT" => [false, false],
            "LEFT_RIGHT" => [false, true],
            "RIGHT_LEFT" => [true, false],
            "RIGHT_RIGHT" => [true, true],
            other => bail!(Unimplemented, "align = '{other}' is not supported"),
        };
        Ok(Self { low, high, right_aligned })
    }

    /// How the band of matrices of this shape is stored.
    fn stored_shape(&self, matrices: &Shape) -> Result<Shape> {
        flattened(matrices, self.low)?;
        flattened(matrices, self.high)?;
        let longest = flattened(matrices, 0.clamp(self.low, self.high))?.1.len;
        let count = (self.low < self.high).then_some((self.high - self.low + 1) as usize);
        Ok(matrix_sizes(matrices)?.0.iter().copied().chain(count).chain([longest]).collect())
    }

    /// For each stored element, where it lies in a flattened matrix; -1 for padding.
    fn places<'b>(&self, like: Expr<'b>, matrices: &Shape) -> Result<Expr<'b>> {
        let ((_, rows, columns), stored) = (matrix_sizes(matrices)?, self.stored_shape(matrices)?);
        let (_, count, longest) = matrix_sizes(&stored)?;
        let offset = self.high as f64 - like.builder().iota(DType::I64, count)?.expand_dims(1)?;
        let (row, column) = ((-offset).max(0.0), offset.max(0.0));
        let len = (rows as f64 - row).min(columns as f64 - column);
        let [above, below] = self.right_aligned.map(|is_right| (longest as f64 - len) * f64::from(is_right));
        let step = like.builder().iota(DType::I64, longest)? - above.when(offset.greater(0.0), below);
        Ok(((row + step) * columns as f64 + column + step).when(step.greater_equal(0.0) & step.less(len), -1.0))
    }

    /// `base`, or matrices full of it if it is a scalar, with these diagonals.
    fn place<'b>(&self, diagonals: Expr<'b>, matrices: &Shape, base: Expr<'b>) -> Result<Expr<'b>> {
        let fits = diagonals.shape() == self.stored_shape(matrices)?;
        ensure!(fits, "diagonals of shape {} do not fit matrices of shape {matrices}", diagonals.shape());
        if self.low == self.high && base.rank() == 0 {
            return place_diagonal(diagonals, matrices, self.low, base);
        }
        let flat = base.broadcast_to(matrices)?.reshape(flattened(matrices, 0)?.0)?;
        let places = match flattened(matrices, self.low)?.1 {
            _ if self.low < self.high => self.places(base, matrices)?,
            Span { start, len, step } => base.builder().iota(DType::I64, len)? * step as f64 + start as f64,
        };
        flat.scatter(places, diagonals, Indexing { axis: flat.rank() - 1, batch: 0 }, None)?.reshape(matrices)
    }
}

fn padding_value<'b>(cx: &mut Lowering<'_, 'b>, index: usize) -> Result<Expr<'b>> {
    let fill = if index < cx.input_count() { cx.input(index)? } else { super::padding::zero(cx.input(0)?)? };
    expect_rank(fill, 0, "padding_value").map(|()| fill)
}

fn to_diagonals(cx: &mut Lowering) -> Result<()> {
    let (x, band, fill) = (cx.input(0)?, Band::of(cx, 1)?, padding_value(cx, 2)?);
    if band.low == band.high {
        return cx.output(take_diagonal(x, band.low)?);
    }
    let (places, flat) = (band.places(x, &x.shape())?, x.reshape(flattened(&x.shape(), 0)?.0)?);
    cx.output(flat.gather(places, Indexing { axis: flat.rank() - 1, batch: 0 })?.unless(places.less(0.0), fill))
}

fn set_diagonals(cx: &mut Lowering) -> Result<()> {
    let ([x, diagonals], band) = (cx.inputs()?, Band::of(cx, 2)?);
    cx.output(band.place(diagonals, &x.shape(), x)?)
}

fn from_diagonals(cx: &mut Lowering) -> Result<()> {
    let (diagonals, band, fill) = (cx.input(0)?, Band::of(cx, 1)?, padding_value(cx, 4)?);
    let last = diagonals.last_axis()?;
    let len = diagonals.size(last)? as i64;
    let least = [len - band.high.min(0), len + band.low.max(0)];
    let sizes = match if cx.input_count() > 1 { [cx.int(2)?, cx.int(3)?] } else { [-1, -1] } {
        [-1, -1] => [least[0].max(least[1]); 2],
        [-1, columns] => [least[0], columns],
        [rows, -1] => [rows, least[1]],
        given => given,
    };
    let batch = last.saturating_sub(usize::from(band.low < band.high));
    let shape = [&diagonals.shape()[..batch], &Shape::from_sizes(&sizes)?[..]].concat();
    cx.output(band.place(diagonals, &shape.into(), fill)?)
}
