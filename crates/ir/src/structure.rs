//! The operations on expressions that change shapes: layout, indexing, reductions and products.

use std::ops::Range;

use ringstep_tensor::{DType, Dims, Result, Shape, bail, ensure};

use crate::{BinaryOp, Conv, Expr, Indexing, Pool, Prim, Span};

impl<'b> Expr<'b> {
    /// Applies a primitive to this value and `others`.
    pub fn apply(self, prim: Prim, others: &[Self]) -> Result<Self> {
        self.builder().emit(prim, &[&[self], others].concat())
    }

    /// The size of one axis.
    pub fn size(self, axis: usize) -> Result<usize> {
        let shape = self.shape();
        ensure!(axis < shape.rank(), "the shape {shape} has no axis {axis}");
        Ok(shape[axis])
    }

    /// The index of the last axis.
    pub fn last_axis(self) -> Result<usize> {
        ensure!(self.rank() > 0, "expected at least one axis but got a scalar");
        Ok(self.rank() - 1)
    }

    /// The same bytes as another dtype.
    pub fn bitcast(self, dtype: DType) -> Result<Self> {
        self.apply(Prim::Bitcast(dtype), &[])
    }

    /// The same elements in another shape.
    pub fn reshape(self, shape: impl Into<Shape>) -> Result<Self> {
        self.apply(Prim::Reshape(shape.into()), &[])
    }

    /// Inserts an axis of size 1.
    pub fn expand_dims(self, axis: usize) -> Result<Self> {
        let mut shape = self.shape();
        ensure!(axis <= shape.rank(), "cannot insert axis {axis} into the shape {shape}");
        shape.0.insert(axis, 1);
        self.reshape(shape)
    }

