//! The element of a string tensor.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

/// With its length and a tag, this fills the three words that a `Vec` takes.
const INLINE: usize = 22;

/// Bytes that need not be UTF-8. A word or a number takes no allocation, and is copied and compared as a whole.
#[derive(Clone, PartialEq, Eq)]
pub struct ByteString(Bytes);

/// Equal strings have equal fields: what fits is always `Short`, and is followed by zeros.
#[derive(Clone, PartialEq, Eq)]
enum Bytes {
    Short(u8, [u8; INLINE]),
    Long(Box<[u8]>),
}

impl ByteString {
    /// The parts with a separator between them.
    #[inline]
    pub fn joined<'a>(parts: impl Iterator<Item = &'a [u8]> + Clone, separator: &[u8]) -> Self {
        let len = parts.clone().map(|part| part.len() + separator.len()).sum::<usize>().saturating_sub(separator.len());
        let mut joined = match len {
            ..=INLINE => Bytes::Short(len as u8, [0; INLINE]),
            _ => Bytes::Long(vec![0; len].into()),
        };
        let room = match &mut joined {
            Bytes::Short(_, bytes) => &mut bytes[..],
            Bytes::Long(bytes) => bytes,
        };
        let mut end = 0;
        for (position, part) in parts.enumerate() {
            for piece in [if position > 0 { separator } else { &[] }, part].into_iter().filter(|x| !x.is_empty()) {
                room[end..][..piece.len()].copy_from_slice(piece);
                end += piece.len();
            }
        }
        Self(joined)
    }

    /// The bytes.
    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        match &self.0 {
            Bytes::Short(len, bytes) => &bytes[..usize::from(*len)],
            Bytes::Long(bytes) => bytes,
        }
    }
}

impl Default for ByteString {
    #[inline]
    fn default() -> Self {
        Self(Bytes::Short(0, [0; INLINE]))
    }
}

impl From<&[u8]> for ByteString {
    #[inline]
    fn from(text: &[u8]) -> Self {
        if text.len() > INLINE {
            return Self(Bytes::Long(text.into()));
        }
        let mut bytes = [0; INLINE];
        bytes[..text.len()].copy_from_slice(text);
        Self(Bytes::Short(text.len() as u8, bytes))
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
