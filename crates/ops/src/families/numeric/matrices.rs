//! What the ops on batches of matrices share.

use ringstep_ir::{Expr, Indexing, Routine, Type};
use ringstep_numerics::Scalar;
use ringstep_tensor::{DType, Result, Shape, bail, ensure};

use crate::families::common::widened;

/// The numbers of rows and of columns.
pub(super) fn sides(matrices: Expr) -> Result<[usize; 2]> {
    match matrices.shape()[..] {
        [.., rows, columns] => Ok([rows, columns]),
        _ => bail!(InvalidArgument, "expected matrices but got the shape {}", matrices.shape()),
    }
}

/// The number of rows of square matrices.
pub(super) fn side(matrices: Expr) -> Result<usize> {
    let [rows, columns] = sides(matrices)?;
    ensure!(rows == columns, "the matrices must be square, not {}", matrices.shape());
    Ok(rows)
}

pub(super) fn batch_of(matrices: Expr) -> Shape {
    matrices.shape()[..matrices.rank().saturating_sub(2)].into()
}

/// In the narrowest dtype that holds them and that systems are solved in.
pub(super) fn for_solving(x: Expr<'_>) -> Result<Expr<'_>> {
    ensure!(x.is_inexact(), "the matrices must hold floats or complex numbers, not {}", x.dtype());
    Ok(if x.dtype().is_complex() { x.cast(DType::C128) } else { widened(x) })
}

/// In double precision.
pub(super) fn doubled(x: Expr<'_>) -> Result<Expr<'_>> {
    Ok(if x.dtype().is_complex() { for_solving(x)? } else { for_solving(x)?.cast(DType::F64) })
}

/// The scalar of what [`for_solving`] or [`doubled`] gave.
pub(super) fn scalar_of(x: Expr) -> Scalar {
    match x.dtype() {
        DType::F32 => Scalar::F32,
        DType::F64 => Scalar::F64,
        _ => Scalar::C128,
    }
}

/// Checks that there are right-hand sides with this many rows, and gives both the same batch axes.
pub(super) fn paired<'b>(matrices: Expr<'b>, rhs: Expr<'b>, rows: usize, broadcasts: bool) -> Result<[Expr<'b>; 2]> {
    let fits = rhs.rank() >= 2 && sides(rhs)?[0] == rows && (broadcasts || batch_of(matrices) == batch_of(rhs));
    ensure!(fits, "matrices of shape {} do not fit right-hand sides of shape {}", matrices.shape(), rhs.shape());
    let batch = batch_of(matrices).broadcast(&batch_of(rhs))?;
    let spread = |x: Expr<'b>| x.broadcast_to([&batch[..], &sides(x)?].concat());
    Ok([spread(matrices)?, spread(rhs)?])
}

/// For each place of a matrix with these sides, how far it is below the diagonal.
pub(super) fn depths(like: Expr<'_>, [rows, columns]: [usize; 2]) -> Result<Expr<'_>> {
    Ok(like.builder().iota(DType::I32, rows)?.expand_dims(1)? - like.builder().iota(DType::I32, columns)?)
}

pub(super) fn identity(like: Expr<'_>, sides: [usize; 2]) -> Result<Expr<'_>> {
    Ok(depths(like, sides)?.equal(0.0).cast(like.dtype()))
}

/// The matrices with their elements above, on and below the diagonal multiplied by these. A zero also clears NaNs.
pub(super) fn weighted(x: Expr<'_>, [above, on, below]: [f64; 3]) -> Result<Expr<'_>> {
    let (depths, part) = (depths(x, sides(x)?)?, |weight: f64| if weight == 0.0 { x.literal(0.0) } else { x * weight });
    Ok(part(above).when(depths.less(0.0), part(on).when(depths.equal(0.0), part(below))))
}

pub(super) fn diagonal(square: Expr<'_>) -> Result<Expr<'_>> {
    let (size, batch) = (side(square)?, batch_of(square));
    let places = square.builder().iota(DType::I64, size)? * (size + 1) as f64;
    square.reshape([&batch[..], &[size * size]].concat())?.gather(places, Indexing { axis: batch.rank(), batch: 0 })
}

/// Vectors as matrices of one row.
pub(super) fn as_row(vectors: Expr<'_>) -> Result<Expr<'_>> {
    vectors.expand_dims(vectors.last_axis()?)
}

/// Vectors as diagonal matrices.
pub(super) fn as_diagonal(vectors: Expr<'_>) -> Result<Expr<'_>> {
    let size = vectors.size(vectors.last_axis()?)?;
    Ok(as_row(vectors)?.when(depths(vectors, [size; 2])?.equal(0.0), 0.0))
}

/// The shapes of a factorization's results, which a routine gives one after another in a vector.
#[derive(Clone)]
pub(super) struct Parts<const N: usize>(pub [Shape; N]);

impl<const N: usize> Parts<N> {
    /// The routine that factors matrices like these.
    pub fn routine(
        &self,
        name: String,
        matrices: Expr,
        compute: impl Fn(&[u8], &mut [u8]) + Send + Sync + 'static,
    ) -> Result<Routine> {
        self.0.iter().try_for_each(Shape::check)?;
        let result = Type::new(matrices.dtype(), [self.0.iter().map(Shape::count).sum::<usize>()]);
        let [rows, columns] = sides(matrices)?;
        Ok(Routine::new(name, result, move |x, result| compute(x[0], result)).costing(rows.max(columns) + 50))
    }

    pub fn of<'b>(&self, packed: Expr<'b>) -> Result<[Expr<'b>; N]> {
        let (last, mut parts, mut start) = (packed.last_axis()?, [packed; N], 0);
        for (part, shape) in parts.iter_mut().zip(&self.0) {
            let own = packed.slice_axis(last, start..start + shape.count())?;
            (*part, start) = (own.reshape([&packed.shape()[..last], &shape[..]].concat())?, start + shape.count());
        }
        Ok(parts)
    }
}

/// Applies a routine to each matrix.
pub(super) fn each_matrix<'b>(routine: Routine, operands: &[Expr<'b>]) -> Result<Expr<'b>> {
    routine.over(batch_of(operands[0]).rank(), operands, &[])
}
