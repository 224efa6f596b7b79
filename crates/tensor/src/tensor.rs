//! The dense tensor.

use std::any::Any;
use std::fmt;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use crate::storage::Storage;
use crate::{
    AlignedBytes, Bool, ByteString, DType, Element, Result, Shape, bail, dispatch, ensure, error, fits_in_memory,
};

/// A dense row-major array. Clones share memory, and a write copies it first if it is shared.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Shape,
    pub(crate) storage: Arc<Storage>,
    /// Elements of `storage` before this tensor's first.
    pub(crate) start: usize,
}

impl Tensor {
    #[inline]
    pub(crate) fn over(dtype: DType, shape: Shape, storage: Storage) -> Self {
        Self { dtype, shape, storage: Arc::new(storage), start: 0 }
    }

    /// A tensor of zeros, or of empty strings.
    pub fn zeros(dtype: DType, shape: impl Into<Shape>) -> Result<Self> {
        let shape = shape.into();
        shape.check()?;
        let storage = match dtype {
            DType::Resource | DType::Variant => bail!(InvalidArgument, "a {dtype} tensor has no zero value"),
            DType::String => {
                let mut strings = Vec::new();
                let fits = fits_in_memory(shape.count() * size_of::<ByteString>());
                if !fits || strings.try_reserve_exact(shape.count()).is_err() {
                    bail!(ResourceExhausted, "cannot allocate strings of shape {shape}");
                }
                strings.resize(shape.count(), ByteString::default());
                Storage::Strings(strings)
            }
            _ => Storage::Owned(AlignedBytes::zeroed(shape.count() * dtype.size())?),
        };
        Ok(Self::over(dtype, shape, storage))
    }

    /// A tensor of a plain dtype whose elements may hold anything, for a caller that overwrites all of them.
    pub fn unfilled(dtype: DType, shape: impl Into<Shape>) -> Result<Self> {
        let shape = shape.into();
        shape.check()?;
        ensure!(dtype.is_plain(), "{dtype} elements are not plain bytes");
        let bytes = AlignedBytes::recycled(shape.count() * dtype.size())?;
        Ok(Self::over(dtype, shape, Storage::Owned(bytes)))
    }

