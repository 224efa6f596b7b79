//! Tensors that are stored as slices. A sharded save writes each slice into its own checkpoint, and then merges those.

use std::collections::btree_map;

use ringstep_tensor::{Context, Result, Tensor, bail, ensure, error};

use super::region::Region;
use super::{Checkpoint, Entry};

impl Entry {
    /// The tensor that these slices fill, or else the slices.
    pub(super) fn of_parts(parts: Vec<(Region, Tensor)>) -> Result<Self> {
        let (shape, dtype) = (parts[0].0.whole().clone(), parts[0].1.dtype());
        let agree = parts.iter().all(|(region, part)| (region.whole(), part.dtype()) == (&shape, dtype));
        ensure!(agree, "its slices differ in dtype or in the shape of the whole");
        if parts.iter().map(|(_, part)| part.count()).sum::<usize>() < shape.count() {
            return Ok(Self::Parts(parts));
        }
        let mut covered = vec![false; shape.count()];
        for (_, run) in parts.iter().flat_map(|(region, _)| region.runs()) {
            if covered[run.clone()].contains(&true) {
                bail!(DataLoss, "its slices overlap");
            }
            covered[run].fill(true);
        }
        let mut whole = Tensor::zeros(dtype, shape)?;
        parts.iter().try_for_each(|(region, part)| region.insert(part, &mut whole))?;
        Ok(Self::Tensor(whole))
    }
}

impl Checkpoint {
    /// The slice of a tensor that a text such as `10 5 0,2:-` describes: the whole shape, then each axis's start and
    /// length. The empty text means all of it.
    pub fn get_slice(&self, key: &str, slice: &str) -> Result<Tensor> {
        if slice.is_empty() {
            return self.get(key).cloned();
        }
        let region = Region::parse(slice)?;
        let Some(Entry::Parts(parts)) = self.entries.get(key) else { return region.extract(self.get(key)?) };
        let found = parts.iter().find(|(held, _)| *held == region).map(|(_, part)| part.clone());
        found.ok_or_else(|| error!(NotFound, "the checkpoint lacks the slice `{slice}` of `{key}`"))
    }

    /// Adds a tensor, or a slice as [`get_slice`](Self::get_slice) describes it, that is not there yet.
    pub fn add_slice(&mut self, key: &str, slice: &str, tensor: Tensor) -> Result<()> {
        if slice.is_empty() {
            return self.add(key.into(), Entry::Tensor(tensor));
        }
        let region = Region::parse(slice)?;
        ensure!(region.shape() == tensor.shape(), "`{slice}` does not fit a tensor of shape {}", tensor.shape());
        self.add(key.into(), Entry::of_parts(vec![(region, tensor)])?)
    }

    /// Adds everything of another checkpoint. Only slices of one tensor may share a key.
    pub fn merge(&mut self, other: Self) -> Result<()> {
        other.entries.into_iter().try_for_each(|(key, entry)| self.add(key, entry))
    }

    fn add(&mut self, key: String, entry: Entry) -> Result<()> {
        let mut held = match self.entries.entry(key) {
            btree_map::Entry::Occupied(held) => held,
            btree_map::Entry::Vacant(place) => {
                place.insert(entry);
                return Ok(());
            }
        };
        let (Entry::Parts(parts), Entry::Parts(more)) = (held.get(), entry) else {
            bail!(InvalidArgument, "`{}` is stored twice", held.key());
        };
        held.insert(Entry::of_parts([parts.clone(), more].concat()).context(|| format!("`{}`", held.key()))?);
        Ok(())
    }
}
