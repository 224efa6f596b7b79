//! A group's first error, and how it reaches the other processes.
//!
//! Each pair of processes has a link that carries nothing else, so an error never queues behind a tensor. When that
//! link closes with no error on it, the process at its other end is gone.
//!
//! On a ring, a member that is stuck holds up its neighbour, who holds up the next. So before a member fails at its
//! deadline it calls the roll: every process that is waiting too answers, and the silent ones are the cause.

use std::io::{IoSlice, IoSliceMut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ringstep_tensor::{Code, Error, Result};

use crate::host::Board;
use crate::link::{Link, moved};
use crate::wait::NAP;

/// A notice is a status code and a message padded with zeros. It fits the buffer of any idle socket.
const NOTICE_BYTES: usize = 2048;

/// Both the call and its answer. It is sent once at most, and no status code is 0.
const ROLL_CALL: u8 = 0;

const ROLL_CALL_TIME: Duration = Duration::from_millis(300);

/// Shared by the members in one process.
#[derive(Default)]
pub struct Alarm {
    error: OnceLock<Error>,
    lines: Mutex<Vec<Line>>,
    has_spoken: AtomicBool,
    /// Shows that there is an error to listen for, at the cost of one load.
    board: Option<Arc<Board>>,
}

struct Line {
    task: usize,
    link: Box<dyn Link>,
    heard: Vec<u8>,
    has_answered: bool,
    closed: bool,
}

impl Alarm {
    /// `links` lead to the other processes, each with its task.
    pub fn new(links: impl IntoIterator<Item = (usize, Box<dyn Link>)>) -> Self {
        let lines = links.into_iter().map(|(task, link)| Line {
            task,
            link,
            heard: Vec::new(),
            has_answered: false,
            closed: false,
        });
        Self { lines: Mutex::new(lines.collect()), ..Self::default() }
    }

    pub fn at(self, board: Arc<Board>) -> Self {
        Self { board: Some(board), ..self }
    }

    /// The group's error, if that is known without a system call.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.board.as_ref().is_some_and(|board| board.has_failed()) {
            self.listen()?;
        }
        self.known()
    }

    #[inline]
    fn known(&self) -> Result<()> {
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
        self.board.iter().for_each(|board| board.mark_failed());
        first.clone()
    }

    /// Looks for news from the other processes. Returns the group's error, or else the tasks that are gone.
    pub fn listen(&self) -> Result<Vec<usize>> {
        let (notice, gone) = {
            let mut lines = self.lines.lock();
            let notice = lines.iter_mut().find_map(Line::listen);
            if lines.iter().any(|line| line.has_answered) {
                self.speak(&mut lines);
            }
            (notice, lines.iter().filter(|line| line.closed).map(|line| line.task).collect())
        };
        // Passed on, so that whoever sees this process leave has heard why.
        notice.map(|error| self.raise(error));
        self.known().map(|()| gone)
    }

    /// Whether `task` is another process.
    pub fn reaches(&self, task: usize) -> bool {
        self.lines.lock().iter().any(|line| line.task == task)
    }

    /// The tasks that are not waiting in a collective, or the group's error if one comes in the meantime.
    pub fn call_roll(&self) -> Result<Vec<usize>> {
        self.speak(&mut self.lines.lock());
        let start = Instant::now();
        loop {
            self.listen()?;
            let silent =
                Vec::from_iter(self.lines.lock().iter().filter(|line| !line.has_answered).map(|line| line.task));
            if silent.is_empty() || start.elapsed() >= ROLL_CALL_TIME {
                return Ok(silent);
            }
            std::thread::sleep(NAP);
        }
    }

    fn speak(&self, lines: &mut [Line]) {
        if !self.has_spoken.swap(true, Ordering::Relaxed) {
            lines.iter_mut().for_each(|line| _ = line.link.send(&[IoSlice::new(&[ROLL_CALL])]));
        }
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
            if self.heard.first() == Some(&ROLL_CALL) {
                self.heard.remove(0);
                self.has_answered = true;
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
