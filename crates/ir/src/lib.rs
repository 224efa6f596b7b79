//! The compiler core: a graph of a few dozen primitives at concrete shapes, and the passes over it.
//!
//! A [`Builder`] makes a [`Graph`] out of [`Expr`]s and simplifies it on the way; [`gradients`] adds to it.
//! [`partition`] makes one replica's graph out of it, and a [`schedule`] is what a back end runs.
//! Nothing here knows a TensorFlow op name or a device.

mod builder;
pub mod eval;
mod expr;
mod gradient;
mod graph;
mod infer;
mod layout;
mod loops;
mod partition;
mod prim;
mod print;
mod prune;
mod routine;
pub mod schedule;
mod simplify;
mod slices;
mod steady;
mod strides;
mod structure;

pub use builder::Builder;
pub use expr::{Expr, IntoExpr};
pub use gradient::gradients;
pub use graph::{Graph, Node, Output, Type, Value};
pub use layout::{Layout, Run};
pub use loops::Loop;
pub use partition::{Partitioned, Shard, partition, suited_turns};
pub use prim::{
    BinaryOp, Check, Collective, CompareOp, Conv, ConvPass, Indexing, Marker, Pool, PoolPass, Prim, Scan, Span,
    UnaryOp, Window,
};
pub use routine::Routine;
pub use slices::slice_batches;
pub use steady::{Hoisted, hoist};
pub use strides::skip_unread_pixels;
