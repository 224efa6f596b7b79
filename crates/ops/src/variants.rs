//! Arrays of variants. A variant tensor is always a scalar, so an array is one that holds a shape and the elements.

use std::sync::Arc;

use ringstep_tensor::{DType, PartialShape, Result, Shape, Tensor, ensure};

use crate::Kernel::Host;
use crate::registry::Registry;
use crate::trace::Operand;
use crate::{Lowering, list};

struct Array {
    shape: Shape,
    elements: Vec<Tensor>,
}

/// The variant tensor that stands for these elements in this shape.
pub fn pack(shape: Shape, mut elements: Vec<Tensor>) -> Tensor {
    elements.pop_if(|_| shape.rank() == 0).unwrap_or_else(|| Tensor::variant(Arc::new(Array { shape, elements })))
}

/// The shape that a variant tensor stands for, and its elements.
pub fn unpack(tensor: &Tensor) -> (Shape, Vec<Tensor>) {
    tensor.object().map_or_else(
        || (Shape::scalar(), vec![tensor.clone()]),
        |array: &Array| (array.shape.clone(), array.elements.clone()),
    )
}

/// Variant tensors of one shape along a new first axis.
pub(crate) fn stack(rows: &[Tensor]) -> Result<Tensor> {
    let (shapes, elements): (Vec<_>, Vec<_>) = rows.iter().map(unpack).unzip();
    let row = shapes.first().cloned().unwrap_or_default();
    ensure!(shapes.iter().all(|shape| *shape == row), "the variants must have one shape");
    Ok(pack([&[rows.len()], &row[..]].concat().into(), elements.concat()))
}

/// The rows of a variant tensor, unless it is a scalar.
pub(crate) fn unstack(tensor: &Tensor) -> Option<Vec<Tensor>> {
    let Array { shape, elements } = tensor.object()?;
    let row = Shape::from(&shape[1..]);
    Some((0..shape[0]).map(|at| pack(row.clone(), elements[at * row.count()..][..row.count()].to_vec())).collect())
}

pub(crate) fn declare(ops: &mut Registry) {
    let mut op = |declaration, lower| ops.declare_for(DType::Variant, declaration, Host(lower));
    op("Shape(input: T) -> (output: out_type) {T: type, out_type: type = int32}", |cx| {
        let (shape, _) = unpack(&cx.opaque(0)?);
        cx.output_constant(list::shape_tensor(&(&shape).into(), cx.attr("out_type")?)?)
    });
    op("EnsureShape(input: T) -> (output: T) {shape: shape, T: type}", |cx| {
        let ((shape, _), expected) = (unpack(&cx.opaque(0)?), cx.attr::<PartialShape>("shape")?);
        ensure!(expected.admits(&shape), "expected the shape {expected} but got {shape}");
        cx.forward(0)
    });
    op("Pack(values: N*T) -> (output: T) {N: int, T: type, axis: int = 0}", |cx| {
        ensure!(cx.attr::<i64>("axis")? == 0, "variants can be packed only along the first axis");
        let rows = (0..cx.input_count()).map(|index| cx.opaque(index)).collect::<Result<Vec<_>>>()?;
        cx.output_constant(stack(&rows)?)
    });
    op("Unpack(value: T) -> (output: num*T) {num: int, T: type, axis: int = 0}", |cx| {
        ensure!(cx.attr::<i64>("axis")? == 0, "variants can be unpacked only along the first axis");
        list::unstack(&cx.opaque(0)?)?.into_iter().try_for_each(|row| cx.output_constant(row))
    });
}

impl Lowering<'_, '_> {
    /// The value of an input of an op that runs on the host, be it a variant.
    pub(crate) fn opaque(&mut self, index: usize) -> Result<Tensor> {
        match self.inputs.get(index) {
            Some(&Operand::Handle(slot)) if !self.tracer.is_variable(slot) => Ok(self.tracer.tensor(slot).clone()),
            _ => self.known(index),
        }
    }
}
