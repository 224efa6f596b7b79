//! A sparse tensor as three strings or variants: its indices, its values and its shape.

use ringstep_format::proto::{Message, TensorProto};
use ringstep_tensor::{DType, Result, Shape, Tensor, ensure};

use super::Sparse;
use super::places::Places;
use crate::Kernel::Host;
use crate::families::ragged::Splits;
use crate::families::text::parse_tensor;
use crate::registry::Registry;
use crate::{Lowering, variants};

pub(super) fn declare(ops: &mut Registry) {
    let mut op = |declaration, lower| ops.declare(declaration, Host(lower));
    op(
        "SerializeSparse(sparse_indices: int64, sparse_values: T, sparse_shape: int64) \
         -> (serialized_sparse: out_type) {T: type, out_type: type = string}",
        |cx| {
            Sparse::input(cx, 0)?;
            let parts = cx.known_list(0..3)?;
            output_parts(cx, [3].into(), parts)
        },
    );
    op(
        "SerializeManySparse(sparse_indices: int64, sparse_values: T, sparse_shape: int64) \
         -> (serialized_sparse: out_type) {T: type, out_type: type = string}",
        serialize_rows,
    );
    op(
        "DeserializeSparse(serialized_sparse: Tserialized) -> (sparse_indices: int64, sparse_values: dtype, \
         sparse_shape: int64) {dtype: type, Tserialized: type = string}",
        deserialize,
    );
    op(
        "DeserializeManySparse(serialized_sparse: string) -> (sparse_indices: int64, sparse_values: dtype, \
         sparse_shape: int64) {dtype: type}",
        deserialize,
    );
}

fn output_parts(cx: &mut Lowering, shape: Shape, parts: Vec<Tensor>) -> Result<()> {
    cx.output_constant(match cx.attr("out_type")? {
        DType::Variant => variants::pack(shape, parts),
        _ => Tensor::from_strings(
            shape,
            parts.iter().map(|part| TensorProto::packed(part).encode_to_vec().into()).collect(),
        )?,
    })
}

fn serialize_rows(cx: &mut Lowering) -> Result<()> {
    let (Sparse { shape, .. }, places, values) = (Sparse::input(cx, 0)?, Places::input(cx, 0)?, cx.known(1)?);
    ensure!(shape.rank() >= 2, "the rank must be at least 2, unlike that of {shape}");
    places.check_within(&shape)?;
    // Each row becomes three messages, even if it is empty.
    ringstep_text::check_size(shape[0].saturating_mul(16), 0)?;
    let rows = Splits::of_row_ids(&Vec::from_iter(places.iter().map(|place| place[0])), shape[0])?;
    let (inner, row_shape) = (places.along(1..shape.rank()).tensor()?, cx.known(2)?.rows(1..shape.rank())?);
    let parts = rows.rows().flat_map(|row| [inner.rows(row.clone()), values.rows(row), Ok(row_shape.clone())]);
    output_parts(cx, [shape[0], 3].into(), parts.collect::<Result<_>>()?)
}

/// Stacks the tensors in the shape that they lie in, with the largest size of each axis.
fn deserialize(cx: &mut Lowering) -> Result<()> {
    let (input, dtype) = (cx.opaque(0)?, cx.attr::<DType>("dtype")?);
    let (shape, parts) = match input.strings() {
        Ok(texts) => (input.shape().clone(), texts.iter().map(|text| parse_tensor(text)).collect::<Result<_>>()?),
        Err(_) => variants::unpack(&input),
    };
    ensure!(shape.last() == Some(&3) && !parts.is_empty(), "the shape {shape} must end in 3, and not be empty");
    let (outer, rank) = (Shape::from(&shape[..shape.rank() - 1]), parts[2].count());
    let (mut places, mut sizes, mut all) = (Places::new(outer.rank() + rank), vec![0; rank], Vec::new());
    for (number, [indices, values, own_shape]) in parts.as_chunks().0.iter().enumerate() {
        ensure!(values.dtype() == dtype, "tensor {number} holds {}, not {dtype}", values.dtype());
        let fits = indices.shape()[..] == [values.count(), rank]
            && values.shape().rank() == 1
            && own_shape.shape()[..] == [rank];
        ensure!(fits, "tensor {number} is no sparse tensor of rank {rank}");
        sizes
            .iter_mut()
            .zip(own_shape.values::<i64>()?)
            .for_each(|(size, &own)| *size = own.max(*size as i64) as usize);
        let (indices, strides) = (indices.values::<i64>()?, outer.strides());
        let prefix = outer.iter().zip(&strides).map(|(size, stride)| (number / stride % size) as i64);
        (0..values.count())
            .for_each(|entry| places.push(prefix.clone().chain(indices[entry * rank..][..rank].iter().copied())));
        all.push(values.clone());
    }
    places.output(cx, cx.builder().constant(Tensor::concat_rows(&all)?), &[&outer[..], &sizes].concat())
}
