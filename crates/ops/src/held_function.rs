//! A function's definition as a library holds it.

use std::ops::Deref;
use std::sync::Arc;

use ringstep_format::proto::{FunctionDef, GraphDef};

/// A shared definition. One that lies in a model's graph stays there, as functions are most of a graph's memory.
#[derive(Clone, Debug)]
pub struct HeldFunction(Holder);

#[derive(Clone, Debug)]
enum Holder {
    Alone(Arc<FunctionDef>),
    /// With its position in the graph's library.
    InGraph(Arc<GraphDef>, usize),
}

impl HeldFunction {
    pub(crate) fn all_of(graph: &Arc<GraphDef>) -> impl Iterator<Item = Self> {
        let count = graph.library.as_ref().map_or(0, |library| library.function.len());
        (0..count).map(|position| Self(Holder::InGraph(graph.clone(), position)))
    }

    /// The definition for changing, after a copy if it was shared.
    pub(crate) fn make_mut(&mut self) -> &mut FunctionDef {
        if let Holder::InGraph(..) = self.0 {
            *self = FunctionDef::clone(self).into();
        }
        let Holder::Alone(function) = &mut self.0 else { unreachable!("it was just copied") };
        Arc::make_mut(function)
    }
}

impl From<FunctionDef> for HeldFunction {
    fn from(function: FunctionDef) -> Self {
        Self(Holder::Alone(function.into()))
    }
}

impl Deref for HeldFunction {
    type Target = FunctionDef;

    fn deref(&self) -> &FunctionDef {
        match &self.0 {
            Holder::Alone(function) => function,
            Holder::InGraph(graph, position) => &graph.library.as_ref().expect("it has functions").function[*position],
        }
    }
}
