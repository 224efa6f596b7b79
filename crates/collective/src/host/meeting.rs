//! How members on one host agree to run a collective, and keep in step while it runs.
//!
//! Each member posts its signature. The collective is *on* from the first moment at which all are present with one
//! key, and from then on nobody may leave, as others may be using their buffers. To leave, a member first marks itself
//! as leaving, and then looks at the others. If all are present or leaving, that moment may have come, so it stays.
//! Otherwise it has not, and now cannot come.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use ringstep_tensor::Result;

use super::board::{Board, Post};
use crate::wait::{Attempt, Spin, Stuck, Timer};

/// A stamp is the round, a count of changes within it, and a state. The count shows a post that left and came back.
const ROUND_SHIFT: u32 = 24;
const CHANGE: u64 = 4;
const ABSENT: u64 = 0;
const PRESENT: u64 = 1;
const LEAVING: u64 = 2;

/// A member with another key may belong to a cancelled step, and be about to notice.
const OTHER_KEY_GRACE: Duration = Duration::from_millis(500);

/// A few microseconds, which covers a hand-off between running members.
const BUSY_LOOKS: u32 = 200;

/// The fields that cannot go on without the given member.
pub type Blocked<'a> = &'a dyn Fn(usize) -> Vec<Stuck>;

/// One member's place at a board.
pub struct Place {
    pub board: Arc<Board>,
    pub rank: usize,
    /// Counts the collectives that were on.
    round: u64,
    changes: u64,
    steps: u64,
    /// Whether members outnumber cores, so that spinning keeps the awaited member from running.
    pub is_crowded: bool,
}

impl Place {
    pub fn new(board: Arc<Board>, rank: usize, is_crowded: bool) -> Self {
        Self { board, rank, round: 0, changes: 0, steps: 0, is_crowded }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.board.seats().len()
    }

