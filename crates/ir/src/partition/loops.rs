//! Partitions a `Scan`: each replica runs the loop on its own examples, provided that no step needs an exchange.

use std::sync::Arc;

use ringstep_tensor::Result;

use super::Label::{self, Replicated};
use super::Pass;
use crate::{Builder, Expr, Graph, Node, Prim, Scan, Type};

/// One replica's loop: the label of each of its body's outputs, and the primitive that reads it.
pub(super) type LoopOutputs = Vec<(Label, Prim)>;

/// The label of the same examples when an axis is added in front, or with -1 taken away.
fn shifted(label: Label, axes: isize) -> Option<Label> {
    match label {
        Label::Split(split) => Some(Label::Split(split.at(split.axis.checked_add_signed(axes)?))),
        other => Some(other),
    }
}

impl<'b> Pass<'b> {
    pub(super) fn place_loop(&mut self, node: &Node, scan: &Scan) -> Result<(Expr<'b>, LoopOutputs)> {
        let sequence_axes = |param: usize| isize::from((scan.carries..scan.carries + scan.sequences).contains(&param));
        let in_body = |(param, &operand)| match self.label(operand) {
            Label::Partial => Replicated,
            label => shifted(label, -sequence_axes(param)).unwrap_or(Replicated),
        };
        let mut labels: Vec<_> = node.operands.iter().enumerate().map(in_body).collect();
        let (body, outputs) = match self.place_body(scan, &mut labels)? {
            Some(placed) => placed,
            None => {
                labels.fill(Replicated);
                (scan.body.clone(), vec![Replicated; scan.body.outputs.len()])
            }
        };
        let operands = node.operands.iter().zip(labels).enumerate();
        let operands = operands.map(|(param, (&operand, label))| {
            self.labelled(operand, shifted(label, sequence_axes(param)).unwrap_or(label))
        });
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let local = Scan { body, ..*scan };
        let read = |(output, label): (usize, Label)| match output < local.carries {
            true => (label, local.last(output)),
            false => (shifted(label, 1).unwrap_or(label), local.stack(local.body.outputs[output].value)),
        };
        let outputs = outputs.into_iter().enumerate().map(read).collect();
        Ok((self.builder.emit(Prim::Scan(Arc::new(local)), &operands)?, outputs))
    }

    /// This replica's body and its outputs' labels. A replicated carry becomes split if a step makes it so.
    fn place_body(&self, scan: &Scan, labels: &mut [Label]) -> Result<Option<(Graph, Vec<Label>)>> {
        loop {
            let builder = Builder::default();
            let param = |(ty, &label): (&Type, &Label)| {
                builder.param(Type::new(ty.dtype, self.shard.local_shape(&ty.shape, label)))
            };
            let params: Vec<_> = scan.body.params.iter().zip(&*labels).map(param).collect();
            let mut pass = Pass::new(&scan.body, self.shard, &builder);
            pass.run(|pass, value| pass.place_any(value, |_, index| Ok((labels[index], params[index]))))?;
            let mut results: Vec<_> = scan.body.outputs.iter().map(|output| pass.label(output.value)).collect();
            let widens = |&carry: &usize| labels[carry] == Replicated && matches!(results[carry], Label::Split(_));
            let widened: Vec<_> = (0..scan.carries).filter(widens).collect();
            if !widened.is_empty() {
                widened.into_iter().for_each(|carry| labels[carry] = results[carry]);
                continue;
            }
            results[..scan.carries].copy_from_slice(&labels[..scan.carries]);
            let mut outputs = Vec::new();
            for (output, &label) in scan.body.outputs.iter().zip(&results) {
                outputs.push(crate::Output {
                    overwrites: output.overwrites,
                    ..pass.labelled(output.value, label)?.output()
                });
            }
            return (!pass.exchange.is_used()).then(|| Ok((builder.finish(outputs)?, results))).transpose();
        }
    }
}
