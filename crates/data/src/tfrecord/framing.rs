//! The frames around records: a length, its checksum, the record, and its checksum.

use std::io::{BufReader, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use ringstep_format::masked_crc32c;
use ringstep_format::proto::Bytes;
use ringstep_tensor::{Context, Result, bail, error};

use crate::file::{BUFFER_BYTES, Extent, Stream, first_bytes};

const HEADER_BYTES: usize = 12;
const FOOTER_BYTES: usize = 4;
/// Far above real records, the largest of which hold a video.
const MAX_RECORD_BYTES: u64 = 1 << 30;

fn checksum_matches(bytes: &[u8], stored: [u8; 4]) -> bool {
    // A fuzzer would never get past a checksum.
    masked_crc32c(bytes) == u32::from_le_bytes(stored) || cfg!(fuzzing)
}

/// The length in a header whose checksum is right.
fn length_in(header: &[u8]) -> Option<u64> {
    let (length, rest) = header.split_first_chunk()?;
    checksum_matches(length, *rest.first_chunk()?).then(|| u64::from_le_bytes(*length))
}

/// The frames of a file that is plain or compressed in either of TensorFlow's ways; `None` if it holds none.
pub fn content(file: &Extent) -> Result<Option<Stream>> {
    let ways: [fn(&Extent) -> Stream; 3] = [
        |file| Box::new(file.clone()),
        |file| Box::new(MultiGzDecoder::new(file.buffered())),
        |file| Box::new(ZlibDecoder::new(file.buffered())),
    ];
    let fits = |open: &&fn(&Extent) -> Stream| {
        first_bytes(open(file)).is_ok_and(|start| start.is_empty() || length_in(&start).is_some())
    };
    Ok(ways.iter().find(fits).map(|open| open(file)))
}

/// Consecutive records, each followed by its checksum.
pub struct Records {
    bytes: Bytes,
    ends: Vec<usize>,
    /// The number of the first, counted from 1.
    pub first: usize,
}

impl Records {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Result<Bytes>> {
        (0..self.ends.len()).map(|at| {
            let (start, end) = (at.checked_sub(1).map_or(0, |before| self.ends[before]), self.ends[at] - FOOTER_BYTES);
            if !self.bytes[end..].first_chunk().is_some_and(|&stored| checksum_matches(&self.bytes[start..end], stored))
            {
                bail!(DataLoss, "record {} does not match its checksum, so it is corrupt", self.first + at);
            }
            Ok(self.bytes.slice(start..end))
        })
    }
}

pub struct Frames {
    /// `None` after the end.
    stream: Option<BufReader<Stream>>,
    count: usize,
}

impl Frames {
    pub fn new(stream: Stream) -> Self {
        Self { stream: Some(BufReader::with_capacity(BUFFER_BYTES, stream)), count: 0 }
    }

    /// The next records, of about `size` bytes together. There may be none.
    pub fn next(&mut self, size: usize) -> Result<Option<Records>> {
        let Some(mut stream) = self.stream.take() else { return Ok(None) };
        let (mut bytes, mut ends, first) = (Vec::with_capacity(size + size / 8), Vec::new(), self.count + 1);
        while read_frame(&mut stream, &mut bytes).context(|| format!("record {}", self.count + 1))? {
            self.count += 1;
            ends.push(bytes.len());
            if bytes.len() >= size {
                self.stream = Some(stream);
                break;
            }
        }
        Ok(Some(Records { bytes: bytes.into(), ends, first }))
    }
}

/// Appends a record and its checksum. Gives false at the end.
fn read_frame(stream: &mut BufReader<Stream>, bytes: &mut Vec<u8>) -> Result<bool> {
    let truncated = |_| error!(DataLoss, "the file is truncated or corrupt");
    if std::io::BufRead::fill_buf(stream).map_err(truncated)?.is_empty() {
        return Ok(false);
    }
    let mut header = [0; HEADER_BYTES];
    stream.read_exact(&mut header).map_err(truncated)?;
    let length = length_in(&header).ok_or_else(|| error!(DataLoss, "its length does not match its checksum"))?;
    if length > MAX_RECORD_BYTES {
        bail!(ResourceExhausted, "it has {length} bytes, beyond the limit of 1 GiB");
    }
    // Memory grows with what is there, not with what the length claims.
    let end = bytes.len() + length as usize + FOOTER_BYTES;
    while bytes.len() < end {
        let (start, step) = (bytes.len(), (end - bytes.len()).min(bytes.len().max(BUFFER_BYTES)));
        bytes.try_reserve(step).map_err(|_| error!(ResourceExhausted, "its {length} bytes do not fit in memory"))?;
        bytes.resize(start + step, 0);
        stream.read_exact(&mut bytes[start..]).map_err(truncated)?;
    }
    Ok(true)
}
