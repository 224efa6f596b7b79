//! Computes a value of a loop's body for all steps at once, along a new first axis.

use std::collections::BTreeSet;
use std::rc::Rc;

use ringstep_tensor::{DType, Result, Shape};
use rustc_hash::FxHashMap;

use crate::{Expr, Indexing, Node, Prim, Span, Type, Value};

/// A value is left in the loop if all steps of it would have more elements than this.
const MAX_HOISTED: usize = 1 << 30;
/// Constants up to this size are copied into the body, where they can be simplified.
const SMALL: usize = 64;

/// What a value of a loop's body varies with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Dependence {
    None,
    /// The index, through primitives that can take all steps at once.
    Index,
    /// Anything else.
    Carries,
}

pub(super) fn stacked_type(ty: &Type, length: usize) -> Type {
    Type::new(ty.dtype, prefixed(&ty.shape, length))
}

fn prefixed(shape: &Shape, length: usize) -> Shape {
    [length].into_iter().chain(shape.iter().copied()).collect()
}

/// The primitive that does what `prim` does, to operands that all have one more axis in front.
fn shifted(prim: &Prim, length: usize) -> Option<Prim> {
    let spans = |spans: &[Span]| [(0..length).into()].into_iter().chain(spans.iter().copied()).collect();
    Some(match prim {
        Prim::Unary(_) | Prim::Binary(_) | Prim::Compare(_) | Prim::Select | Prim::Cast(_) | Prim::Bitcast(_) => {
            prim.clone()
        }
        Prim::Marker(_) | Prim::Check(_) | Prim::Dot => prim.clone(),
        Prim::Routine(routine) if routine.maps_all() => prim.clone(),
        Prim::Reshape(shape) => Prim::Reshape(prefixed(shape, length)),
        Prim::Broadcast(shape) => Prim::Broadcast(prefixed(shape, length)),
        Prim::Reduce(op, shape) => Prim::Reduce(*op, prefixed(shape, length)),
        Prim::Transpose(order) => Prim::Transpose([0].into_iter().chain(order.iter().map(|axis| axis + 1)).collect()),
        Prim::Slice(own) => Prim::Slice(spans(own)),
        Prim::Concat(axis) => Prim::Concat(axis + 1),
        _ => return None,
    })
}

pub(super) struct Stacker<'b> {
    index: Expr<'b>,
    pub length: usize,
    /// For each value from the index on.
    dependences: Rc<[Dependence]>,
    stacks: FxHashMap<Value, Expr<'b>>,
    /// The values that were asked for and that only the loop itself can stack.
    missing: BTreeSet<Value>,
}

impl<'b> Stacker<'b> {
    /// Sorts the values that have been built since `index`.
    pub fn new(index: Expr<'b>, length: usize) -> Self {
        let (builder, first) = (index.builder(), index.value().index());
        let mut dependences = vec![Dependence::Index];
        for value in (first + 1..builder.node_count()).map(|index| Value(index as u32)) {
            let of = |value: &Value| value.index().checked_sub(first).map_or(Dependence::None, |at| dependences[at]);
            let dependence = builder.with_node(value, |node| {
                let stacks = match (&node.prim, &node.operands[..]) {
                    (Prim::Gather(at), [table, _]) => at.batch == 0 && of(table) == Dependence::None,
                    (prim, _) => shifted(prim, length).is_some(),
                };
                match node.operands.iter().map(of).max().unwrap_or(Dependence::None) {
                    _ if matches!(node.prim, Prim::Bound(..)) => Dependence::Carries,
                    Dependence::Index if !stacks || node.ty.count().saturating_mul(length) > MAX_HOISTED => {
                        Dependence::Carries
                    }
                    dependence => dependence,
                }
            });
            dependences.push(dependence);
        }
        Self { index, length, dependences: dependences.into(), stacks: FxHashMap::default(), missing: BTreeSet::new() }
    }

