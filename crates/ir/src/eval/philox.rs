//! Philox 4x32-10 (Salmon et al., 2011), the counter-based generator behind TensorFlow's random ops.

const MULTIPLIERS: [u64; 2] = [0xD251_1F53, 0xCD9E_8D57];
const KEY_STEPS: [u32; 2] = [0x9E37_79B9, 0xBB67_AE85];
const WORD: u64 = u32::MAX as u64;
const ROUNDS: u32 = 10;
/// Blocks computed side by side, so that the compiler can use whole vectors.
const WIDE: usize = 16;

/// Fills `result` with the stream of a two-word `key` and a four-word `counter`, from element `offset` on.
#[inline(always)]
pub fn fill(key: &[u32], counter: &[u32], offset: u64, mut result: &mut [u32]) {
    let (mut first, mut skipped) = (offset / 4, (offset % 4) as usize);
    while !result.is_empty() {
        let stream = blocks::<WIDE>(key, counter, std::array::from_fn(|lane| first + lane as u64));
        let fresh = &stream.as_flattened()[skipped..];
        let (head, tail) = result.split_at_mut(fresh.len().min(result.len()));
        head.copy_from_slice(&fresh[..head.len()]);
        (result, first, skipped) = (tail, first + WIDE as u64, 0);
    }
}

/// The blocks of four elements with these indices in the stream.
#[inline(always)]
pub fn blocks<const LANES: usize>(key: &[u32], counter: &[u32], indices: [u64; LANES]) -> [[u32; 4]; LANES] {
    let [low, high] = [0, 2].map(|word| u64::from(counter[word]) | u64::from(counter[word + 1]) << 32);
    // Each word has a 64-bit lane, whose upper half is ignored, as vectors multiply 32 bits by 32 that way.
    let [mut a, mut b, mut c, mut d] = [[0; LANES]; 4];
    for lane in 0..LANES {
        a[lane] = low.wrapping_add(indices[lane]);
        b[lane] = a[lane] >> 32;
        c[lane] = high.wrapping_add(u64::from(a[lane] < low));
        d[lane] = c[lane] >> 32;
    }
    for round in 0..ROUNDS {
        let key = [0, 1].map(|word| u64::from(key[word].wrapping_add(KEY_STEPS[word].wrapping_mul(round))));
        for lane in 0..LANES {
            let (low, high) = (MULTIPLIERS[0] * (a[lane] & WORD), MULTIPLIERS[1] * (c[lane] & WORD));
            (a[lane], b[lane]) = ((high >> 32) ^ b[lane] ^ key[0], high);
            (c[lane], d[lane]) = ((low >> 32) ^ d[lane] ^ key[1], low);
        }
    }
    std::array::from_fn(|lane| [a[lane], b[lane], c[lane], d[lane]].map(|word| word as u32))
}
