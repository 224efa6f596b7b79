//! The conversions of dtype and shape that lose nothing, or only what is customary.

use ringstep_data::Places;
use ringstep_tensor::{DType, Element, PartialShape, Result, Shape, Tensor, bail, dispatch, ensure};

use crate::TensorInfo;

/// An element that is not acceptable.
pub struct Offender {
    pub row: usize,
    /// The element as text.
    pub value: String,
}

/// The first element of a numeric tensor whose real part `is_bad`.
pub fn first_where(tensor: &Tensor, is_bad: impl Fn(f64) -> bool) -> Option<Offender> {
    /// A stretch is checked without stopping early, which lets the compiler use vector instructions.
    const STRETCH: usize = 256;
    dispatch!(plain tensor.dtype(), T => {
        let (values, is_bad) = (tensor.values::<T>().ok()?, |value: &T| is_bad(value.to_f64()));
        let has_bad = |stretch: &[T]| stretch.iter().fold(false, |found, value| found | is_bad(value));
        let start = values.chunks(STRETCH).position(has_bad)? * STRETCH;
        let at = start + values[start..].iter().position(is_bad)?;
        Some(Offender { row: at / tensor.shape().iter().skip(1).product::<usize>(), value: values[at].to_string() })
    }, else None)
}

/// The first NaN or infinity.
pub fn first_non_finite(tensor: &Tensor) -> Option<Offender> {
    tensor.dtype().is_float().then(|| first_where(tensor, |value| !value.is_finite()))?
}

/// Numbers as another dtype, if [`check_dtype`] allows it.
pub fn to_dtype(array: &Tensor, dtype: DType, places: &Places) -> Result<Tensor> {
    check_dtype(array, dtype, places).and_then(|()| array.cast(dtype))
}

/// Floats may be rounded to narrower floats, but nothing may overflow or lose a fraction.
pub fn check_dtype(array: &Tensor, dtype: DType, places: &Places) -> Result<()> {
    let from = array.dtype();
    let fits_any_float = from.is_integer() || from == DType::Bool;
    if from == dtype || (fits_any_float && matches!(dtype, DType::F32 | DType::F64)) {
        return Ok(());
    }
    if let Some(text) = array.strings().ok().and_then(<[_]>::first) {
        let text = String::from_utf8_lossy(text);
        bail!(InvalidArgument, "its {} holds the string \"{text:.40}\", and {dtype} is needed", places.name(0));
    }
    let convertible = from.is_plain() && dtype.is_plain() && (dtype.is_complex() || !from.is_complex());
    ensure!(convertible, "it is {from}, which cannot become {dtype}");
    let offender = if dtype.is_integer() || dtype == DType::Bool {
        let bits = if dtype == DType::Bool { 1 } else { 8 * dtype.size() as i32 };
        let is_signed = dtype.is_integer() && !dtype.is_unsigned();
        let range = if is_signed { -2f64.powi(bits - 1)..2f64.powi(bits - 1) } else { 0.0..2f64.powi(bits) };
        first_where(array, |value| !range.contains(&value) || (from.is_float() && value.fract() != 0.0))
    } else {
        let largest = match dtype {
            DType::F16 => ringstep_tensor::f16::MAX.to_f64(),
            DType::BF16 => ringstep_tensor::bf16::MAX.to_f64(),
            DType::F32 | DType::C64 => f32::MAX.into(),
            _ => f64::MAX,
        };
        first_where(array, |value| value.is_finite() && value.abs() > largest)
    };
    if let Some(Offender { row, value }) = offender {
        bail!(InvalidArgument, "it is {from}, and its {} holds {value}, which {dtype} cannot hold", places.name(row));
    }
    Ok(())
}

