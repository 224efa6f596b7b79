//! Where rows are, as their author would look for them.

use std::path::Path;
use std::sync::Arc;

/// Beyond this many jumps in the numbering, rows are only counted, so that memory does not grow with the data.
const MAX_RUNS: usize = 1 << 16;

/// Rows that are numbered consecutively in one file.
#[derive(Clone, Debug)]
struct Run {
    row: usize,
    number: usize,
    /// Only if there are several files.
    file: Option<Arc<Path>>,
}

/// The line, record or row number of each of some rows.
#[derive(Clone, Debug, Default)]
pub struct Places {
    unit: &'static str,
    runs: Vec<Run>,
    rows: usize,
    /// The first row that has no run for want of room.
    forgotten: Option<usize>,
}

impl Places {
    pub(crate) fn counting(unit: &'static str, first: usize, rows: usize) -> Self {
        Self { unit, runs: vec![Run { row: 0, number: first, file: None }], rows, forgotten: None }
    }

    pub(crate) fn of_lines(lines: impl Iterator<Item = usize>) -> Self {
        let mut places = Self { unit: "line", ..Self::default() };
        for (row, number) in lines.enumerate() {
            places.add(Run { row, number, file: None });
            places.rows += 1;
        }
        places
    }

    pub(crate) fn set_file(&mut self, path: &Arc<Path>) {
        self.runs.iter_mut().for_each(|run| run.file = Some(path.clone()));
    }

    #[inline]
    fn add(&mut self, run: Run) {
        let continues = |last: &Run| last.number + (run.row - last.row) == run.number && last.file == run.file;
        if !self.runs.last().is_some_and(continues) {
            self.runs.push(run);
        }
    }

    /// Adds the rows that come next.
    pub fn append(&mut self, next: Self) {
        self.unit = next.unit;
        if self.runs.len() > MAX_RUNS {
            self.forgotten.get_or_insert(self.rows);
        } else {
            let first = self.rows;
            next.runs.into_iter().for_each(|run| self.add(Run { row: first + run.row, ..run }));
        }
        self.rows += next.rows;
    }

    /// A row's place, such as `line 7` or `record 3 of b.tfrecord`.
    pub fn name(&self, row: usize) -> String {
        let run = self.runs[..self.runs.partition_point(|run| run.row <= row)].last();
        let Some(run) = run.filter(|_| self.forgotten.is_none_or(|first| row < first)) else {
            return format!("example {}", row + 1);
        };
        let file = run.file.as_ref().map(|path| format!(" of {}", path.display()));
        format!("{} {}{}", self.unit, run.number + (row - run.row), file.unwrap_or_default())
    }
}
