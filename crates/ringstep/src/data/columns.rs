//! Matching a table's columns to inputs.

use std::collections::{HashMap, HashSet};

use ringstep_data::Table;
use ringstep_tensor::{Context, DType, Result, Shape, Tensor, bail, ensure};

use super::convert::to_shape;
use super::{Bound, Dataset};
use crate::listed;
use crate::model::{Entry, InputColumns, Names, TensorInfo};

/// The shape in which `count` values fill one row of an input.
fn row_shape(input: &TensorInfo, count: usize) -> Option<Shape> {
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
    pub(super) fn bind_columns(
        &self,
        table: &Table,
        entry: &Entry,
        label: &[usize],
        names: &Names,
        batched: bool,
    ) -> Result<Bound> {
        let chosen = entry.inputs.iter().map(|input| self.named_columns(table, entry, input, label, names));
        let chosen = chosen.collect::<Result<Vec<_>>>()?;
        let unmatched: Vec<_> = entry.inputs.iter().zip(&chosen).filter(|(_, columns)| columns.is_none()).collect();
        ensure!(
            unmatched.len() <= 1,
            "{}: no columns are named after the inputs {}; call a column `NAME`, or several `NAME_0`, `NAME_1` and \
             so on. The columns are {}",
            self.title(),
            listed(unmatched.iter().map(|(input, _)| &input.name)),
            listed(self.names())
        );
        let taken: HashSet<_> = chosen.iter().flatten().flatten().chain(label).copied().collect();
        let remaining: Vec<_> = self.positions().filter(|column| !taken.contains(column)).collect();

        let mut bound = Bound { tensors: Vec::new(), columns: Vec::new() };
        for (input, columns) in entry.inputs.iter().zip(&chosen) {
            let columns = columns.as_ref().unwrap_or(&remaining);
            bound.tensors.push(self.fill(table, input, columns, batched)?);
            let columns = columns.iter().map(|&column| self.name(column).into()).collect();
            bound.columns.extend(table.has_header().then(|| InputColumns { input: input.name.clone(), columns }));
        }
        Ok(bound)
    }

    /// The columns that training used for an input, or else those that are named after it and fill it.
    fn named_columns(
        &self,
        table: &Table,
        entry: &Entry,
        input: &TensorInfo,
        label: &[usize],
        names: &Names,
    ) -> Result<Option<Vec<usize>>> {
        if !table.has_header() {
            return Ok(None);
        }
        if let Some(stored) = names.columns(&input.name, entry.inputs.len() == 1) {
            let found = self.stored_columns(stored)?;
            let is_input = |&&column: &&usize| found.contains(&column) && names.label() != Some(self.name(column));
            if let Some(&column) = label.iter().find(is_input) {
                bail!(InvalidArgument, "the column `{}` is an input of the model, not a label", self.name(column));
            }
            return Ok(Some(found));
        }
        let fills = |columns: &Vec<usize>| row_shape(input, columns.len()).is_some();
        // An input of any width would otherwise take one column, such as the `x` of `x, y, z`, and drop the others.
        let could_take_all = entry.inputs.len() == 1 && input.width().is_none();
        let whole = self.find(&input.name)?.map(|column| vec![column]).filter(fills);
        let is_apart = |columns: &Vec<usize>| !label.iter().any(|label| columns.contains(label));
        let numbered = || Some(self.numbered_columns(&input.name)).filter(fills).filter(is_apart);
        Ok(whole.or_else(numbered).filter(|_| !could_take_all))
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

    fn fill(&self, table: &Table, input: &TensorInfo, columns: &[usize], batched: bool) -> Result<Tensor> {
        let Some(row) = row_shape(input, columns.len()) else {
            bail!(
                InvalidArgument,
                "{}: {} columns do not fill a row of the input `{}`, which has the shape {}; add what is missing, or \
                 ignore what is no input. They are {}",
                self.title(),
                columns.len(),
                input.name,
                input.shape,
                listed(columns.iter().map(|&column| self.name(column)))
            );
        };
        let shape: Shape = [table.rows()].into_iter().chain(row.iter().copied()).collect();
        let values = if input.dtype == DType::String {
            let columns = columns.iter().map(|&column| table.strings(column)).collect::<Result<Vec<_>>>()?;
            let cells = columns.iter().map(Tensor::strings).collect::<Result<Vec<_>>>()?;
            let by_row = (0..table.rows()).flat_map(|row| cells.iter().map(move |column| column[row].clone()));
            Tensor::from_strings(shape, by_row.collect())?
        } else {
            table.numbers(columns, input.dtype)?.reshape(shape)?
        };
        let place = || format!("{} does not fit the input `{}`", self.title(), input.name);
        to_shape(&values, input, batched).context(place)
    }
}
