//! Copying rows in an order that depends on the seed and the epoch alone.

use parking_lot::Mutex;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use ringstep_runtime::Context;
use ringstep_tensor::{DType, Result, Tensor};

/// How much one thread copies at a time.
const PIECE_BYTES: usize = 64 << 10;

/// Fills `order` with a permutation of its indices.
///
/// A library's shuffle may change between its versions. ChaCha's stream cannot, so a seed keeps its meaning.
fn permute(order: &mut [usize], seed: u64, epoch: u64) {
    let mut key = [0; 32];
    key[..8].copy_from_slice(&seed.to_le_bytes());
    let mut generator = ChaCha8Rng::from_seed(key);
    generator.set_stream(epoch);
    for index in 0..order.len() {
        let other = ((u128::from(generator.next_u64()) * (index as u128 + 1)) >> 64) as usize;
        order[index] = order[other];
        order[other] = index;
    }
}

/// Walks through one shuffled epoch after another, a chunk of rows at a time.
pub struct Shuffler<'a> {
    tensors: &'a [Tensor],
    chunk_rows: usize,
    seed: u64,
    epoch: u64,
    order: Vec<usize>,
    /// How many rows of this epoch were taken.
    taken: usize,
}

impl<'a> Shuffler<'a> {
    pub fn new(tensors: &'a [Tensor], rows: usize, chunk_rows: usize, seed: u64, epoch: usize, taken: usize) -> Self {
        let (mut order, epoch) = (vec![0; rows], epoch as u64);
        permute(&mut order, seed, epoch);
        Self { tensors, chunk_rows, seed, epoch, order, taken }
    }

    /// Room for one chunk.
    pub fn buffers(&self) -> Result<Vec<Tensor>> {
        let buffer = |tensor: &Tensor| match tensor.shape().rank() {
            0 => Ok(tensor.clone()),
            _ => Tensor::zeros(tensor.dtype(), tensor.shape().with(0, self.chunk_rows)),
        };
        self.tensors.iter().map(buffer).collect()
    }

    /// Copies the next rows into `buffers`, alone or on the threads of `copiers`. An epoch's last chunk may leave their
    /// end as it was.
    pub fn fill(&mut self, buffers: &mut [Tensor], copiers: Option<&Context>) -> Result<()> {
        if self.taken == self.order.len() {
            (self.epoch, self.taken) = (self.epoch + 1, 0);
            permute(&mut self.order, self.seed, self.epoch);
        }
        let rows = &self.order[self.taken..self.order.len().min(self.taken + self.chunk_rows)];
        self.taken += rows.len();
        for (buffer, tensor) in buffers.iter_mut().zip(self.tensors) {
            if tensor.shape().rank() == 0 || tensor.count() == 0 {
                continue;
            }
            let width = tensor.count() / self.order.len();
            if tensor.dtype() == DType::String {
                let strings = tensor.strings()?;
                let picked = rows.iter().flat_map(|row| &strings[row * width..][..width]).cloned().collect();
                *buffer = Tensor::from_strings(tensor.shape().with(0, rows.len()), picked)?;
            } else {
                let (source, width) = (tensor.bytes(), width * tensor.dtype().size());
                let piece_rows = PIECE_BYTES.div_ceil(width);
                let pieces =
                    Mutex::new(buffer.bytes_mut()?.chunks_mut(piece_rows * width).zip(rows.chunks(piece_rows)));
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
        }
        Ok(())
    }
}
