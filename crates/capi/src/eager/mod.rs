//! Eager execution.

mod attributes;
mod cancellation;
mod context;
mod custom;
mod executor;
mod handle;
mod op;
