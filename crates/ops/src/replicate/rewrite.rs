//! Turns the part of a graph between some inputs and outputs into a replicated computation.

use ringstep_format::proto::attr_value::Value;
use ringstep_format::proto::{GraphDef, NodeDef};
use ringstep_tensor::{DType, PartialShape, Result, bail, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{CLUSTER, MAX_DEVICES, METADATA};
use crate::edges::{needs_first, producer};
use crate::typed::{is_placeholder, is_variable};
use crate::{Attr, Attrs, Endpoint, Library, TypedGraph};

const PREFIX: &str = "TPUReplicate/";
const CLUSTER_NAME: &str = "TPUReplicate/cluster";
const SYSTEM: &str = "/device:TPU_SYSTEM:0";

/// What to replicate, and how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Replication {
    /// The tensors of which each replica gets its own.
    pub inputs: Vec<String>,
    /// The tensors that each replica computes.
    pub outputs: Vec<String>,
    /// The number of replicas; one by default.
    pub replicas: usize,
    /// Whether the inputs reach the replicas through their infeed queues, and not along edges.
    pub infeed: bool,
}

impl Replication {
    /// One replica of what lies between `inputs` and `outputs`, without infeed.
    pub fn new(inputs: &[&str], outputs: &[&str]) -> Self {
        let [inputs, outputs] = [inputs, outputs].map(|names| names.iter().map(|&name| name.into()).collect());
        Self { inputs, outputs, replicas: 1, infeed: false }
    }
}

/// The names with which a rewritten graph is run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Replicated {
    /// By replica, the tensors to feed. Replica 0 has the original ones, which the others use where they are not fed.
    pub inputs: Vec<Vec<String>>,
    /// By replica, the tensors to fetch.
    pub outputs: Vec<Vec<String>>,
    /// By replica, the node that enqueues its inputs. There are none without infeed or without inputs.
    pub enqueues: Vec<String>,
    /// The node that configures the replicas.
    pub configure: String,
    /// The node that ends every wait for a queue.
    pub shutdown: String,
}

/// How a graph spells a tensor.
fn spelt(node: &str, port: usize) -> String {
    if port == 0 { node.into() } else { format!("{node}:{port}") }
}

fn in_cluster() -> Attrs {
    Attrs::default().with(CLUSTER, CLUSTER_NAME)
}

fn colocations(node: &mut NodeDef) -> Option<&mut Vec<Vec<u8>>> {
    if let Some(Value::List(list)) = &mut node.attr.get_mut("_class")?.value { Some(&mut list.s) } else { None }
}

fn colocated_with(entry: &[u8]) -> Option<&str> {
    std::str::from_utf8(entry).ok()?.strip_prefix("loc:@")
}

/// The nodes that the rewrite adds, under names that no other has or had.
struct Additions {
    nodes: Vec<NodeDef>,
    taken: FxHashSet<String>,
}

impl Additions {
    fn claim(&mut self, wanted: &str) -> String {
        let mut names = [wanted.into()].into_iter().chain((1..).map(|number| format!("{wanted}_{number}")));
        names.find(|name| self.taken.insert(name.clone())).unwrap_or_default()
    }

    fn add(&mut self, wanted: &str, op: &str, input: Vec<String>, attrs: Attrs, device: &str) -> String {
        let name = self.claim(wanted);
        self.nodes.push(NodeDef {
            name: name.clone(),
            op: op.into(),
            input,
            device: device.into(),
            attr: attrs.to_proto(),
        });
        name
    }
}

struct Rewriter<'a> {
    graph: &'a TypedGraph,
    library: &'a Library,
    request: &'a Replication,
    inputs: Vec<Endpoint>,
    added: Additions,
    names: Replicated,
}

/// A copy of `graph` in which what the outputs need, from the inputs on, runs on each replica.
pub fn rewrite(graph: &TypedGraph, library: &Library, request: &Replication) -> Result<(GraphDef, Replicated)> {
    let (stored, replicas) = (graph.stored(), request.replicas);
    ensure!((1..=MAX_DEVICES).contains(&replicas), "the number of replicas must be from 1 to {MAX_DEVICES}");
    if let Some(node) = stored.node.iter().find(|node| node.op == METADATA) {
        bail!(FailedPrecondition, "the graph is replicated already: it has the node {}", node.name);
    }
    let added = Additions { nodes: Vec::new(), taken: stored.node.iter().map(|node| node.name.clone()).collect() };
    let inputs = request.inputs.iter().map(|name| name[..].into()).collect();
    Rewriter { graph, library, request, inputs, added, names: Replicated::default() }.run()
}

