//! The gradient of a `Scan`: a second loop that takes the steps in reverse, reading what the first one computed.

use ringstep_tensor::Result;
use rustc_hash::FxHashMap;

use super::Loop;
use crate::{Builder, Expr, Graph, Indexing, Prim, Scan, Value, gradients};

/// One step's gradient.
struct Step {
    /// From the gradients of the `sources`, and then the `stored` values, to the gradients of the body's parameters.
    graph: Graph,
    /// The values of the forward body that it reads.
    stored: Vec<Value>,
    /// For each parameter of the forward body, which output is its gradient.
    outputs: Vec<Option<usize>>,
}

impl Step {
    /// Differentiates the body's values `sources` by the parameters that are `wanted`.
    fn of(body: &Graph, sources: &[Value], wanted: &[bool]) -> Result<Self> {
        let builder = Builder::default();
        let params: Vec<_> = body.params.iter().map(|ty| builder.param(ty.clone())).collect();
        let copies = builder.copy_nodes(body, &params)?;
        let seeds = sources.iter().map(|source| (copies[source.index()], builder.param(body[*source].ty.clone())));
        let seeds: Vec<_> = seeds.collect();
        let inputs: Vec<_> =
            params.iter().zip(wanted).filter(|(_, wanted)| **wanted).map(|(&param, _)| param).collect();
        let mut found = gradients(&seeds, &inputs)?.into_iter();
        let mut results = Vec::new();
        let position = |wanted: &bool| {
            results.push(wanted.then(|| found.next())???.output());
            Some(results.len() - 1)
        };
        let outputs = wanted.iter().map(position).collect();

        // Views are made again from what they view, and an inner loop is run again, rather than being stored.
        let is_stored = |prim: &Prim| {
            !matches!(prim, Prim::Const(_) | Prim::Marker(_) | Prim::Scan(_) | Prim::Override(..)) && !prim.is_view()
        };
        let originals = body
            .iter()
            .rev()
            .filter(|(value, node)| is_stored(&node.prim) && is_stored(&copies[value.index()].node().prim));
        let originals: FxHashMap<_, _> = originals.map(|(value, _)| (copies[value.index()].value(), value)).collect();
        let arriving: Vec<_> = seeds.iter().map(|seed| seed.1).collect();
        let (graph, read) = builder.extract(results, &[], &arriving, |value| originals.get(&value.value()).map(|_| 0));
        Ok(Self { graph, stored: read.iter().map(|value| originals[&value.value()]).collect(), outputs })
    }
}

/// The gradient of each operand of the `Scan` at `node`, given those that `arrived` at its `Final`s and `Stack`s.
pub(crate) fn backward<'b>(
    scan: &Scan,
    node: Expr<'b>,
    operands: &[Expr<'b>],
    arrived: &[(Prim, Expr<'b>)],
    is_active: &dyn Fn(Expr) -> bool,
) -> Result<Vec<Option<Expr<'b>>>> {
    let (builder, body) = (node.builder(), &scan.body);
    let is_carried = |param: usize| {
        param < scan.carries && {
            let dtype = body.params[param].dtype;
            dtype.is_inexact()
        }
    };
    let wanted: Vec<_> = (0..operands.len()).map(|param| is_carried(param) || is_active(operands[param])).collect();
    let carried: Vec<_> = (0..scan.carries).filter(|&param| is_carried(param)).collect();

    let mut reverse = Loop::open(builder, scan.length);
    let step = (scan.length - 1) as f64 - reverse.index();
    let at_step = |stack: Expr<'b>| stack.gather(step, Indexing::default());
    let (mut sources, mut arguments) = (Vec::new(), Vec::new());
    for &carry in &carried {
        let last = arrived.iter().find(|(prim, _)| *prim == scan.last(carry));
        sources.push(body.outputs[carry].value);
        arguments.push(
            reverse.carry(last.map_or_else(|| builder.zeros(&body.params[carry]), |(_, gradient)| Ok(*gradient))?),
        );
    }
    for (prim, gradient) in arrived {
        if let Prim::Stack(value, _) = prim {
            sources.push(*value);
            arguments.push(at_step(*gradient)?);
        }
    }
    let Step { graph, stored, outputs } = Step::of(body, &sources, &wanted)?;
    let first_invariant = scan.carries + scan.sequences;
    for value in stored {
        arguments.push(match body[value].prim {
            Prim::Param(param, _) if param >= first_invariant => operands[param],
            Prim::Param(param, _) if param >= scan.carries => at_step(operands[param])?,
            _ => at_step(node.apply(scan.stack(value), &[])?)?,
        });
    }
    let results = builder.inline(&graph, &arguments)?;
    let gradient = |param: usize| outputs[param].map(|output| results[output]);

    let mut next = Vec::new();
    for &carry in &carried {
        next.push(gradient(carry).map_or_else(|| builder.zeros(&body.params[carry]), Ok)?);
    }
    let (sequences, invariants): (Vec<_>, Vec<_>) = (scan.carries..operands.len())
        .filter_map(|param| Some((param, gradient(param)?)))
        .partition(|(param, _)| *param < first_invariant);
    for &(_, term) in &invariants {
        next.push(reverse.carry(builder.zeros(&term.ty())?) + term);
    }
    let (finals, stacks) = reverse.close(&next, &sequences.iter().map(|sequence| sequence.1).collect::<Vec<_>>())?;

    let mut all = vec![None; operands.len()];
    carried
        .into_iter()
        .chain(invariants.iter().map(|invariant| invariant.0))
        .zip(finals)
        .for_each(|(param, total)| all[param] = Some(total));
    for ((param, _), stack) in sequences.into_iter().zip(stacks) {
        all[param] = Some(stack.reverse(0)?);
    }
    Ok(all)
}
