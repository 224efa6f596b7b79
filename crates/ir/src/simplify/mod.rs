//! Rewrites that the builder tries on every new node. None changes a value beyond rounding.

mod indexing;
mod windows;

use ringstep_tensor::{DType, Dims, Result, Shape};

use crate::{BinaryOp, CompareOp, ConvPass, Expr, Pool, PoolPass, Prim, Span, Type, UnaryOp};

/// Something simpler than `prim` applied to `operands`, whose result has type `ty`.
pub(crate) fn rewrite<'b>(prim: &Prim, operands: &[Expr<'b>], ty: &Type) -> Result<Option<Expr<'b>>> {
    let Some(&x) = operands.first() else { return Ok(None) };
    if let Some(same) = identity(prim, operands, ty) {
        return Ok(Some(same));
    }
    if prim.is_elementwise(x.dtype())
        && let Some(hoisted) = above_broadcasts(prim, operands, ty)?
    {
        return Ok(Some(hoisted));
    }
    match prim {
        _ if prim.is_view() => layout(prim, x, ty),
        Prim::Binary(BinaryOp::Pow) if operands[1].is_all(2.0) => Ok(Some(x.square())),
        Prim::Binary(BinaryOp::Pow) if operands[1].is_all(3.0) => Ok(Some(x.square() * x)),
        Prim::Unary(UnaryOp::Conj) => Ok(x.operands_if(|inner| inner == prim).map(|inner| inner[0])),
        // Products of halves are summed in single precision anyway, and that has tuned kernels.
        Prim::Dot | Prim::Conv(_) if matches!(ty.dtype, DType::F16 | DType::BF16) => {
            Ok(Some(x.cast(DType::F32).apply(prim.clone(), &[operands[1].cast(DType::F32)])?.cast(ty.dtype)))
        }
        Prim::Conv(conv) => windows::conv_of_padded(conv, operands),
        Prim::Pool(pool) => windows::pool_of_padded(pool, x),
        Prim::Binary(BinaryOp::Add) => indexing::sum_of_sparse(x, operands[1]),
        Prim::Gather(at) => indexing::gather_as_slice(*at, x, operands[1], ty),
        Prim::Scatter(at, op) => indexing::scatter_as_whole(*at, *op, operands),
        Prim::Select => mask_before_unpooling(operands),
        Prim::Reduce(BinaryOp::Add, shape) => sum(x, shape),
        Prim::Concat(axis) => indexing::flatten_concat(*axis, operands),
        _ => Ok(None),
    }
}

/// The operand that already is the result.
fn identity<'b>(prim: &Prim, operands: &[Expr<'b>], ty: &Type) -> Option<Expr<'b>> {
    let unchanged = || operands[0].ty() == *ty;
    match (prim, operands) {
        (Prim::Cast(_) | Prim::Bitcast(_) | Prim::Reshape(_) | Prim::Broadcast(_), &[x]) if unchanged() => Some(x),
        (Prim::Reduce(..) | Prim::Concat(_), &[x]) if unchanged() => Some(x),
        (Prim::Slice(spans) | Prim::Pad(spans, _), &[x, ..]) if unchanged() && *spans == Span::whole(&ty.shape) => {
            Some(x)
        }
        (Prim::Binary(BinaryOp::Add | BinaryOp::Sub), &[x, y]) if y.is_all(0.0) => Some(x),
        (Prim::Binary(BinaryOp::Mul | BinaryOp::Div | BinaryOp::Pow), &[x, y]) if y.is_all(1.0) => Some(x),
        (Prim::Binary(BinaryOp::Add), &[x, y]) if x.is_all(0.0) => Some(y),
        (Prim::Binary(BinaryOp::Mul), &[x, y]) if x.is_all(1.0) => Some(y),
        (Prim::Select, &[condition, x, y]) if condition.is_all(1.0) || x == y => Some(x),
        (Prim::Select, &[condition, _, y]) if condition.is_all(0.0) => Some(y),
        (Prim::Scatter(..), &[base, _, updates]) if updates.count() == 0 => Some(base),
        _ => None,
    }
}

/// Computes each distinct element once when all the operands are broadcasts.
fn above_broadcasts<'b>(prim: &Prim, operands: &[Expr<'b>], ty: &Type) -> Result<Option<Expr<'b>>> {
    if operands.iter().any(|&operand| operand.unbroadcast() == operand) {
        return Ok(None);
    }
    let sources = || operands.iter().map(|operand| operand.unbroadcast());
    let joint = sources().try_fold(Shape::scalar(), |shape, source| shape.broadcast(&source.shape()))?;
    if joint == ty.shape {
        return Ok(None);
    }
    let smaller = sources().map(|source| source.broadcast_to(&joint)).collect::<Result<Vec<_>>>()?;
    operands[0].builder().emit(prim.clone(), &smaller)?.broadcast_to(&ty.shape).map(Some)
}

