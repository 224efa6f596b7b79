//! One replica's kernels, in order.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use ringstep_ir::eval::Operand;
use ringstep_ir::schedule::{Schedule, Step};
use ringstep_ir::{Prim, Type};
use ringstep_kernels::Isa;
use ringstep_tensor::Result;
use ringstep_threads::Team;
use smallvec::SmallVec;

use crate::fused::{Follows, Fused};
use crate::general::{self, Chunked};
use crate::processes::Transfer;
use crate::repeat::Repeat;
use crate::tuned::Tuned;
use crate::view::{Bases, Locator, Pointer, View};
use crate::{Settings, timeline};

enum Task {
    Fused(Fused),
    Tuned(Box<Tuned>),
    Plain { prim: Prim, operands: Vec<(View, Type)>, result: (View, Type) },
    Copy { element_size: usize, from: View, to: View },
    Chunked(Chunked),
    Loop(Box<Repeat>),
    Stop(Stop),
}

/// Where a replica stopped.
#[derive(Clone, Copy)]
pub(crate) enum Stop {
    /// At this point, which the others must reach too.
    Sync(usize),
    /// At the start of the transfer with this number.
    Start(usize),
    /// Until that transfer has finished.
    Wait(usize),
    Finished,
}

pub(crate) struct Plan {
    tasks: Vec<Task>,
    isa: Isa,
    /// Floats of scratch space, which each kernel uses in turn.
    pub scratch_len: usize,
    pub transfers: Vec<Transfer>,
    /// Whether several threads share one of its tuned kernels.
    pub shares_products: bool,
    /// Nanoseconds spent in each task, when profiling.
    timings: Option<Vec<AtomicU64>>,
    /// What a timeline calls each task. A loop's body has none, so the whole loop is one event.
    labels: OnceLock<Vec<Arc<str>>>,
}

impl Plan {
    pub fn new(locator: &Locator, settings: Settings, threads: usize) -> Result<Self> {
        let Schedule { steps, .. } = &locator.schedules[locator.replica];
        let mut last_parts = 1;
        let task = |step: &Step| {
            Ok(match step {
                Step::Fused(group) if !general::suits_machine(group) => {
                    Task::Chunked(Chunked::new(group, locator, settings.isa, threads)?)
                }
                &Step::Sync(point) => Task::Stop(Stop::Sync(point)),
                Step::Start(transfer) => Task::Stop(Stop::Start(transfer.number)),
                Step::Wait(transfer) => Task::Stop(Stop::Wait(transfer.number)),
                Step::Loop(repeat) => Task::Loop(Repeat::new(repeat, locator, settings, threads)?.into()),
                Step::Fused(group) => {
                    Task::Fused(Fused::new(group, locator, Follows::Parts(last_parts), settings.isa, threads))
                }
                Step::Copy { from, to } => {
                    Task::Copy { element_size: to.dtype.size(), from: locator.view(from), to: locator.view(to) }
                }
                Step::Single(single) if single.epilogue.is_some() => {
                    let tuned = Tuned::new(single, locator, settings.isa, threads)?;
                    last_parts = tuned.parts();
                    Task::Tuned(tuned.into())
                }
                Step::Single(single) => {
                    let located = |(access, ty): &(_, Type)| (locator.view(access), ty.clone());
                    let (operands, result) = (single.operands.iter().map(located).collect(), located(&single.result));
                    Task::Plain { prim: single.prim.clone(), operands, result }
                }
            })
        };
        let tasks: Vec<Task> = steps.iter().map(task).collect::<Result<_>>()?;
        let scratch_len = tasks.iter().map(Task::scratch_len).max().unwrap_or(0);
        let timings = settings.profile.then(|| tasks.iter().map(|_| AtomicU64::new(0)).collect());
        let transfer = |pair: &[Step]| {
            let [Step::Start(start), next] = pair else { return None };
            let [input, output] = [&start.input, &start.output].map(|access| locator.view(access));
            let overlaps = !matches!(next, Step::Wait(wait) if wait.number == start.number);
            Some(Transfer { collective: start.collective, dtype: start.input.dtype, input, output, overlaps })
        };
        let is_shared = |task: &Task| match task {
            Task::Tuned(tuned) => tuned.parts() > 1,
            Task::Loop(repeat) => repeat.body.shares_products,
            _ => false,
        };
        Ok(Self {
            shares_products: tasks.iter().any(is_shared),
            tasks,
            isa: settings.isa,
            scratch_len,
            transfers: steps.windows(2).filter_map(transfer).collect(),
            timings,
            labels: OnceLock::new(),
        })
    }

