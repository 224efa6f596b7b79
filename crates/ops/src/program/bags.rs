//! Embedding bags: rows that are gathered by as many ids as a batch happens to have, and summed into segments.
//!
//! Each number of ids would need its own plan of the whole training step. So the host pads the ids to a power of two,
//! and gives the added rows the segment -1, which drops them.

use std::sync::Arc;

use ringstep_ir::BinaryOp;
use ringstep_tensor::{DType, Result, Tensor, ensure};

use super::{Instruction, Operation, Program, Slot};
use crate::families::segments::{Fold, of_padded_rows};
use crate::{Attr, Lowering, OpDef};

/// Shorter lists are all padded to this length, since computing a few more rows costs less than another plan.
const SHORTEST: usize = 64;

/// An instruction that sums the rows.
#[derive(Clone, Copy)]
struct Sum {
    position: usize,
    /// For a `SparseSegment` op, which picks its rows by indices; none for `UnsortedSegmentSum`.
    sparse: Option<Fold>,
}

fn name(instruction: &Instruction) -> &'static str {
    instruction.op().map_or("", OpDef::name)
}

impl Program {
    /// Appends an instruction that pads for each bag whose ids come from the host.
    pub(super) fn pad_bags(&mut self, is_late: &[bool]) {
        let on_host = self.instructions.iter().filter(|instruction| self.is_on_host(instruction));
        let (mut varies, mut readers) = (vec![false; self.dtypes.len()], vec![Vec::new(); self.dtypes.len()]);
        on_host.for_each(|instruction| varies[instruction.outputs.clone()].fill(true));
        let mut is_zero = vec![false; self.dtypes.len()];
        for (position, instruction) in self.instructions.iter().enumerate() {
            instruction.inputs.iter().for_each(|&slot| readers[slot].push(position));
            if instruction.inputs.iter().any(|&slot| varies[slot]) {
                varies[instruction.outputs.clone()].fill(true);
            }
            let is_zero_constant = name(instruction) == "Const"
                && matches!(instruction.attrs.find("value"), Some(Attr::Tensor(value)) if value.item() == Ok(0i64));
            is_zero[instruction.outputs.clone()].fill(is_zero_constant);
        }
        for position in 0..self.instructions.len() {
            let gather = &self.instructions[position];
            let picks_rows = match (name(gather), &gather.inputs[..]) {
                ("ResourceGather", _) => true,
                ("GatherV2", &[_, _, axis]) => is_zero[axis],
                _ => false,
            };
            let is_bag = picks_rows && gather.attrs.find("batch_dims") == Some(&Attr::Int(0)) && is_late[gather.done()];
            if is_bag
                && varies[gather.inputs[1]]
                && !is_late[gather.inputs[1]]
                && let Some(sums) = self.sums_of(gather.outputs.start, &readers, is_late)
            {
                // Only a program at its limit of instructions fails here, and it is still right without padding.
                _ = self.pad(position, sums);
            }
        }
    }

    /// The sums that some rows end in, if nothing on the way depends on how many there are.
    fn sums_of(&self, rows: Slot, readers: &[Vec<usize>], is_late: &[bool]) -> Option<Vec<Sum>> {
        let (mut pending, mut sums) = (vec![rows], Vec::new());
        while let Some(slot) = pending.pop() {
            for &position in &readers[slot] {
                let reader = &self.instructions[position];
                let (&first, others) = reader.inputs.split_first()?;
                (first == slot && !others.contains(&slot)).then_some(())?;
                let only_fills =
                    || readers[reader.outputs.start].iter().all(|&next| name(&self.instructions[next]) == "Fill");
                let sparse = match name(reader).trim_end_matches("WithNumSegments") {
                    "UnsortedSegmentSum" => None,
                    "SparseSegmentSum" => Some(Fold::By(BinaryOp::Add)),
                    "SparseSegmentMean" => Some(Fold::Mean),
                    "SparseSegmentSqrtN" => Some(Fold::SqrtN),
                    other => {
                        let is_by_row =
                            ["Identity", "Cast", "OnesLike", "Fill", "Relu", "Sigmoid", "Tanh"].contains(&other);
                        (is_by_row || (other == "Shape" && only_fills()))
                            .then(|| pending.push(reader.outputs.start))?;
                        continue;
                    }
                };
                // An unsorted sum takes its number of segments as it comes, so that may be late.
                let from_host = if sparse.is_some() { others } else { &others[..1] };
                from_host
                    .iter()
                    .all(|&slot| is_late.get(slot) == Some(&false))
                    .then(|| sums.push(Sum { position, sparse }))?;
            }
        }
        Some(sums).filter(|sums| !sums.is_empty())
    }

