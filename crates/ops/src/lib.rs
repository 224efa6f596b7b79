//! TensorFlow's ops, each declared once, and the way from a graph of them to primitives.
//!
//! A graph or function becomes a [`Program`]: a flat list of instructions with calls inlined. Given the values
//! at hand, [`Region::trace`] lowers as much of it as it can into one graph of primitives.

mod attr;
mod compose;
mod declaration;
mod edges;
mod families;
mod library;
mod link;
mod lowering;
mod program;
mod region;
mod registry;
pub mod replicate;
mod segments;
mod trace;
mod typed;
mod variable;

pub use attr::{Attr, Attrs, FromAttr, FunctionRef};
pub use compose::GraphBuilder;
pub use declaration::{ArgDef, ArgType, AttrDef, AttrKind, OpSignature};
pub use library::{Library, MAX_CALL_DEPTH};
pub use link::Endpoint;
pub use lowering::Lowering;
pub use program::{Instruction, Program, Site, Slot};
pub use region::{Compiled, Place, Region, Source};
pub use registry::{Kernel, OpDef};
pub use segments::Segment;
pub use typed::TypedGraph;
pub use variable::Variable;
