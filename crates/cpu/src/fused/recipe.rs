//! All that a group's native code depends on.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

use ringstep_ir::BinaryOp;
use ringstep_ir::schedule::{Group, Op};
use smallvec::SmallVec;

use super::code::{Code, codes_of};
use super::stream::{Kind, Stream, Walk};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Recipe {
    /// One for each of the group's operations.
    pub lines: Vec<Line>,
    /// Floats in a vector: 8 with AVX2, and 16 with AVX-512.
    pub lanes: usize,
    /// The most positions in a row, as far as it matters: code for longer strides is left out.
    pub reach: usize,
}

/// One stream as the code sees it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Port {
    pub cursor: usize,
    pub walk: Walk,
    /// Whether its elements are booleans of one byte.
    pub is_bytes: bool,
}

/// Numbers are the positions of other lines.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Line {
    Load(Port),
    Apply(Code, SmallVec<[usize; 3]>),
    Store {
        port: Port,
        value: usize,
        /// The loads of the same buffer, which have to come first.
        after: SmallVec<[usize; 1]>,
        /// The load of what it overwrites, if it is to write only what changes.
        old: Option<usize>,
    },
    Fold(Port, BinaryOp, usize),
}

/// Vectors that the widest loop takes at once.
pub(super) const COPIES: usize = 4;

impl Recipe {
    pub fn new(group: &Group, streams: &[Stream], width: usize, lanes: usize) -> Self {
        // An update from a few rows leaves most of a table as it is, and a cache line that stays clean is never written back.
        let is_sparse = group.ops.iter().any(|op| matches!(op, Op::Sparse { .. }));
        let mut ports = streams.iter().enumerate().map(|(cursor, stream)| Port {
            cursor,
            walk: stream.walk,
            is_bytes: stream.is_bool && stream.is_in_place(),
        });
        let mut port = || ports.next().expect("each access has a stream");
        let line = |(index, op): (usize, &Op)| match op {
            Op::Load(_) | Op::Sparse { .. } => Line::Load(port()),
            Op::Apply(_, operands, _) => {
                Line::Apply(codes_of(group, index).expect("it is applied")[0], operands.clone())
            }
            &Op::Reduce(op, value, _) => match port() {
                port if matches!(streams[port.cursor].kind, Kind::Folded { is_staged: true, .. }) => {
                    Line::Store { port, value, after: SmallVec::new(), old: None }
                }
                port => Line::Fold(port, op, value),
            },
            Op::Store(value, to) => {
                let loaded = |at: usize| if let Op::Load(from) = &group.ops[at] { Some(from) } else { None };
                let after: SmallVec<_> = (0..group.ops.len())
                    .filter(|&at| loaded(at).is_some_and(|from| from.buffer == to.buffer))
                    .collect();
                let is_same = |&at: &usize| {
                    loaded(at)
                        .is_some_and(|from| from.dtype == to.dtype && from.layout.collapsed() == to.layout.collapsed())
                };
                let port = port();
                let old = after.iter().copied().find(is_same).filter(|_| is_sparse && to.layout.is_contiguous());
                Line::Store { port, value: *value, after, old }
            }
        };
        let reach = [COPIES * lanes, lanes].into_iter().find(|&stride| width >= stride).unwrap_or(1);
        Self { lines: group.ops.iter().enumerate().map(line).collect(), lanes, reach }
    }
}
