//! The thread budget, and how many replicas a graph gets.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use ringstep_collective::{Group, Transport};
use ringstep_cpu::{Isa, Settings, Threads};
use ringstep_ir::{Graph, Prim};
use ringstep_tensor::{Result, ensure};

use super::derived::Derivation;
use crate::fork::PerProcess;
use crate::{Context, ContextOptions};

/// The most replicas, and the most threads, in one process.
const LIMIT: usize = 1024;
/// Below this many examples each, products lose more by being thin than replicas gain by not synchronising.
const EXAMPLES_PER_REPLICA: usize = 4;
/// Below this many multiply-adds or elements each, a replica is not worth waking.
const WORK_PER_REPLICA: usize = 1 << 19;

/// The threads that compute, and how they are divided into replicas.
pub(crate) struct Budget {
    requested: Option<usize>,
    pub settings: Settings,
    threads: Mutex<PerProcess<Threads>>,
    /// This process's index among those that share each batch, and their number.
    pub processes: (usize, usize),
    /// This process's share of the cores.
    cores: f64,
    /// Those that some plan holds.
    pub derivations: Mutex<Vec<Weak<Derivation>>>,
}

impl Budget {
    /// Without `threads`, every usable core is used. Without `replicas`, each graph gets as many as suit its batch.
    ///
    /// No thread starts before there is work for it. `RINGSTEP_PROFILE=1` has every kernel timed.
    pub fn new(&ContextOptions { replicas, threads, join_launch, .. }: &ContextOptions) -> Result<Self> {
        for (name, count) in [("replicas", replicas), ("threads", threads)] {
            ensure!(
                count.is_none_or(|count| (1..=LIMIT).contains(&count)),
                "the number of {name} must be from 1 to {LIMIT}"
            );
        }
        let group = if join_launch { Group::of_launch(Transport::Auto)? } else { None };
        let processes = group.as_ref().map_or((0, 1), |group| (group.rank(), group.size()));
        let cores = group.as_ref().map_or(ringstep_threads::usable_cores() as f64, Group::cores);
        let threads = threads.unwrap_or((cores as usize).clamp(1, LIMIT));
        let profile = std::env::var_os("RINGSTEP_PROFILE").is_some_and(|value| value == "1");
        let settings = Settings { isa: Isa::best(), threads, profile };
        let mut threads = Threads::new(threads);
        if let Some(group) = group {
            threads.connect(Arc::new(group));
        }
        Ok(Self {
            requested: replicas,
            settings,
            threads: PerProcess::new(threads).into(),
            processes,
            cores,
            derivations: Mutex::default(),
        })
    }

    /// The size of the thread budget.
    pub fn threads(&self) -> usize {
        self.settings.threads
    }

    /// How many replicas of this process share a graph over a batch of this size.
    pub fn count_for(&self, graph: &Graph, batch: usize, requested: Option<usize>) -> usize {
        requested.or(self.requested).unwrap_or_else(|| {
            // Threads share such kernels just as well, and a table that is taken for the batch is then not copied.
            if !graph.nodes.iter().any(|node| matches!(node.prim, Prim::Dot | Prim::Conv(_) | Prim::Scan(_))) {
                return 1;
            }
            let most = ((batch / EXAMPLES_PER_REPLICA).min(work(graph) / WORK_PER_REPLICA) / self.processes.1).max(1);
            // The threads left over split the kernels, so every replica must get the same number.
            (1..=most.min(self.threads())).rfind(|count| self.threads().is_multiple_of(*count)).unwrap_or(1)
        })
    }

    /// Lends the threads to `work`. If another call has them, it runs on its own thread alone, with the same result.
    pub fn with_threads<T>(&self, work: impl FnOnce(&mut Threads) -> T) -> T {
        match self.threads.try_lock().or_else(|| (self.processes.1 > 1).then(|| self.threads.lock())) {
            Some(mut threads) => work(threads.get_or_insert_with(|| Threads::new(self.threads()))),
            None => work(&mut Threads::new(1)),
        }
    }
}

impl Context {
    /// This process's index among those that share each batch. It is 0 unless the context joined a launch.
    pub fn rank(&self) -> usize {
        self.0.budget.processes.0
    }

    /// How many processes share each batch.
    pub fn process_count(&self) -> usize {
        self.0.budget.processes.1
    }

    /// Whether the budgets of threads, of this process and any launched with it, leave a core unused.
    pub fn has_spare_core(&self) -> bool {
        (self.threads() as f64) < self.0.budget.cores
    }

    /// The group of the processes that share each batch, for collectives between calls.
    pub fn processes(&self) -> Option<Arc<Group>> {
        self.0.budget.with_threads(|threads| threads.processes().cloned())
    }

    /// Calls `job` `times` times, on the threads that compute, and waits for all of the calls.
    pub fn share(&self, times: usize, job: &(dyn Fn() + Sync)) {
        self.0.budget.with_threads(|threads| threads.share(times, job));
    }
}

/// A rough count of the multiply-adds and elements of a graph.
fn work(graph: &Graph) -> usize {
    let of_node = |node: &ringstep_ir::Node| match &node.prim {
        Prim::Param(..) | Prim::Const(_) | Prim::Reshape(_) | Prim::Broadcast(_) => 0,
        Prim::Dot => node.ty.count().saturating_mul(graph[node.operands[0]].ty.shape.last().copied().unwrap_or(1)),
        Prim::Conv(conv) => {
            conv.input.count().saturating_mul(conv.features / conv.groups * conv.window.size.iter().product::<usize>())
        }
        Prim::Routine(routine) => routine.work(&node.ty).into_iter().fold(1, usize::saturating_mul),
        Prim::Scan(scan) => work(&scan.body).saturating_mul(scan.length),
        _ => node.ty.count(),
    };
    graph.nodes.iter().map(of_node).fold(0, usize::saturating_add)
}
