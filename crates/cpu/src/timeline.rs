//! A record of what each thread of the process did, and when.

use std::cell::LazyCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

/// Beyond this, trace viewers run out of memory. Later events are counted, not kept.
const MAX_EVENTS: usize = 1 << 20;

static IS_RECORDING: AtomicBool = AtomicBool::new(false);
static RECORDED: Mutex<Timeline> = Mutex::new(Timeline { events: Vec::new(), dropped: 0 });

thread_local! {
    static THREAD: LazyCell<usize> = LazyCell::new(|| {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        NEXT.fetch_add(1, Relaxed)
    });
}

/// One stretch of work.
#[allow(missing_docs)]
pub struct Event {
    pub category: &'static str,
    pub name: Arc<str>,
    /// Threads are numbered in the order of their first event.
    pub thread: usize,
    pub start: Instant,
    pub end: Instant,
}

/// What was recorded.
#[derive(Default)]
pub struct Timeline {
    /// In the order in which they ended.
    pub events: Vec<Event>,
    /// How many more there was no room for.
    pub dropped: usize,
}

/// Starts recording, and returns false if that had been started already.
pub fn start() -> bool {
    !IS_RECORDING.swap(true, Relaxed)
}

/// Stops recording.
pub fn stop() -> Timeline {
    IS_RECORDING.store(false, Relaxed);
    std::mem::take(&mut RECORDED.lock())
}

pub(crate) fn is_recording() -> bool {
    IS_RECORDING.load(Relaxed)
}

/// An event that lasts until this is dropped.
pub struct Span(&'static str, Arc<str>, Instant);

/// Begins an event, if a recording is under way.
#[inline]
pub fn span<Name: Into<Arc<str>>>(category: &'static str, name: impl FnOnce() -> Name) -> Option<Span> {
    is_recording().then(|| Span(category, name().into(), Instant::now()))
}

impl Drop for Span {
    fn drop(&mut self) {
        let (end, thread, mut recorded) = (Instant::now(), THREAD.with(|number| **number), RECORDED.lock());
        if recorded.events.len() == MAX_EVENTS {
            recorded.dropped += 1;
        } else if is_recording() {
            recorded.events.push(Event { category: self.0, name: self.1.clone(), thread, start: self.2, end });
        }
    }
}
