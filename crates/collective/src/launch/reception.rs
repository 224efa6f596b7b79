//! The meeting at rank 0, which every process of a job calls once for each group.
//!
//! Rank 0 keeps those who have come informed of who is missing. When all are there it sends each its seating, and when
//! all have reached their neighbours it lets them go. Until then it passes any error on to everybody.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use ringstep_tensor::{Code, Error, Result, bail, ensure, error};
use ringstep_trust::{SECRET_VARIABLE, Secret};
use rustix::event::{PollFd, PollFlags};

use super::channel::{Channel, Message};
use super::doors::{self, Arrival, Doors};
use super::seating::{self, Hello, Seating};
use super::venue::Venue;
use crate::link::await_ready;
use crate::roster::abridged;
use crate::wait::{NAP, Patience, Timer};

const NEWS_INTERVAL: Duration = Duration::from_millis(250);

/// How long the likeliest address may refuse our secret. It could be another user's job, with ours about to listen nearby.
const REFUSAL_TIME: Duration = Duration::from_secs(3);

/// One process's part in a meeting.
pub struct Reception {
    hello: Hello,
    patience: Patience,
    /// Rank 0 has one to each other process, and they have one to it.
    channels: BTreeMap<usize, Channel>,
    /// The other ends that have said `Ready`.
    ready: Vec<bool>,
    /// The address at which this process reached rank 0.
    pub first_host: IpAddr,
}

impl Reception {
    pub fn new(hello: Hello, patience: Patience) -> Self {
        let (ready, first_host) = (vec![false; hello.size], Ipv4Addr::LOCALHOST.into());
        Self { hello, patience, channels: BTreeMap::new(), ready, first_host }
    }

    /// Rank 0's part: waits for all, and seats them.
    pub fn host(&mut self, doors: &mut Doors, is_local: bool) -> Result<Seating> {
        let (size, mut hellos) = (self.hello.size, BTreeMap::from([(0, self.hello.clone())]));
        let (mut timer, mut last_news) = (Timer::default(), Instant::now());
        while hellos.len() < size {
            let missing = || {
                let ranks = abridged((0..size).filter(|rank| !hellos.contains_key(rank)).map(name), ", ");
                let hint = format!(" (hosts that share no home folder need the same {SECRET_VARIABLE})");
                format!("{ranks} to join the job{}", if is_local { "" } else { &hint })
            };
            timer.check(self.patience, missing)?;
            if last_news.elapsed() >= NEWS_INTERVAL.max(Duration::from_millis(size as u64)) {
                self.check()?;
                self.tell_all(&Message::Waiting(missing()));
                last_news = Instant::now();
            }
            // A caller from another job is hung up on, and looks elsewhere.
            if let Some(Arrival { mut channel, message: Message::Hello(mut hello), from }) =
                doors.admit(is_local, NAP)?
                && hello.tag == self.hello.tag
            {
                self.check_hello(&hello).inspect_err(|error| _ = channel.send(&Message::failed(error)))?;
                let seen_at = from.filter(|_| hello.host != self.hello.host).map(|ip| ip.to_string());
                hello.contact.address = hello.contact.address.or(seen_at);
                self.channels.insert(hello.rank, channel);
                hellos.insert(hello.rank, hello);
            }
        }
        let hellos = Vec::from_iter(hellos.into_values());
        let mut seatings = seating::arrange(&hellos)?;
        let own = seatings.next().expect("rank 0 is there");
        for ((&rank, channel), seating) in self.channels.iter_mut().zip(seatings) {
            channel.send(&Message::Seating(seating)).map_err(|_| ended(rank))?;
        }
        Ok(own)
    }

    fn check_hello(&self, Hello { version, rank, size, transport, contact, .. }: &Hello) -> Result<()> {
        let (ours, who) = (&self.hello, &contact.name);
        ensure!(*version == ours.version, "{who} runs ringstep {version}, and rank 0 runs {}", ours.version);
        ensure!(*size == ours.size && rank < size, "{who} expects {size} processes, and rank 0 expects {}", ours.size);
        ensure!(*transport == ours.transport, "{who} asks for another transport than rank 0");
        ensure!(*rank > 0 && !self.channels.contains_key(rank), "two processes claim to be rank {rank}");
        Ok(())
    }

