//! Following the edges between stored nodes.

use ringstep_format::proto::NodeDef;
use rustc_hash::FxHashSet;

/// The node or argument behind an input, in a graph's notation or a function's.
pub(crate) fn producer(input: &str) -> &str {
    let input = input.trim_start_matches('^');
    input.split_once(':').map_or(input, |(node, _)| node)
}

pub(crate) fn data_inputs(node: &NodeDef) -> impl Iterator<Item = &str> {
    node.input.iter().map(String::as_str).filter(|input| !input.starts_with('^'))
}

/// All that `roots` lead to, each after those that it needs, as far as cycles allow.
pub(crate) fn needs_first<Needs: IntoIterator<Item = usize>>(
    roots: impl IntoIterator<Item = usize>,
    needs: impl Fn(usize) -> Needs,
) -> Vec<usize> {
    let (mut seen, mut order) = (FxHashSet::default(), Vec::new());
    let mut pending: Vec<_> = roots.into_iter().map(|root| (root, false)).collect();
    while let Some((node, is_expanded)) = pending.pop() {
        if is_expanded {
            order.push(node);
        } else if seen.insert(node) {
            pending.push((node, true));
            pending.extend(needs(node).into_iter().map(|need| (need, false)));
        }
    }
    order
}
