//! The elements of one NumPy array.

use std::io::{Read, Write};

use ringstep_tensor::{DType, Result, Shape, Tensor, bail, dispatch, ensure, error};

use super::Budget;
use super::header::{self, Header, Item};

/// Read in pieces of this size, so that the archive's checksum finds its bytes in the second-level cache.
const CHUNK_BYTES: usize = 256 << 10;

/// Reads an `.npy` file or archive member of `length` bytes, to its end.
pub fn read(mut file: impl Read, length: u64, budget: &mut Budget) -> Result<Tensor> {
    let (header, header_length) = Header::read(&mut file)?;
    let (shape, stored) = (&header.shape, length.saturating_sub(header_length));
    let needed = (shape.count() as u64).saturating_mul(header.item.size() as u64);
    if needed != stored {
        bail!(DataLoss, "its shape {shape} needs {needed} bytes, but it has {stored}, so it is truncated or corrupt");
    }
    budget.spend(needed)?;

    let mut source = Source { file, swapped_word: header.big_endian.then_some(header.item.word_size()) };
    let tensor = if let Item::Plain(dtype) = header.item {
        let mut tensor = Tensor::zeros(dtype, shape)?;
        tensor.bytes_mut()?.chunks_mut(CHUNK_BYTES).try_for_each(|chunk| source.fill(chunk))?;
        tensor
    } else {
        budget.spend((shape.count() * size_of::<Vec<u8>>()) as u64)?;
        source.strings(header.item, shape)?
    };
    source.finish()?;
    if header.fortran_order && shape.rank() > 1 { to_row_major(&tensor) } else { Ok(tensor) }
}

struct Source<R> {
    file: R,
    swapped_word: Option<usize>,
}

fn damaged(cause: std::io::Error) -> ringstep_tensor::Error {
    error!(DataLoss, "it is truncated or corrupt ({cause})")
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
                strings.push(if let Item::Characters(_) = item { utf8_from_utf32(text)? } else { text.to_vec() });
            }
        }
        Tensor::from_strings(shape, strings)
    }

    /// An archive compares its checksum only when a read finds the end.
    fn finish(mut self) -> Result<()> {
        match self.file.read(&mut [0]).map_err(damaged)? {
            0 => Ok(()),
            _ => bail!(DataLoss, "it is longer than the archive says, so it is corrupt"),
        }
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
        let mut strings = vec![Vec::new(); shape.count()];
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

/// Writes a tensor as an `.npy` file.
pub fn write(out: &mut impl Write, tensor: &Tensor) -> Result<()> {
    match tensor.dtype() {
        // NumPy has no bfloat16, and float32 holds each value exactly.
        DType::BF16 => write(out, &tensor.cast(DType::F32)?),
        DType::String => {
            let strings = tensor.strings()?;
            let survives = strings.iter().all(|string| string.last() != Some(&0));
            ensure!(survives, "a string ends in a zero byte, which NumPy's string arrays would drop");
            let width = strings.iter().map(Vec::len).fold(1, usize::max);
            out.write_all(&header::encode(Item::Bytes(width), tensor.shape()))?;
            let padding = vec![0; width];
            let mut pieces = strings.iter().flat_map(|string| [string, &padding[string.len()..]]);
            Ok(pieces.try_for_each(|piece| out.write_all(piece))?)
        }
        dtype => {
            out.write_all(&header::encode(Item::Plain(dtype), tensor.shape()))?;
            Ok(tensor.bytes().chunks(CHUNK_BYTES).try_for_each(|chunk| out.write_all(chunk))?)
        }
    }
}
