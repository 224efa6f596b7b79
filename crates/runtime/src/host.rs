//! The ops that the runtime runs itself, because it owns what they act on.

use ringstep_ops::Instruction;
use ringstep_tensor::{Result, Tensor, bail};

/// Runs an instruction whose kernel is `Kernel::Runtime`.
pub(crate) fn run(instruction: &Instruction, _inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    bail!(Unimplemented, "{}: this op cannot run here", instruction.origin)
}
