//! The collective ops, whose members find each other by a group key and an instance key.

use ringstep_tensor::{Result, bail, ensure};

use crate::Kernel::{Host, Waiting};
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    for declaration in [
        "CollectiveReduce(input: T) -> (data: T) {T: type, group_size: int, group_key: int, instance_key: int, \
         merge_op: string, final_op: string, subdiv_offsets: list(int), wait_for: list(int) = [], \
         communication_hint: string = 'auto', timeout_seconds: float = 0.0}",
        "CollectiveGather(input: T) -> (data: T) {T: type, group_size: int, group_key: int, instance_key: int, \
         shape: shape, communication_hint: string = 'auto', timeout_seconds: float = 0.0}",
        "CollectiveBcastSend(input: T) -> (data: T) {T: type, group_size: int, group_key: int, instance_key: int, \
         shape: shape, communication_hint: string = 'auto', timeout_seconds: float = 0.0}",
        "CollectiveBcastRecv() -> (data: T) {T: type, group_size: int, group_key: int, instance_key: int, \
         shape: shape, communication_hint: string = 'auto', timeout_seconds: float = 0.0}",
        "CollectiveReduceV2(input: T, group_size: int32, group_key: int32, instance_key: int32, \
         ordering_token: Nordering_token*resource) -> (data: T) {T: type, merge_op: string, final_op: string, \
         communication_hint: string = 'auto', timeout_seconds: float = 0.0, is_stateless: bool = false, \
         Nordering_token: int = 0, max_subdivs_per_device: int = -1}",
        "CollectiveReduceScatterV2(input: T, group_size: int32, group_key: int32, instance_key: int32, \
         ordering_token: Nordering_token*resource) -> (data: T) {T: type, merge_op: string, final_op: string, \
         communication_hint: string = 'auto', timeout_seconds: float = 0.0, is_stateless: bool = false, \
         Nordering_token: int = 0, max_subdivs_per_device: int = -1}",
        "CollectiveGatherV2(input: T, group_size: int32, group_key: int32, instance_key: int32, \
         ordering_token: Nordering_token*resource) -> (data: T) {T: type, communication_hint: string = 'auto', \
         timeout_seconds: float = 0.0, is_stateless: bool = false, Nordering_token: int = 0}",
        "CollectiveAllToAllV2(input: T, group_size: int32, group_key: int32, instance_key: int32, \
         ordering_token: Nordering_token*resource) -> (data: T) {T: type, communication_hint: string = 'auto', \
         timeout_seconds: float = 0.0, is_stateless: bool = false, Nordering_token: int = 0}",
        "CollectiveBcastSendV2(input: T, group_size: int32, group_key: int32, instance_key: int32) -> (data: T) \
         {T: type, communication_hint: string = 'auto', timeout_seconds: float = 0.0}",
        "CollectiveBcastRecvV2(group_size: int32, group_key: int32, instance_key: int32, shape: Tshape) -> (data: T) \
         {T: type, Tshape: type = int32, communication_hint: string = 'auto', timeout_seconds: float = 0.0}",
        "CollectiveInitializeCommunicator(group_key: int32, rank: int32, group_size: int32) -> \
         (communicator: resource) {communication_hint: string = 'auto', timeout_seconds: float = 0.0}",
        "CollectiveReduceV3(input: T, communicator: resource, group_assignment: int32) -> (data: T) {T: type, \
         reduction: string, timeout_seconds: float = 0.0}",
        "CollectiveAllToAllV3(input: T, communicator: resource, group_assignment: int32) -> (data: T) {T: type, \
         timeout_seconds: float = 0.0}",
    ] {
        ops.declare(declaration, Waiting);
    }
    ops.declare(
        "CollectiveAssignGroupV2(group_assignment: int32, device_index: int32, base_key: int32) -> \
         (group_size: int32, group_key: int32)",
        Host(assign_group),
    );
}

fn assign_group(cx: &mut Lowering) -> Result<()> {
    let (shape, device, base) = (cx.input(0)?.shape(), cx.int(1)?, cx.int(2)?);
    ensure!(shape.rank() == 2, "the group assignment must be a matrix, not of shape {shape}");
    let Some(position) = cx.ints(0)?.iter().position(|&index| index == device) else {
        bail!(InvalidArgument, "the group assignment does not hold the device index {device}");
    };
    let Ok(key) = i32::try_from(base + (position / shape[1]) as i64) else {
        bail!(InvalidArgument, "the base key {base} is too large");
    };
    ensure!(key != 0, "the group key 0 is reserved; choose another base key");
    cx.output_constant((shape[1] as i32).into())?;
    cx.output_constant(key.into())
}
