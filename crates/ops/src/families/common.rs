//! What the families share: declaring ops that have one signature, and reading axes, sizes and indices.

use ringstep_ir::{Expr, Type, gradients};
use ringstep_tensor::{DType, Dims, Result, Shape, Tensor, ensure, error};

use crate::Lowering;

/// Declares ops that differ only in their name and lowering.
macro_rules! alike {
    ($ops:ident, $signature:literal, { $($($name:ident)|+ => $lower:expr,)* }) => {
        $($($ops.op(concat!(stringify!($name), $signature), $lower);)+)*
    };
    ($ops:ident, $signature:literal, $($name:ident)|+ => $kernel:expr) => {
        $($ops.declare(concat!(stringify!($name), $signature), $kernel);)+
    };
}

/// As `alike`, for ops whose only output is a formula of their first inputs.
macro_rules! formulas {
    ($ops:ident, $signature:literal, |$cx:ident, $inputs:tt| { $($($name:ident)|+ => $formula:expr,)* }) => {
        $crate::families::common::alike!($ops, $signature, {$($($name)|+ => |$cx| {
            let $inputs = $cx.inputs()?;
            let result = $formula;
            $cx.output(result)
        },)*})
    };
}

pub(crate) use {alike, formulas};

/// An axis that counts from the end if it is negative.
pub(super) fn axis_in(axis: i64, rank: usize) -> Result<usize> {
    let signed_rank = rank as i64;
    ensure!((-signed_rank..signed_rank).contains(&axis), "axis {axis} is not in [{}, {rank})", -signed_rank);
    Ok(axis.rem_euclid(signed_rank) as usize)
}

/// Axes of which none may be repeated.
pub(super) fn distinct_axes(axes: &[i64], rank: usize) -> Result<Dims> {
    let mut found = Dims::new();
    for &axis in axes {
        let axis = axis_in(axis, rank)?;
        ensure!(!found.contains(&axis), "axis {axis} is given twice");
        found.push(axis);
    }
    Ok(found)
}

/// A count or size, which cannot be negative.
pub(super) fn natural(value: i64, what: &str) -> Result<usize> {
    value.try_into().map_err(|_| error!(InvalidArgument, "{what} cannot be {value}"))
}

pub(super) fn expect_rank(x: Expr, rank: usize, what: &str) -> Result<()> {
    ensure!(x.rank() == rank, "{what} must have rank {rank}, not the shape {}", x.shape());
    Ok(())
}

pub(super) fn expect_same_shape(x: Expr, y: Expr) -> Result<()> {
    ensure!(x.shape() == y.shape(), "the shapes {} and {} must be the same", x.shape(), y.shape());
    Ok(())
}

/// The nearest whole numbers, with halves rounded away from zero.
pub(super) fn round_outwards(x: Expr<'_>) -> Expr<'_> {
    round_upwards(x.abs()) * x.sign()
}

/// The nearest whole numbers, with halves rounded up.
pub(super) fn round_upwards(x: Expr<'_>) -> Expr<'_> {
    (x.floor() + 1.0).when((x - x.floor()).greater_equal(0.5), x.floor())
}

/// The `N` equal parts of the last axis.
pub(super) fn parts<const N: usize>(x: Expr<'_>) -> Result<[Expr<'_>; N]> {
    let (axis, mut parts) = (x.last_axis()?, [x; N]);
    let width = x.size(axis)? / N;
    for (index, part) in parts.iter_mut().enumerate() {
        *part = x.slice_axis(axis, index * width..(index + 1) * width)?;
    }
    Ok(parts)
}

/// Fails unless a tensor has this shape.
pub(super) fn expect_shape(x: Expr, shape: &[usize], what: &str) -> Result<()> {
    ensure!(x.shape()[..] == *shape, "{what} must have the shape {shape:?}, not {}", x.shape());
    Ok(())
}

/// The size of each of a tensor's axes, of which it must have `N`.
pub(super) fn sizes<const N: usize>(x: Expr, what: &str) -> Result<[usize; N]> {
    expect_rank(x, N, what)?;
    let shape = x.shape();
    Ok(std::array::from_fn(|axis| shape[axis]))
}

/// The operands at the shape that they broadcast to.
pub(super) fn broadcast_all<'b>(operands: &[Expr<'b>]) -> Result<Vec<Expr<'b>>> {
    let shape = operands.iter().try_fold(Shape::scalar(), |shape, x| shape.broadcast(&x.shape()))?;
    operands.iter().map(|x| x.broadcast_to(&shape)).collect()
}

