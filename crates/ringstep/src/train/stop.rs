//! Finding the step after which all members of a job stop, when one of them is asked to.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ringstep_tensor::Result;

use super::members::Members;

/// The time between two votes, unless votes are slow.
const PERIOD: Duration = Duration::from_millis(20);
/// Votes take about one part in this many of the time.
const STEPS_TO_VOTES: u32 = 1000;

/// Members vote after the same steps, because each vote also settles how many steps pass before the next.
pub struct StopVotes<'a> {
    members: Members<'a>,
    flag: &'a AtomicBool,
    gap: i64,
    steps_left: i64,
    last: Instant,
    /// Any other vote also waited for a member that was behind, which the next step would have done anyway.
    quickest: Duration,
}

impl<'a> StopVotes<'a> {
    pub fn new(members: Members<'a>, flag: &'a AtomicBool) -> Self {
        Self { members, flag, gap: 1, steps_left: 1, last: Instant::now(), quickest: Duration::ZERO }
    }

    /// Whether to stop after the step that has just run.
    pub fn after_step(&mut self) -> Result<bool> {
        let is_asked = self.flag.load(Relaxed);
        if !self.members.are_several() {
            return Ok(is_asked);
        }
        self.steps_left -= 1;
        if self.steps_left > 0 {
            return Ok(false);
        }
        let start = Instant::now();
        let period = PERIOD.max(self.quickest * STEPS_TO_VOTES).min(Duration::from_secs(1));
        let wanted = (self.gap as f64 * period.div_duration_f64(start - self.last).min(2.0)).max(1.0) as i64;
        let [stops, negated_gap] = self.members.largest([is_asked.into(), -wanted])?;
        (self.gap, self.steps_left, self.last) = (-negated_gap, -negated_gap, Instant::now());
        let taken = self.last - start;
        self.quickest = if self.quickest.is_zero() { taken } else { self.quickest.min(taken) };
        Ok(stops != 0)
    }
}
