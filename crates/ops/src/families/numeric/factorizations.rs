//! Orthogonal factorizations, eigenvectors and functions of matrices.

use ringstep_ir::{BinaryOp, Expr, Routine, Type};
use ringstep_numerics::functions::{self, Function};
use ringstep_numerics::spectral::{self, Vectors};
use ringstep_tensor::{DType, Result, Shape, ensure, error};

use super::complex::magnitude;
use super::matrices::*;
use super::systems::{UPPER, solve_adjoint, substitute};
use crate::Lowering;
use crate::families::common::{alike, formulas};
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op("Qr(input: T) -> (q: T, r: T) {full_matrices: bool = false, T: type}", |cx| {
        let x = cx.input(0)?;
        cx.output_all(qr(for_solving(x)?, wanted(cx, None)?)?.map(|part| part.cast(x.dtype())))
    });
    alike!(ops, "(input: T) -> (s: T, u: T, v: T) {compute_uv: bool = true, full_matrices: bool = false, T: type}", {
        Svd | BatchSvd => |cx| {
            let x = cx.input(0)?;
            cx.output_all(svd(for_solving(x)?, wanted(cx, Some("compute_uv"))?)?.map(|part| part.cast(x.dtype())))
        },
    });
    alike!(ops, "(input: T) -> (e: T, v: T) {compute_v: bool = true, T: type}", {
        SelfAdjointEigV2 | BatchSelfAdjointEigV2 => |cx| {
            let x = cx.input(0)?;
            cx.output_all(checked_eigen(cx, for_solving(x)?, true)?.map(|part| part.cast(x.dtype())))
        },
    });
    ops.op("Eig(input: T) -> (e: Tout, v: Tout) {compute_v: bool = true, T: type, Tout: type}", |cx| {
        let (x, dtype) = (doubled(cx.input(0)?)?.cast(DType::C128), cx.attr::<DType>("Tout")?);
        ensure!(dtype.is_complex(), "Tout must be complex, not {dtype}");
        cx.output_all(checked_eigen(cx, x, false)?.map(|part| part.cast(dtype)))
    });
    formulas!(ops, "(input: T) -> (output: T) {T: type}", |cx, [x]| {
        SelfAdjointEig | BatchSelfAdjointEig => {
            let [values, vectors] = checked_eigen(cx, for_solving(x)?, true)?;
            Expr::concat(&[as_row(values)?, vectors], values.last_axis()?)?.cast(x.dtype())
        },
        MatrixSquareRoot => of_any_dtype(Function::SquareRoot, x)?,
        MatrixLogarithm => of_any_dtype(Function::Logarithm, x)?,
        MatrixExponential => of_any_dtype(Function::Exponential, x)?,
    });
}

/// The vectors that an op asks for, given the attribute that can turn them off.
fn wanted(cx: &Lowering, switch: Option<&str>) -> Result<Vectors> {
    Ok(match (switch.map_or(Ok(true), |name| cx.attr_or(name, true))?, cx.attr_or("full_matrices", false)?) {
        (false, _) => Vectors::None,
        (true, false) => Vectors::Thin,
        (true, true) => Vectors::Full,
    })
}

/// The shape of the vectors of this length, out of a matrix whose shorter side is `least`.
fn basis(vectors: Vectors, len: usize, least: usize) -> Shape {
    match vectors {
        Vectors::None => [0].into(),
        Vectors::Thin => [len, least].into(),
        Vectors::Full => [len, len].into(),
    }
}

/// The factors of matrices that have no elements: any basis will do.
fn trivial<'b, const N: usize>(parts: &Parts<N>, matrices: Expr<'b>) -> Result<[Expr<'b>; N]> {
    let mut factors = [matrices; N];
    for (factor, shape) in factors.iter_mut().zip(&parts.0) {
        let one =
            if let [rows, columns] = shape[..] { identity(matrices, [rows, columns])? } else { matrices.literal(0.0) };
        *factor = one.broadcast_to([&batch_of(matrices)[..], &shape[..]].concat())?;
    }
    Ok(factors)
}

/// The first `count` columns, and the others.
fn split_columns(x: Expr<'_>, count: usize) -> Result<[Expr<'_>; 2]> {
    let last = x.last_axis()?;
    Ok([x.slice_axis(last, 0..count)?, x.slice_axis(last, count..x.size(last)?)?])
}

