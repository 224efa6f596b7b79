//! Results as a JSON object of nested lists.

use std::io::{self, Write};

use ringstep_tensor::{DType, Element, Result, dispatch};
use serde::ser::{Error as _, Serialize, Serializer};

use super::{Textual, Values};
use crate::Rows;

pub fn write(out: &mut impl Write, arrays: &[(String, Rows)]) -> Result<()> {
    write!(out, "{{")?;
    for (at, (name, rows)) in arrays.iter().enumerate() {
        write!(out, "{}{}:", if at > 0 { "," } else { "" }, serde_json::Value::from(name.as_str()))?;
        write_array(out, name, rows)?;
    }
    writeln!(out, "}}")?;
    Ok(out.flush()?)
}

fn write_array(out: &mut impl Write, name: &str, rows: &Rows) -> Result<()> {
    let mut before = "[";
    for part in rows.parts() {
        let part = part?;
        let Textual { shape, values, .. } = &Textual::of(name, &part)?;
        if rows.in_memory().is_some() || shape[0] == 0 {
            return Ok(serde_json::to_writer(out, &Part { values, shape, start: 0 }).map_err(io::Error::from)?);
        }
        for row in 0..shape[0] {
            out.write_all(std::mem::replace(&mut before, ",").as_bytes())?;
            let row = Part { values, shape: &shape[1..], start: row * (part.count() / shape[0]) };
            serde_json::to_writer(&mut *out, &row).map_err(io::Error::from)?;
        }
    }
    Ok(out.write_all(b"]")?)
}

/// The elements under one index into an array's leading axes.
struct Part<'a> {
    values: &'a Values<'a>,
    shape: &'a [usize],
    start: usize,
}

impl Serialize for Part<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.shape, self.values) {
            ([size, shape @ ..], values) => {
                let stride: usize = shape.iter().product();
                serializer.collect_seq((0..*size).map(|at| Part { values, shape, start: self.start + at * stride }))
            }
            ([], Values::Text(texts)) => serializer.serialize_str(texts[self.start]),
            ([], Values::Plain(tensor)) => dispatch!(plain tensor.dtype(),
                T => Scalar(tensor.values::<T>().map_err(S::Error::custom)?[self.start]).serialize(serializer),
                else serializer.serialize_unit()),
        }
    }
}

struct Scalar<T>(T);

impl<T: Element> Serialize for Scalar<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (real, imaginary) = (self.0.to_f64(), self.0.imaginary());
        match T::DTYPE {
            DType::Bool => serializer.serialize_bool(real != 0.0),
            DType::U64 => serializer.serialize_u64(self.0.to_i64() as u64),
            dtype if dtype.is_integer() => serializer.serialize_i64(self.0.to_i64()),
            DType::C64 => [Scalar(real as f32), Scalar(imaginary as f32)].serialize(serializer),
            DType::C128 => [Scalar(real), Scalar(imaginary)].serialize(serializer),
            // JSON has no such numbers. Python's `float` and JavaScript's `Number` read these spellings.
            _ if real.is_nan() => serializer.serialize_str("NaN"),
            _ if real.is_infinite() => serializer.serialize_str(if real > 0.0 { "Infinity" } else { "-Infinity" }),
            DType::F64 => serializer.serialize_f64(real),
            _ => serializer.serialize_f32(real as f32),
        }
    }
}
