//! Collectives in about log₂ N rounds, for which a member needs links to only twice as many others.
//!
//! A tensor is cut into one block for each member, and each counts the blocks from its own. To reduce, a member that
//! still holds `held` blocks keeps the first half, rounded up, and sends the rest to the member that many places on,
//! whose first blocks they are. In the end each holds its own block, with everybody's values in it. The same rounds,
//! backwards, spread the blocks to all. So N - 1 blocks leave each member in each direction, as on a ring, for any N.

use std::collections::BTreeSet;
use std::ops::Range;

/// Up to this many members all have links to each other, and keep to the ring. Each then has fewer links than one
/// of 1,024 members has.
const MOST_IN_A_MESH: usize = 16;

/// What one member sends and receives at the same time. Blocks may count past the last, and then start again.
pub struct Round {
    pub to: usize,
    pub sent: Range<usize>,
    pub from: usize,
    pub received: Range<usize>,
}

impl Round {
    /// The round that takes the same blocks the other way.
    pub fn reversed(self) -> Self {
        Self { to: self.from, sent: self.received, from: self.to, received: self.sent }
    }
}

/// The rounds of a reduction.
pub fn reducing(rank: usize, size: usize) -> impl DoubleEndedIterator<Item = Round> {
    (0..size.next_power_of_two().ilog2()).map(move |round| {
        let (held, kept) = (size.div_ceil(1 << round), size.div_ceil(2 << round));
        let (to, from) = ((rank + kept) % size, (rank + size - kept) % size);
        Round { to, sent: rank + kept..rank + held, from, received: rank..rank + held - kept }
    })
}

/// Whether every two of so many members have a link.
pub fn is_mesh(size: usize) -> bool {
    size <= MOST_IN_A_MESH
}

/// The members that one has links to.
pub fn neighbours(rank: usize, size: usize) -> BTreeSet<usize> {
    match is_mesh(size) {
        true => (0..size).filter(|&peer| peer != rank).collect(),
        false => reducing(rank, size).flat_map(|round| [round.to, round.from]).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_block_gets_every_value_once_over_few_links() {
        for size in (1..70).chain([1000, 1021, 1024]) {
            // Sums of distinct odd weights show a value that is missing or counted twice.
            let weight = |member: usize| (member as u64 * 2 + 1).pow(3);
            let mut sums = Vec::from_iter((0..size).map(|member| vec![weight(member); size]));
            let mut rounds = Vec::from_iter((0..size).map(|member| reducing(member, size)));
            while let Some(round) = rounds.iter_mut().map(Iterator::next).collect::<Option<Vec<_>>>() {
                for (member, Round { to, sent, .. }) in round.iter().enumerate() {
                    let Round { from, received, .. } = &round[*to];
                    assert_eq!((*from, received.start % size, received.len()), (member, sent.start % size, sent.len()));
                    sent.clone().for_each(|block| sums[*to][block % size] += sums[member][block % size]);
                }
            }
            for (member, sums) in sums.iter().enumerate() {
                assert_eq!(sums[member], (0..size).map(weight).sum::<u64>());
                assert_eq!(reducing(member, size).map(|round| round.sent.len()).sum::<usize>(), size - 1);
                let peers = neighbours(member, size);
                assert!(peers.len() <= 20 && peers.iter().all(|&peer| neighbours(peer, size).contains(&member)));
            }
        }
    }
}
