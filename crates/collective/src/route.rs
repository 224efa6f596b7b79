//! Who gets which bytes, in the collectives that only move them.

use std::ops::Range;

use ringstep_tensor::{Result, ensure};

/// Inputs and outputs are rows of equal blocks, and a member sends another at most one block.
#[derive(Clone, Copy, Debug)]
pub enum Route<'a> {
    Gather,
    AllToAll,
    Broadcast { root: usize },
    Permute { pairs: &'a [(usize, usize)] },
}

impl Route<'_> {
    pub fn check(self, size: usize) -> Result<()> {
        match self {
            Self::Gather | Self::AllToAll => {}
            Self::Broadcast { root } => ensure!(root < size, "a group of {size} has no member {root} to send from"),
            Self::Permute { pairs } => {
                let mut is_target = vec![false; size];
                for &(source, target) in pairs {
                    ensure!(source.max(target) < size, "a group of {size} has no pair ({source}, {target})");
                    ensure!(!std::mem::replace(&mut is_target[target], true), "member {target} has two sources");
                }
            }
        }
        Ok(())
    }

    /// Whether each member gets a block of its own from an input, and not all the same one.
    pub fn scatters(self) -> bool {
        matches!(self, Self::AllToAll)
    }

    /// The bytes of `from`'s input that `to` gets, and where they go in its output.
    pub fn carries(self, from: usize, to: usize, block: usize) -> Option<(Range<usize>, Range<usize>)> {
        let (source, target) = match self {
            Self::Gather => (0, from),
            Self::AllToAll => (to, from),
            Self::Broadcast { root } if from == root && to != root => (0, 0),
            Self::Permute { pairs } if pairs.contains(&(from, to)) => (0, 0),
            Self::Broadcast { .. } | Self::Permute { .. } => return None,
        };
        Some((source * block..(source + 1) * block, target * block..(target + 1) * block))
    }
}