fn layout<'b>(prim: &Prim, x: Expr<'b>, ty: &Type) -> Result<Option<Expr<'b>>> {
    let node = x.node();
    let source = node.operands.first().map(|&operand| x.builder().expr(operand));
    let result = match (prim, &node.prim, source) {
        (Prim::Reshape(shape), Prim::Const(tensor), _) => x.builder().constant(tensor.reshape(shape)?),
        (Prim::Reshape(shape), Prim::Reshape(_), Some(source)) => source.reshape(shape)?,
        (Prim::Broadcast(shape), Prim::Broadcast(_), Some(source)) => source.broadcast_to(shape)?,
        (_, Prim::Broadcast(_), Some(source)) if source.count() == 1 => source.reshape([])?.broadcast_to(&ty.shape)?,
        (Prim::Transpose(outer), Prim::Transpose(inner), Some(source)) => {
            source.transpose(&outer.iter().map(|&axis| inner[axis]).collect::<Dims>())?
        }
        (Prim::Transpose(order), ..) if order.iter().filter(|&&axis| node.ty.shape[axis] != 1).is_sorted() => {
            x.reshape(&ty.shape)?
        }
        (Prim::Slice(outer), Prim::Slice(inner), Some(source)) => {
            let compose = |(outer, inner): (&Span, &Span)| Span {
                start: inner.start.wrapping_add_signed(outer.start as isize * inner.step),
                len: outer.len,
                step: if outer.len > 1 { outer.step * inner.step } else { 1 },
            };
            source.slice(outer.iter().zip(inner).map(compose).collect())?
        }
        (Prim::Slice(spans), &Prim::Concat(axis), _) => return indexing::slice_of_concat(spans, x, axis),
        (Prim::Slice(spans), Prim::Conv(conv), _) if conv.pass == ConvPass::InputGrad => {
            return windows::slice_of_input_gradient(spans, conv, x, &ty.shape);
        }
        _ => return Ok(None),
    };
    Ok(Some(result))
}

/// The pooling, input and output gradient of a max pooling's gradient.
fn unpooling(x: Expr<'_>) -> Option<(Pool, Expr<'_>, Expr<'_>)> {
    let operands = x.operands_if(|prim| matches!(prim, Prim::Pool(pool) if pool.pass == PoolPass::MaxGrad))?;
    let Prim::Pool(pool) = x.node().prim else { return None };
    Some((*pool, operands[0], operands[1]))
}

/// A gradient only lands on each window's maximum, so a rectifier's mask can be applied at the pooled size.
fn mask_before_unpooling<'b>(operands: &[Expr<'b>]) -> Result<Option<Expr<'b>>> {
    let &[mask, gradient, zero] = operands else { return Ok(None) };
    let Some((pool, input, pooled_gradient)) = unpooling(gradient) else { return Ok(None) };
    let compared = mask.operands_if(|prim| *prim == Prim::Compare(CompareOp::Less));
    if !zero.is_all(0.0) || !compared.is_some_and(|pair| pair[0].is_all(0.0) && pair[1] == input) {
        return Ok(None);
    }
    let pooled = input.pool(None, Pool { pass: PoolPass::Max, ..pool.clone() })?;
    input.pool(Some(pooled_gradient.when(pooled.greater(0.0), 0.0)), pool).map(Some)
}

fn sum<'b>(x: Expr<'b>, shape: &Shape) -> Result<Option<Expr<'b>>> {
    let rank = shape.rank();
    // Unpooling moves each element within its image, so the sum over images' positions is the same before it.
    if let Some((pool, _, pooled_gradient)) = unpooling(x)
        && shape[1..rank - 1].iter().all(|&size| size == 1)
        && pool.window.padding.iter().all(|&padding| padding == [0, 0])
    {
        return pooled_gradient.sum_to(shape).map(Some);
    }
    // A sum of matrix products over the whole batch is one longer product.
    if let Some(factors) = x.operands_if(|prim| *prim == Prim::Dot)
        && rank > 2
        && shape[..rank - 2].iter().all(|&size| size == 1)
        && shape[rank - 2..] == x.shape()[rank - 2..]
    {
        let stacked = |factor: Expr<'b>| {
            let [rows, columns, _] = factor.shape().around(rank - 1);
            factor.reshape([rows, columns])
        };
        let lhs = stacked(factors[0].matrix_transpose()?)?.matrix_transpose()?;
        return lhs.dot(stacked(factors[1])?)?.reshape(shape).map(Some);
    }
    Ok(None)
}
