//! Filling buffers with the next few batches.

use std::ops::Range;

use parking_lot::Mutex;
use ringstep_runtime::{Context, Function};
use ringstep_tensor::{DType, Result, Tensor};

use super::shuffle::Order;
use crate::data::{Batching, Column, Loaded};

/// How much one thread copies at a time.
const PIECE_BYTES: usize = 64 << 10;

/// The rows of each column that this process needs of a whole batch and of an epoch's last one; `None` for all.
pub type Shares = Vec<Option<[Range<usize>; 2]>>;

/// Asks the plans which rows they read. The others are then neither read from disk nor decoded.
pub fn shares(loaded: &Loaded, batching: Batching, function: &Function, arguments: &[Tensor]) -> Result<Shares> {
    let Loaded { columns, means, .. } = loaded;
    let is_numeric = |column: &Column| column.dtype() != DType::String;
    if means.processes == 1 || !columns.iter().all(is_numeric) {
        return Ok(vec![None; columns.len()]);
    }
    let ask = |rows: usize| {
        let mut arguments = arguments.to_vec();
        for (argument, column) in arguments.iter_mut().zip(columns).filter(|(_, column)| column.shape().rank() > 0) {
            *argument = Tensor::zeros(column.dtype(), column.shape().with(0, rows))?;
        }
        function.rows_read(&arguments)
    };
    let (whole, last) = (ask(batching.size.min(batching.rows))?, ask((batching.rows - 1) % batching.size + 1)?);
    Ok(whole.into_iter().zip(last).take(columns.len()).map(|(whole, last)| Some([whole, last])).collect())
}

/// Walks through the rows, a chunk of whole batches at a time.
pub struct Chunks<'a> {
    loaded: &'a Loaded,
    batch_rows: usize,
    chunk_rows: usize,
    shares: Shares,
    pub order: Order,
    /// The rows of the current chunk, and the stretches of it that are needed of the current column.
    rows: Vec<usize>,
    stretches: Vec<Range<usize>>,
}

impl<'a> Chunks<'a> {
    pub fn new(loaded: &'a Loaded, batch_rows: usize, chunk_rows: usize, shares: Shares, order: Order) -> Self {
        let (rows, stretches) = (Vec::with_capacity(chunk_rows), Vec::with_capacity(chunk_rows.div_ceil(batch_rows)));
        Self { loaded, batch_rows, chunk_rows, shares, order, rows, stretches }
    }

    /// Room for one chunk. Rows that are fetched whole bring their own.
    pub fn buffers(&self) -> Result<Vec<Tensor>> {
        let buffer = |(column, share): (&Column, &Option<_>)| match column.shape().rank() {
            1.. if share.is_some() || copied(column).is_some() => {
                Tensor::zeros(column.dtype(), column.shape().with(0, self.chunk_rows))
            }
            _ => column.blank(),
        };
        self.loaded.columns.iter().zip(&self.shares).map(buffer).collect()
    }

    /// Puts the next rows into `buffers`, alone or on the threads of `copiers`. What is not needed stays as it was.
    pub fn fill(&mut self, buffers: &mut [Tensor], copiers: Option<&Context>) -> Result<()> {
        let Self { loaded, batch_rows, chunk_rows, shares, order, rows, stretches } = self;
        order.take(*chunk_rows, rows);
        let fetch =
            |column: &Column, rows: &[usize]| column.fetch(rows, loaded.means.threads, &|row| loaded.place(row));
        for ((buffer, column), share) in buffers.iter_mut().zip(&loaded.columns).zip(&*shares) {
            if column.shape().rank() == 0 {
                continue;
            }
            stretches.clear();
            match share {
                None => stretches.push(0..rows.len()),
                Some(shares) => stretches.extend(
                    Batching { rows: rows.len(), size: *batch_rows }.batches(rows.len()).map(|batch| {
                        let own = &shares[usize::from(batch.len() < *batch_rows)];
                        batch.start + own.start.min(batch.len())..batch.start + own.end.min(batch.len())
                    }),
                ),
            }
            let width = column.shape().iter().skip(1).product::<usize>() * column.dtype().size();
            if let Some(source) = copied(column) {
                for stretch in stretches.iter().filter(|_| width > 0) {
                    let target = &mut buffer.bytes_mut()?[stretch.start * width..stretch.end * width];
                    copy_rows(source.bytes(), &rows[stretch.clone()], width, target, copiers);
                }
            } else if share.is_none() {
                // The old chunk goes before the new one comes.
                *buffer = column.blank()?;
                *buffer = fetch(column, rows)?;
            } else {
                let own = fetch(
                    column,
                    &Vec::from_iter(stretches.iter().flat_map(|stretch| &rows[stretch.clone()]).copied()),
                )?;
                let (target, mut rest) = (buffer.bytes_mut()?, own.bytes());
                for stretch in stretches.iter() {
                    let next;
                    (next, rest) = rest.split_at(stretch.len() * width);
                    target[stretch.start * width..stretch.end * width].copy_from_slice(next);
                }
            }
        }
        Ok(())
    }
}

/// A column whose rows only need copying.
fn copied(column: &Column) -> Option<&Tensor> {
    column.resident().filter(|tensor| tensor.dtype() != DType::String)
}

/// Copies these rows of `width` bytes each into `target`, alone or on the threads of `copiers`.
pub fn copy_rows(source: &[u8], rows: &[usize], width: usize, target: &mut [u8], copiers: Option<&Context>) {
    let piece_rows = PIECE_BYTES.div_ceil(width);
    let pieces = Mutex::new(target.chunks_mut(piece_rows * width).zip(rows.chunks(piece_rows)));
    let copy_piece = || {
        let Some((piece, rows)) = pieces.lock().next() else { return };
        let pairs = piece.chunks_exact_mut(width).zip(rows);
        pairs.for_each(|(target, row)| target.copy_from_slice(&source[row * width..][..width]));
    };
    let count = rows.len().div_ceil(piece_rows);
    match copiers.filter(|_| count > 1) {
        Some(copiers) => copiers.share(count, &copy_piece),
        None => (0..count).for_each(|_| copy_piece()),
    }
}
