//! Graphs. Operations are only ever added, so a pointer to one holds as long as its graph or a session of it does.

mod building;
mod copied;
mod functions;
mod gradients;
mod import;
mod loops;
mod operation;
mod outline;
mod reading;
mod shapes;

use std::borrow::Cow;
use std::ffi::c_int;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use ringstep::proto::{GraphDef, NodeDef, VersionDef};
use ringstep::{PartialShape, Result, Session};
use ringstep_ops::{Endpoint, OpSignature};
use ringstep_tensor::{Context, bail, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::copied::Copied;
use self::functions::Functions;
pub use self::functions::TF_Function;
pub use self::import::TF_ImportGraphDefOptions;
pub use self::operation::{TF_Operation, TF_Output};
use self::operation::{is_reference, value_type};
use crate::boundary::Text;
use crate::buffer::{TF_Buffer, write};
use crate::registry;
use crate::status::{TF_Status, report};
use crate::tensor::TF_DataType;

/// The graph version of TensorFlow 2.19, the last with a C package.
const PRODUCER: i32 = 2129;

#[derive(Clone)]
pub struct TF_Graph(Arc<Mutex<Graph>>);

/// An operation's position, and the index of one of its outputs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Port(usize, usize);

/// The way from one operation to another: the ports at both ends, unless it is a control edge.
#[derive(Clone, Copy)]
struct Edge {
    other: usize,
    ports: Option<(usize, usize)>,
}

#[derive(Default)]
pub struct Graph {
    own: Weak<Mutex<Graph>>,
    operations: Vec<Arc<TF_Operation>>,
    /// It lacks the operations that the replicate rewrite has removed.
    positions: FxHashMap<String, usize>,
    /// By position, the edges that arrive and those that leave.
    sources: Vec<Vec<Edge>>,
    readers: Vec<Vec<Edge>>,
    functions: Functions,
    /// The oldest version among the imported graphs.
    producer: Option<i32>,
    /// What the caller has said about shapes.
    stated: FxHashMap<Port, PartialShape>,
    /// A session that works out shapes and constants.
    scratch: Option<(Session, Copied)>,
}

impl TF_Graph {
    fn new() -> Self {
        Self(Arc::new_cyclic(|own| Graph { own: own.clone(), ..Graph::default() }.into()))
    }

    pub fn lock(&self) -> MutexGuard<'_, Graph> {
        self.0.lock()
    }
}

impl std::ops::Index<usize> for Graph {
    type Output = TF_Operation;

    fn index(&self, position: usize) -> &TF_Operation {
        &self.operations[position]
    }
}

impl Graph {
    fn holds(&self, position: usize) -> bool {
        self.positions.len() == self.operations.len()
            || self.positions.get(&self[position].node.name) == Some(&position)
    }

    /// The positions of the operations from `start` on.
    fn positions_from(&self, start: usize) -> impl Iterator<Item = usize> {
        (start..self.operations.len()).filter(|&position| self.holds(position))
    }

    pub fn position_of(&self, operation: *const TF_Operation) -> Result<usize> {
        let TF_Operation { graph, position, node, .. } = TF_Operation::at(operation)?;
        ensure!(graph.ptr_eq(&self.own), "the operation {} belongs to another graph", node.name);
        if !self.holds(*position) {
            bail!(NotFound, "the operation {} was removed when the graph was replicated", node.name);
        }
        Ok(*position)
    }

    pub fn port(&self, TF_Output { oper, index }: TF_Output) -> Result<Port> {
        let position = self.position_of(oper)?;
        let TF_Operation { node, outputs, .. } = &self[position];
        if index as usize >= outputs.len() {
            bail!(OutOfRange, "the operation {} has no output {index}, but only {}", node.name, outputs.len());
        }
        Ok(Port(position, index as usize))
    }

    /// The tensor or node with a name such as `node:1`.
    pub fn find(&self, name: &str) -> Result<Port> {
        let Endpoint { node, port } = name.into();
        let position =
            self.positions.get(&node).ok_or_else(|| error!(InvalidArgument, "there is no node named {node}"))?;
        Ok(Port(*position, port))
    }

    pub fn handle(&self, Port(position, index): Port) -> TF_Output {
        TF_Output { oper: self[position].pointer(), index: index as c_int }
    }

