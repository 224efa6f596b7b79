//! Programs: graphs and functions as flat lists of instructions over numbered slots.

mod bags;
mod hoist;

use std::ops::Range;
use std::sync::Arc;

use ringstep_tensor::{Context, DType, DeviceName, Result, bail, ensure};
use smallvec::SmallVec;

use crate::{Attrs, Kernel, Lowering, OpDef, Segment, segments};

/// The most instructions in a program, after its calls are inlined.
const MAX_INSTRUCTIONS: usize = 1 << 22;

/// The number of one value of a program. The inputs come first.
pub type Slot = usize;

type CustomLowering = dyn for<'a, 'b> Fn(&mut Lowering<'a, 'b>) -> Result<()> + Send + Sync;

#[derive(Clone)]
pub(crate) enum Operation {
    Op(&'static OpDef),
    Custom(Arc<CustomLowering>),
}

/// Where an instruction stands, apart from what it computes.
#[derive(Clone)]
pub struct Site {
    /// Where it came from, as messages put it.
    pub origin: Arc<str>,
    /// The device that it asks for. Within a task, that only matters to variables, queues and collectives.
    pub device: Option<Arc<DeviceName>>,
    /// Its control inputs: slots that must have been defined before it runs.
    pub after: SmallVec<[Slot; 2]>,
    /// Whether it may wait for another thread or process.
    pub may_wait: bool,
    /// Whether the runtime must run it although it could be compiled, because it reaches other tasks.
    pub is_apart: bool,
}

impl Site {
    /// A site with no device and no control inputs.
    pub fn named(origin: &str) -> Self {
        Self { origin: origin.into(), device: None, after: SmallVec::new(), may_wait: false, is_apart: false }
    }
}

/// One op with its attributes, applied to slots.
#[derive(Clone)]
pub struct Instruction {
    /// Where it stands.
    pub site: Site,
    pub(crate) operation: Operation,
    /// Every declared attribute, and any annotations.
    pub attrs: Arc<Attrs>,
    /// What it reads.
    pub inputs: SmallVec<[Slot; 4]>,
    /// What it defines.
    pub outputs: Range<Slot>,
}

impl Instruction {
    /// The op, unless this is a lowering that was added with [`Program::push_lowering`].
    pub fn op(&self) -> Option<&'static OpDef> {
        match self.operation {
            Operation::Op(op) => Some(op),
            Operation::Custom(_) => None,
        }
    }

    /// The slot that stands for its completion in control inputs.
    pub fn done(&self) -> Slot {
        self.outputs.end
    }

    /// The slots of its data and control inputs.
    pub fn needs(&self) -> impl Iterator<Item = Slot> {
        self.inputs.iter().chain(&self.site.after).copied()
    }

    pub(crate) fn defines(&self) -> Range<Slot> {
        self.outputs.start..self.done() + 1
    }

    pub(crate) fn kernel(&self) -> Option<Kernel> {
        self.op().map(|op| if self.site.is_apart { Kernel::Waiting } else { op.kernel })
    }
}

/// Instructions in an order that respects every data and control edge.
#[derive(Clone, Default)]
pub struct Program {
    instructions: Vec<Instruction>,
    dtypes: Vec<DType>,
    /// For each slot, the last instruction that reads it.
    last_reader: Vec<usize>,
    input_count: usize,
    outputs: Vec<Slot>,
    segments: Vec<Segment>,
    has_switch: bool,
    /// Inputs whose variables are differentiated by, so that all that depends on them must stay in one region.
    pub(crate) differentiated: Vec<Slot>,
}

impl Program {
    /// A program without instructions that takes tensors of these dtypes.
    pub fn new(inputs: &[DType]) -> Self {
        Self {
            dtypes: inputs.to_vec(),
            last_reader: vec![0; inputs.len()],
            input_count: inputs.len(),
            ..Self::default()
        }
    }

    /// The program that runs one op on its inputs and returns its outputs.
    pub fn of_op(op: &'static OpDef, mut attrs: Attrs) -> Result<Self> {
        op.signature().complete(&mut attrs).context(|| op.name())?;
        let mut program = Self::new(&op.signature().input_dtypes(&attrs)?);
        let inputs: Vec<_> = (0..program.input_count).collect();
        let outputs =
            program.push_op(Site::named(op.name()), op, attrs, &inputs).context(|| op.name())?.outputs.clone();
        program.set_outputs(outputs.collect());
        Ok(program)
    }

