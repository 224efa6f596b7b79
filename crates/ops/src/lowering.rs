//! What an op's lowering sees: its inputs, its attributes, and the variables that it may touch.

use ringstep_ir::{Builder, Expr, Type};
use ringstep_tensor::{Code, DType, Result, Shape, Tensor, bail, ensure, error, fits_in_memory, memory_limit};

use crate::trace::{Operand, Tracer};
use crate::{Attrs, FromAttr, Instruction, Slot, Variable};

/// The context in which one instruction becomes primitives.
pub struct Lowering<'a, 'b> {
    pub(crate) tracer: &'a mut Tracer<'b>,
    pub(crate) instruction: &'a Instruction,
    pub(crate) inputs: &'a [Operand<'b>],
    pub(crate) outputs: Vec<Operand<'b>>,
}

impl<'b> Lowering<'_, 'b> {
    /// The graph that primitives are added to.
    pub fn builder(&self) -> &'b Builder {
        self.tracer.builder
    }

    /// Every attribute, annotations included.
    pub fn attrs(&self) -> &Attrs {
        &self.instruction.attrs
    }

    /// One attribute.
    pub fn attr<T: FromAttr>(&self, name: &str) -> Result<T> {
        self.attrs().get(name)
    }

    /// The number of input tensors, with lists flattened.
    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    fn operand(&self, index: usize) -> Result<Operand<'b>> {
        self.inputs.get(index).copied().ok_or_else(|| error!(InvalidArgument, "input {index} is missing"))
    }

    /// One input. A reference variable gives its current value.
    pub fn input(&mut self, index: usize) -> Result<Expr<'b>> {
        match self.operand(index)? {
            Operand::Tensor(value) => Ok(value),
            Operand::Handle(slot) if self.tracer.is_variable(slot) => self.tracer.read(slot),
            _ => bail!(InvalidArgument, "input {index} must be a tensor of numbers or strings"),
        }
    }

    /// The first `N` inputs.
    pub fn inputs<const N: usize>(&mut self) -> Result<[Expr<'b>; N]> {
        let inputs = self.input_list(0..N)?;
        Ok(std::array::from_fn(|index| inputs[index]))
    }

    /// A range of inputs.
    pub fn input_list(&mut self, indices: std::ops::Range<usize>) -> Result<Vec<Expr<'b>>> {
        indices.map(|index| self.input(index)).collect()
    }

    /// The value of an input that shapes depend on. The plan is then kept for that value only.
    ///
    /// If the value is not there yet, this fails, and the op is lowered again once it has been computed. So ask
    /// for values before writing to variables, and pass the error on.
    pub fn known(&mut self, index: usize) -> Result<Tensor> {
        let input = self.input(index)?;
        self.tracer.value_of(input)
    }

    /// The elements of a [known](Self::known) integer input.
    pub fn ints(&mut self, index: usize) -> Result<Vec<i64>> {
        let tensor = self.known(index)?;
        ensure!(tensor.dtype().is_integer(), "input {index} must hold integers, not {}", tensor.dtype());
        tensor.to_vec()
    }

    /// The only element of a [known](Self::known) integer input.
    pub fn int(&mut self, index: usize) -> Result<i64> {
        match self.ints(index)?[..] {
            [value] => Ok(value),
            ref values => bail!(InvalidArgument, "input {index} must be one integer, not {values:?}"),
        }
    }

    /// A [known](Self::known) integer input as a shape.
    pub fn shape_input(&mut self, index: usize) -> Result<Shape> {
        Shape::from_sizes(&self.ints(index)?)
    }

    /// Fails the run where `ok` is false. The last `{}` of the message stands for that element of `shown`.
    pub fn check(&self, ok: Expr<'b>, shown: Expr<'b>, message: impl std::fmt::Display) -> Result<()> {
        let known = self.tracer.known(ok)?;
        // No plan follows that would make the check.
        if let Some(known) = known.as_ref().filter(|_| self.tracer.immediate) {
            let Some(at) =
                known.bytes().contains(&0).then(|| known.bytes().iter().take_while(|&&holds| holds != 0).count())
            else {
                return Ok(());
            };
            let shown = shown.broadcast_to(ok.shape())?.known()?.unwrap_or_else(|| known.clone());
            let shown = self.builder().constant(shown.reshape([known.count()])?.rows(at..at + 1)?.reshape([])?);
            return self.builder().check(
                self.builder().constant(false),
                shown,
                Code::InvalidArgument,
                message.to_string(),
            );
        }
        let place = if known.is_some() { String::new() } else { format!("{}: ", self.instruction.site.origin) };
        self.builder().check(ok, shown, Code::InvalidArgument, format!("{place}{message}"))
    }

    /// Adds the next output.
    pub fn output(&mut self, value: Expr<'b>) -> Result<()> {
        // Fusion might never store it, and would spend hours computing it where TensorFlow fails at once.
        let ty = value.ty();
        if !fits_in_memory(ty.bytes() / self.tracer.environment.processes()) {
            bail!(ResourceExhausted, "{ty} takes {} bytes, but the memory limit is {}", ty.bytes(), memory_limit());
        }
        self.outputs.push(Operand::Tensor(value));
        Ok(())
    }

    /// Adds the next outputs.
    pub fn output_all(&mut self, values: impl IntoIterator<Item = Expr<'b>>) -> Result<()> {
        values.into_iter().try_for_each(|value| self.output(value))
    }

    /// Adds a constant as the next output.
    pub fn output_constant(&mut self, tensor: Tensor) -> Result<()> {
        self.output(self.builder().constant(tensor))
    }

    /// Adds an input as the next output, be it a tensor, a handle or a reference.
    pub fn forward(&mut self, index: usize) -> Result<()> {
        self.outputs.push(self.operand(index)?);
        Ok(())
    }

    fn handle(&self, index: usize) -> Result<Slot> {
        match self.operand(index)? {
            Operand::Handle(slot) => Ok(slot),
            _ => bail!(InvalidArgument, "input {index} must be a variable"),
        }
    }

    /// The variable behind an input.
    pub fn variable(&self, index: usize) -> Result<&'b Variable> {
        Variable::of(self.tracer.tensor(self.handle(index)?))
    }

    /// The type of a variable's current value; `None` before its first assignment.
    pub fn variable_type(&mut self, index: usize) -> Result<Option<Type>> {
        self.tracer.variable_type(self.handle(index)?)
    }

    /// The current value of a variable, which must be of this dtype.
    pub fn read(&mut self, index: usize, dtype: DType) -> Result<Expr<'b>> {
        let value = self.tracer.read(self.handle(index)?)?;
        ensure!(
            value.dtype() == dtype,
            "the variable {} holds {}, not {dtype}",
            self.variable(index)?.name(),
            value.dtype()
        );
        Ok(value)
    }

    /// The value that a variable had when this plan began: what gradients are taken with respect to.
    pub fn initial_value(&mut self, index: usize) -> Result<Expr<'b>> {
        self.tracer.initial_value(self.handle(index)?)
    }

    /// Gives a variable a new value.
    pub fn write(&mut self, index: usize, value: Expr<'b>) -> Result<()> {
        self.tracer.write(self.handle(index)?, value)
    }
}
