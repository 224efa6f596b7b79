//! Runs a program's segments as their needs are met, so that one that waits holds up nothing else.
//!
//! All computing stays on the calling thread. An instruction that may wait gets a thread to wait on, unless nothing
//! else could run meanwhile.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::thread;

use ringstep_ops::Segment;
use ringstep_tensor::{Code, Result, error};

use super::plan::Frame;
use super::{Runner, Scope};
use crate::{Cancellation, host};

/// The segments that can start, waiting ones first so that they overlap the others.
struct Agenda<'a> {
    segments: &'a [Segment],
    unmet: Vec<usize>,
    dependents: Vec<Vec<usize>>,
    ready: BTreeSet<(bool, usize)>,
}

impl<'a> Agenda<'a> {
    fn new(segments: &'a [Segment]) -> Self {
        let unmet: Vec<_> = segments.iter().map(|segment| segment.needs.len()).collect();
        let mut dependents = vec![Vec::new(); segments.len()];
        for (index, segment) in segments.iter().enumerate() {
            segment.needs.iter().for_each(|&need| dependents[need].push(index));
        }
        let ready = (0..segments.len())
            .filter(|&index| unmet[index] == 0)
            .map(|index| (!segments[index].may_wait, index))
            .collect();
        Self { segments, unmet, dependents, ready }
    }

    fn finish(&mut self, index: usize) {
        for &dependent in &self.dependents[index] {
            self.unmet[dependent] -= 1;
            self.ready.extend((self.unmet[dependent] == 0).then_some((!self.segments[dependent].may_wait, dependent)));
        }
    }
}

/// Ends the waits that are still going on, however the run ends, so that their threads can be joined.
struct CancelOnDrop<'a>(&'a Cancellation);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

pub(super) fn run(runner: &Runner, scope: &Scope, frame: &mut Frame) -> Result<()> {
    let (segments, instructions) = (runner.program.segments(), runner.program.instructions());
    let cancellation = Cancellation::under(scope.cancellation);
    let scope = &Scope { cancellation: Some(&cancellation), ..*scope };
    let (report, reports) = mpsc::channel();
    let result = thread::scope(|threads| {
        let _ending = CancelOnDrop(&cancellation);
        let (mut agenda, mut waiting) = (Agenda::new(segments), 0);
        loop {
            let idle = agenda.ready.is_empty() && waiting > 0;
            if let Some((index, outputs)) = if idle { reports.recv().ok() } else { reports.try_recv().ok() } {
                let segment: &Segment = &segments[index];
                frame.fill_outputs(&runner.program, &instructions[segment.positions.start], outputs?);
                agenda.finish(index);
                waiting -= 1;
                continue;
            }
            let Some((_, index)) = agenda.ready.pop_first() else { return Ok(()) };
            let Segment { positions, may_wait, .. } = &segments[index];
            let is_alive = |slot: usize| !runner.program.has_switch() || frame.slots[slot].is_some();
            if *may_wait
                && instructions[positions.start].needs().all(is_alive)
                && (waiting > 0 || !agenda.ready.is_empty())
            {
                let (instruction, report) = (&instructions[positions.start], report.clone());
                let inputs = frame.inputs_of(instruction);
                let wait = move || report.send((index, host::catching(|| host::run(scope, instruction, inputs)))).ok();
                host::thread("wait")
                    .spawn_scoped(threads, wait)
                    .map_err(|cause| error!(ResourceExhausted, "cannot start a thread: {cause}"))?;
                waiting += 1;
                continue;
            }
            let mut position = positions.start;
            while position < positions.end {
                position = runner.run_region(scope, position..positions.end, frame)?;
            }
            agenda.finish(index);
        }
    });
    // A cancellation is the least informative error, so a real one that came later is reported instead.
    let others = reports.try_iter().filter_map(|(_, outputs): (usize, Result<_>)| outputs.err());
    result.map_err(|first: ringstep_tensor::Error| {
        [first.clone()].into_iter().chain(others).find(|error| error.code() != Code::Cancelled).unwrap_or(first)
    })
}
