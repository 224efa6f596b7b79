//! Working out from its first rows how a table is laid out: its separator, titles, header and columns.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use ringstep_tensor::{Result, bail, ensure};

use super::number::{is_missing, is_number};
use super::records::{Record, Records};

const SEPARATORS: [u8; 4] = *b",\t;|";
/// Enough rows to outvote any block of titles.
const SAMPLE_ROWS: usize = 64;
/// Far above the widest real tables, which are images with a column for each pixel.
const MAX_COLUMNS: usize = 1 << 20;

#[derive(Debug)]
pub struct Layout {
    pub separator: u8,
    /// The line on which the header starts, if there is one. Titles are above it.
    pub header_line: Option<usize>,
    /// The fields that are columns. An unnamed index before them and empty fields after them are not.
    pub fields: Range<usize>,
    pub names: Vec<String>,
}

impl Layout {
    /// `usual` is the separator that the file's name suggests.
    pub fn detect(text: &str, usual: u8) -> Result<Self> {
        let sample = Sample::best(text, usual)?;
        let rows = &Vec::from_iter(sample.rows.iter());
        ensure!(!rows.is_empty(), "the file has no rows");
        let width = rows.iter().filter(|row| row.len() == sample.length).map(Record::used_len).fold(1, usize::max);
        ensure!(width <= MAX_COLUMNS, "it has {width} columns, beyond the limit of {MAX_COLUMNS}");

        let header = find_header(rows, width)?;
        let header_row = header.map(|at| &rows[at]);
        let name = |field: usize| header_row.map_or("", |row| row.cell(field));
        let width = width.max(header_row.map_or(0, Record::used_len));
        let is_index = header.is_some() && width > 1 && matches!(name(0), "" | "Unnamed: 0");
        let fields = usize::from(is_index)..width;
        let names = fields.clone().map(|field| match name(field) {
            "" => (field + 1).to_string(),
            // numpy.savetxt writes the header as a comment.
            name if field == 0 => name.strip_prefix("# ").unwrap_or(name).to_owned(),
            name => name.to_owned(),
        });
        Ok(Self {
            separator: sample.separator,
            header_line: header_row.map(|row| row.line),
            names: names.collect(),
            fields,
        })
    }
}

/// The first rows, split at one separator.
struct Sample {
    separator: u8,
    rows: Records,
    /// The most common number of fields, and how many rows have it.
    length: usize,
    agreeing: usize,
}

impl Sample {
    fn take(text: &str, separator: u8) -> Result<Self> {
        let (rows, mut votes) = (Records::split(text, separator, 1, SAMPLE_ROWS)?, BTreeMap::new());
        rows.iter().for_each(|row| *votes.entry(row.len()).or_insert(0) += 1);
        let (length, agreeing) = votes.into_iter().max_by_key(|&(_, count)| count).unwrap_or_default();
        Ok(Self { separator, rows, length, agreeing })
    }

    /// The right separator gives the most rows of one length, and among equals the most numbers.
    fn score(&self) -> (usize, usize) {
        let cells = || self.rows.iter().flat_map(|row| row.cells());
        (self.agreeing, cells().filter(|cell| is_number(cell)).count() * 1000 / cells().count().max(1))
    }

    fn best(text: &str, usual: u8) -> Result<Self> {
        let splitting = SEPARATORS.into_iter().flat_map(|separator| Self::take(text, separator));
        let mut ranked: Vec<_> = splitting.filter(|sample| sample.length > 1).collect();
        ranked.sort_by_cached_key(|sample| Reverse(sample.score()));
        if let [first, second, ..] = &ranked[..] {
            let [a, b] = [first, second].map(|sample| char::from(sample.separator));
            let remedy = "quote the cells that hold the other";
            ensure!(first.score() != second.score(), "the separator could be {a:?} or {b:?}; {remedy}");
        }
        ranked.into_iter().next().map_or_else(|| Self::take(text, usual), Ok)
    }
}

/// The header's position. Rows above it are titles; without a header, every row is data.
fn find_header(rows: &[Record], width: usize) -> Result<Option<usize>> {
    let is_sparse = |row: &Record| width > 1 && row.used_len() * 2 <= width;
    let is_full = |row: &Record| !is_sparse(row) && row.len() >= width && row.used_len() <= width + 1;
    let Some(at) = rows.iter().position(is_full) else { return Ok(None) };
    let (above, row, below) = (&rows[..at], &rows[at], &rows[at + 1..]);
    let column = |field: usize| below.iter().map(move |row| row.cell(field));
    let is_text = |cell: &str| !is_missing(cell) && !is_number(cell);
    if above.iter().any(|title| !title.cells().any(is_text)) {
        return Ok(None);
    }

    let numbers: Vec<_> = (0..width).filter(|&field| is_number(row.cell(field))).collect();
    let integers: Option<Vec<u32>> = numbers.iter().map(|&field| row.cell(field).parse().ok()).collect();
    // Columns are often named by position or by year.
    let counts_up =
        integers.as_ref().is_some_and(|all| all.windows(2).all(|pair| pair[1].checked_sub(pair[0]) == Some(1)));
    let names_numbers = (0..width).any(|field| is_text(row.cell(field)) && mostly_numbers(column(field)));
    let is_header = if names_numbers {
        counts_up || numbers.len() * 2 < width
    } else if numbers.is_empty() {
        let recurs =
            (0..width).any(|field| is_text(row.cell(field)) && column(field).any(|cell| cell == row.cell(field)));
        row.cells().any(is_text) && !recurs && above.iter().all(is_sparse)
    } else if counts_up && integers.is_some_and(|all| all[0] == 0) && !below.is_empty() {
        // pandas names unnamed columns 0, 1, 2, and writes every float with a point.
        let over_floats =
            numbers.iter().all(|&field| column(field).all(|cell| cell.contains(['.', 'e']) || cell.is_empty()));
        let evident = row.cell(0).is_empty() || (over_floats && numbers.len() > 1);
        if !evident && numbers.len() > 2 {
            bail!(
                InvalidArgument,
                "line {} counts 0, 1, 2, so it could be a header or data; add a header of words",
                row.line
            );
        }
        evident
    } else {
        false
    };
    Ok(is_header.then_some(at))
}

/// Whether most of the cells that hold a value hold a number.
pub fn mostly_numbers<'a>(cells: impl Iterator<Item = &'a str>) -> bool {
    let vote = |cell| if is_number(cell) { 1 } else { -i64::from(!is_missing(cell)) };
    cells.map(vote).sum::<i64>() > 0
}
