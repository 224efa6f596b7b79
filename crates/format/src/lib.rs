//! Reads and writes TensorFlow's model files: graphs, SavedModels and checkpoints. It never executes anything.
//!
//! Files are untrusted: a damaged one gives an error that names it, and never a panic or an allocation that is out of
//! proportion to its size.

mod access;
mod checkpoint;
mod events;
pub mod files;
mod model;
pub mod proto;
mod strings;

pub use access::{Access, Grants};
pub use checkpoint::{Checkpoint, masked_crc32c};
pub use events::EventFile;
pub use model::{Asset, CustomGradient, ModelFile, SavedTable, SavedVariable, Signature, TensorSpec, TrainingTrace};
