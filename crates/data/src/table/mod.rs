//! CSV and TSV files, as people save them.

mod convert;
mod layout;
mod number;
mod records;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ringstep_tensor::{Result, Tensor, bail, ensure};

use self::layout::{Layout, mostly_numbers};
use self::number::Mark;
use self::records::{Record, Records, count_line_ends};

/// Ends each cell of a [`Column`]; no text file holds it.
const CELL_END: u8 = 0;

/// Columns of text, which become numbers when they are asked for.
///
/// Methods that take a column's or row's position panic if there is none.
#[derive(Debug)]
pub struct Table {
    path: PathBuf,
    separator: u8,
    has_header: bool,
    names: Vec<String>,
    columns: Vec<Column>,
    lines: Vec<usize>,
    /// For each column, the decimal mark that its cells prove.
    marks: OnceLock<Vec<Option<Mark>>>,
}

/// All of a column's cells in one string, so that a table takes about as much memory as its file.
#[derive(Clone, Debug, Default)]
struct Column(String);

impl Column {
    fn push(&mut self, cell: &str) {
        self.0.push_str(cell);
        self.0.push(CELL_END.into());
    }

    fn cells(&self) -> impl Iterator<Item = &str> {
        let mut rest = self.0.as_str();
        // Most cells are a few bytes, for which `split` costs several times a plain loop.
        std::iter::from_fn(move || {
            let cell = &rest[..rest.bytes().position(|byte| byte == CELL_END)?];
            rest = &rest[cell.len() + 1..];
            Some(cell)
        })
    }
}

impl Table {
    pub(crate) fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        let unreadable = memchr::memchr(CELL_END, text.as_bytes())
            .or_else(|| malformed.then(|| text.find(char::REPLACEMENT_CHARACTER))?);
        if let Some(at) = unreadable {
            let line = 1 + count_line_ends(&text.as_bytes()[..at]);
            bail!(
                InvalidArgument,
                "line {line} holds a byte that is not UTF-8 text; if this is a table, save it as CSV UTF-8"
            );
        }
        let usual = if crate::extension(path) == "tsv" { b'\t' } else { b',' };
        let Layout { separator, preamble, has_header, fields, names } = Layout::detect(&text, usual)?;

        let (mut records, mut record) = (Records::new(&text, separator), Record::default());
        (0..preamble).try_for_each(|_| records.next(&mut record).map(drop))?;
        let (mut columns, mut lines) = (vec![Column::default(); names.len()], Vec::new());
        while records.next(&mut record)? {
            let found = if record.len() > fields.end { record.used_len().max(fields.end) } else { record.len() };
            ensure!(
                found == fields.end,
                "line {}: expected {} fields separated by {:?}, but found {found}",
                record.line,
                fields.end,
                char::from(separator)
            );
            columns.iter_mut().zip(record.cells().skip(fields.start)).for_each(|(column, cell)| column.push(cell));
            lines.push(record.line);
        }
        Ok(Self { path: path.to_owned(), separator, has_header, names, columns, lines, marks: OnceLock::new() })
    }

    /// The columns' names. One that the file does not name is called by its position, from `1`.
    pub fn columns(&self) -> &[String] {
        &self.names
    }

    /// The number of rows of data.
    pub fn rows(&self) -> usize {
        self.lines.len()
    }

    /// Whether the file names its columns.
    pub fn has_header(&self) -> bool {
        self.has_header
    }

    /// The line of the file on which a row starts, counted from 1.
    pub fn line(&self, row: usize) -> usize {
        self.lines[row]
    }

    /// The column with exactly this name, or else with this name but for case, spaces and underscores.
    pub fn find(&self, name: &str) -> Result<Option<usize>> {
        fn folded(name: &str) -> impl Iterator<Item = char> {
            name.chars()
                .filter(|&character| !character.is_whitespace() && character != '_')
                .flat_map(char::to_lowercase)
        }
        let matching =
            |same: &dyn Fn(&str) -> bool| Vec::from_iter((0..self.names.len()).filter(|&at| same(&self.names[at])));
        let mut found = matching(&|other| other == name);
        if found.is_empty() {
            found = matching(&|other| folded(other).eq(folded(name)));
        }
        if let [first, second, ..] = found[..] {
            let (path, first, second) = (self.path.display(), &self.names[first], &self.names[second]);
            bail!(InvalidArgument, "{path}: two columns, `{first}` and `{second}`, both match `{name}`; rename one");
        }
        Ok(found.pop())
    }

    /// Whether most of a column's values are numbers. One typing error does not turn numbers into class names:
    /// [`numbers`](Self::numbers) reports it.
    pub fn is_numeric(&self, column: usize) -> bool {
        mostly_numbers(self.columns[column].cells())
    }

    /// A column's cells as a string tensor of shape `[rows]`. An empty cell is an empty string.
    pub fn strings(&self, column: usize) -> Result<Tensor> {
        Tensor::from_strings([self.rows()], self.columns[column].cells().map(Vec::from).collect())
    }
}
