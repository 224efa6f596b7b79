//! What lowerings need beyond formulas: bounds on sizes that depend on data, and gradients of their own.

use ringstep_ir::{BinaryOp, Expr};
use ringstep_tensor::{DType, Result};

use crate::Lowering;
use crate::trace::Operand;

impl<'b> Lowering<'_, 'b> {
    /// A number that none of these integers is above. It is found on the data at hand, and rounded up so that the plan
    /// serves other data too; where it does not, the plan is made again.
    pub(super) fn bound_of(&mut self, counts: Expr<'b>) -> Result<usize> {
        let most = counts.cast(DType::I64).reduce_all(BinaryOp::Max)?.max(0.0);
        if let Some(known) = most.known()? {
            return Ok(known.item::<i64>()? as usize);
        }
        let found = self.tracer.evaluate(most)?.item::<i64>()? as usize;
        let bound = if found == 0 { 0 } else { found.next_power_of_two() };
        self.tracer.assume(most.less_equal(bound as f64))?;
        Ok(bound)
    }

    /// `result`, whose gradient reaches `inputs` as `slopes` says, and not by the primitives that compute it.
    pub(super) fn with_slopes<const N: usize>(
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
