//! Walks serialized examples in place. Decoding whole messages would allocate for every feature, wanted or not.

use prost::encoding::decode_varint;
use ringstep_tensor::{DType, Error, Result, ensure, error};

use crate::Column;

enum Field<'a> {
    Varint(u64),
    Fixed32(&'a [u8]),
    Bytes(&'a [u8]),
    Other,
}

#[cold]
fn corrupt() -> Error {
    error!(InvalidArgument, "it is not a serialized example")
}

/// Tags and most lengths are one byte.
#[inline(always)]
fn varint(bytes: &mut &[u8]) -> Result<u64> {
    if let [byte @ ..0x80, rest @ ..] = *bytes {
        *bytes = rest;
        return Ok((*byte).into());
    }
    decode_varint(bytes).map_err(|_| corrupt())
}

#[inline]
fn for_each_field<'a>(mut message: &'a [u8], mut visit: impl FnMut(u64, Field<'a>) -> Result<()>) -> Result<()> {
    let take = |rest: &mut &'a [u8], length: u64| rest.split_off(..length as usize).ok_or_else(corrupt);
    while !message.is_empty() {
        let key = varint(&mut message)?;
        let field = match key & 7 {
            _ if key < 8 => return Err(corrupt()),
            0 => Field::Varint(varint(&mut message)?),
            1 => take(&mut message, 8).map(|_| Field::Other)?,
            2 => Field::Bytes(varint(&mut message).and_then(|length| take(&mut message, length))?),
            5 => Field::Fixed32(take(&mut message, 4)?),
            _ => return Err(corrupt()),
        };
        visit(key >> 3, field)?;
    }
    Ok(())
}

/// Visits each message or string with this field number.
#[inline]
pub fn for_each<'a>(message: &'a [u8], number: u64, mut visit: impl FnMut(&'a [u8]) -> Result<()>) -> Result<()> {
    for_each_field(message, |found, field| match field {
        Field::Bytes(inner) if found == number => visit(inner),
        _ => Ok(()),
    })
}

/// Visits the name and value of each entry of the map that is in the field with this number.
#[inline]
pub fn for_each_entry<'a>(record: &'a [u8], number: u64, mut visit: impl FnMut(&'a [u8], &'a [u8])) -> Result<()> {
    for_each(record, number, |map| {
        for_each(map, 1, |entry| {
            let mut parts = [&[][..]; 2];
            for_each_field(entry, |number, field| {
                if let (1 | 2, Field::Bytes(part)) = (number, field) {
                    parts[number as usize - 1] = part;
                }
                Ok(())
            })?;
            visit(parts[0], parts[1]);
            Ok(())
        })
    })
}

/// Appends the values of a `Feature`, and returns whether it has a list at all.
pub fn append(feature: &[u8], column: &mut Column) -> Result<bool> {
    let (wanted, mut has_list) = (column.dtype(), false);
    for_each_field(feature, |number, field| {
        let (1..=3, Field::Bytes(list)) = (number, field) else { return Ok(()) };
        let dtype = [DType::String, DType::F32, DType::I64][number as usize - 1];
        ensure!(dtype == wanted, "it holds {dtype}, not {wanted}");
        has_list = true;
        for_each_field(list, |number, field| {
            match (number, dtype, field) {
                (1, DType::String, Field::Bytes(text)) => column.strings.push(text.into()),
                (1, DType::F32, Field::Bytes(floats) | Field::Fixed32(floats)) if floats.len().is_multiple_of(4) => {
                    column.bytes.extend_from_slice(floats);
                }
                (1, DType::I64, Field::Varint(value)) => column.bytes.extend_from_slice(&value.to_le_bytes()),
                (1, DType::I64, Field::Bytes(mut packed)) => {
                    while !packed.is_empty() {
                        column.bytes.extend_from_slice(&varint(&mut packed)?.to_le_bytes());
                    }
                }
                (1, ..) => return Err(corrupt()),
                _ => {}
            }
            Ok(())
        })
    })?;
    Ok(has_list)
}
