//! A graph that grows, and that knows its tensors' dtypes and shapes before anything runs.

mod shapes;

use parking_lot::Mutex;
use ringstep_format::proto::attr_value::Value;
use ringstep_format::proto::{GraphDef, NodeDef, VersionDef};
use ringstep_tensor::{DType, Result, bail, ensure, error};
use rustc_hash::FxHashMap;

use crate::edges::{data_inputs, needs_first, producer};
use crate::{Attr, Attrs, Endpoint, FunctionRef, Library, OpDef};

/// Before this graph version, a placeholder's shape with no axes also stood for an unknown one.
const FIRST_VERSION_WITH_SCALARS: i32 = 22;

/// The attribute that lists the tensors which a gradient's node computes again, and so would not see a feed of.
pub const RECOMPUTED: &str = "_recomputed";

/// A graph whose names are unique, whose inputs exist, and whose nodes carry the attributes that their inputs imply.
///
/// It may hold ops that are not supported. Nothing is known about their outputs.
#[derive(Default)]
pub struct TypedGraph {
    graph: GraphDef,
    positions: FxHashMap<String, usize>,
    /// The dtypes of each node's outputs.
    dtypes: Vec<Option<Vec<DType>>>,
    probed: Mutex<shapes::Probed>,
}

/// Whether a node stands for a variable of either kind.
pub fn is_variable(node: &NodeDef) -> bool {
    matches!(&node.op[..], "VarHandleOp" | "VariableV2" | "Variable")
}

pub(crate) fn is_placeholder(node: &NodeDef) -> bool {
    matches!(&node.op[..], "Placeholder" | "PlaceholderV2" | "PlaceholderWithDefault")
}

/// A node's attributes without its tensors, which are large and never decide a dtype.
pub(crate) fn light_attrs(node: &NodeDef, bindings: &Attrs) -> Result<Attrs> {
    Attrs::from_proto(node.attr.iter().filter(|(_, attr)| !matches!(attr.value, Some(Value::Tensor(_)))), bindings)
}

impl TypedGraph {
    /// The stored form.
    pub fn stored(&self) -> &GraphDef {
        &self.graph
    }

    pub(crate) fn position(&self, name: &str) -> Result<usize> {
        self.positions.get(name).copied().ok_or_else(|| error!(NotFound, "the graph has no node named {name}"))
    }

    /// The node with this name.
    pub fn node(&self, name: &str) -> Result<&NodeDef> {
        Ok(&self.graph.node[self.position(name)?])
    }

    /// The dtype of a tensor, unless its op is not supported.
    pub fn dtype(&self, tensor: &Endpoint) -> Result<Option<DType>> {
        let Some(dtypes) = &self.dtypes[self.position(&tensor.node)?] else { return Ok(None) };
        ensure!(tensor.port < dtypes.len(), "there is no tensor {tensor}: the node has {} outputs", dtypes.len());
        Ok(Some(dtypes[tensor.port]))
    }

    /// The nodes that a step runs to get `roots`, which are written as inputs are, if it is fed some tensors.
    pub fn needed_by(&self, roots: &[String], is_fed: impl Fn(&Endpoint) -> bool) -> Vec<&NodeDef> {
        let source = |input: &String| {
            let tensor = Endpoint::from(input.trim_start_matches('^'));
            self.positions.get(&tensor.node).copied().filter(|_| !is_fed(&tensor))
        };
        let nodes = &self.graph.node;
        let needed = needs_first(roots.iter().filter_map(source), |at| nodes[at].input.iter().filter_map(source));
        needed.into_iter().map(|at| &nodes[at]).collect()
    }

