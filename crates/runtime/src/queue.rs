//! The bounded queue behind infeed and outfeed.

use std::collections::VecDeque;

use parking_lot::{Condvar, Mutex};
use ringstep_tensor::{Result, Tensor, bail};

/// A first-in, first-out queue of tuples of tensors.
pub struct Queue {
    capacity: usize,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    tuples: VecDeque<Vec<Tensor>>,
    closed: bool,
}

impl Queue {
    /// An empty queue with room for `capacity` tuples, or for one if that is 0.
    pub fn new(capacity: usize) -> Self {
        let state = State { tuples: VecDeque::with_capacity(capacity), closed: false };
        Self { capacity: capacity.max(1), state: state.into(), changed: Condvar::new() }
    }

    /// Waits until `change` can be made, which it says by returning something.
    fn when_possible<T>(&self, mut change: impl FnMut(&mut VecDeque<Vec<Tensor>>) -> Option<T>) -> Result<T> {
        let mut state = self.state.lock();
        while !state.closed {
            if let Some(result) = change(&mut state.tuples) {
                self.changed.notify_all();
                return Ok(result);
            }
            self.changed.wait(&mut state);
        }
        bail!(Cancelled, "the queue was closed")
    }

    /// Adds a tuple, waiting for room if the queue is full.
    pub fn enqueue(&self, mut tuple: Vec<Tensor>) -> Result<()> {
        self.when_possible(|tuples| {
            (tuples.len() < self.capacity).then(|| tuples.push_back(std::mem::take(&mut tuple)))
        })
    }

    /// Removes the oldest tuple, waiting for one if the queue is empty.
    pub fn dequeue(&self) -> Result<Vec<Tensor>> {
        self.when_possible(VecDeque::pop_front)
    }

    /// Ends every wait, and every later call, with `Cancelled`.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_all();
    }
}
