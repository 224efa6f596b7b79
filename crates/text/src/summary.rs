//! Tensors as `tf.strings.format` shows them.

use ringstep_tensor::{ByteString, DType, Element, Result, Tensor, dispatch};

use crate::check_size;
use crate::numbers::{Format, parse};

/// Appends a tensor in nested brackets, with only the first and the last `edge` entries of each axis.
pub fn append(tensor: &Tensor, edge: usize, out: &mut Vec<u8>) -> Result<()> {
    let shown = tensor.shape().iter().map(|&size| size.min(edge.saturating_mul(2)).max(1)).product();
    check_size(shown, 0)?;
    append_axis(tensor, 0, 0, edge, out)
}

fn append_axis(tensor: &Tensor, axis: usize, outer: usize, edge: usize, out: &mut Vec<u8>) -> Result<()> {
    let Some(&size) = tensor.shape().get(axis) else { return append_element(tensor, outer, out) };
    let gap = match tensor.shape().rank() - axis - 1 {
        0 => " ".into(),
        inner => "\n".repeat(inner) + &" ".repeat(axis + 1),
    };
    let (head, tail) = (edge.min(size), size.saturating_sub(edge).max(edge));
    let ellipsis = (tail > head && tail <= size).then_some(None);
    out.push(b'[');
    for (position, entry) in (0..head).map(Some).chain(ellipsis).chain((tail..size).map(Some)).enumerate() {
        out.extend(gap.bytes().filter(|_| position > 0 || entry.is_none()));
        match entry {
            Some(entry) => append_axis(tensor, axis + 1, outer * size + entry, edge, out)?,
            None => out.extend(b"..."),
        }
    }
    out.push(b']');
    Ok(())
}

fn append_element(tensor: &Tensor, at: usize, out: &mut Vec<u8>) -> Result<()> {
    let dtype = tensor.dtype();
    dispatch!(plain dtype, T => {
        let value = tensor.values::<T>()?[at];
        out.extend_from_slice(&match dtype {
            DType::Bool => value.to_i64().to_string().into(),
            DType::F64 => round_trip::<f64>(value.to_f64(), [15, 17]),
            _ if dtype.is_float() => round_trip::<f32>(value.to_f64(), [6, 9]),
            _ if dtype.is_complex() => {
                let [real, imaginary] = [value.to_f64(), value.imaginary()].map(|part| Format::shortest(6).float(part));
                [b"(", &real[..], b",", &imaginary, b")"].concat().into()
            }
            _ => value.to_string().into(),
        });
    }, else append_escaped(&tensor.strings()?[at], out));
    Ok(())
}

/// With the fewer digits, if they give the value back.
fn round_trip<T: Element + std::str::FromStr>(value: f64, [few, many]: [u16; 2]) -> ByteString {
    let short = Format::shortest(few).float(value);
    if parse::<T>(&short).map(T::to_f64) == Ok(value) { short } else { Format::shortest(many).float(value) }
}

fn append_escaped(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for &byte in text {
        match byte {
            b'\n' | b'\r' | b'\t' | b'"' | b'\'' | b'\\' => out.extend(byte.escape_ascii()),
            _ if byte.is_ascii_control() => out.extend(format!("\\{byte:03o}").bytes()),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
}
