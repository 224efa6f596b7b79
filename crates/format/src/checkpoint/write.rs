//! Writing a checkpoint.

use std::fs;
use std::io::Write;
use std::path::Path;

use ringstep_tensor::{Context, DType, Result, Tensor, ensure};

use super::encoding::{encode_strings, mask};
use super::region::slice_key;
use super::{Checkpoint, Entry, VERSION, shard_path, table};
use crate::files;
use crate::proto::{BundleEntryProto, BundleHeaderProto, Message, TensorShapeProto, VersionDef};

impl Checkpoint {
    /// Writes `PREFIX.index` and one data file, and waits until both are on disk. A tensor whose slices are all there
    /// is stored whole, and TensorFlow restores any slice from that.
    pub fn write(&self, prefix: &Path) -> Result<()> {
        let version = VersionDef { producer: VERSION, ..VersionDef::default() };
        let header = BundleHeaderProto { num_shards: 1, endianness: 0, version: Some(version) };
        let mut rows = vec![(Vec::new(), header.encode_to_vec())];
        files::create(&shard_path(prefix, 0, 1), |out| {
            let mut offset = 0;
            let mut store = |key: Vec<u8>, record: BundleEntryProto| {
                let start = if record.slices.is_empty() { offset } else { 0 };
                let record = BundleEntryProto { shard_id: 0, offset: start, ..record };
                offset += record.size;
                rows.push((key, record.encode_to_vec()));
            };
            for (key, entry) in &self.entries {
                ensure!(key.bytes().next().is_some_and(|first| first != 0), "the key {key:?} is reserved");
                let stored = match entry {
                    Entry::Tensor(tensor) => write_tensor(tensor, out)?,
                    Entry::Opaque(record, bytes) => out.write_all(bytes).map(|()| record.clone())?,
                    Entry::Parts(parts) => {
                        let slices: Vec<_> = parts.iter().map(|(region, _)| region.to_proto()).collect();
                        for (slice, (_, part)) in slices.iter().zip(parts) {
                            store(slice_key(key.as_bytes(), slice), write_tensor(part, out)?);
                        }
                        let shape = Some(TensorShapeProto::from_partial(&parts[0].0.whole().into()));
                        let dtype = parts[0].1.dtype() as i32;
                        BundleEntryProto { dtype, shape, slices, ..BundleEntryProto::default() }
                    }
                };
                store(key.clone().into_bytes(), stored);
            }
            Ok(())
        })?;
        rows.sort();
        ensure!(rows.is_sorted_by(|a, b| a.0 < b.0), "a slice is stored twice");
        files::write(&Self::index_path(prefix), &table::encode(&rows))
    }

    /// As [`write`](Self::write), but the files are renamed into place, so a failure to write keeps the old ones.
    pub fn write_over(&self, prefix: &Path) -> Result<()> {
        let staging = files::stage_beside(&Self::index_path(prefix))?;
        let staged = staging.path().join("new");
        self.write(&staged)?;
        let [from, to] = [&staged, prefix].map(|prefix| [shard_path(prefix, 0, 1), Self::index_path(prefix)]);
        from.iter().zip(&to).try_for_each(|(from, to)| fs::rename(from, to).context(|| to.display()))
    }
}

/// Writes a tensor's bytes, and returns its record but for the place.
fn write_tensor(tensor: &Tensor, out: &mut impl Write) -> Result<BundleEntryProto> {
    let dtype = tensor.dtype();
    let (size, crc) = if dtype == DType::String {
        let (bytes, crc) = encode_strings(tensor.strings()?);
        out.write_all(&bytes)?;
        (bytes.len(), crc)
    } else {
        ensure!(dtype.is_plain(), "a {dtype} tensor cannot be stored in a checkpoint");
        tensor.fetch()?;
        let write = |crc, piece| out.write_all(piece).map(|()| crc32c::crc32c_append(crc, piece));
        (tensor.byte_len(), tensor.pieces().try_fold(0, write)?)
    };
    let shape = Some(TensorShapeProto::from_partial(&tensor.shape().into()));
    Ok(BundleEntryProto {
        dtype: dtype as i32,
        shape,
        size: size as i64,
        crc32c: mask(crc),
        ..BundleEntryProto::default()
    })
}
