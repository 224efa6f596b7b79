//! Arrays that the caller gives, whole or in batches.

use std::fmt;
use std::hash::Hasher;

use ringstep_tensor::{Result, Tensor, bail, error};

use super::{Field, Pace, Reader};
use crate::block::{Pieces, pieces, ready};
use crate::{Arrays, Block};

/// Batches of named arrays.
pub type Batches = Box<dyn Iterator<Item = Result<Arrays>> + Send>;

type Start = Box<dyn Fn() -> Batches + Send + Sync>;

pub enum Given {
    Whole(Vec<Field>, Arrays),
    InBatches(Vec<Field>, Start),
}

impl Given {
    pub fn fields_of(arrays: &Arrays) -> Vec<Field> {
        let field =
            |(name, array): &(String, Tensor)| Field::new(name, array.dtype(), array.shape().get(1..).unwrap_or(&[]));
        arrays.iter().map(field).collect()
    }

    pub fn in_batches(start: Start) -> Result<Self> {
        let Some(first) = start().next() else { bail!(InvalidArgument, "there are no batches") };
        Ok(Self::InBatches(Self::fields_of(&first?), start))
    }
}

fn hash_arrays(arrays: &Arrays, hasher: &mut dyn Hasher) {
    for (name, array) in arrays {
        hasher.write(format!("{name} {} {}", array.dtype(), array.shape()).as_bytes());
        hasher.write(array.bytes());
        for string in array.strings().unwrap_or_default() {
            hasher.write(&(string.len() as u64).to_le_bytes());
            hasher.write(string);
        }
    }
}

impl Reader for Given {
    fn fields(&self) -> &[Field] {
        let (Self::Whole(fields, _) | Self::InBatches(fields, _)) = self;
        fields
    }

    fn pieces(&self, wanted: &[usize], _: Pace) -> Result<Pieces> {
        let mut batches = match self {
            Self::InBatches(_, start) => start(),
            Self::Whole(_, arrays) => {
                let block = Block::of_arrays(wanted.iter().map(|&at| arrays[at].1.clone()).collect(), 0);
                return Ok(Box::new([Ok(ready(block))].into_iter()));
            }
        };
        let (names, mut first) = (Vec::from_iter(wanted.iter().map(|&at| self.fields()[at].name.clone())), None);
        Ok(pieces(move || {
            let Some(batch) = batches.next().transpose()? else {
                return first.map(|_| None).ok_or_else(|| error!(InvalidArgument, "the batches did not start again"));
            };
            let first = first.get_or_insert(0);
            let array = |name: &String| match batch.iter().find(|(own, _)| own == name) {
                Some((_, array)) => Ok(array.clone()),
                None => bail!(NotFound, "the batch that starts at row {first} lacks `{name}`"),
            };
            let arrays = names.iter().map(array).collect::<Result<Vec<_>>>()?;
            let rows = arrays.iter().find_map(|array| array.shape().first().copied()).unwrap_or(0);
            Ok(Some(ready(Block::of_arrays(arrays, std::mem::replace(first, *first + rows)))))
        }))
    }

    fn hash(&self, hasher: &mut dyn Hasher) -> Result<()> {
        match self {
            Self::Whole(_, arrays) => hash_arrays(arrays, hasher),
            Self::InBatches(_, start) => {
                start().try_for_each(|batch| batch.map(|batch| hash_arrays(&batch, hasher)))?
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Given {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.fields()).finish()
    }
}
