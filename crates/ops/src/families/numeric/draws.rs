//! Takes numbers from a Philox stream one at a time, for samplers that need more or fewer of them by chance.

use std::f64::consts::TAU;

use bytemuck::cast_slice;
use ringstep_ir::eval::philox;

/// The least uniform number whose logarithm goes into a normal one.
pub(in crate::families) const LEAST_UNIFORM: f64 = 1e-7;

pub(super) struct Draws<'a> {
    key: &'a [u32],
    counter: &'a [u32],
    next_block: u64,
    words: [u32; 4],
    used: usize,
    spare_uniform: Option<f64>,
    spare_normal: Option<f64>,
}

impl<'a> Draws<'a> {
    /// From this block on, of the stream that a routine's last two operands give.
    pub fn new(operands: &[&'a [u8]], next_block: u64) -> Self {
        let [key, counter] = [2, 1].map(|back| cast_slice(operands[operands.len() - back]));
        Self { key, counter, next_block, words: [0; 4], used: 4, spare_uniform: None, spare_normal: None }
    }

    #[inline(always)]
    pub fn word(&mut self) -> u32 {
        if self.used == 4 {
            self.refill();
        }
        self.used += 1;
        self.words[self.used - 1]
    }

    #[inline(never)]
    fn refill(&mut self) {
        (self.words, self.used) = (philox::block(self.key, self.counter, self.next_block), 0);
        self.next_block += 1;
    }

    /// A number in [0, 1), from one word or in double precision from two.
    #[inline(always)]
    pub fn fraction(&mut self, is_double: bool) -> f64 {
        let first = self.word();
        match is_double {
            true => f64::from_bits(u64::from(first & 0xf_ffff) << 32 | u64::from(self.word()) | 1f64.to_bits()) - 1.0,
            false => f64::from(f32::from_bits(first & 0x7f_ffff | 1f32.to_bits())) - 1.0,
        }
    }

    /// Two normal numbers, by Box and Muller's transform.
    #[inline(always)]
    pub fn normal_pair(&mut self, is_double: bool) -> [f64; 2] {
        let (level, angle) = (self.fraction(is_double).max(LEAST_UNIFORM), self.fraction(is_double) * TAU);
        if is_double {
            return <[f64; 2]>::from(angle.sin_cos()).map(|part| part * (level.ln() * -2.0).sqrt());
        }
        let radius = ((level as f32).ln() * -2.0).sqrt();
        <[f32; 2]>::from((angle as f32).sin_cos()).map(|part| (part * radius).into())
    }

    /// A double in [0, 1). The second of each block comes first.
    pub fn uniform(&mut self) -> f64 {
        self.spare_uniform.take().unwrap_or_else(|| {
            self.spare_uniform = Some(self.fraction(true));
            self.fraction(true)
        })
    }

    /// A normal double. The second of each block comes first.
    pub fn normal(&mut self) -> f64 {
        self.spare_normal.take().unwrap_or_else(|| {
            let [first, second] = self.normal_pair(true);
            self.spare_normal = Some(first);
            second
        })
    }

    /// An integer below `limit`, which is positive, from one word or from two. All are equally likely.
    pub fn below(&mut self, limit: u64, is_wide: bool) -> u64 {
        let most = if is_wide { u64::MAX } else { u32::MAX.into() };
        let least = if limit.is_power_of_two() { 0 } else { most % limit + 1 };
        loop {
            let bits = u64::from(self.word()) | if is_wide { u64::from(self.word()) << 32 } else { 0 };
            if bits >= least {
                return bits % limit;
            }
        }
    }
}
