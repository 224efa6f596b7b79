//! Reads and writes TensorFlow's model files: graphs, SavedModels and checkpoints. It never executes anything.

pub mod proto;
