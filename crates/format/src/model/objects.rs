//! Questions to a TensorFlow 2 file's object graph. A TensorFlow 1 file has no objects.

use std::collections::{HashMap, HashSet};

use ringstep_tensor::{Result, error};

use super::restore::{call, split_reference};
use crate::Checkpoint;
use crate::proto::saved_object::Kind;
use crate::proto::{
    GraphDef, Message, SavedConcreteFunction, SavedObject, SavedObjectGraph, SavedVariable, TrackableObjectGraph,
};

/// An object's position in the object graph.
pub type Id = i32;
/// The object that was saved.
pub const ROOT: Id = 0;

const OBJECT_GRAPH_KEY: &str = "_CHECKPOINTABLE_OBJECT_GRAPH";

pub struct Objects<'a> {
    graph: Option<&'a SavedObjectGraph>,
    /// The top-level nodes that signatures and the init op pass for each object that their functions capture.
    captured: HashMap<Id, Vec<&'a str>>,
}

impl<'a> Objects<'a> {
    pub fn new(objects: Option<&'a SavedObjectGraph>, graph: &'a GraphDef) -> Self {
        let mut this = Self { graph: objects, captured: HashMap::new() };
        for (name, inputs) in graph.node.iter().filter_map(call) {
            let Some(function) = this.concrete_function(name) else { continue };
            // Captures are a function's last arguments.
            for (&id, input) in function.bound_inputs.iter().rev().zip(inputs.iter().rev()) {
                this.captured.entry(id).or_default().push(split_reference(input).0);
            }
        }
        this
    }

    fn all(&self) -> impl Iterator<Item = (Id, &'a SavedObject)> + use<'a> {
        (0..).zip(self.graph.map_or(&[][..], |graph| &graph.nodes))
    }

    fn get(&self, id: Id) -> Option<&'a SavedObject> {
        self.graph?.nodes.get(usize::try_from(id).ok()?)
    }

    pub fn kind(&self, id: Id) -> Option<&'a Kind> {
        self.get(id)?.kind.as_ref()
    }

    pub fn child(&self, id: Id, name: &str) -> Option<Id> {
        self.get(id)?.children.iter().find(|child| child.local_name == name).map(|child| child.node_id)
    }

    /// The elements of the list that an object holds under this name.
    pub fn list(&self, id: Id, name: &str) -> Option<impl Iterator<Item = Id> + use<'a>> {
        Some(self.get(self.child(id, name)?)?.children.iter().map(|child| child.node_id))
    }

    pub fn concrete_function(&self, name: &str) -> Option<&'a SavedConcreteFunction> {
        self.graph?.concrete_functions.get(name)
    }

    pub fn captured_as(&self, id: Id) -> &[&'a str] {
        self.captured.get(&id).map_or(&[], Vec::as_slice)
    }

    pub fn variables(&self) -> impl Iterator<Item = (Id, &'a SavedVariable)> + use<'a> {
        self.all().filter_map(|(id, object)| match &object.kind {
            Some(Kind::Variable(variable)) => Some((id, variable)),
            _ => None,
        })
    }

    /// The variables of frozen layers. Keras leaves their own flag set, and omits them from `trainable_variables`.
    pub fn frozen(&self) -> HashSet<Id> {
        let mut frozen = HashSet::new();
        for (id, _) in self.all() {
            if let (Some(all), Some(trainable)) = (self.list(id, "variables"), self.list(id, "trainable_variables")) {
                let trainable: HashSet<_> = trainable.collect();
                frozen.extend(all.filter(|variable| !trainable.contains(variable)));
            }
        }
        frozen
    }

    /// Each variable's checkpoint key. The checkpoint has its own object graph, which is matched to ours edge by edge.
    pub fn checkpoint_keys(&self, checkpoint: &Checkpoint) -> Result<HashMap<Id, String>> {
        if self.variables().next().is_none() {
            return Ok(HashMap::new());
        }
        let bytes = checkpoint.get(OBJECT_GRAPH_KEY)?.strings()?.first().map_or(&[][..], |text| text);
        let stored = TrackableObjectGraph::decode(bytes)
            .map_err(|cause| error!(DataLoss, "the checkpoint's object graph is corrupt: {cause}"))?;
        let stored = |id: Id| stored.nodes.get(usize::try_from(id).ok()?);

        let mut matches = HashMap::from([(ROOT, ROOT)]);
        let (mut pending, mut optimizers) = (vec![ROOT], Vec::new());
        while let Some(id) = pending.pop() {
            let (Some(ours), Some(theirs)) = (self.get(id), stored(matches[&id])) else { continue };
            let named: HashMap<_, _> = theirs.children.iter().map(|child| (&child.local_name, child.node_id)).collect();
            for child in &ours.children {
                if let Some(&other) = named.get(&child.local_name).filter(|_| !matches.contains_key(&child.node_id)) {
                    matches.insert(child.node_id, other);
                    pending.push(child.node_id);
                }
            }
            optimizers.extend((!ours.slot_variables.is_empty()).then_some((ours, theirs)));
        }
        // An optimizer's slots hang from pairs of optimizer and variable, so they wait until both are matched.
        for (ours, theirs) in optimizers {
            let slots = theirs.slot_variables.iter();
            let slots: HashMap<_, _> =
                slots.map(|slot| ((slot.original_variable_node_id, &slot.slot_name), slot)).collect();
            for slot in &ours.slot_variables {
                let owner = matches.get(&slot.original_variable_node_id);
                if let Some(other) = owner.and_then(|&owner| slots.get(&(owner, &slot.slot_name))) {
                    matches.insert(slot.slot_variable_node_id, other.slot_variable_node_id);
                }
            }
        }
        let key = |(id, other)| {
            let value = stored(other)?.attributes.iter().find(|attribute| attribute.name == "VARIABLE_VALUE")?;
            Some((id, value.checkpoint_key.clone()))
        };
        Ok(matches.into_iter().filter_map(key).collect())
    }
}
