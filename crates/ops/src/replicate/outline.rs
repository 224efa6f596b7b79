//! Moves each cluster of a graph or function into a function of its own, and leaves a `_Replicate` node that calls it.
//!
//! Only the nodes that are needed move, as in TensorFlow, which prunes first. Every name that is used from outside
//! stays: a replicated output becomes an `IdentityN` of the call's results, and a node of the cluster a `NoOp`.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use ringstep_format::proto::attr_value::Value;
use ringstep_format::proto::{FunctionDef, GraphDef, NodeDef};
use ringstep_tensor::{Context, DType, Result, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{CLUSTER, METADATA, ordinals};
use crate::edges::{data_inputs, needs_first, producer};
use crate::typed::light_attrs;
use crate::{ArgDef, ArgType, Attr, AttrDef, AttrKind, Attrs, Endpoint, FunctionRef, Library, OpDef, OpSignature};

const INPUT: &str = "TPUReplicatedInput";
const OUTPUT: &str = "TPUReplicatedOutput";

/// The graph to link in place of `graph`.
pub(crate) fn outline_graph<'a>(
    library: &Library,
    graph: &'a GraphDef,
    feeds: &[Endpoint],
    fetches: &[Endpoint],
    targets: &[&str],
) -> Result<Cow<'a, GraphDef>> {
    if !graph.node.iter().any(|node| node.op == METADATA) {
        return Ok(Cow::Borrowed(graph));
    }
    let roots: Vec<_> =
        fetches.iter().map(Endpoint::to_string).chain(targets.iter().map(|name| format!("^{name}"))).collect();
    let body = Outliner::new(library, &graph.node, None, feeds, &Attrs::default());
    Ok(Cow::Owned(GraphDef { node: body.outline(&roots)?, library: None, versions: graph.versions.clone() }))
}

/// The function to link in place of `function`, when it has these attributes.
pub(crate) fn outline_function(
    library: &Library,
    function: crate::HeldFunction,
    attrs: &Attrs,
) -> Result<crate::HeldFunction> {
    if !function.node_def.iter().any(|node| node.op == METADATA) {
        return Ok(function);
    }
    let controls = function.control_ret.values().map(|name| format!("^{name}"));
    let roots: Vec<_> = function.ret.values().cloned().chain(controls).collect();
    let body = Outliner::new(library, &function.node_def, Some(&function), &[], attrs);
    let (mut node_def, mut ret) = (body.outline(&roots)?, function.ret.clone());
    // `IdentityN` has another name for its outputs.
    for input in node_def.iter_mut().flat_map(|node| &mut node.input).chain(ret.values_mut()) {
        if let Some(node) = body.source(input).map(|at| &body.nodes[at]).filter(|node| node.op == OUTPUT) {
            *input = input.replacen(&format!("{}:outputs", node.name), &format!("{}:output", node.name), 1);
        }
    }
    Ok(FunctionDef { node_def, ret, ..FunctionDef::clone(&function) }.into())
}

fn plain_node(name: &str, op: &str, input: Vec<String>) -> NodeDef {
    NodeDef { name: name.into(), op: op.into(), input, ..NodeDef::default() }
}

fn cluster_name(node: &NodeDef) -> Option<&[u8]> {
    if let Some(Value::S(name)) = node.attr_value(CLUSTER) { Some(name) } else { None }
}

struct Outliner<'a> {
    library: &'a Library,
    nodes: &'a [NodeDef],
    function: Option<&'a FunctionDef>,
    fed: FxHashSet<&'a Endpoint>,
    bindings: Attrs,
    positions: FxHashMap<&'a str, usize>,
    /// The position of each cluster's metadata node.
    clusters: FxHashMap<&'a [u8], usize>,
}

/// What crosses the border of one cluster on the way in.
#[derive(Default)]
struct Border {
    /// For each argument, what each replica is given.
    arguments: Vec<Vec<String>>,
    indices: FxHashMap<String, usize>,
    controls: BTreeSet<String>,
}

impl<'a> Outliner<'a> {
    fn new(
        library: &'a Library,
        nodes: &'a [NodeDef],
        function: Option<&'a FunctionDef>,
        feeds: &'a [Endpoint],
        bindings: &Attrs,
    ) -> Self {
        let positions = nodes.iter().map(|node| &node.name[..]).zip(0..).collect();
        let metadata = nodes.iter().zip(0..).filter(|(node, _)| node.op == METADATA);
        let clusters = metadata.filter_map(|(node, position)| Some((cluster_name(node)?, position))).collect();
        Self { library, nodes, function, fed: feeds.iter().collect(), bindings: bindings.clone(), positions, clusters }
    }

    /// The node that computes an input, unless that is an argument or is fed.
    fn source(&self, input: &str) -> Option<usize> {
        let is_fed = !self.fed.is_empty() && self.fed.contains(&Endpoint::from(input.trim_start_matches('^')));
        self.positions.get(producer(input)).copied().filter(|_| !is_fed)
    }

