//! What is on its way in and out of one line, and who waits for it.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use ringstep_runtime::Cancellation;
use ringstep_tensor::{Error, Result, ensure, error};
use ringstep_threads::{Signal, Wake};
use rustc_hash::FxHashMap;

use super::Service;
use super::frames::{Frame, Parcel, Receiving, Sending};

/// The most calls that one end may have in flight, each of which takes a thread of the other.
const MAX_CALLS: usize = 8192;
/// So many ids fit a frame beside anything else.
const RELEASES_PER_FRAME: usize = 1 << 16;

pub struct Mail {
    pub name: String,
    pub service: Box<dyn Service>,
    failure: OnceLock<Error>,
    state: Mutex<State>,
    /// By call, and whether it is a reply. It has its own lock, which is held while bytes are copied.
    arriving: Mutex<FxHashMap<(u64, bool), Receiving>>,
}

#[derive(Default)]
struct State {
    outbox: VecDeque<Sending>,
    releases: Vec<u64>,
    sender: Option<Waker>,
    last_call: u64,
    /// Our calls.
    waiters: FxHashMap<u64, Arc<Waiter>>,
    /// The other end's calls, from their first frame to our reply.
    running: FxHashMap<u64, Cancellation>,
    jobs: VecDeque<Job>,
}

impl State {
    fn post(&mut self, sending: Sending) {
        self.outbox.push_back(sending);
        self.sender.iter().for_each(Waker::wake_by_ref);
    }
}

/// A request that has arrived.
pub struct Job {
    pub id: u64,
    pub request: Result<Parcel>,
    pub cancellation: Cancellation,
}

#[derive(Default)]
pub struct Waiter {
    pub signal: Signal,
    reply: OnceLock<Mutex<Option<Result<Parcel>>>>,
}

impl Wake for Waiter {
    fn wake(&self) {
        self.signal.notify();
    }
}

impl Waiter {
    fn answer(&self, reply: Result<Parcel>) {
        self.reply.get_or_init(|| Mutex::new(Some(reply)));
        self.signal.notify();
    }

    pub fn is_answered(&self) -> bool {
        self.reply.get().is_some()
    }

    pub fn take(&self) -> Result<Parcel> {
        self.signal.wait_until(|| self.is_answered());
        self.reply.wait().lock().take().unwrap_or_else(|| Err(error!(Internal, "a reply was taken twice")))
    }
}

impl Mail {
    pub fn new(name: String, service: Box<dyn Service>) -> Self {
        Self { name, service, failure: OnceLock::new(), state: Mutex::default(), arriving: Mutex::default() }
    }

    pub fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// Fails our calls and cancels the other end's. The first reason stays.
    pub fn fail(&self, reason: &str) {
        let failure = self.failure.get_or_init(|| error!(Unavailable, "lost {}: {reason}", self.name));
        let State { waiters, running, .. } = std::mem::take(&mut *self.state.lock());
        waiters.values().for_each(|waiter| waiter.answer(Err(failure.clone())));
        running.values().for_each(Cancellation::cancel);
    }

    /// Frees the parcels that will never be whole.
    pub fn discard_arrivals(&self) {
        self.arriving.lock().clear();
    }

    /// Changes the state, unless the line has failed.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> Result<T> {
        let mut state = self.state.lock();
        self.check().map(|()| change(&mut state))
    }

    pub fn post_request(&self, request: Parcel) -> Result<(u64, Arc<Waiter>)> {
        self.change(|state| {
            if state.waiters.len() == MAX_CALLS {
                return Err(error!(ResourceExhausted, "{MAX_CALLS} calls to {} are in flight already", self.name));
            }
            state.last_call += 1;
            let (id, waiter) = (state.last_call, Arc::<Waiter>::default());
            state.waiters.insert(id, waiter.clone());
            state.post(Sending::of(id, false, Ok(request)));
            Ok((id, waiter))
        })?
    }

    pub fn post_reply(&self, id: u64, reply: Result<Parcel>) {
        _ = self.change(|state| {
            state.running.remove(&id);
            state.post(Sending::of(id, true, reply));
        });
    }

    /// It cannot overtake the first frame of its request, which is further ahead in the outbox.
    pub fn post_cancellation(&self, id: u64) {
        _ = self.change(|state| state.post(Sending::cancellation(id)));
    }

    /// It goes with the next frame.
    pub fn post_release(&self, id: u64) {
        _ = self.change(|state| state.releases.push(id));
    }

    /// Sees to it that some frame is sent.
    pub fn post_heartbeat(&self) {
        _ = self.change(|state| state.outbox.is_empty().then(|| state.post(Sending::default())));
    }

    pub fn next_frame(&self, waker: &Waker) -> Poll<Frame> {
        let state = &mut *self.state.lock();
        let Some(sending) = state.outbox.pop_front() else {
            state.sender.get_or_insert_with(|| waker.clone()).clone_from(waker);
            return Poll::Pending;
        };
        let (mut frame, rest) = Sending::split(sending);
        frame.released = state.releases.split_off(state.releases.len().saturating_sub(RELEASES_PER_FRAME));
        state.outbox.extend(rest.or_else(|| (!state.releases.is_empty()).then(Sending::default)));
        Poll::Ready(frame)
    }

    pub fn has_jobs(&self) -> bool {
        !self.state.lock().jobs.is_empty()
    }

    pub fn next_job(&self) -> Option<Job> {
        self.state.lock().jobs.pop_front()
    }

    pub fn receive(&self, frame: Frame) {
        if let Err(error) = self.check().and_then(|()| self.sort(frame)) {
            self.fail(error.message());
        }
    }

    fn sort(&self, Frame { call, is_reply, start, data, cancelled, released }: Frame) -> Result<()> {
        if !released.is_empty() {
            self.service.release(&released);
        }
        let cancelled = cancelled.and_then(|id| self.state.lock().running.get(&id).cloned());
        cancelled.iter().for_each(Cancellation::cancel);
        if call == 0 {
            return Ok(());
        }

        let mut arriving = self.arriving.lock();
        let mut parcel = match start {
            Some(start) => {
                let is_expected = self.change(|state| match is_reply {
                    true => state.waiters.contains_key(&call),
                    false => {
                        state.running.len() < MAX_CALLS && state.running.insert(call, Cancellation::default()).is_none()
                    }
                })?;
                ensure!(
                    is_expected,
                    "it sent a reply to no call, a call twice, or more than {MAX_CALLS} calls at once"
                );
                Receiving::new(start)?
            }
            None => {
                arriving.remove(&(call, is_reply)).ok_or_else(|| error!(InvalidArgument, "it sent a stray frame"))?
            }
        };
        if !parcel.add(&data)? {
            arriving.insert((call, is_reply), parcel);
        } else if is_reply {
            let waiter = self.state.lock().waiters.remove(&call);
            if let Some(waiter) = waiter {
                waiter.answer(parcel.finish());
            }
        } else {
            self.change(|state| {
                let cancellation = state.running.get(&call).cloned().unwrap_or_default();
                state.jobs.push_back(Job { id: call, request: parcel.finish(), cancellation });
            })?;
        }
        Ok(())
    }
}
