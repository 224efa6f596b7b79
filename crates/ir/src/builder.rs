//! Builds graphs: checks types, folds constants and shares equal nodes as they are added.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;

use ringstep_tensor::{Code, DType, Element, Error, Result, Tensor, dispatch, error};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{Check, Expr, Graph, Marker, Node, Output, Prim, Type, Value, eval, simplify};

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
    watches: Cell<u32>,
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

    pub(crate) fn next_watch(&self) -> Marker {
        Marker::Watch(self.watches.replace(self.watches.get() + 1))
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

    /// Adds a copy of `graph` that takes `arguments`, and returns its outputs.
    pub fn inline<'b>(&'b self, graph: &Graph, arguments: &[Expr<'b>]) -> Result<Vec<Expr<'b>>> {
        let mut copies: Vec<Expr> = Vec::with_capacity(graph.nodes.len());
        for node in &graph.nodes {
            let operands: Vec<_> = node.operands.iter().map(|operand| copies[operand.index()]).collect();
            copies.push(match node.prim {
                Prim::Param(index, _) => arguments[index],
                _ => self.emit(node.prim.clone(), &operands)?,
            });
        }
        Ok(graph.outputs.iter().map(|output| copies[output.value.index()]).collect())
    }

    /// The graph that computes `outputs` and every effect, without dead nodes or gradient markers.
    pub fn finish(&self, outputs: Vec<Output>) -> Result<Graph> {
        self.status()?;
        // Values that markers kept apart can merge once those are gone, which leaves more nodes dead.
        let (unmarked, outputs) = self.without_markers(outputs)?;
        let graph = unmarked.live_graph(outputs);
        if cfg!(debug_assertions) {
            graph.verify()?;
        }
        Ok(graph)
    }

    fn without_markers(&self, outputs: Vec<Output>) -> Result<(Self, Vec<Output>)> {
        let (graph, fresh) = (self.live_graph(outputs), Self::default());
        let params: Vec<_> = graph.params.iter().map(|ty| fresh.param(ty.clone()).value()).collect();
        let mut copies: Vec<Value> = Vec::with_capacity(graph.nodes.len());
        for node in &graph.nodes {
            fresh.set_origin(node.origin.clone());
            let operands: Vec<_> = node.operands.iter().map(|operand| fresh.expr(copies[operand.index()])).collect();
            copies.push(match &node.prim {
                Prim::Param(index, _) => params[*index],
                Prim::Override(..) => operands[0].value(),
                prim if is_identity(prim) => operands[operands.len() - 1].value(),
                prim => fresh.emit(prim.clone(), &operands)?.value(),
            });
        }
        let outputs = graph.outputs.into_iter().map(|output| Output { value: copies[output.value.index()], ..output });
        Ok((fresh, outputs.collect()))
    }

    /// The graph that computes `outputs` and every effect, with its gradient markers.
    pub fn live_graph(&self, mut outputs: Vec<Output>) -> Graph {
        let State { graph, effects, .. } = &*self.state.borrow();
        let mut live = vec![false; graph.nodes.len()];
        outputs.iter().map(|output| &output.value).chain(effects).for_each(|value| live[value.index()] = true);
        for (value, node) in graph.iter().rev() {
            if live[value.index()] {
                node.operands.iter().for_each(|operand| live[operand.index()] = true);
            }
        }
        let (mut nodes, mut renamed) = (Vec::new(), vec![Value(0); live.len()]);
        for (value, node) in graph.iter().filter(|(value, _)| live[value.index()]) {
            renamed[value.index()] = Value(nodes.len() as u32);
            nodes.push(Node {
                operands: node.operands.iter().map(|operand| renamed[operand.index()]).collect(),
                ..node.clone()
            });
        }
        outputs.iter_mut().for_each(|output| output.value = renamed[output.value.index()]);
        Graph { params: graph.params.clone(), nodes, outputs }
    }
}

fn is_literal(graph: &Graph, value: Value) -> bool {
    let node = &graph[value];
    let source = if matches!(node.prim, Prim::Broadcast(_)) { &graph[node.operands[0]] } else { node };
    matches!(source.prim, Prim::Const(_))
}

fn is_computable(prim: &Prim) -> bool {
    !matches!(prim, Prim::Param(..) | Prim::Share(_) | Prim::Peer(..) | Prim::Override(..))
}

fn is_identity(prim: &Prim) -> bool {
    matches!(prim, Prim::Marker(_) | Prim::Result(_))
}

fn data_operands(node: &Node) -> &[Value] {
    if matches!(node.prim, Prim::Result(_)) { &node.operands[1..] } else { &node.operands }
}
