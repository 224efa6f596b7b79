//! Collectives between members that have a link to each other.
//!
//! A large tensor goes round the ring. A small one would spend its time on the ring's 2 (N - 1) round trips, so it takes
//! one at most: all send it to one member, who folds it in the ring's order and answers. Two members just swap theirs.
//! Many members have links to only a few others, and work in [`rounds`].

mod plan;
mod pump;
pub mod rounds;

use std::time::{Duration, Instant};

use plan::Plan;
use pump::{Greetings, HUB, Peer, Pump};
use ringstep_tensor::Result;
use rounds::Round;

use crate::fold::Reducer;
use crate::link::Link;
use crate::route::Route;
use crate::schedule::{Pass, Ring};
use crate::wait::Attempt;

/// A tensor is small while a copy for each peer comes to no more than this. On loopback, the ring wins from about there.
const SMALL_BYTES: usize = 192 << 10;

/// A member that comes later than this may find what others sent before they gave up, so it first asks for news.
const LATE: Duration = Duration::from_millis(1);

/// One member's links.
pub struct Links {
    rank: usize,
    peers: Vec<Peer>,
    plan: Plan,
    /// The members in the order of their ranks.
    plain_ring: Ring,
    /// A block from each member, kept between calls only while it is small.
    gathered: Vec<u8>,
    last_listened: Option<Instant>,
}

impl Links {
    /// `links` lead to other members, in the order of their ranks. With only those to the member's
    /// [neighbours](rounds::neighbours), it can do no more than all-reduce and spread.
    pub fn new(rank: usize, tasks: &[usize], links: impl IntoIterator<Item = (usize, Box<dyn Link>)>) -> Self {
        let peers = links.into_iter().map(|(peer, link)| Peer::new(peer, link)).collect();
        Self {
            rank,
            peers,
            plan: Plan::new(tasks.len()),
            plain_ring: Ring::new(tasks, &[0]),
            gathered: Vec::new(),
            last_listened: None,
        }
    }

    pub fn all_reduce(&mut self, data: &mut [u8], reducer: &Reducer, attempt: &mut Attempt) -> Result<()> {
        self.catch_up(attempt)?;
        let (rank, size, len) = (self.rank, self.plain_ring.size(), data.len());
        if self.peers.len() + 1 < size {
            let start_of = |block| reducer.fields.range(block).start;
            for round in rounds::reducing(rank, size) {
                self.plan.round(&round, &start_of, Some(round.sent.start == rank + 1));
                Pump { reducer: Some(reducer), ..self.pump_for(&round, data) }.run(attempt)?;
            }
            return self.spread(data, &start_of, attempt);
        }
        if !self.is_small(len) {
            self.plan.circulate(rank, reducer.ring, true, |field| reducer.fields.range(field));
            return Pump { reducer: Some(reducer), ..self.pump(None, data) }.run(attempt);
        }
        let is_pair = self.peers.len() == 1;
        if is_pair {
            self.plan.exchange(rank, Route::Gather, len);
        } else {
            self.plan.through_hub(rank, len, Pass::Reduce);
        }
        if is_pair || rank == HUB {
            let gathered =
                self.gather(len, data, if is_pair { Greetings::Both } else { Greetings::Incoming }, attempt)?;
            reducer.reduce_into(0, |member| (member != rank).then(|| &gathered[member * len..]), data);
        }
        match rank {
            _ if is_pair => Ok(()),
            HUB => {
                self.plan.through_hub(rank, len, Pass::Distribute);
                Pump { greetings: Greetings::Outgoing, ..self.pump(None, data) }.run(attempt)
            }
            _ => self.pump(None, data).run(attempt),
        }
    }

    /// Gives every member all of `data`, of which member i has the bytes from `start_of(i)` to `start_of(i + 1)`.
    pub fn spread(&mut self, data: &mut [u8], start_of: &dyn Fn(usize) -> usize, attempt: &mut Attempt) -> Result<()> {
        self.catch_up(attempt)?;
        for round in rounds::reducing(self.rank, self.plain_ring.size()).rev().map(Round::reversed) {
            self.plan.round(&round, start_of, None);
            self.pump_for(&round, data).run(attempt)?;
        }
        Ok(())
    }

    pub fn reduce_scatter(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        reducer: &Reducer,
        attempt: &mut Attempt,
    ) -> Result<()> {
        self.catch_up(attempt)?;
        let (rank, block) = (self.rank, output.len());
        self.plan.exchange(rank, Route::AllToAll, block);
        let gathered = self.gather(block, input, Greetings::Both, attempt)?;
        let source = |member| Some(&(if member == rank { input } else { gathered })[member * block..]);
        reducer.reduce_into(rank * block, source, output);
        if !self.is_small(block) {
            self.gathered = Vec::new();
        }
        Ok(())
    }

    /// A member that sends nothing may have no input, and one that gets nothing no output.
    pub fn route(
        &mut self,
        route: Route,
        block: usize,
        input: &[u8],
        output: &mut [u8],
        attempt: &mut Attempt,
    ) -> Result<()> {
        self.catch_up(attempt)?;
        let rank = self.rank;
        if let Some((source, target)) = route.carries(rank, rank, block) {
            output[target].copy_from_slice(&input[source]);
        }
        // On a ring, a block that all want enters each task once.
        let source = match route {
            Route::Gather if !self.is_small(block) => {
                self.plan.circulate(rank, &self.plain_ring, false, |field| field * block..(field + 1) * block);
                None
            }
            Route::Broadcast { root } if !self.is_small(block) => {
                self.plan.circulate(rank, &self.plain_ring, false, |field| 0..if field == root { block } else { 0 });
                (rank == root).then_some(input)
            }
            _ => {
                self.plan.exchange(rank, route, block);
                Some(input)
            }
        };
        self.pump(source, output).run(attempt)
    }

    fn catch_up(&mut self, attempt: &Attempt) -> Result<()> {
        if self.last_listened.is_none_or(|time| time.elapsed() >= LATE) {
            attempt.alarm.listen()?;
            self.last_listened = Some(Instant::now());
        }
        Ok(())
    }

    fn is_small(&self, block: usize) -> bool {
        block * self.peers.len() <= SMALL_BYTES
    }

    /// Runs a plan that brings a block from each other member, and returns them, each at its rank.
    fn gather(&mut self, block: usize, input: &[u8], greetings: Greetings, attempt: &mut Attempt) -> Result<&[u8]> {
        let Self { peers, plan, gathered, .. } = self;
        gathered.resize(gathered.len().max(block * (peers.len() + 1)), 0);

        Pump { peers, plan, input: Some(input), output: gathered, reducer: None, greetings }.run(attempt)?;
        Ok(gathered)
    }

    fn pump_for<'a>(&'a mut self, &Round { to, from, .. }: &Round, data: &'a mut [u8]) -> Pump<'a> {
        Pump { greetings: Greetings::Round { to, from }, ..self.pump(None, data) }
    }

    fn pump<'a>(&'a mut self, input: Option<&'a [u8]>, output: &'a mut [u8]) -> Pump<'a> {
        Pump { peers: &mut self.peers, plan: &self.plan, input, output, reducer: None, greetings: Greetings::Both }
    }
}
