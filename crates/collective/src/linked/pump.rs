//! Carrying out a plan over links that never block.
//!
//! On every link, in both directions, a collective starts with its signature, in the same write as the first bytes.
//! So members check each other at no extra round trip, and none finishes before all have agreed.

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

const GREETING_BYTES: usize = size_of::<Signature>();

/// How many naps to wait for the reason after a link has broken.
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

pub struct Pump<'a> {
    /// Every member but us, by rank.
    pub peers: &'a mut [Peer],
    pub plan: &'a Plan,
    /// What is sent from, if not from the output.
    pub input: Option<&'a [u8]>,
    pub output: &'a mut [u8],
    pub reducer: Option<&'a Reducer<'a>>,
}

impl Pump<'_> {
    pub fn run(mut self, attempt: &mut Attempt) -> Result<()> {
        self.peers.iter_mut().for_each(|peer| (peer.sent, peer.received) = Default::default());
        let (mut spin, mut have_met) = (Spin::new(0), false);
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
                self.sleep(attempt)?;
            }
        }
    }

    fn is_awaited(&self, peer: &Peer) -> bool {
        !peer.sent.is_done(&self.plan.sends[peer.rank]) || !peer.received.is_done(&self.plan.receives[peer.rank])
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
        let next = self.sendable(&self.peers[index]).cloned();
        let Peer { link, sent, .. } = &mut self.peers[index];
        if sent.is_greeted() && next.is_none() {
            return Ok(0);
        }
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
        let is_whole = received.advance(count, next);
        if received.is_greeted() && *signature != attempt.signature {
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
    fn sleep(&self, attempt: &mut Attempt) -> Result<()> {
        attempt.alarm.listen()?;
        if attempt.call.is_cancelled() {
            return Err(attempt.cancelled());
        }
        let ranks =
            |keep: &dyn Fn(&&Peer) -> bool| Vec::from_iter(self.peers.iter().filter(keep).map(|peer| peer.rank));
        let absent = ranks(&|peer| !peer.received.is_greeted());
        let awaited = if absent.is_empty() { ranks(&|peer| self.is_awaited(peer)) } else { absent };
        attempt.check_deadline(&awaited, || self.stuck())?;

        let interest = |peer: &Peer| {
            let mut flags = PollFlags::empty();
            flags.set(PollFlags::IN, !peer.received.is_done(&self.plan.receives[peer.rank]));
            flags.set(PollFlags::OUT, !peer.sent.is_greeted() || self.sendable(peer).is_some());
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
