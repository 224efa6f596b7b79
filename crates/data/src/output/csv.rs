//! Results as a table.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::Write as _;
use std::io::{self, Write};

use ringstep_tensor::{Element, Result, dispatch, ensure};

use super::{Textual, Values, textual};
use crate::Rows;

/// About how much of the results is in memory at a time.
const PART_BYTES: usize = 1 << 20;

impl Textual<'_> {
    fn rows(&self) -> usize {
        self.shape.first().copied().unwrap_or(1)
    }

    fn width(&self) -> usize {
        self.shape.iter().skip(1).product()
    }

    fn column_names(&self) -> Vec<String> {
        match self.shape {
            [] | [_] => vec![self.name.to_owned()],
            _ => (0..self.width()).map(|at| format!("{}_{at}", self.name)).collect(),
        }
    }
}

/// The number of rows, which all arrays must agree on.
fn count_rows(arrays: &[Textual]) -> Result<usize> {
    let Some(first) = arrays.first() else { return Ok(0) };
    for other in arrays {
        ensure!(
            other.rows() == first.rows(),
            "`{}` has shape {:?} and `{}` has {:?}, so they are not rows of one table; write a .json or .npz file",
            first.name,
            first.shape,
            other.name,
            other.shape
        );
    }
    Ok(first.rows())
}

/// The names of the columns, if these arrays make a table.
pub fn header(arrays: &[Textual]) -> Result<Vec<String>> {
    count_rows(arrays)?;
    let (names, mut seen) = (Vec::from_iter(arrays.iter().flat_map(Textual::column_names)), HashSet::new());
    for name in &names {
        ensure!(seen.insert(name), "two columns would be named `{name}`; write a .json or .npz file");
    }
    Ok(names)
}

pub fn write_all(out: &mut impl Write, arrays: &[(String, Rows)]) -> Result<()> {
    let count = arrays.iter().map(|(_, rows)| rows.shape().first().copied().unwrap_or(1)).max().unwrap_or(0);
    let step = PART_BYTES.div_ceil(arrays.iter().map(|(_, rows)| rows.row_bytes()).fold(1, usize::saturating_add));
    for start in (0..count.max(1)).step_by(step) {
        let part = |(name, rows): &(String, Rows)| match rows.in_memory().filter(|_| count <= step) {
            Some(whole) => Ok((name.clone(), whole.clone())),
            None => Ok((name.clone(), rows.read(start..count.min(start + step))?)),
        };
        let parts = arrays.iter().map(part).collect::<Result<Vec<_>>>()?;
        let columns = textual(&parts)?;
        write(out, (start == 0).then(|| header(&columns)).transpose()?, &columns)?;
    }
    Ok(())
}

pub fn write(out: &mut impl Write, header: Option<Vec<String>>, arrays: &[Textual]) -> Result<()> {
    let (rows, mut writer) = (count_rows(arrays)?, csv::Writer::from_writer(out));
    if let Some(names) = header.filter(|_| !arrays.is_empty()) {
        writer.write_record(names.iter().map(|name| inert(name).into_owned())).map_err(io::Error::from)?;
    }
    let mut number = String::new();
    for row in 0..rows {
        for array in arrays {
            let width = array.width();
            for at in row * width..(row + 1) * width {
                let cell = match &array.values {
                    Values::Text(texts) => inert(texts[at]),
                    Values::Plain(tensor) => {
                        let dtype = tensor.dtype();
                        dispatch!(plain dtype, T => spell(tensor.values::<T>()?[at], &mut number), else "".into())
                    }
                };
                writer.write_field(&*cell).map_err(io::Error::from)?;
            }
        }
        writer.write_record(None::<&str>).map_err(io::Error::from)?;
    }
    Ok(writer.flush()?)
}

fn spell<T: Element>(value: T, buffer: &mut String) -> Cow<'_, str> {
    buffer.clear();
    // For floats, `Debug` gives the shortest text that reads back the same, with an exponent where that helps.
    // The parentheses are Python's way to write a complex number, and keep a spreadsheet from computing it.
    let written = match T::DTYPE {
        dtype if dtype.is_float() => write!(buffer, "{value:?}"),
        dtype if dtype.is_complex() => write!(buffer, "({}{:+}j)", value.to_f64(), value.imaginary()),
        _ => write!(buffer, "{value}"),
    };
    written.expect("a string accepts any text");
    buffer.as_str().into()
}

/// Text that a spreadsheet shows and does not compute: a leading apostrophe goes before anything like a formula.
fn inert(text: &str) -> Cow<'_, str> {
    let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    let is_number = || text.parse().is_ok_and(f64::is_finite);
    if is_formula && !is_number() { format!("'{text}").into() } else { text.into() }
}
