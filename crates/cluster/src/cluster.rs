//! A program's description of its workers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ringstep_runtime::Context;
use ringstep_runtime::remote::{self, Task};
use ringstep_tensor::{DeviceName, Result, ensure, error};
use ringstep_trust::Secret;

use crate::messages::{Action, Roster, TaskEntry};
use crate::peer::Peer;
use crate::secret_for_workers;
use crate::session::Session;

/// The most tasks of a cluster. Each has a connection and a thread in the client.
const MAX_TASKS: usize = 4096;
/// How many workers are called at the same time.
const CALLED_AT_ONCE: usize = 64;

/// The addresses of some [workers](crate::Worker), by job and task.
#[derive(Clone, Debug)]
#[must_use]
pub struct Cluster {
    addresses: BTreeMap<(String, u32), String>,
    secret: Option<Secret>,
    timeout: Duration,
}

impl Default for Cluster {
    fn default() -> Self {
        Self { addresses: BTreeMap::new(), secret: None, timeout: Duration::from_secs(8) }
    }
}

impl Cluster {
    /// No workers yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a job whose tasks 0, 1, ... listen at these addresses, each `HOST:PORT`.
    pub fn job(self, job: &str, addresses: impl IntoIterator<Item: ToString>) -> Self {
        (0..).zip(addresses).fold(self, |cluster, (task, address)| cluster.task(job, task, address))
    }

    /// Adds or replaces one task of a job.
    pub fn task(mut self, job: &str, task: u32, address: impl ToString) -> Self {
        self.addresses.insert((job.into(), task), address.to_string());
        self
    }

    /// Uses this secret, and not the one that [`Secret::load`] finds.
    pub fn secret(self, secret: Secret) -> Self {
        Self { secret: Some(secret), ..self }
    }

    /// How long to keep calling a worker that is not there yet; by default 8 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Gives `context` the devices of every worker, in place of those of any earlier cluster. An error changes nothing.
    ///
    /// A task that has the context's own name is the context, and is not called. The workers free what they hold for
    /// the context once it, and the last of its remote devices and tensors, has been dropped.
    pub fn connect(&self, context: &Context) -> Result<()> {
        ensure!(self.addresses.len() <= MAX_TASKS, "a cluster has at most {MAX_TASKS} tasks");
        let own = DeviceName { kind: None, id: None, ..context.cpus()[0].parsed_name().clone() };
        let session = Session::new(Secret::fresh_text()?, context, secret_for_workers(self.secret.as_ref())?);
        let mut workers = Vec::new();
        for ((job, task), address) in &self.addresses {
            let name = format!("/job:{job}/replica:0/task:{task}").parse::<DeviceName>().ok();
            let name = name.filter(|name| name.job.as_ref() == Some(job));
            let name = name.ok_or_else(|| error!(InvalidArgument, "{job:?} is no job name, such as worker or ps_2"))?;
            if name != own {
                workers.push((Arc::new(Peer::at(&session, name.clone(), address.clone())), name, address));
            }
        }

        let cpus = on_each(&workers, |(peer, ..)| peer.open(self.timeout))?;
        let entries = workers.iter().zip(&cpus).map(|((_, name, address), &cpus)| TaskEntry {
            name: name.to_string(),
            address: Some(address.to_string()),
            cpus,
        });
        let client = TaskEntry { name: own.to_string(), address: None, cpus: context.cpus().len() as u32 };
        let roster = Roster { tasks: entries.chain([client]).collect() };
        on_each(&workers, |(peer, ..)| peer.ask(Action::Introduce(roster.clone())))?;

        let tasks = workers.into_iter().zip(cpus);
        let tasks =
            tasks.map(|((link, name, _), cpus)| Task { name, cpus: cpus as usize, is_meeting_place: false, link });
        remote::attach(context, tasks.collect())
    }
}

fn on_each<W: Sync, T: Send>(workers: &[W], request: impl Fn(&W) -> Result<T> + Sync) -> Result<Vec<T>> {
    let mut replies = Vec::new();
    for some in workers.chunks(CALLED_AT_ONCE) {
        thread::scope(|threads| -> Result<()> {
            let calls = some.iter().map(|worker| thread::Builder::new().spawn_scoped(threads, || request(worker)));
            for call in calls.collect::<std::io::Result<Vec<_>>>()? {
                replies.push(call.join().map_err(|_| error!(Internal, "calling a worker panicked"))??);
            }
            Ok(())
        })?;
    }
    Ok(replies)
}
