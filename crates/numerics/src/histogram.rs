//! Counting values into bins of one width.

use bytemuck::cast_slice;
use fearless_simd::{Level, dispatch};

use crate::Scalar;

/// Counts real values over a range, and those beyond it in the nearest bin. One more count, the last, is of NaNs.
pub fn fill(scalar: Scalar, values: &[u8], range: [f64; 2], counts: &mut [i32]) {
    for_scalar!(scalar, [F32 F64], T => dispatch!(Level::new(), _ => count(cast_slice::<_, T>(values), range, counts)));
}

#[inline(always)]
fn count<T: Copy + Into<f64>>(values: &[T], [low, high]: [f64; 2], counts: &mut [i32]) {
    /// Adding this leaves a whole number in the low bits, and unlike a saturating cast it is vectorized.
    const SHIFT: f64 = (1u64 << 52) as f64;
    let bins = (counts.len() - 1) as f64;
    let (step, mut places) = ((high - low) / bins, [0u32; 256]);
    counts.fill(0);
    for part in values.chunks(places.len()) {
        for (place, &value) in places.iter_mut().zip(part) {
            let value: f64 = value.into();
            let bin = ((value - low) / step).max(0.0).min(bins - 1.0).floor();
            *place = (if value.is_nan() { bins } else { bin } + SHIFT).to_bits() as u32;
        }
        places[..part.len()].iter().for_each(|&place| counts[place as usize] += 1);
    }
}
