//! Expressions: values with their builder, and the element-wise operators on them.

use std::ops;

use ringstep_tensor::{DType, Result, Shape, Tensor};
use smallvec::SmallVec;

use crate::{BinaryOp, Builder, CompareOp, Marker, Node, Output, Prim, Type, UnaryOp, Value};

/// A value of a graph under construction. Element-wise operators broadcast as NumPy's do.
#[derive(Clone, Copy)]
pub struct Expr<'b> {
    builder: &'b Builder,
    value: Value,
}

impl PartialEq for Expr<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

/// An expression, or a literal that takes the dtype of the expression beside it.
pub trait IntoExpr<'b>: Copy {
    /// This operand as an expression that can be combined with `other`.
    fn beside(self, other: Expr<'b>) -> Expr<'b>;
}

impl<'b> IntoExpr<'b> for Expr<'b> {
    fn beside(self, _: Expr<'b>) -> Expr<'b> {
        self
    }
}

impl<'b> IntoExpr<'b> for f64 {
    fn beside(self, other: Expr<'b>) -> Expr<'b> {
        other.builder.defer(other.builder.scalar(other.dtype(), self), other)
    }
}

macro_rules! shorthands {
    ($($name:ident: $op:ident),*) => {
        $(#[doc = concat!("[`UnaryOp::", stringify!($op), "`].")]
        pub fn $name(self) -> Self { self.unary(UnaryOp::$op) })*
    };
}

impl<'b> Expr<'b> {
    pub(crate) fn new(builder: &'b Builder, value: Value) -> Self {
        Self { builder, value }
    }

    /// The builder that holds this value.
    pub fn builder(self) -> &'b Builder {
        self.builder
    }

    /// The value without its builder.
    pub fn value(self) -> Value {
        self.value
    }

    /// The node that computes this value.
    pub fn node(self) -> Node {
        self.builder.with_node(self.value, Node::clone)
    }

    /// The operands of this value's node, if its primitive is one that `wanted` accepts.
    pub fn operands_if(self, wanted: impl FnOnce(&Prim) -> bool) -> Option<SmallVec<[Self; 3]>> {
        self.builder.with_node(self.value, |node| {
            wanted(&node.prim).then(|| node.operands.iter().map(|&operand| self.builder.expr(operand)).collect())
        })
    }

    /// The dtype and shape.
    pub fn ty(self) -> Type {
        self.builder.with_node(self.value, |node| node.ty.clone())
    }

    /// The type of the elements.
    pub fn dtype(self) -> DType {
        self.builder.with_node(self.value, |node| node.ty.dtype)
    }

    /// The size of each axis.
    pub fn shape(self) -> Shape {
        self.ty().shape
    }

    /// The number of axes.
    pub fn rank(self) -> usize {
        self.shape().rank()
    }

    /// The number of elements.
    pub fn count(self) -> usize {
        self.shape().count()
    }

    /// The elements, if they depend on no parameter.
    pub fn known(self) -> Result<Option<Tensor>> {
        self.builder.status()?;
        self.builder.is_constant(self.value).then(|| self.builder.compute(self.value)).transpose()
    }

    /// The value that this one repeats if it is a broadcast, or else itself.
    pub fn unbroadcast(self) -> Self {
        self.operands_if(|prim| matches!(prim, Prim::Broadcast(_))).map_or(self, |operands| operands[0])
    }

    /// Whether every element is this literal.
    pub fn is_all(self, literal: f64) -> bool {
        self.builder.with_node(self.unbroadcast().value, |node| match &node.prim {
            Prim::Const(tensor) if tensor.count() == 1 && !tensor.dtype().is_complex() => tensor.item() == Ok(literal),
            _ => false,
        })
    }

    /// This value as a result of the graph.
    pub fn output(self) -> Output {
        Output { value: self.value, ty: self.ty(), offset: 0, overwrites: None }
    }

    /// This value as the new content of a parameter.
    pub fn overwriting(self, param: usize) -> Output {
        Output { overwrites: Some(param), ..self.output() }
    }

    fn elementwise(self, prim: Prim, operands: &[Self]) -> Self {
        let build = || {
            let shape =
                operands.iter().try_fold(Shape::scalar(), |shape, operand| shape.broadcast(&operand.shape()))?;
            let operands = operands.iter().map(|operand| operand.broadcast_to(&shape));
            self.builder.emit(prim, &operands.collect::<Result<SmallVec<[_; 3]>>>()?)
        };
        self.builder.defer(build(), self)
    }

    /// Applies a function to each element.
    pub fn unary(self, op: UnaryOp) -> Self {
        self.elementwise(Prim::Unary(op), &[self])
    }

