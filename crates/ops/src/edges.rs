//! Following the edges between stored nodes.

use ringstep_format::proto::attr_value::Value;
use ringstep_format::proto::{AttrValue, NameAttrList, NodeDef};
use rustc_hash::FxHashSet;

/// The node or argument behind an input, in a graph's notation or a function's.
pub(crate) fn producer(input: &str) -> &str {
    let input = input.trim_start_matches('^');
    input.split_once(':').map_or(input, |(node, _)| node)
}

pub(crate) fn data_inputs(node: &NodeDef) -> impl Iterator<Item = &str> {
    node.input.iter().map(String::as_str).filter(|input| !input.starts_with('^'))
}

/// The functions that an attribute names itself, without those in their own attributes.
pub(crate) fn named_functions(attr: &AttrValue) -> &[NameAttrList] {
    match &attr.value {
        Some(Value::Func(function)) => std::slice::from_ref(function),
        Some(Value::List(list)) => &list.func,
        _ => &[],
    }
}

/// The names of what a node may call: the functions in its attributes, and its op, which may be one too.
pub(crate) fn callees(node: &NodeDef) -> impl Iterator<Item = &String> {
    node.attr.values().flat_map(named_functions).map(|function| &function.name).chain([&node.op])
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
