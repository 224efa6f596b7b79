//! Datasets, and how they become the inputs and labels of a model.

mod arrays;
mod batching;
mod columns;
mod convert;
mod labels;

use std::hash::Hasher;
use std::path::{Path, PathBuf};

use ringstep_data::{Data, Table};
use ringstep_tensor::{Error, Result, Tensor, bail};

pub(crate) use self::batching::Batching;
pub(crate) use self::convert::first_non_finite;
pub(crate) use self::labels::LabelSpec;
use crate::listed;
use crate::model::{Entry, InputColumns, Names};

/// Named arrays or the columns of a table, held in memory.
///
/// An input takes the array or the columns with its name. A model's only input otherwise takes the only array, or
/// all the columns, that the label leaves. Numbers are converted to the input's dtype, unless that would drop a
/// fraction or overflow.
///
/// ```
/// use ringstep::{Dataset, Tensor};
///
/// let x = Tensor::new([3, 2], &[0.0f32, 0.1, 1.0, 0.9, 0.2, 0.0])?;
/// let data = Dataset::from_arrays([("x", x), ("y", Tensor::vector(&[0, 1, 0]))]);
/// assert_eq!(data.names(), ["x", "y"]);
/// # Ok::<(), ringstep::Error>(())
/// ```
#[derive(Debug)]
pub struct Dataset {
    content: Data,
    path: Option<PathBuf>,
    /// The positions of arrays or columns that count as absent.
    ignored: Vec<usize>,
}

/// A dataset's tensors for the inputs of an entry point.
pub(crate) struct Bound {
    pub tensors: Vec<Tensor>,
    /// Empty unless they came from a table with a header.
    pub columns: Vec<InputColumns>,
}

impl Dataset {
    /// Reads an `.npz`, `.npy`, CSV or TSV file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Ok(Self { content: ringstep_data::read(path)?, path: Some(path.into()), ignored: Vec::new() })
    }

    /// A dataset of these arrays, which it shares and does not copy. Their first axis counts the examples.
    pub fn from_arrays<Name: Into<String>>(arrays: impl IntoIterator<Item = (Name, Tensor)>) -> Self {
        let arrays = arrays.into_iter().map(|(name, array)| (name.into(), array)).collect();
        Self { content: Data::Arrays(arrays), path: None, ignored: Vec::new() }
    }

    /// Leaves out an array or a column, such as one of identifiers.
    pub fn ignore(&mut self, name: &str) -> Result<()> {
        self.ignored.push(self.position(name)?);
        Ok(())
    }

    /// The names of the arrays or columns that are not ignored.
    pub fn names(&self) -> Vec<&str> {
        self.positions().map(|position| self.name(position)).collect()
    }

    /// A hash of the content and of what is ignored. It is the same on every host, wherever the files lie.
    pub fn fingerprint(&self) -> Result<u64> {
        let mut hasher = twox_hash::XxHash3_64::new();
        self.ignored.iter().for_each(|&position| hasher.write(&(position as u64).to_le_bytes()));
        if let Some(path) = &self.path {
            hasher.write(&std::fs::read(path)?);
            return Ok(hasher.finish());
        }
        for (name, array) in self.arrays() {
            hasher.write(format!("{name} {} {}", array.dtype(), array.shape()).as_bytes());
            hasher.write(array.bytes());
            for string in array.strings().unwrap_or_default() {
                hasher.write(&(string.len() as u64).to_le_bytes());
                hasher.write(string);
            }
        }
        Ok(hasher.finish())
    }

    /// Whether it was read from a CSV or TSV file.
    pub fn is_table(&self) -> bool {
        self.table().is_some()
    }

    fn table(&self) -> Option<&Table> {
        match &self.content {
            Data::Table(table) => Some(table),
            Data::Arrays(_) => None,
        }
    }

    fn positions(&self) -> impl Iterator<Item = usize> {
        let count = match &self.content {
            Data::Arrays(arrays) => arrays.len(),
            Data::Table(table) => table.columns().len(),
        };
        (0..count).filter(|position| !self.ignored.contains(position))
    }

    fn name(&self, position: usize) -> &str {
        match &self.content {
            Data::Arrays(arrays) => &arrays[position].0,
            Data::Table(table) => &table.columns()[position],
        }
    }

    fn find(&self, name: &str) -> Result<Option<usize>> {
        Ok(match &self.content {
            Data::Arrays(_) => self.positions().find(|&position| self.name(position) == name),
            Data::Table(table) => table.find(name)?.filter(|position| !self.ignored.contains(position)),
        })
    }

    fn position(&self, name: &str) -> Result<usize> {
        let Some(position) = self.find(name)? else {
            let kind = if self.is_table() { "column" } else { "array" };
            bail!(NotFound, "{} has no {kind} `{name}`; it has {}", self.title(), listed(self.names()));
        };
        Ok(position)
    }

    /// The array or column with this name, or else the columns that are numbered after it.
    fn label_positions(&self, name: &str) -> Result<Vec<usize>> {
        let numbered = self.numbered_columns(name);
        if self.find(name)?.is_none() && numbered.len() > 1 { Ok(numbered) } else { Ok(vec![self.position(name)?]) }
    }

    /// The arrays that are not ignored; none for a table.
    pub(crate) fn arrays(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        let arrays = match &self.content {
            Data::Arrays(arrays) => &arrays[..],
            Data::Table(_) => &[],
        };
        self.positions().filter_map(|position| arrays.get(position)).map(|(name, array)| (&name[..], array))
    }

    /// What messages call it.
    pub(crate) fn title(&self) -> String {
        self.path.as_ref().map_or("the data".into(), |path| path.display().to_string())
    }

    fn locate(&self, error: Error) -> Error {
        match &self.path {
            Some(path) => error.context(path.display()),
            None => error,
        }
    }

    /// Where a row is, as its author would look for it.
    pub(crate) fn row_place(&self, row: usize) -> String {
        self.table().map_or_else(|| format!("row {row}"), |table| format!("line {}", table.line(row)))
    }

    /// The tensors for an entry's inputs. If they are `batched`, their first axis may have any size.
    pub(crate) fn bind(&self, entry: &Entry, label: Option<&str>, names: &Names, batched: bool) -> Result<Bound> {
        let label = match label {
            Some(label) => self.label_positions(label)?,
            None => names.label().and_then(|label| self.label_positions(label).ok()).unwrap_or_default(),
        };
        match &self.content {
            Data::Arrays(arrays) => {
                Ok(Bound { tensors: self.bind_arrays(arrays, entry, &label, batched)?, columns: Vec::new() })
            }
            Data::Table(table) => self.bind_columns(table, entry, &label, names, batched),
        }
    }
}
