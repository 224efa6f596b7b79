//! Which regions run on a GPU, and how their variables get there.

use std::sync::LazyLock;

use ringstep_cuda::{Executable, Gpu, Precision};
use ringstep_ir::{Graph, Node, Prim};
use ringstep_ops::{Compiled, Source};
use ringstep_tensor::{DType, Result, Tensor};

use super::Budget;

/// Up to this many integers in all, a region is taken for arithmetic on shapes and counters.
const SHAPE_ELEMENTS: usize = 1 << 10;
/// A variable of up to this size that is only read, as a learning rate is, travels with each run's inputs.
const TRAVELLING_BYTES: usize = 64;

/// Whether a region is worth sending to a GPU, and can go there.
pub(super) fn suits(region: &Compiled) -> bool {
    let nodes = &region.graph.nodes;
    let is_whole = |node: &Node| node.ty.dtype.is_integer() || node.ty.dtype == DType::Bool;
    let elements = nodes.iter().map(|node| node.ty.count()).fold(0, usize::saturating_add);
    let is_about_shapes = elements <= SHAPE_ELEMENTS && nodes.iter().all(is_whole);
    !is_about_shapes && nodes.iter().all(|node| node.ty.dtype.is_plain() || matches!(node.prim, Prim::Param(..)))
}

/// `graph` is the region's own, or this process's partition of it.
pub(super) fn compile(region: &Compiled, graph: &Graph, gpu: &Gpu) -> Result<Executable> {
    let variables = Vec::from_iter(region.params.iter().map(|source| matches!(source, Source::Variable(_))));
    Executable::compile(graph, &variables, gpu)
}

/// With `RINGSTEP_GPU_PRECOMPILE=sm_90`, a run on the CPU fills the cache of kernels for that architecture.
pub(super) fn precompile(region: &Compiled, precision: Precision) -> Result<()> {
    static ARCHITECTURE: LazyLock<Option<String>> =
        LazyLock::new(|| std::env::var("RINGSTEP_GPU_PRECOMPILE").ok().filter(|name| !name.is_empty()));
    let architecture = ARCHITECTURE.as_ref().filter(|_| suits(region));
    architecture.map_or(Ok(()), |architecture| ringstep_cuda::precompile(&region.graph, precision, architecture))
}

/// Copies the variables that a region only reads to the GPU, where they stay until they are assigned.
pub(super) fn settle_variables(region: &Compiled, slots: &[Option<Tensor>], gpu: &Gpu) -> Result<()> {
    let should_move = |value: &Tensor| value.byte_len() > TRAVELLING_BYTES && !gpu.holds(value);
    for source in &region.params {
        let Source::Variable(index) = *source else { continue };
        let (holder, None) = &region.variables[index] else { continue };
        let variable = holder.variable(slots)?;
        if variable.value().is_some_and(|value| should_move(&value)) {
            let held = variable.lend();
            let moved = held.as_ref().map(|value| gpu.mirror(value)).transpose();
            variable.give_back(moved.clone().unwrap_or(held));
            moved?;
        }
    }
    Ok(())
}

pub(super) fn run(
    executable: &Executable,
    params: &mut [Tensor],
    outputs: &mut Vec<Option<Tensor>>,
    budget: &Budget,
) -> Result<()> {
    match budget.processes.1 {
        1 => executable.run(params, outputs, None),
        // Holding the threads keeps two calls from mixing their collectives.
        _ => budget.with_threads(|threads| executable.run(params, outputs, threads.processes().map(|group| &**group))),
    }
}
