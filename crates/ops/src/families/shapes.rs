//! Ops that tell or change a tensor's shape, and those that make a tensor of a given shape.

use ringstep_ir::{Expr, Type};
use ringstep_tensor::{Dims, PartialShape, Result, Shape, ensure, error};

use super::common::{axis_in, distinct_axes, expect_rank, formulas, natural, pull_back, sizes_tensor};
use crate::registry::Registry;
use crate::{Kernel, Lowering};

pub(super) fn declare(ops: &mut Registry) {
    use Kernel::Forwarding;
    ops.declare("Shape(input: T) -> (output: out_type) {T: type, out_type: type = int32}", Forwarding(shapes));
    ops.declare(
        "ShapeN(input: N*T) -> (output: N*out_type) {N: int, T: type, out_type: type = int32}",
        Forwarding(shapes),
    );
    ops.declare("Size(input: T) -> (output: out_type) {T: type, out_type: type = int32}", Forwarding(size));
    ops.declare("Rank(input: T) -> (output: int32) {T: type}", Forwarding(rank));
    ops.declare("EnsureShape(input: T) -> (output: T) {shape: shape, T: type}", Forwarding(ensure_shape));
    ops.op("Reshape(tensor: T, shape: Tshape) -> (output: T) {T: type, Tshape: type = int32}", reshape);
    ops.op("ExpandDims(input: T, dim: Tdim) -> (output: T) {T: type, Tdim: type = int32}", |cx| {
        let x = cx.input(0)?;
        let axis = cx.axis_input(1, x.rank() + 1)?;
        cx.output(x.expand_dims(axis)?)
    });
    ops.op("Squeeze(input: T) -> (output: T) {T: type, squeeze_dims: list(int) = []}", squeeze);
    ops.op("Transpose(x: T, perm: Tperm) -> (y: T) {T: type, Tperm: type = int32}", |cx| {
        let x = cx.input(0)?;
        let order = distinct_axes(&cx.ints(1)?, x.rank())?;
        cx.output(x.transpose(&order)?)
    });
    ops.op("InvertPermutation(x: T) -> (y: T) {T: type = int32}", invert_permutation);
    ops.op("BroadcastTo(input: T, shape: Tidx) -> (output: T) {T: type, Tidx: type = int32}", |cx| {
        let (x, shape) = (cx.input(0)?, cx.shape_input(1)?);
        cx.output(x.broadcast_to(shape)?)
    });
    ops.op("BroadcastArgs(s0: T, s1: T) -> (r0: T) {T: type = int32}", |cx| {
        let shape = cx.shape_input(0)?.broadcast(&cx.shape_input(1)?)?;
        cx.output_constant(sizes_tensor(&shape, cx.attr("T")?)?)
    });
    ops.op("BroadcastGradientArgs(s0: T, s1: T) -> (r0: T, r1: T) {T: type = int32}", broadcast_gradient_args);
    ops.op("Tile(input: T, multiples: Tmultiples) -> (output: T) {T: type, Tmultiples: type = int32}", |cx| {
        let (x, multiples) = (cx.input(0)?, cx.shape_input(1)?);
        cx.output(tiled(x, &multiples)?)
    });
    ops.op("Fill(dims: index_type, value: T) -> (output: T) {T: type, index_type: type = int32}", |cx| {
        let (shape, value) = (cx.shape_input(0)?, cx.input(1)?);
        ensure!(value.rank() <= 1 && value.count() == 1, "the value must be a scalar, not of shape {}", value.shape());
        cx.output(value.reshape([])?.broadcast_to(shape)?)
    });
    formulas!(ops, "(x: T) -> (y: T) {T: type}", |cx, [x]| {
        ZerosLike => cx.builder().zeros(&x.ty())?,
        OnesLike => x.literal(1.0).broadcast_to(x.shape())?,
    });
    ops.op("Empty(shape: int32) -> (output: dtype) {dtype: type, init: bool = false}", |cx| {
        let ty = Type::new(cx.attr("dtype")?, cx.shape_input(0)?);
        cx.output(cx.builder().zeros(&ty)?)
    });
    ops.op("TileGrad(input: T, multiples: int32) -> (output: T) {T: type}", |cx| {
        let (dy, multiples) = (cx.input(0)?, cx.shape_input(1)?);
        ensure!(multiples.count() > 0, "the multiples {multiples} must be positive");
        let shape = dy.shape().iter().zip(multiples.iter()).map(|(size, multiple)| size / multiple).collect();
        cx.output(pull_back(dy, shape, |x| tiled(x, &multiples))?)
    });
}

