//! Matching named arrays to inputs.

use ringstep_tensor::{Context, Result, Tensor, bail};

use super::Dataset;
use super::convert::{to_dtype, to_shape};
use crate::listed;
use crate::model::{Entry, TensorInfo};

impl Dataset {
    pub(super) fn bind_arrays(
        &self,
        arrays: &[(String, Tensor)],
        entry: &Entry,
        label: &[usize],
        batched: bool,
    ) -> Result<Vec<Tensor>> {
        let only_remaining = || {
            let mut remaining = self.positions().filter(|position| !label.contains(position));
            remaining.next().filter(|_| entry.inputs.len() == 1 && remaining.next().is_none())
        };
        let bind = |input: &TensorInfo| {
            let Some(position) = self.find(&input.name)?.or_else(only_remaining) else {
                bail!(
                    InvalidArgument,
                    "{} has no array for the input `{}`: it holds {}, and {} takes {}",
                    self.title(),
                    input.name,
                    listed(self.names()),
                    entry.title,
                    listed(entry.inputs.iter().map(|input| &input.name))
                );
            };
            let (name, array) = &arrays[position];
            let fitted = to_shape(array, input, batched).and_then(|array| to_dtype(&array, input.dtype));
            let place = || format!("the array `{name}` does not fit the input `{}`", input.name);
            fitted.context(place).map_err(|error| self.locate(error))
        };
        entry.inputs.iter().map(bind).collect()
    }
}
