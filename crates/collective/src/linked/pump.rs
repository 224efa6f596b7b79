//! Carrying out a plan over links that never block.
//!
//! Members check each other through one of them, the *hub*. On its links a collective starts with a *greeting*, the
//! signature, in the same write as the first bytes. The hub greets a member once all the others have greeted it. So
//! nobody finishes before all have agreed, and that takes only two messages for each member.
//! A collective in rounds needs no hub: each round has a greeting, and together they connect everybody.

use std::collections::BTreeMap;
use std::io::{self, IoSlice, IoSliceMut};

use bytemuck::{Zeroable, bytes_of, bytes_of_mut};
use ringstep_tensor::{Error, Result};
use rustix::event::{PollFd, PollFlags};

use super::plan::{Plan, SEGMENT_BYTES, Transfer};
use crate::fold::Reducer;
use crate::link::{Link, moved, nap};
use crate::signature::Signature;
use crate::wait::{Attempt, NAP, Spin, Stuck, Timer};

pub const HUB: usize = 0;

const GREETING_BYTES: usize = size_of::<Signature>();

/// How long to wait for news that is on its way, when we see only its effect.
const NAPS_FOR_A_REASON: usize = 25;

/// Another member, and how far the current collective has come with it.
pub struct Peer {
    rank: usize,
    link: Box<dyn Link>,
    sent: Cursor,
    received: Cursor,
    signature: Signature,
    /// Holds a segment until it is merged.
    landing: Vec<u8>,
}

impl Peer {
    pub fn new(rank: usize, link: Box<dyn Link>) -> Self {
        let (sent, received) = Default::default();
        Self { rank, link, sent, received, signature: Signature::zeroed(), landing: Vec::new() }
    }
}

#[derive(Clone, Copy, Default)]
struct Cursor {
    /// Bytes of the signature.
    greeting: usize,
    /// Whole transfers.
    transfers: usize,
    /// Bytes of the next transfer.
    bytes: usize,
}

impl Cursor {
    fn start(needs_greeting: bool) -> Self {
        Self { greeting: if needs_greeting { 0 } else { GREETING_BYTES }, ..Self::default() }
    }

    /// Returns whether these `count` bytes finished the `current` transfer.
    fn advance(&mut self, count: usize, current: Option<&Transfer>) -> bool {
        let greeting = count.min(GREETING_BYTES - self.greeting);
        self.greeting += greeting;
        self.bytes += count - greeting;
        let is_whole = current.is_some_and(|transfer| self.bytes == transfer.bytes.len());
        if is_whole {
            (self.transfers, self.bytes) = (self.transfers + 1, 0);
        }
        is_whole
    }

    fn is_greeted(self) -> bool {
        self.greeting == GREETING_BYTES
    }

    fn is_done(self, transfers: &[Transfer]) -> bool {
        self.is_greeted() && self.transfers == transfers.len()
    }
}

/// Which greetings a run carries. The hub may take a collective in two runs, and compute between them.
#[derive(Clone, Copy, PartialEq)]
pub enum Greetings {
    Both,
    Incoming,
    Outgoing,
    Round { to: usize, from: usize },
}

pub struct Pump<'a> {
    /// The members that we have links to, by rank.
    pub peers: &'a mut [Peer],
    pub plan: &'a Plan,
    /// What is sent from, if not from the output.
    pub input: Option<&'a [u8]>,
    pub output: &'a mut [u8],
    pub reducer: Option<&'a Reducer<'a>>,
    pub greetings: Greetings,
}

