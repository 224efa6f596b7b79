//! Collectives between members that share memory.
//!
//! No data goes round a ring here. A member reads all the values that it needs and folds them in the ring's order, in
//! one pass. It finds them in one of three places:
//!
//! - A small tensor is *mail*: a copy goes with each member's post, and nobody waits a second time.
//! - Threads use each other's own buffers.
//! - Processes pass a tensor in windows through *trays*, which stay in cache. This needs no right to trace each other.
#![allow(unsafe_code)]

mod board;
mod meeting;

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::{ptr, slice};

pub use board::Board;
use board::{MAIL_BYTES, NOTE_BYTES, TRAY_BYTES};
use meeting::Blocked;
pub use meeting::Place;
use ringstep_tensor::Result;

use crate::fold::{Pointers, Reducer};
use crate::route::Route;
use crate::schedule::{Fields, Pass};
use crate::wait::{Attempt, Stuck};

const CACHE_LINE: usize = 64;

/// Gives each member's bytes of one window.
type Sources<'a> = &'a dyn Fn(usize) -> &'a [u8];

impl Place {
    pub fn all_reduce(&mut self, data: &mut [u8], reducer: &Reducer, attempt: &mut Attempt) -> Result<()> {
        let blocked = |peer| stuck(reducer.fields, 0..reducer.fields.bytes, Pass::Reduce, peer).collect();
        if self.fits_mail(data.len()) {
            let len = data.len();
            self.meet_with_mail(data, len, attempt, &blocked)?;
            reducer.reduce_into(0, |member| (member != self.rank).then(|| self.mail(member, len)), data);
            Ok(())
        } else if self.board.is_private {
            let len = data.len();
            self.meet_with_buffer(data, attempt, &blocked)?;
            let part = share_of(0..len, self.rank, self.size());
            let buffers = Pointers::from_iter((0..self.size()).map(|member| self.buffer(member, part.clone())));
            // SAFETY: each member works on its own part of all buffers, whose owners stay until the step is over.
            unsafe { reducer.reduce(part, |member| buffers[member], &buffers) };
            self.finish_step();
            self.await_step(attempt, &blocked)
        } else {
            self.reduce_in_trays(data, reducer, attempt)
        }
    }

    pub fn reduce_scatter(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        reducer: &Reducer,
        attempt: &mut Attempt,
    ) -> Result<()> {
        let start = self.rank * output.len();
        self.show(input, output.len(), true, attempt, &mut |window, sources| {
            reducer.reduce_into(start + window.start, |member| Some(sources(member)), &mut output[window]);
        })
    }

    /// A member that sends nothing may have no input, and one that gets nothing no output.
    pub fn route(
        &mut self,
        route: Route,
        block: usize,
        input: &[u8],
        output: &mut [u8],
        attempt: &mut Attempt,
    ) -> Result<()> {
        let (rank, size) = (self.rank, self.size());
        self.show(input, block, route.scatters(), attempt, &mut |window, sources| {
            for member in 0..size {
                if let Some((_, target)) = route.carries(member, rank, block) {
                    output[target][window.clone()].copy_from_slice(sources(member));
                }
            }
        })
    }

