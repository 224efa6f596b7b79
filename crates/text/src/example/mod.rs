//! Reading the features of `tf.train.Example` and `tf.train.SequenceExample` records into columns.

mod json;
mod wire;

use foldhash::HashMap;
use ringstep_tensor::{ByteString, Context, DType, PartialShape, Result, Shape, Tensor, bail, ensure};

pub use self::json::from_json;
use crate::parts::{Share, in_parts};
use crate::{Column, check_size, quoted};

const RECORDS_PER_PART: usize = 512;

/// What the result of reading a feature looks like.
pub enum Layout {
    /// Each record gives a tensor of this shape, or else `default`, unless that is empty. If the first size is unknown,
    /// records give any number of rows, and `default` is the element that pads them.
    #[allow(missing_docs)]
    Dense { shape: PartialShape, default: Tensor },
    /// Each step of a sequence gives a tensor of this shape.
    #[allow(missing_docs)]
    DenseSteps { shape: Shape, may_be_absent: bool },
    /// Any number of values.
    Ragged,
}

/// A feature to read.
#[allow(missing_docs)]
pub struct Wanted {
    pub name: Vec<u8>,
    pub dtype: DType,
    pub layout: Layout,
}

/// The values of one feature in all records.
pub struct Found {
    /// A vector if the layout is ragged, and else a tensor whose first axis is the records.
    pub values: Tensor,
    /// Where the values of each record, or of each step of a sequence, begin, and the last end.
    pub splits: Vec<usize>,
    /// For sequences, where the steps of each record begin, and the last end.
    pub steps: Vec<usize>,
}

struct Reader<'a> {
    wanted: &'a Wanted,
    column: Column,
    splits: Vec<usize>,
    steps: Vec<usize>,
    /// The number of values in one dense row, and whether a record has exactly one such row.
    row: Option<(usize, bool)>,
}

/// Reads the features of examples, or the context of sequences, in which an empty list counts as absent.
pub fn read_features(records: &[ByteString], wanted: &[Wanted], is_context: bool, share: Share) -> Result<Vec<Found>> {
    read(records, 1, wanted, share, |reader, feature| reader.feature(feature, is_context))
}

/// Reads the feature lists of sequences.
pub fn read_sequences(records: &[ByteString], wanted: &[Wanted], share: Share) -> Result<Vec<Found>> {
    read(records, 2, wanted, share, Reader::sequence)
}

fn read<'a>(
    records: &[ByteString],
    field: u64,
    wanted: &'a [Wanted],
    share: Share,
    take: impl Fn(&mut Reader<'a>, Option<&[u8]>) -> Result<()> + Sync,
) -> Result<Vec<Found>> {
    let place = |wanted: &Wanted| format!("the feature {}", quoted(&wanted.name));
    let reader = |wanted| Reader::new(wanted, records.len()).context(|| place(wanted));
    let slots: HashMap<_, _> = wanted.iter().enumerate().map(|(slot, wanted)| (&wanted.name[..], slot)).collect();
    let own_slots = Vec::from_iter(wanted.iter().map(|wanted| slots[&wanted.name[..]]));
    let parts = in_parts(share, [records.len(), RECORDS_PER_PART], |own| {
        let (mut readers, mut latest) =
            (wanted.iter().map(reader).collect::<Result<Vec<_>>>()?, vec![None; wanted.len()]);
        for number in own {
            latest.fill(None);
            let note = |name, value| slots.get(name).into_iter().for_each(|&slot| latest[slot] = Some(value));
            wire::for_each_entry(&records[number], field, note).context(|| format!("record {number}"))?;
            for (reader, &slot) in readers.iter_mut().zip(&own_slots) {
                take(reader, latest[slot]).context(|| format!("record {number}: {}", place(reader.wanted)))?;
            }
        }
        Ok(readers)
    })?;
    let whole = parts.into_iter().reduce(|mut readers, later| {
        readers.iter_mut().zip(later).for_each(|(reader, later)| reader.append(later));
        readers
    });
    whole.into_iter().flatten().map(|reader| reader.finish(records.len())).collect()
}

impl<'a> Reader<'a> {
    fn new(wanted: &'a Wanted, records: usize) -> Result<Self> {
        ensure!(matches!(wanted.dtype, DType::F32 | DType::I64 | DType::String), "it cannot be {}", wanted.dtype);
        let row = match &wanted.layout {
            Layout::Ragged => None,
            Layout::DenseSteps { shape, .. } => Some((shape.count(), true)),
            Layout::Dense { shape, default } => {
                let (row, is_fixed) = row_shape(shape)?;
                let fits =
                    if is_fixed { default.count() == 0 || *default.shape() == row } else { default.count() == 1 };
                ensure!(fits, "a default of shape {} does not fit the shape {shape}", default.shape());
                let bytes = default.strings().map_or(default.byte_len(), |all| all.iter().map(|text| text.len()).sum());
                check_size(0, records.saturating_mul(bytes))?;
                Some((row.count(), is_fixed))
            }
        };
        Ok(Self { wanted, column: Column::new(wanted.dtype), splits: vec![0], steps: vec![0], row })
    }