    /// A copy of `values` with this shape.
    pub fn new<T: Element>(shape: impl Into<Shape>, values: &[T]) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(values))
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::new([], &[value]).expect("one element fits in memory")
    }

    /// A tensor of rank 1.
    pub fn vector<T: Element>(values: &[T]) -> Self {
        Self::new([values.len()], values).expect("a copy of a slice fits in memory")
    }

    /// A tensor of a plain dtype whose bytes `fill` writes, starting from zeros.
    #[inline]
    pub fn filled_by(dtype: DType, shape: Shape, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        shape.check()?;
        ensure!(dtype.is_plain(), "{dtype} elements are not plain bytes");
        let mut bytes = AlignedBytes::zeroed(shape.count() * dtype.size())?;
        fill(&mut bytes)?;
        Ok(Self::over(dtype, shape, Storage::Owned(bytes)))
    }

    /// A copy of little-endian element bytes.
    pub fn from_bytes(dtype: DType, shape: impl Into<Shape>, bytes: &[u8]) -> Result<Self> {
        let shape = shape.into();
        check_length(dtype, &shape, bytes.len())?;
        let mut owned = AlignedBytes::zeroed(bytes.len())?;
        owned.copy_from_slice(bytes);
        Ok(Self::over(dtype, shape, Storage::Owned(owned)))
    }

    /// A tensor over bytes that `owner` keeps alive. They are copied only if they are misaligned for the dtype.
    pub fn from_owner(
        dtype: DType,
        shape: impl Into<Shape>,
        owner: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (shape, owner) = (shape.into(), Box::new(owner));
        let bytes = (*owner).as_ref();
        check_length(dtype, &shape, bytes.len())?;
        if !bytes.as_ptr().addr().is_multiple_of(dtype.size()) {
            return Self::from_bytes(dtype, shape, bytes);
        }
        Ok(Self::over(dtype, shape, Storage::Foreign(owner)))
    }

    /// A string tensor.
    pub fn from_strings(shape: impl Into<Shape>, strings: Vec<ByteString>) -> Result<Self> {
        let shape = shape.into();
        shape.check()?;
        ensure!(shape.count() == strings.len(), "{} strings do not fill the shape {shape}", strings.len());
        Ok(Self::over(DType::String, shape, Storage::Strings(strings)))
    }

    /// A string tensor of rank 0.
    pub fn string(text: impl Into<Vec<u8>>) -> Self {
        Self::over(DType::String, Shape::scalar(), Storage::Strings(vec![text.into().into()]))
    }

    /// A scalar handle to a resource, such as a variable.
    pub fn resource(object: Arc<dyn Any + Send + Sync>) -> Self {
        Self::over(DType::Resource, Shape::scalar(), Storage::Object(object))
    }

    /// A scalar that holds a value of any kind, such as a list of tensors.
    pub fn variant(object: Arc<dyn Any + Send + Sync>) -> Self {
        Self::over(DType::Variant, Shape::scalar(), Storage::Object(object))
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The number of elements.
    #[inline]
    pub fn count(&self) -> usize {
        self.shape.count()
    }

    /// The length of its [bytes](Self::bytes), wherever they are.
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.count() * self.dtype.size()
    }

    #[inline]
    pub(crate) fn byte_range(&self) -> Range<usize> {
        self.start * self.dtype.size()..(self.start + self.count()) * self.dtype.size()
    }

    /// The elements' bytes; none unless the dtype is plain.
    ///
    /// # Panics
    /// If they are in a device's memory and cannot be copied from it, which [`fetch`](Self::fetch) finds out first.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match &*self.storage {
            Storage::Owned(bytes) => &bytes[self.byte_range()],
            Storage::Foreign(owner) => &(**owner).as_ref()[self.byte_range()],
            Storage::Shelved(shelf) => shelf.bytes(self.byte_range()),
            Storage::Device(resident) => &resident.bytes()[self.byte_range()],
            Storage::Strings(_) | Storage::Object(_) => &[],
        }
    }

    /// Whether nothing else sees this tensor's bytes, so that writing needs no copy.
    pub fn is_exclusive(&mut self) -> bool {
        matches!(Arc::get_mut(&mut self.storage), Some(Storage::Owned(_)))
    }

    /// The elements' bytes for writing, after a copy if they were shared.
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        if !self.is_exclusive() {
            self.fetch()?;
            let copy = |mut rest: &mut [u8]| Ok(self.pieces().try_for_each(|piece| rest.write_all(piece))?);
            *self = Self::filled_by(self.dtype, self.shape.clone(), copy)?;
        }
        let range = self.byte_range();
        match Arc::get_mut(&mut self.storage) {
            Some(Storage::Owned(bytes)) => Ok(&mut bytes[range]),
            _ => unreachable!("a fresh copy is exclusive"),
        }
    }

    fn expect(&self, dtype: DType) -> Result<()> {
        ensure!(self.dtype == dtype, "expected {dtype} but the tensor is {}", self.dtype);
        Ok(())
    }

    /// The elements, which must be of type `T`.
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        self.expect(T::DTYPE)?;
        self.fetch()?;
        Ok(bytemuck::cast_slice(self.bytes()))
    }

    /// The elements for writing, after a copy if they were shared.
    pub fn values_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        self.expect(T::DTYPE)?;
        Ok(bytemuck::cast_slice_mut(self.bytes_mut()?))
    }

    /// The elements of a string tensor.
    pub fn strings(&self) -> Result<&[ByteString]> {
        match &*self.storage {
            Storage::Strings(strings) => Ok(&strings[self.start..][..self.count()]),
            _ => bail!(InvalidArgument, "expected string but the tensor is {}", self.dtype),
        }
    }

    /// What a resource handle or a variant holds, if it is a `T`.
    pub fn object<T: Any>(&self) -> Option<&T> {
        match &*self.storage {
            Storage::Object(object) => object.downcast_ref(),
            _ => None,
        }
    }

    /// The elements of any plain dtype, converted to `T` as by [`Element::cast`].
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        dispatch!(plain self.dtype, From => Ok(self.values::<From>()?.iter().map(|value| value.cast()).collect()),
            else Err(error!(InvalidArgument, "expected numbers but the tensor is {}", self.dtype)))
    }

    /// The only element, converted to `T`.
    pub fn item<T: Element>(&self) -> Result<T> {
        ensure!(self.count() == 1, "expected one element but the shape is {}", self.shape);
        dispatch!(plain self.dtype, From => Ok(self.values::<From>()?[0].cast()),
            else Err(error!(InvalidArgument, "expected a number but the tensor is {}", self.dtype)))
    }

    /// Every element converted as by [`Element::cast`].
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self.clone());
        }
        self.fetch()?;
        let mut result = Self::zeros(dtype, &self.shape)?;
        Self::cast_bytes(self.dtype, self.bytes(), dtype, result.bytes_mut()?)?;
        Ok(result)
    }

    /// Converts aligned elements of one plain dtype to another, without allocating.
    pub fn cast_bytes(from: DType, source: &[u8], to: DType, target: &mut [u8]) -> Result<()> {
        fn convert<From: Element, To: Element>(source: &[u8], target: &mut [u8]) {
            let pairs =
                bytemuck::cast_slice_mut::<_, To>(target).iter_mut().zip(bytemuck::cast_slice::<_, From>(source));
            pairs.for_each(|(result, value)| *result = value.cast());
        }
        let refusal = || error!(Unimplemented, "cannot cast {from} to {to}");
        dispatch!(plain from, From => dispatch!(plain to, To => convert::<From, To>(source, target), else return Err(refusal())),
            else return Err(refusal()));
        Ok(())
    }

    /// The same elements in another shape, sharing memory.
    pub fn reshape(&self, shape: impl Into<Shape>) -> Result<Self> {
        let shape = shape.into();
        shape.check()?;
        ensure!(shape.count() == self.count(), "cannot reshape {} to {shape}", self.shape);
        Ok(Self { shape, ..self.clone() })
    }

    /// A range along the first axis, sharing memory.
    pub fn rows(&self, range: Range<usize>) -> Result<Self> {
        let fits = self.shape.first().is_some_and(|&rows| range.start <= range.end && range.end <= rows);
        ensure!(fits, "rows {range:?} are outside the shape {}", self.shape);
        let start = self.start + range.start * self.shape.around(0)[2];
        Ok(Self { shape: self.shape.with(0, range.len()), start, ..self.clone() })
    }

    /// Joins tensors along the first axis.
    pub fn concat_rows(parts: &[Self]) -> Result<Self> {
        let Some(first) = parts.first() else { bail!(InvalidArgument, "there are no tensors to join") };
        for part in parts {
            part.expect(first.dtype)?;
            part.fetch()?;
            let agree = part.shape.rank() > 0 && part.shape.get(1..) == first.shape.get(1..);
            ensure!(agree, "cannot join the shapes {} and {} along the first axis", first.shape, part.shape);
        }
        let shape = first.shape.with(0, parts.iter().map(|part| part.shape[0]).sum());
        if first.dtype == DType::String {
            let strings = parts.iter().map(Self::strings).collect::<Result<Vec<_>>>()?;
            return Self::from_strings(shape, strings.concat());
        }
        let mut joined = Self::zeros(first.dtype, shape)?;
        let mut rest = joined.bytes_mut()?;
        for part in parts {
            let (head, tail) = rest.split_at_mut(part.bytes().len());
            head.copy_from_slice(part.bytes());
            rest = tail;
        }
        Ok(joined)
    }

    /// Whether both tensors are views of one allocation, or of a device's copy of it.
    pub fn shares_memory(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.origin(), other.origin())
    }

    /// The first few elements as text, such as `[1, 2, 3, ...]`; a scalar has no brackets.
    pub fn summary(&self, most: usize) -> String {
        let mut shown: Vec<String> = match &*self.storage {
            Storage::Object(_) => vec![format!("<{}>", self.dtype)],
            Storage::Strings(all) => {
                let strings = all[self.start..].iter().take(most.min(self.count()));
                strings.map(|text| format!("{text:?}")).collect()
            }
            _ => dispatch!(plain self.dtype, T => {
                bytemuck::cast_slice::<_, T>(self.bytes()).iter().take(most).map(T::to_string).collect()
            }, else Vec::new()),
        };
        if self.count() > most {
            shown.push("...".into());
        }
        if self.shape.rank() == 0 { shown.concat() } else { format!("[{}]", shown.join(", ")) }
    }
}

