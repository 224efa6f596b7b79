//! Reading values out of messages, and putting them in.

use ringstep_tensor::{
    Bool, Complex32, Complex64, DType, Element, PartialShape, Result, Shape, Tensor, bail, bf16, error, f16,
};

use super::attr_value::Value;
use super::tensor_shape_proto::Dim;
use super::{Bytes, NodeDef, TensorProto, TensorShapeProto};
use crate::strings::{read_lengths, split_strings};

/// The most bytes that repeating a constant's last string may produce.
const MAX_REPEATED_STRING_BYTES: usize = 1 << 31;

/// The dtype that holds values of this `DataType` in a graph. For a quantized type it is the plain integer.
pub fn carried_dtype(number: i32) -> Result<DType> {
    match number {
        11 => Ok(DType::I8),
        12 => Ok(DType::U8),
        13 => Ok(DType::I32),
        15 => Ok(DType::I16),
        16 => Ok(DType::U16),
        _ => DType::from_number(number),
    }
}

impl super::GraphDef {
    /// Whether a shape with no axes is a scalar's. In older graphs it also stood for an unknown one.
    pub fn has_scalar_shapes(&self) -> bool {
        self.versions.as_ref().is_some_and(|versions| versions.producer > 21)
    }
}

impl super::FunctionDef {
    /// Its name, which is empty if it has no signature.
    pub fn name(&self) -> &str {
        self.signature.as_ref().map_or("", |signature| &signature.name)
    }
}

impl NodeDef {
    /// The value of an attribute, if the file sets it.
    pub fn attr_value(&self, name: &str) -> Option<&Value> {
        self.attr.get(name)?.value.as_ref()
    }
}

impl TensorShapeProto {
    /// The shape, in which -1 is an unknown size.
    pub fn to_partial(&self) -> Result<PartialShape> {
        if self.unknown_rank {
            return Ok(PartialShape(None));
        }
        let known: Vec<_> = self.dim.iter().map(|dim| if dim.size == -1 { 1 } else { dim.size }).collect();
        Shape::from_sizes(&known)?;
        Ok(PartialShape(Some(self.dim.iter().map(|dim| usize::try_from(dim.size).ok()).collect())))
    }

    /// The shape, all of which must be known.
    pub fn to_shape(&self) -> Result<Shape> {
        let partial = self.to_partial()?;
        partial.known().ok_or_else(|| error!(InvalidArgument, "the shape {partial} is not fully known"))
    }

    /// The message for a shape.
    pub fn from_partial(shape: &PartialShape) -> Self {
        let dim = |size: &Option<usize>| Dim { size: size.map_or(-1, |size| size as i64), name: String::new() };
        Self { dim: shape.0.iter().flatten().map(dim).collect(), unknown_rank: shape.0.is_none() }
    }
}

impl TensorProto {
    /// The value. A list of elements that is too short repeats its last one, and an empty one means zeros.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let dtype = carried_dtype(self.dtype)?;
        let shape = self.tensor_shape.as_ref().map_or(Ok(Shape::scalar()), TensorShapeProto::to_shape)?;
        match dtype {
            DType::Resource | DType::Variant => bail!(Unimplemented, "{dtype} constants are not supported"),
            DType::String => self.to_strings(shape),
            _ if !self.tensor_content.is_empty() => Tensor::from_bytes(dtype, shape, &self.tensor_content),
            DType::F32 => fill(shape, self.float_val.iter().copied()),
            DType::F64 => fill(shape, self.double_val.iter().copied()),
            DType::F16 => fill(shape, self.half_val.iter().map(|&bits| f16::from_bits(bits as u16))),
            DType::BF16 => fill(shape, self.half_val.iter().map(|&bits| bf16::from_bits(bits as u16))),
            DType::I8 | DType::I16 | DType::I32 | DType::U8 | DType::U16 => {
                fill(shape, self.int_val.iter().copied())?.cast(dtype)
            }
            DType::I64 => fill(shape, self.int64_val.iter().copied()),
            DType::U32 => fill(shape, self.uint32_val.iter().copied()),
            DType::U64 => fill(shape, self.uint64_val.iter().copied()),
            DType::Bool => fill(shape, self.bool_val.iter().copied().map(Bool::from)),
            DType::C64 => fill(shape, self.scomplex_val.chunks_exact(2).map(|z| Complex32::new(z[0], z[1]))),
            DType::C128 => fill(shape, self.dcomplex_val.chunks_exact(2).map(|z| Complex64::new(z[0], z[1]))),
        }
    }

    fn to_strings(&self, shape: Shape) -> Result<Tensor> {
        let count = shape.count();
        if !self.tensor_content.is_empty() {
            let mut rest = &self.tensor_content[..];
            let lengths = read_lengths(&mut rest, count)?;
            return Tensor::from_strings(shape, split_strings(rest, &lengths)?);
        }
        let Some(last) = self.string_val.last() else { return Tensor::zeros(DType::String, shape) };
        let repeats = count.saturating_sub(self.string_val.len());
        if repeats.saturating_mul(last.len() + size_of::<Vec<u8>>()) > MAX_REPEATED_STRING_BYTES {
            bail!(ResourceExhausted, "a string constant of shape {shape} is beyond the limit of 2 GiB");
        }
        let strings = self.string_val.iter().chain(std::iter::repeat(last)).take(count);
        Tensor::from_strings(shape, strings.map(|text| text[..].into()).collect())
    }

    /// The message for a tensor. A resource or variant keeps only its dtype and shape.
    pub fn from_tensor(tensor: &Tensor) -> Self {
        Self {
            dtype: tensor.dtype() as i32,
            tensor_shape: Some(TensorShapeProto::from_partial(&tensor.shape().into())),
            tensor_content: Bytes::copy_from_slice(tensor.bytes()),
            string_val: tensor.strings().into_iter().flatten().map(|text| text.to_vec()).collect(),
            ..Self::default()
        }
    }

    /// As [`from_tensor`](Self::from_tensor), with strings too in one field.
    pub fn packed(tensor: &Tensor) -> Self {
        let (mut message, mut content) = (Self::from_tensor(tensor), Vec::new());
        let strings = std::mem::take(&mut message.string_val);
        strings.iter().for_each(|text| prost::encoding::encode_varint(text.len() as u64, &mut content));
        content.extend(strings.into_iter().flatten());
        if content.is_empty() { message } else { Self { tensor_content: content.into(), ..message } }
    }
}

fn fill<T: Element>(shape: Shape, listed: impl ExactSizeIterator<Item = T>) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(T::DTYPE, shape)?;
    let values = tensor.values_mut::<T>()?;
    let (head, tail) = values.split_at_mut(listed.len().min(values.len()));
    head.iter_mut().zip(listed).for_each(|(slot, value)| *slot = value);
    if let Some(&last) = head.last() {
        tail.fill(last);
    }
    Ok(tensor)
}