    #[inline]
    pub fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let rank = self.rank;
        (0..self.size()).filter(move |&member| member != rank)
    }

    #[inline]
    pub fn round(&self) -> usize {
        self.round as usize
    }

    /// Our post for the next meeting, which nobody reads before then.
    #[inline]
    pub fn next_post(&self) -> &Post {
        &self.board.seats()[self.rank].posts[(self.round + 1) as usize % 2]
    }

    /// A member's post for the latest meeting. It stays as it is until we begin another.
    #[inline]
    pub fn post(&self, member: usize) -> &Post {
        &self.board.seats()[member].posts[self.round as usize % 2]
    }

    /// Returns once the collective is on and all have the same arguments. After an error, no member touches our bytes.
    #[inline]
    pub fn meet(&mut self, attempt: &mut Attempt, blocked: Blocked) -> Result<()> {
        self.round += 1;
        self.post(self.rank).sign(&attempt.signature);
        self.declare(PRESENT);
        let mut spin = self.spin();
        while !self.is_on(attempt.signature.key) {
            if !spin.pause() {
                self.sleep_until_on(attempt, blocked)?;
                break;
            }
        }
        self.board.ring();
        attempt.timer = Timer::default();
        let differs = |&member: &usize| self.post(member).digest.load(Ordering::Relaxed) != attempt.signature.digest;
        match self.others().find(differs) {
            Some(member) => Err(attempt.disagreement(member, &self.post(member).signature())),
            None => Ok(()),
        }
    }

    /// Tells the others that we have finished a step.
    #[inline]
    pub fn finish_step(&mut self) {
        self.steps += 1;
        self.board.seats()[self.rank].steps.0.store(self.steps, Ordering::Release);
    }

    /// Waits until all have finished as many steps as we have.
    #[inline]
    pub fn await_step(&self, attempt: &mut Attempt, blocked: Blocked) -> Result<()> {
        let is_behind = |member: usize| self.board.seats()[member].steps.0.load(Ordering::Acquire) < self.steps;
        let mut spin = self.spin();
        while self.others().any(is_behind) {
            if !spin.pause() {
                // Threads are using our buffer, and cannot fail to finish.
                if !self.board.is_private {
                    self.check(attempt, is_behind, blocked)?;
                }
                self.board.sleep_unless(|| !self.others().any(is_behind));
            }
        }
        fence(Ordering::SeqCst);
        self.board.ring();
        Ok(())
    }

    fn spin(&self) -> Spin {
        Spin::new(if self.is_crowded { 0 } else { BUSY_LOOKS })
    }

    #[inline]
    fn declare(&mut self, state: u64) {
        self.changes = (self.changes + CHANGE) % (1 << ROUND_SHIFT);
        self.post(self.rank).stamp.store(self.round << ROUND_SHIFT | self.changes | state, Ordering::Release);
    }

    /// A member's state in this round, its whole stamp and its key.
    #[inline]
    fn look(&self, member: usize) -> (u64, u64, u64) {
        let post = self.post(member);
        let stamp = post.stamp.load(Ordering::Acquire);
        let is_current = (stamp ^ self.round << ROUND_SHIFT) >> ROUND_SHIFT == 0;
        (if is_current { stamp % CHANGE } else { ABSENT }, stamp, post.key.load(Ordering::Acquire))
    }

    /// Two equal readings of all stamps show that there was a moment with all present.
    #[inline]
    fn is_on(&self, key: u64) -> bool {
        let read = || {
            self.others().try_fold(0_u64, |sum, member| {
                let (state, stamp, their_key) = self.look(member);
                (state == PRESENT && their_key == key).then_some(sum.wrapping_add(stamp))
            })
        };
        let Some(first) = read() else { return false };
        fence(Ordering::SeqCst);
        read() == Some(first)
    }

    fn is_missing(&self, member: usize, key: u64) -> bool {
        let (state, _, their_key) = self.look(member);
        state == ABSENT || their_key != key
    }

    #[cold]
    fn sleep_until_on(&mut self, attempt: &mut Attempt, blocked: Blocked) -> Result<()> {
        let key = attempt.signature.key;
        let mut other_key = None;
        while !self.is_on(key) {
            let is_cancelled = attempt.call.is_cancelled();
            let verdict = self.check(attempt, |member| self.is_missing(member, key), blocked);
            match verdict.and_then(|()| self.check_keys(attempt, &mut other_key)) {
                // Another process has none of our buffers, and may be frozen halfway through leaving.
                Err(error) if !self.board.is_private || self.leave(key) => return Err(error),
                Ok(()) if is_cancelled && self.leave(key) => {
                    attempt.withdrawn = true;
                    return Err(attempt.cancelled());
                }
                _ => self.board.sleep_unless(|| self.is_on(key)),
            }
        }
        Ok(())
    }

    /// Withdraws our post, unless the collective may be on.
    fn leave(&mut self, key: u64) -> bool {
        self.declare(LEAVING);
        fence(Ordering::SeqCst);
        let is_free = self.others().any(|member| self.is_missing(member, key));
        self.declare(if is_free { ABSENT } else { PRESENT });
        self.round -= u64::from(is_free);
        is_free
    }

    /// Fails if one post has had another key for too long. `suspect` remembers its member, its stamp and since when.
    fn check_keys(&self, attempt: &Attempt, suspect: &mut Option<(usize, u64, Instant)>) -> Result<()> {
        let found = self.others().find_map(|member| {
            let (state, stamp, key) = self.look(member);
            (state == PRESENT && key != attempt.signature.key).then_some((member, stamp))
        });
        match *suspect {
            Some((member, stamp, since)) if found == Some((member, stamp)) => {
                if since.elapsed() >= OTHER_KEY_GRACE {
                    return Err(attempt.disagreement(member, &self.post(member).signature()));
                }
            }
            _ => *suspect = found.map(|(member, stamp)| (member, stamp, Instant::now())),
        }
        Ok(())
    }

    /// Fails if the group has, if an awaited member is gone, or at the deadline.
    #[cold]
    fn check(&self, attempt: &mut Attempt, is_awaited: impl Fn(usize) -> bool, blocked: Blocked) -> Result<()> {
        // In this order: a member raises its error and does its part before it goes.
        let has_vacated = |&member: &usize| self.board.seats()[member].vacated.0.load(Ordering::Acquire);
        let vacated = Vec::from_iter(self.others().filter(has_vacated));
        let ended = attempt.alarm.listen()?;
        let awaited = Vec::from_iter(self.others().filter(|&member| is_awaited(member)));
        for &member in &awaited {
            if vacated.contains(&member) {
                return Err(attempt.lost(member, "it has left the group"));
            } else if ended.contains(&attempt.roster.tasks[member]) {
                return Err(attempt.lost(member, "its process has ended"));
            }
        }
        attempt.check_deadline(&awaited, || awaited.first().map_or_else(Vec::new, |&member| blocked(member)))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.board.seats()[self.rank].vacated.0.store(true, Ordering::Release);
        fence(Ordering::SeqCst);
        self.board.ring();
    }
}
