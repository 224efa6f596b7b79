//! Connections on which both ends have proved that they hold the secret.
//!
//! The listener sends a random challenge. The caller answers with the pair of ranks that it wants to connect, a
//! challenge of its own and a signature of all that, and the listener signs the same. Every message has a fixed
//! length, and nothing in it is used before its signature is checked.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::OwnedFd;
use std::time::Duration;

use ringstep_tensor::{Error, Result, bail};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, SocketAddrAny, SocketFlags, SocketType};

use super::secret::{Digest, Secret, random};
use crate::link::{Link, moved, nap};
use crate::wait::{Patience, Timer};

/// The ranks of a caller and of the one that it calls.
pub type Pair = [u32; 2];

const CLAIM_BYTES: usize = size_of::<Pair>() + size_of::<Digest>();
const ANSWER_BYTES: usize = CLAIM_BYTES + size_of::<Digest>();

/// Past this many connections that have proved nothing, the oldest is closed. If that was a member's, it calls again.
const MOST_STRANGERS: usize = 64;

const REDIAL_PAUSE: Duration = Duration::from_millis(2);

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// Sets up the connections of one group.
pub struct Handshaker {
    pub secret: Secret,
    pub patience: Patience,
    pub timer: Timer,
}

struct Stranger<S> {
    socket: S,
    challenge: Digest,
    answer: [u8; ANSWER_BYTES],
    filled: usize,
}

pub fn listen(address: &SocketAddrAny) -> io::Result<OwnedFd> {
    let listener = net::socket_with(address.address_family(), SocketType::STREAM, FLAGS, None)?;
    net::bind(&listener, address)?;
    net::listen(&listener, super::MAX_MEMBERS as i32)?;
    Ok(listener)
}

impl Handshaker {
    /// Calls `address` until the process of rank `process` answers there.
    pub fn call<S: Link + From<OwnedFd>>(&mut self, address: &SocketAddrAny, pair: Pair, process: usize) -> Result<S> {
        loop {
            let socket = net::socket_with(address.address_family(), SocketType::STREAM, FLAGS, None);
            let mut socket = S::from(socket.map_err(io::Error::from)?);
            match net::connect(&socket, address) {
                Ok(()) | Err(Errno::INPROGRESS) if self.prove(&mut socket, pair, process)? => return Ok(socket),
                Ok(()) | Err(Errno::INPROGRESS | Errno::CONNREFUSED | Errno::AGAIN) => {}
                Err(cause) => {
                    return Err(Error::from(io::Error::from(cause)).context(format!("calling rank {process}")));
                }
            }
            self.keep_waiting([process])?;
            std::thread::sleep(REDIAL_PAUSE);
        }
    }

    /// Returns false if the listener hung up.
    fn prove(&mut self, socket: &mut impl Link, pair: Pair, process: usize) -> Result<bool> {
        let (mut challenge, mut proof) = (Digest::default(), Digest::default());
        if !self.read(socket, &mut challenge, process)? {
            return Ok(false);
        }
        let claim = [bytemuck::bytes_of(&pair), &random()?].concat();
        let answer = [&claim[..], &self.secret.sign("caller", &[&challenge, &claim])].concat();
        if !write(socket, &answer) || !self.read(socket, &mut proof, process)? {
            return Ok(false);
        }
        if !self.secret.has_signed("listener", &[&challenge, &claim], &proof) {
            bail!(Unauthenticated, "what listens in the place of rank {process} does not hold the job's secret");
        }
        Ok(true)
    }

    /// Takes calls until there is a connection for each pair in `expected`, which also gives the caller's process.
    pub fn admit<S: Link + From<OwnedFd>>(
        &mut self,
        listener: &OwnedFd,
        mut expected: BTreeMap<Pair, usize>,
    ) -> Result<BTreeMap<Pair, S>> {
        let (mut admitted, mut strangers) = (BTreeMap::new(), VecDeque::<Stranger<S>>::new());
        while !expected.is_empty() {
            self.keep_waiting(expected.values().copied())?;
            let sockets = strangers.iter().map(|stranger| PollFd::new(&stranger.socket, PollFlags::IN));
            nap(&mut Vec::from_iter(sockets.chain([PollFd::new(listener, PollFlags::IN)])));

            for mut stranger in std::mem::take(&mut strangers) {
                let rest = IoSliceMut::new(&mut stranger.answer[stranger.filled..]);
                let Ok(count) = moved(stranger.socket.receive(&mut [rest])) else { continue };
                stranger.filled += count;
                if stranger.filled < ANSWER_BYTES {
                    strangers.push_back(stranger);
                } else if let Some(pair) = self.verify(&mut stranger, &expected) {
                    expected.remove(&pair);
                    admitted.insert(pair, stranger.socket);
                }
            }
            match net::accept_with(listener, FLAGS) {
                Ok(socket) => {
                    let (mut socket, challenge) = (S::from(socket), random()?);
                    if write(&mut socket, &challenge) {
                        strangers.push_back(Stranger { socket, challenge, answer: [0; ANSWER_BYTES], filled: 0 });
                    }
                    strangers.drain(..strangers.len().saturating_sub(MOST_STRANGERS));
                }
                Err(Errno::AGAIN | Errno::CONNABORTED | Errno::INTR) => {}
                Err(cause) => return Err(Error::from(io::Error::from(cause)).context("accepting a connection")),
            }
        }
        Ok(admitted)
    }

