//! The ops, one file per family.

mod activations;
mod collectives;
pub(crate) mod common;
mod convolutions;
mod coordinates;
mod crops;
mod diagonals;
mod einsum;
mod gather;
mod graph;
mod linear_algebra;
mod math;
mod normalization;
mod optimizers;
mod padding;
mod pools;
mod products;
mod ragged;
mod random;
mod reductions;
mod references;
mod replicas;
mod resampling;
mod resize;
mod search;
mod segments;
mod shapes;
mod slices;
mod sparse;
mod suppression;
mod variables;
mod window;

use crate::registry::Registry;

pub(crate) fn declare(ops: &mut Registry) {
    activations::declare(ops);
    collectives::declare(ops);
    convolutions::declare(ops);
    coordinates::declare(ops);
    crops::declare(ops);
    diagonals::declare(ops);
    einsum::declare(ops);
    gather::declare(ops);
    graph::declare(ops);
    linear_algebra::declare(ops);
    math::declare(ops);
    normalization::declare(ops);
    optimizers::declare(ops);
    padding::declare(ops);
    pools::declare(ops);
    products::declare(ops);
    ragged::declare(ops);
    random::declare(ops);
    reductions::declare(ops);
    references::declare(ops);
    replicas::declare(ops);
    resampling::declare(ops);
    resize::declare(ops);
    search::declare(ops);
    segments::declare(ops);
    shapes::declare(ops);
    slices::declare(ops);
    sparse::declare(ops);
    suppression::declare(ops);
    variables::declare(ops);
}
