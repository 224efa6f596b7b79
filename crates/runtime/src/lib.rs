//! Runs programs and eager ops on devices. It never opens a socket.
//!
//! A [`Context`] owns the logical devices, the functions and the thread budget. A [`Function`] is a program that is
//! compiled region by region for the shapes that it meets, and an eager [`Op`] is a program of one instruction.

mod context;
mod device;
mod eager;
mod fork;
mod function;
mod gpus;
mod graph;
mod host;
mod monitor;
mod queue;
pub mod remote;
mod session;
mod teams;

pub use context::{Context, ContextOptions};
pub use device::{CustomDevice, CustomTensor, Device};
pub use eager::{Executor, Op, Outputs, ParallelDevice, ResourceVariable, TensorHandle};
pub use fork::after_fork;
pub use function::{Function, cancellable};
pub use graph::PlanReport;
pub use queue::Queue;
pub use ringstep_cpu::timeline;
pub use ringstep_cuda::Precision;
pub use ringstep_threads::Cancellation;
pub use session::{Session, Step};
