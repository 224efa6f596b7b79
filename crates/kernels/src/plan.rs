//! What all plans share: the checks that make them safe to call, their threads and the epilogue.
#![allow(unsafe_code)]

use std::fmt::Debug;
use std::ops::Range;
use std::slice;

use ringstep_threads::Team;

use crate::machine::MAX_LANES;
use crate::split::{aligned_share, chunks, useful_threads, whole_lines};
use crate::tail::BoundTail;
use crate::{Epilogue, Extras, Kernel, Packing};

/// Floats in a piece for the epilogue: half of L1, and enough to hide the cost of the call.
pub const PIECE: usize = 4096;

/// An algorithm, laid out for one shape as parts that can run at the same time.
pub trait Plan: Send + Sync + Debug {
    fn schedule(&self) -> Schedule;

    /// The layout of [`Call::packed`], if the plan would use one.
    fn packing(&self) -> Option<Packing> {
        None
    }

    /// The length of the output's rows, if the plan applies [`Call::tail`].
    fn tail_width(&self) -> Option<usize> {
        None
    }

    /// # Safety
    /// The call's arrays have the sizes of the shape that was planned, and the scratch follows the schedule.
    unsafe fn run_part(&self, call: &Call, part: &mut Part);
}

/// What a plan needs around its parts.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub parts: usize,
    /// Floats of scratch for each part: whole cache lines.
    pub part_scratch: usize,
    /// The output is the sum of this many [terms](Call::term).
    pub terms: usize,
    /// Whether the terms are added, and the epilogue is run, after all parts. Their finishers then do nothing.
    pub finishes_late: bool,
}

/// The memory that the parts of a run share.
pub struct Call {
    pub operands: [*const f32; 2],
    pub packed: Option<*const f32>,
    pub tail: Option<BoundTail>,
    pub output: *mut f32,
    output_len: usize,
    later_terms: *mut f32,
    part_scratch: *mut f32,
}

// SAFETY: parts write disjoint pieces of the output and the scratch.
unsafe impl Sync for Call {}

impl Call {
    /// Where a term of the output's shape is kept. The first is the output itself.
    pub fn term(&self, index: usize) -> *mut f32 {
        index.checked_sub(1).map_or(self.output, |index| self.later_terms.wrapping_add(index * self.output_len))
    }

    /// Adds up the terms in order, and runs the epilogue on the sum.
    unsafe fn finish(&self, team: &mut Team, terms: usize, epilogue: Option<Epilogue>) {
        let parts = useful_threads(self.output_len * terms, team.size());
        team.share(parts, &|part, member| {
            for piece in chunks(aligned_share(self.output_len, MAX_LANES, parts, part), PIECE) {
                // SAFETY: pieces are disjoint, and inside each term.
                let term = |index| unsafe { slice::from_raw_parts_mut(self.term(index).add(piece.start), piece.len()) };
                let sum = term(0);
                for index in 1..terms {
                    sum.iter_mut().zip(term(index)).for_each(|(sum, value)| *sum += *value);
                }
                if let Some(epilogue) = epilogue {
                    epilogue(sum, piece.start, member);
                }
            }
        });
    }
}

/// What one part has to itself.
pub struct Part<'a> {
    pub index: usize,
    pub scratch: *mut f32,
    pub finisher: Finisher<'a>,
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

/// A plan, and the lengths that make it safe to run.
#[derive(Debug)]
struct Checked {
    operand_lens: Vec<usize>,
    output_len: usize,
    schedule: Schedule,
    plan: Box<dyn Plan>,
}

/// Makes a kernel of a plan that reads and writes arrays of these lengths.
pub fn checked(operand_lens: Vec<usize>, output_len: usize, plan: Box<dyn Plan>) -> Box<dyn Kernel> {
    Box::new(Checked { operand_lens, output_len, schedule: plan.schedule(), plan })
}

impl Kernel for Checked {
    fn scratch_len(&self) -> usize {
        self.schedule.parts * self.schedule.part_scratch + (self.schedule.terms - 1) * self.output_len
    }

    fn parts(&self) -> usize {
        self.schedule.parts
    }

    fn packing(&self) -> Option<Packing> {
        self.plan.packing()
    }

    fn tail_width(&self) -> Option<usize> {
        self.plan.tail_width()
    }

    fn run(&self, team: &mut Team, operands: &[&[f32]], output: &mut [f32], scratch: &mut [f32], extras: Extras) {
        let Extras { packed, tail, epilogue } = extras;
        let fits = |packed: &[f32]| self.packing().is_some_and(|packing| packing.floats() <= packed.len());
        assert!(packed.is_none_or(fits), "the packed operand does not fit");
        if let Some(tail) = tail {
            let width = self.tail_width().expect("the kernel takes a tail");
            tail.map(|array| assert!(array.len() >= width, "an array of the tail is too short"));
            assert!(tail.residual.is_none_or(|array| array.len() >= output.len()), "the residual is too short");
        }
        assert_eq!(operands.len(), self.operand_lens.len(), "wrong number of operands");
        for (operand, &len) in operands.iter().zip(&self.operand_lens) {
            assert!(operand.len() >= len, "an operand has {} floats, not {len}", operand.len());
        }
        assert_eq!(output.len(), self.output_len, "wrong length of the output");
        assert!(scratch.len() >= self.scratch_len(), "the scratch is too short");
        let Schedule { parts, part_scratch, terms, finishes_late } = self.schedule;
        let (output, scratch) = (output.as_mut_ptr(), scratch.as_mut_ptr());
        let call = &Call {
            operands: [0, 1].map(|index| operands.get(index).map_or(std::ptr::null(), |operand| operand.as_ptr())),
            packed: packed.map(<[f32]>::as_ptr),
            tail: tail.map(|tail| BoundTail { steps: tail.map(|array| array.as_ptr()), output }),
            output,
            output_len: self.output_len,
            later_terms: scratch.wrapping_add(parts * part_scratch),
            part_scratch: scratch,
        };
        team.share(parts, &|index, member| {
            let epilogue = epilogue.filter(|_| !finishes_late);
            let finisher = Finisher { output: call.term(0), epilogue, member, pending: 0..0 };
            let mut part = Part { index, scratch: call.part_scratch.wrapping_add(index * part_scratch), finisher };
            // SAFETY: the lengths were checked above.
            unsafe { self.plan.run_part(call, &mut part) };
            part.finisher.flush();
        });
        if finishes_late && (terms > 1 || epilogue.is_some()) {
            // SAFETY: the scratch has room for the terms.
            unsafe { call.finish(team, terms, epilogue) };
        }
    }
}
