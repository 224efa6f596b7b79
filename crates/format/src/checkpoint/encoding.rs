//! Checksums, and the stored form of string tensors.

use crc32c::crc32c_append;
use prost::encoding::encode_varint;
use ringstep_tensor::{ByteString, Result, Shape, Tensor, bail};

use crate::strings::{read_lengths, split_strings};

/// Stored checksums are rotated and offset, so that data that holds its own checksum still checks well.
pub fn mask(crc: u32) -> u32 {
    crc.rotate_right(15).wrapping_add(0xa282_ead8)
}

/// The checksum of some bytes as TensorFlow's files store it.
pub fn masked_crc32c(bytes: &[u8]) -> u32 {
    mask(crc32c::crc32c(bytes))
}

/// Compares the checksum of what was read with the stored, masked one.
pub fn verify(crc: u32, stored: u32) -> Result<()> {
    // A fuzzer would never get past a checksum.
    if mask(crc) != stored && !cfg!(fuzzing) {
        bail!(DataLoss, "the checksum does not match, so the file is corrupt");
    }
    Ok(())
}

/// Lengths are stored as varints but summed as fixed-width integers.
fn lengths_crc(lengths: &[u64]) -> u32 {
    lengths.iter().fold(0, |crc, &length| match u32::try_from(length) {
        Ok(short) => crc32c_append(crc, &short.to_le_bytes()),
        Err(_) => crc32c_append(crc, &length.to_le_bytes()),
    })
}

/// The lengths, their masked checksum and the strings; and the checksum of it all.
pub fn encode_strings(strings: &[ByteString]) -> (Vec<u8>, u32) {
    let lengths: Vec<_> = strings.iter().map(|string| string.len() as u64).collect();
    let mut bytes = Vec::new();
    lengths.iter().for_each(|&length| encode_varint(length, &mut bytes));
    let (crc, body) = (lengths_crc(&lengths), bytes.len());
    bytes.extend(mask(crc).to_le_bytes());
    strings.iter().for_each(|string| bytes.extend_from_slice(string));
    let crc = crc32c_append(crc, &bytes[body..]);
    (bytes, crc)
}

/// The inverse of [`encode_strings`].
pub fn decode_strings(shape: Shape, mut bytes: &[u8], stored_crc: u32) -> Result<Tensor> {
    let lengths = read_lengths(&mut bytes, shape.count())?;
    verify(crc32c_append(lengths_crc(&lengths), bytes), stored_crc)?;
    Tensor::from_strings(shape, split_strings(bytes.get(size_of::<u32>()..).unwrap_or_default(), &lengths)?)
}
