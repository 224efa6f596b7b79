//! JSON Lines: an object on each line, whose keys are the columns. Any other value is the only column.

mod column;
mod row;

use std::sync::Arc;

use ringstep_tensor::{DType, Error, MAX_RANK, Result, Shape, ensure, error};
use rustc_hash::FxHashMap;
use serde::de::DeserializeSeed;
use serde_json::Value;

use self::column::Column;
use self::row::Row;
use crate::block::{Piece, Pieces, pieces};
use crate::file::Extent;
use crate::source::Reader;
use crate::text::{Chunk, Chunks, after_last_line};
use crate::{Block, Content, FILL_IN, Field, Pace, Places};

/// The keys of this many rows are the columns, so that one that the first row lacks is still known to be missing.
const SAMPLE_ROWS: usize = 64;

#[derive(Debug)]
pub struct JsonLines {
    file: Extent,
    fields: Vec<Field>,
    has_keys: bool,
}

/// The lines that are not empty, with their numbers.
fn lines(text: &str, first: usize) -> impl Iterator<Item = (usize, &str)> {
    let mut start = 0;
    let ends = memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()).filter(|&at| !text[at..].starts_with("\r\n"));
    let lines = ends.chain([text.len()]).map(move |end| &text[std::mem::replace(&mut start, end + 1)..end]);
    (first..).zip(lines).filter(|(_, line)| !line.trim_ascii_start().is_empty())
}

fn malformed(line: usize, text: &str, cause: &serde_json::Error) -> Error {
    let whole = cause.to_string();
    let message = whole.rsplit_once(" at line ").map_or(&*whole, |(message, _)| message);
    if cause.is_data() {
        return error!(InvalidArgument, "line {line}, {message}");
    }
    let rest = text.get(cause.column().saturating_sub(1)..).unwrap_or_default();
    let advice = match rest.starts_with("NaN") {
        true => format!("NaN is a missing value; {FILL_IN}"),
        false => format!("{message}; JSON Lines has one whole value on each line"),
    };
    error!(InvalidArgument, "line {line}, character {}: {advice}", cause.column())
}

/// The dtype and shape that a value's first elements show; `None` if it is null.
fn form_of(mut value: &Value) -> Option<(DType, Shape)> {
    let mut shape = Shape::scalar();
    while let Value::Array(items) = value {
        shape.0.push(items.len());
        value = items.first().unwrap_or(&Value::Null);
    }
    (shape.rank() > 0 || !value.is_null())
        .then_some((if value.is_string() { DType::String } else { DType::F64 }, shape))
}

impl JsonLines {
    pub fn open(file: Extent) -> Result<Self> {
        let (head, _) = Chunks::head(&file)?;
        let (mut forms, mut positions, mut has_keys) = (Vec::new(), FxHashMap::default(), None);
        for (line, text) in lines(head.text()?, 1).take(SAMPLE_ROWS) {
            let value: Value = serde_json::from_str(text).map_err(|cause| malformed(line, text, &cause))?;
            let entries = match (value, has_keys) {
                (Value::Object(entries), None | Some(true)) => (has_keys.insert(true), entries).1,
                (Value::Array(items), _) if items.first().is_some_and(Value::is_object) => {
                    let advice = "write one object on each line, as pandas does with orient=\"records\", lines=True";
                    return Err(error!(InvalidArgument, "line {line} is a list of objects; {advice}"));
                }
                (value, None) => (has_keys.insert(false), [("1".into(), value)].into_iter().collect()).1,
                _ => continue,
            };
            for (key, value) in entries {
                let position = *positions.entry(key.clone()).or_insert(forms.len());
                forms.extend((position == forms.len()).then_some((key, None)));
                forms[position].1 = forms[position].1.take().or_else(|| form_of(&value));
            }
        }
        ensure!(has_keys.is_some(), "the file has no rows");
        let field = |(name, form): (String, Option<(DType, Shape)>)| {
            let (dtype, row) = form.unwrap_or((DType::F64, Shape::scalar()));
            ensure!(row.rank() < MAX_RANK, "the lists of `{name}` are nested deeper than {}", MAX_RANK - 1);
            row.check().map(|()| Field::new(name, dtype, row))
        };
        Ok(Self {
            file,
            fields: forms.into_iter().map(field).collect::<Result<_>>()?,
            has_keys: has_keys == Some(true),
        })
    }
}

/// The columns of a scan.
struct Wanted {
    fields: Vec<Field>,
    /// `None` if the rows are not objects.
    positions: Option<FxHashMap<String, usize>>,
}

impl Wanted {
    fn decode(&self, chunk: &Chunk) -> Result<Block> {
        let (mut columns, mut numbers) = (Vec::from_iter(self.fields.iter().map(Column::new)), Vec::new());
        for (line, text) in lines(chunk.text()?, chunk.line) {
            let mut parser = serde_json::Deserializer::from_str(text);
            let row = Row { columns: &mut columns, positions: self.positions.as_ref(), index: numbers.len() };
            row.deserialize(&mut parser).and_then(|()| parser.end()).map_err(|cause| malformed(line, text, &cause))?;
            numbers.push(line);
        }
        let content = Content::Arrays(columns.into_iter().map(Column::finish).collect::<Result<_>>()?);
        Ok(Block { content, places: Places::of_lines(numbers.into_iter()) })
    }
}

impl Reader for JsonLines {
    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn has_header(&self) -> bool {
        self.has_keys
    }

    fn pieces(&self, wanted: &[usize], pace: Pace) -> Result<Pieces> {
        let fields = Vec::from_iter(wanted.iter().map(|&at| self.fields[at].clone()));
        let positions = self.has_keys.then(|| fields.iter().map(|field| field.name.clone()).zip(0..).collect());
        let (wanted, mut chunks) = (Arc::new(Wanted { fields, positions }), Chunks::new(&self.file)?);
        Ok(pieces(move || {
            let (chunk, wanted) =
                (chunks.next(pace.block_bytes, |text| after_last_line(text, 0..text.len()))?, wanted.clone());
            Ok(chunk.map(|chunk| Box::new(move || wanted.decode(&chunk)) as Piece))
        }))
    }
}
