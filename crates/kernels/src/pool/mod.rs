//! Pooling and its gradients.

mod max_grad;

use crate::channelwise::{Channelwise, Combine};
use crate::plan::{Plan, checked};
use crate::stencil::{Geometry, Target};
use crate::{Isa, Kernel, PoolPass, PoolSpec};

/// Plans a pass of pooling for a team of `threads`.
///
/// # Panics
/// If a size is 0.
pub fn pool(spec: &PoolSpec, isa: Isa, threads: usize) -> Box<dyn Kernel> {
    let PoolSpec { pass, batch, input, output, channels, window } = *spec;
    let geometry = Geometry { batch, input, output, window };
    let [input_len, output_len] = [Target::Input, Target::Output].map(|side| geometry.len(side, channels));
    let gather = |target, combine| Box::new(Channelwise::new(&geometry, target, channels, combine, isa, threads));
    let (operand_lens, output_len, plan): (_, _, Box<dyn Plan>) = match pass {
        PoolPass::Max => (vec![input_len], output_len, gather(Target::Output, Combine::Max)),
        PoolPass::Sum => (vec![input_len], output_len, gather(Target::Output, Combine::Sum)),
        PoolPass::SumGrad => (vec![output_len], input_len, gather(Target::Input, Combine::Sum)),
        PoolPass::MaxGrad => {
            (vec![input_len, output_len], input_len, Box::new(max_grad::MaxGrad::new(spec, isa, threads)))
        }
    };
    checked(operand_lens, output_len, plan)
}
