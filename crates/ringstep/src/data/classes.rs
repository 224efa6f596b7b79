//! Class names as labels.

use std::collections::{BTreeSet, HashMap};

use ringstep_data::Places;
use ringstep_tensor::{Result, Tensor, bail, ensure, error};

use super::LabelSpec;
use super::column::Finish;
use crate::listed;

/// Beyond this, a column holds identifiers or free text.
const MAX_CLASSES: usize = 1 << 20;

/// The names that have been met so far. Their numbers are only known once all have been.
#[derive(Default)]
pub(super) struct Roll {
    indices: HashMap<Vec<u8>, i32>,
    /// Each name, and where it was first met.
    met: Vec<(String, String)>,
}

/// Finds the number of the class with a name, or else of the only one that has it in another letter case.
fn class_finder(classes: &[String]) -> impl Fn(&str) -> Option<i32> + use<> {
    let exact: HashMap<_, _> = classes.iter().cloned().zip(0..).collect();
    let mut folded = HashMap::new();
    for (name, &number) in &exact {
        folded.entry(name.to_lowercase()).and_modify(|only| *only = None).or_insert(Some(number));
    }
    move |name| exact.get(name).copied().or_else(|| *folded.get(&name.to_lowercase())?)
}

impl Roll {
    /// The names as indices into those that have been met.
    pub fn index(&mut self, names: &Tensor, places: &Places, spec: &LabelSpec) -> Result<Tensor> {
        let per_row = names.shape().iter().skip(1).product::<usize>().max(1);
        let mut indices = Vec::with_capacity(names.count());
        for (at, bytes) in names.strings()?.iter().enumerate() {
            if let Some(&index) = self.indices.get(&bytes[..]) {
                indices.push(index);
                continue;
            }
            let place = places.name(at / per_row);
            ensure!(!bytes.is_empty(), "{place}: the label `{}` is empty; fill it in or remove the row", spec.name);
            let Ok(name) = str::from_utf8(bytes) else {
                bail!(InvalidArgument, "{place}: the label `{}` is not UTF-8", spec.name);
            };
            ensure!(self.met.len() < MAX_CLASSES, "the label `{}` has over {MAX_CLASSES} class names", spec.name);
            indices.push(self.met.len() as i32);
            self.indices.insert(bytes.to_vec(), self.met.len() as i32);
            self.met.push((name.into(), place));
        }
        Tensor::new(names.shape(), &indices)
    }

    /// The classes in the order of their numbers, and how indices become what the loss takes.
    ///
    /// `known` are the names that the model was trained on. New ones are numbered in sorted order, along with any
    /// that are `declared` and have no rows.
    pub fn close(
        self,
        spec: &LabelSpec,
        known: &[String],
        declared: &[String],
        trains: bool,
    ) -> Result<(Vec<String>, Finish)> {
        let find_known = class_finder(known);
        let is_new_task = trains && self.met.iter().all(|(name, _)| find_known(name).is_none());
        let mut classes = known.to_vec();
        if known.is_empty() || is_new_task {
            classes = BTreeSet::from_iter(self.met.iter().map(|(name, _)| name).chain(declared))
                .into_iter()
                .cloned()
                .collect();
            // Unless training gives the numbers their meaning, an absent class would shift the ones after it.
            let expected = spec.class_count().unwrap_or(if trains { classes.len() } else { usize::MAX });
            ensure!(
                classes.len() == expected || (trains && classes.len() < expected),
                "the label `{}` has {} class names, which do not match the output `{}` of shape {}; they are {}",
                spec.name,
                classes.len(),
                spec.output.name,
                spec.output.shape,
                listed(&classes)
            );
        }
        let (find, label) = (class_finder(&classes), &spec.name);
        let number = |(name, place): &(String, String)| {
            let unknown = || {
                error!(
                    InvalidArgument,
                    "{place}: the label `{label}` is {name:?}, but the model's classes are {}",
                    listed(&classes)
                )
            };
            find(name).ok_or_else(unknown)
        };
        let numbers = self.met.iter().map(number).collect::<Result<Vec<_>>>()?;
        let fits = spec.class_count().is_none_or(|count| numbers.iter().all(|&number| (number as usize) < count));
        ensure!(fits, "the output `{}` has fewer scores than there are classes", spec.output.name);
        let width = spec.output.width().unwrap_or(classes.len());
        let one_hot = (!spec.loss.is_sparse() && width != 1).then_some(width);
        Ok((classes, Finish::Classes(numbers, one_hot)))
    }
}
