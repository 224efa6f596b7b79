//! A group's first error, and how it reaches the other processes.
//!
//! Each pair of processes has a link that carries nothing else, so an error never queues behind a tensor. When that
//! link closes with no error on it, the process at its other end is gone.

use std::io::{IoSlice, IoSliceMut};
use std::sync::OnceLock;

use parking_lot::Mutex;
use ringstep_tensor::{Code, Error, Result};

use crate::link::{Link, moved};

/// A notice is a status code and a message padded with zeros. It fits the buffer of any idle socket.
const NOTICE_BYTES: usize = 2048;

/// Shared by the members in one process.
#[derive(Default)]
pub struct Alarm {
    error: OnceLock<Error>,
    lines: Mutex<Vec<Line>>,
}

struct Line {
    task: usize,
    link: Box<dyn Link>,
    heard: Vec<u8>,
    closed: bool,
}

impl Alarm {
    /// `links` lead to the other processes, each with its task.
    pub fn new(links: impl IntoIterator<Item = (usize, Box<dyn Link>)>) -> Self {
        let lines = links.into_iter().map(|(task, link)| Line { task, link, heard: Vec::new(), closed: false });
        Self { error: OnceLock::new(), lines: Mutex::new(lines.collect()) }
    }

    /// The error that this process knows of.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.error.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Fails the group unless it has failed already, and returns its first error.
    pub fn raise(&self, error: Error) -> Error {
        // Held from before the error shows, so that no member can act on it and exit while the others are being told.
        let mut lines = self.lines.lock();
        let first = self.error.get_or_init(|| {
            let notice = encode(&error);
            // A process that cannot be told is gone, or learns of it when the link closes.
            lines.iter_mut().for_each(|line| _ = line.link.send(&[IoSlice::new(&notice)]));
            error
        });
        first.clone()
    }

    /// Looks for news from the other processes. Returns the group's error, or else the tasks that are gone.
    pub fn listen(&self) -> Result<Vec<usize>> {
        let (notice, gone) = {
            let mut lines = self.lines.lock();
            let notice = lines.iter_mut().find_map(Line::listen);
            (notice, lines.iter().filter(|line| line.closed).map(|line| line.task).collect())
        };
        // Passed on, so that whoever sees this process leave has heard why.
        notice.map(|error| self.raise(error));
        self.check().map(|()| gone)
    }
}

impl Line {
    fn listen(&mut self) -> Option<Error> {
        let mut buffer = [0; NOTICE_BYTES];
        while !self.closed && self.heard.len() < NOTICE_BYTES {
            match moved(self.link.receive(&mut [IoSliceMut::new(&mut buffer[self.heard.len()..])])) {
                Ok(0) => break,
                Ok(count) => self.heard.extend(&buffer[self.heard.len()..][..count]),
                Err(_) => self.closed = true,
            }
        }
        (self.heard.len() == NOTICE_BYTES).then(|| decode(&self.heard))
    }
}

fn encode(error: &Error) -> Vec<u8> {
    let mut notice = [&[error.code() as u8], error.message().as_bytes()].concat();
    notice.resize(NOTICE_BYTES, 0);
    notice
}

fn decode(notice: &[u8]) -> Error {
    use Code::*;
    #[rustfmt::skip]
    let codes = [
        Cancelled, InvalidArgument, DeadlineExceeded, NotFound, AlreadyExists, PermissionDenied, ResourceExhausted,
        FailedPrecondition, Aborted, OutOfRange, Unimplemented, Internal, Unavailable, DataLoss, Unauthenticated,
    ];
    let code = codes.into_iter().find(|&code| code as u8 == notice[0]).unwrap_or(Unknown);
    Error::new(code, String::from_utf8_lossy(&notice[1..]).trim_end_matches('\0'))
}
