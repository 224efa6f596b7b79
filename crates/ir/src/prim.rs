//! The primitives. Their types are in `infer`, their meaning in `eval`, their derivatives in `gradient`.

use std::sync::Arc;

use ringstep_tensor::{Code, DType, Dims, Result, Shape, Tensor, ensure};

use crate::{Graph, Routine, Type, Value};

/// One operation at concrete shapes. Only [`Check`](Prim::Check) can fail at run time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Prim {
    /// The graph's parameter with this index.
    Param(usize, Type),
    /// A value known when the graph is built.
    Const(Tensor),
    /// The vector 0, 1, 2, ... of this length.
    Iota(DType, usize),
    /// `(key: uint32[2], counter: uint32[4])`: the Philox 4x32-10 stream, starting at this element.
    RandomBits(Shape, u64),

    /// `(x)`. All operands of an element-wise primitive have the result's shape.
    Unary(UnaryOp),
    /// `(x, y)`.
    Binary(BinaryOp),
    /// `(x, y)`, giving booleans.
    Compare(CompareOp),
    /// `(condition, if_true, if_false)`.
    Select,
    /// `(x)`: the nearest values of another dtype.
    Cast(DType),
    /// `(x)`: the same bytes as another dtype. A narrower one adds a last axis, and a wider one consumes it.
    Bitcast(DType),

    /// `(x)`: the same elements in the same order.
    Reshape(Shape),
    /// `(x)`: axis `i` of the result is axis `permutation[i]` of `x`.
    Transpose(Dims),
    /// `(x)`: repeats the axes of size 1. The rank stays.
    Broadcast(Shape),
    /// `(x)`: one span of each axis.
    Slice(Vec<Span>),
    /// `(x, fill)`: the inverse of `Slice`. Puts `x` at the spans of a tensor of this shape, and the scalar elsewhere.
    Pad(Vec<Span>, Shape),
    /// `(parts...)`, joined along this axis.
    Concat(usize),
    /// `(table, indices)`. An index out of range gives zeros.
    Gather(Indexing),
    /// `(base, indices, updates)`: combines, or with `None` replaces, in index order. An index out of range is skipped.
    Scatter(Indexing, Option<BinaryOp>),

    /// `(x)`: folds the axes that have size 1 in this shape. The rank stays.
    Reduce(BinaryOp, Shape),
    /// `(x)`: the int64 position of the first `Max` or `Min` along an axis, which stays with size 1.
    ArgReduce(BinaryOp, usize),
    /// `(x)`: the running fold along an axis, each element included.
    Cumulative(BinaryOp, usize),
    /// `(x)`: this many of the int64 positions that sort the last axis stably, from the `Max` or the `Min` on.
    ArgSort(BinaryOp, usize),

    /// `(lhs: [batch.., m, k], rhs: [batch.., k, n])`.
    Dot,
    /// A channels-last convolution or one of its gradients.
    Conv(Box<Conv>),
    /// A channels-last pooling or one of its gradients.
    Pool(Box<Pool>),
    /// `(operands..)`: what a library computes for each item of a batch.
    Routine(Arc<Routine>),

    /// `(ok, shown)`: fails at the first false element, before any parameter is overwritten.
    Check(Arc<Check>),

    /// `(carries.., sequences.., invariants..)`: a counted loop, which is read through `Final` and `Stack`.
    Scan(Arc<Scan>),
    /// `(scan)`: the carry with this index after the last step.
    Final(usize, Type),
    /// `(scan)`: this value of the body at every step, along a new first axis.
    Stack(Value, Type),
    /// Stands for a value while a loop's body or a custom gradient is built. A finished graph has none.
    Bound(u32, Type),

    /// `(x)`: the identity, with an effect on gradients. A finished graph has none.
    Marker(Marker),
    /// `(results.., inputs..)`: replaces the gradient from `inputs` to `results` by a graph from
    /// `(result gradients.., inputs..)` to the gradients of the leading inputs. Read through `Result`.
    Override(Arc<Graph>, usize),
    /// `(override, result)`: the result of an `Override` with this index.
    Result(usize),

    /// `(x)`: lets the other replicas of this process read `x` under this number, and waits until they did the same.
    Share(usize),
    /// `(share)`: what this replica put into that `Share`.
    Peer(usize, Type),
    /// `(x)`: begins the collective with this number, among all processes. Other work may go on meanwhile.
    Start(usize, Collective),
    /// `(start)`: the result of that collective.
    Wait(Type),
}

