//! Tensor lists as values of their own, for those that are not compiled into one buffer.

use std::sync::Arc;

use ringstep_ir::{BinaryOp, Prim, eval};
use ringstep_tensor::{DType, PartialShape, Result, Shape, Tensor, bail, ensure, error};

use crate::variants;

/// The most elements of a list.
pub(crate) const MAX_LENGTH: usize = 1 << 24;

/// A list of tensors of one dtype, in which an element may be unset. A changed copy shares most of its memory.
#[derive(Clone)]
pub struct TensorList {
    /// The dtype of the elements.
    pub dtype: DType,
    /// What is known of every element's shape.
    pub element_shape: PartialShape,
    /// The length at which pushing fails, unless it is -1.
    pub limit: i64,
    /// The shape of the element that was set last, which an unset one takes if nothing else tells.
    latest_shape: Option<Shape>,
    items: rpds::VectorSync<Option<Tensor>>,
}

pub(crate) fn checked_length(length: i64) -> Result<usize> {
    ensure!((0..=MAX_LENGTH as i64).contains(&length), "a list's length must be from 0 to {MAX_LENGTH}, not {length}");
    Ok(length as usize)
}

/// Reads a shape input: a vector in which -1 is an unknown size, or the scalar -1 for an unknown rank.
pub fn partial_shape(shape: &Tensor) -> Result<PartialShape> {
    let sizes = shape.to_vec::<i64>()?;
    ensure!(shape.shape().rank() == 1 || sizes == [-1], "{shape:?} is no shape");
    Ok(PartialShape((shape.shape().rank() == 1).then(|| sizes.into_iter().map(|size| size.try_into().ok()).collect())))
}

/// All that two descriptions of one shape say.
pub(crate) fn merged(first: &PartialShape, second: &PartialShape) -> Result<PartialShape> {
    let (Some(ours), Some(theirs)) = (&first.0, &second.0) else {
        return Ok(PartialShape(first.0.clone().or(second.0.clone())));
    };
    let agree =
        ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| a.zip(*b).is_none_or(|(a, b)| a == b));
    ensure!(agree, "the element shapes {first} and {second} disagree");
    Ok(PartialShape(Some(ours.iter().zip(theirs).map(|(ours, theirs)| ours.or(*theirs)).collect())))
}

/// A shape as [`partial_shape`] reads it.
pub fn shape_tensor(shape: &PartialShape, dtype: DType) -> Result<Tensor> {
    let vector = |sizes: &Vec<Option<usize>>| {
        Tensor::vector(&Vec::from_iter(sizes.iter().map(|size| size.map_or(-1, |size| size as i64))))
    };
    shape.0.as_ref().map_or(Tensor::scalar(-1i64), vector).cast(dtype)
}

impl TensorList {
    /// A list without elements.
    pub fn new(dtype: DType, element_shape: PartialShape) -> Self {
        Self { dtype, element_shape, limit: -1, latest_shape: None, items: rpds::VectorSync::new_sync() }
    }

    /// The list in a variant tensor.
    pub fn of(tensor: &Tensor) -> Result<&Self> {
        tensor.object().ok_or_else(|| error!(InvalidArgument, "expected a tensor list but got {tensor:?}"))
    }

    /// The list as a variant tensor.
    pub fn into_tensor(self) -> Tensor {
        Tensor::variant(Arc::new(self))
    }

    /// The number of elements, set or not.
    pub fn length(&self) -> usize {
        self.items.len()
    }

    /// Drops elements from the end, or adds unset ones.
    pub fn resize(&mut self, length: i64) -> Result<()> {
        let length = checked_length(length)?;
        (length..self.length()).for_each(|_| _ = self.items.drop_last_mut());
        (self.length()..length).for_each(|_| self.items.push_back_mut(None));
        Ok(())
    }

    /// An element, unless it is unset.
    pub fn item(&self, index: i64) -> Result<Option<&Tensor>> {
        let item = usize::try_from(index).ok().and_then(|index| self.items.get(index));
        Ok(item
            .ok_or_else(|| error!(InvalidArgument, "the index {index} is outside a list of {}", self.length()))?
            .as_ref())
    }

    /// The shape of an unset element, given what the reader expects.
    fn unset_shape(&self, expected: &PartialShape) -> Result<Shape> {
        let shape = merged(&self.element_shape, expected)?;
        let like_others = || self.latest_shape.clone().filter(|other| shape.admits(other));
        shape
            .known()
            .or_else(like_others)
            .ok_or_else(|| error!(InvalidArgument, "an unset element's shape {shape} is not fully known"))
    }

    /// An element; zeros if it is unset.
    pub fn get(&self, index: i64, expected: &PartialShape) -> Result<Tensor> {
        match self.item(index)? {
            Some(item) => Ok(item.clone()),
            None if self.dtype == DType::Variant => Ok(Self::new(DType::Variant, PartialShape(None)).into_tensor()),
            None => Tensor::zeros(self.dtype, self.unset_shape(expected)?),
        }
    }

