//! Counted loops.
//!
//! A loop's body is built in the same graph as its surroundings, over an index and carries that stand for any one
//! step. Closing the loop sorts the nodes by what they depend on. Those that depend on neither stay outside. Those that
//! depend on the index alone are computed for all steps at once, so an input's product becomes one large one. A
//! carry that is only ever added to or written is replaced by one sum or scatter afterwards, so a weight's gradient
//! is one large product too. The rest becomes the body of a [`Scan`].

mod gradient;
mod sink;
mod stack;

use std::collections::BTreeSet;
use std::sync::Arc;

use ringstep_tensor::{DType, Result, ensure};

pub(crate) use self::gradient::backward;
use self::stack::{Dependence, Stacker};
use crate::{Builder, Expr, Prim, Scan, Type, Value};

/// A counted loop whose body is being built. Effects that are added meanwhile happen at every step.
pub struct Loop<'b> {
    builder: &'b Builder,
    length: usize,
    index: Expr<'b>,
    /// Each carry's first value, and what stands for it in the body.
    carries: Vec<(Expr<'b>, Expr<'b>)>,
    effects_before: usize,
}

impl<'b> Loop<'b> {
    /// Begins a loop of one or more steps.
    pub fn open(builder: &'b Builder, length: usize) -> Self {
        let index = builder.bound(Type::new(DType::I32, []));
        Self { builder, length, index, carries: Vec::new(), effects_before: builder.effect_count() }
    }

