//! Making complex numbers and taking them apart.

use bytemuck::{cast_slice, cast_slice_mut};
use ringstep_ir::{BinaryOp, Expr, Routine, Type};
use ringstep_tensor::{Complex64, DType, Element, Result, bail};

use crate::families::common::{distinct_axes, formulas};
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op("Complex(real: T, imag: T) -> (out: Tout) {T: type = float32, Tout: type = complex64}", |cx| {
        let [re, im] = cx.inputs()?;
        cx.output(from_parts(re, im)?)
    });
    formulas!(ops, "(input: T) -> (output: Tout) {T: type = complex64, Tout: type = float32}", |cx, [x]| {
        Real => real(x)?,
        Imag => imaginary(x)?,
        Angle => imaginary(x)?.binary(BinaryOp::Atan2, real(x)?),
    });
    formulas!(ops, "(x: T) -> (y: Tout) {T: type = complex64, Tout: type = float32}", |cx, [x]| {
        ComplexAbs => magnitude(x)?,
    });
    formulas!(ops, "(input: T) -> (output: T) {T: type = complex64}", |cx, [x]| { Conj => x.conj(), });
    formulas!(ops, "(x: T, perm: Tperm) -> (y: T) {T: type, Tperm: type = int32}", |cx, [x]| {
        ConjugateTranspose => x.conj().transpose(&distinct_axes(&cx.ints(1)?, x.rank())?)?,
    });
}

/// The dtype of a complex number's parts.
pub(super) fn part_dtype(complex: DType) -> Result<DType> {
    Ok(match complex {
        DType::C64 => DType::F32,
        DType::C128 => DType::F64,
        _ => bail!(InvalidArgument, "expected complex numbers but got {complex}"),
    })
}

/// The dtype of complex numbers with such parts.
pub(super) fn complex_dtype(part: DType) -> Result<DType> {
    Ok(match part {
        DType::F32 => DType::C64,
        DType::F64 => DType::C128,
        _ => bail!(InvalidArgument, "the parts of complex numbers must be float32 or float64, not {part}"),
    })
}

fn from_parts<'b>(re: Expr<'b>, im: Expr<'b>) -> Result<Expr<'b>> {
    fn interleave<T: Element>(parts: &[&[u8]], result: &mut [u8]) {
        let pairs = cast_slice::<_, T>(parts[0]).iter().zip(cast_slice(parts[1]));
        cast_slice_mut::<_, T>(result)
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(pairs)
            .for_each(|(to, (&re, &im))| *to = [re, im]);
    }
    let (shape, dtype) = (re.shape().broadcast(&im.shape())?, complex_dtype(re.dtype())?);
    Routine::new(
        "complex",
        Type::new(dtype, []),
        if dtype == DType::C64 { interleave::<f32> } else { interleave::<f64> },
    )
    .taking_many()
    .with_gradient(|_, _, dy| Ok(vec![real(dy)?, imaginary(dy)?]))
    .over(shape.rank(), &[re.broadcast_to(&shape)?, im.broadcast_to(&shape)?], &[])
}

/// The routine that takes a real number from each complex one of this dtype.
fn measure(name: &str, dtype: DType, of: impl Fn(Complex64) -> f64 + Send + Sync + 'static) -> Result<Routine> {
    fn each<T: Element + Into<f64>>(numbers: &[u8], result: &mut [u8], of: impl Fn(Complex64) -> f64) {
        let pairs = cast_slice_mut::<_, T>(result).iter_mut().zip(cast_slice::<_, T>(numbers).as_chunks().0);
        pairs.for_each(|(to, &[re, im])| *to = T::from_f64(of(Complex64::new(re.into(), im.into()))));
    }
    let compute = move |x: &[&[u8]], result: &mut [u8]| match dtype {
        DType::C64 => each::<f32>(x[0], result, &of),
        _ => each::<f64>(x[0], result, &of),
    };
    Ok(Routine::new(name, Type::new(part_dtype(dtype)?, []), compute).taking_many())
}

pub(in crate::families) fn real(x: Expr<'_>) -> Result<Expr<'_>> {
    Ok(x.cast(part_dtype(x.dtype())?))
}

fn imaginary(x: Expr<'_>) -> Result<Expr<'_>> {
    measure("imaginary", x.dtype(), |z| z.im)?
        .with_gradient(|_, _, dy| Ok(vec![from_parts(dy.literal(0.0), dy)?]))
        .over(x.rank(), &[x], &[])
}

/// The absolute value, as a real number. Its gradient at zero is zero.
pub(super) fn magnitude(x: Expr<'_>) -> Result<Expr<'_>> {
    let routine = match x.dtype() {
        // In double precision the squares cannot overflow, and they are far cheaper than `hypot`.
        DType::C64 => measure("magnitude", x.dtype(), |z| {
            if z.re.is_infinite() | z.im.is_infinite() { f64::INFINITY } else { z.norm_sqr().sqrt() }
        })?,
        DType::C128 => measure("magnitude", x.dtype(), Complex64::norm)?,
        _ => return Ok(x.abs()),
    };
    let routine = routine.with_gradient(|x, y, dy| {
        let scale = dy / y.unless(y.equal(0.0), 1.0);
        Ok(vec![from_parts(real(x[0])? * scale, imaginary(x[0])? * scale)?])
    });
    routine.costing(4).over(x.rank(), &[x], &[])
}
