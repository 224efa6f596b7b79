//! A link between two processes that carries no tensors, so that news never queues behind one.

use std::io::{IoSlice, IoSliceMut};
use std::time::Duration;

use ringstep_tensor::Error;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::link::{Link, moved};
use crate::notice::{self, NOTICE_BYTES};

/// A word is one byte that is no status code. Any other byte starts a notice.
#[derive(Clone, Copy)]
pub enum Word {
    /// Both the call and its answer.
    RollCall = 0,
    /// The sender has left the group, and its silence means nothing from now on.
    Goodbye = 254,
    Beat = 255,
}

pub struct Line {
    /// The task at the other end, and its name in messages.
    pub task: usize,
    pub name: String,
    link: Box<dyn Link>,
    heard: Vec<u8>,
    unsent: Vec<u8>,
    pub has_answered: bool,
    pub has_said_goodbye: bool,
    pub is_closed: bool,
    /// How long we have been running since the last bytes came, or since it closed.
    pub silence: Duration,
}

impl Line {
    pub fn new(task: usize, name: String, link: Box<dyn Link>) -> Self {
        let (heard, unsent, has_answered, has_said_goodbye, is_closed, silence) = Default::default();
        Self { task, name, link, heard, unsent, has_answered, has_said_goodbye, is_closed, silence }
    }

    /// Sends what it can now, and the rest with later calls.
    pub fn say(&mut self, bytes: &[u8]) {
        self.unsent.extend(bytes);
        if !self.unsent.is_empty() {
            // That the other end has gone shows when we listen.
            let sent = moved(self.link.send(&[IoSlice::new(&self.unsent)])).unwrap_or(self.unsent.len());
            self.unsent.drain(..sent);
        }
    }

    pub fn beat(&mut self) {
        self.say(if self.unsent.is_empty() { &[Word::Beat as u8] } else { &[] });
    }

    /// Takes in all that has come, and returns an error that another end has reported. Quiet lines cost no system call.
    pub fn listen_to_all(lines: &mut [Self]) -> Option<Error> {
        let mut descriptors = Vec::from_iter(lines.iter().map(|line| PollFd::new(&line.link, PollFlags::IN)));
        let is_known = descriptors.is_empty() || poll(&mut descriptors, Some(&Timespec::default())).is_ok();
        let has_news = Vec::from_iter(descriptors.iter().map(|it| !is_known || !it.revents().is_empty()));
        lines.iter_mut().zip(has_news).filter(|(_, has_news)| *has_news).for_each(|(line, _)| line.listen());
        lines.iter().find_map(|line| line.heard.first_chunk().map(notice::decode))
    }

    pub fn listen(&mut self) {
        let mut buffer = [0; 256];
        while !self.is_closed && self.heard.len() < NOTICE_BYTES {
            match moved(self.link.receive(&mut [IoSliceMut::new(&mut buffer)])) {
                Ok(0) => break,
                Ok(count) => buffer[..count].iter().for_each(|&byte| self.take(byte)),
                Err(_) => self.is_closed = true,
            }
            self.silence = Duration::ZERO;
        }
    }

    fn take(&mut self, byte: u8) {
        match byte {
            _ if !self.heard.is_empty() => self.heard.push(byte),
            _ if byte == Word::RollCall as u8 => self.has_answered = true,
            _ if byte == Word::Goodbye as u8 => self.has_said_goodbye = true,
            _ if byte == Word::Beat as u8 => {}
            _ => self.heard.push(byte),
        }
    }
}
