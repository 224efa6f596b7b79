//! What processes say to each other while a group forms: JSON after its length, on a link that has proved the secret.

use std::io::{self, IoSlice, IoSliceMut};
use std::time::{Duration, Instant};

use ringstep_tensor::{Code, Error};
use rustix::event::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};

use super::seating::{Hello, Seating, Wire};
use crate::link::{Link, await_ready, moved, nap};

const LENGTH_BYTES: usize = size_of::<u32>();

/// Several times the seating of the largest job.
const LONGEST_MESSAGE: usize = 4 << 20;

const SEND_TIME: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// To rank 0, first.
    Hello(Hello),
    /// From rank 0: who is still missing.
    Waiting(String),
    /// From rank 0, once all have come.
    Seating(Seating),
    /// To a neighbour, first: what the connection is for.
    Wire {
        tag: String,
        wire: Wire,
    },
    /// To rank 0 when the sender has reached its neighbours, and back when all have.
    Ready,
    Failed {
        code: u8,
        message: String,
    },
}

impl Message {
    pub fn failed(error: &Error) -> Self {
        Self::Failed { code: error.code() as u8, message: error.message().to_owned() }
    }

    pub fn unless_failed(self) -> Result<Self, Error> {
        match self {
            Self::Failed { code, message } => Err(Error::new(Code::from_number(code), message)),
            message => Ok(message),
        }
    }
}

pub struct Channel {
    pub link: Box<dyn Link>,
    heard: Vec<u8>,
    filled: usize,
}

impl Channel {
    pub fn new(link: Box<dyn Link>) -> Self {
        Self { link, heard: vec![0; LENGTH_BYTES], filled: 0 }
    }

    pub fn send(&mut self, message: &Message) -> io::Result<()> {
        let text = serde_json::to_vec(message)?;
        let (bytes, start) = ([&(text.len() as u32).to_le_bytes()[..], &text].concat(), Instant::now());
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            match moved(self.link.send(&[IoSlice::new(rest)]))? {
                0 if start.elapsed() >= SEND_TIME => return Err(io::ErrorKind::TimedOut.into()),
                0 => _ = nap(&mut [PollFd::new(&self.link, PollFlags::OUT)]),
                count => rest = &rest[count..],
            }
        }
        Ok(())
    }

    /// The next message, unless it takes longer than about `wait`. Nothing after it is read.
    pub fn receive(&mut self, wait: Duration) -> io::Result<Option<Message>> {
        let start = Instant::now();
        loop {
            while self.filled < self.heard.len() {
                match moved(self.link.receive(&mut [IoSliceMut::new(&mut self.heard[self.filled..])]))? {
                    0 if start.elapsed() >= wait => return Ok(None),
                    0 => _ = await_ready(&mut [PollFd::new(&self.link, PollFlags::IN)], wait),
                    count => self.filled += count,
                }
            }
            let (length, text) = self.heard.split_first_chunk().expect("there is always room for the length");
            let length = u32::from_le_bytes(*length) as usize;
            if length == text.len() {
                let message = serde_json::from_slice(text)?;
                (self.heard, self.filled) = (vec![0; LENGTH_BYTES], 0);
                return Ok(Some(message));
            } else if length > LONGEST_MESSAGE {
                return Err(io::ErrorKind::InvalidData.into());
            }
            self.heard.resize(LENGTH_BYTES + length, 0);
        }
    }
}
