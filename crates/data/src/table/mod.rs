//! CSV and TSV files, as people save them.

mod convert;
mod layout;
mod number;
mod records;

use std::path::Path;
use std::sync::Arc;

use ringstep_tensor::{DType, Result, Tensor, ensure};

use self::convert::Notation;
use self::layout::{Layout, mostly_numbers};
use self::records::{Records, after_last_record};
use crate::block::{Piece, Pieces, pieces};
use crate::file::Extent;
use crate::source::Reader;
use crate::text::{Chunk, Chunks};
use crate::{Block, Content, Field, Pace, Places};

/// The cells of this many rows decide whether a column holds numbers.
const VOTING_ROWS: usize = 256;

/// What the start of a file tells about all of it.
#[derive(Debug)]
struct Dialect {
    layout: Layout,
    /// One for each column.
    notations: Vec<Notation>,
}

#[derive(Debug)]
pub struct Csv {
    file: Extent,
    dialect: Arc<Dialect>,
    fields: Vec<Field>,
}

impl Csv {
    pub fn open(path: &Path, file: Extent) -> Result<Self> {
        let (head, is_whole) = Chunks::head(&file)?;
        let text = head.text()?;
        let layout = Layout::detect(text, if crate::extension(path) == "tsv" { b'\t' } else { b',' })?;
        let end = after_last_record(text.as_bytes(), layout.separator).filter(|_| !is_whole).unwrap_or(text.len());
        let mut records = Records::split(&text[..end], layout.separator, 1, usize::MAX)?;
        records.drop_through(layout.header_line.unwrap_or(0));
        // One typing error does not turn numbers into class names: it is reported when they are read.
        let field = |(name, column)| {
            let is_numeric = mostly_numbers(records.iter().take(VOTING_ROWS).map(|record| record.cell(column)));
            Field::new(name, if is_numeric { DType::F64 } else { DType::String }, [])
        };
        let fields = layout.names.iter().zip(layout.fields.clone()).map(field).collect();
        let notations = Notation::of_columns(&records, &layout);
        Ok(Self { file, dialect: Dialect { layout, notations }.into(), fields })
    }
}

impl Reader for Csv {
    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn has_header(&self) -> bool {
        self.dialect.layout.header_line.is_some()
    }

    fn pieces(&self, wanted: &[usize], pace: Pace) -> Result<Pieces> {
        let (mut chunks, dialect, wanted) = (Chunks::new(&self.file)?, self.dialect.clone(), Arc::<[_]>::from(wanted));
        Ok(pieces(move || {
            let chunk = chunks.next(pace.block_bytes, |text| after_last_record(text, dialect.layout.separator))?;
            let (dialect, wanted) = (dialect.clone(), wanted.clone());
            Ok(chunk.map(|chunk| Box::new(move || Table::block(&chunk, dialect, wanted)) as Piece))
        }))
    }
}

/// Rows of text, which become numbers when they are asked for. Columns are counted among those of the scan.
#[derive(Debug)]
pub struct Table {
    records: Records,
    dialect: Arc<Dialect>,
    wanted: Arc<[usize]>,
}

impl Table {
    fn block(chunk: &Chunk, dialect: Arc<Dialect>, wanted: Arc<[usize]>) -> Result<Block> {
        let Layout { separator, header_line, ref fields, .. } = dialect.layout;
        let mut records = Records::split(chunk.text()?, separator, chunk.line, usize::MAX)?;
        records.drop_through(header_line.unwrap_or(0));
        for record in records.iter() {
            let found = if record.len() > fields.end { record.used_len().max(fields.end) } else { record.len() };
            ensure!(
                found == fields.end,
                "line {}: expected {} fields separated by {:?}, but found {found}",
                record.line,
                fields.end,
                char::from(separator)
            );
        }
        let places = Places::of_lines(records.iter().map(|record| record.line));
        Ok(Block { content: Content::Text(Self { records, dialect, wanted }), places })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.records.iter().len()
    }

    /// A column's position in a record.
    fn position(&self, column: usize) -> usize {
        self.dialect.layout.fields.start + self.wanted[column]
    }

    /// A column's cells as a string tensor of shape `[rows]`. An empty cell is an empty string.
    pub fn strings(&self, column: usize) -> Result<Tensor> {
        let position = self.position(column);
        Tensor::from_strings([self.rows()], self.records.iter().map(|record| record.cell(position).into()).collect())
    }
}
