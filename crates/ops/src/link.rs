//! Turns stored nodes into a program: prunes them, orders them, resolves their inputs and inlines their calls.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use ringstep_format::proto::{FunctionDef, GraphDef, NodeDef};
use ringstep_tensor::{Context, DType, Result, bail, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::control::frames;
use crate::{ArgDef, Attr, Attrs, FunctionRef, Kernel, Library, OpDef, OpSignature, Program, RUN_STATEFUL, Site, Slot};

/// One output of one node of a graph.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Endpoint {
    pub node: String,
    pub port: usize,
}

fn split_port(name: &str) -> (&str, usize) {
    name.rsplit_once(':').and_then(|(node, port)| Some((node, port.parse().ok()?))).unwrap_or((name, 0))
}

impl From<&str> for Endpoint {
    /// Reads `node:port`; a bare `node` means port 0.
    fn from(name: &str) -> Self {
        let (node, port) = split_port(name);
        Self { node: node.into(), port }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.node, self.port)
    }
}

/// The slots of a node's outputs, and which of them each output argument covers.
#[derive(Default)]
struct Linked {
    slots: Vec<Slot>,
    arguments: Vec<(String, Range<usize>)>,
    done: Option<Slot>,
}

impl Linked {
    fn new(slots: Vec<Slot>, declared: &[ArgDef], attrs: &Attrs) -> Result<Self> {
        let (mut arguments, mut start) = (Vec::new(), 0);
        for arg in declared {
            let end = start + arg.dtypes(attrs)?.len();
            arguments.push((arg.name.clone(), std::mem::replace(&mut start, end)..end));
        }
        Ok(Self { slots, arguments, done: None })
    }

    /// All of an argument's slots, or the one with this index.
    fn argument(&self, name: &str, index: Option<&str>) -> Option<&[Slot]> {
        let slots = self.slots.get(self.arguments.iter().find(|(held, _)| held == name)?.1.clone())?;
        index.map_or(Some(slots), |index| slots.get(index.parse::<usize>().ok()?).map(std::slice::from_ref))
    }
}

/// The nodes of a graph or function, and which of them have to run.
pub(crate) struct Body<'a> {
    nodes: &'a [NodeDef],
    function: Option<&'a FunctionDef>,
    index: FxHashMap<&'a str, usize>,
    /// For each needed node, the nodes that must run before it.
    needs: Vec<Option<Vec<usize>>>,
}

impl<'a> Body<'a> {
    fn new(nodes: &'a [NodeDef], function: Option<&'a FunctionDef>) -> Result<Self> {
        let mut index = FxHashMap::default();
        for (position, node) in nodes.iter().enumerate() {
            ensure!(index.insert(node.name.as_str(), position).is_none(), "two nodes are named {}", node.name);
        }
        Ok(Self { nodes, function, index, needs: vec![None; nodes.len()] })
    }

    pub fn of_graph(graph: &'a GraphDef, feeds: &[Endpoint], fetches: &[Endpoint], targets: &[&str]) -> Result<Self> {
        let mut body = Self::new(&graph.node, None)?;
        feeds.iter().try_for_each(|feed| body.position(&feed.node).map(drop))?;
        let fed: FxHashSet<_> = feeds.iter().map(|feed| (feed.node.as_str(), feed.port)).collect();
        let fetched = fetches.iter().map(Endpoint::to_string);
        let roots: Vec<_> = fetched.chain(targets.iter().map(|target| format!("^{target}"))).collect();
        body.mark(&roots, |input| {
            let (node, port) = split_port(input.trim_start_matches('^'));
            (!fed.contains(&(node, port))).then_some(node)
        })?;
        Ok(body)
    }

    pub fn of_function(function: &'a FunctionDef, bindings: &Attrs) -> Result<Self> {
        let mut body = Self::new(&function.node_def, Some(function))?;
        let signature = function.signature.iter().flat_map(|signature| &signature.input_arg);
        let arguments: FxHashSet<_> = signature.map(|arg| arg.name.as_str()).collect();
        let runs_stateful = bindings.find(RUN_STATEFUL).is_some();
        let is_root = |node: &&NodeDef| {
            node.op.ends_with("Retval") || (runs_stateful && OpDef::find(&node.op).is_none_or(OpDef::is_stateful))
        };
        let named = function.ret.values().chain(function.control_ret.values());
        let roots: Vec<_> =
            named.chain(function.node_def.iter().filter(is_root).map(|node| &node.name)).cloned().collect();
        body.mark(&roots, |input| {
            input.trim_start_matches('^').split(':').next().filter(|name| !arguments.contains(name))
        })?;
        Ok(body)
    }

