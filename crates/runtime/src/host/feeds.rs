//! Infeed and outfeed: each device has one queue from the host and one to it.

use ringstep_ops::Attrs;
use ringstep_tensor::{DType, PartialShape, Result, Tensor, ensure, error};

use super::Resources;
use crate::Queue;
use crate::graph::Scope;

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

/// Runs one of the infeed and outfeed ops, which is placed on the device that owns `own`.
pub(super) fn run(scope: &Scope, own: &Resources, name: &str, attrs: &Attrs, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let (is_infeed, is_enqueue) = (name.starts_with("Infeed"), name.contains("Enqueue"));
    // The host's side names a device by its ordinal, and the replica's side uses its own.
    let Feeds { infeed, outfeed } = if is_infeed == is_enqueue {
        let ordinal: i64 = if name.ends_with("V2") { inputs[0].item()? } else { attrs.get("device_ordinal")? };
        let device = usize::try_from(ordinal).ok().and_then(|index| scope.context.cpus().get(index)?.resources());
        let count = scope.context.cpus().len();
        &device
            .ok_or_else(|| {
                error!(InvalidArgument, "the device ordinal must be from 0 to {}, not {ordinal}", count - 1)
            })?
            .feeds
    } else {
        &own.feeds
    };
    let queue = if is_infeed { infeed } else { outfeed };
    if !is_enqueue {
        let declared = declared(attrs)?;
        return queue.dequeue_under(scope.cancellation, |tuple| check(tuple, &declared));
    }
    if is_infeed {
        check(inputs, &declared(attrs)?)?;
    }
    queue.enqueue_under(scope.cancellation, inputs.to_vec()).map(|()| Vec::new())
}
