//! NumPy's files: `.npy` holds one array, and `.npz` is a zip archive of them.

mod array;
mod header;

use std::io::{Read, Seek, Write};

use ringstep_tensor::{Context, Error, Result, Tensor, bail, ensure, error};
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

pub use self::header::MAGIC;

/// Any file may expand to this much, since small arrays of one value compress a thousandfold.
const FREE_BYTES: u64 = 1 << 30;
/// Beyond that, the ratio to the file's size. Sparse images reach about 10, and a zip bomb about 1000.
const MAX_EXPANSION: u64 = 256;

/// The memory that a file's arrays may still take.
struct Budget(u64);

impl Budget {
    fn for_file(length: u64) -> Self {
        Self(length.saturating_mul(MAX_EXPANSION).saturating_add(FREE_BYTES))
    }

    fn spend(&mut self, bytes: u64) -> Result<()> {
        let Some(left) = self.0.checked_sub(bytes) else {
            bail!(
                ResourceExhausted,
                "it needs {bytes} bytes, and a file may expand only to 1 GiB plus {MAX_EXPANSION} times its size; \
                 if the data is real, save it with numpy.savez"
            );
        };
        self.0 = left;
        Ok(())
    }
}

fn damaged(cause: ZipError) -> Error {
    match cause {
        ZipError::Io(cause) => cause.into(),
        ZipError::InvalidArchive(_) => error!(DataLoss, "the archive is truncated or corrupt ({cause})"),
        _ => error!(Unimplemented, "{cause}"),
    }
}

pub fn read_single(file: impl Read, length: u64) -> Result<Tensor> {
    array::read(file, length, &mut Budget::for_file(length))
}

pub fn read_archive(file: impl Read + Seek, length: u64) -> Result<Vec<(String, Tensor)>> {
    let mut archive = ZipArchive::new(file).map_err(damaged)?;
    let (mut arrays, mut budget) = (Vec::new(), Budget::for_file(length));
    for at in 0..archive.len() {
        let member = archive.by_index(at).map_err(damaged)?;
        let name = String::from_utf8_lossy(member.name_raw()).into_owned();
        if member.is_dir() || name.starts_with("__MACOSX/") {
            continue;
        }
        let Some(key) = name.strip_suffix(".npy") else {
            bail!(InvalidArgument, "it is a zip archive, and `{name}` in it is not a NumPy array");
        };
        let size = member.size();
        arrays.push((key.to_owned(), array::read(member, size, &mut budget).context(|| format!("array `{key}`"))?));
    }
    Ok(arrays)
}

pub fn write_archive(out: impl Write + Seek, arrays: &[(String, Tensor)]) -> Result<()> {
    let mut archive = ZipWriter::new(out);
    // NumPy too always makes room for 64-bit sizes.
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (name, tensor) in arrays {
        ensure!(name.len() < usize::from(u16::MAX) - ".npy".len(), "an array's name is too long for an .npz file");
        archive.start_file(format!("{name}.npy"), options).map_err(damaged)?;
        array::write(&mut archive, tensor).context(|| format!("`{name}`"))?;
    }
    Ok(archive.finish().map_err(damaged)?.flush()?)
}