    fn position(&self, name: &str) -> Result<usize> {
        self.index.get(name).copied().ok_or_else(|| error!(InvalidArgument, "there is no node named {name}"))
    }

    /// Finds what `roots` need. `producer` names the node behind an input, unless the caller supplies that input.
    fn mark(&mut self, roots: &[String], producer: impl Fn(&str) -> Option<&str>) -> Result<()> {
        let producers = |body: &Self, inputs: &[String]| -> Result<Vec<usize>> {
            inputs.iter().filter_map(|input| producer(input)).map(|name| body.position(name)).collect()
        };
        let mut pending = producers(self, roots)?;
        while let Some(position) = pending.pop() {
            if self.needs[position].is_none() {
                let node = &self.nodes[position];
                let needs = producers(self, &node.input).context(|| origin(node))?;
                pending.extend(&needs);
                self.needs[position] = Some(needs);
            }
        }
        Ok(())
    }

    pub fn needed_nodes(&self) -> impl Iterator<Item = &'a NodeDef> {
        self.nodes.iter().zip(&self.needs).filter(|(_, needs)| needs.is_some()).map(|(node, _)| node)
    }

    /// Whether inputs are written `node:port`, as in a graph, and not `node:output:index`.
    fn names_ports(&self) -> bool {
        self.function
            .is_none_or(|function| function.attr.get(frames::INPUTS_BY_PORT) == Some(&Attr::Bool(true).to_proto()))
    }

    /// The nodes with TensorFlow 1's loops as `While`s, if any of those is needed.
    pub fn without_frames(&self, library: &Library) -> Result<Option<Vec<NodeDef>>> {
        frames::functionalize(self.nodes, self.needed_nodes(), self.names_ports(), library)
    }

    /// The needed nodes in dependency order, and otherwise as they were stored, which is as they were traced.
    fn order(&self) -> Result<Vec<usize>> {
        let mut waiting: Vec<_> = self.needs.iter().map(|needs| needs.as_ref().map_or(0, Vec::len)).collect();
        let (mut users, mut ready) = (vec![Vec::new(); self.nodes.len()], BinaryHeap::new());
        for (position, needs) in self.needs.iter().enumerate() {
            let Some(needs) = needs else { continue };
            needs.iter().for_each(|&need| users[need].push(position));
            ready.extend(needs.is_empty().then_some(Reverse(position)));
        }
        let mut order = Vec::new();
        while let Some(Reverse(position)) = ready.pop() {
            order.push(position);
            for &user in &users[position] {
                waiting[user] -= 1;
                ready.extend((waiting[user] == 0).then_some(Reverse(user)));
            }
        }
        match waiting.iter().position(|&count| count > 0) {
            Some(stuck) => {
                bail!(InvalidArgument, "the graph has a cycle that {} depends on", origin(&self.nodes[stuck]))
            }
            None => Ok(order),
        }
    }

    /// Appends every needed node. `resolve` finds the slots of one data input among the nodes linked so far.
    fn link_nodes(
        &self,
        linker: &mut Linker,
        resolve: impl Fn(&str, &[Linked]) -> Option<Vec<Slot>>,
        results: impl Iterator<Item = String>,
    ) -> Result<Vec<Slot>> {
        let mut linked: Vec<Linked> = self.nodes.iter().map(|_| Linked::default()).collect();
        let resolve_all = |inputs: &mut dyn Iterator<Item = String>, linked: &[Linked]| -> Result<Vec<Slot>> {
            let slots = inputs
                .map(|input| resolve(&input, linked).ok_or_else(|| error!(InvalidArgument, "{input} names no tensor")));
            Ok(slots.collect::<Result<Vec<_>>>()?.concat())
        };
        for position in self.order()? {
            let node = &self.nodes[position];
            let data = node.input.iter().take_while(|input| !input.starts_with('^')).count();
            let in_order = node.input[data..].iter().all(|input| input.starts_with('^'));
            ensure!(in_order, "{} has a data input after a control input", origin(node));
            let inputs = resolve_all(&mut node.input[..data].iter().cloned(), &linked).context(|| origin(node))?;
            // A control input that was not linked is fed or is an argument, and so is there from the start.
            let done = |input: &String| linked[*self.index.get(input.trim_start_matches('^'))?].done;
            let after: Vec<_> = node.input[data..].iter().filter_map(done).collect();
            let drawing =
                self.function.filter(|_| OpDef::find(&node.op).is_some_and(OpDef::has_stream)).map(|function| {
                    let mut node = node.clone();
                    node.attr.insert(crate::streams::FUNCTION_OF_STREAM.into(), Attr::from(function.name()).to_proto());
                    node
                });
            linked[position] = linker.link(drawing.as_ref().unwrap_or(node), &inputs, &after)?;
        }
        resolve_all(&mut { results }, &linked)
    }

    pub fn link_graph(&self, library: &Library, feeds: &[(Endpoint, DType)], fetches: &[Endpoint]) -> Result<Program> {
        let dtypes: Vec<_> = feeds.iter().map(|feed| feed.1).collect();
        let mut linker =
            Linker { library, bindings: &Attrs::default(), depth: 0, program: Program::new(&dtypes), frame: None };
        let fed: FxHashMap<_, _> =
            feeds.iter().enumerate().map(|(slot, (at, _))| ((at.node.as_str(), at.port), slot)).collect();
        ensure!(fed.len() == feeds.len(), "a tensor is fed twice");
        let resolve = |input: &str, linked: &[Linked]| {
            let (node, port) = split_port(input);
            Some(vec![*fed.get(&(node, port)).or_else(|| linked[*self.index.get(node)?].slots.get(port))?])
        };
        let outputs = self.link_nodes(&mut linker, resolve, fetches.iter().map(Endpoint::to_string))?;
        linker.program.set_outputs(outputs);
        Ok(linker.program)
    }

    pub fn link_function(
        &self,
        library: &Library,
        signature: &OpSignature,
        bindings: &Attrs,
        depth: usize,
    ) -> Result<Program> {
        let dtypes = signature.input_dtypes(bindings)?;
        let arguments = Linked::new((0..dtypes.len()).collect(), &signature.inputs, bindings)?;
        let mut linker = Linker {
            library,
            bindings,
            depth,
            program: Program::new(&dtypes),
            frame: Some(signature.output_dtypes(bindings)?.into_iter().map(|dtype| (dtype, None)).collect()),
        };
        let resolve = |input: &str, linked: &[Linked]| {
            let mut parts = input.splitn(3, ':');
            let (name, second, third) = (parts.next()?, parts.next(), parts.next());
            let slots = match self.index.get(name) {
                Some(&position) if self.names_ports() => {
                    linked[position].slots.get(split_port(input).1).map(std::slice::from_ref)
                }
                Some(&position) => linked[position].argument(second?, third),
                None => arguments.argument(name, second).filter(|_| third.is_none()),
            };
            slots.map(<[_]>::to_vec)
        };
        let returned = |arg: &ArgDef| {
            let found = self.function.and_then(|function| function.ret.get(&arg.name)).cloned();
            found.ok_or_else(|| error!(InvalidArgument, "function {} never returns {}", signature.name, arg.name))
        };
        let stores_results = self.nodes.iter().any(|node| node.op.ends_with("Retval"));
        let results = signature.outputs.iter().filter(|_| !stores_results).map(returned).collect::<Result<Vec<_>>>()?;
        let mut outputs = self.link_nodes(&mut linker, resolve, results.into_iter())?;
        for (index, (_, stored)) in linker.frame.iter().flatten().enumerate().filter(|_| stores_results) {
            outputs.push(
                stored.ok_or_else(|| error!(Internal, "function {} never stores result {index}", signature.name))?,
            );
        }
        check_results(&linker.program, &outputs, &signature.output_dtypes(bindings)?).context(|| &signature.name)?;
        linker.program.set_outputs(outputs);
        Ok(linker.program)
    }
}

