//! Bringing batches to the training step.

use std::ops::ControlFlow;

use ringstep_runtime::Queue;
use ringstep_tensor::{Code, Result, Tensor};

use super::shuffle::Shuffler;
use crate::data::Batching;

/// The infeed thread takes a core from computation whenever it wakes, so it copies this much each time.
const CHUNK_BYTES: usize = 4 << 20;
/// One chunk is filled while the other is trained on.
const CHUNKS: usize = 2;

enum Source<'a> {
    /// Views of the data itself.
    InOrder,
    /// Batches that this thread copies, into buffers of its own, when it needs them.
    Shuffled(Shuffler<'a>, Vec<Tensor>),
    /// Chunks that another thread copies ahead of time.
    Queued(&'a Queues),
}

/// Chunks go round between the two threads, so that none is allocated after the start.
struct Queues {
    filled: Queue,
    emptied: Queue,
}

/// Wakes the other thread when this one leaves, however it does.
struct CloseOnDrop<'a>(&'a Queues);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.filled.close();
        self.0.emptied.close();
    }
}

/// The batches of one epoch after another.
pub struct Infeed<'a> {
    tensors: &'a [Tensor],
    batching: Batching,
    chunk_rows: usize,
    source: Source<'a>,
}

impl Infeed<'_> {
    /// Runs `train` with an infeed that shuffles if there is a `seed`, on a thread of its own if that is allowed.
    pub fn run<T>(
        tensors: &[Tensor],
        batching: Batching,
        seed: Option<u64>,
        may_start_thread: bool,
        train: impl FnOnce(&mut Infeed) -> Result<T>,
    ) -> Result<T> {
        let Batching { rows, size } = batching;
        let Some(seed) = seed else {
            return train(&mut Infeed { tensors, batching, chunk_rows: rows, source: Source::InOrder });
        };
        let size = size.min(rows);
        if !may_start_thread {
            let shuffler = Shuffler::new(tensors, rows, size, seed);
            let buffers = shuffler.buffers()?;
            return train(&mut Infeed {
                tensors,
                batching,
                chunk_rows: size,
                source: Source::Shuffled(shuffler, buffers),
            });
        }

        let batch_bytes = tensors.iter().map(stored_bytes).sum::<usize>().div_ceil(rows).max(1) * size;
        let chunk_rows = ((CHUNK_BYTES / batch_bytes).max(1) * size).min(rows);
        let mut shuffler = Shuffler::new(tensors, rows, chunk_rows, seed);
        let queues = &Queues { filled: Queue::new(CHUNKS), emptied: Queue::new(CHUNKS) };
        (0..CHUNKS).try_for_each(|_| queues.emptied.enqueue(shuffler.buffers()?))?;
        std::thread::scope(|scope| {
            let closer = CloseOnDrop(queues);
            let filler = std::thread::Builder::new().name("infeed".into()).spawn_scoped(scope, || -> Result<()> {
                let _closer = CloseOnDrop(queues);
                loop {
                    let mut chunk = queues.emptied.dequeue()?;
                    shuffler.fill(&mut chunk)?;
                    queues.filled.enqueue(chunk)?;
                }
            })?;
            let result = train(&mut Infeed { tensors, batching, chunk_rows, source: Source::Queued(queues) });
            drop(closer);
            match filler.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                Err(error) if error.code() != Code::Cancelled => Err(error),
                _ => result,
            }
        })
    }

    /// Calls `step` for each batch of the next epoch, with the batch at the front of `arguments` and its row count.
    ///
    /// After a break or an error there is no next epoch.
    pub fn epoch(
        &mut self,
        arguments: &mut [Tensor],
        mut step: impl FnMut(&[Tensor], usize) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let Self { tensors, batching, chunk_rows, source } = self;
        for start in (0..batching.rows).step_by(*chunk_rows) {
            let mut train_on = |chunk: &[Tensor]| -> Result<_> {
                for rows in batching.batches((batching.rows - start).min(*chunk_rows)) {
                    Batching::select(chunk, &rows, arguments)?;
                    if step(arguments, rows.len())?.is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
                // A view that was left behind would make the next fill copy the whole chunk.
                arguments[..tensors.len()].clone_from_slice(tensors);
                Ok(ControlFlow::Continue(()))
            };
            let flow = match source {
                Source::InOrder => train_on(tensors)?,
                Source::Shuffled(shuffler, buffers) => shuffler.fill(buffers).and_then(|()| train_on(buffers))?,
                Source::Queued(queues) => {
                    let chunk = queues.filled.dequeue()?;
                    let flow = train_on(&chunk)?;
                    queues.emptied.enqueue(chunk)?;
                    flow
                }
            };
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

fn stored_bytes(tensor: &Tensor) -> usize {
    let text = |strings: &[Vec<u8>]| strings.iter().map(|string| size_of::<Vec<u8>>() + string.len()).sum();
    tensor.strings().map_or(tensor.bytes().len(), text)
}
