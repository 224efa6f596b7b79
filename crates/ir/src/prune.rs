//! Cuts graphs down to what is used: nodes, and in loops also carries, operands and stacked values.

use std::collections::BTreeSet;
use std::sync::Arc;

use ringstep_tensor::Result;
use rustc_hash::FxHashMap;

use crate::{Builder, Graph, Node, Output, Prim, Scan, Value};

/// The nodes that `outputs` and `effects` need, as a graph with the same parameters.
pub(crate) fn prune(graph: &Graph, mut outputs: Vec<Output>, effects: &[Value]) -> Result<Graph> {
    let mut live = vec![false; graph.nodes.len()];
    outputs.iter().map(|output| &output.value).chain(effects).for_each(|value| live[value.index()] = true);
    let (mut readers, mut changed) = (FxHashMap::<Value, Vec<Value>>::default(), FxHashMap::<Value, Node>::default());
    for (value, node) in graph.iter().rev() {
        if !live[value.index()] {
            continue;
        }
        match &node.prim {
            Prim::Final(..) | Prim::Stack(..) => readers.entry(node.operands[0]).or_default().push(value),
            Prim::Scan(scan) => {
                let readers = readers.remove(&value).unwrap_or_default();
                let (scan, kept, reads) =
                    tighten(scan, &readers.iter().map(|&reader| &graph[reader].prim).collect::<Vec<_>>())?;
                changed.extend(
                    readers
                        .into_iter()
                        .zip(reads)
                        .map(|(reader, prim)| (reader, Node { prim, ..graph[reader].clone() })),
                );
                let operands = kept.into_iter().map(|operand| node.operands[operand]).collect();
                changed.insert(value, Node { prim: Prim::Scan(Arc::new(scan)), operands, ..node.clone() });
            }
            _ => {}
        }
        changed.get(&value).unwrap_or(node).operands.iter().for_each(|operand| live[operand.index()] = true);
    }
    let (mut nodes, mut renamed) = (Vec::new(), vec![Value(0); live.len()]);
    for (value, node) in graph.iter().filter(|(value, _)| live[value.index()]) {
        let mut node = changed.remove(&value).unwrap_or_else(|| node.clone());
        node.operands.iter_mut().for_each(|operand| *operand = renamed[operand.index()]);
        renamed[value.index()] = Value(nodes.len() as u32);
        nodes.push(node);
    }
    outputs.iter_mut().for_each(|output| output.value = renamed[output.value.index()]);
    Ok(Graph { params: graph.params.clone(), nodes, outputs })
}

/// The parameters of a loop's body that `roots` need in this or any later step.
fn needed_params(scan: &Scan, mut pending: Vec<Value>) -> BTreeSet<usize> {
    let (mut seen, mut params) = (vec![false; scan.body.nodes.len()], BTreeSet::new());
    while let Some(value) = pending.pop() {
        if !std::mem::replace(&mut seen[value.index()], true) {
            pending.extend(&scan.body[value].operands);
            if let Prim::Param(param, _) = scan.body[value].prim {
                params.insert(param);
                pending.extend(scan.body.outputs[..scan.carries].get(param).map(|next| next.value));
            }
        }
    }
    params
}

/// A loop that computes only what `reads` read, with a finished body; the operands that it keeps; and the new reads.
fn tighten(scan: &Scan, reads: &[&Prim]) -> Result<(Scan, Vec<usize>, Vec<Prim>)> {
    let body = &scan.body;
    let finals = || reads.iter().filter_map(|read| if let Prim::Final(carry, _) = read { Some(*carry) } else { None });
    let stacked: Vec<_> =
        reads.iter().filter_map(|read| if let Prim::Stack(value, _) = read { Some(*value) } else { None }).collect();
    let effects = body.effects();
    let roots = finals().map(|carry| body.outputs[carry].value).chain(stacked.iter().chain(&effects).copied());
    let mut kept = needed_params(scan, roots.collect());
    kept.extend(finals());
    let kept = Vec::from_iter(kept);
    let before = |param: usize| kept.partition_point(|&held| held < param);
    let carries = before(scan.carries);

    let builder = Builder::default();
    let params: Vec<_> = kept.iter().map(|&param| builder.param(body.params[param].clone())).collect();
    let argument = |(param, ty): (usize, &crate::Type)| {
        kept.binary_search(&param).map_or_else(|_| builder.bound(ty.clone()), |at| params[at])
    };
    let copies = builder.copy_nodes(body, &body.params.iter().enumerate().map(argument).collect::<Vec<_>>())?;
    let next = (0..carries).map(|carry| copies[body.outputs[kept[carry]].value.index()].overwriting(carry));
    let body = builder.finish(next.chain(stacked.iter().map(|value| copies[value.index()].output())).collect())?;

    let tight = Scan { length: scan.length, body, carries, sequences: before(scan.carries + scan.sequences) - carries };
    let mut stacks = tight.body.outputs[carries..].iter();
    let reads = reads.iter().filter_map(|read| match read {
        Prim::Final(carry, _) => Some(tight.last(before(*carry))),
        _ => Some(tight.stack(stacks.next()?.value)),
    });
    let reads = reads.collect();
    Ok((tight, kept, reads))
}
