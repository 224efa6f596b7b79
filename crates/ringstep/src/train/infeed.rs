//! Bringing batches to a step.

use std::ops::{ControlFlow, Range};

use ringstep_runtime::{Context, Function, Queue};
use ringstep_tensor::{Code, Result, Tensor};

use super::chunks::{Chunks, Shares, shares};
use super::examples::Examples;
use super::shuffle::Order;
use crate::data::{Batching, Column, Loaded};

/// How much the infeed thread copies each time that it wakes.
const CHUNK_BYTES: usize = 4 << 20;
/// The same for rows that are read or decoded. A chunk that spans a window of the order is read in whole runs.
const FETCHED_BYTES: usize = 32 << 20;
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
    /// Chunks that are put into these buffers between steps, perhaps by a context's threads.
    Between(Box<Chunks<'a>>, Vec<Tensor>, Option<&'a Context>),
    /// Chunks that another thread prepares ahead of time.
    Queued(&'a Queues),
}

/// Chunks go round between the two threads, so that none is allocated after the start. For a GPU, a filled one has the
/// staged columns after its own.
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

/// What is fed, and how.
struct Feed<'a> {
    loaded: &'a Loaded,
    batching: Batching,
    seed: Option<u64>,
    start: Position,
    /// Whether no epoch follows the first, so that nothing is prepared beyond it.
    is_once: bool,
    /// The threads that copy rows between steps, unless a thread of its own is to.
    copiers: Option<&'a Context>,
    /// The context on whose GPU that thread puts each chunk, while the one before is trained on.
    stager: Option<&'a Context>,
}

/// The batches of one epoch after another.
pub struct Infeed<'a> {
    /// The columns that are in memory, and stand-ins for the others.
    blanks: Vec<Tensor>,
    batching: Batching,
    chunk_rows: usize,
    /// The rows of the next epoch to pass over.
    skipped: usize,
    source: Source<'a>,
}

impl Feed<'_> {
    fn run<T>(
        self,
        shares: impl FnOnce() -> Result<Shares>,
        train: impl FnOnce(&mut Infeed) -> Result<T>,
    ) -> Result<T> {
        let Self { loaded, batching, seed, start, is_once, copiers, stager } = self;
        let (rows, size) = (batching.rows, batching.size.min(batching.rows));
        let skipped = start.batch.saturating_mul(size).min(rows);
        let blanks = loaded.columns.iter().map(Column::blank).collect::<Result<_>>()?;
        let is_resident = loaded.columns.iter().all(|column| column.resident().is_some());
        let train = |chunk_rows, source: Source| train(&mut Infeed { blanks, batching, chunk_rows, skipped, source });
        if is_resident && seed.is_none() && stager.is_none() {
            return train(rows, Source::InOrder);
        }

        let bytes = if is_resident { CHUNK_BYTES } else { FETCHED_BYTES.min(loaded.means.room / (2 * CHUNKS)) };
        let batch_bytes = loaded.columns.iter().map(Column::row_bytes).sum::<usize>().saturating_mul(size);
        let copiers = copiers.filter(|_| is_resident && stager.is_none());
        let chunk_rows = if copiers.is_some() { size } else { ((bytes / batch_bytes).max(1) * size).min(rows) };
        let mut chunks = Chunks::new(loaded, size, chunk_rows, shares()?, Order::new(rows, seed, start.epoch, skipped));
        if copiers.is_some() || (is_once && chunk_rows == rows) {
            let buffers = chunks.buffers()?;
            return train(chunk_rows, Source::Between(chunks.into(), buffers, copiers));
        }

        let queues = &Queues { filled: Queue::new(CHUNKS), emptied: Queue::new(CHUNKS) };
        (0..CHUNKS).try_for_each(|_| queues.emptied.enqueue(chunks.buffers()?))?;
        std::thread::scope(|scope| {
            let closer = CloseOnDrop(queues);
            let filler = std::thread::Builder::new().name("infeed".into()).spawn_scoped(scope, || -> Result<()> {
                let _closer = CloseOnDrop(queues);
                loop {
                    let mut chunk = queues.emptied.dequeue()?;
                    if !is_once || chunks.order.epoch() == start.epoch {
                        chunk.truncate(loaded.columns.len());
                        chunks.fill(&mut chunk, None)?;
                        if let Some(context) = stager {
                            chunk
                                .extend(chunk.iter().map(|column| context.staged(column)).collect::<Result<Vec<_>>>()?);
                        }
                        queues.filled.enqueue(chunk)?;
                    }
                }
            })?;
            let result = train(chunk_rows, Source::Queued(queues));
            drop(closer);
            match (result, filler.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))) {
                (Err(ours), Err(cause)) if ours.code() == Code::Cancelled && cause.code() != Code::Cancelled => {
                    Err(cause)
                }
                (result, _) => result,
            }
        })
    }
}

