//! The coordinates of a sparse tensor's entries, as values.

use ringstep_ir::Expr;
use ringstep_tensor::{Result, Tensor, ensure};

use crate::Lowering;
use crate::families::common::expect_rank;

/// A matrix with one row for each entry.
#[derive(Default)]
pub(super) struct Places {
    all: Vec<i64>,
    pub rank: usize,
    pub count: usize,
}

/// Entries in the order of their places, in runs that share one.
pub(super) struct Groups {
    pub order: Vec<usize>,
    /// The group of each entry.
    pub of_entry: Vec<usize>,
    /// The first entry of each group.
    pub firsts: Vec<usize>,
}

impl Places {
    pub fn new(rank: usize) -> Self {
        Self { rank, ..Self::default() }
    }

    pub fn input(cx: &mut Lowering, index: usize) -> Result<Self> {
        let matrix = cx.input(index)?;
        expect_rank(matrix, 2, "the indices")?;
        Ok(Self { all: cx.ints(index)?, rank: matrix.size(1)?, count: matrix.size(0)? })
    }

    pub fn push(&mut self, place: impl IntoIterator<Item = i64>) {
        self.all.extend(place);
        self.count += 1;
    }

    #[inline]
    pub fn get(&self, entry: usize) -> &[i64] {
        &self.all[entry * self.rank..][..self.rank]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[i64]> + Clone {
        (0..self.count).map(|entry| self.get(entry))
    }

    /// These entries and then the others.
    pub fn followed_by(mut self, others: &Self) -> Result<Self> {
        ensure!(self.rank == others.rank, "indices of rank {} and {} do not fit", self.rank, others.rank);
        self.all.extend_from_slice(&others.all);
        self.count += others.count;
        Ok(self)
    }

    /// Only some axes.
    pub fn along(&self, axes: impl Iterator<Item = usize> + Clone) -> Self {
        let all = self.iter().flat_map(|place| axes.clone().map(|axis| place[axis])).collect();
        Self { all, rank: axes.count(), count: self.count }
    }

    /// Only some entries.
    pub fn picked(&self, entries: &[usize]) -> Self {
        let mut all = Vec::with_capacity(entries.len() * self.rank);
        for &entry in entries {
            all.extend(self.get(entry).iter().copied());
        }
        Self { all, rank: self.rank, count: entries.len() }
    }

    pub fn check_within(&self, shape: &[usize]) -> Result<()> {
        let is_inside = |place: &&[i64]| place.iter().zip(shape).all(|(&at, &size)| (0..size as i64).contains(&at));
        let outside = self.iter().find(|place| !is_inside(place));
        ensure!(outside.is_none(), "the index {:?} is outside the shape {shape:?}", outside.unwrap_or_default());
        Ok(())
    }

    pub fn order(&self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.count);
        order.sort_by_key(|&entry| self.get(entry));
        order
    }

    pub fn groups(&self) -> Groups {
        let mut groups = Groups { order: self.order(), of_entry: vec![0; self.count], firsts: Vec::new() };
        for run in groups.order.chunk_by(|&a, &b| self.get(a) == self.get(b)) {
            run.iter().for_each(|&entry| groups.of_entry[entry] = groups.firsts.len());
            groups.firsts.push(run[0]);
        }
        groups
    }

    pub fn tensor(&self) -> Result<Tensor> {
        Tensor::new([self.count, self.rank], &self.all)
    }

    /// Outputs a sparse tensor with these places.
    pub fn output<'b>(&self, cx: &mut Lowering<'_, 'b>, values: Expr<'b>, shape: &[usize]) -> Result<()> {
        cx.output_constant(self.tensor()?)?;
        cx.output(values)?;
        cx.output(super::vector(cx, shape)?)
    }
}
