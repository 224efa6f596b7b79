//! Sessions: a graph that grows, and steps that feed, fetch and run parts of it.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use ringstep_format::proto::attr_value::Value;
use ringstep_format::proto::{GraphDef, NodeDef};
use ringstep_ops::replicate::{self, Replicated, Replication};
use ringstep_ops::{Endpoint, RECOMPUTED, TypedGraph};
use ringstep_tensor::{Code, DType, PartialShape, Result, Tensor, bail, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::gpus::move_to_host;
use crate::graph::{Runner, Scope};
use crate::{Cancellation, Context, host};

/// Programs that a session keeps. The one that was used longest ago makes room for a new one.
const PROGRAMS: usize = 64;

/// A graph that any number of threads can run parts of at once. A clone is another handle to the same one.
///
/// Its variables, queues and functions are its context's, and so outlive each step.
#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    context: Context,
    graph: RwLock<TypedGraph>,
    /// By node, what stands for its only output in every step that does not feed it.
    bound: FxHashMap<String, Tensor>,
    /// The most recently used comes last. It is only touched under the graph's lock.
    programs: Mutex<Vec<(Request, Arc<Linked>)>>,
    closed: Cancellation,
}

#[derive(Clone, Default, PartialEq)]
struct Request {
    feeds: Vec<(Endpoint, DType)>,
    fetches: Vec<Endpoint>,
    targets: Vec<String>,
}

struct Linked {
    runner: Runner,
    /// The inputs that follow the feeds: bound tensors, and the handles of named variables.
    held: Vec<Tensor>,
    /// For each feed of a placeholder, the shapes that it admits.
    shapes: Vec<Option<PartialShape>>,
}

impl Session {
    /// A session with an empty graph.
    pub fn new(context: &Context) -> Self {
        Self::with_bound(context, [])
    }

    /// A session in which each of these nodes, once it is added, gives this tensor.
    #[doc(hidden)]
    pub fn with_bound(context: &Context, bound: impl IntoIterator<Item = (String, Tensor)>) -> Self {
        let (graph, programs, closed) = Default::default();
        Self(Arc::new(Shared { context: context.clone(), graph, bound: bound.into_iter().collect(), programs, closed }))
    }

    /// A session with this graph, in a context of its own with the default options.
    pub fn of_graph(graph: GraphDef) -> Result<Self> {
        let session = Self::new(&Context::with_cpus(replicate::cpus_needed(&graph))?);
        session.extend(graph).map(|()| session)
    }

    /// The context that it runs in.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Adds nodes and functions. The nodes may read each other and the earlier ones. An error changes nothing.
    pub fn extend(&self, more: GraphDef) -> Result<()> {
        let functions = more.library.iter().flat_map(|library| &library.function);
        let ordinals = replicate::ordinals_needed(more.node.iter().chain(functions.flat_map(|body| &body.node_def)));
        self.0.graph.write().extend(self.context().library(), more)?;
        self.context().0.system.reserve(ordinals);
        Ok(())
    }

    /// A copy of the graph, with the attributes that TensorFlow needs to import it.
    pub fn graph(&self) -> GraphDef {
        self.0.graph.read().stored().clone()
    }

    /// The dtype of a tensor.
    pub fn dtype(&self, tensor: &str) -> Result<DType> {
        let (graph, tensor) = (self.0.graph.read(), Endpoint::from(tensor));
        let op = &graph.node(&tensor.node)?.op;
        graph.dtype(&tensor)?.ok_or_else(|| error!(Unimplemented, "the dtype of {tensor}, from {op}, is not known"))
    }

    /// The shape of a tensor, as far as it is known before anything runs.
    pub fn shape(&self, tensor: &str) -> Result<PartialShape> {
        self.0.graph.read().shape(self.context().library(), &tensor.into())
    }

