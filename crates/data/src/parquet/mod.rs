//! Parquet files. Each leaf of the schema is a column, and lists in it must have one shape.

mod column;
mod values;

use std::io::BufReader;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, FileReader, Length, SerializedFileReader};
use parquet::schema::types::Type;
use ringstep_format::proto::Bytes;
use ringstep_tensor::{Context, DType, Result, Shape, Tensor, error};

use self::column::Column;
use crate::block::{Pieces, pieces, ready};
use crate::file::Extent;
use crate::source::Reader;
use crate::{Block, Field, Pace, damaged, for_each};

/// Each column costs something for each block, so these blocks are larger than those of row-wise formats.
const BLOCK_FACTOR: usize = 4;

impl Length for Extent {
    fn len(&self) -> u64 {
        self.length()
    }
}

impl ChunkReader for Extent {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(1 << 10, self.part(start, u64::MAX)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if self.part(start, length as u64).length() < length as u64 {
            return Err(ParquetError::EOF("a part lies beyond the end of the file".into()));
        }
        let mut bytes = vec![0; length];
        self.fill_at(&mut bytes, start)?;
        Ok(bytes.into())
    }
}

/// Calls the library, which answers some damaged files with a panic.
fn guarded<T>(call: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|_| damaged("its parts contradict each other"))?.map_err(|cause| {
        match cause {
            ParquetError::NYI(what) => {
                error!(Unimplemented, "it uses a part of Parquet that is not supported ({what})")
            }
            cause => damaged(cause),
        }
    })
}

type File = Arc<SerializedFileReader<Extent>>;

pub struct Parquet {
    file: File,
    fields: Vec<Field>,
    /// Each field's index among the schema's leaves.
    leaves: Vec<usize>,
}

/// A leaf's name: its path through structs, without the levels that only spell out a list.
fn name_of(mut node: &Type, path: &[String]) -> String {
    let (mut parts, mut hidden) = (Vec::new(), 0usize);
    for part in path {
        parts.extend((hidden == 0).then_some(part.as_str()));
        let Some(child) = node.get_fields().iter().find(|child| child.name() == part) else { break };
        let is_list = child.get_basic_info().converted_type() == parquet::basic::ConvertedType::LIST;
        (node, hidden) = (child, if is_list { 2 } else { hidden.saturating_sub(1) });
    }
    parts.join(".")
}

impl Parquet {
    pub fn open(file: Extent) -> Result<Self> {
        let file = Arc::new(guarded(|| SerializedFileReader::new(file))?);
        let schema = file.metadata().file_metadata().schema_descr();
        let first_group = file.metadata().row_groups().iter().position(|group| group.num_rows() > 0);
        let (mut fields, mut leaves) = (Vec::new(), Vec::new());
        for (leaf, about) in schema.columns().iter().enumerate() {
            let name = match about.path().parts() {
                [name] => name.clone(),
                path => name_of(schema.root_schema(), path),
            };
            // pandas stores an index without a name so.
            if name.starts_with("__index_level_") {
                continue;
            }
            let row = match first_group.filter(|_| about.max_rep_level() > 0) {
                Some(group) => {
                    Column::open(&file, group, leaf)?.first_shape().context(|| format!("column `{name}`"))?
                }
                None => Shape::from_iter((0..about.max_rep_level()).map(|_| 0)),
            };
            fields.push(Field::new(name, values::dtype_of(about).unwrap_or(DType::String), row));
            leaves.push(leaf);
        }
        Ok(Self { file, fields, leaves })
    }
}

/// A scan's progress through the row groups.
struct Scan {
    file: File,
    wanted: Vec<(usize, Field)>,
    pace: Pace,
    groups: std::ops::Range<usize>,
    columns: Vec<Column>,
    /// The rows that the open group has left, and how many of them make a block.
    left: usize,
    block_rows: usize,
    /// The rows before the next block; `None` before the first.
    done: Option<usize>,
}

impl Scan {
    fn open_group(&mut self, group: usize) -> Result<()> {
        let about = self.file.metadata().row_group(group);
        self.left = usize::try_from(about.num_rows()).map_err(damaged)?;
        let row_bytes = |(leaf, field): &(usize, Field)| {
            let stored = about.columns().get(*leaf).map_or(0, |chunk| chunk.uncompressed_size().max(0) as usize);
            let element = if field.dtype == DType::String { size_of::<Vec<u8>>() } else { field.dtype.size() };
            (stored / self.left.max(1)).max(field.row.count() * element)
        };
        let row_bytes = self.wanted.iter().map(row_bytes).fold(1, usize::saturating_add);
        self.block_rows = (BLOCK_FACTOR * self.pace.block_bytes).div_ceil(row_bytes);
        self.columns.clear();
        for (leaf, _) in &self.wanted {
            self.columns.push(Column::open(&self.file, group, *leaf)?);
        }
        Ok(())
    }

    fn next(&mut self) -> Result<Option<Block>> {
        while self.left == 0 {
            match self.groups.next() {
                Some(group) => self.open_group(group)?,
                None if self.done.is_some() => return Ok(None),
                None => break,
            }
        }
        let (first, rows) = (self.done.unwrap_or(0), self.left.min(self.block_rows));
        let empty = |(_, field): &(usize, Field)| Tensor::zeros(field.dtype, [&[0], &field.row[..]].concat());
        let mut arrays = self.wanted.iter().map(empty).collect::<Result<Vec<_>>>()?;
        let jobs = self.columns.iter_mut().zip(&self.wanted).zip(&mut arrays);
        for_each(jobs, self.pace.threads, |((column, (_, field)), array)| {
            *array = column.read(first..first + rows, field)?;
            Ok(())
        })?;
        (self.left, self.done) = (self.left - rows, Some(first + rows));
        Ok(Some(Block::of_arrays(arrays, first)))
    }
}

impl Reader for Parquet {
    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn pieces(&self, wanted: &[usize], pace: Pace) -> Result<Pieces> {
        let wanted = wanted.iter().map(|&at| (self.leaves[at], self.fields[at].clone())).collect();
        let (file, groups) = (self.file.clone(), 0..self.file.num_row_groups());
        let mut scan = Scan { file, wanted, pace, groups, columns: Vec::new(), left: 0, block_rows: 0, done: None };
        Ok(pieces(move || Ok(scan.next()?.map(ready))))
    }
}

impl std::fmt::Debug for Parquet {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_list().entries(&self.fields).finish()
    }
}
