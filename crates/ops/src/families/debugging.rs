//! Ops that show what a graph does: printing, the time, and the debugger's probes.

use ringstep_ir::BinaryOp;
use ringstep_tensor::{DType, Result, bail};

use super::common::alike;
use super::graph::identity;
use crate::Kernel::{Control, Forwarding, Runtime};
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.declare(
        "Print(input: T, data: U) -> (output: T) {T: type, U: list(type), message: string = '', first_n: int = -1, \
         summarize: int = 3}",
        Control(|cx| skip_printing(cx).and_then(|()| identity(cx))),
    );
    ops.declare(
        "PrintV2(input: string) {output_stream: string = 'stderr', end: string = '\\n'}",
        Control(skip_printing),
    );
    ops.declare("Timestamp() -> (ts: float64)", Runtime);
    ops.declare("DebugGradientIdentity(input: T) -> (output: T) {T: type}", Forwarding(identity));
    ops.declare("DebugGradientRefIdentity(input: ref T) -> (output: ref T) {T: type}", Forwarding(|cx| cx.forward(0)));
    alike!(ops, "(input: T) -> (output: T) {T: type, tensor_name: string = '', debug_ops_spec: list(string) = []}",
        Copy | CopyHost => Forwarding(identity));
    let probe = Forwarding(|cx| refuse_listeners(cx).and_then(|()| identity(cx)));
    ops.declare(
        "DebugIdentity(input: T) -> (output: T) {T: type, device_name: string = '', tensor_name: string = '', \
         debug_urls: list(string) = [], gated_grpc: bool = false}",
        probe,
    );
    ops.declare(
        "DebugIdentityV2(input: T) -> (output: T) {T: type, tfdbg_context_id: string = '', op_name: string = '', \
         output_slot: int = -1, tensor_debug_mode: int = -1, debug_urls: list(string) = [], \
         circular_buffer_size: int = 1000, tfdbg_run_id: string = ''}",
        probe,
    );
    ops.declare(
        "DebugIdentityV3(input: T) -> (output: T) {T: type, device_name: string = '', tensor_name: string = '', \
         io_of_node: string = '', is_input: bool = false, io_index: int = -1, debug_urls: list(string) = [], \
         gated_grpc: bool = false}",
        probe,
    );
    ops.op(
        "DebugNanCount(input: T) -> (output: int64) {T: type, device_name: string = '', tensor_name: string = '', \
         debug_urls: list(string) = [], gated_grpc: bool = false}",
        |cx| {
            let ([x], ()) = (cx.inputs()?, refuse_listeners(cx)?);
            cx.output(x.not_equal(x).cast(DType::I64).reduce_all(BinaryOp::Add)?.reshape([1])?)
        },
    );
}

/// The runtime prints, between two plans. What a gradient is taken through must be one plan, so it stays silent.
fn skip_printing(cx: &mut Lowering) -> Result<()> {
    if cx.tracer.is_on_tape { Ok(()) } else { Err(cx.tracer.interrupt()) }
}

fn refuse_listeners(cx: &Lowering) -> Result<()> {
    if !cx.attr::<Vec<String>>("debug_urls")?.is_empty() {
        bail!(Unimplemented, "debug_urls is not supported: a model cannot send its tensors to files or servers");
    }
    Ok(())
}
