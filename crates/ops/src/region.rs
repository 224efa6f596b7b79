//! Regions: the longest stretch of a program that lowers to one graph, and when that graph may be used again.

use std::ops::Range;

use ringstep_ir::{Builder, Expr, Graph, Marker, Output, Prim, Type};
use ringstep_tensor::{Context, DType, Result, Shape, Tensor, bail, error};

use crate::list::TensorList;
use crate::trace::{Operand, Tracer};
use crate::{Instruction, Kernel, Library, Program, Slot, Variable};

/// What a region assumes about one slot.
pub(crate) enum Guard {
    Type(Type),
    Value(Tensor),
    /// A variable with a value of this type, and this fixed dtype.
    Variable(Option<Type>, Option<DType>),
    SameVariable(Slot),
    Alive,
    Dead,
}

/// Where a parameter of a region's graph comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// The tensor in a slot.
    Slot(Slot),
    /// The value of the region's variable with this index.
    Variable(usize),
}

/// Where the handle of a region's variable is.
pub enum Holder {
    /// In a slot.
    Slot(Slot),
    /// Here: the variable is the state of an op, which the program does not see.
    Hidden(Tensor),
}

impl Holder {
    /// The variable, given the program's slots.
    pub fn variable<'a>(&'a self, slots: &'a [Option<Tensor>]) -> Result<&'a Variable> {
        Variable::of(match self {
            Self::Slot(slot) => slots[*slot].as_ref().expect("a slot is filled from its definition to its last use"),
            Self::Hidden(handle) => handle,
        })
    }
}

/// Where a result of a region is found once its graph has run.
#[derive(Clone)]
pub enum Place {
    /// It never changes.
    Constant(Tensor),
    /// In a parameter, viewed with this shape; if an output overwrites it, afterwards.
    Param(usize, Shape),
    /// In an output of the graph.
    Output(usize),
    /// In a slot that existed before.
    Slot(Slot),
    /// This list, whose first elements are the rows of another place if it has any.
    List(TensorList, Option<Box<Place>>),
}

/// A region's graph and how it connects to the program.
#[allow(missing_docs)]
pub struct Compiled {
    pub graph: Graph,
    pub params: Vec<Source>,
    /// Each variable's handle, and its new value if it is written. The variables must be distinct.
    pub variables: Vec<(Holder, Option<Place>)>,
    /// The slots that later instructions read, or that the program returns.
    pub results: Vec<(Slot, Place)>,
    /// Whether a failure may only mean that the data needs another plan.
    pub is_speculative: bool,
}

/// What to do from one position of a program, for slots that meet some conditions.
pub struct Region {
    guards: Vec<(Slot, Guard)>,
    /// The position after the region.
    pub end: usize,
    /// `None` for a single instruction that runs on values, through [`Region::immediate`] or by the runtime.
    pub compiled: Option<Compiled>,
}

/// What tracing needs from its surroundings.
pub trait Environment {
    /// The functions that the program may call.
    fn library(&self) -> &Library;

    /// How many processes share a tensor's memory.
    fn processes(&self) -> usize {
        1
    }

    /// The contents of the file that a string scalar names, if the model may read it.
    fn read_file(&self, name: &Tensor) -> Result<Vec<u8>> {
        bail!(PermissionDenied, "{name:?} cannot be read here")
    }

    /// Calls a job so many times, on the threads that compute.
    fn share(&self, times: usize, job: &(dyn Fn() + Sync)) {
        ringstep_text::parts::in_turn(times, job);
    }

    /// The only output of a graph.
    fn evaluate(&self, graph: &Graph, params: Vec<Tensor>) -> Result<Tensor> {
        Ok(graph.evaluate(&params)?.swap_remove(0))
    }
}

impl Environment for Library {
    fn library(&self) -> &Library {
        self
    }
}

impl Region {
    /// Lowers the instructions at `positions`, or stops where one needs a value that the ones before it compute.
    pub fn trace(
        program: &Program,
        positions: Range<usize>,
        slots: &[Option<Tensor>],
        environment: &dyn Environment,
    ) -> Result<Self> {
        let (builder, start, mut end) = (Builder::default(), positions.start, positions.start);
        let mut tracer = Tracer::new(&builder, environment, program, slots);
        for instruction in &program.instructions()[positions] {
            match tracer.lower(instruction, program) {
                Ok(()) => end += 1,
                Err(error) if !tracer.needs_value => return Err(error),
                Err(error) if tracer.is_on_tape => return Err(error.context("a gradient cannot be taken through this")),
                Err(_) => break,
            }
        }
        if tracer.is_on_tape && end < program.instructions().len() {
            bail!(Unimplemented, "a gradient cannot be taken through a graph that waits for several things");
        }
        let compiled = (end > start).then(|| connect(program, start..end, &tracer)).transpose()?;
        // An op that runs on values takes any, so lengths that change with the data need no new region for it.
        if compiled.is_none() && !matches!(program.instructions()[start].kernel(), Some(Kernel::Control(_))) {
            tracer
                .guards
                .iter_mut()
                .filter(|guard| !matches!(guard.1, Guard::Dead))
                .for_each(|guard| guard.1 = Guard::Alive);
        }
        Ok(Self { guards: tracer.guards, end: end.max(start + 1), compiled })
    }

