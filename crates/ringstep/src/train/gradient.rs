//! A variable's gradient as Keras's optimizers see it, and their ways to clip it.

use ringstep_ir::{BinaryOp, Expr, Indexing, Prim};
use ringstep_tensor::{DType, Result, ensure};
use serde::Serialize;

/// A bound on the gradients of each step, over the whole batch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub enum Clipping {
    /// Keras's `global_clipnorm`: all gradients are scaled together, so that their norm is at most this.
    #[serde(rename = "global_clipnorm")]
    GlobalNorm(f64),
    /// Keras's `clipnorm`: each variable's gradient is scaled so that its norm is at most this.
    #[serde(rename = "clipnorm")]
    Norm(f64),
    /// Keras's `clipvalue`: no element is further than this from zero.
    #[serde(rename = "clipvalue")]
    Value(f64),
}

impl Clipping {
    pub(super) fn check(self) -> Result<()> {
        let (Self::GlobalNorm(bound) | Self::Norm(bound) | Self::Value(bound)) = self;
        ensure!(bound > 0.0 && bound.is_finite(), "the bound for clipping must be finite and positive, but is {bound}");
        Ok(())
    }

    pub(super) fn apply<'b>(self, gradients: Vec<Gradient<'b>>) -> Result<Vec<Gradient<'b>>> {
        let scale = |squares: Expr<'b>, bound: f64| bound / squares.sqrt().max(bound);
        match self {
            Self::GlobalNorm(bound) => {
                let squares = gradients.iter().map(Gradient::squared_norm).collect::<Result<Vec<_>>>()?;
                let Some(total) = squares.into_iter().reduce(|sum, term| sum + term.cast(sum.dtype())) else {
                    return Ok(gradients);
                };
                // Here Keras adds an embedding's rows up, where it otherwise keeps them apart.
                let scaled = |dense: Expr<'b>| dense * scale(total, bound).cast(dense.dtype());
                Ok(gradients.iter().map(|each| Gradient { dense: scaled(each.dense), rows: None }).collect())
            }
            Self::Norm(bound) => {
                let clip = |gradient: &Gradient<'b>| {
                    let scale = scale(gradient.squared_norm()?, bound).cast(gradient.dense.dtype());
                    gradient.map(|part| part * scale)
                };
                gradients.iter().map(clip).collect()
            }
            Self::Value(bound) => gradients.iter().map(|each| each.map(|part| part.min(bound).max(-bound))).collect(),
        }
    }
}

/// Indices into a table's first axis, and the row for each.
type Rows<'b> = (Expr<'b>, Expr<'b>);

pub struct Gradient<'b> {
    pub dense: Expr<'b>,
    /// The rows that make it up, if all of it comes from looking up rows.
    rows: Option<Vec<Rows<'b>>>,
}

impl<'b> Gradient<'b> {
    pub fn new(dense: Expr<'b>) -> Self {
        Self { dense, rows: rows_of(dense) }
    }

    /// `table + map(self)`. As in Keras, rows are mapped one by one, and only then are those with one index added.
    pub fn add_to(&self, table: Expr<'b>, map: impl Fn(Expr<'b>) -> Expr<'b>) -> Result<Expr<'b>> {
        let Some(rows) = &self.rows else { return Ok(table + map(self.dense)) };
        rows.iter().try_fold(table, |table, &(indices, rows)| {
            table.scatter(indices, map(rows), Indexing::default(), Some(BinaryOp::Add))
        })
    }

    /// Maps each element, or each of its rows.
    pub fn map(&self, map: impl Fn(Expr<'b>) -> Expr<'b>) -> Result<Self> {
        let Some(rows) = &self.rows else { return Ok(Self { dense: map(self.dense), rows: None }) };
        let dense = self.add_to(self.dense.builder().zeros(&self.dense.ty())?, &map)?;
        Ok(Self { dense, rows: Some(rows.iter().map(|&(indices, rows)| (indices, map(rows))).collect()) })
    }

    /// The sum of the squares, in at least single precision.
    fn squared_norm(&self) -> Result<Expr<'b>> {
        let dtype = if self.dense.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        let sum = |values: Expr<'b>| values.cast(dtype).square().reduce_all(BinaryOp::Add);
        let Some(rows) = &self.rows else { return sum(self.dense) };
        rows[1..].iter().try_fold(sum(rows[0].1)?, |total, &(_, rows)| Ok(total + sum(rows)?))
    }
}

fn rows_of(gradient: Expr<'_>) -> Option<Vec<Rows<'_>>> {
    let (mut rows, mut pending) = (Vec::new(), vec![gradient]);
    while let Some(term) = pending.pop() {
        if let Some(terms) = term.operands_if(|prim| *prim == Prim::Binary(BinaryOp::Add)) {
            pending.extend(terms);
            continue;
        }
        let scatter = term.operands_if(|prim| *prim == Prim::Scatter(Indexing::default(), Some(BinaryOp::Add)))?;
        rows.push(scatter[0].is_all(0.0).then(|| (scatter[1], scatter[2]))?);
    }
    Some(rows)
}
