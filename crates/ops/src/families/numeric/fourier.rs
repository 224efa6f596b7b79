//! Fourier transforms over the last one to three axes.

use std::sync::LazyLock;

use ringstep_ir::{Expr, Routine, Type};
use ringstep_numerics::fourier::{self, Transform};
use ringstep_tensor::{DType, Result, Shape, ensure};

use super::complex::{complex_dtype, part_dtype};
use crate::Lowering;
use crate::families::common::{alike, expect_rank};
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    use Transform::{Forward, FromReal, Inverse, ToReal};
    alike!(ops, "(input: Tcomplex) -> (output: Tcomplex) {Tcomplex: type = complex64}", {
        FFT => |cx| of_complex(cx, Forward, 1),
        FFT2D => |cx| of_complex(cx, Forward, 2),
        FFT3D => |cx| of_complex(cx, Forward, 3),
        IFFT => |cx| of_complex(cx, Inverse, 1),
        IFFT2D => |cx| of_complex(cx, Inverse, 2),
        IFFT3D => |cx| of_complex(cx, Inverse, 3),
    });
    alike!(ops, "(input: complex64) -> (output: complex64)", {
        BatchFFT => |cx| of_complex(cx, Forward, 1),
        BatchFFT2D => |cx| of_complex(cx, Forward, 2),
        BatchFFT3D => |cx| of_complex(cx, Forward, 3),
        BatchIFFT => |cx| of_complex(cx, Inverse, 1),
        BatchIFFT2D => |cx| of_complex(cx, Inverse, 2),
        BatchIFFT3D => |cx| of_complex(cx, Inverse, 3),
    });
    alike!(ops, "(input: Treal, fft_length: int32) -> (output: Tcomplex) \
        {Treal: type = float32, Tcomplex: type = complex64}", {
        RFFT => |cx| with_real(cx, FromReal, 1),
        RFFT2D => |cx| with_real(cx, FromReal, 2),
        RFFT3D => |cx| with_real(cx, FromReal, 3),
    });
    alike!(ops, "(input: Tcomplex, fft_length: int32) -> (output: Treal) \
        {Treal: type = float32, Tcomplex: type = complex64}", {
        IRFFT => |cx| with_real(cx, ToReal, 1),
        IRFFT2D => |cx| with_real(cx, ToReal, 2),
        IRFFT3D => |cx| with_real(cx, ToReal, 3),
    });
}

/// Transforms the last axis. `len` is that of the signal, which a real one's spectrum is shorter than.
pub(super) fn transformed(x: Expr<'_>, transform: Transform, len: usize) -> Result<Expr<'_>> {
    transformed_along(x, 0, transform, len)
}

/// The same for the axis that has so many after it. Only a complex signal may have any.
fn transformed_along(x: Expr<'_>, later_axes: usize, transform: Transform, len: usize) -> Result<Expr<'_>> {
    use Transform::*;
    let result = match transform {
        Forward | Inverse => Type::new(part_dtype(x.dtype()).and_then(complex_dtype)?, [len]),
        FromReal => Type::new(complex_dtype(x.dtype())?, [len / 2 + 1]),
        ToReal => Type::new(part_dtype(x.dtype())?, [len]),
    };
    let is_double = matches!(x.dtype(), DType::F64 | DType::C128);
    // A plan takes memory, so it waits until the result has been given some.
    let plan = LazyLock::new(move || fourier::plan(transform, len, is_double));
    let routine = Routine::new(format!("fourier {transform:?}"), result, move |x, result| plan(x[0], result));
    let routine = routine.with_gradient(move |_, _, dy| {
        // Most bins of a real signal's spectrum stand for their mirror images too.
        let bins = dy.builder().iota(DType::I64, len / 2 + 1)?;
        let copies = ((bins * 2.0) % len as f64).not_equal(0.0).cast(DType::F64) + 1.0;
        Ok(vec![match transform {
            Forward => transformed_along(dy, later_axes, Inverse, len)? * len as f64,
            Inverse => transformed_along(dy, later_axes, Forward, len)? * (1.0 / len as f64),
            FromReal => transformed(dy * (len as f64 / copies).cast(dy.dtype()), ToReal, len)?,
            ToReal => transformed(dy, FromReal, len)? * (copies / len as f64).cast(complex_dtype(dy.dtype())?),
        }])
    });
    routine.taking_many().costing(len.max(2).ilog2() as usize).along(x.last_axis()? - later_axes, x)
}

fn along_axes(x: Expr<'_>, transform: Transform, mut axes: std::ops::Range<usize>) -> Result<Expr<'_>> {
    let last = x.last_axis()?;
    axes.try_fold(x, |x, axis| transformed_along(x, last - axis, transform, x.size(axis)?))
}

/// The input, and the first of the last `count` axes.
fn signal<'b>(cx: &mut Lowering<'_, 'b>, count: usize) -> Result<(Expr<'b>, usize)> {
    let x = cx.input(0)?;
    ensure!(x.rank() >= count, "the input must have at least {count} axes, not the shape {}", x.shape());
    Ok((x, x.rank() - count))
}

fn of_complex(cx: &mut Lowering, transform: Transform, count: usize) -> Result<()> {
    let (x, first) = signal(cx, count)?;
    cx.output(along_axes(x, transform, first..x.rank())?)
}

fn with_real(cx: &mut Lowering, transform: Transform, count: usize) -> Result<()> {
    let ((x, first), lengths) = (signal(cx, count)?, cx.shape_input(1)?);
    expect_rank(cx.input(1)?, 1, "fft_length")?;
    ensure!(lengths.rank() == count, "fft_length must have {count} elements, not {lengths}");
    let (last, len) = (x.last_axis()?, lengths[count - 1]);
    let real: Shape = [&x.shape()[..first], &lengths[..]].concat().into();
    let spectrum = real.with(last, if len == 0 { 0 } else { len / 2 + 1 });
    let (from, to) = match transform {
        Transform::FromReal => (real, Type::new(cx.attr("Tcomplex")?, spectrum)),
        _ => (spectrum, Type::new(cx.attr("Treal")?, real)),
    };
    let is_long_enough = x.shape().iter().zip(from.iter()).all(|(&size, &needed)| size == 0 || size >= needed);
    ensure!(is_long_enough, "an input of shape {} is too short for the fft_length {lengths}", x.shape());
    if x.count() == 0 || to.count() == 0 {
        return cx.output(cx.builder().zeros(&to)?);
    }
    let x = x.slice(ringstep_ir::Span::whole(&from))?;
    cx.output(match transform {
        Transform::FromReal => along_axes(transformed(x, transform, len)?, Transform::Forward, first..last)?,
        _ => transformed(along_axes(x, Transform::Inverse, first..last)?, transform, len)?,
    })
}
