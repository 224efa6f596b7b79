//! Parquet's physical and logical types as dtypes.

use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::schema::types::ColumnDescriptor;
use ringstep_tensor::{Bool, DType, Element, Result, Tensor, bail};

use super::guarded;
use crate::damaged;

/// For each value, how much of its path is there, and at what depth it continues a list.
#[derive(Default)]
pub struct Levels {
    pub definition: Vec<i16>,
    pub repetition: Vec<i16>,
}

pub fn dtype_of(column: &ColumnDescriptor) -> Result<DType> {
    let is_time = matches!(column.logical_type_ref(), Some(LogicalType::Time(_) | LogicalType::Timestamp(_)));
    Ok(match (column.physical_type(), column.converted_type()) {
        (_, ConvertedType::DECIMAL) => DType::F64,
        (Type::BOOLEAN, _) => DType::Bool,
        (Type::FLOAT, _) => DType::F32,
        (Type::DOUBLE, _) => DType::F64,
        (Type::INT32, ConvertedType::UINT_32) => DType::U32,
        (Type::INT64, ConvertedType::UINT_64) => DType::U64,
        (Type::INT32, ConvertedType::DATE | ConvertedType::TIME_MILLIS) | (Type::INT96, _) => return refuse_time(),
        (Type::INT64, ConvertedType::NONE | ConvertedType::INT_64) if !is_time => DType::I64,
        (Type::INT64, _) | (_, ConvertedType::INTERVAL) => return refuse_time(),
        (Type::INT32, _) => DType::I32,
        _ if column.logical_type_ref() == Some(&LogicalType::Float16) => DType::F16,
        (Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY, _) => DType::String,
    })
}

fn refuse_time() -> Result<DType> {
    bail!(Unimplemented, "dates and times are not supported; convert them to numbers, or ignore the column")
}

fn read<T: DataType>(reader: &mut ColumnReaderImpl<T>, rows: usize, levels: &mut Levels) -> Result<Vec<T::T>> {
    let (Levels { definition, repetition }, mut values) = (levels, Vec::with_capacity(rows));
    definition.clear();
    repetition.clear();
    let (found, ..) = guarded(|| reader.read_records(rows, Some(definition), Some(repetition), &mut values))?;
    if found < rows { Err(damaged("a column ends early")) } else { Ok(values) }
}

/// A vector over the values' own memory.
fn vector<T: Element>(values: Vec<T>) -> Result<Tensor> {
    struct Owner<T>(Box<[T]>);
    impl<T: Element> AsRef<[u8]> for Owner<T> {
        fn as_ref(&self) -> &[u8] {
            bytemuck::cast_slice(&self.0)
        }
    }
    Tensor::from_owner(T::DTYPE, [values.len()], Owner(values.into()))
}

/// The values that are there in the next rows, as a vector that only needs a cast to the column's dtype.
pub fn read_values(
    reader: &mut ColumnReader,
    column: &ColumnDescriptor,
    rows: usize,
    levels: &mut Levels,
) -> Result<Tensor> {
    let values = match reader {
        ColumnReader::BoolColumnReader(reader) => {
            vector(read(reader, rows, levels)?.into_iter().map(Bool::from).collect())?
        }
        ColumnReader::Int32ColumnReader(reader) => vector(read(reader, rows, levels)?)?,
        ColumnReader::Int64ColumnReader(reader) => vector(read(reader, rows, levels)?)?,
        ColumnReader::FloatColumnReader(reader) => vector(read(reader, rows, levels)?)?,
        ColumnReader::DoubleColumnReader(reader) => vector(read(reader, rows, levels)?)?,
        ColumnReader::Int96ColumnReader(reader) => Tensor::zeros(DType::I64, [read(reader, rows, levels)?.len()])?,
        ColumnReader::ByteArrayColumnReader(reader) => {
            from_bytes(read(reader, rows, levels)?.iter().map(|value| value.data()), column)?
        }
        ColumnReader::FixedLenByteArrayColumnReader(reader) => {
            from_bytes(read(reader, rows, levels)?.iter().map(|value| value.data()), column)?
        }
    };
    if column.converted_type() != ConvertedType::DECIMAL {
        return Ok(values);
    }
    let unit = 10f64.powi(column.type_scale());
    vector(values.to_vec::<f64>()?.into_iter().map(|units| units / unit).collect())
}

fn from_bytes<'a>(values: impl ExactSizeIterator<Item = &'a [u8]>, column: &ColumnDescriptor) -> Result<Tensor> {
    let count = values.len();
    match dtype_of(column) {
        Ok(DType::F16) => Tensor::from_bytes(DType::F16, [count], &Vec::from_iter(values.flatten().copied())),
        // A decimal's units are a big-endian integer in two's complement.
        Ok(DType::F64) => {
            let units = |bytes: &[u8]| {
                let sign = bytes.first().map_or(0.0, |&first| -f64::from(first >> 7));
                bytes.iter().fold(sign, |value, &byte| value * 256.0 + f64::from(byte))
            };
            vector(values.map(units).collect())
        }
        _ => Tensor::from_strings([count], values.map(Into::into).collect()),
    }
}
