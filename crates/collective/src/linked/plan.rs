//! The transfers of one member in one collective, worked out before any I/O.
//!
//! A link carries no tags: both ends list its transfers in the same order. That order is part of one order over all
//! links, in which each transfer follows those that it needs. So the first unfinished transfer can always go on.

use std::ops::Range;

use super::pump::HUB;
use super::rounds::Round;
use crate::route::Route;
use crate::schedule::{Pass, Ring};

/// Fields travel in segments, so that what arrives is merged and sent on while it is in cache. Smaller
/// ones cost more in system calls and acknowledgements than they save.
pub const SEGMENT_BYTES: usize = 1 << 20;

/// How many segments of a field take each step together. More than one keeps a link busy during a merge.
const SEGMENTS_IN_FLIGHT: usize = 2;

#[derive(Clone, Debug)]
pub struct Transfer {
    pub field: usize,
    pub pass: Pass,
    /// Never empty.
    pub bytes: Range<usize>,
    /// For a send: the peer, and how many receives from it must have ended.
    pub after: Option<(usize, usize)>,
    /// For a receive in a reduction's first pass: whether the merge completes the segment.
    pub merge: Option<bool>,
    /// The place in the order over all links.
    pub turn: usize,
}

/// For each peer, what goes to it and what comes from it.
pub struct Plan {
    pub sends: Vec<Vec<Transfer>>,
    pub receives: Vec<Vec<Transfer>>,
}

impl Plan {
    pub fn new(size: usize) -> Self {
        Self { sends: vec![Vec::new(); size], receives: vec![Vec::new(); size] }
    }

    fn clear(&mut self) {
        self.sends.iter_mut().chain(&mut self.receives).for_each(Vec::clear);
    }

    /// Every block goes straight to its receiver, in one exchange.
    pub fn exchange(&mut self, rank: usize, route: Route, block: usize) {
        self.clear();
        let transfer =
            |field, bytes, turn| Transfer { field, pass: Pass::Reduce, bytes, after: None, merge: None, turn };
        for peer in (0..self.sends.len()).filter(|&peer| peer != rank && block > 0) {
            self.sends[peer].extend(route.carries(rank, peer, block).map(|(source, _)| transfer(rank, source, 1)));
            self.receives[peer].extend(route.carries(peer, rank, block).map(|(_, target)| transfer(peer, target, 0)));
        }
    }

    /// Each member sends its tensor to the hub, which keeps it at that member's rank, and gets the result back. The
    /// hub's own plan holds only the given `pass`.
    pub fn through_hub(&mut self, rank: usize, len: usize, pass: Pass) {
        self.clear();
        let transfer = |pass, start| {
            (len > 0).then_some(Transfer {
                field: 0,
                pass,
                bytes: start..start + len,
                after: None,
                merge: None,
                turn: pass as usize,
            })
        };
        if rank != HUB {
            self.sends[HUB].extend(transfer(Pass::Reduce, 0));
            self.receives[HUB].extend(transfer(Pass::Distribute, 0));
            return;
        }
        for peer in (0..self.sends.len()).filter(|&peer| peer != HUB) {
            match pass {
                Pass::Reduce => self.receives[peer].extend(transfer(pass, peer * len)),
                Pass::Distribute => self.sends[peer].extend(transfer(pass, 0)),
            }
        }
    }

    /// One round, in which block i starts at the byte `start_of(i)`. `merge` is as for a [`Transfer`].
    pub fn round(&mut self, round: &Round, start_of: &dyn Fn(usize) -> usize, merge: Option<bool>) {
        self.clear();
        let (size, pass) = (self.sends.len(), if merge.is_some() { Pass::Reduce } else { Pass::Distribute });
        let transfers = |blocks: &Range<usize>, merge| {
            let (first, end) = (blocks.start % size, blocks.start % size + blocks.len());
            [first..end.min(size), 0..end.saturating_sub(size)].into_iter().flat_map(move |blocks| {
                let end = start_of(blocks.end);
                (start_of(blocks.start)..end).step_by(SEGMENT_BYTES).map(move |start| {
                    let bytes = start..end.min(start + SEGMENT_BYTES);
                    Transfer { field: blocks.start, pass, bytes, after: None, merge, turn: 0 }
                })
            })
        };
        self.sends[round.to].extend(transfers(&round.sent, None));
        self.receives[round.from].extend(transfers(&round.received, merge));
    }

    /// Every field goes round its ring: twice if it `reduces`, and otherwise once with no merge.
    pub fn circulate(&mut self, rank: usize, ring: &Ring, reduces: bool, bytes_of: impl Fn(usize) -> Range<usize>) {
        self.clear();
        let (size, ranks) = (ring.size(), ring.ranks(rank));
        let steps = (size - 1) * if reduces { 2 } else { 1 };
        let longest = (0..size * ranks.len()).map(|field| bytes_of(field).len()).max().unwrap_or(0);
        let segments = longest.div_ceil(SEGMENT_BYTES);
        let mut turn = 0;
        for first in (0..segments).step_by(SEGMENTS_IN_FLIGHT) {
            let batch = first..segments.min(first + SEGMENTS_IN_FLIGHT);
            // What a lane receives in one step, it sends in the next.
            let lanes = batch.flat_map(|segment| (0..ranks.len()).map(move |subdivision| (segment, subdivision)));
            let mut lanes = Vec::from_iter(lanes.map(|(segment, subdivision)| (segment, subdivision, None)));
            for step in 0..steps {
                for (segment, subdivision, arrival) in &mut lanes {
                    turn += 1;
                    // The chunk that started `distance` ranks before us.
                    let transfer = |distance: usize| {
                        let field = (ranks[*subdivision] + 2 * size - distance) % size * ranks.len() + *subdivision;
                        let (whole, hop) = (bytes_of(field), ring.hop(field, step));
                        let start = whole.start + *segment * SEGMENT_BYTES;
                        let bytes = start..whole.end.min(start + SEGMENT_BYTES);
                        let transfer = Transfer { field, pass: hop.pass, bytes, after: None, merge: None, turn };
                        (!transfer.bytes.is_empty()).then_some((hop, transfer))
                    };
                    if let Some((hop, transfer)) = transfer(step) {
                        self.sends[hop.to].push(Transfer { after: *arrival, ..transfer });
                    }
                    if let Some((hop, transfer)) = transfer(step + 1) {
                        let merge = (reduces && hop.pass == Pass::Reduce).then_some(hop.completes);
                        self.receives[hop.from].push(Transfer { merge, ..transfer });
                        *arrival = Some((hop.from, self.receives[hop.from].len()));
                    }
                }
            }
        }
    }
}
