//! Lowers instructions one after another, given the values that exist when a region begins.

use ringstep_ir::{Builder, Expr, Prim, Type};
use ringstep_tensor::{Context, DType, Error, Result, Tensor, ensure, error};
use rustc_hash::FxHashMap;

use crate::program::Operation;
use crate::region::{Guard, Source};
use crate::{Instruction, Kernel, Lowering, Slot, Variable};

/// Plans are kept per value only for inputs as small as a shape or a list of paddings.
const MAX_GUARDED_ELEMENTS: usize = 128;

/// What a slot holds while a region is traced.
#[derive(Clone, Copy)]
pub(crate) enum Operand<'b> {
    Tensor(Expr<'b>),
    /// The resource that this slot held when the region began.
    Handle(Slot),
}

pub(crate) struct TracedVariable<'b> {
    /// The first slot that was seen to hold its handle.
    pub slot: Slot,
    initial_value: Option<Tensor>,
    /// The parameter for its initial value, once that has been read.
    pub param: Option<Expr<'b>>,
    pub written: Option<Expr<'b>>,
}

pub(crate) struct Tracer<'b> {
    pub builder: &'b Builder,
    slots: &'b [Option<Tensor>],
    /// Whether the values at hand become constants, for an instruction that is run once and not kept.
    pub immediate: bool,
    pub operands: FxHashMap<Slot, Operand<'b>>,
    pub params: Vec<Source>,
    pub guards: Vec<(Slot, Guard)>,
    pub variables: Vec<TracedVariable<'b>>,
    by_address: FxHashMap<*const Variable, usize>,
    by_slot: FxHashMap<Slot, usize>,
    /// Whether the last failure only means that a value has to be computed first.
    pub needs_value: bool,
}

impl<'b> Tracer<'b> {
    pub fn new(builder: &'b Builder, slots: &'b [Option<Tensor>], immediate: bool) -> Self {
        let (operands, by_address, by_slot) = Default::default();
        let (params, guards, variables) = Default::default();
        Self { builder, slots, immediate, operands, params, guards, variables, by_address, by_slot, needs_value: false }
    }

