//! The mutual proof of the secret.
//!
//! 1. The server greets with the protocol's name and a claim: a random challenge, and a digest of its route.
//! 2. The client sends its own claim and a signature of both.
//! 3. The server signs both too, or sends zeros if it refuses. So a stranger learns nothing about the secret.
//! 4. Unless the two routes are the same, TLS follows.
//!
//! Every message has a fixed length, and nothing in it is used before its signature is checked.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use ring::digest::{SHA256, digest};
use ringstep_tensor::{Error, Result, bail, error};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::secret::{Digest, random};
use crate::{SECRET_VARIABLE, Secret, route, tls};

const PROTOCOL: &[u8] = b"ringstep trust 1";
const DIGEST_BYTES: usize = size_of::<Digest>();
const CLAIM_BYTES: usize = 2 * DIGEST_BYTES;

/// A connected TCP or Unix stream.
pub trait Socket: Read + Write + AsFd + From<OwnedFd> {}

impl<S: Read + Write + AsFd + From<OwnedFd>> Socket for S {}

/// A connection to a holder of the secret.
#[derive(Debug)]
pub struct Secured<S> {
    /// It does not block, and if it is TCP it does not delay small writes.
    pub socket: S,
    /// If present, all bytes must pass through it. Its handshake is done, and it may hold the peer's first bytes.
    pub tls: Option<rustls::Connection>,
}

/// Secures a connection that we opened.
///
/// Fails with `Unauthenticated` if the other end lacks the secret, `Unavailable` if it hangs up, and
/// `DeadlineExceeded` after `timeout`.
pub fn secure_as_client<S: Socket>(socket: S, secret: &Secret, timeout: Duration) -> Result<Secured<S>> {
    Handshake::start(socket, Role::Client)?.complete(secret, timeout)
}

/// Secures one connection that we accepted. A listener that strangers can reach needs a [`Door`](crate::Door).
pub fn secure_as_server<S: Socket>(socket: S, secret: &Secret, timeout: Duration) -> Result<Secured<S>> {
    Handshake::start(socket, Role::Server)?.complete(secret, timeout)
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Client,
    Server,
}

impl Role {
    pub fn name(self) -> &'static str {
        if self == Self::Client { "client" } else { "server" }
    }

    pub fn other(self) -> Self {
        if self == Self::Client { Self::Server } else { Self::Client }
    }
}

/// One end of a handshake, which never waits.
pub(crate) struct Handshake<S> {
    pub connection: Secured<S>,
    role: Role,
    claim: Vec<u8>,
    /// All that the other end has said. Both say a claim and then a proof; the server's protocol name comes first.
    heard: Vec<u8>,
    is_proved: bool,
}

impl<S: Socket> Handshake<S> {
    pub fn start(socket: S, role: Role) -> Result<Self> {
        rustix::io::ioctl_fionbio(&socket, true).map_err(io::Error::from)?;
        // Unix sockets have no such option.
        _ = rustix::net::sockopt::set_tcp_nodelay(&socket, true);
        let route = match route::describe(socket.as_fd(), role) {
            Some(route) => digest(&SHA256, route.as_bytes()).as_ref().to_vec(),
            None => random()?.to_vec(),
        };
        let (connection, claim) = (Secured { socket, tls: None }, [&random()?[..], &route].concat());
        let mut handshake = Self { connection, role, claim, heard: Vec::new(), is_proved: false };
        if role == Role::Server {
            handshake.say(&[PROTOCOL, &handshake.claim].concat())?;
        }
        Ok(handshake)
    }

    fn complete(mut self, secret: &Secret, timeout: Duration) -> Result<Secured<S>> {
        let started = Instant::now();
        while !self.advance(secret)? {
            let Some(left) = timeout.checked_sub(started.elapsed()) else {
                bail!(DeadlineExceeded, "the other end did not prove the secret within {timeout:.1?}");
            };
            await_bytes(&mut [PollFd::new(&self.connection.socket, PollFlags::IN)], left);
        }
        Ok(self.connection)
    }

