//! Runs the plans of all replicas of a graph.
//!
//! Each replica belongs to one *lane*, a thread. With more replicas than threads, a lane takes its replicas in turn,
//! leaving one where it has to wait. With fewer, each lane has helpers that share its kernels.
#![allow(unsafe_code)]

use std::fmt::Write;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use ringstep_ir::schedule::{Schedule, Step};
use ringstep_ir::{Graph, Type};
use ringstep_kernels::Isa;
use ringstep_tensor::{Error, Result, Tensor, bail, error};
use ringstep_threads::{FlushDenormals, Signal, Team};

use crate::plan::{Plan, Stop};
use crate::tuned::Capabilities;
use crate::view::{Bases, Locator, Pointer};
use crate::workspace::{Pages, Progress, Workspace};

/// How graphs are compiled.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The instruction set.
    pub isa: Isa,
    /// The threads that all replicas share. Results depend on this number, not on how many a run really gets.
    pub threads: usize,
    /// Whether to time each kernel.
    pub profile: bool,
}

/// A budget of threads, the caller's included. They start when first needed.
pub struct Threads {
    team: Team,
    /// For each lane, itself and its helpers.
    lane_teams: Vec<Mutex<Team>>,
}

impl Threads {
    /// A budget of `count` threads.
    pub fn new(count: usize) -> Self {
        Self { team: Team::new(count), lane_teams: Vec::new() }
    }
}

/// The compiled replicas of one graph.
pub struct Executable {
    schedules: Vec<Schedule>,
    plans: Vec<Plan>,
    params: Vec<Type>,
    /// Each output's type, and the parameter that it overwrites.
    outputs: Vec<(Type, Option<usize>)>,
    overwritten: Vec<bool>,
    runs: AtomicU64,
}

impl Executable {
    /// Compiles one graph for each replica: a whole graph, or all the partitions of one.
    pub fn compile(replicas: &[Graph], settings: Settings) -> Result<Self> {
        let Graph { params, outputs, .. } = &replicas[0];
        let schedules: Vec<_> = replicas.iter().map(|graph| Schedule::new(graph, &Capabilities)).collect();
        let locator =
            |replica| Locator { schedules: &schedules, replica, params: params.len(), outputs: outputs.len() };
        let threads = (settings.threads / replicas.len()).max(1);
        let plans = (0..replicas.len())
            .map(|replica| Plan::new(&locator(replica), settings, threads))
            .collect::<Result<_>>()?;
        let mut overwritten = vec![false; params.len()];
        outputs.iter().filter_map(|output| output.overwrites).for_each(|param| overwritten[param] = true);
        let outputs = outputs.iter().map(|output| (output.ty.clone(), output.overwrites)).collect();
        Ok(Self { schedules, plans, params: params.clone(), outputs, overwritten, runs: AtomicU64::new(0) })
    }

    /// The schedule of each replica.
    pub fn schedules(&self) -> &[Schedule] {
        &self.schedules
    }

    /// The first replica's schedule as text, with each kernel's mean time if it was compiled for profiling.
    pub fn describe(&self) -> String {
        let schedule = &self.schedules[0];
        let Some(timings) = &self.plans[0].timings else { return schedule.to_string() };
        let mut text = String::new();
        for (step, nanoseconds) in schedule.steps.iter().zip(timings).filter(|(step, _)| !matches!(step, Step::Sync(_)))
        {
            let microseconds = nanoseconds.load(Relaxed) as f64 / self.runs.load(Relaxed).max(1) as f64 / 1e3;
            let _ = writeln!(text, "{microseconds:9.1} µs  {}", schedule.describe_step(step));
        }
        text
    }

    /// Whether these tensors have the types of the parameters.
    pub fn accepts(&self, params: &[Tensor]) -> bool {
        let fits = |(tensor, ty): (&Tensor, &Type)| tensor.dtype() == ty.dtype && *tensor.shape() == ty.shape;
        params.len() == self.params.len() && params.iter().zip(&self.params).all(fits)
    }

