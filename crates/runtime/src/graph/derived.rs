//! Values that depend only on variables that a region does not write, kept until one of those changes.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use ringstep_cpu::{Executable, Workspace};
use ringstep_ir::Graph;
use ringstep_ops::Variable;
use ringstep_tensor::{Result, Tensor};

use super::Budget;

/// The part of a region that computes such values. Plans for different input shapes usually share one.
pub(crate) struct Derivation {
    graph: Graph,
    executable: Executable,
    last: Mutex<Option<Arc<Derived>>>,
}

struct Derived {
    /// The versions that the values were computed from, and their own.
    sources: Vec<u64>,
    version: u64,
    values: Vec<Tensor>,
}

impl Derivation {
    /// The derivation that computes `graph`.
    fn of(graph: Graph, budget: &Budget) -> Result<Arc<Self>> {
        let mut all = budget.derivations.lock();
        all.retain(|derivation| derivation.strong_count() > 0);
        if let Some(known) = all.iter().filter_map(Weak::upgrade).find(|known| known.graph == graph) {
            return Ok(known);
        }
        let executable = Executable::compile(std::slice::from_ref(&graph), budget.settings)?;
        let derivation = Arc::new(Self { graph, executable, last: Mutex::default() });
        all.push(Arc::downgrade(&derivation));
        Ok(derivation)
    }
}

/// One plan's use of a derivation.
pub(crate) struct Prologue {
    derivation: Arc<Derivation>,
    /// The region's parameters that it takes.
    sources: Vec<usize>,
    /// Two models of one architecture share a derivation, so each plan holds on to its own values.
    own: Mutex<Option<Arc<Derived>>>,
}

impl Prologue {
    pub fn new(graph: Graph, sources: Vec<usize>, budget: &Budget) -> Result<Self> {
        Ok(Self { derivation: Derivation::of(graph, budget)?, sources, own: Mutex::default() })
    }

    /// Appends the derived values to a region's parameters, and their versions to those of the parameters.
    pub fn append_to(
        &self,
        params: &mut Vec<Tensor>,
        versions: &mut Vec<u64>,
        workspace: &mut Workspace,
        budget: &Budget,
    ) -> Result<()> {
        let current = || self.sources.iter().map(|&source| versions[source]);
        let is_current = |derived: &Arc<Derived>| current().eq(derived.sources.iter().copied());
        let mut own = self.own.lock();
        let known = own.take().filter(is_current).or_else(|| self.derivation.last.lock().clone().filter(is_current));
        let derived = if let Some(known) = known {
            known
        } else {
            let (mut sources, mut values) =
                (Vec::from_iter(self.sources.iter().map(|&source| params[source].clone())), Vec::new());
            budget.with_threads(|threads| {
                self.derivation.executable.run(&mut sources, &mut values, workspace, threads)
            })?;
            let values = values.into_iter().flatten().collect();
            let derived = Arc::new(Derived { sources: current().collect(), version: Variable::new_version(), values });
            self.derivation.last.lock().insert(derived).clone()
        };
        params.extend_from_slice(&derived.values);
        versions.resize(params.len(), derived.version);
        *own = Some(derived);
        Ok(())
    }
}
