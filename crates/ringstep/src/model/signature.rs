//! Calling a model.

use std::sync::Arc;

use ringstep_ops::replicate::unfed_dequeue;
use ringstep_runtime::{Function, PlanReport};
use ringstep_tensor::{DType, Result, Tensor, bail, ensure};

use super::{Entry, Model, RunOptions, TensorInfo};
use crate::data::Dataset;
use crate::listed;
use crate::train::Scores;

pub(super) struct Callable {
    pub entry: Entry,
    pub function: Function,
    /// The names for the class numbers in the last output, if there is one of those.
    pub classes: Option<Vec<String>>,
}

/// One way to call a model. It is compiled for each new shape of its inputs, and sees the model's current variables.
///
/// ```
/// use ringstep::{Model, Tensor};
///
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
/// let serve = Model::load("examples/digits/model")?.signature("serving_default")?;
/// let outputs = serve.call([("pixels", Tensor::new([2, 64], &[0.5f32; 128])?)])?;
/// let (_name, probabilities) = &outputs[0];
/// assert_eq!(probabilities.shape()[..], [2, 10]);
/// # Ok::<(), ringstep::Error>(())
/// ```
#[derive(Clone)]
pub struct Signature {
    pub(super) model: Model,
    pub(super) callable: Arc<Callable>,
}

impl Model {
    /// The keys of the signatures, in order; none for a frozen graph.
    pub fn signature_keys(&self) -> impl Iterator<Item = &str> {
        self.file().signatures().keys().map(String::as_str)
    }

    /// The signature with this key. If it needs ops that are not supported, the error lists them all.
    pub fn signature(&self, key: &str) -> Result<Signature> {
        let mut callables = self.0.callables.lock();
        let callable = match callables.get(key) {
            Some(callable) => callable,
            None => callables.entry(key.into()).or_insert(self.callable(self.entry(key)?, None)),
        };
        Ok(Signature { model: self.clone(), callable: callable.clone() })
    }

    /// The signature `serving_default`, or else the only one.
    pub fn default_signature(&self) -> Result<Signature> {
        self.signature(self.default_key()?)
    }

    /// The part of the graph that computes the tensors named in `fetches`, where `x` means `x:0`.
    ///
    /// Its inputs are the tensors that arrays of `feeds` are named after, and the placeholders that are needed
    /// beside those. A node without outputs is run for its effects. Without `fetches` it computes the nodes that
    /// the graph ends in, and runs those that enqueue infeed.
    pub fn subgraph(&self, feeds: &Dataset, fetches: &[impl AsRef<str>]) -> Result<Signature> {
        let mut fetches: Vec<_> = fetches.iter().map(AsRef::as_ref).collect();
        if fetches.is_empty() {
            // Its ends are those of its saver and its training.
            ensure!(self.handles().is_empty(), "a graph with variables needs the tensors to compute named (--fetch)");
            fetches = self.final_nodes().into_iter().chain(self.infeed_nodes()).collect();
        }
        ensure!(!fetches.is_empty(), "the graph ends in no tensor; name one to fetch");
        let offered: Vec<_> = feeds.arrays().collect();
        Ok(Signature { model: self.clone(), callable: self.callable(self.subgraph_entry(&offered, &fetches)?, None) })
    }

    fn callable(&self, entry: Entry, classes: Option<Vec<String>>) -> Arc<Callable> {
        Arc::new(Callable { function: self.function(entry.program.clone()), entry, classes })
    }
}

impl Signature {
    /// What it takes.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.callable.entry.inputs
    }

    /// What it gives.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.callable.entry.outputs
    }

    /// This signature with one more output, named after the label: the name of each row's predicted class.
    ///
    /// `None` unless the model was trained on class names and this signature has the output that was trained.
    pub fn with_class_names(&self) -> Result<Option<Self>> {
        let (entry, names) = (&self.callable.entry, self.model.names());
        let Some(target) = names.target.as_ref().filter(|target| !target.classes.is_empty()) else { return Ok(None) };
        let Some(scores) = entry.output(&target.output).filter(|_| self.callable.classes.is_none()) else {
            return Ok(None);
        };
        let (mut program, _, mut results) = entry.extend(&[], &[])?;
        let from_logits = target.from_logits;
        results.extend(program.push_lowering("the class", &[results[scores]], &[DType::I64], move |cx| {
            let class = Scores::read(cx.input(0)?, from_logits).class()?;
            cx.output(class)
        })?);
        program.set_outputs(results);
        let name = match entry.output(&target.label) {
            Some(_) => format!("{}_class", target.label),
            None => target.label.clone(),
        };
        let outputs = entry.outputs.iter().cloned().chain([TensorInfo::named(&name, DType::String)]).collect();
        let entry = Entry { title: entry.title.clone(), inputs: entry.inputs.clone(), outputs, program };
        Ok(Some(Self { model: self.model.clone(), callable: self.model.callable(entry, Some(target.classes.clone())) }))
    }

    /// Fails if it dequeues from an infeed or outfeed that it never enqueues to, so that only another call could.
    pub fn check_self_contained(&self) -> Result<()> {
        let Some(op) = unfed_dequeue(self.model.0.context.library(), &self.callable.entry.program)? else {
            return Ok(());
        };
        let (title, feeders) = (&self.callable.entry.title, listed(self.model.infeed_nodes()));
        bail!(
            FailedPrecondition,
            "{title} waits in {op} for what it never enqueues; infeed nodes to fetch too: {feeders}"
        )
    }

    /// Calls it once on named tensors, and returns its named outputs.
    pub fn call<Name: Into<String>>(
        &self,
        inputs: impl IntoIterator<Item = (Name, Tensor)>,
    ) -> Result<Vec<(String, Tensor)>> {
        self.run(&Dataset::from_arrays(inputs), &RunOptions::default())
    }

    /// The plans that were compiled for the calls so far.
    pub fn plans(&self) -> Result<Vec<PlanReport>> {
        self.callable.function.explain()
    }
}

impl std::fmt::Debug for Signature {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Signature").field("inputs", &self.inputs()).field("outputs", &self.outputs()).finish()
    }
}
