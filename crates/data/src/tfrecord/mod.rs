//! TFRecord files: the features of `tf.Example` records by name, and the records themselves.

mod features;
mod framing;

use std::sync::Arc;

use ringstep_tensor::{DType, Result, error};

use self::features::{decode, fields_of};
use self::framing::Frames;
pub use self::framing::content;
use crate::block::{Piece, Pieces, pieces};
use crate::file::Extent;
use crate::source::Reader;
use crate::{Field, Pace};

/// The features in this much of a file are its fields.
const HEAD_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub struct TfRecord {
    file: Extent,
    /// The features, and then the record itself.
    fields: Vec<Field>,
}

fn frames(file: &Extent) -> Result<Frames> {
    let damaged = || error!(DataLoss, "it does not start as a TFRecord file does, so it is corrupt or something else");
    content(file)?.map(Frames::new).ok_or_else(damaged)
}

impl TfRecord {
    pub fn open(file: Extent) -> Result<Self> {
        let mut fields = frames(&file)?.next(HEAD_BYTES)?.map_or(Ok(Vec::new()), |head| fields_of(&head))?;
        fields.push(Field::new("the serialized record", DType::String, []));
        Ok(Self { file, fields })
    }
}

impl Reader for TfRecord {
    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn pieces(&self, wanted: &[usize], pace: Pace) -> Result<Pieces> {
        let feature = |&at: &usize| (at + 1 < self.fields.len()).then(|| self.fields[at].clone());
        let (wanted, mut frames) = (Arc::<[_]>::from_iter(wanted.iter().map(feature)), frames(&self.file)?);
        Ok(pieces(move || {
            let (records, wanted) = (frames.next(pace.block_bytes)?, wanted.clone());
            Ok(records.map(|records| Box::new(move || decode(&records, &wanted)) as Piece))
        }))
    }
}
