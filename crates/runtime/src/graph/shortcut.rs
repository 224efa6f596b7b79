//! Programs that turn out to be one primitive on a few elements, as most small eager ops do.
//!
//! For those, frames and workspaces cost several times what the arithmetic does, so the primitive's plain
//! definition is called directly.

use ringstep_ir::eval::{self, Operand};
use ringstep_ir::{BinaryOp, Prim, Type, UnaryOp};
use ringstep_ops::{Compiled, Place, Program, Region, Source};
use ringstep_tensor::{Result, Tensor};
use ringstep_threads::FlushDenormals;
use smallvec::SmallVec;

/// Beyond this many elements in one tensor, a vector kernel wins in spite of its set-up.
const MAX_ELEMENTS: usize = 64;

pub(super) struct Shortcut {
    prim: Prim,
    /// The input behind each operand, and its type.
    operands: Vec<(usize, Type)>,
    result: Type,
}

impl Shortcut {
    /// The shortcut for a region that is a whole program, if it has one.
    pub fn of(program: &Program, region: &Region) -> Option<Self> {
        let Compiled { graph, params, variables, results, .. } = region.compiled.as_ref()?;
        let (node, leaves) = graph.nodes.split_last()?;
        let operand = |value: &ringstep_ir::Value| match &graph[*value].prim {
            Prim::Param(index, ty) => {
                if let Source::Slot(slot) = params[*index] {
                    Some((slot, ty.clone()))
                } else {
                    None
                }
            }
            _ => None,
        };
        let operands: Vec<_> = node.operands.iter().map(operand).collect::<Option<_>>()?;
        // An input that is no operand may still have shaped the plan, by its shape or its value.
        let uses_every_input =
            (0..program.input_dtypes().len()).all(|input| operands.iter().any(|(slot, _)| *slot == input));
        let is_whole = variables.is_empty()
            && region.depends_on_types_only()
            && matches!((program.outputs(), &results[..]), ([_], [(_, Place::Output(0))]))
            && leaves.len() == program.input_dtypes().len();
        let is_small =
            graph.nodes.iter().all(|node| node.ty.dtype.is_plain() && (1..=MAX_ELEMENTS).contains(&node.ty.count()));
        (uses_every_input && is_whole && is_small && is_exact(&node.prim)).then(|| Self {
            prim: node.prim.clone(),
            operands,
            result: node.ty.clone(),
        })
    }

    pub fn fits(&self, inputs: &[&Tensor]) -> bool {
        let fits = |input: &&Tensor, ty: &Type| input.dtype() == ty.dtype && input.shape().iter().eq(ty.shape.iter());
        self.operands.iter().all(|(slot, ty)| inputs.get(*slot).is_some_and(|input| fits(input, ty)))
    }

    pub fn run(&self, inputs: &[&Tensor]) -> Result<Tensor> {
        inputs.iter().try_for_each(|input| input.fetch())?;
        let mut operands = SmallVec::<[_; 3]>::new();
        self.operands.iter().for_each(|(slot, ty)| operands.push(Operand { ty, bytes: inputs[*slot].bytes() }));
        let _flushing = FlushDenormals::new();
        Tensor::filled_by(self.result.dtype, self.result.shape.clone(), |bytes| {
            eval::evaluate_into(&self.prim, &operands, &self.result, bytes)
        })
    }
}

/// Whether the plain definition and the kernels give the same bits, so that a repeated op repeats its result.
pub(super) fn is_exact(prim: &Prim) -> bool {
    use UnaryOp::{Abs, Ceil, Floor, Neg, Not, Relu, Round, Sign, Sqrt};
    match prim {
        Prim::Unary(op) => matches!(op, Neg | Abs | Sign | Relu | Not | Floor | Ceil | Round | Sqrt),
        Prim::Binary(op) => !matches!(op, BinaryOp::Pow | BinaryOp::Atan2),
        Prim::Compare(_) | Prim::Select | Prim::Cast(_) | Prim::Bitcast(_) | Prim::ArgReduce(..) => true,
        Prim::Reshape(_) | Prim::Transpose(_) | Prim::Broadcast(_) | Prim::Slice(_) | Prim::Pad(..) => true,
        Prim::Concat(_) | Prim::Gather(_) => true,
        _ => false,
    }
}