impl Prim {
    /// Whether it only picks or rearranges its operand's elements by strides.
    pub fn is_view(&self) -> bool {
        matches!(self, Self::Reshape(_) | Self::Transpose(_) | Self::Broadcast(_) | Self::Slice(_))
    }

    /// Whether each element of the result depends only on the same element of each operand.
    pub fn is_elementwise(&self, operand: DType) -> bool {
        match self {
            Self::Unary(_) | Self::Binary(_) | Self::Compare(_) | Self::Select | Self::Cast(_) => true,
            Self::Bitcast(dtype) => dtype.size() == operand.size(),
            _ => false,
        }
    }

    /// Whether the node must run even if nothing uses its value.
    pub fn is_effect(&self) -> bool {
        match self {
            Self::Scan(scan) => scan.body.nodes.iter().any(|node| node.prim.is_effect()),
            _ => matches!(self, Self::Check(_) | Self::Share(_) | Self::Start(..) | Self::Wait(_)),
        }
    }
}

/// Functions of one element. `Round` takes ties to even; `Not` flips a boolean or every bit of an integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
#[rustfmt::skip]
pub enum UnaryOp {
    Neg, Abs, Sign, Relu, Not, Conj, Floor, Ceil, Round,
    Sqrt, Rsqrt, Exp, Expm1, Log, Log1p, Sigmoid, Tanh, Erf, Erfc,
    Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh,
}

/// Functions of two elements. Integers wrap, `Div` and `Rem` truncate and give 0 for an integer divisor of 0,
/// `Max` and `Min` propagate NaN, and shift counts are clamped to the width. `FloorRem` is the remainder of integers
/// that has the divisor's sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
#[rustfmt::skip]
pub enum BinaryOp {
    Add, Sub, Mul, Div, Rem, FloorRem, Pow, Max, Min, Atan2, And, Or, Xor, ShiftLeft, ShiftRight,
}

/// Comparisons. Only `NotEqual` holds for a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum CompareOp {
    Equal,
    NotEqual,
    Less,
    LessEqual,
}

/// The `len` positions `start`, `start + step`, ... of one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Span {
    pub start: usize,
    pub len: usize,
    pub step: isize,
}

impl From<std::ops::Range<usize>> for Span {
    fn from(range: std::ops::Range<usize>) -> Self {
        Self { start: range.start, len: range.len(), step: 1 }
    }
}

impl Span {
    /// Spans that take all of every axis.
    pub fn whole(shape: &Shape) -> Vec<Self> {
        shape.iter().map(|&size| (0..size).into()).collect()
    }

    /// Where each part lies in a concatenation along `axis`, given their shapes.
    pub fn of_parts<'s>(parts: impl IntoIterator<Item = &'s Shape>, axis: usize) -> impl Iterator<Item = Vec<Self>> {
        parts.into_iter().scan(0, move |end, shape| {
            let mut spans = Self::whole(shape);
            spans[axis].start = std::mem::replace(end, *end + shape[axis]);
            Some(spans)
        })
    }
}

/// How indices address a table: they pick along `axis`, and their first `batch` axes pair with the table's.
///
/// The picked rows have the shape `table[..axis] + indices[batch..] + table[axis + 1..]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Indexing {
    pub axis: usize,
    pub batch: usize,
}

/// A sliding window, with one entry per spatial axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Window {
    pub size: Dims,
    pub strides: Dims,
    pub dilations: Dims,
    /// Before and after.
    pub padding: Vec<[usize; 2]>,
}

