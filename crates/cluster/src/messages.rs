//! The requests and replies between tasks. Both ends are the same version, so these may change freely.

use bytes::Bytes;
use ringstep_format::proto::{CapturedTensor, FunctionDefLibrary, NameAttrList, TensorShapeProto};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(prost::Message)]
pub struct Request {
    #[prost(oneof = "Action", tags = "1, 2, 3, 4, 5")]
    pub action: Option<Action>,
}

#[derive(prost::Oneof)]
pub enum Action {
    /// A client's first request. It starts a session.
    #[prost(message, tag = "1")]
    Open(Greeting),
    /// Another worker's first request. It joins a session that exists.
    #[prost(message, tag = "2")]
    Join(Greeting),
    #[prost(message, tag = "3")]
    Introduce(Roster),
    #[prost(message, tag = "4")]
    Define(Definitions),
    #[prost(message, tag = "5")]
    Run(Run),
}

#[derive(prost::Message)]
pub struct Reply {
    /// The results of a `Run`.
    #[prost(message, repeated, tag = "1")]
    pub values: Vec<Value>,
    /// For a greeting, the number of the worker's devices.
    #[prost(uint32, tag = "2")]
    pub cpus: u32,
}

#[derive(prost::Message)]
pub struct Greeting {
    #[prost(string, tag = "1")]
    pub version: String,
    #[prost(string, tag = "2")]
    pub session: String,
    /// The name that the worker has in this session.
    #[prost(string, tag = "3")]
    pub task: String,
}

/// Every task of a session. The client is the one without an address.
#[derive(Clone, prost::Message)]
pub struct Roster {
    #[prost(message, repeated, tag = "1")]
    pub tasks: Vec<TaskEntry>,
}

#[derive(Clone, prost::Message)]
pub struct TaskEntry {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, optional, tag = "2")]
    pub address: Option<String>,
    #[prost(uint32, tag = "3")]
    pub cpus: u32,
}

#[derive(prost::Message)]
pub struct Definitions {
    #[prost(message, required, tag = "1")]
    pub library: FunctionDefLibrary,
    #[prost(message, repeated, tag = "2")]
    pub custom_gradients: Vec<CustomGradientDef>,
}

#[derive(prost::Message)]
pub struct CustomGradientDef {
    #[prost(string, tag = "1")]
    pub op_type: String,
    #[prost(string, tag = "2")]
    pub function: String,
    #[prost(message, repeated, tag = "3")]
    pub captures: Vec<CapturedTensor>,
    #[prost(uint32, repeated, tag = "4")]
    pub inputs: Vec<u32>,
}

/// The fields are those of `RemoteOp`.
#[derive(prost::Message)]
pub struct Run {
    #[prost(uint32, tag = "1")]
    pub cpu: u32,
    #[prost(message, required, tag = "2")]
    pub op: NameAttrList,
    #[prost(message, repeated, tag = "3")]
    pub inputs: Vec<Value>,
    #[prost(uint64, tag = "4")]
    pub fetched: u64,
    #[prost(uint32, optional, tag = "5")]
    pub replicas: Option<u32>,
    #[prost(bool, tag = "6")]
    pub is_aliased: bool,
    #[prost(uint32, tag = "7")]
    pub depth: u32,
}

/// A tensor, or a reference to one. Without content, it is an unset element of a list.
#[derive(prost::Message)]
pub struct Value {
    #[prost(int32, tag = "1")]
    pub dtype: i32,
    #[prost(int64, repeated, tag = "2")]
    pub sizes: Vec<i64>,
    #[prost(oneof = "Content", tags = "3, 4, 5, 6, 7")]
    pub content: Option<Content>,
}

#[derive(prost::Oneof)]
pub enum Content {
    #[prost(bytes = "bytes", tag = "3")]
    Inline(Bytes),
    /// The index of one of the parcel's parts.
    #[prost(uint32, tag = "4")]
    Part(u32),
    /// Two items: the lengths, and all the bytes.
    #[prost(message, tag = "5")]
    Strings(Items),
    #[prost(message, tag = "6")]
    List(Items),
    #[prost(message, tag = "7")]
    Held(Held),
}

#[derive(prost::Message)]
pub struct Items {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<Value>,
    #[prost(int32, tag = "2")]
    pub element_dtype: i32,
    #[prost(message, optional, tag = "3")]
    pub element_shape: Option<TensorShapeProto>,
    #[prost(int64, tag = "4")]
    pub limit: i64,
}

/// A tensor that the task of `device` holds under `id`.
#[derive(prost::Message)]
pub struct Held {
    #[prost(string, tag = "1")]
    pub device: String,
    #[prost(uint64, tag = "2")]
    pub id: u64,
    /// What the receiver releases at the sender once it needs the tensor no longer.
    #[prost(uint64, optional, tag = "3")]
    pub lease: Option<u64>,
}
