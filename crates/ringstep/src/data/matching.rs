//! Matching a dataset's arrays, columns or features to inputs.

use std::collections::{HashMap, HashSet};

use ringstep_data::{Field, Format};
use ringstep_tensor::{DType, Result, Shape, bail, ensure};

use super::Dataset;
use crate::listed;
use crate::model::{Entry, Names, TensorInfo};

/// Whether a field may hold image files for an input that takes their pixels.
pub(super) fn takes_images(input: &TensorInfo, field: &Field, format: Format) -> bool {
    let has_pixels =
        input.dtype != DType::String && input.shape.0.as_ref().is_some_and(|sizes| matches!(sizes.len(), 3 | 4));
    has_pixels
        && field.dtype == DType::String
        && field.row.rank() == 0
        && matches!(format, Format::Parquet | Format::TfRecord)
}

/// Whether an entry point parses `tf.Example` records itself.
fn parses_examples(entry: &Entry) -> bool {
    let mut ops = entry.program.instructions().iter().filter_map(|instruction| instruction.op());
    ops.any(|op| op.name().starts_with("Parse") && op.name().contains("Example"))
}

/// The shape in which `count` values fill one row of an input.
pub(super) fn row_shape(input: &TensorInfo, count: usize) -> Option<Shape> {
    let Some(sizes) = &input.shape.0 else { return (count > 0).then(|| [count].into()) };
    let row = sizes.get(1..)?;
    let known = row.iter().flatten().try_fold(1usize, |product, &size| product.checked_mul(size))?;
    let fits = match row.iter().filter(|size| size.is_none()).count() {
        0 => count == known,
        1 => count > 0 && count.is_multiple_of(known),
        _ => false,
    };
    fits.then(|| row.iter().map(|size| size.unwrap_or_else(|| count / known)).collect())
}

/// The numbers in a name such as `x_3`, `x3` or `x[1][2]`, if the rest of it is `input`.
fn index_in(column: &str, input: &str) -> Option<Vec<u64>> {
    let (head, tail) = column.split_at_checked(input.len())?;
    let numbers = tail.split([' ', '_', '-', '.', '[', ']']).filter(|part| !part.is_empty());
    let index: Vec<_> = numbers.map(|number| number.parse().ok()).collect::<Option<_>>()?;
    (head.eq_ignore_ascii_case(input) && !index.is_empty()).then_some(index)
}

impl Dataset {
    /// The positions that each input takes. `label` are those of the label.
    pub(super) fn match_inputs(
        &self,
        entry: &Entry,
        label: &[usize],
        names: &Names,
        trains: bool,
    ) -> Result<Vec<Vec<usize>>> {
        if !self.is_table() {
            return entry.inputs.iter().map(|input| Ok(vec![self.match_array(entry, input, label)?])).collect();
        }
        if self.source.format() == Format::Images {
            let (title, inputs) = (&entry.title, listed(entry.inputs.iter().map(|input| &input.name)));
            ensure!(entry.inputs.len() == 1, "{}: images fill one input, and {title} takes {inputs}", self.title());
            return Ok(vec![vec![0]]);
        }
        let chosen = entry.inputs.iter().map(|input| self.named_columns(entry, input, label, names));
        let chosen = chosen.collect::<Result<Vec<_>>>()?;
        let unmatched: Vec<_> = entry.inputs.iter().zip(&chosen).filter(|(_, columns)| columns.is_none()).collect();
        let (inputs, part) = (|| listed(unmatched.iter().map(|(input, _)| &input.name)), self.part());
        ensure!(
            unmatched.len() <= 1,
            "{}: no {part}s are named after the inputs {}; call a {part} `NAME`, or several `NAME_0`, `NAME_1` and \
             so on. The {part}s are {}",
            self.title(),
            inputs(),
            listed(self.names())
        );
        let taken: HashSet<_> = chosen.iter().flatten().flatten().chain(label).copied().collect();
        let mut remaining: Vec<_> = self.positions().filter(|column| !taken.contains(column)).collect();
        if self.source.format() == Format::TfRecord && remaining.len() > 1 && !unmatched.is_empty() {
            // Features have no order. Numbers in their names give one, and training stores whichever it took.
            let stem = self.name(remaining[0]).trim_end_matches(|last: char| !last.is_alphabetic());
            let numbered = Vec::from_iter(self.numbered_columns(stem).into_iter().filter(|at| !taken.contains(at)));
            let is_numbered = numbered.len() == remaining.len();
            ensure!(
                is_numbered || trains,
                "{}: no feature is named after the input {}, and features have no order in which to fill it; call \
                 one `NAME`, or several `NAME_0`, `NAME_1` and so on, or ignore the others. They are {}",
                self.title(),
                inputs(),
                listed(self.names())
            );
            remaining = if is_numbered { numbered } else { remaining };
        }
        Ok(chosen.into_iter().map(|columns| columns.unwrap_or_else(|| remaining.clone())).collect())
    }

