//! Workers, and the devices that they give to a context. `docs/workers.md` describes how they behave.
//!
//! A client that connects to a [`Cluster`] gets a *session* on each [`Worker`]: a context of its own there, which ends
//! with the connection. Within a session all tasks are alike. Each can ask any other to run an op, over a *line*, which
//! is one long-lived gRPC stream.

mod cluster;
mod functions;
mod line;
mod messages;
mod peer;
mod session;
mod values;
mod worker;

pub use cluster::Cluster;
pub use ringstep_trust::Secret;
pub use worker::{Worker, WorkerOptions};

/// The secret that workers and their clients prove, so that a connection for a collective cannot reach a worker.
fn secret_for_workers(given: Option<&Secret>) -> ringstep_tensor::Result<Secret> {
    Ok(given.cloned().map_or_else(Secret::load, Ok)?.derive("workers", &[]))
}
