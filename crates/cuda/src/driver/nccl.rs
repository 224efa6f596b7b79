//! Collectives between distinct cards, by NCCL. Its members find each other through a [`Group`] of ours.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::LazyLock;
use std::time::Duration;

use cudarc::nccl::sys::{cudaStream_t, ncclComm_t, ncclDataType_t, ncclRedOp_t};
use libloading::Library;
use ringstep_collective::{Call, Group, Patience};
use ringstep_tensor::{DType, Error, Result, bail};

use super::stream::Stream;
use super::{Card, Handle, missing};

/// What NCCL does for us. Other reductions treat NaNs and integers' means differently there, so they take the ring.
#[derive(Clone, Copy, Debug)]
pub enum Pattern {
    /// Each member gets the sum.
    Sum,
    /// Each member gets the mean.
    Mean,
    /// Each member gets its part of the sum.
    SumScatter,
    /// Each member gets all inputs, in the order of the ranks.
    Gather,
    /// Each member gets the input of this one.
    Broadcast(usize),
}

impl Pattern {
    /// Whether NCCL does it for elements of this dtype.
    pub fn takes(self, dtype: DType) -> bool {
        match self {
            Self::Sum | Self::SumScatter => number_type(dtype).is_some(),
            Self::Mean => number_type(dtype).is_some() && dtype.is_float(),
            Self::Gather | Self::Broadcast(_) => true,
        }
    }
}

fn number_type(dtype: DType) -> Option<ncclDataType_t> {
    match dtype {
        DType::F32 => Some(ncclDataType_t::ncclFloat32),
        DType::F64 => Some(ncclDataType_t::ncclFloat64),
        DType::I32 => Some(ncclDataType_t::ncclInt32),
        DType::I64 => Some(ncclDataType_t::ncclInt64),
        _ => None,
    }
}

#[repr(C)]
struct UniqueId([u8; 128]);

type Reduce = unsafe extern "C" fn(u64, u64, usize, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t) -> c_int;

/// cudarc does not look for `libnccl.so.2`, which is the only name in NVIDIA's packages.
struct Functions {
    unique_id: unsafe extern "C" fn(*mut UniqueId) -> c_int,
    join: unsafe extern "C" fn(*mut ncclComm_t, c_int, UniqueId, c_int) -> c_int,
    abort: unsafe extern "C" fn(ncclComm_t) -> c_int,
    all_reduce: Reduce,
    reduce_scatter: Reduce,
    all_gather: unsafe extern "C" fn(u64, u64, usize, ncclDataType_t, ncclComm_t, cudaStream_t) -> c_int,
    broadcast: unsafe extern "C" fn(u64, u64, usize, ncclDataType_t, c_int, ncclComm_t, cudaStream_t) -> c_int,
    _library: Library,
}

static NCCL: LazyLock<Result<Functions>> = LazyLock::new(|| {
    // SAFETY: loading it runs only its own initializers, and the types are those of `nccl.h`.
    let load = || unsafe {
        let library = Library::new("libnccl.so.2")?;
        Ok(Functions {
            unique_id: *library.get("ncclGetUniqueId")?,
            join: *library.get("ncclCommInitRank")?,
            abort: *library.get("ncclCommAbort")?,
            all_reduce: *library.get("ncclAllReduce")?,
            reduce_scatter: *library.get("ncclReduceScatter")?,
            all_gather: *library.get("ncclAllGather")?,
            broadcast: *library.get("ncclBroadcast")?,
            _library: library,
        })
    };
    load().map_err(|_: libloading::Error| missing("NCCL between its cards", "libnccl.so.2", "nvidia-nccl-cu12"))
});

fn check(status: c_int) -> Result<()> {
    if status == 0 { Ok(()) } else { bail!(Unavailable, "NCCL failed with error {status}; NCCL_DEBUG=WARN shows why") }
}

/// One member's end. Dropping it ends whatever it still waits for.
pub(crate) struct Communicator {
    card: &'static Card,
    functions: &'static Functions,
    handle: Handle<ncclComm_t>,
    size: usize,
    patience: Duration,
}

impl Communicator {
    /// Every member of the group calls this at once. They get `None` if two of them share a card.
    pub fn among(group: &Group, card: &'static Card) -> Result<Option<Self>> {
        let (size, mut cards) = (group.size(), vec![[0; 16]; group.size()]);
        group.all_gather(&card.uuid, cards.as_flattened_mut(), &Call::new(DType::U8, &[card.uuid.len()]))?;
        cards.sort_unstable();
        if size == 1 || cards.windows(2).any(|pair| pair[0] == pair[1]) {
            return Ok(None);
        }
        let (functions, patience) = (NCCL.as_ref().map_err(Error::clone)?, Patience::from_environment()?.fail_after);
        let (mut id, mut handle) = (UniqueId([0; 128]), null_mut());
        if group.rank() == 0 {
            // SAFETY: the call gets room for its answer.
            check(unsafe { (functions.unique_id)(&mut id) })?;
        }
        group.broadcast(&mut id.0, 0, &Call::new(DType::U8, &[size_of::<UniqueId>()]))?;
        // NCCL would wait for ever for a member that has failed by now.
        group.barrier(&Call::new(DType::U8, &[]))?;
        // SAFETY: as above.
        check(unsafe { (functions.join)(&mut handle, size as c_int, id, group.rank() as c_int) })?;
        Ok(Some(Self { card, functions, handle: Handle(handle), size, patience }))
    }

    /// Starts a collective on an input of `count` elements of a dtype that the pattern takes.
    pub fn start(
        &mut self,
        pattern: Pattern,
        dtype: DType,
        count: usize,
        [from, to]: [u64; 2],
        stream: &mut Stream,
    ) -> Result<()> {
        let (nccl, comm, raw, byte) = (self.functions, self.handle.0, stream.raw(), ncclDataType_t::ncclUint8);
        let (number, bytes, sum) = (number_type(dtype).unwrap_or(byte), count * dtype.size(), ncclRedOp_t::ncclSum);
        stream.patience = Some(self.patience);
        // SAFETY: only the card's memory is touched.
        check(unsafe {
            match pattern {
                Pattern::Sum => (nccl.all_reduce)(from, to, count, number, sum, comm, raw),
                Pattern::Mean => (nccl.all_reduce)(from, to, count, number, ncclRedOp_t::ncclAvg, comm, raw),
                Pattern::SumScatter => (nccl.reduce_scatter)(from, to, count / self.size, number, sum, comm, raw),
                Pattern::Gather => (nccl.all_gather)(from, to, bytes, byte, comm, raw),
                Pattern::Broadcast(root) => (nccl.broadcast)(from, to, bytes, byte, root as c_int, comm, raw),
            }
        })
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // Not by `Card::release`: another thread may be in there, freeing memory, which waits for what this ends.
        if let Ok(_entered) = self.card.enter() {
            // SAFETY: it is ended once.
            unsafe { (self.functions.abort)(self.handle.0) };
        }
    }
}
