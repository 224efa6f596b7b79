//! Reading one open file from several places at once. Nothing is mapped, since a cap on memory may count mappings.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringstep_tensor::{Context, Result, ensure};

pub const GZIP_MAGIC: &[u8] = b"\x1f\x8b\x08";
/// Large enough that system calls cost little beside what is done with the bytes.
pub const BUFFER_BYTES: usize = 64 << 10;

pub type Stream = Box<dyn Read + Send>;

/// A stretch of a file, with a position of its own.
#[derive(Clone, Debug)]
pub struct Extent {
    file: Arc<File>,
    start: u64,
    length: u64,
    position: u64,
}

impl Extent {
    pub fn open(path: &Path) -> Result<Self> {
        // A pipe or device could block, or never end.
        ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
        Self::of(File::open(path)?)
    }

    pub fn of(file: File) -> Result<Self> {
        Ok(Self { length: file.metadata()?.len(), file: file.into(), start: 0, position: 0 })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// As much of a stretch of this one as there is.
    pub fn part(&self, start: u64, length: u64) -> Self {
        let start = start.min(self.length);
        Self {
            file: self.file.clone(),
            start: self.start + start,
            length: length.min(self.length - start),
            position: 0,
        }
    }

    pub fn fill_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(bytes, self.start + offset)
    }

    /// The first bytes.
    pub fn head(&self) -> io::Result<Vec<u8>> {
        first_bytes(self.clone())
    }

    /// The content, which is decompressed if this is a gzip file.
    pub fn content(&self) -> Result<Stream> {
        Ok(match self.head()?.starts_with(GZIP_MAGIC) {
            true => Box::new(flate2::bufread::MultiGzDecoder::new(self.buffered())),
            false => Box::new(self.clone()),
        })
    }

    pub fn buffered(&self) -> BufReader<Self> {
        BufReader::with_capacity(BUFFER_BYTES, self.clone())
    }
}

/// Enough of a stream to tell its format.
pub fn first_bytes(stream: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.take(16).read_to_end(&mut bytes).map(|_| bytes)
}

impl Read for Extent {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let most = self.length.saturating_sub(self.position).min(bytes.len() as u64) as usize;
        let count = self.file.read_at(&mut bytes[..most], self.start + self.position.min(self.length))?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Extent {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.length.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// Where data goes that memory has no room for. `/tmp` often is memory, and `/var/tmp` is not.
fn scratch_folder() -> PathBuf {
    let usual = Path::new("/var/tmp");
    let is_usable =
        std::env::var_os("TMPDIR").is_none() && rustix::fs::access(usual, rustix::fs::Access::WRITE_OK).is_ok();
    if is_usable { usual.into() } else { std::env::temp_dir() }
}

/// Says where a scratch file failed, and how to choose another place.
pub fn scratch_place() -> String {
    format!("cannot keep what does not fit in memory in {} (TMPDIR chooses the folder)", scratch_folder().display())
}

/// A file with no name, so that it is gone however the process ends.
pub fn scratch_file() -> Result<File> {
    tempfile::tempfile_in(scratch_folder()).context(scratch_place)
}
