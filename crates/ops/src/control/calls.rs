//! Calls, their arguments and results, and their gradients.

use std::sync::Arc;

use ringstep_ir::{Expr, Prim, gradients};
use ringstep_tensor::{DType, Result, bail, ensure, error};

use crate::families::common::alike;
use crate::registry::Registry;
use crate::trace::{Operand, Tracer};
use crate::{FunctionRef, Kernel, Lowering, OpDef, Program};

pub(super) fn declare(ops: &mut Registry) {
    use Kernel::{Control, Forwarding, Waiting};
    let call = Control(|cx| {
        cx.outputs = cx.tracer.call_function(&cx.attr("f")?, cx.inputs)?;
        Ok(())
    });
    alike!(ops, "(args: Tin) -> (output: Tout) {Tin: list(type), Tout: list(type), f: func, config: string = '', \
         config_proto: string = '', executor_type: string = ''}", PartitionedCall | StatefulPartitionedCall => call);
    ops.declare(
        "RemoteCall(target: string, args: Tin) -> (output: Tout) {Tin: list(type), Tout: list(type), f: func}",
        Waiting,
    );
    ops.declare(
        "SymbolicGradient(input: Tin) -> (output: Tout) {Tin: list(type), Tout: list(type), f: func}",
        Forwarding(symbolic_gradient),
    );
    // In a function these are resolved when it is linked.
    let unframed = Forwarding(|_| bail!(Internal, "it is not inside a function"));
    alike!(ops, "() -> (output: T) {T: type, index: int}", _Arg | _DeviceArg => unframed);
    alike!(ops, "(input: T) {T: type, index: int}", _Retval | _DeviceRetval => unframed);
    ops.declare(
        "_ListToArray(input: Tin) -> (output: N*T) {Tin: list(type), T: type, N: int}",
        Forwarding(|cx| regroup(cx, "Tin")),
    );
    ops.declare(
        "_ArrayToList(input: N*T) -> (output: out_types) {T: type, N: int, out_types: list(type)}",
        Forwarding(|cx| regroup(cx, "out_types")),
    );
}

fn regroup(cx: &mut Lowering, list: &str) -> Result<()> {
    let (listed, dtype, count): (Vec<DType>, DType, usize) = (cx.attr(list)?, cx.attr("T")?, cx.attr("N")?);
    if listed.len() != count || listed.iter().any(|&other| other != dtype) {
        bail!(Internal, "the list {listed:?} is not {count} tensors of {dtype}");
    }
    (0..count).try_for_each(|index| cx.forward(index))
}

impl<'b> Tracer<'b> {
    /// Traces through a library function, with its registered gradient if it has one and one may be taken.
    pub(super) fn call_function(
        &mut self,
        function: &FunctionRef,
        arguments: &[Operand<'b>],
    ) -> Result<Vec<Operand<'b>>> {
        let library = self.environment.library();
        let results = self.call(&*library.instantiate(function)?, arguments)?;
        let Some(gradient) = library.gradient_of(function).filter(|_| self.is_on_tape) else { return Ok(results) };
        let gradient = library.instantiate(&gradient)?;
        self.with_gradient(arguments, results, |tracer, arriving| {
            tracer.call(&gradient, &[arguments, arriving].concat())
        })
    }