    /// Replaces an element. With `grows`, the list is first made long enough.
    pub fn set(&mut self, index: i64, item: Tensor, grows: bool) -> Result<()> {
        let fits = item.dtype() == self.dtype && self.element_shape.admits(item.shape());
        ensure!(fits, "a list of {}{} cannot hold {}{}", self.dtype, self.element_shape, item.dtype(), item.shape());
        if grows && index >= self.length() as i64 {
            self.resize(index.saturating_add(1))?;
        }
        self.item(index)?;
        self.latest_shape = Some(item.shape().clone());
        self.items.set_mut(index as usize, Some(item));
        Ok(())
    }

    /// Adds an element at the end.
    pub fn push(&mut self, item: Tensor) -> Result<()> {
        let length = self.length() as i64;
        ensure!(self.limit < 0 || length < self.limit, "it is full: its limit is {} elements", self.limit);
        self.set(length, item, true)
    }

    /// Adds the elements of another list, set or not.
    pub fn append(&mut self, other: &Self) -> Result<()> {
        let start = self.length() as i64;
        self.resize(start + other.length() as i64)?;
        (start..)
            .zip(&other.items)
            .try_for_each(|(index, item)| item.clone().map_or(Ok(()), |item| self.set(index, item, false)))
    }

    /// Some elements, along a new first axis.
    pub fn gather(&self, indices: impl IntoIterator<Item = i64>, expected: &PartialShape) -> Result<Tensor> {
        if self.dtype == DType::Variant {
            return variants::stack(
                &indices.into_iter().map(|index| self.get(index, expected)).collect::<Result<Vec<_>>>()?,
            );
        }
        let row = |index| self.get(index, expected).and_then(|item| item.reshape([&[1], &item.shape()[..]].concat()));
        let rows = indices.into_iter().map(row).collect::<Result<Vec<_>>>()?;
        if rows.is_empty() {
            return Tensor::zeros(self.dtype, [&[0], &self.unset_shape(expected)?[..]].concat());
        }
        Tensor::concat_rows(&rows)
    }

    /// The elements joined along their first axis, and the length of each. `unset_length` is that of an unset one.
    pub fn concat(&self, inner: &PartialShape, unset_length: impl Fn(usize) -> Option<usize>) -> Result<[Tensor; 2]> {
        let like_others =
            self.latest_shape.as_ref().and_then(|shape| shape.get(1..)).map(|sizes| PartialShape::from(&sizes.into()));
        let inner = &merged(inner, &like_others.unwrap_or_default())?;
        let expected = |length| PartialShape(inner.0.as_ref().map(|inner| [&[length], &inner[..]].concat()));
        let parts = (0..self.length()).map(|index| self.get(index as i64, &expected(unset_length(index))));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let joined = match parts.is_empty() {
            true => Tensor::zeros(
                self.dtype,
                expected(Some(0))
                    .known()
                    .ok_or_else(|| error!(InvalidArgument, "an empty list's shape is not known"))?,
            )?,
            false => Tensor::concat_rows(&parts)?,
        };
        Ok([joined, Tensor::vector(&Vec::from_iter(parts.iter().map(|part| part.shape()[0] as i64)))])
    }

    /// A list of the same length whose set elements are zeros.
    pub fn zeros_like(&self) -> Result<Self> {
        let zeros = |item: &Tensor| match item.dtype() {
            DType::Variant => Ok(Self::of(item)?.zeros_like()?.into_tensor()),
            dtype => Tensor::zeros(dtype, item.shape()),
        };
        let items = self.items.iter().map(|item| item.as_ref().map(zeros).transpose()).collect::<Result<_>>()?;
        Ok(Self { items, ..self.clone() })
    }

    /// Adds to an element, which counts as zeros if it is unset.
    pub fn add_to(&mut self, index: i64, term: &Tensor) -> Result<()> {
        let sum = match self.item(index)? {
            None => term.clone(),
            Some(held) if held.dtype() == DType::Variant => Self::of(held)?.plus(Self::of(term)?)?.into_tensor(),
            Some(held) => eval::evaluate(&Prim::Binary(BinaryOp::Add), &[held.clone(), term.clone()])?,
        };
        self.set(index, sum, false)
    }

    /// The sum of two lists, element by element. An empty one counts as zeros, as a missing optional value does.
    pub fn plus(&self, other: &Self) -> Result<Self> {
        let (mut sum, shorter) =
            if self.length() >= other.length() { (self.clone(), other) } else { (other.clone(), self) };
        if shorter.length() > 0 && shorter.length() != sum.length() {
            bail!(InvalidArgument, "cannot add lists of {} and {} elements", self.length(), other.length());
        }
        (0..)
            .zip(&shorter.items)
            .try_for_each(|(index, item)| item.as_ref().map_or(Ok(()), |term| sum.add_to(index, term)))?;
        Ok(sum)
    }
}

/// The elements of a tensor along its first axis, sharing its memory.
pub fn unstack(tensor: &Tensor) -> Result<Vec<Tensor>> {
    if let Some(rows) = variants::unstack(tensor) {
        return Ok(rows);
    }
    let Some((&rows, element)) = tensor.shape().split_first() else {
        bail!(InvalidArgument, "a scalar has no elements to list")
    };
    ensure!(rows <= MAX_LENGTH, "a list has at most {MAX_LENGTH} elements, not {rows}");
    (0..rows).map(|row| tensor.rows(row..row + 1)?.reshape(element)).collect()
}
