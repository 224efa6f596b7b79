//! The element of a string tensor.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::num::NonZeroU64;
use std::ops::Deref;

use bytemuck::NoUninit;
use smallvec::SmallVec;

/// With its length, this fills the three words that a `Vec` takes.
const INLINE: usize = 23;

/// Bytes that need not be UTF-8. A word or a number takes no allocation, and is copied and compared as a whole.
#[derive(Clone, PartialEq, Eq)]
pub struct ByteString(Bytes);

/// Equal strings have equal fields: what fits is always `Short`.
#[derive(Clone, PartialEq, Eq)]
enum Bytes {
    Short(Words),
    Long(Box<[u8]>),
}

/// The bytes, then zeros, and in the last byte one more than their number. Whole words stay in registers.
#[derive(Clone, Copy, PartialEq, Eq, NoUninit)]
#[repr(C)]
struct Words(u64, u64, NonZeroU64);

/// The eight bytes from `start` on, with zeros for those that are missing.
#[inline(always)]
fn word(text: &[u8], start: usize) -> u64 {
    let rest = text.get(start..).unwrap_or_default();
    let pieces = (rest.first_chunk(), rest.first_chunk().zip(rest.last_chunk()));
    match (pieces, rest.len()) {
        ((Some(&whole), _), _) => u64::from_le_bytes(whole),
        ((_, Some((&first, &last))), len) => {
            u64::from(u32::from_le_bytes(first)) | u64::from(u32::from_le_bytes(last)) << (8 * (len - 4))
        }
        (_, 0) => 0,
        (_, len) => [0, len / 2, len - 1].into_iter().fold(0, |word, at| word | u64::from(rest[at]) << (8 * at)),
    }
}

impl ByteString {
    /// The parts with a separator between them.
    #[inline]
    pub fn joined<'a>(parts: impl Iterator<Item = &'a [u8]>, separator: &[u8]) -> Self {
        let mut joined = SmallVec::<[u8; 128]>::new();
        for (position, part) in parts.enumerate() {
            match separator {
                _ if position == 0 => {}
                &[byte] => joined.push(byte),
                _ => joined.extend_from_slice(separator),
            }
            joined.extend_from_slice(part);
        }
        if joined.spilled() { joined.into_vec().into() } else { joined[..].into() }
    }

    /// The bytes.
    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        match &self.0 {
            Bytes::Short(words) => &bytemuck::bytes_of(words)[..(words.2.get() >> 56) as usize - 1],
            Bytes::Long(bytes) => bytes,
        }
    }
}

impl Default for ByteString {
    #[inline]
    fn default() -> Self {
        Self::from(&[][..])
    }
}

impl From<&[u8]> for ByteString {
    #[inline(always)]
    fn from(text: &[u8]) -> Self {
        let last = (text.len() <= INLINE).then(|| word(text, 16) | (text.len() as u64 + 1) << 56);
        Self(match last.and_then(NonZeroU64::new) {
            Some(last) => Bytes::Short(Words(word(text, 0), word(text, 8), last)),
            None => Bytes::Long(text.into()),
        })
    }
}

impl From<Vec<u8>> for ByteString {
    #[inline]
    fn from(text: Vec<u8>) -> Self {
        if text.len() > INLINE { Self(Bytes::Long(text.into())) } else { text[..].into() }
    }
}

impl From<&str> for ByteString {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<String> for ByteString {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl Deref for ByteString {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.as_slice()
    }
}

impl AsRef<[u8]> for ByteString {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Borrow<[u8]> for ByteString {
    #[inline]
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl Hash for ByteString {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_slice().hash(state);
    }
}

impl Ord for ByteString {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_slice().cmp(other)
    }
}

impl PartialOrd for ByteString {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for ByteString {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "\"{}\"", self.escape_ascii())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_make_a_string_gives_an_equal_one_at_every_length() {
        assert_eq!(size_of::<ByteString>(), size_of::<Vec<u8>>());
        for len in 0..2 * INLINE {
            let bytes = Vec::from_iter((0..len).map(|at| (at % 3) as u8));
            let string = ByteString::from(&bytes[..]);
            assert_eq!(*string, bytes);
            assert_eq!(string, ByteString::from(bytes.clone()));
            assert_eq!(string, ByteString::joined(bytes.split(|&byte| byte == 1), &[1]));
            assert!(string < ByteString::from([&bytes[..], &[0]].concat()));
        }
    }
}