    /// A copy for finding out what [`stack`](Self::stack) would need from the loop.
    pub fn trial(&self) -> Self {
        Self { dependences: self.dependences.clone(), stacks: FxHashMap::default(), missing: BTreeSet::new(), ..*self }
    }

    pub fn into_missing(self) -> BTreeSet<Value> {
        self.missing
    }

    pub fn provide(&mut self, value: Value, stack: Expr<'b>) {
        self.stacks.insert(value, stack);
    }

    pub fn dependence(&self, value: Expr) -> Dependence {
        value
            .value()
            .index()
            .checked_sub(self.index.value().index())
            .map_or(Dependence::None, |at| self.dependences[at])
    }

    /// Whether the body takes a value as an operand instead of computing it, and if so a key that puts the
    /// sequences before the invariants. Element-wise work on floats stays: in the loop its operands are in the cache.
    pub fn as_operand(&self, value: Expr) -> Option<usize> {
        let Node { prim, ty, .. } = value.node();
        match (self.dependence(value), prim) {
            (Dependence::Carries, _) | (_, Prim::Broadcast(_)) => None,
            (Dependence::Index, Prim::Gather(_) | Prim::Dot) => Some(0),
            (Dependence::Index, _) => (!ty.dtype.is_float() && ty.count() <= SMALL).then_some(0),
            (Dependence::None, Prim::Const(_)) if ty.count() <= SMALL => None,
            // A product reads a transposed matrix where it is.
            (Dependence::None, Prim::Transpose(_)) if ty.shape.rank() == 2 => None,
            (Dependence::None, _) => Some(1),
        }
    }

    /// Whether stacking a value means applying its primitive to its operands' stacks.
    fn goes_through(&self, value: Expr) -> bool {
        match self.dependence(value) {
            Dependence::None => false,
            Dependence::Index => value != self.index,
            Dependence::Carries => {
                matches!(value.node().prim, Prim::Reshape(_) | Prim::Transpose(_) | Prim::Broadcast(_))
            }
        }
    }

    /// The value at every step.
    pub fn stack(&mut self, value: Expr<'b>) -> Result<Expr<'b>> {
        let builder = value.builder();
        let (mut needed, mut pending) = (BTreeSet::new(), vec![value.value()]);
        while let Some(next) = pending.pop() {
            if !self.stacks.contains_key(&next) && needed.insert(next) && self.goes_through(builder.expr(next)) {
                pending.extend(builder.expr(next).node().operands);
            }
        }
        for next in needed.into_iter().map(|next| builder.expr(next)) {
            let ty = stacked_type(&next.ty(), self.length);
            let stack = match self.dependence(next) {
                _ if self.goes_through(next) => self.through(next.node())?,
                Dependence::None => next.broadcast_to(ty.shape)?,
                Dependence::Index => builder.iota(DType::I32, self.length)?,
                Dependence::Carries => {
                    self.missing.insert(next.value());
                    builder.bound(ty)
                }
            };
            self.stacks.insert(next.value(), stack);
        }
        Ok(self.stacks[&value.value()])
    }

    fn through(&self, node: Node) -> Result<Expr<'b>> {
        let builder = self.index.builder();
        let own: Vec<_> = node.operands.iter().map(|&operand| builder.expr(operand)).collect();
        let stacks: Vec<_> = node.operands.iter().map(|operand| self.stacks[operand]).collect();
        let outer = builder.set_origin(node.origin);
        let stack = match (&node.prim, shifted(&node.prim, self.length)) {
            (&Prim::Gather(at @ Indexing { axis, .. }), _) => own[0].gather(stacks[1], at)?.move_axis(axis, 0),
            (Prim::Dot, _) if self.dependence(own[1]) == Dependence::None => stacks[0].dot(own[1]),
            (_, prim) => builder.emit(prim.expect("only what can be stacked depends on the index alone"), &stacks),
        };
        builder.set_origin(outer);
        stack
    }
}
