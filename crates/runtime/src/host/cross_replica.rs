//! The exchanges between the replicas of one running computation.

use std::sync::Arc;

use parking_lot::Mutex;
use ringstep_collective::{Call, Group, Reduction};
use ringstep_ops::Attrs;
use ringstep_tensor::{DType, Result, Tensor, bail, ensure, error};
use rustc_hash::FxHashMap;

use super::Replica;
use super::exchange::{Exchange, rearranged};
use crate::graph::Scope;

/// The groups that the replicas have formed so far.
pub(super) struct Groups {
    replicas: usize,
    state: Mutex<State>,
}

struct State {
    /// By its members, each one's end of a group; `None` once that replica has finished.
    ends: FxHashMap<Vec<usize>, Vec<Option<Arc<Group>>>>,
    finished: Vec<bool>,
}

impl Groups {
    pub fn new(replicas: usize) -> Self {
        Self { replicas, state: State { ends: FxHashMap::default(), finished: vec![false; replicas] }.into() }
    }

    /// Drops a replica's ends, so that one that still expects something of it fails and does not wait.
    pub fn leave(&self, replica: usize) {
        let State { ends, finished } = &mut *self.state.lock();
        finished[replica] = true;
        for (members, ends) in ends {
            members.iter().zip(ends).filter(|(member, _)| **member == replica).for_each(|(_, end)| *end = None);
        }
    }

    fn end(&self, scope: &Scope, members: &[usize], replica: usize) -> Result<Arc<Group>> {
        let State { ends, finished } = &mut *self.state.lock();
        if !ends.contains_key(members) {
            let names: Vec<_> = members.iter().map(|member| format!("replica {member}")).collect();
            let formed = scope.context.0.collectives.form(&names)?.into_iter().zip(members);
            ends.insert(members.into(), formed.map(|(end, &member)| (!finished[member]).then(|| end.into())).collect());
        }
        let own = members.iter().zip(&ends[members]).find(|(member, _)| **member == replica);
        own.and_then(|(_, end)| end.clone()).ok_or_else(|| error!(Internal, "replica {replica} has left its group"))
    }
}

/// The row of a group assignment that holds a replica. One without rows puts all replicas in one group.
fn row_of(assignment: &Tensor, replica: &Replica) -> Result<Vec<usize>> {
    let (shape, count) = (assignment.shape(), replica.groups.replicas);
    ensure!(shape.rank() == 2, "the group assignment must be a matrix, not of shape {shape}");
    if assignment.count() == 0 {
        return Ok((0..count).collect());
    }
    let members: Vec<_> = assignment.values::<i32>()?.iter().map(|&member| member as usize).collect();
    let mut sorted = members.clone();
    sorted.sort_unstable();
    let row = members.chunks(shape[1]).find(|row| row.contains(&replica.index));
    match row.filter(|_| sorted.into_iter().eq(0..count)) {
        Some(row) => Ok(row.into()),
        None => bail!(InvalidArgument, "the group assignment {assignment:?} must name each of {count} replicas once"),
    }
}

pub(super) fn run(scope: &Scope, name: &str, attrs: &Attrs, mut inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let (replica, table, input) = (Replica::of(scope)?, inputs.swap_remove(1), inputs.swap_remove(0));
    let members =
        if name == "CollectivePermute" { (0..replica.groups.replicas).collect() } else { row_of(&table, replica)? };
    let end = replica.groups.end(scope, &members, replica.index)?;
    let exchange = |exchange: Exchange, input: Tensor| {
        let shape = input.shape().clone();
        let call = Call { cancellation: scope.cancellation, ..Call::new(input.dtype(), &shape) };
        exchange.run(&end, input, &call)
    };
    Ok(vec![match name {
        // Sums wrap, so they have the same bits with a sign and without.
        "CrossReplicaSum" if input.dtype() == DType::U32 => {
            exchange(Exchange::Reduce(Reduction::SUM), input.cast(DType::I32)?)?.cast(DType::U32)?
        }
        "CrossReplicaSum" => exchange(Exchange::Reduce(Reduction::SUM), input)?,
        "AllToAll" => all_to_all(attrs, &input, members.len(), |blocks| exchange(Exchange::AllToAll, blocks))?,
        _ => exchange(Exchange::Permute(pairs(&table, members.len())?), input)?,
    }])
}

fn pairs(table: &Tensor, replicas: usize) -> Result<Vec<(usize, usize)>> {
    ensure!(matches!(table.shape()[..], [_, 2]), "the pairs must have the shape [?, 2], not {}", table.shape());
    let members = table.values::<i32>()?;
    let exists = |&member: &i32| usize::try_from(member).is_ok_and(|member| member < replicas);
    ensure!(members.iter().all(exists), "the pairs {table:?} must name replicas from 0 to {}", replicas - 1);
    Ok(members.chunks(2).map(|pair| (pair[0] as usize, pair[1] as usize)).collect())
}

/// Brings the blocks along the split axis to the front, has them exchanged, and puts them along the other axis.
fn all_to_all(
    attrs: &Attrs,
    input: &Tensor,
    count: usize,
    exchange: impl Fn(Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let (split, concat, shape) = (attrs.get("split_dimension")?, attrs.get("concat_dimension")?, input.shape());
    ensure!(attrs.get::<usize>("split_count")? == count, "split_count must be {count}, the size of the group");
    ensure!(usize::max(split, concat) < shape.rank(), "the shape {shape} has no axes {split} and {concat}");
    ensure!(shape[split].is_multiple_of(count), "axis {split} of {shape} cannot be split among {count} replicas");
    let block = shape.with(split, shape[split] / count);
    let (stacked, outer) = ([count].iter().chain(&block[..]).copied().collect(), block.around(split)[0]);
    let sent = rearranged(input, stacked, outer * count, |index| index % outer * count + index / outer)?;
    let (joined, outer) = (block.with(concat, block[concat] * count), block.around(concat)[0]);
    rearranged(&exchange(sent)?, joined, outer * count, |index| index % count * outer + index / count)
}
