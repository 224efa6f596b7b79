//! The ops of replicated computations: their borders and set-up, infeed and outfeed, and exchanges between replicas.

use ringstep_tensor::Tensor;

use crate::Kernel::{Runtime, Waiting};
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "TPUReplicateMetadata() {num_replicas: int, num_cores_per_replica: int = 1, topology: string = '', \
         use_tpu: bool = true, device_assignment: list(int) = [], computation_shape: list(int) = [], \
         host_compute_core: list(string) = [], padding_map: list(string) = [], \
         step_marker_location: string = 'STEP_MARK_AT_ENTRY', allow_soft_placement: bool = false, \
         use_spmd_for_xla_partitioning: bool = false, use_shardy_partitioner: bool = false, \
         tpu_compile_options_proto: string = ''}",
        |_| Ok(()),
    );
    // The empty message says that nothing went wrong. What does go wrong is the error of the run that meets it.
    ops.op("TPUCompilationResult() -> (output: string)", |cx| cx.output_constant(Tensor::string("")));
    for declaration in [
        "TPUReplicatedInput(inputs: N*T) -> (output: T) {N: int, T: type, is_mirrored_variable: bool = false, \
         index: int = -1, is_packed: bool = false}",
        "TPUReplicatedOutput(input: T) -> (outputs: num_replicas*T) {num_replicas: int, T: type}",
        "ConfigureDistributedTPU() -> (topology: string) {embedding_config: string = '', \
         tpu_embedding_config: string = '', is_global_init: bool = false, \
         enable_whole_mesh_compilations: bool = false, compilation_failure_closes_chips: bool = true, \
         tpu_cancellation_closes_chips: int = 0}",
        "ShutdownDistributedTPU()",
        "XlaReplicaId() -> (id: int32)",
    ] {
        ops.declare(declaration, Runtime);
    }
    for declaration in [
        "InfeedEnqueue(input: dtype) {dtype: type, shape: shape = [], layout: list(int) = [], device_ordinal: int = -1}",
        "InfeedEnqueueTuple(inputs: dtypes) {dtypes: list(type), shapes: list(shape), layouts: list(int) = [], \
         device_ordinal: int = -1}",
        "InfeedDequeue() -> (output: dtype) {dtype: type, shape: shape}",
        "InfeedDequeueTuple() -> (outputs: dtypes) {dtypes: list(type), shapes: list(shape)}",
        "OutfeedEnqueue(input: dtype) {dtype: type}",
        "OutfeedEnqueueTuple(inputs: dtypes) {dtypes: list(type)}",
        "OutfeedDequeue() -> (output: dtype) {dtype: type, shape: shape, device_ordinal: int = -1}",
        "OutfeedDequeueTuple() -> (outputs: dtypes) {dtypes: list(type), shapes: list(shape), device_ordinal: int = -1}",
        "OutfeedDequeueV2(device_ordinal: int32) -> (output: dtype) {dtype: type, shape: shape}",
        "OutfeedDequeueTupleV2(device_ordinal: int32) -> (outputs: dtypes) {dtypes: list(type), shapes: list(shape)}",
        "CrossReplicaSum(input: T, group_assignment: int32) -> (output: T) {T: type}",
        "AllToAll(input: T, group_assignment: int32) -> (output: T) {T: type, concat_dimension: int, \
         split_dimension: int, split_count: int}",
        "CollectivePermute(input: T, source_target_pairs: int32) -> (output: T) {T: type}",
        // Ours: it calls `f` on the device with each ordinal. Inputs and outputs are listed replica by replica.
        "_Replicate(inputs: Tin) -> (outputs: Tout) {Tin: list(type), Tout: list(type), f: func, ordinals: list(int)}",
    ] {
        ops.declare(declaration, Waiting);
    }
}
