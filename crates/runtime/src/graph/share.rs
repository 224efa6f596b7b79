//! Which rows of its inputs a process needs when it shares each batch with others.

use std::ops::Range;

use ringstep_ir::{Graph, Prim};
use ringstep_ops::{Compiled, Place, Slot, Source};

/// The rows that these graphs read of each parameter, from the first to the last.
pub(super) fn rows_read(graphs: &[Graph]) -> Vec<Range<usize>> {
    let mut hulls = vec![0..0; graphs[0].params.len()];
    for graph in graphs {
        let by_nodes = graph.nodes.iter().flat_map(|node| node.operands.iter().map(|&value| (value, Some(&node.prim))));
        for (value, user) in by_nodes.chain(graph.outputs.iter().map(|output| (output.value, None))) {
            let Prim::Param(index, _) = graph[value].prim else { continue };
            let rows = match user {
                Some(Prim::Slice(spans)) if spans.first().is_some_and(|span| span.step == 1) => {
                    spans[0].start..spans[0].start + spans[0].len
                }
                _ => 0..usize::MAX,
            };
            hulls[index] = hull(hulls[index].clone(), rows);
        }
    }
    hulls
}

fn hull(a: Range<usize>, b: Range<usize>) -> Range<usize> {
    match (a.is_empty(), b.is_empty()) {
        (true, _) => b,
        (_, true) => a,
        _ => a.start.min(b.start)..a.end.max(b.end),
    }
}

/// The rows that a region reads of a slot, given those of its parameters; `None` if it also passes the slot on.
pub(super) fn rows_of_slot(region: &Compiled, of_params: &[Range<usize>], slot: Slot) -> Option<Range<usize>> {
    let passes_on = |place: &Place| match place {
        Place::Constant(_) | Place::Output(_) => false,
        Place::Param(index, _) => region.params[*index] == Source::Slot(slot),
        Place::Slot(other) => *other == slot,
        Place::List(..) => true,
    };
    let written = region.variables.iter().filter_map(|(_, place)| place.as_ref());
    let is_passed_on = region.results.iter().map(|(_, place)| place).chain(written).any(passes_on);
    let own = region.params.iter().zip(of_params).filter(|(source, _)| **source == Source::Slot(slot));
    (!is_passed_on).then(|| own.map(|(_, rows)| rows.clone()).fold(0..0, hull))
}