    /// The int32 number of the step, from 0.
    pub fn index(&self) -> Expr<'b> {
        self.index
    }

    /// A value that each step hands to the next, and that is `initial` in the first.
    pub fn carry(&mut self, initial: Expr<'b>) -> Expr<'b> {
        let current = self.builder.bound(initial.ty());
        self.carries.push((initial, current));
        current
    }

    /// Ends the loop, given each carry's `next` value. Returns the carries after the last step, and for each of
    /// `stacked` its values at all steps along a new first axis.
    pub fn close(self, next: &[Expr<'b>], stacked: &[Expr<'b>]) -> Result<(Vec<Expr<'b>>, Vec<Expr<'b>>)> {
        let Self { builder, length, index, .. } = self;
        let fits = next.len() == self.carries.len()
            && next.iter().zip(&self.carries).all(|(next, carry)| next.ty() == carry.0.ty());
        ensure!(
            fits && (1..=i32::MAX as usize).contains(&length),
            "a loop needs steps, and carries that keep their types"
        );
        let effects = builder.take_effects(self.effects_before);
        let mut stacker = Stacker::new(index, length);
        let mut inner_effects = Vec::new();
        for effect in effects {
            match stacker.dependence(effect) {
                Dependence::None => builder.keep_effect(effect),
                Dependence::Index => drop(stacker.stack(effect)?),
                Dependence::Carries => inner_effects.push(effect),
            }
        }

        let users = sink::Users::count(index, next.iter().chain(stacked).chain(&inner_effects).copied());
        let mut wanted = BTreeSet::new();
        let mut sunk = Vec::new();
        for (&(initial, current), &next) in self.carries.iter().zip(next) {
            // A dry run finds what the sum or scatter needs from the steps, and whether it is affordable.
            let chain = users.chain(current, next).filter(|chain| {
                let mut trial = stacker.trial();
                let works = builder.attempt(|| sink::total(initial, chain, &mut trial)).is_ok();
                wanted.extend(trial.into_missing().into_iter().filter(|_| works));
                works
            });
            sunk.push(chain);
        }
        let mut trial = stacker.trial();
        stacked.iter().try_for_each(|&value| trial.stack(value).map(|_| ()))?;
        wanted.extend(trial.into_missing());

        // A carry that no step reads needs no place of its own if another is given the same values.
        let source = |x: Expr<'b>| x.operands_if(|prim| matches!(prim, Prim::Reshape(_))).map_or(x, |inner| inner[0]);
        let is_read = |carry: usize| users.has(self.carries[carry].1);
        let looped = || (0..next.len()).filter(|&carry| sunk[carry].is_none());
        let stand_in = |carry: usize| {
            let is_twin =
                |&other: &usize| !is_read(carry) && is_read(other) && source(next[other]) == source(next[carry]);
            looped().find(is_twin).unwrap_or(carry)
        };
        let kept: Vec<_> = looped().filter(|&carry| stand_in(carry) == carry).collect();
        let carries: Vec<_> = kept.iter().map(|&carry| (self.carries[carry], next[carry])).collect();
        let finals = self.scan(&carries, &wanted, &inner_effects, &mut stacker)?;
        let finals = self.carries.iter().zip(&sunk).enumerate().map(|(carry, (&(initial, _), chain))| match chain {
            Some(chain) => sink::total(initial, chain, &mut stacker),
            None => finals[kept.partition_point(|&held| held < stand_in(carry))].reshape(initial.shape()),
        });
        Ok((finals.collect::<Result<_>>()?, stacked.iter().map(|&value| stacker.stack(value)).collect::<Result<_>>()?))
    }

    /// Emits the `Scan`, tells `stacker` where the `wanted` values are stacked, and returns the final carries.
    fn scan(
        &self,
        carries: &[((Expr<'b>, Expr<'b>), Expr<'b>)],
        wanted: &BTreeSet<Value>,
        effects: &[Expr<'b>],
        stacker: &mut Stacker<'b>,
    ) -> Result<Vec<Expr<'b>>> {
        let builder = self.builder;
        let outputs = carries.iter().enumerate().map(|(param, (_, next))| next.overwriting(param));
        let outputs = outputs.chain(wanted.iter().map(|&value| builder.expr(value).output())).collect();
        let current: Vec<_> = carries.iter().map(|((_, current), _)| *current).collect();
        let (body, captured) = builder.extract(outputs, effects, &current, |value| stacker.as_operand(value));
        let sequences = captured.iter().take_while(|&&value| stacker.dependence(value) == Dependence::Index).count();
        let mut operands: Vec<_> = carries.iter().map(|((initial, _), _)| *initial).collect();
        for (position, &value) in captured.iter().enumerate() {
            operands.push(if position < sequences { stacker.stack(value)? } else { value });
        }
        let scan = Arc::new(Scan { length: self.length, body, carries: carries.len(), sequences });
        let node = builder.emit(Prim::Scan(scan.clone()), &operands)?;
        for (&value, output) in wanted.iter().zip(&scan.body.outputs[carries.len()..]) {
            stacker.provide(value, node.apply(scan.stack(output.value), &[])?);
        }
        (0..carries.len()).map(|carry| node.apply(scan.last(carry), &[])).collect()
    }
}

impl Scan {
    /// The primitive that gives a carry after the last step.
    pub(crate) fn last(&self, carry: usize) -> Prim {
        Prim::Final(carry, self.body.params[carry].clone())
    }

    /// The primitive that gives one of the body's values at every step.
    pub(crate) fn stack(&self, value: Value) -> Prim {
        Prim::Stack(value, stack::stacked_type(&self.body[value].ty, self.length))
    }

    /// Which of a finished body's outputs a `Final` or a `Stack` reads.
    pub(crate) fn output_of(&self, prim: &Prim) -> Option<usize> {
        match prim {
            Prim::Final(carry, _) => Some(*carry),
            Prim::Stack(value, _) => {
                (self.carries..self.body.outputs.len()).find(|&at| self.body.outputs[at].value == *value)
            }
            _ => None,
        }
    }

    /// The type that the operand for each of the body's parameters has.
    pub(crate) fn operand_types(&self) -> impl Iterator<Item = Type> {
        let sequences = self.carries..self.carries + self.sequences;
        let whole = move |(param, ty): (usize, &Type)| {
            if sequences.contains(&param) { stack::stacked_type(ty, self.length) } else { ty.clone() }
        };
        self.body.params.iter().enumerate().map(whole)
    }
}
