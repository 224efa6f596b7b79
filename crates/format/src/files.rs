//! Opening and creating files, with errors that name them.

use std::fs::{self, File};
use std::io::{BufWriter, Read, Write};
use std::path::Path;

use ringstep_tensor::{Context, Result, bail, ensure, fits_in_memory};
use tempfile::TempDir;

/// Protocol buffers end at 2 GiB, and nothing else that is read whole comes near that.
const MAX_WHOLE_FILE: u64 = 1 << 31;

/// Opens a regular file and gives its length. A pipe or device could block, or never end.
pub fn open(path: &Path) -> Result<(File, u64)> {
    let metadata = fs::metadata(path).context(|| path.display())?;
    ensure!(metadata.is_file(), "{} is not a regular file", path.display());
    Ok((File::open(path).context(|| path.display())?, metadata.len()))
}

/// Reads a whole regular file.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let (mut file, length) = open(path)?;
    if length > MAX_WHOLE_FILE {
        bail!(ResourceExhausted, "{} has {length} bytes, beyond the limit of 2 GiB", path.display());
    }
    if !fits_in_memory(length as usize) {
        bail!(ResourceExhausted, "{} has {length} bytes, beyond the memory limit", path.display());
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).context(|| path.display())?;
    Ok(bytes)
}

/// Creates a file and its folder, fills it, and waits until it is on disk.
pub fn create<T>(path: &Path, fill: impl FnOnce(&mut BufWriter<File>) -> Result<T>) -> Result<T> {
    let attempt = || -> Result<T> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut out = BufWriter::new(File::create(path)?);
        let result = fill(&mut out)?;
        out.flush()?;
        out.get_ref().sync_all()?;
        Ok(result)
    };
    attempt().context(|| path.display())
}

/// Creates a file with these bytes, as [`create`] does.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    create(path, |out| Ok(out.write_all(bytes)?))
}

/// Writes a file under another name and then renames it, so that it appears whole or not at all.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let staging = stage_beside(path)?;
    write(&staging.path().join("new"), bytes)?;
    fs::rename(staging.path().join("new"), path).context(|| path.display())
}

/// A folder for what will be renamed to `path`. It is removed when it is dropped.
pub(crate) fn stage_beside(path: &Path) -> Result<TempDir> {
    let folder = parent_of(path);
    fs::create_dir_all(folder).context(|| folder.display())?;
    stage_in(folder)
}

pub(crate) fn stage_in(folder: &Path) -> Result<TempDir> {
    let staging = tempfile::Builder::new().prefix(".ringstep-").tempdir_in(folder);
    // The library's message names the random folder, which means nothing to users.
    staging
        .map_err(|error| std::io::Error::from(error.kind()))
        .context(|| format!("cannot write in {}", folder.display()))
}

/// Waits until a folder's entries are on disk.
pub fn sync_folder(folder: &Path) {
    // Some network file systems cannot sync a folder. The files in it are already on disk.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

/// The folder that holds `path`, also when `path` is a bare name.
pub fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
