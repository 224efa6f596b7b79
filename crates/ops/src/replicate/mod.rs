//! Replicated computations: the nodes that share a `_tpu_replicate` value run once on each replica.
//!
//! [`rewrite`] makes such a cluster out of an ordinary graph. Before a graph or function with clusters is linked, each
//! is outlined into a function, which one `_Replicate` node calls on every replica.

mod needs;
mod outline;
mod rewrite;

use ringstep_format::proto::attr_value::Value;
use ringstep_format::proto::{Message, NodeDef, TopologyProto};
use ringstep_tensor::{Result, bail, ensure, error};

pub use self::needs::{cpus_needed, ordinals_needed, unfed_dequeue};
pub(crate) use self::outline::{outline_function, outline_graph};
pub use self::rewrite::{Replicated, Replication, rewrite};
use crate::{Attrs, OpDef};

/// The most replicas of one computation, and the most logical devices of one context.
pub const MAX_DEVICES: usize = 4096;

const CLUSTER: &str = "_tpu_replicate";
const METADATA: &str = "TPUReplicateMetadata";

/// The ordinal of the device of each replica that a metadata node asks for.
fn ordinals(metadata: &NodeDef, bindings: &Attrs) -> Result<Vec<usize>> {
    let mut attrs = Attrs::from_proto(&metadata.attr, bindings)?;
    OpDef::find(METADATA).map_or(Ok(()), |op| op.signature().complete(&mut attrs))?;
    let replicas: usize = attrs.get("num_replicas")?;
    ensure!((1..=MAX_DEVICES).contains(&replicas), "num_replicas must be from 1 to {MAX_DEVICES}, not {replicas}");
    if attrs.get::<i64>("num_cores_per_replica")? != 1 {
        bail!(Unimplemented, "num_cores_per_replica other than 1 is not supported");
    }
    if !attrs.get::<Vec<String>>("padding_map")?.is_empty() {
        bail!(Unimplemented, "a padding_map is not supported; replicas take any shapes without padding");
    }
    let assignment: Vec<i64> = attrs.get("device_assignment")?;
    let Some(Value::S(topology)) = metadata.attr_value("topology").filter(|_| !assignment.is_empty()) else {
        ensure!(assignment.is_empty(), "a device_assignment needs a topology");
        return Ok((0..replicas).collect());
    };
    let topology =
        TopologyProto::decode(&topology[..]).map_err(|cause| error!(InvalidArgument, "topology: {cause}"))?;
    if topology.num_tasks != 1 {
        bail!(Unimplemented, "a topology of {} tasks is not supported", topology.num_tasks);
    }
    let rank = topology.mesh_shape.len();
    ensure!(assignment.len() == replicas * rank, "the device_assignment needs {rank} coordinates for each replica");
    let mut ordinals = Vec::new();
    for wanted in assignment.chunks(rank) {
        let mut devices = topology.device_coordinates.chunks(rank).take(MAX_DEVICES);
        let found = devices.position(|device| device.iter().map(|&at| i64::from(at)).eq(wanted.iter().copied()));
        let free = found.filter(|ordinal| !ordinals.contains(ordinal));
        ordinals.push(free.ok_or_else(|| error!(InvalidArgument, "the topology has no free device at {wanted:?}"))?);
    }
    Ok(ordinals)
}
