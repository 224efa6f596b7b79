//! Calls that a server batches, counted loops, and critical sections.

use crate::Kernel::{Control, Runtime, Waiting};
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    // Batching only joins the calls of several clients, so one call gives the function's own results.
    ops.declare(
        "BatchFunction(in_tensors: Tin, captured_tensors: Tcaptured) -> (out_tensors: Tout) {f: func, \
         num_batch_threads: int, max_batch_size: int, batch_timeout_micros: int, max_enqueued_batches: int = 10, \
         allowed_batch_sizes: list(int) = [], container: string = '', shared_name: string = '', \
         batching_queue: string = '', low_priority_max_batch_size: int = 0, \
         low_priority_batch_timeout_micros: int = 0, low_priority_allowed_batch_sizes: list(int) = [], \
         low_priority_max_enqueued_batches: int = 0, \
         mixed_priority_policy: string = 'low_priority_padding_with_max_batch_size', \
         batch_padding_policy: string = 'PAD_UP', Tin: list(type), Tcaptured: list(type), Tout: list(type), \
         enable_large_batch_splitting: bool = false, enable_priority_aware_batch_scheduler: bool = false, \
         enable_priority_aware_batch_scheduler_resplit: bool = false, \
         per_criticality_batch_timeout_micros: list(int) = [], enable_batching_task_lazy_cancellation: bool = false, \
         num_warmup_batch_threads: int = 0}",
        Control(|cx| {
            let program = cx.tracer.environment.library().instantiate(&cx.attr("f")?)?;
            cx.outputs = cx.tracer.call(&program, cx.inputs)?;
            Ok(())
        }),
    );
    ops.declare(
        "For(start: int32, limit: int32, delta: int32, input: T) -> (output: T) {T: list(type), body: func}",
        Control(|cx| Err(cx.tracer.interrupt())),
    );
    ops.declare("MutexV2() -> (resource: resource) {container: string = '', shared_name: string = ''}", Runtime);
    ops.declare("MutexLock(mutex: resource) -> (mutex_lock: variant)", Waiting);
    ops.declare("ConsumeMutexLock(mutex_lock: variant)", Runtime);
}
