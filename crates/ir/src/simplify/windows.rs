//! Folds explicit zero padding into the windows that read it.

use ringstep_tensor::{Result, Shape};

use crate::{Conv, ConvPass, Expr, Pool, PoolPass, Prim, Span, UnaryOp, Window};

/// The window that reads the `spans` of an image of this `shape`, in place of one that reads it all, where the rest
/// is padding. Each position of it still meets the image.
fn narrowed(window: &Window, spans: &[Span], shape: &Shape) -> Option<Window> {
    let (mut window, last) = (window.clone(), shape.rank() - 1);
    if spans.iter().any(|span| span.step != 1 || span.len == 0)
        || [0, last].iter().any(|&axis| spans[axis].len != shape[axis])
    {
        return None;
    }
    for (axis, span) in spans[1..last].iter().enumerate() {
        let [before, after] = &mut window.padding[axis];
        *before += span.start;
        *after += shape[axis + 1] - span.start - span.len;
        if (*before).max(*after) > (window.size[axis] - 1) * window.dilations[axis] {
            return None;
        }
    }
    Some(window)
}

/// The image that `x` pads with zeros, and the window that reads that instead.
fn unpadded<'b>(x: Expr<'b>, window: &Window) -> Option<(Expr<'b>, Window)> {
    let (image, spans) = super::indexing::zero_padded(x)?;
    Some((image, narrowed(window, &spans, &x.shape())?))
}

pub(super) fn conv_of_padded<'b>(conv: &Conv, operands: &[Expr<'b>]) -> Result<Option<Expr<'b>>> {
    let found = unpadded(operands[0], &conv.window).filter(|_| conv.pass != ConvPass::InputGrad);
    let fold = |(x, window): (Expr<'b>, _)| {
        x.apply(Prim::Conv(Conv { window, input: x.shape(), ..*conv }.into()), &operands[1..])
    };
    found.map(fold).transpose()
}

pub(super) fn pool_of_padded<'b>(pool: &Pool, x: Expr<'b>) -> Result<Option<Expr<'b>>> {
    let ignores_zeros = |(x, window): &(Expr, Window)| match pool.pass {
        PoolPass::Sum => true,
        // A zero is never above a rectifier's result, nor does a gradient pass through one.
        PoolPass::Max => {
            window.dilations.iter().all(|&dilation| dilation == 1) && x.node().prim == Prim::Unary(UnaryOp::Relu)
        }
        _ => false,
    };
    let found = unpadded(x, &pool.window).filter(ignores_zeros);
    found.map(|(x, window)| x.pool(None, Pool { pass: pool.pass, window, input: x.shape() })).transpose()
}

/// The gradient of padding is a slice, so this is the gradient of [`conv_of_padded`].
pub(super) fn slice_of_input_gradient<'b>(
    spans: &[Span],
    conv: &Conv,
    x: Expr<'b>,
    shape: &Shape,
) -> Result<Option<Expr<'b>>> {
    let (Some(operands), Some(window)) = (x.operands_if(|_| true), narrowed(&conv.window, spans, &conv.input)) else {
        return Ok(None);
    };
    operands[0].apply(Prim::Conv(Conv { window, input: shape.clone(), ..*conv }.into()), &operands[1..]).map(Some)
}
