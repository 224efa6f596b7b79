//! The records of delimited text, each with its line number.

use csv::{Reader, ReaderBuilder, StringRecord};
use ringstep_tensor::{Result, bail, error};

/// The number of line ends, whether they are LF, CRLF or CR.
pub fn count_line_ends(text: &[u8]) -> usize {
    memchr::memchr2_iter(b'\n', b'\r', text).filter(|&at| !text[at..].starts_with(b"\r\n")).count()
}

/// One record that is not empty.
#[derive(Clone, Default)]
pub struct Record {
    fields: StringRecord,
    /// The line on which it starts, counted from 1.
    pub line: usize,
}

impl Record {
    pub fn len(&self) -> usize {
        self.fields.len()
    }

    /// The cells, without the spaces around them.
    pub fn cells(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.fields.iter().map(tidy)
    }

    /// One cell; empty beyond the end.
    pub fn cell(&self, column: usize) -> &str {
        self.fields.get(column).map_or("", tidy)
    }

    /// The number of cells up to the last that holds something.
    pub fn used_len(&self) -> usize {
        self.len() - self.cells().rev().take_while(|cell| cell.is_empty()).count()
    }
}

#[inline]
fn tidy(field: &str) -> &str {
    let is_solid = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_graphic);
    if is_solid(field.as_bytes().first()) && is_solid(field.as_bytes().last()) { field } else { trim(field) }
}

#[inline(never)]
fn trim(field: &str) -> &str {
    let cell = field.trim();
    // After a space, as in `1, "cat"`, the parser takes the quotes for text.
    let unquoted = cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"'));
    unquoted.filter(|_| field.starts_with(' ')).unwrap_or(cell)
}

pub struct Records<'a> {
    text: &'a [u8],
    reader: Reader<&'a [u8]>,
    /// The start of the last record, and its line. The parser's own count misses empty lines and CR.
    counted: (usize, usize),
}

impl<'a> Records<'a> {
    pub fn new(text: &'a str, separator: u8) -> Self {
        let text = text.as_bytes();
        let reader = ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text);
        Self { text, reader, counted: (0, 1) }
    }

    /// Reads the next record, passing over empty ones. Gives false at the end.
    pub fn next(&mut self, record: &mut Record) -> Result<bool> {
        loop {
            let before = self.reader.position().byte() as usize;
            if !self.reader.read_record(&mut record.fields).map_err(|cause| error!(DataLoss, "{cause}"))? {
                return Ok(false);
            }
            let raw = &self.text[before..self.reader.position().byte() as usize];
            let start = before + raw.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
            record.line = self.counted.1 + count_line_ends(&self.text[self.counted.0..start]);
            self.counted = (start, record.line);

            // A stray quote would swallow the following rows into one cell.
            let spans_lines = memchr::memchr2(b'\n', b'\r', record.fields.as_slice().as_bytes()).is_some();
            if spans_lines && memchr::memchr_iter(b'"', raw).count() % 2 == 1 {
                bail!(InvalidArgument, "line {}: a quote is opened and not closed", record.line);
            }
            // `""` alone is how a table of one column writes a missing value.
            if record.cells().any(|cell| !cell.is_empty()) || raw.trim_ascii() == b"\"\"" {
                return Ok(true);
            }
        }
    }
}