fn qr(matrices: Expr<'_>, vectors: Vectors) -> Result<[Expr<'_>; 2]> {
    let (shape @ [rows, columns], scalar) = (sides(matrices)?, scalar_of(matrices));
    let q = basis(vectors, rows, rows.min(columns));
    let parts = Parts([q.clone(), [q[1], columns].into()]);
    if matrices.count() == 0 {
        return trivial(&parts, matrices);
    }
    let compute = move |x: &[u8], result: &mut [u8]| spectral::qr(scalar, shape, vectors, x, result);
    let (routine, own) = (parts.routine(format!("qr {vectors:?}"), matrices, compute)?, parts.clone());
    let routine = routine.with_gradient(move |x, y, dy| {
        if vectors == Vectors::Full && rows > columns {
            return Err(error!(Unimplemented, "a tall matrix's QR has no gradient with full_matrices"));
        }
        let ([q, r], [dq, dr], least) = (own.of(y)?, own.of(dy)?, rows.min(columns));
        // Columns beyond a square are Q times their part of R.
        let ([r, _], [dr, d_beyond]) = (split_columns(r, least)?, split_columns(dr, least)?);
        let dq = dq + split_columns(x[0], least)?[1].dot(d_beyond.adjoint()?)?;
        let half = weighted(r.dot(dr.adjoint()?)? - dq.adjoint()?.dot(q)?, [0.0, 0.5, 1.0])?;
        let square = substitute(r, (dq + q.dot(half + half.adjoint()?)?).adjoint()?, UPPER, false)?.adjoint()?;
        Ok(vec![Expr::concat(&[square, q.dot(d_beyond)?], q.last_axis()?)?])
    });
    parts.of(each_matrix(routine, &[matrices])?)
}

/// Nearly `1 / x`, and 0 at 0, as TensorFlow has it for values that coincide.
fn safe_reciprocal(x: Expr<'_>) -> Expr<'_> {
    x / (x.square() + 1e-20)
}

/// At `(i, j)`, the reciprocal of value `j` minus value `i`.
fn inverse_gaps(values: Expr<'_>) -> Result<Expr<'_>> {
    Ok(safe_reciprocal(as_row(values)? - as_row(values)?.matrix_transpose()?))
}

/// The singular values, `U` and `V`.
pub(super) fn svd(matrices: Expr<'_>, vectors: Vectors) -> Result<[Expr<'_>; 3]> {
    let (shape @ [rows, columns], scalar) = (sides(matrices)?, scalar_of(matrices));
    let least = rows.min(columns);
    let parts = Parts([[least].into(), basis(vectors, rows, least), basis(vectors, columns, least)]);
    if matrices.count() == 0 {
        return trivial(&parts, matrices);
    }
    let compute = move |x: &[u8], result: &mut [u8]| spectral::svd(scalar, shape, vectors, x, result);
    let (routine, own) = (parts.routine(format!("svd {vectors:?}"), matrices, compute)?, parts.clone());
    let routine = routine.with_gradient(move |x, y, dy| {
        let [ds, du, dv] = own.of(dy)?;
        let ds = (ds + ds.conj()) * 0.5;
        if vectors == Vectors::None {
            let [_, u, v] = svd(x[0], Vectors::Thin)?;
            return Ok(vec![(u * as_row(ds)?).dot(v.adjoint()?)?]);
        }
        let [s, u, v] = own.of(y)?;
        let ((u, u_within, u_outside), (v, v_within, v_outside)) = (turning(u, du, least)?, turning(v, dv, least)?);
        let (gaps, sizes, inverses) = (inverse_gaps(s.square())?, as_row(s)?, as_row(safe_reciprocal(s))?);
        let phases = as_diagonal(diagonal(u_within - v_within)?)? * inverses * 0.25;
        let within = as_diagonal(ds)? + gaps * (u_within * sizes + sizes.matrix_transpose()? * v_within) + phases;
        let left = (u.dot(within)? + u_outside * inverses).dot(v.adjoint()?)?;
        Ok(vec![left + (u * inverses).dot(v_outside.adjoint()?)?])
    });
    parts.of(each_matrix(routine, &[matrices])?)
}

/// A basis's first vectors, and the gradient by their turning among themselves and by their turning out of their span.
fn turning<'b>(basis: Expr<'b>, arriving: Expr<'b>, count: usize) -> Result<(Expr<'b>, Expr<'b>, Expr<'b>)> {
    let ([own, others], [d_own, d_others]) = (split_columns(basis, count)?, split_columns(arriving, count)?);
    let within = own.adjoint()?.dot(d_own)?;
    // Of a square basis this is only rounding, which a small singular value would magnify.
    let outside = match sides(own)? {
        [len, _] if len == count => own.builder().zeros(&own.ty())?,
        _ => d_own - own.dot(within)? - others.dot(d_others.adjoint()?.dot(own)?)?,
    };
    Ok((own, within - within.adjoint()?, outside))
}

fn checked_eigen<'b>(cx: &Lowering<'_, 'b>, matrices: Expr<'b>, is_self_adjoint: bool) -> Result<[Expr<'b>; 2]> {
    let parts @ [values, _] = eigen(matrices, wanted(cx, Some("compute_v"))?, is_self_adjoint)?;
    cx.check(values.equal(values), values, "no eigenvalues were found: a matrix may not be finite").map(|()| parts)
}

