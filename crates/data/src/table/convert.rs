//! Turning columns of text into a tensor of numbers.

use ringstep_tensor::{DType, Element, Error, Result, Tensor, bail, dispatch, error};

use super::number::{self, Mark, Number};
use super::{Column, Table};

/// Rows are filled in blocks of about this many elements, which stay in the second-level cache across columns.
const BLOCK_ELEMENTS: usize = 64 << 10;
/// A float beyond this may not be the integer that was written.
const MAX_EXACT_FLOAT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
const MAX_QUOTED_CHARACTERS: usize = 40;

/// How to read one column.
#[derive(Clone, Copy)]
struct Notation {
    mark: Mark,
    /// Whether the column itself proves its mark. If not, the other mark is ambiguous rather than a group separator.
    proven: bool,
}

impl Table {
    /// These columns as a tensor of shape `[rows, columns]`.
    ///
    /// A cell that is missing, ambiguous, not a number or not a value of the dtype is an error that gives its place.
    pub fn numbers(&self, columns: &[usize], dtype: DType) -> Result<Tensor> {
        dispatch!(plain dtype, T => self.convert::<T>(columns), else bail!(InvalidArgument, "{dtype} is not numeric"))
    }

    fn convert<T: Element>(&self, columns: &[usize]) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(T::DTYPE, [self.rows(), columns.len()])?;
        let width = columns.len().max(1);
        let block_rows = (BLOCK_ELEMENTS / width).max(16);
        let notations = self.notations(columns);
        let mut cursors: Vec<_> = columns.iter().map(|&column| self.columns[column].cells()).collect();
        for (block, values) in tensor.values_mut::<T>()?.chunks_mut(block_rows * width).enumerate() {
            for (at, (cells, &notation)) in cursors.iter_mut().zip(&notations).enumerate() {
                for (row, (slot, cell)) in values[at..].iter_mut().step_by(width).zip(cells).enumerate() {
                    let failure = || self.failure(block * block_rows + row, columns[at], cell, notation, T::DTYPE);
                    *slot = notation.parse(cell).and_then(fit).ok_or_else(failure)?;
                }
            }
        }
        Ok(tensor)
    }

    /// A column whose cells all look like `1.234` or `1,234` follows the rest of the file.
    fn notations(&self, columns: &[usize]) -> Vec<Notation> {
        let marks = self.marks.get_or_init(|| self.columns.iter().map(proven_mark).collect());
        let (points, commas) = (marks.contains(&Some(Mark::Point)), marks.contains(&Some(Mark::Comma)));
        let notation = |&column: &usize| {
            // Spreadsheets separate with semicolons where the comma is the decimal mark.
            let suggests_comma = commas || (self.separator == b';' && self.columns[column].0.contains(','));
            let guess = if suggests_comma && !points { Mark::Comma } else { Mark::Point };
            Notation { mark: marks[column].unwrap_or(guess), proven: marks[column].is_some() }
        };
        columns.iter().map(notation).collect()
    }

    #[cold]
    fn failure(&self, row: usize, column: usize, cell: &str, notation: Notation, dtype: DType) -> Error {
        let mut shown: String = cell.chars().take(MAX_QUOTED_CHARACTERS).collect();
        shown.extend((shown.len() < cell.len()).then_some('…'));
        let cause = match notation.parse(cell) {
            Some(Number::Float(value)) if value.fract() != 0.0 && dtype.is_integer() => {
                format!("{shown:?} is not a whole number, which {dtype} needs")
            }
            Some(_) => format!("{shown:?} does not fit in {dtype}"),
            None if cell.is_empty() => "the cell is empty; fill it in or remove the row".into(),
            None if number::is_missing(cell) => format!("{shown:?} is a missing value; fill it in or remove the row"),
            None if !number::is_number(cell) => format!("{shown:?} is not a number"),
            None if notation.proven => format!("{shown:?} has another decimal mark than the cells above it"),
            None => format!("{shown:?} could be a decimal or be in thousands; save it without thousands separators"),
        };
        error!(
            InvalidArgument,
            "{}: line {}, column `{}`: {cause}",
            self.path.display(),
            self.line(row),
            self.names[column]
        )
    }
}

fn proven_mark(column: &Column) -> Option<Mark> {
    memchr::memchr2(b'.', b',', column.0.as_bytes())?;
    column.cells().find_map(number::proven_mark)
}

impl Notation {
    #[inline(always)]
    fn parse(self, cell: &str) -> Option<Number> {
        let other = self.mark.other().character() as u8;
        number::short_decimal(cell, self.mark).or_else(|| {
            number::parse(cell, self.mark).filter(|_| self.proven || cell.bytes().all(|byte| byte != other))
        })
    }
}

/// The number as a `T`, unless that would wrap, overflow or drop a fraction.
#[inline]
fn fit<T: Element>(number: Number) -> Option<T> {
    let is_whole = T::DTYPE.is_integer() || T::DTYPE == DType::Bool;
    let finite = |value: f64| Some(T::from_f64(value)).filter(|element| element.to_f64().is_finite());
    let integer = match number {
        Number::Integer(value) if !is_whole => {
            return finite(i64::try_from(value).map_or_else(|_| wide_to_float(value), |short| short as f64));
        }
        Number::Float(value) if !is_whole => return finite(value),
        Number::Integer(value) => value,
        Number::Float(value) => (value.fract() == 0.0 && value.abs() < MAX_EXACT_FLOAT).then_some(value as i128)?,
    };
    let element = T::from_i64(integer as i64);
    let kept = if T::DTYPE == DType::U64 { i128::from(element.to_i64() as u64) } else { element.to_i64().into() };
    (kept == integer).then_some(element)
}

/// Kept out of line, or the compiler makes this slow conversion for every cell.
#[cold]
#[inline(never)]
fn wide_to_float(value: i128) -> f64 {
    value as f64
}
