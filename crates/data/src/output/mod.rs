//! Writing named arrays, whole or as they arrive.

mod csv;
mod json;

use std::collections::HashSet;
use std::io::{self, BufWriter, Cursor, Write};
use std::path::{Path, PathBuf};

use ringstep_tensor::{Context, DType, Result, Tensor, bail, ensure, error};
use tempfile::NamedTempFile;

use crate::file::BUFFER_BYTES;
use crate::{Rows, Spool, extension, free_memory, numpy};

/// The share of free memory that results may wait in. Joining them takes as much again.
const MEMORY_SHARE: usize = 8;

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

enum Target<'a> {
    File(PathBuf),
    Stream(BufWriter<&'a mut dyn Write>),
}

/// Writes results that arrive in batches, which are joined along the first axis, in bounded memory.
pub struct Writer<'a> {
    target: Target<'a>,
    format: OutputFormat,
    /// `None` before the first batch.
    spools: Option<Vec<(String, Spool)>>,
    room: usize,
}

impl<'a> Writer<'a> {
    /// For a file in the format that its extension names. It appears whole or not at all, and replaces any old one.
    pub fn create(path: &Path) -> Result<Self> {
        let format = OutputFormat::from_path(path)?;
        // The file is only made at the end, so that a run that is killed leaves nothing behind.
        stage(path).context(|| path.display())?;
        Ok(Self::new(Target::File(path.into()), format))
    }

    /// For a stream, such as standard output. CSV rows go out as they arrive.
    pub fn to_stream(out: &'a mut dyn Write, format: OutputFormat) -> Self {
        Self::new(Target::Stream(BufWriter::with_capacity(BUFFER_BYTES, out)), format)
    }

    fn new(target: Target<'a>, format: OutputFormat) -> Self {
        Self { target, format, spools: None, room: free_memory(1) / MEMORY_SHARE }
    }

    /// Adds a batch with the same names as the others. What the format cannot hold is refused before it is written.
    pub fn push(&mut self, arrays: &[(String, Tensor)]) -> Result<()> {
        let outcome = self.take(arrays);
        self.locate(outcome)
    }

    fn locate(&self, outcome: Result<()>) -> Result<()> {
        if let Target::File(path) = &self.target { outcome.context(|| path.display()) } else { outcome }
    }

    fn take(&mut self, arrays: &[(String, Tensor)]) -> Result<()> {
        let is_first = self.spools.is_none();
        let spools = self
            .spools
            .get_or_insert_with(|| arrays.iter().map(|(name, _)| (name.clone(), Spool::default())).collect());
        let same_names = spools.iter().map(|(name, _)| name).eq(arrays.iter().map(|(name, _)| name));
        ensure!(same_names, "a batch has other outputs than the first");
        check(arrays, self.format)?;
        if self.format == OutputFormat::Csv {
            let columns = textual(arrays)?;
            let header = is_first.then(|| csv::header(&columns)).transpose()?;
            if let Target::Stream(out) = &mut self.target {
                return csv::write(out, header, &columns);
            }
        }
        for ((name, spool), (_, array)) in spools.iter_mut().zip(arrays) {
            spool.push(array.clone(), &mut self.room).context(|| format!("output `{name}`"))?;
        }
        Ok(())
    }

    /// Writes what is left. Without this, a file does not appear.
    pub fn finish(mut self) -> Result<()> {
        let outcome = self.complete();
        self.locate(outcome)
    }

    fn complete(&mut self) -> Result<()> {
        if let (Target::Stream(out), OutputFormat::Csv) = (&mut self.target, self.format) {
            return Ok(out.flush()?);
        }
        let arrays = self.spools.take().into_iter().flatten().map(|(name, spool)| Ok((name, spool.finish()?)));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        match &mut self.target {
            Target::File(path) => write_file(path, self.format, &arrays),
            Target::Stream(out) if self.format == OutputFormat::Json => json::write(out, &arrays),
            Target::Stream(out) => {
                let mut archive = Cursor::new(Vec::new());
                numpy::write_archive(&mut archive, &arrays)?;
                Ok(out.write_all(archive.get_ref()).and_then(|()| out.flush())?)
            }
        }
    }
}

/// A new file beside `path`.
fn stage(path: &Path) -> Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    // A temporary file is private, but a result should have the permissions of any new file, or of the old one.
    builder.permissions(
        path.metadata().map_or(std::os::unix::fs::PermissionsExt::from_mode(0o666), |old| old.permissions()),
    );
    let staged = builder.prefix(".ringstep-").tempfile_in(path.parent().unwrap_or(path));
    // The library's message names the random file, which means nothing to users.
    staged.map_err(|cause| io::Error::from(cause.kind())).context(|| "cannot write in its folder")
}

fn write_file(path: &Path, format: OutputFormat, arrays: &[(String, Rows)]) -> Result<()> {
    let staged = stage(path)?;
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, staged.as_file());
    match format {
        OutputFormat::Npz => numpy::write_archive(&mut out, arrays)?,
        OutputFormat::Csv => csv::write_all(&mut out, arrays)?,
        OutputFormat::Json => json::write(&mut out, arrays)?,
    }
    out.into_inner().map_err(|cause| cause.into_error())?.sync_all()?;
    staged.persist(path).map_err(io::Error::from)?;
    Ok(())
}

/// Writes a file in the format that its extension names. It appears whole or not at all, and replaces any old one.
pub fn write(path: &Path, arrays: &[(String, Tensor)]) -> Result<()> {
    let mut writer = Writer::create(path)?;
    writer.push(arrays).and_then(|()| writer.finish())
}

fn check(arrays: &[(String, Tensor)], format: OutputFormat) -> Result<()> {
    let mut names = HashSet::new();
    for (name, tensor) in arrays {
        let dtype = tensor.dtype();
        ensure!(dtype.is_plain() || dtype == DType::String, "`{name}` is a {dtype}, which cannot be written to a file");
        ensure!(names.insert(name), "two outputs are named `{name}`");
        match format {
            OutputFormat::Npz => numpy::check_strings(name, tensor)?,
            OutputFormat::Json => drop(Textual::of(name, tensor)?),
            OutputFormat::Csv => {}
        }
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

impl<'a> Textual<'a> {
    fn of(name: &'a str, tensor: &'a Tensor) -> Result<Self> {
        let values = match tensor.dtype() {
            DType::String => {
                let texts: Result<_, _> = tensor.strings()?.iter().map(|bytes| str::from_utf8(bytes)).collect();
                let failure = |_| error!(InvalidArgument, "`{name}` holds bytes that are not text; write an .npz file");
                Values::Text(texts.map_err(failure)?)
            }
            DType::F16 | DType::BF16 => Values::Plain(tensor.cast(DType::F32)?),
            _ => Values::Plain(tensor.clone()),
        };
        Ok(Self { name, shape: tensor.shape(), values })
    }
}

fn textual(arrays: &[(String, Tensor)]) -> Result<Vec<Textual<'_>>> {
    arrays.iter().map(|(name, tensor)| Textual::of(name, tensor)).collect()
}
