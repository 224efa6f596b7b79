//! Lowers instructions one after another, given the values that exist when a region begins.

use ringstep_ir::{Builder, Expr, Prim, Type};
use ringstep_tensor::{Code, DType, Error, Result, Tensor, bail, ensure, error};
use rustc_hash::FxHashMap;

use crate::control::List;
use crate::program::Operation;
use crate::region::{Guard, Source};
use crate::{Environment, Instruction, Kernel, Lowering, OpDef, Program, Slot, Variable, with_stack_room};

/// Plans are kept per value only for inputs as small as a shape or a list of paddings.
const MAX_GUARDED_ELEMENTS: usize = 128;

/// With a larger input, even an instruction that runs only once gains by compiled kernels.
const MAX_PLAIN_ELEMENTS: usize = 1 << 14;

/// Calls are traced through to this depth, and for this many instructions in all. The runtime makes any others.
const MAX_DEPTH: usize = 64;
const MAX_TRACED: usize = 1 << 21;

/// What a slot holds while a region is traced.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operand<'b> {
    Tensor(Expr<'b>),
    List(List<'b>),
    /// The resource or list that this slot held when the region began.
    Handle(Slot),
    /// An instruction's completion.
    Done,
    /// Nothing, because it is on the side of a `Switch` that is not taken.
    Dead,
}

impl<'b> Operand<'b> {
    /// The tensor, if this is one of floats or complex numbers.
    pub fn float(&self) -> Option<Expr<'b>> {
        if let Self::Tensor(value) = self { Some(*value).filter(|value| value.is_inexact()) } else { None }
    }
}

pub(crate) struct TracedVariable<'b> {
    /// The first slot that was seen to hold its handle.
    pub slot: Slot,
    /// The handle of a hidden variable, which no slot holds. Its `slot` is then a number beyond the program's.
    pub hidden: Option<Tensor>,
    initial_value: Option<Tensor>,
    /// The parameter for its initial value, once that has been read.
    pub param: Option<Expr<'b>>,
    pub written: Option<Expr<'b>>,
}

pub(crate) struct Tracer<'b> {
    pub builder: &'b Builder,
    pub environment: &'b dyn Environment,
    pub slots: &'b [Option<Tensor>],
    /// Whether the values at hand become constants, for an instruction that is run once and not kept.
    pub immediate: bool,
    /// Whether the instruction that is being lowered has one.
    has_large_input: bool,
    pub operands: FxHashMap<Slot, Operand<'b>>,
    pub params: Vec<Source>,
    param_values: Vec<Tensor>,
    pub guards: Vec<(Slot, Guard)>,
    pub variables: Vec<TracedVariable<'b>>,
    by_address: FxHashMap<*const Variable, usize>,
    by_slot: FxHashMap<Slot, usize>,
    /// Whether the last failure only means that a value has to be computed first.
    pub needs_value: bool,
    /// The slots of the variables that the program takes gradients by.
    differentiated: &'b [Slot],
    /// Whether a gradient may be taken through what is being traced, so that the region cannot end here.
    pub is_on_tape: bool,
    /// Whether the graph rests on a value that was computed from the data at hand.
    pub is_speculative: bool,
    /// How many calls and loop bodies are being traced.
    pub depth: usize,
    pub open_loops: usize,
    traced: usize,
}

impl<'b> Tracer<'b> {
    pub fn new(
        builder: &'b Builder,
        environment: &'b dyn Environment,
        program: &'b Program,
        slots: &'b [Option<Tensor>],
    ) -> Self {
        Self {
            builder,
            environment,
            slots,
            immediate: false,
            has_large_input: false,
            operands: FxHashMap::default(),
            params: Vec::new(),
            param_values: Vec::new(),
            guards: Vec::new(),
            variables: Vec::new(),
            by_address: FxHashMap::default(),
            by_slot: FxHashMap::default(),
            needs_value: false,
            differentiated: &program.differentiated,
            is_on_tape: false,
            is_speculative: false,
            depth: 0,
            open_loops: 0,
            traced: 0,
        }
    }

