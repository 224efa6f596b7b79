//! Resource variables.

use ringstep_ir::{BinaryOp, Expr, Type};
use ringstep_tensor::{Code, DType, Error, Result, Tensor, ensure};

use super::common::expect_rank;
use crate::registry::Registry;
use crate::{Kernel, Lowering};

pub(super) fn declare(ops: &mut Registry) {
    use Kernel::{Forwarding, Runtime};
    ops.declare(
        "VarHandleOp() -> (resource: resource) {container: string = '', shared_name: string = '', \
         debug_name: string = '', dtype: type, shape: shape, allowed_devices: list(string) = []}",
        Runtime,
    );
    ops.declare("DestroyResourceOp(resource: resource) {ignore_lookup_error: bool = true}", Runtime);
    ops.op("DisableCopyOnRead(resource: resource)", |cx| cx.variable(0).map(drop));
    ops.declare("ReadVariableOp(resource: resource) -> (value: dtype) {dtype: type}", Forwarding(read));
    ops.declare(
        "AssignVariableOp(resource: resource, value: dtype) {dtype: type, validate_shape: bool = false}",
        Forwarding(assign),
    );
    ops.op("AssignAddVariableOp(resource: resource, value: dtype) {dtype: type}", |cx| update(cx, BinaryOp::Add));
    ops.op("AssignSubVariableOp(resource: resource, value: dtype) {dtype: type}", |cx| update(cx, BinaryOp::Sub));
    ops.op("VarIsInitializedOp(resource: resource) -> (is_initialized: bool)", |cx| {
        let has_value = cx.variable_type(0)?.is_some();
        cx.output_constant(has_value.into())
    });
    ops.op("VariableShape(input: resource) -> (output: out_type) {out_type: type = int32}", |cx| {
        let sizes: Vec<_> =
            existing(cx, Code::NotFound)?.map_or(vec![0], |ty| ty.shape.iter().map(|&size| size as i64).collect());
        cx.output_constant(Tensor::vector(&sizes).cast(cx.attr("out_type")?)?)
    });
    ops.op("ResourceCountUpTo(resource: resource) -> (output: T) {limit: int, T: type}", count_up);
}

/// The type of the variable's value. Without one, a named variable does not exist, and an anonymous one is `None`.
fn existing(cx: &mut Lowering, missing: Code) -> Result<Option<Type>> {
    let (ty, variable) = (cx.variable_type(0)?, cx.variable(0)?);
    if ty.is_none() && variable.fixed_dtype().is_none() {
        return Err(Error::new(missing, variable.unassigned().message()));
    }
    Ok(ty)
}

fn read(cx: &mut Lowering) -> Result<()> {
    let value = cx.read(0, cx.attr("dtype")?)?;
    cx.output(value)
}

pub(super) fn assign(cx: &mut Lowering) -> Result<()> {
    let (value, held, variable) = (cx.input(1)?, cx.variable_type(0)?, cx.variable(0)?);
    let dtype: DType = held.as_ref().map(|ty| ty.dtype).or(variable.fixed_dtype()).unwrap_or(value.dtype());
    ensure!(dtype == value.dtype(), "cannot assign {} to the {dtype} variable {}", value.dtype(), variable.name());
    if let Some(held) = held.filter(|held| held.shape != value.shape()) {
        ensure!(
            !cx.attr::<bool>("validate_shape")?,
            "cannot assign {} to the {held} variable {}",
            value.ty(),
            variable.name()
        );
    }
    cx.write(0, value)
}

pub(super) fn update(cx: &mut Lowering, op: BinaryOp) -> Result<()> {
    let (change, name) = (cx.input(1)?, cx.variable(0)?.name());
    let held = existing(cx, Code::NotFound)?;
    let described = || held.as_ref().map_or("unassigned".into(), Type::to_string);
    ensure!(held == Some(change.ty()), "cannot update the {} variable {name} by {}", described(), change.ty());
    let value = cx.read(0, change.dtype())?;
    cx.write(0, value.binary(op, change))
}

pub(super) fn count_up(cx: &mut Lowering) -> Result<()> {
    let (count, limit) = (cx.read(0, cx.attr("T")?)?, cx.attr::<i64>("limit")?);
    expect_rank(count, 0, "the counter")?;
    let message = format!("{}: the counter has reached its limit of {limit}", cx.instruction.site.origin);
    cx.builder().check(count.cast(DType::I64).less(cx.builder().constant(limit)), count, Code::OutOfRange, message)?;
    cx.write(0, count + 1.0)?;
    cx.output(count)
}

impl<'b> Lowering<'_, 'b> {
    /// Gives the variable behind input 0 a new value. An op that takes a reference also returns it.
    pub(super) fn store(&mut self, value: Expr<'b>) -> Result<()> {
        self.write(0, value)?;
        if self.instruction.outputs.is_empty() { Ok(()) } else { self.forward(0) }
    }
}
