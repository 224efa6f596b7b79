//! Datasets, and how they become the inputs and labels of a model.

mod batching;
mod binding;
mod classes;
mod column;
mod convert;
mod images;
mod labels;
mod load;
mod matching;

use std::hash::Hasher;
use std::path::Path;

use ringstep_data::{Format, Source};
use ringstep_tensor::{DType, Error, Result, Tensor, bail};

pub(crate) use self::batching::Batching;
pub(crate) use self::binding::Binding;
pub(crate) use self::column::Column;
pub(crate) use self::convert::first_non_finite;
pub use self::images::ImageOptions;
pub(crate) use self::labels::LabelSpec;
pub(crate) use self::load::{Loaded, Means};
use crate::listed;

/// Named arrays, the columns of a table, records or images: in memory, or in files of any size.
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
    source: Source,
    /// The positions of arrays or columns that count as absent.
    ignored: Vec<usize>,
    images: ImageOptions,
    memory: Option<usize>,
}

impl Dataset {
    /// Opens an `.npz`, `.npy`, CSV, TSV, JSON Lines, Parquet or TFRecord file, a folder of such files or of images,
    /// or the files that match a pattern such as `train-*.parquet`.
    ///
    /// Only the start is read now. Each use reads and checks all of the rows that it needs.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::read_all(&[path])
    }

    /// Opens several files of one format as one dataset, in this order.
    pub fn read_all(paths: &[impl AsRef<Path>]) -> Result<Self> {
        Source::open(paths).map(Self::of)
    }

    /// A dataset of these arrays, which it shares and does not copy. Their first axis counts the examples.
    pub fn from_arrays<Name: Into<String>>(arrays: impl IntoIterator<Item = (Name, Tensor)>) -> Self {
        Self::of(Source::of_arrays(arrays.into_iter().map(|(name, array)| (name.into(), array)).collect()))
    }

    /// A dataset of the rows in some batches of named arrays, which together may be larger than memory.
    ///
    /// `start` is called now and for each use, and must give the same batches each time. They are cut and shuffled
    /// anew, like the rows of a file.
    pub fn from_batches<Batches>(start: impl Fn() -> Batches + Send + Sync + 'static) -> Result<Self>
    where
        Batches: Iterator<Item = Result<Vec<(String, Tensor)>>> + Send + 'static,
    {
        Source::of_batches(move || Box::new(start())).map(Self::of)
    }

    fn of(source: Source) -> Self {
        Self { source, ignored: Vec::new(), images: ImageOptions::default(), memory: None }
    }

    /// Leaves out an array or a column, such as one of identifiers.
    pub fn ignore(&mut self, name: &str) -> Result<()> {
        self.ignored.push(self.position(name)?);
        Ok(())
    }

    /// Sets how images become numbers.
    pub fn set_images(&mut self, options: ImageOptions) -> Result<()> {
        options.check().map(|()| self.images = options)
    }

    /// Sets how many bytes of rows may stay in memory; by default a quarter of what is free. No result depends on it.
    pub fn set_memory(&mut self, bytes: usize) {
        self.memory = Some(bytes);
    }

    /// The names of the arrays or columns that are not ignored.
    pub fn names(&self) -> Vec<&str> {
        self.positions().map(|position| self.name(position)).collect()
    }

    /// A hash of the content and of how it is read. It is the same on every host, wherever the files lie.
    pub fn fingerprint(&self) -> Result<u64> {
        let mut hasher = twox_hash::XxHash3_64::with_seed(self.source.fingerprint()?);
        self.positions().for_each(|position| hasher.write(&(position as u64).to_le_bytes()));
        self.images.size.iter().flatten().for_each(|&size| hasher.write(&(size as u64).to_le_bytes()));
        self.images.range.iter().flatten().for_each(|bound| hasher.write(&bound.to_le_bytes()));
        Ok(hasher.finish())
    }

    /// Whether it has a row for each example, as every kind but arrays has.
    pub fn is_table(&self) -> bool {
        !self.source.format().holds_arrays()
    }

    /// Where a TFRecord file has the records themselves.
    fn record_position(&self) -> Option<usize> {
        (self.source.format() == Format::TfRecord).then(|| self.source.fields().len() - 1)
    }

    fn positions(&self) -> impl Iterator<Item = usize> {
        let count = self.record_position().unwrap_or(self.source.fields().len());
        (0..count).filter(|position| !self.ignored.contains(position))
    }

    fn name(&self, position: usize) -> &str {
        &self.source.fields()[position].name
    }

    fn find(&self, name: &str) -> Result<Option<usize>> {
        Ok(self.source.find(name)?.filter(|position| !self.ignored.contains(position)))
    }

    fn position(&self, name: &str) -> Result<usize> {
        let Some(position) = self.find(name)? else {
            bail!(NotFound, "{} has no {} `{name}`; it has {}", self.title(), self.part(), listed(self.names()));
        };
        Ok(position)
    }

    /// What messages call one of its fields.
    fn part(&self) -> &'static str {
        match self.source.format() {
            Format::TfRecord => "feature",
            format if format.holds_arrays() => "array",
            _ => "column",
        }
    }

    /// The names and dtypes of the arrays that are not ignored; none for a table.
    pub(crate) fn arrays(&self) -> impl Iterator<Item = (&str, DType)> {
        let fields = self.positions().filter(|_| !self.is_table()).map(|position| &self.source.fields()[position]);
        fields.map(|field| (&field.name[..], field.dtype))
    }

    /// What messages call it.
    pub(crate) fn title(&self) -> String {
        match (self.source.path(), self.source.shards()) {
            (None, _) => "the data".into(),
            (Some(path), 1) => path.display().to_string(),
            (Some(path), shards) => format!("{} and {} more", path.display(), shards - 1),
        }
    }

    fn locate(&self, error: Error) -> Error {
        if self.source.path().is_some() { error.context(self.title()) } else { error }
    }
}
