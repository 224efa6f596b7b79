//! Discrete Fourier transforms of many rows of one length.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_complex::Complex;
use realfft::RealFftPlanner;
use rustfft::{FftDirection, FftNum, FftPlanner};

/// The two inverses divide by the length. A real row of `n` has a spectrum of `n / 2 + 1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Transform {
    Forward,
    Inverse,
    FromReal,
    /// It ignores the imaginary parts that a real row's spectrum cannot have.
    ToReal,
}

/// Transforms any number of rows.
pub type Plan = Box<dyn Fn(&[u8], &mut [u8]) + Send + Sync>;

/// Plans a transform of rows of `len`, which is not 0, in single or double precision.
pub fn plan(transform: Transform, len: usize, is_double: bool) -> Plan {
    if is_double { plan_for::<f64>(transform, len) } else { plan_for::<f32>(transform, len) }
}

fn plan_for<T: FftNum + Pod>(transform: Transform, len: usize) -> Plan {
    const FITS: &str = "the rows have the lengths that were planned for";
    let (scale, zero) = (T::from_f64(1.0 / len as f64).expect("it is a float"), Complex::new(T::zero(), T::zero()));
    let bins = len / 2 + 1;
    match transform {
        Transform::Forward | Transform::Inverse => {
            let is_inverse = transform == Transform::Inverse;
            let fft = FftPlanner::<T>::new()
                .plan_fft(len, if is_inverse { FftDirection::Inverse } else { FftDirection::Forward });
            Box::new(move |input, output| {
                let mut scratch = vec![zero; fft.get_immutable_scratch_len()];
                let output: &mut [Complex<T>] = cast_slice_mut(output);
                for (from, to) in cast_slice(input).chunks(len).zip(output.chunks_mut(len)) {
                    fft.process_immutable_with_scratch(from, to, &mut scratch);
                    if is_inverse {
                        to.iter_mut().for_each(|element| *element = *element * scale);
                    }
                }
            })
        }
        Transform::FromReal => {
            let fft = RealFftPlanner::<T>::new().plan_fft_forward(len);
            Box::new(move |input, output| {
                let (mut row, mut scratch) = (fft.make_input_vec(), fft.make_scratch_vec());
                for (from, to) in cast_slice(input).chunks(len).zip(cast_slice_mut(output).chunks_mut(bins)) {
                    row.copy_from_slice(from);
                    fft.process_with_scratch(&mut row, to, &mut scratch).expect(FITS);
                }
            })
        }
        Transform::ToReal => {
            let fft = RealFftPlanner::<T>::new().plan_fft_inverse(len);
            Box::new(move |input, output| {
                let (mut row, mut scratch) = (fft.make_input_vec(), fft.make_scratch_vec());
                let input: &[Complex<T>] = cast_slice(input);
                for (from, to) in input.chunks(bins).zip(cast_slice_mut(output).chunks_mut(len)) {
                    row.iter_mut().zip(from).for_each(|(bin, given)| *bin = given * scale);
                    row[0].im = T::zero();
                    if len.is_multiple_of(2) {
                        row[bins - 1].im = T::zero();
                    }
                    fft.process_with_scratch(&mut row, to, &mut scratch).expect(FITS);
                }
            })
        }
    }
}
