//! Jobs of several processes, on one host or on many. `docs/jobs.md` has a recipe for each launcher.
//!
//! A launcher, ours or another, tells each process its rank and the job's size. With that [`Ticket`] it finds rank 0,
//! proves that it holds the job's secret, and learns who its neighbours are.

mod channel;
mod doors;
mod job;
mod join;
mod launchers;
mod lifeline;
mod machine;
mod reception;
mod seating;
mod venue;
mod wiring;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

pub use job::Job;
use lifeline::Lifeline;
use parking_lot::Mutex;
use ringstep_tensor::{Error, Result, ensure, error};
use ringstep_trust::Secret;
use venue::Venue;

use crate::alarm::Alarm;

/// The most members that a job can have on one host.
pub const MAX_MEMBERS_ON_A_HOST: usize = 1024;

/// The most members that a job can have, in all of its processes.
pub const MAX_MEMBERS: usize = 16_384;

/// How the processes of a job exchange tensors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Transport {
    /// What `RINGSTEP_TRANSPORT` says, or else the fastest way: shared memory on a host, and TCP between hosts.
    #[default]
    Auto,
    /// TCP between all members, as if each had a host of its own.
    Tcp,
}

impl std::str::FromStr for Transport {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "auto" => Ok(Self::Auto),
            "tcp" => Ok(Self::Tcp),
            _ => Err(error!(InvalidArgument, "the transport {name:?} is not auto or tcp")),
        }
    }
}

/// One process's place in a job.
#[derive(Debug)]
pub struct Ticket {
    rank: usize,
    size: usize,
    /// Tells this job from others that hold the same secret.
    identity: String,
    venue: Venue,
    /// If not the user's own.
    secret: Option<Secret>,
    /// If not the real one.
    host: Option<String>,
    /// A variable that the launcher gives its workers, if it would leave them running when it is killed.
    launcher_mark: Option<&'static str>,
    /// How many groups it has joined. Each has a meeting of its own.
    joined: AtomicU64,
    alarms: Mutex<Vec<Weak<Alarm>>>,
}

impl Ticket {
    /// A place in the job whose rank 0 listens at `address`, a `HOST:PORT`.
    pub fn new(rank: usize, size: usize, address: &str) -> Result<Self> {
        Self::at(rank, size, String::new(), Venue::at(address)?)
    }

    fn at(rank: usize, size: usize, identity: String, venue: Venue) -> Result<Self> {
        ensure!((1..=MAX_MEMBERS).contains(&size), "a job can have 1 to {MAX_MEMBERS} processes, not {size}");
        ensure!(rank < size, "a job of {size} processes has no rank {rank}");
        let (secret, host, launcher_mark, joined, alarms) = Default::default();
        Ok(Self { rank, size, identity, venue, secret, host, launcher_mark, joined, alarms })
    }

    /// This process's ticket, or `None` if no launcher started it.
    pub fn of_this_process() -> Result<Option<&'static Self>> {
        static TICKET: LazyLock<Result<Option<Ticket>>> =
            LazyLock::new(|| Ticket::from_variables(&|name| std::env::var(name).ok()));
        TICKET.as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    /// The ticket of a process with this environment, or `None` if no launcher started it.
    pub fn from_variables(lookup: &dyn Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        launchers::recognize(lookup)
    }

    /// The same place, with this secret instead of the one in `RINGSTEP_SECRET` or the home folder.
    pub fn with_secret(self, text: &str) -> Result<Self> {
        Ok(Self { secret: Some(Secret::from_text(text, "the job's ticket")?), ..self })
    }

    /// The same place, on an imagined host. Processes share memory only if theirs have the same name.
    pub fn on_host(self, name: &str) -> Self {
        Self { host: Some(name.to_owned()), ..self }
    }

    /// The process's index in the job.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of processes in the job.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Returns once the launcher has ended, or one of this ticket's groups has been in a failed state for `grace`.
    ///
    /// A member meets its group's error only in its next collective. A program that may be busy for long can wait here
    /// on another thread.
    pub fn await_failure(&self, grace: Duration) -> Error {
        const LOOK_INTERVAL: Duration = Duration::from_millis(100);
        let (launcher, mut failed_at) = (self.launcher_mark.and_then(Lifeline::to_launcher), None);
        loop {
            std::thread::sleep(LOOK_INTERVAL);
            if launcher.as_ref().is_some_and(Lifeline::is_cut) {
                return error!(Aborted, "the launcher has ended");
            }
            match self.live_alarms().iter().find_map(|alarm| alarm.check().err()) {
                Some(error) if failed_at.get_or_insert_with(Instant::now).elapsed() >= grace => return error,
                Some(_) => {}
                None => failed_at = None,
            }
        }
    }

    /// Tells the other processes that this one is done, as dropping all of its groups would. A process that ends without
    /// either is taken for lost.
    pub fn leave(&self) {
        self.live_alarms().iter().for_each(|alarm| alarm.leave());
    }

    fn live_alarms(&self) -> Vec<Arc<Alarm>> {
        let mut alarms = self.alarms.lock();
        alarms.retain(|alarm| alarm.strong_count() > 0);
        alarms.iter().filter_map(Weak::upgrade).collect()
    }
}
