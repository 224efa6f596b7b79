//! A team of compute threads that spin briefly and then sleep.
//!
//! Handing work to a spinning [`Team`] costs a few cache misses, and an idle one uses no CPU. The hand-off is
//! model-checked: `RUSTFLAGS="--cfg loom" cargo test -p ringstep-threads --test loom --release`.

mod denormals;
mod mailbox;
mod signal;
mod team;

pub use denormals::FlushDenormals;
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
