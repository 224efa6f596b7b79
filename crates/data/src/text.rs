//! Reading a text file in chunks of whole lines.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;
use ringstep_tensor::{Result, bail, error};

use crate::file::{Extent, Stream};

/// Far above the longest real rows, which are images as text.
const MAX_ROW_BYTES: usize = 64 << 20;
/// How much of a file's start decides its layout: this much, and more while that has too few lines.
const HEAD_BYTES: usize = 1 << 20;
const HEAD_LINES: usize = 128;
const MAX_HEAD_BYTES: usize = 8 << 20;

/// The number of line ends, whether they are LF, CRLF or CR.
pub fn count_line_ends(text: &[u8]) -> usize {
    let lone_returns = memchr::memchr_iter(b'\r', text).filter(|&at| text.get(at + 1) != Some(&b'\n'));
    memchr::memchr_iter(b'\n', text).count() + lone_returns.count()
}

/// The position after the last line end of `text[within]`. A final CR may be half of one, and does not count.
pub fn after_last_line(text: &[u8], within: std::ops::Range<usize>) -> Option<usize> {
    let end = within.end - usize::from(within.end == text.len() && text[within.clone()].ends_with(b"\r"));
    memchr::memrchr2(b'\n', b'\r', &text[within.start..end]).map(|at| within.start + at + 1)
}

/// Whole rows of a file.
pub struct Chunk {
    bytes: Vec<u8>,
    /// The line on which it starts, counted from 1.
    pub line: usize,
}

impl Chunk {
    pub fn text(&self) -> Result<&str> {
        let text = str::from_utf8(&self.bytes).map_err(|cause| cause.valid_up_to());
        text.and_then(|text| memchr::memchr(0, &self.bytes).map_or(Ok(text), Err)).map_err(|at| {
            let line = self.line + count_line_ends(&self.bytes[..at]);
            error!(
                InvalidArgument,
                "line {line} holds a byte that is not UTF-8 text; if this is a table, save it as UTF-8"
            )
        })
    }
}

pub struct Chunks {
    stream: Stream,
    /// What was read beyond the last chunk; `None` after the end.
    rest: Option<Vec<u8>>,
    line: usize,
}

impl Chunks {
    pub fn new(file: &Extent) -> Result<Self> {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file.content()?);
        Ok(Self { stream: Box::new(decoded), rest: Some(Vec::new()), line: 1 })
    }

    /// The start of a file, and whether that is all of it.
    pub fn head(file: &Extent) -> Result<(Chunk, bool)> {
        let has_enough = |text: &&[u8]| text.len() >= MAX_HEAD_BYTES || count_line_ends(text) >= HEAD_LINES;
        let mut chunks = Self::new(file)?;
        let head = chunks.next(HEAD_BYTES, |text| after_last_line(Some(text).filter(has_enough)?, 0..text.len()))?;
        Ok((head.unwrap_or(Chunk { bytes: Vec::new(), line: 1 }), chunks.rest.is_none()))
    }

    /// About `size` bytes, up to where `cut` says that the last whole row ends. The first chunk may be empty.
    pub fn next(&mut self, mut size: usize, cut: impl Fn(&[u8]) -> Option<usize>) -> Result<Option<Chunk>> {
        let Some(mut bytes) = self.rest.take() else { return Ok(None) };
        loop {
            bytes
                .try_reserve_exact(size)
                .map_err(|_| error!(ResourceExhausted, "line {} does not fit in memory", self.line))?;
            if self.stream.by_ref().take(size as u64).read_to_end(&mut bytes)? < size {
                break;
            }
            if let Some(end) = cut(&bytes) {
                self.rest = Some(bytes.split_off(end));
                break;
            }
            if bytes.len() >= MAX_ROW_BYTES {
                bail!(
                    InvalidArgument,
                    "line {}: a row is longer than 64 MiB, or a quote is opened and not closed",
                    self.line
                );
            }
            size = bytes.len().min(MAX_ROW_BYTES - bytes.len());
        }
        let line = self.line;
        self.line += count_line_ends(&bytes);
        Ok(Some(Chunk { bytes, line }))
    }
}
