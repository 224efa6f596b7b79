//! Runs programs: the plan cache, replicas, variables and queues. It never opens a socket.

mod function;
mod host;
mod plan;
mod queue;
mod replicas;

pub use function::Function;
pub use plan::PlanReport;
pub use queue::Queue;
pub use replicas::Replicas;
