//! Collectives whose members are all GPUs of this process. On distinct cards, they leave the host out.

use ringstep_collective::{Call, Finish, Group, Merge, Reduction};
use ringstep_cuda::Pattern;
use ringstep_tensor::{Result, Tensor};

use super::meetings::Party;
use crate::graph::Scope;
use crate::host::exchange::Exchange;

/// This member's result by NCCL, or `None` for every member if it is for the ring to do.
pub(super) fn exchange(
    scope: &Scope,
    party: &Party,
    end: &Group,
    exchange: &Exchange,
    input: &Tensor,
    call: &Call,
) -> Result<Option<Tensor>> {
    let (names, own) = (|| party.members.iter().map(|member| &member.name), scope.device.parsed_name());
    let are_gpus = end.size() > 1 && names().all(|name| name.kind == own.kind && name.same_task(own));
    let Some(gpu) = scope.device.gpu().filter(|_| are_gpus) else { return Ok(None) };
    let _alone = (end.rank() == 0).then(|| scope.context.0.gpus.exchanging.lock());
    // NCCL does not notice members that disagree, so they first go through the ring with a few zeros.
    let shape = [end.size()];
    exchange.run(end, Tensor::zeros(call.dtype, shape)?, &Call { shape: &shape, ..*call })?;
    let pattern = match *exchange {
        Exchange::Reduce(Reduction { merge: Merge::Add, finish: Finish::Id, .. }) => Pattern::Sum,
        Exchange::Reduce(Reduction { merge: Merge::Add, finish: Finish::Div, .. }) => Pattern::Mean,
        Exchange::ReduceScatter(Reduction { merge: Merge::Add, finish: Finish::Id, .. }) => Pattern::SumScatter,
        Exchange::Gather => Pattern::Gather,
        Exchange::Broadcast { root } => Pattern::Broadcast(root),
        _ => return Ok(None),
    };
    if input.count() == 0 || !pattern.takes(input.dtype()) {
        return Ok(None);
    }
    let name = Vec::from_iter(names().map(|name| name.local())).join(" ");
    let output = gpu.exchange(&name, end, pattern, input, exchange.output_shape(input, end.size())?)?;
    end.barrier(call).map(|()| output)
}
