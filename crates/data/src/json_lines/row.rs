//! Passing the values of one line to their columns.

use std::fmt;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};

use super::column::Column;
use crate::FILL_IN;

pub struct Row<'a, 'f> {
    pub columns: &'a mut [Column<'f>],
    /// Each key's column; `None` if the line is not an object.
    pub positions: Option<&'a FxHashMap<String, usize>>,
    /// How many rows the columns have before this one.
    pub index: usize,
}

impl<'de> DeserializeSeed<'de> for Row<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        if self.positions.is_some() {
            return parser.deserialize_map(self);
        }
        match self.columns.first_mut() {
            Some(column) => column.next_row().deserialize(parser),
            None => IgnoredAny::deserialize(parser).map(drop),
        }
    }
}

impl<'de> Visitor<'de> for Row<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object, as on the first line")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let mut found = 0;
        while let Some(position) = entries.next_key_seed(Key(self.positions))? {
            let Some(column) = position.map(|position| &mut self.columns[position]) else {
                entries.next_value::<IgnoredAny>()?;
                continue;
            };
            if column.rows > self.index {
                return Err(column.refusal("the key comes twice"));
            }
            entries.next_value_seed(column.next_row())?;
            found += 1;
        }
        let mut suspects = self.columns.iter().take(if found < self.columns.len() { usize::MAX } else { 0 });
        let absent = suspects.find(|column| column.rows == self.index);
        absent.map_or(Ok(()), |column| Err(column.refusal(format_args!("the key is missing; {FILL_IN}"))))
    }
}

/// Looks a key up without copying it.
struct Key<'a>(Option<&'a FxHashMap<String, usize>>);

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = Option<usize>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = Option<usize>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(self.0.and_then(|positions| positions.get(key).copied()))
    }
}