    /// Removes axes of size 1.
    pub fn squeeze(self, axes: &[usize]) -> Result<Self> {
        let shape = self.shape();
        ensure!(axes.iter().all(|&axis| shape.get(axis) == Some(&1)), "axes {axes:?} of {shape} are not all of size 1");
        self.reshape((0..shape.rank()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect::<Shape>())
    }

    /// Axis `i` of the result is axis `order[i]` of this value.
    pub fn transpose(self, order: &[usize]) -> Result<Self> {
        self.apply(Prim::Transpose(order.into()), &[])
    }

    /// Moves one axis, keeping the order of the others.
    pub fn move_axis(self, from: usize, to: usize) -> Result<Self> {
        self.size(from.max(to))?;
        let mut order: Dims = (0..self.rank()).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.transpose(&order)
    }

    /// Swaps the last two axes.
    pub fn matrix_transpose(self) -> Result<Self> {
        ensure!(self.rank() >= 2, "expected a matrix but got the shape {}", self.shape());
        self.move_axis(self.rank() - 1, self.rank() - 2)
    }

    /// The conjugate, with the last two axes swapped.
    pub fn adjoint(self) -> Result<Self> {
        self.conj().matrix_transpose()
    }

    /// Broadcasts by NumPy's rule.
    pub fn broadcast_to(self, shape: impl Into<Shape>) -> Result<Self> {
        let (own, shape) = (self.shape(), shape.into());
        if own == shape {
            return Ok(self);
        }
        ensure!(own.rank() <= shape.rank(), "cannot broadcast {own} to {shape}");
        let aligned: Shape = std::iter::repeat_n(1, shape.rank() - own.rank()).chain(own.iter().copied()).collect();
        self.reshape(aligned)?.apply(Prim::Broadcast(shape), &[])
    }

    /// One span of each axis.
    pub fn slice(self, spans: Vec<Span>) -> Result<Self> {
        self.apply(Prim::Slice(spans), &[])
    }

    /// One span of one axis.
    pub fn slice_axis(self, axis: usize, span: impl Into<Span>) -> Result<Self> {
        self.size(axis)?;
        let mut spans = Span::whole(&self.shape());
        spans[axis] = span.into();
        self.slice(spans)
    }

    /// Reverses one axis.
    pub fn reverse(self, axis: usize) -> Result<Self> {
        let len = self.size(axis)?;
        self.slice_axis(axis, Span { start: len.saturating_sub(1), len, step: -1 })
    }

    /// Puts this value at `spans` of a tensor of `shape`, and the scalar `fill` elsewhere.
    pub fn pad(self, spans: Vec<Span>, shape: impl Into<Shape>, fill: Self) -> Result<Self> {
        self.apply(Prim::Pad(spans, shape.into()), &[fill])
    }

    /// Joins values along an axis.
    pub fn concat(parts: &[Self], axis: usize) -> Result<Self> {
        let Some(first) = parts.first() else { bail!(InvalidArgument, "there are no tensors to join") };
        first.builder().emit(Prim::Concat(axis), parts)
    }

    /// Joins values along a new axis.
    pub fn stack(parts: &[Self], axis: usize) -> Result<Self> {
        Self::concat(&parts.iter().map(|part| part.expand_dims(axis)).collect::<Result<Vec<_>>>()?, axis)
    }

    /// The rows that `indices` pick; zeros for an index out of range.
    pub fn gather(self, indices: Self, at: Indexing) -> Result<Self> {
        self.apply(Prim::Gather(at), &[indices])
    }

    /// This value with `updates` combined into, or with `None` replacing, the rows that `indices` pick.
    pub fn scatter(self, indices: Self, updates: Self, at: Indexing, op: Option<BinaryOp>) -> Result<Self> {
        self.apply(Prim::Scatter(at, op), &[indices, updates])
    }

    /// Folds `axes`, which stay with size 1.
    pub fn reduce(self, op: BinaryOp, axes: &[usize]) -> Result<Self> {
        let mut shape = self.shape();
        for &axis in axes {
            self.size(axis)?;
            shape[axis] = 1;
        }
        self.apply(Prim::Reduce(op, shape), &[])
    }

    /// Sums over `axes`, which stay with size 1.
    pub fn sum(self, axes: &[usize]) -> Result<Self> {
        self.reduce(BinaryOp::Add, axes)
    }

    /// Averages over `axes`, which stay with size 1.
    pub fn mean(self, axes: &[usize]) -> Result<Self> {
        let sum = self.sum(axes)?;
        Ok(sum / (self.count() / sum.count().max(1)) as f64)
    }

    /// Folds every element into a scalar.
    pub fn reduce_all(self, op: BinaryOp) -> Result<Self> {
        self.reduce(op, &(0..self.rank()).collect::<Dims>())?.reshape([])
    }

    /// Sums the axes along which `shape` broadcasts to this value's shape.
    pub fn sum_to(self, shape: &Shape) -> Result<Self> {
        let extra = self.rank().saturating_sub(shape.rank());
        let aligned = std::iter::repeat_n(1, extra).chain(shape.iter().copied()).collect();
        self.apply(Prim::Reduce(BinaryOp::Add, aligned), &[])?.reshape(shape)
    }

    /// The matrix product over the last two axes. The others broadcast.
    pub fn dot(self, rhs: Self) -> Result<Self> {
        let (left, right) = (self.shape(), rhs.shape());
        let fits = matches!((&left[..], &right[..]), ([.., _, columns], [.., rows, _]) if columns == rows);
        ensure!(fits, "cannot multiply the shapes {left} and {right} as matrices");
        let last = left.rank() - 1;
        if right.rank() == 2 && last > 1 {
            let [rows, depth, _] = left.around(last);
            return self.reshape([rows, depth])?.dot(rhs)?.reshape(left.with(last, right[1]));
        }
        let matrix = |shape: &Shape| -> Range<usize> { shape.rank() - 2..shape.rank() };
        let batch = Shape::from(&left[..matrix(&left).start]).broadcast(&right[..matrix(&right).start].into())?;
        let batched = |x: Self, shape: &Shape| x.broadcast_to([&batch[..], &shape[matrix(shape)]].concat());
        batched(self, &left)?.apply(Prim::Dot, &[batched(rhs, &right)?])
    }

    /// One pass of a convolution, with this value as its first operand.
    pub fn conv(self, second: Self, conv: Conv) -> Result<Self> {
        self.apply(Prim::Conv(conv.into()), &[second])
    }

    /// One pass of a pooling, with this value as its first operand.
    pub fn pool(self, second: Option<Self>, pool: Pool) -> Result<Self> {
        self.apply(Prim::Pool(pool.into()), second.as_slice())
    }

    /// The logarithm of the softmax along the last axis.
    pub fn log_softmax(self) -> Result<Self> {
        let (shifted, axis) = (self.below_max()?, self.last_axis()?);
        Ok(shifted - shifted.exp().sum(&[axis])?.log())
    }

    /// The softmax along the last axis.
    pub fn softmax(self) -> Result<Self> {
        let weights = self.below_max()?.exp();
        Ok(weights / weights.sum(&[self.last_axis()?])?)
    }

    fn below_max(self) -> Result<Self> {
        Ok(self - self.reduce(BinaryOp::Max, &[self.last_axis()?])?.stop_gradient())
    }

    /// Booleans with a new last axis of this length, true at each element's index.
    pub fn one_hot(self, depth: usize) -> Result<Self> {
        Ok(self.expand_dims(self.rank())?.equal(self.builder().iota(self.dtype(), depth)?))
    }
}
