//! Starting a job's workers and seeing them to their end.
#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use ringstep_tensor::{Context, Result, bail, ensure};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

use super::secret::{Secret, hex, random};
use super::{MAX_MEMBERS, RANK_VARIABLE, SECRET_VARIABLE, SIZE_VARIABLE, Ticket};

/// How long the other workers get to notice a failure and say so, before they are killed.
const GRACE: Duration = Duration::from_secs(3);

const LOOK_INTERVAL: Duration = Duration::from_millis(5);

/// A number of processes, and the secret that they share.
#[derive(Debug)]
pub struct Job {
    size: usize,
    secret: Secret,
}

impl Job {
    /// A job of `size` processes, with a new random secret.
    pub fn new(size: usize) -> Result<Self> {
        ensure!((1..=MAX_MEMBERS).contains(&size), "a job can have 1 to {MAX_MEMBERS} processes, not {size}");
        Ok(Self { size, secret: Secret(random()?) })
    }

    /// The ticket of each rank, for threads that stand in for the processes.
    pub fn tickets(&self) -> Vec<Ticket> {
        let ticket = |rank| Ticket { rank, size: self.size, secret: self.secret.clone(), joined: AtomicU64::new(0) };
        (0..self.size).map(ticket).collect()
    }

    /// Runs a command from `worker` for each rank, until all have ended. Only rank 0 gets our standard input.
    ///
    /// If one fails, the others get a few seconds to end by themselves, and the error names it. Workers are killed when
    /// the calling thread ends, however it does.
    pub fn run(&self, worker: impl Fn() -> Command) -> Result<()> {
        let mut workers = Workers(Vec::new());
        for rank in 0..self.size {
            workers.0.push(self.start(worker(), rank).context(|| format!("cannot start rank {rank}"))?);
        }
        let mut failure: Option<(usize, ExitStatus, Instant)> = None;
        loop {
            let statuses = workers.0.iter_mut().map(Child::try_wait).collect::<io::Result<Vec<_>>>()?;
            let ended = statuses.iter().enumerate().filter_map(|(rank, status)| Some((rank, (*status)?)));
            // Of those that ended together, one that was killed is the cause.
            let failed =
                ended.filter(|(_, status)| !status.success()).min_by_key(|(_, status)| status.signal().is_none());
            failure = failure.or(failed.map(|(rank, status)| (rank, status, Instant::now())));
            let is_over = statuses.iter().all(Option::is_some);
            match failure {
                Some((rank, status, since)) if is_over || since.elapsed() >= GRACE => {
                    bail!(Aborted, "the job failed: rank {rank} ended first, with {status}");
                }
                None if is_over => return Ok(()),
                _ => std::thread::sleep(LOOK_INTERVAL),
            }
        }
    }

    fn start(&self, mut command: Command, rank: usize) -> io::Result<Child> {
        command.env(RANK_VARIABLE, rank.to_string()).env(SIZE_VARIABLE, self.size.to_string());
        command.env(SECRET_VARIABLE, hex(&self.secret.0));
        if rank > 0 {
            command.stdin(Stdio::null());
        }
        let launcher = getpid();
        let die_with_launcher = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            // It may have died before that call.
            if getppid() == Some(launcher) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
        };
        // SAFETY: between fork and exec, the closure makes two system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(die_with_launcher) }.spawn()
    }
}

/// Kills those that still run when it is dropped.
struct Workers(Vec<Child>);

impl Drop for Workers {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|worker| _ = worker.kill());
        self.0.iter_mut().for_each(|worker| _ = worker.wait());
    }
}