    /// How a node's input spells a tensor.
    pub fn name_of(&self, Port(position, index): Port) -> Cow<'_, str> {
        let name = &self[position].node.name;
        if index == 0 { name.into() } else { format!("{name}:{index}").into() }
    }

    /// The type of a tensor's value, also if it is a reference.
    pub fn dtype_of(&self, Port(position, index): Port) -> TF_DataType {
        value_type(self[position].outputs[index])
    }

    fn inputs_of(&self, position: usize) -> impl Iterator<Item = Port> {
        self.sources[position].iter().filter_map(|edge| Some(Port(edge.other, edge.ports?.0)))
    }

    fn outputs_of(&self, position: usize) -> impl Iterator<Item = Port> + use<> {
        (0..self[position].outputs.len()).map(move |index| Port(position, index))
    }

    fn signature(&self, op: &str) -> Result<Cow<'static, OpSignature>> {
        self.functions
            .signature(op)
            .map_or_else(|| registry::signature(op).map(Cow::Borrowed), |own| own.map(Cow::Owned))
    }

    /// Whether a node has this name, or has it as a prefix before a slash.
    fn uses_prefix(&self, prefix: &str) -> bool {
        self.positions
            .keys()
            .any(|name| name.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/')))
    }

    /// Adds nodes, which may read each other, and returns the first one's position. An error changes nothing.
    fn add(&mut self, nodes: Vec<NodeDef>, is_built_by_caller: bool) -> Result<usize> {
        let start = self.operations.len();
        let outcome = nodes.into_iter().try_for_each(|node| self.push(node, is_built_by_caller));
        let sources = |position| self.resolve_inputs(position).context(|| describe(&self[position].node));
        match outcome.and_then(|()| (start..self.operations.len()).map(sources).collect::<Result<Vec<_>>>()) {
            Ok(sources) => self.sources.extend(sources),
            Err(error) => {
                self.operations.drain(start..).for_each(|added| _ = self.positions.remove(&added.node.name));
                return Err(error);
            }
        }
        self.readers.resize(self.operations.len(), Vec::new());
        for (other, sources) in self.sources.iter().enumerate().skip(start) {
            sources.iter().for_each(|edge| self.readers[edge.other].push(Edge { other, ports: edge.ports }));
        }
        Ok(start)
    }

    fn push(&mut self, node: NodeDef, is_built_by_caller: bool) -> Result<()> {
        let (name, place) = (&node.name, describe(&node));
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "_.-/>".contains(letter);
        ensure!(!name.is_empty() && name.chars().all(is_allowed), "a node cannot be named {name:?}");
        ensure!(!self.positions.contains_key(name), "the graph already has a node named {name}");
        let (signature, position) = (self.signature(&node.op).context(|| &place)?, self.operations.len());
        let operation =
            TF_Operation::new(self.own.clone(), position, node, signature, is_built_by_caller).context(|| place)?;
        self.positions.insert(operation.node.name.clone(), position);
        self.operations.push(operation.into());
        Ok(())
    }

    fn resolve_inputs(&self, position: usize) -> Result<Vec<Edge>> {
        let TF_Operation { node, inputs: declared, .. } = &self[position];
        let data = node.input.iter().take_while(|input| !input.starts_with('^')).count();
        ensure!(data == declared.len(), "it takes {} inputs, not {data}", declared.len());
        let edge = |(index, input): (usize, &String)| {
            let Some(&wanted) = declared.get(index) else {
                ensure!(input.starts_with('^'), "the data input {input} follows a control input");
                return Ok(Edge { other: self.find(&input[1..])?.0, ports: None });
            };
            let Port(other, port) = self.find(input)?;
            let given =
                *self[other].outputs.get(port).ok_or_else(|| error!(InvalidArgument, "there is no tensor {input}"))?;
            let fits = if is_reference(wanted) { given == wanted } else { value_type(given) == wanted };
            ensure!(fits, "input {index} must be {}, but {input} is {}", type_name(wanted), type_name(given));
            Ok(Edge { other, ports: Some((port, index)) })
        };
        node.input.iter().enumerate().map(edge).collect()
    }

    /// Adds the nodes that it lacks, and removes those that are not among `nodes`.
    pub fn become_like(&mut self, nodes: Vec<NodeDef>) -> Result<()> {
        let kept = FxHashSet::from_iter(nodes.iter().map(|node| node.name.clone()));
        self.add(nodes.into_iter().filter(|node| !self.positions.contains_key(&node.name)).collect(), false)?;
        self.positions.retain(|name, _| kept.contains(name));
        let is_held = Vec::from_iter((0..self.operations.len()).map(|position| self.holds(position)));
        self.readers.iter_mut().for_each(|readers| readers.retain(|edge| is_held[edge.other]));
        Ok(())
    }

    fn versions(&self) -> VersionDef {
        VersionDef { producer: self.producer.unwrap_or(PRODUCER), ..VersionDef::default() }
    }
}

fn describe(node: &NodeDef) -> String {
    format!("node {} ({})", node.name, node.op)
}

fn type_name(dtype: TF_DataType) -> String {
    let name = ringstep::DType::from_number(dtype)
        .map_or_else(|_| format!("type {}", value_type(dtype)), |own| own.to_string());
    if is_reference(dtype) { format!("a reference to {name}") } else { name }
}

/// `wanted`, or the first of `wanted_1`, `wanted_2` and so on that is free.
fn free_name(wanted: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut names = [wanted.into()].into_iter().chain((1..).map(|number| format!("{wanted}_{number}")));
    names.find(|name: &String| !is_taken(name)).unwrap_or_default()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewGraph() -> Box<TF_Graph> {
    TF_Graph::new().into()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteGraph(graph: Option<Box<TF_Graph>>) {
    drop(graph);
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_GraphOperationByName(graph: &TF_Graph, name: Text) -> *mut TF_Operation {
    let graph = graph.lock();
    graph.positions.get(&*name.read()).map(|&position| graph[position].pointer()).unwrap_or_default()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_GraphNextOperation(graph: &TF_Graph, cursor: &mut usize) -> *mut TF_Operation {
    let graph = graph.lock();
    let next = graph.positions_from(*cursor).next().inspect(|position| *cursor = position + 1);
    next.map(|position| graph[position].pointer()).unwrap_or_default()
}

/// Debug information, full types and the shapes of function arguments' handles are left out.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GraphToGraphDef(graph: &TF_Graph, buffer: Option<&mut TF_Buffer>, status: Option<&mut TF_Status>) {
    report(status, || {
        let graph = graph.lock();
        let node = graph.positions_from(0).map(|position| graph[position].node.clone()).collect();
        write(
            buffer,
            &GraphDef { node, library: Some(graph.functions.stored().clone()), versions: Some(graph.versions()) },
        )
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_GraphGetOpDef(
    graph: &TF_Graph,
    op: Text,
    buffer: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) {
    report(status, || write(buffer, &registry::to_proto(&*graph.lock().signature(&op.read())?)));
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_GraphVersions(graph: &TF_Graph, buffer: Option<&mut TF_Buffer>, status: Option<&mut TF_Status>) {
    report(status, || write(buffer, &graph.lock().versions()));
}
