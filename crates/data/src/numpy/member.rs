//! The bytes of one `.npy` file, alone or in an archive.

use std::io::{self, Read};

use flate2::CrcReader;
use flate2::bufread::DeflateDecoder;
use ringstep_tensor::{Error, Result, bail, ensure, error};
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use crate::file::{Extent, Stream};

pub fn zip_error(cause: ZipError) -> Error {
    match cause {
        ZipError::Io(cause) => cause.into(),
        ZipError::InvalidArchive(_) => error!(DataLoss, "the archive is truncated or corrupt ({cause})"),
        _ => error!(Unimplemented, "{cause}"),
    }
}

#[derive(Clone, Debug)]
pub struct Member {
    bytes: Extent,
    is_deflated: bool,
    checksum: Option<u32>,
    /// When it is inflated.
    pub length: u64,
}

impl Member {
    pub fn whole(file: &Extent) -> Self {
        Self { bytes: file.clone(), is_deflated: false, checksum: None, length: file.length() }
    }

    /// Each with its key. The library reads one member at a time, and a block needs rows of all.
    pub fn of_archive(file: &Extent) -> Result<Vec<(String, Self)>> {
        let (mut archive, mut members) =
            (ZipArchive::new(io::BufReader::new(file.clone())).map_err(zip_error)?, Vec::new());
        for at in 0..archive.len() {
            let member = archive.by_index_raw(at).map_err(zip_error)?;
            let (name, method) = (String::from_utf8_lossy(member.name_raw()), member.compression());
            if member.is_dir() || name.starts_with("__MACOSX/") {
                continue;
            }
            let Some(key) = name.strip_suffix(".npy") else {
                bail!(InvalidArgument, "it is a zip archive, and `{name}` in it is not a NumPy array");
            };
            let is_deflated = method == CompressionMethod::Deflated;
            let is_readable = !member.encrypted() && (is_deflated || method == CompressionMethod::Stored);
            ensure!(is_readable, "`{name}` in it is encrypted, or compressed in a way that NumPy does not use");
            let bytes = file.part(member.data_start().unwrap_or(u64::MAX), member.compressed_size());
            members
                .push((key.into(), Self { bytes, is_deflated, checksum: Some(member.crc32()), length: member.size() }));
        }
        Ok(members)
    }

    pub fn is_archived(&self) -> bool {
        self.checksum.is_some()
    }

    /// Its bytes, if the file holds them as they are.
    pub fn stored(&self) -> Option<&Extent> {
        (!self.is_deflated).then_some(&self.bytes)
    }

    /// Its bytes. The checksum is compared when a read finds the end.
    pub fn open(&self) -> Stream {
        let stream: Stream = match self.is_deflated {
            true => Box::new(DeflateDecoder::new(self.bytes.buffered())),
            false => Box::new(self.bytes.clone()),
        };
        match self.checksum {
            Some(expected) => Box::new(Checked { stream: CrcReader::new(stream), expected }),
            None => stream,
        }
    }
}

struct Checked {
    stream: CrcReader<Stream>,
    expected: u32,
}

impl Read for Checked {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        match self.stream.read(bytes)? {
            0 if !bytes.is_empty() && self.stream.crc().sum() != self.expected => {
                Err(io::Error::new(io::ErrorKind::InvalidData, "its checksum does not match"))
            }
            count => Ok(count),
        }
    }
}