/// Half-precision values as float32, for computations that would lose too much by rounding at every step.
pub(super) fn widened(x: Expr<'_>) -> Expr<'_> {
    if matches!(x.dtype(), DType::F16 | DType::BF16) { x.cast(DType::F32) } else { x }
}

/// Integers in one of the two dtypes that primitives take as indices.
pub(super) fn as_indices(indices: Expr<'_>) -> Result<Expr<'_>> {
    ensure!(indices.dtype().is_integer(), "indices must be integers, not {}", indices.dtype());
    Ok(if indices.dtype() == DType::I32 { indices } else { indices.cast(DType::I64) })
}

/// Whether each index is in `0..limit`.
pub(super) fn is_below(indices: Expr<'_>, limit: usize) -> Expr<'_> {
    let limit = if indices.dtype() == DType::I32 { limit.min(1 << 31) } else { limit };
    indices.greater_equal(0.0) & indices.less_equal(limit as f64 - 1.0)
}

/// Sizes or axes as a constant vector.
pub(super) fn sizes_tensor(sizes: &[usize], dtype: DType) -> Result<Tensor> {
    let fits = dtype != DType::I32 || sizes.iter().all(|&size| i32::try_from(size).is_ok());
    ensure!(fits, "{sizes:?} does not fit into int32");
    Tensor::filled_by(dtype, [sizes.len()].into(), |bytes| {
        Tensor::cast_bytes(DType::I64, bytemuck::cast_slice(sizes), dtype, bytes)
    })
}

/// A vector as a tensor of this rank that varies along one axis.
pub(super) fn along(vector: Expr<'_>, axis: usize, rank: usize) -> Result<Expr<'_>> {
    vector.reshape((0..rank).map(|other| if other == axis { vector.count() } else { 1 }).collect::<Shape>())
}

/// The gradient that a `linear` map from tensors of this shape passes back for `dy`.
pub(super) fn pull_back<'b>(
    dy: Expr<'b>,
    shape: Shape,
    linear: impl FnOnce(Expr<'b>) -> Result<Expr<'b>>,
) -> Result<Expr<'b>> {
    let carrier = if dy.dtype().is_integer() { dy.cast(DType::F64) } else { dy };
    let zeros = dy.builder().zeros(&Type::new(carrier.dtype(), shape))?;
    let x = zeros.watched();
    let y = linear(x)?;
    expect_same_shape(y, dy)?;
    Ok(gradients(&[(y, carrier)], &[x])?[0].unwrap_or(zeros).cast(dy.dtype()))
}

impl<'b> Lowering<'_, 'b> {
    /// A known input as an axis of a tensor of this rank.
    pub(super) fn axis_input(&mut self, index: usize, rank: usize) -> Result<usize> {
        axis_in(self.int(index)?, rank)
    }

    /// Indices that fail the run unless they are in `0..limit`. The message calls each one `what`.
    pub(super) fn checked_indices(&self, indices: Expr<'b>, limit: usize, what: &str) -> Result<Expr<'b>> {
        let indices = as_indices(indices)?;
        let message = format_args!("the {what} {{}} is out of range: it must be in [0, {limit})");
        self.check(is_below(indices, limit), indices, message)?;
        Ok(indices)
    }

    /// The meaning of a string attribute's value.
    pub(super) fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let value: String = self.attr(name)?;
        let found = choices.iter().find(|(text, _)| *text == value);
        found.map(|choice| choice.1).ok_or_else(|| error!(Unimplemented, "{name} = '{value}' is not supported"))
    }

    /// An attribute that only some of the ops with this lowering declare.
    pub(super) fn attr_or<T: crate::FromAttr>(&self, name: &str, absent: T) -> Result<T> {
        self.attrs().find(name).map_or(Ok(absent), |_| self.attr(name))
    }
}
