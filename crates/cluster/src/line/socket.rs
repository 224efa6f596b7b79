//! A secured socket, in the form that hyper reads and writes.

use std::io::{self, BufRead, BufReader, ErrorKind, IoSlice, Write};
use std::net::TcpStream;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};

use hyper::rt::ReadBufCursor;
use parking_lot::Mutex;
use ringstep_trust::{Secured, rustls};
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};

const READ_BYTES: usize = 128 << 10;

/// What the socket and the threads that watch it tell each other.
#[derive(Default)]
pub struct Readiness {
    /// Whether a read has found nothing since the last event, so that trying again is a waste.
    is_drained: AtomicBool,
    has_heard: AtomicBool,
    /// The one future that uses the socket.
    user: Mutex<Option<Waker>>,
}

impl Readiness {
    /// There may be bytes to read, or room to write.
    pub fn notice(&self) {
        self.is_drained.store(false, Ordering::SeqCst);
        self.user.lock().iter().for_each(Waker::wake_by_ref);
    }

    /// Whether bytes have come since the last call.
    pub fn has_heard(&self) -> bool {
        self.has_heard.swap(false, Ordering::Relaxed)
    }
}

/// The stream under the buffer and the encryption.
struct Stream {
    socket: TcpStream,
    readiness: Arc<Readiness>,
}

impl io::Read for Stream {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        // Set before the read, so that an event which comes during it is not lost.
        if self.readiness.is_drained.swap(true, Ordering::SeqCst) {
            return Err(ErrorKind::WouldBlock.into());
        }
        let count = self.socket.read(bytes)?;
        self.readiness.is_drained.store(false, Ordering::SeqCst);
        self.readiness.has_heard.store(true, Ordering::Relaxed);
        Ok(count)
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    /// The standard library's would raise SIGPIPE in a program that has not turned it off.
    fn write_vectored(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        Ok(sendmsg(&self.socket, parts, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Socket {
    stream: BufReader<Stream>,
    tls: Option<rustls::Connection>,
    /// What hyper has been given since it last had to wait.
    read_in_turn: usize,
}

impl Socket {
    pub fn new(Secured { socket, tls }: Secured<TcpStream>, readiness: Arc<Readiness>) -> Self {
        Self { stream: BufReader::with_capacity(READ_BYTES, Stream { socket, readiness }), tls, read_in_turn: 0 }
    }

    fn attempt<T>(&mut self, cx: &Context, work: impl FnOnce(&mut Self) -> io::Result<T>) -> Poll<io::Result<T>> {
        self.stream.get_ref().readiness.user.lock().get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        match work(self) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
            outcome => Poll::Ready(outcome),
        }
    }

    fn read(&mut self, room: &mut ReadBufCursor) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return pour(&mut self.stream, room) };
        loop {
            match pour(&mut tls.reader(), room) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            tls.read_tls(&mut self.stream)?;
            tls.process_new_packets().map_err(io::Error::other)?;
        }
    }

    fn write(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        self.flush()?;
        match &mut self.tls {
            Some(tls) => tls.writer().write_vectored(parts),
            None => self.stream.get_mut().write_vectored(parts),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(self.stream.get_mut())?;
        }
        Ok(())
    }
}

fn pour(source: &mut impl BufRead, room: &mut ReadBufCursor) -> io::Result<usize> {
    let bytes = source.fill_buf()?;
    let count = bytes.len().min(room.remaining());
    room.put_slice(&bytes[..count]);
    source.consume(count);
    Ok(count)
}

impl hyper::rt::Read for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, mut room: ReadBufCursor) -> Poll<io::Result<()>> {
        // Left to itself, hyper queues all that has come, in fresh memory and out of the cache, before any is used.
        let earlier = std::mem::take(&mut self.read_in_turn);
        if earlier >= READ_BYTES {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.attempt(cx, |socket| socket.read(&mut room).map(|count| socket.read_in_turn = earlier + count))
    }
}

impl hyper::rt::Write for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, cx: &mut Context, parts: &[IoSlice]) -> Poll<io::Result<usize>> {
        self.attempt(cx, |socket| socket.write(parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.attempt(cx, Self::flush)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