    /// The metadata node of the cluster that a node is in.
    fn cluster(&self, position: usize) -> Option<usize> {
        let node = Some(&self.nodes[position]).filter(|node| ![METADATA, INPUT, OUTPUT].contains(&&node.op[..]))?;
        self.clusters.get(cluster_name(node)?).copied()
    }

    /// A name that starts with `wanted`, and that no node has.
    fn unused(&self, wanted: String) -> String {
        let mut names = std::iter::successors(Some(wanted), |name| Some(format!("{name}_")));
        names.find(|name| !self.positions.contains_key(&name[..])).unwrap_or_default()
    }

    fn outline(&self, roots: &[String]) -> Result<Vec<NodeDef>> {
        ensure!(self.positions.len() == self.nodes.len(), "two nodes have the same name");
        let sources = |inputs: &[String]| Vec::from_iter(inputs.iter().filter_map(|input| self.source(input)));
        let mut needed = needs_first(sources(roots), |position| sources(&self.nodes[position].input));
        needed.sort_unstable();

        // By cluster: its nodes and its replicated outputs.
        let mut clusters = BTreeMap::<usize, (Vec<usize>, Vec<usize>)>::new();
        let (mut kept, mut awaited) = (BTreeMap::new(), BTreeSet::new());
        let mut leave = |inputs: &[String]| -> Result<()> {
            for (input, source) in inputs.iter().filter_map(|input| Some((input, self.source(input)?))) {
                let is_inside = self.cluster(source).is_some();
                ensure!(
                    !is_inside || input.starts_with('^'),
                    "{input} has a value on each replica, so it can only be read through a {OUTPUT}"
                );
                awaited.extend(is_inside.then_some(source));
            }
            Ok(())
        };
        leave(roots)?;
        for &position in &needed {
            let node = &self.nodes[position];
            let value = data_inputs(node).next().filter(|_| node.op == OUTPUT);
            if let Some(cluster) = self.cluster(position) {
                clusters.entry(cluster).or_default().0.push(position);
            } else if let Some(cluster) = value.and_then(|value| self.cluster(*self.positions.get(producer(value))?)) {
                clusters.entry(cluster).or_default().1.push(position);
                leave(&node.input[1..])?;
            } else {
                leave(&node.input).context(|| format!("node {} ({})", node.name, node.op))?;
                kept.insert(position, node.clone());
            }
        }

        let mut calls = Vec::new();
        for (&metadata, (members, outputs)) in &clusters {
            // A control edge from another cluster is one from outside, too.
            for node in
                self.nodes_at(needed.iter().filter(|&&other| self.cluster(other).is_some_and(|own| own != metadata)))
            {
                let sources = node.input.iter().filter_map(|input| self.source(input));
                awaited.extend(sources.filter(|&source| self.cluster(source) == Some(metadata)));
            }
            let awaited: Vec<_> = members.iter().copied().filter(|member| awaited.contains(member)).collect();
            let place = || format!("the replicated computation of node {}", self.nodes[metadata].name);
            let (call, replicas) = self.call(metadata, members, outputs, &awaited).context(place)?;
            for &member in &awaited {
                kept.insert(member, plain_node(&self.nodes[member].name, "NoOp", vec![format!("^{}", call.name)]));
            }
            let prefix = if self.function.is_some() { format!("{}:outputs", call.name) } else { call.name.clone() };
            for (index, &output) in outputs.iter().enumerate() {
                let node = &self.nodes[output];
                let parts = (0..replicas).map(|replica| format!("{prefix}:{}", replica * outputs.len() + index));
                let inputs = parts.chain(node.input[1..].iter().cloned()).collect();
                kept.insert(output, plain_node(&node.name, "IdentityN", inputs));
            }
            calls.push((members.iter().chain(outputs).min().copied(), call));
        }
        // A fed node has to exist, but does not run.
        for position in self.fed.iter().filter_map(|feed| self.positions.get(&feed.node[..])) {
            kept.entry(*position).or_insert_with(|| plain_node(&self.nodes[*position].name, "NoOp", Vec::new()));
        }
        let mut nodes: Vec<_> = kept.into_iter().map(|(position, node)| (Some(position), node)).chain(calls).collect();
        nodes.sort_by_key(|(position, _)| *position);
        Ok(nodes.into_iter().map(|(_, node)| node).collect())
    }

