//! Linking checkpoint keys, objects and graph nodes into variables.
//!
//! The saver links keys to nodes. In TensorFlow 2 that is not enough: a signature may read other handles than the saver
//! restores, and only the object graph says that they are the same variable.

use std::collections::{HashMap, HashSet};

use ringstep_tensor::{Context, DType, Result, Tensor, ensure};

use super::entry_points::collection;
use super::objects::{Id, Objects, ROOT};
use super::restore::{Nodes, Restore, is_variable, split_reference};
use crate::Checkpoint;
use crate::checkpoint::region::Region;
use crate::proto::attr_value::Value;
use crate::proto::collection_def::Kind;
use crate::proto::{Message, MetaGraphDef, NodeDef, TensorShapeProto, VariableDef};

/// The shared name with which a handle asks for a resource of its own.
const ANONYMOUS: &[u8] = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347";

/// A variable and the value that was saved for it.
#[derive(Clone, Debug, PartialEq)]
pub struct SavedVariable {
    /// The name that users know, such as `dense/kernel`. Two variables may have the same one.
    pub name: String,
    /// The saved value.
    pub value: Tensor,
    /// Whether training should change it.
    pub trainable: bool,
    /// Every top-level `VarHandleOp`, `VariableV2` or `Variable` node that stands for it.
    pub nodes: Vec<String>,
}

/// Where in the checkpoint a value lies: a key, and a slice that is empty for the whole tensor.
type Slot<'a> = (&'a str, &'a str);

/// A top-level node for each variable object that has one.
pub type Handles = HashMap<Id, String>;

#[derive(Default)]
pub struct Variables {
    pub list: Vec<SavedVariable>,
    pub checkpoint: Option<Checkpoint>,
    /// Each key that holds a variable, with the variable's position and its part of the stored tensor.
    slots: Vec<(String, usize, Option<Region>)>,
}

impl Variables {
    pub fn link(
        checkpoint: Option<Checkpoint>,
        restores: &[Restore],
        objects: &Objects,
        nodes: &Nodes,
        meta: &MetaGraphDef,
    ) -> Result<(Self, Handles)> {
        let Some(checkpoint) = checkpoint else { return Ok(Default::default()) };
        let keys = objects.checkpoint_keys(&checkpoint)?;
        let mut linker = Linker {
            checkpoint: &checkpoint,
            found: Self::default(),
            by_slot: HashMap::new(),
            by_node: HashMap::new(),
        };

        let by_object = linker.add_objects(objects, &keys, restores, nodes)?;
        let trainable = trainable_nodes(meta);
        for Restore { key, slice, node } in restores {
            let at = linker.variable((key, slice), &node.name, trainable.contains(&node.name))?;
            linker.attach(at, node)?;
        }
        linker.add_handles_that_share_a_name(nodes)?;

        let found = linker.found;
        let handle = |(id, at): (Id, usize)| Some((id, found.list[at].nodes.first()?.clone()));
        let handles = by_object.into_iter().filter_map(handle).collect();
        Ok((Self { checkpoint: Some(checkpoint), ..found }, handles))
    }

    /// The checkpoint with each variable's value replaced.
    pub fn checkpoint_with(&self, values: &[Tensor]) -> Result<Option<Checkpoint>> {
        ensure!(values.len() == self.list.len(), "expected {} variables but got {}", self.list.len(), values.len());
        for (SavedVariable { name, value: old, .. }, new) in self.list.iter().zip(values) {
            let (expected, got) = ((old.dtype(), old.shape()), (new.dtype(), new.shape()));
            ensure!(expected == got, "`{name}` is {} {}, not {} {}", expected.0, expected.1, got.0, got.1);
        }
        let Some(mut checkpoint) = self.checkpoint.clone() else { return Ok(None) };
        for (key, at, region) in &self.slots {
            match region {
                None => checkpoint.insert(key, values[*at].clone()),
                Some(region) => region.insert(&values[*at], checkpoint.get_mut(key)?)?,
            }
        }
        Ok(Some(checkpoint))
    }
}

struct Linker<'a> {
    checkpoint: &'a Checkpoint,
    found: Variables,
    by_slot: HashMap<Slot<'a>, usize>,
    by_node: HashMap<&'a str, usize>,
}

impl<'a> Linker<'a> {
    /// The position of the variable stored in `slot`, which is added if it is new.
    fn variable(&mut self, slot @ (key, slice): Slot<'a>, name: &str, trainable: bool) -> Result<usize> {
        if let Some(&at) = self.by_slot.get(&slot) {
            return Ok(at);
        }
        let stored = self.checkpoint.get(key)?;
        let region = (!slice.is_empty()).then(|| Region::parse(slice)).transpose()?;
        let value = region.as_ref().map_or(Ok(stored.clone()), |region| region.extract(stored));
        let value = value.context(|| format!("tensor `{key}`"))?;
        self.found.list.push(SavedVariable { name: name.to_owned(), value, trainable, nodes: Vec::new() });
        Ok(self.store(slot, self.found.list.len() - 1, region))
    }

    fn store(&mut self, slot: Slot<'a>, at: usize, region: Option<Region>) -> usize {
        self.by_slot.insert(slot, at);
        self.found.slots.push((slot.0.to_owned(), at, region));
        at
    }

