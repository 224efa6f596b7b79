//! Writing named arrays.

mod csv;
mod json;

use std::collections::HashSet;
use std::io::{self, BufWriter, Cursor, Write};
use std::path::Path;

use ringstep_tensor::{Context, DType, Result, Tensor, bail, ensure, error};

use crate::{extension, numpy};

/// A format for results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputFormat {
    /// NumPy's archive, which keeps dtypes and shapes.
    Npz,
    /// One row for each index along the first axis, with the other axes spread over columns.
    Csv,
    /// An object of nested lists.
    Json,
}

impl OutputFormat {
    /// The format that a path's extension names.
    pub fn from_path(path: &Path) -> Result<Self> {
        match extension(path).as_str() {
            "npz" => Ok(Self::Npz),
            "csv" => Ok(Self::Csv),
            "json" => Ok(Self::Json),
            _ => bail!(InvalidArgument, "{}: an output's name must end in .npz, .csv or .json", path.display()),
        }
    }
}

/// Writes a file in the format that its extension names. It appears whole or not at all, and replaces any old one.
pub fn write(path: &Path, arrays: &[(String, Tensor)]) -> Result<()> {
    let format = OutputFormat::from_path(path)?;
    let attempt = || -> Result<()> {
        let mut builder = tempfile::Builder::new();
        // A temporary file is private, but a result should have the permissions of any new file, or of the old one.
        #[cfg(unix)]
        builder.permissions(
            path.metadata().map_or(std::os::unix::fs::PermissionsExt::from_mode(0o666), |old| old.permissions()),
        );
        let staged = builder.prefix(".ringstep-").tempfile_in(path.parent().unwrap_or(path));
        // The library's message names the random file, which means nothing to users.
        let staged = staged.map_err(|cause| io::Error::from(cause.kind())).context(|| "cannot write in its folder")?;
        if format == OutputFormat::Npz {
            check(arrays)?;
            numpy::write_archive(BufWriter::new(staged.as_file()), arrays)?;
        } else {
            write_to(&mut staged.as_file(), format, arrays)?;
        }
        staged.as_file().sync_all()?;
        staged.persist(path).map_err(io::Error::from)?;
        Ok(())
    };
    attempt().context(|| path.display())
}

/// Writes to a stream, such as standard output. Arrays that the format cannot hold are refused before the first byte.
pub fn write_to(out: &mut dyn Write, format: OutputFormat, arrays: &[(String, Tensor)]) -> Result<()> {
    check(arrays)?;
    let mut out = BufWriter::with_capacity(64 << 10, out);
    match format {
        OutputFormat::Csv => csv::write(&mut out, &textual(arrays)?)?,
        OutputFormat::Json => json::write(&mut out, &textual(arrays)?)?,
        OutputFormat::Npz => {
            let mut archive = Cursor::new(Vec::new());
            numpy::write_archive(&mut archive, arrays)?;
            out.write_all(archive.get_ref())?;
        }
    }
    Ok(out.flush()?)
}

fn check(arrays: &[(String, Tensor)]) -> Result<()> {
    let mut names = HashSet::new();
    for (name, tensor) in arrays {
        let dtype = tensor.dtype();
        ensure!(dtype.is_plain() || dtype == DType::String, "`{name}` is a {dtype}, which cannot be written to a file");
        ensure!(names.insert(name), "two outputs are named `{name}`");
    }
    Ok(())
}

/// An array's elements in the forms that text tells apart.
enum Values<'a> {
    Text(Vec<&'a str>),
    Plain(Tensor),
}

struct Textual<'a> {
    name: &'a str,
    shape: &'a [usize],
    values: Values<'a>,
}

fn textual(arrays: &[(String, Tensor)]) -> Result<Vec<Textual<'_>>> {
    let mut result = Vec::new();
    for (name, tensor) in arrays {
        let values = match tensor.dtype() {
            DType::String => {
                let texts: Result<_, _> = tensor.strings()?.iter().map(|bytes| str::from_utf8(bytes)).collect();
                let failure = |_| error!(InvalidArgument, "`{name}` holds bytes that are not text; write an .npz file");
                Values::Text(texts.map_err(failure)?)
            }
            DType::F16 | DType::BF16 => Values::Plain(tensor.cast(DType::F32)?),
            _ => Values::Plain(tensor.clone()),
        };
        result.push(Textual { name, shape: tensor.shape(), values });
    }
    Ok(result)
}