    /// Names the tasks after the steps of `schedule`, from which this plan was made.
    pub fn label(&self, schedule: &Schedule) {
        self.labels.get_or_init(|| schedule.steps.iter().map(|step| schedule.describe_step(step).into()).collect());
    }

    /// Each step of `schedule`, from which this plan was made, with its mean time over `runs` if it is being timed.
    pub fn profile(&self, schedule: &Schedule, runs: u64, indent: usize) -> Option<String> {
        let mut text = String::new();
        for ((step, task), nanoseconds) in schedule.steps.iter().zip(&self.tasks).zip(self.timings.as_ref()?) {
            let microseconds = nanoseconds.load(Relaxed) as f64 / runs.max(1) as f64 / 1e3;
            if !matches!(task, Task::Stop(_)) {
                text += &format!("{microseconds:9.1} µs  {:indent$}{}\n", "", schedule.describe_step(step));
            }
            if let (Step::Loop(scheduled), Task::Loop(repeat)) = (step, task) {
                text += &repeat.body.profile(&scheduled.body, runs, indent + 4)?;
            }
        }
        Some(text)
    }

    /// Runs from `position` to the next stop, and moves `position` past it.
    ///
    /// # Safety
    /// `bases` hold memory of the sizes that the schedule was made for, `packed` has the copy of each weight or
    /// null, and every replica has reached the last point that this one stopped at.
    pub unsafe fn advance(
        &self,
        position: &mut usize,
        bases: Bases,
        packed: &[Pointer],
        scratch: &mut [f32],
        team: &mut Team,
    ) -> Result<Stop> {
        while let Some(task) = self.tasks.get(*position) {
            *position += 1;
            if let Task::Stop(stop) = task {
                return Ok(*stop);
            }
            let _span = self.labels.get().map(|labels| timeline::span("kernel", || labels[*position - 1].clone()));
            let timer = self.timings.as_ref().map(|timings| (&timings[*position - 1], Instant::now()));
            // SAFETY: tasks run in the order of the schedule, under the caller's promise.
            unsafe { task.run(self.isa, bases, packed, scratch, team) }?;
            if let Some((total, start)) = timer {
                total.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
            }
        }
        Ok(Stop::Finished)
    }
}

impl Task {
    fn scratch_len(&self) -> usize {
        match self {
            Self::Fused(fused) => fused.scratch_len(),
            Self::Tuned(tuned) => tuned.scratch_len(),
            Self::Loop(repeat) => repeat.scratch_len(),
            Self::Chunked(chunked) => chunked.scratch_len(),
            _ => 0,
        }
    }

    /// # Safety
    /// This is the next task of a run with these bases.
    unsafe fn run(
        &self,
        isa: Isa,
        bases: Bases,
        packed: &[Pointer],
        scratch: &mut [f32],
        team: &mut Team,
    ) -> Result<()> {
        // SAFETY: the caller's promise is what every view and fused kernel asks for.
        unsafe {
            match self {
                Self::Fused(fused) => fused.run(bases, scratch, team),
                Self::Tuned(tuned) => tuned.run(bases, packed, scratch, team),
                Self::Chunked(chunked) => chunked.run(bases, scratch, team),
                Self::Plain { prim, operands, result } => {
                    let operands = operands.iter().map(|(view, ty)| Operand { ty, bytes: view.read(bases) });
                    let (operands, bytes) = (operands.collect::<SmallVec<[_; 64]>>(), result.0.write(bases));
                    general::run(prim, &operands, &result.1, bytes, isa, team)?;
                }
                Self::Copy { element_size, from, to } => {
                    general::read_view(*element_size, from.read(bases), &from.layout, to.write(bases), team)
                }
                Self::Loop(repeat) => repeat.run(bases, packed, scratch, team)?,
                Self::Stop(_) => {}
            }
        }
        Ok(())
    }
}
