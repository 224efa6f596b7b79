//! The collectives that a plan exchanges with other processes.
#![allow(unsafe_code)]

use ringstep_collective::{Call, Finish, Group, Merge, Reduction};
use ringstep_ir::{BinaryOp, Collective};
use ringstep_tensor::{DType, Result, bail};

use crate::view::{Bases, View};

pub(crate) struct Transfer {
    pub collective: Collective,
    pub dtype: DType,
    pub input: View,
    pub output: View,
    /// Whether there is work between its start and its wait, so that another thread should see to it.
    pub overlaps: bool,
}

impl Transfer {
    /// # Safety
    /// The transfer has been started, and not yet waited for, in a run with these bases.
    pub unsafe fn run(&self, bases: Bases, processes: &Group) -> Result<()> {
        // SAFETY: from the start to the wait, the schedule leaves both views to the transfer.
        let output: &mut [u8] = unsafe { self.output.write(bases) };
        let merge = match self.collective {
            Collective::AllReduce(BinaryOp::Add) => Merge::Add,
            Collective::AllReduce(BinaryOp::Mul) => Merge::Mul,
            Collective::AllReduce(BinaryOp::Min) => Merge::Min,
            Collective::AllReduce(BinaryOp::Max) => Merge::Max,
            Collective::AllReduce(op) => bail!(Unimplemented, "processes cannot fold {} with {op:?}", self.dtype),
            Collective::AllGather(_) => {
                // SAFETY: as above; a gather's input is apart from its output.
                let input: &[u8] = unsafe { self.input.read(bases) };
                return processes.all_gather(input, output, &Call::new(DType::U8, &[input.len()]));
            }
        };
        let shape = [output.len() / self.dtype.size()];
        processes.all_reduce(output, &Call::new(self.dtype, &shape), &Reduction::new(merge, Finish::Id))
    }
}
