//! Collecting rows in memory while there is room, and in a scratch file after that.

use std::fs::File;
use std::io::{BufWriter, Write};

use ringstep_tensor::{Context, DType, Result, Shape, Tensor, ensure, error};

use crate::Rows;
use crate::file::{BUFFER_BYTES, Extent, scratch_file, scratch_place};

/// About what the heap spends on a string or a tensor beside its elements.
const STRING_OVERHEAD: usize = 48;
const TENSOR_OVERHEAD: usize = 256;

/// About how much memory a tensor takes.
pub fn held_bytes(tensor: &Tensor) -> usize {
    if tensor.dtype() != DType::String {
        return TENSOR_OVERHEAD + tensor.bytes().len();
    }
    tensor.strings().into_iter().flatten().fold(TENSOR_OVERHEAD, |sum, string| sum + STRING_OVERHEAD + string.len())
}

/// Rows of one dtype and shape that arrive in parts.
#[derive(Default)]
pub struct Spool {
    /// Of all the parts together.
    form: Option<(DType, Shape)>,
    held: Vec<Tensor>,
    spilled: Option<Spilled>,
}

struct Spilled {
    elements: BufWriter<File>,
    /// For strings, where each one starts in `elements`, and where the last one ends.
    bounds: Option<BufWriter<File>>,
    written: u64,
}

impl Spilled {
    fn new(dtype: DType) -> Result<Self> {
        let open = || scratch_file().map(|file| BufWriter::with_capacity(BUFFER_BYTES, file));
        let mut bounds = (dtype == DType::String).then(open).transpose()?;
        bounds.iter_mut().try_for_each(|bounds| bounds.write_all(&0u64.to_ne_bytes()))?;
        Ok(Self { elements: open()?, bounds, written: 0 })
    }

    fn write(&mut self, part: &Tensor) -> Result<()> {
        let Some(bounds) = &mut self.bounds else { return Ok(self.elements.write_all(part.bytes())?) };
        for string in part.strings()? {
            self.elements.write_all(string)?;
            self.written += string.len() as u64;
            bounds.write_all(&self.written.to_ne_bytes())?;
        }
        Ok(())
    }
}

impl Spool {
    /// Adds rows. `room` is the memory that spools may still take. A scalar stands for all rows, and must not change.
    pub fn push(&mut self, part: Tensor, room: &mut usize) -> Result<()> {
        let (dtype, shape) = (part.dtype(), part.shape());
        match &mut self.form {
            None => self.form = Some((dtype, shape.clone())),
            Some((_, known)) if known.rank() == 0 => {
                ensure!(self.held[0] == part, "it is a scalar that changes from {:?} to {part:?}", self.held[0]);
                return Ok(());
            }
            Some((known_dtype, known)) => {
                let agrees = *known_dtype == dtype && known.get(1..) == shape.get(1..);
                ensure!(agrees, "rows of {dtype} {shape} cannot be joined to earlier ones of {known_dtype} {known}");
                known[0] += shape[0];
            }
        }
        let bytes = held_bytes(&part);
        if shape.rank() == 0 || (self.spilled.is_none() && bytes <= *room) {
            *room = room.saturating_sub(bytes);
            self.held.push(part);
            return Ok(());
        }
        let spilled = match &mut self.spilled {
            Some(spilled) => spilled,
            none => none.insert(Spilled::new(dtype)?),
        };
        *room += self.held.iter().map(held_bytes).sum::<usize>();
        self.held.drain(..).chain([part]).try_for_each(|part| spilled.write(&part)).context(scratch_place)
    }

    /// All the rows. There must have been a part, if only an empty one.
    pub fn finish(mut self) -> Result<Rows> {
        let (dtype, shape) = self.form.ok_or_else(|| error!(Internal, "a spool has no parts"))?;
        let Some(Spilled { elements, bounds, .. }) = self.spilled else {
            let whole = if self.held.len() == 1 { self.held.remove(0) } else { Tensor::concat_rows(&self.held)? };
            return Ok(whole.into());
        };
        let close = |file: BufWriter<File>| {
            Extent::of(file.into_inner().map_err(|cause| cause.into_error()).context(scratch_place)?)
        };
        Ok(Rows::on_disk(dtype, shape, close(elements)?, bounds.map(close).transpose()?))
    }
}