impl Pump<'_> {
    pub fn run(mut self, attempt: &mut Attempt) -> Result<()> {
        for peer in self.peers.iter_mut() {
            let greets = attempt.rank == HUB || peer.rank == HUB;
            let (gives, gets) = match self.greetings {
                Greetings::Round { to, from } => (peer.rank == to, peer.rank == from),
                which => (greets && which != Greetings::Incoming, greets && which != Greetings::Outgoing),
            };
            (peer.sent, peer.received) = (Cursor::start(gives), Cursor::start(gets));
        }
        let (mut spin, mut have_met, mut naps_since_an_end) = (Spin::new(0), false, 0);
        loop {
            let mut count = 0;
            for index in 0..self.peers.len() {
                count += self.send(index, attempt).map_err(|cause| self.broken(index, cause, attempt))?;
            }
            for index in 0..self.peers.len() {
                count += self.receive(index, attempt)?;
            }
            if !self.peers.iter().any(|peer| self.is_awaited(peer)) {
                return Ok(());
            }
            if !have_met && self.peers.iter().all(|peer| peer.received.is_greeted()) {
                (have_met, attempt.timer) = (true, Timer::default());
            }
            if count > 0 {
                spin = Spin::new(0);
            } else if !spin.pause() {
                self.sleep(attempt, &mut naps_since_an_end)?;
            }
        }
    }

    fn is_awaited(&self, peer: &Peer) -> bool {
        !peer.sent.is_done(&self.plan.sends[peer.rank]) || !peer.received.is_done(&self.plan.receives[peer.rank])
    }

    fn is_round(&self) -> bool {
        matches!(self.greetings, Greetings::Round { .. })
    }

    fn has_output(&self, peer: &Peer) -> bool {
        match peer.sent.is_greeted() {
            true => self.sendable(peer).is_some(),
            false if self.is_round() => true,
            false => self.peers.iter().all(|other| other.rank == peer.rank || other.received.is_greeted()),
        }
    }

    /// The next transfer to `peer`, if its bytes are there.
    fn sendable(&self, peer: &Peer) -> Option<&Transfer> {
        let has_arrived = |(source, count): (usize, usize)| {
            let index = self.peers.partition_point(|peer| peer.rank < source);
            self.peers[index].received.transfers >= count
        };
        self.plan.sends[peer.rank].get(peer.sent.transfers).filter(|next| next.after.is_none_or(has_arrived))
    }

    fn send(&mut self, index: usize, attempt: &Attempt) -> io::Result<usize> {
        if !self.has_output(&self.peers[index]) {
            return Ok(0);
        }
        let next = self.sendable(&self.peers[index]).cloned();
        let Peer { link, sent, .. } = &mut self.peers[index];

        let source = self.input.unwrap_or(self.output);
        let payload = next.as_ref().map_or(&[][..], |next| &source[next.bytes.clone()][sent.bytes..]);
        let count = moved(link.send(&[&bytes_of(&attempt.signature)[sent.greeting..], payload].map(IoSlice::new)))?;
        sent.advance(count, next.as_ref());
        Ok(count)
    }

    fn receive(&mut self, index: usize, attempt: &Attempt) -> Result<usize> {
        let Peer { rank, link, received, signature, landing, .. } = &mut self.peers[index];
        let next = self.plan.receives[*rank].get(received.transfers);
        if received.is_greeted() && next.is_none() {
            return Ok(0);
        }
        let payload = match next {
            Some(Transfer { merge: Some(_), bytes, .. }) => {
                landing.resize(SEGMENT_BYTES, 0);
                &mut landing[received.bytes..bytes.len()]
            }
            Some(Transfer { bytes, .. }) => &mut self.output[bytes.clone()][received.bytes..],
            None => &mut [],
        };
        let mut parts = [&mut bytes_of_mut(signature)[received.greeting..], payload].map(IoSliceMut::new);
        let count = match moved(link.receive(&mut parts)) {
            Ok(count) => count,
            Err(cause) => return Err(self.broken(index, cause, attempt)),
        };
        let was_greeted = received.is_greeted();
        let is_whole = received.advance(count, next);
        if !was_greeted && received.is_greeted() && *signature != attempt.signature {
            return Err(attempt.disagreement(*rank, signature));
        }
        if let (true, Some(Transfer { merge: Some(completes), bytes, .. }), Some(reducer)) =
            (is_whole, next, self.reducer)
        {
            reducer.merge(&landing[..bytes.len()], &mut self.output[bytes.clone()], *completes);
        }
        Ok(count)
    }

    /// A member that fails closes its links too, so its own error is the better one to report.
    #[cold]
    fn broken(&self, index: usize, cause: io::Error, attempt: &Attempt) -> Error {
        let (member, tasks) = (self.peers[index].rank, &attempt.roster.tasks);
        for _ in 0..NAPS_FOR_A_REASON {
            match attempt.alarm.listen() {
                Err(error) => return error,
                Ok(ended) if ended.contains(&tasks[member]) => return attempt.lost(member, "its process has ended"),
                Ok(_) if !attempt.alarm.reaches(tasks[member]) => break,
                Ok(_) => std::thread::sleep(NAP),
            }
        }
        attempt.lost(member, cause)
    }

    #[cold]
    fn sleep(&self, attempt: &mut Attempt, naps_since_an_end: &mut usize) -> Result<()> {
        let ended = attempt.alarm.listen()?;
        if attempt.call.is_cancelled() {
            return Err(attempt.cancelled());
        }
        let ranks =
            |keep: &dyn Fn(&&Peer) -> bool| Vec::from_iter(self.peers.iter().filter(keep).map(|peer| peer.rank));
        let absent = ranks(&|peer| !peer.received.is_greeted());
        let awaits_hub = absent == [HUB] && !self.is_round();
        // Only the hub reads from everyone, and it may be late. But one who has finished and gone may be just ahead of us.
        if let (true, Some(member)) = (awaits_hub, attempt.roster.tasks.iter().position(|task| ended.contains(task))) {
            *naps_since_an_end += 1;
            if *naps_since_an_end > 4 * NAPS_FOR_A_REASON {
                return Err(attempt.lost(member, "its process has ended"));
            }
        }
        let awaited = if absent.is_empty() { ranks(&|peer| self.is_awaited(peer)) } else { absent };
        if let Err(error) = attempt.check_deadline(&awaited, || self.stuck()) {
            // The hub knows who is absent, and its deadline is about as near.
            for _ in 0..if awaits_hub && self.peers.len() > 1 { NAPS_FOR_A_REASON / 2 } else { 0 } {
                std::thread::sleep(NAP);
                attempt.alarm.listen()?;
            }
            return Err(error);
        }

        let interest = |peer: &Peer| {
            let mut flags = PollFlags::empty();
            flags.set(PollFlags::IN, !peer.received.is_done(&self.plan.receives[peer.rank]));
            flags.set(PollFlags::OUT, self.has_output(peer));
            flags
        };
        let watched = self.peers.iter().filter(|peer| !interest(peer).is_empty());
        nap(&mut Vec::from_iter(watched.map(|peer| PollFd::new(&peer.link, interest(peer)))));
        Ok(())
    }

    /// The first unfinished transfer of each field.
    fn stuck(&self) -> Vec<Stuck> {
        let mut pending = Vec::new();
        for &Peer { rank, sent, received, .. } in self.peers.iter() {
            pending.extend(self.plan.sends[rank][sent.transfers..].iter().map(|next| (next, true, rank)));
            pending.extend(self.plan.receives[rank][received.transfers..].iter().map(|next| (next, false, rank)));
        }
        pending.sort_by_key(|(transfer, ..)| transfer.turn);
        let mut first = BTreeMap::new();
        for (&Transfer { field, pass, .. }, sending, peer) in pending {
            first.entry(field).or_insert(Stuck { field, pass, sending, peer });
        }
        first.into_values().collect()
    }
}
