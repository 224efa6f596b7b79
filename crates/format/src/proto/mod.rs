//! TensorFlow's protocol buffer messages, under its own names.
//!
//! Only the fields that this project reads are declared, so a decoded file is never encoded back over its original.
//! Dtypes are `DataType` numbers; see [`DType::from_number`](ringstep_tensor::DType::from_number).

// TensorFlow's schema documents the fields.
#![allow(missing_docs)]

mod bundle;
mod convert;
mod example;
mod graph;
mod objects;
mod saved_model;
mod text;
mod topology;

pub use bundle::*;
pub use convert::carried_dtype;
pub use example::*;
pub use graph::*;
pub use objects::*;
pub use prost::Message;
pub use prost::bytes::Bytes;
pub use saved_model::*;
pub use text::text_to_binary;
pub use topology::*;
