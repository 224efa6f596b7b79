//! Threads and their hand-offs: teams that spin briefly and then sleep, sequences of jobs, and cancellation.
//!
//! Handing work to a spinning [`Team`] costs a few cache misses, and an idle one uses no CPU. The hand-offs are
//! model-checked: `RUSTFLAGS="--cfg loom" cargo test -p ringstep-threads --test loom --release`.

mod cancellation;
mod denormals;
mod mailbox;
mod sequence;
mod signal;
mod team;

pub use cancellation::{Cancellation, Wake, Watch};
pub use denormals::FlushDenormals;
pub use sequence::{Job, Sequence};
pub use signal::Signal;
pub use team::Team;

#[cfg(loom)]
use loom::{sync, thread};
#[cfg(not(loom))]
use std::{sync, thread};

/// How many cores this process may use, given its affinity mask and cgroup limits.
pub fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
