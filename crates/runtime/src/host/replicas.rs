//! Runs a replicated computation: one function, on every replica at once.

use std::sync::Arc;

use ringstep_ops::replicate::MAX_DEVICES;
use ringstep_ops::{Attrs, FunctionRef, Variable};
use ringstep_tensor::{Context, DType, Result, Tensor, ensure, error};
use rustc_hash::FxHashMap;

use super::cross_replica::Groups;
use crate::Device;
use crate::graph::Scope;

/// One replica of a running computation. It runs its waiting ops one at a time, in the same order as the others do.
pub(crate) struct Replica {
    pub(super) index: usize,
    /// The device whose queues it uses.
    pub(super) device: Device,
    pub(super) groups: Arc<Groups>,
}

impl Replica {
    pub(super) fn of<'a>(scope: &Scope<'a>) -> Result<&'a Self> {
        scope.replica.ok_or_else(|| error!(FailedPrecondition, "it only runs inside a replicated computation"))
    }
}

/// Each replica's arguments. A variable stays with the first replica that is given it, and the others update copies
/// of it that are then dropped, so that an update which they all make counts once.
fn share_out(inputs: &[Tensor], devices: &[Device]) -> Vec<Vec<Tensor>> {
    let each = inputs.len() / devices.len();
    let (mut owners, mut copies) = (FxHashMap::default(), FxHashMap::default());
    let mut argument = |replica: usize, input: &Tensor| {
        let Some(variable) = input.object::<Variable>() else { return input.clone() };
        let address = std::ptr::from_ref(variable);
        if *owners.entry(address).or_insert(replica) == replica {
            return input.clone();
        }
        let copy = || {
            let copy = Variable::new(variable.name(), variable.fixed_dtype(), variable.device());
            copy.replace(variable.value());
            Tensor::resource(Arc::new(copy))
        };
        copies.entry((address, replica)).or_insert_with(copy).clone()
    };
    let own = |replica| inputs[replica * each..][..each].iter().map(|input| argument(replica, input)).collect();
    (0..devices.len()).map(own).collect()
}

pub(super) fn run(scope: &Scope, attrs: &Attrs, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let (system, ordinals) = (&scope.context.0.system, attrs.get::<Vec<usize>>("ordinals")?);
    let (count, last) = (ordinals.len(), ordinals.iter().max().filter(|&&last| last < MAX_DEVICES));
    ensure!(last.is_some() && inputs.len().is_multiple_of(count), "the ordinals {ordinals:?} do not fit the inputs");
    ensure!(scope.replica.is_none(), "a replicated computation cannot run inside another");
    system.reserve(last.map_or(0, |last| last + 1));
    let devices = ordinals.iter().map(|&ordinal| system.device(ordinal as i64)).collect::<Result<Vec<_>>>()?;

    let (mut function, dtypes): (FunctionRef, Vec<DType>) = (attrs.get("f")?, attrs.get("Tin")?);
    function.attrs.set("_arguments", dtypes[..inputs.len() / count].to_vec());
    let runner = scope.context.runner(&function)?;
    let (arguments, groups) = (share_out(inputs, &devices), Arc::new(Groups::new(count)));
    let cancellation = system.until_shutdown(scope.cancellation);
    let results = system.teams.run(count, &cancellation, |index| {
        let replica = Replica { index, device: devices[index].clone(), groups: groups.clone() };
        let (device, cancellation) = (&replica.device, Some(&cancellation));
        let scope = Scope { device, cancellation, replica: Some(&replica), ..*scope };
        let results = runner.call(&scope, &arguments[index]).context(|| format!("replica {index}"))?;
        groups.leave(index);
        Ok(results)
    })?;
    let results = results.concat();
    ensure!(results.iter().map(Tensor::dtype).eq(attrs.get::<Vec<DType>>("Tout")?), "the results do not fit Tout");
    Ok(results)
}
