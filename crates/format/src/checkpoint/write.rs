//! Writing a checkpoint.

use std::borrow::Cow;
use std::io::Write;
use std::path::Path;

use ringstep_tensor::{DType, Result, Tensor, ensure};

use super::encoding::{encode_strings, mask};
use super::{Checkpoint, Entry, VERSION, index_path, shard_path, table};
use crate::files;
use crate::proto::{BundleEntryProto, BundleHeaderProto, Message, TensorShapeProto, VersionDef};

impl Checkpoint {
    /// Writes `PREFIX.index` and one data file, and waits until both are on disk. Tensors are stored whole, and
    /// TensorFlow restores any slice from that.
    pub fn write(&self, prefix: &Path) -> Result<()> {
        let version = VersionDef { producer: VERSION, ..VersionDef::default() };
        let header = BundleHeaderProto { num_shards: 1, endianness: 0, version: Some(version) };
        let mut rows = vec![(Vec::new(), header.encode_to_vec())];
        files::create(&shard_path(prefix, 0, 1), |out| {
            let mut offset = 0;
            for (key, entry) in &self.entries {
                ensure!(key.bytes().next().is_some_and(|first| first != 0), "the key {key:?} is reserved");
                let (record, bytes) = match entry {
                    Entry::Tensor(tensor) => encode(tensor)?,
                    Entry::Opaque(record, bytes) => (record.clone(), Cow::from(&bytes[..])),
                };
                out.write_all(&bytes)?;
                let record = BundleEntryProto { shard_id: 0, offset, size: bytes.len() as i64, ..record };
                offset += record.size;
                rows.push((key.clone().into_bytes(), record.encode_to_vec()));
            }
            Ok(())
        })?;
        files::write(&index_path(prefix), &table::encode(&rows))
    }
}

fn encode(tensor: &Tensor) -> Result<(BundleEntryProto, Cow<'_, [u8]>)> {
    let dtype = tensor.dtype();
    let (bytes, crc) = if dtype == DType::String {
        let (bytes, crc) = encode_strings(tensor.strings()?);
        (Cow::from(bytes), crc)
    } else {
        ensure!(dtype.is_plain(), "a {dtype} tensor cannot be stored in a checkpoint");
        (Cow::from(tensor.bytes()), crc32c::crc32c(tensor.bytes()))
    };
    let shape = Some(TensorShapeProto::from_partial(&tensor.shape().into()));
    Ok((BundleEntryProto { dtype: dtype as i32, shape, crc32c: mask(crc), ..BundleEntryProto::default() }, bytes))
}
