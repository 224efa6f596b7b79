//! Builds graphs: checks types, folds constants and shares equal nodes as they are added.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;

use ringstep_tensor::{Code, DType, Element, Error, Result, Tensor, dispatch, error};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::prune::prune;
use crate::{Check, Expr, Graph, Node, Output, Prim, Type, Value, eval, simplify};

/// Constant nodes up to this many elements are computed as they are added; larger ones are left to fast kernels.
const FOLD_LIMIT: usize = 1024;

type Operands = SmallVec<[Value; 3]>;

#[derive(Default)]
struct State {
    graph: Graph,
    existing: FxHashMap<(Prim, Operands), Value>,
    /// Whether each node depends on no parameter.
    constant: Vec<bool>,
    computed: FxHashMap<Value, Tensor>,
    effects: Vec<Value>,
    origin: Option<Arc<str>>,
}

/// A graph under construction.
///
/// Element-wise operators on [`Expr`] return no `Result`, so that formulas read as formulas. The first one that
/// fails is remembered, and everything fallible reports it from then on.
#[derive(Default)]
pub struct Builder {
    state: RefCell<State>,
    failure: RefCell<Option<Error>>,
    ids: Cell<u32>,
}

impl Builder {
    /// The expression for a value of this graph.
    pub fn expr(&self, value: Value) -> Expr<'_> {
        Expr::new(self, value)
    }

    pub(crate) fn with_node<T>(&self, value: Value, read: impl FnOnce(&Node) -> T) -> T {
        read(&self.state.borrow().graph[value])
    }

    pub(crate) fn is_constant(&self, value: Value) -> bool {
        self.state.borrow().constant[value.index()]
    }

    /// Names what the following nodes are made for, and returns the name that it replaces.
    pub fn set_origin(&self, origin: Option<Arc<str>>) -> Option<Arc<str>> {
        std::mem::replace(&mut self.state.borrow_mut().origin, origin)
    }

    /// The first failure of an element-wise operator, if there was one.
    pub fn status(&self) -> Result<()> {
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    pub(crate) fn defer<'b>(&'b self, result: Result<Expr<'b>>, stand_in: Expr<'b>) -> Expr<'b> {
        result.unwrap_or_else(|error| {
            self.failure.borrow_mut().get_or_insert(error);
            stand_in
        })
    }

    /// Adds the next parameter.
    pub fn param(&self, ty: Type) -> Expr<'_> {
        let index = self.state.borrow().graph.params.len();
        self.state.borrow_mut().graph.params.push(ty.clone());
        self.insert(Prim::Param(index, ty.clone()), Operands::new(), ty)
    }

    /// A constant.
    pub fn constant(&self, tensor: impl Into<Tensor>) -> Expr<'_> {
        let tensor = tensor.into();
        let ty = Type::of(&tensor);
        self.insert(Prim::Const(tensor), Operands::new(), ty)
    }

    /// The scalar of this dtype that is nearest to `value`.
    pub fn scalar(&self, dtype: DType, value: f64) -> Result<Expr<'_>> {
        dispatch!(plain dtype, T => Ok(self.constant(T::from_f64(value))),
            else Err(error!(InvalidArgument, "expected numbers but got {dtype}")))
    }

    /// Zeros, or empty strings.
    pub fn zeros(&self, ty: &Type) -> Result<Expr<'_>> {
        self.constant(Tensor::zeros(ty.dtype, [])?).broadcast_to(&ty.shape)
    }

    /// The vector 0, 1, 2, ...
    pub fn iota(&self, dtype: DType, len: usize) -> Result<Expr<'_>> {
        self.emit(Prim::Iota(dtype, len), &[])
    }

    /// Fails the run if an element of `ok` is false. The last `{}` of the message stands for that element of `shown`.
    pub fn check<'b>(&'b self, ok: Expr<'b>, shown: Expr<'b>, code: Code, message: impl Into<String>) -> Result<()> {
        let shown = shown.broadcast_to(ok.shape())?;
        self.emit(Prim::Check(Arc::new(Check { code, message: message.into() })), &[ok, shown]).map(drop)
    }

    pub(crate) fn next_id(&self) -> u32 {
        self.ids.replace(self.ids.get() + 1)
    }

    /// Adds a node, or finds something simpler that has the same value.
    pub fn emit<'b>(&'b self, prim: Prim, operands: &[Expr<'b>]) -> Result<Expr<'b>> {
        self.status()?;
        let values: Operands = operands.iter().map(|operand| operand.value()).collect();
        let (ty, foldable) = {
            let graph = &self.state.borrow().graph;
            let types: SmallVec<[&Type; 3]> = values.iter().map(|&value| &graph[value].ty).collect();
            let ty = prim.infer(&types)?;
            let small = types.iter().chain([&&ty]).all(|ty| ty.count() <= FOLD_LIMIT);
            // Only literals fold: a marked constant has a known value too, but gradients must still reach it.
            let foldable = small && values.iter().all(|&value| is_literal(graph, value));
            (ty, foldable)
        };
        if ty.count() == 0 && !matches!(prim, Prim::Param(..)) {
            return Ok(self.constant(Tensor::zeros(ty.dtype, ty.shape)?));
        }
        if let Some(simpler) = simplify::rewrite(&prim, operands, &ty)? {
            return Ok(simpler);
        }
        if foldable && is_computable(&prim) && !matches!(prim, Prim::Broadcast(_) | Prim::Marker(_) | Prim::Result(_)) {
            let tensors = values.iter().map(|&value| self.compute(value)).collect::<Result<Vec<_>>>()?;
            return Ok(self.constant(eval::evaluate(&prim, &tensors)?));
        }
        Ok(self.insert(prim, values, ty))
    }

    fn insert(&self, prim: Prim, operands: Operands, ty: Type) -> Expr<'_> {
        let State { graph, existing, constant, effects, origin, .. } = &mut *self.state.borrow_mut();
        let is_effect = prim.is_effect();
        let value = *existing.entry((prim, operands)).or_insert_with_key(|(prim, operands)| {
            let needed = if matches!(prim, Prim::Result(_)) { &operands[1..] } else { operands };
            constant.push(is_computable(prim) && needed.iter().all(|operand| constant[operand.index()]));
            graph.nodes.push(Node { prim: prim.clone(), operands: operands.clone(), ty, origin: origin.clone() });
            Value(graph.nodes.len() as u32 - 1)
        });
        if is_effect {
            effects.push(value);
        }
        self.expr(value)
    }

    /// Evaluates a constant value, and whatever it needs that was not evaluated before.
    pub(crate) fn compute(&self, value: Value) -> Result<Tensor> {
        let State { graph, computed, .. } = &mut *self.state.borrow_mut();
        if let Prim::Const(tensor) = &graph[value].prim {
            return Ok(tensor.clone());
        }
        let (mut needed, mut pending) = (BTreeSet::new(), vec![value]);
        while let Some(next) = pending.pop() {
            if !computed.contains_key(&next) && needed.insert(next) {
                pending.extend(data_operands(&graph[next]));
            }
        }
        for next in needed {
            let operands: Vec<_> =
                data_operands(&graph[next]).iter().map(|operand| computed[operand].clone()).collect();
            let tensor = if is_identity(&graph[next].prim) {
                operands[0].clone()
            } else {
                eval::evaluate(&graph[next].prim, &operands)?
            };
            computed.insert(next, tensor);
        }
        Ok(computed[&value].clone())
    }

    /// Runs `build`, and forgets the effects that it added if it fails.
    pub fn attempt<T>(&self, build: impl FnOnce() -> Result<T>) -> Result<T> {
        let effects = self.state.borrow().effects.len();
        let result = build();
        let result = self.failure.take().map_or(result, Err);
        if result.is_err() {
            self.state.borrow_mut().effects.truncate(effects);
        }
        result
    }

    /// Runs `build`, and forgets the effects that it added whether or not it fails.
    pub fn probe<T>(&self, build: impl FnOnce() -> Result<T>) -> Result<T> {
        let effects = self.effect_count();
        let result = self.attempt(build);
        self.take_effects(effects);
        result
    }

    /// Runs `build` so that the checks that it adds only apply where the scalar `condition` holds.
    pub fn provided<'b, T>(&'b self, condition: Expr<'b>, build: impl FnOnce() -> Result<T>) -> Result<T> {
        let effects = self.effect_count();
        let result = build()?;
        for effect in self.take_effects(effects) {
            let Some(operands) = effect.operands_if(|prim| matches!(prim, Prim::Check(_))) else {
                return Err(error!(Unimplemented, "a loop that can fail cannot be made conditional"));
            };
            self.emit(effect.node().prim, &[operands[0] | !condition, operands[1]])?;
        }
        Ok(result)
    }

    pub(crate) fn node_count(&self) -> usize {
        self.state.borrow().graph.nodes.len()
    }

    pub(crate) fn effect_count(&self) -> usize {
        self.state.borrow().effects.len()
    }

    /// Removes and returns the effects after the first `count`.
    pub(crate) fn take_effects(&self, count: usize) -> Vec<Expr<'_>> {
        self.state.borrow_mut().effects.drain(count..).map(|effect| self.expr(effect)).collect()
    }

    pub(crate) fn keep_effect(&self, effect: Expr) {
        self.state.borrow_mut().effects.push(effect.value());
    }

    /// A stand-in for a value of this type, distinct from every other.
    pub fn bound(&self, ty: Type) -> Expr<'_> {
        self.insert(Prim::Bound(self.next_id(), ty.clone()), Operands::new(), ty)
    }

    /// Adds a copy of `graph` that takes `arguments`, and returns its outputs.
    pub fn inline<'b>(&'b self, graph: &Graph, arguments: &[Expr<'b>]) -> Result<Vec<Expr<'b>>> {
        let copies = self.copy_nodes(graph, arguments)?;
        Ok(graph.outputs.iter().map(|output| copies[output.value.index()]).collect())
    }

    /// Adds a copy of `graph` that takes `arguments`, and returns the copy of every value.
    pub(crate) fn copy_nodes<'b>(&'b self, graph: &Graph, arguments: &[Expr<'b>]) -> Result<Vec<Expr<'b>>> {
        self.copy_with(graph, arguments, |prim, operands| self.emit(prim.clone(), operands))
    }

    fn copy_with<'b>(
        &'b self,
        graph: &Graph,
        arguments: &[Expr<'b>],
        copy: impl Fn(&Prim, &[Expr<'b>]) -> Result<Expr<'b>>,
    ) -> Result<Vec<Expr<'b>>> {
        let mut copies: Vec<Expr> = Vec::with_capacity(graph.nodes.len());
        let outer = self.set_origin(None);
        for node in &graph.nodes {
            self.set_origin(node.origin.clone().or_else(|| outer.clone()));
            let operands: SmallVec<[_; 3]> = node.operands.iter().map(|operand| copies[operand.index()]).collect();
            copies.push(if let Prim::Param(index, _) = node.prim {
                arguments[index]
            } else {
                copy(&node.prim, &operands)?
            });
        }
        self.set_origin(outer);
        Ok(copies)
    }

    /// The graph that computes `outputs` and `effects` from `fixed`, and from the values that `as_param` gives a key.
    /// Those follow `fixed` as parameters, in the order of their keys, and are returned. Markers stay.
    pub fn extract<'b>(
        &'b self,
        mut outputs: Vec<Output>,
        effects: &[Expr<'b>],
        fixed: &[Expr<'b>],
        as_param: impl Fn(Expr<'b>) -> Option<usize>,
    ) -> (Graph, Vec<Expr<'b>>) {
        let mut seen: BTreeSet<_> = fixed.iter().map(|param| param.value()).collect();
        let mut pending: Vec<_> =
            outputs.iter().map(|output| output.value).chain(effects.iter().map(|effect| effect.value())).collect();
        let (mut captured, mut inner) = (BTreeSet::new(), BTreeSet::new());
        while let Some(value) = pending.pop() {
            match seen.insert(value).then(|| as_param(self.expr(value))) {
                Some(Some(key)) => _ = captured.insert((key, value)),
                Some(None) => {
                    inner.insert(value);
                    self.with_node(value, |node| pending.extend(&node.operands));
                }
                None => {}
            }
        }
        let captured: Vec<_> = captured.into_iter().map(|(_, value)| self.expr(value)).collect();
        let (mut graph, mut renamed) = (Graph::default(), FxHashMap::default());
        for (index, param) in fixed.iter().chain(&captured).enumerate() {
            renamed.insert(param.value(), Value(index as u32));
            graph.params.push(param.ty());
            graph.nodes.push(Node {
                prim: Prim::Param(index, param.ty()),
                operands: Operands::new(),
                ty: param.ty(),
                origin: None,
            });
        }
        for value in inner {
            let mut node = self.expr(value).node();
            node.operands.iter_mut().for_each(|operand| *operand = renamed[operand]);
            renamed.insert(value, Value(graph.nodes.len() as u32));
            graph.nodes.push(node);
        }
        outputs.iter_mut().for_each(|output| output.value = renamed[&output.value]);
        (Graph { outputs, ..graph }, captured)
    }

    /// The graph that computes `outputs` and every effect, without dead nodes or gradient markers.
    pub fn finish(&self, outputs: Vec<Output>) -> Result<Graph> {
        self.finish_with(outputs, true)
    }

    /// The graph that computes one value and has no effects, unless the value is inside a loop that is still open.
    pub fn isolate(&self, value: Expr) -> Result<Option<Graph>> {
        let graph = self.finish_with(vec![value.output()], false)?;
        Ok(graph.nodes.iter().all(|node| !matches!(node.prim, Prim::Bound(..))).then_some(graph))
    }

    fn finish_with(&self, outputs: Vec<Output>, has_effects: bool) -> Result<Graph> {
        self.status()?;
        let State { graph, effects, .. } = &*self.state.borrow();
        let (graph, fresh) = (prune(graph, outputs, if has_effects { effects } else { &[] })?, Self::default());
        let params: Vec<_> = graph.params.iter().map(|ty| fresh.param(ty.clone())).collect();
        let copies = fresh.copy_with(&graph, &params, |prim, operands| match prim {
            Prim::Override(..) => Ok(operands[0]),
            prim if is_identity(prim) => Ok(operands[operands.len() - 1]),
            prim => fresh.emit(prim.clone(), operands),
        })?;
        let outputs =
            graph.outputs.into_iter().map(|output| Output { value: copies[output.value.index()].value(), ..output });
        // Values that markers kept apart have merged, which leaves more nodes dead.
        let State { graph, effects, .. } = &*fresh.state.borrow();
        let graph = prune(graph, outputs.collect(), effects)?;
        if cfg!(debug_assertions) {
            graph.verify()?;
        }
        Ok(graph)
    }
}

fn is_literal(graph: &Graph, value: Value) -> bool {
    let node = &graph[value];
    let source = if matches!(node.prim, Prim::Broadcast(_)) { &graph[node.operands[0]] } else { node };
    matches!(source.prim, Prim::Const(_))
}

fn is_computable(prim: &Prim) -> bool {
    let is_given = matches!(prim, Prim::Param(..) | Prim::Bound(..) | Prim::Share(_) | Prim::Start(..));
    !is_given && !matches!(prim, Prim::Override(..) | Prim::Scan(_))
}

fn is_identity(prim: &Prim) -> bool {
    matches!(prim, Prim::Marker(_) | Prim::Result(_))
}

fn data_operands(node: &Node) -> &[Value] {
    if matches!(node.prim, Prim::Result(_)) { &node.operands[1..] } else { &node.operands }
}
