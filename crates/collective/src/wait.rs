//! Waiting for other members: spin, yield, sleep, and give up in the end.

use std::io::Write;
use std::time::{Duration, Instant};

use ringstep_tensor::{Error, Result, bail, error};

use crate::Call;
use crate::alarm::Alarm;
use crate::roster::{Roster, abridged};
use crate::schedule::Pass;
use crate::signature::Signature;

/// The longest sleep. Between two, a waiter looks for cancellation, errors, lost processes and its deadline.
pub const NAP: Duration = Duration::from_millis(20);

/// How long a collective without a timeout of its own waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patience {
    /// When the absent members are named on standard error: `RINGSTEP_WARN_SECONDS`, or 30 seconds.
    pub warn_after: Duration,
    /// When the group fails: `RINGSTEP_TIMEOUT_SECONDS`, or 10 minutes.
    pub fail_after: Duration,
}

impl Patience {
    /// What the environment asks for. There, 0 means never.
    pub fn from_environment() -> Result<Self> {
        let read = seconds_from_environment;
        Ok(Self { warn_after: read("RINGSTEP_WARN_SECONDS", 30)?, fail_after: read("RINGSTEP_TIMEOUT_SECONDS", 600)? })
    }
}

/// The time in a variable, where 0 means never.
pub fn seconds_from_environment(name: &str, default: u64) -> Result<Duration> {
    let Some(text) = std::env::var_os(name) else { return Ok(Duration::from_secs(default)) };
    let seconds = text.to_str().and_then(|text| Duration::try_from_secs_f64(text.parse().ok()?).ok());
    let time = seconds.ok_or_else(|| error!(InvalidArgument, "{name} is {text:?}, not a number of seconds"))?;
    Ok(if time.is_zero() { Duration::MAX } else { time })
}

/// Times one wait against a [`Patience`]. Time in which this process was suspended does not count.
#[derive(Default)]
pub struct Timer {
    /// Set by the first look, as most waits end before they need a clock.
    last_look: Option<Instant>,
    waited: Duration,
    warned: bool,
}

impl Timer {
    /// No waiter that runs takes longer between two looks.
    const LONGEST_GAP: Duration = Duration::from_secs(10);

    /// Warns once, and then fails. `what` completes "waiting for".
    pub fn check(&mut self, patience: Patience, what: impl Fn() -> String) -> Result<()> {
        let now = Instant::now();
        self.waited += (now - self.last_look.replace(now).unwrap_or(now)).min(Self::LONGEST_GAP);
        let waited = self.waited;
        if waited >= patience.fail_after {
            bail!(DeadlineExceeded, "timed out after {:?} waiting for {}", patience.fail_after, what());
        }
        if waited >= patience.warn_after && !std::mem::replace(&mut self.warned, true) {
            let line = format!("warning: still waiting after {:?} for {}\n", patience.warn_after, what());
            _ = std::io::stderr().write_all(line.as_bytes());
        }
        Ok(())
    }
}

/// The busy part of a wait.
pub struct Spin {
    looks_left: u32,
    yielding_since: Option<Instant>,
}

impl Spin {
    /// Waking a sleeper takes some 50 µs, which is little beside a wait of this length.
    const YIELDING: Duration = Duration::from_micros(500);

    /// The core is offered to others after `looks`.
    pub fn new(looks: u32) -> Self {
        Self { looks_left: looks, yielding_since: None }
    }

    /// Lets a moment pass, or returns false when it is time to sleep.
    #[inline]
    pub fn pause(&mut self) -> bool {
        if self.looks_left > 0 {
            self.looks_left -= 1;
            std::hint::spin_loop();
            return true;
        }
        std::thread::yield_now();
        self.yielding_since.get_or_insert_with(Instant::now).elapsed() < Self::YIELDING
    }
}

/// Where an unfinished field stands.
pub struct Stuck {
    pub field: usize,
    pub pass: Pass,
    pub sending: bool,
    pub peer: usize,
}

/// One member's attempt at one collective.
pub struct Attempt<'a> {
    pub roster: &'a Roster,
    pub alarm: &'a Alarm,
    pub patience: Patience,
    pub rank: usize,
    pub call: &'a Call<'a>,
    pub signature: Signature,
    pub timer: Timer,
    /// Whether it was cancelled in time, so that the group goes on as if it had never been made.
    pub withdrawn: bool,
}

impl Attempt<'_> {
    /// An attempt at one stage of this collective, among some of its members.
    pub fn among<'a>(&'a self, roster: &'a Roster, rank: usize) -> Attempt<'a> {
        Attempt { roster, rank, timer: Timer::default(), withdrawn: false, ..*self }
    }

    /// Fails at the deadline, naming the members that are `awaited` and the fields that are `stuck`.
    pub fn check_deadline(&mut self, awaited: &[usize], stuck: impl Fn() -> Vec<Stuck>) -> Result<()> {
        let Self { roster, signature, .. } = *self;
        let patience = Patience { fail_after: self.call.timeout.unwrap_or(self.patience.fail_after), ..self.patience };
        let what = || format!("{} in {signature} on {}", roster.list(awaited), roster.names[self.rank]);
        let Err(error) = self.timer.check(patience, what) else { return Ok(()) };

        let mut message = error.message().to_owned();
        let silent = self.alarm.call_roll()?;
        let silent = Vec::from_iter((0..roster.size()).filter(|&member| silent.contains(&roster.tasks[member])));
        if !silent.is_empty() {
            message += &format!(". No answer from {}: frozen, cut off or busy elsewhere", roster.list(&silent));
        }
        let describe = |Stuck { field, pass, sending, peer }| {
            let state = if sending { "SEND to" } else { "RECV from" };
            format!("field {field}: pass {}, {state} {}", pass as u8, roster.names[peer])
        };
        let fields = abridged(stuck().into_iter().map(describe), "; ");
        if !fields.is_empty() {
            message += &format!(". Unfinished: {fields}");
        }
        Err(Error::new(error.code(), message))
    }

    pub fn cancelled(&self) -> Error {
        error!(Cancelled, "{} was cancelled on {}", self.signature, self.roster.names[self.rank])
    }

    pub fn lost(&self, member: usize, how: impl std::fmt::Display) -> Error {
        error!(Unavailable, "lost {} during {}: {how}", self.roster.names[member], self.signature)
    }

    pub fn disagreement(&self, member: usize, theirs: &Signature) -> Error {
        let mut sides = [(self.rank, &self.signature), (member, theirs)];
        sides.sort_by_key(|side| side.0);
        let [first, second] = sides.map(|(member, signature)| (self.roster.names[member].as_str(), signature));
        Signature::disagreement(first, second)
    }
}
