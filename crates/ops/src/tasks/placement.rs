//! Which task runs each instruction: the one that holds its resource, or else the one that it asks for.

use std::sync::Arc;

use ringstep_tensor::{DType, DeviceName};
use rustc_hash::FxHashMap;

use super::{Bundle, functions_in};
use crate::{Instruction, Kernel, Library, OpDef, Program, Slot};

/// What placement depends on, besides the program.
pub struct Surroundings<'a> {
    /// The device of another task that a node's device stands for, if it stands for one.
    pub resolve: &'a dyn Fn(&DeviceName) -> Option<DeviceName>,
    /// For each input, the device of another task that holds it, if it is such a resource.
    pub homes: &'a [Option<DeviceName>],
}

#[derive(Clone, PartialEq)]
pub(super) enum Location {
    Here,
    On(Arc<DeviceName>),
    /// With a resource that only a run can locate, such as one that a conditional returns.
    Unknown,
}

pub(super) struct Placement {
    /// By position.
    pub locations: Vec<Location>,
    /// By position: whether it runs here, but calls functions that reach other tasks, and so must not be compiled.
    pub is_apart: Vec<bool>,
    /// The position of each reference variable on another task, by its slot.
    references: FxHashMap<Slot, usize>,
}

impl Placement {
    pub fn of(program: &Program, library: &Library, surroundings: &Surroundings) -> Self {
        let locate = |device: Option<DeviceName>| device.map_or(Location::Here, |device| Location::On(device.into()));
        let mut homes = Vec::from_iter(surroundings.homes.iter().cloned().map(locate));
        homes.resize(program.dtypes().len(), Location::Here);
        let mut placement = Self { locations: Vec::new(), is_apart: Vec::new(), references: FxHashMap::default() };

        for (position, instruction) in program.instructions().iter().enumerate() {
            let (op, inputs) = (instruction.op(), &instruction.inputs);
            let (name, callees) = (op.map_or("", OpDef::name), functions_in(&instruction.attrs));
            let is_call = name == "RemoteCall" || (!callees.is_empty() && is_control(instruction));
            let takes_reference = op.and_then(|op| op.signature().inputs.first()).is_some_and(|arg| arg.is_ref);
            let resources = || inputs.iter().copied().filter(|&slot| program.dtypes()[slot] == DType::Resource);
            let acted_on = if takes_reference { inputs.first().copied() } else { resources().next() };
            let passes_on = matches!(name, "Identity" | "IdentityN" | "While" | "StatelessWhile");

            let location = match acted_on {
                // These take dead inputs or give dead outputs, which no call can.
                _ if op.is_none() || is_switching(name) => Location::Here,
                Some(slot) if !is_call && !passes_on => homes[slot].clone(),
                _ => locate(instruction.site.device.as_deref().and_then(surroundings.resolve)),
            };
            let reaches_out = || {
                let bundle = Bundle::of(library, callees.iter().copied());
                let mut nodes = bundle.functions.iter().flat_map(|function| &function.node_def);
                resources().any(|slot| homes[slot] != Location::Here)
                    || nodes.any(|node| node.device.parse().is_ok_and(|name| (surroundings.resolve)(&name).is_some()))
            };
            placement.is_apart.push(location == Location::Here && is_call && is_control(instruction) && reaches_out());

            for (index, slot) in instruction.outputs.clone().enumerate() {
                homes[slot] = match inputs.get(index) {
                    Some(&input) if passes_on && program.dtypes()[slot] == DType::Resource => homes[input].clone(),
                    _ if is_call || (is_switching(name) && program.dtypes()[slot] == DType::Resource) => {
                        Location::Unknown
                    }
                    _ => location.clone(),
                };
            }
            if matches!((name, &location), ("Variable" | "VariableV2", Location::On(_))) {
                placement.references.insert(instruction.outputs.start, position);
            }
            placement.locations.push(location);
        }
        placement
    }

    pub fn is_local(&self) -> bool {
        self.locations.iter().all(|location| *location == Location::Here) && !self.is_apart.contains(&true)
    }

    /// The position of the reference variable in `slot`, if it is on the reader's task. A call would turn it into its
    /// value, so each part there names it afresh.
    pub fn reference_at(&self, slot: Slot, reader: &Location) -> Option<usize> {
        let position = *self.references.get(&slot)?;
        let (Location::On(home), Location::On(reader)) = (&self.locations[position], reader) else { return None };
        home.same_task(reader).then_some(position)
    }
}

fn is_control(instruction: &Instruction) -> bool {
    instruction.op().is_some_and(|op| matches!(op.kernel, Kernel::Control(_)))
}

fn is_switching(name: &str) -> bool {
    matches!(name, "Switch" | "RefSwitch" | "Merge" | "RefMerge" | "ControlTrigger")
}
