//! Elements of one dtype, collected one by one.

use ringstep_tensor::{ByteString, DType, Result, Shape, Tensor, bail};

use crate::numbers::parse;

/// A growing list of numbers or strings.
pub struct Column {
    dtype: DType,
    pub(crate) bytes: Vec<u8>,
    pub(crate) strings: Vec<ByteString>,
}

impl Column {
    /// No elements yet.
    pub fn new(dtype: DType) -> Self {
        Self { dtype, bytes: Vec::new(), strings: Vec::new() }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        // Sizes are powers of two, and this is asked for every feature of every record.
        self.strings.len() + (self.bytes.len() >> self.dtype.size().max(1).ilog2())
    }

    /// Adds every element of a tensor of the same dtype.
    pub fn extend(&mut self, tensor: &Tensor) {
        self.bytes.extend_from_slice(tensor.bytes());
        self.strings.extend_from_slice(tensor.strings().unwrap_or_default());
    }

    /// Adds the elements of another column of the same dtype.
    pub(crate) fn append(&mut self, mut other: Self) {
        self.bytes.append(&mut other.bytes);
        self.strings.append(&mut other.strings);
    }

    /// Adds the element that `text` spells.
    pub fn push_text(&mut self, text: &[u8]) -> Result<()> {
        match self.dtype {
            DType::String => self.strings.push(text.into()),
            DType::F32 => self.bytes.extend(parse::<f32>(text)?.to_le_bytes()),
            DType::F64 => self.bytes.extend(parse::<f64>(text)?.to_le_bytes()),
            DType::I32 => self.bytes.extend(parse::<i32>(text)?.to_le_bytes()),
            DType::I64 => self.bytes.extend(parse::<i64>(text)?.to_le_bytes()),
            DType::U32 => self.bytes.extend(parse::<u32>(text)?.to_le_bytes()),
            DType::U64 => self.bytes.extend(parse::<u64>(text)?.to_le_bytes()),
            other => bail!(InvalidArgument, "text cannot be read as {other}"),
        }
        Ok(())
    }

    /// The elements in this shape.
    pub fn into_tensor(self, shape: impl Into<Shape>) -> Result<Tensor> {
        match self.dtype {
            DType::String => Tensor::from_strings(shape, self.strings),
            dtype => Tensor::from_bytes(dtype, shape, &self.bytes),
        }
    }

    /// The elements as a vector.
    pub fn into_vector(self) -> Result<Tensor> {
        let count = self.count();
        self.into_tensor([count])
    }
}
