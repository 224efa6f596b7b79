//! Turning an array or a column into the labels that a loss takes.

use std::collections::{BTreeSet, HashMap};

use ringstep_data::Data;
use ringstep_tensor::{DType, PartialShape, Result, Tensor, bail, ensure, error};

use super::Dataset;
use super::convert::{Offender, first_where, to_dtype};
use crate::{Loss, TensorInfo, listed};

/// What labels have to be like.
#[derive(Clone)]
pub struct LabelSpec {
    pub name: String,
    pub loss: Loss,
    /// The output that they are compared with.
    pub output: TensorInfo,
}

impl LabelSpec {
    pub fn dtype(&self) -> DType {
        if self.loss.is_sparse() { DType::I32 } else { self.loss_dtype() }
    }

    /// As in Keras, the loss of a half-precision model is computed in single precision.
    pub fn loss_dtype(&self) -> DType {
        if self.output.dtype == DType::F64 { DType::F64 } else { DType::F32 }
    }

    /// How many classes the output tells apart, if that is known.
    fn class_count(&self) -> Option<usize> {
        self.output.width().map(|width| if self.loss == Loss::BinaryCrossentropy { width.max(2) } else { width })
    }

    /// Refuses labels of a shape that does not go with an output of this shape.
    pub fn check_shape(&self, labels: &[usize], output: &PartialShape) -> Result<()> {
        let Some(sizes) = &output.0 else { return Ok(()) };
        let fits = |sizes: &[Option<usize>]| {
            let (Some(row), Some(own)) = (sizes.get(1..), labels.get(1..)) else { return false };
            let admits = |row: &[Option<usize>], own: &[usize]| PartialShape(Some(row.into())).admits(own);
            admits(row, own)
                || own.strip_suffix(&[1]).is_some_and(|own| admits(row, own))
                || row.strip_suffix(&[Some(1)]).is_some_and(|row| admits(row, own))
        };
        let (as_numbers, as_values) = (fits(&sizes[..sizes.len().saturating_sub(1)]), fits(sizes));
        let advice = match self.loss {
            loss if (loss.is_sparse() && as_numbers) || (!loss.is_sparse() && as_values) => return Ok(()),
            Loss::SparseCategoricalCrossentropy if as_values => "; for one-hot labels use categorical_crossentropy",
            _ if as_numbers => "; for class numbers use sparse_categorical_crossentropy",
            _ => "",
        };
        let Self { name, loss, output: TensorInfo { name: scores, .. } } = self;
        bail!(
            InvalidArgument,
            "{loss} cannot compare the label `{name}` of shape {labels:?} with the output `{scores}` of shape \
             {output}{advice}"
        )
    }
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

impl Dataset {
    /// The labels, and the class names that they stand for. `known` are the names that the model was trained on.
    pub(crate) fn labels(&self, spec: &LabelSpec, known: &[String], training: bool) -> Result<(Tensor, Vec<String>)> {
        let positions = self.label_positions(&spec.name)?;
        let position = positions[0];
        let raw = match &self.content {
            Data::Arrays(arrays) => arrays[position].1.clone(),
            Data::Table(table) if positions.len() > 1 => table.numbers(&positions, DType::F64)?,
            Data::Table(table) => {
                let cells = table.strings(position)?;
                let is_known = |cell: &Vec<u8>| known.iter().any(|class| class.as_bytes() == cell);
                let holds_names = !table.is_numeric(position) || cells.strings()?.iter().all(is_known);
                if holds_names && spec.loss.classifies() {
                    cells
                } else {
                    table.numbers(&[position], DType::F64)?.reshape([table.rows()])?
                }
            }
        };
        let convert = || {
            let (numbers, classes) = match raw.dtype() {
                DType::String if spec.loss.classifies() => self.number_classes(&raw, spec, known, training)?,
                _ => (raw.clone(), Vec::new()),
            };
            spec.check_shape(numbers.shape(), &spec.output.shape)?;
            self.check_range(&numbers, spec)?;
            let labels = to_dtype(&numbers, spec.dtype());
            Ok((labels.map_err(|error| error.context(format!("the label `{}`", spec.name)))?, classes))
        };
        convert().map_err(|error| self.locate(error))
    }

