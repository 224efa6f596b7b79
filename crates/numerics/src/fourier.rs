//! Discrete Fourier transforms of many rows of one length.

use std::f64::consts::PI;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fearless_simd::{Level, dispatch};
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
        Transform::FromReal if len.is_multiple_of(2) => from_pairs::<T>(len / 2),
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

/// Transforms real rows as so many complex numbers, and then parts the spectra of the even and the odd elements.
/// `realfft` does the same, but it copies each row first, and its second step is not vectorized.
fn from_pairs<T: FftNum + Pod>(pairs: usize) -> Plan {
    let (fft, number) = (FftPlanner::<T>::new().plan_fft_forward(pairs), |x| T::from_f64(x).expect("it is a float"));
    let angles = (1..pairs).map(|bin| (PI * bin as f64 / pairs as f64).sin_cos());
    let turns = Vec::from_iter(angles.map(|(sine, cosine)| Complex::new(number(-0.5 * sine), number(-0.5 * cosine))));
    let half = number(0.5);
    Box::new(move |input, output| {
        let mut room = vec![Complex::from(T::zero()); pairs + fft.get_immutable_scratch_len()];
        let (mixed, scratch) = room.split_at_mut(pairs);
        for (from, to) in
            cast_slice(input).chunks(pairs).zip(cast_slice_mut::<_, Complex<T>>(output).chunks_mut(pairs + 1))
        {
            fft.process_immutable_with_scratch(from, mixed, scratch);
            (to[0], to[pairs]) = ((mixed[0].re + mixed[0].im).into(), (mixed[0].re - mixed[0].im).into());
            dispatch!(Level::new(), _ => unmix(&mixed[1..], &turns, half, &mut to[1..pairs]));
        }
    })
}

#[inline(always)]
fn unmix<T: FftNum>(mixed: &[Complex<T>], turns: &[Complex<T>], half: T, bins: &mut [Complex<T>]) {
    for (((bin, own), mirror), turn) in bins.iter_mut().zip(mixed).zip(mixed.iter().rev()).zip(turns) {
        let (real, imaginary) = (own.re - mirror.re, own.im + mirror.im);
        bin.re = (own.re + mirror.re) * half + (real * turn.re - imaginary * turn.im);
        bin.im = (own.im - mirror.im) * half + (real * turn.im + imaginary * turn.re);
    }
}