    /// Whether the other end has proved the secret, though TLS may still be starting.
    pub fn is_proved(&self) -> bool {
        self.is_proved
    }

    /// Goes as far as the bytes that have come allow, and says whether the connection is ready.
    pub fn advance(&mut self, secret: &Secret) -> Result<bool> {
        if !self.is_proved && !self.exchange_proofs(secret)? {
            return Ok(false);
        }
        let Secured { socket, tls: Some(tls) } = &mut self.connection else { return Ok(true) };
        while tls.is_handshaking() || tls.wants_write() {
            match tls.complete_io(socket) {
                Ok(_) => {}
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(false),
                Err(cause) if cause.kind() == ErrorKind::InvalidData => bail!(Unauthenticated, "TLS failed: {cause}"),
                Err(cause) => return Err(hung_up(cause)),
            }
        }
        Ok(true)
    }

    fn exchange_proofs(&mut self, secret: &Secret) -> Result<bool> {
        let is_client = self.role == Role::Client;
        let claim_end = if is_client { PROTOCOL.len() } else { 0 } + CLAIM_BYTES;
        let had_claim = self.heard.len() >= claim_end;
        let has_claim = self.hear(claim_end)?;
        if is_client && self.heard.iter().zip(PROTOCOL).any(|(heard, expected)| heard != expected) {
            bail!(Unauthenticated, "what listens there is not this version of ringstep");
        }
        if !has_claim {
            return Ok(false);
        }
        let (ours, theirs) = (self.claim.clone(), self.heard[claim_end - CLAIM_BYTES..claim_end].to_vec());
        let transcript: [&[u8]; 2] = if is_client { [&theirs, &ours] } else { [&ours, &theirs] };
        let proof = secret.sign("proof", self.role.name(), &transcript);
        if is_client && !had_claim {
            self.say(&[&ours[..], &proof].concat())?;
        }
        if !self.hear(claim_end + DIGEST_BYTES)? {
            return Ok(false);
        }
        self.is_proved = secret.has_signed("proof", self.role.other().name(), &transcript, &self.heard[claim_end..]);
        if !is_client {
            self.say(&if self.is_proved { proof } else { Digest::default() })?;
        }
        if !self.is_proved {
            bail!(
                Unauthenticated,
                "the other end does not hold the secret from {}; unless both ends share a home folder, give both the \
                 same {SECRET_VARIABLE}",
                secret.origin()
            );
        }
        if ours[DIGEST_BYTES..] != theirs[DIGEST_BYTES..] {
            let tls = tls::start(secret, self.role, &transcript);
            self.connection.tls = Some(tls.map_err(|cause| error!(Internal, "cannot start TLS: {cause}"))?);
        }
        Ok(true)
    }

    /// Reads towards `total` bytes, and never past them.
    fn hear(&mut self, total: usize) -> Result<bool> {
        let missing = total.saturating_sub(self.heard.len());
        match (&mut self.connection.socket).take(missing as u64).read_to_end(&mut self.heard) {
            Ok(count) if count == missing => Ok(true),
            Ok(_) => Err(hung_up(ErrorKind::UnexpectedEof.into())),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(cause) => Err(hung_up(cause)),
        }
    }

    /// Every message fits an idle socket.
    fn say(&mut self, bytes: &[u8]) -> Result<()> {
        self.connection.socket.write_all(bytes).map_err(hung_up)
    }
}

fn hung_up(cause: io::Error) -> Error {
    error!(Unavailable, "the other end hung up before the secret was proved ({cause})")
}

/// Sleeps until a descriptor is ready, a signal comes or the time is over.
pub(crate) fn await_bytes(descriptors: &mut [PollFd], most: Duration) {
    _ = poll(descriptors, Timespec::try_from(most).ok().as_ref());
}