    fn check_range(&self, labels: &Tensor, spec: &LabelSpec) -> Result<()> {
        let (offender, rule) = if spec.loss.is_sparse() {
            let classes = spec.class_count().unwrap_or(i32::MAX as usize);
            let rule = match spec.class_count() {
                Some(count) => format!("the model has {count} classes, numbered 0 to {}", count.saturating_sub(1)),
                None => "classes are numbered from 0".into(),
            };
            (first_where(labels, |label| !(0.0..classes as f64).contains(&label) || label.fract() != 0.0), rule)
        } else if spec.loss.classifies() {
            let rule = format!("{} takes labels from 0 to 1", spec.loss);
            (first_where(labels, |label| !(0.0..=1.0).contains(&label)), rule)
        } else {
            (first_where(labels, |label| !label.is_finite()), "labels must be finite".into())
        };
        let Some(Offender { row, value }) = offender else { return Ok(()) };
        bail!(
            InvalidArgument,
            "{}: the label `{}` is {value}, which is out of range: {rule}",
            self.row_place(row),
            spec.name
        )
    }

    /// Class names as what the loss takes. New names are numbered in sorted order.
    fn number_classes(
        &self,
        labels: &Tensor,
        spec: &LabelSpec,
        known: &[String],
        training: bool,
    ) -> Result<(Tensor, Vec<String>)> {
        let per_row = labels.shape().iter().skip(1).product::<usize>().max(1);
        let place = |at: usize| format!("{}: the label `{}`", self.row_place(at / per_row), spec.name);
        let mut texts = Vec::with_capacity(labels.count());
        for (at, bytes) in labels.strings()?.iter().enumerate() {
            ensure!(!bytes.is_empty(), "{} is empty; fill it in or remove the row", place(at));
            texts.push(str::from_utf8(bytes).map_err(|_| error!(InvalidArgument, "{} is not UTF-8", place(at)))?);
        }
        let met: BTreeSet<_> = texts.iter().copied().collect();
        let find_known = class_finder(known);
        let is_new_task = training && met.iter().all(|name| find_known(name).is_none());
        let mut classes = known.to_vec();
        if known.is_empty() || is_new_task {
            classes = met.into_iter().map(String::from).collect();
            // Unless training gives the numbers their meaning, an absent class would shift the ones after it.
            let expected = spec.class_count().unwrap_or(if training { classes.len() } else { usize::MAX });
            ensure!(
                classes.len() == expected || (training && classes.len() < expected),
                "the label `{}` has {} class names, which do not match the output `{}` of shape {}; they are {}",
                spec.name,
                classes.len(),
                spec.output.name,
                spec.output.shape,
                listed(&classes)
            );
        }

        let find = class_finder(&classes);
        let number = |(at, text): (usize, &&str)| {
            find(text).ok_or_else(|| {
                error!(InvalidArgument, "{} is {text:?}, but the model's classes are {}", place(at), listed(&classes))
            })
        };
        let numbers: Vec<i32> = texts.iter().enumerate().map(number).collect::<Result<_>>()?;
        let width = spec.output.width().unwrap_or(classes.len());
        if spec.loss.is_sparse() || width == 1 {
            return Ok((Tensor::new(labels.shape(), &numbers)?, classes));
        }
        ensure!(classes.len() <= width, "the output `{}` has fewer scores than there are classes", spec.output.name);
        let rows = labels.shape().strip_suffix(&[1]).filter(|rows| !rows.is_empty()).unwrap_or(labels.shape());
        let mut one_hot = Tensor::zeros(DType::F32, [rows, &[width]].concat())?;
        let rows = one_hot.values_mut::<f32>()?.chunks_mut(width.max(1));
        rows.zip(numbers).for_each(|(row, class)| row[class as usize] = 1.0);
        Ok((one_hot, classes))
    }
}
