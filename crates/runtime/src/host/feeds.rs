//! Infeed and outfeed: each device has one queue from the host and one to it.

use ringstep_ops::{Attr, Attrs, Instruction};
use ringstep_tensor::{DType, PartialShape, Result, Tensor, bail, ensure};

use super::Resources;
use crate::graph::Scope;
use crate::queue::Limits;
use crate::{Device, Queue};

/// Tuples that a queue holds before an enqueue waits. They share the enqueued tensors' memory.
const CAPACITY: usize = 1024;

pub(super) struct Feeds {
    infeed: Queue,
    outfeed: Queue,
}

impl Default for Feeds {
    fn default() -> Self {
        Self { infeed: Queue::new(CAPACITY), outfeed: Queue::new(CAPACITY) }
    }
}

/// The dtype and shape of each element of a tuple, as an op's attributes declare them.
fn declared(attrs: &Attrs) -> Result<Vec<(DType, PartialShape)>> {
    if attrs.find("dtypes").is_none() {
        return Ok(vec![(attrs.get("dtype")?, attrs.get("shape")?)]);
    }
    let (dtypes, shapes): (Vec<_>, Vec<_>) = (attrs.get("dtypes")?, attrs.get("shapes")?);
    ensure!(dtypes.len() == shapes.len(), "{} dtypes and {} shapes are declared", dtypes.len(), shapes.len());
    Ok(dtypes.into_iter().zip(shapes).collect())
}

fn check(tuple: &[Tensor], declared: &[(DType, PartialShape)]) -> Result<()> {
    ensure!(
        tuple.len() == declared.len(),
        "the tuple has {} tensors where {} are declared",
        tuple.len(),
        declared.len()
    );
    for (index, (tensor, (dtype, shape))) in tuple.iter().zip(declared).enumerate() {
        let fits = tensor.dtype() == *dtype && shape.admits(tensor.shape());
        ensure!(fits, "tensor {index} is {}{} where {dtype}{shape} is declared", tensor.dtype(), tensor.shape());
    }
    Ok(())
}

/// The device whose queues an op uses. The host's side names one by its ordinal, and the replica's side has its own.
fn target(scope: &Scope, instruction: &Instruction, is_host_side: bool, inputs: &[Tensor]) -> Result<Device> {
    let placed = instruction.site.device.as_ref().filter(|name| name.kind.as_deref() == Some("TPU"));
    let placed = placed.map(|name| name.id.map_or(0, i64::from));
    let ordinal = match (instruction.attrs.find("device_ordinal"), scope.replica) {
        (_, Some(replica)) if !is_host_side => return Ok(replica.device.clone()),
        _ if !is_host_side && placed.is_none() => return Ok(scope.device.clone()),
        (Some(&Attr::Int(ordinal)), _) if ordinal != -1 => ordinal,
        (None, _) if is_host_side => inputs[0].item()?,
        _ => placed.unwrap_or(-1),
    };
    scope.context.0.system.device(ordinal)
}

/// Runs one of the infeed and outfeed ops.
pub(super) fn run(scope: &Scope, name: &str, instruction: &Instruction, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let (is_infeed, is_enqueue) = (name.starts_with("Infeed"), name.contains("Enqueue"));
    let device = target(scope, instruction, is_infeed == is_enqueue, &inputs)?;
    let Some(Resources { feeds, .. }) = device.resources() else { bail!(NotFound, "{device} has no queues") };
    let (queue, attrs) = (if is_infeed { &feeds.infeed } else { &feeds.outfeed }, &instruction.attrs);
    let cancellation = scope.context.0.system.until_shutdown(scope.cancellation);
    let limits = Limits { cancellation: Some(&cancellation), timeout: scope.context.0.queue_timeout };
    if !is_enqueue {
        let declared = declared(attrs)?;
        return queue.dequeue_under(limits, |tuple| check(tuple, &declared));
    }
    if is_infeed {
        check(&inputs, &declared(attrs)?)?;
    }
    queue.enqueue_under(limits, inputs).map(|()| Vec::new())
}
