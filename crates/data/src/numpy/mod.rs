//! NumPy's files: `.npy` holds one array, and `.npz` is a zip archive of them.

mod array;
mod header;
mod member;
mod write;

use std::path::Path;

use ringstep_tensor::{Context, Result, bail, ensure};

use self::array::Cursor;
pub use self::header::MAGIC;
use self::header::{Header, Item};
use self::member::Member;
pub use self::write::{check_strings, write_archive};
use crate::block::{Pieces, pieces, ready};
use crate::file::Extent;
use crate::source::Reader;
use crate::{Block, Field, Pace, Rows, for_each};

/// Any file may expand to this much, since small arrays of one value compress a thousandfold.
const FREE_BYTES: u64 = 1 << 30;
/// Beyond that, the ratio to the file's size. Sparse images reach about 10, and a zip bomb about 1000.
const MAX_EXPANSION: u64 = 256;

/// An array whose header has been read.
#[derive(Clone, Debug)]
struct Array {
    member: Member,
    header: Header,
    /// What messages call it.
    title: String,
}

impl Array {
    fn new(member: Member, title: String) -> Result<Self> {
        let header = Header::read(&mut member.open())?;
        let (shape, stored) = (&header.shape, member.length.saturating_sub(header.length));
        let needed = (shape.count() as u64).saturating_mul(header.item.size() as u64);
        if needed != stored {
            bail!(
                DataLoss,
                "its shape {shape} needs {needed} bytes, but it has {stored}, so it is truncated or corrupt"
            );
        }
        Ok(Self { member, header, title })
    }

    /// The memory that all of it takes.
    fn bytes(&self) -> u64 {
        let each = if let Item::Plain(_) = self.header.item { 0 } else { size_of::<Vec<u8>>() };
        self.member.length.saturating_add((self.header.shape.count() * each) as u64)
    }

    fn rows(&self) -> Option<usize> {
        self.header.shape.first().copied()
    }
}

#[derive(Debug)]
pub struct Numpy {
    arrays: Vec<Array>,
    fields: Vec<Field>,
}

impl Numpy {
    pub fn open(path: &Path, file: Extent) -> Result<Self> {
        let members = match file.head()?.starts_with(MAGIC) {
            true => vec![(path.file_stem().unwrap_or_default().to_string_lossy().into_owned(), Member::whole(&file))],
            false => Member::of_archive(&file)?,
        };
        let (mut arrays, mut fields) = (Vec::new(), Vec::new());
        let mut budget = Some(file.length().saturating_mul(MAX_EXPANSION).saturating_add(FREE_BYTES));
        for (name, member) in members {
            let (title, is_archived) = (format!("array `{name}`"), member.is_archived());
            let array = Array::new(member, title.clone());
            let array = if is_archived { array.context(|| title) } else { array }?;
            budget = budget.and_then(|left| left.checked_sub(array.bytes()));
            if budget.is_none() {
                bail!(
                    ResourceExhausted,
                    "`{name}` needs {} bytes, and a file may expand only to 1 GiB plus {MAX_EXPANSION} times its size; \
                     if the data is real, save it with numpy.savez",
                    array.bytes()
                );
            }
            fields.push(Field::new(name, array.header.item.dtype(), array.header.shape.get(1..).unwrap_or(&[])));
            arrays.push(array);
        }
        Ok(Self { arrays, fields })
    }

    fn bytes(&self, wanted: &[usize]) -> usize {
        wanted.iter().map(|&at| self.arrays[at].bytes()).sum::<u64>() as usize
    }
}

impl Reader for Numpy {
    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn in_place(&self, field: usize, wanted: &[usize], pace: Pace) -> Option<Rows> {
        let Array { member, header, .. } = &self.arrays[field];
        let Item::Plain(dtype) = header.item else { return None };
        let is_usable = !header.big_endian && !header.is_column_major() && header.shape.rank() > 0;
        let elements = member.stored().filter(|_| is_usable && self.bytes(wanted) > pace.whole_bytes)?;
        Some(Rows::on_disk(dtype, header.shape.clone(), elements.part(header.length, u64::MAX), None))
    }

    fn pieces(&self, wanted: &[usize], pace: Pace) -> Result<Pieces> {
        let (arrays, bytes) = (Vec::from_iter(wanted.iter().map(|&at| &self.arrays[at])), self.bytes(wanted));
        let rows = arrays.iter().find_map(|array| array.rows()).unwrap_or(0);
        let block_rows =
            if bytes <= pace.whole_bytes { usize::MAX } else { pace.block_bytes.div_ceil(bytes / rows.max(1) + 1) };
        for array in arrays.iter().filter(|_| bytes > pace.whole_bytes) {
            let own = array.rows().unwrap_or(rows);
            ensure!(own == rows, "the {} has {own} rows but another has {rows}; they must have as many", array.title);
        }
        let mut cursors =
            arrays.into_iter().map(|array| Cursor::new(array.clone(), block_rows)).collect::<Result<Vec<_>>>()?;
        let mut starts = (0..rows.max(1)).step_by(block_rows);
        // Small arrays are not worth a thread.
        let threads =
            if bytes.min(pace.whole_bytes) < pace.block_bytes || bytes > pace.whole_bytes { 1 } else { pace.threads };
        Ok(pieces(move || {
            let Some(first) = starts.next() else { return Ok(None) };
            let mut parts = vec![None; cursors.len()];
            for_each(cursors.iter_mut().zip(&mut parts), threads, |(cursor, part)| {
                cursor.next().map(|next| *part = Some(next))
            })?;
            Ok(Some(ready(Block::of_arrays(parts.into_iter().flatten().collect(), first))))
        }))
    }
}
