//! Choosing the reader for a file.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use ringstep_tensor::{Context, Result, Tensor, bail, ensure};

use crate::{Table, extension, numpy};

/// The contents of a data file.
#[derive(Debug)]
pub enum Data {
    /// The arrays of an `.npz` file in its order, or that of an `.npy` file under the file's stem.
    Arrays(Vec<(String, Tensor)>),
    /// The columns of a CSV or TSV file.
    Table(Table),
}

/// Reads an `.npz`, `.npy`, CSV or TSV file. Every error starts with the path.
pub fn read(path: &Path) -> Result<Data> {
    read_file(path).context(|| path.display())
}

fn read_file(path: &Path) -> Result<Data> {
    let metadata = fs::metadata(path)?;
    // A pipe or device could block, or never end.
    ensure!(metadata.is_file(), "it is not a regular file");
    ensure!(metadata.len() > 0, "the file is empty");
    let mut file = BufReader::new(File::open(path)?);
    let (extension, start) = (extension(path), file.fill_buf()?);
    let unsupported = match extension.as_str() {
        "xlsx" | "xls" | "ods" | "numbers" => "a spreadsheet",
        "parquet" | "feather" | "arrow" => "a Parquet or Arrow file",
        "json" | "jsonl" | "ndjson" => "JSON",
        "tfrecord" | "tfrecords" => "a TFRecord file",
        "pkl" | "pickle" | "pt" => "a pickle",
        "h5" | "hdf5" => "an HDF5 file",
        "gz" | "bz2" | "xz" | "zst" => "a compressed file",
        _ if start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06") => {
            return numpy::read_archive(file, metadata.len()).map(Data::Arrays);
        }
        _ if start.starts_with(numpy::MAGIC) => {
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            return Ok(Data::Arrays(vec![(name, numpy::read_single(file, metadata.len())?)]));
        }
        "npz" | "npy" => bail!(DataLoss, "it does not start as NumPy's files do, so it is corrupt or something else"),
        _ => {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            return Table::parse(path, &bytes).map(Data::Table);
        }
    };
    bail!(Unimplemented, "it is {unsupported}, which is not supported; use .npz, .npy, .csv or .tsv")
}
