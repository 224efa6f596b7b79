//! What the processes of a job settle among themselves between steps. A process alone settles it at once.

use ringstep_collective::{Call, Finish, Group, Merge, Reduction};
use ringstep_format::Checkpoint;
use ringstep_format::proto::{Bytes, Message, TensorProto};
use ringstep_tensor::{DType, Result, Tensor, bail, error};

use super::fingerprint::{Fingerprint, hash_of};
use crate::listed;

/// Tells these collectives from a step's, so that a member that is out of step gets an error.
const KEY: u64 = u64::from_be_bytes(*b"training");

fn call(dtype: DType, shape: &[usize]) -> Call<'_> {
    Call { key: KEY, ..Call::new(dtype, shape) }
}

#[derive(Clone, Copy)]
pub struct Members<'a>(Option<&'a Group>);

impl<'a> Members<'a> {
    pub fn of(group: Option<&'a Group>) -> Self {
        Self(group.filter(|group| group.size() > 1))
    }

    pub fn are_several(self) -> bool {
        self.0.is_some()
    }

    /// Tells the others of a failure that only this member may have met.
    pub fn or_abort<T>(self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| {
            self.0.inspect(|group| group.abort(&error.clone().context(format!("rank {}", group.rank()))));
        })
    }

    /// The largest of the members' values at each position. It is also a barrier.
    pub fn largest<const N: usize>(self, mut values: [i64; N]) -> Result<[i64; N]> {
        let Some(group) = self.0 else { return Ok(values) };
        let reduction = Reduction::new(Merge::Max, Finish::Id);
        group.all_reduce(bytemuck::cast_slice_mut(&mut values), &call(DType::I64, &[N]), &reduction).map(|()| values)
    }

    /// Rank 0's number. Processors of different kinds may round differently, and must still decide alike.
    pub fn first(self, number: f64) -> Result<f64> {
        self.tensor_of(0, &number.into())?.item()
    }

    /// Refuses a job whose members would not do the same `work`, such as "train".
    pub fn check_same(self, work: &str, own: &Fingerprint) -> Result<()> {
        let Some(group) = self.0 else { return Ok(()) };
        let (own, mut hashes) = (own.to_tensor()?, vec![0u64; group.size()]);
        let hash = hash_of([&own]).to_le_bytes();
        group.all_gather(&hash, bytemuck::cast_slice_mut(&mut hashes), &call(DType::U64, &[]))?;
        let mut others = (1..group.size()).filter(|&rank| hashes[rank] != hashes[0]);
        let Some(rank) = others.next() else { return Ok(()) };
        let fingerprint_of = |rank| Fingerprint::from_tensor(&self.tensor_of(rank, &own)?);
        let differences = fingerprint_of(0)?.differences(&fingerprint_of(rank)?);
        let more = Vec::from_iter(others.map(|rank| rank.to_string()));
        let more = if more.is_empty() { String::new() } else { format!("; more ranks that differ: {}", listed(more)) };
        bail!(FailedPrecondition, "rank {rank} does not {work} as rank 0 does: {differences}{more}")
    }

    /// Rank 0's checkpoint, which the others have no folder to read from.
    pub fn share(self, own: Option<Checkpoint>) -> Result<Option<Checkpoint>> {
        if !self.are_several() {
            return Ok(own);
        }
        let mut checkpoint = own.unwrap_or_default();
        let keys = Vec::from_iter(checkpoint.keys().map(Into::into));
        let keys = self.tensor_of(0, &Tensor::from_strings([keys.len()], keys)?)?;
        for key in keys.strings()?.iter().map(|key| String::from_utf8_lossy(key)) {
            let tensor = self.tensor_of(0, checkpoint.get(&key).unwrap_or(&keys))?;
            checkpoint.insert(key, tensor);
        }
        Ok((keys.count() > 0).then_some(checkpoint))
    }

    /// The tensor that `root` passes.
    fn tensor_of(self, root: usize, own: &Tensor) -> Result<Tensor> {
        let Some(group) = self.0 else { return Ok(own.clone()) };
        let is_root = group.rank() == root;
        let mut bytes = if is_root { TensorProto::from_tensor(own).encode_to_vec() } else { Vec::new() };
        let mut length = (bytes.len() as u64).to_le_bytes();
        group.broadcast(&mut length, root, &call(DType::U64, &[]))?;
        let length = u64::from_le_bytes(length) as usize;
        bytes.resize(length, 0);
        group.broadcast(&mut bytes, root, &call(DType::U8, &[length]))?;
        if is_root {
            return Ok(own.clone());
        }
        let message = TensorProto::decode(Bytes::from(bytes));
        message.map_err(|cause| error!(DataLoss, "rank {root} sent no tensor: {cause}"))?.to_tensor()
    }
}
