//! The CPU back end: compiles a graph's replicas into kernels, and runs them on a budget of threads.
//!
//! Float32 products, convolutions and pooling go to `ringstep-kernels`, fused groups to a register machine,
//! routines and wider products to libraries, and the rest to general kernels for any dtype.
//! Nothing here knows a TensorFlow op name.

mod batched;
mod executable;
mod fused;
mod general;
mod kept;
mod plan;
mod processes;
mod repeat;
mod run;
mod sharing;
mod tail;
pub mod timeline;
mod tuned;
mod view;
mod workspace;

pub use executable::{Executable, Settings, Threads};
pub use processes::exchange;
pub use ringstep_kernels::Isa;
pub use workspace::Workspace;