    pub fn tensor(&self, slot: Slot) -> &'b Tensor {
        self.slots[slot].as_ref().expect("a slot is filled from its definition to its last use")
    }

    fn param(&mut self, source: Source, value: &Tensor) -> Expr<'b> {
        if self.immediate {
            return self.builder.constant(value.clone());
        }
        self.params.push(source);
        self.param_values.push(value.clone());
        self.builder.param(Type::of(value))
    }

    fn operand(&mut self, slot: Slot) -> Operand<'b> {
        if let Some(&operand) = self.operands.get(&slot) {
            return operand;
        }
        let Some(tensor) = &self.slots[slot] else {
            self.guards.push((slot, Guard::Dead));
            return Operand::Dead;
        };
        self.is_on_tape |= self.differentiated.contains(&slot);
        let operand = match tensor.dtype() {
            DType::Resource | DType::Variant => Operand::Handle(slot),
            _ => Operand::Tensor(self.param(Source::Slot(slot), tensor)),
        };
        self.guards.push((slot, Guard::Type(Type::of(tensor))));
        self.operands.insert(slot, operand);
        operand
    }

    /// The error that ends the region before the instruction.
    pub fn interrupt(&mut self) -> Error {
        self.needs_value = true;
        error!(Unimplemented, "it has to run on values, between two compiled stretches")
    }

    /// The elements of a constant, or of a small tensor that exists already.
    pub fn value_at_hand(&mut self, value: Expr<'b>) -> Result<Option<Tensor>> {
        if let Prim::Param(index, ty) = value.node().prim
            && let Source::Slot(slot) = self.params[index]
            && ty.dtype.is_plain()
            && ty.count() <= MAX_GUARDED_ELEMENTS
        {
            self.tensor(slot).fetch()?;
            self.guards.push((slot, Guard::Value(self.tensor(slot).clone())));
            return Ok(Some(self.tensor(slot).clone()));
        }
        self.known(value)
    }

    /// The elements of a constant. Where an instruction is run on large values, compiled kernels compute them.
    pub fn known(&self, value: Expr<'b>) -> Result<Option<Tensor>> {
        let is_literal = |prim: &Prim| matches!(prim, Prim::Const(_));
        if self.immediate
            && (self.has_large_input || value.count() > MAX_PLAIN_ELEMENTS)
            && value.operands_if(is_literal).is_none()
            && let Some(graph) = self.builder.isolate(value)?
            && graph.nodes.iter().all(|node| node.ty.dtype.is_plain())
            && graph.nodes.iter().any(|node| {
                let is_large = |&operand| graph[operand].ty.count().max(node.ty.count()) > MAX_PLAIN_ELEMENTS;
                !matches!(node.prim, Prim::Reshape(_)) && node.operands.iter().any(is_large)
            })
        {
            return self.environment.evaluate(&graph, Vec::new()).map(Some);
        }
        value.known()
    }

    /// The elements of a value. If the region cannot end for it to be computed, it is computed now and assumed.
    pub fn value_of(&mut self, value: Expr<'b>) -> Result<Tensor> {
        if let Some(tensor) = self.value_at_hand(value)? {
            return Ok(tensor);
        }
        if !self.is_on_tape || !value.dtype().is_plain() {
            return Err(self.interrupt());
        }
        let tensor = self.evaluate(value)?;
        self.assume(value.equal(self.builder.constant(tensor.clone())))?;
        Ok(tensor)
    }

    /// Computes a value from the data at hand.
    pub fn evaluate(&mut self, value: Expr<'b>) -> Result<Tensor> {
        let graph = self.builder.isolate(value)?.ok_or_else(|| self.interrupt())?;
        self.environment.evaluate(&graph, self.param_values.clone())
    }

    /// Makes the plan fail, and so be made again, unless every element of `holds` does.
    pub fn assume(&mut self, holds: Expr<'b>) -> Result<()> {
        self.is_speculative = true;
        self.builder.check(holds, holds, Code::FailedPrecondition, "a value changed between two computations of it")
    }

    pub fn is_variable(&self, slot: Slot) -> bool {
        self.tensor(slot).object::<Variable>().is_some()
    }

    /// What each variable has been given so far.
    pub fn written(&self) -> Vec<Option<Expr<'b>>> {
        self.variables.iter().map(|variable| variable.written).collect()
    }

    fn restore(&mut self, written: Vec<Option<Expr<'b>>>) {
        let earlier = written.into_iter().chain(std::iter::repeat(None));
        self.variables.iter_mut().zip(earlier).for_each(|(variable, written)| variable.written = written);
    }

    /// Runs `work`, and forgets its checks and writes if it fails.
    pub fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (builder, written) = (self.builder, self.written());
        builder.attempt(|| work(self)).inspect_err(|_| self.restore(written))
    }

    /// Runs `work`, and forgets its checks and writes in any case.
    pub fn tentatively<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (builder, written) = (self.builder, self.written());
        let result = builder.probe(|| work(self));
        self.restore(written);
        result
    }

    pub fn variable(&mut self, slot: Slot) -> Result<usize> {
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
            self.variables.push(TracedVariable { slot, hidden: None, initial_value, param: None, written: None });
        }
        self.by_slot.insert(slot, index);
        Ok(index)
    }

    /// The slot that stands for a variable which the runtime keeps for an op. Its type must never change.
    pub fn hidden_variable(&mut self, handle: Tensor) -> Result<Slot> {
        let variable = Variable::of(&handle)?;
        let index = *self.by_address.entry(variable).or_insert(self.variables.len());
        let slot = Slot::MAX - index;
        if self.by_slot.insert(slot, index).is_none() {
            let initial_value = variable.value();
            self.variables.push(TracedVariable {
                slot,
                hidden: Some(handle),
                initial_value,
                param: None,
                written: None,
            });
        }
        Ok(slot)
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
        self.variables[index].written = Some(if value.is_inexact() { value.stop_gradient() } else { value });
        Ok(())
    }

    /// Lowers one instruction of the region's own program. After a failure it has had no effect.
    pub fn lower(&mut self, instruction: &Instruction, program: &Program) -> Result<()> {
        self.needs_value = false;
        let count = instruction.inputs.len() + if program.has_switch() { instruction.site.after.len() } else { 0 };
        let needs: Vec<_> = instruction.needs().take(count).map(|slot| self.operand(slot)).collect();
        let defined = self.apply(instruction, program, &needs)?;
        self.operands.extend(instruction.defines().zip(defined));
        Ok(())
    }

    /// Traces through another program.
    pub fn call(&mut self, program: &Program, arguments: &[Operand<'b>]) -> Result<Vec<Operand<'b>>> {
        let expected = program.input_dtypes();
        ensure!(
            arguments.len() == expected.len(),
            "the function takes {} inputs, not {}",
            expected.len(),
            arguments.len()
        );
        for (index, (argument, &dtype)) in arguments.iter().zip(expected).enumerate() {
            ensure!(
                !matches!(argument, Operand::Tensor(value) if value.dtype() != dtype),
                "input {index} must be {dtype}"
            );
        }
        self.traced += program.instructions().len();
        if self.depth == MAX_DEPTH || self.traced > MAX_TRACED {
            self.needs_value = true;
            bail!(ResourceExhausted, "calls nest more than {MAX_DEPTH} deep, or hold more than {MAX_TRACED} nodes");
        }
        let mut slots = arguments.to_vec();
        slots.resize(program.dtypes().len(), Operand::Dead);
        let outer = self.builder.set_origin(None);
        self.depth += 1;
        let outcome = with_stack_room(|| {
            program.instructions().iter().try_for_each(|instruction| {
                let needs: Vec<_> = instruction.needs().map(|slot| slots[slot]).collect();
                self.apply(instruction, program, &needs)
                    .map(|defined| slots[instruction.defines()].copy_from_slice(&defined))
            })
        });
        self.depth -= 1;
        self.builder.set_origin(outer);
        outcome?;
        let results: Vec<_> = program.outputs().iter().map(|&slot| slots[slot]).collect();
        ensure!(!results.contains(&Operand::Dead), "a result is on the side of a Switch that is not taken");
        Ok(results)
    }

    /// The outputs and the completion of an instruction, given its data inputs and then its control inputs.
    fn apply(
        &mut self,
        instruction: &Instruction,
        program: &Program,
        needs: &[Operand<'b>],
    ) -> Result<Vec<Operand<'b>>> {
        let (inputs, name) = (&needs[..instruction.inputs.len()], instruction.op().map_or("", OpDef::name));
        let is_dead = match name {
            "Merge" | "RefMerge" => inputs.iter().all(|input| *input == Operand::Dead),
            "ControlTrigger" => false,
            _ => needs.contains(&Operand::Dead),
        };
        if is_dead {
            return Ok(vec![Operand::Dead; instruction.defines().len()]);
        }
        self.builder.set_origin(Some(instruction.site.origin.clone()));
        let (builder, declared) = (self.builder, &program.dtypes()[instruction.outputs.clone()]);
        // Only an op that traces through a function can fail after it has written to a variable.
        let outputs = match instruction.kernel() {
            Some(Kernel::Control(_)) => self.attempt(|tracer| tracer.run(instruction, inputs, declared)),
            _ => builder.attempt(|| self.run(instruction, inputs, declared)),
        };
        let is_told = |error: &Error| error.message().contains(&*instruction.site.origin);
        let mut outputs =
            outputs.map_err(|error| if is_told(&error) { error } else { error.context(&instruction.site.origin) })?;
        outputs.push(Operand::Done);
        Ok(outputs)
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
            Some(Kernel::Indexed(_)) if !self.is_on_tape => true,
            Some(Kernel::Lowered(_) | Kernel::Indexed(_)) => {
                inputs.iter().any(is_string) || declared.contains(&DType::String)
            }
            Some(Kernel::Forwarding(_) | Kernel::Control(_)) | None => false,
        };
        for input in inputs.iter().filter(|_| on_host && !self.immediate) {
            if !matches!(input, Operand::Tensor(value) if value.known()?.is_some()) {
                return Err(self.interrupt());
            }
        }
        self.has_large_input =
            inputs.iter().any(|input| matches!(input, Operand::Tensor(value) if value.count() > MAX_PLAIN_ELEMENTS));
        let mut cx = Lowering { tracer: self, instruction, inputs, outputs: Vec::with_capacity(declared.len()) };
        match &instruction.operation {
            Operation::Custom(lower) => lower(&mut cx)?,
            Operation::Op(op) => match op.kernel {
                Kernel::Lowered(lower)
                | Kernel::Forwarding(lower)
                | Kernel::Host(lower)
                | Kernel::Indexed(lower)
                | Kernel::Control(lower) => lower(&mut cx)?,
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
            if (on_host || (self.immediate && self.has_large_input))
                && let Some(tensor) = self.known(*value)?
            {
                *value = self.builder.constant(tensor);
            }
        }
        Ok(outputs)
    }
}
