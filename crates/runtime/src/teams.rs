//! Executors for work whose parts must all run at once: a parallel device's components, or a computation's replicas.

use std::sync::OnceLock;

use parking_lot::Mutex;
use ringstep_tensor::{Code, Result, error};
use ringstep_threads::Team;
use smallvec::SmallVec;

use crate::Cancellation;
use crate::fork::PerProcess;

/// A team has one executor for each part. Each use that overlaps another takes its own team, so work that is nested
/// in itself, or is started by two threads, never waits for itself.
#[derive(Default)]
pub(crate) struct Teams(Mutex<PerProcess<Vec<Team>>>);

impl Teams {
    /// Runs every part on an executor of its own. A failure cancels the others, and all are waited for.
    pub fn run<T: Send + Sync>(
        &self,
        count: usize,
        cancellation: &Cancellation,
        part: impl Fn(usize) -> Result<T> + Sync,
    ) -> Result<SmallVec<[T; 2]>> {
        let results: Vec<_> = (0..count).map(|_| OnceLock::new()).collect();
        let idle = self.0.lock().get_or_insert_with(Vec::new).pop().filter(|team| team.size() >= count);
        let mut team = idle.unwrap_or_else(|| Team::new(count));
        team.start(count).map_err(|cause| error!(ResourceExhausted, "cannot start {count} threads: {cause}"))?;
        team.each(count, &|index| {
            if results[index].get_or_init(|| crate::host::catching(|| part(index))).is_err() {
                cancellation.cancel();
            }
        });
        self.0.lock().get_or_insert_with(Vec::new).push(team);
        all_or_cause(results.into_iter().filter_map(OnceLock::into_inner).collect())
    }
}

/// Every part's result, or the first error that is no cancellation, since that only echoes another's failure.
pub(crate) fn all_or_cause<T>(results: SmallVec<[Result<T>; 2]>) -> Result<SmallVec<[T; 2]>> {
    let errors = results.iter().filter_map(|result| result.as_ref().err());
    match errors.min_by_key(|error| error.code() == Code::Cancelled) {
        Some(error) => Err(error.clone()),
        None => results.into_iter().collect(),
    }
}
