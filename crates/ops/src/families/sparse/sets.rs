//! The rows of a tensor's last axis as sets, and as sequences to compare.

use ringstep_ir::Expr;
use ringstep_tensor::{DType, Result, Shape, Tensor, ensure};

use super::Sparse;
use super::places::Places;
use crate::Kernel::Host;
use crate::Lowering;
use crate::families::gather::picked;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    let mut op = |declaration, lower| ops.declare(declaration, Host(lower));
    op(
        "DenseToDenseSetOperation(set1: T, set2: T) -> (result_indices: int64, result_values: T, \
         result_shape: int64) {set_operation: string, validate_indices: bool = true, T: type}",
        |cx| {
            let sides = [Side::dense(cx, 0)?, Side::dense(cx, 1)?];
            combine(cx, sides)
        },
    );
    op(
        "DenseToSparseSetOperation(set1: T, set2_indices: int64, set2_values: T, set2_shape: int64) \
         -> (result_indices: int64, result_values: T, result_shape: int64) {set_operation: string, \
         validate_indices: bool = true, T: type}",
        |cx| {
            let sides = [Side::dense(cx, 0)?, Side::sparse(cx, 1)?];
            combine(cx, sides)
        },
    );
    op(
        "SparseToSparseSetOperation(set1_indices: int64, set1_values: T, set1_shape: int64, set2_indices: int64, \
         set2_values: T, set2_shape: int64) -> (result_indices: int64, result_values: T, result_shape: int64) \
         {set_operation: string, validate_indices: bool = true, T: type}",
        |cx| {
            let sides = [Side::sparse(cx, 0)?, Side::sparse(cx, 3)?];
            combine(cx, sides)
        },
    );
    op(
        "SetSize(set_indices: int64, set_values: T, set_shape: int64) -> (size: int32) \
         {validate_indices: bool = true, T: type}",
        |cx| {
            let Side { rows, values, outer } = Side::sparse(cx, 0)?;
            let (symbols, mut sizes) = (symbols(values)?, Tensor::zeros(DType::I32, &outer)?);
            let mut members = Vec::from_iter(rows.iter().map(|row| position(row, &outer)).zip(symbols));
            members.sort_unstable();
            members.dedup();
            let counts = sizes.values_mut::<i32>()?;
            members.into_iter().for_each(|(row, _)| counts[row] += 1);
            cx.output_constant(sizes)
        },
    );
    op(
        "EditDistance(hypothesis_indices: int64, hypothesis_values: T, hypothesis_shape: int64, \
         truth_indices: int64, truth_values: T, truth_shape: int64) -> (output: float32) {normalize: bool = true, \
         T: type}",
        edit_distances,
    );
}

/// Values in rows.
struct Side<'b> {
    /// The place of each value, without the last axis.
    rows: Places,
    values: Expr<'b>,
    /// The shape without the last axis.
    outer: Shape,
}

fn outer_shape(shape: &Shape) -> Result<Shape> {
    ensure!(shape.rank() >= 2, "the rank must be at least 2, unlike that of {shape}");
    Ok(shape[..shape.rank() - 1].into())
}

fn position(place: &[i64], shape: &Shape) -> usize {
    place.iter().zip(shape.iter()).fold(0, |position, (&at, size)| position * size + at as usize)
}

impl<'b> Side<'b> {
    fn dense(cx: &mut Lowering<'_, 'b>, index: usize) -> Result<Self> {
        let values = cx.input(index)?;
        let (outer, strides) = (outer_shape(&values.shape())?, values.shape().strides());
        let mut rows = Places::new(outer.rank());
        (0..values.count())
            .for_each(|at| rows.push(outer.iter().zip(&strides).map(|(size, stride)| (at / stride % size) as i64)));
        Ok(Self { rows, values: values.reshape([values.count()])?, outer })
    }

    fn sparse(cx: &mut Lowering<'_, 'b>, first: usize) -> Result<Self> {
        let (Sparse { values, shape, .. }, places) = (Sparse::input(cx, first)?, Places::input(cx, first)?);
        let outer = outer_shape(&shape)?;
        let validates = cx.attr_or("validate_indices", false)?;
        places.check_within(if validates { &shape } else { &outer })?;
        ensure!(!validates || places.iter().is_sorted_by(|a, b| a < b), "an index is repeated or out of order");
        Ok(Self { rows: places.along(0..outer.rank()), values, outer })
    }
}

