//! The hash functions whose values models depend on.

pub use crate::farm::fingerprint;

const MULTIPLIER: u64 = 0xc6a4_a793_5bd1_e995;

fn fold_down(value: u64) -> u64 {
    value ^ (value >> 47)
}

fn absorb(state: u64, word: u64) -> u64 {
    (state ^ fold_down(word.wrapping_mul(MULTIPLIER)).wrapping_mul(MULTIPLIER)).wrapping_mul(MULTIPLIER)
}

fn finish(state: u64) -> u64 {
    fold_down(fold_down(state).wrapping_mul(MULTIPLIER))
}

/// The fingerprint of two fingerprints.
pub fn chained(first: u64, second: u64) -> u64 {
    finish(absorb(first ^ MULTIPLIER, second))
}

/// SipHash-2-4.
pub fn keyed(key: [u64; 2], bytes: &[u8]) -> u64 {
    siphasher::sip::SipHasher24::new_with_keys(key[0], key[1]).hash(bytes)
}

/// MurmurHash64A with TensorFlow's seed.
pub fn murmur(bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks::<8>();
    let start = 0xde_cafc_affe ^ (bytes.len() as u64).wrapping_mul(MULTIPLIER);
    let state = words.iter().fold(start, |state, word| absorb(state, u64::from_le_bytes(*word)));
    let last = tail.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    finish(if tail.is_empty() { state } else { (state ^ last).wrapping_mul(MULTIPLIER) })
}