    fn nodes_at<'p>(&self, positions: impl IntoIterator<Item = &'p usize>) -> impl Iterator<Item = &'a NodeDef> {
        positions.into_iter().map(|&position| &self.nodes[position])
    }

    /// Adds a cluster's function to the library, and returns the node that calls it and the number of replicas.
    fn call(
        &self,
        metadata: usize,
        members: &[usize],
        outputs: &[usize],
        awaited: &[usize],
    ) -> Result<(NodeDef, usize)> {
        let ordinals = ordinals(&self.nodes[metadata], &self.bindings)?;
        let (replicas, mut border) = (ordinals.len(), Border::default());
        let (arguments, results) = (self.unused("arguments".into()), self.unused("results".into()));
        let mut translate = |inputs: &[String]| -> Result<Vec<String>> {
            let inside = inputs.iter().map(|input| self.enter(input, metadata, replicas, &arguments, &mut border));
            inside.filter_map(Result::transpose).collect()
        };
        let mut body = Vec::new();
        for node in self.nodes_at(members) {
            body.push(NodeDef { input: translate(&node.input)?, device: String::new(), ..node.clone() });
        }
        let (mut values, mut dtypes) = (Vec::new(), Vec::<DType>::new());
        for node in self.nodes_at(outputs) {
            let attrs = light_attrs(node, &self.bindings)?;
            ensure!(attrs.get("num_replicas") == Ok(replicas), "{} must have {replicas} outputs", node.name);
            dtypes.push(attrs.get("T").context(|| &node.name)?);
            values.extend(translate(&node.input[..1])?);
        }
        body.push(plain_node(&results, "IdentityN", values));

        let list = |name: &str, attr: &str| ArgDef::new(name, ArgType::List(attr.into()));
        let types = |name: &str| AttrDef { name: name.into(), kind: AttrKind::Type, is_list: true, default: None };
        let signature = OpSignature {
            name: String::new(),
            inputs: vec![list(&arguments, "_arguments")],
            outputs: vec![list("returned", "_results")],
            attrs: vec![types("_arguments"), types("_results")],
        };
        let control_ret: BTreeMap<_, _> =
            self.nodes_at(awaited).map(|node| (node.name.clone(), node.name.clone())).collect();
        let ret = [("returned".into(), format!("{results}:output"))].into();
        let function = FunctionDef {
            signature: Some(signature.to_proto()),
            node_def: body,
            ret,
            control_ret,
            ..Default::default()
        };
        let name = self.library.add_generated("replica", function)?;

        let callee = FunctionRef { name, attrs: self.bindings.clone().with("_results", dtypes.clone()) };
        let ordinals: Vec<_> = ordinals.into_iter().map(|ordinal| Attr::Int(ordinal as i64)).collect();
        let attrs = Attrs::default().with("f", callee).with("ordinals", ordinals).with("Tout", dtypes.repeat(replicas));
        let inputs = (0..replicas).flat_map(|replica| border.arguments.iter().map(move |each| each[replica].clone()));
        let inputs = inputs.chain(border.controls.iter().cloned()).collect();
        let name = self.unused(format!("{}/replicas", self.nodes[metadata].name));
        Ok((NodeDef { attr: attrs.to_proto(), ..plain_node(&name, "_Replicate", inputs) }, replicas))
    }

    /// An input as the cluster's function spells it. A control input from outside goes to the call instead.
    fn enter(
        &self,
        input: &str,
        metadata: usize,
        replicas: usize,
        arguments: &str,
        border: &mut Border,
    ) -> Result<Option<String>> {
        let (source, is_control) = (self.source(input), input.starts_with('^'));
        let mut given = vec![input.to_owned()];
        match source.map(|source| (&self.nodes[source], self.cluster(source))) {
            Some((_, Some(cluster))) if cluster == metadata && (is_control || self.function.is_some()) => {
                return Ok(given.pop());
            }
            Some((node, Some(cluster))) if cluster == metadata => return self.named_output(node, input).map(Some),
            Some((_, Some(_))) => ensure!(is_control, "{input} belongs to another replicated computation"),
            Some((node, _)) if node.op == INPUT => {
                given = data_inputs(node).map(String::from).collect();
                let is_packed = node.attr_value("is_packed") == Some(&Value::B(true));
                let expected = if is_packed { 1 } else { replicas };
                ensure!(given.len() == expected, "{} needs {expected} inputs, not {}", node.name, given.len());
                border.controls.extend(node.input[given.len()..].iter().cloned());
            }
            _ => {}
        }
        if is_control {
            border.controls.extend(given.iter().map(|input| format!("^{}", producer(input))));
            return Ok(None);
        }
        let index = *border.indices.entry(input.into()).or_insert_with(|| {
            border.arguments.push(given.into_iter().cycle().take(replicas).collect());
            border.arguments.len() - 1
        });
        Ok(Some(format!("{arguments}:{index}")))
    }

    /// A graph's `node:port` as a function's `node:argument:index`.
    fn named_output(&self, node: &NodeDef, input: &str) -> Result<String> {
        let signature = match OpDef::find(&node.op) {
            Some(op) => op.signature(),
            None if self.library.find(&node.op).is_some() => &self.library.signature(&node.op)?,
            // The function is refused for this op, along with the others that are missing.
            None => return Ok(format!("{}:output:0", node.name)),
        };
        let mut index = Endpoint::from(input).port;
        for (position, arg) in signature.outputs.iter().enumerate() {
            let length = match (&arg.length, &arg.ty) {
                _ if position + 1 == signature.outputs.len() => usize::MAX,
                (Some(length), _) => light_attrs(node, &self.bindings)?.get(length)?,
                (_, ArgType::List(_)) => arg.dtypes(&light_attrs(node, &self.bindings)?)?.len(),
                _ => 1,
            };
            if index < length {
                return Ok(format!("{}:{}:{index}", node.name, arg.name));
            }
            index -= length;
        }
        bail!(InvalidArgument, "{input} names no tensor")
    }
}
