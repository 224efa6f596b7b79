//! A group's first error, and how it reaches the other processes.
//!
//! A process has a [`Line`] to each of its neighbours, and passes on the first error that it hears of. So an error
//! reaches everybody in a few hops, and nobody needs a line to all.
//!
//! On a ring, a member that is stuck holds up its neighbour, who holds up the next. So before a member fails at its
//! deadline it calls the roll: every neighbour that is waiting too answers, and the silent ones are the cause.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ringstep_tensor::{Error, Result};

use crate::host::Board;
use crate::line::{Line, Word};
use crate::notice;
use crate::wait::NAP;

const ROLL_CALL_TIME: Duration = Duration::from_millis(300);

/// Shared by the members in one process.
#[derive(Default)]
pub struct Alarm {
    error: OnceLock<Error>,
    pub lines: Mutex<Vec<Line>>,
    has_spoken: AtomicBool,
    /// Shows the other processes on this host an error, at the cost of one load.
    board: Option<Arc<Board>>,
}

impl Alarm {
    pub fn new(lines: Vec<Line>, board: Option<Arc<Board>>) -> Self {
        Self { lines: Mutex::new(lines), board, ..Self::default() }
    }

    /// The group's error, if that is known without a system call.
    #[inline]
    pub fn check(&self) -> Result<()> {
        match (self.error.get(), &self.board) {
            (Some(error), _) => Err(error.clone()),
            (None, Some(board)) if board.has_failed() => Err(self.raise(notice::decode(&board.notice()))),
            _ => Ok(()),
        }
    }

    /// Fails the group unless it has failed already, and returns its first error.
    #[cold]
    pub fn raise(&self, error: Error) -> Error {
        // Held from before the error shows, so that no member can leave while the others are being told.
        let mut lines = self.lines.lock();
        let mut is_new = false;
        let first = self.error.get_or_init(|| {
            is_new = true;
            error
        });
        if is_new {
            let notice = notice::encode(first);
            self.board.iter().for_each(|board| board.mark_failed(&notice));
            lines.iter_mut().for_each(|line| line.say(&notice));
        }
        first.clone()
    }

    /// Takes in the news from the other processes, and returns the group's error.
    pub fn hear(&self) -> Result<()> {
        let reported = Line::listen_to_all(&mut self.lines.lock());
        // Passed on, so that whoever sees this process leave has heard why.
        reported.map(|error| self.raise(error));
        self.check()
    }

    /// Like [`hear`](Self::hear), for a member that is in a collective. Without an error, it gives the tasks that are gone.
    pub fn listen(&self) -> Result<Vec<usize>> {
        self.hear()?;
        let mut lines = self.lines.lock();
        if lines.iter().any(|line| line.has_answered) {
            self.speak(&mut lines);
        }
        Ok(lines.iter().filter(|line| line.is_closed).map(|line| line.task).collect())
    }

    /// Whether `task` is a neighbouring process.
    pub fn reaches(&self, task: usize) -> bool {
        self.lines.lock().iter().any(|line| line.task == task)
    }

    /// The neighbours that are not waiting in a collective, or the group's error if one comes in the meantime.
    pub fn call_roll(&self) -> Result<Vec<usize>> {
        self.speak(&mut self.lines.lock());
        let start = Instant::now();
        loop {
            self.listen()?;
            let lines = self.lines.lock();
            let silent = Vec::from_iter(lines.iter().filter(|line| !line.has_answered).map(|line| line.task));
            // If all answer, the cause is further off, and its own neighbours are about to name it.
            if lines.is_empty() || start.elapsed() >= ROLL_CALL_TIME * if silent.is_empty() { 3 } else { 1 } {
                return Ok(silent);
            }
            drop(lines);
            std::thread::sleep(NAP);
        }
    }

    /// Tells the neighbours that this process is done with the group, and hangs up.
    pub fn leave(&self) {
        for mut line in self.lines.lock().drain(..) {
            // Closing with unread bytes would reset the connection, and might lose our last ones.
            line.listen();
            line.say(&[Word::Goodbye as u8]);
        }
    }

    fn speak(&self, lines: &mut [Line]) {
        if !self.has_spoken.swap(true, Ordering::Relaxed) {
            lines.iter_mut().for_each(|line| line.say(&[Word::RollCall as u8]));
        }
    }
}
