//! Packed strings, as constants and checkpoints hold them: every length as a varint, then every string's bytes.

use prost::encoding::decode_varint;
use ringstep_tensor::{ByteString, Result, bail, error};

/// Takes `count` lengths from the front of `bytes`.
pub fn read_lengths(bytes: &mut &[u8], count: usize) -> Result<Vec<u64>> {
    (0..count).map(|_| decode_varint(bytes).map_err(|_| error!(DataLoss, "the string lengths are cut short"))).collect()
}

/// Cuts the strings apart; they must use up `bytes`.
pub fn split_strings(mut bytes: &[u8], lengths: &[u64]) -> Result<Vec<ByteString>> {
    let total = lengths.iter().fold(0u64, |sum, &length| sum.saturating_add(length));
    if total != bytes.len() as u64 {
        bail!(DataLoss, "the string lengths add up to {total} bytes, but there are {}", bytes.len());
    }
    Ok(lengths.iter().filter_map(|&length| bytes.split_off(..length as usize)).map(ByteString::from).collect())
}