    /// The part of the others: finds rank 0, and waits to be seated.
    pub fn attend(&mut self, venue: &Venue, identity: &str, secret: &Secret) -> Result<Seating> {
        let (mut timer, start, mut refused_since) = (Timer::default(), Instant::now(), None);
        loop {
            let tag = self.hello.tag.clone();
            let candidates = match venue {
                Venue::ThisHost => Ok(vec![None]),
                Venue::Network(network) => {
                    network.candidates(identity, &tag).map(|all| all.into_iter().map(Some).collect())
                }
            };
            let mut reason = candidates.as_ref().err().cloned();
            for address in candidates.unwrap_or_default() {
                self.first_host = address.map_or(self.first_host, |address| address.ip());
                match address.map_or_else(|| doors::call_local(&tag, secret), |address| doors::call(address, secret)) {
                    Ok(channel) => match self.await_seating(channel, &mut timer)? {
                        Some(seating) => return Ok(seating),
                        None => _ = reason.get_or_insert(error!(Unavailable, "another job answers in its place")),
                    },
                    Err(error) => _ = reason.get_or_insert(error),
                }
            }
            let reason = reason.unwrap_or_else(|| error!(Unavailable, "it has no address on a network"));
            refused_since =
                (reason.code() == Code::Unauthenticated).then(|| refused_since.unwrap_or_else(Instant::now));
            if refused_since.is_some_and(|since| since.elapsed() >= REFUSAL_TIME) {
                return Err(reason.context("calling rank 0"));
            }
            timer.check(self.patience, || format!("rank 0 to join the job ({reason})"))?;
            std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), NEWS_INTERVAL));
        }
    }

    /// Returns `None` if the other end hangs up without a word.
    fn await_seating(&mut self, mut channel: Channel, timer: &mut Timer) -> Result<Option<Seating>> {
        let mut missing = None;
        _ = channel.send(&Message::Hello(self.hello.clone()));
        loop {
            match channel.receive(NEWS_INTERVAL) {
                Err(_) if missing.is_none() => return Ok(None),
                Err(_) => return Err(ended(0)),
                Ok(message) => match message.map(Message::unless_failed).transpose()? {
                    Some(Message::Seating(seating)) => {
                        self.channels.insert(0, channel);
                        return Ok(Some(seating));
                    }
                    Some(Message::Waiting(who)) => missing = Some(who),
                    _ => {}
                },
            }
            // Rank 0 warns for all.
            let patience = if missing.is_some() { self.without_warning() } else { self.patience };
            if let Err(error) = timer.check(patience, || missing.clone().unwrap_or("rank 0 to answer".into())) {
                _ = channel.send(&Message::failed(&error));
                return Err(error);
            }
        }
    }

    /// Fails if another process has, or has ended.
    pub fn check(&mut self) -> Result<()> {
        for (&rank, channel) in &mut self.channels {
            match channel.receive(Duration::ZERO).map_err(|_| ended(rank))?.map(Message::unless_failed).transpose()? {
                Some(Message::Ready) => self.ready[rank] = true,
                Some(_) => bail!(Internal, "rank {rank} spoke out of turn"),
                None => {}
            }
        }
        Ok(())
    }

    /// Waits until every process has reached its neighbours.
    pub fn conclude(&mut self) -> Result<()> {
        let (is_first, mut timer) = (self.hello.rank == 0, Timer::default());
        if !is_first {
            self.tell_all(&Message::Ready);
        }
        loop {
            self.check()?;
            let awaited = Vec::from_iter(self.channels.keys().copied().filter(|&rank| !self.ready[rank]));
            if awaited.is_empty() {
                break;
            }
            timer.check(if is_first { self.patience } else { self.without_warning() }, || match is_first {
                true => abridged(awaited.iter().copied().map(name), ", ") + " to reach their neighbours",
                false => "all ranks to reach their neighbours".into(),
            })?;
            let links = awaited.iter().map(|rank| PollFd::new(&self.channels[rank].link, PollFlags::IN));
            await_ready(&mut Vec::from_iter(links), NEWS_INTERVAL);
        }
        if is_first {
            self.tell_all(&Message::Ready);
        }
        Ok(())
    }

    fn without_warning(&self) -> Patience {
        Patience { warn_after: Duration::MAX, ..self.patience }
    }

    pub fn tell_all(&mut self, message: &Message) {
        // That one has gone shows when we listen.
        self.channels.values_mut().for_each(|channel| _ = channel.send(message));
    }
}

fn name(rank: usize) -> String {
    format!("rank {rank}")
}

fn ended(rank: usize) -> Error {
    error!(Unavailable, "lost rank {rank}: its process has ended")
}
