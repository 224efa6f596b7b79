//! All-reduce and its relatives, between threads, processes and hosts.
//!
//! A [`Group`] is one member's end of a set of members that issue the same collectives in the same order. Every
//! reduction folds its values in the order of TensorFlow's subdivided ring, which [`schedule`] describes, so the bits
//! of a result do not depend on how the members reach each other. Only a job with several members on each of several
//! hosts, or with many hosts, has a fixed order of its own.
//!
//! ```
//! use ringstep_collective::{Call, Group, Reduction};
//! use ringstep_tensor::DType;
//!
//! let members = Group::of_threads(&["left".into(), "right".into()], &[0, 0])?;
//! std::thread::scope(|scope| {
//!     for member in &members {
//!         scope.spawn(move || {
//!             let mut values = [1.0, member.rank() as f32];
//!             let bytes = bytemuck::cast_slice_mut(&mut values);
//!             member.all_reduce(bytes, &Call::new(DType::F32, &[2]), &Reduction::SUM).unwrap();
//!             assert_eq!(values, [2.0, 1.0]);
//!         });
//!     }
//! });
//! # Ok::<(), ringstep_tensor::Error>(())
//! ```
//!
//! This crate knows nothing of graphs.

mod alarm;
mod call;
mod encrypted;
mod fold;
mod group;
mod heartbeat;
mod host;
pub mod launch;
mod line;
mod link;
mod linked;
mod notice;
mod number;
mod roster;
mod route;
pub mod schedule;
mod signature;
mod tiers;
mod wait;

pub use call::{Call, Finish, Merge, Reduction, Subdivisions};
pub use group::Group;
pub use launch::Transport;
pub use link::{Link, Wiring};
pub use wait::Patience;