impl Window {
    /// The shape `[batch, positions.., channels]` of the windows over an input `[batch, spatial.., _]`.
    pub fn output(&self, input: &Shape, channels: usize) -> Result<Shape> {
        // Far beyond real use, and small enough that no window arithmetic overflows.
        const LIMIT: usize = 1 << 30;
        let rank = self.size.len();
        let lengths = [self.strides.len(), self.dilations.len(), self.padding.len(), input.rank().wrapping_sub(2)];
        ensure!((1..=3).contains(&rank) && lengths == [rank; 4], "a {rank}-D window does not fit the shape {input}");
        let mut output = input.with(rank + 1, channels);
        for axis in 0..rank {
            let steps @ [size, stride, dilation] = [self.size[axis], self.strides[axis], self.dilations[axis]];
            let [before, after] = self.padding[axis];
            let sane = steps.iter().all(|step| (1..LIMIT).contains(step)) && before.max(after) < LIMIT;
            ensure!(sane, "window sizes, strides and dilations must be positive, and padding below {LIMIT}");
            let (padded, reach) = (input[axis + 1] + before + after, (size - 1) * dilation + 1);
            ensure!(padded + stride >= reach, "a window of {reach} is larger than the padded input of {padded}");
            output[axis + 1] = (padded + stride - reach) / stride;
        }
        Ok(output)
    }
}

/// Which of the three tensors of a convolution is computed from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConvPass {
    /// `(input, filter)`.
    Forward,
    /// `(output gradient, filter)`.
    InputGrad,
    /// `(input, output gradient)`.
    FilterGrad,
}

/// A convolution of `input: [batch, spatial.., channels]` with a filter `[window.., channels / groups, features]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Conv {
    pub pass: ConvPass,
    pub window: Window,
    pub input: Shape,
    pub features: usize,
    pub groups: usize,
}

impl Conv {
    /// The shapes of the input, the filter and the output.
    pub fn shapes(&self) -> Result<[Shape; 3]> {
        let output = self.window.output(&self.input, self.features)?;
        let (channels, features, groups) = (self.input[self.input.rank() - 1], self.features, self.groups);
        let divides = groups > 0 && channels.is_multiple_of(groups) && features.is_multiple_of(groups);
        ensure!(divides, "{channels} channels and {features} filters do not divide into {groups} groups");
        let filter = self.window.size.iter().copied().chain([channels / groups, features]).collect();
        Ok([self.input.clone(), filter, output])
    }
}

/// What is computed over a pooling window. Padding takes no part, and ties go to the first maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PoolPass {
    /// `(input)`.
    Max,
    /// `(input)`.
    Sum,
    /// `(input, output gradient)`.
    MaxGrad,
    /// `(output gradient)`.
    SumGrad,
    /// `(input, other)`: the element of `other` where `input` has its maximum.
    MaxPick,
}

/// A pooling of `input: [batch, spatial.., channels]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Pool {
    pub pass: PoolPass,
    pub window: Window,
    pub input: Shape,
}

impl Pool {
    /// The shape of the pooled tensor.
    pub fn output(&self) -> Result<Shape> {
        self.window.output(&self.input, self.input.last().copied().unwrap_or(0))
    }
}

/// A counted loop. Its body takes the carries, the sequences' elements for the step, and the invariants. The body's
/// first outputs overwrite the carries, and in a finished graph the others are the values that `Stack`s read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Scan {
    pub length: usize,
    pub body: Graph,
    pub carries: usize,
    pub sequences: usize,
}

/// What processes do together, each with a value of the same type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Collective {
    /// Folds the values.
    AllReduce(BinaryOp),
    /// Stacks the values of this many processes along a new first axis.
    AllGather(usize),
}

/// The error of a failed [`Prim::Check`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Check {
    /// The status code.
    pub code: Code,
    /// The message, in which the last `{}` stands for the offending element.
    pub message: String,
}

/// How an identity acts on gradients.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Marker {
    /// Passes them on. It gives a value an identity of its own, to differentiate by.
    Watch(u32),
    /// Drops them.
    Stop,
    /// Fails, for this reason, if one arrives.
    Refuse(Arc<str>),
}
