//! The features of `tf.Example` records as columns.

use std::collections::BTreeMap;

use ringstep_format::proto::{Bytes, Example, Feature, FeatureKind, Message};
use ringstep_tensor::{ByteString, Context, DType, Result, Shape, Tensor, bail, ensure, error};

use super::framing::Records;
use crate::{Block, Content, FILL_IN, Field, Places};

fn features(record: Bytes) -> Option<BTreeMap<String, Feature>> {
    Example::decode(record).ok().map(|example| example.features.unwrap_or_default().feature)
}

fn form_of(kind: &FeatureKind) -> (DType, usize) {
    match kind {
        FeatureKind::BytesList(list) => (DType::String, list.value.len()),
        FeatureKind::FloatList(list) => (DType::F32, list.value.len()),
        FeatureKind::Int64List(list) => (DType::I64, list.value.len()),
    }
}

/// The features that these records have, in the order of their names; none if they are not examples.
pub fn fields_of(records: &Records) -> Result<Vec<Field>> {
    let mut forms = BTreeMap::new();
    for record in records.iter() {
        for (name, feature) in features(record?).unwrap_or_default() {
            if let Some(form) = feature.kind.as_ref().map(form_of).filter(|&(_, count)| count > 0) {
                forms.entry(name).or_insert(form);
            }
        }
    }
    let field = |(name, (dtype, count))| Field::new(name, dtype, Shape::from_iter((count > 1).then_some(count)));
    Ok(forms.into_iter().map(field).collect())
}

/// The elements of one column. Only one of the two is used.
#[derive(Clone, Default)]
struct Column {
    numbers: Vec<u8>,
    strings: Vec<ByteString>,
}

impl Column {
    fn push(&mut self, feature: Option<&Feature>, field: &Field) -> Result<()> {
        let Some(kind) = feature.and_then(|feature| feature.kind.as_ref()).filter(|kind| form_of(kind).1 > 0) else {
            bail!(InvalidArgument, "it is missing; {FILL_IN}");
        };
        let ((dtype, count), expected) = (form_of(kind), field.row.count());
        ensure!(dtype == field.dtype, "it is {dtype}, and earlier it is {}", field.dtype);
        ensure!(count == expected, "it has {count} values, and earlier it has {expected}; pad lists to one length");
        match kind {
            FeatureKind::BytesList(list) => self.strings.extend(list.value.iter().map(|value| value[..].into())),
            FeatureKind::FloatList(list) => self.numbers.extend_from_slice(bytemuck::cast_slice(&list.value)),
            FeatureKind::Int64List(list) => self.numbers.extend_from_slice(bytemuck::cast_slice(&list.value)),
        }
        Ok(())
    }
}

/// A column for each of `wanted`, where `None` stands for the records themselves.
pub fn decode(records: &Records, wanted: &[Option<Field>]) -> Result<Block> {
    let (mut columns, has_features) = (vec![Column::default(); wanted.len()], wanted.iter().any(Option::is_some));
    for (number, record) in (records.first..).zip(records.iter()) {
        let record = record?;
        let found = if has_features { features(record.clone()) } else { Some(BTreeMap::new()) };
        let found = found.ok_or_else(|| error!(InvalidArgument, "record {number} is not a tf.Example"))?;
        for (column, field) in columns.iter_mut().zip(wanted) {
            match field {
                None => column.strings.push(record[..].into()),
                Some(field) => {
                    let place = || format!("record {number}, feature `{}`", field.name);
                    column.push(found.get(&field.name), field).context(place)?;
                }
            }
        }
    }
    let rows = records.iter().len();
    let tensor = |(column, field): (Column, &Option<Field>)| {
        let shape: Shape = [rows].iter().chain(field.iter().flat_map(|field| field.row.iter())).copied().collect();
        match field.as_ref().map_or(DType::String, |field| field.dtype) {
            DType::String => Tensor::from_strings(shape, column.strings),
            dtype => Tensor::from_bytes(dtype, shape, &column.numbers),
        }
    };
    let content = Content::Arrays(columns.into_iter().zip(wanted).map(tensor).collect::<Result<_>>()?);
    Ok(Block { content, places: Places::counting("record", records.first, rows) })
}
