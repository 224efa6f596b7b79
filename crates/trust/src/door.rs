//! A listener that hands out only connections which have proved the secret.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use ringstep_tensor::{Error, Result};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{SocketFlags, accept_with};

use crate::handshake::{Handshake, Role, await_bytes};
use crate::{Secret, Secured, Socket};

/// Past this many connections that have proved nothing, the oldest is closed. If that was a friend's, it calls again.
pub const MOST_STRANGERS: usize = 128;

/// How long a connection may take to prove the secret and start TLS.
pub const STRANGER_TIME: Duration = Duration::from_secs(5);

/// How long to rest when the process is out of descriptors or memory.
const BREATHER: Duration = Duration::from_millis(20);

/// Runs all handshakes of a listener side by side on the calling thread, so that no stranger holds up another caller.
pub struct Door<S> {
    listener: OwnedFd,
    secret: Secret,
    /// Oldest first, each with its deadline.
    waiting: VecDeque<(Handshake<S>, Instant)>,
}

impl<S: Socket> Door<S> {
    /// A door on a TCP or Unix socket that listens.
    pub fn new(listener: impl Into<OwnedFd>, secret: Secret) -> Result<Self> {
        let listener = listener.into();
        rustix::io::ioctl_fionbio(&listener, true).map_err(io::Error::from)?;
        Ok(Self { listener, secret, waiting: VecDeque::new() })
    }

    /// The next connection from a holder of the secret, or `None` after `timeout`. Handshakes advance only in here.
    pub fn admit(&mut self, timeout: Duration) -> Result<Option<Secured<S>>> {
        let started = Instant::now();
        loop {
            let mut wait = timeout.saturating_sub(started.elapsed());
            if let Some((_, deadline)) = self.waiting.front() {
                wait = wait.min(deadline.saturating_duration_since(Instant::now()));
            }
            let sockets = self.waiting.iter().map(|(caller, _)| PollFd::new(&caller.connection.socket, PollFlags::IN));
            let mut descriptors = Vec::from_iter(sockets.chain([PollFd::new(&self.listener, PollFlags::IN)]));
            await_bytes(&mut descriptors, wait);
            let ready = Vec::from_iter(descriptors.iter().map(|descriptor| !descriptor.revents().is_empty()));

            if let Some(admitted) = self.advance(&ready) {
                return Ok(Some(admitted));
            }
            self.accept()?;
            if started.elapsed() >= timeout {
                return Ok(None);
            }
        }
    }

    fn advance(&mut self, ready: &[bool]) -> Option<Secured<S>> {
        let (now, mut admitted) = (Instant::now(), None);
        for ((mut caller, deadline), &is_ready) in std::mem::take(&mut self.waiting).into_iter().zip(ready) {
            match if is_ready && admitted.is_none() { caller.advance(&self.secret) } else { Ok(false) } {
                Ok(true) => admitted = Some(caller.connection),
                // Bytes that came while nobody was at the door still count.
                Ok(false) if now < deadline || (is_ready && admitted.is_some()) => {
                    self.waiting.push_back((caller, deadline));
                }
                _ => {}
            }
        }
        admitted
    }

    fn accept(&mut self) -> Result<()> {
        match accept_with(&self.listener, SocketFlags::CLOEXEC) {
            Ok(socket) => {
                let started = Handshake::start(S::from(socket), Role::Server);
                self.waiting.extend(started.map(|caller| (caller, Instant::now() + STRANGER_TIME)));
                if self.waiting.len() > MOST_STRANGERS {
                    self.waiting.remove(self.waiting.iter().position(|(caller, _)| !caller.is_proved()).unwrap_or(0));
                }
            }
            Err(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM) => std::thread::sleep(BREATHER),
            Err(cause @ (Errno::BADF | Errno::INVAL | Errno::NOTSOCK)) => {
                return Err(Error::from(io::Error::from(cause)).context("accepting a connection"));
            }
            // Nobody is there, or the caller has gone again.
            Err(_) => {}
        }
        Ok(())
    }
}