    /// Checks a whole answer, and gives our own proof if we expect its pair.
    fn verify<S: Link>(&self, stranger: &mut Stranger<S>, expected: &BTreeMap<Pair, usize>) -> Option<Pair> {
        let (claim, proof) = stranger.answer.split_at(CLAIM_BYTES);
        let signed = [&stranger.challenge, claim];
        self.secret.has_signed("caller", &signed, proof).then_some(())?;
        let pair = bytemuck::pod_read_unaligned(&claim[..size_of::<Pair>()]);
        (expected.contains_key(&pair) && write(&mut stranger.socket, &self.secret.sign("listener", &signed)))
            .then_some(pair)
    }

    /// Fills `bytes`, or returns false if the other end hung up.
    pub fn read(&mut self, socket: &mut impl Link, mut bytes: &mut [u8], process: usize) -> Result<bool> {
        while !bytes.is_empty() {
            self.await_bytes(socket, process)?;
            let Ok(count) = moved(socket.receive(&mut [IoSliceMut::new(bytes)])) else { return Ok(false) };
            bytes = &mut bytes[count..];
        }
        Ok(true)
    }

    pub fn await_bytes(&mut self, socket: &impl Link, process: usize) -> Result<()> {
        while !nap(&mut [PollFd::new(socket, PollFlags::IN)]) {
            self.keep_waiting([process])?;
        }
        Ok(())
    }

    fn keep_waiting(&mut self, processes: impl IntoIterator<Item = usize> + Clone) -> Result<()> {
        self.timer.check(self.patience, || {
            let names = BTreeSet::from_iter(processes.clone()).into_iter().map(|rank| format!("rank {rank}"));
            crate::roster::abridged(names, ", ") + " to join the job"
        })
    }
}

/// Sends a message that fits any idle socket, or returns false if the other end hung up.
pub fn write(socket: &mut impl Link, bytes: &[u8]) -> bool {
    socket.send(&[IoSlice::new(bytes)]).is_ok_and(|count| count == bytes.len())
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{Ipv4Addr, SocketAddr, TcpStream};

    use ringstep_tensor::Code;

    use super::*;

    fn handshaker(secret: u8, milliseconds: u64) -> Handshaker {
        let patience = Patience { warn_after: Duration::MAX, fail_after: Duration::from_millis(milliseconds) };
        Handshaker { secret: Secret([secret; 32]), patience, timer: Timer::default() }
    }

    fn listener() -> (OwnedFd, SocketAddr) {
        let listener = listen(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        let address = net::getsockname(&listener).unwrap().try_into().unwrap();
        (listener, address)
    }

    #[test]
    fn only_a_holder_of_the_secret_gets_past_a_crowd_of_strangers() {
        let (listener, address) = listener();
        std::thread::scope(|scope| {
            let door = scope.spawn(|| handshaker(1, 60_000).admit::<TcpStream>(&listener, [([1, 0], 1)].into()));
            let mut silent = Vec::from_iter((0..2 * MOST_STRANGERS).map(|_| TcpStream::connect(address).unwrap()));
            for garbage in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[0; ANSWER_BYTES], &[0xff; 100_000]] {
                _ = TcpStream::connect(address).unwrap().write_all(garbage);
            }
            let mut told = Vec::new();
            silent[0].read_to_end(&mut told).unwrap();
            assert_eq!(told.len(), size_of::<Digest>(), "the oldest gets a challenge, and is closed");

            for (secret, pair) in [(2, [1, 0]), (1, [2, 0])] {
                let refused = handshaker(secret, 50).call::<TcpStream>(&address.into(), pair, 0).unwrap_err();
                assert_eq!(refused.code(), Code::DeadlineExceeded);
            }
            let member: TcpStream = handshaker(1, 60_000).call(&address.into(), [1, 0], 0).unwrap();
            assert_eq!(door.join().unwrap().unwrap()[&[1, 0]].peer_addr().unwrap(), member.local_addr().unwrap());
        });
    }

    #[test]
    fn a_listener_without_the_secret_is_found_out() {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = listener.local_addr().unwrap().into();
        let caller = std::thread::spawn(move || handshaker(1, 60_000).call::<TcpStream>(&address, [1, 0], 0));
        let (mut socket, _) = listener.accept().unwrap();
        socket.write_all(&[7; 64]).unwrap();
        assert_eq!(caller.join().unwrap().unwrap_err().code(), Code::Unauthenticated);
    }
}
