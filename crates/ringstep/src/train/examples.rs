//! A dataset in the form that a step takes.

use ringstep_tensor::{Result, Tensor, ensure};

use super::step::Step;
use crate::data::{Batching, Column, Dataset, Loaded, first_non_finite};
use crate::model::{InputColumns, Names};

/// The inputs of a step and then its label, checked and converted.
pub struct Examples<'a> {
    pub data: &'a Dataset,
    pub(super) loaded: Loaded,
    blanks: Vec<Tensor>,
    pub batching: Batching,
    pub columns: Vec<InputColumns>,
    pub classes: Vec<String>,
}

/// What examples are for, with the batch size that the caller chose.
#[derive(Clone, Copy)]
pub enum Purpose {
    Training(Option<usize>),
    Evaluation(Option<usize>),
}

impl<'a> Examples<'a> {
    pub fn new(data: &'a Dataset, step: &Step, names: &Names, purpose: Purpose) -> Result<Self> {
        // Keras's default, and a size at which the cost of a call no longer shows.
        let (training, size, usual_size) = match purpose {
            Purpose::Training(size) => (true, size, 32),
            Purpose::Evaluation(size) => (false, size, 256),
        };
        let label = step.label.as_ref();
        let binding = data.bind(&step.entry, label.map(|label| &label.name[..]), names, true, training)?;
        let (loaded, classes) = binding.load(label, names.classes(), training, data.means(step.function.context()))?;
        let batching = data.batching(&step.entry, &loaded, size, usual_size)?;
        ensure!(batching.rows > 0, "{} has no rows", data.title());
        let blanks = loaded.columns.iter().map(Column::blank).collect::<Result<_>>()?;
        Ok(Self { data, loaded, blanks, batching, columns: binding.columns, classes })
    }

    /// Stand-ins for a batch, which start the arguments of a step.
    pub fn blank_batch(&self) -> Vec<Tensor> {
        self.blanks.clone()
    }

    /// Where the data holds a NaN or an infinity, if it does.
    pub fn non_finite_place(&self, step: &Step) -> Option<String> {
        step.entry.inputs.iter().zip(&self.loaded.columns).find_map(|(input, column)| {
            let mut first = 0;
            let found = column.kept_floats().find_map(|part| {
                first_non_finite(&part).or_else(|| {
                    first += part.shape().first().unwrap_or(&0);
                    None
                })
            })?;
            let (place, title) = (self.loaded.place(first + found.row), self.data.title());
            Some(format!("{place} of {title} holds {} for `{}`", found.value, input.name))
        })
    }
}
