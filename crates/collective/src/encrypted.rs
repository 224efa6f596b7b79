//! A link whose bytes pass through TLS.

use std::io::{self, BufReader, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};

use ringstep_trust::Secured;
use ringstep_trust::rustls::Connection;

use crate::link::Link;

/// How much is encrypted for one system call, and read with one. It stays in the second cache.
const BATCH_BYTES: usize = 128 << 10;

/// The link for a connection that has proved the secret.
pub fn link_of<S: Link + 'static>(Secured { socket, tls }: Secured<S>) -> Box<dyn Link> {
    let Some(mut tls) = tls else { return Box::new(socket) };
    tls.set_buffer_limit(Some(BATCH_BYTES));
    Box::new(Encrypted { tls, socket: BufReader::with_capacity(BATCH_BYTES, Stream(Box::new(socket))), unconfirmed: 0 })
}

struct Encrypted {
    tls: Connection,
    socket: BufReader<Stream>,
    /// Bytes that are encrypted, but do not count as sent before all of their records are with the kernel.
    unconfirmed: usize,
}

impl Encrypted {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.tls.reader().read(bytes) {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
                Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                outcome => return outcome,
            }
            self.tls.read_tls(&mut self.socket)?;
            self.tls.process_new_packets().map_err(|cause| io::Error::new(ErrorKind::InvalidData, cause))?;
        }
    }
}

impl Link for Encrypted {
    fn send(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        while self.unconfirmed == 0 || self.tls.wants_write() {
            if self.tls.wants_write() {
                self.tls.write_tls(self.socket.get_mut())?;
            } else {
                self.unconfirmed = self.tls.writer().write_vectored(parts)?;
                if self.unconfirmed == 0 {
                    break;
                }
            }
        }
        Ok(std::mem::take(&mut self.unconfirmed))
    }

    fn receive(&mut self, parts: &mut [IoSliceMut]) -> io::Result<usize> {
        let mut total = 0;
        for part in parts {
            let mut rest = &mut part[..];
            while !rest.is_empty() {
                match self.read(rest) {
                    Ok(0) => return Ok(total),
                    Ok(count) => (rest, total) = (&mut rest[count..], total + count),
                    Err(cause) if total == 0 || cause.kind() == ErrorKind::InvalidData => return Err(cause),
                    Err(_) => return Ok(total),
                }
            }
        }
        Ok(total)
    }
}

impl AsFd for Encrypted {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.get_ref().0.as_fd()
    }
}

/// A link in the form that rustls takes.
struct Stream(Box<dyn Link>);

impl Read for Stream {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.receive(&mut [IoSliceMut::new(bytes)])
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        self.0.send(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
