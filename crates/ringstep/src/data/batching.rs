//! Cutting rows into batches.

use std::ops::Range;

use ringstep_tensor::{Result, Tensor, bail, ensure};

use super::{Dataset, Loaded};
use crate::model::Entry;

/// How many rows there are, and how many make a batch.
#[derive(Clone, Copy)]
pub struct Batching {
    pub rows: usize,
    pub size: usize,
}

impl Batching {
    /// The batches among the first `rows` rows. The last may be short.
    pub fn batches(self, rows: usize) -> impl Iterator<Item = Range<usize>> {
        (0..rows).step_by(self.size).map(move |start| start..rows.min(start.saturating_add(self.size)))
    }

    /// The number of batches.
    pub fn steps(self) -> usize {
        self.rows.div_ceil(self.size)
    }

    /// Puts views of some rows of `tensors` at the front of `arguments`. A scalar is the same for every batch.
    pub fn select(tensors: &[Tensor], rows: &Range<usize>, arguments: &mut [Tensor]) -> Result<()> {
        for (argument, tensor) in arguments.iter_mut().zip(tensors).filter(|(_, tensor)| tensor.shape().rank() > 0) {
            *argument = tensor.rows(rows.clone())?;
        }
        Ok(())
    }
}

impl Dataset {
    /// Checks that an entry's inputs and any label can be cut into batches together.
    pub(crate) fn batching(
        &self,
        entry: &Entry,
        loaded: &Loaded,
        size: Option<usize>,
        usual_size: usize,
    ) -> Result<Batching> {
        ensure!(size != Some(0), "the batch size must be at least 1");
        let name = |at: usize| entry.inputs.get(at).map_or("the label".into(), |input| format!("`{}`", input.name));
        let mut counts =
            loaded.columns.iter().enumerate().filter_map(|(at, column)| Some((at, *column.shape().first()?)));
        let Some((first, rows)) = counts.next() else {
            bail!(InvalidArgument, "{} takes no rows that could be cut into batches", entry.title);
        };
        if let Some((other, count)) = counts.find(|&(_, count)| count != rows) {
            let (title, first, other) = (self.title(), name(first), name(other));
            bail!(InvalidArgument, "{title}: {first} has {rows} rows but {other} has {count}; they must have as many");
        }
        let fixed_sizes =
            || entry.inputs.iter().filter_map(|input| Some((input, (*input.shape.0.as_ref()?.first()?)?)));
        let size = size.or(fixed_sizes().next().map(|(_, fixed)| fixed.max(1))).unwrap_or(usual_size);
        for (input, fixed) in fixed_sizes() {
            ensure!(
                size.min(rows) == fixed && rows.is_multiple_of(fixed),
                "the input `{}` has the shape {}, so every batch must have {fixed} rows, but there are {} rows in \
                 batches of {size}",
                input.name,
                input.shape,
                loaded.first + rows
            );
        }
        Ok(Batching { rows, size })
    }
}
