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
        let own: &[u8] = match self.collective {
            // SAFETY: as above; a gather's input is apart from its output.
            Collective::AllGather(_) => unsafe { self.input.read(bases) },
            Collective::AllReduce(_) => &[],
        };
        exchange(self.collective, self.dtype, own, output, processes)
    }
}

/// Takes part in a collective of any back end's plan, in the host's memory. A reduction works in place on `data`,
/// and a gather fills that with the `own` bytes of each process.
pub fn exchange(collective: Collective, dtype: DType, own: &[u8], data: &mut [u8], processes: &Group) -> Result<()> {
    let merge = match collective {
        Collective::AllReduce(BinaryOp::Add) => Merge::Add,
        Collective::AllReduce(BinaryOp::Mul) => Merge::Mul,
        Collective::AllReduce(BinaryOp::Min) => Merge::Min,
        Collective::AllReduce(BinaryOp::Max) => Merge::Max,
        Collective::AllReduce(op) => bail!(Unimplemented, "processes cannot fold {dtype} with {op:?}"),
        Collective::AllGather(_) => return processes.all_gather(own, data, &Call::new(DType::U8, &[own.len()])),
    };
    let shape = [data.len() / dtype.size()];
    processes.all_reduce(data, &Call::new(dtype, &shape), &Reduction::new(merge, Finish::Id))
}
