//! Streams, and what is put on them: copies, kernels and graphs.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUresult};
use ringstep_tensor::{Result, bail};
use smallvec::SmallVec;

use super::memory::Pinned;
use super::{Card, Handle, check};
use crate::code::{ENTRY, THREADS};

/// Large enough for the bus's full speed, and small enough that filling the first piece delays little.
const PIECE_BYTES: usize = 1 << 20;

/// Work that a card does in order. The card must have been entered for each call.
pub(crate) struct Stream {
    card: &'static Card,
    handle: Handle<sys::CUstream>,
    /// The host fills one while the card copies the other. Each has an event for the end of its last copy.
    buffers: Vec<(Pinned, Handle<sys::CUevent>)>,
    /// How long the next wait may last, if it depends on other GPUs.
    pub patience: Option<Duration>,
}

impl Stream {
    pub fn new(card: &'static Card) -> Result<Self> {
        let (mut handle, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the call gets room for its answer.
        check(unsafe { sys::cuStreamCreate(&mut handle, flags) }, "make a stream")?;
        Ok(Self { card, handle: Handle(handle), buffers: Vec::new(), patience: None })
    }

    /// As the libraries take it.
    pub(super) fn raw<T>(&self) -> *mut T {
        self.handle.0.cast()
    }

    /// Waits until all its work is done.
    pub fn wait(&mut self) -> Result<()> {
        if let Some(patience) = self.patience {
            let start = Instant::now();
            // SAFETY: the stream is alive.
            while unsafe { sys::cuStreamQuery(self.raw()) } == CUresult::CUDA_ERROR_NOT_READY {
                if start.elapsed() > patience {
                    bail!(DeadlineExceeded, "timed out after {patience:?} waiting for the other GPUs");
                }
                std::thread::yield_now();
            }
            self.patience = None;
        }
        // SAFETY: as above.
        check(unsafe { sys::cuStreamSynchronize(self.raw()) }, "finish its work")
    }

    /// Starts a copy to the card. `source` is free again when this returns.
    pub fn upload(&mut self, source: &[u8], target: u64) -> Result<()> {
        for (piece, target) in source.chunks(PIECE_BYTES).zip((target..).step_by(PIECE_BYTES)) {
            if self.buffers.len() < 2 {
                let (buffer, mut event) = (Pinned::new(self.card, PIECE_BYTES)?, null_mut());
                let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
                // SAFETY: the call gets room for its answer.
                check(unsafe { sys::cuEventCreate(&mut event, flags) }, "make an event")?;
                self.buffers.insert(0, (buffer, Handle(event)));
            } else {
                self.buffers.swap(0, 1);
            }
            let (stream, (buffer, event)) = (self.handle.0, &mut self.buffers[0]);
            // SAFETY: the buffer is refilled only after its event, and lives as long as the stream.
            unsafe {
                check(sys::cuEventSynchronize(event.0), "finish a copy")?;
                let buffer = &mut buffer.bytes()[..piece.len()];
                buffer.copy_from_slice(piece);
                check(sys::cuMemcpyHtoDAsync_v2(target, buffer.as_ptr().cast(), piece.len(), stream), "copy to a GPU")?;
                check(sys::cuEventRecord(event.0, stream), "record an event")?;
            }
        }
        Ok(())
    }

    /// Copies from the card once the work so far is done, and waits for that.
    pub fn download(&mut self, source: u64, target: &mut [u8]) -> Result<()> {
        self.wait()?;
        if target.is_empty() {
            return Ok(());
        }
        // SAFETY: the target outlives the wait.
        let status = unsafe { sys::cuMemcpyDtoHAsync_v2(target.as_mut_ptr().cast(), source, target.len(), self.raw()) };
        check(status, "copy from a GPU").and(self.wait())
    }

    /// Starts a copy of some pinned bytes to the same offsets from `twin`. Leave them alone until the next wait.
    pub fn send(&mut self, pinned: &mut Pinned, range: Range<usize>, twin: u64) -> Result<()> {
        let (target, bytes) = (twin + range.start as u64, &pinned.bytes()[range]);
        // SAFETY: pinned memory outlives its copies.
        check(
            unsafe { sys::cuMemcpyHtoDAsync_v2(target, bytes.as_ptr().cast(), bytes.len(), self.raw()) },
            "copy to a GPU",
        )
    }

    /// The same the other way.
    pub fn receive(&mut self, pinned: &mut Pinned, range: Range<usize>, twin: u64) -> Result<()> {
        let (source, bytes) = (twin + range.start as u64, &mut pinned.bytes()[range]);
        // SAFETY: as above.
        let status = unsafe { sys::cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), source, bytes.len(), self.raw()) };
        check(status, "copy from a GPU")
    }

    pub fn copy(&mut self, source: u64, target: u64, bytes: usize) -> Result<()> {
        // SAFETY: only the card's memory is touched.
        check(unsafe { sys::cuMemcpyDtoDAsync_v2(target, source, bytes, self.raw()) }, "copy within a GPU")
    }

    /// Starts a kernel, with an address for each of its parameters.
    pub fn launch(&mut self, kernel: &Kernel, blocks: usize, arguments: &mut [u64]) -> Result<()> {
        let Ok(blocks @ 1..) = i32::try_from(blocks) else {
            bail!(ResourceExhausted, "a tensor is too large for a GPU")
        };
        let mut pointers: SmallVec<[*mut c_void; 32]> = arguments.iter_mut().map(|at| (&raw mut *at).cast()).collect();
        let (function, [blocks, threads]) = (kernel.function.0, [blocks as u32, THREADS as u32]);
        // SAFETY: the driver copies the arguments before it returns.
        let status = unsafe {
            sys::cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, self.raw(), pointers.as_mut_ptr(), null_mut())
        };
        check(status, "start a kernel")
    }

    /// The graph of what `work` puts on this stream, of which nothing runs meanwhile.
    pub fn capture(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<Replay> {
        let (_alone, mut graph, mut ready) = (self.card.undisturbed.lock(), null_mut(), null_mut());
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the capture is ended whatever `work` returns, and an executable graph does not need its source.
        unsafe {
            check(sys::cuStreamBeginCapture_v2(self.raw(), mode), "capture a graph")?;
            let outcome = work(self).and(check(sys::cuStreamEndCapture(self.raw(), &mut graph), "capture a graph"));
            let outcome =
                outcome.and_then(|()| check(sys::cuGraphInstantiateWithFlags(&mut ready, graph, 0), "prepare a graph"));
            if !graph.is_null() {
                sys::cuGraphDestroy(graph);
            }
            outcome.map(|()| Replay { card: self.card, handle: Handle(ready) })
        }
    }

    pub fn replay(&mut self, replay: &Replay) -> Result<()> {
        // SAFETY: both are alive.
        check(unsafe { sys::cuGraphLaunch(replay.handle.0, self.raw()) }, "start a graph")
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the driver keeps both kinds until their work is done.
        self.card.release(|| unsafe {
            self.buffers.iter().for_each(|(_, event)| _ = sys::cuEventDestroy_v2(event.0));
            sys::cuStreamDestroy_v2(self.raw())
        });
    }
}

/// A CUDA graph that is ready to run.
pub(crate) struct Replay {
    card: &'static Card,
    handle: Handle<sys::CUgraphExec>,
}

impl Drop for Replay {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        self.card.release(|| unsafe { sys::cuGraphExecDestroy(self.handle.0) });
    }
}

/// A compiled kernel on one card.
pub(crate) struct Kernel {
    card: &'static Card,
    module: Handle<sys::CUmodule>,
    function: Handle<sys::CUfunction>,
}

impl Kernel {
    /// `image` is all that NVRTC made of a source.
    pub fn load(card: &'static Card, image: &[u8]) -> Result<Self> {
        let mut module = null_mut();
        // SAFETY: the image is whole, and each call gets room for its answer.
        unsafe {
            check(sys::cuModuleLoadData(&mut module, image.as_ptr().cast()), "load a kernel that NVRTC compiled")?;
            let mut kernel = Self { card, module: Handle(module), function: Handle(null_mut()) };
            check(sys::cuModuleGetFunction(&mut kernel.function.0, module, ENTRY.as_ptr()), "find a kernel")?;
            Ok(kernel)
        }
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: whatever launches it holds it until its run has ended.
        self.card.release(|| unsafe { sys::cuModuleUnload(self.module.0) });
    }
}
