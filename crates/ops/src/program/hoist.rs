//! Whatever follows from the differentiated variables must be one region, which an op on the host would cut, as a
//! lookup for a model's later input does. So those ops move ahead, with all that they need.

use ringstep_tensor::DType;

use super::{Instruction, Program};
use crate::Kernel;

impl Program {
    pub(super) fn hoist_host_ops(&mut self) {
        let mut is_late = vec![false; self.dtypes.len()];
        self.differentiated.iter().for_each(|&slot| is_late[slot] = true);
        for instruction in &self.instructions {
            let follows = instruction.needs().any(|slot| is_late[slot]);
            is_late[instruction.defines()].fill(follows);
        }
        let given = self.dtypes.len();
        self.pad_bags(&is_late);
        // The instructions that were just added run on the host.
        is_late.resize(self.dtypes.len(), false);
        let mut is_early = Vec::from_iter((0..self.dtypes.len()).map(|slot| slot >= given));
        for instruction in self.instructions.iter().rev().filter(|instruction| !is_late[instruction.done()]) {
            if self.is_on_host(instruction) || instruction.defines().any(|slot| is_early[slot]) {
                instruction.needs().chain([instruction.done()]).for_each(|slot| is_early[slot] = true);
            }
        }
        self.instructions.sort_by_key(|instruction| !is_early[instruction.done()]);
    }

    pub(super) fn is_on_host(&self, instruction: &Instruction) -> bool {
        let mut slots = instruction.inputs.iter().copied().chain(instruction.outputs.clone());
        match instruction.kernel() {
            Some(Kernel::Host(_) | Kernel::Indexed(_) | Kernel::Runtime) => true,
            Some(Kernel::Lowered(_) | Kernel::Control(_)) => {
                !instruction.inputs.is_empty() && slots.any(|slot| self.dtypes[slot] == DType::String)
            }
            _ => false,
        }
    }
}
