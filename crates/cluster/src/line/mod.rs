//! A line: one gRPC stream, on which either end makes calls, any number at a time.
//!
//! There is no async runtime. Whichever thread has something to send drives the connection itself, and the thread that
//! receives a request runs it, so a small call costs no hand-off but the one that wakes its caller. One thread of the
//! line is always left free to listen, and it keeps the heartbeat, however long the others compute.

mod engine;
mod frames;
mod grpc;
mod mail;
mod socket;

use std::io;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ringstep_runtime::Cancellation;
use ringstep_tensor::{Error, Result, error};
use ringstep_trust::Secured;
use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};

use self::engine::Engine;
pub use self::frames::Parcel;
use self::mail::{Job, Mail};
use self::socket::{Readiness, Socket};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// The other end is lost after this many of our heartbeats with no byte from it. They are counted, not timed, so that a
/// process which was suspended itself does not blame the others.
const SILENT_BEATS: u32 = 7;
/// How often a thread polls the connection before it leaves the rest to the listener.
const PASSES: usize = 16;
/// Threads beyond these end when they have nothing to do.
const SPARE_THREADS: usize = 2;

/// What a line does with all that is not a reply.
pub trait Service: Send + Sync {
    /// Runs on a thread of its own, and may take any time.
    fn answer(&self, line: &Arc<Line>, request: Parcel, cancellation: &Cancellation) -> Result<Parcel>;

    /// Must not wait for any line.
    fn release(&self, ids: &[u64]);

    /// Is called once. Requests that are still running have been cancelled.
    fn closed(&self, line: &Line, error: &Error);
}

/// Which end of the gRPC stream this is.
pub enum Side {
    Client,
    Server,
}

pub struct Line {
    mail: Arc<Mail>,
    /// `None` once the line has closed.
    engine: Mutex<Option<Engine>>,
    readiness: Arc<Readiness>,
    /// Wakes one thread for each event of the socket or the bell.
    events: OwnedFd,
    bell: OwnedFd,
    /// The threads that run no request.
    listeners: AtomicUsize,
    pulse: Mutex<Pulse>,
}

struct Pulse {
    next: Instant,
    silent_beats: u32,
}

