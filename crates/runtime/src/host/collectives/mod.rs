//! The collective ops: reading each version's arguments, meeting the other members, and exchanging.

mod between_gpus;
mod direct;
mod meetings;
mod recent;
mod visits;

use std::sync::Arc;
use std::time::Duration;

use ringstep_collective::{Finish, Merge, Reduction, Subdivisions};
use ringstep_ops::Attrs;
use ringstep_tensor::{PartialShape, Result, Shape, Tensor, bail, ensure, error};

use self::direct::Seating;
pub(crate) use self::meetings::Collectives;
use self::meetings::Request;
use self::visits::Visit;
use super::exchange::Exchange;
use crate::graph::Scope;

const INITIALIZE: &str = "CollectiveInitializeCommunicator";

/// What `CollectiveInitializeCommunicator` gives.
#[derive(Clone, Copy)]
struct Communicator {
    group_size: i64,
    group_key: i64,
    rank: usize,
    timeout: Option<Duration>,
}

fn scalar(input: &Tensor, name: &str) -> Result<i64> {
    ensure!(input.shape().rank() == 0, "{name} must be a scalar, not of shape {}", input.shape());
    input.item()
}

fn timeout(attrs: &Attrs) -> Result<Option<Duration>> {
    let seconds: f32 = attrs.get("timeout_seconds")?;
    Ok((seconds > 0.0).then(|| Duration::try_from_secs_f32(seconds).unwrap_or(Duration::MAX)))
}

fn reduction(attrs: &Attrs) -> Result<Reduction> {
    if attrs.find("reduction").is_some() {
        return Ok(Reduction::new(Merge::from_name(&attrs.get::<String>("reduction")?)?, Finish::Id));
    }
    let subdivisions = match attrs.find("subdiv_offsets") {
        Some(_) => Subdivisions::Offsets(attrs.get("subdiv_offsets")?),
        None => Subdivisions::MaxPerDevice(attrs.get("max_subdivs_per_device")?),
    };
    let (merge, finish): (String, String) = (attrs.get("merge_op")?, attrs.get("final_op")?);
    Ok(Reduction { merge: Merge::from_name(&merge)?, finish: Finish::from_name(&finish)?, subdivisions })
}

/// The group and the instance that an op names: by attributes, by inputs, or by a communicator.
fn request(name: &str, attrs: &Attrs, inputs: &[Tensor]) -> Result<Request> {
    const KEYS: [&str; 3] = ["group_size", "group_key", "instance_key"];
    let timeout = timeout(attrs)?;
    if name.ends_with("V3") {
        let Some(own) = inputs[1].object::<Communicator>() else {
            bail!(InvalidArgument, "input 1 is no communicator")
        };
        if inputs[2].count() > 0 {
            bail!(Unimplemented, "a group_assignment that is not empty is not supported");
        }
        return Ok(Request { timeout: timeout.or(own.timeout), ..own.request() });
    }
    let first = usize::from(name != "CollectiveBcastRecvV2");
    let key = |index: usize| {
        if name.ends_with("V2") { scalar(&inputs[first + index], KEYS[index]) } else { attrs.get(KEYS[index]) }
    };
    let after = attrs.find("wait_for").map_or(Ok(Vec::new()), |_| attrs.get("wait_for"))?;
    let (is_sender, instance_key) = (name.contains("Send"), Some(key(2)?));
    Ok(Request { group_size: key(0)?, group_key: key(1)?, instance_key, is_sender, after, timeout, rank: None })
}

impl Communicator {
    fn request(&self) -> Request {
        let Self { group_size, group_key, rank, timeout } = *self;
        Request { group_size, group_key, rank: Some(rank), timeout, ..Request::default() }
    }

    fn initialize(scope: &Scope, attrs: &Attrs, inputs: &[Tensor]) -> Result<Tensor> {
        let (group_key, rank) = (scalar(&inputs[0], "group_key")?, scalar(&inputs[1], "rank")?);
        let group_size = scalar(&inputs[2], "group_size")?;
        ensure!((0..group_size).contains(&rank), "the rank must be at least 0 and below the group size {group_size}");
        let own = Self { group_size, group_key, rank: rank as usize, timeout: timeout(attrs)? };
        let (member, request, nothing) = (scope.device.parsed_name(), &own.request(), Tensor::scalar(0));
        let (dtype, shape) = (nothing.dtype(), &Shape::scalar());
        Visit { member, op: INITIALIZE, attrs, request, dtype, shape }.pay(scope, nothing)?;
        Ok(Tensor::resource(Arc::new(own)))
    }
}

/// What a member brings. The receiver of a broadcast brings room for the value.
fn own_part(name: &str, attrs: &Attrs, mut inputs: Vec<Tensor>) -> Result<Tensor> {
    match name {
        "CollectiveBcastRecvV2" => Tensor::zeros(attrs.get("T")?, Shape::from_sizes(&inputs[3].to_vec()?)?),
        "CollectiveBcastRecv" => {
            let shape: PartialShape = attrs.get("shape")?;
            let unknown = || error!(InvalidArgument, "the shape {shape} is not fully known");
            Tensor::zeros(attrs.get("T")?, shape.known().ok_or_else(unknown)?)
        }
        "CollectiveBcastSend" => {
            let (stated, shape) = (attrs.get::<PartialShape>("shape")?, inputs[0].shape());
            ensure!(stated.admits(shape), "the input has the shape {shape} where {stated} is declared");
            Ok(inputs.swap_remove(0))
        }
        _ => Ok(inputs.swap_remove(0)),
    }
}

fn exchange_of(name: &str, attrs: &Attrs) -> Result<Exchange> {
    Ok(match name.trim_start_matches("Collective").trim_end_matches(['V', '2', '3']) {
        "Reduce" => Exchange::Reduce(reduction(attrs)?),
        "ReduceScatter" => Exchange::ReduceScatter(reduction(attrs)?),
        "Gather" => Exchange::Gather,
        "AllToAll" => Exchange::AllToAll,
        _ => Exchange::Broadcast { root: 0 },
    })
}

pub(super) fn run(scope: &Scope, name: &str, attrs: &Attrs, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    if name == INITIALIZE {
        return Ok(vec![Communicator::initialize(scope, attrs, &inputs)?]);
    }
    let (request, input) = (&request(name, attrs, &inputs)?, own_part(name, attrs, inputs)?);
    let (exchange, dtype, shape) = (exchange_of(name, attrs)?, input.dtype(), &input.shape().clone());
    // What is wrong with this op alone is refused before it can fail the group.
    let output_shape = exchange.output_shape(&input, request.size()?)?;
    let visit = Visit { member: scope.device.parsed_name(), op: name, attrs, request, dtype, shape };
    let answer = visit.pay(scope, input)?;
    if answer.len() == 1 {
        return Ok(answer);
    }
    // The others count on this member now, so it cannot be cancelled.
    let meet_again = |offer| Seating::from_tensors(visit.pay(&Scope { cancellation: None, ..*scope }, offer)?);
    let output = Seating::from_tensors(answer)?.exchange(scope.context, &exchange, (dtype, shape), meet_again)?;
    Ok(vec![output.reshape(output_shape)?])
}

/// Runs an op that a member on another task has sent, or returns `None` if `name` is no such op.
pub(crate) fn serve(scope: &Scope, name: &str, attrs: &Attrs, inputs: &[Tensor]) -> Option<Result<Vec<Tensor>>> {
    match name {
        visits::MEET => Some(visits::serve(scope, attrs, inputs)),
        direct::READ => Some(direct::serve_read(attrs, inputs)),
        _ => None,
    }
}
