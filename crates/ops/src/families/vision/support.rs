//! What lowerings need beyond formulas: bounds on sizes that depend on data, other ops, and gradients of their own.

use ringstep_ir::{BinaryOp, Expr};
use ringstep_tensor::{DType, Result, ensure, error};

use crate::families::common::expect_rank;
use crate::trace::Operand;
use crate::{Attrs, Lowering, OpDef, Program};

impl<'b> Lowering<'_, 'b> {
    /// A number that none of these integers is above. It is found on the data at hand, and rounded up so that the plan
    /// serves other data too; where it does not, the plan is made again.
    pub(in crate::families) fn bound_of(&mut self, counts: Expr<'b>) -> Result<usize> {
        let most = counts.cast(DType::I64).reduce_all(BinaryOp::Max)?.max(0.0);
        if let Some(known) = most.known()? {
            return Ok(known.item::<i64>()? as usize);
        }
        let found = self.tracer.evaluate(most)?.item::<i64>()? as usize;
        let bound = if found == 0 { 0 } else { found.next_power_of_two() };
        self.tracer.assume(most.less_equal(bound as f64))?;
        Ok(bound)
    }

    /// The outputs of another op.
    pub(in crate::families) fn results_of(&mut self, name: &str, inputs: &[Expr<'b>]) -> Result<Vec<Expr<'b>>> {
        let op = OpDef::find(name).ok_or_else(|| error!(Internal, "there is no op {name}"))?;
        let (mut attrs, dtypes) = (Attrs::default(), Vec::from_iter(inputs.iter().map(|input| input.dtype())));
        op.signature().infer(&mut attrs, &dtypes)?;
        let results = self.tracer.call(&Program::of_op(op, attrs)?, &operands(inputs))?;
        Ok(results
            .iter()
            .filter_map(|result| if let Operand::Tensor(value) = result { Some(*value) } else { None })
            .collect())
    }

    /// `result`, whose gradient reaches `inputs` as `slopes` says, and not by the primitives that compute it.
    pub(in crate::families) fn with_slopes<const N: usize>(
        &mut self,
        result: Expr<'b>,
        inputs: [Expr<'b>; N],
        slopes: impl FnOnce(Expr<'b>) -> Result<[Expr<'b>; N]>,
    ) -> Result<Expr<'b>> {
        if !self.tracer.is_on_tape || result.count() == 0 {
            return Ok(result);
        }
        let results = self.tracer.with_gradient(&operands(&inputs), operands(&[result]), |_, arriving| {
            Ok(operands(&slopes(arriving[0].float().unwrap_or(result))?))
        })?;
        Ok(results[0].float().unwrap_or(result))
    }
}

fn operands<'b>(values: &[Expr<'b>]) -> Vec<Operand<'b>> {
    values.iter().copied().map(Operand::Tensor).collect()
}

/// The nearest whole numbers, with halves rounded away from zero.
pub(super) fn round_outwards(x: Expr<'_>) -> Expr<'_> {
    round_upwards(x.abs()) * x.sign()
}

/// The nearest whole numbers, with halves rounded up.
pub(super) fn round_upwards(x: Expr<'_>) -> Expr<'_> {
    (x.floor() + 1.0).when((x - x.floor()).greater_equal(0.5), x.floor())
}

/// The `N` equal parts of the last axis.
pub(super) fn parts<const N: usize>(x: Expr<'_>) -> Result<[Expr<'_>; N]> {
    let (axis, mut parts) = (x.last_axis()?, [x; N]);
    let width = x.size(axis)? / N;
    for (index, part) in parts.iter_mut().enumerate() {
        *part = x.slice_axis(axis, index * width..(index + 1) * width)?;
    }
    Ok(parts)
}

/// Fails unless a tensor has this shape.
pub(super) fn expect_shape(x: Expr, shape: &[usize], what: &str) -> Result<()> {
    ensure!(x.shape()[..] == *shape, "{what} must have the shape {shape:?}, not {}", x.shape());
    Ok(())
}

/// The size of each of a tensor's axes, of which it must have `N`.
pub(super) fn sizes<const N: usize>(x: Expr, what: &str) -> Result<[usize; N]> {
    expect_rank(x, N, what)?;
    let shape = x.shape();
    Ok(std::array::from_fn(|axis| shape[axis]))
}
