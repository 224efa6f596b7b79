//! Philox 4x32-10 (Salmon et al., 2011), the counter-based generator behind TensorFlow's random ops.

const MULTIPLIERS: [u64; 2] = [0xD251_1F53, 0xCD9E_8D57];
const KEY_STEPS: [u32; 2] = [0x9E37_79B9, 0xBB67_AE85];
const WORD: u64 = u32::MAX as u64;
const ROUNDS: u32 = 10;
/// Blocks computed side by side, so that the compiler can use whole vectors.
const WIDE: usize = 16;

/// Fills `result` with the stream of a two-word `key` and a four-word `counter`, from element `offset` on.
#[inline(always)]
pub fn fill(key: &[u32], counter: &[u32], offset: u64, result: &mut [u32]) {
    fill_by::<WIDE>(key, counter, offset, result);
}

/// The block of four elements with this index in the stream.
#[inline(always)]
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
        // Each word has a 64-bit lane, whose upper half is ignored, as vectors multiply 32 bits by 32 that way.
        let [mut a, mut b, mut c, mut d] = [0, 1, 2, 3].map(|word| [(block >> (32 * word)) as u64; LANES]);
        for lane in 0..LANES {
            a[lane] = (block as u64).wrapping_add(lane as u64);
            b[lane] = a[lane] >> 32;
            c[lane] = c[lane].wrapping_add(u64::from(a[lane] < block as u64));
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
        let stream: [[u32; 4]; LANES] =
            std::array::from_fn(|lane| [a[lane], b[lane], c[lane], d[lane]].map(|word| word as u32));
        let fresh = &stream.as_flattened()[skipped..];
        let (head, tail) = result.split_at_mut(fresh.len().min(result.len()));
        head.copy_from_slice(&fresh[..head.len()]);
        (result, block, skipped) = (tail, block.wrapping_add(LANES as u128), 0);
    }
}
