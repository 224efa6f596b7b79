//! Compiled graphs, and the memory and threads that they run on.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use ringstep_collective::Group;
use ringstep_ir::schedule::Schedule;
use ringstep_ir::{Graph, Type};
use ringstep_kernels::Isa;
use ringstep_tensor::{Result, Tensor, bail, error};
use ringstep_threads::{FlushDenormals, Team};

use crate::kept::Keeper;
use crate::plan::Plan;
use crate::run::Run;
use crate::sharing::Sharing;
use crate::timeline;
use crate::tuned::Capabilities;
use crate::view::{Locator, Pointer, View};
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
    /// The caller, and a thread that sees to collectives while the others compute.
    courier: Team,
    processes: Option<Arc<Group>>,
}

impl Threads {
    /// A budget of `count` threads.
    pub fn new(count: usize) -> Self {
        Self { team: Team::new(count), lane_teams: Vec::new(), courier: Team::new(2), processes: None }
    }

    /// Connects them to the processes that run a graph's other partitions.
    pub fn connect(&mut self, processes: Arc<Group>) {
        self.processes = Some(processes);
    }

    /// The processes that they were connected to.
    pub fn processes(&self) -> Option<&Arc<Group>> {
        self.processes.as_ref()
    }

    /// Runs `job` once for each of `tasks`, on as many of the threads as there are tasks.
    pub fn share(&mut self, tasks: usize, job: &(dyn Fn() + Sync)) {
        self.team.share(tasks, &|_, _| job());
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
    keeper: Keeper,
    runs: AtomicU64,
    /// For a single replica that shares some of its kernels.
    sharing: Option<Mutex<Sharing>>,
}

impl Executable {
    /// Compiles one graph for each replica: a whole graph, or all the partitions of one.
    pub fn compile(replicas: &[Graph], settings: Settings) -> Result<Self> {
        Self::compile_steady(replicas, &[], settings)
    }

    /// [Compiles](Self::compile) for runs between which some parameters seldom change: those that `steady` marks.
    pub fn compile_steady(replicas: &[Graph], steady: &[bool], settings: Settings) -> Result<Self> {
        let Graph { params, outputs, .. } = &replicas[0];
        let threads = (settings.threads / replicas.len()).max(1);
        let schedules: Vec<_> = replicas.iter().map(|graph| Schedule::new(graph, &Capabilities { threads })).collect();
        let mut overwritten = vec![false; params.len()];
        outputs.iter().filter_map(|output| output.overwrites).for_each(|param| overwritten[param] = true);
        let steady_param = |param: usize| (steady[param] && !overwritten[param]).then(|| View::of_param(param));
        let (steady_params, weights) = (&Vec::from_iter((0..steady.len()).map(steady_param)), &RefCell::default());
        let locator = |replica| Locator {
            schedules: &schedules,
            replica,
            params: params.len(),
            outputs: outputs.len(),
            steady_params,
            weights,
        };

        let plans: Vec<_> = (0..replicas.len())
            .map(|replica| Plan::new(&locator(replica), settings, threads))
            .collect::<Result<_>>()?;
        let keeper = Keeper::new(weights.take(), settings.isa);
        let sharing = matches!(&plans[..], [plan] if plan.shares_products).then(Mutex::default);
        let outputs = outputs.iter().map(|output| (output.ty.clone(), output.overwrites)).collect();
        Ok(Self {
            schedules,
            plans,
            params: params.clone(),
            outputs,
            overwritten,
            keeper,
            runs: AtomicU64::new(0),
            sharing,
        })
    }

    /// The schedule of each replica.
    pub fn schedules(&self) -> &[Schedule] {
        &self.schedules
    }

    /// The first replica's schedule as text, with each kernel's mean time if it was compiled for profiling.
    pub fn describe(&self) -> String {
        let schedule = &self.schedules[0];
        self.plans[0].profile(schedule, self.runs.load(Relaxed), 0).unwrap_or_else(|| schedule.to_string())
    }

    /// How many packed copies of weights its runs have made to keep.
    pub fn packings(&self) -> usize {
        self.keeper.packings()
    }

    /// Whether these tensors have the types of the parameters.
    fn accepts(&self, params: &[Tensor]) -> bool {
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
        self.run_versions(params, &[], outputs, workspace, threads)
    }

    /// [Runs](Self::run) the graph with a version for each parameter, of which only the steady ones' count. Within a
    /// process, one version at one address must always mean the same elements.
    pub fn run_versions(
        &self,
        params: &mut [Tensor],
        versions: &[u64],
        outputs: &mut Vec<Option<Tensor>>,
        workspace: &mut Workspace,
        threads: &mut Threads,
    ) -> Result<()> {
        if !self.accepts(params) {
            bail!(Internal, "a plan was given tensors of other types than it was made for");
        }
        if timeline::is_recording() {
            self.plans.iter().zip(&self.schedules).for_each(|(plan, schedule)| plan.label(schedule));
        }
        let lanes = self.plans.len().min(threads.team.size());
        self.bind(params, outputs, workspace, lanes)?;
        let Workspace { progress, scratch, bases, .. } = workspace;
        let progress = &progress[..self.plans.len()];
        let Threads { team, lane_teams, courier, processes } = threads;
        // SAFETY: the bases were just bound.
        let kept = unsafe { self.keeper.for_run(versions, bases, team) };
        let run = Run::new(&self.plans, bases, &kept.starts, progress, lanes, processes.as_deref());
        let refusal = |cause| error!(ResourceExhausted, "cannot start the threads: {cause}");
        if lanes > 1 {
            let size = team.size() / lanes;
            lane_teams.retain_mut(|team| team.get_mut().size() == size);
            lane_teams.resize_with(lanes.max(lane_teams.len()), || Team::new(size).into());
            team.start(lanes).map_err(refusal)?;
        }
        let mut compute = || match (lanes, &self.sharing) {
            (_, Some(sharing)) => {
                let (start, alone) = (Instant::now(), &mut Team::new(1));
                let team = if sharing.lock().runs_alone() { alone } else { &mut *team };
                run.lane(0, &mut scratch[0].lock(), team);
                sharing.lock().record(start.elapsed());
            }
            (1, _) => run.lane(0, &mut scratch[0].lock(), team),
            _ => team.each(lanes, &|lane| run.lane(lane, &mut scratch[lane].lock(), &mut lane_teams[lane].lock())),
        };
        let _flushing = FlushDenormals::new();
        if self.plans[0].transfers.iter().any(|transfer| transfer.overlaps) {
            let compute = Mutex::new(compute);
            courier.start(2).map_err(refusal)?;
            courier.each(2, &|member| if member == 0 { compute.lock()() } else { run.carry_transfers() });
        } else {
            compute();
        }
        self.runs.fetch_add(1, Relaxed);
        run.outcome()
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
                (None, empty) => empty.insert(Tensor::unfilled(ty.dtype, &ty.shape)?).bytes_mut()?.as_mut_ptr(),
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
