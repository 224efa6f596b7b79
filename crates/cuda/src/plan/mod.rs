//! From a graph to the tasks that a GPU runs, without touching one.

mod convolutions;
mod merge;
mod products;
mod steps;

use std::fmt::Write;
use std::sync::Arc;

use ringstep_ir::schedule::{Backend, Schedule};
use ringstep_ir::{Check, Collective, Graph, Node, Prim, Type};
use ringstep_tensor::{DType, Result, Tensor};

pub(crate) use self::convolutions::Convolution;
pub(crate) use self::products::Product;
use crate::Precision;
use crate::code::positions::{MAX_PARTS, Operand};
use crate::code::{self, Part};
use crate::view::View;

/// What a library is asked to compute from two operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Call {
    Product(Product),
    Convolution(Convolution),
}

/// Prepares a call, and gives its number and the bytes of workspace that it needs, or `None` if its library declines.
pub(crate) type Prepare<'a> = dyn FnMut(&Call) -> Result<Option<(usize, usize)>> + 'a;

pub(crate) enum Work {
    /// One launch of the chains of [`code::kernel`], whose source has this number in the finished plan.
    Kernel {
        chains: Vec<Vec<Part>>,
        source: usize,
    },
    /// A prepared call, with two operands, a result and a workspace.
    Library {
        call: usize,
        views: Box<[View; 4]>,
    },
    Repeat {
        length: usize,
        body: Vec<Task>,
    },
    /// A primitive that has no kernel. A `Scatter` finds its base in its result.
    OnHost {
        prim: Prim,
        operands: Vec<Operand>,
        result: Operand,
    },
    Transfer {
        collective: Collective,
        input: View,
        output: View,
    },
    /// The processes tell each other that no check has failed.
    Agree,
}

pub(crate) struct Task {
    pub work: Work,
    /// What it is, and the steps of the schedule that it belongs to.
    pub kind: &'static str,
    pub label: String,
}

impl Task {
    /// How many launches it makes, or `None` if the host has a hand in it.
    pub fn launches(&self) -> Option<usize> {
        match &self.work {
            Work::Kernel { .. } | Work::Library { .. } => Some(1),
            Work::Repeat { length, body } => {
                Some(body.iter().map(Self::launches).sum::<Option<usize>>()?.saturating_mul(*length))
            }
            Work::OnHost { .. } | Work::Transfer { .. } | Work::Agree => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Plan {
    pub tasks: Vec<Task>,
    /// Each distinct kernel, without the prelude.
    pub sources: Vec<String>,
    /// With their offsets.
    pub constants: Vec<(usize, Tensor)>,
    pub constant_bytes: usize,
    pub arena_bytes: usize,
    pub scratch_bytes: usize,
    /// From number 1 on, with the dtype that each shows.
    pub checks: Vec<(Arc<Check>, DType)>,
    /// For each parameter, whether a task uses it.
    pub is_used: Vec<bool>,
}

impl Plan {
    pub fn new(graph: &Graph, precision: Precision, prepare: &mut Prepare) -> Result<Self> {
        let mut schedule = Schedule::new(graph, &Capabilities);
        let mut plan =
            Self { arena_bytes: schedule.arena_bytes, is_used: vec![false; graph.params.len()], ..Self::default() };
        let mut tasks = steps::plan(&mut plan, &mut schedule, precision, prepare)?;
        plan.write_sources(&mut tasks);
        Ok(Self { tasks, ..plan })
    }

    fn write_sources(&mut self, tasks: &mut [Task]) {
        for task in tasks {
            match &mut task.work {
                Work::Repeat { body, .. } => self.write_sources(body),
                Work::Kernel { chains, source } => {
                    let text = code::kernel(chains);
                    chains.iter_mut().flatten().for_each(|part| part.body = String::new());
                    *source = self.sources.iter().position(|known| *known == text).unwrap_or(self.sources.len());
                    self.sources.extend((*source == self.sources.len()).then_some(text));
                }
                _ => {}
            }
        }
    }

    /// One line for each task, which begins with where it runs.
    pub fn describe(&self) -> String {
        fn add(text: &mut String, tasks: &[Task], depth: usize) {
            for Task { work, kind, label } in tasks {
                _ = writeln!(text, "{:depth$}{kind}: {label}", "");
                if let Work::Repeat { body, .. } = work {
                    add(text, body, depth + 2);
                }
            }
        }
        let mut text = String::new();
        add(&mut text, &self.tasks, 0);
        text
    }
}

/// What this back end can do, for the scheduler.
struct Capabilities;

impl Backend for Capabilities {
    fn fuses(&self, node: &Node, operand: DType) -> bool {
        let is_pass = node.prim.is_elementwise(operand) || matches!(node.prim, Prim::Reduce(..));
        is_pass && !operand.is_complex() && !node.ty.dtype.is_complex()
    }

    fn is_general(&self, _: &Node, _: DType) -> bool {
        false
    }

    fn is_tuned(&self, node: &Node, operands: &[&Type]) -> bool {
        takes_epilogue(&node.prim, operands, &node.ty)
    }

    fn shares_kernels(&self) -> bool {
        false
    }
}

/// Whether a primitive is a library's, or is computed position by position.
fn takes_epilogue(prim: &Prim, operands: &[&Type], result: &Type) -> bool {
    let is_filled = operands.iter().all(|ty| ty.count() > 0);
    result.count() > 0
        && match prim {
            Prim::Concat(_) => operands.len() <= MAX_PARTS,
            Prim::Iota(..) | Prim::RandomBits(..) | Prim::Pad(..) | Prim::Gather(_) => is_filled,
            Prim::Dot | Prim::Conv(_) | Prim::Pool(_) => is_filled && !result.dtype.is_complex(),
            _ => false,
        }
}