/// A number for each value, in the order of the values. Floats are only told apart.
fn symbols(values: Expr) -> Result<Vec<i64>> {
    let Some(values) = values.known()? else { return Ok(Vec::new()) };
    let Ok(texts) = values.strings() else {
        let bits = |value: f64| (value + 0.0).to_bits() as i64;
        ensure!(!values.dtype().is_complex(), "complex values are not supported");
        return if values.dtype().is_float() {
            Ok(values.to_vec()?.into_iter().map(bits).collect())
        } else {
            values.to_vec()
        };
    };
    let mut distinct = Vec::from_iter(texts);
    distinct.sort_unstable();
    distinct.dedup();
    Ok(texts.iter().map(|text| distinct.partition_point(|other| *other < text) as i64).collect())
}

/// The entries of two sides as one list.
struct Merged<'b> {
    rows: Places,
    values: Expr<'b>,
    symbols: Vec<i64>,
    /// The entries from here on are the second side's.
    boundary: usize,
}

impl<'b> Merged<'b> {
    fn of([first, second]: [Side<'b>; 2]) -> Result<Self> {
        let (values, boundary) = (Expr::concat(&[first.values, second.values], 0)?, first.rows.count);
        Ok(Self { rows: first.rows.followed_by(&second.rows)?, values, symbols: symbols(values)?, boundary })
    }

    /// Visits the entries of each row that has any, in order.
    fn for_each_row(&self, mut visit: impl FnMut(&[i64], &mut [usize])) {
        let mut order = self.rows.order();
        order
            .chunk_by_mut(|&a, &b| self.rows.get(a) == self.rows.get(b))
            .for_each(|row| visit(self.rows.get(row[0]), row));
    }
}

fn combine<'b>(cx: &mut Lowering<'_, 'b>, sides: [Side<'b>; 2]) -> Result<()> {
    let outer = sides[0].outer.clone();
    ensure!(
        outer == sides[1].outer,
        "the sets lie in the shapes {outer} and {}, which must be the same",
        sides[1].outer
    );
    // Whether to keep what is only in the first set, only in the second, and in both.
    let operations = [
        ("a-b", [true, false, false]),
        ("b-a", [false, true, false]),
        ("intersection", [false, false, true]),
        ("union", [true; 3]),
    ];
    let (keeps, merged) = (cx.choice("set_operation", &operations)?, Merged::of(sides)?);
    let (mut places, mut kept, mut widest) = (Places::new(outer.rank() + 1), Vec::new(), 0);
    merged.for_each_row(|row, entries| {
        entries.sort_by_key(|&entry| merged.symbols[entry]);
        let start = kept.len();
        for alike in entries.chunk_by(|&a, &b| merged.symbols[a] == merged.symbols[b]) {
            let (in_first, in_second) = (alike[0] < merged.boundary, alike[alike.len() - 1] >= merged.boundary);
            if keeps[usize::from(in_first) + 2 * usize::from(in_second) - 1] {
                places.push(row.iter().copied().chain([(kept.len() - start) as i64]));
                kept.push(alike[0]);
            }
        }
        widest = widest.max(kept.len() - start);
    });
    places.output(cx, picked(merged.values, &kept)?, &[&outer[..], &[widest]].concat())
}

fn edit_distances(cx: &mut Lowering) -> Result<()> {
    let (sides, normalizes) = ([Side::sparse(cx, 0)?, Side::sparse(cx, 3)?], cx.attr("normalize")?);
    let shape: Shape = sides[0].outer.iter().zip(sides[1].outer.iter()).map(|(&a, &b)| a.max(b)).collect();
    let (merged, mut result) = (Merged::of(sides)?, Tensor::zeros(DType::F32, &shape)?);
    let (distances, mut costs) = (result.values_mut::<f32>()?, Vec::new());
    merged.for_each_row(|row, entries| {
        let (guess, truth) = entries.split_at(entries.partition_point(|&entry| entry < merged.boundary));
        // The cost of turning what was read of the guess into each prefix of the truth.
        costs.clear();
        costs.extend(0..=truth.len());
        for &guessed in guess {
            let mut diagonal = costs[0];
            costs[0] += 1;
            for (at, &wanted) in truth.iter().enumerate() {
                let replaced = diagonal + usize::from(merged.symbols[guessed] != merged.symbols[wanted]);
                diagonal = costs[at + 1];
                costs[at + 1] = replaced.min(diagonal.min(costs[at]) + 1);
            }
        }
        distances[position(row, &shape)] =
            costs[truth.len()] as f32 / if normalizes { truth.len() as f32 } else { 1.0 };
    });
    cx.output_constant(result)
}
