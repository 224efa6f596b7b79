//! Turning columns of text into a tensor of numbers.

use ringstep_tensor::{DType, Element, Error, Result, Tensor, bail, dispatch, error};

use super::Table;
use super::layout::Layout;
use super::number::{self, Mark, Number};
use super::records::{Record, Records};
use crate::FILL_IN;

/// A float beyond this may not be the integer that was written.
const MAX_EXACT_FLOAT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
const MAX_QUOTED_CHARACTERS: usize = 40;

/// How to read one column.
#[derive(Clone, Copy, Debug)]
pub struct Notation {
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
        let notation = |column: usize| self.dialect.notations[self.wanted[column]];
        let reading = Vec::from_iter(columns.iter().map(|&column| (self.position(column), notation(column), column)));
        for (values, record) in tensor.values_mut::<T>()?.chunks_mut(columns.len().max(1)).zip(self.records.iter()) {
            for (slot, &(position, notation, column)) in values.iter_mut().zip(&reading) {
                *slot = match notation.parse_usual(record.field(position)) {
                    Some(value) => value,
                    None => {
                        let value = notation.parse(record.cell(position)).and_then(fit);
                        value.ok_or_else(|| self.failure(record, column, notation, T::DTYPE))?
                    }
                };
            }
        }
        Ok(tensor)
    }

    #[cold]
    fn failure(&self, record: Record, column: usize, notation: Notation, dtype: DType) -> Error {
        let cell = record.cell(self.position(column));
        let mut shown: String = cell.chars().take(MAX_QUOTED_CHARACTERS).collect();
        shown.extend((shown.len() < cell.len()).then_some('…'));
        let cause = match notation.parse(cell) {
            Some(Number::Float(value)) if value.fract() != 0.0 && dtype.is_integer() => {
                format!("{shown:?} is not a whole number, which {dtype} needs")
            }
            Some(_) => format!("{shown:?} does not fit in {dtype}"),
            None if cell.is_empty() => format!("the cell is empty; {FILL_IN}"),
            None if number::is_missing(cell) => format!("{shown:?} is a missing value; {FILL_IN}"),
            None if !number::is_number(cell) => format!("{shown:?} is not a number"),
            None if notation.proven => format!("{shown:?} has another decimal mark than the cells above it"),
            None => format!("{shown:?} could be a decimal or be in thousands; save it without thousands separators"),
        };
        let name = &self.dialect.layout.names[self.wanted[column]];
        error!(InvalidArgument, "line {}, column `{name}`: {cause}", record.line)
    }
}

impl Notation {
    /// From a file's first records. A column whose cells all look like `1.234` or `1,234` follows the others.
    pub fn of_columns(records: &Records, layout: &Layout) -> Vec<Self> {
        let marked = |position: usize| {
            let has_mark =
                move |record: &Record| position < record.len() && record.field(position).contains(['.', ',']);
            records.iter().filter(has_mark).map(move |record| record.cell(position))
        };
        let marks =
            Vec::from_iter(layout.fields.clone().map(|position| marked(position).find_map(number::proven_mark)));
        let (points, commas) = (marks.contains(&Some(Mark::Point)), marks.contains(&Some(Mark::Comma)));
        let notation = |(position, mark): (usize, &Option<Mark>)| {
            // Spreadsheets separate with semicolons where the comma is the decimal mark.
            let suggests_comma =
                commas || (layout.separator == b';' && marked(position).next().is_none_or(|cell| cell.contains(',')));
            let guess = if suggests_comma && !points { Mark::Comma } else { Mark::Point };
            Self { mark: mark.unwrap_or(guess), proven: mark.is_some() }
        };
        layout.fields.clone().zip(&marks).map(notation).collect()
    }

    /// A number as programs write it, which nearly every field is.
    #[inline(always)]
    fn parse_usual<T: Element>(self, field: &str) -> Option<T> {
        let is_long_float = || T::DTYPE.is_float() && self.mark == Mark::Point;
        number::short_decimal(field, self.mark)
            .or_else(|| is_long_float().then(|| field.parse().ok().map(Number::Float))?)
            .and_then(fit)
    }

    #[inline(never)]
    fn parse(self, cell: &str) -> Option<Number> {
        let other = self.mark.other().character() as u8;
        number::parse(cell, self.mark).filter(|_| self.proven || cell.bytes().all(|byte| byte != other))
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
