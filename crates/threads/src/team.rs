//! Running a job on several threads at once.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::{fmt, io};

use crate::FlushDenormals;
use crate::mailbox::{Job, Mailbox};
use crate::sync::Arc;
use crate::sync::atomic::{AtomicUsize, Ordering};
use crate::thread::{Builder, JoinHandle};

/// What a main thread gets on Linux, so that a job does not depend on which member runs it.
const STACK_BYTES: usize = if cfg!(loom) { 1 << 16 } else { 8 << 20 };

/// A fixed number of members. The caller is member 0; the others are threads, started on first use and joined on drop.
///
/// Every member runs its jobs under [`FlushDenormals`].
pub struct Team {
    size: usize,
    /// Member `i` is at index `i - 1`.
    workers: Vec<Worker>,
}

struct Worker {
    mailbox: Arc<Mailbox>,
    thread: JoinHandle<()>,
}

impl Team {
    /// A team of `size` members, or of one if `size` is 0. Starts no thread.
    pub fn new(size: usize) -> Team {
        Team { size: size.max(1), workers: Vec::new() }
    }

    /// The number of members, the caller included.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Makes sure that the first `members` members are running.
    pub fn start(&mut self, members: usize) -> io::Result<()> {
        for member in self.workers.len() + 1..members.min(self.size) {
            let mailbox = Arc::new(Mailbox::default());
            let theirs = Arc::clone(&mailbox);
            let builder = Builder::new().name(format!("ringstep-{member}")).stack_size(STACK_BYTES);
            let thread = builder.spawn(move || {
                let _flush = FlushDenormals::new();
                theirs.serve(member);
            })?;
            self.workers.push(Worker { mailbox, thread });
        }
        Ok(())
    }

    /// Runs `job(i)` on member `i` for each `i` below `members`, all at the same time, so jobs may wait for each other.
    ///
    /// # Panics
    /// If a job panics, once all have finished; the team stays usable. Also if `members` exceeds the size, or if a
    /// thread cannot be started: call [`start`](Self::start) first to get that as an error.
    pub fn each(&mut self, members: usize, job: &(dyn Fn(usize) + Sync)) {
        assert!(members <= self.size, "a team of {} has no {members} members", self.size);
        if members == 0 {
            return;
        }
        if let Err(error) = self.start(members) {
            panic!("cannot start {members} compute threads: {error}");
        }
        let _flush = FlushDenormals::new();
        self.hand_out(members, job, None);
    }

    /// Runs `job(task, member)` for each task below `tasks` on whichever member is free. Only members below `tasks`
    /// take part, and fewer if threads cannot be started. Each begins with the task of its own number unless it is late,
    /// so that jobs which are cut alike find their data in the same core's cache.
    ///
    /// # Panics
    /// If a job panics, once none is running; the team stays usable.
    pub fn share(&mut self, tasks: usize, job: &(dyn Fn(usize, usize) + Sync)) {
        let _flush = FlushDenormals::new();
        let wanted = tasks.min(self.size);
        let members = self.start(wanted).map_or(self.workers.len() + 1, |()| wanted);
        if members <= 1 {
            return (0..tasks).for_each(|task| job(task, 0));
        }
        let next = &AtomicUsize::new(members);
        let take_tasks = move |member| {
            job(member, member);
            while tasks > members
                && let task = next.fetch_add(1, Ordering::Relaxed)
                && task < tasks
            {
                job(task, member);
            }
        };
        self.hand_out(members, &take_tasks, Some(&|absent| job(absent, 0)));
    }

    /// With `stand_in`, the caller runs that for each member that has not begun when the caller's own job is done.
    fn hand_out(&mut self, members: usize, job: Job, stand_in: Option<Job>) {
        let mailboxes = || self.workers[..members - 1].iter().map(|worker| &worker.mailbox);
        for mailbox in mailboxes() {
            // SAFETY: mailboxes are idle between calls, and nothing unwinds before all are collected below.
            unsafe { mailbox.post(&job) };
        }
        let own = || {
            job(0);
            if let Some(stand_in) = stand_in {
                mailboxes().zip(1..).filter(|(mailbox, _)| mailbox.withdraw()).for_each(|(_, absent)| stand_in(absent));
            }
        };
        let mut panics = Vec::from_iter(catch_unwind(AssertUnwindSafe(own)).err());
        panics.extend(mailboxes().filter_map(|mailbox| mailbox.collect()));
        if let Some(panic) = panics.into_iter().next() {
            resume_unwind(panic);
        }
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.workers.iter().for_each(|worker| worker.mailbox.close());
        for worker in self.workers.drain(..) {
            // Panics of jobs were caught and have been raised on the caller.
            _ = worker.thread.join();
        }
    }
}

impl fmt::Debug for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Team").field("size", &self.size).field("threads", &self.workers.len()).finish()
    }
}