    fn attach(&mut self, at: usize, node: &'a NodeDef) -> Result<()> {
        if self.by_node.contains_key(node.name.as_str()) {
            return Ok(());
        }
        if let (Some(&Value::Type(dtype)), Some(Value::Shape(shape))) =
            (node.attr_value("dtype"), node.attr_value("shape"))
        {
            // Old graphs write an unknown shape as one with no axes.
            check_declaration(&self.found.list[at], dtype, Some(shape).filter(|shape| !shape.dim.is_empty()))?;
        }
        self.by_node.insert(&node.name, at);
        self.found.list[at].nodes.push(node.name.clone());
        Ok(())
    }

    fn add_objects(
        &mut self,
        objects: &Objects,
        keys: &'a HashMap<Id, String>,
        restores: &'a [Restore],
        nodes: &Nodes<'a>,
    ) -> Result<HashMap<Id, usize>> {
        let restored: HashMap<_, _> = restores.iter().map(|restore| (restore.node.name.as_str(), restore)).collect();
        let (frozen, mut copies) = (objects.frozen(), Copies::new(objects));
        let mut by_object = HashMap::new();
        for (id, object) in objects.variables() {
            let handles =
                objects.captured_as(id).iter().filter_map(|name| nodes.get(name)).filter(|node| is_variable(node));
            // A part of a sharded variable has no key of its own, so only the saver knows its slice.
            let by_saver = || handles.clone().find_map(|node| restored.get(node.name.as_str()));
            let slot = keys.get(&id).map(|key| (key.as_str(), ""));
            let Some(slot) = slot.or_else(|| by_saver().map(|restore| (&*restore.key, &*restore.slice))) else {
                continue;
            };
            let original = self.checkpoint.get(slot.0).ok().filter(|_| slot.1.is_empty());
            let at = match original.and_then(|value| copies.original_of(id, &object.name, value, &self.found.list)) {
                Some(at) => self.store(slot, at, None),
                None => self.variable(slot, &object.name, object.trainable && !frozen.contains(&id))?,
            };
            copies.note(id, &object.name, at);
            check_declaration(&self.found.list[at], object.dtype, object.shape.as_ref())?;
            handles.into_iter().try_for_each(|node| self.attach(at, node))?;
            by_object.insert(id, at);
        }
        Ok(by_object)
    }

    /// In a session, handles with the same container and shared name are one variable.
    fn add_handles_that_share_a_name(&mut self, nodes: &Nodes<'a>) -> Result<()> {
        let text = |node: &'a NodeDef, name| match node.attr_value(name) {
            Some(Value::S(text)) => &text[..],
            _ => &[],
        };
        let named = nodes.all.iter().filter(|node| is_variable(node));
        let named = named.map(|node| (node, (text(node, "container"), text(node, "shared_name"))));
        let named = named.filter(|(_, (_, name))| !name.is_empty() && *name != ANONYMOUS);
        let linked: HashMap<_, _> =
            named.clone().filter_map(|(node, name)| Some((name, *self.by_node.get(node.name.as_str())?))).collect();
        named
            .filter_map(|(node, name)| Some((*linked.get(&name)?, node)))
            .try_for_each(|(at, node)| self.attach(at, node))
    }
}

/// Some Keras 3 releases (3.8, for one) export each weight twice: in `variables`, which the functions read, and in
/// `_all_variables`, which nothing reads. Such a pair is one variable with two keys.
struct Copies<'a> {
    originals: HashSet<Id>,
    copies: HashSet<Id>,
    unpaired: HashMap<&'a str, Vec<usize>>,
}

impl<'a> Copies<'a> {
    fn new(objects: &Objects) -> Self {
        let list = |name| objects.list(ROOT, name).into_iter().flatten().collect::<HashSet<_>>();
        let (public, private) = (list("variables"), list("_all_variables"));
        let copies = (&private - &public).into_iter().filter(|&id| objects.captured_as(id).is_empty()).collect();
        Self { originals: &public - &private, copies, unpaired: HashMap::new() }
    }

    fn note(&mut self, id: Id, name: &'a str, at: usize) {
        if self.originals.contains(&id) {
            self.unpaired.entry(name).or_default().push(at);
        }
    }

    fn original_of(&mut self, id: Id, name: &str, value: &Tensor, variables: &[SavedVariable]) -> Option<usize> {
        let candidates = self.unpaired.get_mut(name).filter(|_| self.copies.contains(&id))?;
        Some(candidates.remove(candidates.iter().position(|&at| variables[at].value == *value)?))
    }
}

fn check_declaration(variable: &SavedVariable, dtype: i32, shape: Option<&TensorShapeProto>) -> Result<()> {
    let (SavedVariable { name, value, .. }, dtype) = (variable, DType::from_number(dtype)?);
    let shape = shape.map(TensorShapeProto::to_partial).transpose()?.unwrap_or_default();
    let agree = dtype == value.dtype() && shape.admits(value.shape());
    ensure!(agree, "`{name}` is declared as {dtype} {shape} but stored as {} {}", value.dtype(), value.shape());
    Ok(())
}

/// The nodes in TensorFlow 1's collection of trainable variables.
fn trainable_nodes(meta: &MetaGraphDef) -> HashSet<String> {
    let tensors = match collection(meta, "trainable_variables") {
        Some(Kind::BytesList(list)) => {
            list.value.iter().flat_map(|bytes| VariableDef::decode(&bytes[..])).map(|def| def.variable_name).collect()
        }
        Some(Kind::NodeList(list)) => list.value.clone(),
        _ => Vec::new(),
    };
    tensors.iter().map(|tensor| split_reference(tensor).0.to_owned()).collect()
}