/// Columns of this dtype with as many rows each, as one tensor of shape `[rows, values]`.
pub fn side_by_side(columns: &[Tensor], dtype: DType) -> Result<Tensor> {
    /// Few enough that their part of the result stays in the cache from one column to the next.
    const ROWS_AT_ONCE: usize = 32;
    fn weave<T: Clone>(columns: &[(&[T], usize)], target: &mut [T], total: usize) {
        for (stretch, rows) in target.chunks_mut((ROWS_AT_ONCE * total).max(1)).enumerate() {
            let (first, mut start, mut rest) = (stretch * ROWS_AT_ONCE, 0, columns);
            while let [(values, width), later @ ..] = rest {
                let rows = rows.chunks_exact_mut(total);
                // Most columns have one value a row, and four of those take one write.
                if let [(a, 1), (b, 1), (c, 1), (d, 1), later @ ..] = rest {
                    let four = [a, b, c, d].map(|values| &values[first..][..rows.len()]);
                    for (at, row) in rows.enumerate() {
                        row[start..][..4].clone_from_slice(&four.map(|values| values[at].clone()));
                    }
                    (start, rest) = (start + 4, later);
                    continue;
                }
                match *width {
                    0 => {}
                    1 => rows.zip(&values[first..]).for_each(|(row, value)| row[start].clone_from(value)),
                    width => rows
                        .zip(values[first * width..].chunks(width))
                        .for_each(|(row, own)| row[start..][..width].clone_from_slice(own)),
                }
                (start, rest) = (start + width, later);
            }
        }
    }
    let width = |column: &Tensor| column.shape().iter().skip(1).product::<usize>();
    let shape = [columns.first().map_or(0, |column| column.shape()[0]), columns.iter().map(width).sum()];
    if let [only] = columns {
        return only.reshape(shape);
    }
    dispatch!(plain dtype, T => {
        let values = columns.iter().map(|column| Ok((column.values::<T>()?, width(column))));
        let mut joined = Tensor::zeros(dtype, shape)?;
        weave(&values.collect::<Result<Vec<_>>>()?, joined.values_mut()?, shape[1]);
        Ok(joined)
    }, else {
        let strings = columns.iter().map(|column| Ok((column.strings()?, width(column))));
        let mut joined = vec![Default::default(); shape[0] * shape[1]];
        weave(&strings.collect::<Result<Vec<_>>>()?, &mut joined, shape[1]);
        Tensor::from_strings(shape, joined)
    })
}

/// An array in a shape that the input admits. As in Keras, a last axis of size 1 is added or dropped if need be.
pub fn to_shape(array: &Tensor, input: &TensorInfo, batched: bool) -> Result<Tensor> {
    let shape = array.shape();
    let admits = |shape: &[usize]| match input.shape.0.as_deref() {
        Some([_, row @ ..]) if batched => shape.get(1..).is_some_and(|own| PartialShape(Some(row.into())).admits(own)),
        _ => input.shape.admits(shape),
    };
    if admits(shape) {
        return Ok(array.clone());
    }
    let adds_axis = input.shape.0.as_ref().is_some_and(|sizes| sizes.last() == Some(&Some(1)));
    let longer: Shape = shape.iter().copied().chain([1]).collect();
    match &shape[..] {
        [_, ..] if adds_axis && admits(&longer) => array.reshape(longer),
        [shorter @ .., 1] if !shorter.is_empty() && admits(shorter) => array.reshape(shorter),
        _ => bail!(InvalidArgument, "it has the shape {shape}, and the input takes {}", input.shape),
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn columns_of_any_widths_go_side_by_side() {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        for _ in 0..100 {
            let (rows, count, mut total) = (random.random_range(0..100), random.random_range(1..12), 0);
            // Each element tells its row and its place in the joined row.
            let numbered = |places: std::ops::Range<i32>| {
                let values = (0..rows as i32).flat_map(|row| places.clone().map(move |place| row * 100 + place));
                Tensor::new([rows, places.len()], &Vec::from_iter(values)).unwrap()
            };
            let columns = Vec::from_iter((0..count).map(|_| {
                let start = total;
                total += [0, 1, 1, 1, 1, 1, 1, 3][random.random_range(0..8)];
                numbered(start..total)
            }));
            assert_eq!(side_by_side(&columns, DType::I32).unwrap(), numbered(0..total));
        }
    }

    #[test]
    fn the_first_bad_element_is_found_wherever_it_is() {
        for at in [0, 255, 256, 700, 998] {
            let mut values = [0f32; 1000];
            (values[at], values[999]) = (f32::INFINITY, f32::NAN);
            let found = first_non_finite(&Tensor::new([500, 2], &values).unwrap()).unwrap();
            assert_eq!((found.row, &found.value[..]), (at / 2, "inf"));
        }
    }
}