    /// Computes the instruction at `position` from the values in `slots`. No place is then a parameter or an output.
    pub fn immediate(
        program: &Program,
        position: usize,
        slots: &[Option<Tensor>],
        environment: &dyn Environment,
    ) -> Result<Compiled> {
        let builder = Builder::default();
        let mut tracer = Tracer::new(&builder, environment, program, slots);
        tracer.immediate = true;
        let instruction = &program.instructions()[position];
        instruction.inputs.iter().filter_map(|&slot| slots[slot].as_ref()).try_for_each(Tensor::fetch)?;
        tracer.lower(instruction, program)?;
        connect(program, position..position + 1, &tracer).context(|| &instruction.site.origin)
    }

    /// Whether all that it assumes about slots is their dtypes and shapes.
    pub fn depends_on_types_only(&self) -> bool {
        self.guards.iter().all(|(_, guard)| matches!(guard, Guard::Type(_)))
    }

    /// Whether it assumes nothing about the elements of any slot or variable.
    pub fn ignores_values(&self) -> bool {
        self.guards.iter().all(|(_, guard)| !matches!(guard, Guard::Value(_)))
    }

    /// Whether the region is right for these slots, provided that its variables are distinct.
    pub fn admits(&self, slots: &[Option<Tensor>]) -> bool {
        self.guards.iter().all(|(slot, guard)| {
            let Some(tensor) = &slots[*slot] else { return matches!(guard, Guard::Dead) };
            let variable = tensor.object::<Variable>();
            match guard {
                Guard::Type(ty) => tensor.dtype() == ty.dtype && *tensor.shape() == ty.shape,
                Guard::Value(value) => tensor.fetch().is_ok() && tensor == value,
                Guard::Variable(ty, dtype) => {
                    variable.is_some_and(|held| held.ty() == *ty && held.fixed_dtype() == *dtype)
                }
                Guard::Alive => true,
                Guard::Dead => false,
                Guard::SameVariable(first) => slots[*first].as_ref() == Some(tensor),
            }
        })
    }
}

fn connect(program: &Program, range: Range<usize>, tracer: &Tracer) -> Result<Compiled> {
    let is_written = |param: usize| matches!(tracer.params[param], Source::Variable(index) if tracer.variables[index].written.is_some());
    let mut outputs: Vec<Output> = Vec::new();
    let mut place_of = |value: Expr, overwritten: Option<Expr>| -> Result<Place> {
        let is_view = |prim: &Prim| matches!(prim, Prim::Reshape(_) | Prim::Marker(Marker::Stop | Marker::Refuse(_)));
        let source = std::iter::successors(Some(value), |x| Some(x.operands_if(is_view)?[0])).last().unwrap_or(value);
        let overwritten = overwritten.map(|param| param.node().prim);
        Ok(match (source.node().prim, overwritten) {
            (Prim::Const(tensor), _) => Place::Constant(tensor.reshape(value.shape())?),
            (Prim::Param(param, ty), _) if !is_written(param) || !ty.dtype.is_plain() => {
                Place::Param(param, value.shape())
            }
            _ if tracer.immediate || !value.dtype().is_plain() => {
                Place::Constant(value.known()?.ok_or_else(|| error!(Internal, "a host value is not known"))?)
            }
            (_, Some(Prim::Param(param, ty))) if ty == value.ty() => {
                outputs.push(value.overwriting(param));
                Place::Param(param, ty.shape)
            }
            _ => {
                let output = value.output();
                Place::Output(outputs.iter().position(|held| *held == output).unwrap_or_else(|| {
                    outputs.push(output);
                    outputs.len() - 1
                }))
            }
        })
    };
    let defined = program.instructions()[range.clone()].iter().flat_map(Instruction::defines);
    let mut results = Vec::new();
    for slot in defined.filter(|&slot| program.is_needed_from(slot, range.end)) {
        results.push(match tracer.operands[&slot] {
            Operand::Tensor(value) => (slot, place_of(value, None)?),
            Operand::Handle(source) => (slot, Place::Slot(source)),
            Operand::List(list) => {
                let (mut unset, length) = (TensorList::new(list.dtype, list.declared_shape()?), list.known_length()?);
                unset.resize(length as i64)?;
                unset.limit =
                    list.limit.map(Expr::known).transpose()?.flatten().map_or(Ok(-1), |limit| limit.item())?;
                let rows = list.buffer.map(|buffer| place_of(buffer.slice_axis(0, 0..length)?, None).map(Box::new));
                (slot, Place::List(unset, rows.transpose()?))
            }
            Operand::Done if program.has_switch() => (slot, Place::Constant(true.into())),
            Operand::Done | Operand::Dead => continue,
        });
    }
    let mut variables = Vec::new();
    for traced in &tracer.variables {
        let holder = traced.hidden.clone().map_or(Holder::Slot(traced.slot), Holder::Hidden);
        variables.push((holder, traced.written.map(|value| place_of(value, traced.param)).transpose()?));
    }
    Ok(Compiled {
        graph: tracer.builder.finish(outputs)?,
        params: tracer.params.clone(),
        variables,
        results,
        is_speculative: tracer.is_speculative,
    })
}
