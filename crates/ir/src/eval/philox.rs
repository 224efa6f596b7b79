//! Philox 4x32-10 (Salmon et al., 2011), the counter-based generator behind TensorFlow's random ops.

const MULTIPLIERS: [u64; 2] = [0xD251_1F53, 0xCD9E_8D57];
const KEY_STEPS: [u32; 2] = [0x9E37_79B9, 0xBB67_AE85];
const ROUNDS: u32 = 10;
/// Blocks computed side by side, so that the compiler can use whole vectors.
const WIDE: usize = 32;

/// Fills `result` with the stream of a two-word `key` and a four-word `counter`, from element `offset` on.
#[inline(always)]
pub fn fill(key: &[u32], counter: &[u32], offset: u64, result: &mut [u32]) {
    fill_by::<WIDE>(key, counter, offset, result);
}

/// The block of four elements with this index in the stream.
#[inline]
pub fn block(key: &[u32], counter: &[u32], index: u64) -> [u32; 4] {
    let mut block = [0; 4];
    fill_by::<1>(key, counter, index.wrapping_mul(4), &mut block);
    block
}

#[inline(always)]
fn fill_by<const LANES: usize>(key: &[u32], counter: &[u32], offset: u64, mut result: &mut [u32]) {
    let start = counter.iter().rev().fold(0u128, |wide, &word| wide << 32 | u128::from(word));
    let (mut block, mut skipped) = (start.wrapping_add((offset / 4).into()), (offset % 4) as usize);
    while !result.is_empty() {
        let mut words = [[0u32; LANES]; 4];
        for lane in 0..LANES {
            let counter = block.wrapping_add(lane as u128);
            for (word, lanes) in words.iter_mut().enumerate() {
                lanes[lane] = (counter >> (32 * word)) as u32;
            }
        }
        let [mut a, mut b, mut c, mut d] = words;
        for round in 0..ROUNDS {
            let key = [0, 1].map(|word| key[word].wrapping_add(KEY_STEPS[word].wrapping_mul(round)));
            for lane in 0..LANES {
                let (low, high) = (MULTIPLIERS[0] * u64::from(a[lane]), MULTIPLIERS[1] * u64::from(c[lane]));
                (a[lane], b[lane]) = ((high >> 32) as u32 ^ b[lane] ^ key[0], high as u32);
                (c[lane], d[lane]) = ((low >> 32) as u32 ^ d[lane] ^ key[1], low as u32);
            }
        }
        let stream: [[u32; 4]; LANES] = std::array::from_fn(|lane| [a[lane], b[lane], c[lane], d[lane]]);
        let fresh = &stream.as_flattened()[skipped..];
        let (head, tail) = result.split_at_mut(fresh.len().min(result.len()));
        head.copy_from_slice(&fresh[..head.len()]);
        (result, block, skipped) = (tail, block.wrapping_add(LANES as u128), 0);
    }
}
