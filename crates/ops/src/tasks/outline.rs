//! Some instructions of a program, as a function.

use ringstep_format::proto::{FunctionDef, NodeDef};
use ringstep_tensor::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Use;
use super::placement::{Location, Placement};
use crate::control::frames::INPUTS_BY_PORT;
use crate::{ArgDef, ArgType, Attr, Instruction, Library, OpDef, OpSignature, Program, Slot};

/// Instructions that run in one call, and the slots through which they meet the rest of the program.
pub(super) struct Part<'a> {
    pub program: &'a Program,
    placement: &'a Placement,
    positions: &'a [usize],
    /// The positions of other parts' reference variables that this one names again.
    references: Vec<usize>,
    pub arguments: Vec<Slot>,
    pub after: Vec<Slot>,
    /// The first `fetched` are for the caller.
    pub results: Vec<Slot>,
    pub fetched: usize,
}

impl<'a> Part<'a> {
    pub fn new(program: &'a Program, placement: &'a Placement, positions: &'a [usize], uses: &[Use]) -> Self {
        let instructions = || positions.iter().map(|&position| &program.instructions()[position]);
        let mut seen: FxHashSet<_> = instructions().flat_map(Instruction::defines).collect();
        let (mut references, mut arguments) = (Vec::new(), Vec::new());
        for slot in instructions().flat_map(|instruction| instruction.inputs.clone()).filter(|&slot| seen.insert(slot))
        {
            match placement.reference_at(slot, &placement.locations[positions[0]]) {
                Some(position) => references.push(position),
                None => arguments.push(slot),
            }
        }
        let after = instructions().flat_map(|instruction| instruction.site.after.clone());
        let after = after.filter(|&slot| seen.insert(slot)).collect();
        let defined = instructions().flat_map(|instruction| instruction.outputs.clone());
        let mut results = Vec::from_iter(defined.filter(|&slot| uses[slot] != Use::Nobody));
        results.sort_by_key(|&slot| uses[slot]);
        let fetched = results.partition_point(|&slot| uses[slot] == Use::Caller);
        Self { program, placement, positions, references, arguments, after, results, fetched }
    }

    pub fn location(&self) -> &Location {
        &self.placement.locations[self.positions[0]]
    }

    pub fn instructions(&self) -> impl Iterator<Item = &'a Instruction> {
        self.positions.iter().map(|&position| &self.program.instructions()[position])
    }

    /// Adds the function to `library`, and returns its name.
    pub fn add_to(&self, library: &Library) -> Result<String> {
        let declare = |role: &str, slots: &[Slot]| {
            let dtypes = self.program.dtypes_of(slots).into_iter().map(ArgType::Fixed).enumerate();
            let argument = |(index, ty)| ArgDef::new(format!("_{role}{index}"), ty);
            Vec::from_iter(dtypes.map(argument))
        };
        let (inputs, outputs) = (declare("in", &self.arguments), declare("out", &self.results));
        let mut tensors: FxHashMap<Slot, String> =
            self.arguments.iter().copied().zip(inputs.iter().map(|input| input.name.clone())).collect();
        let (mut names, mut owners) = (FxHashSet::from_iter(tensors.values().cloned()), FxHashMap::default());
        let mut function = FunctionDef::default();

        for &position in self.references.iter().chain(self.positions) {
            let (instruction, mut node) = (&self.program.instructions()[position], self.node(position));
            while !names.insert(node.name.clone()) {
                node.name += &format!("_{}", names.len());
            }
            let controls = instruction.site.after.iter().filter_map(|slot| Some(format!("^{}", owners.get(slot)?)));
            node.input = instruction.inputs.iter().map(|slot| tensors[slot].clone()).chain(controls).collect();
            tensors.extend(
                instruction.outputs.clone().zip(0..).map(|(slot, port)| (slot, format!("{}:{port}", node.name))),
            );
            owners.extend(instruction.defines().map(|slot| (slot, node.name.clone())));
            function.control_ret.insert(node.name.clone(), node.name.clone());
            function.node_def.push(node);
        }
        let results = self.results.iter().map(|slot| tensors[slot].clone());
        function.ret = outputs.iter().map(|output| output.name.clone()).zip(results).collect();
        function.attr.insert(INPUTS_BY_PORT.into(), Attr::Bool(true).to_proto());
        function.signature = Some(OpSignature { inputs, outputs, ..OpSignature::default() }.to_proto());
        library.add_generated("__part", function)
    }

    /// An instruction as a node, under the name that messages know it by.
    fn node(&self, position: usize) -> NodeDef {
        let instruction = &self.program.instructions()[position];
        let (origin, op) = (&*instruction.site.origin, instruction.op().map_or("", OpDef::name));
        let name = origin.strip_prefix("node ").and_then(|rest| rest.rsplit_once(" (")).map_or(op, |(name, _)| name);
        let device = match &self.placement.locations[position] {
            Location::On(device) => Some(device),
            _ => instruction.site.device.as_ref(),
        };
        let mut attrs = (*instruction.attrs).clone();
        if matches!(op, "Variable" | "VariableV2") && attrs.find("shared_name") == Some(&"".into()) {
            attrs.set("shared_name", &*format!("of {origin}"));
        }
        NodeDef {
            name: name.replace([':', '^'], "_"),
            op: op.into(),
            device: device.map_or(String::new(), |device| device.to_string()),
            attr: attrs.to_proto(),
            ..NodeDef::default()
        }
    }
}