    /// Starts one run of a part of the graph.
    pub fn step(&self) -> Step<'_> {
        let (request, values) = Default::default();
        Step { session: self, request, values, checks_shapes: true, timeout: None, cancellation: None }
    }

    /// Rewrites the graph so that what lies between some inputs and outputs runs on replicas, and configures those.
    ///
    /// An error changes nothing. Steps that have started finish on the graph as it was.
    pub fn replicate(&self, request: &Replication) -> Result<Replicated> {
        let (library, mut graph) = (self.context().library(), self.0.graph.write());
        let (stored, names) = replicate::rewrite(&graph, library, request)?;
        let mut rewritten = TypedGraph::default();
        rewritten.extend(library, stored)?;
        let configure = library.link(rewritten.stored(), &[], &[], &[&names.configure])?;
        let scope = Scope { cancellation: Some(&self.0.closed), ..Scope::of(self.context()) };
        Runner::new(configure.into(), None).call(&scope, &[])?;
        self.context().0.system.reserve(request.replicas);
        *graph = rewritten;
        self.0.programs.lock().clear();
        Ok(names)
    }

    /// Cancels the steps that are running, and every later one.
    pub fn close(&self) {
        self.0.closed.cancel();
    }

    fn linked(&self, request: &Request) -> Result<Arc<Linked>> {
        let graph = self.0.graph.read();
        let mut programs = self.0.programs.lock();
        if let Some(index) = programs.iter().rposition(|(held, _)| held == request) {
            programs[index..].rotate_left(1);
            return Ok(programs[programs.len() - 1].1.clone());
        }
        drop(programs);

        let linked = Arc::new(self.link(&graph, request)?);
        let mut programs = self.0.programs.lock();
        if programs.len() == PROGRAMS {
            programs.remove(0);
        }
        programs.push((request.clone(), linked.clone()));
        Ok(linked)
    }

    fn link(&self, graph: &TypedGraph, Request { feeds, fetches, targets }: &Request) -> Result<Linked> {
        for (tensor, fed) in feeds {
            let dtype = graph.dtype(tensor)?.unwrap_or(*fed);
            ensure!(dtype == *fed, "{tensor} is {dtype}, so it cannot be fed {fed}");
        }
        fetches.iter().try_for_each(|tensor| graph.dtype(tensor).map(drop))?;
        let targets = targets.iter().map(|name| Ok(&graph.node(name)?.name[..])).collect::<Result<Vec<_>>>()?;
        let shapes = feeds.iter().map(|(tensor, _)| graph.placeholder_shape(&tensor.node)).collect();

        let fed = FxHashSet::from_iter(feeds.iter().map(|(tensor, _)| tensor));
        let roots =
            Vec::from_iter(fetches.iter().map(Endpoint::to_string).chain(targets.iter().map(|&name| name.into())));
        let (mut inputs, mut held) = (feeds.clone(), Vec::new());
        for node in graph.needed_by(&roots, |tensor| fed.contains(tensor)) {
            refuse_recomputed_feeds(node, &fed)?;
            // An op that looks a handle up would cost each step more than its arithmetic, and cut its plan in two.
            let lasting = || host::lasting_handle(&Scope::of(self.context()), node);
            if let Some(value) = self.0.bound.get(&node.name).cloned().or_else(lasting) {
                let tensor = Endpoint { node: node.name.clone(), port: 0 };
                inputs.push((tensor.clone(), graph.dtype(&tensor)?.unwrap_or(value.dtype())));
                held.push(value);
            }
        }
        let program = self.context().library().link(graph.stored(), &inputs, fetches, &targets)?;
        Ok(Linked { runner: Runner::new(program.into(), None), held, shapes })
    }
}

fn refuse_recomputed_feeds(node: &NodeDef, fed: &FxHashSet<&Endpoint>) -> Result<()> {
    let Some(Value::List(recomputed)) = node.attr_value(RECOMPUTED) else { return Ok(()) };
    let mut tensors = recomputed.s.iter().map(|name| Endpoint::from(&*String::from_utf8_lossy(name)));
    match tensors.find(|tensor| fed.contains(tensor)) {
        Some(tensor) => bail!(Unimplemented, "{tensor} cannot be fed, as {} takes a gradient through it", node.name),
        None => Ok(()),
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Session").field("nodes", &self.0.graph.read().stored().node.len()).finish()
    }
}

