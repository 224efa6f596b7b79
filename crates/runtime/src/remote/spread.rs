//! The forms of a program that have other tasks run their parts of it.

use std::sync::Arc;

use parking_lot::RwLock;
use ringstep_ops::Program;
use ringstep_ops::tasks::{Surroundings, spread};
use ringstep_tensor::{DeviceName, Result, Tensor};

use super::RemoteTensor;
use crate::graph::{Runner, Scope};

/// The oldest form makes room for a new one.
const CAPACITY: usize = 64;

/// One form for each cluster, and each way in which the resources among the inputs lie on its tasks.
#[derive(Default)]
pub(crate) struct Spreads(RwLock<Vec<Spread>>);

struct Spread {
    generation: usize,
    homes: Vec<Option<DeviceName>>,
    runner: Option<Arc<Runner>>,
}

impl Spreads {
    /// The runner to call in place of `program`, if any of it belongs on other tasks.
    pub fn find(
        &self,
        scope: &Scope,
        program: &Program,
        replicas: Option<usize>,
        inputs: &[Option<Tensor>],
    ) -> Result<Option<Arc<Runner>>> {
        let roster = &scope.context.0.roster;
        let Some(generation) = roster.generation() else { return Ok(None) };
        let homes = || inputs.iter().map(|input| Some(RemoteTensor::of(input.as_ref()?)?.device.parsed_name()));
        let fits = |form: &&Spread| {
            form.generation == generation && homes().zip(&form.homes).all(|(home, known)| home == known.as_ref())
        };
        if let Some(form) = self.0.read().iter().rfind(fits) {
            return Ok(form.runner.clone());
        }

        let homes = Vec::from_iter(homes().map(Option::<&_>::cloned));
        let resolve = |wanted: &DeviceName| roster.resolve(wanted, scope.device.parsed_name());
        let program = spread(program, scope.context.library(), &Surroundings { resolve: &resolve, homes: &homes })?;
        let runner = program.map(|program| Arc::new(Runner::of_spread(program.into(), replicas)));
        let mut forms = self.0.write();
        if forms.len() == CAPACITY {
            forms.remove(0);
        }
        forms.push(Spread { generation, homes, runner: runner.clone() });
        Ok(runner)
    }
}