    /// Runs the graph. Parameters that it overwrites are changed in place, and only if it succeeds.
    ///
    /// `outputs` gets one entry for each output: `None` for one that overwrites a parameter. Tensors that are in it
    /// already are reused if they fit and nothing else holds them. With those at hand, a run allocates nothing.
    pub fn run(
        &self,
        params: &mut [Tensor],
        outputs: &mut Vec<Option<Tensor>>,
        workspace: &mut Workspace,
        threads: &mut Threads,
    ) -> Result<()> {
        if !self.accepts(params) {
            bail!(Internal, "a plan was given tensors of other types than it was made for");
        }
        let lanes = self.plans.len().min(threads.team.size());
        self.bind(params, outputs, workspace, lanes)?;
        let Workspace { progress, scratch, bases, .. } = workspace;
        let progress = &progress[..self.plans.len()];
        let run = Run {
            plans: &self.plans,
            bases,
            progress,
            lanes,
            changed: Signal::default(),
            failed: false.into(),
            error: None.into(),
        };
        let _flushing = FlushDenormals::new();
        if lanes == 1 {
            run.lane(0, scratch[0].get_mut(), &mut threads.team);
        } else {
            let Threads { team, lane_teams } = threads;
            let size = team.size() / lanes;
            lane_teams.retain_mut(|team| team.get_mut().size() == size);
            lane_teams.resize_with(lanes.max(lane_teams.len()), || Team::new(size).into());
            team.start(lanes).map_err(|cause| error!(ResourceExhausted, "cannot start {lanes} threads: {cause}"))?;
            team.each(lanes, &|lane| run.lane(lane, &mut scratch[lane].lock(), &mut lane_teams[lane].lock()));
        }
        if self.plans[0].timings.is_some() {
            self.runs.fetch_add(1, Relaxed);
        }
        run.error.into_inner().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Makes sure of all the memory, and lists it in the workspace.
    fn bind(
        &self,
        params: &mut [Tensor],
        outputs: &mut Vec<Option<Tensor>>,
        workspace: &mut Workspace,
        lanes: usize,
    ) -> Result<()> {
        let Workspace { arenas, progress, scratch, bases } = workspace;
        bases.clear();
        for (tensor, &overwritten) in params.iter_mut().zip(&self.overwritten) {
            bases.push(Pointer(if overwritten {
                tensor.bytes_mut()?.as_mut_ptr()
            } else {
                tensor.bytes().as_ptr().cast_mut()
            }));
        }
        outputs.resize(self.outputs.len(), None);
        for (output, (ty, overwrites)) in outputs.iter_mut().zip(&self.outputs) {
            output.take_if(|held| overwrites.is_some() || Type::of(held) != *ty || !held.is_exclusive());
            bases.push(Pointer(match (overwrites, output) {
                (Some(_), _) => std::ptr::null_mut(),
                (None, Some(held)) => held.bytes_mut()?.as_mut_ptr(),
                (None, empty) => empty.insert(Tensor::zeros(ty.dtype, &ty.shape)?).bytes_mut()?.as_mut_ptr(),
            }));
        }
        arenas.resize_with(arenas.len().max(self.plans.len()), Pages::default);
        progress.resize_with(arenas.len(), Progress::default);
        for ((arena, progress), schedule) in arenas.iter_mut().zip(progress).zip(&self.schedules) {
            bases.push(Pointer(arena.at_least(schedule.arena_bytes)?.as_mut_ptr()));
            (*progress.point.get_mut(), *progress.position.get_mut()) = (0, 0);
        }
        scratch.resize_with(scratch.len().max(lanes), Mutex::default);
        let floats = self.plans.iter().map(|plan| plan.scratch_len).max().unwrap_or(0).max(1);
        scratch[..lanes].iter_mut().try_for_each(|pages| pages.get_mut().at_least(floats * size_of::<f32>()).map(drop))
    }
}

/// What the lanes of one run share.
struct Run<'a> {
    plans: &'a [Plan],
    bases: Bases<'a>,
    progress: &'a [Progress],
    lanes: usize,
    changed: Signal,
    failed: AtomicBool,
    /// The error of the first replica, by index, that had one.
    error: Mutex<Option<(usize, Error)>>,
}

const FINISHED: usize = usize::MAX;

impl Run<'_> {
    fn lane(&self, lane: usize, scratch: &mut Pages, team: &mut Team) {
        let _abort_on_panic = AbortOnPanic(self);
        let scratch = bytemuck::cast_slice_mut(scratch.bytes());
        let own = || (lane..self.plans.len()).step_by(self.lanes);
        let point = |replica: usize| self.progress[replica].point.load(Acquire);
        // The replica that is furthest behind is the only one of this lane that others can be waiting for.
        while let Some(replica) =
            own().filter(|&replica| point(replica) != FINISHED).min_by_key(|&replica| point(replica))
        {
            let reached = point(replica);
            self.changed
                .wait_until(|| self.failed.load(Acquire) || (0..self.plans.len()).all(|other| point(other) >= reached));
            if reached > 0 && self.failed.load(Acquire) {
                return;
            }
            let Progress { point, position } = &self.progress[replica];
            let mut next = position.load(Relaxed);
            // SAFETY: `bind` checked the memory, and the wait above saw every replica reach this one's point.
            match unsafe { self.plans[replica].advance(&mut next, self.bases, scratch, team) } {
                Ok(Stop::Sync(reached)) => point.store(reached, Release),
                Ok(Stop::Finished) => point.store(FINISHED, Release),
                Err(error) => return self.fail(replica, error),
            }
            position.store(next, Relaxed);
            self.changed.notify();
        }
    }

    fn fail(&self, replica: usize, error: Error) {
        let mut first = self.error.lock();
        if first.as_ref().is_none_or(|(other, _)| replica < *other) {
            *first = Some((replica, error));
        }
        self.failed.store(true, Release);
        self.changed.notify();
    }
}

/// Releases the other lanes if this one unwinds.
struct AbortOnPanic<'a>(&'a Run<'a>);

impl Drop for AbortOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.fail(usize::MAX, error!(Internal, "a kernel panicked"));
        }
    }
}