    pub fn tensor(&self, slot: Slot) -> &'b Tensor {
        self.slots[slot].as_ref().expect("a slot is filled from its definition to its last use")
    }

    fn param(&mut self, source: Source, value: &Tensor) -> Expr<'b> {
        if self.immediate {
            return self.builder.constant(value.clone());
        }
        self.params.push(source);
        self.builder.param(Type::of(value))
    }

    fn operand(&mut self, slot: Slot) -> Operand<'b> {
        if let Some(&operand) = self.operands.get(&slot) {
            return operand;
        }
        let tensor = self.tensor(slot);
        let operand = match tensor.dtype() {
            DType::Resource | DType::Variant => Operand::Handle(slot),
            _ => Operand::Tensor(self.param(Source::Slot(slot), tensor)),
        };
        self.guards.push((slot, Guard::Type(Type::of(tensor))));
        self.operands.insert(slot, operand);
        operand
    }

    fn interrupt(&mut self) -> Error {
        self.needs_value = true;
        error!(Unimplemented, "it needs a value that is only computed later in the same step")
    }

    /// The elements of a constant, or of a small tensor that exists already.
    pub fn value_of(&mut self, value: Expr<'b>) -> Result<Tensor> {
        if let Some(tensor) = value.known()? {
            return Ok(tensor);
        }
        if let Prim::Param(index, ty) = value.node().prim
            && let Source::Slot(slot) = self.params[index]
            && ty.dtype.is_plain()
            && ty.count() <= MAX_GUARDED_ELEMENTS
        {
            self.guards.push((slot, Guard::Value(self.tensor(slot).clone())));
            return Ok(self.tensor(slot).clone());
        }
        Err(self.interrupt())
    }

    fn variable(&mut self, slot: Slot) -> Result<usize> {
        if let Some(&index) = self.by_slot.get(&slot) {
            return Ok(index);
        }
        let variable = Variable::of(self.tensor(slot))?;
        let index = *self.by_address.entry(variable).or_insert(self.variables.len());
        if let Some(first) = self.variables.get(index) {
            self.guards.push((slot, Guard::SameVariable(first.slot)));
        } else {
            let initial_value = variable.value();
            self.guards.push((slot, Guard::Variable(initial_value.as_ref().map(Type::of), variable.fixed_dtype())));
            self.variables.push(TracedVariable { slot, initial_value, param: None, written: None });
        }
        self.by_slot.insert(slot, index);
        Ok(index)
    }

    pub fn variable_type(&mut self, slot: Slot) -> Result<Option<Type>> {
        let index = self.variable(slot)?;
        let variable = &self.variables[index];
        Ok(variable.written.map(Expr::ty).or_else(|| variable.initial_value.as_ref().map(Type::of)))
    }

    pub fn initial_value(&mut self, slot: Slot) -> Result<Expr<'b>> {
        let index = self.variable(slot)?;
        let TracedVariable { slot, param, ref initial_value, .. } = self.variables[index];
        let param = match (param, initial_value.clone()) {
            (Some(param), _) => param,
            (None, Some(value)) => self.param(Source::Variable(index), &value),
            (None, None) => return Err(Variable::of(self.tensor(slot))?.unassigned()),
        };
        Ok(*self.variables[index].param.insert(param))
    }

    pub fn read(&mut self, slot: Slot) -> Result<Expr<'b>> {
        let index = self.variable(slot)?;
        self.variables[index].written.map_or_else(|| self.initial_value(slot), Ok)
    }

    pub fn write(&mut self, slot: Slot, value: Expr<'b>) -> Result<()> {
        self.builder.status()?;
        let index = self.variable(slot)?;
        // An assignment ends a gradient's path, as it does in TensorFlow.
        self.variables[index].written = Some(if value.dtype().is_float() { value.stop_gradient() } else { value });
        Ok(())
    }

    /// Lowers one instruction whose slots have these dtypes. After a failure it has had no effect.
    pub fn lower(&mut self, instruction: &Instruction, dtypes: &[DType]) -> Result<()> {
        self.needs_value = false;
        self.builder.set_origin(Some(instruction.site.origin.clone()));
        let inputs: Vec<_> = instruction.inputs.iter().map(|&slot| self.operand(slot)).collect();
        let declared = &dtypes[instruction.outputs.clone()];
        let builder = self.builder;
        let outputs =
            builder.attempt(|| self.run(instruction, &inputs, declared)).context(|| &instruction.site.origin)?;
        self.operands.extend(instruction.outputs.clone().zip(outputs));
        Ok(())
    }

    fn run(
        &mut self,
        instruction: &Instruction,
        inputs: &[Operand<'b>],
        declared: &[DType],
    ) -> Result<Vec<Operand<'b>>> {
        let is_string = |operand: &Operand| matches!(operand, Operand::Tensor(value) if value.dtype() == DType::String);
        // No kernel computes with strings, so an op that does runs on the host, as one with a `Host` kernel does.
        let on_host = match instruction.kernel() {
            Some(Kernel::Runtime | Kernel::Waiting) => return Err(self.interrupt()),
            Some(Kernel::Host(_)) => true,
            Some(Kernel::Lowered(_)) => inputs.iter().any(is_string) || declared.contains(&DType::String),
            Some(Kernel::Forwarding(_)) | None => false,
        };
        for input in inputs.iter().filter(|_| on_host && !self.immediate) {
            if !matches!(input, Operand::Tensor(value) if value.known()?.is_some()) {
                return Err(self.interrupt());
            }
        }
        let mut cx = Lowering { tracer: self, instruction, inputs, outputs: Vec::with_capacity(declared.len()) };
        match &instruction.operation {
            Operation::Custom(lower) => lower(&mut cx)?,
            Operation::Op(op) => match op.kernel {
                Kernel::Lowered(lower) | Kernel::Forwarding(lower) | Kernel::Host(lower) => lower(&mut cx)?,
                Kernel::Runtime | Kernel::Waiting => {}
            },
        }
        let mut outputs = cx.outputs;
        self.builder.status()?;
        ensure!(
            outputs.len() == declared.len(),
            "it gives {} outputs where {} are declared",
            outputs.len(),
            declared.len()
        );
        for (output, &dtype) in outputs.iter_mut().zip(declared) {
            let Operand::Tensor(value) = output else { continue };
            ensure!(value.dtype() == dtype, "it gives {} where {dtype} is declared", value.dtype());
            if on_host && let Some(tensor) = value.known()? {
                *value = self.builder.constant(tensor);
            }
        }
        Ok(outputs)
    }
}
