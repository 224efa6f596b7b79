//! Our own launcher: starting a job's workers on this host, and seeing them to their end.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use ringstep_tensor::{Code, Context, Error, Result, ensure};
use ringstep_trust::Secret;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, getpid, getppid, kill_process, set_parent_process_death_signal};

use super::venue::Venue;
use super::{MAX_MEMBERS_ON_A_HOST, Ticket};
use crate::roster::abridged;

pub const RANK_VARIABLE: &str = "RINGSTEP_LAUNCH_RANK";
pub const SIZE_VARIABLE: &str = "RINGSTEP_LAUNCH_SIZE";
pub const SECRET_VARIABLE: &str = "RINGSTEP_LAUNCH_SECRET";
/// The file to which workers append their errors, each as its rank, code and message in JSON.
const REPORT_VARIABLE: &str = "RINGSTEP_LAUNCH_REPORT";

/// How long the other workers get to notice a failure and say so, before they are killed.
const GRACE: Duration = Duration::from_secs(4);

const LOOK_INTERVAL: Duration = Duration::from_millis(5);

/// A number of processes, and the secret that they share.
pub struct Job {
    size: usize,
    secret: String,
    stop: Arc<AtomicUsize>,
}

impl Job {
    /// A job of `size` processes, with a new random secret.
    pub fn new(size: usize) -> Result<Self> {
        let most = MAX_MEMBERS_ON_A_HOST;
        ensure!((1..=most).contains(&size), "a job on one host can have 1 to {most} processes, not {size}");
        Ok(Self { size, secret: Secret::fresh_text()?, stop: Arc::default() })
    }

    /// Has [`run`](Self::run) pass on the signal whose number appears in `stop`. The workers then get all the time that
    /// they need to end.
    pub fn stopped_by(self, stop: Arc<AtomicUsize>) -> Self {
        Self { stop, ..self }
    }

    /// The ticket of each rank, for threads that stand in for the processes.
    pub fn tickets(&self) -> Vec<Ticket> {
        let ticket = |rank| Ticket::at(rank, self.size, String::new(), Venue::ThisHost)?.with_secret(&self.secret);
        (0..self.size).map(|rank| ticket(rank).expect("the size and the secret are valid")).collect()
    }

    /// Runs a command from `worker` for each rank, until all have ended. Only rank 0 gets our standard input.
    ///
    /// If one fails, the others get a few seconds to end by themselves. The error is then the cause that a worker has
    /// [reported](Self::report), or `Unavailable` if one was killed or lost. Workers are killed when the calling thread
    /// ends, however it does.
    pub fn run(&self, worker: impl Fn() -> Command) -> Result<()> {
        let reports = memfd_create("ringstep-reports", MemfdFlags::CLOEXEC).map_err(io::Error::from)?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), reports.as_raw_fd());
        let mut workers = Workers(Vec::new());
        for rank in 0..self.size {
            workers.0.push(self.start(worker(), rank, &path).context(|| format!("cannot start rank {rank}"))?);
        }
        let Some((rank, status)) = self.supervise(&mut workers)? else { return Ok(()) };
        drop(workers);
        let reports = serde_json::Deserializer::from_reader(io::BufReader::new(File::from(reports))).into_iter();
        let reports = reports
            .map_while(Result::ok)
            .map(|(rank, code, message): (usize, u8, String)| (rank, Error::new(Code::from_number(code), message)));
        Err(verdict(rank, status, reports.collect()))
    }

    /// Hands a worker's last error to its launcher, which gives it once for the whole job. Returns false if this process
    /// has no such launcher, and must print the error itself.
    pub fn report(error: &Error) -> bool {
        let hand_over = || {
            let rank: usize = std::env::var(RANK_VARIABLE).ok()?.parse().ok()?;
            let record = serde_json::to_vec(&(rank, error.code() as u8, error.message())).ok()?;
            File::options().append(true).open(std::env::var_os(REPORT_VARIABLE)?).ok()?.write_all(&record).ok()
        };
        hand_over().is_some()
    }

    fn start(&self, mut command: Command, rank: usize, reports: &str) -> io::Result<Child> {
        command.env(RANK_VARIABLE, rank.to_string()).env(SIZE_VARIABLE, self.size.to_string());
        command.env(SECRET_VARIABLE, &self.secret).env(REPORT_VARIABLE, reports);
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

    /// Waits for the workers, and gives the first that failed.
    fn supervise(&self, workers: &mut Workers) -> Result<Option<(usize, ExitStatus)>> {
        let (mut failure, mut is_stopping) = (None::<(usize, ExitStatus, Instant)>, false);
        loop {
            let statuses = workers.0.iter_mut().map(Child::try_wait).collect::<io::Result<Vec<_>>>()?;
            if let Some(signal) = Signal::from_named_raw(self.stop.swap(0, Ordering::Relaxed) as i32) {
                let running = workers.0.iter().zip(&statuses).filter(|(_, status)| status.is_none());
                running.for_each(|(worker, _)| _ = kill_process(Pid::from_child(worker), signal));
                is_stopping = true;
            }
            let ended = statuses.iter().enumerate().filter_map(|(rank, status)| Some((rank, (*status)?)));
            // Of those that ended together, one that was killed is the cause.
            let failed =
                ended.filter(|(_, status)| !status.success()).min_by_key(|(_, status)| status.signal().is_none());
            failure = failure.or(failed.map(|(rank, status)| (rank, status, Instant::now())));
            let is_overdue = failure.is_some_and(|(.., since)| since.elapsed() >= GRACE && !is_stopping);
            if is_overdue || statuses.iter().all(Option::is_some) {
                return Ok(failure.map(|(rank, status, _)| (rank, status)));
            }
            std::thread::sleep(LOOK_INTERVAL);
        }
    }
}

/// The job's error, from the worker that failed `first` and from what each has reported.
fn verdict(first: usize, status: ExitStatus, reports: BTreeMap<usize, Error>) -> Error {
    // The loss of a worker is only the effect of whatever ended it.
    if let Some((&rank, cause)) = reports.iter().find(|(_, error)| error.code() != Code::Unavailable) {
        return if rank == 0 { cause.clone() } else { cause.clone().context(format!("rank {rank}")) };
    }
    let mut message = "the job failed".to_owned();
    if !reports.contains_key(&first) {
        message += &format!(": rank {first} ended first, with {status}");
    }
    let mut witnesses = BTreeMap::<&str, Vec<String>>::new();
    reports.iter().for_each(|(rank, error)| witnesses.entry(error.message()).or_default().push(format!("rank {rank}")));
    for (report, ranks) in witnesses {
        message += &format!("\n  {}: {report}", abridged(ranks.into_iter(), ", "));
    }
    let was_lost = status.signal().is_some() || reports.contains_key(&first);
    Error::new(if was_lost { Code::Unavailable } else { Code::Aborted }, message)
}

/// Kills those that still run when it is dropped.
struct Workers(Vec<Child>);

impl Drop for Workers {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|worker| _ = worker.kill());
        self.0.iter_mut().for_each(|worker| _ = worker.wait());
    }
}