fn shapes(cx: &mut Lowering) -> Result<()> {
    for x in cx.input_list(0..cx.input_count())? {
        cx.output_constant(sizes_tensor(&x.shape(), cx.attr("out_type")?)?)?;
    }
    Ok(())
}

fn size(cx: &mut Lowering) -> Result<()> {
    let count = cx.input(0)?.count();
    cx.output_constant(sizes_tensor(&[count], cx.attr("out_type")?)?.reshape([])?)
}

fn rank(cx: &mut Lowering) -> Result<()> {
    let rank = cx.input(0)?.rank() as i32;
    cx.output_constant(rank.into())
}

fn ensure_shape(cx: &mut Lowering) -> Result<()> {
    let (x, expected) = (cx.input(0)?, cx.attr::<PartialShape>("shape")?);
    ensure!(expected.admits(&x.shape()), "expected the shape {expected} but got {}", x.shape());
    cx.output(x)
}

fn reshape(cx: &mut Lowering) -> Result<()> {
    let (x, mut sizes) = (cx.input(0)?, cx.ints(1)?);
    if let Some(free) = sizes.iter().position(|&size| size == -1) {
        let mismatch = error!(InvalidArgument, "cannot reshape {} to {sizes:?}", x.shape());
        sizes[free] = 1;
        let given = Shape::from_sizes(&sizes)?;
        // If both shapes are empty, their other sizes decide.
        let count = |shape: &Shape| shape.iter().filter(|&&size| size > 0 || given.count() > 0).product::<usize>();
        if !count(&x.shape()).is_multiple_of(count(&given)) {
            return Err(mismatch);
        }
        sizes[free] = (count(&x.shape()) / count(&given)) as i64;
    }
    cx.output(x.reshape(Shape::from_sizes(&sizes)?)?)
}

fn squeeze(cx: &mut Lowering) -> Result<()> {
    let (x, given) = (cx.input(0)?, cx.attr::<Vec<i64>>("squeeze_dims")?);
    let shape = x.shape();
    let axes: Dims = match given[..] {
        [] => (0..shape.rank()).filter(|&axis| shape[axis] == 1).collect(),
        _ => given.iter().map(|&axis| axis_in(axis, shape.rank())).collect::<Result<_>>()?,
    };
    cx.output(x.squeeze(&axes)?)
}

fn invert_permutation(cx: &mut Lowering) -> Result<()> {
    expect_rank(cx.input(0)?, 1, "a permutation")?;
    let order = cx.ints(0)?;
    let mut inverse = vec![usize::MAX; order.len()];
    for (to, &from) in order.iter().enumerate() {
        let place = inverse.get_mut(natural(from, "a position")?).filter(|place| **place == usize::MAX);
        *place.ok_or_else(|| error!(InvalidArgument, "{from} is repeated or not in [0, {})", order.len()))? = to;
    }
    cx.output_constant(sizes_tensor(&inverse, cx.attr("T")?)?)
}

/// For each of two shapes, the axes of their broadcast along which it has size 1.
fn broadcast_gradient_args(cx: &mut Lowering) -> Result<()> {
    let shapes = [cx.shape_input(0)?, cx.shape_input(1)?];
    let rank = shapes[0].broadcast(&shapes[1])?.rank();
    for shape in &shapes {
        let is_repeated = |axis: &usize| (axis + shape.rank()).checked_sub(rank).is_none_or(|own| shape[own] == 1);
        let axes: Dims = (0..rank).filter(|axis| shapes[0] != shapes[1] && is_repeated(axis)).collect();
        cx.output_constant(sizes_tensor(&axes, cx.attr("T")?)?)?;
    }
    Ok(())
}

fn tiled<'b>(x: Expr<'b>, multiples: &Shape) -> Result<Expr<'b>> {
    ensure!(multiples.rank() == x.rank(), "the multiples {multiples} do not fit the shape {}", x.shape());
    let (mut source, mut repeated, mut result) = (Shape::scalar(), Shape::scalar(), Shape::scalar());
    for (&size, &multiple) in x.shape().iter().zip(multiples.iter()) {
        // Only an axis that is neither kept nor simply broadcast needs a second one for its copies.
        let total = size.saturating_mul(multiple);
        let is_paired = size != 1 && multiple != 1;
        source.0.extend(is_paired.then_some(1).into_iter().chain([size]));
        repeated.0.extend(if is_paired { vec![multiple, size] } else { vec![total] });
        result.0.push(total);
    }
    x.reshape(source)?.broadcast_to(repeated)?.reshape(result)
}
