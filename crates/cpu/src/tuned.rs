//! Describes float32 products, convolutions and poolings to the tuned kernels.

use ringstep_ir::schedule::{Backend, Single};
use ringstep_ir::{ConvPass, Node, PoolPass, Prim, Type, Window};
use ringstep_kernels::{self as kernels, ConvSpec, Isa, Kernel, MatMulSpec, PoolSpec};
use ringstep_tensor::{DType, Result, Shape, bail};

use crate::fused;

/// What this back end can do, for the scheduler.
pub(crate) struct Capabilities;

impl Backend for Capabilities {
    fn fuses(&self, node: &Node, operand: DType) -> bool {
        fused::supports(&node.prim, operand)
    }

    fn is_tuned(&self, node: &Node, operands: &[&Type]) -> bool {
        let has_kernel = match &node.prim {
            Prim::Pool(pool) => pool.pass != PoolPass::MaxPick,
            prim => matches!(prim, Prim::Dot | Prim::Conv(_)),
        };
        has_kernel && node.ty.dtype == DType::F32 && operands.iter().all(|ty| ty.count() > 0)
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

pub(crate) fn kernel(single: &Single, isa: Isa, threads: usize) -> Result<Box<dyn Kernel>> {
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
                &MatMulSpec { batch: lhs[..rank - 2].into(), m, n, k, lhs_strides, rhs_strides },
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
