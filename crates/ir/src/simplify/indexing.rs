//! Rewrites that turn indexing into views, and sparse sums into single writes.

use ringstep_tensor::Result;

use crate::{BinaryOp, Expr, Indexing, Prim, Span, Type};

/// The span that constant indices walk through on an axis of this size, if they do.
fn as_span(indices: Expr, size: usize) -> Result<Option<Span>> {
    let Some(known) = (indices.rank() <= 1).then(|| indices.known()).transpose()?.flatten() else { return Ok(None) };
    let indices = known.to_vec::<i64>()?;
    let step = indices.get(1).map_or(1, |second| second.wrapping_sub(indices[0]));
    let is_regular = step != 0 && indices.windows(2).all(|pair| pair[1].wrapping_sub(pair[0]) == step);
    let is_inside = indices.iter().all(|&index| (0..size as i64).contains(&index));
    Ok(indices.first().filter(|_| is_regular && is_inside).map(|&start| Span {
        start: start as usize,
        len: indices.len(),
        step: step as isize,
    }))
}

pub(super) fn gather_as_slice<'b>(
    at: Indexing,
    table: Expr<'b>,
    indices: Expr<'b>,
    ty: &Type,
) -> Result<Option<Expr<'b>>> {
    let span = as_span(indices, table.size(at.axis)?)?.filter(|_| at.batch == 0);
    span.map(|span| table.slice_axis(at.axis, span)?.reshape(&ty.shape)).transpose()
}

/// A scatter that touches every row once, in either direction.
pub(super) fn scatter_as_whole<'b>(
    at: Indexing,
    op: Option<BinaryOp>,
    operands: &[Expr<'b>],
) -> Result<Option<Expr<'b>>> {
    let (&[base, indices, updates], size) = (operands, operands[0].size(at.axis)?) else { return Ok(None) };
    let Some(span) = (at.batch == 0 && indices.count() == size).then(|| as_span(indices, size)).transpose()?.flatten()
    else {
        return Ok(None);
    };
    let whole = updates.reshape(base.shape())?.slice_axis(at.axis, span)?;
    Ok(match op {
        None => Some(whole),
        Some(BinaryOp::Add) => Some(base + whole),
        Some(_) => None,
    })
}

pub(super) fn flatten_concat<'b>(axis: usize, parts: &[Expr<'b>]) -> Result<Option<Expr<'b>>> {
    // Joining again and again would otherwise take quadratic time.
    const MAX_PARTS: usize = 16;
    let inner =
        |part: Expr<'b>| part.operands_if(|prim| *prim == Prim::Concat(axis)).filter(|inner| inner.len() < MAX_PARTS);
    let flat =
        parts.iter().filter(|part| part.count() > 0).flat_map(|&part| inner(part).unwrap_or_else(|| [part][..].into()));
    let flat: Vec<_> = flat.collect();
    (flat != parts).then(|| Expr::concat(&flat, axis)).transpose()
}

/// A slice that lies within one of the joined parts.
pub(super) fn slice_of_concat<'b>(spans: &[Span], joined: Expr<'b>, axis: usize) -> Result<Option<Expr<'b>>> {
    let mut spans = spans.to_vec();
    for part in joined.operands_if(|_| spans[axis].step == 1).unwrap_or_default() {
        let (span, size) = (&mut spans[axis], part.size(axis)?);
        if span.start < size {
            return (span.start + span.len <= size).then(|| part.slice(spans)).transpose();
        }
        span.start -= size;
    }
    Ok(None)
}

/// What is padded with zeros, and where.
pub(super) fn zero_padded(x: Expr<'_>) -> Option<(Expr<'_>, Vec<Span>)> {
    let operands = x.operands_if(|prim| matches!(prim, Prim::Pad(..))).filter(|operands| operands[1].is_all(0.0))?;
    if let Prim::Pad(spans, _) = x.node().prim { Some((operands[0], spans)) } else { None }
}

/// The sums that the gradients of slices and gathers give.
pub(super) fn sum_of_sparse<'b>(x: Expr<'b>, y: Expr<'b>) -> Result<Option<Expr<'b>>> {
    for (first, second) in [(x, y), (y, x)] {
        // A carry is added to where it is, so that a step costs its rows and not the whole.
        if let Some(scatter) = second.operands_if(|prim| matches!(prim, Prim::Scatter(_, Some(BinaryOp::Add))))
            && scatter[0].is_all(0.0)
            && matches!(first.node().prim, Prim::Bound(..))
        {
            return first.apply(second.node().prim, &scatter[1..]).map(Some);
        }
        let Some(((left, mut spans), (right, others))) = zero_padded(first).zip(zero_padded(second)) else { continue };
        let differing: Vec<_> = (0..spans.len()).filter(|&axis| spans[axis] != others[axis]).collect();
        if let [axis] = differing[..]
            && (spans[axis].step, others[axis].step, others[axis].start) == (1, 1, spans[axis].start + spans[axis].len)
        {
            spans[axis].len += others[axis].len;
            return Expr::concat(&[left, right], axis)?.pad(spans, x.shape(), x.literal(0.0)).map(Some);
        }
    }
    Ok(None)
}
