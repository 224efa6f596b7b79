//! A dataset in the form that a step takes.

use ringstep_tensor::{Result, Tensor, ensure};

use super::step::Step;
use crate::data::{Batching, Dataset, first_non_finite};
use crate::model::{InputColumns, Names};

/// The inputs of a step and then its label, checked and converted.
pub struct Examples<'a> {
    pub data: &'a Dataset,
    pub(super) tensors: Vec<Tensor>,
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
        let bound = data.bind(&step.entry, step.label.as_ref().map(|label| &label.name[..]), names, true)?;
        let (mut tensors, mut classes) = (bound.tensors, Vec::new());
        let is_empty = tensors.iter().any(|tensor| tensor.shape().first() == Some(&0));
        ensure!(!is_empty, "{} has no rows", data.title());
        if let Some(spec) = &step.label {
            let labels;
            (labels, classes) = data.labels(spec, names.classes(), training)?;
            ensure!(labels.shape().rank() > 0, "{}: the label `{}` is a scalar", data.title(), spec.name);
            tensors.push(labels);
        }
        let batching = data.batching(&step.entry, &tensors, size, usual_size)?;
        ensure!(batching.rows > 0, "{} has no rows", data.title());
        Ok(Self { data, tensors, batching, columns: bound.columns, classes })
    }

    /// Stand-ins for a batch, which start the arguments of a step.
    pub fn blank_batch(&self) -> Vec<Tensor> {
        self.tensors.clone()
    }

    /// Where some rows are, as their author would look for them.
    pub fn place(&self, rows: std::ops::Range<usize>) -> String {
        format!("{} to {}", self.data.row_place(rows.start), self.data.row_place(rows.end - 1))
    }

    /// Where the data holds a NaN or an infinity, if it does.
    pub fn non_finite_place(&self, step: &Step) -> Option<String> {
        step.entry.inputs.iter().zip(&self.tensors).find_map(|(input, tensor)| {
            let (found, title) = (first_non_finite(tensor)?, self.data.title());
            Some(format!("{} of {title} holds {} for `{}`", self.data.row_place(found.row), found.value, input.name))
        })
    }
}
