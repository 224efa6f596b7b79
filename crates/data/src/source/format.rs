//! Telling a file's format from its first bytes and its name.

use std::fmt;
use std::path::Path;

use ringstep_tensor::{Result, bail, ensure};

use super::Reader;
use crate::file::{Extent, GZIP_MAGIC, first_bytes};
use crate::json_lines::JsonLines;
use crate::numpy::Numpy;
use crate::parquet::Parquet;
use crate::table::Csv;
use crate::tfrecord::TfRecord;
use crate::{extension, numpy, tfrecord};

/// A kind of data set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Arrays in memory.
    Arrays,
    /// Batches of arrays from an iterator.
    Batches,
    /// An `.npz` or `.npy` file.
    Numpy,
    /// CSV, TSV or other delimited text.
    Csv,
    /// One JSON value on each line.
    JsonLines,
    /// Apache Parquet.
    Parquet,
    /// TensorFlow's records.
    TfRecord,
    /// Image files. The first field is each one's path, and the second, if there are subfolders, its class.
    Images,
}

impl Format {
    /// Whether the fields are arrays, each of which is a whole input, and not columns that may fill one together.
    pub fn holds_arrays(self) -> bool {
        matches!(self, Self::Arrays | Self::Batches | Self::Numpy)
    }

    /// `None` if neither the name nor the content tells.
    pub(super) fn of(path: &Path, file: &Extent) -> Result<Option<Self>> {
        let (start, mut suffix) = (file.head()?, extension(path));
        if suffix == "gz" {
            suffix = extension(Path::new(path.file_stem().unwrap_or_default()));
        }
        let is_named_tfrecord = suffix.starts_with("tfrec");
        // Writers leave empty shards behind.
        ensure!(!start.is_empty() || is_named_tfrecord, "the file is empty");
        let unsupported = match suffix.as_str() {
            "xlsx" | "xls" | "ods" | "numbers" => "a spreadsheet",
            "feather" | "arrow" => "an Arrow file",
            "pkl" | "pickle" | "pt" => "a pickle",
            "h5" | "hdf5" => "an HDF5 file",
            "tar" | "tgz" => "a tar archive",
            "bz2" | "xz" | "zst" => "compressed with something other than gzip",
            _ if [b"PK\x03\x04", b"PK\x05\x06", numpy::MAGIC].iter().any(|magic| start.starts_with(magic)) => {
                return Ok(Some(Self::Numpy));
            }
            "npz" | "npy" => {
                ensure!(!start.starts_with(GZIP_MAGIC), "it is a NumPy file inside a gzip file; unpack it");
                bail!(DataLoss, "it does not start as NumPy's files do, so it is corrupt or something else")
            }
            _ if is_named_tfrecord || tfrecord::content(file)?.is_some() => return Ok(Some(Self::TfRecord)),
            "csv" | "tsv" => return Ok(Some(Self::Csv)),
            "jsonl" | "ndjson" | "json" => return Ok(Some(Self::JsonLines)),
            _ if suffix == "parquet" || start.starts_with(b"PAR1") => return Ok(Some(Self::Parquet)),
            _ => return Ok(first_bytes(file.content()?)?.starts_with(b"{\"").then_some(Self::JsonLines)),
        };
        bail!(
            Unimplemented,
            "it is {unsupported}, which is not supported; use .npz, .npy, CSV, JSON Lines, Parquet or TFRecord"
        )
    }

    pub(super) fn reader(self, path: &Path, file: Extent) -> Result<Box<dyn Reader>> {
        Ok(match self {
            Self::Numpy => Box::new(Numpy::open(path, file)?),
            Self::Csv => Box::new(Csv::open(path, file)?),
            Self::JsonLines => Box::new(JsonLines::open(file)?),
            Self::Parquet => Box::new(Parquet::open(file)?),
            Self::TfRecord => Box::new(TfRecord::open(file)?),
            Self::Arrays | Self::Batches | Self::Images => bail!(Internal, "{self} is not one file"),
        })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Arrays => "a set of arrays",
            Self::Batches => "a series of batches",
            Self::Numpy => "a NumPy file",
            Self::Csv => "a CSV file",
            Self::JsonLines => "a JSON Lines file",
            Self::Parquet => "a Parquet file",
            Self::TfRecord => "a TFRecord file",
            Self::Images => "a folder of images",
        })
    }
}
