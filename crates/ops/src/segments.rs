//! Cuts a program with several waiting instructions into stretches that a dataflow executor can reorder.
//!
//! A dequeue and the enqueue that feeds it share no edge, and one graph may hold two devices' halves of a
//! collective, so no fixed order is safe. Each waiting instruction becomes a segment of its own, and the others are
//! grouped by the waiting instructions that they follow, which keeps the stretches that can be compiled long.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::Instruction;

/// Consecutive instructions that run together.
#[derive(Clone, Debug)]
pub struct Segment {
    /// Their positions.
    pub positions: Range<usize>,
    /// The earlier segments that must have finished.
    pub needs: Vec<usize>,
    /// Whether this is one instruction that may wait.
    pub may_wait: bool,
}

/// Sorts `instructions` by segment, and returns the segments. There are none if at most one instruction waits.
pub(crate) fn arrange(instructions: &mut Vec<Instruction>, slots: usize) -> Vec<Segment> {
    if instructions.iter().filter(|instruction| instruction.site.may_wait).count() < 2 {
        return Vec::new();
    }
    // For each slot, the nearest waiting instructions that it follows, counted from 1.
    let mut gates: Vec<BTreeSet<usize>> = vec![BTreeSet::new(); slots];
    // Ordered by the last gate and then by the number of gates, every group comes after those that it needs.
    let mut groups: BTreeMap<(usize, usize, Vec<usize>), Vec<Instruction>> = BTreeMap::new();
    for (number, instruction) in (1..).zip(instructions.drain(..)) {
        let (key, own) = if instruction.site.may_wait {
            ((number, 0, Vec::new()), BTreeSet::from([number]))
        } else {
            let own: BTreeSet<_> = instruction.needs().flat_map(|slot| gates[slot].iter().copied()).collect();
            ((own.last().copied().unwrap_or(0), own.len(), own.iter().copied().collect()), own)
        };
        gates[instruction.defines()].fill(own);
        groups.entry(key).or_default().push(instruction);
    }
    let mut owners = vec![None; slots];
    let segment = |(index, group): (usize, Vec<Instruction>)| {
        let needs: BTreeSet<_> = group.iter().flat_map(Instruction::needs).filter_map(|slot| owners[slot]).collect();
        group.iter().for_each(|instruction| owners[instruction.defines()].fill(Some(index)));
        let (start, may_wait) = (instructions.len(), group[0].site.may_wait);
        instructions.extend(group);
        Segment { positions: start..instructions.len(), needs: needs.into_iter().collect(), may_wait }
    };
    groups.into_values().enumerate().map(segment).collect()
}
