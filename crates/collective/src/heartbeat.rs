//! A thread that tells the neighbouring processes that this one lives, and notices when they do not.
//!
//! It runs apart from all computing, so a process that is slow is still heard. Silence counts only while this process
//! runs itself, so a job that is suspended as a whole goes on when it is continued.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringstep_tensor::{Context, Error, Result, error};

use crate::alarm::Alarm;
use crate::line::Line;
use crate::roster::abridged;
use crate::wait::seconds_from_environment;

const TICK: Duration = Duration::from_millis(50);

/// A tick that took longer was cut short by a suspension.
const LONGEST_TICK: Duration = Duration::from_millis(500);

/// So many beats fit in the silence that is allowed, or in the default one if that is shorter.
const BEATS: u32 = 12;

const DEFAULT_SILENCE_SECONDS: u64 = 6;

/// A process may end without a goodbye right after its last collective. Its neighbours get this long to finish theirs.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// An [`Alarm`] with its heartbeat. Dropping it says goodbye.
pub struct Watched(Arc<Alarm>);

impl Watched {
    pub fn start(alarm: Alarm) -> Result<Self> {
        let alarm = Arc::new(alarm);
        if !alarm.lines.lock().is_empty() {
            let limit = seconds_from_environment("RINGSTEP_SILENCE_SECONDS", DEFAULT_SILENCE_SECONDS)?;
            let (alarm, thread) = (alarm.clone(), std::thread::Builder::new().name("ringstep-heart".into()));
            thread.spawn(move || watch(&alarm, limit)).context(|| "cannot start the heartbeat")?;
        }
        Ok(Self(alarm))
    }
}

impl Deref for Watched {
    type Target = Arc<Alarm>;

    fn deref(&self) -> &Arc<Alarm> {
        &self.0
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.0.leave();
    }
}

fn watch(alarm: &Alarm, limit: Duration) {
    let interval = limit.min(Duration::from_secs(DEFAULT_SILENCE_SECONDS)) / BEATS;
    let (mut last_tick, mut last_beat) = (Instant::now(), Instant::now());
    loop {
        std::thread::sleep(TICK);
        let now = Instant::now();
        let passed = (now - std::mem::replace(&mut last_tick, now)).min(LONGEST_TICK);
        let mut lines = alarm.lines.lock();
        if lines.is_empty() {
            return;
        }
        lines.iter_mut().for_each(|line| line.silence += passed);
        if now - last_beat >= interval {
            last_beat = now;
            lines.iter_mut().for_each(Line::beat);
        }
        drop(lines);
        let loss = alarm.hear().ok().and_then(|()| loss(&alarm.lines.lock(), limit));
        loss.map(|error| alarm.raise(error));
    }
}

fn loss(lines: &[Line], limit: Duration) -> Option<Error> {
    let present = || lines.iter().filter(|line| !line.has_said_goodbye);
    if let Some(line) = present().find(|line| line.is_closed && line.silence >= LAST_WORDS) {
        return Some(error!(Unavailable, "lost {}: its process has ended", line.name));
    }
    present().find(|line| !line.is_closed && line.silence >= limit)?;
    // Those that fell silent together are named together.
    let names = abridged(present().filter(|line| line.silence >= limit / 2).map(|line| line.name.clone()), ", ");
    Some(error!(Unavailable, "lost {names}: no heartbeat for {limit:?}, so frozen or cut off"))
}