fn check_length(dtype: DType, shape: &Shape, length: usize) -> Result<()> {
    shape.check()?;
    ensure!(dtype.is_plain(), "{dtype} elements are not plain bytes");
    ensure!(shape.count() * dtype.size() == length, "{length} bytes do not make a {dtype} tensor of shape {shape}");
    Ok(())
}

impl<T: Element> From<T> for Tensor {
    fn from(value: T) -> Self {
        Self::scalar(value)
    }
}

impl From<bool> for Tensor {
    fn from(value: bool) -> Self {
        Self::scalar(Bool::from(value))
    }
}

/// Tensors are equal when their dtypes, shapes and bits are, so a NaN equals itself.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.dtype == other.dtype
            && self.shape == other.shape
            && match (&*self.storage, &*other.storage) {
                (Storage::Object(ours), Storage::Object(theirs)) => Arc::ptr_eq(ours, theirs),
                (Storage::Strings(_), _) => self
                    .strings()
                    .is_ok_and(|ours| other.strings().is_ok_and(|theirs| std::ptr::eq(ours, theirs) || ours == theirs)),
                _ => std::ptr::eq(self.bytes(), other.bytes()) || self.pieces().eq(other.pieces()),
            }
    }
}

impl Eq for Tensor {}

/// Hashes a prefix only, so that a large constant is cheap to look up.
impl std::hash::Hash for Tensor {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.dtype, &self.shape, &self.bytes()[..self.bytes().len().min(256)]).hash(state);
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{} {}", self.dtype, self.shape, self.summary(8))
    }
}
