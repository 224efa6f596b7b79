//! The ops that move values between a host and its replicas: packing, infeed and outfeed.

use crate::Kernel::{Runtime, Waiting};
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    for declaration in [
        "TPUReplicatedInput(inputs: N*T) -> (output: T) {N: int, T: type, is_mirrored_variable: bool = false, \
         index: int = -1, is_packed: bool = false}",
        "TPUReplicatedOutput(input: T) -> (outputs: num_replicas*T) {num_replicas: int, T: type}",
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
    ] {
        ops.declare(declaration, Waiting);
    }
}
