//! Collecting the JSON values of one column, which must all have one shape.

use std::fmt::{self, Display};

use ringstep_tensor::{DType, Shape, Tensor};
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::{FILL_IN, Field};

/// A float holds every integer up to this.
const MAX_EXACT: u64 = 1 << f64::MANTISSA_DIGITS;

/// Integers stay exact until a fraction comes.
enum Values {
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    Strings(Vec<Vec<u8>>),
}

pub struct Column<'f> {
    field: &'f Field,
    values: Values,
    pub rows: usize,
}

impl<'f> Column<'f> {
    pub fn new(field: &'f Field) -> Self {
        let values =
            if field.dtype == DType::String { Values::Strings(Vec::new()) } else { Values::Integers(Vec::new()) };
        Self { field, values, rows: 0 }
    }

    pub fn next_row(&mut self) -> Part<'_, 'f> {
        self.rows += 1;
        Part { shape: &self.field.row, column: self }
    }

    #[cold]
    pub fn refusal<E: Error>(&self, cause: impl Display) -> E {
        E::custom(format_args!("column `{}`: {cause}", self.field.name))
    }

    #[cold]
    fn misshapen<E: Error>(&self) -> E {
        self.refusal(format_args!("its shape is not {}, as on the first line; pad lists to one length", self.field.row))
    }

    #[cold]
    fn inexact<E: Error>(&self, integer: impl Display) -> E {
        self.refusal(format_args!("the integer {integer} cannot be kept exact beside the column's other numbers"))
    }

    pub fn finish(self) -> ringstep_tensor::Result<Tensor> {
        let shape: Shape = [self.rows].iter().chain(self.field.row.iter()).copied().collect();
        match self.values {
            Values::Integers(values) => Tensor::new(shape, &values),
            Values::Floats(values) => Tensor::new(shape, &values),
            Values::Strings(values) => Tensor::from_strings(shape, values.into_iter().map(Into::into).collect()),
        }
    }
}

/// A row of a column, or a list or an element in it.
pub struct Part<'a, 'f> {
    column: &'a mut Column<'f>,
    shape: &'f [usize],
}

impl<'de> DeserializeSeed<'de> for Part<'_, '_> {
    type Value = ();

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Part<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number, a string or a list")
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.visit_i64(value.into())
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        let value = i64::try_from(value).map_err(|_| self.column.inexact(value))?;
        self.visit_i64(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        match &mut self.column.values {
            Values::Integers(values) if self.shape.is_empty() => values.push(value),
            Values::Floats(_) if value.unsigned_abs() > MAX_EXACT => return Err(self.column.inexact(value)),
            _ => return self.visit_f64(value as f64),
        }
        Ok(())
    }

    #[inline]
    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        match &mut self.column.values {
            _ if !self.shape.is_empty() => return Err(self.column.misshapen()),
            Values::Floats(values) => values.push(value),
            Values::Integers(values) => {
                if let Some(&large) = values.iter().find(|integer| integer.unsigned_abs() > MAX_EXACT) {
                    return Err(self.column.inexact(large));
                }
                self.column.values =
                    Values::Floats(values.iter().map(|&integer| integer as f64).chain([value]).collect());
            }
            Values::Strings(_) => {
                return Err(self.column.refusal(format_args!("{value} is not a string, as the first line's is")));
            }
        }
        Ok(())
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<(), E> {
        match &mut self.column.values {
            _ if !self.shape.is_empty() => return Err(self.column.misshapen()),
            Values::Strings(values) => values.push(value.into()),
            _ => return Err(self.column.refusal(format_args!("\"{value:.40}\" is a string, not a number"))),
        }
        Ok(())
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Err(self.column.refusal(format_args!("null is a missing value; {FILL_IN}")))
    }

    fn visit_map<A: MapAccess<'de>>(self, _: A) -> Result<(), A::Error> {
        Err(self.column.refusal("it is an object; make each of its keys a column"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Self { column, shape: [length, shape @ ..] } = self else { return Err(self.column.misshapen()) };
        for _ in 0..*length {
            items.next_element_seed(Part { column, shape })?.ok_or_else(|| column.misshapen::<A::Error>())?;
        }
        items.next_element::<IgnoredAny>()?.map_or(Ok(()), |_| Err(column.misshapen()))
    }
}
