//! The bounded queue behind infeed and outfeed.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ringstep_tensor::{Result, Tensor, error};
use ringstep_threads::Cancellation;

use crate::monitor::{Interruption, Monitor};

type Tuples = VecDeque<Vec<Tensor>>;

/// A first-in, first-out queue of tuples of tensors.
pub struct Queue {
    capacity: usize,
    /// `None` once the queue is closed.
    tuples: Monitor<Option<Tuples>>,
}

/// What ends a wait for a queue early.
#[derive(Clone, Copy, Default)]
pub(crate) struct Limits<'a> {
    pub cancellation: Option<&'a Cancellation>,
    pub timeout: Option<Duration>,
}

impl Queue {
    /// An empty queue with room for `capacity` tuples, or for one if that is 0.
    pub fn new(capacity: usize) -> Self {
        let tuples = Monitor::default();
        *tuples.lock() = Some(VecDeque::with_capacity(capacity.min(8)));
        Self { capacity: capacity.max(1), tuples }
    }

    /// Waits until `change` can be made, which it says by returning something.
    fn when_possible<T>(&self, limits: Limits, mut change: impl FnMut(&mut Tuples) -> Option<T>) -> Result<T> {
        let deadline = limits.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let outcome = self.tuples.wait(limits.cancellation, deadline, |tuples| match tuples {
            Some(open) => change(open).inspect(|_| self.tuples.notify()).map(Ok),
            None => Some(Err(error!(Cancelled, "the queue was closed"))),
        });
        outcome.map_err(|interruption| match interruption {
            Interruption::Cancelled => error!(Cancelled, "it was cancelled while it waited for the queue"),
            Interruption::Late => {
                let timeout = limits.timeout.unwrap_or_default();
                error!(DeadlineExceeded, "nothing used the other end of the queue for {timeout:?}")
            }
        })?
    }

    /// Adds a tuple, waiting for room if the queue is full.
    pub fn enqueue(&self, tuple: Vec<Tensor>) -> Result<()> {
        self.enqueue_under(Limits::default(), tuple)
    }

    /// Removes the oldest tuple, waiting for one if the queue is empty.
    pub fn dequeue(&self) -> Result<Vec<Tensor>> {
        self.when_possible(Limits::default(), VecDeque::pop_front)
    }

    pub(crate) fn enqueue_under(&self, limits: Limits, mut tuple: Vec<Tensor>) -> Result<()> {
        self.when_possible(limits, |tuples| {
            (tuples.len() < self.capacity).then(|| tuples.push_back(std::mem::take(&mut tuple)))
        })
    }

    /// Removes the oldest tuple if `accept` does. Neither a refusal nor a cancellation consumes anything.
    pub(crate) fn dequeue_under(
        &self,
        limits: Limits,
        accept: impl Fn(&[Tensor]) -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        self.when_possible(limits, |tuples| {
            Some(accept(tuples.front()?).map(|()| tuples.pop_front().unwrap_or_default()))
        })?
    }

    /// Drops what is queued, and ends every wait and every later call with `Cancelled`.
    pub fn close(&self) {
        *self.tuples.lock() = None;
        self.tuples.notify();
    }
}
