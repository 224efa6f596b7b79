//! Routines: what a library computes for each item of a batch, such as a spectrum or a factorization.

use std::fmt::{self, Debug, Formatter};
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use ringstep_tensor::{Result, bail, ensure};
use smallvec::SmallVec;

use crate::eval::copy_strided;
use crate::{Expr, Layout, Prim, Type};

type Compute = dyn Fn(&[&[u8]], &mut [u8]) + Send + Sync;
type Gradient = dyn for<'b> Fn(&[Expr<'b>], Expr<'b>, Expr<'b>) -> Result<Vec<Expr<'b>>> + Send + Sync;

/// A pure function that never fails, from one item of each operand to one item of the result.
///
/// The operands and the result all begin with the same batch axes, and an item is what the other axes hold. So items
/// can be divided among replicas and threads in any way, and give the same bits.
pub struct Routine {
    /// Routines with the same name and types compute the same.
    name: String,
    /// The type of an item of each operand.
    items: Vec<Type>,
    /// How many operands have the batch axes. Every item sees the whole of those that follow.
    pub(crate) mapped: usize,
    result: Type,
    /// Roughly the multiply-adds for an item.
    cost: usize,
    compute: Box<Compute>,
    takes_many: bool,
    /// Whether `compute` takes the columns of an item, which has the same type in the one operand and the result.
    takes_columns: bool,
    gradient: Option<Box<Gradient>>,
}

impl Routine {
    /// The routine whose `compute` fills one item of the type `result`, given one item of each operand.
    pub fn new(
        name: impl Into<String>,
        result: Type,
        compute: impl Fn(&[&[u8]], &mut [u8]) + Send + Sync + 'static,
    ) -> Self {
        let (name, cost, compute) = (name.into(), result.count(), Box::new(compute));
        let (takes_many, takes_columns) = (false, false);
        Self { name, items: Vec::new(), mapped: 0, result, cost, compute, takes_many, takes_columns, gradient: None }
    }

    /// Says that `compute` takes any number of consecutive items at once.
    #[must_use]
    pub fn taking_many(self) -> Self {
        Self { takes_many: true, ..self }
    }

    /// Says that each element of the result takes about this many multiply-adds.
    #[must_use]
    pub fn costing(self, per_element: usize) -> Self {
        Self { cost: self.result.count().saturating_mul(per_element), ..self }
    }

