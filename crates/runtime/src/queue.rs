//! The bounded queue behind infeed and outfeed.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use ringstep_tensor::{Result, Tensor, bail};
use ringstep_threads::{Cancellation, Wake};

type Tuples = VecDeque<Vec<Tensor>>;

/// A first-in, first-out queue of tuples of tensors.
pub struct Queue {
    capacity: usize,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// `None` once the queue is closed.
    tuples: Mutex<Option<Tuples>>,
    changed: Condvar,
}

impl Wake for Shared {
    fn wake(&self) {
        // Taking the lock waits for whoever has looked at the cancellation but is not asleep yet.
        drop(self.tuples.lock());
        self.changed.notify_all();
    }
}

impl Queue {
    /// An empty queue with room for `capacity` tuples, or for one if that is 0.
    pub fn new(capacity: usize) -> Self {
        let shared = Shared { tuples: Some(VecDeque::with_capacity(capacity.min(8))).into(), ..Shared::default() };
        Self { capacity: capacity.max(1), shared: shared.into() }
    }

    /// Waits until `change` can be made, which it says by returning something.
    fn when_possible<T>(
        &self,
        cancellation: Option<&Cancellation>,
        mut change: impl FnMut(&mut Tuples) -> Option<T>,
    ) -> Result<T> {
        let _watch = cancellation.map(|cancellation| cancellation.watch(self.shared.clone()));
        let mut tuples = self.shared.tuples.lock();
        while !cancellation.is_some_and(Cancellation::is_cancelled) {
            let Some(open) = &mut *tuples else { bail!(Cancelled, "the queue was closed") };
            if let Some(result) = change(open) {
                self.shared.changed.notify_all();
                return Ok(result);
            }
            self.shared.changed.wait(&mut tuples);
        }
        bail!(Cancelled, "it was cancelled while it waited for the queue")
    }

    /// Adds a tuple, waiting for room if the queue is full.
    pub fn enqueue(&self, tuple: Vec<Tensor>) -> Result<()> {
        self.enqueue_under(None, tuple)
    }

    /// Removes the oldest tuple, waiting for one if the queue is empty.
    pub fn dequeue(&self) -> Result<Vec<Tensor>> {
        self.when_possible(None, VecDeque::pop_front)
    }

    pub(crate) fn enqueue_under(&self, cancellation: Option<&Cancellation>, mut tuple: Vec<Tensor>) -> Result<()> {
        self.when_possible(cancellation, |tuples| {
            (tuples.len() < self.capacity).then(|| tuples.push_back(std::mem::take(&mut tuple)))
        })
    }

    /// Removes the oldest tuple if `accept` does. Neither a refusal nor a cancellation consumes anything.
    pub(crate) fn dequeue_under(
        &self,
        cancellation: Option<&Cancellation>,
        accept: impl Fn(&[Tensor]) -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        self.when_possible(cancellation, |tuples| {
            Some(accept(tuples.front()?).map(|()| tuples.pop_front().unwrap_or_default()))
        })?
    }

    /// Drops what is queued, and ends every wait and every later call with `Cancelled`.
    pub fn close(&self) {
        *self.shared.tuples.lock() = None;
        self.shared.changed.notify_all();
    }
}
