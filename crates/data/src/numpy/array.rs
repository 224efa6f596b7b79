//! The elements of one NumPy array.

use std::io::{self, Read};

use ringstep_tensor::{ByteString, Context, DType, Result, Shape, Tensor, bail, dispatch, error};

use super::Array;
use super::header::{Header, Item};
use crate::damaged;
use crate::file::{Extent, Stream, scratch_file, scratch_place};

/// Read in pieces of this size, so that the archive's checksum finds its bytes in the second-level cache.
pub const CHUNK_BYTES: usize = 256 << 10;

/// Gives an array's rows block by block.
pub struct Cursor {
    array: Array,
    block_rows: usize,
    done: usize,
    elements: Elements,
}

enum Elements {
    InOrder(Stream),
    /// In Fortran's order, where each block has a stretch of each column.
    ByColumn(Extent),
    /// Every block has it.
    Scalar(Tensor),
}

impl Cursor {
    pub fn new(array: Array, block_rows: usize) -> Result<Self> {
        let (member, mut stream) = (&array.member, array.member.open());
        let header = Header::read(&mut stream)?;
        let elements = if !header.is_column_major() || header.shape[0] <= block_rows {
            Elements::InOrder(stream)
        } else if let Some(stored) = member.stored() {
            if member.is_archived() {
                io::copy(&mut stream, &mut io::sink()).map_err(damaged)?;
            }
            Elements::ByColumn(stored.part(header.length, u64::MAX))
        } else {
            let mut inflated = scratch_file()?;
            io::copy(&mut stream.take(member.length), &mut inflated).context(scratch_place)?;
            Elements::ByColumn(Extent::of(inflated)?)
        };
        Ok(Self { array, block_rows, done: 0, elements })
    }

    pub fn next(&mut self) -> Result<Tensor> {
        self.read().context(|| &self.array.title)
    }

    fn read(&mut self) -> Result<Tensor> {
        let (header, total) = (&self.array.header, self.array.rows().unwrap_or(0));
        let (first, count) = (self.done, self.block_rows.min(total - self.done));
        let shape = if header.shape.rank() > 0 { header.shape.with(0, count) } else { Shape::scalar() };
        self.done += count;
        let tensor = match &mut self.elements {
            Elements::Scalar(value) => value.clone(),
            Elements::InOrder(stream) => {
                let tensor = read_elements(&mut *stream, header, &shape)?;
                // An archive compares its checksum only when a read finds the end.
                if self.done == total && stream.read(&mut [0]).map_err(damaged)? > 0 {
                    bail!(DataLoss, "it is longer than the archive says, so it is corrupt");
                }
                tensor
            }
            Elements::ByColumn(file) => {
                let (size, mut bytes) = (header.item.size(), vec![0; shape.count() * header.item.size()]);
                for (column, stretch) in bytes.chunks_mut((count * size).max(1)).enumerate() {
                    file.fill_at(stretch, ((column * total + first) * size) as u64).map_err(damaged)?;
                }
                read_elements(&bytes[..], header, &shape)?
            }
        };
        if shape.rank() == 0 {
            self.elements = Elements::Scalar(tensor.clone());
        }
        Ok(tensor)
    }
}

fn read_elements(file: impl Read, header: &Header, shape: &Shape) -> Result<Tensor> {
    let mut source = Source { file, swapped_word: header.big_endian.then_some(header.item.word_size()) };
    let tensor = if let Item::Plain(dtype) = header.item {
        Tensor::filled_by(dtype, shape.clone(), |bytes| {
            bytes.chunks_mut(CHUNK_BYTES).try_for_each(|chunk| source.fill(chunk))
        })?
    } else {
        source.strings(header.item, shape)?
    };
    if header.is_column_major() { to_row_major(&tensor) } else { Ok(tensor) }
}

struct Source<R> {
    file: R,
    swapped_word: Option<usize>,
}

impl<R: Read> Source<R> {
    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.file.read_exact(bytes).map_err(damaged)?;
        if let Some(word) = self.swapped_word {
            bytes.chunks_exact_mut(word).for_each(<[u8]>::reverse);
        }
        Ok(())
    }

    fn strings(&mut self, item: Item, shape: &Shape) -> Result<Tensor> {
        if item.size() == 0 {
            return Tensor::zeros(DType::String, shape);
        }
        let (mut strings, mut buffer) = (Vec::new(), Vec::new());
        while strings.len() < shape.count() {
            buffer.resize(CHUNK_BYTES.div_ceil(item.size()).min(shape.count() - strings.len()) * item.size(), 0);
            self.fill(&mut buffer)?;
            for padded in buffer.chunks_exact(item.size()) {
                let used = padded.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
                let text = &padded[..used.next_multiple_of(item.word_size())];
                strings.push(if let Item::Characters(_) = item { utf8_from_utf32(text)?.into() } else { text.into() });
            }
        }
        Tensor::from_strings(shape, strings)
    }
}

fn utf8_from_utf32(bytes: &[u8]) -> Result<Vec<u8>> {
    let text: Option<String> =
        bytes.as_chunks().0.iter().map(|&word| char::from_u32(u32::from_le_bytes(word))).collect();
    Ok(text.ok_or_else(|| error!(InvalidArgument, "it holds a string that is not valid Unicode"))?.into_bytes())
}

/// Reorders a tensor whose elements were stored with the first axis varying fastest.
fn to_row_major(tensor: &Tensor) -> Result<Tensor> {
    let shape = tensor.shape();
    if tensor.dtype() == DType::String {
        let mut strings = vec![ByteString::default(); shape.count()];
        reorder(tensor.strings()?, 1, &mut strings, shape);
        return Tensor::from_strings(shape, strings);
    }
    let mut result = Tensor::zeros(tensor.dtype(), shape)?;
    dispatch!(plain tensor.dtype(), T => reorder(tensor.values::<T>()?, 1, result.values_mut()?, shape), else ());
    Ok(result)
}

/// `stride` is the distance in `source` between neighbours along the first of `sizes`.
fn reorder<T: Clone>(source: &[T], stride: usize, target: &mut [T], sizes: &[usize]) {
    match sizes {
        [size, inner @ ..] if !inner.is_empty() && !target.is_empty() => {
            for (at, part) in target.chunks_exact_mut(target.len() / size).enumerate() {
                reorder(&source[at * stride..], stride * size, part, inner);
            }
        }
        _ => target.iter_mut().zip(source.iter().step_by(stride)).for_each(|(slot, value)| slot.clone_from(value)),
    }
}