    /// The instructions, in order.
    pub fn instructions(&self) -> &[Instruction] {
        &self.instructions
    }

    /// The dtype of every slot.
    pub fn dtypes(&self) -> &[DType] {
        &self.dtypes
    }

    /// The dtypes of the inputs.
    pub fn input_dtypes(&self) -> &[DType] {
        &self.dtypes[..self.input_count]
    }

    /// The slots that the program returns.
    pub fn outputs(&self) -> &[Slot] {
        &self.outputs
    }

    /// Whether a slot is returned, or read by the instruction at `position` or a later one.
    pub fn is_needed_from(&self, slot: Slot, position: usize) -> bool {
        self.last_reader[slot] > position
    }

    /// The stretches that may run in any order that respects their needs; none if the listed order always works.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// Whether instructions can be *dead*, on the side of a `Switch` that is not taken. Their slots stay empty, and
    /// so the completion of every other instruction has to fill its slot with something.
    pub fn has_switch(&self) -> bool {
        self.has_switch
    }

    /// Whether running it may wait for another thread or process.
    pub fn may_wait(&self) -> bool {
        self.instructions.iter().any(|instruction| instruction.site.may_wait)
    }

    /// Chooses the slots that the program returns. This completes it.
    pub fn set_outputs(&mut self, outputs: Vec<Slot>) {
        if !self.differentiated.is_empty() {
            self.hoist_host_ops();
        }
        self.segments = segments::arrange(&mut self.instructions, self.dtypes.len());
        for (position, instruction) in self.instructions.iter().enumerate() {
            instruction.needs().for_each(|slot| self.last_reader[slot] = position + 1);
        }
        outputs.iter().for_each(|&slot| self.last_reader[slot] = usize::MAX);
        self.outputs = outputs;
    }

    /// Declares that a later lowering takes gradients with respect to the variables in these input slots.
    ///
    /// An op that depends on them and cannot be lowered is then an error, since its gradient would be lost.
    pub fn differentiate_by(&mut self, variables: Vec<Slot>) {
        self.differentiated = variables;
    }

    /// Appends an instruction, giving it fresh slots for outputs of these dtypes and for its completion.
    pub(crate) fn push(&mut self, mut instruction: Instruction, outputs: &[DType]) -> Result<&Instruction> {
        if self.instructions.len() >= MAX_INSTRUCTIONS {
            bail!(ResourceExhausted, "the graph has more than {MAX_INSTRUCTIONS} nodes once its calls are inlined");
        }
        self.has_switch |= instruction.op().is_some_and(|op| matches!(op.name(), "Switch" | "RefSwitch"));
        instruction.needs().for_each(|slot| self.last_reader[slot] = self.instructions.len() + 1);
        instruction.outputs = self.dtypes.len()..self.dtypes.len() + outputs.len();
        self.dtypes.extend(outputs.iter().chain([&DType::Bool]));
        self.last_reader.resize(self.dtypes.len(), 0);
        self.instructions.push(instruction);
        Ok(&self.instructions[self.instructions.len() - 1])
    }

    /// The dtypes of some slots.
    pub fn dtypes_of(&self, slots: &[Slot]) -> Vec<DType> {
        slots.iter().map(|&slot| self.dtypes[slot]).collect()
    }

    fn check_inputs(&self, inputs: &[Slot], expected: &[DType]) -> Result<()> {
        ensure!(inputs.len() == expected.len(), "expected {} inputs but got {}", expected.len(), inputs.len());
        for (index, (&slot, expected)) in inputs.iter().zip(expected).enumerate() {
            ensure!(self.dtypes[slot] == *expected, "input {index} must be {expected} but is {}", self.dtypes[slot]);
        }
        Ok(())
    }

    /// Appends an op.
    pub fn push_op(
        &mut self,
        site: Site,
        op: &'static OpDef,
        mut attrs: Attrs,
        inputs: &[Slot],
    ) -> Result<&Instruction> {
        let signature = op.signature();
        signature.refuse_unknown(&attrs)?;
        signature.infer(&mut attrs, &self.dtypes_of(inputs))?;
        signature.complete(&mut attrs)?;
        self.check_inputs(inputs, &signature.input_dtypes(&attrs)?)?;
        let outputs = signature.output_dtypes(&attrs)?;
        let site = Site { may_wait: site.may_wait || matches!(op.kernel, Kernel::Waiting), ..site };
        let (operation, attrs) = (Operation::Op(op.for_attrs(&attrs)), attrs.into());
        self.push(Instruction { site, operation, attrs, inputs: inputs.into(), outputs: 0..0 }, &outputs)
    }

