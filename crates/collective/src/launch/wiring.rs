//! Making a process's connections to its neighbours. One thread calls while another takes calls, so that no process
//! waits for a chain of others.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ringstep_tensor::{Context, Result, error};
use ringstep_trust::{STRANGER_TIME, Secret};
use rustix::event::{PollFd, PollFlags};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};

use super::channel::{Channel, Message};
use super::doors::{self, Arrival, Doors};
use super::reception::Reception;
use super::seating::{Contact, Layout, Wire};
use super::venue::resolve;
use crate::link::{Link, await_ready};
use crate::roster::abridged;
use crate::wait::{NAP, Patience, Timer};

/// A neighbour listens before anybody hears of it, so calls that fail for this long will not succeed.
const CALLING_TIME: Duration = Duration::from_secs(8);

/// How long each of two doors is watched in its turn.
const TURN: Duration = Duration::from_millis(1);

/// How often to look for the errors of others.
const CHECK_INTERVAL: Duration = Duration::from_millis(200);

pub type Links = BTreeMap<Wire, Box<dyn Link>>;

pub struct Wirer<'a> {
    pub rank: usize,
    pub tag: &'a str,
    pub secret: &'a Secret,
    pub patience: Patience,
    pub layout: &'a Layout,
    pub neighbours: &'a BTreeMap<usize, Contact>,
}

/// The ends that a process holds. Under [`Transport::Tcp`](super::Transport::Tcp) it may have both of one wire.
pub struct Wired {
    pub called: Links,
    pub admitted: Links,
    /// The file behind the board, if another process made it.
    pub board: Option<OwnedFd>,
}

impl Wirer<'_> {
    /// `board` goes to the other processes on this host, if this is the first.
    pub fn connect(&self, doors: &mut Doors, reception: &mut Reception, board: Option<&OwnedFd>) -> Result<Wired> {
        let wires = self.layout.wires(self.rank);
        let at_end = |end: usize| wires.iter().copied().filter(move |&wire| self.layout.ends(wire)[end] == self.rank);
        let (has_failed, first_host) = (AtomicBool::new(false), reception.first_host);
        std::thread::scope(|scope| {
            let calling = std::thread::Builder::new().spawn_scoped(scope, || {
                let outcome = self.call_all(at_end(0), first_host, &has_failed);
                outcome.inspect_err(|_| has_failed.store(true, Ordering::Relaxed))
            })?;
            let admitted = self.admit_all(doors, reception, at_end(1).collect(), board, &has_failed);
            let admitted = admitted.inspect_err(|_| has_failed.store(true, Ordering::Relaxed))?;
            let (called, board) = calling.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            Ok(Wired { called, admitted, board })
        })
    }

    fn call_all(
        &self,
        wires: impl Iterator<Item = Wire>,
        first_host: IpAddr,
        has_failed: &AtomicBool,
    ) -> Result<(Links, Option<OwnedFd>)> {
        let (mut links, mut board) = (Links::new(), None);
        for wire in wires {
            let ([own, other], start) = (self.layout.ends(wire).map(|end| &self.neighbours[&end]), Instant::now());
            let place = || format!("{} cannot reach {}", own.name, other.name);
            let channel = loop {
                match self.call(wire, other, first_host) {
                    Err(_) if start.elapsed() < CALLING_TIME && !has_failed.load(Ordering::Relaxed) => {
                        std::thread::sleep(NAP)
                    }
                    outcome => break outcome.context(place)?,
                }
            };
            if let Wire::LocalLine(..) = wire {
                board = Some(receive_file(&*channel.link).context(place)?);
            }
            links.insert(wire, channel.link);
        }
        Ok((links, board))
    }

    fn call(&self, wire: Wire, contact: &Contact, first_host: IpAddr) -> Result<Channel> {
        let mut channel = match (wire, &contact.address) {
            (Wire::LocalLine(..), _) => doors::call_local(&contact.unix_socket, self.secret)?,
            (_, Some(host)) if self.layout.ends(wire)[1] > 0 => {
                let addresses = resolve(host, contact.port)?.into_iter();
                let none = Err(error!(Unavailable, "{host} has no address"));
                addresses.fold(none, |outcome, address| outcome.or_else(|_| doors::call(address, self.secret)))?
            }
            _ => doors::call((first_host, contact.port).into(), self.secret)?,
        };
        channel.send(&Message::Wire { tag: self.tag.to_owned(), wire })?;
        Ok(channel)
    }

    fn admit_all(
        &self,
        doors: &mut Doors,
        reception: &mut Reception,
        mut expected: BTreeSet<Wire>,
        board: Option<&OwnedFd>,
        has_failed: &AtomicBool,
    ) -> Result<Links> {
        let (mut links, mut timer, mut last_check) = (Links::new(), Timer::default(), Instant::now());
        while !expected.is_empty() && !has_failed.load(Ordering::Relaxed) {
            if last_check.elapsed() >= CHECK_INTERVAL {
                reception.check()?;
                timer.check(self.patience, || {
                    let callers = BTreeSet::from_iter(expected.iter().map(|&wire| self.layout.ends(wire)[0]));
                    let names = callers.iter().map(|caller| self.neighbours[caller].name.clone());
                    format!("{} to call rank {}", abridged(names, ", "), self.rank)
                })?;
                last_check = Instant::now();
            }
            let kinds = BTreeSet::from_iter(expected.iter().map(|wire| matches!(wire, Wire::LocalLine(..))));
            let wait = if kinds.len() > 1 { TURN } else { CHECK_INTERVAL };
            for is_local in kinds {
                if let Some(Arrival { channel, message: Message::Wire { tag, wire }, .. }) =
                    doors.admit(is_local, wait)?
                    && tag == self.tag
                    && expected.remove(&wire)
                {
                    if let (true, Some(board)) = (is_local, board) {
                        send_file(&*channel.link, board).context(|| "cannot hand out the shared memory")?;
                    }
                    links.insert(wire, channel.link);
                }
            }
        }
        Ok(links)
    }
}

fn send_file(link: &dyn Link, file: &OwnedFd) -> io::Result<()> {
    let (mut space, files) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [file.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    sendmsg(link, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

fn receive_file(link: &dyn Link) -> io::Result<OwnedFd> {
    await_ready(&mut [PollFd::from_borrowed_fd(link.as_fd(), PollFlags::IN)], STRANGER_TIME);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(link, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    file.ok_or_else(|| io::Error::other("it sent no shared memory"))
}