    /// Applies a function to each pair of elements.
    pub fn binary(self, op: BinaryOp, other: impl IntoExpr<'b>) -> Self {
        self.elementwise(Prim::Binary(op), &[self, other.beside(self)])
    }

    /// Compares each pair of elements.
    pub fn compare(self, op: CompareOp, other: impl IntoExpr<'b>) -> Self {
        self.elementwise(Prim::Compare(op), &[self, other.beside(self)])
    }

    /// `self` where `condition` holds, and `other` elsewhere.
    pub fn when(self, condition: Self, other: impl IntoExpr<'b>) -> Self {
        self.elementwise(Prim::Select, &[condition, self, other.beside(self)])
    }

    /// `other` where `condition` holds, and `self` elsewhere.
    pub fn unless(self, condition: Self, other: impl IntoExpr<'b>) -> Self {
        other.beside(self).when(condition, self)
    }

    /// The nearest values of another dtype.
    pub fn cast(self, dtype: DType) -> Self {
        self.elementwise(Prim::Cast(dtype), &[self])
    }

    /// The scalar of this value's dtype that is nearest to `value`.
    pub fn literal(self, value: f64) -> Self {
        value.beside(self)
    }

    /// The same value, with an effect on gradients.
    pub fn marked(self, marker: Marker) -> Self {
        self.elementwise(Prim::Marker(marker), &[self])
    }

    /// The same value as a node of its own, so that a gradient can be taken with respect to it.
    pub fn watched(self) -> Self {
        self.marked(Marker::Watch(self.builder.next_id()))
    }

    /// The same value, which gradients treat as a constant.
    pub fn stop_gradient(self) -> Self {
        self.marked(Marker::Stop)
    }

    shorthands!(abs: Abs, sign: Sign, relu: Relu, floor: Floor, sqrt: Sqrt, rsqrt: Rsqrt, exp: Exp, expm1: Expm1,
        log: Log, log1p: Log1p, sigmoid: Sigmoid, tanh: Tanh, sin: Sin, cos: Cos);

    /// The complex conjugate. A real number is its own.
    pub fn conj(self) -> Self {
        if self.dtype().is_complex() { self.unary(UnaryOp::Conj) } else { self }
    }

    /// Whether the elements are floats or complex numbers, which are what gradients can reach.
    pub fn is_inexact(self) -> bool {
        self.dtype().is_inexact()
    }

    /// `self * self`.
    pub fn square(self) -> Self {
        self * self
    }

    /// The larger of each pair. At a tie the gradient goes to `self`.
    pub fn max(self, other: impl IntoExpr<'b>) -> Self {
        self.binary(BinaryOp::Max, other)
    }

    /// The smaller of each pair. At a tie the gradient goes to `self`.
    pub fn min(self, other: impl IntoExpr<'b>) -> Self {
        self.binary(BinaryOp::Min, other)
    }

    /// `self` to the power of `other`.
    pub fn pow(self, other: impl IntoExpr<'b>) -> Self {
        self.binary(BinaryOp::Pow, other)
    }

    /// `self == other`.
    pub fn equal(self, other: impl IntoExpr<'b>) -> Self {
        self.compare(CompareOp::Equal, other)
    }

    /// `self != other`.
    pub fn not_equal(self, other: impl IntoExpr<'b>) -> Self {
        self.compare(CompareOp::NotEqual, other)
    }

    /// `self < other`.
    pub fn less(self, other: impl IntoExpr<'b>) -> Self {
        self.compare(CompareOp::Less, other)
    }

    /// `self <= other`.
    pub fn less_equal(self, other: impl IntoExpr<'b>) -> Self {
        self.compare(CompareOp::LessEqual, other)
    }

    /// `self > other`.
    pub fn greater(self, other: impl IntoExpr<'b>) -> Self {
        other.beside(self).less(self)
    }

    /// `self >= other`.
    pub fn greater_equal(self, other: impl IntoExpr<'b>) -> Self {
        other.beside(self).less_equal(self)
    }

    /// Whether each element is neither infinite nor NaN.
    pub fn is_finite(self) -> Self {
        if self.dtype().is_complex() { (self * 0.0).equal(0.0) } else { self.abs().less(f64::INFINITY) }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'b, Other: IntoExpr<'b>> ops::$trait<Other> for Expr<'b> {
            type Output = Self;
            fn $method(self, other: Other) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }

        impl<'b> ops::$trait<Expr<'b>> for f64 {
            type Output = Expr<'b>;
            fn $method(self, other: Expr<'b>) -> Expr<'b> {
                self.beside(other).binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

impl ops::Neg for Expr<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

impl ops::Not for Expr<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}
