//! Bringing batches to the training step.

use std::ops::ControlFlow;

use ringstep_runtime::{Context, Function, Queue};
use ringstep_tensor::{Code, Result, Tensor};

use super::examples::Examples;
use super::shuffle::Shuffler;
use crate::data::Batching;

/// How much the infeed thread copies each time that it wakes.
const CHUNK_BYTES: usize = 4 << 20;
/// One chunk is filled while the other is trained on.
const CHUNKS: usize = 2;

/// Where feeding starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The epoch, counted from 1.
    pub epoch: usize,
    /// How many of its batches to pass over. With all of them, the first epoch that is fed is empty.
    pub batch: usize,
}

impl Position {
    pub const START: Self = Self { epoch: 1, batch: 0 };
}

enum Source<'a> {
    /// Views of the data itself.
    InOrder,
    /// Batches that the context's threads copy into these buffers, between steps.
    Shuffled(Shuffler<'a>, Vec<Tensor>, &'a Context),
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
    /// The rows of the next epoch to pass over.
    skipped: usize,
    source: Source<'a>,
}

impl Infeed<'_> {
    /// Runs `train` with an infeed for calls of `function` on `arguments`. It shuffles if there is a `seed`.
    pub fn run<T>(
        examples: &Examples,
        function: &Function,
        _arguments: &[Tensor],
        seed: Option<u64>,
        start: Position,
        train: impl FnOnce(&mut Infeed) -> Result<T>,
    ) -> Result<T> {
        // Without a core of its own, an infeed thread stalls a replica for longer than the copy takes them all.
        let copiers = Some(function.context()).filter(|context| context.threads() == 1 || !context.has_spare_core());
        Self::over(&examples.tensors, examples.batching, seed, start, copiers, train)
    }

    /// Shuffling has a thread of its own unless given `copiers`.
    fn over<T>(
        tensors: &[Tensor],
        batching: Batching,
        seed: Option<u64>,
        start: Position,
        copiers: Option<&Context>,
        train: impl FnOnce(&mut Infeed) -> Result<T>,
    ) -> Result<T> {
        let Batching { rows, size } = batching;
        let skipped = start.batch.saturating_mul(size).min(rows);
        let Some(seed) = seed else {
            return train(&mut Infeed { tensors, batching, chunk_rows: rows, skipped, source: Source::InOrder });
        };
        let size = size.min(rows);
        if let Some(copiers) = copiers {
            let shuffler = Shuffler::new(tensors, rows, size, seed, start.epoch, skipped);
            let buffers = shuffler.buffers()?;
            return train(&mut Infeed {
                tensors,
                batching,
                chunk_rows: size,
                skipped,
                source: Source::Shuffled(shuffler, buffers, copiers),
            });
        }

        let batch_bytes = tensors.iter().map(stored_bytes).sum::<usize>().div_ceil(rows).max(1) * size;
        let chunk_rows = ((CHUNK_BYTES / batch_bytes).max(1) * size).min(rows);
        let mut shuffler = Shuffler::new(tensors, rows, chunk_rows, seed, start.epoch, skipped);
        let queues = &Queues { filled: Queue::new(CHUNKS), emptied: Queue::new(CHUNKS) };
        (0..CHUNKS).try_for_each(|_| queues.emptied.enqueue(shuffler.buffers()?))?;
        std::thread::scope(|scope| {
            let closer = CloseOnDrop(queues);
            let filler = std::thread::Builder::new().name("infeed".into()).spawn_scoped(scope, || -> Result<()> {
                let _closer = CloseOnDrop(queues);
                loop {
                    let mut chunk = queues.emptied.dequeue()?;
                    shuffler.fill(&mut chunk, None)?;
                    queues.filled.enqueue(chunk)?;
                }
            })?;
            let result = train(&mut Infeed { tensors, batching, chunk_rows, skipped, source: Source::Queued(queues) });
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
        let Self { tensors, batching, chunk_rows, skipped, source } = self;
        for start in (std::mem::take(skipped)..batching.rows).step_by(*chunk_rows) {
            let mut train_on = |chunk: &[Tensor], first: usize| -> Result<_> {
                for rows in batching.batches((batching.rows - start).min(*chunk_rows)) {
                    Batching::select(chunk, &(first + rows.start..first + rows.end), arguments)?;
                    if step(arguments, rows.len())?.is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
                // A view that was left behind would make the next fill copy the whole chunk.
                arguments[..tensors.len()].clone_from_slice(tensors);
                Ok(ControlFlow::Continue(()))
            };
            let flow = match source {
                Source::InOrder => train_on(tensors, start)?,
                Source::Shuffled(shuffler, buffers, copiers) => {
                    shuffler.fill(buffers, Some(copiers)).and_then(|()| train_on(buffers, 0))?
                }
                Source::Queued(queues) => {
                    let chunk = queues.filled.dequeue()?;
                    let flow = train_on(&chunk, 0)?;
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

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;
    use ringstep_tensor::DType;

    use super::*;

    fn copiers(threaded: bool) -> Option<Context> {
        (!threaded).then(|| Context::with_cpus(1).unwrap())
    }

    /// The row numbers in each batch of two epochs. Rows are `width` bytes wide, and a string and a scalar come along.
    fn batches(batching: Batching, width: usize, seed: Option<u64>, threaded: bool) -> Vec<Vec<i64>> {
        let numbers = Vec::from_iter(0..batching.rows as i64);
        let texts = numbers.iter().map(|row| row.to_string().into_bytes()).collect();
        let tensors = [
            Tensor::vector(&numbers),
            Tensor::from_strings([batching.rows], texts).unwrap(),
            Tensor::zeros(DType::U8, [batching.rows, width]).unwrap(),
            Tensor::scalar(7),
        ];
        let (mut arguments, mut batches) = (tensors.clone(), Vec::new());
        let mut record = |batch: &[Tensor], rows| {
            let numbers = batch[0].to_vec::<i64>()?;
            assert_eq!(batch[1].strings()?, Vec::from_iter(numbers.iter().map(|row| row.to_string().into_bytes())));
            assert_eq!((&batch[2].shape()[..], &batch[3]), (&[rows, width][..], &tensors[3]));
            batches.push(numbers);
            Ok(ControlFlow::Continue(()))
        };
        let train = |infeed: &mut Infeed| (0..2).try_for_each(|_| infeed.epoch(&mut arguments, &mut record).map(drop));
        Infeed::over(&tensors, batching, seed, Position::START, copiers(threaded).as_ref(), train).unwrap();
        batches
    }

    #[test]
    fn each_epoch_has_every_row_once_whichever_thread_copies() {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        for _ in 0..40 {
            let batching = Batching { rows: random.random_range(1..60), size: random.random_range(1..20) };
            let (width, seed) = ([0, 3, CHUNK_BYTES / 16][random.random_range(0..3)], Some(random.random()));
            let (in_order, shuffled) = (batches(batching, width, None, true), batches(batching, width, seed, true));
            assert_eq!(shuffled, batches(batching, width, seed, false));
            assert!(shuffled.iter().map(Vec::len).eq(in_order.iter().map(Vec::len)));
            for (epoch, expected) in shuffled.chunks(batching.steps()).zip(in_order.chunks(batching.steps())) {
                let mut rows = epoch.concat();
                rows.sort();
                assert_eq!(rows, expected.concat());
                assert!(rows.into_iter().eq(0..batching.rows as i64));
            }
        }
    }

    #[test]
    fn a_seed_keeps_its_order() {
        let epochs = batches(Batching { rows: 8, size: 8 }, 0, Some(1), false);
        assert_eq!(epochs, [[0, 7, 1, 6, 3, 5, 2, 4], [1, 3, 6, 2, 4, 5, 0, 7]]);
    }

    #[test]
    fn a_chunk_is_refilled_where_it_lies() {
        let tensors = [Tensor::zeros(DType::U8, [6, CHUNK_BYTES]).unwrap()];
        for (threaded, buffers) in [(false, 1), (true, CHUNKS)] {
            let (mut arguments, mut addresses) = (tensors.clone(), Vec::new());
            let record = |batch: &[Tensor], _| {
                addresses.push(batch[0].bytes().as_ptr());
                Ok(ControlFlow::Continue(()))
            };
            let train = |infeed: &mut Infeed| infeed.epoch(&mut arguments, record).map(drop);
            Infeed::over(
                &tensors,
                Batching { rows: 6, size: 1 },
                Some(0),
                Position::START,
                copiers(threaded).as_ref(),
                train,
            )
            .unwrap();
            assert_eq!(addresses, addresses[..buffers].repeat(6 / buffers));
        }
    }
}
