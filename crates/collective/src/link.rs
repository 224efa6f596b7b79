//! A connection to a member that shares no memory with us.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, Timespec, poll};
use rustix::net::{RecvAncillaryBuffer, RecvFlags, SendAncillaryBuffer, SendFlags, recvmsg, sendmsg};

use crate::wait::NAP;

/// An ordered stream of bytes in both directions that never blocks. Whoever makes one has checked who is at its other
/// end.
///
/// A call that can do nothing fails with [`WouldBlock`](io::ErrorKind::WouldBlock), and is made again once the
/// descriptor is ready.
pub trait Link: AsFd + Send {
    /// Sends the first bytes of `parts`, and says how many. Those must arrive without a further call. After a
    /// call that sent none, the next one starts with the same bytes.
    fn send(&mut self, parts: &[IoSlice]) -> io::Result<usize>;

    /// Fills the first bytes of `parts`, and says how many: 0 if the other end has closed.
    fn receive(&mut self, parts: &mut [IoSliceMut]) -> io::Result<usize>;
}

/// The links of the members in one process.
pub struct Wiring {
    /// The rank of its first member. The others follow.
    pub first: usize,
    /// For each of its members, a link to every other member of the group, in the order of their ranks.
    pub links: Vec<Vec<Box<dyn Link>>>,
    /// For each other process, its task and one more link, which carries errors and heartbeats.
    pub alarms: Vec<(usize, Box<dyn Link>)>,
}

macro_rules! socket_links {
    ($($socket:ty),*) => {$(
        impl Link for $socket {
            fn send(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
                let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
                Ok(sendmsg(self, parts, &mut SendAncillaryBuffer::default(), flags)?)
            }

            fn receive(&mut self, parts: &mut [IoSliceMut]) -> io::Result<usize> {
                Ok(recvmsg(self, parts, &mut RecvAncillaryBuffer::default(), RecvFlags::DONTWAIT)?.bytes)
            }
        }
    )*};
}

socket_links!(TcpStream, UnixStream);

/// Sleeps until a descriptor is ready, or returns false after a [`NAP`].
pub fn nap(descriptors: &mut [PollFd]) -> bool {
    await_ready(descriptors, NAP)
}

/// Sleeps until a descriptor is ready, or returns false after `most`.
pub fn await_ready(descriptors: &mut [PollFd], most: Duration) -> bool {
    poll(descriptors, Timespec::try_from(most).ok().as_ref()).is_ok_and(|ready| ready > 0)
}

/// The bytes that a call of a link moved, which may be none. A closed link is an error.
pub fn moved(outcome: io::Result<usize>) -> io::Result<usize> {
    match outcome {
        Ok(0) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")),
        Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => Ok(0),
        outcome => outcome,
    }
}
