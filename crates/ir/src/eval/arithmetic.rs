//! The primitives that compute with their elements.

use std::cmp::Ordering;

use ringstep_tensor::{Bool, Element, Result, Shape, bail};

use super::scalar::Wide;
use super::{Operand, elements, movement, sort, window};
use crate::{BinaryOp, CompareOp, Layout, Prim, Type};

/// Computes `prim` on elements of type `T`, in the wider type `W`.
pub(super) fn evaluate<T: Element, W: Wide>(
    prim: &Prim,
    operands: &[Operand],
    ty: &Type,
    result: &mut [u8],
) -> Result<()> {
    let wide = |index: usize| operands[index].values::<T>().iter().map(|&value| W::widen(value));
    match (prim, operands) {
        (Prim::Iota(..), _) => fill(result, (0..).map(T::from_i64)),
        (&Prim::Unary(op), _) => fill(result, wide(0).map(|x| x.unary(op, T::DTYPE).narrow::<T>())),
        (&Prim::Binary(op), _) => {
            fill(result, wide(0).zip(wide(1)).map(|(x, y)| x.binary(op, y, T::DTYPE).narrow::<T>()))
        }
        (&Prim::Compare(op), _) => fill(result, wide(0).zip(wide(1)).map(|(x, y)| Bool::from(holds(op, x.order(y))))),
        (&Prim::Scatter(at, Some(op)), &[indices, updates]) => {
            let (result, updates) = (elements::<T>(result), updates.values::<T>());
            movement::for_each_row(at, &ty.shape, indices, &mut |row, table_row| {
                let Some(table_row) = table_row else { return };
                for (total, &update) in result[table_row].iter_mut().zip(&updates[row]) {
                    *total = W::widen(*total).binary(op, W::widen(update), T::DTYPE).narrow();
                }
            });
        }
        (&Prim::Reduce(op, _), &[x]) => reduce::<T, W>(op, x, &ty.shape, elements(result)),
        (&Prim::ArgReduce(op, axis), &[x]) => {
            let ([_, len, inner], values) = (x.ty.shape.around(axis), x.values::<T>());
            let best = |lane: usize| {
                let at = |position: usize| W::widen(values[(lane / inner * len + position) * inner + lane % inner]);
                (1..len).fold(0, |best, next| if rank(op, at(next), at(best)).is_lt() { next } else { best }) as i64
            };
            fill(result, (0..).map(best));
        }
        (&Prim::Cumulative(op, axis), &[x]) => {
            let ([outer, len, inner], values, result) =
                (x.ty.shape.around(axis), x.values::<T>(), elements::<T>(result));
            for lane in 0..outer * inner {
                let mut total = W::identity(op, T::DTYPE);
                for at in (0..len).map(|position| (lane / inner * len + position) * inner + lane % inner) {
                    total = total.binary(op, W::widen(values[at]), T::DTYPE);
                    result[at] = total.narrow();
                }
            }
        }
        (&Prim::ArgSort(op, kept), &[x]) => {
            let rows = x.values::<T>().chunks(x.ty.shape[ty.shape.rank() - 1]);
            elements(result).chunks_mut(kept).zip(rows).for_each(|(order, values)| sort::positions(op, values, order));
        }
        (Prim::Dot, &[lhs, rhs]) => dot::<T, W>(lhs, rhs, elements(result)),
        (Prim::Conv(conv), &[first, second]) => {
            window::conv::<T, W>(conv, first.values(), second.values(), elements(result))?
        }
        (Prim::Pool(pool), [first, ..]) => {
            window::pool::<T, W>(pool, first.values(), operands[operands.len() - 1].values(), elements(result))?;
        }
        _ => bail!(Internal, "{prim} cannot be evaluated"),
    }
    Ok(())
}

fn fill<T: Element>(result: &mut [u8], values: impl Iterator<Item = T>) {
    elements(result).iter_mut().zip(values).for_each(|(element, value)| *element = value);
}

fn holds(op: CompareOp, order: Option<Ordering>) -> bool {
    match op {
        CompareOp::Equal => order == Some(Ordering::Equal),
        CompareOp::NotEqual => order != Some(Ordering::Equal),
        CompareOp::Less => order == Some(Ordering::Less),
        CompareOp::LessEqual => order.is_some_and(Ordering::is_le),
    }
}

/// A total order in which the `Max` or the `Min` comes first, and NaNs last.
fn rank<W: Wide>(op: BinaryOp, x: W, y: W) -> Ordering {
    match x.order(y) {
        Some(order) if op == BinaryOp::Max => order.reverse(),
        Some(order) => order,
        None => x.order(x).is_none().cmp(&y.order(y).is_none()),
    }
}

fn reduce<T: Element, W: Wide>(op: BinaryOp, x: Operand, reduced: &Shape, result: &mut [T]) {
    // With the kept axes first, each result folds one stretch of positions.
    let source = Layout::contiguous(&x.ty.shape);
    let axes =
        |kept: bool| source.axes.iter().zip(reduced.iter()).filter(move |(axis, size)| (axis.0 == **size) == kept);
    let layout = Layout { offset: 0, axes: axes(true).chain(axes(false)).map(|(&axis, _)| axis).collect() }.collapsed();
    let (values, step, len) = (x.values::<T>(), layout.inner_stride() as usize, x.ty.count() / result.len());
    for (index, element) in result.iter_mut().enumerate() {
        let mut total = W::identity(op, T::DTYPE);
        layout.runs(index * len..(index + 1) * len, |run| {
            for at in 0..run.len {
                total = total.binary(op, W::widen(values[run.address + at * step]), T::DTYPE);
            }
        });
        *element = total.narrow();
    }
}

fn dot<T: Element, W: Wide>(lhs: Operand, rhs: Operand, result: &mut [T]) {
    let rank = lhs.ty.shape.rank();
    let (rows, depth, columns) = (lhs.ty.shape[rank - 2], lhs.ty.shape[rank - 1], rhs.ty.shape[rank - 1]);
    let (lhs, rhs) = (lhs.values::<T>(), rhs.values::<T>());
    for (index, element) in result.iter_mut().enumerate() {
        let (row, column) = (index / columns, index % columns);
        let term =
            |at: usize| product::<T, W>(lhs[row * depth + at], rhs[(row / rows * depth + at) * columns + column]);
        let zero = W::identity(BinaryOp::Add, T::DTYPE);
        *element = (0..depth).fold(zero, |sum, at| sum.binary(BinaryOp::Add, term(at), T::DTYPE)).narrow();
    }
}

pub(super) fn product<T: Element, W: Wide>(x: T, y: T) -> W {
    W::widen(x).binary(BinaryOp::Mul, W::widen(y), T::DTYPE)
}
