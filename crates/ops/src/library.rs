//! Function libraries, and the cache of their instances.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use ringstep_format::proto::{FunctionDef, GraphDef, Message, NodeDef};
use ringstep_format::{CustomGradient, ModelFile};
use ringstep_tensor::{Context, DType, Result, Tensor, bail, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::control::captures;
use crate::edges::callees;
use crate::link::Body;
use crate::replicate::{outline_function, outline_graph};
use crate::{
    Attrs, Endpoint, FunctionRef, HeldFunction, Kernel, OpDef, OpSignature, Program, describe_unsupported,
    with_stack_room,
};

/// The attribute of a call that makes the function run every stateful node, whether or not a result needs it.
pub const RUN_STATEFUL: &str = "_run_stateful";

/// How deeply functions may call each other unconditionally. Those calls are inlined.
const MAX_INLINED_DEPTH: usize = 100;

/// Functions by name.
#[derive(Default)]
pub struct Library {
    functions: RwLock<FxHashMap<String, HeldFunction>>,
    gradients: RwLock<FxHashMap<String, String>>,
    custom_gradients: RwLock<FxHashMap<String, CustomGradient>>,
    /// What custom gradients use of the graph itself, by node.
    pub(crate) captured_values: RwLock<FxHashMap<String, Tensor>>,
    instances: Mutex<FxHashMap<FunctionRef, Arc<Program>>>,
    /// The state of the random ops in these functions, and in the graphs that are linked with them.
    pub random_streams: crate::RandomStreams,
}

impl Library {
    /// Adds the functions of a graph.
    pub fn add_all(&self, graph: &Arc<GraphDef>) -> Result<()> {
        HeldFunction::all_of(graph).try_for_each(|function| self.hold(function))?;
        let mut gradients = graph.library.iter().flat_map(|stored| &stored.gradient);
        gradients.try_for_each(|pair| self.add_gradient(&pair.function_name, &pair.gradient_func))
    }

    /// Adds a function. Adding the same one again changes nothing.
    pub fn add(&self, function: FunctionDef) -> Result<()> {
        self.hold(function.into())
    }

    /// Adds a function that was made here, and returns its name. That follows from its content, so making the same one
    /// again, in this task or another, adds nothing.
    pub(crate) fn add_generated(&self, prefix: &str, mut function: FunctionDef) -> Result<String> {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(function.encode_to_vec());
        let name = format!("{prefix}_{hash:016x}");
        function.signature.get_or_insert_default().name.clone_from(&name);
        self.add(function).map(|()| name)
    }

    fn hold(&self, function: HeldFunction) -> Result<()> {
        let name = function.name().to_owned();
        let mut functions = self.functions.write();
        if name.is_empty()
            || OpDef::find(&name).is_some()
            || functions.get(&name).is_some_and(|held| **held != *function)
        {
            bail!(InvalidArgument, "a function cannot be named {name:?}: the name is empty or taken");
        }
        functions.insert(name, function);
        Ok(())
    }

    /// Removes a function and its gradient.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.functions.write().remove(name).ok_or_else(|| error!(NotFound, "there is no function named {name}"))?;
        self.gradients.write().remove(name);
        self.instances.lock().clear();
        Ok(())
    }

    /// The function with this name.
    pub fn find(&self, name: &str) -> Option<HeldFunction> {
        self.functions.read().get(name).cloned()
    }

    /// A number that grows whenever a function or a gradient is new.
    pub fn revision(&self) -> usize {
        let functions = self.functions.read().len();
        functions + self.gradients.read().len() + self.custom_gradients.read().len()
    }

    fn get(&self, name: &str) -> Result<HeldFunction> {
        self.find(name).ok_or_else(|| error!(InvalidArgument, "there is no function named {name}"))
    }

    /// The arguments and attributes of a function.
    pub fn signature(&self, name: &str) -> Result<OpSignature> {
        self.get(name)?.signature.as_ref().map_or(Ok(OpSignature::default()), OpSignature::from_proto)
    }

    /// Makes `gradient` the gradient of `function`: it takes the inputs and the results' gradients, and gives the
    /// inputs' gradients.
    pub fn add_gradient(&self, function: &str, gradient: &str) -> Result<()> {
        let mut gradients = self.gradients.write();
        let held = gradients.entry(function.into()).or_insert_with(|| gradient.into());
        ensure!(held == gradient, "{function} already has the gradient {held}");
        // Callers that were linked earlier have the function inlined.
        self.instances.lock().clear();
        Ok(())
    }

    /// Gives the `IdentityN` nodes of the functions here their gradients.
    pub fn add_custom_gradients(&self, gradients: &[CustomGradient]) {
        let mut held = self.custom_gradients.write();
        held.extend(gradients.iter().map(|gradient| (gradient.op_type.clone(), gradient.clone())));
        captures::attach(&mut self.functions.write(), &held);
    }

    /// Adds a model's custom gradients, with the constants and the variables that they use. Those have `handles`.
    pub fn add_custom_gradients_of(&self, file: &ModelFile, handles: &[Tensor]) {
        self.add_custom_gradients(file.custom_gradients());
        self.captured_values.write().extend(captures::outermost(file, handles));
    }

    pub(crate) fn custom_gradient(&self, op_type: &str) -> Option<CustomGradient> {
        self.custom_gradients.read().get(op_type).cloned()
    }

    pub(crate) fn custom_gradient_of(&self, node: &NodeDef) -> Option<CustomGradient> {
        self.custom_gradient(captures::gradient_name(node)?)
    }

    /// The op that runs a node, if it is no call of a function.
    pub(crate) fn op_of(&self, node: &NodeDef) -> Option<&'static OpDef> {
        let has_gradient =
            || self.custom_gradient_of(node).is_some_and(|gradient| captures::takes_no_inputs(&gradient));
        OpDef::find(if node.op == "IdentityN" && has_gradient() { "_CustomGradient" } else { &node.op })
    }

    pub(crate) fn gradient_of(&self, function: &FunctionRef) -> Option<FunctionRef> {
        Some(FunctionRef { name: self.gradients.read().get(&function.name)?.clone(), attrs: function.attrs.clone() })
    }

    /// The program of a function with these attributes.
    pub fn instantiate(&self, function: &FunctionRef) -> Result<Arc<Program>> {
        if let Some(program) = self.instances.lock().get(function) {
            return Ok(program.clone());
        }
        let stored = self.get(&function.name)?;
        refuse_missing(self.missing_ops(Body::of_function(&stored, &function.attrs)?.needed_nodes())?)?;
        self.instantiate_at(function, 0)
    }

    pub(crate) fn instantiate_at(&self, function: &FunctionRef, depth: usize) -> Result<Arc<Program>> {
        if let Some(program) = self.instances.lock().get(function) {
            return Ok(program.clone());
        }
        if depth >= MAX_INLINED_DEPTH {
            bail!(
                ResourceExhausted,
                "calls to {} nest more than {MAX_INLINED_DEPTH} deep with no condition between them",
                function.name
            );
        }
        let (mut stored, signature) = (self.get(&function.name)?, self.signature(&function.name)?);
        let mut bindings = function.attrs.clone();
        signature.complete(&mut bindings).context(|| format!("function {}", function.name))?;
        stored = outline_function(self, stored, &bindings)?;
        if let Some(node_def) = Body::of_function(&stored, &bindings)?.without_frames(self)? {
            stored = FunctionDef { node_def, ..(*stored).clone() }.into();
        }
        let link = || Body::of_function(&stored, &bindings)?.link_function(self, &signature, &bindings, depth + 1);
        let program = Arc::new(with_stack_room(link)?);
        self.instances.lock().insert(function.clone(), program.clone());
        Ok(program)
    }

    /// The program that takes `feeds`, runs `targets`, and returns `fetches`. Only what those need is in it.
    ///
    /// A reference variable is fed as a handle, with the dtype of its value.
    pub fn link(
        &self,
        graph: &GraphDef,
        feeds: &[(Endpoint, DType)],
        fetches: &[Endpoint],
        targets: &[&str],
    ) -> Result<Program> {
        let endpoints: Vec<_> = feeds.iter().map(|(endpoint, _)| endpoint.clone()).collect();
        let graph = &*outline_graph(self, graph, &endpoints, fetches, targets)?;
        let body = Body::of_graph(graph, &endpoints, fetches, targets)?;
        refuse_missing(self.missing_ops(body.needed_nodes())?)?;
        let Some(node) = body.without_frames(self)? else { return body.link_graph(self, feeds, fetches) };
        Body::of_graph(&GraphDef { node, ..GraphDef::default() }, &endpoints, fetches, targets)?
            .link_graph(self, feeds, fetches)
    }

    /// Every op type that `fetches` need, given `feeds`.
    pub fn ops_for(&self, graph: &GraphDef, feeds: &[Endpoint], fetches: &[Endpoint]) -> Result<BTreeSet<String>> {
        let mut ops = self.ops_under(Body::of_graph(graph, feeds, fetches, &[])?.needed_nodes())?;
        ops.retain(|op| self.find(op).is_none());
        Ok(ops)
    }

    fn missing_ops<'a>(&self, nodes: impl Iterator<Item = &'a NodeDef>) -> Result<BTreeSet<String>> {
        let mut missing = self.ops_under(nodes)?;
        missing.retain(|op| OpDef::find(op).is_none() && self.find(op).is_none());
        Ok(missing)
    }

    /// Whether a node, or anything in a function that it may call, can wait for another thread or process.
    pub(crate) fn may_wait(&self, node: &NodeDef) -> Result<bool> {
        let ops = self.ops_under([node].into_iter())?;
        Ok(ops.iter().filter_map(|op| OpDef::find(op)).any(|op| matches!(op.kernel, Kernel::Waiting)))
    }

    /// The op types of these nodes, and of the functions that they may call.
    pub(crate) fn ops_under<'a>(&self, nodes: impl Iterator<Item = &'a NodeDef>) -> Result<BTreeSet<String>> {
        let (mut ops, mut seen) = (BTreeSet::new(), FxHashSet::default());
        let mut visit = |node: &NodeDef, pending: &mut Vec<HeldFunction>| {
            ops.extend((!ops.contains(&node.op)).then(|| node.op.clone()));
            for name in callees(node) {
                pending.extend(self.find(name).filter(|_| seen.insert(name.clone())));
            }
        };
        let mut pending = Vec::new();
        nodes.for_each(|node| visit(node, &mut pending));
        while let Some(function) = pending.pop() {
            Body::of_function(&function, &Attrs::default())?.needed_nodes().for_each(|node| visit(node, &mut pending));
        }
        Ok(ops)
    }
}

fn refuse_missing(missing: BTreeSet<String>) -> Result<()> {
    if !missing.is_empty() {
        bail!(Unimplemented, "these ops are not supported: {}", describe_unsupported(&missing));
    }
    Ok(())
}
