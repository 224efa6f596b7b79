//! An error as bytes, for other processes.

use ringstep_tensor::{Code, Error};

/// A status code and a message padded with zeros. It fits the buffer of any idle socket.
pub type Notice = [u8; NOTICE_BYTES];

pub const NOTICE_BYTES: usize = 2048;

pub fn encode(error: &Error) -> Notice {
    let mut bytes = [error.code() as u8].into_iter().chain(error.message().bytes());
    std::array::from_fn(|_| bytes.next().unwrap_or(0))
}

pub fn decode(notice: &Notice) -> Error {
    Error::new(Code::from_number(notice[0]), String::from_utf8_lossy(&notice[1..]).trim_end_matches('\0'))
}
