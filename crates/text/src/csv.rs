//! Lines of CSV, by TensorFlow's rules, which refuse the stray quotes and line ends that libraries let pass.

use std::borrow::Cow;

use ringstep_tensor::{Context, Result, Tensor, bail, ensure};

use crate::Column;

/// How lines are read.
pub struct Dialect<'a> {
    /// What stands between fields.
    pub delimiter: u8,
    /// Whether a field may be in double quotes.
    pub has_quotes: bool,
    /// What means the same as an empty field.
    pub missing: &'a [u8],
    /// The fields to read, in order; all if it is empty.
    pub selected: &'a [usize],
}

impl Dialect<'_> {
    /// One tensor for each of `defaults`, which holds what an empty field becomes, or nothing if that is an error.
    pub fn read(&self, lines: &Tensor, defaults: &[Tensor]) -> Result<Vec<Tensor>> {
        let is_single = |default: &Tensor| default.shape().rank() <= 1 && default.count() <= 1;
        ensure!(defaults.iter().all(is_single), "a field can have only one default");
        let fits = self.selected.is_sorted_by(|a, b| a < b) && [0, defaults.len()].contains(&self.selected.len());
        ensure!(fits, "select_cols must rise, and have one entry for each output");
        let (mut columns, mut fields) =
            (Vec::from_iter(defaults.iter().map(|default| Column::new(default.dtype()))), Vec::new());
        for (record, line) in lines.strings()?.iter().enumerate() {
            fields.clear();
            self.split(line, &mut fields).context(|| format!("record {record}"))?;
            ensure!(
                fields.len() == columns.len(),
                "record {record} has {} fields, not {}",
                fields.len(),
                columns.len()
            );
            for (at, ((field, column), default)) in fields.iter().zip(&mut columns).zip(defaults).enumerate() {
                if field.is_empty() || **field == *self.missing {
                    ensure!(default.count() == 1, "field {at} of record {record} is missing, and has no default");
                    column.extend(default);
                } else {
                    column.push_text(field).context(|| format!("field {at} of record {record}"))?;
                }
            }
        }
        columns.into_iter().map(|column| column.into_tensor(lines.shape())).collect()
    }

    fn split<'l>(&self, line: &'l [u8], fields: &mut Vec<Cow<'l, [u8]>>) -> Result<()> {
        let (mut rest, mut position) = (line, 0);
        let mut keep = |field| {
            if self.selected.is_empty() || self.selected.get(fields.len()) == Some(&position) {
                fields.push(field);
            }
            position += 1;
            !self.selected.is_empty() && fields.len() == self.selected.len()
        };
        while let [first, after @ ..] = rest {
            let field;
            (field, rest) = match first {
                b'\n' | b'\r' => {
                    rest = after;
                    continue;
                }
                b'"' if self.has_quotes => unquoted(after)?,
                _ => {
                    let is_end = |&byte: &u8| {
                        byte == self.delimiter || matches!(byte, b'\n' | b'\r') || (self.has_quotes && byte == b'"')
                    };
                    let (field, after) = rest.split_at(rest.iter().position(is_end).unwrap_or(rest.len()));
                    (field.into(), after)
                }
            };
            let ends_well = rest.split_off_first().is_none_or(|&byte| byte == self.delimiter);
            ensure!(ends_well, "a quote or a line end is neither inside quotes nor doubled");
            if keep(field) {
                return Ok(());
            }
        }
        if line.last() == Some(&self.delimiter) {
            keep(Cow::default());
        }
        Ok(())
    }
}

/// The field that ends at the first single quote, and what follows that.
fn unquoted(mut rest: &[u8]) -> Result<(Cow<'_, [u8]>, &[u8])> {
    let mut field = Vec::new();
    loop {
        let Some(quote) = memchr::memchr(b'"', rest) else { bail!(InvalidArgument, "a quote is never closed") };
        if rest.get(quote + 1) != Some(&b'"') {
            field.extend_from_slice(&rest[..quote]);
            return Ok((field.into(), &rest[quote + 1..]));
        }
        field.extend_from_slice(&rest[..=quote]);
        rest = &rest[quote + 2..];
    }
}
