//! Spares launches, each of which takes longer than a small kernel runs.
//!
//! A part moves back to the earliest kernel that it does not depend on, and runs there in blocks of its own. It can
//! also follow parts that it does depend on, in their blocks, if each block needs only what that same block has made.
//! So a softmax or a layer normalization is one launch, in which each block takes some rows through all the steps.

use num_integer::gcd;

use super::{Task, Work};
use crate::code::{Part, Pointer};

/// How many tasks back a part may move.
const REACH: usize = 24;
/// What one kernel may hold. That bounds the time to compile it, and keeps its arguments well within 4 KiB.
const MAX_PARTS: usize = 16;
const MAX_POINTERS: usize = 192;
const MAX_TEXT: usize = 16 << 10;
/// A part with more blocks runs for much longer than its launch takes, and should not share its register budget.
const MAX_BLOCKS: usize = 2048;
/// A block that needs more turns for its share of a part takes longer than a second launch would.
const MAX_TURNS: usize = 2;

fn conflict(ours: &[Pointer], theirs: &[Pointer]) -> bool {
    ours.iter().any(|one| theirs.iter().any(|other| one.conflicts_with(other)))
}

fn has_room(chains: &[Vec<Part>], part: &Part) -> bool {
    let parts = || chains.iter().flatten().chain([part]);
    parts().count() <= MAX_PARTS
        && parts().all(|part| part.blocks() <= MAX_BLOCKS)
        && parts().map(|part| part.pointers.len()).sum::<usize>() <= MAX_POINTERS
        && parts().map(|part| part.body.len()).sum::<usize>() <= MAX_TEXT
}

/// The share of each part with which they can form a chain, in as many blocks as possible.
fn shares(parts: &[&Part]) -> Option<Vec<usize>> {
    // Each block takes the same number of these slices of every part.
    let slices = parts.iter().fold(0, |common, part| gcd(common, part.units));
    let most_blocks = parts.iter().map(|part| part.units.div_ceil(part.at_once.unwrap_or(1))).max()?;
    let suits = |&taken: &usize| {
        let share = |part: &Part| part.units / slices * taken;
        let span = |part: &Part| part.unit_positions.map(|positions| positions * share(part));
        let stay_in_blocks = |earlier: &Part, later: &Part| {
            let pairs = earlier.pointers.iter().flat_map(|one| later.pointers.iter().map(move |other| (one, other)));
            pairs.filter(|(one, other)| one.conflicts_with(other)).all(|(one, other)| {
                span(earlier)
                    .zip(span(later))
                    .is_some_and(|(ours, theirs)| one.meets_only_within_blocks(ours, other, theirs))
            })
        };
        let is_local = |at: usize| parts[..at].iter().all(|earlier| stay_in_blocks(earlier, parts[at]));
        parts.iter().all(|part| share(part) <= part.at_once.map_or(1, |units| units * MAX_TURNS))
            && (taken == slices || (1..parts.len()).all(is_local))
    };
    let least = slices.div_ceil(most_blocks);
    let taken = (least..=slices.min(least * MAX_TURNS)).find(suits)?;
    Some(parts.iter().map(|part| part.units / slices * taken).collect())
}

/// Adds a part that must act as if it ran after all the tasks.
pub(super) fn add(tasks: &mut Vec<Task>, part: Part, label: &str) {
    let depends_on = |chain: &Vec<Part>| chain.iter().any(|earlier| conflict(&earlier.pointers, &part.pointers));
    let mut host = None;
    for (index, task) in tasks.iter().enumerate().rev().take(REACH) {
        let is_passed = match &task.work {
            Work::Kernel { chains, .. } => {
                let chain = Vec::from_iter(chains.iter().filter(|chain| depends_on(chain)).flatten().chain([&part]));
                if has_room(chains, &part) {
                    let shares = if chain.len() == 1 { Some(vec![part.share]) } else { shares(&chain) };
                    host = shares.map(|shares| (index, shares)).or(host);
                }
                chain.len() == 1
            }
            Work::Library { views, .. } => {
                !conflict(&[0, 1, 2, 3].map(|at| Pointer::to(&views[at], at >= 2)), &part.pointers)
            }
            _ => false,
        };
        if !is_passed {
            break;
        }
    }
    let Some((index, shares)) = host else {
        let work = Work::Kernel { chains: vec![vec![part]], source: 0 };
        return tasks.push(Task { work, kind: "gpu", label: label.into() });
    };
    let Task { work: Work::Kernel { chains, .. }, label: labels, .. } = &mut tasks[index] else {
        unreachable!("only kernels are joined")
    };
    let mut chain = Vec::from_iter(chains.extract_if(.., |chain| depends_on(chain)).flatten());
    chain.push(part);
    chain.iter_mut().zip(shares).for_each(|(part, share)| part.share = share);
    chains.push(chain);
    if !labels.ends_with(label) {
        *labels += &format!(" | {label}");
    }
}
