//! Programs: graphs and functions as flat lists of instructions over numbered slots.

use std::ops::Range;
use std::sync::Arc;

use ringstep_tensor::{Context, DType, Result, bail, ensure};
use smallvec::SmallVec;

use crate::{Attrs, Kernel, Lowering, OpDef};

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

/// One op with its attributes, applied to slots.
#[derive(Clone)]
pub struct Instruction {
    /// Where it came from, as messages put it.
    pub origin: Arc<str>,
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

    pub(crate) fn kernel(&self) -> Option<Kernel> {
        self.op().map(|op| op.kernel)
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
        let outputs = program.push_op(op.name().into(), op, attrs, &inputs).context(|| op.name())?;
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

    /// Chooses the slots that the program returns. This completes it.
    pub fn set_outputs(&mut self, outputs: Vec<Slot>) {
        outputs.iter().for_each(|&slot| self.last_reader[slot] = usize::MAX);
        self.outputs = outputs;
    }

    /// Declares that a later lowering takes gradients with respect to the variables in these input slots.
    ///
    /// An op that depends on them and cannot be lowered is then an error, since its gradient would be lost.
    pub fn differentiate_by(&mut self, variables: Vec<Slot>) {
        self.differentiated = variables;
    }

    fn push(&mut self, mut instruction: Instruction, outputs: &[DType]) -> Result<Range<Slot>> {
        if self.instructions.len() >= MAX_INSTRUCTIONS {
            bail!(ResourceExhausted, "the graph has more than {MAX_INSTRUCTIONS} nodes once its calls are inlined");
        }
        instruction.inputs.iter().for_each(|&slot| self.last_reader[slot] = self.instructions.len() + 1);
        let slots = self.dtypes.len()..self.dtypes.len() + outputs.len();
        instruction.outputs = slots.clone();
        self.dtypes.extend(outputs);
        self.last_reader.resize(slots.end, 0);
        self.instructions.push(instruction);
        Ok(slots)
    }

    fn check_inputs(&self, inputs: &[Slot], expected: &[DType]) -> Result<()> {
        ensure!(inputs.len() == expected.len(), "expected {} inputs but got {}", expected.len(), inputs.len());
        for (index, (&slot, expected)) in inputs.iter().zip(expected).enumerate() {
            ensure!(self.dtypes[slot] == *expected, "input {index} must be {expected} but is {}", self.dtypes[slot]);
        }
        Ok(())
    }

    /// Appends an op, and returns the slots of its outputs.
    pub fn push_op(
        &mut self,
        origin: Arc<str>,
        op: &'static OpDef,
        mut attrs: Attrs,
        inputs: &[Slot],
    ) -> Result<Range<Slot>> {
        let signature = op.signature();
        signature.refuse_unknown(&attrs)?;
        signature.complete(&mut attrs)?;
        self.check_inputs(inputs, &signature.input_dtypes(&attrs)?)?;
        let outputs = signature.output_dtypes(&attrs)?;
        let (operation, attrs) = (Operation::Op(op), attrs.into());
        self.push(Instruction { origin, operation, attrs, inputs: inputs.into(), outputs: 0..0 }, &outputs)
    }

    /// Appends an instruction that `lower` turns into primitives, and returns the slots of its outputs.
    pub fn push_lowering(
        &mut self,
        origin: &str,
        inputs: &[Slot],
        outputs: &[DType],
        lower: impl for<'a, 'b> Fn(&mut Lowering<'a, 'b>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Range<Slot>> {
        let (origin, operation) = (origin.into(), Operation::Custom(Arc::new(lower)));
        self.push(
            Instruction { origin, operation, attrs: Arc::default(), inputs: inputs.into(), outputs: 0..0 },
            outputs,
        )
    }

    /// Appends a copy of `callee` that takes `arguments`, and returns the slots of its results.
    pub fn inline(&mut self, callee: &Self, arguments: &[Slot]) -> Result<Vec<Slot>> {
        self.check_inputs(arguments, callee.input_dtypes())?;
        let mut slots = arguments.to_vec();
        for instruction in &callee.instructions {
            let inputs = instruction.inputs.iter().map(|&slot| slots[slot]).collect();
            let outputs = &callee.dtypes[instruction.outputs.clone()];
            slots.extend(self.push(Instruction { inputs, ..instruction.clone() }, outputs)?);
        }
        Ok(callee.outputs.iter().map(|&slot| slots[slot]).collect())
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
