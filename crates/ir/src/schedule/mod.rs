//! From a graph to the steps that a back end runs: fused kernels over buffers at fixed places.
//!
//! Layout primitives become strided views and cost nothing. Element-wise primitives and reductions are gathered
//! into [`Group`]s, each one pass over its elements, and a group may ride on a product as its epilogue. Every
//! intermediate lives at a fixed offset of one arena, and variables are overwritten last, after every check.

mod alternatives;
mod arena;
mod compound;
mod fuse;
mod indexed;
mod outputs;
mod print;

use ringstep_tensor::{DType, Tensor};
use smallvec::SmallVec;

use crate::{BinaryOp, Collective, Graph, Layout, Node, Prim, Type};

/// What the scheduler asks of a back end.
pub trait Backend {
    /// Whether a [`Group`] may hold this element-wise primitive, reduction or scatter, whose last operand has this dtype.
    fn fuses(&self, node: &Node, operand: DType) -> bool;
    /// Whether such a primitive needs a slower kind of group, which is no epilogue and which other work stays out of.
    fn is_general(&self, node: &Node, operand: DType) -> bool;
    /// Whether this primitive has a kernel that takes an epilogue and, if it is a `Dot`, strided operands.
    fn is_tuned(&self, node: &Node, operands: &[&Type]) -> bool;
    /// Whether several threads share each kernel.
    fn shares_kernels(&self) -> bool;
}

/// Where a buffer is.
#[derive(Clone, Debug, PartialEq)]
pub enum Memory {
    /// The graph's parameter with this index.
    Param(usize),
    /// The graph's output with this index.
    Output(usize),
    /// A constant.
    Constant(Tensor),
    /// This many bytes into the arena.
    Arena(usize),
    /// What a replica shares under a number.
    #[allow(missing_docs)]
    Peer { replica: usize, slot: usize },
}

/// A stretch of memory.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Buffer {
    pub memory: Memory,
    pub bytes: usize,
}

/// A view of the elements of a buffer.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Access {
    pub buffer: usize,
    pub dtype: DType,
    pub layout: Layout,
}

/// One operation of a [`Group`]. Operands are the positions of earlier ones.
#[derive(Clone, Debug)]
pub enum Op {
    /// An element as it was before the group ran.
    Load(Access),
    /// An element of a table of zeros to which `rows` are added at `indices`. Both are contiguous, and smaller than it.
    #[allow(missing_docs)]
    Sparse { indices: Access, rows: Access },
    /// An element-wise primitive, with the dtype of its result.
    Apply(Prim, SmallVec<[usize; 3]>, DType),
    /// Writes to a view. A contiguous one may also be loaded.
    Store(usize, Access),
    /// Folds into a view whose stride is 0 on the reduced axes, and which the group first sets to the identity.
    Reduce(BinaryOp, usize, Access),
}

/// Operations that are done for each of `count` positions in one pass.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct Group {
    pub count: usize,
    pub ops: Vec<Op>,
}

impl Group {
    /// The dtype of the last of an operation's operands, which tells what kind of arithmetic it is.
    pub fn operand_dtype(&self, operands: &[usize]) -> Option<DType> {
        match &self.ops[*operands.last()?] {
            Op::Apply(_, _, dtype) => Some(*dtype),
            op => op.access().map(|access| access.dtype),
        }
    }
}

/// One primitive on its own. A `Scatter` finds its base in its result, and not among its operands.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Single {
    pub prim: Prim,
    pub operands: Vec<(Access, Type)>,
    pub result: (Access, Type),
    /// Set for a tuned kernel. It runs on each piece of the result as that is finished, and has no reductions.
    pub epilogue: Option<Group>,
}

/// A body that runs `length` times. Each of its parameters and outputs is a view, and how far that moves each step.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Repeat {
    pub length: usize,
    pub body: Schedule,
    pub params: Vec<(Access, isize)>,
    /// Those that overwrite a parameter have that parameter's view.
    pub outputs: Vec<(Access, isize)>,
    /// Room for the body's arena, and after it for a pointer to each parameter, each output and that arena.
    pub memory: Access,
}

/// A collective between processes. An all-reduce works in place, so its two views are the same.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Transfer {
    pub number: usize,
    pub collective: Collective,
    pub input: Access,
    pub output: Access,
}

/// One kernel, or one wait.
#[derive(Clone, Debug)]
pub enum Step {
    /// A pass over elements.
    Fused(Group),
    /// A primitive.
    Single(Box<Single>),
    /// Copies any view to a contiguous one.
    #[allow(missing_docs)]
    Copy { from: Access, to: Access },
    /// Announces that this replica has reached a point, and waits until all have reached it or a later one.
    Sync(usize),
    /// A counted loop.
    Loop(Box<Repeat>),
    /// Hands a collective to the other processes. They are numbered in order, and finish in order.
    Start(Box<Transfer>),
    /// Waits until a collective has finished.
    Wait(Box<Transfer>),
}

/// The steps of one replica, in order.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Schedule {
    pub steps: Vec<Step>,
    pub buffers: Vec<Buffer>,
    pub arena_bytes: usize,
    /// For each number that is shared with the other replicas, its buffer, which is in the arena.
    pub shared: Vec<usize>,
}

impl Schedule {
    /// Fuses a finished graph and plans its memory.
    pub fn new(graph: &Graph, backend: &dyn Backend) -> Self {
        let mut schedule = fuse::Fuser::run(graph, backend);
        arena::assign(&mut schedule, backend.shares_kernels());
        schedule
    }
}

impl Op {
    /// The view that it reads its elements from, or writes them to.
    pub fn access(&self) -> Option<&Access> {
        match self {
            Self::Load(access) | Self::Store(_, access) | Self::Reduce(_, _, access) => Some(access),
            Self::Sparse { rows, .. } => Some(rows),
            Self::Apply(..) => None,
        }
    }
}

impl Step {
    fn group(&self) -> Option<&Group> {
        match self {
            Self::Fused(group) => Some(group),
            Self::Single(single) => single.epilogue.as_ref(),
            _ => None,
        }
    }

    fn group_mut(&mut self) -> Option<&mut Group> {
        match self {
            Self::Fused(group) => Some(group),
            Self::Single(single) => single.epilogue.as_mut(),
            _ => None,
        }
    }

    /// Visits every view that the step reads or writes.
    pub fn for_each_access(&mut self, mut visit: impl FnMut(&mut Access)) {
        match self {
            Self::Single(single) => {
                single.operands.iter_mut().chain([&mut single.result]).for_each(|(access, _)| visit(access))
            }
            Self::Copy { from, to } => [from, to].into_iter().for_each(&mut visit),
            Self::Start(transfer) | Self::Wait(transfer) => {
                [&mut transfer.input, &mut transfer.output].into_iter().for_each(&mut visit)
            }
            Self::Loop(repeat) => {
                repeat.params.iter_mut().chain(&mut repeat.outputs).for_each(|(access, _)| visit(access));
                visit(&mut repeat.memory);
            }
            Self::Fused(_) | Self::Sync(_) => {}
        }
        for op in self.group_mut().into_iter().flat_map(|group| &mut group.ops) {
            match op {
                Op::Load(access) | Op::Store(_, access) | Op::Reduce(_, _, access) => visit(access),
                Op::Sparse { indices, rows } => [indices, rows].into_iter().for_each(&mut visit),
                Op::Apply(..) => {}
            }
        }
    }
}