impl Rewriter<'_> {
    fn dtype(&self, tensor: &Endpoint) -> Result<DType> {
        let node = self.graph.node(&tensor.node)?;
        let unknown =
            || error!(InvalidArgument, "the dtype of {tensor} is not known: is its op {} supported?", node.op);
        self.graph.dtype(tensor)?.ok_or_else(unknown)
    }

    fn run(mut self) -> Result<(GraphDef, Replicated)> {
        let (graph, replicas) = (self.graph, self.request.replicas);
        let attrs = in_cluster().with("num_replicas", replicas as i64);
        let after_metadata =
            format!("^{}", self.added.add(&format!("{PREFIX}{METADATA}"), METADATA, vec![], attrs, ""));
        let entries = self.add_inputs(&after_metadata)?;
        let mut replaced = FxHashMap::default();
        let mut controls = FxHashMap::default();
        for (input, entry) in self.inputs.iter().zip(&entries) {
            ensure!(replaced.insert(input.clone(), entry).is_none(), "the input {input} is listed twice");
            controls.entry(input.node.clone()).or_insert_with(|| format!("^{}", producer(entry)));
        }
        let replacement = |input: &str| match input.strip_prefix('^') {
            Some(node) => controls.get(node),
            None => replaced.get(&input.into()).copied(),
        };

        // The generated names come first, so that only copies ever give way.
        let exits = self.add_outputs()?;
        self.names.configure =
            self.added.add("ConfigureDistributedTPU", "ConfigureDistributedTPU", vec![], Attrs::default(), SYSTEM);
        self.names.shutdown =
            self.added.add("ShutdownDistributedTPU", "ShutdownDistributedTPU", vec![], Attrs::default(), SYSTEM);

        // Variables and placeholders stay where they are, to be initialised, saved and fed as before.
        let nodes = &graph.stored().node;
        let movable = |input: &String| {
            let position = graph.position(producer(input)).ok().filter(|_| replacement(input).is_none())?;
            (!is_variable(&nodes[position]) && !is_placeholder(&nodes[position])).then_some(position)
        };
        let mut moved = needs_first(self.request.outputs.iter().filter_map(movable), |at| {
            nodes[at].input.iter().filter_map(movable)
        });
        moved.sort_unstable();
        let copies: FxHashMap<_, _> = moved
            .iter()
            .map(|&at| (&nodes[at].name[..], self.added.claim(&format!("{PREFIX}{}", nodes[at].name))))
            .collect();
        let remap = |input: &String| match (replacement(input), copies.get(producer(input))) {
            (Some(replacement), _) => replacement.clone(),
            (None, Some(copy)) if input.starts_with('^') => format!("^{copy}"),
            (None, Some(copy)) => spelt(copy, Endpoint::from(&input[..]).port),
            (None, None) => input.clone(),
        };
        for exit in exits {
            let input = &mut self.added.nodes[exit].input[0];
            *input = remap(input);
        }
        for node in moved.iter().map(|&at| &nodes[at]) {
            let mut copy = NodeDef {
                name: copies[&node.name[..]].clone(),
                input: node.input.iter().map(remap).collect(),
                ..node.clone()
            };
            copy.input.extend(node.input.is_empty().then(|| after_metadata.clone()));
            copy.attr.extend(in_cluster().to_proto());
            for entry in colocations(&mut copy).into_iter().flatten() {
                if let Some(renamed) = colocated_with(entry).and_then(|name| copies.get(name)) {
                    *entry = format!("loc:@{renamed}").into();
                }
            }
            self.added.nodes.push(copy);
        }

        let is_input = |name: &String| controls.contains_key(name);
        let mut node = staying(graph, |node| !copies.contains_key(&node.name[..]) || is_input(&node.name));
        node.append(&mut self.added.nodes);
        let GraphDef { library, versions, .. } = graph.stored();
        Ok((GraphDef { node, library: library.clone(), versions: versions.clone() }, self.names))
    }

    /// Adds the way into the cluster, and returns what stands for each input there.
    fn add_inputs(&mut self, after_metadata: &str) -> Result<Vec<String>> {
        let dtypes = self.inputs.iter().map(|input| self.dtype(input)).collect::<Result<Vec<_>>>()?;
        let shapes =
            self.inputs.iter().map(|input| self.graph.shape(self.library, input)).collect::<Result<Vec<_>>>()?;
        let originals: Vec<_> = self.inputs.iter().map(|input| spelt(&input.node, input.port)).collect();
        self.names.inputs.push(originals.clone());
        for replica in 1..self.request.replicas {
            let own = originals.iter().enumerate().map(|(index, original)| {
                let attrs = Attrs::default().with("dtype", dtypes[index]).with("shape", shapes[index].clone());
                let name = format!("{PREFIX}input_{index}_shard_{replica}");
                self.added.add(&name, "PlaceholderWithDefault", vec![original.clone()], attrs, "")
            });
            self.names.inputs.push(own.collect());
        }
        if self.request.infeed && !originals.is_empty() {
            return self.add_infeed(dtypes, shapes, after_metadata);
        }
        let entry = |(index, dtype): (usize, DType)| {
            let parts: Vec<_> = self.names.inputs.iter().map(|own| own[index].clone()).collect();
            let attrs = Attrs::default().with("N", parts.len() as i64).with("T", dtype);
            let joined = self.added.add(&format!("{PREFIX}input{index}"), "TPUReplicatedInput", parts, attrs, "");
            let (name, inputs) = (format!("{PREFIX}replicated_input_{index}"), vec![joined, after_metadata.into()]);
            self.added.add(&name, "Identity", inputs, in_cluster().with("T", dtype), "")
        };
        Ok(dtypes.into_iter().enumerate().map(entry).collect())
    }

    fn add_infeed(
        &mut self,
        dtypes: Vec<DType>,
        shapes: Vec<PartialShape>,
        after_metadata: &str,
    ) -> Result<Vec<String>> {
        for ((input, shape), dtype) in self.inputs.iter().zip(&shapes).zip(&dtypes) {
            ensure!(shape.known().is_some(), "infeed needs the whole shape of {input}, but only {shape} is known");
            ensure!(!matches!(dtype, DType::Resource | DType::Variant), "infeed cannot carry the {dtype} {input}");
        }
        let tuple = Attrs::default().with("dtypes", dtypes).with("shapes", shapes);
        for (own, ordinal) in self.names.inputs.iter().zip(0..) {
            let (op, attrs) = ("InfeedEnqueueTuple", tuple.clone().with("device_ordinal", Attr::Int(ordinal)));
            self.names.enqueues.push(self.added.add(op, op, own.clone(), attrs, "/device:CPU:0"));
        }
        let (op, attrs) = ("InfeedDequeueTuple", tuple.with(CLUSTER, CLUSTER_NAME));
        let dequeue = self.added.add(&format!("{PREFIX}{op}"), op, vec![after_metadata.into()], attrs, "");
        Ok((0..self.inputs.len()).map(|port| spelt(&dequeue, port)).collect())
    }

    /// Adds the way out of the cluster, and returns the positions of the nodes that still read the original outputs.
    fn add_outputs(&mut self) -> Result<Vec<usize>> {
        let (mut exits, replicas) = (Vec::new(), self.request.replicas);
        self.names.outputs = vec![Vec::new(); replicas];
        for (index, output) in self.request.outputs.iter().enumerate() {
            let output = Endpoint::from(&output[..]);
            let (dtype, device) = (self.dtype(&output)?, &self.graph.node(&output.node)?.device[..]);
            let device = if device.is_empty() { "/device:TPU_REPLICATED_CORE:0" } else { device };
            let name = if index == 0 { format!("{PREFIX}Identity") } else { format!("{PREFIX}Identity_{index}") };
            exits.push(self.added.nodes.len());
            let original = vec![spelt(&output.node, output.port)];
            let exit = self.added.add(&name, "Identity", original, in_cluster().with("T", dtype), device);
            let typed = Attrs::default().with("T", dtype);
            let attrs = typed.clone().with("num_replicas", replicas as i64);
            let parts = self.added.add(&format!("{PREFIX}output{index}"), "TPUReplicatedOutput", vec![exit], attrs, "");
            for (replica, own) in self.names.outputs.iter_mut().enumerate() {
                let name = format!("{PREFIX}output_{index}_shard_{replica}");
                own.push(self.added.add(&name, "Identity", vec![spelt(&parts, replica)], typed.clone(), ""));
            }
        }
        Ok(exits)
    }
}

/// The original nodes that stay, with all that they need.
fn staying(graph: &TypedGraph, stays: impl Fn(&NodeDef) -> bool) -> Vec<NodeDef> {
    let nodes = &graph.stored().node;
    let sources = |at: usize| nodes[at].input.iter().filter_map(|input| graph.position(producer(input)).ok());
    let mut kept = needs_first((0..nodes.len()).filter(|&at| stays(&nodes[at])), sources);
    kept.sort_unstable();
    let is_removed = |name: &str| graph.position(name).is_ok_and(|at| kept.binary_search(&at).is_err());
    let copy = |&at: &usize| {
        let mut node = nodes[at].clone();
        if let Some(entries) = colocations(&mut node) {
            entries.retain(|entry| !colocated_with(entry).is_some_and(is_removed));
        }
        node
    };
    kept.iter().map(copy).collect()
}
