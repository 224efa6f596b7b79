//! TensorFlow 1's tensor arrays and stacks, in each of their versions. The runtime runs these.

use crate::Kernel;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    for declaration in [
        "TensorArrayV3(size: int32) -> (handle: resource, flow: float32) {dtype: type, element_shape: shape = ?, \
         dynamic_size: bool = false, clear_after_read: bool = true, identical_element_shapes: bool = false, \
         tensor_array_name: string = ''}",
        "TensorArrayGradV3(handle: resource, flow_in: float32) -> (grad_handle: resource, flow_out: float32) \
         {source: string}",
        "TensorArrayWriteV3(handle: resource, index: int32, value: T, flow_in: float32) -> (flow_out: float32) \
         {T: type}",
        "TensorArrayReadV3(handle: resource, index: int32, flow_in: float32) -> (value: dtype) {dtype: type}",
        "TensorArrayGatherV3(handle: resource, indices: int32, flow_in: float32) -> (value: dtype) {dtype: type, \
         element_shape: shape = ?}",
        "TensorArrayScatterV3(handle: resource, indices: int32, value: T, flow_in: float32) -> (flow_out: float32) \
         {T: type}",
        "TensorArrayConcatV3(handle: resource, flow_in: float32) -> (value: dtype, lengths: int64) {dtype: type, \
         element_shape_except0: shape = ?}",
        "TensorArraySplitV3(handle: resource, value: T, lengths: int64, flow_in: float32) -> (flow_out: float32) \
         {T: type}",
        "TensorArraySizeV3(handle: resource, flow_in: float32) -> (size: int32)",
        "TensorArrayCloseV3(handle: resource)",
        "StackV2(max_size: int32) -> (handle: resource) {elem_type: type, stack_name: string = ''}",
        "StackPushV2(handle: resource, elem: T) -> (output: T) {T: type, swap_memory: bool = false}",
        "StackPopV2(handle: resource) -> (elem: elem_type) {elem_type: type}",
        "StackCloseV2(handle: resource)",
        "Stack() -> (handle: ref string) {elem_type: type, stack_name: string = ''}",
        "StackClose(handle: ref string)",
        "StackPop(handle: ref string) -> (elem: elem_type) {elem_type: type}",
        "StackPush(handle: ref string, elem: T) -> (output: T) {T: type, swap_memory: bool = false}",
        "TensorArray(size: int32) -> (handle: ref string) {dtype: type, dynamic_size: bool = false, \
         clear_after_read: bool = true, tensor_array_name: string = '', element_shape: shape = ?}",
        "TensorArrayClose(handle: ref string)",
        "TensorArrayCloseV2(handle: string)",
        "TensorArrayConcat(handle: ref string, flow_in: float32) -> (value: dtype, lengths: int64) {dtype: type, \
         element_shape_except0: shape = ?}",
        "TensorArrayConcatV2(handle: string, flow_in: float32) -> (value: dtype, lengths: int64) {dtype: type, \
         element_shape_except0: shape = ?}",
        "TensorArrayGather(handle: ref string, indices: int32, flow_in: float32) -> (value: dtype) {dtype: type, \
         element_shape: shape = ?}",
        "TensorArrayGatherV2(handle: string, indices: int32, flow_in: float32) -> (value: dtype) {dtype: type, \
         element_shape: shape = ?}",
        "TensorArrayGrad(handle: string, flow_in: float32) -> (grad_handle: ref string) {source: string}",
        "TensorArrayGradV2(handle: string, flow_in: float32) -> (grad_handle: string) {source: string}",
        "TensorArrayGradWithShape(handle: resource, flow_in: float32, shape_to_prepend: int32) \
         -> (grad_handle: resource, flow_out: float32) {source: string}",
        "TensorArrayPack(handle: ref string, flow_in: float32) -> (value: dtype) {dtype: type, \
         element_shape: shape = ?}",
        "TensorArrayRead(handle: ref string, index: int32, flow_in: float32) -> (value: dtype) {dtype: type}",
        "TensorArrayReadV2(handle: string, index: int32, flow_in: float32) -> (value: dtype) {dtype: type}",
        "TensorArrayScatter(handle: ref string, indices: int32, value: T, flow_in: float32) -> (flow_out: float32) \
         {T: type}",
        "TensorArrayScatterV2(handle: string, indices: int32, value: T, flow_in: float32) -> (flow_out: float32) \
         {T: type}",
        "TensorArraySize(handle: ref string, flow_in: float32) -> (size: int32)",
        "TensorArraySizeV2(handle: string, flow_in: float32) -> (size: int32)",
        "TensorArraySplit(handle: ref string, value: T, lengths: int64, flow_in: float32) -> (flow_out: float32) \
         {T: type}",
        "TensorArraySplitV2(handle: string, value: T, lengths: int64, flow_in: float32) -> (flow_out: float32) \
         {T: type}",
        "TensorArrayUnpack(handle: ref string, value: T, flow_in: float32) -> (flow_out: float32) {T: type}",
        "TensorArrayV2(size: int32) -> (handle: string) {dtype: type, element_shape: shape = ?, \
         dynamic_size: bool = false, clear_after_read: bool = true, tensor_array_name: string = ''}",
        "TensorArrayWrite(handle: ref string, index: int32, value: T, flow_in: float32) -> (flow_out: float32) \
         {T: type}",
        "TensorArrayWriteV2(handle: string, index: int32, value: T, flow_in: float32) -> (flow_out: float32) \
         {T: type}",
    ] {
        ops.declare(declaration, Kernel::Runtime);
    }
}
