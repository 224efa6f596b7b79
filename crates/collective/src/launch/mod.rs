//! Jobs of several processes on this host.
//!
//! A [`Job`] starts its workers with a rank, the job's size and a random secret in their environment. With that
//! [`Ticket`], each finds the others and proves that it belongs with them.

mod handshake;
mod job;
mod join;
mod secret;

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

pub use job::Job;
use ringstep_tensor::{Result, error};
use secret::Secret;

const RANK_VARIABLE: &str = "RINGSTEP_LAUNCH_RANK";
const SIZE_VARIABLE: &str = "RINGSTEP_LAUNCH_SIZE";
const SECRET_VARIABLE: &str = "RINGSTEP_LAUNCH_SECRET";

/// The most members that a job can have, in all of its processes.
pub const MAX_MEMBERS: usize = 1024;

/// How the processes of a job exchange tensors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    /// The fastest way, which on one host is shared memory.
    #[default]
    Auto,
    /// TCP, on the loopback interface.
    Tcp,
}

impl std::str::FromStr for Transport {
    type Err = ringstep_tensor::Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "auto" => Ok(Self::Auto),
            "tcp" => Ok(Self::Tcp),
            _ => Err(error!(InvalidArgument, "the transport {name:?} is not auto or tcp")),
        }
    }
}

/// One process's right to take part in a job.
#[derive(Debug)]
pub struct Ticket {
    rank: usize,
    size: usize,
    secret: Secret,
    /// How many groups it has joined. Each has addresses and a key of its own.
    joined: AtomicU64,
}

impl Ticket {
    /// This process's ticket, or `None` if no job started it.
    pub fn of_this_process() -> Result<Option<&'static Self>> {
        static TICKET: LazyLock<Result<Option<Ticket>>> = LazyLock::new(Ticket::from_environment);
        TICKET.as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    /// The process's index in the job.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of processes in the job.
    pub fn size(&self) -> usize {
        self.size
    }

    fn from_environment() -> Result<Option<Self>> {
        fn read<T>(name: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
            let value = std::env::var(name).ok().and_then(|text| parse(&text));
            value.ok_or_else(|| error!(InvalidArgument, "{name} is missing or not as `ringstep launch` sets it"))
        }
        if std::env::var_os(RANK_VARIABLE).is_none() {
            return Ok(None);
        }
        let size = read(SIZE_VARIABLE, |text| text.parse().ok().filter(|&size| size <= MAX_MEMBERS))?;
        let rank = read(RANK_VARIABLE, |text| text.parse().ok().filter(|&rank| rank < size))?;
        Ok(Some(Self { rank, size, secret: read(SECRET_VARIABLE, Secret::from_hex)?, joined: AtomicU64::new(0) }))
    }
}
