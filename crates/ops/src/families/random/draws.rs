//! Takes numbers from a Philox stream one at a time, for samplers that need more or fewer of them by chance.

use std::f64::consts::TAU;

use bytemuck::{cast, cast_slice};
use ringstep_ir::eval::philox;

/// The least uniform number whose logarithm goes into a normal one.
pub(super) const LEAST_UNIFORM: f64 = 1e-7;

/// The words at hand: two blocks, which is all that most samples take.
const HELD: usize = 8;

pub(super) struct Draws<'a> {
    key: &'a [u32],
    counter: &'a [u32],
    next_block: u64,
    words: [u32; HELD],
    used: usize,
    spare_uniform: Option<f64>,
    /// The radius and the angle of a pair, of which only the cosine has been taken.
    spare_normal: Option<[f64; 2]>,
}

impl<'a> Draws<'a> {
    /// From this block on, of the stream that a routine's last two operands give.
    #[inline(always)]
    pub fn new(operands: &[&'a [u8]], next_block: u64) -> Self {
        let [key, counter] = [2, 1].map(|back| cast_slice(operands[operands.len() - back]));
        Self { key, counter, next_block, words: [0; HELD], used: HELD, spare_uniform: None, spare_normal: None }
    }

    /// Calls `sample` with the index of each of `places`, and with the stream from that many times `blocks` on. The
    /// first words of neighbours are computed side by side.
    #[inline(always)]
    pub fn from_each(operands: &[&'a [u8]], places: &[u64], blocks: usize, mut sample: impl FnMut(usize, &mut Self)) {
        const TOGETHER: usize = 8;
        let mut draws = Self::new(operands, 0);
        for (chunk, places) in places.chunks(TOGETHER).enumerate() {
            let mut indices = [0; 2 * TOGETHER];
            for (pair, place) in indices.as_chunks_mut().0.iter_mut().zip(places) {
                *pair = [place * blocks as u64, place * blocks as u64 + 1];
            }
            let words: [[u32; HELD]; TOGETHER] = cast(philox::blocks(draws.key, draws.counter, indices));
            for at in 0..places.len() {
                (draws.words, draws.used, draws.next_block) = (words[at], 0, indices[2 * at] + 2);
                (draws.spare_uniform, draws.spare_normal) = (None, None);
                sample(chunk * TOGETHER + at, &mut draws);
            }
        }
    }

    #[inline(always)]
    pub fn word(&mut self) -> u32 {
        if self.used >= HELD {
            self.refill();
        }
        self.used += 1;
        self.words[self.used - 1]
    }

    #[inline(never)]
    fn refill(&mut self) {
        (self.words, self.used) =
            (cast(philox::blocks(self.key, self.counter, [self.next_block, self.next_block + 1])), 0);
        self.next_block += 2;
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

    /// What Box and Muller's transform starts from: a level, and an angle.
    #[inline(always)]
    fn polar(&mut self, is_double: bool) -> [f64; 2] {
        [self.fraction(is_double).max(LEAST_UNIFORM), self.fraction(is_double) * TAU]
    }

    /// Two normal numbers.
    #[inline(always)]
    pub fn normal_pair(&mut self, is_double: bool) -> [f64; 2] {
        let [level, angle] = self.polar(is_double);
        if is_double {
            return point((level.ln() * -2.0).sqrt(), angle);
        }
        single_point(((level as f32).ln() * -2.0).sqrt(), angle as f32).map(f64::from)
    }

    /// A double in [0, 1). The second of each block comes first.
    #[inline(always)]
    pub fn uniform(&mut self) -> f64 {
        if let Some(spare) = self.spare_uniform.take() {
            return spare;
        }
        self.spare_uniform = Some(self.fraction(true));
        self.fraction(true)
    }

    /// A normal double. The second of each block comes first, and most samples never ask for the other.
    #[inline(always)]
    pub fn normal(&mut self) -> f64 {
        if let Some([radius, angle]) = self.spare_normal.take() {
            return point(radius, angle)[0];
        }
        let [level, angle] = self.polar(true);
        let radius = (level.ln() * -2.0).sqrt();
        self.spare_normal = Some([radius, angle]);
        angle.cos() * radius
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

// Out of line, these two each stay one call of `sincos`, as in TensorFlow. Its last bit may not be `sin`'s.

#[inline(never)]
fn point(radius: f64, angle: f64) -> [f64; 2] {
    let (sine, cosine) = angle.sin_cos();
    [sine * radius, cosine * radius]
}

#[inline(never)]
fn single_point(radius: f32, angle: f32) -> [f32; 2] {
    let (sine, cosine) = angle.sin_cos();
    [sine * radius, cosine * radius]
}
