//! Whether a short run had better leave its helpers out.
//!
//! Handing work to another core takes five times as long if the two share no cache, and far longer if it is asleep or
//! busy. No plan can know that, and it changes while a process runs. So now and then a few runs try the other way.
//! A kernel's parts are fixed, so its result does not depend on who runs them.

use std::time::Duration;

/// A run that takes longer is always worth sharing.
const SHORT: Duration = Duration::from_micros(500);
/// The time that runs take between two trials, and in one: enough to wake a thread and fill its cache.
const SETTLED: Duration = Duration::from_millis(25);
const TRIAL: Duration = Duration::from_micros(500);
/// The last so many runs stand for a way.
const JUDGED: usize = 3;

#[derive(Default)]
pub(crate) struct Sharing {
    runs_alone: bool,
    /// During a trial, the time of a run before it.
    to_beat: Option<Duration>,
    /// The runs since the last change, their time, and that of the latest.
    runs: usize,
    spent: Duration,
    latest: [Duration; JUDGED],
}

impl Sharing {
    pub fn runs_alone(&self) -> bool {
        self.runs_alone
    }

    /// Takes note of the time of a run that followed [`runs_alone`](Self::runs_alone).
    pub fn record(&mut self, time: Duration) {
        self.latest[self.runs % JUDGED] = time;
        (self.runs, self.spent) = (self.runs + 1, self.spent + time);
        if self.runs <= JUDGED || self.spent < if self.to_beat.is_some() { TRIAL } else { SETTLED } {
            return;
        }
        self.latest.sort_unstable();
        let usual = self.latest[JUDGED / 2];
        let (changes, to_beat) = match self.to_beat {
            Some(before) => (usual >= before, None),
            None if usual > SHORT && !self.runs_alone => (false, None),
            None => (true, Some(usual)),
        };
        *self = Self { runs_alone: self.runs_alone != changes, to_beat, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 10,000 runs that take so many microseconds shared and alone, those that run alone.
    fn count_alone(sharing: &mut Sharing, times: [u64; 2]) -> usize {
        let run = |_: &usize| {
            let alone = sharing.runs_alone();
            sharing.record(Duration::from_micros(times[usize::from(alone)]));
            alone
        };
        (0..10_000).filter(run).count()
    }

    #[test]
    fn short_runs_follow_the_quicker_way_and_long_ones_stay_shared() {
        let mut sharing = Sharing::default();
        assert!(count_alone(&mut sharing, [170, 110]) > 9_500);
        assert!(count_alone(&mut sharing, [80, 110]) < 500);
        assert_eq!(count_alone(&mut Sharing::default(), [900, 800]), 0);
    }
}
