//! The ops, one file per family.

mod activations;
mod collectives;
pub(crate) mod common;
mod convolutions;
mod coordinates;
mod diagonals;
mod einsum;
mod gather;
mod graph;
mod math;
mod normalization;
mod optimizers;
mod padding;
mod pools;
mod products;
mod random;
mod reductions;
mod references;
mod replicas;
mod resize;
mod search;
mod shapes;
mod slices;
mod variables;
mod window;

use crate::registry::Registry;

pub(crate) fn declare(ops: &mut Registry) {
    activations::declare(ops);
    collectives::declare(ops);
    convolutions::declare(ops);
    coordinates::declare(ops);
    diagonals::declare(ops);
    einsum::declare(ops);
    gather::declare(ops);
    graph::declare(ops);
    math::declare(ops);
    normalization::declare(ops);
    optimizers::declare(ops);
    padding::declare(ops);
    pools::declare(ops);
    products::declare(ops);
    random::declare(ops);
    reductions::declare(ops);
    references::declare(ops);
    replicas::declare(ops);
    resize::declare(ops);
    search::declare(ops);
    shapes::declare(ops);
    slices::declare(ops);
    variables::declare(ops);
}
