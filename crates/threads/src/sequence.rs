//! Jobs that run one after another on a thread of their own.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, PoisonError};

use crate::sync::{Condvar, Mutex, MutexGuard};
use crate::{Cancellation, thread};

/// Gets the cancellation to run under, or the earlier error because of which it must not run, and a function to
/// report its own error to. It must do that before it tells anyone else, who might go on to clear the error, and it
/// must not panic.
pub type Job<E> = Box<dyn FnOnce(Result<&Cancellation, &E>, &dyn Fn(E)) + Send>;

/// A queue of jobs in which the first error stays: later jobs are given it instead of running, until it is cleared.
///
/// The thread starts with the first job. When the sequence is dropped, it finishes the queue and ends.
pub struct Sequence<E> {
    shared: Arc<Shared<E>>,
}

struct Shared<E> {
    state: Mutex<State<E>>,
    changed: Condvar,
}

struct State<E> {
    jobs: VecDeque<Job<E>>,
    /// How many jobs were submitted, and how many of them are done.
    submitted: u64,
    finished: u64,
    error: Option<E>,
    cancellation: Cancellation,
    thread: Option<thread::JoinHandle<()>>,
    dropped: bool,
}

impl<E> Shared<E> {
    fn lock(&self) -> MutexGuard<'_, State<E>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock_when(&self, ready: impl Fn(&State<E>) -> bool) -> MutexGuard<'_, State<E>> {
        let mut state = self.lock();
        while !ready(&state) {
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        state
    }
}

impl<E: Clone> Shared<E> {
    fn serve(&self) {
        loop {
            let mut state = self.lock_when(|state| state.dropped || !state.jobs.is_empty());
            let Some(job) = state.jobs.pop_front() else { return };
            let permission = state.error.clone().map_or_else(|| Ok(state.cancellation.clone()), Err);
            drop(state);
            job(permission.as_ref(), &|error| _ = self.lock().error.get_or_insert(error));
            self.lock().finished += 1;
            self.changed.notify_all();
        }
    }
}

impl<E> Default for Sequence<E> {
    fn default() -> Self {
        let (jobs, cancellation) = Default::default();
        let state = State { jobs, submitted: 0, finished: 0, error: None, cancellation, thread: None, dropped: false };
        Self { shared: Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() }) }
    }
}

impl<E: Clone + From<io::Error> + Send + 'static> Sequence<E> {
    /// Adds a job, unless an earlier one has failed.
    pub fn submit(&self, job: Job<E>) -> Result<(), E> {
        let mut state = self.shared.lock();
        state.error.clone().map_or(Ok(()), Err)?;
        if state.thread.is_none() {
            let shared = self.shared.clone();
            state.thread = Some(thread::Builder::new().name("executor".into()).spawn(move || shared.serve())?);
        }
        state.jobs.push_back(job);
        state.submitted += 1;
        self.shared.changed.notify_all();
        Ok(())
    }

    /// Waits for the jobs submitted so far, and returns the first error.
    pub fn wait(&self) -> Result<(), E> {
        let submitted = self.shared.lock().submitted;
        self.shared.lock_when(|state| state.finished >= submitted).error.clone().map_or(Ok(()), Err)
    }

    /// Cancels the running job and all later ones, until [`clear_error`](Self::clear_error).
    pub fn cancel(&self) {
        let cancellation = self.shared.lock().cancellation.clone();
        cancellation.cancel();
    }

    /// Forgets an error or a cancellation, once the jobs that it affects are done.
    pub fn clear_error(&self) {
        let is_broken = |state: &State<E>| state.error.is_some() || state.cancellation.is_cancelled();
        let mut state = self.shared.lock_when(|state| !is_broken(state) || state.finished == state.submitted);
        if is_broken(&state) {
            (state.error, state.cancellation) = (None, Cancellation::default());
        }
    }
}

impl<E> Drop for Sequence<E> {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        state.dropped = true;
        self.shared.changed.notify_all();
        // A busy thread may be blocked, or be this very thread, so only an idle one is waited for.
        let idle = state.thread.take().filter(|_| state.finished == state.submitted);
        drop(state);
        idle.map(thread::JoinHandle::join);
    }
}
