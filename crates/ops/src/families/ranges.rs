//! Numbers in even steps: one range, or one for each row of a ragged tensor.

use ringstep_tensor::{DType, Element, Result, Tensor, ensure};

use super::ragged::Splits;
use crate::registry::Registry;
use crate::{Kernel, Lowering};

pub(super) fn declare(ops: &mut Registry) {
    ops.op("Range(start: Tidx, limit: Tidx, delta: Tidx) -> (output: Tidx) {Tidx: type = int32}", range);
    ops.declare(
        "RaggedRange(starts: T, limits: T, deltas: T) -> (rt_nested_splits: Tsplits, rt_dense_values: T) \
         {T: type = int32, Tsplits: type = int64}",
        Kernel::Host(ragged_range),
    );
}

/// The types that steps are counted in.
trait Step: Element {
    /// The length of the range with this start, limit and delta. It is 0 if the steps lead the other way.
    fn count(bounds: [Self; 3]) -> usize;
    fn after(self, steps: usize, delta: Self) -> Self;
}

impl Step for i64 {
    fn count([start, limit, delta]: [Self; 3]) -> usize {
        let is_empty = delta == 0 || (limit > start) != (delta > 0);
        if is_empty { 0 } else { limit.abs_diff(start).div_ceil(delta.unsigned_abs()) as usize }
    }

    fn after(self, steps: usize, delta: Self) -> Self {
        self.wrapping_add(delta.wrapping_mul(steps as i64))
    }
}

macro_rules! float_steps {
    ($($type:ty)*) => {$(
        impl Step for $type {
            fn count([start, limit, delta]: [Self; 3]) -> usize {
                ((limit - start) / delta).ceil() as usize
            }

            fn after(self, steps: usize, delta: Self) -> Self {
                self + steps as Self * delta
            }
        }
    )*};
}

float_steps!(f32 f64);

/// Evaluates an expression with an alias bound to the [`Step`] of a dtype.
macro_rules! with_step {
    ($dtype:expr, $alias:ident => $body:expr) => {
        match $dtype {
            DType::F64 => {
                type $alias = f64;
                $body
            }
            dtype if dtype.is_float() => {
                type $alias = f32;
                $body
            }
            _ => {
                type $alias = i64;
                $body
            }
        }
    };
}

fn range(cx: &mut Lowering) -> Result<()> {
    let (start, limit, delta) = (cx.known(0)?.reshape([])?, cx.known(1)?, cx.known(2)?.reshape([])?);
    let (from, to, step) = (start.item::<f64>()?, limit.item::<f64>()?, delta.item::<f64>()?);
    ensure!(
        (step > 0.0 && from <= to) || (step < 0.0 && from >= to),
        "steps of {step} do not lead from {from} to {to}"
    );
    let len = with_step!(start.dtype(), T => T::count([start.item()?, limit.item()?, delta.item()?]));
    let builder = cx.builder();
    cx.output(builder.iota(start.dtype(), len)? * builder.constant(delta) + builder.constant(start))
}

fn ragged_range(cx: &mut Lowering) -> Result<()> {
    let bounds @ [_, _, deltas] = cx.inputs()?;
    let mut lengths = bounds.iter().filter(|bound| bound.rank() > 0).map(|bound| bound.shape());
    let shape = lengths.next().unwrap_or_else(|| [1].into());
    let fits = shape.rank() == 1 && lengths.all(|other| other == shape);
    ensure!(fits, "the bounds must be scalars or equally long vectors");
    cx.check(deltas.broadcast_to(&shape)?.not_equal(0.0), deltas, "a delta cannot be {}")?;
    let given = [cx.known(0)?, cx.known(1)?, cx.known(2)?];
    let (splits, values) = with_step!(deltas.dtype(), T => spelt_out::<T>(shape[0], &given)?);
    splits.output(cx)?;
    cx.output_constant(values.cast(deltas.dtype())?)
}

fn spelt_out<T: Step>(rows: usize, [starts, limits, deltas]: &[Tensor; 3]) -> Result<(Splits, Tensor)> {
    let given: [Vec<T>; 3] = [starts.to_vec()?, limits.to_vec()?, deltas.to_vec()?];
    let bounds = |row: usize| given.each_ref().map(|bound| bound[row.min(bound.len() - 1)]);
    let splits = Splits::of_lengths((0..rows).map(bounds).map(T::count))?;
    let values = splits.spell_out(|row, steps| {
        let [start, _, delta] = bounds(row);
        start.after(steps, delta)
    })?;
    Ok((splits, values))
}
