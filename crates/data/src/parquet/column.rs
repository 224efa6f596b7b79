//! One column of one row group, and the levels that say where its lists end and its values are missing.

use std::ops::Range;

use parquet::column::reader::ColumnReader;
use parquet::file::reader::FileReader;
use parquet::schema::types::ColumnDescPtr;
use ringstep_tensor::{Context, MAX_RANK, Result, Shape, Tensor, bail, ensure};

use super::values::{Levels, dtype_of, read_values};
use super::{File, guarded};
use crate::{FILL_IN, Field, damaged};

pub struct Column {
    about: ColumnDescPtr,
    reader: ColumnReader,
    levels: Levels,
}

/// The repetition level of each element of a row with this shape: the outermost list that it does not start anew.
fn repetitions(shape: &Shape) -> Vec<i16> {
    let strides = shape.strides();
    let level =
        |at: usize| strides.iter().position(|&stride| at.is_multiple_of(stride)).map_or(0, |axis| axis as i16 + 1);
    (0..shape.count()).map(|at| if at == 0 { 0 } else { level(at) }).collect()
}

impl Column {
    pub fn open(file: &File, group: usize, leaf: usize) -> Result<Self> {
        let about = file.metadata().file_metadata().schema_descr().column(leaf);
        let reader = guarded(|| file.get_row_group(group)?.get_column_reader(leaf))?;
        Ok(Self { about, reader, levels: Levels::default() })
    }

    /// The shape of the first row, by the first list at each depth.
    pub fn first_shape(mut self) -> Result<Shape> {
        let depth = self.about.max_rep_level();
        ensure!((depth as usize) < MAX_RANK, "its lists are nested deeper than {}", MAX_RANK - 1);
        read_values(&mut self.reader, &self.about, 1, &mut self.levels)?;
        let later = || self.levels.repetition.iter().skip(1);
        let length = |level: i16| 1 + later().take_while(|&&own| own >= level).filter(|&&own| own == level).count();
        let shape = Shape::from_iter((1..=depth).map(length));
        // Lists of several lengths are reported when they are read, if they are.
        Ok(if shape.check().is_ok() && shape.count() == self.levels.repetition.len() {
            shape
        } else {
            (0..depth).map(|_| 1).collect()
        })
    }

    /// The next rows, which have these numbers in the file.
    pub fn read(&mut self, rows: Range<usize>, field: &Field) -> Result<Tensor> {
        let Field { name, row, .. } = field;
        let dtype = dtype_of(&self.about).context(|| format!("column `{name}`"))?;
        let values = read_values(&mut self.reader, &self.about, rows.len(), &mut self.levels);
        let values = values.context(|| format!("column `{name}`"))?;
        let (Levels { definition, repetition }, width) = (&self.levels, row.count().max(1));
        let expected = if repetition.is_empty() { Vec::new() } else { repetitions(row) };
        // A longer row shows only where the next one should start.
        let misshapen = repetition.chunks(width).enumerate().find(|(_, levels)| **levels != expected[..]);
        let misshapen = misshapen.map(|(at, levels)| at.saturating_sub(usize::from(levels[0] != 0)));
        let is_absent = |&level: &i16| level != self.about.max_def_level();
        let missing = (values.count() < definition.len()).then(|| definition.iter().position(is_absent)).flatten();
        let place = |at: usize| format!("row {}, column `{name}`", rows.start + at);
        if let Some(at) = missing.map(|at| at / width).filter(|&at| misshapen.is_none_or(|other| at <= other)) {
            bail!(InvalidArgument, "{}: a value is missing; {FILL_IN}", place(at));
        }
        if let Some(at) = misshapen {
            let advice = "pad lists to one length";
            bail!(InvalidArgument, "{}: its shape is not {row}, as in the first row; {advice}", place(at));
        }
        values.reshape([&[rows.len()], &row[..]].concat()).map_err(damaged)?.cast(dtype)
    }
}
