//! Where the devices of a replicated computation are.

#[derive(Clone, PartialEq, prost::Message)]
pub struct TopologyProto {
    #[prost(int32, repeated, tag = "1")]
    pub mesh_shape: Vec<i32>,
    #[prost(int32, tag = "2")]
    pub num_tasks: i32,
    #[prost(int32, tag = "3")]
    pub num_tpu_devices_per_task: i32,
    #[prost(int32, repeated, tag = "4")]
    pub device_coordinates: Vec<i32>,
}
