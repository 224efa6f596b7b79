//! Text files with one entry of a table on each line.

use ringstep_tensor::{Context, DType, Result, Tensor, bail, ensure, error};

use crate::Column;

const LINE_NUMBER: i64 = -1;
const WHOLE_LINE: i64 = -2;

/// How a file's lines become entries.
pub struct Vocabulary {
    /// The field of the key and that of the value, where -1 is the line's number and -2 the whole line.
    pub fields: [i64; 2],
    /// What stands between fields.
    pub delimiter: u8,
    /// How many lines to read, which the file must have; by default all.
    pub lines: Option<usize>,
    /// The number of the first line.
    pub offset: i64,
}

impl Vocabulary {
    /// The keys and the values, of these dtypes.
    pub fn read(&self, file: &[u8], dtypes: [DType; 2]) -> Result<[Tensor; 2]> {
        for (field, dtype) in self.fields.into_iter().zip(dtypes) {
            match field {
                LINE_NUMBER => ensure!(dtype == DType::I64, "a line's number is int64, not {dtype}"),
                WHOLE_LINE => ensure!(!dtype.is_float(), "a whole line cannot be {dtype}"),
                _ => ensure!(field >= 0, "there is no field {field}"),
            }
        }
        let (mut columns, mut line) = (dtypes.map(Column::new), Vec::new());
        let lines = file.split_inclusive(|&byte| byte == b'\n').take(self.lines.unwrap_or(usize::MAX));
        for (raw, number) in lines.zip(0i64..) {
            line.clear();
            line.extend(raw.iter().filter(|byte| !matches!(byte, b'\r' | b'\n')));
            if line.is_empty() && !raw.ends_with(b"\n") {
                break;
            }
            let mut pairs = self.fields.into_iter().zip(&mut columns);
            pairs
                .try_for_each(|(field, column)| self.append(&line, number, field, column))
                .context(|| format!("line {}", number + 1))?;
        }
        let found = columns[0].count();
        if let Some(expected) = self.lines.filter(|&expected| expected != found) {
            bail!(InvalidArgument, "it has {found} lines, but vocab_size is {expected}");
        }
        let [keys, values] = columns.map(Column::into_vector);
        Ok([keys?, values?])
    }

    fn append(&self, line: &[u8], number: i64, field: i64, column: &mut Column) -> Result<()> {
        ensure!(!line.is_empty(), "it is empty");
        let text = match field {
            LINE_NUMBER => {
                column.bytes.extend(number.wrapping_add(self.offset).to_le_bytes());
                return Ok(());
            }
            WHOLE_LINE => Some(line),
            _ => line.split(|&byte| byte == self.delimiter).nth(field as usize),
        };
        column.push_text(
            text.ok_or_else(|| error!(InvalidArgument, "it has fewer than {} fields", field as usize + 1))?,
        )?;
        // TensorFlow shifts an int32 that it reads as well, though no int64.
        if let (DType::I32, Some(last)) = (column.dtype(), column.bytes.last_chunk_mut()) {
            *last = i32::from_le_bytes(*last).wrapping_add(self.offset as i32).to_le_bytes();
        }
        Ok(())
    }
}