    /// Adds nodes, which may read each other and the earlier ones, and adds their functions to `library`.
    ///
    /// A variable without a shared name is named after its node. After an error nothing has changed.
    pub fn extend(&mut self, library: &Library, mut more: GraphDef) -> Result<()> {
        let functions = std::sync::Arc::new(GraphDef { library: more.library.clone(), ..GraphDef::default() });
        Library::default().add_all(&functions)?;
        self.check(library, &more)?;
        library.add_all(&functions)?;
        if let Some(added) = more.library {
            let held = self.graph.library.get_or_insert_default();
            for function in added.function {
                held.function.extend((!held.function.contains(&function)).then_some(function));
            }
            for gradient in added.gradient {
                held.gradient.extend((!held.gradient.contains(&gradient)).then_some(gradient));
            }
        }
        let version = more.versions.map_or(FIRST_VERSION_WITH_SCALARS, |versions| versions.producer);
        let producer = &mut self.graph.versions.get_or_insert_with(VersionDef::default).producer;
        *producer = version.max(*producer).max(FIRST_VERSION_WITH_SCALARS);
        for node in &mut more.node {
            let is_scalar = matches!(node.attr_value("shape"), Some(Value::Shape(shape)) if shape.dim.is_empty());
            if node.op == "Placeholder" && is_scalar && version < FIRST_VERSION_WITH_SCALARS {
                node.attr.remove("shape");
            }
            let is_named = matches!(node.attr_value("shared_name"), Some(Value::S(name)) if !name.is_empty());
            if is_variable(node) && !is_named {
                node.attr.insert("shared_name".into(), Attr::from(&node.name[..]).to_proto());
            }
        }

        let start = self.graph.node.len();
        self.positions.extend(more.node.iter().map(|node| node.name.clone()).zip(start..));
        self.graph.node.append(&mut more.node);
        self.dtypes.resize(self.graph.node.len(), None);
        let needs = |position| self.sources(position).filter(move |&source| source >= start);
        for position in needs_first(start..self.graph.node.len(), needs) {
            self.dtypes[position] = self.infer(library, position);
        }
        Ok(())
    }

    fn check(&self, library: &Library, more: &GraphDef) -> Result<()> {
        let mut added = rustc_hash::FxHashSet::default();
        for NodeDef { name, .. } in &more.node {
            ensure!(!name.is_empty() && producer(name) == name, "a node cannot be named {name:?}");
            ensure!(!self.positions.contains_key(name) && added.insert(&name[..]), "two nodes are named {name}");
        }
        for node in &more.node {
            let mut sources = node.input.iter().map(|input| producer(input));
            if let Some(missing) = sources.find(|name| !added.contains(name) && !self.positions.contains_key(*name)) {
                bail!(InvalidArgument, "node {} ({}) reads {missing}, which is not in the graph", node.name, node.op);
            }
        }
        for function in more.library.iter().flat_map(|stored| &stored.function) {
            let name = function.name();
            ensure!(library.find(name).is_none_or(|held| *held == *function), "another function is named {name}");
        }
        for pair in more.library.iter().flat_map(|stored| &stored.gradient) {
            let (name, held) = (&pair.function_name, library.gradient_of(&FunctionRef::named(&pair.function_name)));
            ensure!(held.is_none_or(|held| held.name == pair.gradient_func), "{name} has another gradient");
        }
        Ok(())
    }

    /// The positions of the nodes whose outputs a node reads.
    fn sources(&self, position: usize) -> impl Iterator<Item = usize> {
        data_inputs(&self.graph.node[position]).map(|input| self.positions[producer(input)])
    }

    /// Completes a node's attributes, and returns the dtypes of its outputs. Linking says what is wrong with it.
    fn infer(&mut self, library: &Library, position: usize) -> Option<Vec<DType>> {
        let node = &self.graph.node[position];
        let signature = match OpDef::find(&node.op) {
            Some(op) => op.signature(),
            None => &library.signature(&node.op).ok()?,
        };
        let mut attrs = light_attrs(node, &Attrs::default()).ok()?;
        let inputs: Option<Vec<_>> = data_inputs(node).map(|input| self.dtype(&input.into()).ok()?).collect();
        if let Some(inputs) = inputs {
            signature.infer(&mut attrs, &inputs).ok()?;
        }
        let stored = &mut self.graph.node[position].attr;
        for declared in &signature.attrs {
            if let Some(value) = attrs.find(&declared.name) {
                stored.entry(declared.name.clone()).or_insert_with(|| value.to_proto());
            }
        }
        signature.add_defaults(&mut attrs);
        signature.output_dtypes(&attrs).ok()
    }
}
