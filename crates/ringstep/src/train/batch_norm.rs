//! Turns a frozen batch normalization to inference mode, as Keras does with a layer that is not trainable.
//!
//! A traced layer takes a statistic of the batch, normalizes with it, and moves a variable towards it. So the
//! statistic is the last value on the way to that variable's update that also goes into the model's outputs.

use std::collections::BTreeSet;

use ringstep_format::SavedVariable;
use ringstep_ops::{Attrs, Instruction, OpDef, Program, Slot};
use ringstep_tensor::{Context, Result, bail, error};

use crate::model::Entry;

/// What Keras calls the layer's statistics, in the order of `FusedBatchNorm`'s inputs and outputs.
pub const STATISTICS: [&str; 2] = ["moving_mean", "moving_variance"];
const FUSED_MEAN_INPUT: usize = 3;
const ASSIGNMENTS: [&str; 6] =
    ["AssignVariableOp", "AssignSubVariableOp", "AssignAddVariableOp", "Assign", "AssignSub", "AssignAdd"];

pub fn is_statistic(variable: &SavedVariable) -> bool {
    STATISTICS.iter().any(|name| variable.name.ends_with(name))
}

/// Makes `entry` normalize with the variables at these positions, and leave them as they are.
pub fn freeze_statistics(entry: &mut Entry, variables: &[SavedVariable], statistics: &[usize]) -> Result<()> {
    if statistics.is_empty() {
        return Ok(());
    }
    let original = entry.program.clone();
    let flow = Flow::of(&original, entry.inputs.len());
    for (position, update) in original.instructions().iter().enumerate() {
        let (true, &[target, value]) = (ASSIGNMENTS.contains(&name_of(update)), &update.inputs[..]) else { continue };
        let handle = flow.source_of(target);
        let Some(&index) = statistics.iter().find(|&&index| entry.inputs.len() + index == handle) else { continue };
        let variable = &variables[index];
        let (origin, statistic) = flow.statistic_behind(value).context(|| format!("`{}`", variable.name))?;
        let (program, dtype) = (&mut entry.program, variable.value.dtype());
        let read = |program: &mut Program, position| -> Result<()> {
            program.replace(position, op("ReadVariableOp")?, Attrs::default().with("dtype", dtype), &[handle]);
            Ok(())
        };
        let Instruction { attrs, mut inputs, outputs, .. } = program.instructions()[origin].clone();
        match (name_of(&original.instructions()[origin]), statistic - outputs.start) {
            (fused, output @ (1 | 2)) if fused.starts_with("FusedBatchNorm") => {
                inputs[FUSED_MEAN_INPUT + output - 1] = handle;
                program.replace(origin, op(fused)?, Attrs::clone(&attrs).with("is_training", false), &inputs);
            }
            _ if outputs.len() == 1 => read(program, origin)?,
            (other, _) => bail!(Unimplemented, "`{}` follows a {other} op, which cannot be frozen", variable.name),
        }
        match update.outputs.len() {
            0 => program.replace(position, op("NoOp")?, Attrs::default(), &[]),
            _ => read(program, position)?,
        }
    }
    Ok(())
}

fn op(name: &str) -> Result<&'static OpDef> {
    OpDef::find(name).ok_or_else(|| error!(Internal, "{name} is not declared"))
}

fn name_of(instruction: &Instruction) -> &'static str {
    instruction.op().map_or("", OpDef::name)
}

/// How data flows through a program.
struct Flow<'a> {
    instructions: &'a [Instruction],
    /// For each slot, the position of the instruction that defines it.
    origins: Vec<Option<usize>>,
    /// For each slot, whether it is computed from the batch and goes into the results.
    is_activation: Vec<bool>,
}

impl<'a> Flow<'a> {
    fn of(program: &'a Program, inputs: usize) -> Self {
        let (instructions, slots) = (program.instructions(), program.dtypes().len());
        let (mut origins, mut is_used) = (vec![None; slots], vec![false; slots]);
        program.outputs().iter().for_each(|&slot| is_used[slot] = true);
        for (position, instruction) in instructions.iter().enumerate().rev() {
            origins[instruction.outputs.clone()].fill(Some(position));
            if is_used[instruction.outputs.clone()].contains(&true) {
                is_used[instruction.outputs.clone()].fill(true);
                instruction.inputs.iter().for_each(|&slot| is_used[slot] = true);
            }
        }
        let from_batch = program.dependents(&Vec::from_iter(0..inputs));
        let is_activation =
            (0..slots).map(|slot| from_batch[slot] && is_used[slot] && program.dtypes()[slot].is_float());
        Self { instructions, origins, is_activation: is_activation.collect() }
    }

    /// The slot that this one merely passes on.
    fn source_of(&self, mut slot: Slot) -> Slot {
        while let Some(copy) = self.origins[slot].map(|at| &self.instructions[at])
            && name_of(copy) == "Identity"
        {
            slot = copy.inputs[0];
        }
        slot
    }

    /// The one activation that `value` is computed from, with the position of its instruction.
    fn statistic_behind(&self, value: Slot) -> Result<(usize, Slot)> {
        let (mut pending, mut seen, mut found) = (vec![value], BTreeSet::new(), Vec::new());
        while let Some(slot) = pending.pop() {
            let Some(origin) = self.origins[slot].filter(|_| seen.insert(slot)) else { continue };
            match &self.instructions[origin] {
                _ if self.is_activation[slot] => found.push((origin, slot)),
                // Legacy Keras corrects the variance by the size of the batch, which is no statistic.
                sizing if matches!(name_of(sizing), "Shape" | "Size") => {}
                instruction => pending.extend(&instruction.inputs),
            }
        }
        match found[..] {
            [(origin, _)] if matches!(name_of(&self.instructions[origin]), "If" | "StatelessIf" | "Merge") => {
                bail!(Unimplemented, "it follows a statistic that is taken under a condition, so it cannot be frozen")
            }
            [only] => Ok(only),
            _ => bail!(Unimplemented, "it does not follow one statistic of the batch, so it cannot be frozen"),
        }
    }
}
