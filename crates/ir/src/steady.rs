//! Separates what depends only on *steady* parameters, which seldom change between runs, so that it can be kept.

use ringstep_tensor::Result;

use crate::prune::prune;
use crate::{Graph, Node, Output, Prim, Value};

/// Fewer elements cost less to compute again than to keep track of.
const FEWEST_ELEMENTS: usize = 32;

/// A graph in two parts.
pub struct Hoisted {
    /// Computes what can be kept.
    pub before: Graph,
    /// The whole graph's parameters that `before` takes.
    pub sources: Vec<usize>,
    /// Takes the whole graph's parameters and then the outputs of `before`, and computes the whole graph's outputs.
    pub rest: Graph,
}

/// For each value that can be kept, how many distinct elements it has. None is larger than what it is made from.
fn steady_sizes(graph: &Graph, steady: &[bool]) -> Vec<Option<usize>> {
    let mut sizes: Vec<Option<usize>> = Vec::with_capacity(graph.nodes.len());
    for node in &graph.nodes {
        let (count, read) =
            (node.ty.count(), node.operands.iter().map(|operand| sizes[operand.index()]).sum::<Option<usize>>());
        sizes.push(match &node.prim {
            &Prim::Param(index, _) => steady[index].then_some(count),
            Prim::Const(_) => Some(count),
            Prim::Scan(_) | Prim::Check(_) => None,
            prim if prim.is_view() => read.map(|read| read.min(count)),
            _ => read.filter(|&read| count <= read && node.ty.dtype.is_plain()).map(|_| count),
        });
    }
    sizes
}

/// Splits a finished graph of one device, if that leaves the rest with less to do. `steady` has an entry for each
/// parameter.
pub fn hoist(graph: &Graph, steady: &[bool]) -> Result<Option<Hoisted>> {
    let sizes = steady_sizes(graph, steady);
    let (mut is_read, mut kept) = (vec![false; graph.nodes.len()], Vec::new());
    for (value, node) in graph.iter().rev() {
        if sizes[value.index()].is_none() || (is_read[value.index()] && node.prim.is_view()) {
            node.operands.iter().for_each(|operand| is_read[operand.index()] = true);
        } else if is_read[value.index()] && !node.operands.is_empty() {
            kept.push(value);
        }
    }
    if kept.iter().map(|&value| graph[value].ty.count()).sum::<usize>() < FEWEST_ELEMENTS {
        return Ok(None);
    }
    kept.reverse();

    let output = |&value: &Value| Output { value, ty: graph[value].ty.clone(), offset: 0, overwrites: None };
    let (mut before, mut sources) = (prune(graph, kept.iter().map(output).collect(), &[])?, Vec::new());
    for node in &mut before.nodes {
        if let Prim::Param(index, _) = &mut node.prim {
            sources.push(std::mem::replace(index, sources.len()));
        }
    }
    before.params = sources.iter().map(|&source| graph.params[source].clone()).collect();

    let mut rest = graph.clone();
    for value in kept {
        let Node { prim, operands, ty, .. } = &mut rest.nodes[value.index()];
        *prim = Prim::Param(rest.params.len(), ty.clone());
        operands.clear();
        rest.params.push(ty.clone());
    }
    Ok(Some(Hoisted { before, sources, rest: prune(&rest, graph.outputs.clone(), &rest.effects())? }))
}
