//! Carries that the steps add to or write but never read. They are computed after the loop, in one go.

use ringstep_tensor::{Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::stack::Stacker;
use crate::{BinaryOp, Expr, Indexing, Prim, Value};

/// A sum stays in the loop if its terms would take more elements than this to keep, and are no products.
const MAX_KEPT: usize = 1 << 26;

/// Who uses each value of a loop's body. `None` is a use by the loop itself.
pub(super) struct Users(FxHashMap<Value, Vec<Option<Value>>>);

/// The nodes from a carry to its next value, each with the position of the operand that continues the chain.
pub(super) type Chain<'b> = Vec<(Expr<'b>, usize)>;

impl Users {
    pub fn count<'b>(index: Expr<'b>, roots: impl Iterator<Item = Expr<'b>>) -> Self {
        let mut users = FxHashMap::<_, Vec<_>>::default();
        let mut pending: Vec<_> = roots.map(|root| (root.value(), None)).collect();
        while let Some((value, user)) = pending.pop() {
            let known = users.entry(value).or_default();
            known.push(user);
            if known.len() == 1 && value > index.value() {
                pending.extend(
                    index.builder().expr(value).node().operands.into_iter().map(|operand| (operand, Some(value))),
                );
            }
        }
        Self(users)
    }

    pub fn has(&self, value: Expr) -> bool {
        self.0.contains_key(&value.value())
    }

    /// The way from a carry to its next value, if it is all additions and scatters, and nothing else looks on.
    pub fn chain<'b>(&self, mut current: Expr<'b>, next: Expr<'b>) -> Option<Chain<'b>> {
        let mut chain = Vec::new();
        loop {
            let user = match self.0.get(&current.value())?[..] {
                [None] => return (current == next).then_some(chain),
                [Some(user)] => current.builder().expr(user),
                _ => return None,
            };
            let node = user.node();
            let position = node.operands.iter().position(|&operand| operand == current.value())?;
            match (node.prim, position) {
                (Prim::Binary(BinaryOp::Add), _) | (Prim::Binary(BinaryOp::Sub), 0) => {}
                (Prim::Scatter(Indexing { axis: 0, .. }, None | Some(BinaryOp::Add)), 0) => {}
                _ => return None,
            }
            chain.push((user, position));
            current = user;
        }
    }
}

/// The carry after all steps. An error means that it has to stay in the loop.
pub(super) fn total<'b>(initial: Expr<'b>, chain: &Chain<'b>, stacker: &mut Stacker<'b>) -> Result<Expr<'b>> {
    chain.iter().try_fold(initial, |total, &(link, position)| {
        let operands = link.operands_if(|_| true).unwrap_or_default();
        match link.node().prim {
            Prim::Binary(op) => Ok(total.binary(op, sum_over_steps(operands[1 - position], stacker, 0)?)),
            Prim::Scatter(at, op) => {
                let indices = stacker.stack(operands[1])?;
                // A gradient would reach overwritten rows too, and a write does not commute with anything else.
                if op.is_none() && (chain.len() > 1 || !are_distinct(indices)?) {
                    bail!(Unimplemented, "the order of the writes matters");
                }
                total.scatter(indices, stacker.stack(operands[2])?, at, op)
            }
            prim => bail!(Internal, "{prim} is no link of a chain"),
        }
    })
}

fn are_distinct(indices: Expr) -> Result<bool> {
    let Some(known) = indices.known()? else { return Ok(false) };
    Ok(FxHashSet::from_iter(known.to_vec::<i64>()?).len() == known.count())
}

/// Whether a stack is a view that takes its source's steps from last to first.
fn is_reversed(stack: Expr) -> bool {
    let node = stack.node();
    match node.prim {
        Prim::Slice(spans) => spans[0].step < 0,
        Prim::Reshape(_) | Prim::Transpose(_) => is_reversed(stack.builder().expr(node.operands[0])),
        _ => false,
    }
}

fn sum_over_steps<'b>(term: Expr<'b>, stacker: &mut Stacker<'b>, depth: usize) -> Result<Expr<'b>> {
    const MAX_DEPTH: usize = 16;
    let (prim, operands) = (term.node().prim, term.operands_if(|_| depth < MAX_DEPTH).unwrap_or_default());
    let all_steps = match (&prim, &operands[..]) {
        (Prim::Reshape(_) | Prim::Transpose(_) | Prim::Binary(BinaryOp::Add), [_, ..]) => {
            let sums = operands.iter().map(|&operand| sum_over_steps(operand, stacker, depth + 1));
            return term.builder().emit(prim, &sums.collect::<Result<Vec<_>>>()?);
        }
        (&Prim::Scatter(at @ Indexing { axis: 0, .. }, op @ Some(BinaryOp::Add)), &[base, indices, rows])
            if base.is_all(0.0) =>
        {
            return base.scatter(stacker.stack(indices)?, stacker.stack(rows)?, at, op);
        }
        // The builder turns the sum of these products into a single one.
        (Prim::Dot, &[lhs, rhs]) if term.rank() == 2 => {
            let [lhs, rhs] = [stacker.stack(lhs)?, stacker.stack(rhs)?];
            // The order of the terms is free, so take the one in which the factors lie in memory.
            if is_reversed(lhs) || is_reversed(rhs) { lhs.reverse(0)?.dot(rhs.reverse(0)?)? } else { lhs.dot(rhs)? }
        }
        _ if term.count().saturating_mul(stacker.length) > MAX_KEPT => {
            bail!(ResourceExhausted, "the terms are too large to keep")
        }
        _ => stacker.stack(term)?,
    };
    all_steps.sum_to(&term.shape())
}
