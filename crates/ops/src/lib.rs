//! TensorFlow's ops, each declared once, and the way from a graph of them to primitives.
//!
//! A graph or function becomes a [`Program`]: a flat list of instructions with calls inlined. Given the values
//! at hand, [`Region::trace`] lowers as much of it as it can into one graph of primitives.

mod attr;
mod compose;
mod control;
mod declaration;
mod edges;
mod families;
mod held_function;
mod library;
mod link;
pub mod list;
mod lowering;
mod program;
mod region;
mod registry;
pub mod replicate;
mod segments;
mod streams;
pub mod tasks;
mod trace;
mod typed;
mod unsupported;
mod variable;
pub mod variants;

pub use attr::{Attr, Attrs, FromAttr, FunctionRef};
pub use compose::GraphBuilder;
pub use control::{chosen_branch, is_true};
pub use declaration::{ArgDef, ArgType, AttrDef, AttrKind, OpSignature};
pub use families::files::touches_files;
pub use held_function::HeldFunction;
pub use library::{Library, RUN_STATEFUL};
pub use link::Endpoint;
pub use lowering::Lowering;
pub use program::{Instruction, Program, Site, Slot};
pub use region::{Compiled, Environment, Holder, Place, Region, Source};
pub use registry::{Kernel, OpDef};
pub use segments::Segment;
pub use streams::RandomStreams;
pub use typed::{RECOMPUTED, TypedGraph, is_variable};
pub use unsupported::describe_unsupported;
pub use variable::Variable;

/// Runs `work` on a stack with room for one more level of calls, so that recursion can stop at its stated limit.
pub fn with_stack_room<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(512 << 10, 4 << 20, work)
}
