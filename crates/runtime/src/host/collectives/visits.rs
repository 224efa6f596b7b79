//! A member's visit to the meeting place, which in a cluster is the client's context.

use std::time::Duration;

use ringstep_collective::Call;
use ringstep_ops::Attrs;
use ringstep_tensor::{DType, DeviceName, PartialShape, Result, Shape, Tensor, bail, ensure, error};

use super::direct::{self, Seating};
use super::meetings::{Member, Party, Request};
use super::{INITIALIZE, between_gpus, exchange_of};
use crate::graph::Scope;
use crate::host::exchange::{Exchange, rearranged};
use crate::remote::RemoteOp;

/// The op by which a member on another task pays its visit.
pub(super) const MEET: &str = "_Meet";

pub(super) struct Visit<'a> {
    pub member: &'a DeviceName,
    pub op: &'a str,
    pub attrs: &'a Attrs,
    pub request: &'a Request,
    /// Those of the member's input.
    pub dtype: DType,
    pub shape: &'a Shape,
}

impl Visit<'_> {
    /// Brings a value or an offer. Returns the result alone, or else a [`Seating`].
    pub fn pay(&self, scope: &Scope, brought: Tensor) -> Result<Vec<Tensor>> {
        let Some(place) = scope.context.0.roster.meeting_place() else { return self.hold(scope, brought) };
        let brought = if direct::is_large(&brought) { direct::offer(Ok(brought)) } else { brought };
        RemoteOp::new(MEET, &self.to_attrs(), &[brought]).within(scope).run_on(&place)
    }

    fn hold(&self, scope: &Scope, brought: Tensor) -> Result<Vec<Tensor>> {
        let Self { member, op, request, dtype, shape, .. } = *self;
        let mut exchange = exchange_of(op, self.attrs)?;
        let may_go_direct = scope.context.0.roster.generation().is_some() && direct::is_large(&brought);
        let offer = match brought.dtype() {
            DType::Resource => Some(brought.clone()),
            _ => may_go_direct.then(|| direct::offer(Ok(brought.clone()))),
        };
        let offer = offer.map(|offer| (offer, format!("{exchange:?} of {dtype}{shape}")));
        let guest = Member { name: member.clone(), is_sender: request.is_sender, rank: request.rank, offer };

        scope.context.0.collectives.meet(scope, request, shape, guest, |party, end| {
            let is_ranked = [INITIALIZE, "CollectiveAllToAllV3"].contains(&op);
            let order = || if is_ranked { by_rank(party) } else { Ok((0..end.size()).collect()) };
            if op == INITIALIZE {
                return order().map(|_| vec![brought]);
            }
            let mut sender = 0;
            if let Exchange::Broadcast { root } = &mut exchange {
                sender = find_sender(party)?;
                *root = sender;
            }
            if let Some(offers) = offers_in(party, scope.device.parsed_name())? {
                let tasks = party.tasks();
                return Ok(Seating { rank: end.rank(), sender, order: order()?, tasks, offers }.into_tensors());
            }
            // Every member is here, so this ends by itself, and no cancellation may leave the others behind.
            let call = Call { timeout: request.timeout, ..Call::new(dtype, shape) };
            if let Some(output) = between_gpus::exchange(scope, party, end, &exchange, &brought, &call)? {
                return Ok(vec![output]);
            }
            brought.fetch()?;
            let output = exchange.run(end, brought, &call)?;
            if !is_ranked {
                return Ok(vec![output]);
            }
            let order = order()?;
            Ok(vec![rearranged(&output, shape.clone(), order.len(), |rank| order[rank])?])
        })
    }

    fn to_attrs(&self) -> Attrs {
        let Request { group_size, group_key, instance_key, is_sender, rank, ref after, timeout } = *self.request;
        let nanoseconds = timeout.map(|timeout| i64::try_from(timeout.as_nanos()).unwrap_or(i64::MAX));
        (self.attrs.clone())
            .with("_member", &*self.member.to_string())
            .with("_op", self.op)
            .with("_dtype", self.dtype)
            .with("_shape", PartialShape::from(self.shape))
            .with("_group_size", group_size)
            .with("_group_key", group_key)
            .with("_instance_key", Vec::from_iter(instance_key))
            .with("_is_sender", is_sender)
            .with("_rank", Vec::from_iter(rank.map(|rank| rank as i64)))
            .with("_after", after.clone())
            .with("_timeout", Vec::from_iter(nanoseconds))
    }
}

/// Holds the meeting for a member on another task.
pub(super) fn serve(scope: &Scope, attrs: &Attrs, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let [brought] = inputs else { bail!(InvalidArgument, "a member brings one tensor") };
    let request = &Request {
        group_size: attrs.get("_group_size")?,
        group_key: attrs.get("_group_key")?,
        instance_key: attrs.get::<Vec<_>>("_instance_key")?.pop(),
        is_sender: attrs.get("_is_sender")?,
        rank: attrs.get::<Vec<_>>("_rank")?.pop(),
        after: attrs.get("_after")?,
        timeout: attrs.get::<Vec<usize>>("_timeout")?.pop().map(|nanoseconds| Duration::from_nanos(nanoseconds as u64)),
    };
    let shape = &attrs.get::<PartialShape>("_shape")?.known().ok_or_else(|| error!(InvalidArgument, "no shape"))?;
    let (member, op) = (&attrs.get::<String>("_member")?.parse()?, &attrs.get::<String>("_op")?);
    Visit { member, op, attrs, request, dtype: attrs.get("_dtype")?, shape }.hold(scope, brought.clone())
}

/// Every member's offer, if the tensors are large and not all on the task of `place`.
fn offers_in(party: &Party, place: &DeviceName) -> Result<Option<Vec<Tensor>>> {
    let members = &party.members;
    let Some((first, (_, terms))) = members.iter().find_map(|member| Some((member, member.offer.as_ref()?))) else {
        return Ok(None);
    };
    if members.iter().all(|member| member.name.same_task(place)) {
        return Ok(None);
    }
    let agreed = |member: &Member| match &member.offer {
        Some((offer, own)) if own == terms => Ok(offer.clone()),
        _ => bail!(InvalidArgument, "{} runs {terms}, but {} does not", first.name, member.name),
    };
    members.iter().map(agreed).collect::<Result<_>>().map(Some)
}

/// For each rank that a communicator was given, the default rank of its device.
fn by_rank(party: &Party) -> Result<Vec<usize>> {
    let mut order: Vec<_> = (0..party.members.len()).collect();
    order.sort_by_key(|&member| party.members[member].rank);
    let is_complete = order.iter().enumerate().all(|(rank, &member)| party.members[member].rank == Some(rank));
    ensure!(is_complete, "two members of the group have the same rank");
    Ok(order)
}

fn find_sender(party: &Party) -> Result<usize> {
    match Vec::from_iter((0..party.members.len()).filter(|&member| party.members[member].is_sender))[..] {
        [only] => Ok(only),
        ref senders => bail!(InvalidArgument, "a broadcast needs one sender, but has {}", senders.len()),
    }
}