    fn pad(&mut self, gather: usize, sums: Vec<Sum>) -> Result<()> {
        let (mut inputs, origin) =
            (vec![self.instructions[gather].inputs[1]], self.instructions[sums[0].position].site.origin.clone());
        let (mut dtypes, mut arities) = (self.dtypes_of(&inputs), Vec::new());
        for sum in &sums {
            let own = &self.instructions[sum.position].inputs[1..];
            let (own, padded) = if sum.sparse.is_some() { (own, 2) } else { (&own[..1], 1) };
            inputs.extend(own);
            dtypes.extend(self.dtypes_of(&own[..padded]).into_iter().chain(sum.sparse.map(|_| DType::I64)));
            arities.push(own.len());
        }
        let mut padded = self.push_lowering(&origin, &inputs, &dtypes, move |cx| lower_padding(cx, &arities))?;
        self.instructions[gather].inputs[1] = padded.next().unwrap_or_default();
        for Sum { position, sparse } in sums {
            let sum = &mut self.instructions[position];
            let Some(how) = sparse else {
                sum.inputs[1] = padded.next().unwrap_or_default();
                continue;
            };
            sum.inputs = [sum.inputs[0]].into_iter().chain(padded.by_ref().take(3)).collect();
            sum.operation = Operation::Custom(Arc::new(move |cx| of_padded_rows(cx, how)));
        }
        Ok(())
    }
}

/// A vector, filled up to the next length that has a plan.
fn padded(vector: &Tensor, filler: i64) -> Result<Tensor> {
    let mut values = vector.to_vec::<i64>()?;
    values.resize(values.len().next_power_of_two().max(SHORTEST), filler);
    Tensor::vector(&values).cast(vector.dtype())
}

/// Takes the ids, and then for each sum its segment ids, or its indices, segment ids and perhaps number of segments.
fn lower_padding(cx: &mut Lowering, arities: &[usize]) -> Result<()> {
    if !cx.tracer.immediate {
        return Err(cx.tracer.interrupt());
    }
    let inputs = (0..cx.input_count()).map(|index| cx.known(index)).collect::<Result<Vec<_>>>()?;
    let (ids, mut rest) = (&inputs[0], &inputs[1..]);
    let sums = Vec::from_iter(arities.iter().filter_map(|&arity| rest.split_off(..arity)));
    // The rows are padded with the first of them, which is sure to exist.
    let is_plain = ids.shape().rank() == 1 && sums.iter().all(|sum| sum.len() > 1 || sum[0].shape() == ids.shape());
    let filler = ids.to_vec::<i64>()?.first().copied().filter(|_| is_plain);
    let pad = |vector: &Tensor, with: Option<i64>| with.map_or_else(|| Ok(vector.clone()), |with| padded(vector, with));
    cx.output_constant(pad(ids, filler)?)?;
    for sum in sums {
        let [indices, segments, given @ ..] = sum else {
            cx.output_constant(pad(&sum[0], filler.and(Some(-1)))?)?;
            continue;
        };
        let (all, shapes) = (segments.to_vec::<i64>()?, [indices.shape(), segments.shape()]);
        ensure!(
            shapes[0].rank() == 1 && shapes[0] == shapes[1],
            "segment ids of shape {} do not fit indices of shape {}",
            shapes[1],
            shapes[0]
        );
        let count = given.first().map_or(Ok(all.last().map_or(0, |last| last.saturating_add(1))), Tensor::item)?;
        ensure!(
            all.is_sorted() && all.iter().all(|id| (0..count).contains(id)),
            "the segment ids must be sorted, and in [0, {count})"
        );
        let is_inside = filler.is_none() || indices.to_vec::<i64>()?.iter().all(|&index| index < ids.count() as i64);
        ensure!(is_inside, "an index is out of range: it must be below {}", ids.count());
        cx.output_constant(pad(indices, filler.and(Some(0)))?)?;
        cx.output_constant(pad(segments, filler.and(Some(-1)))?)?;
        cx.output_constant(count.into())?;
    }
    Ok(())
}