    /// Appends an instruction that `lower` turns into primitives, and returns the slots of its outputs.
    pub fn push_lowering(
        &mut self,
        origin: &str,
        inputs: &[Slot],
        outputs: &[DType],
        lower: impl for<'a, 'b> Fn(&mut Lowering<'a, 'b>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Range<Slot>> {
        let (site, operation) = (Site::named(origin), Operation::Custom(Arc::new(lower)));
        let instruction = Instruction { site, operation, attrs: Arc::default(), inputs: inputs.into(), outputs: 0..0 };
        Ok(self.push(instruction, outputs)?.outputs.clone())
    }

    /// Puts another op in an instruction's place. It must give the same dtypes, from slots that are defined by then.
    pub fn replace(&mut self, position: usize, op: &'static OpDef, attrs: Attrs, inputs: &[Slot]) {
        inputs.iter().for_each(|&slot| self.last_reader[slot] = self.last_reader[slot].max(position + 1));
        let instruction = &mut self.instructions[position];
        instruction.operation = Operation::Op(op.for_attrs(&attrs));
        (instruction.attrs, instruction.inputs) = (attrs.into(), inputs.into());
    }

    /// Appends a copy of `callee` that takes `arguments`, and returns the slots of its results.
    pub fn inline(&mut self, callee: &Self, arguments: &[Slot]) -> Result<Vec<Slot>> {
        Ok(self.inline_at(Site::named("the call"), callee, arguments)?.0)
    }

    /// Inlines a call, and returns its results and its completion. Both wait for all of the callee's effects.
    pub(crate) fn inline_at(&mut self, site: Site, callee: &Self, arguments: &[Slot]) -> Result<(Vec<Slot>, Slot)> {
        self.check_inputs(arguments, callee.input_dtypes())?;
        let mut slots = arguments.to_vec();
        slots.resize(callee.dtypes.len(), 0);
        let mut effects = Vec::new();
        for original in &callee.instructions {
            let mut copy = original.clone();
            copy.inputs.iter_mut().chain(&mut copy.site.after).for_each(|slot| *slot = slots[*slot]);
            if original.needs().all(|slot| slot < callee.input_count) {
                copy.site.after.extend_from_slice(&site.after);
            }
            copy.site.device = match (&copy.site.device, &site.device) {
                (Some(own), Some(caller)) => Some(own.or(caller).into()),
                (own, caller) => own.clone().or(caller.clone()),
            };
            let copy = self.push(copy, &callee.dtypes[original.outputs.clone()])?;
            original.defines().zip(copy.defines()).for_each(|(from, to)| slots[from] = to);
            effects.extend(original.defines().all(|slot| callee.last_reader[slot] == 0).then_some(copy.done()));
        }
        let mut results: Vec<_> = callee.outputs.iter().map(|&slot| slots[slot]).collect();
        let builtin = |name| OpDef::find(name).expect("it is always declared");
        let (has_effects, after) = (!effects.is_empty(), effects.into_iter().chain(results.iter().copied()));
        let exit = Site { after: after.chain(site.after.iter().copied()).collect(), ..site.clone() };
        let done = self.push_op(exit, builtin("NoOp"), Attrs::default(), &[])?.done();
        for result in results.iter_mut().filter(|_| has_effects) {
            let (site, attrs) =
                (Site { after: [done][..].into(), ..site.clone() }, Attrs::default().with("T", self.dtypes[*result]));
            *result = self.push_op(site, builtin("Identity"), attrs, &[*result])?.outputs.start;
        }
        Ok((results, done))
    }

    /// For each slot, whether it is one of `sources` or is computed from one.
    pub fn dependents(&self, sources: &[Slot]) -> Vec<bool> {
        let mut dependent = vec![false; self.dtypes.len()];
        sources.iter().for_each(|&slot| dependent[slot] = true);
        for instruction in &self.instructions {
            let depends = instruction.inputs.iter().any(|&slot| dependent[slot]);
            dependent[instruction.outputs.clone()].fill(depends);
        }
        dependent
    }
}