impl Line {
    /// Messages call the other end `name`. The line lives until it is closed, by either end, or falls silent.
    pub fn open(
        connection: Secured<TcpStream>,
        side: Side,
        name: String,
        service: Box<dyn Service>,
    ) -> Result<Arc<Self>> {
        let watch = || -> io::Result<_> {
            use epoll::{EventData, EventFlags as Flags};
            let (events, bell) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, eventfd(0, EventfdFlags::CLOEXEC)?);
            epoll::add(&events, &connection.socket, EventData::new_u64(0), Flags::IN | Flags::OUT | Flags::ET)?;
            epoll::add(&events, &bell, EventData::new_u64(0), Flags::IN | Flags::ET)?;
            Ok((events, bell))
        };
        let (events, bell) = watch()?;
        let (mail, readiness, engine) =
            (Arc::new(Mail::new(name, service)), Arc::<Readiness>::default(), Engine::default());
        grpc::start(side, Socket::new(connection, readiness.clone()), mail.clone(), engine.spawner());
        let pulse = Mutex::new(Pulse { next: Instant::now() + HEARTBEAT, silent_beats: 0 });
        let (engine, listeners) = (Mutex::new(Some(engine)), AtomicUsize::new(0));
        let line = Arc::new(Self { mail, engine, readiness, events, bell, listeners, pulse });
        line.add_listener().map(|()| line)
    }

    pub fn name(&self) -> &str {
        &self.mail.name
    }

    /// Why the line has closed, if it has.
    pub fn check(&self) -> Result<()> {
        self.mail.check()
    }

    /// Waits for the reply. A cancellation is passed on, and the other end says what came of it.
    pub fn call(&self, request: Parcel, cancellation: Option<&Cancellation>) -> Result<Parcel> {
        let (id, waiter) = self.mail.post_request(request)?;
        self.send();
        if let Some(cancellation) = cancellation {
            let _watch = cancellation.watch(waiter.clone());
            waiter.signal.wait_until(|| waiter.is_answered() || cancellation.is_cancelled());
            if !waiter.is_answered() {
                self.mail.post_cancellation(id);
                self.send();
            }
        }
        waiter.take()
    }

    /// Tells the other end that we need what it holds under `id` no longer. This never waits.
    pub fn release(&self, id: u64, is_urgent: bool) {
        self.mail.post_release(id);
        if is_urgent {
            self.mail.post_heartbeat();
            self.ring();
        }
    }

    /// Fails the calls in both directions. This never waits.
    pub fn close(&self, reason: &str) {
        self.mail.fail(reason);
        self.ring();
    }

    fn ring(&self) {
        _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    /// Drives the connection as far as it goes without waiting.
    fn drive(&self) {
        if (0..PASSES).all(|_| self.engine.lock().as_mut().is_some_and(Engine::poll)) {
            self.ring();
        }
    }

    /// Sends what has been posted, and leaves to a listener whatever else turns up.
    fn send(&self) {
        self.drive();
        if self.mail.has_jobs() || self.check().is_err() {
            self.ring();
        }
    }

    fn add_listener(self: &Arc<Self>) -> Result<()> {
        let line = self.clone();
        self.listeners.fetch_add(1, Ordering::AcqRel);
        let started = std::thread::Builder::new().name("line".into()).spawn(move || line.listen());
        started.map(drop).map_err(|cause| {
            self.listeners.fetch_sub(1, Ordering::AcqRel);
            error!(ResourceExhausted, "cannot start a thread: {cause}")
        })
    }

    fn listen(self: Arc<Self>) {
        let mut ready = Vec::with_capacity(2);
        while self.check().is_ok() {
            let until_beat = self.pulse.lock().next.saturating_duration_since(Instant::now());
            ready.clear();
            _ = epoll::wait(
                &self.events,
                rustix::buffer::spare_capacity(&mut ready),
                Timespec::try_from(until_beat).ok().as_ref(),
            );
            self.readiness.notice();
            self.drive();
            self.beat();
            while let Some(job) = self.mail.next_job() {
                self.run(job);
            }
            let one_fewer = |count| (ready.is_empty() && count > SPARE_THREADS).then(|| count - 1);
            if self.listeners.fetch_update(Ordering::AcqRel, Ordering::Acquire, one_fewer).is_ok() {
                return;
            }
        }
        // Each listener wakes the next. Dropping the engine closes the socket.
        self.ring();
        let engine = self.engine.lock().take();
        if let (Some(_), Err(error)) = (engine.map(drop), self.check()) {
            self.mail.discard_arrivals();
            self.mail.service.closed(&self, &error);
        }
    }

    fn beat(&self) {
        let (mut pulse, now) = (self.pulse.lock(), Instant::now());
        if now < pulse.next {
            return;
        }
        let silent_beats = if self.readiness.has_heard() { 0 } else { pulse.silent_beats + 1 };
        *pulse = Pulse { next: now + HEARTBEAT, silent_beats };
        drop(pulse);
        if silent_beats >= SILENT_BEATS {
            return self
                .close(&format!("it has been silent for {:?}, so it is frozen or cut off", HEARTBEAT * SILENT_BEATS));
        }
        self.mail.post_heartbeat();
        self.drive();
    }

    fn run(self: &Arc<Self>, Job { id, request, cancellation }: Job) {
        let was_last = self.listeners.fetch_sub(1, Ordering::AcqRel) == 1;
        let relief = if was_last { self.add_listener() } else { Ok(()) };
        if self.mail.has_jobs() {
            self.ring();
        }
        let answer = |request| {
            catch_unwind(AssertUnwindSafe(|| self.mail.service.answer(self, request, &cancellation)))
                .unwrap_or_else(|_| Err(error!(Internal, "answering a request panicked")))
        };
        let reply = relief.and(request).and_then(answer);
        self.listeners.fetch_add(1, Ordering::AcqRel);
        self.mail.post_reply(id, reply);
        self.drive();
    }
}