    fn match_array(&self, entry: &Entry, input: &TensorInfo, label: &[usize]) -> Result<usize> {
        let only_remaining = || {
            let mut remaining = self.positions().filter(|position| !label.contains(position));
            remaining.next().filter(|_| entry.inputs.len() == 1 && remaining.next().is_none())
        };
        let Some(position) = self.find(&input.name)?.or_else(only_remaining) else {
            bail!(
                InvalidArgument,
                "{} has no array for the input `{}`: it holds {}, and {} takes {}",
                self.title(),
                input.name,
                listed(self.names()),
                entry.title,
                listed(entry.inputs.iter().map(|input| &input.name))
            );
        };
        Ok(position)
    }

    /// The number of values in one row of these columns.
    pub(super) fn width(&self, positions: &[usize]) -> usize {
        positions.iter().map(|&position| self.source.fields()[position].row.count()).fold(0, usize::saturating_add)
    }

    /// Whether a column goes to an input as an array does. Nested lists are never poured into another shape.
    pub(super) fn keeps_shape(&self, input: &TensorInfo, position: usize) -> bool {
        let row = &self.source.fields()[position].row;
        row.rank() > 1 || (input.shape.0.is_none() && input.dtype == DType::String)
    }

    /// The serialized records, if they are what an input takes.
    fn records_for(&self, entry: &Entry, input: &TensorInfo) -> Option<usize> {
        let strings = entry.inputs.iter().filter(|input| input.dtype == DType::String).count();
        let takes_records = |&records: &usize| records == 0 || parses_examples(entry);
        self.record_position().filter(|_| input.dtype == DType::String && strings == 1).filter(takes_records)
    }

    /// The columns that training used for an input, or else those that are named after it and fill it.
    fn named_columns(
        &self,
        entry: &Entry,
        input: &TensorInfo,
        label: &[usize],
        names: &Names,
    ) -> Result<Option<Vec<usize>>> {
        if let Some(records) = self.records_for(entry, input) {
            return Ok(Some(vec![records]));
        }
        if !self.source.has_header() {
            return Ok(None);
        }
        let stored = names.stored(&input.name, entry.inputs.len() == 1).map(|stored| &stored.columns[..]);
        // One column of lists that is named after the input stands in for those that training used.
        let is_list = |position: usize| self.source.fields()[position].row.rank() > 0;
        let has_list = self.find(&input.name)?.is_some_and(is_list);
        let is_due = |stored: &&[String]| !stored.is_empty() && (!has_list || stored.contains(&input.name));
        if let Some(stored) = stored.filter(is_due) {
            let found = self.stored_columns(stored)?;
            let is_input = |&&column: &&usize| found.contains(&column) && names.label() != Some(self.name(column));
            if let Some(&column) = label.iter().find(is_input) {
                bail!(InvalidArgument, "the column `{}` is an input of the model, not a label", self.name(column));
            }
            return Ok(Some(found));
        }
        let fills = |columns: &Vec<usize>| row_shape(input, self.width(columns)).is_some();
        // An input of any width would otherwise take one column, such as the `x` of `x, y, z`, and drop the others.
        let has_any_width = input.shape.0.as_ref().is_none_or(|sizes| sizes.iter().skip(1).any(Option::is_none));
        let could_take_all = entry.inputs.len() == 1 && has_any_width && input.dtype != DType::String;
        let is_whole = |&position: &usize| {
            let field = &self.source.fields()[position];
            field.row.rank() > 0
                || takes_images(input, field, self.source.format())
                || (!could_take_all && fills(&vec![position]))
        };
        let is_apart = |columns: &Vec<usize>| !label.iter().any(|label| columns.contains(label));
        let numbered = || {
            Some(self.numbered_columns(&input.name))
                .filter(|columns| !could_take_all && fills(columns) && is_apart(columns))
        };
        Ok(self.find(&input.name)?.filter(is_whole).map(|position| vec![position]).or_else(numbered))
    }

    fn stored_columns(&self, stored: &[String]) -> Result<Vec<usize>> {
        // A search for each name would take time in the square of a wide table's width.
        let mut unique = HashMap::new();
        for column in self.positions() {
            unique.entry(self.name(column)).and_modify(|found| *found = None).or_insert(Some(column));
        }
        let (mut found, mut absent) = (Vec::new(), Vec::new());
        for name in stored {
            match unique.get(&name[..]).copied().flatten().map_or_else(|| self.find(name), |column| Ok(Some(column)))? {
                Some(column) => found.push(column),
                None => absent.push(name),
            }
        }
        if !absent.is_empty() {
            bail!(NotFound, "{} lacks columns that the model was trained on: {}", self.title(), listed(absent));
        }
        Ok(found)
    }

    /// The columns that are called `name` and a number, in the order of those numbers.
    pub(super) fn numbered_columns(&self, name: &str) -> Vec<usize> {
        let columns = self.positions().filter(|_| self.is_table());
        let mut columns: Vec<_> =
            columns.filter_map(|column| Some((index_in(self.name(column), name)?, column))).collect();
        columns.sort();
        columns.into_iter().map(|(_, column)| column).collect()
    }
}
