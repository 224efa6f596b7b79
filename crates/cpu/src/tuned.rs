//! Runs float32 products, convolutions and poolings on the tuned kernels.
#![allow(unsafe_code)]

use std::slice;

use ringstep_ir::schedule::{Backend, Single};
use ringstep_ir::{ConvPass, Node, PoolPass, Prim, Type, Window};
use ringstep_kernels::{self as kernels, ConvSpec, Extras, Isa, Kernel, MatMulSpec, PoolSpec, Tail};
use ringstep_tensor::{DType, Result, Shape, bail};
use ringstep_threads::Team;
use smallvec::SmallVec;

use crate::fused::{self, Follows, Fused};
use crate::kept::Weight;
use crate::tail;
use crate::view::{Bases, Locator, Pointer, View};

/// What this back end can do, for the scheduler.
pub(crate) struct Capabilities {
    /// The threads of one replica.
    pub threads: usize,
}

impl Backend for Capabilities {
    fn fuses(&self, node: &Node, operand: DType) -> bool {
        fused::supports(&node.prim, operand) || crate::general::supports(&node.prim, operand)
    }

    fn is_general(&self, node: &Node, operand: DType) -> bool {
        !fused::supports(&node.prim, operand)
    }

    fn is_tuned(&self, node: &Node, operands: &[&Type]) -> bool {
        let has_kernel = match &node.prim {
            Prim::Pool(pool) => pool.pass != PoolPass::MaxPick,
            prim => matches!(prim, Prim::Dot | Prim::Conv(_)),
        };
        has_kernel && node.ty.dtype == DType::F32 && operands.iter().all(|ty| ty.count() > 0)
    }

    fn shares_kernels(&self) -> bool {
        self.threads > 1
    }
}

pub(crate) struct Tuned {
    kernel: Box<dyn Kernel>,
    operands: Vec<View>,
    result: View,
    /// The number of the weight that is its second operand, and the floats in a packed copy.
    weight: Option<(usize, usize)>,
    tail: Option<Tail<View>>,
    epilogue: Option<Fused>,
}

impl Tuned {
    pub fn new(single: &Single, locator: &Locator, isa: Isa, threads: usize) -> Result<Self> {
        let steady = single.operands.get(1).and_then(|(access, _)| locator.steady(access));
        let kernel = kernel(single, steady.is_some(), isa, threads)?;
        let weight = steady.zip(kernel.packing()).map(|(view, packing)| {
            let mut weights = locator.weights.borrow_mut();
            weights.push(Weight { view, packing });
            (weights.len() - 1, packing.floats())
        });
        let (result, buffers) = (&single.result.0, &locator.schedules[locator.replica].buffers);
        let group = single.epilogue.as_ref();
        let (tail, rest) = group
            .zip(kernel.tail_width())
            .and_then(|(group, width)| tail::split(group, result, width, buffers))
            .unzip();
        let group = rest.as_ref().or(group).filter(|group| !group.ops.is_empty());
        Ok(Self {
            kernel,
            operands: single.operands.iter().map(|(access, _)| locator.view(access)).collect(),
            result: locator.view(result),
            weight,
            tail: tail.map(|tail| tail.map(|access| locator.view(access))),
            epilogue: group.map(|group| Fused::new(group, locator, Follows::Tiles(result), isa, threads)),
        })
    }

    pub fn parts(&self) -> usize {
        self.kernel.parts()
    }

    pub fn scratch_len(&self) -> usize {
        self.kernel.scratch_len() + self.epilogue.as_ref().map_or(0, Fused::scratch_len)
    }