/// The eigenvalues and eigenvectors.
fn eigen(matrices: Expr<'_>, vectors: Vectors, is_self_adjoint: bool) -> Result<[Expr<'_>; 2]> {
    let (size, scalar) = (side(matrices)?, scalar_of(matrices));
    let parts = Parts([[size].into(), basis(vectors, size, size)]);
    let compute = move |x: &[u8], result: &mut [u8]| match is_self_adjoint {
        true => spectral::self_adjoint_eigen(scalar, size, vectors, x, result),
        false => spectral::eigen(size, vectors, x, result),
    };
    let name = format!("eigen {vectors:?} self_adjoint={is_self_adjoint}");
    let (routine, own) = (parts.routine(name, matrices, compute)?, parts.clone());
    let routine = routine.with_gradient(move |x, y, dy| {
        let [e, v] = if vectors == Vectors::None { eigen(x[0], Vectors::Thin, is_self_adjoint)? } else { own.of(y)? };
        let [de, dv] = own.of(dy)?;
        let mut middle = as_diagonal(de)?;
        if vectors != Vectors::None {
            let mut turned = v.adjoint()?.dot(dv)?;
            if !is_self_adjoint {
                // The vectors keep their length of 1.
                turned = turned - v.adjoint()?.dot(v)? * as_row(diagonal(turned + turned.conj())?)? * 0.5;
            }
            middle = middle + inverse_gaps(e)?.conj() * turned;
        }
        if !is_self_adjoint {
            return Ok(vec![solve_adjoint(v, middle.dot(v.adjoint()?)?)?]);
        }
        let whole = v.dot(middle.dot(v.adjoint()?)?)?;
        Ok(vec![weighted(whole + whole.adjoint()?, [0.0, 0.5, 1.0])?])
    });
    parts.of(each_matrix(routine, &[matrices])?)
}

/// A real matrix whose function is not real gives NaN.
fn of_any_dtype(function: Function, matrices: Expr<'_>) -> Result<Expr<'_>> {
    /// Imaginary parts below this fraction of the largest element are rounding.
    const NEGLIGIBLE: f64 = 1e-6;
    let value = of_complex(function, doubled(matrices)?.cast(DType::C128))?;
    if matrices.dtype().is_complex() {
        return Ok(value.cast(matrices.dtype()));
    }
    let largest = |x| magnitude(x)?.reduce(BinaryOp::Max, &[value.rank() - 2, value.rank() - 1]);
    let is_real = largest(value - value.conj())?.less_equal(largest(value)? * NEGLIGIBLE);
    Ok(value.cast(matrices.dtype()).when(is_real, f64::NAN))
}

fn of_complex(function: Function, matrices: Expr<'_>) -> Result<Expr<'_>> {
    let size = side(matrices)?;
    let compute = move |x: &[&[u8]], result: &mut [u8]| functions::apply(function, size, x[0], result);
    let routine = Routine::new(format!("matrix {function:?}"), Type::new(DType::C128, [size; 2]), compute);
    // The function of the blocks [[A, E], [0, A]] has its derivative along E in the upper right.
    let routine = routine.with_gradient(move |x, _, dy| {
        let (a, last) = (x[0].adjoint()?, dy.last_axis()?);
        let rows = [Expr::concat(&[a, dy], last)?, Expr::concat(&[dy.builder().zeros(&dy.ty())?, a], last)?];
        let blocks = of_complex(function, Expr::concat(&rows, last - 1)?)?;
        Ok(vec![split_columns(blocks.slice_axis(last - 1, 0..size)?, size)?[1]])
    });
    each_matrix(routine.costing(size * 50), &[matrices])
}