    /// Gives `results` again, with `gradient` as the way from their gradients to those of `inputs`.
    pub(crate) fn with_gradient(
        &mut self,
        inputs: &[Operand<'b>],
        mut results: Vec<Operand<'b>>,
        gradient: impl FnOnce(&mut Self, &[Operand<'b>]) -> Result<Vec<Operand<'b>>>,
    ) -> Result<Vec<Operand<'b>>> {
        let builder = self.builder;
        let start = builder.bound(builder.constant(true).ty());
        let values: Vec<_> = results.iter().filter_map(Operand::float).collect();
        let mut fixed: Vec<_> = values.iter().map(|value| builder.bound(value.ty())).collect();
        let mut stand_ins = fixed.iter();
        let arriving = results.iter().map(|result| match *result {
            Operand::Tensor(value) if value.is_inexact() => Ok(Operand::Tensor(*stand_ins.next().unwrap_or(&value))),
            Operand::Tensor(value) => builder.zeros(&value.ty()).map(Operand::Tensor),
            other => Ok(other),
        });
        let arriving = arriving.collect::<Result<Vec<_>>>()?;
        let slopes = self.tentatively(|tracer| gradient(tracer, &arriving))?;
        ensure!(
            slopes.len() == inputs.len(),
            "its gradient function gives {} results for {} inputs",
            slopes.len(),
            inputs.len()
        );

        let (mut operands, mut outputs) = (values.clone(), Vec::new());
        for (input, slope) in inputs.iter().zip(&slopes) {
            let (Some(slope), Some(input)) = (slope.float(), self.differentiable(*input)?) else { continue };
            operands.push(input);
            outputs.push(slope.output());
            fixed.push(builder.bound(input.ty()));
        }
        let (graph, captured) =
            builder.extract(outputs, &[], &fixed, |value| (value.value() < start.value()).then_some(0));
        let node = builder.emit(Prim::Override(Arc::new(graph), values.len()), &[operands, captured].concat())?;
        for (index, result) in results.iter_mut().filter(|result| result.float().is_some()).enumerate() {
            *result = Operand::Tensor(node.apply(Prim::Result(index), &[values[index]])?);
        }
        Ok(results)
    }

    /// The floats that an operand stands for: its own, or its variable's.
    pub(super) fn differentiable(&mut self, operand: Operand<'b>) -> Result<Option<Expr<'b>>> {
        match operand {
            Operand::Handle(slot) if self.is_variable(slot) && self.variable_type(slot)?.is_some() => {
                Ok(Some(self.read(slot)?).filter(|value| value.is_inexact()))
            }
            other => Ok(other.float()),
        }
    }

    /// Runs `work` with each float tensor and variable among `operands` replaced by what `change` makes of it.
    /// `work` gets the new operands and floats. A variable that it leaves alone is as it was afterwards.
    pub(super) fn with_replaced<T>(
        &mut self,
        operands: &[Operand<'b>],
        change: impl Fn(Expr<'b>) -> Expr<'b>,
        work: impl FnOnce(&mut Self, &[Operand<'b>], &[Option<Expr<'b>>]) -> Result<T>,
    ) -> Result<T> {
        let (mut operands, mut floats, mut replaced) = (operands.to_vec(), Vec::new(), Vec::new());
        for operand in &mut operands {
            let value = self.differentiable(*operand)?.map(&change);
            match (*operand, value) {
                (Operand::Handle(slot), Some(value)) => {
                    let index = self.variable(slot)?;
                    replaced.push((index, value, self.variables[index].written.replace(value)));
                }
                (_, Some(value)) => *operand = Operand::Tensor(value),
                (_, None) => {}
            }
            floats.push(value);
        }
        let result = work(self, &operands, &floats);
        for (index, value, before) in replaced.into_iter().rev() {
            let written = &mut self.variables[index].written;
            *written = if *written == Some(value) { before } else { *written };
        }
        result
    }
}

fn symbolic_gradient(cx: &mut Lowering) -> Result<()> {
    let was_on_tape = std::mem::replace(&mut cx.tracer.is_on_tape, true);
    let slopes = differentiate(cx);
    cx.tracer.is_on_tape = was_on_tape;
    // Running part of the function apart would lose its gradient.
    if std::mem::take(&mut cx.tracer.needs_value) {
        return slopes.map(drop).map_err(|error| error.context("its function cannot be differentiated"));
    }
    cx.outputs = slopes?;
    Ok(())
}

fn differentiate<'b>(cx: &mut Lowering<'_, 'b>) -> Result<Vec<Operand<'b>>> {
    let (mut function, declared): (FunctionRef, Vec<DType>) = (cx.attr("f")?, cx.attr("Tout")?);
    let library = cx.tracer.environment.library();
    if let Some(gradient) = library.gradient_of(&function) {
        return cx.tracer.call_function(&gradient, cx.inputs);
    }
    let op = OpDef::find(&function.name);
    let program = match op {
        Some(op) => {
            op.signature().infer(&mut function.attrs, &declared)?;
            Arc::new(Program::of_op(op, function.attrs)?)
        }
        None if library.find(&function.name).is_some() => library.instantiate(&function)?,
        None => bail!(NotFound, "there is no op or function named {} to differentiate", function.name),
    };
    let (count, results) = (program.input_dtypes().len(), program.outputs().len());
    let fits = declared.len() == count && cx.inputs.len() == count + results;
    ensure!(fits, "for {count} inputs and {results} results it takes {} tensors and gives {count}", count + results);

    let (inputs, arriving) = cx.inputs.split_at(count);
    let slopes = cx.tracer.with_replaced(inputs, Expr::watched, |tracer, inputs, watched| {
        let mut seeds = Vec::new();
        for (result, seed) in tracer.call(&program, inputs)?.iter().zip(arriving) {
            let (Some(result), Some(seed)) = (result.float(), seed.float()) else { continue };
            ensure!(seed.ty() == result.ty(), "a gradient of {} does not fit a result of {}", seed.ty(), result.ty());
            seeds.push((result, seed));
        }
        let mut found = gradients(&seeds, &watched.iter().flatten().copied().collect::<Vec<_>>())?.into_iter();
        Ok(watched.iter().map(|input| input.and_then(|_| found.next()?)).collect::<Vec<_>>())
    })?;
    if let Some(op) = op.filter(|_| slopes.iter().all(Option::is_none)) {
        return Err(error!(InvalidArgument, "{} has no gradient", op.name()));
    }
    let result = |(index, slope): (usize, Option<Expr<'b>>)| match slope {
        _ if !declared[index].is_plain() => Ok(cx.inputs[index]),
        Some(slope) => Ok(Operand::Tensor(slope)),
        None => cx.builder().zeros(&cx.input(index)?.ty()).map(Operand::Tensor),
    };
    slopes.into_iter().enumerate().map(result).collect()
}
