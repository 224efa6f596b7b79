//! What all plans share: the checks that make them safe to call, their threads and the epilogue.
#![allow(unsafe_code)]

use std::fmt::Debug;
use std::ops::Range;
use std::slice;

use ringstep_threads::Team;

use crate::machine::MAX_LANES;
use crate::split::{aligned_part, chunks, useful_threads, whole_lines};
use crate::{Epilogue, Kernel};

/// Floats in a piece for the epilogue: half of L1, and enough to hide the cost of the call.
const PIECE: usize = 4096;

/// An algorithm, laid out for one shape.
pub trait Plan: Send + Sync + Debug {
    fn scratch_len(&self) -> usize;

    /// # Safety
    /// The call's arrays have the sizes of the shape that was planned.
    unsafe fn run(&self, team: &mut Team, call: &Call);
}

/// The memory of one run.
pub struct Call<'a> {
    pub operands: [*const f32; 2],
    pub output: *mut f32,
    pub scratch: *mut f32,
    output_len: usize,
    epilogue: Option<Epilogue<'a>>,
}

// SAFETY: plans give their parts disjoint pieces of the output and the scratch.
unsafe impl Sync for Call<'_> {}

impl Call<'_> {
    /// Collects finished output for the epilogue, unless that is `deferred` to [`finish`](Self::finish).
    pub fn finisher(&self, member: usize, deferred: bool) -> Finisher<'_> {
        Finisher { output: self.output, epilogue: self.epilogue.filter(|_| !deferred), member, pending: 0..0 }
    }

    /// Where term `index` of a sum of whole outputs is kept: the first in the output, the others in the scratch from
    /// `offset` on.
    pub fn term(&self, offset: usize, index: usize) -> *mut f32 {
        match index {
            0 => self.output,
            _ => self.scratch.wrapping_add(offset + (index - 1) * self.output_len),
        }
    }

    /// Adds up `terms` [terms](Self::term) in order, and runs the epilogue on the sum.
    ///
    /// # Safety
    /// The scratch holds that many terms at `offset`.
    pub unsafe fn finish(&self, team: &mut Team, offset: usize, terms: usize) {
        if terms == 1 && self.epilogue.is_none() {
            return;
        }
        let parts = useful_threads(self.output_len * terms, team.size());
        team.share(parts, &|part, member| {
            for piece in chunks(aligned_part(self.output_len, MAX_LANES, parts, part), PIECE) {
                // SAFETY: pieces are disjoint, and inside each term.
                let term = |index| unsafe {
                    slice::from_raw_parts_mut(self.term(offset, index).add(piece.start), piece.len())
                };
                let sum = term(0);
                for index in 1..terms {
                    sum.iter_mut().zip(term(index)).for_each(|(sum, value)| *sum += *value);
                }
                if let Some(epilogue) = self.epilogue {
                    epilogue(sum, piece.start, member);
                }
            }
        });
    }
}

/// Hands out consecutive buffers from scratch space, each beginning on a cache line.
pub struct Carver {
    start: *mut f32,
    used: usize,
}

impl Carver {
    pub fn new(start: *mut f32) -> Carver {
        Carver { start, used: 0 }
    }

    /// The floats that `carve` takes.
    pub fn measure<T>(carve: impl FnOnce(&mut Carver) -> T) -> usize {
        let mut carver = Carver::new(std::ptr::null_mut());
        carve(&mut carver);
        carver.used
    }

    pub fn take(&mut self, floats: usize) -> *mut f32 {
        let buffer = self.start.wrapping_add(self.used);
        self.used += whole_lines(floats);
        buffer
    }
}

/// Joins neighbouring finished ranges of the output into pieces that are worth a call of the epilogue.
pub struct Finisher<'a> {
    output: *mut f32,
    epilogue: Option<Epilogue<'a>>,
    member: usize,
    pending: Range<usize>,
}

impl Finisher<'_> {
    /// # Safety
    /// `range` lies in the output, and nobody touches it again.
    pub unsafe fn add(&mut self, range: Range<usize>) {
        if range.start != self.pending.end {
            self.flush();
            self.pending.start = range.start;
        }
        self.pending.end = range.end;
        if self.pending.len() >= PIECE {
            self.flush();
        }
    }

    /// [Adds](Self::add) a rectangle of the output, seen as a matrix that is `width` wide.
    ///
    /// # Safety
    /// As for `add`.
    pub unsafe fn add_rectangle(&mut self, rows: Range<usize>, columns: Range<usize>, width: usize) {
        let rows_at_once = if columns.len() == width { rows.len() } else { 1 };
        for rows in chunks(rows, rows_at_once) {
            // SAFETY: the caller's promise.
            unsafe { self.add(rows.start * width + columns.start..(rows.end - 1) * width + columns.end) };
        }
    }

    fn flush(&mut self) {
        let Range { start, end } = self.pending;
        self.pending.start = end;
        if let Some(epilogue) = self.epilogue.filter(|_| start < end) {
            // SAFETY: the promise made to `add`.
            epilogue(unsafe { slice::from_raw_parts_mut(self.output.add(start), end - start) }, start, self.member);
        }
    }
}

impl Drop for Finisher<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.flush();
        }
    }
}

/// A plan, and the lengths that make it safe to run.
#[derive(Debug)]
pub struct Checked {
    pub operand_lens: Vec<usize>,
    pub output_len: usize,
    pub plan: Box<dyn Plan>,
}

impl Kernel for Checked {
    fn scratch_len(&self) -> usize {
        self.plan.scratch_len()
    }

    fn run(
        &self,
        team: &mut Team,
        operands: &[&[f32]],
        output: &mut [f32],
        scratch: &mut [f32],
        epilogue: Option<Epilogue>,
    ) {
        assert_eq!(operands.len(), self.operand_lens.len(), "wrong number of operands");
        for (operand, &len) in operands.iter().zip(&self.operand_lens) {
            assert!(operand.len() >= len, "an operand has {} floats, not {len}", operand.len());
        }
        assert_eq!(output.len(), self.output_len, "wrong length of the output");
        assert!(scratch.len() >= self.scratch_len(), "the scratch is too short");
        let call = Call {
            operands: [0, 1].map(|index| operands.get(index).map_or(std::ptr::null(), |operand| operand.as_ptr())),
            output: output.as_mut_ptr(),
            scratch: scratch.as_mut_ptr(),
            output_len: self.output_len,
            epilogue,
        };
        // SAFETY: the lengths were checked above.
        unsafe { self.plan.run(team, &call) }
    }
}