    /// # Safety
    /// This is the next task of a run with these bases and these copies of its weights.
    pub unsafe fn run(&self, bases: Bases, packed: &[Pointer], scratch: &mut [f32], team: &mut Team) {
        // SAFETY: the caller's promise is what every view, copy and fused kernel asks for.
        unsafe {
            let operands: SmallVec<[&[f32]; 2]> = self.operands.iter().map(|view| view.read(bases)).collect();
            let (own, scratch) = scratch.split_at_mut(self.epilogue.as_ref().map_or(0, Fused::scratch_len));
            let epilogue = self.epilogue.as_ref().map(|fused| fused.as_epilogue(bases, own));
            let tail = self.tail.as_ref().map(|tail| tail.map(|view| view.read(bases)));
            let copy =
                self.weight.map(|(number, floats)| (packed[number].0, floats)).filter(|(start, _)| !start.is_null());
            let extras = Extras {
                packed: copy.map(|(start, floats)| slice::from_raw_parts(start.cast(), floats)),
                tail: tail.as_ref(),
                epilogue: epilogue.as_ref().map(|epilogue| epilogue as _),
            };
            self.kernel.run(team, &operands, self.result.write(bases), scratch, extras);
        }
    }
}

/// Three numbers, with `fill` for the leading axes that are absent.
fn in_three(numbers: &[usize], fill: usize) -> [usize; 3] {
    let mut all = [fill; 3];
    all[3 - numbers.len()..].copy_from_slice(numbers);
    all
}

fn spatial(shape: &Shape) -> [usize; 3] {
    in_three(&shape[1..shape.rank() - 1], 1)
}

fn window(window: &Window) -> kernels::Window {
    let before: Vec<_> = window.padding.iter().map(|padding| padding[0]).collect();
    let [size, strides, dilations] = [&window.size, &window.strides, &window.dilations].map(|steps| in_three(steps, 1));
    kernels::Window { size, strides, dilations, padding: in_three(&before, 0) }
}

fn kernel(single: &Single, is_steady: bool, isa: Isa, threads: usize) -> Result<Box<dyn Kernel>> {
    Ok(match &single.prim {
        Prim::Dot => {
            let (lhs, result) = (&single.operands[0].1.shape, &single.result.1.shape);
            let rank = lhs.rank();
            let [lhs_strides, rhs_strides] = [0, 1].map(|index| {
                let (access, ty) = &single.operands[index];
                let layout = access.layout.reshaped(&ty.shape).expect("a product's operand has a stride per axis");
                layout.axes.iter().map(|axis| axis.1 as usize).collect()
            });
            let (m, n, k) = (lhs[rank - 2], result[rank - 1], lhs[rank - 1]);
            kernels::matmul(
                &MatMulSpec {
                    batch: lhs[..rank - 2].into(),
                    m,
                    n,
                    k,
                    lhs_strides,
                    rhs_strides,
                    rhs_is_steady: is_steady,
                },
                isa,
                threads,
            )
        }
        Prim::Conv(conv) => {
            let [input, _, output] = &conv.shapes()?;
            let spec = ConvSpec {
                pass: match conv.pass {
                    ConvPass::Forward => kernels::ConvPass::Forward,
                    ConvPass::InputGrad => kernels::ConvPass::InputGrad,
                    ConvPass::FilterGrad => kernels::ConvPass::FilterGrad,
                },
                batch: input[0],
                input: spatial(input),
                output: spatial(output),
                in_channels: input[input.rank() - 1],
                out_channels: conv.features,
                groups: conv.groups,
                window: window(&conv.window),
                filter_is_steady: is_steady,
            };
            kernels::conv(&spec, isa, threads)
        }
        Prim::Pool(pool) => {
            let spec = PoolSpec {
                pass: match pool.pass {
                    PoolPass::Max => kernels::PoolPass::Max,
                    PoolPass::Sum => kernels::PoolPass::Sum,
                    PoolPass::MaxGrad => kernels::PoolPass::MaxGrad,
                    PoolPass::SumGrad => kernels::PoolPass::SumGrad,
                    PoolPass::MaxPick => bail!(Internal, "{} has no tuned kernel", single.prim),
                },
                batch: pool.input[0],
                input: spatial(&pool.input),
                output: spatial(&pool.output()?),
                channels: pool.input[pool.input.rank() - 1],
                window: window(&pool.window),
            };
            kernels::pool(&spec, isa, threads)
        }
        prim => bail!(Internal, "{prim} has no tuned kernel"),
    })
}
