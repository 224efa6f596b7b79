//! What TensorFlow computes from strings, on plain values. It knows no op name and no graph.

pub mod codec;
mod column;
pub mod cross;
pub mod csv;
pub mod example;
mod farm;
pub mod hash;
pub mod numbers;
pub mod parts;
pub mod pattern;
pub mod summary;
pub mod table;
pub mod tokens;
pub mod unicode;

use ringstep_tensor::{ByteString, Result, bail, fits_in_memory, memory_limit};

pub use self::column::Column;

/// The most memory that an op may fill with strings that its inputs do not hold already.
pub const MAX_BYTES: usize = 1 << 32;

/// Refuses `count` strings with this many bytes in all, if they are beyond [`MAX_BYTES`] or the memory limit.
#[inline]
pub fn check_size(count: usize, bytes: usize) -> Result<()> {
    let total = count.saturating_mul(size_of::<ByteString>()).saturating_add(bytes);
    if total > MAX_BYTES || !fits_in_memory(total) {
        bail!(
            ResourceExhausted,
            "the result would take more than the limit of {} bytes",
            MAX_BYTES.min(memory_limit())
        );
    }
    Ok(())
}

/// The start of a string, in quotes, for a message.
pub fn quoted(text: &[u8]) -> String {
    const SHOWN: usize = 60;
    format!(
        "{:?}{}",
        String::from_utf8_lossy(&text[..text.len().min(SHOWN)]),
        if text.len() > SHOWN { "..." } else { "" }
    )
}

/// Whether C calls this byte a space, which unlike Rust it does a vertical tab.
fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// A string without the spaces at its ends.
pub fn stripped(text: &[u8]) -> &[u8] {
    let end = text.iter().rposition(|&byte| !is_space(byte)).map_or(0, |last| last + 1);
    &text[text[..end].iter().position(|&byte| !is_space(byte)).unwrap_or(end)..end]
}