impl Infeed<'_> {
    /// Runs `train` with an infeed for calls of `function` on `arguments`. It shuffles if there is a `seed`.
    pub fn run<T>(
        examples: &Examples,
        function: &Function,
        arguments: &[Tensor],
        seed: Option<u64>,
        start: Position,
        train: impl FnOnce(&mut Infeed) -> Result<T>,
    ) -> Result<T> {
        // Without a core of its own, an infeed thread stalls a replica for longer than a copy takes them all.
        let copiers = Some(function.context()).filter(|context| context.threads() == 1 || !context.has_spare_core());
        let (loaded, batching) = (&examples.loaded, examples.batching);
        let stager = Some(function.context()).filter(|context| context.computes_on_gpu());
        Feed { loaded, batching, seed, start, is_once: false, copiers, stager }
            .run(|| shares(loaded, batching, function, arguments), train)
    }

    /// Calls `step` for each batch in order, with the batch at the front of `arguments` and its rows.
    pub fn once(
        loaded: &Loaded,
        batching: Batching,
        function: &Function,
        arguments: &mut [Tensor],
        mut step: impl FnMut(&[Tensor], Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let feed =
            Feed { loaded, batching, seed: None, start: Position::START, is_once: true, copiers: None, stager: None };
        let (probe, mut done) = (arguments.to_vec(), 0);
        let step = |arguments: &[Tensor], rows| {
            done += rows;
            step(arguments, done - rows..done).map(ControlFlow::Continue)
        };
        feed.run(|| shares(loaded, batching, function, &probe), |infeed| infeed.epoch(arguments, step).map(drop))
    }

    /// Calls `step` for each batch of the next epoch, with the batch at the front of `arguments` and its row count.
    ///
    /// After a break or an error there is no next epoch.
    pub fn epoch(
        &mut self,
        arguments: &mut [Tensor],
        mut step: impl FnMut(&[Tensor], usize) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let Self { blanks, batching, chunk_rows, skipped, source } = self;
        for start in (std::mem::take(skipped)..batching.rows).step_by(*chunk_rows) {
            let mut train_on = |chunk: &[Tensor], first: usize| -> Result<_> {
                for rows in batching.batches((batching.rows - start).min(*chunk_rows)) {
                    Batching::select(chunk, &(first + rows.start..first + rows.end), arguments)?;
                    if step(arguments, rows.len())?.is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
                // A view that was left behind would make the next fill copy the whole chunk.
                arguments[..blanks.len()].clone_from_slice(blanks);
                Ok(ControlFlow::Continue(()))
            };
            let flow = match source {
                Source::InOrder => train_on(blanks, start)?,
                Source::Between(chunks, buffers, copiers) => {
                    chunks.fill(buffers, *copiers).and_then(|()| train_on(buffers, 0))?
                }
                Source::Queued(queues) => {
                    let chunk = queues.filled.dequeue()?;
                    let flow = train_on(&chunk[chunk.len() - blanks.len()..], 0)?;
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

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;
    use ringstep_tensor::DType;

    use super::*;
    use crate::data::Means;

    /// Feeds two epochs of these tensors.
    fn feed(
        tensors: &[Tensor],
        size: usize,
        seed: Option<u64>,
        start: Position,
        threaded: bool,
        mut record: impl FnMut(&[Tensor]),
    ) {
        let (means, columns) = (Means { room: 0, threads: 1, processes: 1 }, tensors.iter().cloned().map(Column::from));
        let loaded = &Loaded { columns: columns.collect(), places: Default::default(), first: 0, means };
        let (batching, copiers) = (Batching { rows: tensors[0].shape()[0], size }, Context::with_cpus(1).unwrap());
        let mut arguments = tensors.to_vec();
        let mut step = |batch: &[Tensor], _| {
            record(batch);
            Ok(ControlFlow::Continue(()))
        };
        let train =
            |infeed: &mut Infeed| (start.epoch..=2).try_for_each(|_| infeed.epoch(&mut arguments, &mut step).map(drop));
        let feed = Feed {
            loaded,
            batching,
            seed,
            start,
            is_once: false,
            copiers: (!threaded).then_some(&copiers),
            stager: None,
        };
        feed.run(|| Ok(vec![None; tensors.len()]), train).unwrap();
    }

    /// The row numbers in each batch. Rows are `width` bytes wide, and a string and a scalar come along.
    fn batches(batching: Batching, width: usize, seed: Option<u64>, start: Position, threaded: bool) -> Vec<Vec<i64>> {
        let numbers = Vec::from_iter(0..batching.rows as i64);
        let texts = numbers.iter().map(|row| row.to_string().into()).collect();
        let tensors = [
            Tensor::vector(&numbers),
            Tensor::from_strings([batching.rows], texts).unwrap(),
            Tensor::zeros(DType::U8, [batching.rows, width]).unwrap(),
            Tensor::scalar(7),
        ];
        let mut batches = Vec::new();
        feed(&tensors, batching.size, seed, start, threaded, |batch| {
            let numbers = batch[0].to_vec::<i64>().unwrap();
            assert_eq!(batch[1].strings().unwrap(), Vec::from_iter(numbers.iter().map(|row| row.to_string().into())));
            assert_eq!((&batch[2].shape()[..], &batch[3]), (&[numbers.len(), width][..], &tensors[3]));
            batches.push(numbers);
        });
        batches
    }

    #[test]
    fn each_epoch_has_every_row_once_whichever_thread_copies_and_wherever_it_starts() {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        for _ in 0..40 {
            let batching = Batching { rows: random.random_range(1..60), size: random.random_range(1..20) };
            let (width, seed) = ([0, 3, CHUNK_BYTES / 16][random.random_range(0..3)], Some(random.random()));
            let [in_order, shuffled] = [None, seed].map(|seed| batches(batching, width, seed, Position::START, true));
            assert!(shuffled.iter().map(Vec::len).eq(in_order.iter().map(Vec::len)));
            for (epoch, expected) in shuffled.chunks(batching.steps()).zip(in_order.chunks(batching.steps())) {
                let mut rows = epoch.concat();
                rows.sort();
                assert_eq!(rows, expected.concat());
                assert!(rows.into_iter().eq(0..batching.rows as i64));
            }
            let start =
                Position { epoch: random.random_range(1..=2), batch: random.random_range(0..=batching.steps()) };
            let before = (start.epoch - 1) * batching.steps() + start.batch;
            assert_eq!(batches(batching, width, seed, start, random.random()), shuffled[before..]);
            assert_eq!(batches(batching, width, None, start, false), in_order[before..]);
        }
    }

    #[test]
    fn a_chunk_is_refilled_where_it_lies() {
        let tensors = [Tensor::zeros(DType::U8, [3, CHUNK_BYTES]).unwrap()];
        for (threaded, buffers) in [(false, 1), (true, CHUNKS)] {
            let mut addresses = Vec::new();
            feed(&tensors, 1, Some(0), Position::START, threaded, |batch| addresses.push(batch[0].bytes().as_ptr()));
            assert_eq!(addresses, addresses[..buffers].repeat(6 / buffers));
        }
    }
}
