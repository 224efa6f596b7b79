//! Large collectives between tasks, whose bytes go straight from member to member.
//!
//! Only references pass through the meeting place. Each member *offers* its tensor, and reads what it needs from the
//! others' offers. For an all-reduce it folds its own share of the fields, in the ring's order, and offers the result
//! at a second meeting. So each member sends and receives what it would on a ring.

use std::ops::Range;
use std::sync::Arc;

use ringstep_collective::schedule::{self, Ring};
use ringstep_collective::{Finish, Merge, Reduction};
use ringstep_ops::Attrs;
use ringstep_tensor::{DType, Result, Shape, Tensor, bail, ensure, error};

use crate::Context;
use crate::host::exchange::Exchange;
use crate::remote::{RemoteOp, RemoteTensor};

/// The op that gives some elements of an offer.
pub(super) const READ: &str = "_ReadOffer";

/// Up to this size, going through the meeting place is quicker than the extra round trips.
const RELAYED_BYTES: usize = 64 << 10;

/// A member's tensor, or the reason why it has none.
struct Offer(Result<Tensor>);

pub(super) fn is_large(input: &Tensor) -> bool {
    input.byte_len() > RELAYED_BYTES
}

/// A resource, so that it travels as a reference.
pub(super) fn offer(tensor: Result<Tensor>) -> Tensor {
    Tensor::resource(Arc::new(Offer(tensor)))
}

/// The `elements` of an offer, as far as it has them, as a vector.
fn read(offer: &Tensor, elements: Range<usize>) -> Result<Tensor> {
    if let Some(remote) = RemoteTensor::of(offer) {
        let attrs = Attrs::default().with("start", elements.start as i64).with("end", elements.end as i64);
        let mut read = RemoteOp::new(READ, &attrs, std::slice::from_ref(offer)).run_on(&remote.device)?;
        return read.pop().ok_or_else(|| error!(Internal, "{} sent nothing", remote.device));
    }
    let Some(Offer(offered)) = offer.object() else { bail!(InvalidArgument, "a member has offered nothing") };
    let tensor = offered.clone()?.to_host()?;
    tensor.reshape([tensor.count()])?.rows(elements.start..elements.end.min(tensor.count()))
}

pub(super) fn serve_read(attrs: &Attrs, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    inputs.iter().map(|offer| read(offer, attrs.get("start")?..attrs.get("end")?)).collect()
}

/// What a member learns at the meeting. Lists are by default rank.
pub(super) struct Seating {
    pub rank: usize,
    /// The sender of a broadcast.
    pub sender: usize,
    /// Whose block comes at each position of an all-to-all's result.
    pub order: Vec<usize>,
    pub tasks: Vec<usize>,
    pub offers: Vec<Tensor>,
}

impl Seating {
    /// The numbers, and then the offers.
    pub fn into_tensors(self) -> Vec<Tensor> {
        let numbers = [self.rank, self.sender].into_iter().chain(self.order).chain(self.tasks);
        [Tensor::vector(&Vec::from_iter(numbers.map(|number| number as i64)))].into_iter().chain(self.offers).collect()
    }

    pub fn from_tensors(mut tensors: Vec<Tensor>) -> Result<Self> {
        ensure!(tensors.len() > 1, "the meeting place sent no offers");
        let (numbers, size) = (tensors.remove(0).to_vec::<i64>()?, tensors.len());
        let numbers = Vec::from_iter(numbers.into_iter().map(|number| number as usize));
        ensure!(
            numbers.len() == 2 * size + 2 && numbers.iter().all(|&number| number < size),
            "the seating is malformed"
        );
        let (order, tasks) = numbers[2..].split_at(size);
        Ok(Self { rank: numbers[0], sender: numbers[1], order: order.into(), tasks: tasks.into(), offers: tensors })
    }

    /// Computes this member's result. `meet_again` gives the offers of a second meeting.
    pub fn exchange(
        &self,
        context: &Context,
        exchange: &Exchange,
        (dtype, shape): (DType, &Shape),
        meet_again: impl FnOnce(Tensor) -> Result<Self>,
    ) -> Result<Tensor> {
        let (size, count) = (self.offers.len(), shape.count());
        let block = self.rank * (count / size)..(self.rank + 1) * (count / size);
        match exchange {
            Exchange::Gather => Tensor::concat_rows(&self.read_all(0..count)?),
            Exchange::Broadcast { .. } => read(&self.offers[self.sender], 0..count),
            Exchange::AllToAll => {
                let blocks = self.read_all(block)?;
                Tensor::concat_rows(&Vec::from_iter(self.order.iter().map(|&member| blocks[member].clone())))
            }
            Exchange::ReduceScatter(reduction) => self.fold(context, reduction, (dtype, count), Some(block)),
            Exchange::Reduce(reduction) => {
                // A member that fails still comes, so that the others hear why.
                let share = self.fold(context, reduction, (dtype, count), None);
                Tensor::concat_rows(&meet_again(offer(share))?.read_all(0..count)?)
            }
            Exchange::Permute(_) => bail!(Unimplemented, "a permutation cannot span tasks"),
        }
    }

    /// Each member starts with its own offer, so that they do not all ask the same one at once.
    fn read_all(&self, elements: Range<usize>) -> Result<Vec<Tensor>> {
        let (before, after) = self.offers.split_at(self.rank);
        let parts = after.iter().chain(before).map(|offer| read(offer, elements.clone()));
        let mut parts = parts.collect::<Result<Vec<_>>>()?;
        parts.rotate_right(self.rank);
        Ok(parts)
    }

    /// Reduces some `elements` of all offers: by default, this member's chunk of every subdivision.
    fn fold(
        &self,
        context: &Context,
        reduction: &Reduction,
        (dtype, count): (DType, usize),
        elements: Option<Range<usize>>,
    ) -> Result<Tensor> {
        let (width, size) = (dtype.size(), self.offers.len());
        let ring = Ring::new(&self.tasks, &schedule::offsets(&reduction.subdivisions, &self.tasks, count * width)?);
        let fields = ring.fields(count * width, width);
        let chunk_start = |rank: usize| fields.range(rank * (fields.count / size)).start / width;
        let elements = elements.unwrap_or_else(|| chunk_start(self.rank)..chunk_start(self.rank + 1));
        let parts = self.read_all(elements.clone())?;

        let apply = |op: &str, operands: [Tensor; 2]| {
            context.op(op).input_list(&operands.map(|operand| context.tensor(operand))).run_now()?[0].value()
        };
        let merge = match reduction.merge {
            Merge::Add => "AddV2",
            Merge::Mul => "Mul",
            Merge::Min => "Minimum",
            Merge::Max => "Maximum",
        };
        let mut results = vec![Tensor::zeros(dtype, [0])?];
        for (field, bytes) in fields.split(elements.start * width..elements.end * width) {
            let part = |member: usize| {
                parts[member].rows(bytes.start / width - elements.start..bytes.end / width - elements.start)
            };
            let order = ring.fold_order(field);
            let folded =
                order[1..].iter().try_fold(part(order[0])?, |folded, &member| apply(merge, [part(member)?, folded]))?;
            results.push(match reduction.finish {
                Finish::Id => folded,
                Finish::Div => apply("Div", [folded, Tensor::scalar(size as i64).cast(dtype)?])?,
            });
        }
        if results.len() == 2 { Ok(results.swap_remove(1)) } else { Tensor::concat_rows(&results) }
    }
}