    /// Gives it a way from `(operands, result, result's gradient)` to the gradients of the leading operands.
    #[must_use]
    pub fn with_gradient(
        self,
        gradient: impl for<'b> Fn(&[Expr<'b>], Expr<'b>, Expr<'b>) -> Result<Vec<Expr<'b>>> + Send + Sync + 'static,
    ) -> Self {
        Self { gradient: Some(Box::new(gradient)), ..self }
    }

    /// Applies it to `operands`, which begin with this many batch axes, and to the whole of `shared` after those.
    pub fn over<'b>(self, batch_rank: usize, operands: &[Expr<'b>], shared: &[Expr<'b>]) -> Result<Expr<'b>> {
        operands[0].builder().status()?;
        let item = |x: &Expr| Type::new(x.dtype(), x.shape().get(batch_rank..).unwrap_or_default());
        let items = operands.iter().map(item).chain(shared.iter().map(|x| x.ty())).collect();
        let routine = Arc::new(Self { items, mapped: operands.len(), ..self });
        operands[0].builder().emit(Prim::Routine(routine), &[operands, shared].concat())
    }

    /// Applies it along one axis of `x`. It must take many vectors, and unless the axis is the last, keep their type.
    pub fn along(self, axis: usize, x: Expr<'_>) -> Result<Expr<'_>> {
        if axis == x.last_axis()? {
            return self.over(axis, &[x], &[]);
        }
        let fits = self.takes_many && self.result == Type::new(x.dtype(), [x.size(axis)?]);
        ensure!(fits, "{self:?} cannot run along axis {axis} of {}", x.ty());
        let (result, cost) =
            (Type::new(x.dtype(), &x.shape()[axis..]), self.cost.saturating_mul(x.shape().around(axis)[2]));
        Self { result, cost, takes_columns: true, ..self }.over(axis, &[x], &[])
    }

    /// The rows and columns of an item, if it runs along an inner axis.
    pub fn sides(&self) -> Option<[usize; 2]> {
        self.takes_columns.then(|| self.result.shape.around(0)).map(|[_, rows, columns]| [rows, columns])
    }

    /// Computes some columns of such an item, which are laid out as rows.
    pub fn run_columns(&self, x: &[u8], result: &mut [u8]) {
        (self.compute)(&[x], result);
    }

    /// The number of batch axes of a result of this type.
    pub(crate) fn batch_rank(&self, result: &Type) -> usize {
        result.shape.rank() - self.result.shape.rank()
    }

    /// Whether every operand has the batch axes.
    pub(crate) fn maps_all(&self) -> bool {
        self.mapped == self.items.len()
    }

    /// The number of items in a result of this type, and roughly the multiply-adds for each.
    pub fn work(&self, result: &Type) -> [usize; 2] {
        [result.count() / self.result.count().max(1), self.cost]
    }

    pub(crate) fn infer(&self, operands: &[&Type]) -> Result<Type> {
        ensure!(operands.len() == self.items.len(), "{self:?} takes {} operands", self.items.len());
        let first = &operands[0].shape;
        let batch = &first[..first.rank().saturating_sub(self.items[0].shape.rank())];
        let whole = |item: &Type, batch: &[usize]| Type::new(item.dtype, [batch, &item.shape[..]].concat());
        for (index, (&operand, item)) in operands.iter().zip(&self.items).enumerate() {
            let expected = whole(item, if index < self.mapped { batch } else { &[] });
            ensure!(*operand == expected && item.dtype.is_plain(), "{self:?} takes {expected}, not {operand}");
        }
        Ok(whole(&self.result, batch))
    }

    /// Computes some of the items of whole `operands`. `result` holds only those.
    pub fn run(&self, operands: &[&[u8]], items: Range<usize>, result: &mut [u8]) {
        if let Some([rows, columns]) = self.sides() {
            let (size, len) = (self.result.dtype.size(), result.len());
            let turned = |[rows, columns]: [usize; 2]| {
                Layout::contiguous(&[items.len(), rows, columns].into()).through(&Prim::Transpose([0, 2, 1][..].into()))
            };
            let [there, back] = [[rows, columns], [columns, rows]].map(|sides| turned(sides).expect("it is a view"));
            let mut computed = vec![0u64; len.div_ceil(8)];
            let computed = &mut bytemuck::cast_slice_mut(&mut computed)[..len];
            copy_strided(size, &operands[0][items.start * self.result.bytes()..][..len], &there, 0, result);
            self.run_columns(result, computed);
            return copy_strided(size, computed, &back, 0, result);
        }
        let run = |items: Range<usize>, result: &mut [u8]| {
            let parts = operands.iter().zip(&self.items).enumerate().map(|(index, (bytes, item))| {
                if index < self.mapped { &bytes[items.start * item.bytes()..items.end * item.bytes()] } else { bytes }
            });
            (self.compute)(&parts.collect::<SmallVec<[_; 6]>>(), result);
        };
        if self.takes_many {
            return run(items, result);
        }
        items.zip(result.chunks_mut(self.result.bytes())).for_each(|(item, result)| run(item..item + 1, result));
    }

    pub(crate) fn gradient<'b>(
        &self,
        operands: &[Expr<'b>],
        index: usize,
        y: Expr<'b>,
        dy: Expr<'b>,
    ) -> Result<Expr<'b>> {
        let gradients = self.gradient.as_ref().map(|gradient| gradient(operands, y, dy)).transpose()?;
        match gradients.unwrap_or_default().get(index) {
            Some(&gradient) => Ok(gradient),
            None => bail!(Unimplemented, "{self:?} has no gradient for its operand {index}"),
        }
    }

    fn identity(&self) -> (&str, &[Type], usize, &Type) {
        (&self.name, &self.items, self.mapped, &self.result)
    }
}

impl PartialEq for Routine {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Routine {}

impl Hash for Routine {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl Debug for Routine {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}
