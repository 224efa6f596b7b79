//! The ops, one file per family.

mod graph;
mod variables;

use crate::registry::Registry;

pub(crate) fn declare(ops: &mut Registry) {
    graph::declare(ops);
    variables::declare(ops);
}