    /// Takes over what was read from the records that follow.
    fn append(&mut self, later: Self) {
        let (values, steps) = (self.column.count(), self.splits.len() - 1);
        self.splits.extend(later.splits[1..].iter().map(|split| values + split));
        self.steps.extend(later.steps[1..].iter().map(|step| steps + step));
        self.column.append(later.column);
    }

    /// Ends the values of one record or step.
    fn close(&mut self) -> Result<()> {
        let count = self.column.count() - self.splits[self.splits.len() - 1];
        match self.row {
            Some((row, true)) => ensure!(count == row, "it has {count} values, not {row}"),
            Some((row, false)) => ensure!(count.is_multiple_of(row), "its {count} values do not make rows of {row}"),
            None => {}
        }
        self.splits.push(self.column.count());
        Ok(())
    }

    fn feature(&mut self, feature: Option<&[u8]>, is_context: bool) -> Result<()> {
        let before = self.column.count();
        let has_list = wire::append(feature.unwrap_or_default(), &mut self.column)?;
        let is_absent = !has_list || (is_context && self.column.count() == before);
        if let (Layout::Dense { default, .. }, Some((row, true)), true) = (&self.wanted.layout, self.row, is_absent) {
            ensure!(default.count() == row, "it is required, but missing");
            self.column.extend(default);
        }
        self.close()
    }

    fn sequence(&mut self, list: Option<&[u8]>) -> Result<()> {
        let is_required = matches!(self.wanted.layout, Layout::DenseSteps { may_be_absent: false, .. });
        ensure!(list.is_some() || !is_required, "it is required, but missing");
        wire::for_each(list.unwrap_or_default(), 1, |step| {
            wire::append(step, &mut self.column).and_then(|_| self.close())
        })?;
        self.steps.push(self.splits.len() - 1);
        Ok(())
    }

    fn finish(self, records: usize) -> Result<Found> {
        let Self { wanted, column, splits, steps, .. } = self;
        let values = match &wanted.layout {
            Layout::Ragged => column.into_vector()?,
            Layout::DenseSteps { shape, .. } => {
                let splits = Vec::from_iter(steps.iter().map(|&step| splits[step]));
                padded(column, &splits, longest(&steps), shape, &Tensor::zeros(wanted.dtype, [])?)?
            }
            Layout::Dense { shape, default } => match row_shape(shape)? {
                (row, true) => column.into_tensor([&[records], &row[..]].concat())?,
                (row, false) => padded(column, &splits, longest(&splits) / row.count().max(1), &row, default)?,
            },
        };
        Ok(Found { values, splits, steps })
    }
}

/// The known sizes, and whether those are all.
fn row_shape(shape: &PartialShape) -> Result<(Shape, bool)> {
    let after_first = || shape.0.as_ref()?.iter().skip(1).copied().collect::<Option<Shape>>();
    match (shape.known(), after_first()) {
        (Some(all), _) => Ok((all, true)),
        (None, Some(row)) => Ok((row, false)),
        _ => bail!(InvalidArgument, "only the first size of the shape {shape} may be unknown"),
    }
}

/// The length of the longest row.
pub fn longest(splits: &[usize]) -> usize {
    splits.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0)
}

/// The values of each record, filled up to `rows` rows.
fn padded(mut values: Column, splits: &[usize], rows: usize, row: &Shape, padding: &Tensor) -> Result<Tensor> {
    let shape = Shape::from([&[splits.len() - 1, rows], &row[..]].concat());
    shape.check()?;
    let (width, size) = (rows * row.count(), values.dtype().size());
    if let Ok([padding]) = padding.strings() {
        check_size(shape.count(), shape.count().saturating_mul(padding.len()))?;
        let (mut all, mut given) = (Vec::with_capacity(shape.count()), values.strings.drain(..));
        for (record, bounds) in splits.windows(2).enumerate() {
            all.extend(given.by_ref().take(bounds[1] - bounds[0]));
            all.resize((record + 1) * width, padding.clone());
        }
        return Tensor::from_strings(shape, all);
    }
    Tensor::filled_by(values.dtype(), shape, |all| {
        for (record, bounds) in all.chunks_exact_mut((width * size).max(1)).zip(splits.windows(2)) {
            let (given, rest) = record.split_at_mut((bounds[1] - bounds[0]) * size);
            given.copy_from_slice(&values.bytes[bounds[0] * size..bounds[1] * size]);
            rest.chunks_exact_mut(size).for_each(|element| element.copy_from_slice(padding.bytes()));
        }
        Ok(())
    })
}