    /// Shows `input` to all members, and has `visit` see the block that each has for us, a window at a time.
    fn show(
        &mut self,
        input: &[u8],
        block: usize,
        scatters: bool,
        attempt: &mut Attempt,
        visit: &mut dyn for<'a> FnMut(Range<usize>, Sources<'a>),
    ) -> Result<()> {
        let (blocks, ours) = if scatters { (self.size(), self.rank) } else { (1, 0) };
        let wanted = ours * block..(ours + 1) * block;
        let blocked = |peer| {
            Vec::from_iter((block > 0).then_some(Stuck { field: peer, pass: Pass::Reduce, sending: false, peer }))
        };
        if self.fits_mail(blocks * block) {
            self.meet_with_mail(input, blocks * block, attempt, &blocked)?;
            let source = |member| if member == self.rank { input } else { self.mail(member, blocks * block) };
            visit(0..block, &|member| &source(member)[wanted.clone()]);
            return Ok(());
        }
        if self.board.is_private {
            self.meet_with_buffer(ptr::from_ref(input).cast_mut(), attempt, &blocked)?;
            // SAFETY: inputs are only read, and their owners stay until the step is over.
            visit(0..block, &|member| unsafe { slice::from_raw_parts(self.buffer(member, wanted.clone()), block) });
        } else {
            let width = Self::piece_bytes(blocks);
            for (index, start) in (0..block).step_by(width).enumerate() {
                let len = width.min(block - start);
                for (slot, source) in input.chunks(block).enumerate() {
                    // SAFETY: all finished with this tray before they finished the step that we last awaited.
                    unsafe { self.piece(self.rank, index, slot, width).copy_from(source[start..].as_ptr(), len) };
                }
                self.meet_or_step(index, attempt, &blocked)?;
                // SAFETY: the owner has filled the tray, and leaves it alone until we have finished the next step.
                let piece = |member| unsafe { slice::from_raw_parts(self.piece(member, index, ours, width), len) };
                visit(start..start + len, &piece);
            }
        }
        self.finish_step();
        self.await_step(attempt, &blocked)
    }

    /// Each window is cut into a piece for each member. In one step the owners put the pieces on their trays; in the
    /// next, each member replaces its piece on all trays with the result; in the third the owners take those. Three
    /// windows are under way at a time.
    fn reduce_in_trays(&mut self, data: &mut [u8], reducer: &Reducer, attempt: &mut Attempt) -> Result<()> {
        let (len, size, rank, data) = (data.len(), self.size(), self.rank, data.as_mut_ptr());
        let width = Self::piece_bytes(size);
        let windows = len.div_ceil(width * size);
        let start_of = |window: usize| len.min(window * width * size);
        let part = |window: usize, member| share_of(start_of(window)..start_of(window + 1), member, size);
        for step in 0..windows + 2 {
            for member in self.others() {
                let piece = self.piece(rank, step, member, width);
                let (taken, given) = (step.checked_sub(2).map_or(0..0, |done| part(done, member)), part(step, member));
                // SAFETY: parts lie within `data` and fit a piece. In this step the others work on our other tray.
                unsafe {
                    piece.copy_to_nonoverlapping(data.add(taken.start), taken.len());
                    piece.copy_from_nonoverlapping(data.add(given.start), given.len());
                }
            }
            if (1..=windows).contains(&step) {
                let ours = part(step - 1, rank);
                let own = data.wrapping_add(ours.start);
                let place = |member| if member == rank { own } else { self.piece(member, step - 1, rank, width) };
                let pieces = Pointers::from_iter((0..size).map(place));
                // SAFETY: in this step, our piece of these trays is ours alone.
                unsafe { reducer.reduce(ours, |member| pieces[member], &pieces) };
            }
            if step <= windows {
                self.meet_or_step(step, attempt, &|peer| {
                    let (taken, reduced) = (start_of(step.saturating_sub(1)), start_of(step));
                    let reducing = stuck(reducer.fields, reduced..len, Pass::Reduce, peer);
                    let mut fields = Vec::from_iter(stuck(reducer.fields, taken..reduced, Pass::Distribute, peer));
                    fields.extend(reducing);
                    fields.dedup_by_key(|stuck| stuck.field);
                    fields
                })?;
            }
        }
        Ok(())
    }

    fn meet_or_step(&mut self, step: usize, attempt: &mut Attempt, blocked: Blocked) -> Result<()> {
        if step == 0 {
            return self.meet(attempt, blocked);
        }
        self.finish_step();
        self.await_step(attempt, blocked)
    }

    /// Mail saves a wait, but each member reads all of it. These are the sizes at which the two even out on Zen 3.
    #[inline]
    fn fits_mail(&self, len: usize) -> bool {
        len <= match self.size() {
            2 if !self.board.is_private => MAIL_BYTES,
            _ if self.is_crowded => 8 << 10,
            _ => 2 << 10,
        }
    }

    /// Meets with `bytes` as our mail, where the others expect mail of `len` bytes.
    #[inline]
    fn meet_with_mail(&mut self, bytes: &[u8], len: usize, attempt: &mut Attempt, blocked: Blocked) -> Result<()> {
        // SAFETY: the mailbox has room for `len` bytes. Its last readers are done, and the next wait for the meeting.
        unsafe {
            self.mailbox(self.rank, self.round() + 1, len)
                .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len().min(len))
        };
        self.meet(attempt, blocked)?;
        self.others().for_each(|member| prefetch(self.mail(member, len)));
        Ok(())
    }

    #[inline]
    fn mail(&self, member: usize, len: usize) -> &[u8] {
        assert_ne!(member, self.rank, "our own mail may be overwritten already");
        // SAFETY: others' mail stays as it is until we go to our next meeting, which this borrow rules out.
        unsafe { slice::from_raw_parts(self.mailbox(member, self.round(), len), len) }
    }

    /// Where a member's mail for a round lies.
    #[inline]
    fn mailbox(&self, member: usize, round: usize, len: usize) -> *mut u8 {
        match self.board.seats() {
            seats if len <= NOTE_BYTES => seats[member].posts[round % 2].note.as_ptr().cast_mut().cast(),
            // Each of two writes where it has just read, as those lines are in its own cache. That halves the time.
            pair @ [_, _] => pair[(member + round) % 2].mailbox(0, len),
            seats => seats[member].mailbox(round, len),
        }
    }

    /// Meets, and lends `buffer` to the other threads until the step is over.
    #[inline]
    fn meet_with_buffer(&mut self, buffer: *mut [u8], attempt: &mut Attempt, blocked: Blocked) -> Result<()> {
        let [address, len, ..] = &self.next_post().note;
        address.store(buffer.expose_provenance() as u64, Ordering::Relaxed);
        len.store(buffer.len() as u64, Ordering::Relaxed);
        self.meet(attempt, blocked)
    }

    /// The start of `part` in the buffer that a thread has lent.
    #[inline]
    fn buffer(&self, member: usize, part: Range<usize>) -> *mut u8 {
        let [address, len] = [0, 1].map(|word| self.post(member).note[word].load(Ordering::Relaxed) as usize);
        assert!(part.end <= len, "members with equal signatures have buffers of equal lengths");
        ptr::with_exposed_provenance_mut(address + part.start)
    }

    /// The size of each of `pieces` on a tray.
    fn piece_bytes(pieces: usize) -> usize {
        TRAY_BYTES / pieces / CACHE_LINE * CACHE_LINE
    }

    fn piece(&self, owner: usize, window: usize, slot: usize, width: usize) -> *mut u8 {
        self.board.seats()[owner].tray(window).wrapping_add(slot * width)
    }
}

/// Asks for the first lines of `bytes` all at once, and not one after another as they are needed.
#[inline]
fn prefetch(bytes: &[u8]) {
    const MOST_LINES: usize = 128;
    for _line in bytes.chunks(CACHE_LINE).take(MOST_LINES) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a hint, and every x86-64 has SSE.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_line.as_ptr().cast())
        };
    }
}

/// One of `count` nearly equal parts of `whole`, cut at cache lines.
#[inline]
fn share_of(whole: Range<usize>, index: usize, count: usize) -> Range<usize> {
    let width = whole.len().div_ceil(count).next_multiple_of(CACHE_LINE);
    whole.end.min(whole.start + index * width)..whole.end.min(whole.start + (index + 1) * width)
}

fn stuck(fields: Fields, bytes: Range<usize>, pass: Pass, peer: usize) -> impl Iterator<Item = Stuck> {
    Vec::from_iter(fields.split(bytes)).into_iter().map(move |(field, _)| Stuck { field, pass, sending: false, peer })
}
