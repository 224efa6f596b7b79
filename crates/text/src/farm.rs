//! FarmHash's 64-bit fingerprint. The `farmhash` crate gives other values for lengths that are multiples of 64.

use std::num::Wrapping;

type Word = Wrapping<u64>;

const K0: Word = Wrapping(0xc3a5_c85c_97cb_3127);
const K1: Word = Wrapping(0xb492_b66f_be98_f273);
const K2: Word = Wrapping(0x9ae1_6a3b_2f90_404f);

#[inline(always)]
fn read<const N: usize>(bytes: &[u8], at: usize) -> Word {
    let mut word = [0; 8];
    word[..N].copy_from_slice(&bytes[at..at + N]);
    Wrapping(u64::from_le_bytes(word))
}

fn turn(word: Word, bits: u32) -> Word {
    Wrapping(word.0.rotate_right(bits))
}

fn spread(word: Word) -> Word {
    word ^ (word >> 47)
}

fn pair(first: Word, second: Word, factor: Word) -> Word {
    spread((second ^ spread((first ^ second) * factor)) * factor) * factor
}

/// Two words from 32 bytes and two seeds.
#[inline(always)]
fn half_block(bytes: &[u8], first: Word, second: Word) -> [Word; 2] {
    let [start, middle, later, end] = [0, 8, 16, 24].map(|at| read::<8>(bytes, at));
    let (opened, sum) = (first + start, first + start + middle + later);
    [sum + end, turn(second + opened + end, 21) + turn(sum, 44) + opened]
}

/// The fingerprint, whose method depends on the length.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    let (length, word) = (bytes.len(), |at| read::<8>(bytes, at));
    let size = Wrapping(length as u64);
    let factor = K2 + size + size;
    let hash = match length {
        0 => K2,
        1..4 => {
            let [first, middle, last] = [0, length / 2, length - 1].map(|at| read::<1>(bytes, at));
            spread(((first + (middle << 8)) * K2) ^ ((size + (last << 2)) * K0)) * K2
        }
        4..8 => pair(size + (read::<4>(bytes, 0) << 3), read::<4>(bytes, length - 4), factor),
        8..=16 => {
            let (head, tail) = (word(0) + K2, word(length - 8));
            pair(turn(tail, 37) * factor + head, (turn(head, 25) + tail) * factor, factor)
        }
        17..=64 => {
            let head = word(0) * if length <= 32 { K1 } else { K2 };
            let (next, tail) = (word(8), word(length - 8) * factor);
            let mixed = turn(head + next, 43) + turn(tail, 30) + word(length - 16) * K2;
            let ends = pair(mixed, head + turn(next + K2, 18) + tail, factor);
            if length <= 32 {
                return ends.0;
            }
            let (third, fourth) = (word(16) * factor, word(24));
            let (early, late) = ((mixed + word(length - 32)) * factor, (ends + word(length - 24)) * factor);
            pair(turn(third + fourth, 43) + turn(early, 30) + late, third + turn(fourth + head, 18) + early, factor)
        }
        _ => of_blocks(bytes),
    };
    hash.0
}

struct State {
    x: Word,
    y: Word,
    z: Word,
    low: [Word; 2],
    high: [Word; 2],
}

impl State {
    #[inline(always)]
    fn absorb(&mut self, block: &[u8], factor: Word, weight: Word) {
        let (Self { x, y, z, low, high }, word) = (&*self, |at| read::<8>(block, at));
        let x = (turn(x + y + low[0] + word(8), 37) * factor) ^ (high[1] * weight);
        let y = turn(y + low[1] + word(48), 42) * factor + low[0] * weight + word(40);
        let z = turn(z + high[0], 33) * factor;
        let (low, high) =
            (half_block(block, low[1] * factor, x + high[0]), half_block(&block[32..], z + high[1], y + word(16)));
        *self = Self { x: z, y, z: x, low, high };
    }
}

/// The last 64 bytes are absorbed apart, even where they overlap the block before.
fn of_blocks(bytes: &[u8]) -> Word {
    let (seed, last) = (Wrapping(81), bytes.len() - 1);
    let (y, zeros) = (seed * K1 + Wrapping(113), [Wrapping(0); 2]);
    let mut state = State {
        x: seed * K2 + read::<8>(bytes, 0),
        y,
        z: spread(y * K2 + Wrapping(113)) * K2,
        low: zeros,
        high: zeros,
    };
    bytes[..last].chunks_exact(64).for_each(|block| state.absorb(block, K1, Wrapping(1)));

    let factor = K1 + ((state.z & Wrapping(0xff)) << 1);
    state.high[0] += (last % 64) as u64;
    state.low[0] += state.high[0];
    state.high[0] += state.low[0];
    state.absorb(&bytes[last - 63..], factor, Wrapping(9));
    let State { x, y, z, low, high } = state;
    pair(pair(low[0], high[0], factor) + spread(y) * K0 + z, pair(low[1], high[1], factor) + x, factor)
}
