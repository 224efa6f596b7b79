//! Turning an array or a column into the labels that a loss takes.

use ringstep_data::{Block, Content, Format, Places};
use ringstep_tensor::{Context, DType, PartialShape, Result, Tensor, bail, ensure};

use super::convert::{Offender, first_where, to_dtype};
use super::{Binding, Dataset};
use crate::{Loss, TensorInfo};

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
    pub fn class_count(&self) -> Option<usize> {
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

impl Dataset {
    /// The array or column with this name, or else the columns that are numbered after it.
    pub(super) fn label_positions(&self, name: &str) -> Result<Vec<usize>> {
        if self.source.format() == Format::Images {
            let has_classes = self.source.fields().len() > 1;
            ensure!(has_classes, "{} has no labels; put each class's images in a subfolder", self.title());
            return Ok(vec![1]);
        }
        let numbered = self.numbered_columns(name);
        if self.find(name)?.is_none() && numbered.len() > 1 { Ok(numbered) } else { Ok(vec![self.position(name)?]) }
    }
}

impl Binding<'_> {
    /// A block's labels: as the loss takes them, or else as class names.
    pub(super) fn labels(&self, block: &Block, spec: &LabelSpec, holds_names: bool) -> Result<Tensor> {
        let labels = match (&self.label[..], &block.content) {
            (&[only], Content::Text(table)) if !holds_names => {
                table.numbers(&[only], DType::F64)?.reshape([table.rows()])?
            }
            (&[only], _) => block.field(only)?,
            (several, _) => self.columns_as(block, several, DType::F64)?,
        };
        ensure!(labels.shape().rank() > 0, "the label `{}` is a scalar", spec.name);
        if holds_names {
            return Ok(labels);
        }
        spec.check_shape(labels.shape(), &spec.output.shape)?;
        spec.check_range(&labels, &block.places)?;
        to_dtype(&labels, spec.dtype(), &block.places).context(|| format!("the label `{}`", spec.name))
    }
}

impl LabelSpec {
    fn check_range(&self, labels: &Tensor, places: &Places) -> Result<()> {
        let (offender, rule) = if self.loss.is_sparse() {
            let classes = self.class_count().unwrap_or(i32::MAX as usize);
            let rule = match self.class_count() {
                Some(count) => format!("the model has {count} classes, numbered 0 to {}", count.saturating_sub(1)),
                None => "classes are numbered from 0".into(),
            };
            (first_where(labels, |label| !(0.0..classes as f64).contains(&label) || label.fract() != 0.0), rule)
        } else if self.loss.classifies() {
            let rule = format!("{} takes labels from 0 to 1", self.loss);
            (first_where(labels, |label| !(0.0..=1.0).contains(&label)), rule)
        } else {
            (first_where(labels, |label| !label.is_finite()), "labels must be finite".into())
        };
        let Some(Offender { row, value }) = offender else { return Ok(()) };
        bail!(
            InvalidArgument,
            "{}: the label `{}` is {value}, which is out of range: {rule}",
            places.name(row),
            self.name
        )
    }
}
