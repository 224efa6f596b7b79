//! Eager execution: ops that run one at a time on tensor handles.

mod executor;
mod handle;
mod kernel;
mod op;
mod parallel;
mod variable;

pub use self::executor::Executor;
pub(crate) use self::executor::Executors;
pub use self::handle::TensorHandle;
pub(crate) use self::kernel::{Kernel, Kernels};
pub use self::op::{Op, Outputs};
pub use self::parallel::ParallelDevice;
pub use self::variable::ResourceVariable;
