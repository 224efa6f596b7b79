//! The records of delimited text, each with its line number.

use csv_core::{ReadRecordResult, ReaderBuilder};
use ringstep_tensor::{Result, bail, error};

use crate::text::{after_last_line, count_line_ends};

/// The position after the last whole record, which is the last line end outside quotes.
pub fn after_last_record(text: &[u8], separator: u8) -> Option<usize> {
    let (mut unquoted_from, mut last, mut closed_at) = (Some(0), None, None);
    for at in memchr::memchr_iter(b'"', text) {
        let Some(start) = unquoted_from else {
            (unquoted_from, closed_at) = (Some(at + 1), Some(at + 1));
            continue;
        };
        // A quote opens only at a field's start, or as the second of a doubled pair.
        if at == 0 || closed_at == Some(at) || [separator, b'\n', b'\r'].contains(&text[at - 1]) {
            (unquoted_from, last) = (None, after_last_line(text, start..at).or(last));
        }
    }
    unquoted_from.and_then(|start| after_last_line(text, start..text.len())).or(last)
}

/// One record that is not empty.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// Its fields without their quotes, and whatever follows.
    text: &'a str,
    ends: &'a [usize],
    /// The line on which it starts, counted from 1.
    pub line: usize,
}

impl<'a> Record<'a> {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// The cells, without the spaces around them.
    pub fn cells(&self) -> impl DoubleEndedIterator<Item = &'a str> + use<'a> {
        let record = *self;
        (0..self.len()).map(move |column| record.cell(column))
    }

    /// A field with any spaces around it.
    #[inline(always)]
    pub fn field(&self, column: usize) -> &'a str {
        &self.text[column.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[column]]
    }

    /// One cell; empty beyond the end.
    pub fn cell(&self, column: usize) -> &'a str {
        if column < self.len() { tidy(self.field(column)) } else { "" }
    }

    /// The number of cells up to the last that holds something.
    pub fn used_len(&self) -> usize {
        self.len() - self.cells().rev().take_while(|cell| cell.is_empty()).count()
    }
}

fn tidy(field: &str) -> &str {
    let cell = field.trim();
    // After a space, as in `1, "cat"`, the parser takes the quotes for text.
    let unquoted = cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"'));
    unquoted.filter(|_| field.starts_with(' ')).unwrap_or(cell)
}

#[derive(Debug)]
struct Bounds {
    text: usize,
    ends: std::ops::Range<usize>,
    line: usize,
}

/// The records of some text, without the empty ones.
#[derive(Debug)]
pub struct Records {
    text: String,
    ends: Vec<usize>,
    records: Vec<Bounds>,
}

impl Records {
    /// Up to `most` records of text that starts on this line.
    pub fn split(text: &str, separator: u8, mut line: usize, most: usize) -> Result<Self> {
        let (input, mut parser) = (text.as_bytes(), ReaderBuilder::new().delimiter(separator).build());
        let has_quotes = memchr::memchr(b'"', input).is_some();
        let (mut output, mut ends, mut records) = (vec![0; input.len() + 1], vec![0; input.len() / 8 + 64], Vec::new());
        let (mut read, mut written, mut ended, mut counted) = (0, 0, 0, 0);
        while records.len() < most {
            let start = read + input[read..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
            let (text_start, first_end) = (written, ended);
            let outcome = loop {
                let step = parser.read_record(&input[read..], &mut output[written..], &mut ends[ended..]);
                (read, written, ended) = (read + step.1, written + step.2, ended + step.3);
                match step.0 {
                    ReadRecordResult::OutputEndsFull => ends.resize(2 * ends.len(), 0),
                    ReadRecordResult::InputEmpty => {}
                    outcome => break outcome,
                }
            };
            if outcome != ReadRecordResult::Record {
                break;
            }
            // The parser's own count misses empty lines and CR.
            line += match &input[counted..start] {
                b"\n" | b"\r\n" => 1,
                between => count_line_ends(between),
            };
            let raw = &input[start..read];
            counted = if has_quotes { start } else { read - 1 };
            // A stray quote would swallow the following rows into one cell.
            let spans_lines = has_quotes && memchr::memchr2(b'\n', b'\r', &output[text_start..written]).is_some();
            if spans_lines && memchr::memchr_iter(b'"', raw).count() % 2 == 1 {
                bail!(InvalidArgument, "line {line}: a quote is opened and not closed");
            }
            let fields = &output[text_start..written];
            let is_solid = fields.first().is_some_and(u8::is_ascii_graphic);
            let record = || Some(Record { text: str::from_utf8(fields).ok()?, ends: &ends[first_end..ended], line });
            // `""` alone is how a table of one column writes a missing value.
            if is_solid || record().is_some_and(|record| record.used_len() > 0) || raw.trim_ascii() == b"\"\"" {
                records.push(Bounds { text: text_start, ends: first_end..ended, line });
            }
        }
        output.truncate(written);
        Ok(Self { text: String::from_utf8(output).map_err(|cause| error!(Internal, "{cause}"))?, ends, records })
    }

    /// Drops the records up to and on this line.
    pub fn drop_through(&mut self, line: usize) {
        self.records.drain(..self.records.partition_point(|record| record.line <= line));
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Record<'_>> {
        let view =
            |at: &Bounds| Record { text: &self.text[at.text..], ends: &self.ends[at.ends.clone()], line: at.line };
        self.records.iter().map(view)
    }
}
