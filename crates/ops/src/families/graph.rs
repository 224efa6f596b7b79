//! The ops that hold a graph together: constants, placeholders, identities and assertions.

use ringstep_ir::{BinaryOp, Marker};
use ringstep_tensor::{DType, Result, Tensor, bail, ensure};

use super::common::alike;
use crate::registry::Registry;
use crate::{Kernel, Lowering};

pub(super) fn declare(ops: &mut Registry) {
    use Kernel::Forwarding;
    ops.op("NoOp()", |_| Ok(()));
    ops.op("Const() -> (output: dtype) {value: tensor, dtype: type}", |cx| cx.output_constant(cx.attr("value")?));
    ops.op("Placeholder() -> (output: dtype) {dtype: type, shape: shape = ?}", unfed);
    ops.op("PlaceholderV2() -> (output: dtype) {dtype: type, shape: shape}", unfed);
    ops.declare(
        "PlaceholderWithDefault(input: dtype) -> (output: dtype) {dtype: type, shape: shape}",
        Forwarding(|cx| cx.forward(0)),
    );
    ops.declare("Identity(input: T) -> (output: T) {T: type}", Forwarding(identity));
    ops.declare("Snapshot(input: T) -> (output: T) {T: type}", Forwarding(identity));
    ops.declare("_EagerConst(input: T) -> (output: T) {T: type}", Forwarding(identity));
    ops.declare("IdentityN(input: T) -> (output: T) {T: list(type)}", Forwarding(identity_n));
    ops.op("StopGradient(input: T) -> (output: T) {T: type}", |cx| marked(cx, 0, Marker::Stop));
    ops.op("PreventGradient(input: T) -> (output: T) {T: type, message: string = ''}", |cx| {
        marked(cx, 0, Marker::Refuse(format!("its gradient is disabled: {}", cx.attr::<String>("message")?).into()))
    });
    alike!(ops, "(tensor: T) -> (output: T) {T: type, message: string}", {
        CheckNumerics | CheckNumericsV2 => |cx| {
            let [x] = cx.inputs()?;
            cx.check(x.is_finite(), x, format_args!("{}: the tensor holds {{}}", cx.attr::<String>("message")?))?;
            cx.output(x)
        },
    });
    ops.declare("GuaranteeConst(input: T) -> (output: T) {T: type}", Forwarding(identity));
    ops.declare("DeepCopy(x: T) -> (y: T) {T: type}", Forwarding(identity));
    ops.op("DeviceIndex() -> (index: int32) {device_names: list(string)}", |cx| {
        let kinds: Vec<String> = cx.attr("device_names")?;
        cx.output_constant((kinds.iter().position(|kind| kind == "CPU").unwrap_or(kinds.len()) as i32).into())
    });
    ops.declare("Assert(condition: bool, data: T) {T: list(type), summarize: int = 3}", Forwarding(assert));
}

fn unfed(cx: &mut Lowering) -> Result<()> {
    bail!(InvalidArgument, "this {} input needs a value", cx.attr::<DType>("dtype")?)
}

/// Passes a handle on, but reads a reference variable.
fn pass(cx: &mut Lowering, index: usize, dtype: DType) -> Result<()> {
    if matches!(dtype, DType::Resource | DType::Variant) {
        return cx.forward(index);
    }
    let value = cx.input(index)?;
    cx.output(value)
}

pub(super) fn identity(cx: &mut Lowering) -> Result<()> {
    pass(cx, 0, cx.attr("T")?)
}

fn marked(cx: &mut Lowering, index: usize, marker: Marker) -> Result<()> {
    let value = cx.input(index)?;
    cx.output(value.marked(marker))
}

/// `tf.custom_gradient` leaves an `IdentityN` that names its gradient. One is lowered here only if that was not found.
fn identity_n(cx: &mut Lowering) -> Result<()> {
    let is_custom = cx.attrs().find("_gradient_op_type").is_some();
    for (index, dtype) in cx.attr::<Vec<DType>>("T")?.into_iter().enumerate() {
        if is_custom && dtype.is_float() {
            marked(
                cx,
                index,
                Marker::Refuse(
                    "its tf.custom_gradient was not saved, or uses a tensor that is out of reach here".into(),
                ),
            )?;
        } else {
            pass(cx, index, dtype)?;
        }
    }
    Ok(())
}

fn assert(cx: &mut Lowering) -> Result<()> {
    let [condition] = cx.inputs()?;
    ensure!(condition.count() == 1, "the condition must be a scalar, not of shape {}", condition.shape());
    let most = cx.attr::<i64>("summarize")?.try_into().unwrap_or(usize::MAX);
    let mut message = String::from("assertion failed:");
    for data in cx.input_list(1..cx.input_count())? {
        let shown = data.known()?.as_ref().map_or("...".into(), |tensor: &Tensor| tensor.summary(most));
        message.extend([" ", &shown.replace("{}", "{ }")]);
    }
    cx.check(condition.reduce_all(BinaryOp::And)?, condition.reshape([])?, message)
}