fn origin(node: &NodeDef) -> String {
    format!("node {} ({})", node.name, node.op)
}

fn check_results(program: &Program, results: &[Slot], declared: &[DType]) -> Result<()> {
    let found = program.dtypes_of(results);
    ensure!(found == declared, "the function returns {found:?} where {declared:?} is declared");
    Ok(())
}

struct Linker<'a> {
    library: &'a Library,
    bindings: &'a Attrs,
    depth: usize,
    program: Program,
    /// In a function, each result's dtype, and its slot once a `_Retval` has stored it.
    frame: Option<Vec<(DType, Option<Slot>)>>,
}

impl Linker<'_> {
    fn link(&mut self, node: &NodeDef, inputs: &[Slot], after: &[Slot]) -> Result<Linked> {
        let origin = origin(node);
        let mut attrs = Attrs::from_proto(&node.attr, self.bindings).context(|| &origin)?;
        // Placement is soft: a device that does not exist here, however it is spelt, means the caller's.
        let device = node.device.parse().ok().filter(|_| !node.device.is_empty()).map(Arc::new);
        let site = Site { device, after: after.into(), ..Site::named(&origin) };
        let (signature, callee) = match self.library.op_of(node) {
            Some(op) if op.name().ends_with("PartitionedCall") => {
                (op.signature(), Some(attrs.get("f").context(|| &origin)?))
            }
            Some(op)
                if self.frame.is_some()
                    && (op.name().ends_with("Arg") || op.name().ends_with("Retval"))
                    && op.name().starts_with('_') =>
            {
                return self.use_frame(op, attrs, inputs).context(|| &origin);
            }
            Some(op) => {
                let may_wait = matches!(op.kernel, Kernel::Control(_)) && self.library.may_wait(node)?;
                return self.push(Site { may_wait, ..site }, op, attrs, inputs, None).context(|| &origin);
            }
            None => (&self.library.signature(&node.op)?, None),
        };
        signature.infer(&mut attrs, &self.program.dtypes_of(inputs)).context(|| &origin)?;
        signature.complete(&mut attrs).context(|| &origin)?;
        let function = callee.unwrap_or_else(|| FunctionRef { name: node.op.clone(), attrs: attrs.clone() });
        let (callee, declared) =
            (self.library.instantiate_at(&function, self.depth)?, signature.output_dtypes(&attrs)?);
        check_results(&callee, callee.outputs(), &declared).context(|| &origin)?;
        // A function with a gradient of its own has to stay recognisable as a call.
        if let Some(call) = self.library.gradient_of(&function).and(OpDef::find("StatefulPartitionedCall")) {
            let (site, call_attrs) = (
                Site { may_wait: callee.may_wait(), ..site },
                Attrs::default().with("f", function).with("Tout", declared),
            );
            return self.push(site, call, call_attrs, inputs, Some((signature, &attrs))).context(|| &origin);
        }
        let (results, done) = self.program.inline_at(site, &callee, inputs).context(|| &origin)?;
        Ok(Linked { done: Some(done), ..Linked::new(results, &signature.outputs, &attrs)? })
    }

    /// Appends an op. Its outputs go by its own argument names, unless it stands for another signature.
    fn push(
        &mut self,
        site: Site,
        op: &'static OpDef,
        attrs: Attrs,
        inputs: &[Slot],
        stands_for: Option<(&OpSignature, &Attrs)>,
    ) -> Result<Linked> {
        let pushed = self.program.push_op(site, op, attrs, inputs)?;
        let (signature, attrs) = stands_for.unwrap_or((op.signature(), &pushed.attrs));
        Ok(Linked {
            done: Some(pushed.done()),
            ..Linked::new(pushed.outputs.clone().collect(), &signature.outputs, attrs)?
        })
    }

    /// Links an `_Arg` to the function's argument, or a `_Retval` to its result.
    fn use_frame(&mut self, op: &OpDef, mut attrs: Attrs, inputs: &[Slot]) -> Result<Linked> {
        op.signature().infer(&mut attrs, &self.program.dtypes_of(inputs))?;
        let (dtype, index): (DType, usize) = (attrs.get("T")?, attrs.get("index")?);
        let Some(&value) = inputs.first() else {
            ensure!(
                self.program.input_dtypes().get(index) == Some(&dtype),
                "the function has no {dtype} argument {index}"
            );
            return Linked::new(vec![index], &op.signature().outputs, &attrs);
        };
        ensure!(
            self.program.dtypes()[value] == dtype,
            "it is given {} but declares {dtype}",
            self.program.dtypes()[value]
        );
        let result = self.frame.iter_mut().flatten().nth(index).filter(|(declared, _)| *declared == dtype);
        let (_, stored) =
            result.ok_or_else(|| error!(InvalidArgument, "the function has no {dtype} result {index}"))?;
        if stored.replace(value).is_some() {
            bail!(Internal, "result {index} is stored twice");
        }
        Ok(Linked::default())
    }
}
