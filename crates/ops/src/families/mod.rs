//! The ops, one file per family.

mod activations;
mod common;
mod convolutions;
mod gather;
mod graph;
mod math;
mod pools;
mod products;
mod random;
mod reductions;
mod shapes;
mod slices;
mod variables;
mod window;

use crate::registry::Registry;

pub(crate) fn declare(ops: &mut Registry) {
    activations::declare(ops);
    convolutions::declare(ops);
    gather::declare(ops);
    graph::declare(ops);
    math::declare(ops);
    pools::declare(ops);
    products::declare(ops);
    random::declare(ops);
    reductions::declare(ops);
    shapes::declare(ops);
    slices::declare(ops);
    variables::declare(ops);
}
