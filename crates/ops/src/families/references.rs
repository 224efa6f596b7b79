//! TensorFlow 1's reference variables. A reference is a variable's handle in a slot with the dtype of its value.

use ringstep_ir::BinaryOp;
use ringstep_tensor::{Result, ensure};

use super::variables::{assign, count_up, update};
use crate::Kernel::{Forwarding, Runtime};
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    for declaration in [
        "Variable() -> (ref: ref dtype) {shape: shape, dtype: type, container: string = '', shared_name: string = ''}",
        "VariableV2() -> (ref: ref dtype) {shape: shape, dtype: type, container: string = '', shared_name: string = ''}",
    ] {
        ops.declare(declaration, Runtime);
    }
    ops.declare(
        "Assign(ref: ref T, value: T) -> (output_ref: ref T) {T: type, validate_shape: bool = true, \
         use_locking: bool = true}",
        Forwarding(|cx| assign(cx).and_then(|()| cx.forward(0))),
    );
    ops.op("AssignAdd(ref: ref T, value: T) -> (output_ref: ref T) {T: type, use_locking: bool = false}", |cx| {
        update_reference(cx, BinaryOp::Add)
    });
    ops.op("AssignSub(ref: ref T, value: T) -> (output_ref: ref T) {T: type, use_locking: bool = false}", |cx| {
        update_reference(cx, BinaryOp::Sub)
    });
    ops.op("IsVariableInitialized(ref: ref dtype) -> (is_initialized: bool) {dtype: type}", |cx| {
        let has_value = cx.variable_type(0)?.is_some();
        cx.output_constant(has_value.into())
    });
    ops.declare("TemporaryVariable() -> (ref: ref dtype) {shape: shape, dtype: type, var_name: string = ''}", Runtime);
    ops.op("DestroyTemporaryVariable(ref: ref T) -> (value: T) {T: type, var_name: string}", |cx| {
        let value = cx.read(0, cx.attr("T")?)?;
        cx.output(value)
    });
    ops.op("CountUpTo(ref: ref T) -> (output: T) {limit: int, T: type}", count_up);
    ops.op("RefSelect(index: int32, inputs: ref N*T) -> (output: ref T) {T: type, N: int}", |cx| {
        let (index, count) = (cx.int(0)?, cx.attr::<i64>("N")?);
        ensure!((0..count).contains(&index), "the index {index} is out of range: it must be in [0, {count})");
        cx.forward(1 + index as usize)
    });
}

fn update_reference(cx: &mut Lowering, op: BinaryOp) -> Result<()> {
    // Without a value this is `FailedPrecondition`, where a resource variable is `NotFound`.
    cx.read(0, cx.attr("T")?)?;
    update(cx, op)?;
    cx.forward(0)
}