/// A run that is about to start. Tensors are named `node:port`, or `node` for port 0. See [`Session::step`].
#[must_use]
pub struct Step<'a> {
    session: &'a Session,
    request: Request,
    values: Vec<Tensor>,
    checks_shapes: bool,
    timeout: Option<Duration>,
    cancellation: Option<&'a Cancellation>,
}

impl<'a> Step<'a> {
    /// Gives a tensor this value, in place of what the graph would compute.
    pub fn feed(mut self, tensor: &str, value: impl Into<Tensor>) -> Self {
        let value = value.into();
        self.request.feeds.push((tensor.into(), value.dtype()));
        self.values.push(value);
        self
    }

    /// Adds a tensor to the results.
    pub fn fetch(mut self, tensor: &str) -> Self {
        self.request.fetches.push(tensor.into());
        self
    }

    /// Runs a node for its effects.
    pub fn target(mut self, node: &str) -> Self {
        self.request.targets.push(node.into());
        self
    }

    /// Lets placeholders take any shape, as they do in TensorFlow's C API.
    pub fn with_any_shapes(self) -> Self {
        Self { checks_shapes: false, ..self }
    }

    /// Stops the run with `DeadlineExceeded` after this long.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Lets `cancellation` stop the run, between its stages or while it waits.
    pub fn under(self, cancellation: &'a Cancellation) -> Self {
        Self { cancellation: Some(cancellation), ..self }
    }

    /// Runs what the fetches and targets need, and returns the fetched tensors in order.
    pub fn run(&self) -> Result<Vec<Tensor>> {
        let closed = &self.session.0.closed;
        if closed.is_cancelled() {
            bail!(Cancelled, "the session is closed");
        }
        let linked = self.session.linked(&self.request)?;
        for (((tensor, _), value), shape) in self.request.feeds.iter().zip(&self.values).zip(&linked.shapes) {
            if let Some(shape) = shape.as_ref().filter(|shape| self.checks_shapes && !shape.admits(value.shape())) {
                bail!(InvalidArgument, "{tensor} has the shape {shape}, so it cannot be fed {}", value.shape());
            }
        }
        let cancellation = Cancellation::under(self.cancellation.into_iter().chain([closed]));
        let inputs = SmallVec::<[_; 16]>::from_iter(self.values.iter().chain(&linked.held));
        let fed = &inputs[..self.values.len()];
        let scope = Scope { cancellation: Some(&cancellation), fed, ..Scope::of(self.session.context()) };
        let call = || {
            let mut outputs = Vec::new();
            linked.runner.call_with(&scope, inputs.iter().copied(), |output| outputs.push(output))?;
            move_to_host(&mut outputs).map(|()| outputs)
        };
        self.timeout.map_or_else(call, |timeout| within(timeout, &cancellation, call))
    }
}

/// Runs `work`, and cancels it once it has taken `timeout`.
fn within<T>(timeout: Duration, cancellation: &Cancellation, work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::thread::scope(|threads| {
        let (running, finished) = mpsc::channel::<()>();
        let watch = move || {
            let is_late = finished.recv_timeout(timeout) == Err(mpsc::RecvTimeoutError::Timeout);
            is_late.then(|| cancellation.cancel()).is_some()
        };
        let timer = host::thread("timeout").spawn_scoped(threads, watch)?;
        let outcome = work();
        drop(running);
        match (outcome, timer.join()) {
            (Err(error), Ok(true)) if error.code() == Code::Cancelled => {
                bail!(DeadlineExceeded, "the step took more than {timeout:?}: {error}")
            }
            (outcome, _) => outcome,
        }
    })
}
